//! What a call must know of its arrays before it has a kernel: their types, their device and their stream.
//!
//! An array that cannot be read tells nothing here. The launch says what is wrong with it.

use cupria::dlpack::DeviceId;
use cupria::{DataType, Device, Placement, Producer, Stream};
use pyo3::intern;
use pyo3::prelude::*;

use crate::error::{OrRaise, detached};
use crate::foreign::classes::{self, Shortcut};
use crate::foreign::interface::Interface;
use crate::foreign::{CurrentStream, numpy};
use crate::launch::{CLASSES, Placeholder};
use crate::memory::Buffer;
use crate::view::{Element, StridedMemoryView};

/// The type of an array's elements, if those are numbers.
#[inline]
pub fn data_type(argument: &Bound<'_, PyAny>) -> Option<DataType> {
    let by_protocol = || {
        let dtype = argument.getattr(intern!(argument.py(), "dtype")).ok();
        match dtype.and_then(|dtype| Element::of_any_library(&dtype).ok()) {
            Some(element) => element.data_type,
            None => StridedMemoryView::for_later_use(argument).ok()?.get().core().data_type(),
        }
    };
    if CLASSES.is_buffer_or_number(argument) {
        return None;
    }
    match classes::shortcut(argument) {
        // SAFETY: the library is that of the argument's class.
        Some(Shortcut::Library(library)) => unsafe { library.data_type(argument) }.or_else(by_protocol),
        Some(Shortcut::NumPy) => {
            // SAFETY: the class is NumPy's.
            unsafe { numpy::Array::of_known_class(argument) }.built_in_type().or_else(by_protocol)
        }
        Some(Shortcut::View | Shortcut::Array) => {
            StridedMemoryView::behind(argument)?.get().core().data_type()
        }
        Some(Shortcut::None | Shortcut::Inline(..)) => None,
        None => {
            argument.cast_exact::<Placeholder>().map_or_else(|_| by_protocol(), |found| found.get().data_type)
        }
    }
}

/// The current stream of an array's library, if that has one.
#[inline(always)]
fn producer(argument: &Bound<'_, PyAny>) -> PyResult<Option<Producer>> {
    if CLASSES.is_buffer_or_number(argument) {
        return Ok(None);
    }
    match classes::shortcut(argument) {
        Some(Shortcut::Library(library)) => {
            // SAFETY: the library is that of the argument's class.
            let device = unsafe { library.device(argument) };
            device.map(|ordinal| CurrentStream::default().of(argument.py(), library, ordinal)).transpose()
        }
        Some(Shortcut::View | Shortcut::Array) => StridedMemoryView::behind(argument)
            .map_or(Ok(None), |view| view.get().library_stream(argument.py())),
        _ => Ok(None),
    }
}

/// The ordinal of the device that holds an array or a buffer.
fn ordinal(argument: &Bound<'_, PyAny>) -> Option<usize> {
    let py = argument.py();
    let of = |placement: Placement| Some(placement.device()?.ordinal());
    if let Ok(buffer) = argument.cast::<Buffer>() {
        return of(buffer.get().reachable_placement(py).ok()?);
    }
    match classes::shortcut(argument) {
        // SAFETY: the library is that of the argument's class.
        Some(Shortcut::Library(library)) => unsafe { library.device(argument) },
        Some(Shortcut::View | Shortcut::Array) => {
            StridedMemoryView::behind(argument)?.get().core().device().ordinal()
        }
        None if !CLASSES.is_buffer_or_number(argument) => match argument
            .call_method0(intern!(py, "__dlpack_device__"))
        {
            Ok(device) => device.extract().ok().and_then(|(kind, index)| DeviceId { kind, index }.ordinal()),
            Err(_) => {
                let (address, _) = Interface::of(argument).ok()??.data().ok()?;
                of(detached(py, || Placement::of(address)).ok()?)
            }
        },
        _ => None,
    }
}

/// The device of the first argument that is on one, or else the current device.
#[inline]
pub fn device(arguments: &[Bound<'_, PyAny>]) -> PyResult<Device> {
    match Device::all().or_raise()?.len() {
        1 => Device::new(0),
        _ => arguments.iter().find_map(ordinal).map_or_else(Device::current_or_first, Device::new),
    }
    .or_raise()
}

/// The current stream of the first array whose library has one, or else the default stream of the [`device`].
#[inline(always)]
pub fn stream(arguments: &[Bound<'_, PyAny>]) -> PyResult<Stream> {
    for argument in arguments {
        if let Some((raw, ordinal)) =
            producer(argument)?.and_then(|found| Some((found.stream(), found.device()?)))
        {
            // SAFETY: a library keeps its current stream alive.
            let stream = unsafe { Stream::from_raw(raw, None) };
            return if stream.is_default() {
                Device::new(ordinal).and_then(|device| stream.bind_to(device)).or_raise()
            } else {
                Ok(Stream::of_own_handle(raw).unwrap_or(stream))
            };
        }
    }
    Stream::default_stream().bind_to(device(arguments)?).or_raise()
}
