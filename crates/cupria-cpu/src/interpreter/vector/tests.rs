//! Every form that has vector code gives the same bits as the loop over lanes.

use cupria_ptx::{
    Comparison, Computation, FloatMode, FloatOp, IntegerOp, Logic, PermuteMode, Rounding, Type,
};

use super::{is_available, lane_by_lane, select};
use crate::arithmetic::Format;
use crate::interpreter::code::{Formula, Kind, Op, Source};
use crate::interpreter::registers::{ALL_LANES, Bank, Banks, Class, LANES, Reg, Storage, row_of};

const BOTH: [bool; 2] = [false, true];
const INTEGERS: [Type; 12] = {
    use Type::*;
    [Pred, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64]
};
const FLOATS: [Type; 9] = {
    use Type::*;
    [F16, F16x2, BF16, BF16x2, TF32, F32, F64, E4M3x2, E5M2x2]
};

fn types() -> impl Iterator<Item = Type> {
    INTEGERS.into_iter().chain(FLOATS)
}

fn modes() -> impl Iterator<Item = FloatMode> {
    use Rounding::*;
    [Nearest, NearestAway, Zero, Down, Up].into_iter().flat_map(|rounding| {
        [0b0000, 0b0001, 0b0010, 0b0011, 0b0100, 0b0101, 0b1000, 0b1100].map(|set| FloatMode {
            rounding,
            flush: set & 1 != 0,
            saturate: set & 2 != 0,
            relu: set & 4 != 0,
            finite: set & 8 != 0,
        })
    })
}

/// A seeded source of operands.
struct Values(u64);

impl Values {
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let product = u128::from(self.0) * u128::from(self.0.rotate_left(29) | 1);
        (product >> 64) as u64 ^ product as u64
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.bits() % limit
    }

    /// Often with a run of zeros or of ones at either end, which makes ties, carries and small counts.
    fn integer(&mut self) -> u64 {
        let bits = match self.below(6) {
            0 => self.below(70),
            1 => (1_u64 << self.below(64)).wrapping_sub(self.below(3)),
            2 => self.bits() >> self.below(64),
            3 => self.bits() >> self.below(64) << self.below(64),
            _ => self.bits(),
        };
        if self.below(4) == 0 { !bits } else { bits }
    }

    /// Often at an edge of its own format or of a narrower one.
    fn float(&mut self, format: Format) -> u64 {
        // The product of these two rounds up to a normal number, and `.ftz` flushes it all the same.
        match self.below(32) {
            0 => return format.smallest_normal(),
            1 => return format.one() - 1,
            _ => {}
        }
        let bias = i64::from(format.bias());
        let top = (1 << format.exponent_bits) - 1;
        let edges = [-149, -133, -126, -63, -24, -14, -9, -6, 8, 15, 23, 31, 51, 63, 127];
        let exponent = match self.below(8) {
            0 => self.below(3) as i64,
            1 => top - self.below(3) as i64,
            2 => self.below(top as u64) as i64,
            3 | 4 => bias + edges[self.below(edges.len() as u64) as usize] + self.below(3) as i64 - 1,
            _ => bias + self.below(12) as i64 - 5,
        };
        let zeros = self.below(u64::from(format.fraction_bits) + 1);
        let fraction = match self.below(6) {
            0 => 0,
            1 => u64::MAX << self.below(2),
            2 | 3 => (self.bits() << zeros).wrapping_add(self.below(3)).wrapping_sub(1),
            _ => self.bits(),
        };
        (self.below(2) * format.sign())
            | (exponent.clamp(0, top) as u64) << format.fraction_bits
            | fraction & (format.smallest_normal() - 1)
    }

    /// A value of the type. A float is followed by more of its format, up to the top of the word.
    fn of(&mut self, ty: Type) -> u64 {
        let format = Format::of(ty);
        if !ty.is_float() {
            return self.integer();
        }
        (0..32).step_by(format.width() as usize).fold(0, |word, shift| word | self.float(format) << shift)
    }
}

/// Compares the two on random warps, for each set of outputs that there is vector code for.
struct Check {
    values: Values,
    warps: usize,
    forms: usize,
}

impl Check {
    fn new(warps: usize) -> Self {
        Self { values: Values(20), warps, forms: 0 }
    }

    fn computation(&mut self, computation: Computation, ty: Type) {
        for class in Class::STORED {
            self.formula(Formula::Computation(computation), ty, &[class]);
        }
    }

    fn formula(&mut self, formula: Formula, ty: Type, classes: &[Class]) {
        const ROW: usize = Class::Wide.row_bytes();
        let reg = |index: usize, class| Reg { offset: (index * ROW) as u32, bank: Bank::Wide, class };
        let outputs: Vec<_> =
            classes.iter().enumerate().map(|(index, &class)| reg(5 + index, class)).collect();
        let Some(code) = select(formula, &outputs) else { return };
        self.forms += 1;
        for warp in 0..self.warps {
            let mut op = Op::new(Kind::Compute(formula, code.run), Source::default());
            op.outputs[..outputs.len()].copy_from_slice(&outputs);
            let mut rows = [Storage::zeroed(9 * ROW), Storage::zeroed(9 * ROW)];
            let mut inputs = Vec::<[u64; LANES]>::new();
            for (index, &class) in code.inputs.iter().enumerate() {
                // Equal and opposite operands are too rare by chance.
                let values = row_of(|lane| match (inputs.last(), self.values.below(12)) {
                    (Some(last), 0) => last[lane],
                    (Some(last), 1) => last[lane] ^ 1 << (ty.bits() - 1),
                    _ => self.values.of(ty),
                });
                op.inputs[index] = reg(index, class);
                rows.iter_mut().for_each(|rows| rows.fill(op.inputs[index], |lane| values[lane]));
                inputs.push(values);
            }
            if warp % 3 == 2 && op.inputs[0].class == classes[0] {
                op.outputs[0] = op.inputs[0];
            }
            let lanes = if warp % 2 == 0 { ALL_LANES } else { self.values.bits() as u32 | 1 };
            // SAFETY: each storage holds all nine rows, and outlives its banks.
            let [vector, scalar] = rows.each_mut().map(|rows| unsafe { Banks::new([rows.as_mut_ptr(); 8]) });
            // SAFETY: the op was made from what `select` gave.
            unsafe { (code.run)(&vector, &op, lanes) };
            lane_by_lane(&scalar, &op, lanes);
            for (output, lane) in
                op.outputs.into_iter().flat_map(|reg| (0..LANES).map(move |lane| (reg, lane)))
            {
                let actual = vector.get(output, lane);
                let expected = scalar.get(output, lane);
                let given = || inputs.iter().map(|row| row[lane]).collect::<Vec<_>>();
                assert!(actual == expected, "{formula:?} of {:x?}: {actual:#x}, not {expected:#x}", given());
            }
        }
    }

    fn has_covered(self, forms: usize) {
        assert!(self.forms >= forms || !is_available(), "only {} forms have vector code", self.forms);
    }
}

#[test]
fn integers_and_moves() {
    use IntegerOp::*;
    let mut ops = vec![Add, Sub, AddSat, SubSat, MulLo, MulHi, MulWide, MadLo, MadHi, MadHiSat, MadWide, Sad];
    ops.extend([
        Mul24Lo, Mul24Hi, Mad24Lo, Mad24Hi, Mad24HiSat, Div, Rem, Abs, Neg, Min, Max, MinRelu, MaxRelu,
    ]);
    ops.extend([And, Or, Xor, Not, Cnot, Lop3, Shl, Shr, Popc, Clz, Brev, Fns, Bfe, Bfi]);
    ops.extend([PermuteMode::Generic, PermuteMode::F4e, PermuteMode::Rc8].map(Prmt));
    for flag in BOTH {
        ops.extend([Bfind { shift_amount: flag }, Bmsk { clamp: flag }, Szext { clamp: flag }]);
        ops.push(Dp4a { b_signed: flag });
        ops.extend(BOTH.map(|high| Dp2a { b_signed: flag, high }));
        ops.extend(BOTH.map(|clamp| Funnel { left: flag, clamp }));
    }
    let mut check = Check::new(100);
    for ty in INTEGERS {
        ops.iter().for_each(|&op| check.computation(Computation::Integer { op, ty }, ty));
    }
    types().for_each(|ty| check.computation(Computation::Select { ty }, ty));
    for class in Class::STORED {
        check.formula(Formula::Move, Type::B64, &[class]);
        for bits in [8, 16, 32] {
            check.formula(Formula::Pack(bits), Type::B64, &[class]);
            check.formula(Formula::Unpack(bits), Type::B64, &[class; 2]);
            check.formula(Formula::Unpack(bits), Type::B64, &[class; 4]);
        }
    }
    check.has_covered(230);
}

#[test]
fn floats() {
    use FloatOp::*;
    let mut ops = vec![Add, Sub, Mul, Fma, Div, DivApprox, Rcp, Sqrt, Rsqrt, Abs, Neg, Copysign];
    ops.extend([Sin, Cos, Lg2, Ex2, Tanh]);
    for nan in BOTH {
        ops.extend(
            BOTH.into_iter().flat_map(|xorsign_abs| [Min { nan, xorsign_abs }, Max { nan, xorsign_abs }]),
        );
    }
    let mut check = Check::new(0);
    for mode in modes() {
        check.warps = if (FloatMode { flush: false, ..mode }) == FloatMode::PLAIN { 60 } else { 6 };
        for ty in FLOATS {
            ops.iter().for_each(|&op| check.computation(Computation::Float { op, ty, mode }, ty));
        }
    }
    check.has_covered(4000);
}

#[test]
fn comparisons() {
    use Comparison::*;
    let mut check = Check::new(3);
    for comparison in [Eq, Ne, Lt, Le, Gt, Ge, Equ, Neu, Ltu, Leu, Gtu, Geu, Num, Nan] {
        for (ty, flush) in types().flat_map(|ty| BOTH.map(|flush| (ty, flush))) {
            for combine in [None, Some(Logic::And), Some(Logic::Or), Some(Logic::Xor)] {
                let form = |result| Computation::Compare { comparison, ty, flush, combine, result };
                check.warps = if combine.is_none() { 12 } else { 2 };
                check.formula(Formula::Computation(form(Type::Pred)), ty, &[Class::Predicate; 2]);
                check.computation(form(Type::Pred), ty);
                check.warps = 1;
                for result in [Type::S16, Type::U32, Type::F32, Type::F16, Type::BF16x2] {
                    check.computation(form(result), ty);
                }
            }
        }
    }
    check.has_covered(10_000);
}

#[test]
fn conversions() {
    let mut check = Check::new(0);
    for (mode, integral) in modes().flat_map(|mode| BOTH.map(|integral| (mode, integral))) {
        for (to, from) in types().flat_map(|to| types().map(move |from| (to, from))) {
            check.warps = if to.is_float() && from.is_float() { 6 } else { 1 };
            check.computation(Computation::Convert { to, from, mode, integral }, from);
        }
    }
    check.has_covered(20_000);
}
