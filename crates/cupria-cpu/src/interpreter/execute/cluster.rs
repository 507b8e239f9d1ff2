//! A warp's part in its cluster: the barrier, and addresses in other blocks.

use std::time::{Duration, Instant};

use super::{Executor, Pause};
use crate::interpreter::address::{WINDOW_MASK, remote_address, remote_rank};
use crate::interpreter::code::Op;
use crate::interpreter::fault::{FaultKind, Outcome};
use crate::interpreter::registers::{each, first};
use crate::interpreter::warp::State;

/// Threads may poll a barrier and then give up, so a deadlock is certain only when they go on and on.
const PATIENCE: Duration = Duration::from_secs(2);
const FEWEST_POLLS: u32 = 1000;

impl Executor<'_> {
    pub(super) fn rank_of(&self, address: u64) -> usize {
        remote_rank(address).unwrap_or(self.block.rank)
    }

    /// A shared address, or a generic one, as it is for the same variable of another block.
    pub(super) fn in_block(&self, address: u64, rank: u64, lane: usize) -> Outcome<u64> {
        if rank >= self.grid.ranks as u64 {
            let what = format!("a cluster of {} blocks has none of rank {rank}", self.grid.ranks);
            return Err(self.fault(FaultKind::IllegalAddress, lane, what));
        }
        let short = address as u32;
        let mapped = match remote_rank(address) {
            _ if rank != self.block.rank as u64 => remote_address(short, rank as usize),
            Some(_) => self.grid.complete_address(short).map_or(short, |(_, own)| own),
            None => short,
        };
        Ok(address & WINDOW_MASK | u64::from(mapped))
    }

    pub(super) fn map_to_rank(&mut self, op: &Op, lanes: u32) {
        for lane in each(lanes) {
            let [address, rank] = [0, 1].map(|index| self.banks.get(op.inputs[index], lane));
            // An address that is never used may name any rank.
            let mapped = self.in_block(address, rank, lane).unwrap_or(address & WINDOW_MASK);
            self.banks.set(op.outputs[0], lane, mapped);
        }
    }

    /// Those that have arrived in the barrier's current phase.
    #[inline]
    pub(super) fn lanes_at_cluster_barrier(&self) -> u32 {
        let (phase, lanes) = self.warp.cluster_arrivals;
        if phase == self.cluster.phase { lanes } else { 0 }
    }

    pub(super) fn arrive_at_cluster_barrier(&mut self, lanes: u32) {
        let agent = self.agent(lanes);
        let arrived = self.lanes_at_cluster_barrier();
        if let Some(checks) = &mut self.cluster.checks {
            checks.barrier.arriving.join(&checks.order.snapshot(agent));
        }
        self.warp.cluster_arrivals = (self.cluster.phase, arrived | lanes);
        self.cluster.arrive((lanes & !arrived).count_ones(), 0);
        self.cluster.note_advance();
    }

    pub(super) fn wait_at_cluster_barrier(&mut self, lanes: u32) -> Outcome<Option<Pause>> {
        if lanes & self.lanes_at_cluster_barrier() != 0 {
            let missing = self.cluster.missing_threads;
            self.poll_in_vain(first(lanes), |_| {
                format!("the cluster's barrier is still waiting for {missing} threads")
            })?;
            self.narrow_to(lanes);
            return Ok(Some(Pause::Park(State::Yielded)));
        }
        self.warp.awaiting_cluster &= !self.path.lanes;
        let agent = self.agent(lanes);
        if let Some(checks) = &mut self.cluster.checks {
            checks.order.learn(agent, &checks.barrier.completed);
        }
        Ok(None)
    }

    /// Notes that a barrier which only this cluster can complete has not, and fails if none of its warps will.
    pub(super) fn poll_in_vain(&mut self, lane: usize, state: impl FnOnce(&mut Self) -> String) -> Outcome {
        self.warp.awaiting_cluster |= self.path.lanes;
        let (since, polls) = self.cluster.stall.get_or_insert_with(|| (Instant::now(), 0));
        *polls = polls.saturating_add(1);
        if *polls < FEWEST_POLLS || since.elapsed() < PATIENCE {
            return Ok(());
        }
        let what = format!("deadlock: every thread is waiting, and {}", state(self));
        Err(self.fault(FaultKind::Deadlock, lane, what))
    }

    /// Follows the exit of a block's last warp.
    #[inline]
    pub(super) fn leave_cluster(&mut self) -> Outcome {
        self.cluster.live_blocks &= !(1 << self.block.rank);
        let (rank, is_alone) = (self.block.rank, self.grid.ranks == 1);
        let may_have_visitors = self.cluster.order().is_some_and(|order| !is_alone || order.is_storing(rank));
        if may_have_visitors { self.check_visitors() } else { Ok(()) }
    }
}
