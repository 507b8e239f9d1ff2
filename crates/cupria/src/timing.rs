//! Timing work on the device.

use crate::{Error, EventOptions, Result, Stream};

/// Each run takes two events.
const MOST_REPEATS: usize = 100_000;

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
    fn of(samples_ms: Vec<f64>) -> Self {
        let mut sorted = samples_ms.clone();
        sorted.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let place = share * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        Self { median_ms: quantile(0.5), spread_ms: quantile(0.75) - quantile(0.25), samples_ms }
    }
}

impl Stream {
    /// Times what `enqueue` gives to this stream, such as a kernel or a graph: it is called `warmup` times
    /// unmeasured, and then `repeats` times, each between two events.
    ///
    /// ```
    /// # let stream = cupria::Device::new(0)?.create_stream()?;
    /// let nap = || std::thread::sleep(std::time::Duration::from_millis(1));
    /// let timing = stream.time(2, 9, || stream.launch_host(nap))?;
    /// assert_eq!(timing.samples_ms.len(), 9);
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn time(
        &self,
        warmup: usize,
        repeats: usize,
        mut enqueue: impl FnMut() -> Result<()>,
    ) -> Result<Timing> {
        if !(1..=MOST_REPEATS).contains(&repeats) {
            return Err(Error::invalid(format!("repeats must be from 1 to {MOST_REPEATS}, not {repeats}")));
        }
        let stream = self.bind()?;
        if stream.is_capturing()? {
            return Err(Error::state("a stream that is capturing runs nothing, so it cannot be timed"));
        }
        let context = stream.context()?;
        let event = || context.create_event(EventOptions::default().with_timing(true));
        let pairs = (0..repeats).map(|_| Ok((event()?, event()?))).collect::<Result<Vec<_>>>()?;
        // No wait comes between the runs: while the host keeps ahead, its own time stays out of theirs.
        (0..warmup).try_for_each(|_| enqueue())?;
        for (start, end) in &pairs {
            stream.record(start)?;
            enqueue()?;
            stream.record(end)?;
        }
        stream.sync()?;
        let times = pairs.iter().map(|(start, end)| end.elapsed_ms_since(start).map(f64::from));
        times.collect::<Result<_>>().map(Timing::of)
    }
}
