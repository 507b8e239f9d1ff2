//! Matrix products, summed as an H100's tensor cores do.

use cupria_ptx::{Element, FloatMode, FloatOp, Rounding, Summation, Type};

use super::exact::Exact;
use super::format::Format;
use super::{field, float};

/// A factor's bits after its point. No element has more.
const FACTOR_BITS: u32 = 10;
/// A term's bits after its point, before it is aligned.
const TERM_BITS: u32 = 25;
/// The exponent of a zero, which never decides an alignment.
const NO_EXPONENT: i32 = -1000;

/// Elements in rows, each in the low bits of a word.
pub(crate) struct Matrix {
    pub element: Element,
    pub columns: usize,
    pub values: Vec<u64>,
}

impl Matrix {
    fn rows<T>(&self, decode: impl Fn(u64) -> T) -> Vec<T> {
        self.values.iter().map(|&bits| decode(bits)).collect()
    }
}

fn format_of(element: Element) -> Format {
    match element {
        Element::F16 => Format::F16,
        Element::BF16 => Format::BF16,
        Element::TF32 => Format::TF32,
        Element::F64 => Format::F64,
        Element::E4M3 => Format::E4M3,
        Element::E5M2 => Format::E5M2,
        _ => Format::F32,
    }
}

/// `significand` × 2^`exponent`, with the point after a fixed number of bits. A subnormal is not normalised.
#[derive(Clone, Copy)]
struct Number {
    significand: i32,
    exponent: i32,
    /// It also holds infinities and NaNs.
    value: f64,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent.max(-1022) + 1023) as u64) << 52)
}

impl Number {
    fn decode(format: Format, bits: u64, point: u32) -> Self {
        let magnitude = format.magnitude(bits);
        let sign = if format.is_negative(bits) { -1 } else { 1 };
        if magnitude > format.largest() {
            let value = if format.is_nan(bits) { f64::NAN } else { f64::INFINITY * f64::from(sign) };
            return Self { significand: 0, exponent: NO_EXPONENT, value };
        }
        let binade = (magnitude >> format.fraction_bits).saturating_sub(1);
        let significand =
            ((magnitude - (binade << format.fraction_bits)) << (point - format.fraction_bits)) as i32;
        let exponent = if magnitude == 0 { NO_EXPONENT } else { binade as i32 + 1 - format.bias() };
        let value = f64::from(significand) * power_of_two(exponent - point as i32) * f64::from(sign);
        Self { significand: sign * significand, exponent, value }
    }

    fn factor(element: Element, bits: u64) -> Self {
        Self::decode(
            format_of(element),
            if element == Element::TF32 { bits >> 13 } else { bits },
            FACTOR_BITS,
        )
    }

    fn negated(self) -> Self {
        Self { significand: -self.significand, value: -self.value, ..self }
    }
}

fn encode(value: f64, format: Format, rounding: Rounding) -> u64 {
    Exact::decode(Format::F64, value.to_bits()).encode(format, rounding)
}

fn convert(bits: u64, from: Format, to: Format) -> u64 {
    if from == to { bits } else { Exact::decode(from, bits).encode(to, Rounding::Nearest) }
}

/// Aligns the products and `addend` to the largest exponent, cuts them to `bits` bits after its point, and sums them.
fn aligned_sum(a: &[Number], b: &[Number], addend: Number, bits: u32, format: Format) -> u64 {
    let mut top = addend.exponent.max(if format == Format::F16 { -21 } else { -133 });
    let mut rough = addend.value;
    for (a, b) in a.iter().zip(b) {
        (top, rough) = (top.max(a.exponent + b.exponent), rough + a.value * b.value);
    }
    if !rough.is_finite() {
        return encode(rough, format, Rounding::Nearest);
    }
    let cut = |significand: i32, exponent: i32| {
        let shift = (top - exponent) as u32 + TERM_BITS - bits;
        i64::from((significand.abs() >> shift.min(31)) * significand.signum())
    };
    let products = a.iter().zip(b).map(|(a, b)| {
        cut((a.significand * b.significand) << (TERM_BITS - 2 * FACTOR_BITS), a.exponent + b.exponent)
    });
    let sum = (products.sum::<i64>() + cut(addend.significand, addend.exponent)) as f64
        * power_of_two(top - bits as i32);
    // An overflow gives infinity, although a float is otherwise cut.
    let is_cut = format == Format::F32 && sum.abs() < power_of_two(128);
    let result = encode(sum, format, if is_cut { Rounding::Zero } else { Rounding::Nearest });
    let result = if is_cut { result & !0 << format.fraction_bits.saturating_sub(bits) } else { result };
    if format.magnitude(result) == 0 { 0 } else { result }
}

/// Replaces C with `A B + C`, in elements of type `to`. `b` holds B's transpose.
pub(crate) fn multiply(
    summation: Summation,
    is_negated: bool,
    [a, b]: [&Matrix; 2],
    c: &mut Matrix,
    to: Element,
) {
    let (depth, columns) = (a.columns, c.columns);
    let addend_format = format_of(std::mem::replace(&mut c.element, to));
    let format = format_of(to);
    let mut update = |dot: &dyn Fn(std::ops::Range<usize>, std::ops::Range<usize>, u64) -> u64| {
        for (index, value) in c.values.iter_mut().enumerate() {
            let (row, column) = (index / columns, index % columns);
            // Each pair of quads has a B of its own.
            let column = if summation == Summation::AsFloats { row / 8 * 8 + column } else { column };
            *value = dot(row * depth..(row + 1) * depth, column * depth..(column + 1) * depth, *value);
        }
    };
    let factors = |decode: &dyn Fn(Element, u64) -> Number| {
        let signed = |number: Number| if is_negated { number.negated() } else { number };
        (a.rows(|bits| signed(decode(a.element, bits))), b.rows(|bits| decode(b.element, bits)))
    };
    let plain = |op, ty, inputs| float::evaluate(op, ty, FloatMode::PLAIN, inputs);
    match summation {
        Summation::Aligned { terms, bits } => {
            let (a, b) = factors(&Number::factor);
            // Halves that are added to floats are summed as floats.
            let wide = if addend_format == format { format } else { Format::F32 };
            update(&|row, column, addend| {
                let blocks = a[row].chunks(terms).zip(b[column].chunks(terms));
                let sum = blocks.fold(convert(addend, addend_format, wide), |sum, (a, b)| {
                    aligned_sum(a, b, Number::decode(wide, sum, TERM_BITS), bits, wide)
                });
                convert(sum, wide, format)
            });
        }
        Summation::AsHalves => {
            let (a, b) = factors(&|element, bits| {
                Number::factor(Element::F16, convert(bits, format_of(element), Format::F16))
            });
            update(&|row, column, addend| {
                let (a, b) = (&a[row], &b[column]);
                let sum = (0..2).fold(0, |sum, half| {
                    let pairs = |factor: &[Number]| {
                        factor
                            .chunks(2)
                            .skip(half)
                            .step_by(2)
                            .flatten()
                            .copied()
                            .collect::<smallvec::SmallVec<[_; 16]>>()
                    };
                    aligned_sum(
                        &pairs(a),
                        &pairs(b),
                        Number::decode(format, sum, TERM_BITS),
                        TERM_BITS,
                        format,
                    )
                });
                plain(
                    FloatOp::Add,
                    if to == Element::F16 { Type::F16 } else { Type::F32 },
                    [sum, convert(addend, addend_format, format), 0],
                )
            });
        }
        Summation::AsFloats => {
            let (a, b) = factors(&Number::factor);
            update(&|row, column, addend| {
                let products = a[row].iter().zip(&b[column]).map(|(a, b)| a.value * b.value);
                if to == Element::F16 {
                    let addend = Number::decode(addend_format, addend, TERM_BITS).value;
                    return encode(
                        products.fold(addend, |sum, product| sum + product),
                        format,
                        Rounding::Nearest,
                    );
                }
                let sum = products.fold(-0.0, |sum, product| sum + product as f32);
                plain(
                    FloatOp::Add,
                    Type::F32,
                    [sum.to_bits().into(), convert(addend, addend_format, format), 0],
                )
            });
        }
        Summation::Doubles(rounding) => update(&|row, column, addend| {
            let pairs = a.values[row].iter().zip(&b.values[column]);
            let mode = FloatMode { rounding, ..FloatMode::PLAIN };
            pairs.fold(addend, |sum, (&a, &b)| float::evaluate(FloatOp::Fma, Type::F64, mode, [a, b, sum]))
        }),
        Summation::Integers { saturate, xor } => {
            let [a, b] = [a, b].map(|factor| {
                let is_signed = matches!(factor.element, Element::S8 | Element::S4);
                factor.rows(|bits| field(bits, factor.element.bits() as u32, is_signed) as i32)
            });
            update(&|row, column, addend| {
                let sum: i32 =
                    a[row].iter().zip(&b[column]).map(|(a, b)| if xor { a ^ b } else { a * b }).sum();
                u64::from(if saturate {
                    sum.saturating_add(addend as i32)
                } else {
                    sum.wrapping_add(addend as i32)
                } as u32)
            });
        }
    }
}
