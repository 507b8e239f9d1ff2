//! Checks operands against the types that an instruction wants, and reduces them to registers and constants.

use super::{Decoded, Decoder};
use crate::parser::{Argument, Body};
use crate::{Computation, Error, IntegerOp, Operand, Operation, Register, Special, Type};

fn check(body: &Body<'_>, register: Register, wanted: Type) -> Result<Register, Error> {
    let found = body.type_of(register);
    if found.bits() >= wanted.bits() && (found == Type::Pred) == (wanted == Type::Pred) {
        return Ok(register);
    }
    Err(body.error(format!("a .{found:?} register cannot stand for a .{wanted:?}").to_lowercase()))
}

/// A value to read. Anything but a register or a constant is first put into a temporary register.
pub(crate) fn source(body: &mut Body<'_>, argument: &Argument, ty: Type) -> Result<Operand, Error> {
    match *argument {
        Argument::Register(register) => check(body, register, ty).map(Operand::Register),
        Argument::Constant(constant) => constant
            .bits(ty)
            .map(Operand::Immediate)
            .ok_or_else(|| body.error("expected an integer, found a float")),
        _ => {
            let to = body.temporary(ty)?;
            assign(body, to, argument, ty)?;
            Ok(Operand::Register(to))
        }
    }
}

/// Emits what `mov` does with one value.
pub(super) fn assign(body: &mut Body<'_>, to: Register, argument: &Argument, ty: Type) -> Result<(), Error> {
    let operation = match *argument {
        Argument::Register(_) | Argument::Constant(_) => {
            Operation::Move { ty, to, from: source(body, argument, ty)? }
        }
        Argument::Special(special) if ty != Type::Pred || special == Special::IsExplicitCluster => {
            Operation::ReadSpecial { to, special }
        }
        Argument::Symbol { symbol, offset, .. } if ty != Type::Pred => {
            Operation::AddressOf { to, symbol, offset }
        }
        Argument::Negated(predicate) if ty == Type::Pred => {
            let mut inputs = [Operand::Immediate(0); 5];
            inputs[0] = Operand::Register(predicate);
            Operation::Compute {
                op: Computation::Integer { op: IntegerOp::Not, ty },
                outputs: [Some(to), None],
                inputs,
            }
        }
        _ => return Err(body.error(format!("expected a .{ty:?} value").to_lowercase())),
    };
    body.emit(operation);
    Ok(())
}

impl Decoder<'_, '_> {
    pub(super) fn source(&mut self, argument: &Argument, ty: Type) -> Decoded<Operand> {
        Ok(source(self.body, argument, ty)?)
    }

    pub(super) fn destination(&mut self, argument: &Argument, ty: Type) -> Decoded<Register> {
        match *argument {
            Argument::Register(register) => Ok(check(self.body, register, ty)?),
            Argument::Sink => Ok(self.body.temporary(ty)?),
            _ => Err(self.invalid("the result must be a register")),
        }
    }

    /// `d` or `d|p`.
    pub(super) fn destination_and_predicate(
        &mut self,
        argument: &Argument,
        ty: Type,
    ) -> Decoded<(Register, Option<Register>)> {
        match argument {
            Argument::Both(both) => {
                Ok((self.destination(&both[0], ty)?, Some(self.destination(&both[1], Type::Pred)?)))
            }
            _ => Ok((self.destination(argument, ty)?, None)),
        }
    }

    pub(super) fn sources(&mut self, argument: &Argument, ty: Type, count: usize) -> Decoded<Vec<Operand>> {
        self.each(argument, count, |decoder, part| decoder.source(part, ty))
    }

    pub(super) fn destinations(
        &mut self,
        argument: &Argument,
        ty: Type,
        count: usize,
    ) -> Decoded<Vec<Register>> {
        self.each(argument, count, |decoder, part| decoder.destination(part, ty))
    }

    fn each<T>(
        &mut self,
        argument: &Argument,
        count: usize,
        reduce: impl Fn(&mut Self, &Argument) -> Decoded<T>,
    ) -> Decoded<Vec<T>> {
        let halves;
        let parts = match argument {
            Argument::Vector(parts) => parts,
            Argument::Wide(registers) => {
                halves = registers.map(Argument::Register);
                &halves[..]
            }
            _ => std::slice::from_ref(argument),
        };
        if parts.len() != count {
            return Err(self.invalid(format!("expected {count} values, found {}", parts.len())));
        }
        parts.iter().map(|part| reduce(self, part)).collect()
    }

    /// An operand that must be a constant.
    pub(super) fn literal(&self, argument: &Argument) -> Decoded<u32> {
        let value = if let Argument::Constant(constant) = argument { constant.integer() } else { None };
        value
            .and_then(|value| value.try_into().ok())
            .ok_or_else(|| self.invalid("expected a 32-bit constant"))
    }
}
