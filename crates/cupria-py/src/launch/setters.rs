//! From a Python object's class to the way that it becomes a kernel's argument.
//!
//! The four commonest classes are compared in the loop itself, because the driver leaves the caches cold. Other
//! libraries' classes are looked up in [`classes`], and the rest are asked which protocols they have.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

use cupria::{Argument, Elements, ErrorKind, ForeignArray, Packer, Parameter, ParameterKind, Value};
use cupria_py_bindings::handle_value;
use cupria_py_interpreter::cell::Open;
use cupria_py_interpreter::gil::DetachedRef;
use pyo3::exceptions::{PyBufferError, PyException, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyMemoryView, PyTuple, PyType};
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use super::LaunchConfig;
use super::placeholder::Placeholder;
use crate::dlpack;
use crate::error::{OrRaise, raise, type_name};
use crate::foreign::classes::{self, INLINE_OFFSET, Shortcut};
use crate::foreign::interface::Interface;
use crate::foreign::scalars::{self, Scalar, small_int};
use crate::foreign::torch::autograd::{self, Tensor};
use crate::foreign::torch::repeated::LaunchForGraphs;
use crate::foreign::torch::workspace;
use crate::foreign::{CurrentStream, Library, numpy, torch};
use crate::host_view::HostView;
use crate::interpreter::{BorrowedOwner, PythonOwner};
use crate::kernel::Kernel;
use crate::memory::{Buffer, Parts};
use crate::stream::Stream;
use crate::tensor_map::TensorMapDescriptor;
use crate::texture::{SurfaceObject, TextureObject};
use crate::tuning::watch;
use crate::view::{Array, StridedMemoryView};

/// A class that is never released, or null.
pub struct Class(AtomicPtr<ffi::PyTypeObject>);

impl Class {
    const fn unknown() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    fn set(&self, class: Bound<'_, PyType>) {
        self.0.store(class.into_ptr().cast(), Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn is_that_of(&self, object: &Bound<'_, PyAny>) -> bool {
        object.get_type_ptr() == self.0.load(Ordering::Relaxed)
    }
}

/// The classes that a launch compares with, in one line of the cache. PyO3 keeps each on a page of its own.
#[repr(align(64))]
pub struct Classes {
    pub stream: Class,
    pub config: Class,
    pub kernel: Class,
    buffer: Class,
    int: Class,
    float: Class,
    /// Unknown until one has been met.
    numpy_float32: Class,
    /// For [`watch`]. It lies here since each launch reads it.
    pub watched_threads: AtomicU32,
    /// For [`workspace`], likewise.
    pub has_any_history: AtomicBool,
    pub has_met_pytorch: AtomicBool,
}

impl Classes {
    #[inline(always)]
    pub fn is_buffer_or_number(&self, object: &Bound<'_, PyAny>) -> bool {
        [&self.buffer, &self.int, &self.float, &self.numpy_float32]
            .iter()
            .any(|class| class.is_that_of(object))
    }
}

pub static CLASSES: Classes = Classes {
    stream: Class::unknown(),
    config: Class::unknown(),
    kernel: Class::unknown(),
    buffer: Class::unknown(),
    int: Class::unknown(),
    float: Class::unknown(),
    numpy_float32: Class::unknown(),
    watched_threads: AtomicU32::new(0),
    has_any_history: AtomicBool::new(false),
    has_met_pytorch: AtomicBool::new(false),
};

pub fn learn_classes(py: Python<'_>) {
    CLASSES.stream.set(py.get_type::<Stream>());
    CLASSES.config.set(py.get_type::<LaunchConfig>());
    CLASSES.kernel.set(py.get_type::<Kernel>());
    CLASSES.buffer.set(py.get_type::<Buffer>());
    CLASSES.int.set(py.get_type::<PyInt>());
    CLASSES.float.set(py.get_type::<PyFloat>());
}

/// Keeps open what a packer borrows from closable objects.
#[derive(Default)]
struct Borrows<'a> {
    buffers: SmallVec<[Open<'a, Parts>; 16]>,
    others: Vec<Arc<dyn Argument + 'a>>,
    /// Those that were made for spans.
    views: Vec<Arc<Py<StridedMemoryView>>>,
    current_stream: CurrentStream,
    for_autograd: autograd::Work<'a>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The launch goes to a stream, so autograd is told of it.
    Work,
    /// Autograd is told of a graph's node or an empty grid too, but neither overwrites anything now.
    WorkThatDoesNotRun,
    Preparation,
}

/// Packs `arguments`, and gives the packer to `finish`.
#[inline(always)]
pub fn with_packed<'py, T>(
    py: Python<'py>,
    stream: &cupria::Stream,
    kernel: &cupria::Kernel,
    purpose: Purpose,
    arguments: &[Bound<'py, PyAny>],
    finish: impl FnOnce(&mut Packer<'_>) -> PyResult<T>,
) -> PyResult<T> {
    with_packer(py, stream, kernel, purpose, |_| {}, arguments, finish)
}

/// The same with a packer that `start` sets up.
#[inline(always)]
pub fn with_packer<'py, T>(
    py: Python<'py>,
    stream: &cupria::Stream,
    kernel: &cupria::Kernel,
    purpose: Purpose,
    start: impl FnOnce(&mut Packer<'_>),
    arguments: &[Bound<'py, PyAny>],
    finish: impl FnOnce(&mut Packer<'_>) -> PyResult<T>,
) -> PyResult<T> {
    let for_graphs = LaunchForGraphs(kernel, DetachedRef::all_of(arguments));
    // The packer borrows from what this keeps open, and is declared later so that it is dropped first.
    let mut borrows = Borrows::default();
    let mut packer = Packer::new(stream, kernel);
    start(&mut packer);
    packer.check_count(arguments.len()).or_raise()?;
    for (position, argument) in arguments.iter().enumerate() {
        let pushed = if CLASSES.buffer.is_that_of(argument)
            // SAFETY: the class was just checked.
            && let Some(open) = unsafe { argument.cast_unchecked::<Buffer>() }.get().try_open(argument.py())
        {
            borrows.push_buffer(&mut packer, open)
        } else if CLASSES.int.is_that_of(argument)
            && let Some(int) = small_int(argument)
        {
            packer.push(Value::Whole(int.into()))
        } else if CLASSES.numpy_float32.is_that_of(argument) {
            // SAFETY: the class has the shortcut `Inline` for such a value.
            packer.push(Value::F32(unsafe { argument.as_ptr().byte_add(INLINE_OFFSET).cast::<f32>().read() }))
        } else if CLASSES.float.is_that_of(argument) {
            // SAFETY: the class was just checked.
            packer.push(Value::Number(unsafe { ffi::PyFloat_AS_DOUBLE(argument.as_ptr()) }))
        } else {
            borrows.push_by_class(&mut packer, kernel, position, argument)?;
            continue;
        };
        pushed.or_raise()?;
    }
    let is_for_autograd = match purpose {
        // A graph may still be launched after the program has come to use tensors.
        Purpose::Work => workspace::has_met_pytorch() || cupria::may_be_building_graph(),
        Purpose::WorkThatDoesNotRun => true,
        Purpose::Preparation => false,
    };
    if is_for_autograd {
        packer.submission().add_for_graphs(&for_graphs);
        if borrows.for_autograd.needs_check(py) {
            autograd::check_launch(py, &mut borrows.for_autograd, kernel, arguments)?;
            if purpose == Purpose::WorkThatDoesNotRun {
                borrows.for_autograd.overwritten = Default::default();
            }
        }
    }
    let is_watched = watch::is_any();
    if is_watched {
        watch::before_launch(kernel, arguments)?;
    }
    let outcome = finish(&mut packer);
    if is_watched && outcome.is_ok() {
        watch::after_launch();
    }
    drop(packer);
    if is_for_autograd && outcome.is_ok() {
        borrows.for_autograd.note_enqueued()?;
    }
    // Forgetting these saves a call to code that the driver has left cold.
    if !borrows.buffers.spilled()
        && !borrows.for_autograd.needs_drop()
        && borrows.others.capacity() | borrows.views.capacity() == 0
    {
        while borrows.buffers.pop().is_some() {}
        std::mem::forget(borrows);
    }
    outcome
}

/// Names the kernel and the position in an error that came from reading an argument.
#[cold]
fn located(py: Python<'_>, packer: &Packer<'_>, error: PyErr) -> PyErr {
    let kind = if error.is_instance_of::<PyTypeError>(py) {
        ErrorKind::WrongType
    } else if error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyBufferError>(py) {
        ErrorKind::InvalidValue
    } else if error.is_instance_of::<PyRuntimeError>(py) {
        ErrorKind::InvalidState
    } else {
        return error;
    };
    raise(packer.refusal(kind, error.value(py)))
}

fn push_int(packer: &mut Packer<'_>, int: &Bound<'_, PyAny>) -> cupria::Result<()> {
    let is_for_float =
        packer.next_parameter().is_some_and(|parameter| parameter.kind == ParameterKind::Float);
    match (int.extract(), int.extract()) {
        (Ok(wide), _) => packer.push(Value::Whole(wide)),
        (_, Ok(rounded)) if is_for_float => packer.push(Value::Number(rounded)),
        _ => Err(packer.refusal(ErrorKind::OutOfRange, "the integer is too large")),
    }
}

#[inline(always)]
fn push_array<'a>(
    packer: &mut Packer<'a>,
    array: &ForeignArray,
    object: &'a Bound<'_, PyAny>,
) -> cupria::Result<()> {
    // SAFETY: the array protocols promise memory and a stream that live as long as the object.
    unsafe { packer.push_array(array, BorrowedOwner::of(object)) }
}

/// For an array that may give up its memory, which `owner` keeps.
fn hold_memory(packer: &mut Packer<'_>, array: &ForeignArray, owner: &Bound<'_, PyAny>) {
    packer.submission().hold(Arc::new(PythonOwner::new(owner)), array.address, array.size.unwrap_or(0));
}

/// The outer error is one of reading the argument, and the inner one a refusal that names it already.
type Pushed = PyResult<cupria::Result<()>>;

impl<'a> Borrows<'a> {
    #[inline(always)]
    fn push_buffer(&mut self, packer: &mut Packer<'a>, open: Open<'a, Parts>) -> cupria::Result<()> {
        let buffer = &raw const open.buffer;
        self.buffers.push(open);
        // SAFETY: the buffer lies in its Python object, and stays open until `self` is dropped, after the packer.
        unsafe { &*buffer }.pack(packer)
    }

    fn push_own(&mut self, packer: &mut Packer<'a>, argument: impl Argument + 'a) -> cupria::Result<()> {
        let argument = Arc::new(argument);
        let borrowed = Arc::as_ptr(&argument);
        self.others.push(argument);
        // SAFETY: it stays where it is until `self` is dropped, after the packer.
        unsafe { &*borrowed }.pack(packer)
    }

    #[inline(never)]
    fn push_by_class<'py: 'a>(
        &mut self,
        packer: &mut Packer<'a>,
        kernel: &cupria::Kernel,
        position: usize,
        argument: &'a Bound<'py, PyAny>,
    ) -> PyResult<()> {
        let shortcut = classes::shortcut(argument);
        // SAFETY: the shortcut is that of the argument's class.
        if let Some(tensor) = unsafe { Tensor::by_shortcut(argument, shortcut) } {
            if !self.for_autograd.has_tensor() {
                tensor.torch.refuse_while_tracing(argument.py())?;
            }
            let writes = tensor.writes(kernel, position);
            self.for_autograd.add(tensor, writes);
        }
        let pushed = match shortcut {
            shortcut @ (None | Some(Shortcut::Library(_) | Shortcut::NumPy)) if packer.wants_layout() => {
                self.push_for_span(packer, argument, shortcut.is_some())
            }
            Some(Shortcut::Inline(scalar, size)) => {
                if matches!((scalar, size), (Scalar::Float, 4))
                    && CLASSES.numpy_float32.0.load(Ordering::Relaxed).is_null()
                {
                    CLASSES.numpy_float32.set(argument.get_type());
                }
                // SAFETY: the shortcut is that of the argument's class.
                Ok(packer.push(unsafe { classes::inline_value(argument, scalar, size) }))
            }
            Some(Shortcut::Library(library)) => {
                // SAFETY: the library is that of the argument's class.
                match unsafe { library.read(argument, &mut self.current_stream) } {
                    Ok(Some(array)) if array.device.is_none() && matches!(library, Library::PyTorch(_)) => {
                        torch::storage_object(argument).map(|storage| {
                            hold_memory(packer, &array, &storage);
                            push_array(packer, &array, argument)
                        })
                    }
                    Ok(Some(mut array))
                        if array.size.is_none()
                            && packer.next_parameter().is_some_and(Parameter::points_to_struct) =>
                    {
                        array.size = argument.getattr(intern!(argument.py(), "nbytes"))?.extract()?;
                        Ok(push_array(packer, &array, argument))
                    }
                    Ok(Some(array)) => Ok(push_array(packer, &array, argument)),
                    Ok(None) => self.push_other(packer, argument),
                    Err(error) => Err(error),
                }
            }
            Some(Shortcut::None) => Ok(packer.push(Value::Address(0))),
            Some(Shortcut::View) => self.push_view(packer, argument.cast()?),
            Some(Shortcut::Array) => match argument.cast::<Array>()?.get().as_view(argument.py()) {
                view if packer.wants_layout() || view.get().core().layout().is_row_major() => {
                    self.push_view(packer, view)
                }
                _ => Err(PyValueError::new_err(ForeignArray::NOT_CONTIGUOUS)),
            },
            Some(Shortcut::NumPy) | None => self.push_other(packer, argument),
        };
        pushed.map_err(|error| located(argument.py(), packer, error))?.or_raise()
    }

    #[inline(never)]
    fn push_view(&mut self, packer: &mut Packer<'a>, object: &'a Bound<'_, StridedMemoryView>) -> Pushed {
        let py = object.py();
        let view = object.get();
        let array = view.argument(py, packer.submission().stream(), &mut self.current_stream)?;
        if let Some(storage) = view.host_storage(py)? {
            hold_memory(packer, &array, &storage);
        }
        // SAFETY: the array protocols promise memory and a stream that live as long as the object.
        Ok(unsafe { packer.push_view(view.core(), &array, BorrowedOwner::of(object)) })
    }

    /// Only a view has an array's layout. Anything else may be the span's own bytes.
    #[inline(never)]
    fn push_for_span<'py: 'a>(
        &mut self,
        packer: &mut Packer<'a>,
        argument: &'a Bound<'py, PyAny>,
        is_array: bool,
    ) -> Pushed {
        let py = argument.py();
        let has = |protocol| argument.hasattr(protocol);
        if !is_array
            && (argument.is_instance_of::<Buffer>()
                || !(has("__dlpack__")? || has("__cuda_array_interface__")?))
        {
            return self.push_other(packer, argument);
        }
        let view = Arc::new(StridedMemoryView::for_later_use(argument)?.unbind());
        let borrowed = Arc::as_ptr(&view);
        self.views.push(view);
        // SAFETY: it stays where it is until `self` is dropped, after the packer.
        self.push_view(packer, unsafe { &*borrowed }.bind(py))
    }

    #[inline(never)]
    fn push_other<'py: 'a>(&mut self, packer: &mut Packer<'a>, argument: &'a Bound<'py, PyAny>) -> Pushed {
        let py = argument.py();
        Ok(if let Ok(flag) = argument.cast_exact::<PyBool>() {
            packer.push(Value::Integer(flag.is_true().into(), 1))
        } else if argument.is_instance_of::<PyInt>() {
            push_int(packer, argument)
        } else if let Ok(lanes) = argument.cast::<PyTuple>()
            && packer.next_parameter().is_some_and(|parameter| parameter.number().is_some())
        {
            let lane = |lane: Bound<'_, PyAny>| {
                lane.extract().map(Value::Whole).or_else(|_| lane.extract().map(Value::Number))
            };
            packer.push_vector(&lanes.iter().map(lane).collect::<PyResult<Vec<_>>>()?)
        } else if let Ok(buffer) = argument.cast::<Buffer>() {
            self.push_buffer(packer, buffer.get().open(py)?)
        } else if let Ok(placeholder) = argument.cast_exact::<Placeholder>() {
            placeholder.get().pack(packer)
        } else if let Some((_, handle)) = handle_value(argument) {
            packer.push(Value::Address(handle))
        } else if let Ok(condition) = argument.cast::<crate::graph::GraphCondition>() {
            packer.push(condition.get().0.value())
        } else if let Ok(descriptor) = argument.cast_exact::<TensorMapDescriptor>() {
            let described = descriptor.get().described.get(py);
            let view = described.view(py).cast_into::<StridedMemoryView>()?;
            let array = view.get().argument(py, packer.submission().stream(), &mut self.current_stream)?;
            // SAFETY: the array protocols promise a stream that lives as long as the array, which the map holds.
            array
                .producer
                .into_iter()
                .for_each(|producer| unsafe { packer.submission().order_with(producer) });
            self.push_own(packer, described.map.clone())
        } else if let Ok(texture) = argument.cast_exact::<TextureObject>() {
            self.push_own(packer, texture.get().inner.open(py, "TextureObject")?.clone())
        } else if let Ok(surface) = argument.cast_exact::<SurfaceObject>() {
            self.push_own(packer, surface.get().inner.open(py, "SurfaceObject")?.clone())
        } else {
            push_by_protocol(packer, argument)?
        })
    }
}

fn push_by_protocol<'a>(packer: &mut Packer<'a>, argument: &'a Bound<'_, PyAny>) -> Pushed {
    let py = argument.py();
    let has_dlpack = argument.hasattr(intern!(py, "__dlpack__"))?;
    // NumPy calls its extensions' numbers, such as bfloat16, plain bytes.
    if !has_dlpack
        && packer.next_parameter().is_some_and(|parameter| parameter.number().is_some())
        && argument.get_type().module()? == "ml_dtypes"
    {
        return Ok(packer.push(Value::Number(argument.extract()?)));
    }
    // Arrays on a device offer the buffer protocol too, and refuse it when asked.
    if HostView::is_offered_by(argument)
        && let Ok(view) = HostView::of(argument)
    {
        return push_host_object(packer, argument, &view, has_dlpack);
    }
    if let Ok(float) = argument.cast::<PyFloat>() {
        return Ok(packer.push(Value::Number(float.value())));
    }
    if let Ok(complex) = argument.cast::<PyComplex>() {
        return Ok(packer.push(Value::Complex(complex.real(), complex.imag(), 16)));
    }
    match Interface::of(argument) {
        Ok(Some(interface)) if interface.names_its_stream() || !has_dlpack => {
            Ok(push_array(packer, &interface.read(argument)?, argument))
        }
        Err(error) if !has_dlpack || !error.is_instance_of::<PyException>(py) => Err(error),
        interface if has_dlpack => {
            let (mut array, capsule) = dlpack::from_capsule(argument, packer.submission().stream())?;
            array.is_read_only |= match interface {
                Ok(Some(interface)) => interface.data().is_ok_and(|(_, is_read_only)| is_read_only),
                _ => false,
            } || dlpack::is_immutable(argument)?;
            // DLPack lets the capsule own the memory.
            hold_memory(packer, &array, &capsule);
            Ok(push_array(packer, &array, argument))
        }
        _ => Err(PyTypeError::new_err(format!(
            "a kernel cannot take an argument of type {}",
            type_name(argument)
        ))),
    }
}

fn push_host_object<'a>(
    packer: &mut Packer<'a>,
    argument: &'a Bound<'_, PyAny>,
    view: &HostView<'_>,
    is_array: bool,
) -> Pushed {
    let is_masked = is_array && numpy::is_masked(argument);
    if let Some(flaw) = scalars::flaw(view.format()).or(is_masked.then_some("a kernel would ignore its mask"))
    {
        return Err(PyTypeError::new_err(format!(
            "this {} is of no use to a kernel: {flaw}",
            type_name(argument)
        )));
    }
    let bytes = view.bytes()?;
    let is_one_record = view.format().starts_with(b"T{") && bytes.len() == view.item_size();
    let wants_struct = packer
        .next_parameter()
        .is_some_and(|parameter| parameter.kind == ParameterKind::Bytes || parameter.size != 8);
    let data_type = scalars::data_type(view.format(), view.item_size());
    if is_array && !(is_one_record && wants_struct) {
        let mut array = ForeignArray::new(view.address() as u64, bytes.len());
        (array.is_read_only, array.elements) =
            (view.is_read_only(), Elements::new(data_type, view.item_size()));
        array.may_be_copied = numpy::Array::of(argument).is_some();
        // JAX deletes and donates an array's memory unless that is exported. NumPy counts references itself.
        if !matches!(classes::shortcut(argument), Some(Shortcut::NumPy))
            && let Ok(export) = PyMemoryView::from(argument)
        {
            hold_memory(packer, &array, &export);
        }
        return Ok(push_array(packer, &array, argument));
    }
    packer.submission().add_for_graphs(BorrowedOwner::of(argument));
    Ok(match data_type {
        Some(number) if view.is_scalar() && number.is_complex() => {
            let part = |name| argument.getattr(name)?.extract();
            packer.push(Value::Complex(part("real")?, part("imag")?, bytes.len()))
        }
        _ if view.is_scalar() => packer.push(Scalar::of(view.format(), bytes.len()).read(bytes)),
        Some(numbers) => packer.push_numbers(bytes, numbers),
        None => packer.push(Value::Bytes(bytes)),
    })
}
