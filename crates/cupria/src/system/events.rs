//! Waiting for things that happen to a device, or to the machine.

use std::sync::Arc;

use cupria_sys::nvml::{self, nvmlEventSet_t, nvmlSystemEventSet_t};

use super::Device;
use super::choices::{EventType, Raw, SystemEventType, members_in};
use crate::track::release;
use crate::{Error, Result};

/// The most system events that one wait returns.
const LARGEST_BATCH: u32 = 1 << 16;

/// An event set, and an initialisation of NVML of its own, which other users of NVML cannot end.
#[derive(Debug)]
struct Set<H: Handle> {
    handle: H,
    process: u32,
}

trait Handle: Copy + Send + 'static {
    fn create() -> Result<Self>;
    fn free(self) -> Result<()>;
}

impl Handle for nvmlEventSet_t {
    fn create() -> Result<Self> {
        get!(nvmlEventSetCreate())
    }

    fn free(self) -> Result<()> {
        call!(nvmlEventSetFree(self))
    }
}

impl Handle for nvmlSystemEventSet_t {
    fn create() -> Result<Self> {
        get!(nvmlSystemEventSetCreate(), versioned!(nvmlSystemEventSetCreateRequest_v1_t, 1 {}))
            .map(|made| made.set)
    }

    fn free(self) -> Result<()> {
        get!(nvmlSystemEventSetFree(), versioned!(nvmlSystemEventSetFreeRequest_v1_t, 1 { set: self }))
            .map(drop)
    }
}

impl<H: Handle> Set<H> {
    fn new() -> Result<Arc<Self>> {
        call!(nvmlInit())?;
        let handle = H::create().inspect_err(|_| drop(call!(nvmlShutdown())))?;
        Ok(Arc::new(Self { handle, process: std::process::id() }))
    }

    fn handle(&self) -> Result<H> {
        if self.process == std::process::id() {
            return Ok(self.handle);
        }
        Err(Error::state("an event set does not survive fork: register the events again, or use spawn"))
    }
}

impl<H: Handle> Drop for Set<H> {
    fn drop(&mut self) {
        if let Ok(handle) = self.handle() {
            release("an NVML event set", move || handle.free().and(call!(nvmlShutdown())));
        }
    }
}

fn mask<T: Raw<C = u64>>(events: &[T]) -> u64 {
    events.iter().fold(0, |mask, event| mask | event.raw())
}

/// Records a device's events, until its last clone is dropped.
#[derive(Clone, Debug)]
pub struct DeviceEvents(Arc<Set<nvmlEventSet_t>>);

/// Something that happened to a device.
#[derive(Clone, Copy, Debug)]
pub struct DeviceEvent(nvml::nvmlEventData_t);

impl DeviceEvents {
    /// The next event. Fails with `NVML_ERROR_TIMEOUT` if none comes in time.
    pub fn wait(&self, timeout_ms: u32) -> Result<DeviceEvent> {
        let set = self.0.handle()?;
        let mut data = Default::default();
        call!(nvmlEventSetWait(set, &mut data, timeout_ms)).map(|()| DeviceEvent(data))
    }
}

impl DeviceEvent {
    fn of_xid<T>(&self, value: T) -> Result<T> {
        if self.0.eventType == EventType::XidCriticalError.raw() {
            return Ok(value);
        }
        Err(Error::invalid("only an event of type xid_critical_error has this detail"))
    }

    queries! { self:
        /// The device.
        device -> Device = Ok(Device(self.0.device));
        /// What happened.
        event_type -> EventType = EventType::known(self.0.eventType);
        /// The number of an Xid error.
        event_data -> u64 = self.of_xid(self.0.eventData);
        /// The GPU instance of an Xid error.
        gpu_instance_id -> u32 = self.of_xid(self.0.gpuInstanceId);
        /// The compute instance of an Xid error.
        compute_instance_id -> u32 = self.of_xid(self.0.computeInstanceId);
    }
}

impl Device {
    /// Starts to record events of these types.
    pub fn register_events(&self, events: &[EventType]) -> Result<DeviceEvents> {
        let set = Set::new()?;
        call!(nvmlDeviceRegisterEvents(self.0, mask(events), set.handle)).map(|()| DeviceEvents(set))
    }

    /// The types of event that the device reports.
    pub fn supported_event_types(&self) -> Result<Vec<EventType>> {
        get!(nvmlDeviceGetSupportedEventTypes(self.0)).map(members_in)
    }
}

/// Records the machine's events, until its last clone is dropped.
#[derive(Clone, Debug)]
pub struct SystemEvents(Arc<Set<nvmlSystemEventSet_t>>);

/// A GPU left or joined the driver.
#[derive(Clone, Copy, Debug)]
pub struct SystemEvent {
    /// Which of the two.
    pub event_type: SystemEventType,
    /// The GPU's PCI address: 16 bits of domain, 8 of bus and 8 of device.
    pub gpu_id: u32,
}

impl SystemEvents {
    /// Starts to record events of these types.
    pub fn register(events: &[SystemEventType]) -> Result<Self> {
        let set = Set::new()?;
        let request =
            versioned!(nvmlSystemRegisterEventRequest_v1_t, 1 { eventTypes: mask(events), set: set.handle });
        get!(nvmlSystemRegisterEvents(), request).map(|_| Self(set))
    }

    /// Up to `most` events. Fails with `NVML_ERROR_TIMEOUT` if none comes in time.
    pub fn wait(&self, timeout_ms: u32, most: u32) -> Result<Vec<SystemEvent>> {
        if most == 0 {
            return Err(Error::invalid("a wait needs room for at least one event"));
        }
        let mut data = vec![nvml::nvmlSystemEventData_v1_t::default(); most.min(LARGEST_BATCH) as usize];
        let request = versioned!(nvmlSystemEventSetWaitRequest_v1_t, 1 {
            timeoutms: timeout_ms, set: self.0.handle()?, data: data.as_mut_ptr(), dataSize: data.len() as u32
        });
        let count = get!(nvmlSystemEventSetWait(), request)?.numEvent;
        data.truncate(count as usize);
        let events = data
            .iter()
            .map(|raw| Ok(SystemEvent { event_type: Raw::known(raw.eventType)?, gpu_id: raw.gpuId }));
        events.collect()
    }
}

impl SystemEvent {
    /// The GPU, if the driver has it now.
    pub fn device(&self) -> Result<Device> {
        let [high, low, bus, device] = self.gpu_id.to_be_bytes();
        Device::by_pci_bus_id(&format!("0000{high:02X}{low:02X}:{bus:02X}:{device:02X}.0"))
    }
}
