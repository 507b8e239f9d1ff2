//! Moves, loads, stores, atomics and addresses.

use super::operands::assign;
use super::{Decoded, Decoder, Refusal};
use crate::Type::{self, *};
use crate::parser::Argument;
use crate::{
    Address, AtomicOp, Base, Computation, Engine, MAX_ALIGNMENT, Operand, Operation, Order, Scope, Space,
};

impl Decoder<'_, '_> {
    /// A shared address says itself which block of the cluster it is in.
    pub(super) fn space(&mut self) -> Option<Space> {
        let is_kernel = self.body.is_kernel();
        self.take(|word| match word {
            ".global" => Some(Space::Global),
            ".const" => Some(Space::Const),
            ".shared" | ".shared::cta" | ".shared::cluster" => Some(Space::Shared),
            ".param::entry" => Some(Space::Param),
            ".param" if is_kernel => Some(Space::Param),
            ".local" | ".param" | ".param::func" => Some(Space::Local),
            _ => None,
        })
    }

    fn scope(&mut self) -> Scope {
        use Scope::{Block, Cluster, Device};
        self.choice(&[(".cta", Block), (".cluster", Cluster), (".gpu", Device), (".sys", Device)])
            .unwrap_or(Device)
    }

    /// The order, if one is stated, and the scope.
    pub(super) fn order(&mut self) -> (Option<Order>, Scope) {
        self.flag(".mmio");
        let scope = self.scope();
        let order = self.choice(&[
            (".weak", Order::Weak),
            (".volatile", Order::Volatile),
            (".relaxed", Order::Relaxed(scope)),
            (".acquire", Order::Acquire(scope)),
            (".release", Order::Release(scope)),
            (".acq_rel", Order::AcquireRelease(scope)),
        ]);
        (order, scope)
    }

    /// Drops the hints about caches, and gives the number of operands that they add.
    fn cache_hints(&mut self) -> usize {
        let has_policy = self.flag(".L2::cache_hint");
        self.ignore(&[".ca", ".cg", ".cs", ".lu", ".cv", ".wb", ".wt", ".nc"]);
        self.modifiers.retain(|word| !word.starts_with(".L1::") && !word.starts_with(".L2::"));
        has_policy.into()
    }

    fn lanes(&mut self) -> Option<usize> {
        self.choice(&[(".v2", 2), (".v4", 4), (".v8", 8)])
    }

    /// The type and the number of the values that are moved.
    pub(super) fn values(&mut self) -> Decoded<(Type, usize)> {
        if self.flag(".b128") {
            return Ok((B64, 2));
        }
        let count = self.lanes().unwrap_or(1);
        Ok((self.ty(|ty| ty != Pred && ty.bytes() as usize * count <= 32)?, count))
    }

    /// A variable's name settles the space, and must agree with any that is stated.
    pub(super) fn address(&self, argument: &Argument, stated: Option<Space>) -> Decoded<(Space, Address)> {
        match (argument, stated) {
            (&Argument::Address(address, None), _) => Ok((stated.unwrap_or(Space::Generic), address)),
            // A kernel's calls have their parameters in its frame.
            (&Argument::Address(address, Some(Space::Local)), Some(Space::Param)) => {
                Ok((Space::Local, address))
            }
            (&Argument::Address(address, Some(space)), _) if stated.is_none_or(|stated| stated == space) => {
                Ok((space, address))
            }
            (Argument::Address(..), _) => Err(self.invalid("the variable is in another state space")),
            _ => Err(self.invalid("expected an address in brackets")),
        }
    }

    /// An address that names no symbol, for the operations in which the linker looks for none.
    pub(super) fn address_in_register(
        &mut self,
        argument: &Argument,
        stated: Option<Space>,
    ) -> Decoded<(Space, Address)> {
        let (space, mut address) = self.address(argument, stated)?;
        if let Base::Symbol(symbol) = address.base {
            let to = self.body.temporary(U64)?;
            self.emit(Operation::AddressOf { to, symbol, offset: 0 })?;
            address.base = Base::Register(to);
        }
        Ok((space, address))
    }

    pub(super) fn writable_address(
        &self,
        argument: &Argument,
        stated: Option<Space>,
    ) -> Decoded<(Space, Address)> {
        match self.address(argument, stated)? {
            (Space::Const | Space::Param, _) => Err(self.invalid("this state space is read-only")),
            found => Ok(found),
        }
    }
}

pub(super) fn copy(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let (ty, count) = if decoder.flag(".pred") { (Pred, 1) } else { decoder.values()? };
    let arguments = decoder.operands(2, 0)?;
    let (to, from) = (&arguments[0], &arguments[1]);
    if count > 1 {
        return copy_vector(decoder, to, from, ty, count);
    }
    let part_type = |decoder: &Decoder<'_, '_>, count: usize| match (ty.bits(), count) {
        (16, 2) | (32, 4) => Ok(B8),
        (32, 2) | (64, 4) => Ok(B16),
        (64, 2) => Ok(B32),
        _ => Err(decoder.invalid(format!("the type does not split into {count} parts"))),
    };
    let operation = match (to, from) {
        (Argument::Vector(parts), _) => {
            let part = part_type(decoder, parts.len())?;
            Operation::Unpack {
                part,
                to: decoder.destinations(to, part, parts.len())?,
                from: decoder.source(from, ty)?,
            }
        }
        (_, Argument::Vector(parts)) => {
            let part = part_type(decoder, parts.len())?;
            Operation::Pack {
                part,
                to: decoder.destination(to, ty)?,
                from: decoder.sources(from, part, parts.len())?,
            }
        }
        _ => {
            let to = decoder.destination(to, ty)?;
            return Ok(assign(decoder.body, to, from, ty)?);
        }
    };
    decoder.emit(operation)
}

/// Goes through temporary registers, as the two vectors may share some.
fn copy_vector(
    decoder: &mut Decoder<'_, '_>,
    to: &Argument,
    from: &Argument,
    ty: Type,
    count: usize,
) -> Decoded {
    if matches!((to, from), (Argument::Wide(_), Argument::Vector(parts)) | (Argument::Vector(parts), Argument::Wide(_)) if parts.len() == 4)
    {
        return Err(Refusal::Unsupported);
    }
    let mut copies = Vec::new();
    for from in decoder.sources(from, ty, count)? {
        let to = decoder.body.temporary(ty)?;
        decoder.emit(Operation::Move { ty, to, from })?;
        copies.push(Operand::Register(to));
    }
    for (to, from) in decoder.destinations(to, ty, count)?.into_iter().zip(copies) {
        decoder.emit(Operation::Move { ty, to, from })?;
    }
    Ok(())
}

pub(super) fn load(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let stated = decoder.space();
    let order = decoder.order().0.unwrap_or(Order::Weak);
    let extra = decoder.cache_hints();
    let (ty, count) = decoder.values()?;
    let arguments = decoder.operands(2, extra)?;
    let (space, address) = decoder.address(&arguments[1], stated)?;
    let to = decoder.destinations(&arguments[0], ty, count)?;
    decoder.emit(Operation::Load { space, order, ty, to, address })
}

pub(super) fn store(decoder: &mut Decoder<'_, '_>) -> Decoded {
    if decoder.flag(".async") {
        return super::mbarrier::counted_write(decoder);
    }
    let stated = decoder.space();
    let order = decoder.order().0.unwrap_or(Order::Weak);
    let extra = decoder.cache_hints();
    let (ty, count) = decoder.values()?;
    let arguments = decoder.operands(2, extra)?;
    if matches!(&arguments[1], Argument::Vector(parts) if parts.iter().any(|part| matches!(part, Argument::Sink)))
    {
        return Err(Refusal::Unsupported);
    }
    let (space, address) = decoder.writable_address(&arguments[0], stated)?;
    let from = decoder.sources(&arguments[1], ty, count)?;
    decoder.emit(Operation::Store { space, order, ty, address, from })
}

pub(super) const ATOMIC_OPS: [(&str, AtomicOp); 10] = [
    (".add", AtomicOp::Add),
    (".min", AtomicOp::Min),
    (".max", AtomicOp::Max),
    (".and", AtomicOp::And),
    (".or", AtomicOp::Or),
    (".xor", AtomicOp::Xor),
    (".inc", AtomicOp::Increment),
    (".dec", AtomicOp::Decrement),
    (".exch", AtomicOp::Exchange),
    (".cas", AtomicOp::CompareAndSwap),
];

/// A vector is atomic only value by value, so it becomes one operation for each.
pub(super) fn atomic(decoder: &mut Decoder<'_, '_>) -> Decoded {
    if decoder.flag(".async") {
        return super::mbarrier::counted_write(decoder);
    }
    let stated = decoder.space();
    let (order, scope) = decoder.order();
    let extra = decoder.cache_hints();
    let order = order.unwrap_or(Order::Relaxed(scope));
    let op = decoder.required_choice(&ATOMIC_OPS)?;
    let count = decoder.lanes().unwrap_or(1);
    let ty = decoder.ty(|ty| match ty {
        F32 | F64 => matches!(op, AtomicOp::Add | AtomicOp::Exchange),
        F16 | F16x2 | BF16 | BF16x2 => matches!(op, AtomicOp::Add | AtomicOp::Min | AtomicOp::Max),
        _ => matches!(ty, B16 | B32 | B64 | U32 | U64 | S32 | S64),
    })?;
    if ty != F32 {
        decoder.flag(".noftz");
    }
    let first = usize::from(decoder.opcode == "atom");
    let swaps = op == AtomicOp::CompareAndSwap;
    let arguments = decoder.operands(first + 2 + usize::from(swaps), extra)?;
    let (space, start) = decoder.writable_address(&arguments[first], stated)?;
    let mut values = decoder.sources(&arguments[first + 1], ty, count)?;
    let swapped = if swaps { decoder.source(&arguments[first + 2], ty)? } else { Operand::Immediate(0) };
    let mut results = Vec::new();
    if first == 1 && !matches!(arguments[0], Argument::Sink) {
        results = decoder.destinations(&arguments[0], ty, count)?;
        // An earlier result must not overwrite a later value.
        for value in &mut values[1..] {
            let to = decoder.body.temporary(ty)?;
            decoder.emit(Operation::Move {
                ty,
                to,
                from: std::mem::replace(value, Operand::Register(to)),
            })?;
        }
    }
    for (index, value) in values.into_iter().enumerate() {
        let address =
            Address { offset: start.offset.wrapping_add(index as i64 * i64::from(ty.bytes())), ..start };
        let to = results.get(index).copied();
        decoder.emit(Operation::Atomic { op, space, order, ty, to, address, inputs: [value, swapped] })?;
    }
    Ok(())
}

pub(super) fn convert_address(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let is_cluster = decoder.modifiers.contains(&".shared::cluster");
    // Here `.param` means the kernel's parameters, in a device function too.
    let space = if decoder.flag(".param") { Some(Space::Param) } else { decoder.space() };
    let space = decoder.require(space, "a state space")?;
    if decoder.opcode == "isspacep" {
        let arguments = decoder.operands(2, 0)?;
        let to = decoder.destination(&arguments[0], Pred)?;
        let address = decoder.source(&arguments[1], U64)?;
        return decoder.emit(Operation::IsSpace { space, is_cluster, to, address });
    }
    let from_generic = decoder.flag(".to");
    let ty = decoder.ty(|ty| matches!(ty, U32 | U64))?;
    let arguments = decoder.operands(2, 0)?;
    let to = decoder.destination(&arguments[0], ty)?;
    let from = decoder.source(&arguments[1], ty)?;
    decoder.emit(match from_generic {
        true => Operation::FromGeneric { space, ty, to, from },
        false => Operation::ToGeneric { space, ty, to, from },
    })
}

/// `mapa` and `getctarank`.
pub(super) fn cluster_address(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let _ = decoder.space();
    let ty = decoder.ty(|ty| matches!(ty, U32 | U64))?;
    let maps = decoder.opcode == "mapa";
    let arguments = decoder.operands(2 + usize::from(maps), 0)?;
    let to = decoder.destination(&arguments[0], if maps { ty } else { U32 })?;
    let address = decoder.source(&arguments[1], ty)?;
    let operation = match maps {
        true => Operation::MapToRank { to, address, rank: decoder.source(&arguments[2], U32)? },
        false => Operation::RankOf { to, address },
    };
    decoder.emit(operation)
}

/// A proxy fence orders nothing between threads.
pub(super) fn fence(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let operation = if decoder.flag(".proxy") { Operation::Hint } else { Operation::Fence(decoder.scope()) };
    decoder.emit(operation)
}

pub(super) fn copy_async(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.required_choice(&[(".async", ())])?;
    if decoder.flag(".mbarrier") {
        return super::mbarrier::arrive_after_copies(decoder);
    }
    if decoder.flag(".bulk") {
        return super::bulk::copy(decoder);
    }
    if decoder.flag(".wait_all") {
        decoder.operands(0, 0)?;
        decoder.emit(Operation::CommitGroup(Engine::Copy))?;
        return decoder.emit(Operation::WaitForGroups { engine: Engine::Copy, pending: 0 });
    }
    if decoder.modifiers.iter().any(|word| word.ends_with("_group")) {
        return decoder.group_operation(Engine::Copy);
    }
    let spaces = [decoder.space(), decoder.space()];
    let extra = decoder.cache_hints();
    if spaces != [Some(Space::Shared), Some(Space::Global)] {
        return Err(Refusal::Unsupported);
    }
    let arguments = decoder.operands(3 + extra, 1)?;
    let (_, destination) = decoder.address(&arguments[0], spaces[0])?;
    let (_, source) = decoder.address(&arguments[1], spaces[1])?;
    let size = decoder.literal(&arguments[2])?;
    if !matches!(size, 4 | 8 | 16) {
        return Err(decoder.invalid("the size must be 4, 8 or 16"));
    }
    let nothing = Operand::Immediate(0);
    let all = Operand::Immediate(size.into());
    let source_size = match arguments[..arguments.len() - extra].get(3) {
        None => all,
        Some(ignores @ &(Argument::Register(register) | Argument::Negated(register)))
            if decoder.body.type_of(register) == Pred =>
        {
            let to = decoder.body.temporary(U32)?;
            let ignores = decoder.source(ignores, Pred)?;
            let inputs = [nothing, all, ignores, nothing, nothing];
            decoder.emit(Operation::Compute {
                op: Computation::Select { ty: U32 },
                outputs: [Some(to), None],
                inputs,
            })?;
            Operand::Register(to)
        }
        Some(argument) => decoder.source(argument, U32)?,
    };
    decoder.emit(Operation::CopyAsync { destination, source, size, source_size })
}

pub(super) fn stack(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.flag(".local");
    let ty = decoder.ty(|ty| matches!(ty, U32 | U64))?;
    let operation = match decoder.opcode {
        "stacksave" => Operation::StackSave { to: decoder.destination(&decoder.operands(1, 0)?[0], ty)? },
        "stackrestore" => Operation::StackRestore { from: decoder.source(&decoder.operands(1, 0)?[0], ty)? },
        _ => {
            let arguments = decoder.operands(2, 1)?;
            let align = arguments.get(2).map_or(Ok(0), |align| decoder.literal(align))?;
            if align > MAX_ALIGNMENT || align & align.wrapping_sub(1) != 0 {
                return Err(
                    decoder.invalid(format!("the alignment must be a power of two up to {MAX_ALIGNMENT}"))
                );
            }
            let to = decoder.destination(&arguments[0], ty)?;
            let size = decoder.source(&arguments[1], ty)?;
            Operation::Alloca { ty, to, size, align: align.max(8) }
        }
    };
    decoder.emit(operation)
}
