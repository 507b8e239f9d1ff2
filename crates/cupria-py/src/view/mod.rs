//! `StridedMemoryView`, and the `Array` that is built on it.
//!
//! 1. `construct` makes the core's `StridedView` of an object. It reads NumPy's arrays and PyTorch's tensors directly,
//!    and others through DLPack or an array interface. The view holds that object, its exporter.
//! 2. If the caller names a stream, that is made to wait for the array's own. With -1 the caller takes the ordering
//!    over.
//! 3. Otherwise the view keeps a `Producer`: the way to ask which stream the array belongs to. `ordering` asks at each
//!    use, since a library's current stream changes. A view of a view asks the first one.
//! 4. PyTorch may replace a tensor's storage, so every use of a view must call `check_memory` first.

mod array;
mod construct;
mod copy;
mod dtype;
mod entry;
mod exchange;
mod layout;
mod ordering;

use cupria::dlpack::DeviceId;
use cupria::{StridedLayout, StridedView};
use cupria_py_interpreter::gil::ChainedRef;
use pyo3::exceptions::{PyDeprecationWarning, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

pub use self::array::{Array, export as export_array};
use self::construct::Protocol;
pub use self::copy::with_array;
pub use self::dtype::{Element, class as dtype_class};
use self::entry::Finished;
pub use self::layout::Layout;
use self::ordering::Producer;
use crate::cycles::{Core, Wrapper};
use crate::dlpack;
use crate::error::{OrRaise, type_name};
use crate::foreign::torch::PyTorch;
use crate::interpreter::PythonOwner;
use crate::memory::Buffer;
use crate::tensor_map::TensorMapDescriptor;

/// The address, shape, strides and dtype of any library's array, or of a `Buffer`. It keeps the memory alive.
///
/// Make one with `from_any_interface` or another of the class methods.
#[pyclass(frozen, subclass, module = "cupria.core.utils")]
pub struct StridedMemoryView {
    view: StridedView,
    exporter: ChainedRef,
    dtype: Option<Py<PyAny>>,
    producer: Producer,
    /// For a view of a tensor's elements: the address that its storage had. PyTorch may replace that.
    storage: Option<(&'static PyTorch, u64)>,
    device_id: i32,
}

pub fn members(py: Python<'_>) -> PyResult<[Bound<'_, PyAny>; 2]> {
    let class = py.get_type::<StridedMemoryView>();
    entry::install(&class, class.call_method0("__subclasses__")?.is_truthy()?)?;
    let table = exchange::capsule(py)?;
    class.setattr("__dlpack_c_exchange_api__", &table)?;
    // The protocol's earlier name, which some consumers still look for.
    class.setattr("__c_dlpack_exchange_api__", table)?;
    Ok([class.into_any(), wrap_pyfunction!(args_viewable_as_strided_memory, py)?.into_any()])
}

/// Decorates a function, whose positional arguments at `arg_indices` then have `view(stream_ptr=None)`.
#[crate::pyfunction]
fn args_viewable_as_strided_memory<'py>(arg_indices: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let indices: Vec<isize> = crate::argument::items("arg_indices", arg_indices)?
        .iter()
        .map(|index| crate::argument::read("arg_indices", index))
        .collect::<PyResult<_>>()?;
    arg_indices.py().import("cupria.core._viewable")?.call_method1("decorator_for", (indices,))
}

#[inline(always)]
fn device_id(device: DeviceId) -> i32 {
    if device.is_device_accessible() { device.index } else { -1 }
}

impl StridedMemoryView {
    #[inline(always)]
    fn assemble(view: StridedView, exporter: &Bound<'_, PyAny>) -> Self {
        let device_id = device_id(view.device());
        Self {
            view,
            exporter: exporter.clone().unbind().into(),
            dtype: None,
            producer: Producer::Settled,
            storage: None,
            device_id,
        }
    }

    /// Another view of this one's memory.
    fn derive(&self, py: Python<'_>, view: StridedView) -> Self {
        let dtype = self.dtype.as_ref().map(|dtype| dtype.clone_ref(py));
        Self { view, exporter: self.exporter.clone_ref(py).into(), dtype, ..*self }
    }

    /// Refuses a view of memory that its tensor no longer has. Every use of a view must ask.
    #[inline(always)]
    pub fn check_memory(&self, py: Python<'_>) -> PyResult<()> {
        let Some((torch, start)) = self.storage else { return Ok(()) };
        // SAFETY: only a view of a tensor has a storage, and the views that are made of that one.
        unsafe { torch.check_storage(self.first_exporter(py), start, self.view.span().end) }
    }

    /// The object that the first view in a chain of views was made of.
    #[inline(always)]
    pub fn first_exporter<'a, 'py>(&'a self, py: Python<'py>) -> &'a Bound<'py, PyAny> {
        let mut exporter = self.exporter.bind(py);
        while let Ok(parent) = exporter.cast::<Self>() {
            exporter = parent.get().exporter.bind(py);
        }
        exporter
    }

    /// What keeps the memory of a tensor on the host, which no stream-ordered allocator does.
    pub fn host_storage<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let is_needed = self.is_of_tensor() && !self.view.device().has_streams();
        is_needed.then(|| crate::foreign::torch::storage_object(self.first_exporter(py))).transpose()
    }

    /// The core's view, in a form that can outlive this object.
    pub fn held(this: &Bound<'_, Self>) -> PyResult<StridedView> {
        this.get().check_memory(this.py())?;
        let view = this.get().view.clone();
        let storage = this.get().host_storage(this.py())?;
        let owner = || Box::new(PythonOwner::new(storage.as_ref().unwrap_or(this)));
        Ok(if view.buffer().is_some() { view } else { view.with_owner(owner()) })
    }

    pub fn is_of_tensor(&self) -> bool {
        self.storage.is_some()
    }

    pub fn core(&self) -> &StridedView {
        &self.view
    }
}

impl Wrapper for StridedMemoryView {
    fn with_core(&self, _py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        self.view.buffer().into_iter().for_each(|buffer| look(buffer));
    }
}

fn check_item_size(element: &Element<'_>, item_size: usize) -> PyResult<()> {
    if element.size == item_size {
        return Ok(());
    }
    Err(PyValueError::new_err(format!(
        "the dtype's itemsize ({}) does not match the layout's itemsize ({item_size})",
        element.size
    )))
}

#[crate::pymethods]
impl StridedMemoryView {
    #[new]
    #[pyo3(signature = (obj=None, stream_ptr=None))]
    fn new(
        py: Python<'_>,
        obj: Option<&Bound<'_, PyAny>>,
        stream_ptr: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let copy = |view: &Self| view.derive(py, view.view.clone());
        if let Some(finished) = obj.and_then(|obj| obj.cast::<Finished>().ok()) {
            return Ok(copy(finished.get().0.get()));
        }
        let advice = c"constructing a StridedMemoryView directly is deprecated; use from_any_interface";
        PyErr::warn(py, &py.get_type::<PyDeprecationWarning>(), advice, 1)?;
        let Some(obj) = obj else {
            return Ok(Self::assemble(StridedView::empty(), py.None().bind(py)));
        };
        Ok(copy(Self::of(obj, Protocol::Any, dlpack::consumer("stream_ptr", stream_ptr)?)?.get()))
    }

    /// `__new__` has done the work. This lets a subclass call it.
    #[pyo3(signature = (obj=None, stream_ptr=None))]
    #[allow(unused_variables, reason = "the names are part of the signature")]
    fn __init__(&self, obj: Option<&Bound<'_, PyAny>>, stream_ptr: Option<&Bound<'_, PyAny>>) {}

    #[classmethod]
    #[pyo3(signature = (**keywords))]
    fn __init_subclass__(class: &Bound<'_, PyType>, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        let base = class.py().get_type::<Self>();
        entry::install(&base, true)?;
        pyo3::types::PySuper::new(&base, class)?.call_method("__init_subclass__", (), keywords).map(drop)
    }

    /// Views a buffer, within which every element must lie. `strides` count elements. The view keeps the
    /// memory alive, even after `buffer.close()`.
    #[classmethod]
    #[pyo3(signature = (buffer, shape, strides=None, *, itemsize=None, dtype=None, is_readonly=false))]
    fn from_buffer<'py>(
        class: &Bound<'py, PyType>,
        buffer: &Bound<'py, Buffer>,
        shape: Vec<i64>,
        strides: Option<Vec<i64>>,
        itemsize: Option<i64>,
        dtype: Option<&Bound<'py, PyAny>>,
        is_readonly: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let element = dtype.map(Element::from_argument).transpose()?;
        let item_size = itemsize.map(layout::item_size).or(element.as_ref().map(|element| element.size));
        let item_size =
            item_size.ok_or_else(|| PyValueError::new_err("either itemsize or dtype must be specified"))?;
        element.iter().try_for_each(|element| check_item_size(element, item_size))?;
        let layout = StridedLayout::new(&shape, strides.as_deref(), item_size).or_raise()?;
        let (data_type, dtype) = element.map_or((None, None), |element| (element.data_type, element.dtype));
        let made = Self::of_buffer(buffer, layout, data_type)?;
        let made =
            Self { view: made.view.read_only_if(is_readonly), dtype: dtype.map(Bound::unbind), ..made };
        entry::as_instance_of(class, Bound::new(class.py(), made)?)
    }

    /// The same memory with another layout or dtype. It must stay within the buffer or the array.
    #[pyo3(signature = (layout=None, dtype=None))]
    fn view<'py>(
        this: &Bound<'py, Self>,
        layout: Option<&Bound<'py, Layout>>,
        dtype: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if layout.is_none() && dtype.is_none() {
            return Ok(this.clone().into_any());
        }
        let py = this.py();
        let old = this.get();
        let layout = layout.map_or(old.view.layout(), |layout| &layout.get().0).clone();
        let element = match dtype.or(old.dtype.as_ref().map(|dtype| dtype.bind(py))) {
            Some(dtype) => Element::from_argument(dtype)?,
            None => Element { size: layout.item_size(), data_type: old.view.data_type(), dtype: None },
        };
        check_item_size(&element, layout.item_size())?;
        let view = old.derive(py, old.view.view(layout, element.data_type).or_raise()?);
        let view = Self { dtype: element.dtype.map(Bound::unbind), ..view };
        entry::as_instance_of(&this.get_type(), Bound::new(py, view)?)
    }

    /// Copies `other`, which has this view's shape and dtype and is contiguous in the same order. Unless
    /// `blocking` says otherwise, the call waits only if either is in host memory. It needs no `allocator`.
    #[pyo3(signature = (other, stream, allocator=None, blocking=None))]
    #[allow(unused_variables, reason = "the names are part of the signature")]
    fn copy_from(
        this: &Bound<'_, Self>,
        other: &Bound<'_, Self>,
        stream: Option<&Bound<'_, PyAny>>,
        allocator: Option<&Bound<'_, PyAny>>,
        blocking: Option<bool>,
    ) -> PyResult<()> {
        Self::copy(other, this, stream, blocking)
    }

    /// Copies this view to `other`; see `copy_from`.
    #[pyo3(signature = (other, stream=None, allocator=None, blocking=None))]
    #[allow(unused_variables, reason = "the names are part of the signature")]
    fn copy_to(
        this: &Bound<'_, Self>,
        other: &Bound<'_, Self>,
        stream: Option<&Bound<'_, PyAny>>,
        allocator: Option<&Bound<'_, PyAny>>,
        blocking: Option<bool>,
    ) -> PyResult<()> {
        Self::copy(this, other, stream, blocking)
    }

    /// A tensor map that copies tiles of the shape `box_dim`. Give either `options` or the other arguments.
    #[pyo3(signature = (box_dim=None, *, options=None, element_strides=None, data_type=None, interleave=None, swizzle=None, l2_promotion=None, oob_fill=None))]
    #[allow(clippy::too_many_arguments, reason = "they are the Python method's")]
    fn as_tensor_map<'py>(
        this: &Bound<'py, Self>,
        box_dim: Option<&Bound<'py, PyAny>>,
        options: Option<&Bound<'py, PyAny>>,
        element_strides: Option<&Bound<'py, PyAny>>,
        data_type: Option<&Bound<'py, PyAny>>,
        interleave: Option<&Bound<'py, PyAny>>,
        swizzle: Option<&Bound<'py, PyAny>>,
        l2_promotion: Option<&Bound<'py, PyAny>>,
        oob_fill: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<TensorMapDescriptor> {
        let names = ["element_strides", "data_type", "interleave", "swizzle", "l2_promotion", "oob_fill"];
        let values = [element_strides, data_type, interleave, swizzle, l2_promotion, oob_fill];
        let keywords = names.into_iter().zip(values).into_py_dict(this.py())?;
        let class = this.py().get_type::<TensorMapDescriptor>();
        TensorMapDescriptor::_from_tiled(&class, this, box_dim, options, Some(&keywords))
    }

    /// Exports the view with no copy, and orders `stream` after the work on its memory.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        this: &Bound<'py, Self>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<&Bound<'py, PyAny>>,
        dl_device: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        dlpack::check_is_in_place(this.get().__dlpack_device__(), dl_device, copy)?;
        let request = dlpack::Request::new(stream, max_version)?;
        let py = this.py();
        let mut view = Self::held(this)?;
        if let Some(consumer) = request.consumer {
            // A view that DLPack cannot describe is refused before anything is ordered.
            view.as_tensor().map_err(dlpack::refusal)?;
            this.get().order(py, consumer)?;
        }
        if let Some(consumer) = request.stream_for(view.device()) {
            if !view.device().has_streams() {
                dlpack::order_after_buffer(py, &view, consumer)?;
            }
            view = dlpack::used_on(py, &view, consumer)?;
        }
        request.capsule(py, &view)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (self.view.device().kind, self.view.device().index)
    }

    /// The address of the element whose indices are all 0.
    #[getter]
    fn ptr(&self) -> u64 {
        self.view.address()
    }

    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.view.layout().shape())
    }

    /// The step of each axis, in elements; None for a row-major array that gave none.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.view.layout().explicit_strides().map(|strides| PyTuple::new(py, strides)).transpose()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.view.layout().volume()
    }

    /// The elements' NumPy dtype, if they have one. Types such as bfloat16 need ml_dtypes.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        match &self.dtype {
            Some(dtype) => Ok(Some(dtype.bind(py).clone())),
            None => self.view.data_type().map(|data_type| dtype::to_numpy(py, data_type)).transpose(),
        }
    }

    /// The ordinal of the device that holds the memory; -1 for ordinary host memory.
    #[getter]
    fn device_id(&self) -> i32 {
        self.device_id
    }

    /// Whether kernels can use the memory.
    #[getter]
    fn is_device_accessible(&self) -> bool {
        self.view.device().is_device_accessible()
    }

    /// Whether the memory may only be read.
    #[getter]
    fn readonly(&self) -> bool {
        self.view.is_read_only()
    }

    /// The array or buffer that is viewed.
    #[getter]
    fn exporting_obj(&self, py: Python<'_>) -> Py<PyAny> {
        self.exporter.clone_ref(py)
    }

    /// The shape, strides and itemsize, from which `view` can be given others.
    #[getter]
    fn _layout(&self) -> Layout {
        Layout(self.view.layout().clone())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let shown = |flag| if flag { "True" } else { "False" };
        let dtype = match (self.dtype(py), self.view.data_type()) {
            (Err(_), Some(data_type)) => data_type.to_string(),
            (dtype, _) => type_name(&dtype?.into_pyobject(py)?),
        };
        let fields = [
            format!("ptr={}", self.ptr()),
            format!("shape={}", self.shape(py)?),
            format!("strides={}", self.strides(py)?.into_pyobject(py)?),
            format!("itemsize={}", self.view.layout().item_size()),
            format!("dtype={dtype}"),
            format!("device_id={}", self.device_id),
            format!("is_device_accessible={}", shown(self.is_device_accessible())),
            format!("readonly={}", shown(self.readonly())),
            format!("exporting_obj={}", type_name(self.exporter.bind(py))),
        ];
        Ok(format!("StridedMemoryView({})", fields.join(",\n                  ")))
    }

    // There is no `__clear__`: a view never changes, so any cycle through it has a mutable link elsewhere.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&*self.exporter)?;
        visit.call(&self.dtype)?;
        self.report(&visit)
    }
}
