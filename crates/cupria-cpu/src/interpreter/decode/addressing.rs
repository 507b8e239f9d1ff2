//! Lets a load or store compute `array + index * size` itself, which is how most addresses are made.

use cupria_ptx::{Computation, IntegerOp, Type};

use super::Decoder;
use super::flow::Flow;
use crate::interpreter::code::{Formula, Kind, Op};
use crate::interpreter::registers::{Bank, Class, Reg};

/// The ops that it stands in for are left for [`drop_unused`](super::allocate::drop_unused).
pub(super) fn fold_indexing(ops: &mut [Op], registers: usize, decoder: &Decoder<'_>) {
    let mut last_write = vec![None; registers];
    for block in Flow::new(ops).blocks {
        for pc in block.clone() {
            let (before, [op, ..]) = ops.split_at_mut(pc) else { continue };
            // The integer op of this block that made a register, if its inputs still hold what it read.
            let maker = |reg: Reg| {
                let written = |reg: &Reg| reg.is_own().then(|| last_write[reg.offset as usize]).flatten();
                let at = written(&reg).filter(|at| block.contains(at))?;
                let maker: &Op = &before[at];
                let Kind::Compute(Formula::Computation(Computation::Integer { op, ty }), _) = maker.kind
                else {
                    return None;
                };
                let is_current = maker.inputs.iter().all(|input| written(input) < Some(at));
                (is_current && !maker.guard.is_present()).then_some((
                    op,
                    ty,
                    maker.inputs[0],
                    maker.inputs[1],
                ))
            };
            if let Kind::Load(access, _) | Kind::Store(access, _) = &mut op.kind
                && !access.is_short
                && let Some((IntegerOp::Add, Type::U64 | Type::S64, a, b)) = maker(op.inputs[0])
                && let Some((array, offset)) =
                    [(a, b), (b, a)].into_iter().find(|&(array, _)| is_uniform(array))
                && offset.class == Class::Wide
            {
                let scaled = maker(offset).and_then(|(op, ty, index, by)| {
                    let by = decoder.value_of(by)?;
                    let shift = match (op, ty, index.class) {
                        (IntegerOp::Shl, Type::B64, Class::Wide) => by,
                        (IntegerOp::MulWide, Type::U32 | Type::S32, Class::Narrow)
                            if by.is_power_of_two() =>
                        {
                            by.ilog2().into()
                        }
                        _ => return None,
                    };
                    (shift < 31).then_some((index, shift as u8, ty.is_signed()))
                });
                access.array = array;
                (op.inputs[0], access.shift, access.is_signed) = scaled.unwrap_or((offset, 0, false));
            }
            for output in op.writes().filter(|reg| reg.is_own()) {
                last_write[output.offset as usize] = Some(pc);
            }
        }
    }
}

/// Whether it is an address that every lane shares and no op writes.
fn is_uniform(reg: Reg) -> bool {
    reg.class == Class::Wide
        && matches!(reg.bank, Bank::Constants | Bank::Instance | Bank::Launch | Bank::Block)
}
