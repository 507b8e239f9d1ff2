//! What is asked of a tensor through Python: whether an unusual one can be read, and if not, why.

use std::ops::Range;
use std::sync::OnceLock;

use cupria::DataType;
use pyo3::exceptions::{PyBufferError, PyRuntimeError};
use pyo3::prelude::*;

use crate::error::type_name;

/// Runs `ask` so that no `__torch_function__`, of a subclass or a mode, answers in PyTorch's place.
pub fn without_overrides<T>(py: Python<'_>, ask: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    let guard = py.import("torch._C")?.call_method0("DisableTorchFunction")?;
    guard.call_method0("__enter__")?;
    let answer = ask();
    guard.call_method1("__exit__", (py.None(), py.None(), py.None()))?;
    answer
}

/// Refuses a tensor whose values are not the elements in its storage.
#[cold]
pub fn check(tensor: &Bound<'_, PyAny>) -> PyResult<()> {
    without_overrides(tensor.py(), || flaw(tensor))?.map_or(Ok(()), |flaw| Err(PyBufferError::new_err(flaw)))
}

fn flaw(tensor: &Bound<'_, PyAny>) -> PyResult<Option<String>> {
    for (bit, name) in [("neg", "negative"), ("conj", "conjugate")] {
        if tensor.call_method0(format!("is_{bit}"))?.is_truthy()? {
            return Ok(Some(format!(
                "the tensor has the {name} bit, so its memory holds other values; pass tensor.resolve_{bit}()"
            )));
        }
    }
    for (kind, cure) in [("nested", "values"), ("quantized", "int_repr")] {
        if tensor.getattr(format!("is_{kind}"))?.is_truthy()? {
            return Ok(Some(format!("the tensor is {kind}; pass tensor.{cure}()")));
        }
    }
    let layout = tensor.getattr("layout")?.to_string();
    if layout != "torch.strided" {
        return Ok(Some(format!("the tensor has the layout {layout}; pass tensor.to_dense(), or its parts")));
    }
    let place = |object: &Bound<'_, PyAny>| object.getattr("device")?.getattr("type")?.extract::<String>();
    let device = place(tensor)?;
    if device != "cpu" && device != "cuda" {
        return Ok(Some(format!("the tensor is on the {device} device, not on the CPU or a CUDA device")));
    }
    let has_memory = || -> PyResult<bool> {
        if place(&tensor.call_method0("untyped_storage")?)? == "meta" {
            return Ok(false);
        }
        Ok(storage(tensor)?.start != 0 || !tensor.call_method0("numel")?.is_truthy()?)
    };
    match has_memory() {
        Ok(true) => Ok(None),
        Err(error) if !error.is_instance_of::<PyRuntimeError>(tensor.py()) => Err(error),
        _ => Ok(Some(format!(
            "the {} has a null pointer, and no memory of its own: it is fake, lazy, or wraps another tensor",
            type_name(tensor)
        ))),
    }
}

/// The object that owns the tensor's memory, and keeps it when the tensor is given other memory.
pub fn storage_object<'py>(tensor: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    without_overrides(tensor.py(), || tensor.call_method0("untyped_storage"))
}

/// The addresses of the tensor's storage.
#[cold]
pub fn storage(tensor: &Bound<'_, PyAny>) -> PyResult<Range<u64>> {
    let storage = storage_object(tensor)?;
    let start: u64 = storage.call_method0("data_ptr")?.extract()?;
    Ok(start..start.saturating_add(storage.call_method0("nbytes")?.extract()?))
}

/// The tensor's dtype, which is noted in `known`.
#[cold]
pub fn learn_data_type(tensor: &Bound<'_, PyAny>, known: Option<&OnceLock<DataType>>) -> PyResult<DataType> {
    let dtype = without_overrides(tensor.py(), || tensor.getattr("dtype"))?.to_string();
    let data_type = match dtype.trim_start_matches("torch.") {
        "float4_e2m1fn_x2" => DataType { lanes: 2, ..DataType::F4_E2M1FN },
        name => DataType::from_name(name).ok_or_else(|| {
            PyBufferError::new_err(format!("the dtype {dtype} is unknown; pass tensor.view(torch.uint8)"))
        })?,
    };
    Ok(known.map_or(data_type, |known| *known.get_or_init(|| data_type)))
}

/// For a tensor that spans `needed` bytes from `offset` in its storage.
#[cold]
pub fn too_little_memory(tensor: &Bound<'_, PyAny>, offset: u64, needed: u64) -> PyErr {
    let problem = match storage(tensor) {
        Ok(Range { start: 0, .. }) => "a null pointer".to_owned(),
        Ok(Range { start, end }) => format!("only {}", end - start),
        Err(error) => return error,
    };
    PyBufferError::new_err(format!(
        "the tensor's offset and shape need {} bytes, but its storage has {problem}; it was resized or released",
        offset.saturating_add(needed)
    ))
}

#[cold]
pub fn no_answer(question: &str) -> PyErr {
    PyBufferError::new_err(format!("PyTorch cannot give the tensor's {question}"))
}
