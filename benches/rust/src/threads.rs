//! Launches from eight threads at once, each with a stream of its own.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use cupria::{Device, ObjectCode};

use crate::burst::{BURST, Call, Result};
use crate::{with_c, with_cupria};

pub const THREADS: usize = 8;
pub const ROUNDS: usize = 21;
const BURSTS: u32 = 10;

type Span = (Instant, Instant);

/// When each contender's rounds began and ended on this thread. It keeps to the barrier even if it fails.
fn work(code: &ObjectCode, device: Device, barrier: &Barrier) -> Result<Vec<Span>> {
    let set_up = || -> Result<_> {
        let ours = with_cupria::set_up(code)?;
        let [c, graphs] =
            [false, true].map(|has_graphs| with_c::set_up(code.bytes()?, ours.stream(), has_graphs));
        Ok([c?, graphs?, ours])
    };
    let mut contenders = set_up();
    let mut round = |index: usize| -> Result<Span> {
        let is_synced = device.sync();
        barrier.wait();
        let start = Instant::now();
        let mut burst =
            contenders.as_mut().map_err(|error| error.to_string())?[index % 3].burst(Call::Launch4);
        (0..BURSTS).try_for_each(|_| burst().map(drop))?;
        Ok(is_synced.map(|()| (start, Instant::now()))?)
    };
    // No thread's sync may overlap another's launches.
    let rounds: Vec<_> = (0..3 * (ROUNDS + 1)).map(|index| (round(index), barrier.wait()).0).collect();
    rounds.into_iter().collect()
}

/// The median launches a second, of C, of C with graphs and of cupria.
pub fn rates(code: &ObjectCode, device: Device) -> Result<[f64; 3]> {
    let barrier = Barrier::new(THREADS);
    let spans: Vec<Vec<Span>> = thread::scope(|scope| {
        let start = |_| scope.spawn(|| work(code, device, &barrier).map_err(|error| error.to_string()));
        let threads: Vec<_> = (0..THREADS).map(start).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| "a thread panicked".to_owned())?)
            .collect::<std::result::Result<_, _>>()
    })?;
    let rate = |round: usize| {
        let first = spans.iter().map(|spans| spans[round].0).min()?;
        let last = spans.iter().map(|spans| spans[round].1).max()?;
        Some(THREADS as f64 * f64::from(BURSTS * BURST) / (last - first).as_secs_f64())
    };
    Ok([0, 1, 2].map(|contender| {
        let mut rates: Vec<_> = (1..=ROUNDS).filter_map(|round| rate(3 * round + contender)).collect();
        rates.sort_by(f64::total_cmp);
        rates[ROUNDS / 2]
    }))
}
