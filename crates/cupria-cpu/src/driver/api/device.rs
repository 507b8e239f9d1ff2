//! Initialisation, error texts and devices.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use cupria_sys::driver::{CUdevice, CUdevice_attribute, CUresult, CUuuid, entry};

use crate::driver::call::{self, IS_INITIALISED, Out, Result, ensure, entry_points, fail};
use crate::driver::location::ordinal;
use crate::driver::{attributes, settings};

/// # Safety
/// `buffer` must be null, or have room for `room` bytes.
unsafe fn write_text(text: &str, buffer: *mut c_char, room: i32) -> Result {
    ensure!(!buffer.is_null() && room > 0, CUDA_ERROR_INVALID_VALUE, "there is no room for the text");
    let length = text.len().min(room as usize - 1);
    // SAFETY: the caller vouches for the room, which holds the text and a NUL.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        buffer.add(length).write(0);
    }
    Ok(())
}

entry_points! {
    Early fn cuInit(flags: u32) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        IS_INITIALISED.store(true, Ordering::Release);
        Ok(())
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
        let known = attributes::value(attribute, ordinal(device)?);
        value.set(known.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{attribute:?} is not an attribute"))?)
    }

    Work fn cuDeviceCanAccessPeer(can: Out<i32>, device: CUdevice, peer: CUdevice) {
        can.set((ordinal(device)? != ordinal(peer)?).into())
    }
}

/// It bypasses the common entry, so that asking about a failure is never itself made to fail.
unsafe extern "C" fn error_string(status: CUresult, text: *mut *const c_char) -> CUresult {
    let description = call::describe(status);
    // SAFETY: the driver's API requires a pointer that is null or valid.
    let Some(text) = (unsafe { text.as_mut() }) else { return CUresult::CUDA_ERROR_INVALID_VALUE };
    *text = description.unwrap_or(std::ptr::null());
    description.map_or(CUresult::CUDA_ERROR_INVALID_VALUE, |_| CUresult::CUDA_SUCCESS)
}

pub(super) fn resolve_error_texts(name: &CStr, version: i32) -> Option<NonNull<c_void>> {
    entry::cuGetErrorString.provide(name, version, error_string)
}
