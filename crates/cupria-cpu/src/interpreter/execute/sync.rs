//! A warp's part in its block's barriers.

use cupria_ptx::BarrierReduction;

use super::{Executor, Pause};
use crate::interpreter::block::{BARRIERS, Tally, WARPS_IN_A_GROUP};
use crate::interpreter::code::{Arrival, Kind, Op};
use crate::interpreter::fault::{Fault, FaultKind, Outcome};
use crate::interpreter::registers::{Banks, LANES, first};
use crate::interpreter::warp::{Path, State};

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

    #[inline]
    pub(super) fn barrier(&mut self, op: &Op, arrival: Arrival, lanes: u32) -> Outcome<Pause> {
        if lanes == self.warp.live && matches!(arrival, Arrival::Wait { .. }) {
            let (id, threads) = self.operands(&self.banks, op, first(lanes));
            if id < BARRIERS && threads.is_none() && !self.is_checked() {
                self.block.arrive(
                    id,
                    self.warp.index,
                    None,
                    Tally { threads: lanes.count_ones(), ayes: 0 },
                    true,
                    None,
                );
                return Ok(Pause::Arrived);
            }
        }
        self.narrow_to(lanes);
        Ok(Pause::Park(State::AtBarrier))
    }

    /// The number of an op's barrier, and its count of threads.
    #[inline]
    fn operands(&self, banks: &Banks, op: &Op, lane: usize) -> (usize, Option<u32>) {
        if matches!(op.kind, Kind::Barrier(Arrival::Warpgroup)) {
            return (BARRIERS + self.warp.index / WARPS_IN_A_GROUP, Some((WARPS_IN_A_GROUP * LANES) as u32));
        }
        let [id, threads, ..] = op.inputs;
        (banks.get(id, lane) as u32 as usize, threads.is_present().then(|| banks.get(threads, lane) as u32))
    }

    /// The same, for the barrier that a parked path waits at.
    fn barrier_of(&mut self, path: usize) -> (usize, Option<u32>) {
        let frame = self.warp.paths[path].frame;
        let lane = first(self.warp.paths[path].lanes);
        let banks = self.banks_of(frame);
        self.operands(&banks, self.op_at(&frame), lane)
    }

    fn arrival_of(&self, path: &Path) -> Option<Arrival> {
        if let Kind::Barrier(arrival) = self.op_at(&path.frame).kind { Some(arrival) } else { None }
    }

    /// Whether a path waits at a `__syncthreads`, which all of the block's threads must reach together.
    pub(super) fn is_at_syncthreads(&self, path: &Path) -> bool {
        self.arrival_of(path) == Some(Arrival::Wait { is_aligned: true })
            && !self.op_at(&path.frame).inputs[1].is_present()
    }

    /// Counts the warp as arrived, if all its lanes wait at the same barrier.
    fn arrive(&mut self) -> Outcome {
        let (id, threads) = self.barrier_of(0);
        let mut tally = Tally { threads: self.warp.live.count_ones(), ayes: 0 };
        let mut passing = 0;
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
            _ if id >= BARRIERS && self.arrival_of(&self.warp.paths[0]) != Some(Arrival::Warpgroup) => {
                Some(format!("barrier {id} does not exist: a block has {BARRIERS}"))
            }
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
        if self.is_checked() {
            self.check_meeting(id)?;
        }
        self.block.arrive(id, self.warp.index, expected, tally, waits, self.cluster.order());
        if !waits {
            self.warp.release(passing);
        }
        Ok(())
    }

    /// Moves the lanes on from a barrier that has completed. Says whether that has chosen the path to run.
    #[inline]
    pub(super) fn leave_barrier(&mut self) -> Outcome<bool> {
        self.block.released &= !(1 << self.warp.index);
        if !self.block.absentees.is_empty() {
            self.check_absentees()?;
        }
        if matches!(&self.warp.paths[..], [only] if matches!(self.arrival_of(only), Some(Arrival::Wait { .. })))
            && let Some(path) = self.warp.paths.pop()
        {
            self.path = path;
            (self.path.state, self.path.frame.site.pc) = (State::Ready, self.path.frame.site.pc + 1);
            return Ok(true);
        }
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
        Ok(false)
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
            let name = if id < BARRIERS { format!("barrier {id}") } else { "a `wgmma` wait".to_owned() };
            format!("deadlock: {name} can never complete, as {arrived} of its {expected} warps have arrived")
        };
        if let Some(other) = self.warp.paths.iter().find(|path| path.lanes != self.path.lanes) {
            let thread = self.name_thread(self.thread(first(other.lanes)));
            what += &format!(", and {thread} waits at {}", self.source_of(other.sites().rev()));
        }
        self.fault(FaultKind::Deadlock, lane, what)
    }
}
