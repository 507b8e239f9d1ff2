//! Checks arguments against a kernel's signature, and collects what they use.

use std::fmt;
use std::mem::ManuallyDrop;

use super::store::{ON_STACK, Store};
use super::submit::submit;
use super::value::{Encoded, Value, describe_parameter};
use super::{LaunchConfig, array_check, span};
use crate::code::{CxxType, Place};
use crate::track::{self, Operands};
use crate::{
    Borrowed, Buffer, DataType, Elements, Error, ErrorKind, ForeignArray, Kernel, Parameter, ParameterKind,
    Placement, Result, Stream, StridedLayout, StridedView, Submission,
};

/// The arguments of one launch, gathered one at a time. [`Stream::launch`] does this for a tuple;
/// use it directly when the number of arguments is not known at compile time.
///
/// It goes [to its stream](Self::launch), [to a prepared launch](Self::prepare) or
/// [to a graph's node](crate::graph::KernelCall::from_packed). An ordinary launch allocates nothing.
pub struct Packer<'a> {
    pub(super) kernel: &'a Kernel,
    /// Empty unless the signature is compact.
    places: &'a [Place],
    /// The ordinal of the stream's device, if that is known yet.
    device: Option<usize>,
    /// Whether a typed integer gives its bits to a float of its width, such as `__half`, as in cuda-python.
    takes_bits: bool,
    /// Memory that the device is not known to reach, with the index of its argument.
    pub(super) unreached: ManuallyDrop<Vec<(usize, Memory<'a>)>>,
    submission: ManuallyDrop<Submission<'a>>,
    pub(super) arguments: ManuallyDrop<Store<ON_STACK>>,
}

/// An ordinary launch leaves nothing to free, so it makes no call to code that the driver has left cold.
impl Drop for Packer<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn free(packer: &mut Packer<'_>) {
            // SAFETY: the packer is being dropped, so its fields are not used again.
            unsafe {
                ManuallyDrop::drop(&mut packer.unreached);
                ManuallyDrop::drop(&mut packer.submission);
                ManuallyDrop::drop(&mut packer.arguments);
            }
        }
        if (self.unreached.capacity() != 0) | self.submission.needs_drop() | self.arguments.needs_drop() {
            free(self);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Memory<'a> {
    Buffer(&'a Buffer),
    /// With its view, if it may have gaps.
    Array(ForeignArray, Option<&'a StridedView>),
    /// The argument describes the array, and is not its address.
    Described(ForeignArray),
}

/// A launch that is checked and packed, with all that it uses.
#[derive(Clone)]
pub(super) struct Packed {
    pub(super) kernel: Kernel,
    pub(super) config: LaunchConfig,
    pub(super) operands: Operands,
    pub(super) host_arrays: Vec<ForeignArray>,
    pub(super) arguments: Store<6>,
}

impl<'a> Packer<'a> {
    /// Starts with no arguments. For a node of a graph, any stream will do.
    #[inline(always)]
    pub fn new(stream: &'a Stream, kernel: &'a Kernel) -> Self {
        let signature = kernel.compact_signature();
        Self {
            kernel,
            places: signature.map_or(&[], |signature| signature.places()),
            device: stream.known_state().map(|state| state.device),
            takes_bits: true,
            unreached: ManuallyDrop::default(),
            submission: ManuallyDrop::new(Submission::new(stream)),
            arguments: ManuallyDrop::new(Store::new(signature)),
        }
    }

    /// Has an integer for a float be converted by its value, even if it has the float's width.
    #[inline(always)]
    #[doc(hidden)]
    pub fn convert_by_value(&mut self) {
        self.takes_bits = false;
    }

    /// What the launch uses, to which more can be added.
    #[inline(always)]
    pub fn submission(&mut self) -> &mut Submission<'a> {
        &mut self.submission
    }

    /// Refuses a launch with `count` arguments if the kernel takes another number.
    #[inline(always)]
    pub fn check_count(&self, count: usize) -> Result<()> {
        if count != 0 && count == self.places.len() { Ok(()) } else { self.check_count_in_full(count) }
    }

    #[inline(never)]
    fn check_count_in_full(&self, given: usize) -> Result<()> {
        let Some(expected) = self.kernel.parameters().map(<[_]>::len).filter(|&expected| expected != given)
        else {
            return Ok(());
        };
        let (kernel, plural) = (self.kernel, if expected == 1 { "" } else { "s" });
        let declaration = self.declaration();
        Err(Error::wrong_type(format!(
            "kernel {kernel} takes {expected} argument{plural}, but got {given}{declaration}"
        )))
    }

    /// A last line for an error, if the C++ types are known.
    fn declaration(&self) -> String {
        let line = |types: &[String]| format!("\nThe kernel is {}({}).", self.kernel, types.join(", "));
        self.kernel.parameter_types().map(line).unwrap_or_default()
    }

    fn next_type(&self) -> Option<&'a str> {
        self.kernel.parameter_types()?.get(self.arguments.len()).map(String::as_str)
    }

    /// The parameter that the next argument is for, if it is known.
    #[inline(always)]
    #[doc(hidden)]
    pub fn next_parameter(&self) -> Option<&'a Parameter> {
        self.kernel.parameters()?.get(self.arguments.len())
    }

    /// Whether the next parameter [is a span](Parameter::is_span), which needs an array's layout.
    #[inline(always)]
    #[doc(hidden)]
    pub fn wants_layout(&self) -> bool {
        self.kernel.has_spans() && self.next_parameter().is_some_and(Parameter::is_span)
    }

    /// An error about the next argument, which names the kernel and the position.
    #[cold]
    pub fn refusal(&self, kind: ErrorKind, problem: impl fmt::Display) -> Error {
        self.refusal_at(self.arguments.len(), kind, problem)
    }

    pub(super) fn refusal_at(&self, index: usize, kind: ErrorKind, problem: impl fmt::Display) -> Error {
        Error::new(
            kind,
            format!("argument {} of kernel {}: {problem}{}", index + 1, self.kernel, self.declaration()),
        )
    }

    /// Converts a value to the type of the next parameter. Where that is unknown, it keeps its own.
    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) -> Result<()> {
        if let Some(&place) = self.places.get(self.arguments.len())
            && let Some(word) = value.as_it_is(place)
        {
            self.arguments.put(place, word);
            return Ok(());
        }
        self.push_converted(value)
    }

    #[inline(never)]
    fn push_converted(&mut self, value: Value<'_>) -> Result<()> {
        let own = Parameter::new(0, value.size(), ParameterKind::Unknown);
        let parameter = self.next_parameter().copied().unwrap_or(own);
        let is_for_float = parameter.number().is_some_and(|number| number.lanes == 1 && !number.is_integer());
        let value = match value {
            Value::Integer(number, _) if is_for_float && !self.takes_bits => Value::Whole(number),
            _ => value,
        };
        match value.encode_for(&parameter) {
            Ok(Encoded::Word(word)) => self.push_bytes(&word.to_ne_bytes()),
            Ok(Encoded::Wide(wide)) => self.push_bytes(&wide.to_ne_bytes()),
            Ok(Encoded::Bytes(bytes)) => self.push_bytes(bytes),
            Err(mistake) => return self.push_address_or_refuse(mistake, value, parameter),
        }
        Ok(())
    }

    /// A bare integer for an 8-byte struct is either the pointer that the struct wraps, or a mistake such
    /// as 2 for a `float2`. The driver can tell them apart.
    #[cold]
    fn push_address_or_refuse(
        &mut self,
        mistake: ErrorKind,
        value: Value<'_>,
        parameter: Parameter,
    ) -> Result<()> {
        if parameter.is_span() && value == Value::Address(0) {
            self.push_bytes(&vec![0; parameter.size]);
            return Ok(());
        }
        if let (Value::Whole(whole), ParameterKind::Bytes, 8) = (value, parameter.kind, parameter.size)
            && parameter.number().is_none()
            && let Ok(address) = u64::try_from(whole)
            && (address == 0
                || track::blocking(|| Placement::of(address))
                    .transpose()?
                    .is_some_and(Placement::is_device_accessible))
        {
            self.push_bytes(&address.to_ne_bytes());
            return Ok(());
        }
        let expected = self.next_type().map_or_else(|| describe_parameter(&parameter), str::to_owned);
        Err(self.mismatch(mistake, &expected, value))
    }

    fn mismatch(&self, mistake: ErrorKind, expected: &str, value: Value<'_>) -> Error {
        let given = value.describe();
        match mistake {
            ErrorKind::OutOfRange => {
                self.refusal(mistake, format_args!("{given} does not fit in {expected}"))
            }
            _ => self.refusal(mistake, format_args!("expected {expected}, got {given}")),
        }
    }

    /// Converts a number for each lane of the next parameter, which must be one of CUDA's vectors.
    #[doc(hidden)]
    pub fn push_vector(&mut self, lanes: &[Value<'_>]) -> Result<()> {
        let expected = self.next_type().unwrap_or("one value");
        let vector = self.next_parameter().and_then(Parameter::number);
        let Some(vector) = vector.filter(|vector| usize::from(vector.lanes) == lanes.len()) else {
            let count = lanes.len();
            return Err(
                self.refusal(ErrorKind::WrongType, format_args!("expected {expected}, got {count} numbers"))
            );
        };
        let lane = Parameter::of_number(DataType { lanes: 1, ..vector });
        let mut bytes = Vec::new();
        for &value in lanes {
            match value.encode_for(&lane) {
                Ok(Encoded::Word(word)) => bytes.extend(&word.to_ne_bytes()[..lane.size]),
                outcome => {
                    let mistake = outcome.err().unwrap_or(ErrorKind::WrongType);
                    return Err(self.mismatch(mistake, &format!("an element of {expected}"), value));
                }
            }
        }
        self.push_bytes(&bytes);
        Ok(())
    }

    /// Passes numbers by value, as their bytes. A vector takes only those of its own type.
    #[doc(hidden)]
    pub fn push_numbers(&mut self, bytes: &[u8], given: DataType) -> Result<()> {
        match (self.next_parameter().and_then(Parameter::number), self.next_type()) {
            (Some(vector), Some(expected))
                if given != DataType::U8 && !array_check::reads_as(given, vector) =>
            {
                Err(self.refusal(
                    ErrorKind::WrongType,
                    format_args!("expected {expected}, got numbers of {given}"),
                ))
            }
            _ => self.push(Value::Bytes(bytes)),
        }
    }

    /// Passes an array's address, and to a span its extents too. With no `layout`, it has one axis.
    #[inline(always)]
    pub(crate) fn push_address(
        &mut self,
        array: &ForeignArray,
        layout: Option<&StridedLayout>,
    ) -> Result<()> {
        if let Some(signature) = self.kernel.compact_signature()
            && let Some(&Some((pointee, is_const))) = signature.pointees.get(self.arguments.len())
            && array.elements == Elements::Numbers(pointee)
            && (is_const || !array.is_read_only)
            && array.address & (u64::from(pointee.bits / 8).wrapping_sub(1)) == 0
        {
            let place = signature.places[self.arguments.len()];
            self.arguments.put(place, array.address);
            return Ok(());
        }
        self.push_address_in_full(array, layout)
    }

    #[inline(never)]
    fn push_address_in_full(&mut self, array: &ForeignArray, layout: Option<&StridedLayout>) -> Result<()> {
        let (Some(parameter), Some(spelling)) = (self.next_parameter(), self.next_type()) else {
            return self.push(Value::Address(array.address));
        };
        if let Some((kind, problem)) = array_check::mistake(array, parameter.cxx, spelling) {
            return Err(self.refusal(kind, problem));
        }
        let CxxType::Span(pointee, shape) = parameter.cxx else {
            return self.push(Value::Address(array.address));
        };
        let mut bytes = span::encode(array, layout, pointee, shape)
            .map_err(|error| self.refusal(error.kind(), format_args!("{spelling} {error}")))?;
        bytes.resize(parameter.size, 0);
        self.push_bytes(&bytes);
        Ok(())
    }

    pub(super) fn push_bytes(&mut self, bytes: &[u8]) {
        self.arguments.push(self.kernel, bytes);
    }

    /// Passes a buffer, which suits any pointer and any 64-bit integer.
    #[inline(always)]
    pub(crate) fn push_buffer(&mut self, buffer: &'a Buffer) -> Result<()> {
        if self.wants_layout() {
            self.push_address_in_full(&ForeignArray::new(buffer.address(), buffer.size()), None)?;
        } else {
            self.push(Value::Address(buffer.address()))?;
        }
        self.use_buffer(buffer);
        Ok(())
    }

    /// The latest argument lies within `buffer`. The launch checks that the device can reach it.
    #[inline(always)]
    pub(crate) fn use_buffer(&mut self, buffer: &'a Buffer) {
        if !self.device.is_some_and(|device| buffer.is_reached_by(device)) {
            self.check_later(Memory::Buffer(buffer));
        }
        self.submission.add_buffer(buffer);
    }

    /// Has the launch check that the device can reach the latest argument.
    #[inline(always)]
    pub(crate) fn check_reach(&mut self, array: &ForeignArray, view: Option<&'a StridedView>) {
        if array.device.is_none() || array.device != self.device {
            self.check_later(Memory::Array(*array, view));
        }
    }

    /// Passes the address of another library's array, which is contiguous. The launch checks that the device can
    /// reach it, and [uses](Submission::add_array) it.
    ///
    /// # Safety
    /// As for [`Submission::add_array`].
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn push_array(&mut self, array: &ForeignArray, object: &'a dyn Borrowed) -> Result<()> {
        self.push_address(array, None)?;
        self.check_reach(array, None);
        // SAFETY: the caller's contract is that of this call.
        unsafe { self.submission.add_array(array, object) };
        Ok(())
    }

    /// Passes an array that has no owner, such as one that a compiler's runtime lends for one call.
    ///
    /// # Safety
    /// The array must stay valid until the launch has run, and be in order with its stream.
    #[doc(hidden)]
    pub unsafe fn push_borrowed(
        &mut self,
        array: &ForeignArray,
        layout: Option<&StridedLayout>,
    ) -> Result<()> {
        self.push_address(array, layout)?;
        self.check_reach(array, None);
        Ok(())
    }

    /// The bytes of an argument that has been pushed, if the kernel's parameters are known.
    #[doc(hidden)]
    pub fn argument_bytes(&self, index: usize) -> Option<&[u8]> {
        self.arguments.of(self.kernel).argument(index, self.kernel.parameters()?.get(index)?.size)
    }

    /// Passes what [`argument_bytes`](Self::argument_bytes) has given for the same parameter, with no conversion.
    #[doc(hidden)]
    pub fn push_encoded(&mut self, bytes: &[u8]) -> Result<()> {
        match self.next_parameter().is_some_and(|parameter| parameter.size == bytes.len()) {
            true => self.push_bytes(bytes),
            false => self.push(Value::Bytes(bytes))?,
        }
        Ok(())
    }

    /// Like [`push_array`](Self::push_array), for one that `view` describes too, with any strides.
    ///
    /// # Safety
    /// As for [`Submission::add_array`].
    #[inline]
    pub unsafe fn push_view(
        &mut self,
        view: &'a StridedView,
        array: &ForeignArray,
        object: &'a dyn Borrowed,
    ) -> Result<()> {
        self.push_address(array, Some(view.layout()))?;
        if let Some(buffer) = view.buffer() {
            self.use_buffer(buffer);
            return Ok(());
        }
        self.check_reach(array, Some(view));
        // SAFETY: the caller's contract is that of this call.
        unsafe { self.submission.add_array(array, object) };
        Ok(())
    }

    /// Has the launch check that the device can reach an array which the latest argument describes.
    pub(crate) fn check_described(&mut self, array: ForeignArray) {
        if array.device.is_none() || array.device != self.device {
            self.check_later(Memory::Described(array));
        }
    }

    #[cold]
    fn check_later(&mut self, memory: Memory<'a>) {
        self.unreached.push((self.arguments.len().saturating_sub(1), memory));
    }

    /// Checks that all is there, and gives each array the address at which the device of `stream` reaches it.
    /// Returns the arrays in ordinary host memory.
    #[inline(always)]
    fn complete(&mut self, stream: &Stream, is_for_node: bool) -> Result<Vec<ForeignArray>> {
        self.check_count(self.arguments.len())?;
        if self.unreached.is_empty() { Ok(Vec::new()) } else { self.reach(stream, is_for_node) }
    }

    #[inline(never)]
    fn reach(&mut self, stream: &Stream, is_for_node: bool) -> Result<Vec<ForeignArray>> {
        let device = stream.device()?;
        let mut host_arrays = Vec::new();
        for &(index, ref memory) in self.unreached.iter() {
            let locate = |error: Error| match error.kind() {
                ErrorKind::InvalidValue => self.refusal_at(index, error.kind(), &error),
                _ => error,
            };
            match *memory {
                Memory::Buffer(buffer) => buffer.check_reach(stream, device, is_for_node).map_err(locate)?,
                Memory::Described(array) => _ = array.address_on(stream, device).map_err(locate)?,
                Memory::Array(array, _) => match array.address_on(stream, device).map_err(locate)? {
                    Some(address) => self.arguments.replace(self.kernel, index, address),
                    None => host_arrays.push(array),
                },
            }
        }
        Ok(host_arrays)
    }

    /// Enqueues the kernel.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    #[inline(always)]
    #[track_caller]
    pub unsafe fn launch(&mut self, config: &LaunchConfig) -> Result<()> {
        let host_arrays = self.complete(self.submission.stream(), false)?;
        // SAFETY: the arguments are complete, each went to the submission, and the contract covers the kernel.
        unsafe {
            submit(&mut self.submission, self.kernel, config, self.arguments.of(self.kernel), &host_arrays)
        }
    }

    /// The launch in a form that can be kept, for the device of `stream`.
    pub(super) fn pack(
        &mut self,
        config: LaunchConfig,
        stream: &Stream,
        is_for_node: bool,
    ) -> Result<Packed> {
        let host_arrays = self.complete(stream, is_for_node)?;
        let kernel = self.kernel.clone();
        let operands = self.submission.to_operands();
        Ok(Packed {
            kernel,
            config,
            operands,
            host_arrays,
            arguments: self.arguments.of(self.kernel).to_store(),
        })
    }
}
