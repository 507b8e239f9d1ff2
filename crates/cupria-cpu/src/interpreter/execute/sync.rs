//! A warp's part in its block's barriers.

use cupria_ptx::BarrierReduction;

use super::Executor;
use crate::interpreter::block::{BARRIERS, Tally};
use crate::interpreter::code::{Arrival, Kind};
use crate::interpreter::fault::{Fault, FaultKind, Outcome};
use crate::interpreter::registers::{LANES, first};
use crate::interpreter::warp::State;

impl Executor<'_> {
    /// Completes whatever was waiting for the lanes that have just stopped or exited.
    pub(super) fn settle(&mut self) -> Outcome {
        if self.warp.lanes_in(State::AtCollective) != 0 {
            self.complete_collectives();
        } else if self.warp.lanes_in(State::AtBarrier) == self.warp.live {
            self.arrive()?;
        }
        Ok(())
    }

    /// The number of the barrier that a parked path waits at, and its count of threads.
    fn barrier_of(&mut self, path: usize) -> (usize, Option<u32>) {
        let (frame, lane) = (self.warp.paths[path].frame, first(self.warp.paths[path].lanes));
        let (banks, [id, threads, ..]) = (self.banks_of(frame), self.op_at(&frame).inputs);
        (banks.get(id, lane) as u32 as usize, threads.is_present().then(|| banks.get(threads, lane) as u32))
    }

    /// Counts the warp as arrived, if all its lanes wait at the same barrier.
    fn arrive(&mut self) -> Outcome {
        let (id, threads) = self.barrier_of(0);
        let (mut tally, mut passing) = (Tally { threads: self.warp.live.count_ones(), ayes: 0 }, 0);
        for index in 0..self.warp.paths.len() {
            if index > 0 && self.barrier_of(index).0 != id {
                return Ok(());
            }
            let (frame, lanes) = (self.warp.paths[index].frame, self.warp.paths[index].lanes);
            let op = self.op_at(&frame);
            match op.kind {
                Kind::Barrier(Arrival::Pass) => passing |= lanes,
                Kind::Barrier(Arrival::Reduce(_)) => {
                    tally.ayes += (self.banks_of(frame).mask(op.inputs[2]) & lanes).count_ones();
                }
                _ => {}
            }
        }
        let refusal = match threads {
            _ if id >= BARRIERS => Some(format!("barrier {id} does not exist: a block has {BARRIERS}")),
            Some(count) if !count.is_multiple_of(LANES as u32) => {
                Some(format!("barrier {id} counts {count} threads, which is not a multiple of {LANES}"))
            }
            _ => None,
        };
        if let Some(what) = refusal {
            self.path = self.warp.paths[0].clone();
            return Err(self.fault(FaultKind::IllegalInstruction, first(self.path.lanes), what));
        }
        let expected = threads.filter(|&count| count != 0).map(|count| count / LANES as u32);
        let waits = passing != self.warp.live;
        self.block.arrive(id, self.warp.index, expected, tally, waits);
        if !waits {
            self.warp.release(passing);
        }
        Ok(())
    }

    pub(super) fn leave_barrier(&mut self) {
        self.block.released &= !(1 << self.warp.index);
        let tally = self.block.tallies[self.warp.index];
        for index in 0..self.warp.paths.len() {
            let (frame, lanes) = (self.warp.paths[index].frame, self.warp.paths[index].lanes);
            let op = self.op_at(&frame);
            if let Kind::Barrier(Arrival::Reduce(reduction)) = op.kind {
                let result = match reduction {
                    BarrierReduction::Count => tally.ayes,
                    BarrierReduction::And => (tally.ayes == tally.threads).into(),
                    BarrierReduction::Or => (tally.ayes != 0).into(),
                };
                self.banks_of(frame).set_each(op.outputs[0], lanes, |_| result.into());
            }
        }
        self.warp.release(self.warp.live);
    }

    /// Says what this warp waits for, once none in its block can run.
    #[cold]
    pub fn deadlock(&mut self) -> Box<Fault> {
        let index = self.warp.paths.iter().position(|path| path.state == State::AtCollective).unwrap_or(0);
        self.path = self.warp.paths[index].clone();
        let lane = first(self.path.lanes);
        let mut what = if self.path.state == State::AtCollective {
            let members = self.banks_of(self.path.frame).get(self.op_at(&self.path.frame).inputs[0], lane);
            format!("deadlock: a warp barrier with the mask {members:#010x} can never complete")
        } else {
            let (id, threads) = self.barrier_of(index);
            let arrived = self.block.barriers.get(id).map_or(0, |barrier| barrier.arrivals);
            let expected = threads.map_or(self.block.live.count_ones(), |count| count / LANES as u32);
            format!(
                "deadlock: barrier {id} can never complete, as {arrived} of its {expected} warps have arrived"
            )
        };
        if let Some(other) = self.warp.paths.iter().find(|path| path.lanes != self.path.lanes) {
            let thread = self.name_thread(self.thread(first(other.lanes)));
            what += &format!(", and {thread} waits at {}", self.source_of(other.sites().rev()));
        }
        self.fault(FaultKind::Deadlock, lane, what)
    }
}
