//! Makes views of other libraries' arrays, by the quickest way that each offers.

use cupria::dlpack::{DeviceId, Tensor};
use cupria::{DataType, Device, Placement, StridedLayout, StridedView};
use cupria_sys::driver::CUstream;
use pyo3::exceptions::{PyAttributeError, PyBufferError, PyException};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyMemoryView, PyTuple};

use super::dtype::Element;
use super::{Array, Producer, StridedMemoryView, device_id};
use crate::dlpack::{self, refusal};
use crate::error::{OrRaise, detached, type_name};
use crate::foreign::classes::{self, Shortcut};
use crate::foreign::interface::Interface;
use crate::foreign::torch::PyTorch;
use crate::foreign::{Library, numpy};
use crate::host_view::HostView;
use crate::interpreter::PythonOwner;
use crate::memory::Buffer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    DLPack,
    CudaInterface,
    HostInterface,
    Any,
}

/// When a view is ordered with its array's stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ordering {
    Never,
    AtEachUse,
    /// And this stream waits for that one when the view is made.
    AlsoNow(dlpack::ConsumerStream),
}

fn masked() -> PyErr {
    PyBufferError::new_err("a mask is not supported: a view would ignore it")
}

fn lacks(object: &Bound<'_, PyAny>, attribute: &str) -> PyErr {
    PyAttributeError::new_err(format!("{} has no {attribute}", type_name(object)))
}

/// # Safety
/// As for [`Tensor::borrow`].
#[inline(never)]
unsafe fn fill_in_general(view: &mut StridedView, tensor: &Tensor) -> PyResult<()> {
    // SAFETY: the contract is that of this call.
    *view = unsafe { tensor.borrow(0) }.map_err(refusal)?;
    Ok(())
}

/// Lets `fill` change an empty view of `exporter`, and returns that unless `fill` gives up.
#[inline(always)]
fn build<'py>(
    exporter: &Bound<'py, PyAny>,
    fill: impl FnOnce(&mut StridedMemoryView) -> PyResult<bool>,
) -> PyResult<Option<Bound<'py, StridedMemoryView>>> {
    let mut view = StridedMemoryView::assemble(StridedView::empty(), exporter);
    fill(&mut view)?.then(|| Bound::new(exporter.py(), view)).transpose()
}

impl StridedMemoryView {
    /// A view that orders nothing now, but knows how to find the array's stream at each use.
    pub fn for_later_use<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Self>> {
        Self::make(object, Protocol::Any, Ordering::AtEachUse)
    }

    /// The object itself if it is a view, or that of an `Array`.
    #[inline]
    pub fn behind<'a, 'py>(object: &'a Bound<'py, PyAny>) -> Option<&'a Bound<'py, Self>> {
        object.cast().ok().or_else(|| Some(object.cast::<Array>().ok()?.get().as_view(object.py())))
    }

    /// A view of `object` whose contents are ready for `consumer`, if there is one.
    #[inline(always)]
    pub(super) fn of<'py>(
        object: &Bound<'py, PyAny>,
        protocol: Protocol,
        consumer: Option<dlpack::ConsumerStream>,
    ) -> PyResult<Bound<'py, Self>> {
        Self::make(object, protocol, consumer.map_or(Ordering::Never, Ordering::AlsoNow))
    }

    #[inline(always)]
    fn make<'py>(
        object: &Bound<'py, PyAny>,
        protocol: Protocol,
        ordering: Ordering,
    ) -> PyResult<Bound<'py, Self>> {
        let made = match (classes::known(object), protocol) {
            (Some(Shortcut::NumPy), Protocol::DLPack | Protocol::Any) => build(
                object,
                #[inline(always)]
                |made| {
                    // SAFETY: the class is NumPy's.
                    let array = unsafe { numpy::Array::of_known_class(object) };
                    let (device, Some(data_type)) = (array.device()?, array.built_in_type()) else {
                        return Ok(false);
                    };
                    made.device_id = device_id(device);
                    // SAFETY: the view holds the array, which NumPy does not resize while others hold it.
                    Ok(unsafe {
                        made.view.try_fill(&array.as_tensor(data_type, device), true, array.is_read_only())
                    })
                },
            ),
            (Some(&Shortcut::Library(library @ Library::PyTorch(torch))), _)
                if protocol != Protocol::HostInterface =>
            {
                // SAFETY: the class is PyTorch's.
                unsafe { Self::of_tensor(object, library, torch, ordering) }
            }
            _ => Ok(None),
        };
        if let Some(view) = made? {
            return Ok(view);
        }
        Self::of_unknown(object, protocol, ordering)
    }

    /// # Safety
    /// The object must be a tensor.
    #[inline(always)]
    unsafe fn of_tensor<'py>(
        object: &Bound<'py, PyAny>,
        library: &'static Library,
        torch: &'static PyTorch,
        ordering: Ordering,
    ) -> PyResult<Option<Bound<'py, Self>>> {
        build(
            object,
            #[inline(always)]
            |made| {
                // SAFETY: the contract gives a tensor. The view holds it, and checks at each use that it
                // still has this storage.
                unsafe {
                    let (tensor, storage) = torch.describe(object)?;
                    if !made.view.try_fill(&tensor, false, false) {
                        fill_in_general(&mut made.view, &tensor)?;
                    }
                    made.storage = (storage != 0).then_some((torch, storage));
                }
                made.device_id = device_id(made.view.device());
                if ordering != Ordering::Never {
                    made.producer = Producer::Library(library);
                }
                if let Ordering::AlsoNow(consumer) = ordering {
                    made.order(object.py(), consumer)?;
                }
                Ok(true)
            },
        )
    }

    #[inline(never)]
    fn of_unknown<'py>(
        object: &Bound<'py, PyAny>,
        protocol: Protocol,
        ordering: Ordering,
    ) -> PyResult<Bound<'py, Self>> {
        let was_known = classes::known(object).is_some();
        let shortcut = classes::shortcut(object);
        if !was_known && classes::known(object).is_some() {
            return Self::make(object, protocol, ordering);
        }
        if let Some(Shortcut::Library(library @ Library::PyTorch(torch))) = shortcut
            && protocol != Protocol::HostInterface
            // SAFETY: the class is PyTorch's.
            && let Some(view) = unsafe { Self::of_tensor(object, library, torch, ordering) }?
        {
            return Ok(view);
        }
        let cupy = match shortcut {
            Some(Shortcut::Library(library @ Library::CuPy(_))) => Some(library),
            _ => None,
        };
        // CuPy can be asked for its stream, so its capsule need not order anything.
        let ordered_by_capsule = match ordering {
            Ordering::AlsoNow(consumer) if cupy.is_none() => Some(consumer.raw()),
            _ => None,
        };
        let array = match shortcut {
            // SAFETY: the class is NumPy's.
            Some(Shortcut::NumPy) => Some(unsafe { numpy::Array::of_known_class(object) }),
            _ if numpy::is_masked(object) => return Err(masked()),
            _ => numpy::Array::of(object),
        };
        let mut view = match (array, protocol) {
            (_, Protocol::CudaInterface) => {
                Self::of_cuda_interface(object)?.ok_or_else(|| lacks(object, "__cuda_array_interface__"))?
            }
            (Some(array), _) => Self::of_numpy(object, array, protocol)?,
            (None, Protocol::HostInterface) => {
                Self::of_host_interface(object)?.ok_or_else(|| lacks(object, "__array_interface__"))?
            }
            (None, Protocol::DLPack) => Self::of_dlpack(object, shortcut, ordered_by_capsule)?,
            (None, Protocol::Any) => Self::of_any(object, shortcut, ordered_by_capsule)?,
        };
        view.producer = cupy.map_or(view.producer, Producer::Library);
        match (ordering, view.producer) {
            (Ordering::Never, _) => view.producer = Producer::Settled,
            (Ordering::AtEachUse, _) | (_, Producer::Capsule) => {}
            (Ordering::AlsoNow(consumer), _) => view.hand_over(object.py(), consumer)?,
        }
        Bound::new(object.py(), view)
    }

    fn of_any(
        object: &Bound<'_, PyAny>,
        shortcut: Option<Shortcut>,
        consumer: Option<CUstream>,
    ) -> PyResult<Self> {
        let py = object.py();
        let of_interface = || {
            Self::of_cuda_interface(object)?
                .map_or_else(|| Self::of_host_interface(object), |view| Ok(Some(view)))
        };
        let has_exchange_api = matches!(shortcut, Some(Shortcut::Library(Library::Exchange(_))));
        if !has_exchange_api && !object.hasattr(intern!(py, "__dlpack__"))? {
            return of_interface()?.ok_or_else(|| {
                PyBufferError::new_err(format!(
                    "{} does not support any data exchange protocol",
                    type_name(object)
                ))
            });
        }
        Self::of_dlpack(object, shortcut, consumer).or_else(|error| {
            // Only a type that needs a dtype to say it is a reason to go on. Other refusals may
            // guard against a wrong number.
            let fallback = error.is_instance_of::<PyException>(py).then(|| of_interface().ok().flatten());
            fallback.flatten().filter(|view| view.dtype.is_some()).ok_or(error)
        })
    }

    fn of_dlpack(
        object: &Bound<'_, PyAny>,
        shortcut: Option<Shortcut>,
        consumer: Option<CUstream>,
    ) -> PyResult<Self> {
        if let Some(parent) = Self::behind(object) {
            let view = parent.get().derive(object.py(), parent.get().view.clone());
            return Ok(Self {
                exporter: parent.clone().into_any().unbind().into(),
                producer: Producer::Parent,
                ..view
            });
        }
        if let Ok(buffer) = object.cast::<Buffer>() {
            let size = buffer.get().open(object.py())?.buffer.size();
            let view = Self::of_buffer(
                buffer,
                StridedLayout::row_major(&[size as i64], 1).or_raise()?,
                Some(DataType::I8),
            )?;
            // DLPack numbers pinned memory as device 0.
            return Ok(Self {
                device_id: if view.view.device() == DeviceId::PINNED { 0 } else { view.device_id },
                ..view
            });
        }
        if let Some(Shortcut::Library(library @ Library::Exchange(table))) = shortcut
            // SAFETY: the table is that of the object's class.
            && let Some(view) = unsafe { table.own(object) }?
        {
            return Ok(Self { producer: Producer::Library(library), ..Self::assemble(view, object) });
        }
        let view = dlpack::take(&dlpack::request(object, consumer)?)?;
        let producer = if view.device().has_streams() { Producer::Capsule } else { Producer::Settled };
        Ok(Self { producer, ..Self::assemble(view, object) })
    }

    pub(super) fn of_buffer(
        object: &Bound<'_, Buffer>,
        layout: StridedLayout,
        data_type: Option<DataType>,
    ) -> PyResult<Self> {
        let buffer = object.get().open(object.py())?.buffer.clone();
        let placement = object.get().reachable_placement(object.py())?;
        // SAFETY: the placement is the buffer's.
        let view = unsafe { StridedView::from_buffer_in(placement, buffer, layout, data_type) }.or_raise()?;
        let device_id = match view.device() {
            DeviceId::HOST | DeviceId::PINNED => -1,
            DeviceId::MANAGED => object.getattr("device_id")?.extract()?,
            device => device.index,
        };
        Ok(Self { device_id, ..Self::assemble(view, object) })
    }

    fn of_numpy(
        object: &Bound<'_, PyAny>,
        array: numpy::Array<'_, '_>,
        protocol: Protocol,
    ) -> PyResult<Self> {
        let element = array
            .built_in_type()
            .map_or_else(|| Element::from_numpy(&array.dtype()), |known| Ok(known.into()))?;
        if protocol == Protocol::DLPack && element.data_type.is_none() {
            let problem = format!("DLPack has no type for {}; use from_any_interface", array.dtype());
            return Err(PyBufferError::new_err(problem));
        }
        let is_interface = protocol == Protocol::HostInterface;
        let mut layout = array.layout(element.size);
        if (is_interface || element.data_type.is_none()) && array.is_row_major() {
            layout = layout.and_then(|layout| StridedLayout::new(layout.shape(), None, element.size));
        }
        let layout = if is_interface { layout.or_raise() } else { layout.map_err(refusal) }?;
        let device = if is_interface { DeviceId::HOST } else { array.device()? };
        Self::of_parts(object, (array.address(), array.is_read_only()), layout, element, device)
    }

    fn of_parts(
        object: &Bound<'_, PyAny>,
        (address, is_read_only): (u64, bool),
        layout: StridedLayout,
        element: Element<'_>,
        device: DeviceId,
    ) -> PyResult<Self> {
        // SAFETY: the protocols promise memory that lives as long as the object, which the view holds.
        let view =
            unsafe { StridedView::from_raw(address, layout, element.data_type, device) }.map_err(refusal)?;
        Ok(Self {
            dtype: element.dtype.map(Bound::unbind),
            ..Self::assemble(view.read_only_if(is_read_only), object)
        })
    }

    fn of_cuda_interface(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let Some(interface) = Interface::of(object)? else { return Ok(None) };
        let (element, layout) = read_interface(&interface, object)?;
        let data = interface.data()?;
        let placement = detached(object.py(), || match data.0 {
            0 => Device::current_or_first().map(Placement::Device),
            address => Placement::of(address),
        })?;
        let mut view = Self::of_parts(object, data, layout, element, placement.into())?;
        view.device_id = placement.device().map_or(view.device_id, |device| device.ordinal() as i32);
        view.producer = Producer::Interface;
        Ok(Some(view))
    }

    fn of_host_interface(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let Some(interface) = Interface::of_host_array(object)? else { return Ok(None) };
        let (element, layout) = read_interface(&interface, object)?;
        let data = interface.optional("data")?.unwrap_or_else(|| object.clone());
        if data.is_instance_of::<PyTuple>() {
            return Self::of_parts(object, interface.data()?, layout, element, DeviceId::HOST).map(Some);
        }
        // The memory is a bytes-like object's, which cannot be resized while a memoryview of it lives.
        let memory = PyMemoryView::from(&data)?.into_any();
        let bytes = HostView::of(&memory)?;
        let offset: i64 =
            interface.optional("offset")?.map_or(Ok(0), |offset| crate::argument::read("offset", &offset))?;
        let span = layout.byte_span();
        let size = bytes.bytes()?.len() as i64;
        if !(0..=size).contains(&offset) || span.start < -offset || span.end > size - offset {
            return Err(PyBufferError::new_err(format!(
                "the array does not fit in its {size} bytes of data"
            )));
        }
        let data = (bytes.address() as u64 + offset as u64, bytes.is_read_only());
        let view = Self::of_parts(object, data, layout, element, DeviceId::HOST)?;
        Ok(Some(Self { view: view.view.with_owner(Box::new(PythonOwner::new(&memory))), ..view }))
    }
}

fn read_interface<'py>(
    interface: &Interface<'py>,
    object: &Bound<'py, PyAny>,
) -> PyResult<(Element<'py>, StridedLayout)> {
    if interface.optional("mask")?.is_some() {
        return Err(masked());
    }
    let element = Element::from_interface(interface, &interface.type_string()?, object)?;
    let layout = interface.layout(element.size)?;
    Ok((element, layout))
}
