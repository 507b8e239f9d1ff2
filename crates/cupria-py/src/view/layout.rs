//! `_StridedLayout`.

use cupria::{AxisSlice, StridedLayout};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PySlice, PyTuple, PyType};

use crate::argument::{self, FromArgument};
use crate::error::{OrRaise, type_name};

/// The shape, strides and itemsize of an array. Strides and offsets count elements unless they say bytes.
#[pyclass(frozen, eq, name = "_StridedLayout", module = "cupria.core._layout")]
#[derive(PartialEq)]
pub struct Layout(pub StridedLayout);

/// A negative size becomes one that the core refuses by name.
pub fn item_size(size: i64) -> usize {
    size.try_into().unwrap_or(0)
}

fn made(layout: cupria::Result<StridedLayout>) -> PyResult<Layout> {
    layout.map(Layout).or_raise()
}

/// One value, or each of a tuple.
fn each<'py>(values: &Bound<'py, PyAny>) -> Vec<Bound<'py, PyAny>> {
    values.cast::<PyTuple>().map_or_else(|_| vec![values.clone()], |values| values.iter().collect())
}

/// A letter, or the axes from the slowest to the fastest.
enum Order {
    Letter(String),
    Axes(Vec<i64>),
}

impl FromArgument<'_, '_> for Order {
    fn convert(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let wrong = |_| {
            PyValueError::new_err(format!(
                "expected a letter or a permutation of the axes, got {}",
                type_name(value)
            ))
        };
        value.extract().map(Self::Letter).or_else(|_| Vec::convert(value).map(Self::Axes)).map_err(wrong)
    }
}

impl argument::Referenced for Layout {}

impl Order {
    fn pack(&self, shape: &[i64], item_size: usize) -> PyResult<Layout> {
        made(match self {
            Self::Letter(letter) if letter == "C" => StridedLayout::row_major(shape, item_size),
            Self::Letter(letter) if letter == "F" => StridedLayout::column_major(shape, item_size),
            Self::Axes(axes) => StridedLayout::dense(shape, item_size, axes),
            Self::Letter(other) => {
                let problem =
                    format!("stride_order must be 'C', 'F' or a permutation of the axes, got {other:?}");
                return Err(PyValueError::new_err(problem));
            }
        })
    }
}

#[crate::pymethods]
impl Layout {
    #[new]
    #[pyo3(signature = (shape, strides, itemsize, divide_strides=false))]
    fn new(
        shape: Vec<i64>,
        strides: Option<Vec<i64>>,
        itemsize: i64,
        divide_strides: bool,
    ) -> PyResult<Self> {
        made(match strides {
            Some(strides) if divide_strides => {
                StridedLayout::from_byte_strides(&shape, &strides, item_size(itemsize))
            }
            strides => StridedLayout::new(&shape, strides.as_deref(), item_size(itemsize)),
        })
    }

    /// Packed elements, in order "C", "F", or that of a tuple of axes from the slowest to the fastest.
    #[classmethod]
    #[pyo3(signature = (shape, itemsize, stride_order=Order::Letter("C".to_owned())))]
    fn dense(
        _class: &Bound<'_, PyType>,
        shape: Vec<i64>,
        itemsize: i64,
        stride_order: Order,
    ) -> PyResult<Self> {
        stride_order.pack(&shape, item_size(itemsize))
    }

    /// The same as `other.to_dense(stride_order)`.
    #[classmethod]
    #[pyo3(signature = (other, stride_order=Order::Letter("K".to_owned())))]
    fn dense_like(_class: &Bound<'_, PyType>, other: &Self, stride_order: Order) -> PyResult<Self> {
        other.to_dense(stride_order)
    }

    /// The same shape, packed. Order "K" keeps the order of the strides; the others are as for `dense`.
    #[pyo3(signature = (stride_order=Order::Letter("K".to_owned())))]
    fn to_dense(&self, stride_order: Order) -> PyResult<Self> {
        let is_already = |letter: &str| {
            self.0.offset() == 0
                && matches!(
                    (letter, self.0.is_row_major(), self.0.is_column_major()),
                    ("C", true, _) | ("F", _, true)
                )
        };
        match stride_order {
            Order::Letter(letter) if letter == "K" || is_already(&letter) => made(self.0.to_dense()),
            order => order.pack(self.0.shape(), self.0.item_size()),
        }
    }

    #[getter]
    fn itemsize(&self) -> usize {
        self.0.item_size()
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.0.shape().len()
    }

    #[getter]
    fn volume(&self) -> usize {
        self.0.volume()
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// None for a row-major layout that was given no strides.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.explicit_strides().map(|strides| PyTuple::new(py, strides)).transpose()
    }

    #[getter]
    fn strides_in_bytes<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.explicit_byte_strides().map(|strides| PyTuple::new(py, strides)).transpose()
    }

    /// The axes from the longest step to the shortest.
    #[getter]
    fn stride_order<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.stride_order())
    }

    /// How far slicing has moved the first element.
    #[getter]
    fn slice_offset(&self) -> i64 {
        self.0.offset()
    }

    #[getter]
    fn slice_offset_in_bytes(&self) -> i64 {
        self.0.byte_offset()
    }

    /// Whether no two elements share an address.
    #[getter]
    fn is_unique(&self) -> bool {
        self.0.is_unique()
    }

    #[getter]
    fn is_contiguous_c(&self) -> bool {
        self.0.is_row_major()
    }

    #[getter]
    fn is_contiguous_f(&self) -> bool {
        self.0.is_column_major()
    }

    /// Whether the elements are packed in some order of the axes.
    #[getter]
    fn is_contiguous_any(&self) -> bool {
        self.0.is_contiguous()
    }

    /// Whether they are packed, and start at offset 0.
    #[getter]
    fn is_dense(&self) -> bool {
        self.0.is_dense()
    }

    /// The offsets of the lowest and the highest element; (0, -1) if there is none.
    #[getter]
    fn offset_bounds(&self) -> (i64, i64) {
        (self.min_offset(), self.max_offset())
    }

    #[getter]
    fn min_offset(&self) -> i64 {
        self.0.span().start
    }

    #[getter]
    fn max_offset(&self) -> i64 {
        self.0.span().end - 1
    }

    /// The size of a buffer that holds every element.
    fn required_size_in_bytes(&self) -> PyResult<usize> {
        self.0.required_size().or_raise()
    }

    /// The same elements in another shape, where that needs no copy. One extent may be -1.
    fn reshaped(&self, shape: Vec<i64>) -> PyResult<Self> {
        made(self.0.reshaped(&shape))
    }

    fn permuted(&self, axis_order: Vec<i64>) -> PyResult<Self> {
        made(self.0.permuted(&axis_order))
    }

    /// A bit for each axis that `flattened` can merge with the one before it.
    fn flattened_axis_mask(&self) -> u64 {
        self.0.mergeable_axes()
    }

    /// Merges neighbouring axes where the strides allow: those in `mask`, or else those in the range.
    #[pyo3(signature = (start_axis=0, end_axis=-1, mask=None))]
    fn flattened(&self, start_axis: i64, end_axis: i64, mask: Option<u64>) -> PyResult<Self> {
        made(
            mask.map_or_else(
                || self.0.flattened_between(start_axis, end_axis),
                |mask| self.0.flattened(mask),
            ),
        )
    }

    /// Without the axes of extent 1.
    fn squeezed(&self) -> PyResult<Self> {
        made(self.0.squeezed())
    }

    /// With an axis of extent 1 at each of these positions of the result.
    fn unsqueezed(&self, axis: &Bound<'_, PyAny>) -> PyResult<Self> {
        let positions = match axis.hasattr("__len__")? {
            true => argument::read("axis", axis)?,
            false => vec![argument::read("axis", axis)?],
        };
        made(self.0.unsqueezed(&positions))
    }

    fn broadcast_to(&self, shape: Vec<i64>) -> PyResult<Self> {
        made(self.0.broadcast_to(&shape))
    }

    /// The same bytes as items of another size, split or joined along `axis`, whose stride must be 1.
    #[pyo3(signature = (itemsize, data_ptr=0, axis=-1, keep_dim=true))]
    fn repacked(&self, itemsize: i64, data_ptr: u64, axis: i64, keep_dim: bool) -> PyResult<Self> {
        made(self.0.repacked(item_size(itemsize), data_ptr, axis, keep_dim))
    }

    /// The largest itemsize up to `max_itemsize` that `repacked` accepts.
    #[pyo3(signature = (max_itemsize=16, data_ptr=0, axis=-1))]
    fn max_compatible_itemsize(&self, max_itemsize: i64, data_ptr: u64, axis: i64) -> PyResult<usize> {
        self.0.largest_item_size(item_size(max_itemsize), data_ptr, axis).or_raise()
    }

    /// The same as `layout[slices]`.
    fn sliced(&self, slices: &Bound<'_, PyAny>) -> PyResult<Self> {
        let extents = self.0.shape().iter().chain(std::iter::repeat(&0));
        let read = |(index, &extent): (Bound<'_, PyAny>, _)| match index.cast::<PySlice>() {
            Ok(slice) => slice.indices(extent as isize).map(|found| AxisSlice::Range {
                start: found.start as i64,
                count: found.slicelength as i64,
                step: found.step as i64,
            }),
            Err(_) if index.hasattr("__index__")? => argument::read("slices", &index).map(AxisSlice::Index),
            Err(_) => Err(argument::wrong("slices", "a slice or an integer", &index)),
        };
        made(self.0.sliced(&each(slices).into_iter().zip(extents).map(read).collect::<PyResult<Vec<_>>>()?))
    }

    fn __getitem__(&self, slices: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.sliced(slices)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let shape = self.shape(py)?;
        let strides = self.strides(py)?.into_pyobject(py)?;
        let offset =
            if self.0.offset() == 0 { String::new() } else { format!(", _slice_offset={}", self.0.offset()) };
        Ok(format!("_StridedLayout(shape={shape}, strides={strides}, itemsize={}{offset})", self.itemsize()))
    }
}
