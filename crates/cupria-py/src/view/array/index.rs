//! NumPy's basic indexing: integers, slices, `...` and `None`.

use cupria::{AxisSlice, StridedLayout};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PySlice, PyTuple};

use crate::error::{OrRaise, type_name};

/// Whether a valid key is an integer for each axis.
pub fn picks_an_element(layout: &StridedLayout, key: &Bound<'_, PyAny>) -> bool {
    let parts = key.cast::<PyTuple>().map_or(std::slice::from_ref(key), |tuple| tuple.as_slice());
    let is_integer = |part: &Bound<'_, PyAny>| {
        !(part.is_none() || part.is_instance_of::<PyEllipsis>() || part.is_instance_of::<PySlice>())
    };
    parts.len() == layout.shape().len() && parts.iter().all(is_integer)
}

pub fn select(layout: &StridedLayout, key: &Bound<'_, PyAny>) -> PyResult<StridedLayout> {
    let parts = key.cast::<PyTuple>().map_or(std::slice::from_ref(key), |tuple| tuple.as_slice());
    let is_ellipsis = |part: &&Bound<'_, PyAny>| part.is_instance_of::<PyEllipsis>();
    let shape = layout.shape();
    let indices = parts.iter().filter(|part| !part.is_none() && !is_ellipsis(part)).count();
    if parts.iter().filter(is_ellipsis).count() > 1 {
        return Err(PyIndexError::new_err("an index can have only one ellipsis"));
    } else if indices > shape.len() {
        return Err(PyIndexError::new_err(format!(
            "{indices} indices are too many for an array of {} axes",
            shape.len()
        )));
    }
    let mut slices = Vec::new();
    let mut new_axes = Vec::new();
    for part in parts {
        let axis = slices.len();
        if part.is_none() {
            let kept = slices.iter().filter(|slice| !matches!(slice, AxisSlice::Index(_))).count();
            new_axes.push((kept + new_axes.len()) as i64);
        } else if is_ellipsis(&part) {
            let skipped = &shape[axis..axis + shape.len() - indices];
            slices.extend(skipped.iter().map(|&count| AxisSlice::Range { start: 0, count, step: 1 }));
        } else {
            slices.push(along(axis, shape[axis], part)?);
        }
    }
    let sliced = layout.sliced(&slices);
    if new_axes.is_empty() { sliced } else { sliced.and_then(|sliced| sliced.unsqueezed(&new_axes)) }
        .or_raise()
}

fn along(axis: usize, extent: i64, part: &Bound<'_, PyAny>) -> PyResult<AxisSlice> {
    if let Ok(slice) = part.cast::<PySlice>() {
        let found = slice.indices(extent as isize)?;
        let (start, count) = (found.start as i64, found.slicelength as i64);
        return Ok(AxisSlice::Range { start, count, step: if count > 1 { found.step as i64 } else { 1 } });
    }
    match part.extract::<i128>().ok().filter(|_| !part.is_instance_of::<PyBool>()) {
        Some(index) if (-i128::from(extent)..extent.into()).contains(&index) => {
            Ok(AxisSlice::Index(index as i64))
        }
        Some(index) => Err(PyIndexError::new_err(format!(
            "index {index} is out of bounds for axis {axis}, of extent {extent}"
        ))),
        None => Err(PyIndexError::new_err(format!(
            "an Array's index is made of integers, slices, ... and None, not {}; index its numpy() instead",
            type_name(part)
        ))),
    }
}
