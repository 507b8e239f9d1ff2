//! Tells the volatile loads of flags from those of data.
//!
//! A thread may poll a flag while another sets it. A volatile load of data needs the write to come first, and
//! `volatile` alone does not see to that.

use cupria_ptx::{Computation, Order, Space};

use super::allocate::own;
use crate::interpreter::code::{Formula, Kind, Op};

/// Marks the volatile loads whose values cannot reach a branch, other than through arithmetic on floats.
pub(super) fn mark_data(ops: &mut [Op], registers: usize) {
    if !ops.iter().any(|op| matches!(op.kind, Kind::Load(access, _) if access.order == Order::Volatile)) {
        return;
    }
    let (mut makers, mut pending) = (vec![Vec::new(); registers], Vec::new());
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
            Kind::Barrier(_) | Kind::JumpTable(_) | Kind::Atomic(_, cupria_ptx::AtomicOp::CompareAndSwap) => {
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
