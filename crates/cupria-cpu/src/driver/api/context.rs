//! Contexts.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cupria_sys::driver::{CUcontext, CUctxCreateParams, CUdevice, CUevent};
use parking_lot::Mutex;

use crate::driver::call::{Out, Result, ensure, entry_points, fail};
use crate::driver::device::attributes::GREATEST_PRIORITY;
use crate::driver::device::context::{Context, ContextStack, PRIMARY_HANDLES, STACK, current_handle};
use crate::driver::device::preferences::context_flags;
use crate::driver::device::settings::MAX_DEVICES;
use crate::driver::handles::{self, Handle};
use crate::driver::memory::location::ordinal;

/// How often each device's primary context is retained, which a reset does not change.
static RETAINED: Mutex<[u64; MAX_DEVICES]> = Mutex::new([0; MAX_DEVICES]);
/// The flags that each device's primary context starts with.
static PRIMARY_FLAGS: Mutex<[u32; MAX_DEVICES]> = Mutex::new([0; MAX_DEVICES]);

pub fn active_primary(device: CUdevice) -> Result<Option<Arc<Context>>> {
    Ok(handles::get(PRIMARY_HANDLES[ordinal(device)?] as Handle).ok())
}

pub fn retain_primary(device: CUdevice) -> Result<Arc<Context>> {
    let device = ordinal(device)?;
    let handle = PRIMARY_HANDLES[device];
    let retained = &mut RETAINED.lock()[device];
    if handles::get::<Context>(handle as Handle).is_err() {
        Context::create(handle, device, PRIMARY_FLAGS.lock()[device]);
    }
    *retained += 1;
    handles::get(handle as Handle)
}

pub fn release_primary(device: CUdevice) -> Result {
    let left = {
        let retained = &mut RETAINED.lock()[ordinal(device)?];
        ensure!(*retained > 0, CUDA_ERROR_INVALID_CONTEXT, "the primary context is not retained");
        *retained -= 1;
        *retained
    };
    active_primary(device)?.filter(|_| left == 0).map_or(Ok(()), |primary| primary.destroy())
}

fn change_stack<T>(change: impl FnOnce(&mut ContextStack) -> T) -> T {
    STACK.with(|stack| change(&mut stack.borrow_mut()))
}

/// Replaces the top of the thread's stack, or with `None` takes it away.
pub fn set_current(handle: Option<usize>) {
    change_stack(|stack| {
        stack.pop();
        stack.extend(handle);
    });
}

/// A primary context can be made current after a reset, though nothing works in it until it is retained.
fn check_can_be_current(context: CUcontext) -> Result<usize> {
    if !PRIMARY_HANDLES.contains(&context.0.addr()) {
        Context::find(context.0)?;
    }
    Ok(context.0.addr())
}

fn create(device: CUdevice, flags: u32) -> Result<CUcontext> {
    let device = ordinal(device)?;
    let flags = context_flags(flags)?;
    let handle = handles::fresh();
    change_stack(|stack| stack.push(handle));
    Context::create(handle, device, flags);
    Ok(CUcontext(handle as Handle))
}

/// Sets whether the current context reaches `peer`'s memory, and returns whether it did before.
fn set_peer_access(peer: CUcontext, is_enabled: bool) -> Result<bool> {
    let context = Context::usable()?.into_primary_or_self();
    let peer = Context::find(peer.0)?;
    ensure!(
        context.device != peer.device,
        CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
        "a device is not its own peer"
    );
    let bit = 1 << peer.device;
    let before = match is_enabled {
        true => context.peers.fetch_or(bit, Ordering::Relaxed),
        false => context.peers.fetch_and(!bit, Ordering::Relaxed),
    };
    Ok(before & bit != 0)
}

entry_points! {
    Work fn cuDevicePrimaryCtxRetain(context: Out<CUcontext>, device: CUdevice) {
        context.make(|| Ok(CUcontext(retain_primary(device)?.handle as Handle)))
    }

    Undo fn cuDevicePrimaryCtxRelease(device: CUdevice) {
        release_primary(device)
    }

    Undo fn cuDevicePrimaryCtxReset(device: CUdevice) {
        active_primary(device)?.map_or(Ok(()), |primary| primary.destroy())
    }

    Work fn cuDevicePrimaryCtxGetState(device: CUdevice, flags: Out<u32>, is_active: Out<i32>) {
        let primary = active_primary(device)?;
        let at_start = PRIMARY_FLAGS.lock()[ordinal(device)?];
        is_active.set(primary.is_some().into())?;
        flags.set(primary.map_or(at_start, |primary| primary.preferences.lock().flags))
    }

    Work fn cuDevicePrimaryCtxSetFlags(device: CUdevice, flags: u32) {
        PRIMARY_FLAGS.lock()[ordinal(device)?] = context_flags(flags)?;
        if let Some(primary) = active_primary(device)? {
            primary.preferences.lock().flags = flags;
        }
        Ok(())
    }

    Work fn cuCtxCreate_v2(context: Out<CUcontext>, flags: u32, device: CUdevice) {
        context.make(|| create(device, flags))
    }

    Work fn cuCtxCreate(context: Out<CUcontext>, parameters: *mut CUctxCreateParams, flags: u32, device: CUdevice) {
        // SAFETY: it is null or valid.
        let is_plain = unsafe { parameters.as_ref() }.is_none_or(|given| given.numExecAffinityParams == 0 && given.cigParams.is_null());
        ensure!(is_plain, CUDA_ERROR_NOT_SUPPORTED, "the CPU device has only plain contexts");
        context.make(|| create(device, flags))
    }

    Undo fn cuCtxDestroy(context: CUcontext) {
        let is_primary = PRIMARY_HANDLES.contains(&context.0.addr());
        ensure!(!is_primary && !context.is_null(), CUDA_ERROR_INVALID_CONTEXT, "only a created context can be destroyed");
        let found = Context::find(context.0)?;
        ensure!(found.green_handle().is_null(), CUDA_ERROR_INVALID_CONTEXT, "a green context needs cuGreenCtxDestroy");
        found.destroy()?;
        if current_handle() == context.0.addr() {
            set_current(None);
        }
        Ok(())
    }

    Work fn cuCtxPushCurrent(context: CUcontext) {
        ensure!(!context.is_null(), CUDA_ERROR_INVALID_CONTEXT, "the context is null");
        let handle = check_can_be_current(context)?;
        change_stack(|stack| stack.push(handle));
        Ok(())
    }

    Undo fn cuCtxPopCurrent(context: Out<CUcontext>) {
        let popped = change_stack(ContextStack::pop).ok_or_else(|| fail!(CUDA_ERROR_INVALID_CONTEXT, "no context is current"))?;
        context.set_if_wanted(CUcontext(popped as Handle));
        Ok(())
    }

    Work fn cuCtxSetCurrent(context: CUcontext) {
        let handle = (!context.is_null()).then(|| check_can_be_current(context)).transpose()?;
        set_current(handle);
        Ok(())
    }

    Work fn cuCtxGetCurrent(context: Out<CUcontext>) {
        context.set(CUcontext(current_handle() as Handle))
    }

    Work fn cuCtxGetDevice(device: Out<CUdevice>) {
        device.set(Context::current()?.device as CUdevice)
    }

    Work fn cuCtxGetDevice_v2(device: Out<CUdevice>, context: CUcontext) {
        device.set(Context::find(context.0)?.device as CUdevice)
    }

    Work fn cuCtxGetApiVersion(context: CUcontext, version: Out<u32>) {
        Context::find(context.0)?;
        // Contexts have not changed their binary interface since CUDA 3.2.
        version.set(3020)
    }

    Work fn cuCtxGetId(context: CUcontext, id: Out<u64>) {
        id.set(Context::find(context.0)?.id)
    }

    Work fn cuCtxSynchronize() {
        Context::current()?.sync()
    }

    Work fn cuCtxSynchronize_v2(context: CUcontext) {
        Context::find(context.0)?.sync()
    }

    Work fn cuCtxRecordEvent(context: CUcontext, event: CUevent) {
        Context::find(context.0)?.record(&*handles::get(event.0)?)
    }

    Work fn cuCtxWaitEvent(context: CUcontext, event: CUevent) {
        Context::find(context.0)?.wait_for(&*handles::get(event.0)?)
    }

    Work fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        Context::current()?;
        least.set_if_wanted(0);
        greatest.set_if_wanted(GREATEST_PRIORITY);
        Ok(())
    }

    Work fn cuCtxEnablePeerAccess(peer: CUcontext, flags: u32) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        ensure!(!set_peer_access(peer, true)?, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is enabled already");
        Ok(())
    }

    Undo fn cuCtxDisablePeerAccess(peer: CUcontext) {
        ensure!(set_peer_access(peer, false)?, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access is not enabled");
        Ok(())
    }
}
