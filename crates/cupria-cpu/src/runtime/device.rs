//! Devices, their settings and their peers, and versions.

use std::ffi::{c_char, c_void};

use cupria_sys::driver::{CUcontext, CUdriverProcAddressQueryResult};
use cupria_sys::runtime::{
    CUDART_VERSION, cudaDeviceMapHost, cudaDriverEntryPointQueryResult, cudaInitDeviceFlagsAreValid,
    cudaSharedMemConfig,
};

use super::call::{forwarded, functions, refuse};
use super::{context, registry};
use crate::driver::api;
use crate::driver::call::{Out, Result, checked, ensure};
use crate::driver::device::context::Context;
use crate::driver::device::settings;
use crate::driver::handles::Handle;
use crate::driver::memory::location::ordinal;

pub fn primary_handle(device: i32) -> Result<CUcontext> {
    Ok(CUcontext(context::primary(device)?.handle as Handle))
}

/// Host memory is always mapped, so that flag means nothing.
fn set_flags(device: i32, flags: u32) -> Result {
    // SAFETY: it takes no pointer.
    checked(unsafe { api::context::cuDevicePrimaryCtxSetFlags(device, flags & !cudaDeviceMapHost) })
}

/// # Safety
/// The pointers must be null or valid.
pub unsafe fn entry_point(
    name: *const c_char,
    address: *mut *mut c_void,
    version: i32,
    flags: u64,
    status: *mut cudaDriverEntryPointQueryResult,
) -> Result {
    let status = status.cast::<CUdriverProcAddressQueryResult>();
    // SAFETY: the driver requires what the contract gives, and its statuses have the runtime's numbers.
    checked(unsafe { api::device::cuGetProcAddress(name, address, version, flags, status) })
}

pub fn reset() -> Result {
    let device = context::device()?;
    // SAFETY: it takes no pointer.
    checked(unsafe { api::context::cuDevicePrimaryCtxReset(device) })?;
    registry::renew_managed_variables(device)
}

forwarded! {
    Driver cudaGetDeviceCount(count) => device::cuDeviceGetCount(count);
    Driver cudaDriverGetVersion(version) => device::cuDriverGetVersion(version);
    Driver cudaDeviceGetAttribute(value, attribute, device) => device::cuDeviceGetAttribute(value, attribute, device);
    Driver cudaDeviceGetByPCIBusId(device, id) => device::cuDeviceGetByPCIBusId(device, id);
    Driver cudaDeviceGetPCIBusId(id, room, device) => device::cuDeviceGetPCIBusId(id, room, device);
    Driver cudaDeviceCanAccessPeer(can, device, peer) => device::cuDeviceCanAccessPeer(can, device, peer);
    Driver cudaDeviceGetP2PAttribute(value, attribute, device, peer) => device::cuDeviceGetP2PAttribute(value, attribute, device, peer);
    Context cudaDeviceSynchronize() => context::cuCtxSynchronize();
    Context cudaDeviceGetLimit(value, limit) => context_settings::cuCtxGetLimit(value, limit);
    Context cudaDeviceSetLimit(limit, value) => context_settings::cuCtxSetLimit(limit, value);
    Context cudaDeviceGetCacheConfig(split) => context_settings::cuCtxGetCacheConfig(split);
    Context cudaDeviceSetCacheConfig(split) => context_settings::cuCtxSetCacheConfig(split);
    Context cudaDeviceGetStreamPriorityRange(least, greatest) => context::cuCtxGetStreamPriorityRange(least, greatest);
    Context cudaProfilerStart() => device::cuProfilerStart();
    Context cudaProfilerStop() => device::cuProfilerStop();
}

functions! {
    FUNCTIONS: declared;

    Driver fn cudaRuntimeGetVersion(version: Out<i32>) {
        version.set(CUDART_VERSION as i32)
    }

    Driver fn cudaGetDevice(device: Out<i32>) {
        device.set(context::device()?)
    }

    Driver fn cudaSetDevice(device: i32) {
        context::set_device(device).map(drop)
    }

    Driver fn cudaInitDevice(device: i32, device_flags: u32, flags: u32) {
        if flags & cudaInitDeviceFlagsAreValid != 0 {
            set_flags(device, device_flags)?;
        }
        context::primary(device).map(drop)
    }

    Driver fn cudaSetDeviceFlags(flags: u32) {
        set_flags(context::device()?, flags)
    }

    Driver fn cudaGetDeviceFlags(flags: Out<u32>) {
        let mut found = 0;
        match Context::current() {
            Ok(context) => found = context.preferences.lock().flags,
            // SAFETY: both results have a place.
            Err(_) => checked(unsafe { api::context::cuDevicePrimaryCtxGetState(context::device()?, &mut found, &mut 0) })?,
        }
        flags.set(found | cudaDeviceMapHost)
    }

    Driver fn cudaDeviceReset() {
        reset()
    }

    Context fn cudaDeviceEnablePeerAccess(peer: i32, flags: u32) {
        // SAFETY: it takes no pointer.
        checked(unsafe { api::context::cuCtxEnablePeerAccess(primary_handle(peer)?, flags) })
    }

    Context fn cudaDeviceDisablePeerAccess(peer: i32) {
        if ordinal(peer)? == Context::current()?.device {
            return Err(refuse!(cudaErrorPeerAccessNotEnabled, "a device is not its own peer"));
        }
        // SAFETY: it takes no pointer.
        checked(unsafe { api::context::cuCtxDisablePeerAccess(primary_handle(peer)?) })
    }

    // Banks have had a fixed size since compute capability 5.0, where these two have no effect.
    Context fn cudaDeviceSetSharedMemConfig(banks: cudaSharedMemConfig) {
        ensure!(banks.name().is_some(), CUDA_ERROR_INVALID_VALUE, "{banks:?} is not a size of bank");
        Ok(())
    }

    Context fn cudaDeviceGetSharedMemConfig(banks: Out<cudaSharedMemConfig>) {
        banks.set(cudaSharedMemConfig::cudaSharedMemBankSizeFourByte)
    }

    Driver fn cudaGetDriverEntryPoint(name: *const c_char, address: *mut *mut c_void, flags: u64, status: *mut cudaDriverEntryPointQueryResult) {
        // SAFETY: the runtime's API requires pointers that are null or valid.
        unsafe { entry_point(name, address, settings::get()?.driver_version, flags, status) }
    }

    Driver fn cudaGetDriverEntryPointByVersion(
        name: *const c_char, address: *mut *mut c_void, version: u32, flags: u64, status: *mut cudaDriverEntryPointQueryResult,
    ) {
        // SAFETY: the runtime's API requires pointers that are null or valid.
        unsafe { entry_point(name, address, version.try_into().unwrap_or(i32::MAX), flags, status) }
    }
}
