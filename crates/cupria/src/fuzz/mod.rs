//! Seeded mutation tests of the parsers. Each parser's own is a test whose name starts with `fuzz_`.

mod heap;
mod mutations;
mod ptx;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use self::mutations::Random;

const QUICK_CASES: u64 = 1000;
/// A case takes milliseconds, so this is a hang on any machine.
const PATIENCE: Duration = Duration::from_secs(60);
/// The heap that a case may use at once, where inputs are some kilobytes.
const MOST_HEAP: usize = 16 << 20;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

/// Gives `read` damaged copies of `originals`, and fails if it panics, hangs or uses too much memory.
/// It returns whether it accepted its input, as it must each original.
pub(crate) fn run(name: &str, originals: &[impl AsRef<[u8]>], read: fn(&[u8]) -> bool) {
    let originals: Vec<_> = originals.iter().map(AsRef::as_ref).collect();
    assert!(originals.iter().all(|original| read(original)), "{name} refuses an input that is whole");

    let (inputs, queue) = mpsc::channel::<Vec<u8>>();
    let (report, outcomes) = mpsc::channel();
    std::thread::spawn(move || {
        let attempt = |input: Vec<u8>| heap::peak_of(|| catch_unwind(AssertUnwindSafe(|| read(&input))).ok());
        queue.into_iter().try_for_each(|input| report.send(attempt(input)))
    });
    let cases = setting("CUPRIA_FUZZ_CASES", QUICK_CASES);
    let seed = setting("CUPRIA_FUZZ_SEED", 1);
    let mut random = Random(seed);
    let mut accepted = 0;
    let mut most_heap = 0;
    // In batches, so that the two threads do not take turns at each case.
    for first in (0..cases).step_by(256) {
        let batch: Vec<_> = (first..cases.min(first + 256)).map(|_| random.damage(&originals)).collect();
        batch.iter().for_each(|input| inputs.send(input.clone()).unwrap());
        for (case, input) in (first..).zip(batch) {
            let problem = match outcomes.recv_timeout(PATIENCE) {
                Ok((Some(is_accepted), heap)) if heap <= MOST_HEAP => {
                    (accepted, most_heap) = (accepted + u64::from(is_accepted), most_heap.max(heap));
                    continue;
                }
                Ok((Some(_), heap)) => format!("used {heap} bytes of heap"),
                Err(RecvTimeoutError::Timeout) => "hung".to_owned(),
                Ok((None, _)) | Err(RecvTimeoutError::Disconnected) => "panicked".to_owned(),
            };
            let path = std::env::temp_dir().join(format!("cupria-fuzz-{name}-{seed}-{case}"));
            std::fs::write(&path, input).unwrap();
            panic!("{name} {problem} in case {case} of seed {seed}, whose input is in {}", path.display());
        }
    }
    println!("{name}: {cases} cases, {accepted} accepted, at most {} KiB of heap", most_heap.div_ceil(1024));
}

/// Fails if `work`, a case that was once out of proportion, uses too much memory.
pub(crate) fn in_proportion<T>(work: impl FnOnce() -> T) -> T {
    let (outcome, heap) = heap::peak_of(work);
    assert!(heap <= MOST_HEAP, "it used {heap} bytes of heap");
    outcome
}
