//! The current device, which is that of the driver's current context, and the primary contexts that the runtime starts.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::driver::api::context::{active_primary, release_primary, retain_primary, set_current};
use crate::driver::call::Result;
use crate::driver::device::context::{Context, PRIMARY_HANDLES, current_handle};
use crate::driver::device::settings::MAX_DEVICES;
use crate::driver::memory::location::ordinal;

/// The runtime retains each primary context once, and never releases it.
static IS_RETAINED: Mutex<[bool; MAX_DEVICES]> = Mutex::new([false; MAX_DEVICES]);

/// A device's primary context, which is started again after a reset.
pub fn primary(device: i32) -> Result<Arc<Context>> {
    let is_retained = &mut IS_RETAINED.lock()[ordinal(device)?];
    if let Some(context) = active_primary(device)?.filter(|_| *is_retained) {
        return Ok(context);
    }
    let context = retain_primary(device)?;
    if std::mem::replace(is_retained, true) {
        release_primary(device)?;
    }
    Ok(context)
}

pub fn set_device(device: i32) -> Result<Arc<Context>> {
    primary(device).inspect(|context| set_current(Some(context.handle)))
}

/// The device whose primary context is current, or would be. `None` if the program has made another context current.
fn device_of_primary() -> Option<i32> {
    match current_handle() {
        0 => Some(0),
        current => PRIMARY_HANDLES.iter().position(|&primary| primary == current).map(|device| device as i32),
    }
}

/// This starts no context.
pub fn device() -> Result<i32> {
    device_of_primary().map_or_else(|| Ok(Context::current()?.device as i32), Ok)
}

pub fn current() -> Result<Arc<Context>> {
    device_of_primary().map_or_else(Context::current, set_device)
}
