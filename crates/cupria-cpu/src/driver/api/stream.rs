//! Streams, events and host functions.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use cupria_sys::driver::{
    CUcontext, CUevent, CUevent_flags, CUhostFn, CUstream, CUstream_flags, CUstreamCaptureMode,
    CUstreamCaptureStatus,
};

use crate::driver::attributes::GREATEST_PRIORITY;
use crate::driver::call::{IN_HOST_FUNCTION, Out, Result, ensure, entry_points, fail};
use crate::driver::context::{Context, Stream};
use crate::driver::handles::{self, Handle, Object};
use crate::driver::lock;
use crate::driver::queue::Point;

const NON_BLOCKING: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING.0;

struct Event {
    context: Arc<Context>,
    keeps_time: bool,
    latest: Mutex<Option<Record>>,
}

#[derive(Clone)]
struct Record {
    point: Point,
    time: Arc<OnceLock<Instant>>,
}

impl Object for Event {
    const NAME: &'static str = "event";
    const COUNTED_AS: Option<&'static str> = Some("events");
}

impl Event {
    fn point(&self) -> Option<Point> {
        lock(&self.latest).as_ref().map(|record| record.point.clone())
    }

    fn time(handle: CUevent) -> Result<Instant> {
        let event = handles::get::<Self>(handle.0)?;
        event.context.check()?;
        let record = lock(&event.latest).clone().filter(|_| event.keeps_time);
        let record = record.ok_or_else(|| {
            fail!(CUDA_ERROR_INVALID_HANDLE, "the event has no time, or was never recorded")
        })?;
        record
            .time
            .get()
            .copied()
            .ok_or_else(|| fail!(CUDA_ERROR_NOT_READY, "the event has not been reached"))
    }
}

fn create_stream(flags: u32, priority: i32) -> Result<CUstream> {
    ensure!(flags & !NON_BLOCKING == 0, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not a stream's flags");
    let context = Context::usable()?;
    let parent = context.handle;
    Ok(CUstream(handles::insert(
        Arc::new(Stream::new(context, flags == 0, priority.clamp(GREATEST_PRIORITY, 0))),
        parent,
    )))
}

/// A caller that is told of a fault may free what the work uses, so the work is given time to stop.
fn query(points: &[Point], context: &Context) -> Result {
    let is_ready = points.iter().all(Point::is_reached);
    context.check().or_else(|fault| points.iter().try_for_each(Point::wait).and(Err(fault)))?;
    ensure!(is_ready, CUDA_ERROR_NOT_READY, "the work has not finished");
    Ok(())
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
        query(&stream.ends(), &stream.context)
    }

    Work fn cuStreamSynchronize(stream: CUstream) {
        Stream::find(stream)?.sync()
    }

    Work fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0 outside a capture");
        Stream::usable(stream)?.mark(handles::get::<Event>(event.0)?.point(), || {}).map(drop)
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

    Work fn cuEventCreate(event: Out<CUevent>, flags: u32) {
        let has = |flag: CUevent_flags| flags & flag.0 != 0;
        let keeps_time = !has(CUevent_flags::CU_EVENT_DISABLE_TIMING);
        let is_valid = flags < 8 && !(keeps_time && has(CUevent_flags::CU_EVENT_INTERPROCESS));
        ensure!(is_valid, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not an event's flags");
        let context = Context::usable()?;
        let parent = context.handle;
        event.make(|| Ok(CUevent(handles::insert(Arc::new(Event { context, keeps_time, latest: Mutex::default() }), parent))))
    }

    Undo fn cuEventDestroy(event: CUevent) {
        handles::remove::<Event>(event.0).map(drop)
    }

    Work fn cuEventRecord(event: CUevent, stream: CUstream) {
        let (event, stream) = (handles::get::<Event>(event.0)?, Stream::usable(stream)?);
        ensure!(event.context.id == stream.context.id, CUDA_ERROR_INVALID_HANDLE, "the event and the stream are of different contexts");
        let time = Arc::new(OnceLock::new());
        let stamp = time.clone();
        let point = stream.mark(None, move || _ = stamp.set(Instant::now()))?;
        *lock(&event.latest) = Some(Record { point, time });
        Ok(())
    }

    Work fn cuEventQuery(event: CUevent) {
        let event = handles::get::<Event>(event.0)?;
        query(event.point().as_slice(), &event.context)
    }

    Work fn cuEventSynchronize(event: CUevent) {
        let event = handles::get::<Event>(event.0)?;
        event.point().iter().try_for_each(Point::wait)?;
        event.context.check()
    }

    Work fn cuEventElapsedTime_v1(milliseconds: Out<f32>, start: CUevent, end: CUevent) {
        milliseconds.set(elapsed(start, end)?)
    }

    Work fn cuEventElapsedTime(milliseconds: Out<f32>, start: CUevent, end: CUevent) {
        milliseconds.set(elapsed(start, end)?)
    }
}

fn elapsed(start: CUevent, end: CUevent) -> Result<f32> {
    let (start, end) = (Event::time(start)?, Event::time(end)?);
    Ok(1000.0
        * (end.saturating_duration_since(start).as_secs_f32()
            - start.saturating_duration_since(end).as_secs_f32()))
}
