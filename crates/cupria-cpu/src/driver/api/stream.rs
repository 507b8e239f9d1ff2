//! Streams and host functions.

use std::ffi::c_void;
use std::sync::Arc;

use cupria_sys::driver::{
    CUcontext, CUdevice, CUdeviceptr, CUgreenCtx, CUhostFn, CUlaunchAttributeID, CUlaunchAttributeValue,
    CUresult, CUstream, CUstream_flags, CUstreamCallback,
};

use crate::driver::call::{In, Out, Result, ensure, entry_points, fail};
use crate::driver::device::context::{Context, Stream};
use crate::driver::graph::action::Action;
use crate::driver::graph::capture;
use crate::driver::handles::{self, Handle};
use crate::driver::memory::address_space;
use crate::driver::work::host_call::{HostCall, as_host_function};

pub const NON_BLOCKING: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING.0;

pub fn create_stream(context: Arc<Context>, flags: u32, priority: i32, is_green: bool) -> Result<CUstream> {
    ensure!(flags & !NON_BLOCKING == 0, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not a stream's flags");
    context.check()?;
    let mut stream = Stream::new(context, flags == 0);
    stream.is_green = is_green;
    stream.preferences().set_priority(priority);
    Ok(stream.register())
}

/// A GPU's driver takes some questions for work that cannot be captured.
fn not_capturing(handle: CUstream) -> Result<Stream> {
    let stream = Stream::find(handle)?;
    if !stream.is_legacy() {
        capture::refuse(&stream, "this question about a stream")?;
    }
    Ok(stream)
}

entry_points! {
    Work fn cuStreamCreate(stream: Out<CUstream>, flags: u32) {
        stream.make(|| create_stream(Context::current()?, flags, 0, false))
    }

    Work fn cuStreamCreateWithPriority(stream: Out<CUstream>, flags: u32, priority: i32) {
        stream.make(|| create_stream(Context::current()?, flags, priority, false))
    }

    Undo fn cuStreamDestroy(stream: CUstream) {
        let stream = handles::remove::<Stream>(stream.0)?;
        capture::abandon(|origin| origin.is(&stream));
        Ok(())
    }

    Work fn cuStreamGetCtx(stream: CUstream, context: Out<CUcontext>) {
        let stream = Stream::find(stream)?;
        let is_refused = stream.is_green && crate::driver::device::settings::get()?.driver_version < 13000;
        ensure!(!is_refused, CUDA_ERROR_NOT_SUPPORTED, "before CUDA 13, a green context's stream needs cuStreamGetCtx_v2");
        context.set(CUcontext(stream.context.handle as Handle))
    }

    Work fn cuStreamGetFlags(stream: CUstream, flags: Out<u32>) {
        flags.set(if not_capturing(stream)?.is_blocking { 0 } else { NON_BLOCKING })
    }

    Work fn cuStreamGetPriority(stream: CUstream, priority: Out<i32>) {
        priority.set(Stream::find(stream)?.preferences().priority)
    }

    Work fn cuStreamGetCtx_v2(stream: CUstream, context: Out<CUcontext>, green: Out<CUgreenCtx>) {
        let own = Stream::find(stream)?.context;
        context.set_if_wanted(CUcontext(own.primary_or_self().handle as Handle));
        green.set_if_wanted(own.green_handle());
        Ok(())
    }

    Work fn cuStreamGetDevice(stream: CUstream, device: Out<CUdevice>) {
        device.set(not_capturing(stream)?.context.device as CUdevice)
    }

    Work fn cuStreamGetId(stream: CUstream, id: Out<u64>) {
        id.set(not_capturing(stream)?.id())
    }

    Work fn cuStreamGetAttribute(stream: CUstream, id: CUlaunchAttributeID, value: Out<CUlaunchAttributeValue>) {
        value.set(Stream::find(stream)?.preferences().attribute(id)?)
    }

    Work fn cuStreamSetAttribute(stream: CUstream, id: CUlaunchAttributeID, value: In<CUlaunchAttributeValue>) {
        // SAFETY: the caller gives the value that the id names.
        unsafe { Stream::find(stream)?.preferences().set_attribute(id, value.get()?) }
    }

    Work fn cuStreamCopyAttributes(to: CUstream, from: CUstream) {
        let to = Stream::find(to)?;
        let from = Stream::find(from)?;
        ensure!(to.context.id == from.context.id, CUDA_ERROR_INVALID_VALUE, "the streams are of different contexts");
        let preferences = *from.preferences();
        *to.preferences() = preferences;
        Ok(())
    }

    // The host and all streams may use managed memory at once on this device, so an attachment is only a hint.
    Work fn cuStreamAttachMemAsync(stream: CUstream, address: CUdeviceptr, size: usize, flags: u32) {
        const SINGLE: u32 = 4;
        let stream = Stream::uncaptured(stream)?;
        ensure!(matches!(flags, 1 | 2 | SINGLE), CUDA_ERROR_INVALID_VALUE, "{flags:#x} is not a way to attach memory");
        ensure!(flags != SINGLE || !stream.is_legacy(), CUDA_ERROR_INVALID_VALUE, "memory cannot be attached to the legacy stream alone");
        let found = address_space::find(address).filter(|found| found.is_managed() && found.region.start == address);
        let is_whole = found.is_some_and(|found| size == 0 || size == found.size());
        ensure!(is_whole, CUDA_ERROR_INVALID_VALUE, "only a whole managed allocation can be attached");
        Ok(())
    }

    Work fn cuStreamQuery(stream: CUstream) {
        let stream = Stream::find(stream)?;
        capture::refuse(&stream, "a query of a stream")?;
        capture::refuse_unless_relaxed("a query of a stream")?;
        stream.context.query(&stream.ends())
    }

    Work fn cuStreamSynchronize(stream: CUstream) {
        Stream::find(stream)?.sync()
    }

    Work fn cuLaunchHostFunc(stream: CUstream, function: CUhostFn, data: *mut c_void) {
        let call = HostCall::new(function, data)?;
        let stream = Stream::usable(stream)?;
        if capture::add(&stream, || Ok(Action::Host(call)))? {
            return Ok(());
        }
        stream.run(move |_| call.run()).map(drop)
    }

    Work fn cuStreamAddCallback(stream: CUstream, callback: CUstreamCallback, data: *mut c_void, flags: u32) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        let callback = callback.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the callback is null"))?;
        let handle = stream.0 as usize;
        let data = data as usize;
        let stream = Stream::usable(stream)?;
        let context = stream.context.clone();
        let call = move || {
            let status = context.check().map_or_else(|fault| fault.status, |()| CUresult::CUDA_SUCCESS);
            // SAFETY: the caller gave this function for this data.
            as_host_function(|| unsafe { callback(CUstream(handle as _), status, data as _) });
        };
        stream.submit(None, false, Box::new(call)).map(drop)
    }
}
