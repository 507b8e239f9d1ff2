//! Barriers that live in shared memory, as `cuda::barrier` uses them, reduced to operations on one word.
//!
//! PTX leaves that word opaque; [`AtomicOp::Arrive`] gives the layout chosen here.

use super::{Decoded, Decoder, Refusal};
use crate::Operand::Immediate;
use crate::Type::{self, *};
use crate::{AtomicOp, Comparison, Computation, IntegerOp, Operand, Operation, Order, Register};

const COUNT_MASK: u64 = (1 << AtomicOp::BARRIER_COUNT_BITS) - 1;

impl Decoder<'_, '_> {
    fn emit_compute(&mut self, op: Computation, to: Register, given: &[Operand]) -> Decoded {
        let mut inputs = [Immediate(0); 5];
        inputs[..given.len()].copy_from_slice(given);
        self.emit(Operation::Compute { op, outputs: [Some(to), None], inputs })
    }

    fn integer(&mut self, op: IntegerOp, ty: Type, result: Type, inputs: &[Operand]) -> Decoded<Operand> {
        let to = self.body.temporary(result)?;
        self.emit_compute(Computation::Integer { op, ty }, to, inputs)?;
        Ok(Operand::Register(to))
    }
}

pub(super) fn operation(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let (stated, order) = (decoder.space(), decoder.order());
    decoder.ty(|ty| ty == B64)?;
    if let Some(drops) = decoder.choice(&[(".arrive", false), (".arrive_drop", true)]) {
        decoder.flag(".noComplete");
        let arguments = decoder.operands(2, 1)?;
        let (space, address) = decoder.writable_address(&arguments[1], stated)?;
        let count = arguments.get(2).map_or(Ok(Immediate(1)), |count| decoder.source(count, U32))?;
        let (to, inputs) = (
            Some(decoder.destination(&arguments[0], B64)?),
            [count, if drops { count } else { Immediate(0) }],
        );
        let order = order.unwrap_or(Order::Release);
        return decoder.emit(Operation::Atomic {
            op: AtomicOp::Arrive,
            space,
            order,
            ty: B64,
            to,
            address,
            inputs,
        });
    }
    if decoder.flag(".test_wait") || decoder.flag(".try_wait") {
        // A state and a parity both hold the phase that is waited on in their lowest bit.
        let awaited_type = if decoder.flag(".parity") { U32 } else { B64 };
        let arguments = decoder.operands(3, 1)?;
        let (space, address) = decoder.address(&arguments[1], stated)?;
        let (awaited, word) = (decoder.source(&arguments[2], awaited_type)?, decoder.body.temporary(B64)?);
        decoder.emit(Operation::Load {
            space,
            order: order.unwrap_or(Order::Acquire),
            ty: B64,
            to: vec![word],
            address,
        })?;
        let phase = decoder.integer(IntegerOp::And, B32, B32, &[Operand::Register(word), Immediate(1)])?;
        let awaited = decoder.integer(IntegerOp::And, B32, B32, &[awaited, Immediate(1)])?;
        let has_passed = Computation::Compare {
            comparison: Comparison::Ne,
            ty: U32,
            flush: false,
            combine: None,
            result: Pred,
        };
        let to = decoder.destination(&arguments[0], Pred)?;
        return decoder.emit_compute(has_passed, to, &[phase, awaited]);
    }
    if decoder.flag(".init") {
        let arguments = decoder.operands(2, 0)?;
        let (space, address) = decoder.writable_address(&arguments[0], stated)?;
        let as_both_counts = Immediate(2 | 2 << AtomicOp::BARRIER_COUNT_BITS);
        let count = decoder.source(&arguments[1], U32)?;
        let word = decoder.integer(IntegerOp::MulWide, U32, U64, &[count, as_both_counts])?;
        return decoder.emit(Operation::Store {
            space,
            order: Order::Relaxed,
            ty: B64,
            address,
            from: vec![word],
        });
    }
    if decoder.flag(".pending_count") {
        let arguments = decoder.operands(2, 0)?;
        let (to, state) = (decoder.destination(&arguments[0], U32)?, decoder.source(&arguments[1], B64)?);
        let shifted = decoder.integer(IntegerOp::Shr, U32, U32, &[state, Immediate(1)])?;
        return decoder.emit_compute(
            Computation::Integer { op: IntegerOp::And, ty: B32 },
            to,
            &[shifted, Immediate(COUNT_MASK)],
        );
    }
    // What is left counts the bytes of bulk copies, which are not supported.
    if decoder.flag(".inval") { decoder.emit(Operation::Hint) } else { Err(Refusal::Unsupported) }
}

/// `cp.async.mbarrier.arrive`. Copies are complete once issued, so the arrival is at once. Without `.noinc`
/// it cancels its own increment, and only publishes the copies.
pub(super) fn arrive_after_copies(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.ignore(&[".arrive", ".b64"]);
    let (stated, inputs) = (decoder.space(), [Immediate(decoder.flag(".noinc").into()), Immediate(0)]);
    let (space, address) = decoder.writable_address(&decoder.operands(1, 0)?[0], stated)?;
    decoder.emit(Operation::Atomic {
        op: AtomicOp::Arrive,
        space,
        order: Order::Release,
        ty: B64,
        to: None,
        address,
        inputs,
    })
}
