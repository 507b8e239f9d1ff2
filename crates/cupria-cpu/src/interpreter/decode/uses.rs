//! Notes for the checks where the values of loads and stores come from, and what becomes of them.

use cupria_ptx::{AtomicOp, Computation, IntegerOp, Order, Space};

use super::allocate::own;
use crate::interpreter::code::{Formula, Kind, Op};
use crate::interpreter::registers::Reg;

/// Marks the volatile loads whose values cannot reach a branch, other than through arithmetic on floats.
///
/// A thread may poll a flag while another sets it. A load of data needs the write to come first, and `volatile` alone
/// does not see to that.
pub(super) fn mark_data(ops: &mut [Op], registers: usize) {
    if !ops.iter().any(|op| matches!(op.kind, Kind::Load(access, _) if access.order == Order::Volatile)) {
        return;
    }
    let mut makers = vec![Vec::new(); registers];
    let mut pending = Vec::new();
    for (pc, op) in ops.iter().enumerate() {
        pending.extend(own([&op.guard]));
        match op.kind {
            Kind::Compute(Formula::Computation(Computation::Float { .. }), _) => {}
            Kind::Compute(..) | Kind::Carry(_) | Kind::Collective(_) => {
                own(op.writes()).for_each(|register| makers[register].push(pc))
            }
            // A flag's value may go to the rest of the block, or to another function, before it decides.
            Kind::Store(access, _)
                if access.order == Order::Weak && access.space != Space::Global && !access.ty.is_float() =>
            {
                pending.extend(own(&op.inputs[1..]));
            }
            Kind::Barrier(_) | Kind::JumpTable(_) | Kind::Atomic(_, AtomicOp::CompareAndSwap) => {
                pending.extend(own(&op.inputs))
            }
            _ => {}
        }
    }
    let mut decides = vec![false; registers];
    while let Some(register) = pending.pop() {
        if !std::mem::replace(&mut decides[register], true) {
            pending.extend(makers[register].iter().flat_map(|&pc| own(&ops[pc].inputs)));
        }
    }
    for op in ops {
        if let Kind::Load(access, _) = &mut op.kind {
            access.is_data =
                access.order == Order::Volatile && !own(&op.outputs).any(|register| decides[register]);
        }
    }
}

/// The one op that writes each register, if there is just one.
fn sole_writers(ops: &[Op], registers: usize) -> Vec<Option<usize>> {
    let mut writers = vec![None; registers];
    let mut is_written = vec![false; registers];
    for (pc, op) in ops.iter().enumerate() {
        for register in own(op.writes()) {
            writers[register] = (!std::mem::replace(&mut is_written[register], true)).then_some(pc);
        }
    }
    writers
}

/// Marks the accesses whose operands depend on the path that led to them.
pub(super) fn mark_merged(ops: &mut [Op], registers: usize) {
    let mut varies: Vec<_> = sole_writers(ops, registers).iter().map(Option::is_none).collect();
    for op in ops {
        let has_varying_input = own(&op.inputs).any(|register| varies[register]);
        match &mut op.kind {
            Kind::Compute(..) => own(&op.outputs).for_each(|register| varies[register] |= has_varying_input),
            Kind::Load(access, _) | Kind::Store(access, _) | Kind::Atomic(access, _) => {
                access.may_be_merged |= has_varying_input
            }
            _ => {}
        }
    }
}

/// Marks the stores to local memory, which a debug build makes through generic addresses.
pub(super) fn mark_local(ops: &mut [Op], registers: usize) {
    let mut is_local = vec![false; registers];
    for op in ops {
        let is_from_local = |inputs: &[Reg]| own(inputs).any(|register| is_local[register]);
        let points_there = match &mut op.kind {
            Kind::Store(access, _) => {
                access.is_to_local = access.space == Space::Local || is_from_local(&op.inputs[..1]);
                continue;
            }
            Kind::FrameAddress(_) => true,
            Kind::Compute(
                Formula::Move | Formula::Computation(Computation::Integer { op: IntegerOp::Add, .. }),
                _,
            ) => is_from_local(&op.inputs),
            _ => false,
        };
        own(op.writes()).for_each(|register| is_local[register] = points_there);
    }
}

/// Marks the loads whose values only reach stores that one fixed set of threads makes. Triton has surplus threads
/// repeat the loads of others, and leaves them out of the stores.
pub(super) fn mark_surplus(ops: &mut [Op], registers: usize) {
    let writers = sole_writers(ops, registers);
    let writer = |reg: Reg| own([&reg]).find_map(|register| writers[register]);
    // For each register that is read: the predicate that all its readers need, or absent.
    let mut needs: Vec<Option<Reg>> = vec![None; registers];
    for pc in (0..ops.len()).rev() {
        let op = &ops[pc];
        let common = |a: Reg, b: Reg| if a == b { a } else { Reg::ABSENT };
        // A masked load follows a write of the default value, and comes before every read.
        let is_load = matches!(op.kind, Kind::Load(..)) && op.guard.is_present();
        let is_sole = own(&op.outputs).all(|register| writers[register].is_some());
        let of_outputs = own(&op.outputs)
            .filter_map(|register| needs[register])
            .reduce(common)
            .filter(|_| is_sole || is_load)
            .unwrap_or(Reg::ABSENT);
        let need = match op.kind {
            Kind::Compute(..) => of_outputs,
            Kind::Store(..) | Kind::Atomic(..) if op.negation == 0 => {
                let terms = match writer(op.guard).map(|at| &ops[at]) {
                    Some(Op {
                        kind:
                            Kind::Compute(
                                Formula::Computation(Computation::Integer { op: IntegerOp::And, .. }),
                                _,
                            ),
                        inputs,
                        ..
                    }) => &inputs[..2],
                    _ => &[op.guard][..],
                };
                terms.iter().copied().find(|term| !term.is_own()).unwrap_or(Reg::ABSENT)
            }
            _ => Reg::ABSENT,
        };
        own(op.reads()).for_each(|register| {
            needs[register] = Some(needs[register].map_or(need, |known| common(known, need)))
        });
        if let Kind::Load(access, _) = &mut ops[pc].kind {
            access.is_used_if = of_outputs;
        }
    }
}
