//! Branches on undefined values whose sides only compute, as those inside `logf` do.
//!
//! Such a branch is a selection: what it computes is undefined, and nothing is reported until that is used.

use super::Executor;
use crate::interpreter::checks::Detour;
use crate::interpreter::code::{Kind, Op, Role, Routine};
use crate::interpreter::registers::{each, lanes_where};

/// Functions that are nested deeper are taken to have effects.
const MAX_CALL_DEPTH: usize = 4;

fn only_computes(routines: &[Routine], op: &Op, depth: usize) -> bool {
    match &op.kind {
        Kind::Compute(..)
        | Kind::Carry(_)
        | Kind::Load(..)
        | Kind::Jump(_)
        | Kind::FrameAddress(_)
        | Kind::Return => true,
        Kind::Store(access, _) => access.is_to_local,
        Kind::Call(call) => call.direct.map(|callee| &routines[callee as usize]).is_some_and(|callee| {
            callee.role == Role::Device
                && depth < MAX_CALL_DEPTH
                && callee.ops.iter().all(|op| only_computes(routines, op, depth + 1))
        }),
        _ => false,
    }
}

/// The op at which the sides of a branch meet, if they only compute and neither leads back before it.
fn join_of(routines: &[Routine], ops: &[Op], branch: u32) -> Option<u32> {
    let (mut pc, mut end) = (branch, branch + 1);
    while pc < end {
        let op = &ops[pc as usize];
        if !only_computes(routines, op, 0) || op.targets().iter().any(|&target| target <= branch) {
            return None;
        }
        end = if matches!(op.kind, Kind::Return) {
            ops.len() as u32
        } else {
            op.targets().iter().copied().fold(end, u32::max)
        };
        pc += 1;
    }
    Some(end)
}

impl Executor<'_> {
    /// Ends the detours that the running path has finished, and returns the lanes of the others.
    pub(super) fn lanes_on_detours(&mut self) -> u32 {
        let depth = self.path.callers.len();
        let pc = self.path.frame.site.pc;
        let detours = &mut self.warp.undefined.detours;
        detours.retain_mut(|detour| {
            if depth < detour.end.0 || depth == detour.end.0 && pc >= detour.end.1 {
                detour.lanes &= !self.path.lanes;
            }
            detour.lanes != 0
        });
        detours.iter().fold(0, |lanes, detour| lanes | detour.lanes)
    }

    /// Says whether `op` is such a branch for any of `lanes`.
    pub(super) fn begin_detour(&mut self, op: &Op, lanes: u32) -> bool {
        let Some(row) = self.origins(op.guard).filter(|_| matches!(op.kind, Kind::Jump(_))) else {
            return false;
        };
        let lanes = lanes & lanes_where(|lane| row[lane].is_some());
        let Some(origin) = each(lanes).find_map(|lane| row[lane]) else { return false };
        let site = self.path.frame.site;
        let routines = &self.grid.program.routines;
        let ops = &self.routine(&self.path.frame).ops;
        let known = self.cluster.checks.as_mut().map(|checks| checks.joins.entry(site));
        let Some(end) = known.and_then(|known| *known.or_insert_with(|| join_of(routines, ops, site.pc)))
        else {
            return false;
        };
        // What the other side would have written is undefined too.
        for &reg in ops[site.pc as usize..end as usize].iter().flat_map(Op::writes) {
            self.set_origins(reg, lanes, |lane| Some(origin.with_identity((reg, lane))));
        }
        self.warp.undefined.detours.push(Detour { lanes, end: (self.path.callers.len(), end), origin });
        true
    }

    /// Makes an op's outputs undefined in those of `lanes` that are on a detour, and returns those.
    pub(super) fn follow_detours(&mut self, op: &Op, lanes: u32) -> u32 {
        let astray = lanes & self.lanes_on_detours();
        let pc = self.path.frame.site.pc;
        for index in 0..self.warp.undefined.detours.len() {
            let Detour { lanes, origin, .. } = self.warp.undefined.detours[index];
            op.writes().for_each(|&reg| {
                self.set_origins(reg, lanes & astray, |lane| Some(origin.with_identity((pc, lane))))
            });
        }
        astray
    }
}
