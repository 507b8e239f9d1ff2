//! An event that processes share.
//!
//! Records may finish out of order, so each takes a slot until it does. The slot names the recording
//! process, so that a waiter can tell when the record will never finish.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::queue::INTERRUPT_PERIOD;
use crate::driver::call::{Result, ensure, fail};
use crate::driver::memory::shared_pool::exhausted;
use crate::driver::system::{self, Segment};
use crate::driver::ticket::{self, Ticket};

const EVENT: u64 = u64::from_le_bytes(*b"cupEvnt1");
const WORDS: usize = 1 << 16;
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

// The segment's words. The latest record and the slots hold a record's number in their upper halves. Below
// it, the first has the index of its slot, and a slot has the process.
const TOKEN: usize = 0;
const COUNT: usize = 1;
const LATEST: usize = 2;
const FIRST_SLOT: usize = 3;

pub struct SharedEvent(Segment);

/// One record of a shared event.
#[derive(Clone)]
pub struct SharedRecord {
    event: Arc<SharedEvent>,
    slot: usize,
    number: u32,
}

impl SharedEvent {
    pub fn create() -> Result<Self> {
        let segment = Segment::create(WORDS * 8).map_err(exhausted)?;
        segment.words()[TOKEN].store(system::unique_number(), SeqCst);
        Ok(Self(segment))
    }

    pub fn ticket(&self) -> Ticket {
        ticket::write(
            EVENT,
            [self.0.id as u64, self.0.words()[TOKEN].load(SeqCst), std::process::id().into()],
        )
    }

    pub fn open(ticket: &Ticket) -> Result<Self> {
        let [id, token, exporter] = ticket::read(EVENT, ticket)
            .ok_or_else(|| fail!(CUDA_ERROR_MAP_FAILED, "the event's handle is damaged"))?;
        ensure!(
            exporter != u64::from(std::process::id()),
            CUDA_ERROR_INVALID_CONTEXT,
            "an event cannot be opened in the process that exported it"
        );
        let segment = Segment::attach(id as i32, WORDS * 8).ok();
        let segment = segment.filter(|segment| segment.words()[TOKEN].load(SeqCst) == token);
        segment.map(Self).ok_or_else(|| {
            fail!(CUDA_ERROR_MAP_FAILED, "the event has been destroyed, or its process has ended")
        })
    }

    /// Starts a record, which is the latest from now on.
    pub fn begin(self: &Arc<Self>) -> Result<SharedRecord> {
        let words = self.0.words();
        let number = (words[COUNT].fetch_add(1, SeqCst) as u32).wrapping_add(1);
        let with_number = |below: u64| u64::from(number) << 32 | below;
        let claim = with_number(std::process::id().into());
        let takes = |slot: &AtomicU64| {
            slot.load(SeqCst) == 0 && slot.compare_exchange(0, claim, SeqCst, SeqCst).is_ok()
        };
        let slot = (FIRST_SLOT..WORDS).find(|&slot| takes(&words[slot]));
        let slot =
            slot.ok_or_else(|| fail!(CUDA_ERROR_OUT_OF_MEMORY, "the event has too many unfinished records"))?;
        words[LATEST].store(with_number(slot as u64), SeqCst);
        Ok(SharedRecord { event: self.clone(), slot, number })
    }

    pub fn latest(self: &Arc<Self>) -> Option<SharedRecord> {
        let latest = self.0.words()[LATEST].load(SeqCst);
        let (slot, number) = (latest as usize % WORDS, (latest >> 32) as u32);
        (latest != 0).then(|| SharedRecord { event: self.clone(), slot, number })
    }
}

impl SharedRecord {
    pub fn finish(&self) {
        self.event.0.words()[self.slot].store(0, SeqCst);
    }

    /// The process that has yet to finish it.
    fn recorder(&self) -> Option<u32> {
        let claim = self.event.0.words()[self.slot].load(SeqCst);
        (claim != 0 && (claim >> 32) as u32 == self.number).then_some(claim as u32)
    }

    /// Fails if it never will be.
    pub fn is_reached(&self) -> Result<bool> {
        let Some(recorder) = self.recorder() else { return Ok(true) };
        // It may have finished the record just before it ended.
        let is_abandoned = system::has_ended(recorder) && self.recorder().is_some();
        ensure!(
            !is_abandoned,
            CUDA_ERROR_LAUNCH_FAILED,
            "process {recorder} recorded the event, and ended before its stream got there"
        );
        Ok(false)
    }

    /// Waits for as long as `may_go_on` allows.
    pub fn wait(&self, may_go_on: impl Fn() -> Result) -> Result {
        let mut pause = Duration::from_micros(20);
        let mut asked = Instant::now();
        while !self.is_reached()? {
            if asked.elapsed() >= INTERRUPT_PERIOD {
                may_go_on()?;
                asked = Instant::now();
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        Ok(())
    }
}
