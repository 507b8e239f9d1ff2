//! The arrays among a tuned function's arguments and results.

use std::fmt;

use cupria::{DataType, StridedLayout, StridedView};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};
use smallvec::SmallVec;

use crate::error::detached;
use crate::foreign::classes::{self, Shortcut};
use crate::foreign::{Library, numpy};
use crate::launch::data_type_of;
use crate::memory::Buffer;
use crate::view::StridedMemoryView;

/// A container may hold itself.
const DEEPEST: usize = 4;

/// Adds `value` if it is an array or a buffer, or else those in a tuple, a list or a dict.
pub fn collect<'py>(value: &Bound<'py, PyAny>, arrays: &mut Vec<Bound<'py, PyAny>>) {
    fn visit<'py>(value: &Bound<'py, PyAny>, arrays: &mut Vec<Bound<'py, PyAny>>, depth: usize) {
        let mut each = |item: Bound<'py, PyAny>| visit(&item, arrays, depth + 1);
        let has = |name| value.hasattr(name).unwrap_or(false);
        match classes::shortcut(value) {
            Some(Shortcut::None | Shortcut::Inline(..)) => {}
            Some(_) => arrays.push(value.clone()),
            None if depth > DEEPEST || value.is_instance_of::<PyType>() => {}
            None if value.is_instance_of::<Buffer>() => arrays.push(value.clone()),
            None => match (value.cast::<PyTuple>(), value.cast::<PyList>(), value.cast::<PyDict>()) {
                (Ok(tuple), ..) => tuple.iter().for_each(&mut each),
                (_, Ok(list), _) => list.iter().for_each(&mut each),
                (.., Ok(dict)) => dict.values().iter().for_each(&mut each),
                _ if has(intern!(value.py(), "shape")) && has(intern!(value.py(), "dtype")) => {
                    arrays.push(value.clone());
                }
                _ => {}
            },
        }
    }
    visit(value, arrays, 0);
}

/// What of an array decides the winner. A buffer has its size for a shape.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form {
    data_type: Option<DataType>,
    shape: SmallVec<[i64; 4]>,
}

/// A size that PyTorch is tracing stands for this call's, without being fixed at that. One that has none counts as -1.
fn extent(size: PyResult<Bound<'_, PyAny>>) -> PyResult<i64> {
    let size = size?;
    let known =
        if numpy::derives_from(&size, c"SymInt") { size.getattr("node")?.getattr("hint") } else { Ok(size) };
    Ok(known.and_then(|known| known.extract()).unwrap_or(-1))
}

impl Form {
    pub fn of(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Some(Shortcut::Library(Library::PyTorch(torch))) = classes::shortcut(array)
            // SAFETY: the library is that of the array's class.
            && let Ok((tensor, _)) = unsafe { torch.describe(array) }
            // SAFETY: no Python has run since it was described.
            && let Ok((shape, _)) = unsafe { tensor.axes() }
        {
            return Ok(Self { data_type: Some(tensor.data_type), shape: shape.into() });
        }
        let py = array.py();
        let shape = match array.cast::<Buffer>() {
            Ok(buffer) => [buffer.get().open(py)?.buffer.size() as i64][..].into(),
            Err(_) => {
                array.getattr(intern!(py, "shape"))?.try_iter()?.map(extent).collect::<PyResult<_>>()?
            }
        };
        Ok(Self { data_type: data_type_of(array), shape })
    }
}

impl fmt::Display for Form {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.data_type {
            Some(data_type) => write!(formatter, "{data_type}{:?}", self.shape),
            None => write!(formatter, "untyped{:?}", self.shape),
        }
    }
}

/// A whole buffer as numbers of this type, or else as bytes.
fn view_of_buffer(buffer: cupria::Buffer, numbers: Option<DataType>) -> cupria::Result<StridedView> {
    let numbers = numbers.filter(|numbers| buffer.size().is_multiple_of(numbers.size()));
    let item_size = numbers.map_or(1, DataType::size).max(1);
    let layout = StridedLayout::row_major(&[(buffer.size() / item_size) as i64], item_size)?;
    StridedView::from_buffer(buffer, layout, numbers)
}

/// `None` for anything but an array with memory or a buffer, which is taken to hold `numbers`.
pub fn view_of(array: &Bound<'_, PyAny>, numbers: Option<DataType>) -> PyResult<Option<StridedView>> {
    let py = array.py();
    if let Ok(buffer) = array.cast::<Buffer>() {
        let buffer = buffer.get().open(py)?.buffer.clone();
        return detached(py, || view_of_buffer(buffer, numbers)).map(Some);
    }
    let view =
        StridedMemoryView::behind(array).cloned().or_else(|| StridedMemoryView::for_later_use(array).ok());
    let is_immutable =
        |view: &Bound<'_, StridedMemoryView>| crate::dlpack::is_immutable(view.get().first_exporter(py));
    view.map(|view| Ok(StridedMemoryView::held(&view)?.read_only_if(is_immutable(&view)?))).transpose()
}

pub fn views_of(arrays: &[Bound<'_, PyAny>]) -> PyResult<Vec<StridedView>> {
    arrays.iter().filter_map(|array| view_of(array, None).transpose()).collect()
}
