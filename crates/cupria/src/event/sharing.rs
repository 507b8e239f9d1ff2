//! Passing an event to another process.

use std::fmt;
use std::sync::{Arc, Weak};

use bytemuck::{Pod, Zeroable};
use cupria_sys::driver::{self, CUipcEventHandle};
use parking_lot::Mutex;

use super::{Event, EventOptions, EventState};
use crate::device::cached;
use crate::envelope::Envelope;
use crate::error::fetch;
use crate::{Context, Error, Result};

const ENVELOPE: Envelope = Envelope { name: "IPC descriptor of an event", tag: *b"cupE", version: 1 };

/// The driver will not open an event in the process that exported it.
static EXPORTED: Mutex<Vec<(EventDescriptor, Weak<EventState>)>> = Mutex::new(Vec::new());

/// What another process needs to [import](Context::import_event) an event. It keeps nothing alive: the
/// exporter must hold the event for as long as others use it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EventDescriptor(Fields);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
struct Fields {
    handle: [u8; 64],
    blocking_sync: u8,
}

impl EventDescriptor {
    /// The form to send, which has a format number and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        ENVELOPE.seal(&self.0)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and refuses it if it was damaged.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ENVELOPE.open(bytes).map(Self)
    }
}

impl fmt::Debug for EventDescriptor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("EventDescriptor").finish_non_exhaustive()
    }
}

impl Event {
    /// Describes an [`interprocess`](EventOptions::interprocess) event, even an imported one, for another
    /// process.
    pub fn export(&self) -> Result<EventDescriptor> {
        if !self.options().interprocess {
            return Err(Error::state("the event is not IPC-enabled"));
        }
        let describe = || {
            self.check_not_lost()?;
            let _scope = self.context().enter_unchecked()?;
            // SAFETY: `self` keeps the event alive, and `fetch` passes a valid pointer.
            let raw = fetch(|handle| unsafe { driver::cuIpcGetEventHandle(handle, self.raw()) })?;
            let blocking_sync = self.options().blocking_sync.into();
            let descriptor = EventDescriptor(Fields { handle: bytemuck::cast(raw.reserved), blocking_sync });
            let mut exported = EXPORTED.lock();
            exported.retain(|(_, event)| event.strong_count() > 0);
            exported.push((descriptor, Arc::downgrade(&self.0)));
            Ok(Box::new(descriptor))
        };
        Ok(**cached(&self.0.descriptor, describe)?)
    }
}

impl Context {
    /// Opens an event that another process exported. In the process that created it, the result is that event.
    pub fn import_event(&self, descriptor: &EventDescriptor) -> Result<Event> {
        let own = EXPORTED
            .lock()
            .iter()
            .filter(|(known, _)| known == descriptor)
            .find_map(|(_, event)| event.upgrade());
        if let Some(own) = own {
            return Ok(Event::of_state(own));
        }
        let handle = CUipcEventHandle { reserved: bytemuck::cast(descriptor.0.handle) };
        let lifetime = self.lifetime()?;
        let _scope = self.enter_unchecked()?;
        // SAFETY: the handle is as the driver wrote it, and `fetch` passes a valid pointer.
        let raw = fetch(|raw| unsafe { driver::cuIpcOpenEventHandle(raw, handle) }).map_err(|error| {
            error.explained("the event has been closed, or the process that exported it has ended")
        })?;
        let options = EventOptions {
            timing: false,
            blocking_sync: descriptor.0.blocking_sync != 0,
            interprocess: true,
        };
        let event = self.wrap_event(raw, options, lifetime, true);
        event.0.descriptor.get_or_init(|| Box::new(*descriptor));
        Ok(event)
    }
}
