//! Bulk copies, tensor maps, and the groups in which asynchronous work is waited for.

use super::memory::ATOMIC_OPS;
use super::{Decoded, Decoder, Refusal};
use crate::Operand::Immediate;
use crate::Type::{self, *};
use crate::parser::Argument;
use crate::{
    Address, Base, BulkCopy, BulkSide, Computation, Engine, IntegerOp, Operand, Operation, Order, Space,
    Special, tensor_map,
};

impl Decoder<'_, '_> {
    /// `commit_group` or `wait_group`.
    pub(super) fn group_operation(&mut self, engine: Engine) -> Decoded {
        if self.required_choice(&[(".commit_group", true), (".wait_group", false)])? {
            self.operands(0, 0)?;
            return self.emit(Operation::CommitGroup(engine));
        }
        self.flag(".read");
        let pending = self.literal(&self.operands(1, 0)?[0])?;
        self.emit(Operation::WaitForGroups { engine, pending })
    }

    fn bulk_side(&mut self, argument: &Argument, space: Space, axes: Option<usize>) -> Decoded<BulkSide> {
        match (argument, axes.filter(|_| space == Space::Global)) {
            (Argument::Indexed(parts), Some(axes)) if parts.len() == 2 => Ok(BulkSide::Tensor {
                map: self.source(&parts[0], U64)?,
                coordinates: self.sources(&parts[1], S32, axes)?,
            }),
            (_, Some(_)) => Err(self.invalid("expected a tensor map with coordinates")),
            (_, None) => Ok(BulkSide::Bytes(space, self.address_in_register(argument, Some(space))?.1)),
        }
    }
}

pub(super) fn copy(decoder: &mut Decoder<'_, '_>) -> Decoded {
    if decoder.flag(".prefetch") {
        return decoder.emit(Operation::Hint);
    }
    let (Some(to), Some(from)) = (decoder.space(), decoder.space()) else {
        return decoder.group_operation(Engine::BulkStore);
    };
    decoder.ignore(&[".tensor", ".tile", ".noftz", ".cta_group::1"]);
    let axes = decoder.choice(&[(".1d", 1), (".2d", 2), (".3d", 3), (".4d", 4), (".5d", 5)]);
    let reduction = match decoder.flag(".reduce") {
        true => Some((decoder.required_choice(&ATOMIC_OPS[..8])?, decoder.take(Type::named))),
        false => None,
    };
    let is_counted =
        decoder.required_choice(&[(".mbarrier::complete_tx::bytes", true), (".bulk_group", false)])?;
    let is_multicast = decoder.flag(".multicast::cluster");
    let has_hint = decoder.flag(".L2::cache_hint");
    let has_type = reduction.is_none_or(|(_, ty)| ty.map_or(axes.is_some(), |ty| ty.bits() >= 16));
    if !has_type
        || !matches!(
            (to, from),
            (Space::Shared, Space::Global | Space::Shared) | (Space::Global, Space::Shared)
        )
    {
        return Err(Refusal::Unsupported);
    }
    let present = [axes.is_none(), is_counted, is_multicast, has_hint];
    let arguments = decoder.operands(2 + present.iter().filter(|&&is_present| is_present).count(), 0)?;
    let mut rest = arguments[2..].iter();
    let [size, barrier, multicast, _] = present.map(|is_present| if is_present { rest.next() } else { None });
    let copy = BulkCopy {
        to: decoder.bulk_side(&arguments[0], to, axes)?,
        from: decoder.bulk_side(&arguments[1], from, axes)?,
        size: size.map(|size| decoder.source(size, U32)).transpose()?,
        barrier: barrier
            .map(|at| decoder.address_in_register(at, Some(Space::Shared)))
            .transpose()?
            .map(|at| at.1),
        multicast: multicast.map(|blocks| decoder.source(blocks, B16)).transpose()?,
        reduction,
    };
    decoder.emit(Operation::CopyBulk(Box::new(copy)))
}

/// A map's fields are plain memory here, so these are loads and stores.
pub(super) fn change_tensor_map(decoder: &mut Decoder<'_, '_>) -> Decoded {
    if decoder.flag(".cp_fenceproxy") {
        return copy_tensor_map(decoder);
    }
    decoder.ignore(&[".replace", ".tile", ".b1024", ".b32", ".b64"]);
    // Each field's offset and type, and whether it has an entry for each axis.
    let (offset, ty, is_list) = decoder.required_choice(&[
        (".global_address", (tensor_map::ADDRESS, B64, false)),
        (".global_dim", (tensor_map::EXTENTS, B32, true)),
        (".global_stride", (tensor_map::STRIDES, B64, true)),
        (".box_dim", (tensor_map::BOX, B32, true)),
        (".element_stride", (tensor_map::STEPS, B32, true)),
        (".rank", (tensor_map::RANK, B8, false)),
        (".elemtype", (tensor_map::TYPE, B8, false)),
        (".interleave_layout", (tensor_map::INTERLEAVE, B8, false)),
        (".swizzle_mode", (tensor_map::SWIZZLE, B8, false)),
        (".fill_mode", (tensor_map::FILL, B8, false)),
    ])?;
    let stated = decoder.space();
    let arguments = decoder.operands(2 + usize::from(is_list), 0)?;
    let axis = if is_list { decoder.literal(&arguments[1])? } else { 0 };
    if axis > 4 {
        return Err(decoder.invalid("a tensor map has at most five axes"));
    }
    let (space, map) = decoder.writable_address(&arguments[0], stated)?;
    let address =
        Address { offset: map.offset.wrapping_add(offset as i64 + i64::from(axis * ty.bytes())), ..map };
    let from = vec![decoder.source(&arguments[1 + usize::from(is_list)], ty)?];
    decoder.emit(Operation::Store { space, order: Order::Weak, ty, address, from })
}

/// Each lane of the warp copies one word.
fn copy_tensor_map(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.ignore(&[".tensormap::generic", ".sync", ".aligned"]);
    let spaces = [decoder.space(), decoder.space()];
    let _ = decoder.order();
    let arguments = decoder.operands(3, 0)?;
    let lane = decoder.body.temporary(U32)?;
    let word = decoder.body.temporary(B32)?;
    decoder.emit(Operation::ReadSpecial { to: lane, special: Special::LaneId })?;
    let mut word_of = |side: usize| -> Decoded<(Space, Address)> {
        let (space, start) = decoder.address_in_register(&arguments[side], spaces[side])?;
        let base = match start.base {
            Base::Register(base) | Base::Register32(base) => Operand::Register(base),
            _ => Immediate(0),
        };
        let to = decoder.body.temporary(U64)?;
        let op = Computation::Integer { op: IntegerOp::MadWide, ty: U32 };
        let inputs = [Operand::Register(lane), Immediate(4), base, Immediate(0), Immediate(0)];
        decoder.emit(Operation::Compute { op, outputs: [Some(to), None], inputs })?;
        Ok((space, Address { base: Base::Register(to), ..start }))
    };
    let to = word_of(0)?;
    let from = word_of(1)?;
    let order = Order::Weak;
    let mask = Immediate(u32::MAX.into());
    decoder.emit(Operation::SyncWarp { mask })?;
    decoder.emit(Operation::Load { space: from.0, order, ty: B32, to: vec![word], address: from.1 })?;
    decoder.emit(Operation::Store {
        space: to.0,
        order,
        ty: B32,
        address: to.1,
        from: vec![Operand::Register(word)],
    })?;
    decoder.emit(Operation::SyncWarp { mask })
}
