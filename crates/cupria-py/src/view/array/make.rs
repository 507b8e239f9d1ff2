//! The functions that make an `Array`, and the reading of values for one.

use cupria::StridedView;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use super::Array;
use crate::error::detached;
use crate::foreign::numpy;
use crate::foreign::torch::copy::CheckedCopy;
use crate::memory::Buffer;
use crate::tuning::watch;
use crate::view::{Element, StridedMemoryView};
use crate::{argument, current_stream};

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = namespace.py();
    let members = [
        py.get_type::<Array>().into_any(),
        wrap_pyfunction!(asarray, py)?.into_any(),
        wrap_pyfunction!(empty, py)?.into_any(),
        wrap_pyfunction!(empty_like, py)?.into_any(),
        wrap_pyfunction!(zeros, py)?.into_any(),
        wrap_pyfunction!(zeros_like, py)?.into_any(),
    ];
    crate::publish(namespace, members)
}

pub(super) fn read_shape(shape: &Bound<'_, PyAny>) -> PyResult<Vec<i64>> {
    let is_sequence = shape.len().is_ok() || !shape.hasattr(intern!(shape.py(), "__index__"))?;
    let extents = if is_sequence { argument::items("shape", shape)? } else { vec![shape.clone()] };
    let read = |extent| argument::whole_number("shape", extent).and_then(|_| argument::read("shape", extent));
    extents.iter().map(read).collect()
}

pub(super) fn read_dtype<'py>(dtype: &Bound<'py, PyAny>) -> PyResult<Element<'py>> {
    let element =
        Element::of_any_library(dtype).map_err(|error| argument::named(dtype.py(), "dtype", error))?;
    match &element.dtype {
        Some(dtype) if !dtype.getattr("isnative")?.is_truthy()? => {
            Err(PyTypeError::new_err(format!("the dtype {dtype} is big-endian, which no kernel can use")))
        }
        Some(dtype) if element.size == 0 || !dtype.getattr("subdtype")?.is_none() => {
            Err(PyTypeError::new_err(format!("the dtype {dtype} is not that of one element")))
        }
        _ => Ok(element),
    }
}

/// On `device`, or else on that of the current stream.
pub(super) fn allocate(
    py: Python<'_>,
    shape: &[i64],
    element: Element<'_>,
    device: Option<usize>,
) -> PyResult<Array> {
    let stream = current_stream::on(py, device)?;
    let size = element.size;
    let data_type = element.data_type;
    let view = detached(py, || StridedView::new_on(shape, size, data_type, &stream))?;
    if watch::is_any() {
        watch::note_new_array(py, &view, &stream)?;
    }
    let view = StridedMemoryView {
        dtype: element.into_records(),
        ..StridedMemoryView::assemble(view, py.None().bind(py))
    };
    Bound::new(py, view).map(Array::of)
}

pub(super) fn element_of<'py>(view: &Bound<'py, StridedMemoryView>) -> Element<'py> {
    let core = &view.get().view;
    let dtype = view.get().dtype.as_ref().map(|dtype| dtype.bind(view.py()).clone());
    Element { size: core.layout().item_size(), data_type: core.data_type(), dtype }
}

fn is_on_device(view: &Bound<'_, StridedMemoryView>) -> bool {
    view.get().view.device().has_streams()
}

/// A view of anything that holds values. Those of another dtype than `wanted` are converted on the host, by NumPy.
fn values_of<'py>(
    object: &Bound<'py, PyAny>,
    wanted: Option<&Element<'py>>,
) -> PyResult<Bound<'py, StridedMemoryView>> {
    let py = object.py();
    let has = |protocol| object.hasattr(protocol);
    let view = match StridedMemoryView::behind(object) {
        Some(view) => Some(view.clone()),
        None if numpy::is_masked(object) => {
            return Err(PyTypeError::new_err("an Array would ignore the array's mask"));
        }
        None if numpy::Array::of(object).is_some() => None,
        None if has(intern!(py, "__dlpack__"))? || has(intern!(py, "__cuda_array_interface__"))? => {
            Some(StridedMemoryView::for_later_use(object)?)
        }
        None => None,
    };
    let on_host = match view {
        Some(view) if wanted.map_or(Ok(true), |wanted| wanted.is_same(&element_of(&view)))? => {
            return Ok(view);
        }
        Some(view) if is_on_device(&view) => Array::of(view).numpy(py)?,
        Some(view) => copy_to_device(&view, &view)?.numpy(py)?,
        // NumPy checks the range of Python's integers, and not of its own.
        None if wanted.is_some() && numpy::derives_from(object, c"numpy.integer") => {
            object.call_method0("item")?
        }
        None => object.clone(),
    };
    let keywords = [("dtype", wanted.map(|wanted| wanted.to_numpy(py)).transpose()?)].into_py_dict(py)?;
    keywords.set_item("order", "C")?;
    let mut array = py.import("numpy")?.call_method("asarray", (on_host,), Some(&keywords))?;
    let dtype = array.getattr("dtype")?;
    if dtype.getattr("hasobject")?.is_truthy()? || matches!(dtype.getattr("kind")?.extract()?, 'U') {
        return Err(PyTypeError::new_err(format!(
            "an Array holds numbers or records, and NumPy gives these values the dtype {dtype}"
        )));
    } else if !dtype.getattr("isnative")?.is_truthy()? {
        array = array.call_method1("astype", (dtype.call_method1("newbyteorder", ("=",))?,))?;
    }
    StridedMemoryView::for_later_use(&array)
}

fn assign_view(destination: &Array, source: &Bound<'_, StridedMemoryView>) -> PyResult<()> {
    let py = source.py();
    watch::before_write(destination.as_view(py))?;
    let core = source.get().core();
    if core.layout().shape().is_empty() && !is_on_device(source) {
        // SAFETY: the view holds one element, in memory that the host can read.
        let item =
            unsafe { std::slice::from_raw_parts(core.address() as *const u8, core.layout().item_size()) }
                .to_vec();
        return destination.with_core(py, |view, stream| view.fill(&item, stream));
    }
    let source = StridedMemoryView::for_work(source, &current_stream::on(py, destination.ordinal())?)?;
    destination.with_core(py, |view, stream| view.assign(&source, stream))
}

/// Assigns the `values` of `object`.
fn assign_values(
    destination: &Array,
    object: &Bound<'_, PyAny>,
    values: &Bound<'_, StridedMemoryView>,
) -> PyResult<()> {
    let py = object.py();
    let checked = CheckedCopy::new(object, destination.as_view(py))?;
    assign_view(destination, values)?;
    checked.note_enqueued(&current_stream::on(py, destination.ordinal())?)
}

pub(super) fn assign(destination: &Array, value: &Bound<'_, PyAny>) -> PyResult<()> {
    let element = element_of(destination.as_view(value.py()));
    assign_values(destination, value, &values_of(value, Some(&element))?)
}

fn copy_to_device(object: &Bound<'_, PyAny>, values: &Bound<'_, StridedMemoryView>) -> PyResult<Array> {
    let array = allocate(object.py(), values.get().core().layout().shape(), element_of(values), None)?;
    assign_values(&array, object, values).map(|()| array)
}

/// An Array of anything that `numpy.asarray` takes, or of any library's array.
///
/// What is on a device already is not copied, unless `dtype` converts it. The bytes of a Buffer are viewed as `dtype`.
#[crate::pyfunction]
#[pyo3(signature = (obj, dtype=None))]
fn asarray<'py>(obj: &Bound<'py, PyAny>, dtype: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, Array>> {
    let py = obj.py();
    let wanted = dtype.filter(|_| !obj.is_instance_of::<Buffer>()).map(read_dtype).transpose()?;
    let view = values_of(obj, wanted.as_ref())?;
    let array = match obj.cast::<Array>() {
        Ok(array) if array.get().view.is(&view) => return Ok(array.clone()),
        _ if is_on_device(&view) => Array::of(view),
        _ => copy_to_device(obj, &view)?,
    };
    Bound::new(py, dtype.filter(|_| wanted.is_none()).map(|dtype| array.view(dtype)).unwrap_or(Ok(array))?)
}

/// A new Array whose values are unspecified. As in NumPy, the default dtype is float64.
#[crate::pyfunction]
#[pyo3(signature = (shape, dtype=None))]
fn empty(shape: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<Array> {
    let element = dtype.map_or(Ok(cupria::DataType::F64.into()), read_dtype)?;
    allocate(shape.py(), &read_shape(shape)?, element, None)
}

/// A new Array with the shape, the dtype and the device of any library's array. Its values are unspecified.
#[crate::pyfunction]
#[pyo3(signature = (array, dtype=None))]
fn empty_like(array: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<Array> {
    if array.is_instance_of::<Buffer>() {
        return Err(PyValueError::new_err("a Buffer has no shape and no dtype; use cupria.empty"));
    }
    let view = values_of(array, None)?;
    let element = dtype.map_or_else(|| Ok(element_of(&view)), read_dtype)?;
    let device = view.get().device_id.try_into().ok().filter(|_| is_on_device(&view));
    allocate(array.py(), view.get().core().layout().shape(), element, device)
}

fn zeroed(py: Python<'_>, array: Array) -> PyResult<Array> {
    array.with_core(py, |view, stream| view.fill(&vec![0; view.layout().item_size()], stream)).map(|()| array)
}

/// A new Array of zeros. As in NumPy, the default dtype is float64.
#[crate::pyfunction]
#[pyo3(signature = (shape, dtype=None))]
fn zeros(shape: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<Array> {
    zeroed(shape.py(), empty(shape, dtype)?)
}

/// A new Array of zeros, with the shape, the dtype and the device of any library's array.
#[crate::pyfunction]
#[pyo3(signature = (array, dtype=None))]
fn zeros_like(array: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<Array> {
    zeroed(array.py(), empty_like(array, dtype)?)
}
