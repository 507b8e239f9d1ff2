//! Reads of textures, and reads and writes of surfaces.

use super::{Decoded, Decoder, Refusal};
use crate::parser::Argument;
use crate::{Address, Base, Boundary, Operand, Operation, Order, Space, Type};

impl Decoder<'_, '_> {
    /// Layered, cube and multi-sample geometries are not supported.
    fn axes(&mut self) -> Decoded<usize> {
        self.choice(&[(".1d", 1), (".2d", 2), (".3d", 3)]).ok_or(Refusal::Unsupported)
    }

    /// `[handle, {x, y}]`. Three coordinates come with a fourth, which means nothing.
    fn place(&mut self, argument: &Argument, axes: usize, ty: Type) -> Decoded<(Operand, Vec<Operand>)> {
        let Argument::Indexed(parts) = argument else {
            return Err(self.invalid("expected a handle and coordinates in brackets"));
        };
        // A reference in place of a handle, or a sampler of its own.
        let [handle @ Argument::Register(_), coordinates] = &parts[..] else {
            return Err(Refusal::Unsupported);
        };
        let given = if let Argument::Vector(given) = coordinates { given.len() } else { 1 };
        let mut coordinates = self.sources(coordinates, ty, if given == 4 { 4 } else { axes })?;
        coordinates.truncate(axes);
        Ok((self.source(handle, Type::U64)?, coordinates))
    }
}

pub(super) fn sample(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.ignore(&[".base"]);
    let has_level = decoder.flag(".level");
    let axes = decoder.axes()?;
    let required = 2 + usize::from(has_level);
    // Further operands are offsets, gradients or a depth to compare with.
    if !decoder.flag(".v4") || decoder.arguments.len() > required {
        return Err(Refusal::Unsupported);
    }
    let ty = decoder.ty(|ty| matches!(ty, Type::U32 | Type::S32 | Type::F32))?;
    let coordinate = decoder.ty(|ty| ty == Type::F32 || ty == Type::S32 && !has_level)?;
    let arguments = decoder.operands(required, 0)?;
    let (texture, coordinates) = decoder.place(&arguments[1], axes, coordinate)?;
    let level = arguments.get(2).map(|level| decoder.source(level, Type::F32)).transpose()?;
    let (values, resident) = match &arguments[0] {
        Argument::Both(both) => (&both[0], Some(decoder.destination(&both[1], Type::Pred)?)),
        values => (values, None),
    };
    let to = decoder.destinations(values, ty, 4)?;
    let is_indexed = coordinate == Type::S32;
    decoder.emit(Operation::Sample { to, texture, coordinates, is_indexed, level })?;
    // Only a sparse array has elements that are not resident.
    let always = |to| Operation::Move { ty: Type::Pred, to, from: Operand::Immediate(1) };
    resident.map_or(Ok(()), |to| decoder.emit(always(to)))
}

pub(super) fn surface(decoder: &mut Decoder<'_, '_>) -> Decoded {
    if !decoder.flag(".b") {
        return Err(Refusal::Unsupported);
    }
    decoder.ignore(&[".ca", ".cg", ".cs", ".cv", ".wb", ".wt"]);
    let axes = decoder.axes()?;
    let count = decoder.choice(&[(".v2", 2), (".v4", 4)]).unwrap_or(1);
    let modes = [(".trap", Boundary::Trap), (".clamp", Boundary::Clamp), (".zero", Boundary::Zero)];
    let boundary = decoder.choice(&modes).unwrap_or(Boundary::Trap);
    let ty =
        decoder.ty(|ty| matches!(ty, Type::B8 | Type::B16 | Type::B32) || ty == Type::B64 && count < 4)?;
    let arguments = decoder.operands(2, 0)?;
    let is_write = decoder.opcode == "sust";
    let (surface, coordinates) = decoder.place(&arguments[usize::from(!is_write)], axes, Type::S32)?;
    let to = decoder.body.temporary(Type::U64)?;
    let size = ty.bytes() * count as u32;
    let space = Space::Global;
    let order = Order::Weak;
    let address = Address { base: Base::Register(to), offset: 0 };
    let access = match is_write {
        true => {
            Operation::Store { space, order, ty, address, from: decoder.sources(&arguments[1], ty, count)? }
        }
        false => {
            Operation::Load { space, order, ty, address, to: decoder.destinations(&arguments[0], ty, count)? }
        }
    };
    decoder.emit(Operation::SurfaceAddress { to, surface, coordinates, size, is_write, boundary })?;
    decoder.emit(access)
}
