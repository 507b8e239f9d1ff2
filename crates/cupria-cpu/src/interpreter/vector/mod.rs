//! Computations for a whole warp: vector code for the common forms, and a loop over lanes for the rest.
//!
//! Vector code gives the same bits as [`crate::arithmetic`]. It may leave lanes with rare values, such as a NaN
//! whose payload matters, to the loop. It is written in one of two ways:
//!
//! - `vector!` compiles a function of one lane into code for one form. The most frequent forms use this.
//! - Floats have too many formats and modifiers for that. The rest of them share a few functions, which
//!   read the form from the op and pass whole rows through the steps in [`formats`].

mod compare;
mod convert;
mod float;
mod formats;
mod integer;
mod lane;
mod moves;
#[cfg(test)]
mod tests;

use cupria_ptx::Computation;

use super::code::{Formula, Kind, Op};
use super::registers::{Banks, Class, Reg, each};
use crate::arithmetic::evaluate;
pub(super) use lane::{Lane, gather_bits};

/// Computes an op for the lanes in a mask.
///
/// # Safety
///
/// The op has the formula and the classes of outputs that [`select`] was given, and the classes of inputs
/// that it gave.
pub(super) type WarpFunction = unsafe fn(&Banks, &Op, u32);

pub(super) struct Vectorised {
    pub run: WarpFunction,
    pub inputs: &'static [Class],
    output: Class,
}

/// Whether the host has the instructions that the vector code is compiled for.
pub(super) fn is_available() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// Runs `work`, which should be inlined here, with those instructions if the host has them.
#[inline(always)]
pub(super) fn accelerated<T>(work: impl FnOnce() -> T) -> T {
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
    unsafe fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: the host has the instructions.
    if is_available() { unsafe { run(work) } } else { work() }
}

/// Vector code for a formula with these outputs, if there is any.
pub(super) fn select(formula: Formula, outputs: &[Reg]) -> Option<Vectorised> {
    let (output, others) = outputs.split_first().filter(|_| is_available())?;
    let has_others = others.iter().any(Reg::is_present);
    let code = match formula {
        Formula::Unpack(bits) => moves::unpack(bits, outputs.len())?,
        Formula::Computation(Computation::Compare { comparison, ty, flush, combine, result }) => {
            compare::select(comparison, ty, flush, combine, result, has_others)?
        }
        _ if has_others => return None,
        Formula::Move => moves::copy(output.class),
        Formula::Pack(bits) => moves::pack(bits, output.class)?,
        Formula::Computation(computation) => match computation {
            Computation::Integer { op, ty } => integer::select(op, ty)?,
            Computation::Float { op, ty, mode } => float::select(op, ty, mode)?,
            Computation::Select { ty } => moves::choose(ty)?,
            Computation::Convert { to, from, mode, integral } => {
                convert::select(to, from, mode, integral, output.class)?
            }
            _ => return None,
        },
    };
    let fits = |reg: &Reg| reg.class == code.output;
    (fits(output) && others.iter().filter(|reg| reg.is_present()).all(fits)).then_some(code)
}

pub(super) fn lane_by_lane(banks: &Banks, op: &Op, lanes: u32) {
    let Kind::Compute(formula, _) = op.kind else { return };
    for lane in each(lanes) {
        let inputs = op.inputs.map(|reg| banks.get(reg, lane));
        match formula {
            Formula::Move => banks.set(op.outputs[0], lane, inputs[0]),
            Formula::Computation(computation) => {
                let [result, second] = evaluate(computation, inputs, &mut false);
                banks.set(op.outputs[0], lane, result);
                banks.set(op.outputs[1], lane, second);
            }
            Formula::Pack(bits) => {
                let parts = inputs[..4].iter().rev().map(|part| part & u64::MAX >> (64 - bits));
                banks.set(
                    op.outputs[0],
                    lane,
                    parts.fold(0, |whole: u64, part| whole.unbounded_shl(bits) | part),
                );
            }
            Formula::Unpack(bits) => {
                for (index, &part) in (0..).zip(&op.outputs) {
                    banks.set(part, lane, inputs[0].unbounded_shr(index * bits));
                }
            }
        }
    }
}
