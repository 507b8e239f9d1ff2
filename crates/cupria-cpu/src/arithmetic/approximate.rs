//! The functions that PTX calls approximate, for inputs that a single can hold.
//!
//! Each is within 2^-34 of the true value, relative to its size. They call no library and fuse nothing, so that
//! they compile to vector code, and give the same bits there as for one thread.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

/// Adding this to a double below 2^51 rounds it to a whole number, which the low bits of the sum then hold.
pub(crate) const ROUNDER: f64 = (3_u64 << 51) as f64;

/// The limit of [`sine_or_cosine`].
pub(crate) const LARGEST_ANGLE: f32 = 65536.0;

/// An integer below 2^51 in magnitude. Unlike `as`, this has a vector form on every host.
#[inline(always)]
pub(crate) fn small_to_double(integer: i64) -> f64 {
    f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(integer)) - ROUNDER
}

/// The terms 1/1!, `ratio`/(1 + `step`)!, `ratio`²/(1 + 2 `step`)! and so on.
const fn inverse_factorials<const N: usize>(step: usize, ratio: f64) -> [f64; N] {
    let (mut terms, mut term, mut factor) = ([1.0; N], 1.0, 1);
    while factor <= (N - 1) * step {
        term /= (factor + 1) as f64;
        if factor % step == 0 {
            term *= ratio;
            terms[factor / step] = term;
        }
        factor += 1;
    }
    terms
}

/// The even and the odd terms are summed apart, which halves the longest chain of operations.
#[inline(always)]
fn polynomial<const N: usize>(x: f64, terms: [f64; N]) -> f64 {
    let (mut sums, square) = ([0.0; 2], x * x);
    let mut index = N;
    while index > 0 {
        index -= 1;
        sums[index % 2] = if index + 2 >= N { terms[index] } else { sums[index % 2] * square + terms[index] };
    }
    sums[0] + sums[1] * x
}

/// 2^`x` as `scale` × (1 + `rest`), where the scale is a power of 2.
#[inline(always)]
fn split_power(x: f64) -> (f64, f64) {
    // Far beyond the range of a single.
    let x = x.clamp(-200.0, 200.0);
    let shifted = x + ROUNDER;
    let exponent = (x - (shifted - ROUNDER)) * LN_2;
    let scale = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    (scale, exponent * polynomial(exponent, const { inverse_factorials::<9>(1, 1.0) }))
}

#[inline(always)]
pub(crate) fn ex2(x: f64) -> f64 {
    let (scale, rest) = split_power(x);
    scale * (1.0 + rest)
}

#[inline(always)]
pub(crate) fn tanh(x: f64) -> f64 {
    let (scale, rest) = split_power(x.abs() * (2.0 * LOG2_E));
    let less_one = scale * rest + (scale - 1.0);
    (less_one / (less_one + 2.0)).copysign(x)
}

#[inline(always)]
pub(crate) fn lg2(x: f64) -> f64 {
    // `x` is a power of 2 times a factor between √½ and √2.
    let biased = x.to_bits().wrapping_add(1.0_f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let power = biased as i64 - 1023;
    let factor = f64::from_bits(x.to_bits().wrapping_sub((power as u64) << 52));
    // Its natural logarithm is twice the inverse hyperbolic tangent of this.
    let ratio = (factor - 1.0) / (factor + 1.0);
    let series =
        polynomial(ratio * ratio, [1.0, 1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0, 1.0 / 13.0]);
    let logarithm = small_to_double(power) + ratio * series * (2.0 * LOG2_E);
    let at_edge = if x == 0.0 {
        f64::NEG_INFINITY
    } else if x < 0.0 {
        f64::NAN
    } else {
        x
    };
    if (x > 0.0) & (x < f64::INFINITY) { logarithm } else { at_edge }
}

#[inline(always)]
pub(crate) fn rsqrt(x: f64) -> f64 {
    1.0 / x.sqrt()
}

/// For angles up to [`LARGEST_ANGLE`] in magnitude.
#[inline(always)]
pub(crate) fn sine_or_cosine(x: f64, is_cosine: bool) -> f64 {
    // π in two parts. The first is short enough for its multiples to be exact.
    const HEAD: f64 = f64::from_bits(PI.to_bits() & !0 << 20);
    const TAIL: f64 = (PI - HEAD) + 1.224_646_799_147_353_2e-16;
    let phase = if is_cosine { 0.5 } else { 0.0 };
    let shifted = (x * FRAC_1_PI + phase) + ROUNDER;
    let half_turns = (shifted - ROUNDER) - phase;
    let angle = (x - half_turns * HEAD) - half_turns * TAIL;
    let sine = angle * polynomial(angle * angle, const { inverse_factorials::<8>(2, -1.0) });
    f64::from_bits(sine.to_bits() ^ shifted.to_bits() << 63)
}

/// The same for any angle.
pub(super) fn sine_or_cosine_of_any(x: f64, is_cosine: bool) -> f64 {
    match is_cosine {
        _ if x.abs() <= LARGEST_ANGLE.into() => sine_or_cosine(x, is_cosine),
        true => x.cos(),
        false => x.sin(),
    }
}
