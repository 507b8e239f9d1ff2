//! Turns the Python objects of a launch into the core's values.

use std::sync::Arc;

use cupria::graph::NodeUses;
use cupria::{ErrorKind, ForeignArray, Packer, ParameterKind, Value};
use cupria_py_bindings::handle_value;

use pyo3::exceptions::{PyBufferError, PyException, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt};
use pyo3::{PyTypeInfo, ffi, intern};
use smallvec::SmallVec;

use crate::cell::Open;
use crate::dlpack;
use crate::error::{OrRaise, raise, type_name};
use crate::foreign::classes::{self, Shortcut};
use crate::foreign::interface::Interface;
use crate::foreign::scalars::{self, Scalar, small_int};
use crate::foreign::{CurrentStream, numpy};
use crate::host_view::HostView;
use crate::interpreter::{Held, without_gil};
use crate::memory::{Buffer, Parts};
use crate::tensor_map::TensorMapDescriptor;
use crate::texture::{SurfaceObject, TextureObject};
use crate::view::StridedMemoryView;

/// What must stay alive while a launch's arguments are gathered and until it is enqueued.
pub struct Gatherer<'a, 'py> {
    stream: &'a cupria::Stream,
    buffers: SmallVec<[Open<'a, Parts>; 16]>,
    /// DLPack capsules, and views of buffers.
    others: Vec<Bound<'py, PyAny>>,
    /// What stands for the memory of tensor maps, textures and surfaces.
    trackers: Vec<cupria::Buffer>,
    /// Each array, and whether its library could reuse the memory while the kernel runs, because nothing
    /// but the call refers to it, as with `x * 2`.
    arrays: SmallVec<[(&'a Bound<'py, PyAny>, bool); 16]>,
    producer: CurrentStream,
    /// Whether any argument was more than a number or a Buffer.
    has_objects: bool,
    /// How many references to each argument the call itself holds.
    references_of_call: isize,
}

/// Names the kernel and the position in an error that came from reading an argument.
#[cold]
fn located(py: Python<'_>, packer: &Packer<'_>, error: PyErr) -> PyErr {
    let kind = if error.is_instance_of::<PyTypeError>(py) {
        ErrorKind::WrongType
    } else if error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyBufferError>(py) {
        ErrorKind::InvalidValue
    } else if error.is_instance_of::<pyo3::exceptions::PyRuntimeError>(py) {
        ErrorKind::InvalidState
    } else {
        return error;
    };
    raise(packer.refusal(kind, error.value(py)))
}

fn push_int(packer: &mut Packer<'_>, int: &Bound<'_, PyAny>) -> PyResult<()> {
    let is_for_float =
        packer.next_parameter().is_some_and(|parameter| parameter.kind == ParameterKind::Float);
    let value = match (int.extract(), int.extract()) {
        (Ok(wide), _) => Value::Whole(wide),
        (_, Ok(rounded)) if is_for_float => Value::Number(rounded),
        _ => return Err(raise(packer.refusal(ErrorKind::OutOfRange, "the integer is too large"))),
    };
    packer.push(value).or_raise()
}

/// An argument, read but not yet checked against its parameter.
enum Read<'py> {
    Value(Value<'static>),
    Complex([f64; 2]),
    Contents(Scalar, HostView<'py>),
    Array(ForeignArray),
}

impl<'a, 'py> Gatherer<'a, 'py> {
    #[inline(always)]
    pub fn new(stream: &'a cupria::Stream) -> Self {
        Self {
            stream,
            buffers: SmallVec::new(),
            others: Vec::new(),
            trackers: Vec::new(),
            arrays: SmallVec::new(),
            producer: CurrentStream::default(),
            has_objects: false,
            references_of_call: 1,
        }
    }

    /// For a call whose arguments Python has also put in a tuple.
    pub fn through_tuple(self) -> Self {
        Self { references_of_call: 2, ..self }
    }

    /// This errs towards `true`: from Python 3.14 on, a call may borrow a local variable's reference.
    #[inline(always)]
    fn is_temporary(&self, argument: &Bound<'_, PyAny>) -> bool {
        // SAFETY: the object is alive.
        unsafe { ffi::Py_REFCNT(argument.as_ptr()) <= self.references_of_call }
    }

    /// Takes the commonest arguments in a loop that is short, since the driver leaves the caches cold. It
    /// goes by exact types: a conversion that fails costs ten times as much as this whole loop.
    #[inline(never)]
    pub fn push_all(
        &mut self,
        py: Python<'py>,
        packer: &mut Packer<'_>,
        arguments: &'a [Bound<'py, PyAny>],
    ) -> PyResult<()> {
        let buffer_class = Buffer::type_object_raw(py);
        for argument in arguments {
            let is_taken = if argument.get_type_ptr() == buffer_class {
                // SAFETY: the class was just checked.
                let buffer = unsafe { argument.cast_unchecked::<Buffer>() }.get();
                let open =
                    buffer.try_open(py).filter(|open| packer.try_push(Value::Address(open.buffer.address())));
                open.map(|open| self.buffers.push(open)).is_some()
            } else if let Ok(int) = argument.cast_exact::<PyInt>() {
                small_int(int).is_some_and(|int| packer.try_push(Value::Whole(int.into())))
            } else if let Ok(float) = argument.cast_exact::<PyFloat>() {
                packer.try_push(Value::Number(float.value()))
            } else if let Some(&Shortcut::Inline(scalar, size)) = classes::known(argument) {
                // SAFETY: the shortcut is that of the argument's class.
                packer.try_push(unsafe { classes::inline_value(argument, scalar, size) })
            } else {
                false
            };
            if !is_taken {
                self.push(packer, argument)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn push(&mut self, packer: &mut Packer<'_>, argument: &'a Bound<'py, PyAny>) -> PyResult<()> {
        self.has_objects = true;
        if argument.is_none() {
            return packer.push(Value::Address(0)).or_raise();
        }
        if let Ok(flag) = argument.cast_exact::<PyBool>() {
            return packer.push(Value::Integer(flag.is_true().into(), 1)).or_raise();
        }
        let array = match classes::shortcut(argument) {
            // SAFETY: the library is that of the argument's class.
            Some(Shortcut::Library(library)) => unsafe { library.read(argument, &mut self.producer) },
            Some(Shortcut::View) => return self.push_view(packer, argument),
            Some(Shortcut::Inline(..) | Shortcut::NumPy) | None => Ok(None),
        };
        match array.map_err(|error| located(argument.py(), packer, error))? {
            Some(array) => self.push_array(packer, argument, array, self.is_temporary(argument)).or_raise(),
            None => self.push_other(packer, argument),
        }
    }

    #[inline]
    fn push_array(
        &mut self,
        packer: &mut Packer<'_>,
        argument: &'a Bound<'py, PyAny>,
        array: ForeignArray,
        is_temporary: bool,
    ) -> cupria::Result<()> {
        let is_on_own_stream = array.producer.is_some_and(|producer| self.stream.has_handle(producer));
        self.arrays.push((argument, is_temporary && !is_on_own_stream));
        packer.push_array(array)
    }

    #[inline(never)]
    fn push_view(&mut self, packer: &mut Packer<'_>, argument: &'a Bound<'py, PyAny>) -> PyResult<()> {
        let (py, view) = (argument.py(), argument.cast::<StridedMemoryView>()?.get());
        let array = view
            .argument(py, self.stream.raw(), &mut self.producer)
            .map_err(|error| located(py, packer, error))?;
        // A buffer's own bookkeeping keeps its memory.
        let is_temporary = view.buffer().is_none() && self.is_temporary(argument);
        if view.buffer().is_some() {
            self.others.push(argument.clone());
        }
        self.push_array(packer, argument, array, is_temporary).or_raise()
    }

    #[inline(never)]
    fn push_other(&mut self, packer: &mut Packer<'_>, argument: &'a Bound<'py, PyAny>) -> PyResult<()> {
        if argument.is_instance_of::<PyInt>() {
            return push_int(packer, argument);
        }
        if let Ok(buffer) = argument.cast::<Buffer>() {
            let open = buffer.get().open(buffer.py()).map_err(|error| located(buffer.py(), packer, error))?;
            packer.push(Value::Address(open.buffer.address())).or_raise()?;
            self.buffers.push(open);
            return Ok(());
        }
        if let Ok(descriptor) = argument.cast_exact::<TensorMapDescriptor>() {
            return self.push_tensor_map(packer, descriptor);
        }
        // Reading the argument may add references to it.
        let is_temporary = self.is_temporary(argument);
        match self.read(packer, argument).map_err(|error| located(argument.py(), packer, error))? {
            Read::Value(value) => packer.push(value),
            Read::Complex(parts) => packer.push(Value::Bytes(cupria::bytemuck::bytes_of(&parts))),
            Read::Contents(scalar, view) => packer.push(scalar.read(view.bytes()?)),
            Read::Array(array) => self.push_array(packer, argument, array, is_temporary),
        }
        .or_raise()
    }

    fn push_tensor_map(
        &mut self,
        packer: &mut Packer<'_>,
        descriptor: &Bound<'py, TensorMapDescriptor>,
    ) -> PyResult<()> {
        let py = descriptor.py();
        let described = descriptor.get().described.get(py);
        let view = described.view.bind(py).cast_into::<StridedMemoryView>()?;
        let array = view.get().argument(py, self.stream.raw(), &mut self.producer);
        packer
            .push_tensor_map(&described.map, array.map_err(|error| located(py, packer, error))?)
            .or_raise()?;
        self.trackers.push(described.map.tracker().clone());
        Ok(())
    }

    fn read(&mut self, packer: &Packer<'_>, argument: &Bound<'py, PyAny>) -> PyResult<Read<'py>> {
        let py = argument.py();
        if let Some((_, handle)) = handle_value(argument) {
            return Ok(Read::Value(Value::Address(handle)));
        }
        if let Ok(condition) = argument.cast::<crate::graph::GraphCondition>() {
            return Ok(Read::Value(Value::Address(condition.get().0.raw())));
        }
        if let Ok(texture) = argument.cast_exact::<TextureObject>() {
            let texture = texture.get().inner.open(py, "TextureObject")?;
            self.trackers.extend_from_slice(texture.trackers());
            return Ok(Read::Value(Value::Address(texture.raw())));
        }
        if let Ok(surface) = argument.cast_exact::<SurfaceObject>() {
            let surface = surface.get().inner.open(py, "SurfaceObject")?;
            self.trackers.extend_from_slice(surface.trackers());
            return Ok(Read::Value(Value::Address(surface.raw())));
        }
        let has_dlpack = argument.hasattr(intern!(py, "__dlpack__"))?;
        // Arrays on a device offer the buffer protocol too, and refuse it when asked.
        if HostView::is_offered_by(argument)
            && let Ok(view) = HostView::of(argument)
        {
            return read_host(packer, argument, view, has_dlpack);
        }
        if let Ok(float) = argument.cast::<PyFloat>() {
            return Ok(Read::Value(Value::Number(float.value())));
        }
        if let Ok(complex) = argument.cast::<PyComplex>() {
            return Ok(Read::Complex([complex.real(), complex.imag()]));
        }
        // Both protocols order the launch after the array's stream, if the interface names that at all.
        match Interface::of(argument) {
            Ok(Some(interface)) if interface.names_its_stream() || !has_dlpack => {
                interface.read().map(Read::Array)
            }
            Err(error) if !has_dlpack || !error.is_instance_of::<PyException>(py) => Err(error),
            _ if has_dlpack => {
                let (array, capsule) = dlpack::from_capsule(argument, self.stream.raw())?;
                self.others.push(capsule);
                Ok(Read::Array(array))
            }
            _ => Err(PyTypeError::new_err(format!(
                "a kernel cannot take an argument of type {}",
                type_name(argument)
            ))),
        }
    }

    /// Keeps the arguments' memory until the launch, which has been enqueued, is over.
    #[inline(always)]
    pub fn finish(
        &self,
        py: Python<'_>,
        arguments: &[Bound<'py, PyAny>],
        has_host_arrays: bool,
    ) -> PyResult<()> {
        let stream = self.stream;
        if self.has_objects && cupria::Stream::any_may_be_in_graph() {
            self.give_objects_to_graph(arguments);
        }
        let mut at_risk =
            self.arrays.iter().filter(|(_, is_at_risk)| *is_at_risk || has_host_arrays).peekable();
        if at_risk.peek().is_some() {
            let held: Vec<_> = at_risk.map(|(array, _)| Held::new(array)).collect();
            without_gil(py, || stream.keep_alive(Box::new(held)));
        }
        if !(self.others.is_empty() && self.trackers.is_empty()) {
            self.record_others()?;
        }
        self.buffers.iter().try_for_each(|open| open.buffer.record_use(stream)).or_raise()
    }

    /// The objects that a graph must keep. A struct may hold a pointer into memory that it owns.
    fn objects<'s>(
        &'s self,
        arguments: &'s [Bound<'py, PyAny>],
    ) -> impl Iterator<Item = &'s Bound<'py, PyAny>> {
        let is_struct = |argument: &&Bound<'_, PyAny>| {
            HostView::is_offered_by(argument) && !argument.is_instance_of::<Buffer>()
        };
        let arrays = self.arrays.iter().map(|&(array, _)| array);
        arrays.chain(&self.others).chain(arguments.iter().filter(is_struct))
    }

    /// The buffers behind views, tensor maps, textures and surfaces.
    fn indirect_buffers(&self) -> impl Iterator<Item = &cupria::Buffer> {
        let views = self.others.iter().filter_map(|other| other.cast::<StridedMemoryView>().ok());
        views.filter_map(|view| view.get().buffer()).chain(&self.trackers)
    }

    #[inline(never)]
    fn give_objects_to_graph(&self, arguments: &[Bound<'py, PyAny>]) {
        for object in self.objects(arguments) {
            self.stream.keep_in_graph(object.as_ptr().addr(), || Box::new(Held::new(object)));
        }
    }

    #[inline(never)]
    fn record_others(&self) -> PyResult<()> {
        self.indirect_buffers().try_for_each(|buffer| buffer.record_use(self.stream)).or_raise()
    }

    /// What a graph's node must keep, in place of [`finish`](Self::finish).
    pub fn node_uses(&self, arguments: &[Bound<'py, PyAny>]) -> NodeUses {
        let mut uses = NodeUses::default();
        uses.buffers.extend(self.buffers.iter().map(|open| open.buffer.clone()));
        if self.has_objects {
            uses.buffers.extend(self.indirect_buffers().cloned());
            uses.owner = Some(Arc::new(self.objects(arguments).map(Held::new).collect::<Vec<_>>()));
        }
        uses
    }
}

fn read_host<'py>(
    packer: &Packer<'_>,
    argument: &Bound<'py, PyAny>,
    view: HostView<'py>,
    is_array: bool,
) -> PyResult<Read<'py>> {
    let is_masked = is_array && numpy::is_masked(argument);
    if let Some(flaw) = scalars::flaw(view.format()).or(is_masked.then_some("a kernel would ignore its mask"))
    {
        return Err(PyTypeError::new_err(format!(
            "this {} is of no use to a kernel: {flaw}",
            type_name(argument)
        )));
    }
    let size = view.bytes()?.len();
    let is_one_record = view.format().starts_with(b"T{") && size == view.item_size();
    let wants_struct = packer
        .next_parameter()
        .is_some_and(|parameter| parameter.kind == ParameterKind::Bytes || parameter.size != 8);
    Ok(if is_array && !(is_one_record && wants_struct) {
        let mut array = ForeignArray::new(view.address() as u64, size);
        array.is_read_only = view.is_read_only();
        Read::Array(array)
    } else if view.is_scalar() {
        Read::Contents(Scalar::of(view.format(), size), view)
    } else {
        Read::Contents(Scalar::Opaque, view)
    })
}
