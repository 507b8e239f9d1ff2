//! Barriers in shared memory, which count arrivals and bytes.

use cupria_ptx::{Engine, MBARRIER_COUNT_BITS, MbarrierAction};

use super::Executor;
use super::checked_access::{How, LockedPage};
use super::chunk::Chunk;
use super::memory::{Intent, Place};
use super::runs::Run;
use crate::checks::{AccessKind, bytes_from};
use crate::interpreter::code::{Access, Op};
use crate::interpreter::fault::{FaultKind, Outcome};
use crate::interpreter::registers::{each, first, lanes_where};

const SIZE: u64 = 8;
const MAX_COUNT: u64 = (1 << MBARRIER_COUNT_BITS) - 1;

struct Word {
    phase: u64,
    pending: u64,
    expected: u64,
    /// Bytes may come before they are expected.
    bytes: i64,
}

impl Word {
    fn read(place: Place) -> Self {
        let bits = place.read();
        let count = |index: u32| bits >> (1 + index * MBARRIER_COUNT_BITS) & MAX_COUNT;
        Self {
            phase: bits & 1,
            pending: count(0),
            expected: count(1),
            bytes: bits as i64 >> (1 + 2 * MBARRIER_COUNT_BITS),
        }
    }

    fn bits(&self) -> u64 {
        let counts = ((self.bytes as u64) << MBARRIER_COUNT_BITS | self.expected) << MBARRIER_COUNT_BITS
            | self.pending;
        counts << 1 | self.phase
    }
}

/// What one thread does to a barrier.
#[derive(Clone, Copy, Default)]
pub(super) struct Change {
    pub arrivals: u64,
    pub drops: bool,
    /// Those to expect or, if negative, those that have come.
    pub bytes: i64,
}

impl Executor<'_> {
    pub(super) fn locate_mbarrier(&mut self, access: &Access, address: u64, lane: usize) -> Outcome<Place> {
        let place = self.reach(access, address, (SIZE, SIZE), lane, Intent::Update)?;
        if !place.is_shared() {
            return Err(self.fault(
                FaultKind::IllegalAddress,
                lane,
                "an `mbarrier` must be in shared memory",
            ));
        }
        Ok(place)
    }

    fn visit_mbarrier(&mut self, place: Place, lanes: u32, access_kind: AccessKind) -> Outcome {
        if self.is_checked()
            && self.visit(
                &mut LockedPage::default(),
                &Run::whole(place, lanes),
                How::new(access_kind),
                SIZE as u32,
            )? & bytes_from(place.address as usize, 1)
                == 0
        {
            self.report_undefined(first(lanes), self.origin_at(place, false), "is used as an `mbarrier`")?;
        }
        Ok(())
    }

    /// Passes all that the lanes have done, and their work on an engine, to those who wait for this phase.
    pub(super) fn release_at_mbarrier(
        &mut self,
        place: Place,
        lanes: u32,
        engine: Option<Engine>,
    ) -> Outcome {
        self.visit_mbarrier(place, lanes, AccessKind::Update)?;
        let agent = self.agent(lanes);
        if let Some(checks) = &mut self.cluster.checks {
            let view = match engine {
                Some(engine) => checks.order.snapshot_after(agent, engine),
                None => checks.order.snapshot(agent),
            };
            checks.mbarriers.entry(place.host as u64).or_default().arriving.join(&view);
        }
        Ok(())
    }

    /// Returns the state before it.
    pub(super) fn change_mbarrier(&mut self, place: Place, change: Change) -> Outcome<u64> {
        let mut word = Word::read(place);
        let before = word.bits();
        if change.arrivals > word.pending {
            let arrivals = change.arrivals;
            let pending = word.pending;
            let whereabouts = self.describe(&Access::GENERIC, place.address);
            let what = format!(
                "{arrivals} arrive at the `mbarrier` at {whereabouts}, whose phase expects {pending} more"
            );
            return Err(self.fault(FaultKind::IllegalInstruction, place.lane, what));
        }
        word.pending -= change.arrivals;
        word.expected = word.expected.saturating_sub(if change.drops { change.arrivals } else { 0 });
        word.bytes += change.bytes;
        if word.pending == 0 && word.bytes == 0 && word.bits() != before {
            (word.phase, word.pending) = (word.phase ^ 1, word.expected);
            let phases = self
                .cluster
                .checks
                .as_mut()
                .and_then(|checks| checks.mbarriers.get_mut(&(place.host as u64)));
            phases.into_iter().for_each(|phases| phases.complete());
        }
        place.write(word.bits());
        self.cluster.note_advance();
        Ok(before)
    }

    fn test_mbarrier(&mut self, op: &Op, place: Place, lanes: u32) -> Outcome {
        self.visit_mbarrier(place, lanes, AccessKind::Poll)?;
        let word = Word::read(place);
        let awaited = self.banks.words(op.inputs[1]);
        let passed = lanes & lanes_where(|lane| u64::from(awaited[lane] & 1) != word.phase);
        self.banks.set_bits(op.outputs[0], lanes, passed);
        let agent = self.agent(passed);
        if let Some(checks) = self.cluster.checks.as_mut().filter(|_| passed != 0) {
            checks
                .mbarriers
                .get(&(place.host as u64))
                .into_iter()
                .for_each(|phases| checks.order.learn(agent, &phases.completed));
        }
        if passed == lanes {
            self.warp.awaiting_cluster &= !self.path.lanes;
            return Ok(());
        }
        self.warp.spin.poll(place.address, word.bits());
        self.poll_in_vain(first(lanes & !passed), |this| {
            let Word { pending, bytes, .. } = word;
            let whereabouts = this.describe(&Access::GENERIC, place.address);
            format!("the `mbarrier` at {whereabouts} still expects {pending} arrivals and {bytes} bytes")
        })
    }

    pub(super) fn mbarrier(
        &mut self,
        op: &Op,
        access: &Access,
        action: MbarrierAction,
        mut left: u32,
    ) -> Outcome {
        let bases = self.banks.row(op.inputs[0]);
        while left != 0 {
            let leader = first(left);
            let lanes = left & lanes_where(|lane| bases[lane] == bases[first(left)]);
            left &= !lanes;
            let place = self.locate_mbarrier(access, self.generic(access, bases[leader]), leader)?;
            match action {
                MbarrierAction::Test => self.test_mbarrier(op, place, lanes)?,
                MbarrierAction::Init => {
                    self.init_mbarrier(place, lanes, self.banks.get(op.inputs[1], leader))?
                }
                _ => {
                    self.release_at_mbarrier(
                        place,
                        lanes,
                        (action == MbarrierAction::ArriveAfterCopies).then_some(Engine::Copy),
                    )?;
                    for lane in each(lanes) {
                        let [arrivals, bytes] =
                            [1, 2].map(|index| u64::from(self.banks.get(op.inputs[index], lane) as u32));
                        let bytes =
                            if action == MbarrierAction::Complete { -(bytes as i64) } else { bytes as i64 };
                        let change = Change {
                            arrivals,
                            drops: action == MbarrierAction::Arrive { drops: true },
                            bytes,
                        };
                        let state = self.change_mbarrier(Place { lane, ..place }, change)?;
                        self.banks.set(op.outputs[0], lane, state);
                    }
                }
            }
        }
        Ok(())
    }

    fn init_mbarrier(&mut self, place: Place, lanes: u32, count: u64) -> Outcome {
        if !(1..=MAX_COUNT).contains(&count) {
            let what = format!("an `mbarrier` expects from 1 to {MAX_COUNT} arrivals, not {count}");
            return Err(self.fault(FaultKind::IllegalInstruction, place.lane, what));
        }
        let mut chunk = Chunk::ZEROS;
        chunk.set_value(
            0,
            SIZE as usize,
            Word { phase: 0, pending: count, expected: count, bytes: 0 }.bits(),
        );
        self.cluster.checks.iter_mut().for_each(|checks| drop(checks.mbarriers.remove(&(place.host as u64))));
        self.deposit(place, &chunk, lanes, How::WRITE)
    }
}
