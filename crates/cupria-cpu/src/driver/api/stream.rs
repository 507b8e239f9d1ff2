//! Streams and host functions.

use std::ffi::c_void;
use std::sync::Arc;

use cupria_sys::driver::{CUcontext, CUhostFn, CUresult, CUstream, CUstream_flags, CUstreamCallback};

use crate::driver::attributes::GREATEST_PRIORITY;
use crate::driver::call::{Out, Result, ensure, entry_points, fail};
use crate::driver::context::{Context, Stream};
use crate::driver::graph::action::Action;
use crate::driver::graph::capture;
use crate::driver::handles::{self, Handle};
use crate::driver::host_call::{HostCall, as_host_function};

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
        let stream = handles::remove::<Stream>(stream.0)?;
        capture::abandon(|origin| origin.is(&stream));
        Ok(())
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
        let (call, stream) = (HostCall::new(function, data)?, Stream::usable(stream)?);
        if capture::add(&stream, || Ok(Action::Host(call)))? {
            return Ok(());
        }
        stream.run(move |_| call.run()).map(drop)
    }

    Work fn cuStreamAddCallback(stream: CUstream, callback: CUstreamCallback, data: *mut c_void, flags: u32) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        let callback = callback.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the callback is null"))?;
        let (handle, data, stream) = (stream.0 as usize, data as usize, Stream::usable(stream)?);
        let context = stream.context.clone();
        let call = move || {
            let status = context.check().map_or_else(|fault| fault.status, |()| CUresult::CUDA_SUCCESS);
            // SAFETY: the caller gave this function for this data.
            as_host_function(|| unsafe { callback(CUstream(handle as _), status, data as _) });
        };
        stream.submit(None, false, Box::new(call)).map(drop)
    }
}
