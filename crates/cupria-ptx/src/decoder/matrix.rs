//! `ldmatrix`, `stmatrix`, `movmatrix`, `mma`, `wmma` and `wgmma`.

use super::{Decoded, Decoder, Refusal};
use crate::Element::{self, *};
use crate::Operand::Immediate;
use crate::parser::Argument;
use crate::{
    Arrangement, Engine, Factor, Fragment, Layout, MatrixAccess, Operand, Operation, Product, Register,
    Rounding, Summation, Type,
};

#[rustfmt::skip]
const ELEMENTS: [(&str, Element); 13] = [
    (".f16", F16), (".bf16", BF16), (".tf32", TF32), (".f32", F32), (".f64", F64), (".e4m3", E4M3),
    (".e5m2", E5M2), (".s32", S32), (".s8", S8), (".u8", U8), (".s4", S4), (".u4", U4), (".b1", B1),
];
const IS_COLUMN_MAJOR: [(&str, bool); 2] = [(".row", false), (".col", true)];

#[derive(Clone, Copy)]
struct Shape {
    m: usize,
    n: usize,
    k: usize,
}

impl Shape {
    fn named(word: &str) -> Option<Self> {
        let (m, rest) = word.strip_prefix(".m")?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        let shape = Self { m: m.parse().ok()?, n: n.parse().ok()?, k: k.parse().ok()? };
        let is_whole = |extent: usize| extent.is_multiple_of(8) && (8..=256).contains(&extent);
        (shape.m.is_power_of_two() && is_whole(shape.m) && is_whole(shape.n) && shape.k <= 256)
            .then_some(shape)
    }

    /// The fragment of A, with `m` rows, or of B, with `n`.
    fn factor(self, element: Element, rows: usize, is_a: bool) -> Decoded<Fragment> {
        let height = if rows >= 16 && (is_a || self.m == 8) { 16 } else { 8 };
        let run = element.per_register();
        let is_whole = self.k > 0 && self.k.is_multiple_of(4 * run) && rows.is_multiple_of(height.into());
        let layout = Layout::Tiles { height, run: run as u8 };
        is_whole.then_some(Fragment { element, rows, columns: self.k, layout }).ok_or(Refusal::Unsupported)
    }

    fn accumulator(self, element: Element) -> Decoded<Fragment> {
        let layout = match (self.m, self.n) {
            (8, 32) => Layout::Transposed,
            _ => Layout::Tiles { height: self.m.min(16) as u8, run: 2 },
        };
        let is_accumulator = matches!(element, F16 | F32 | F64 | S32);
        is_accumulator
            .then_some(Fragment { element, rows: self.m, columns: self.n, layout })
            .ok_or(Refusal::Unsupported)
    }

    /// Those of A, B, C and D, whose types must belong together.
    fn fragments(self, [a, b, c, d]: [Element; 4]) -> Decoded<[Fragment; 4]> {
        let accumulates = |factor: Element, sum: Element| match factor {
            F16 | E4M3 | E5M2 => matches!(sum, F16 | F32),
            BF16 | TF32 => sum == F32,
            F64 => sum == F64,
            F32 | S32 => false,
            _ => sum == S32,
        };
        if a.bits() != b.bits()
            || ![(a, c), (b, d), (a, d)].into_iter().all(|(one, sum)| accumulates(one, sum))
        {
            return Err(Refusal::Unsupported);
        }
        Ok([
            self.factor(a, self.m, true)?,
            self.factor(b, self.n, false)?,
            self.accumulator(c)?,
            self.accumulator(d)?,
        ])
    }
}

fn register_type(fragment: &Fragment) -> Type {
    match fragment.element {
        F64 => Type::F64,
        F32 => Type::F32,
        _ => Type::B32,
    }
}

impl Decoder<'_, '_> {
    fn shape(&mut self) -> Decoded<Shape> {
        self.take(Shape::named).ok_or(Refusal::Unsupported)
    }

    fn element(&mut self) -> Decoded<Element> {
        self.choice(&ELEMENTS).ok_or(Refusal::Unsupported)
    }

    /// `wmma` gives a factor of halves eight registers, which repeat its elements.
    fn register_count(&self, fragment: &Fragment, is_factor: bool) -> usize {
        if self.opcode == "wmma" && is_factor && fragment.element == F16 { 8 } else { fragment.registers() }
    }

    fn fragment_in(
        &mut self,
        argument: &Argument,
        fragment: &Fragment,
        is_factor: bool,
    ) -> Decoded<Vec<Operand>> {
        let mut registers =
            self.sources(argument, register_type(fragment), self.register_count(fragment, is_factor))?;
        registers.truncate(fragment.registers());
        Ok(registers)
    }

    fn fragment_out(
        &mut self,
        argument: &Argument,
        fragment: &Fragment,
        is_factor: bool,
    ) -> Decoded<Vec<Register>> {
        self.destinations(argument, register_type(fragment), self.register_count(fragment, is_factor))
    }

    /// Takes the modifiers that say how to sum. `aligned` is for floats of 32 bits or fewer.
    fn summation(&mut self, factor: Element, aligned: Summation) -> Summation {
        let saturate = self.flag(".satfinite");
        if factor == F64 {
            use Rounding::{Down, Nearest, Up, Zero};
            let rounding = self.choice(&[(".rn", Nearest), (".rz", Zero), (".rm", Down), (".rp", Up)]);
            return Summation::Doubles(rounding.unwrap_or_default());
        }
        if factor == B1 {
            self.ignore(&[".and", ".popc"]);
        }
        if factor.is_integer() { Summation::Integers { saturate, xor: self.flag(".xor") } } else { aligned }
    }

    /// Emits a product whose operands are D, A, B and C, all in registers.
    fn multiply(&mut self, fragments: [Fragment; 4], summation: Summation) -> Decoded {
        let arguments = self.operands(4, 0)?;
        let [a, b, c, d] = &fragments;
        let factors = [self.fragment_in(&arguments[1], a, true)?, self.fragment_in(&arguments[2], b, true)?];
        let product = Product {
            factors: factors.map(Factor::Registers),
            addend: self.fragment_in(&arguments[3], c, false)?,
            to: self.fragment_out(&arguments[0], d, false)?,
            fragments,
            summation,
            is_negated: false,
            adds: Immediate(1),
        };
        self.emit(Operation::Multiply(Box::new(product)))
    }
}

/// `ldmatrix`, `stmatrix` and `movmatrix`.
pub(super) fn move_tiles(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.ignore(&[".sync", ".aligned"]);
    let stated = decoder.space();
    let is_transposed = decoder.flag(".trans");
    let count = decoder.choice(&[(".x1", 1), (".x2", 2), (".x4", 4)]).unwrap_or(1);
    if !(decoder.flag(".m8n8") && decoder.flag(".b16")) {
        return Err(Refusal::Unsupported);
    }
    let arguments = decoder.operands(2, 0)?;
    if decoder.opcode == "movmatrix" {
        let to = decoder.destination(&arguments[0], Type::B32)?;
        let from = decoder.source(&arguments[1], Type::B32)?;
        return decoder.emit(Operation::Transpose { to, from });
    }
    let is_store = decoder.opcode == "stmatrix";
    let fragment =
        Fragment { element: F16, rows: 8 * count, columns: 8, layout: Layout::Tiles { height: 8, run: 2 } };
    let (space, address) = decoder.address_in_register(&arguments[usize::from(!is_store)], stated)?;
    let access =
        MatrixAccess { fragment, space, address, arrangement: Arrangement::RowAddresses, is_transposed };
    let operation = match is_store {
        true => {
            Operation::StoreMatrix { access, from: decoder.fragment_in(&arguments[1], &fragment, false)? }
        }
        false => Operation::LoadMatrix { access, to: decoder.fragment_out(&arguments[0], &fragment, false)? },
    };
    decoder.emit(operation)
}

pub(super) fn mma(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.ignore(&[".sync", ".aligned"]);
    let shape = decoder.shape()?;
    let majors = [decoder.choice(&IS_COLUMN_MAJOR), decoder.choice(&IS_COLUMN_MAJOR)];
    let [d, a, b, c] = [decoder.element()?, decoder.element()?, decoder.element()?, decoder.element()?];
    if (shape.k, a, b) == (4, F16, F16) && matches!((c, d), (F16 | F32, F16 | F32)) {
        let factor = |has_rows| {
            let layout = if has_rows { Layout::QuadRows } else { Layout::QuadColumns };
            Fragment { element: F16, rows: 32, columns: 4, layout }
        };
        let accumulator = |element| {
            let layout = if element == F16 { Layout::QuadRows } else { Layout::QuadFloats };
            Fragment { element, rows: 32, columns: 8, layout }
        };
        let fragments = [
            factor(majors[0] == Some(false)),
            factor(majors[1] == Some(true)),
            accumulator(c),
            accumulator(d),
        ];
        return decoder.multiply(fragments, Summation::AsFloats);
    }
    if majors != [Some(false), Some(true)] {
        return Err(Refusal::Unsupported);
    }
    let aligned =
        if a.bits() == 8 { Summation::AsHalves } else { Summation::Aligned { terms: shape.k, bits: 25 } };
    let summation = decoder.summation(a, aligned);
    decoder.multiply(shape.fragments([a, b, c, d])?, summation)
}

pub(super) fn wmma(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.ignore(&[".sync", ".aligned"]);
    let shape = decoder.shape()?;
    if decoder.flag(".mma") {
        decoder.ignore(&[".row", ".col"]);
        let d = decoder.element()?;
        let second = decoder.element()?;
        let elements = match decoder.choice(&ELEMENTS) {
            Some(b) => [second, b, decoder.element()?, d],
            None => [F16, F16, second, d],
        };
        let terms = if elements[0] == TF32 { 4 } else { shape.k };
        let summation = decoder.summation(elements[0], Summation::Aligned { terms, bits: 25 });
        return decoder.multiply(shape.fragments(elements)?, summation);
    }
    let is_store = decoder.required_choice(&[(".load", false), (".store", true)])?;
    let matrix = decoder.required_choice(&[(".a", 'a'), (".b", 'b'), (".c", 'c'), (".d", 'c')])?;
    let stated = decoder.space();
    let element = decoder.element()?;
    let is_transposed = decoder.required_choice(&IS_COLUMN_MAJOR)? != (matrix == 'b');
    let fragment = match matrix {
        'a' => shape.factor(element, shape.m, true),
        'b' => shape.factor(element, shape.n, false),
        _ => shape.accumulator(element),
    }?;
    let arguments = decoder.operands(2, 1)?;
    let packed = if is_transposed { fragment.rows } else { fragment.columns };
    if !(64..=1024).contains(&(packed * element.bits())) || is_store && matrix != 'c' {
        return Err(Refusal::Unsupported);
    }
    let stride =
        arguments.get(2).map_or(Ok(Immediate(packed as u64)), |stride| decoder.source(stride, Type::U32))?;
    let (space, address) = decoder.address_in_register(&arguments[usize::from(!is_store)], stated)?;
    let access =
        MatrixAccess { fragment, space, address, arrangement: Arrangement::Strided(stride), is_transposed };
    let operation = match is_store {
        true => {
            Operation::StoreMatrix { access, from: decoder.fragment_in(&arguments[1], &fragment, false)? }
        }
        false => Operation::LoadMatrix {
            access,
            to: decoder.fragment_out(&arguments[0], &fragment, matrix != 'c')?,
        },
    };
    decoder.emit(operation)
}

pub(super) fn wgmma(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.ignore(&[".sync", ".aligned"]);
    if decoder.flag(".fence") {
        return decoder.emit(Operation::Hint);
    }
    if !decoder.flag(".mma_async") {
        return decoder.group_operation(Engine::Wgmma);
    }
    let shape =
        Shape { m: 16, ..Some(decoder.shape()?).filter(|shape| shape.m == 64).ok_or(Refusal::Unsupported)? };
    let [d, a, b] = [decoder.element()?, decoder.element()?, decoder.element()?];
    let fragments = shape.fragments([a, b, d, d])?;
    let summation = decoder
        .summation(a, Summation::Aligned { terms: shape.k, bits: if a.bits() == 8 { 13 } else { 25 } });
    if shape.k * a.bits() != 256 || a == F64 {
        return Err(Refusal::Unsupported);
    }
    let is_in_registers = matches!(decoder.arguments.get(1), Some(Argument::Vector(_)));
    let scales = if a.is_integer() { 0 } else { 2 };
    let transposes = if a.bits() == 16 { 2 - usize::from(is_in_registers) } else { 0 };
    let arguments = decoder.operands(4 + scales + transposes, 0)?;
    let flags =
        arguments[4..].iter().map(|flag| decoder.source(flag, Type::S32)).collect::<Decoded<Vec<_>>>()?;
    let (scales, transposes) = flags.split_at(scales);
    // Counted from the last, which is B's.
    let is_transposed = |index: usize| transposes.iter().rev().nth(index) == Some(&Immediate(1));
    let mut shared = |argument: usize, is_transposed| {
        decoder
            .source(&arguments[argument], Type::B64)
            .map(|descriptor| Factor::Shared { descriptor, is_transposed })
    };
    let second = shared(2, is_transposed(0))?;
    let first = match is_in_registers {
        true => Factor::Registers(decoder.fragment_in(&arguments[1], &fragments[0], true)?),
        false => shared(1, is_transposed(1))?,
    };
    let product = Product {
        factors: [first, second],
        is_negated: scales.first() != scales.last(),
        addend: decoder.fragment_in(&arguments[0], &fragments[2], false)?,
        adds: decoder.source(&arguments[3], Type::Pred)?,
        to: decoder.fragment_out(&arguments[0], &fragments[3], false)?,
        fragments,
        summation,
    };
    decoder.emit(Operation::Multiply(Box::new(product)))
}
