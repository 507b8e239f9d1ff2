//! Devices, and what the driver says of them.

mod properties;
mod resources;

use std::ffi::c_char;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};

use cupria_sys::driver::{self, CUdevice, CUdevice_attribute, CUresult, CUuuid};

pub(crate) use self::properties::named_attributes;
pub use self::properties::{Properties, Property};
pub use self::resources::{Group, Multiprocessors, Resource, Resources, WorkQueues};
use crate::error::fetch;
use crate::{Context, Error, Result};

/// A GPU. Naming one initialises the driver but creates no context, so it takes no device memory.
///
/// ```
/// for device in cupria::Device::all()? {
///     println!("{}: compute capability {}", device.name()?, device.compute_capability()?);
/// }
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Device(&'static DeviceState);

const UNCACHED: i64 = i64::MIN;

struct DeviceState {
    ordinal: usize,
    raw: CUdevice,
    attributes: [AtomicI64; 256],
    name: OnceLock<String>,
    uuid: OnceLock<String>,
    priorities: OnceLock<RangeInclusive<i32>>,
    primary: OnceLock<Context>,
}

/// The version of a device's instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ComputeCapability {
    /// The 9 of 9.0.
    pub major: u32,
    /// The 0 of 9.0.
    pub minor: u32,
}

impl fmt::Display for ComputeCapability {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

/// Fills `cell` on first use. `make` runs outside the cell's lock, so it may fail, block or warn.
#[inline]
pub(crate) fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    #[cold]
    fn fill<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        // The loser of a race drops its value here, after the lock is free again.
        drop(cell.set(make()?));
        Ok(cell.wait())
    }
    cell.get().map_or_else(|| fill(cell, make), Ok)
}

/// Initialises the driver, once, and lists its devices.
#[inline]
fn devices() -> Result<&'static [DeviceState]> {
    static DEVICES: OnceLock<Vec<DeviceState>> = OnceLock::new();
    let devices = cached(&DEVICES, || {
        crate::backend::install();
        // SAFETY: 0 is the only valid value of the flags.
        unsafe { driver::cuInit(0) }.map_err(|error| match error.status() {
            Some(driver::CUresult::CUDA_ERROR_NOT_INITIALIZED) => Error::from(error).explained(
                "the driver does not work in a process that was made by fork after the driver had started, and \
                 a compile or another library can start it; make processes with the spawn start method",
            ),
            Some(_) => {
                Error::from(error).explained(format_args!("no GPU can be used. {}", crate::backend::CPU_HINT))
            }
            None => error.into(),
        })?;
        // SAFETY: `fetch` passes a valid pointer.
        let count = fetch(|count| unsafe { driver::cuDeviceGetCount(count) })?;
        (0..count).map(DeviceState::new).collect()
    })?;
    Ok(devices)
}

/// Initialises the driver, for calls that need no particular device.
pub(crate) fn initialise() -> Result<()> {
    devices().map(drop)
}

/// The newest CUDA version that the driver supports, as `1000 * major + 10 * minor`.
pub fn driver_version() -> Result<i32> {
    initialise()?;
    // SAFETY: `fetch` passes a valid pointer.
    fetch(|version| unsafe { driver::cuDriverGetVersion(version) })
}

impl DeviceState {
    fn new(ordinal: i32) -> Result<Self> {
        Ok(Self {
            ordinal: ordinal as usize,
            // SAFETY: `fetch` passes a valid pointer.
            raw: fetch(|raw| unsafe { driver::cuDeviceGet(raw, ordinal) })?,
            attributes: [const { AtomicI64::new(UNCACHED) }; 256],
            name: OnceLock::new(),
            uuid: OnceLock::new(),
            priorities: OnceLock::new(),
            primary: OnceLock::new(),
        })
    }
}

fn read_text(read: impl FnOnce(*mut c_char, i32) -> Result<(), driver::Error>) -> Result<String> {
    let mut text = [0u8; 256];
    read(text.as_mut_ptr().cast(), text.len() as i32 - 1)?;
    Ok(crate::text::from_c(&text))
}

impl Device {
    /// The device with this ordinal.
    #[inline]
    pub fn new(ordinal: usize) -> Result<Self> {
        let devices = devices()?;
        devices.get(ordinal).map(Self).ok_or_else(|| {
            Error::invalid(format!("device_id must be within [0, {}), got {ordinal}", devices.len()))
        })
    }

    /// Every visible device.
    pub fn all() -> Result<impl ExactSizeIterator<Item = Self>> {
        Ok(devices()?.iter().map(Self))
    }

    /// The device of this thread's current context, if it has one.
    #[inline]
    pub fn current() -> Result<Option<Self>> {
        let devices = devices()?;
        let mut raw = 0;
        // SAFETY: `raw` is a valid place for the result.
        match unsafe { driver::cuCtxGetDevice(&mut raw) } {
            Ok(()) => Ok(devices.iter().find(|device| device.raw == raw).map(Self)),
            Err(error) if error.status() == Some(CUresult::CUDA_ERROR_INVALID_CONTEXT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The current device, or device 0 on a thread that has none.
    #[inline]
    #[doc(hidden)]
    pub fn current_or_first() -> Result<Self> {
        Self::current()?.map_or_else(|| Self::new(0), Ok)
    }

    /// The visible device with this [`uuid`](Self::uuid). Ordinals differ between processes; UUIDs do not.
    pub fn from_uuid(uuid: &str) -> Result<Self> {
        for device in Self::all()? {
            if device.uuid()? == uuid {
                return Ok(device);
            }
        }
        Err(Error::state(format!("no device with UUID {uuid} is visible to this process")))
    }

    /// The device's position among the visible ones.
    #[inline]
    pub fn ordinal(self) -> usize {
        self.0.ordinal
    }

    /// The driver's handle.
    pub fn raw(self) -> CUdevice {
        self.0.raw
    }

    /// The product name.
    pub fn name(self) -> Result<&'static str> {
        // SAFETY: `read_text` passes a buffer of at least `length` bytes.
        let read = || read_text(|text, length| unsafe { driver::cuDeviceGetName(text, length, self.raw()) });
        Ok(cached(&self.0.name, read)?)
    }

    /// The unique identifier, in the usual form of 36 characters.
    pub fn uuid(self) -> Result<&'static str> {
        let read = || {
            // SAFETY: `fetch` passes a valid pointer.
            let uuid: CUuuid = fetch(|uuid| unsafe { driver::cuDeviceGetUuid(uuid, self.raw()) })?;
            let hex = format!("{:032x}", u128::from_be_bytes(bytemuck::cast(uuid.bytes)));
            Ok([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
        };
        Ok(cached(&self.0.uuid, read)?)
    }

    /// The PCI address, as `domain:bus:device.function`.
    pub fn pci_bus_id(self) -> Result<String> {
        // SAFETY: `read_text` passes a buffer of at least `length` bytes.
        read_text(|text, length| unsafe { driver::cuDeviceGetPCIBusId(text, length, self.raw()) })
    }

    /// How many bytes of the device's memory no process has taken. This creates the primary context.
    pub fn free_memory(self) -> Result<usize> {
        let _scope = self.primary_context()?.enter()?;
        let mut total = 0;
        // SAFETY: both pointers are valid.
        crate::context::outside_capture(|| fetch(|free| unsafe { driver::cuMemGetInfo(free, &mut total) }))
    }

    /// The size of the device's memory, in bytes.
    pub fn total_memory(self) -> Result<usize> {
        // SAFETY: `fetch` passes a valid pointer.
        fetch(|bytes| unsafe { driver::cuDeviceTotalMem(bytes, self.raw()) })
    }

    /// The version of the device's instruction set.
    pub fn compute_capability(self) -> Result<ComputeCapability> {
        let properties = self.properties();
        Ok(ComputeCapability {
            major: properties.compute_capability_major()? as u32,
            minor: properties.compute_capability_minor()? as u32,
        })
    }

    /// The device's limits and features, by name.
    pub fn properties(self) -> Properties {
        Properties(self)
    }

    /// Any attribute. Those that cannot change are asked of the driver once.
    pub fn attribute(self, attribute: CUdevice_attribute) -> Result<i32> {
        let slot = self.0.attributes.get(attribute.0 as usize);
        let known = slot.map_or(UNCACHED, |slot| slot.load(Ordering::Relaxed));
        if known != UNCACHED {
            return Ok(known as i32);
        }
        // SAFETY: `fetch` passes a valid pointer.
        let value = fetch(|value| unsafe { driver::cuDeviceGetAttribute(value, attribute, self.raw()) })?;
        if let Some(slot) = slot.filter(|_| !properties::CHANGEABLE.contains(&attribute)) {
            slot.store(value.into(), Ordering::Relaxed);
        }
        Ok(value)
    }

    /// Whether kernels on this device can be given access to `peer`'s memory.
    pub fn can_access_peer(self, peer: Self) -> Result<bool> {
        // SAFETY: `fetch` passes a valid pointer.
        let ask = || fetch(|can| unsafe { driver::cuDeviceCanAccessPeer(can, self.raw(), peer.raw()) });
        Ok(self == peer || ask()? != 0)
    }

    /// The context that this device's users share, the CUDA runtime included. It is created on first
    /// use and kept until the process ends.
    #[inline]
    pub fn primary_context(self) -> Result<&'static Context> {
        cached(&self.0.primary, || Context::retain_primary(self))
    }

    /// The primary context, if [`primary_context`](Self::primary_context) would return at once.
    #[inline]
    #[doc(hidden)]
    pub fn primary_context_if_created(self) -> Option<&'static Context> {
        self.0.primary.get()
    }

    /// Makes the primary context current on this thread. Only the default streams and other libraries
    /// need that: everything else here knows its own context.
    #[inline]
    pub fn set_current(self) -> Result<()> {
        self.primary_context()?.set_current()
    }

    /// Waits for all work in the primary context.
    pub fn sync(self) -> Result<()> {
        self.primary_context()?.sync()
    }

    /// Refuses a stream or launch priority that the device lacks. The driver would clamp it in silence.
    #[doc(hidden)]
    pub fn check_priority(self, priority: i32) -> Result<()> {
        if priority == 0 {
            return Ok(());
        }
        let range = cached(&self.0.priorities, || {
            let _scope = self.primary_context()?.enter()?;
            let (mut least, mut greatest) = (0, 0);
            // SAFETY: both pointers are valid.
            unsafe { driver::cuCtxGetStreamPriorityRange(&mut least, &mut greatest) }?;
            Ok(greatest..=least)
        })?;
        if range.contains(&priority) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "priority={priority} is out of range [{}, {}]",
            range.start(),
            range.end()
        )))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl std::hash::Hash for Device {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.ordinal.hash(state);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Device({})", self.0.ordinal)
    }
}
