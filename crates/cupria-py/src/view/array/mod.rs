//! `cupria.Array`.

mod index;
mod make;

use std::sync::{Arc, OnceLock};

use cupria::{StridedLayout, StridedView};
use pyo3::exceptions::{PyAttributeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

pub use self::make::export;
use super::{Element, StridedMemoryView};
use crate::current_stream;
use crate::device::Device;
use crate::error::{OrRaise, detached};
use crate::foreign::numpy;
use crate::foreign::torch::copy::CheckedCopy;
use crate::pickling::{Reduced, check_version, reduced};

const PICKLE_VERSION: u32 = 1;

/// A typed, shaped array on a device, with no arithmetic. Make one with `asarray`, `empty` or `zeros`.
///
/// Its methods run on the current stream, in order with the kernels that use it on any stream.
#[pyclass(frozen, weakref, module = "cupria")]
pub struct Array {
    view: Py<StridedMemoryView>,
    /// Set once `__cuda_array_interface__` has been read, whose reader names no stream, so that the memory
    /// outlasts that work. Arrays of the same memory share it.
    unseen_use: Arc<OnceLock<StridedView>>,
}

impl Array {
    fn of(view: Bound<'_, StridedMemoryView>) -> Self {
        Self { view: view.unbind(), unseen_use: Arc::default() }
    }

    /// An array of new memory, with this one's dtype.
    fn with_memory(&self, py: Python<'_>, view: StridedView) -> PyResult<Self> {
        let dtype = self.view.get().dtype.as_ref().map(|dtype| dtype.clone_ref(py));
        Bound::new(py, StridedMemoryView { dtype, ..StridedMemoryView::assemble(view, py.None().bind(py)) })
            .map(Self::of)
    }

    /// An array of the same memory.
    fn with_layout(
        &self,
        py: Python<'_>,
        layout: StridedLayout,
        element: Option<Element<'_>>,
    ) -> PyResult<Self> {
        let old = self.view.get();
        let data_type = element.as_ref().map_or(old.view.data_type(), |element| element.data_type);
        let mut view = old.derive(py, old.view.view(layout, data_type).or_raise()?);
        if let Some(element) = element {
            view.dtype = element.into_records();
        }
        Ok(Self { view: Py::new(py, view)?, unseen_use: self.unseen_use.clone() })
    }

    fn part(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.with_layout(key.py(), index::select(self.layout(), key)?, None)
    }

    pub fn as_view<'a, 'py>(&'a self, py: Python<'py>) -> &'a Bound<'py, StridedMemoryView> {
        self.view.bind(py)
    }

    fn layout(&self) -> &StridedLayout {
        self.view.get().view.layout()
    }

    fn ordinal(&self) -> Option<usize> {
        self.view.get().device_id.try_into().ok()
    }

    /// Runs `work` without the GIL, on the core's view and the current stream.
    fn with_core<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&StridedView, &cupria::Stream) -> cupria::Result<T> + Send,
    ) -> PyResult<T> {
        let stream = current_stream::on(py, self.ordinal())?;
        let view = StridedMemoryView::for_work(self.view.bind(py), &stream)?;
        detached(py, || work(&view, &stream))
    }

    fn read(&self, py: Python<'_>, bytes: &mut [u8]) -> PyResult<()> {
        self.with_core(py, |view, stream| view.read(bytes, stream))
    }

    /// The values as NumPy prints them. Of a large array, only those that it shows are read.
    fn shown_values(&self, py: Python<'_>) -> PyResult<String> {
        let numpy = py.import("numpy")?;
        let options = numpy.call_method0("get_printoptions")?;
        let keywords = [("separator", ", "), ("prefix", "Array(")].into_py_dict(py)?;
        let values = if options.get_item("threshold")?.lt(self.size())? {
            let kept = options.get_item("edgeitems")?.extract::<i64>()?.saturating_add(1);
            let shape = self.layout().shape().iter().map(|&extent| extent.min(kept.saturating_mul(2)));
            keywords.set_item("threshold", 0)?;
            let edges = self.with_layout(py, self.layout().edges(kept).or_raise()?, None)?;
            edges.numpy(py)?.call_method1("reshape", (Vec::from_iter(shape),))?
        } else {
            self.numpy(py)?
        };
        numpy.call_method("array2string", (values,), Some(&keywords))?.extract()
    }

    fn only_value<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.size() {
            1 => self.numpy(py)?.call_method0("item"),
            size => Err(PyValueError::new_err(format!(
                "only an array of one element is a number, and this has {size}"
            ))),
        }
    }
}

#[crate::pymethods]
impl Array {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        Err(PyTypeError::new_err("an Array is made by cupria.asarray, cupria.empty or cupria.zeros"))
    }

    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.layout().shape())
    }

    /// The step of each axis, in bytes.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.layout().strides().iter().map(|stride| stride * self.itemsize() as i64))
    }

    /// The elements' NumPy dtype. Types such as bfloat16 need ml_dtypes.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        make::element_of(self.view.bind(py)).to_numpy(py)
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.layout().shape().len()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.layout().volume()
    }

    /// The bytes of one element.
    #[getter]
    fn itemsize(&self) -> usize {
        self.layout().item_size()
    }

    /// The bytes of all elements.
    #[getter]
    fn nbytes(&self) -> usize {
        self.size() * self.itemsize()
    }

    /// The device that holds the array.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Device::wrap(py, cupria::Device::new(self.ordinal().unwrap_or(0)).or_raise()?)
    }

    /// The address of the first element, for a library that takes only that. cupria does not see work on it.
    #[getter]
    fn ptr(&self) -> u64 {
        self.view.get().view.address()
    }

    /// A view with the axes in reverse order.
    #[getter(T)]
    fn transposed(&self, py: Python<'_>) -> PyResult<Self> {
        self.with_layout(
            py,
            self.layout().permuted(&Vec::from_iter((0..self.ndim() as i64).rev())).or_raise()?,
            None,
        )
    }

    /// A NumPy array with the same values, once all earlier work on this one has finished.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let host = py.import("numpy")?.call_method1("empty", (self.shape(py)?, self.dtype(py)?))?;
        let address = numpy::Array::of(&host)
            .ok_or_else(|| PyTypeError::new_err("numpy.empty gave no array"))?
            .address();
        // SAFETY: the new array has that many bytes, and nothing else knows of it.
        self.read(py, unsafe { std::slice::from_raw_parts_mut(address as *mut u8, self.nbytes()) })?;
        Ok(host)
    }

    /// The one element, as a Python number.
    fn item<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.only_value(py)
    }

    /// A new array with the same values, contiguous in row-major order.
    fn copy(&self, py: Python<'_>) -> PyResult<Self> {
        let copy = self.with_memory(py, self.with_core(py, StridedView::copied)?)?;
        let checked = CheckedCopy::new(self.as_view(py), copy.as_view(py))?;
        checked.note_enqueued(&current_stream::on(py, self.ordinal())?).map(|()| copy)
    }

    /// The same elements in another shape, of which one extent may be -1. It is a copy only if the strides need that.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let py = shape.py();
        let given = if let [only] = shape.as_slice() { only } else { shape.as_any() };
        let shape = make::read_shape(given)?;
        let packed = StridedLayout::row_major(self.layout().shape(), self.itemsize());
        let packed = packed.and_then(|packed| packed.reshaped(&shape)).or_raise()?;
        match self.layout().reshaped(&shape) {
            Ok(layout) => self.with_layout(py, layout, None),
            Err(_) => self.copy(py)?.with_layout(py, packed, None),
        }
    }

    /// The same bytes as another dtype. If its size differs, so does the extent of the last axis.
    fn view(&self, dtype: &Bound<'_, PyAny>) -> PyResult<Self> {
        let element = make::read_dtype(dtype)?;
        let layout = match self.layout().shape().split_last() {
            Some((&last, outer))
                if self.size() == 0 && (last as usize * self.itemsize()).is_multiple_of(element.size) =>
            {
                StridedLayout::row_major(
                    &[outer, &[last * self.itemsize() as i64 / element.size as i64]].concat(),
                    element.size,
                )
            }
            _ => self.layout().repacked(element.size, 0, -1, true),
        };
        self.with_layout(dtype.py(), layout.or_raise()?, Some(element))
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        let part = self.part(key)?;
        if !index::picks_an_element(self.layout(), key) {
            return Ok(part);
        }
        // As a view, it would lose a value in `x[0], x[1] = x[1], x[0]`.
        self.with_memory(key.py(), part.with_core(key.py(), StridedView::copied)?.read_only_if(true))
    }

    fn __setitem__(&self, key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        make::assign(&self.part(key)?, value)
    }

    fn __len__(&self) -> PyResult<usize> {
        let first = self
            .layout()
            .shape()
            .first()
            .ok_or_else(|| PyTypeError::new_err("an array with no axes has no length"))?;
        Ok(*first as usize)
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let builtins = this.py().import("builtins")?;
        builtins.call_method1(
            "map",
            (this.getattr("__getitem__")?, builtins.call_method1("range", (this.len()?,))?),
        )
    }

    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        self.only_value(py)?.is_truthy()
    }

    fn __float__(&self, py: Python<'_>) -> PyResult<f64> {
        self.only_value(py)?.extract()
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.get_type::<pyo3::types::PyInt>().call1((self.only_value(py)?,))
    }

    fn __index__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if self.ndim() > 0 || !self.view.get().view.data_type().is_some_and(cupria::DataType::is_integer) {
            return Err(PyTypeError::new_err("only an array of integers with no axes is an index"));
        }
        self.only_value(py)
    }

    fn __format__<'py>(this: &Bound<'py, Self>, format_spec: &str) -> PyResult<Bound<'py, PyAny>> {
        match this.get().ndim() {
            1.. if format_spec.is_empty() => this.str().map(Bound::into_any),
            _ => this.get().numpy(this.py())?.call_method1("__format__", (format_spec,)),
        }
    }

    fn __reversed__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let backwards = py.get_type::<pyo3::types::PySlice>().call1((py.None(), py.None(), -1))?;
        Self::__iter__(&Bound::new(py, self.part(&backwards)?)?)
    }

    fn __contains__(&self, value: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.numpy(value.py())?.contains(value)
    }

    /// Compares on the host, as NumPy does. Comparing identities would make `x[0] == 1` false in silence.
    fn __richcmp__<'py>(
        &self,
        other: &Bound<'py, PyAny>,
        operation: pyo3::basic::CompareOp,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.numpy(other.py())?.rich_compare(other, operation)
    }

    #[classattr]
    const __hash__: Option<bool> = None;

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err("an array on a device cannot be a NumPy array without a copy"));
        }
        let host = py.import("numpy")?.call_method1("asarray", (self.numpy(py)?, dtype))?;
        // Whoever did not ask for a copy may expect a write to reach the device.
        host.getattr("flags")?.setattr("writeable", copy.is_some()).map(|()| host)
    }

    /// Exports the array, and orders `stream` after the work on it.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<&Bound<'py, PyAny>>,
        dl_device: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let copied = (copy == Some(true)).then(|| self.copy(py)).transpose()?;
        StridedMemoryView::__dlpack__(
            copied.as_ref().unwrap_or(self).view.bind(py),
            stream,
            max_version,
            dl_device,
            None,
        )
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        self.view.get().__dlpack_device__()
    }

    /// Version 3 of the interface. It names the legacy default stream, which is ordered after the work on the array.
    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let dtype = self.dtype(py).map_err(|error| PyAttributeError::new_err(error.value(py).to_string()))?;
        let view = self.view.get();
        let legacy = crate::dlpack::ConsumerStream::LEGACY;
        view.hand_over(py, legacy)?;
        if self.unseen_use.get().is_none() && self.size() > 0 {
            let held = StridedMemoryView::held(self.view.bind(py))?;
            drop(self.unseen_use.set(detached(py, || held.used_on_any_stream())?));
        }
        let interface = PyDict::new(py);
        interface.set_item("shape", self.shape(py)?)?;
        interface
            .set_item("strides", (!self.layout().is_row_major()).then(|| self.strides(py)).transpose()?)?;
        interface.set_item("typestr", dtype.getattr("str")?)?;
        interface.set_item("descr", dtype.getattr("descr")?)?;
        interface
            .set_item("data", (if self.size() == 0 { 0 } else { self.ptr() }, view.view.is_read_only()))?;
        interface.set_item("stream", legacy.raw().0.addr())?;
        interface.set_item("version", 3)?;
        Ok(interface)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let dtype = match self.view.get().view.data_type() {
            Some(data_type) => data_type.to_string(),
            None => self.dtype(py)?.to_string(),
        };
        // The values cannot be read in a capture, or after a fault.
        let values = match self.shown_values(py) {
            Err(error) if error.is_instance_of::<pyo3::exceptions::PyException>(py) => "...".to_owned(),
            values => values?,
        };
        Ok(format!("Array({values}, shape={}, dtype={dtype})", self.shape(py)?))
    }

    fn __copy__(&self, py: Python<'_>) -> PyResult<Self> {
        self.copy(py)
    }

    fn __deepcopy__(&self, memo: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.copy(memo.py())
    }

    /// The pickle holds the values, and is loaded onto the device that is current then.
    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py> {
        let dtype = match self.view.get().view.data_type().and_then(cupria::DataType::name) {
            Some(name) => name.into_pyobject(py)?.into_any(),
            None => self.dtype(py)?,
        };
        let values = PyBytes::new_with(py, self.nbytes(), |bytes| self.read(py, bytes))?;
        reduced(py.get_type::<Self>(), (PICKLE_VERSION, self.shape(py)?, dtype, values))
    }

    #[classmethod]
    #[pyo3(signature = (version, *state))]
    fn _unpickle(class: &Bound<'_, PyType>, version: u32, state: &Bound<'_, PyTuple>) -> PyResult<Self> {
        check_version("Array", version, PICKLE_VERSION)?;
        let (shape, dtype, values): (Vec<i64>, Bound<'_, PyAny>, Bound<'_, PyBytes>) = state.extract()?;
        let array = make::allocate(class.py(), &shape, make::read_dtype(&dtype)?, None)?;
        let values = values.as_bytes();
        array.with_core(class.py(), |view, stream| {
            view.buffer().into_iter().try_for_each(|buffer| buffer.copy_from_host(values, stream))
        })?;
        Ok(array)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.view)
    }
}
