//! Checks arguments against a kernel's signature, and collects what they use.

use std::fmt;

use super::LaunchConfig;
use super::store::{ON_STACK, Store};
use super::submit::submit;
use super::value::{Encoded, Value, describe_parameter};
use crate::code::Place;
use crate::track::{self, Operands};
use crate::{
    Borrowed, Buffer, Error, ErrorKind, ForeignArray, Kernel, Parameter, ParameterKind, Placement, Result,
    Stream, Submission,
};

/// The arguments of one launch, gathered one at a time. [`Stream::launch`] does this for a tuple;
/// use it directly when the number of arguments is not known at compile time.
///
/// It goes [to its stream](Self::launch), [to a prepared launch](Self::prepare) or
/// [to a graph's node](crate::graph::KernelCall::from_packed). An ordinary launch allocates nothing.
pub struct Packer<'a> {
    kernel: &'a Kernel,
    /// Empty unless the signature is compact.
    places: &'a [Place],
    /// The ordinal of the stream's device, if that is known yet.
    device: Option<usize>,
    /// Memory that the device is not known to reach, with the index of its argument.
    unreached: Vec<(usize, Memory<'a>)>,
    submission: Submission<'a>,
    arguments: Store<ON_STACK>,
}

enum Memory<'a> {
    Buffer(&'a Buffer),
    Array(ForeignArray),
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
            unreached: Vec::new(),
            submission: Submission::new(stream),
            arguments: Store::new(signature),
        }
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
        let (name, plural) = (self.kernel.name(), if expected == 1 { "" } else { "s" });
        Err(Error::wrong_type(format!("kernel {name} takes {expected} argument{plural}, but got {given}")))
    }

    /// The parameter that the next argument is for, if it is known.
    #[inline(always)]
    pub fn next_parameter(&self) -> Option<&'a Parameter> {
        self.kernel.parameters()?.get(self.arguments.len())
    }

    /// An error about the next argument, which names the kernel and the position.
    #[cold]
    pub fn refusal(&self, kind: ErrorKind, problem: impl fmt::Display) -> Error {
        self.refusal_at(self.arguments.len(), kind, problem)
    }

    fn refusal_at(&self, index: usize, kind: ErrorKind, problem: impl fmt::Display) -> Error {
        Error::new(kind, format!("argument {} of kernel {}: {problem}", index + 1, self.kernel.name()))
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
        let own = Parameter { offset: 0, size: value.size(), kind: ParameterKind::Unknown };
        let parameter = self.next_parameter().copied().unwrap_or(own);
        match value.encode(parameter.kind, parameter.size) {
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
        if let (Value::Whole(whole), ParameterKind::Bytes, 8) = (value, parameter.kind, parameter.size)
            && let Ok(address) = u64::try_from(whole)
            && (address == 0
                || track::blocking(|| Placement::of(address))
                    .transpose()?
                    .is_some_and(Placement::is_device_accessible))
        {
            self.push_bytes(&address.to_ne_bytes());
            return Ok(());
        }
        let (expected, given) = (describe_parameter(&parameter), value.describe());
        Err(match mistake {
            ErrorKind::OutOfRange => {
                self.refusal(mistake, format_args!("{given} does not fit in {expected}"))
            }
            _ => self.refusal(mistake, format_args!("expected {expected}, got {given}")),
        })
    }

    pub(super) fn push_bytes(&mut self, bytes: &[u8]) {
        self.arguments.push(self.kernel, bytes);
    }

    /// Passes an address within `buffer`. The launch checks that the device can reach it.
    #[inline(always)]
    pub(crate) fn push_buffer(&mut self, buffer: &'a Buffer, address: u64) -> Result<()> {
        self.push(Value::Address(address))?;
        if !self.device.is_some_and(|device| buffer.is_reached_by(device)) {
            self.check_later(Memory::Buffer(buffer));
        }
        self.submission.add_buffer(buffer);
        Ok(())
    }

    /// Passes the address of another library's array. The launch checks that the device can reach it, and
    /// [uses](Submission::add_array) it.
    ///
    /// # Safety
    /// As for [`Submission::add_array`].
    #[inline(always)]
    pub unsafe fn push_array(&mut self, array: &ForeignArray, object: &'a dyn Borrowed) -> Result<()> {
        self.push(Value::Address(array.address))?;
        if array.device.is_none() || array.device != self.device {
            self.check_later(Memory::Array(*array));
        }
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
        let (device, mut host_arrays) = (stream.device()?, Vec::new());
        for &(index, ref memory) in &self.unreached {
            let locate = |error: Error| match error.kind() {
                ErrorKind::InvalidValue => self.refusal_at(index, error.kind(), &error),
                _ => error,
            };
            match *memory {
                Memory::Buffer(buffer) => buffer.check_reach(stream, device, is_for_node).map_err(locate)?,
                Memory::Described(array) => _ = array.address_on(stream, device).map_err(locate)?,
                Memory::Array(array) => match array.address_on(stream, device).map_err(locate)? {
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
        // SAFETY: the arguments are complete, each went to the submission, and the caller answers for the kernel.
        unsafe { submit(&mut self.submission, self.kernel, config, &self.arguments, &host_arrays) }
    }

    /// Whether a drop would free anything. After an ordinary launch it would not, and a caller that forgets the
    /// packer then saves calls to code that the driver has left cold.
    #[inline(always)]
    pub fn needs_drop(&self) -> bool {
        (self.unreached.capacity() != 0) | self.submission.needs_drop() | self.arguments.needs_drop()
    }

    /// The launch in a form that can be kept, for the device of `stream`.
    pub(super) fn pack(
        &mut self,
        config: LaunchConfig,
        stream: &Stream,
        is_for_node: bool,
    ) -> Result<Packed> {
        let host_arrays = self.complete(stream, is_for_node)?;
        let (kernel, operands) = (self.kernel.clone(), self.submission.to_operands());
        Ok(Packed { kernel, config, operands, host_arrays, arguments: self.arguments.shrunk() })
    }
}
