//! Barriers that live in shared memory, and the asynchronous stores that they count.

use super::memory::ATOMIC_OPS;
use super::{Decoded, Decoder, Refusal};
use crate::Operand::Immediate;
use crate::Type::*;
use crate::parser::Argument;
use crate::{
    Computation, IntegerOp, MBARRIER_COUNT_BITS, MbarrierAction, Operand, Operation, Order, Register, Scope,
    Space,
};

const NONE: Operand = Immediate(0);

impl Decoder<'_, '_> {
    fn emit_on_barrier(
        &mut self,
        action: MbarrierAction,
        to: Option<Register>,
        (barrier, stated): (&Argument, Option<Space>),
        inputs: [Operand; 2],
    ) -> Decoded {
        let (space, address) = self.address_in_register(barrier, stated)?;
        self.emit(Operation::Mbarrier { action, to, space, address, inputs })
    }
}

/// Every arrival is taken to release, and every wait to acquire, for the whole cluster.
pub(super) fn operation(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let stated = decoder.space();
    let _ = decoder.order();
    decoder.ty(|ty| ty == B64)?;
    let expects = decoder.flag(".expect_tx");
    if let Some(drops) = decoder.choice(&[(".arrive", false), (".arrive_drop", true)]) {
        decoder.flag(".noComplete");
        let arguments = decoder.operands(2, 1)?;
        let given = arguments.get(2).map_or(Ok(Immediate(1)), |count| decoder.source(count, U32))?;
        let to = decoder.destination(&arguments[0], B64)?;
        let inputs = if expects { [Immediate(1), given] } else { [given, NONE] };
        return decoder.emit_on_barrier(
            MbarrierAction::Arrive { drops },
            Some(to),
            (&arguments[1], stated),
            inputs,
        );
    }
    if decoder.flag(".test_wait") || decoder.flag(".try_wait") {
        // A state and a parity both hold the phase that is waited on in their lowest bit.
        let awaited_type = if decoder.flag(".parity") { U32 } else { B64 };
        let arguments = decoder.operands(3, 1)?;
        let to = decoder.destination(&arguments[0], Pred)?;
        let awaited = decoder.source(&arguments[2], awaited_type)?;
        return decoder.emit_on_barrier(
            MbarrierAction::Test,
            Some(to),
            (&arguments[1], stated),
            [awaited, NONE],
        );
    }
    if decoder.flag(".pending_count") {
        let arguments = decoder.operands(2, 0)?;
        let to = decoder.destination(&arguments[0], U32)?;
        let state = decoder.source(&arguments[1], B64)?;
        let op = Computation::Integer { op: IntegerOp::Bfe, ty: U32 };
        let inputs = [state, Immediate(1), Immediate(MBARRIER_COUNT_BITS.into()), NONE, NONE];
        return decoder.emit(Operation::Compute { op, outputs: [Some(to), None], inputs });
    }
    if decoder.flag(".inval") {
        return decoder.emit(Operation::Hint);
    }
    let action = match decoder
        .choice(&[(".init", MbarrierAction::Init), (".complete_tx", MbarrierAction::Complete)])
    {
        None if expects => MbarrierAction::Arrive { drops: false },
        action => action.ok_or(Refusal::Unsupported)?,
    };
    let arguments = decoder.operands(2, 0)?;
    let count = decoder.source(&arguments[1], U32)?;
    let inputs = if action == MbarrierAction::Init { [count, NONE] } else { [NONE, count] };
    decoder.emit_on_barrier(action, None, (&arguments[0], stated), inputs)
}

/// `cp.async.mbarrier.arrive`. Without `.noinc`, its arrival only cancels its own increment.
pub(super) fn arrive_after_copies(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.ignore(&[".arrive", ".b64"]);
    let stated = decoder.space();
    let inputs = [Immediate(decoder.flag(".noinc").into()), NONE];
    let barrier = &decoder.operands(1, 0)?[0];
    decoder.emit_on_barrier(MbarrierAction::ArriveAfterCopies, None, (barrier, stated), inputs)
}

/// `st.async` and `red.async`: the access, and then its bytes are counted.
pub(super) fn counted_write(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let stated = decoder.space();
    let _ = decoder.order();
    let op = decoder.choice(&ATOMIC_OPS);
    if !decoder.flag(".mbarrier::complete_tx::bytes") {
        return Err(Refusal::Unsupported);
    }
    let (ty, count) = decoder.values()?;
    let arguments = decoder.operands(3, 0)?;
    let (space, address) = decoder.writable_address(&arguments[0], stated)?;
    let from = decoder.sources(&arguments[1], ty, count)?;
    let order = Order::Relaxed(Scope::Cluster);
    decoder.emit(match op {
        Some(op) => Operation::Atomic { op, space, order, ty, to: None, address, inputs: [from[0], NONE] },
        None => Operation::Store { space, order: Order::Weak, ty, address, from },
    })?;
    let bytes = Immediate(u64::from(ty.bytes()) * count as u64);
    decoder.emit_on_barrier(MbarrierAction::Complete, None, (&arguments[2], stated), [NONE, bytes])
}
