//! Calls, barriers, and what a warp does together.

use super::memory::ATOMIC_OPS;
use super::operands::assign;
use super::{Decoded, Decoder};
use crate::Type::{B32, B64, Pred, S32, U32};
use crate::constant::Constant;
use crate::parser::Argument;
use crate::{
    BarrierKind, BarrierReduction, Callee, Function, Operand, Operation, ShuffleMode, Slot, Symbol, VoteMode,
};

impl Decoder<'_, '_> {
    fn optional_word(&mut self, argument: Option<&Argument>) -> Decoded<Option<Operand>> {
        argument.map(|argument| self.source(argument, B32)).transpose()
    }

    fn add_slots(&self, argument: &Argument, slots: &mut Vec<Slot>) -> Decoded {
        match argument {
            &Argument::Register(register) => slots.push(Slot::Register(register)),
            Argument::Wide(halves) => slots.extend(halves.map(Slot::Register)),
            Argument::Vector(parts) => return parts.iter().try_for_each(|part| self.add_slots(part, slots)),
            &Argument::Symbol { symbol: Symbol::Frame(offset), offset: 0, size } => {
                slots.push(Slot::Frame { offset, size })
            }
            _ => return Err(self.invalid("expected a register or a `.param` variable")),
        }
        Ok(())
    }

    /// Puts a constant into a register of the width that the callee wants, as far as that is known.
    fn constant_slot(
        &mut self,
        argument: &Argument,
        callee: Option<&Function>,
        index: usize,
    ) -> Decoded<Slot> {
        let ty = match callee.and_then(|callee| Some((callee, *callee.params.get(index)?))) {
            Some((callee, Slot::Register(register))) => callee.registers[register.0 as usize],
            Some((_, Slot::Frame { size: ..=4, .. })) => B32,
            None if matches!(argument, Argument::Constant(Constant::Single(_))) => B32,
            _ => B64,
        };
        let to = self.body.add_registers(ty, 1)?;
        assign(self.body, to, argument, ty)?;
        Ok(Slot::Register(to))
    }
}

pub(super) fn call(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.flag(".uni");
    let (returned, rest) = match decoder.operands(1, 3)? {
        [Argument::List(results), rest @ ..] => (&results[..], rest),
        rest => (&[][..], rest),
    };
    let callee = match rest.first() {
        Some(&Argument::Symbol { symbol: Symbol::Function(index), offset: 0, .. }) => Callee::Direct(index),
        Some(&Argument::Register(register)) if decoder.body.type_of(register).bits() == 64 => {
            Callee::Indirect(register)
        }
        _ => return Err(decoder.invalid("expected a function, or its address in a register")),
    };
    let passed = match rest.get(1) {
        Some(Argument::List(arguments)) => &arguments[..],
        // A lone constant in brackets reads as an expression.
        Some(constant @ Argument::Constant(_)) => std::slice::from_ref(constant),
        _ => &[],
    };
    let function =
        if let Callee::Direct(index) = callee { decoder.functions.get(index as usize) } else { None };
    let mut arguments = Vec::new();
    let mut results = Vec::new();
    for argument in passed {
        match argument {
            Argument::Constant(_) => {
                arguments.push(decoder.constant_slot(argument, function, arguments.len())?)
            }
            _ => decoder.add_slots(argument, &mut arguments)?,
        }
    }
    returned.iter().try_for_each(|result| decoder.add_slots(result, &mut results))?;
    if let Some(function) = function {
        if function.kernel.is_some() {
            return Err(decoder.invalid(format!("`{}` is a kernel", function.name)));
        }
        let takes = function.params.len();
        let gives = function.results.len();
        if (takes, gives) != (arguments.len(), results.len()) {
            return Err(
                decoder.invalid(format!("`{}` has {takes} parameters and {gives} results", function.name))
            );
        }
    }
    decoder.emit(Operation::Call { callee, arguments, results })
}

pub(super) fn barrier(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let is_aligned = decoder.flag(".aligned") || decoder.opcode == "bar";
    if decoder.flag(".cluster") {
        // As for an `mbarrier`, a relaxed one orders memory too.
        decoder.order();
        let waits = decoder.required_choice(&[(".arrive", false), (".wait", true)])?;
        decoder.operands(0, 0)?;
        return decoder.emit(if waits { Operation::ClusterWait } else { Operation::ClusterArrive });
    }
    decoder.flag(".cta");
    let is_warp = decoder.flag(".warp");
    let action = decoder.required_choice(&[(".sync", "sync"), (".arrive", "arrive"), (".red", "red")])?;
    if is_warp && action == "sync" {
        let mask = decoder.source(&decoder.operands(1, 0)?[0], B32)?;
        return decoder.emit(Operation::SyncWarp { mask });
    }
    let (kind, arguments) = match action {
        "sync" => (BarrierKind::Sync, decoder.operands(1, 1)?),
        "arrive" => (BarrierKind::Arrive, decoder.operands(2, 0)?),
        _ => {
            use BarrierReduction::{And, Count, Or};
            let op = decoder.required_choice(&[(".popc", Count), (".and", And), (".or", Or)])?;
            let ty = decoder.ty(|ty| ty == if op == Count { U32 } else { Pred })?;
            let arguments = decoder.operands(3, 1)?;
            let last = arguments.len() - 1;
            let to = decoder.destination(&arguments[0], ty)?;
            let predicate = decoder.source(&arguments[last], Pred)?;
            (BarrierKind::Reduce { op, to, predicate }, &arguments[1..last])
        }
    };
    let id = decoder.source(&arguments[0], U32)?;
    let threads = decoder.optional_word(arguments.get(1))?;
    decoder.emit(Operation::Barrier { kind, id, threads, is_aligned })
}

pub(super) fn elect(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.flag(".sync");
    let arguments = decoder.operands(2, 0)?;
    let (to, is_leader) = decoder.destination_and_predicate(&arguments[0], B32)?;
    let mask = decoder.source(&arguments[1], B32)?;
    decoder.emit(Operation::Elect { to, is_leader, mask })
}

pub(super) fn vote(decoder: &mut Decoder<'_, '_>) -> Decoded {
    use VoteMode::{All, Any, Ballot, Uniform};
    let has_mask = decoder.flag(".sync");
    let mode =
        decoder.required_choice(&[(".all", All), (".any", Any), (".uni", Uniform), (".ballot", Ballot)])?;
    let ty = decoder.ty(|ty| ty == if mode == Ballot { B32 } else { Pred })?;
    let arguments = decoder.operands(2 + usize::from(has_mask), 0)?;
    let to = decoder.destination(&arguments[0], ty)?;
    let predicate = decoder.source(&arguments[1], Pred)?;
    let mask = decoder.optional_word(arguments.get(2))?;
    decoder.emit(Operation::Vote { mode, to, predicate, mask })
}

pub(super) fn shuffle(decoder: &mut Decoder<'_, '_>) -> Decoded {
    use ShuffleMode::{Butterfly, Down, Index, Up};
    let has_mask = decoder.flag(".sync");
    let mode =
        decoder.required_choice(&[(".up", Up), (".down", Down), (".bfly", Butterfly), (".idx", Index)])?;
    decoder.ty(|ty| ty == B32)?;
    let arguments = decoder.operands(4 + usize::from(has_mask), 0)?;
    let (to, in_range) = decoder.destination_and_predicate(&arguments[0], B32)?;
    let [value, lane, bounds] = [1, 2, 3].map(|index| decoder.source(&arguments[index], B32));
    let mask = decoder.optional_word(arguments.get(4))?;
    decoder.emit(Operation::Shuffle { mode, to, in_range, value: value?, lane: lane?, bounds: bounds?, mask })
}

pub(super) fn match_values(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.flag(".sync");
    let all = decoder.required_choice(&[(".all", true), (".any", false)])?;
    let ty = decoder.ty(|ty| matches!(ty, B32 | B64))?;
    let arguments = decoder.operands(3, 0)?;
    let (to, agreed) = decoder.destination_and_predicate(&arguments[0], B32)?;
    let value = decoder.source(&arguments[1], ty)?;
    let mask = decoder.source(&arguments[2], B32)?;
    decoder.emit(Operation::Match { all, ty, to, agreed, value, mask })
}

pub(super) fn reduce(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.flag(".sync");
    let op = decoder.required_choice(&ATOMIC_OPS[..6])?;
    let ty = decoder.ty(|ty| matches!(ty, B32 | U32 | S32))?;
    let arguments = decoder.operands(3, 0)?;
    let to = decoder.destination(&arguments[0], ty)?;
    let value = decoder.source(&arguments[1], ty)?;
    let mask = decoder.source(&arguments[2], B32)?;
    decoder.emit(Operation::Reduce { op, ty, to, value, mask })
}

pub(super) fn simple(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let has_operand = matches!(decoder.opcode, "activemask" | "nanosleep");
    if has_operand {
        decoder.ty(|ty| matches!(ty, B32 | U32))?;
    }
    decoder.flag(".uni");
    let arguments = decoder.operands(has_operand.into(), 0)?;
    let operation = match decoder.opcode {
        "activemask" => Operation::ActiveMask { to: decoder.destination(&arguments[0], B32)? },
        "nanosleep" => Operation::Sleep { nanoseconds: decoder.source(&arguments[0], U32)? },
        "ret" => Operation::Return,
        "exit" => Operation::Exit,
        _ => Operation::Trap,
    };
    decoder.emit(operation)
}
