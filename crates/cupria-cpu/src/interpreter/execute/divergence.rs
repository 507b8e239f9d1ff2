//! Checks that all of a block's threads reach each `__syncthreads` together.

use std::collections::HashSet;

use super::Executor;
use crate::interpreter::code::{Kind, Op};
use crate::interpreter::fault::{FaultKind, Outcome, Site};
use crate::interpreter::registers::first;

impl Executor<'_> {
    /// Reports that a parked path waits at a `__syncthreads` which `thread` does not.
    #[cold]
    fn report_divergence(&mut self, path: usize, thread: usize, does: &str, sites: &[Site]) -> Outcome {
        let running = std::mem::replace(&mut self.path, self.warp.paths[path].clone());
        let place = sites.first().map_or(0, |site| {
            self.grid.program.routines[site.function as usize].ops[site.pc as usize].source.place
        });
        if self.is_new(FaultKind::Divergence, place, None) {
            let source = self.source_of(sites.iter().copied());
            let thread = self.name_thread(thread);
            let what =
                format!("not all of a block's threads reach this barrier: {thread} {does} at {source}");
            self.report(FaultKind::Divergence, first(self.path.lanes), Some(self.party_at(source)), what)?;
        }
        self.path = running;
        Ok(())
    }

    /// Checks that the warp's paths wait at the same `__syncthreads` as the block's other threads.
    pub(super) fn check_meeting(&mut self, id: usize) -> Outcome {
        for index in 0..self.warp.paths.len() {
            let path = &self.warp.paths[index];
            if !self.is_at_syncthreads(path) {
                continue;
            }
            let sites = [path.frame.site, path.callers.first().unwrap_or(&path.frame).site];
            let own = (self.thread(first(path.lanes)), sites);
            let (thread, others) = *self.block.barriers[id].witness.get_or_insert(own);
            if others != sites {
                self.report_divergence(index, thread, "waits at another", &others)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn note_effect(&mut self, lanes: u32) {
        self.warp.last_effect = (self.path.callers.first().unwrap_or(&self.path.frame).site.pc, lanes);
    }

    /// Notes how far lanes that exit had come.
    pub(super) fn note_departure(&mut self, lanes: u32) {
        let (pc, lanes) = (self.warp.last_effect.0, self.warp.last_effect.1 & lanes);
        if lanes != 0 && self.block.departures.iter().all(|&(other, _)| other != pc) {
            self.block.departures.push((pc, self.thread(first(lanes))));
        }
    }

    /// Threads may exit before a `__syncthreads`, but not go round it.
    #[cold]
    pub(super) fn check_absentees(&mut self) -> Outcome {
        let Some(path) = self.warp.paths.first().filter(|path| self.is_at_syncthreads(path)) else {
            return Ok(());
        };
        let barrier = path.callers.first().unwrap_or(&path.frame).site;
        for (pc, thread) in std::mem::take(&mut self.block.absentees) {
            let ops = &self.grid.kernel.ops;
            // The end of a path that returns early can be merged with that of the others.
            let is_own = || !matches!(ops[pc as usize].kind, Kind::Load(access, _) | Kind::Store(access, _) | Kind::Atomic(access, _) if access.may_be_merged);
            let is_in_loop = || leads_to(ops, barrier.pc, barrier.pc);
            let judge = || {
                leads_to(ops, barrier.pc, pc) && !leads_to(ops, pc, barrier.pc) && (is_own() || is_in_loop())
            };
            if self
                .cluster
                .checks
                .as_mut()
                .is_some_and(|checks| *checks.is_past.entry((barrier.pc, pc)).or_insert_with(judge))
            {
                self.report_divergence(
                    0,
                    thread,
                    "went round it, and on to the code",
                    &[Site { pc, ..barrier }],
                )?;
            }
        }
        Ok(())
    }
}

/// Whether a thread can go from one op to another.
fn leads_to(ops: &[Op], from: u32, to: u32) -> bool {
    let mut seen = HashSet::new();
    let mut pending = vec![from];
    while let Some(pc) = pending.pop() {
        let op = &ops[pc as usize];
        pending.extend(
            op.targets()
                .iter()
                .copied()
                .chain(op.falls_through().then_some(pc + 1))
                .filter(|&next| seen.insert(next)),
        );
    }
    seen.contains(&to)
}
