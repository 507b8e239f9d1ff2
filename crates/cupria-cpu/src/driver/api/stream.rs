//! Streams and host functions.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use cupria_sys::driver::{
    CUcontext, CUhostFn, CUstream, CUstream_flags, CUstreamCaptureMode, CUstreamCaptureStatus,
};

use crate::driver::attributes::GREATEST_PRIORITY;
use crate::driver::call::{IN_HOST_FUNCTION, Out, Result, ensure, entry_points, fail};
use crate::driver::context::{Context, Stream};
use crate::driver::handles::{self, Handle};

const NON_BLOCKING: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING.0;

fn create_stream(flags: u32, priority: i32) -> Result<CUstream> {
    ensure!(flags & !NON_BLOCKING == 0, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not a stream's flags");
    let context = Context::usable()?;
    let parent = context.handle;
    Ok(CUstream(handles::insert(
        Arc::new(Stream::new(context, flags == 0, priority.clamp(GREATEST_PRIORITY, 0))),
        parent,
    )))
}

entry_points! {
    Work fn cuStreamCreate(stream: Out<CUstream>, flags: u32) {
        stream.make(|| create_stream(flags, 0))
    }

    Work fn cuStreamCreateWithPriority(stream: Out<CUstream>, flags: u32, priority: i32) {
        stream.make(|| create_stream(flags, priority))
    }

    Undo fn cuStreamDestroy(stream: CUstream) {
        handles::remove::<Stream>(stream.0).map(drop)
    }

    Work fn cuStreamGetCtx(stream: CUstream, context: Out<CUcontext>) {
        context.set(CUcontext(Stream::find(stream)?.context.handle as Handle))
    }

    Work fn cuStreamGetFlags(stream: CUstream, flags: Out<u32>) {
        flags.set(if Stream::find(stream)?.is_blocking { 0 } else { NON_BLOCKING })
    }

    Work fn cuStreamGetPriority(stream: CUstream, priority: Out<i32>) {
        priority.set(Stream::find(stream)?.priority)
    }

    Work fn cuStreamIsCapturing(stream: CUstream, status: Out<CUstreamCaptureStatus>) {
        Stream::find(stream)?;
        status.set(CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    Undo fn cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode) {
        thread_local! {
            static MODE: Cell<CUstreamCaptureMode> = const { Cell::new(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL) };
        }
        // SAFETY: it is null or valid.
        let mode = unsafe { mode.as_mut() }.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the mode is null"))?;
        *mode = MODE.replace(*mode);
        Ok(())
    }

    Work fn cuStreamQuery(stream: CUstream) {
        let stream = Stream::find(stream)?;
        stream.context.query(&stream.ends())
    }

    Work fn cuStreamSynchronize(stream: CUstream) {
        Stream::find(stream)?.sync()
    }

    Work fn cuLaunchHostFunc(stream: CUstream, function: CUhostFn, data: *mut c_void) {
        let (function, data) = (function.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the function is null"))?, data as usize);
        let call = move |_: &Context| {
            IN_HOST_FUNCTION.set(true);
            // SAFETY: the caller gave this function for this data.
            unsafe { function(data as *mut c_void) };
            IN_HOST_FUNCTION.set(false);
        };
        Stream::usable(stream)?.run(call).map(drop)
    }
}
