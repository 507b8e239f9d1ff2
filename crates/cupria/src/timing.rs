//! Timing work on the device, whichever stream it goes to.
//!
//! One run has these steps on the timer's stream.
//!
//! 1. A host function holds the stream until the run is enqueued, so that the device never waits for the host.
//! 2. A fill flushes the L2 cache, and all streams of the context are made to wait for an event after that.
//! 3. The work lies between two events.
//! 4. A last event follows the work on all streams. If it comes later than it does after work on the timer's stream, the
//!    work went to another. The time between the outer events then counts, less what passing between streams takes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::track::Capture;
use crate::{
    Buffer, Context, Error, Event, EventOptions, FillValue, Result, Stream, StreamOptions,
    SynchronousDeviceMemory,
};

/// Each run takes four events.
const MOST_REPEATS: usize = 100_000;
/// Work that takes longer than this to enqueue may be waiting for the device, which is then held no more.
const PATIENCE: Duration = Duration::from_millis(20);
/// The cache does not evict strictly the oldest line, so a flush writes several times its size.
const FLUSH_FACTOR: usize = 4;
const CALIBRATIONS: usize = 9;
const PROBE_BYTES: usize = 1 << 20;
/// Less than any kernel adds to the last event's delay, and more than that varies.
const LEAST_WORK_MS: f64 = 0.0015;

/// How long some work took on the device, in milliseconds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// The middle time.
    pub median_ms: f64,
    /// The distance between the quartiles: the width of the middle half of the times.
    pub spread_ms: f64,
    /// Each run's time, in the order of the runs.
    pub samples_ms: Vec<f64>,
}

impl Timing {
    fn of(samples_ms: impl IntoIterator<Item = f64>) -> Self {
        let samples_ms = Vec::from_iter(samples_ms);
        let mut sorted = samples_ms.clone();
        sorted.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let place = share * (sorted.len() - 1) as f64;
            let below = sorted[place.floor() as usize];
            let above = sorted[place.ceil() as usize];
            below + (above - below) * place.fract()
        };
        Self { median_ms: quantile(0.5), spread_ms: quantile(0.75) - quantile(0.25), samples_ms }
    }
}

/// Times work on all streams of a context. [`Stream::time`] is the short form.
///
/// ```
/// # let stream = cupria::Device::new(0)?.create_stream()?;
/// let mut data = stream.alloc::<f32>(1 << 16)?;
/// let with_warm_cache = cupria::Timer::new(&stream, false)?;
/// println!("{} ms", with_warm_cache.time(2, 9, || stream.fill(&mut data, 1.0))?.median_ms);
/// # Ok::<(), cupria::Error>(())
/// ```
pub struct Timer {
    stream: Stream,
    context: Context,
    /// Waits for all other streams.
    collector: Stream,
    /// Not from a pool, which would keep the memory from other libraries afterwards.
    flush: Option<Buffer>,
    /// How much longer the outer time is than the work, when that goes to the timer's stream.
    margin_ms: f64,
    /// The same when it goes to another.
    margin_elsewhere_ms: f64,
}

/// The time on the timer's stream, and on all streams.
struct Sample {
    own_ms: f64,
    outer_ms: f64,
}

fn median(samples: &[Sample], part: impl Fn(&Sample) -> f64) -> f64 {
    Timing::of(samples.iter().map(part)).median_ms
}

impl Timer {
    /// A timer for the context of `stream`. Work on that stream is timed most exactly.
    pub fn new(stream: &Stream, flushes_l2: bool) -> Result<Self> {
        let stream = stream.bind()?.into_owned();
        if stream.is_capturing()? || Capture::is_any_open() {
            return Err(Error::state("work cannot be timed while a stream is capturing a graph"));
        }
        let context = stream.context()?;
        let collector = context.create_stream(StreamOptions::default())?;
        let memory = Arc::new(SynchronousDeviceMemory(context.device()));
        let mut timer =
            Self { stream, context, collector, flush: None, margin_ms: 0.0, margin_elsewhere_ms: 0.0 };
        if flushes_l2 && !crate::backend::is_cpu() {
            let size = FLUSH_FACTOR * memory.0.properties().l2_cache_size()?.unsigned_abs() as usize;
            let flush = Buffer::allocate(memory.clone(), size, None);
            timer.flush =
                Some(flush.map_err(|error| error.explained("the flush of the L2 cache needs them"))?);
        }
        let probe = Buffer::allocate(memory, PROBE_BYTES, None)?;
        let fill_on =
            |stream| timer.sample(CALIBRATIONS, || Ok(()), || probe.fill(FillValue::U32(0), stream));
        let here = fill_on(&timer.stream)?;
        let elsewhere = fill_on(&timer.collector)?;
        probe.close();
        timer.margin_ms = median(&here, |run| run.outer_ms - run.own_ms);
        timer.margin_elsewhere_ms = median(&elsewhere, |run| run.outer_ms) - median(&here, |run| run.own_ms);
        Ok(timer)
    }

    /// Calls `enqueue` `warmup` times unmeasured, and then times `repeats` calls.
    pub fn time(
        &self,
        warmup: usize,
        repeats: usize,
        mut enqueue: impl FnMut() -> Result<()>,
    ) -> Result<Timing> {
        if !(1..=MOST_REPEATS).contains(&repeats) {
            return Err(Error::invalid(format!("repeats must be from 1 to {MOST_REPEATS}, not {repeats}")));
        }
        (0..warmup).try_for_each(|_| enqueue())?;
        self.time_after(repeats, || Ok(()), enqueue)
    }

    /// `prepare` comes before each of the runs, of which there must be some, and is not timed.
    pub(crate) fn time_after(
        &self,
        repeats: usize,
        prepare: impl FnMut() -> Result<()>,
        enqueue: impl FnMut() -> Result<()>,
    ) -> Result<Timing> {
        let samples = self.sample(repeats, prepare, enqueue)?;
        let is_elsewhere = median(&samples, |run| run.outer_ms - run.own_ms) - self.margin_ms > LEAST_WORK_MS;
        let total = |run: &Sample| match is_elsewhere {
            true => run.own_ms.max(run.outer_ms - self.margin_elsewhere_ms),
            false => run.own_ms,
        };
        Ok(Timing::of(samples.iter().map(total)))
    }

    fn sample(
        &self,
        repeats: usize,
        mut prepare: impl FnMut() -> Result<()>,
        mut enqueue: impl FnMut() -> Result<()>,
    ) -> Result<Vec<Sample>> {
        let event = || self.context.create_event(EventOptions::default().with_timing(true));
        let runs =
            (0..repeats).map(|_| Ok([event()?, event()?, event()?, event()?])).collect::<Result<Vec<_>>>()?;
        let is_out_of_patience = Arc::new(AtomicBool::new(false));
        for [start_of_all, start, end, end_of_all] in &runs {
            prepare()?;
            self.follow_all_streams(&self.stream)?;
            let _hold = self.hold(&is_out_of_patience)?;
            self.flush.iter().try_for_each(|flush| flush.fill(FillValue::U32(0), &self.stream))?;
            self.stream.record(start_of_all)?;
            self.context.wait_event(start_of_all)?;
            self.stream.record(start)?;
            enqueue()?;
            self.stream.record(end)?;
            self.follow_all_streams(&self.collector)?;
            self.collector.record(end_of_all)?;
        }
        self.collector.wait_interruptibly()?;
        self.collector.sync()?;
        let read = |[start_of_all, start, end, end_of_all]: &[Event; 4]| {
            let own_ms = end.elapsed_ms_since(start)?.into();
            Ok(Sample { own_ms, outer_ms: end_of_all.elapsed_ms_since(start_of_all)?.into() })
        };
        runs.iter().map(read).collect()
    }

    fn follow_all_streams(&self, follower: &Stream) -> Result<()> {
        self.context.ends_of_work()?.iter().try_for_each(|end| follower.wait_event(end))
    }

    /// Holds the stream until the result is dropped.
    fn hold(&self, is_out_of_patience: &Arc<AtomicBool>) -> Result<mpsc::Sender<()>> {
        let (hold, release) = mpsc::channel();
        if !is_out_of_patience.load(Relaxed) {
            let is_out_of_patience = is_out_of_patience.clone();
            self.stream.launch_host(move || {
                if release.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                    is_out_of_patience.store(true, Relaxed);
                }
            })?;
        }
        Ok(hold)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // After an error, work may still be running, and a drop must not wait for it.
        if let Some(flush) = self.flush.take().filter(|_| self.stream.is_idle() == Ok(true)) {
            flush.close();
        }
    }
}

impl Stream {
    /// Times the work that `enqueue` gives to any stream of this one's context, such as a kernel or a graph. It is called
    /// `warmup` times unmeasured, and then `repeats` times, each after a flush of the L2 cache.
    ///
    /// ```
    /// # let stream = cupria::Device::new(0)?.create_stream()?;
    /// let nap = || std::thread::sleep(std::time::Duration::from_millis(1));
    /// let timing = stream.time(2, 9, || stream.launch_host(nap))?;
    /// assert_eq!(timing.samples_ms.len(), 9);
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn time(&self, warmup: usize, repeats: usize, enqueue: impl FnMut() -> Result<()>) -> Result<Timing> {
        Timer::new(self, true)?.time(warmup, repeats, enqueue)
    }
}
