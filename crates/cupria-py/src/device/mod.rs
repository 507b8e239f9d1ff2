//! `Device`.

mod per_thread;

use std::borrow::Cow;
use std::cell::RefCell;

use cupria_py_interpreter::cell::{Guarded, cached};
use cupria_py_interpreter::fast_methods;
use cupria_py_interpreter::parameters::{Given, Parameters, present, required};
use cupria_py_interpreter::vectorcall::{Call, FastConstructor};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

use self::per_thread::devices_of_thread;
use crate::argument;
use crate::attributes::DeviceProperties;
use crate::context::Context;
use crate::core_module::record_class;
use crate::error::{OrRaise, detached, refused};
use crate::event::{self, Event};
use crate::memory::MemoryResource;
use crate::pickling::{Reduced, check_version, reduced};
use crate::resources::{DeviceResources, read_context_options};
use crate::stream::{self, Stream};
use crate::texture::{MipmappedArray, OpaqueArray, SurfaceObject, TextureObject};

const PICKLE_VERSION: u32 = 1;

thread_local! {
    /// What was current before each `with Device():` block that this thread is in.
    static BEFORE_WITH: RefCell<Vec<Option<cupria::Context>>> = const { RefCell::new(Vec::new()) };
}

/// A GPU: the current one, or the one with this ordinal. Naming it creates no context.
///
/// Each thread has one object for each device.
#[pyclass(frozen, weakref, subclass, module = "cupria.core")]
pub struct Device {
    device: cupria::Device,
    /// The context given to `set_current`, if not the primary one.
    chosen_context: Guarded<Option<cupria::Context>>,
    memory_resource: Guarded<Option<Py<MemoryResource>>>,
    properties: PyOnceLock<Py<DeviceProperties>>,
    compute_capability: PyOnceLock<Py<PyAny>>,
    resources: PyOnceLock<Py<DeviceResources>>,
}

impl From<cupria::Device> for Device {
    fn from(device: cupria::Device) -> Self {
        let (chosen_context, memory_resource) = Default::default();
        let properties = PyOnceLock::new();
        let compute_capability = PyOnceLock::new();
        let resources = PyOnceLock::new();
        Self { device, chosen_context, memory_resource, properties, compute_capability, resources }
    }
}

/// Initialises the driver without the GIL, which takes long; after that, naming a device never waits.
#[inline(always)]
fn start_driver(py: Python<'_>) -> PyResult<()> {
    static STARTED: PyOnceLock<()> = PyOnceLock::new();
    if STARTED.get(py).is_none() {
        detached(py, cupria::driver_version)?;
        let _ = STARTED.set(py, ());
    }
    Ok(())
}

/// Makes `context` current, and returns the one that was.
fn exchange_current(context: &cupria::Context) -> cupria::Result<Option<cupria::Context>> {
    let previous = cupria::Context::current()?;
    context.set_current().map(|()| previous)
}

impl Device {
    #[inline(always)]
    pub fn wrap(py: Python<'_>, device: cupria::Device) -> PyResult<Bound<'_, PyAny>> {
        devices_of_thread(py)?.get_item(device.ordinal())
    }

    /// The device that the argument `name` stands for, as a `Device`, an ordinal or `None`.
    #[inline(always)]
    pub fn accept(name: &str, device: &Bound<'_, PyAny>) -> PyResult<cupria::Device> {
        start_driver(device.py())?;
        if device.is_none() {
            return cupria::Device::current_or_first().or_raise();
        }
        if !device.is_exact_instance_of::<pyo3::types::PyInt>()
            && let Ok(device) = device.cast::<Self>()
        {
            return Ok(device.get().device);
        }
        let ordinal: i64 = argument::read(name, device)?;
        let negative = |_| PyValueError::new_err(format!("{name} must be >= 0, got {ordinal}"));
        cupria::Device::new(ordinal.try_into().map_err(negative)?).or_raise()
    }

    /// Like `accept`, where cuda-python leaves it to the driver to refuse a device that is not there.
    pub fn accept_as_driver(name: &str, device: &Bound<'_, PyAny>) -> PyResult<cupria::Device> {
        let py = device.py();
        Self::accept(name, device).map_err(|error| match error.is_instance_of::<PyValueError>(py) {
            true => refused(format_args!("{name}: {}", error.value(py))),
            false => error,
        })
    }

    /// Like `accept`, for an argument that may be left out.
    #[inline(always)]
    pub fn accept_optional<'py>(
        py: Python<'py>,
        device: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<cupria::Device> {
        Self::accept("device_id", device.unwrap_or(&pyo3::types::PyNone::get(py)))
    }

    /// Runs `work` without the GIL, on the context that this object's streams and events belong to.
    #[inline(always)]
    pub fn in_context<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&cupria::Context) -> cupria::Result<T> + Send,
    ) -> PyResult<T> {
        let chosen = self.chosen_context.get(py);
        detached(py, || match &chosen {
            Some(chosen) => work(chosen),
            None => work(self.device.primary_context()?),
        })
    }

    fn switch_to<'py>(object: &Bound<'py, Context>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = object.py();
        let context = &*object.get().open(py)?;
        let previous = detached(py, || exchange_current(context))?;
        Self::wrap(py, context.device())?
            .cast::<Self>()?
            .get()
            .chosen_context
            .replace(py, Some(context.clone()));
        let previous = previous.map(|previous| Context::shared(py, previous)).transpose()?;
        Context::share(object).map(|()| previous)
    }
}

fast_methods!(Device {
    /// Makes the device's primary context current on this thread or, given `ctx`, that context.
    /// With `ctx`, returns the context that was current before.
    set_current(ctx) "($self, ctx=None)";
    /// Creates a stream, or wraps `obj`, which has `__cuda_stream__` and is then kept alive.
    create_stream(obj, options) "($self, obj=None, options=None)";
    /// Creates an event that has not been recorded yet.
    create_event(options) "($self, options=None)";
    /// Allocates `size` bytes from `memory_resource`, for work that comes later on `stream`.
    allocate(size; stream) "($self, size, *, stream)";
});

impl Device {
    #[inline(always)]
    fn set_current<'py>(
        this: &Bound<'py, Self>,
        [ctx]: Given<'_, 'py, 1>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = this.py();
        let this = this.get();
        if let Some(ctx) = present(ctx) {
            return Self::switch_to(argument::read("ctx", ctx)?);
        }
        let primary = match this.device.primary_context_if_created() {
            Some(primary) => primary,
            None => detached(py, || this.device.primary_context())?,
        };
        primary.set_current().or_raise()?;
        this.chosen_context.replace(py, None);
        Ok(None)
    }

    #[inline(always)]
    fn create_stream(this: &Bound<'_, Self>, given: Given<'_, '_, 2>) -> PyResult<Stream> {
        let stream = match given.map(present) {
            [Some(_), Some(_)] => return Err(PyValueError::new_err("obj and options cannot both be given")),
            [Some(obj), None] => {
                stream::accept(obj).map_err(|error| argument::named(obj.py(), "obj", error))?.clone()
            }
            [None, options] => {
                let options = stream::read_options(options)?;
                this.get().in_context(this.py(), |context| context.create_stream(options))?
            }
        };
        Ok(stream.into())
    }

    #[inline(always)]
    fn create_event(this: &Bound<'_, Self>, [options]: Given<'_, '_, 1>) -> PyResult<Event> {
        let py = this.py();
        let device = this.get();
        if present(options).is_none()
            && device.chosen_context.get(py).is_none()
            && let Some(spare) =
                device.device.primary_context_if_created().and_then(cupria::Context::try_create_event)
        {
            return Ok(spare.into());
        }
        let options = event::read_options(present(options))?;
        this.get().in_context(this.py(), |context| context.create_event(options)).map(Event::from)
    }

    #[inline(always)]
    fn allocate<'py>(
        this: &Bound<'py, Self>,
        [size, stream]: Given<'_, 'py, 2>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let size = argument::read("size", required(size, "size")?)?;
        let stream = required(stream, "stream")?;
        MemoryResource::dispatch_allocate(this.get().memory_resource(this.py())?, size, stream)
    }
}

impl FastConstructor for Device {
    #[inline(always)]
    fn construct<'py>(call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        static PARAMETERS: Parameters<1> = Parameters::new("Device", ["device_id"], 1);
        let [device_id] = PARAMETERS.bind(&call, call.positional)?;
        Self::wrap(call.py, Self::accept_optional(call.py, device_id)?)
    }
}

#[crate::pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (device_id=None))]
    fn new<'py>(py: Python<'py>, device_id: Option<Bound<'py, PyAny>>) -> PyResult<Self> {
        // Only a subclass gets here, and its instances are its own.
        Self::accept_optional(py, device_id.as_ref()).map(Self::from)
    }

    /// Every visible device.
    #[classmethod]
    fn get_all_devices<'py>(class: &Bound<'py, PyType>) -> PyResult<Bound<'py, PyTuple>> {
        start_driver(class.py())?;
        Ok(devices_of_thread(class.py())?.to_tuple())
    }

    /// The device's ordinal.
    #[getter]
    fn device_id(&self) -> usize {
        self.device.ordinal()
    }

    /// The PCI address, as "domain:bus:device.function".
    #[getter]
    fn pci_bus_id(&self) -> PyResult<String> {
        self.device.pci_bus_id().or_raise()
    }

    /// The unique identifier, which is the same in every process.
    #[getter]
    fn uuid(&self) -> PyResult<&'static str> {
        self.device.uuid().or_raise()
    }

    /// The same GPU as NVML sees it.
    fn to_system_device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::system::answer(py, || cupria::system::Device::of(self.device))
    }

    /// The product name.
    #[getter]
    fn name(&self) -> PyResult<&'static str> {
        self.device.name().or_raise()
    }

    /// The device's limits and features.
    #[getter]
    fn properties(&self, py: Python<'_>) -> PyResult<&Py<DeviceProperties>> {
        cached(py, &self.properties, || Ok(DeviceProperties::of(py, self.device)?.unbind()))
    }

    /// The version of the instruction set, as a named tuple (major, minor).
    #[getter]
    fn compute_capability(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        cached(py, &self.compute_capability, || {
            let version = self.device.compute_capability().or_raise()?;
            Ok(record_class(py, "ComputeCapability")?.call1((version.major, version.minor))?.unbind())
        })
    }

    /// The compute capability as compilers spell it after "sm_", such as "90".
    #[getter]
    fn arch(&self) -> PyResult<String> {
        let version = self.device.compute_capability().or_raise()?;
        Ok(format!("{}{}", version.major, version.minor))
    }

    /// The context that this object creates streams and events in.
    #[getter]
    fn context<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Context::shared(py, self.in_context(py, |context| Ok(context.clone()))?)
    }

    /// Where `allocate` gets memory: the device's pool, unless another resource is assigned.
    #[getter]
    fn memory_resource<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, MemoryResource>> {
        if let Some(resource) = self.memory_resource.bind(py) {
            return Ok(resource);
        }
        let resource = MemoryResource::default_for(py, self.device)?;
        self.set_memory_resource(resource.clone());
        Ok(resource)
    }

    #[setter]
    fn set_memory_resource(&self, mr: Bound<'_, MemoryResource>) {
        self.memory_resource.replace(mr.py(), Some(mr.unbind()));
    }

    /// The legacy default stream or, if CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM is set, the per-thread one.
    #[getter]
    fn default_stream<'py>(&self, py: Python<'py>) -> PyResult<&'py Py<Stream>> {
        stream::default_stream(py)
    }

    /// Whether this device can be given access to the memory of `peer`.
    fn can_access_peer(&self, peer: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.device.can_access_peer(Self::accept("peer", peer)?).or_raise()
    }

    /// Waits for all work in the device's context.
    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        self.in_context(py, |context| context.wait_interruptibly().and_then(|()| context.sync()))
    }

    /// Makes the device's context current for a `with` block, after which the one before it is again.
    fn __enter__<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        let previous = this.get().in_context(this.py(), exchange_current)?;
        BEFORE_WITH.with_borrow_mut(|contexts| contexts.push(previous));
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        match BEFORE_WITH.with_borrow_mut(Vec::pop) {
            Some(Some(previous)) => previous.set_current().or_raise(),
            Some(None) => cupria::Context::clear_current().or_raise(),
            None => Err(PyRuntimeError::new_err("this thread has not entered a Device")),
        }
    }

    /// A builder that will capture a new stream.
    fn create_graph_builder(this: &Bound<'_, Self>) -> PyResult<crate::graph::GraphBuilder> {
        crate::graph::builder_for(Bound::new(this.py(), Self::create_stream(this, [None, None])?)?)
    }

    /// All of the device's multiprocessors and work queues.
    #[getter]
    fn resources(&self, py: Python<'_>) -> PyResult<&Py<DeviceResources>> {
        cached(py, &self.resources, || Py::new(py, DeviceResources(self.device.resources())))
    }

    /// Creates a green context, whose work runs on the resources in `options`. It is not made current.
    #[pyo3(signature = (options=None))]
    fn create_context(&self, py: Python<'_>, options: Option<&Bound<'_, PyAny>>) -> PyResult<Context> {
        let resources = read_context_options(options)?;
        detached(py, || self.device.create_green_context(&resources)).map(Context::from)
    }

    fn __int__(&self) -> usize {
        self.device.ordinal()
    }

    /// Allocates an array for textures and surfaces.
    fn create_opaque_array(&self, options: &Bound<'_, PyAny>) -> PyResult<OpaqueArray> {
        OpaqueArray::create(self, options)
    }

    /// Allocates a mipmap.
    fn create_mipmapped_array(&self, options: &Bound<'_, PyAny>) -> PyResult<MipmappedArray> {
        MipmappedArray::create(self, options)
    }

    /// Makes a texture that samples the memory of a `ResourceDescriptor`.
    #[pyo3(signature = (*, resource, options=None))]
    fn create_texture_object(
        &self,
        resource: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<TextureObject> {
        TextureObject::create(self, resource, options)
    }

    /// Makes a surface of an array that was made with `is_surface_load_store=True`.
    #[pyo3(signature = (*, resource))]
    fn create_surface_object(&self, resource: &Bound<'_, PyAny>) -> PyResult<SurfaceObject> {
        SurfaceObject::create(self, resource)
    }

    fn __repr__(&self) -> String {
        format!("<Device {} ({})>", self.device.ordinal(), self.device.name().unwrap_or("unknown"))
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, self.uuid()?).hash()
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.device == other.device
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py> {
        reduced(py.get_type::<Self>(), (PICKLE_VERSION, self.uuid()?))
    }

    #[classmethod]
    fn _unpickle<'py>(
        class: &Bound<'py, PyType>,
        version: u32,
        uuid: Cow<'_, str>,
    ) -> PyResult<Bound<'py, PyAny>> {
        check_version("Device", version, PICKLE_VERSION)?;
        Self::wrap(class.py(), detached(class.py(), || cupria::Device::from_uuid(&uuid))?)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.memory_resource.traverse(&visit)
    }

    fn __clear__(&self, py: Python<'_>) {
        self.memory_resource.replace(py, None);
    }
}
