//! Floating-point arithmetic on integers, for any format and rounding.
//!
//! A result that does not fit in the significand has its lowest bit set to stand for the rest. That lies
//! far below any format's last place, so one rounding at the end gives the correct result.

use cupria_ptx::Rounding;

use super::format::Format;

#[derive(Clone, Copy, Debug)]
pub(super) enum Exact {
    Nan,
    Infinite { negative: bool },
    Finite(Finite),
}

/// `significand` × 2^`exponent`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finite {
    negative: bool,
    significand: u128,
    exponent: i32,
}

use Exact::{Infinite, Nan};

impl Finite {
    /// The same number with its leading bit at `position`, which must not be below where it is.
    fn with_top_at(self, position: u32) -> Self {
        let shift = position - self.significand.ilog2();
        Self { significand: self.significand << shift, exponent: self.exponent - shift as i32, ..self }
    }

    /// Its magnitude in whole units of 2^`unit`, which must fit.
    fn count(self, unit: i32, rounding: Rounding) -> u128 {
        if unit <= self.exponent {
            return self.significand << (self.exponent - unit);
        }
        let shift = (unit - self.exponent) as u32;
        let whole = self.significand.unbounded_shr(shift);
        let rest = self.significand - whole.unbounded_shl(shift);
        let half = 1 << (shift - 1).min(127);
        let goes_up = match rounding {
            Rounding::Nearest => rest > half || (rest == half && whole & 1 != 0),
            Rounding::NearestAway => rest >= half,
            Rounding::Zero => false,
            Rounding::Down => rest != 0 && self.negative,
            Rounding::Up => rest != 0 && !self.negative,
        };
        whole + u128::from(goes_up)
    }

    fn encode(self, format: Format, rounding: Rounding) -> u64 {
        let Some(top) = self.significand.checked_ilog2() else { return 0 };
        let power = (self.exponent + top as i32).max(1 - format.bias());
        let count = self.count(power - format.fraction_bits as i32, rounding);
        // The leading bit adds one to the exponent, and so does a carry from rounding.
        let bits = (((power + format.bias() - 1) as u128) << format.fraction_bits) + count;
        let stays_finite = match rounding {
            Rounding::Nearest | Rounding::NearestAway => false,
            Rounding::Zero => true,
            Rounding::Down => !self.negative,
            Rounding::Up => self.negative,
        };
        bits.min((format.largest() + u64::from(!stays_finite)).into()) as u64
    }
}

impl Exact {
    fn finite(negative: bool, significand: u128, exponent: i32) -> Self {
        Self::Finite(Finite { negative, significand, exponent })
    }

    pub(super) fn from_integer(value: i128) -> Self {
        Self::finite(value < 0, value.unsigned_abs(), 0)
    }

    pub(super) fn decode(format: Format, bits: u64) -> Self {
        let negative = format.is_negative(bits);
        let magnitude = format.magnitude(bits);
        if magnitude > format.largest() {
            return if format.is_nan(bits) { Nan } else { Infinite { negative } };
        }
        let binade = (magnitude >> format.fraction_bits).saturating_sub(1);
        let significand = magnitude - (binade << format.fraction_bits);
        Self::finite(
            negative,
            significand.into(),
            binade as i32 + 1 - format.bias() - format.fraction_bits as i32,
        )
    }

    /// Any NaN becomes the canonical one. In a format with no infinity, the bits after the largest stand for it.
    pub(super) fn encode(self, format: Format, rounding: Rounding) -> u64 {
        let magnitude = match self {
            Nan => format.canonical_nan(),
            Infinite { .. } => format.largest() + 1,
            Self::Finite(value) => value.encode(format, rounding),
        };
        if self.is_negative() { magnitude | format.sign() } else { magnitude }
    }

    fn is_negative(self) -> bool {
        matches!(self, Infinite { negative: true } | Self::Finite(Finite { negative: true, .. }))
    }

    fn is_zero(self) -> bool {
        matches!(self, Self::Finite(Finite { significand: 0, .. }))
    }

    pub(super) fn negated(self) -> Self {
        match self {
            Nan => Nan,
            Infinite { negative } => Infinite { negative: !negative },
            Self::Finite(value) => Self::Finite(Finite { negative: !value.negative, ..value }),
        }
    }

    /// The terms have at most 106 bits. The rounding decides only the sign of a zero.
    pub(super) fn plus(self, other: Self, rounding: Rounding) -> Self {
        let signs_differ = self.is_negative() != other.is_negative();
        let cancelled = Self::finite(rounding == Rounding::Down, 0, 0);
        let (a, b) = match (self, other) {
            (Nan, _) | (_, Nan) => return Nan,
            (Infinite { .. }, Infinite { .. }) if signs_differ => return Nan,
            _ if self.is_zero() && other.is_zero() && signs_differ => return cancelled,
            (Infinite { .. }, _) | (_, Self::Finite(Finite { significand: 0, .. })) => return self,
            (_, Infinite { .. }) | (Self::Finite(Finite { significand: 0, .. }), _) => return other,
            (Self::Finite(a), Self::Finite(b)) => (a.with_top_at(125), b.with_top_at(125)),
        };
        let (large, small) =
            if (a.exponent, a.significand) >= (b.exponent, b.significand) { (a, b) } else { (b, a) };
        let gap = (large.exponent - small.exponent) as u32;
        let aligned =
            small.significand.unbounded_shr(gap) | u128::from(small.significand.trailing_zeros() < gap);
        match if signs_differ { large.significand - aligned } else { large.significand + aligned } {
            0 => cancelled,
            significand => Self::Finite(Finite { significand, ..large }),
        }
    }

    /// The factors have at most 53 bits.
    pub(super) fn times(self, other: Self) -> Self {
        let negative = self.is_negative() != other.is_negative();
        match (self, other) {
            (Nan, _) | (_, Nan) => Nan,
            (Self::Finite(a), Self::Finite(b)) => {
                Self::finite(negative, a.significand * b.significand, a.exponent + b.exponent)
            }
            _ if self.is_zero() || other.is_zero() => Nan,
            _ => Infinite { negative },
        }
    }

    /// The divisor has at most 53 bits.
    pub(super) fn over(self, other: Self) -> Self {
        let negative = self.is_negative() != other.is_negative();
        match (self, other) {
            (Nan, _) | (_, Nan) | (Infinite { .. }, Infinite { .. }) => Nan,
            _ if self.is_zero() && other.is_zero() => Nan,
            (Infinite { .. }, _) | (_, Self::Finite(Finite { significand: 0, .. })) => Infinite { negative },
            (_, Infinite { .. }) | (Self::Finite(Finite { significand: 0, .. }), _) => {
                Self::finite(negative, 0, 0)
            }
            (Self::Finite(a), Self::Finite(b)) => {
                let a = a.with_top_at(125);
                let quotient = a.significand / b.significand;
                let is_inexact = quotient * b.significand != a.significand;
                Self::finite(negative, quotient | u128::from(is_inexact), a.exponent - b.exponent)
            }
        }
    }

    pub(super) fn square_root(self) -> Self {
        match self {
            _ if self.is_zero() => self,
            _ if self.is_negative() => Nan,
            Nan | Infinite { .. } => self,
            Self::Finite(value) => {
                let value = value.with_top_at(124);
                let square = value.significand << (value.exponent & 1);
                let root = square.isqrt();
                Self::finite(false, root | u128::from(root * root != square), value.exponent >> 1)
            }
        }
    }

    pub(super) fn to_whole(self, rounding: Rounding) -> Self {
        match self {
            Self::Finite(value) if value.exponent < 0 => {
                Self::finite(value.negative, value.count(0, rounding), 0)
            }
            _ => self,
        }
    }

    /// The nearest integer under `rounding`, or one beyond any 64-bit type if it is that large.
    pub(super) fn to_integer(self, rounding: Rounding) -> i128 {
        let magnitude = match self {
            Self::Finite(value) if value.exponent <= 64 => value.count(0, rounding) as i128,
            _ => i128::MAX,
        };
        if self.is_negative() { -magnitude } else { magnitude }
    }

    /// Whether it is below the format's normal numbers even when rounded to their precision.
    pub(super) fn is_tiny(self, format: Format, rounding: Rounding) -> bool {
        let Self::Finite(value) = self else { return false };
        Finite { exponent: value.exponent + 1, ..value }.encode(format, rounding)
            < 2 * format.smallest_normal()
    }
}
