//! Event sets and their events.

use cupria::system;
use cupria_py_interpreter::cell::Closable;
use pyo3::prelude::*;

use super::convert::{Answer, Object, answer};

class! {
    /// Something that happened to a device.
    EventData(system::DeviceEvent);
    queries: device, event_type, event_data, gpu_instance_id, compute_instance_id;
}

class! {
    /// A GPU left or joined the driver.
    SystemEvent(system::SystemEvent);
    fields: event_type, gpu_id;
    queries: device;
}

sequence! {
    /// The events of one wait.
    SystemEvents(system::SystemEvent);
}

/// Records a device's events.
#[pyclass(frozen, module = "cupria.core.system")]
pub struct DeviceEvents(Closable<system::DeviceEvents>);

/// Records the machine's events.
#[pyclass(frozen, module = "cupria.core.system")]
pub struct RegisteredSystemEvents(Closable<system::SystemEvents>);

answers!(|set, py| Ok(Bound::new(py, DeviceEvents(Closable::new(set)))?.into_any()) => system::DeviceEvents);
answers!(|set, py| Ok(Bound::new(py, RegisteredSystemEvents(Closable::new(set)))?.into_any()) => system::SystemEvents);

#[crate::pymethods]
impl DeviceEvents {
    /// The next event. Raises `system.TimeoutError` if none comes in time.
    #[pyo3(signature = (timeout_ms = 0))]
    fn wait<'py>(&self, py: Python<'py>, timeout_ms: u32) -> Object<'py> {
        let set = system::DeviceEvents::clone(&*self.0.open(py, "DeviceEvents")?);
        answer(py, || set.wait(timeout_ms))
    }

    /// Stops recording, once no thread waits.
    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}

#[crate::pymethods]
impl RegisteredSystemEvents {
    /// Up to `buffer_size` events. Raises `system.TimeoutError` if none comes in time.
    #[pyo3(signature = (timeout_ms = 0, buffer_size = 1))]
    fn wait<'py>(&self, py: Python<'py>, timeout_ms: u32, buffer_size: u32) -> Object<'py> {
        let set = system::SystemEvents::clone(&*self.0.open(py, "RegisteredSystemEvents")?);
        answer(py, || set.wait(timeout_ms, buffer_size).map(SystemEvents))
    }

    /// Stops recording, once no thread waits.
    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}
