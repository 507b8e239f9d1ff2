//! Events.

use std::ffi::c_char;
use std::sync::Arc;

use cupria_sys::driver::{CUevent, CUipcEventHandle, CUstream};

use crate::driver::call::{Out, Result, ensure, entry_points};
use crate::driver::device::context::Stream;
use crate::driver::graph::action::Action;
use crate::driver::graph::capture;
use crate::driver::handles;
use crate::driver::work::event::Event;

fn insert(event: Event) -> CUevent {
    let parent = event.context.primary_or_self().handle;
    CUevent(handles::insert(Arc::new(event), parent))
}

fn find(event: CUevent) -> Result<Arc<Event>> {
    handles::get(event.0)
}

fn elapsed(start: CUevent, end: CUevent) -> Result<f32> {
    let start = find(start)?.time()?;
    let end = find(end)?.time()?;
    Ok(1000.0
        * (end.saturating_duration_since(start).as_secs_f32()
            - start.saturating_duration_since(end).as_secs_f32()))
}

/// For a record or a wait that has flags.
fn capture_as_node(stream: &Stream, flags: u32, action: Action) -> Result {
    ensure!(flags == 1, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not flags of a record or a wait");
    let is_captured = capture::add(stream, || Ok(action))?;
    ensure!(is_captured, CUDA_ERROR_ILLEGAL_STATE, "only a capture can make a node of a record or a wait");
    Ok(())
}

entry_points! {
    Work fn cuEventCreate(event: Out<CUevent>, flags: u32) {
        event.make(|| Event::new(flags).map(insert))
    }

    Undo fn cuEventDestroy(event: CUevent) {
        handles::remove::<Event>(event.0).map(drop)
    }

    Work fn cuEventRecord(event: CUevent, stream: CUstream) {
        find(event)?.record(&Stream::usable(stream)?)
    }

    Work fn cuEventRecordWithFlags(event: CUevent, stream: CUstream, flags: u32) {
        let found = find(event)?;
        let stream = Stream::usable(stream)?;
        if flags == 0 {
            return found.record(&stream);
        }
        capture_as_node(&stream, flags, Action::Record(event.0.addr(), found))
    }

    Work fn cuEventQuery(event: CUevent) {
        find(event)?.query()
    }

    Work fn cuEventSynchronize(event: CUevent) {
        find(event)?.sync()
    }

    Work fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32) {
        let stream = Stream::usable(stream)?;
        let found = find(event)?;
        if flags == 0 {
            return found.precede(&stream);
        }
        capture_as_node(&stream, flags, Action::Wait(event.0.addr(), found))
    }

    Work fn cuEventElapsedTime_v1(milliseconds: Out<f32>, start: CUevent, end: CUevent) {
        milliseconds.set(elapsed(start, end)?)
    }

    Work fn cuEventElapsedTime(milliseconds: Out<f32>, start: CUevent, end: CUevent) {
        milliseconds.set(elapsed(start, end)?)
    }

    Work fn cuIpcGetEventHandle(handle: Out<CUipcEventHandle>, event: CUevent) {
        handle.make(|| Ok(CUipcEventHandle { reserved: find(event)?.export()?.map(|byte| byte as c_char) }))
    }

    Work fn cuIpcOpenEventHandle(event: Out<CUevent>, handle: CUipcEventHandle) {
        event.make(|| Event::import(&handle.reserved.map(|byte| byte.to_ne_bytes()[0])).map(insert))
    }
}
