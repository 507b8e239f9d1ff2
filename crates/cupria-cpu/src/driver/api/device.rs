//! Initialisation, error texts and devices.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;

use cupria_sys::driver::{
    CUdevice, CUdevice_P2PAttribute as Link, CUdevice_attribute, CUdriverProcAddress_flags,
    CUdriverProcAddressQueryResult as Search, CUresult, CUuuid, FUNCTIONS, entry,
};

use crate::driver::call::{self, In, Out, Result, ensure, entry_points, fail};
use crate::driver::device::context::{Context, NULL_IS_PER_THREAD};
use crate::driver::device::{attributes, settings};
use crate::driver::memory::location::ordinal;

/// # Safety
/// `buffer` must be null, or have room for `room` bytes.
unsafe fn write_text(text: &str, buffer: *mut c_char, room: i32) -> Result {
    ensure!(!buffer.is_null() && room > 0, CUDA_ERROR_INVALID_VALUE, "there is no room for the text");
    let length = text.len().min(room as usize - 1);
    // SAFETY: the contract gives `room` bytes, which hold the text and a NUL.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        buffer.add(length).write(0);
    }
    Ok(())
}

pub fn attribute_of(device: CUdevice, attribute: CUdevice_attribute) -> Result<i32> {
    attributes::value(attribute, ordinal(device)?, settings::get()?.capability)
        .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{attribute:?} is not an attribute"))
}

/// The domain, bus, device and function of `[domain:]bus:device.function` or `domain:bus:device`.
fn pci_address(text: &str) -> Option<[u32; 4]> {
    let numbers: Option<Vec<_>> =
        text.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok()).collect();
    match (&numbers?[..], text.contains('.')) {
        (&[domain, bus, device, function], true) => Some([domain, bus, device, function]),
        (&[bus, device, function], true) => Some([0, bus, device, function]),
        (&[domain, bus, device], false) => Some([domain, bus, device, 0]),
        _ => None,
    }
}

/// The function with the signature that `name` had in CUDA `version`.
fn search(name: &str, version: i32, is_per_thread: bool) -> Result<NonNull<c_void>, Search> {
    let signatures = || FUNCTIONS.iter().filter(|function| function.symbol.to_bytes() == name.as_bytes());
    let offered = |function: &cupria_sys::Function| {
        crate::DEVICE.driver_function(function.symbol, function.version, is_per_thread).ok().flatten()
    };
    match signatures().filter(|function| function.version <= version).max_by_key(|function| function.version)
    {
        Some(function) => offered(function).ok_or(Search::CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND),
        None if signatures().any(|function| offered(function).is_some()) => {
            Err(Search::CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT)
        }
        None => Err(Search::CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND),
    }
}

entry_points! {
    Early fn cuInit(flags: u32) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        call::initialise()
    }

    Early fn cuDriverGetVersion(version: Out<i32>) {
        version.set(settings::get()?.driver_version)
    }

    Work fn cuDeviceGetCount(count: Out<i32>) {
        count.set(settings::get()?.devices as i32)
    }

    Work fn cuDeviceGet(device: Out<CUdevice>, index: i32) {
        device.set(ordinal(index)? as CUdevice)
    }

    Work fn cuDeviceGetName(name: *mut c_char, room: i32, device: CUdevice) {
        ordinal(device)?;
        // SAFETY: the caller says how much room there is.
        unsafe { write_text("cupria CPU device", name, room) }
    }

    Work fn cuDeviceGetPCIBusId(id: *mut c_char, room: i32, device: CUdevice) {
        let text = format!("0000:{:02X}:00.0", ordinal(device)?);
        // SAFETY: the caller says how much room there is.
        unsafe { write_text(&text, id, room) }
    }

    Work fn cuDeviceGetUuid(uuid: Out<CUuuid>, device: CUdevice) {
        let mut bytes = *b"cupria-cpu-dev-\0";
        bytes[15] = ordinal(device)? as u8;
        uuid.set(CUuuid { bytes: bytes.map(|byte| byte as c_char) })
    }

    Work fn cuDeviceTotalMem(bytes: Out<usize>, device: CUdevice) {
        ordinal(device)?;
        bytes.set(settings::get()?.memory)
    }

    Work fn cuDeviceGetAttribute(value: Out<i32>, attribute: CUdevice_attribute, device: CUdevice) {
        value.set(attribute_of(device, attribute)?)
    }

    Work fn cuDeviceCanAccessPeer(can: Out<i32>, device: CUdevice, peer: CUdevice) {
        can.set((ordinal(device)? != ordinal(peer)?).into())
    }

    Work fn cuDeviceGetP2PAttribute(value: Out<i32>, attribute: Link, device: CUdevice, peer: CUdevice) {
        ensure!(ordinal(device)? != ordinal(peer)?, CUDA_ERROR_INVALID_DEVICE, "a device is not its own peer");
        ensure!(attribute.name().is_some(), CUDA_ERROR_INVALID_VALUE, "{attribute:?} is not an attribute of a link");
        let offered = [Link::CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, Link::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED];
        value.set(offered.contains(&attribute).into())
    }

    Work fn cuDeviceComputeCapability(major: Out<i32>, minor: Out<i32>, device: CUdevice) {
        major.set(attribute_of(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?)?;
        minor.set(attribute_of(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
    }

    Work fn cuDeviceGetByPCIBusId(device: Out<CUdevice>, id: In<c_char>) {
        let id = id.text()?;
        match pci_address(&id) {
            Some([0, bus, 0, 0]) => device.set(ordinal(bus as CUdevice)? as CUdevice),
            Some(_) => Err(fail!(CUDA_ERROR_INVALID_DEVICE, "no device is at {id}")),
            None => Err(fail!(CUDA_ERROR_INVALID_VALUE, "{id:?} is not a PCI address")),
        }
    }

    Early fn cuGetProcAddress(name: In<c_char>, address: Out<*mut c_void>, version: i32, flags: u64, status: Out<Search>) {
        const PER_THREAD: u32 = CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM.0;
        ensure!(flags <= 2, CUDA_ERROR_INVALID_VALUE, "the flags can only choose a default stream");
        ensure!(version <= settings::get()?.driver_version, CUDA_ERROR_INVALID_VALUE, "version {version} is newer than the driver");
        let found = search(&name.text()?, version, flags == u64::from(PER_THREAD) || flags == 0 && NULL_IS_PER_THREAD.get());
        status.set_if_wanted(found.err().unwrap_or(Search::CU_GET_PROC_ADDRESS_SUCCESS));
        address.set(found.map_or(std::ptr::null_mut(), NonNull::as_ptr))
    }

    // These two only signal to a profiler, and none attaches to the CPU device.
    Work fn cuProfilerStart() {
        Context::current().map(drop)
    }

    Work fn cuProfilerStop() {
        Context::current().map(drop)
    }
}

/// It bypasses the common entry, so that asking about a failure is never itself made to fail.
unsafe extern "C" fn error_text<const IS_NAME: bool>(status: CUresult, text: *mut *const c_char) -> CUresult {
    let description = if IS_NAME { status.name().map(call::lasting) } else { call::describe(status) };
    // SAFETY: the driver's API requires a pointer that is null or valid.
    let Some(text) = (unsafe { text.as_mut() }) else { return CUresult::CUDA_ERROR_INVALID_VALUE };
    *text = description.map_or(std::ptr::null(), CStr::as_ptr);
    description.map_or(CUresult::CUDA_ERROR_INVALID_VALUE, |_| CUresult::CUDA_SUCCESS)
}

pub(super) fn resolve_error_texts(
    name: &CStr,
    version: i32,
    _is_per_thread: bool,
) -> Option<NonNull<c_void>> {
    entry::cuGetErrorString
        .provide(name, version, error_text::<false>)
        .or_else(|| entry::cuGetErrorName.provide(name, version, error_text::<true>))
}
