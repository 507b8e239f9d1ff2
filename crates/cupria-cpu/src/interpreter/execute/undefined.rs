//! Follows undefined values from register to register.

use cupria_ptx::{Computation, IntegerOp, Type};

use super::Executor;
use crate::interpreter::checks::{Origin, Origins, RowKey};
use crate::interpreter::code::{Access, Formula, Kind, Op};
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
            _ => {
                let lanes = self.path.lanes & !self.lanes_on_detours();
                if self.begin_detour(op, lanes) {
                    Ok(())
                } else {
                    self.require_defined(op.guard, lanes, "decides a branch")
                }
            }
        }
    }

    /// Passes undefined values from an op's inputs to its outputs, before it runs.
    pub(super) fn track(&mut self, op: &Op, lanes: u32) -> Outcome {
        let lanes = lanes & !self.follow_detours(op, lanes);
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
            Kind::Load(ref access, _) if self.looks_up_coefficients(op, access, lanes) => {
                let origins = self.origins(op.inputs[0]).copied().unwrap_or_default();
                op.outputs.iter().for_each(|&reg| self.set_origins(reg, lanes, |lane| origins[lane]));
                return Ok(());
            }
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

    /// Whether a load with an undefined address reads a table of the maths library, which keeps within its bounds.
    fn looks_up_coefficients(&mut self, op: &Op, access: &Access, lanes: u32) -> bool {
        let Some(lane) =
            self.origins(op.inputs[0]).and_then(|row| each(lanes).find(|&lane| row[lane].is_some()))
        else {
            return false;
        };
        let start = self.span(access, self.generic(access, self.banks.get(op.inputs[0], lane))).start;
        let mut variables = self.grid.program.variables().iter().zip(self.grid.launch.instance.addresses());
        variables.any(|(variable, &address)| address == start && variable.name.starts_with("__cudart_"))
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
            // Padding that is packed beside a field leaves a word that is partly defined, which passes.
            let is_mixed =
                (0..origins.len()).any(|index| op.inputs[index].is_own() && origins[index].is_none());
            let unknowns = origins.map(|origin| origin.map_or(0, |origin| origin.unknown));
            let changed = || origin.with_identity((self.path.frame.site.pc, self.thread(lane), unknowns));
            let computed = |origin| Origin { may_be_padding: false, is_masked: false, ..origin };
            let sum =
                |unknown: u32| (unknown != 0).then_some(computed(Origin { unknown, bits: !0, ..origin }));
            let moved = Origin { bits: !0, ..origin };
            let masked = |bits: u64| {
                (bits != 0 && (!origin.may_be_padding || !is_mixed)).then(|| Origin {
                    is_masked: true,
                    bits,
                    ..changed()
                })
            };
            // The undefined bits of each operand that the other does not override with this value.
            let surviving = |dominant: u64, ty: Type| {
                let [a, b] = [0, 1].map(|index| origins[index].map_or(0, |origin| origin.bits));
                (a & (b | value(1) ^ dominant) | b & (a | value(0) ^ dominant))
                    & u64::MAX >> (64 - ty.bits().min(64))
            };
            match formula {
                Formula::Move => Some(origin),
                Formula::Unpack(_) => Some(moved),
                Formula::Pack(_) => (!is_mixed).then_some(moved),
                Formula::Computation(computation) => match computation {
                    Computation::Select { .. } => origins[2].or(origins[usize::from(value(2) & 1 == 0)]),
                    Computation::Integer { op: IntegerOp::And, ty } => masked(surviving(0, ty)),
                    Computation::Integer { op: IntegerOp::Or, ty } => masked(surviving(!0, ty)),
                    Computation::Integer { op: IntegerOp::Shl | IntegerOp::Shr, .. } => masked(!0),
                    Computation::Integer { op: IntegerOp::Prmt(_) | IntegerOp::Bfi, .. } => {
                        (!is_mixed).then_some(moved)
                    }
                    // A scan takes its own input out of an inclusive sum, to get the exclusive one.
                    Computation::Integer { op: IntegerOp::Add, .. } => {
                        sum(unknowns[0].wrapping_add(unknowns[1]))
                    }
                    Computation::Integer { op: IntegerOp::Sub, .. } => {
                        sum(unknowns[0].wrapping_sub(unknowns[1]))
                    }
                    Computation::Convert { to, from, .. } if !to.is_float() && !from.is_float() => {
                        Some(moved)
                    }
                    _ => Some(computed(changed())),
                },
            }
        })
    }
}
