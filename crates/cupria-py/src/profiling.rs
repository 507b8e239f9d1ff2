//! Timing and NVTX, in `cupria.core.utils`.

use cupria_py_interpreter::gil::attach;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::current_stream;
use crate::error::{detached, expected};
use crate::foreign::streams;
use crate::interpreter::PythonOwner;

pub fn members(py: Python<'_>) -> PyResult<[Bound<'_, PyAny>; 3]> {
    Ok([
        wrap_pyfunction!(time_it, py)?.into_any(),
        wrap_pyfunction!(nvtx_mark, py)?.into_any(),
        py.get_type::<NvtxRange>().into_any(),
    ])
}

/// Where work goes that names no stream: to that of a `with` block, or to PyTorch's or CuPy's current one.
fn likeliest_stream(py: Python<'_>) -> PyResult<cupria::Stream> {
    let own = current_stream::on(py, None)?;
    let device = detached(py, || own.device())?;
    match current_stream::innermost(py)
        .is_none()
        .then(|| streams::current_side_stream(py, device.ordinal()))
        .flatten()
    {
        Some(stream) => Ok(crate::stream::accept(&stream)?.clone()),
        None => Ok(own),
    }
}

/// Times on the device the work that `function()` enqueues, on any stream and through any library.
///
/// It is called `warmup` times unmeasured, and then `repeats` times, each after a flush of the L2 cache unless
/// `flush_l2` is false. The host's own time is left out. `stream` chooses the device, and defaults to the current stream.
#[crate::pyfunction]
#[pyo3(signature = (function, *, stream=None, warmup=5, repeats=25, flush_l2=true))]
fn time_it<'py>(
    function: &Bound<'py, PyAny>,
    stream: Option<&Bound<'py, PyAny>>,
    warmup: isize,
    repeats: isize,
    flush_l2: bool,
) -> PyResult<Bound<'py, PyAny>> {
    if !function.is_callable() {
        return Err(expected("a callable", function));
    }
    let (Ok(warmup), Ok(repeats)) = (warmup.try_into(), repeats.try_into()) else {
        return Err(PyValueError::new_err("warmup and repeats cannot be negative"));
    };
    let py = function.py();
    let function = PythonOwner::new(function);
    let mut raised = None;
    let stream = &match stream {
        Some(stream) => crate::stream::accept(stream)?.clone(),
        None => likeliest_stream(py)?,
    };
    let enqueue = || {
        let call = |py: Python<'_>| {
            let outcome = py.check_signals().and_then(|()| function.bind(py).call0());
            raised = outcome.err().map(|error| PythonOwner::new(error.into_value(py).bind(py)));
            raised.is_none().then_some(())
        };
        attach(call).flatten().ok_or_else(|| cupria::Error::state("the function could not be called"))
    };
    let timing = detached(py, || cupria::Timer::new(stream, flush_l2)?.time(warmup, repeats, enqueue));
    let timing = raised.map_or(timing, |raised| Err(PyErr::from_value(raised.bind(py))))?;
    let fields = (timing.median_ms, timing.spread_ms, PyTuple::new(py, timing.samples_ms)?);
    crate::core_module::record_class(py, "Timing")?.call1(fields)
}

/// Marks an instant on this thread's timeline in a profiler such as Nsight.
#[crate::pyfunction]
fn nvtx_mark(name: &str) {
    cupria::nvtx::mark(name);
}

/// Shows a `with` block by name in a profiler such as Nsight. It can be used again, and nested.
#[pyclass(frozen, name = "nvtx_range", module = "cupria.core.utils")]
struct NvtxRange(String);

#[crate::pymethods]
impl NvtxRange {
    #[new]
    fn new(name: String) -> Self {
        Self(name)
    }

    fn __enter__(&self) {
        cupria::nvtx::push(&self.0);
    }

    #[pyo3(signature = (*_args), text_signature = "($self, *args)")]
    fn __exit__(&self, _args: &Bound<'_, PyTuple>) {
        cupria::nvtx::pop();
    }
}
