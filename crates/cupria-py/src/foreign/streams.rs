//! Other libraries' stream objects.

use cupria_sys::driver::{CU_STREAM_LEGACY, CUstream};
use pyo3::intern;
use pyo3::prelude::*;

use super::Library;
use super::classes::{self, Shortcut};
use super::numpy::derives_from;

/// Whether the object is a `torch.cuda.Stream`. Before PyTorch 2.10, those have no `__cuda_stream__`.
pub fn is_pytorch_stream(object: &Bound<'_, PyAny>) -> bool {
    derives_from(object, c"torch._C._CudaStreamBase")
}

pub fn pytorch_handle(stream: &Bound<'_, PyAny>) -> PyResult<usize> {
    stream.getattr(intern!(stream.py(), "cuda_stream"))?.extract()
}

/// The ordinal of the device that a stream of PyTorch's is on. Its default streams all have one handle.
pub fn pytorch_device(stream: &Bound<'_, PyAny>) -> PyResult<usize> {
    stream.getattr(intern!(stream.py(), "device_index"))?.extract()
}

/// PyTorch, if the program has used it on a device.
pub fn running_pytorch(py: Python<'_>) -> Option<&'static Library> {
    let torch = py.import("sys").ok()?.getattr("modules").ok()?.get_item("torch").ok()?;
    torch.getattr("cuda").ok()?.call_method0("is_initialized").ok()?.is_truthy().ok().filter(|&is| is)?;
    match classes::shortcut(&torch.call_method0("Tensor").ok()?)? {
        Shortcut::Library(library) => Some(library),
        _ => None,
    }
}

/// A library's current stream on a device, and its handle. `None` if the library does not own that stream.
type Owned<'py> = PyResult<Option<(Bound<'py, PyAny>, usize)>>;

fn of_pytorch<'py>(cuda: &Bound<'py, PyAny>, ordinal: usize) -> Owned<'py> {
    if !cuda.call_method0("is_initialized")?.is_truthy()? {
        return Ok(None);
    }
    let stream = cuda.call_method1("current_stream", (ordinal,))?;
    let handle = pytorch_handle(&stream)?;
    // The object is always a plain `Stream`, but PyTorch numbers an external stream by its handle.
    let is_external = handle != 0 && stream.getattr("stream_id")?.eq(handle)?;
    Ok((!is_external).then_some((stream, handle)))
}

fn of_cupy<'py>(cuda: &Bound<'py, PyAny>, ordinal: usize) -> Owned<'py> {
    let stream = cuda.call_method1("get_current_stream", (ordinal,))?;
    let handle = stream.getattr("ptr")?.extract()?;
    // An `ExternalStream` is no `Stream`. What `Stream.from_external` wraps can be closed while it is held.
    let is_own = stream.is_instance(&cuda.getattr("Stream")?)? && !stream.hasattr("_foreign_stream_ref")?;
    Ok(is_own.then_some((stream, handle)))
}

/// The current stream of PyTorch or else CuPy on the device, if it is the library's own and its handle `is_wanted`. This
/// imports neither library, and makes no context.
fn find_current(
    py: Python<'_>,
    ordinal: usize,
    is_wanted: impl Fn(usize) -> bool,
) -> Option<Bound<'_, PyAny>> {
    let modules = py.import(intern!(py, "sys")).ok()?.getattr(intern!(py, "modules")).ok()?;
    let ask = |module: &str, current: for<'py> fn(&Bound<'py, PyAny>, usize) -> Owned<'py>| {
        let (stream, handle) = current(&modules.get_item(module).ok()?, ordinal).ok()??;
        is_wanted(canonical(handle)).then_some(stream)
    };
    ask("torch.cuda", of_pytorch).or_else(|| ask("cupy.cuda", of_cupy))
}

fn canonical(handle: usize) -> usize {
    if handle == 0 { CU_STREAM_LEGACY.0.addr() } else { handle }
}

/// The object that keeps `raw` alive, if that is such a current stream.
pub fn owner_of_stream(py: Python<'_>, raw: CUstream, ordinal: usize) -> Option<Bound<'_, PyAny>> {
    find_current(py, ordinal, |handle| handle == canonical(raw.0.addr()))
}

/// Such a current stream, unless it is the legacy default stream.
pub fn current_side_stream(py: Python<'_>, ordinal: usize) -> Option<Bound<'_, PyAny>> {
    find_current(py, ordinal, |handle| handle != canonical(0))
}
