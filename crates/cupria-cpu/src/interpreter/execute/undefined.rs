//! Follows undefined values from register to register.

use cupria_ptx::{Computation, IntegerOp, Type};

use super::Executor;
use crate::interpreter::checks::{Origin, Origins, RowKey};
use crate::interpreter::code::{Formula, Kind, Op};
use crate::interpreter::fault::Outcome;
use crate::interpreter::registers::{LANES, Reg, each, row_of};
use crate::interpreter::warp::Frame;

pub(super) fn key(frame: &Frame, reg: Reg) -> Option<RowKey> {
    let class = reg.bank as usize;
    reg.is_own().then(|| (class, (frame.windows[class] + reg.offset) as usize / reg.class.row_bytes()))
}

impl Executor<'_> {
    pub(super) fn origins(&self, reg: Reg) -> Option<&Origins> {
        self.warp.undefined.row(key(&self.path.frame, reg)?)
    }

    pub(super) fn set_origins(&mut self, reg: Reg, lanes: u32, origin: impl Fn(usize) -> Option<Origin>) {
        if let Some(key) = key(&self.path.frame, reg) {
            self.warp.undefined.set(key, lanes, origin);
        }
    }

    fn require_defined(&mut self, reg: Reg, lanes: u32, use_: &str) -> Outcome {
        let found = self.origins(reg).and_then(|row| each(lanes).find_map(|lane| Some((lane, row[lane]?))));
        let Some((lane, origin)) = found else { return Ok(()) };
        // Its later uses would only repeat the report.
        self.set_origins(reg, lanes, |_| None);
        self.report_undefined(lane, origin, use_)
    }

    pub(super) fn track_guard(&mut self, op: &Op) -> Outcome {
        match op.kind {
            Kind::Compute(..) | Kind::Carry(_) | Kind::Load(..) => Ok(()),
            _ => self.require_defined(op.guard, self.path.lanes, "decides a branch"),
        }
    }

    /// Passes undefined values from an op's inputs to its outputs, before it runs.
    pub(super) fn track(&mut self, op: &Op, lanes: u32) -> Outcome {
        let (decisive, use_) = match op.kind {
            Kind::Compute(formula, _) => {
                self.compute_origins(formula, op, lanes);
                return Ok(());
            }
            Kind::Carry(computation) => {
                self.compute_origins(Formula::Computation(computation), op, lanes);
                return Ok(());
            }
            // These follow their values themselves.
            Kind::Collective(_) | Kind::Transpose | Kind::Multiply(_) => return Ok(()),
            Kind::Load(..) | Kind::Store(..) => (&op.inputs[..1], "is used as an address"),
            Kind::Atomic(..) | Kind::Mbarrier(..) => (&op.inputs[..], "is used in an atomic operation"),
            Kind::Barrier(_) => (&op.inputs[..], "is used in a barrier"),
            Kind::Sleep => (&op.inputs[..0], ""),
            _ => (&op.inputs[..], "is used as an address"),
        };
        decisive.iter().try_for_each(|&reg| self.require_defined(reg, lanes, use_))?;
        op.writes().for_each(|&reg| self.set_origins(reg, lanes, |_| None));
        Ok(())
    }

    fn compute_origins(&mut self, formula: Formula, op: &Op, lanes: u32) {
        if op.inputs.iter().chain(&op.outputs).any(|&reg| self.origins(reg).is_some()) {
            let origins = self.flow_through(formula, op);
            op.outputs.iter().for_each(|&reg| self.set_origins(reg, lanes, |lane| origins[lane]));
        }
    }

    fn flow_through(&self, formula: Formula, op: &Op) -> Origins {
        let rows = op.inputs.map(|reg| self.origins(reg));
        if rows.iter().all(Option::is_none) {
            return [None; LANES];
        }
        row_of(|lane| {
            let origins = rows.map(|row| row.and_then(|row| row[lane]));
            let origin = origins.into_iter().flatten().min_by_key(|origin| origin.may_be_padding)?;
            let value = |index: usize| self.banks.get(op.inputs[index], lane);
            let has_defined =
                |bits: u64| (0..2).any(|index| origins[index].is_none() && value(index) == bits);
            // Padding that is packed beside a field leaves a word that is partly defined, which passes.
            let is_mixed =
                (0..origins.len()).any(|index| op.inputs[index].is_own() && origins[index].is_none());
            let unknowns = origins.map(|origin| origin.map_or(0, |origin| origin.unknown));
            let changed = || origin.with_identity((self.path.frame.site.pc, self.thread(lane), unknowns));
            let computed = |origin| Origin { may_be_padding: false, is_masked: false, ..origin };
            let sum = |unknown: u32| (unknown != 0).then_some(computed(Origin { unknown, ..origin }));
            match formula {
                Formula::Move | Formula::Unpack(_) => Some(origin),
                Formula::Pack(_) => (!is_mixed).then_some(origin),
                Formula::Computation(computation) => match computation {
                    Computation::Select { .. } => origins[2].or(origins[usize::from(value(2) & 1 == 0)]),
                    Computation::Integer { op: IntegerOp::And, .. } if has_defined(0) => None,
                    Computation::Integer { op: IntegerOp::Or, ty: Type::Pred } if has_defined(1) => None,
                    Computation::Integer { op: IntegerOp::Prmt(_) | IntegerOp::Bfi, .. } => {
                        (!is_mixed).then_some(origin)
                    }
                    Computation::Integer {
                        op: IntegerOp::And | IntegerOp::Or | IntegerOp::Shl | IntegerOp::Shr,
                        ..
                    } => {
                        (!origin.may_be_padding || !is_mixed).then(|| Origin { is_masked: true, ..changed() })
                    }
                    // A scan takes its own input out of an inclusive sum, to get the exclusive one.
                    Computation::Integer { op: IntegerOp::Add, .. } => {
                        sum(unknowns[0].wrapping_add(unknowns[1]))
                    }
                    Computation::Integer { op: IntegerOp::Sub, .. } => {
                        sum(unknowns[0].wrapping_sub(unknowns[1]))
                    }
                    Computation::Convert { to, from, .. } if !to.is_float() && !from.is_float() => {
                        Some(origin)
                    }
                    _ => Some(computed(changed())),
                },
            }
        })
    }
}
