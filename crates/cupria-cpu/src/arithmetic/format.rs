//! The layouts of floating-point numbers.

use cupria_ptx::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    pub(crate) exponent_bits: u32,
    pub(crate) fraction_bits: u32,
}

impl Format {
    pub(crate) const F64: Self = Self::new(11, 52);
    pub(crate) const F32: Self = Self::new(8, 23);
    /// The upper 19 bits of its register.
    pub(crate) const TF32: Self = Self::new(8, 10);
    pub(crate) const BF16: Self = Self::new(8, 7);
    pub(crate) const F16: Self = Self::new(5, 10);
    pub(crate) const E5M2: Self = Self::new(5, 2);
    /// It has no infinity: its top exponent holds numbers, and one NaN of each sign.
    pub(crate) const E4M3: Self = Self::new(4, 3);

    const fn new(exponent_bits: u32, fraction_bits: u32) -> Self {
        Self { exponent_bits, fraction_bits }
    }

    /// The format of a float, or of each in a pair.
    #[inline]
    pub(crate) fn of(ty: Type) -> Self {
        match ty {
            Type::F64 => Self::F64,
            Type::TF32 => Self::TF32,
            Type::BF16 | Type::BF16x2 => Self::BF16,
            Type::F16 | Type::F16x2 => Self::F16,
            Type::E5M2x2 => Self::E5M2,
            Type::E4M3x2 => Self::E4M3,
            _ => Self::F32,
        }
    }

    #[inline]
    pub(crate) fn width(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    #[inline]
    pub(crate) fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    #[inline]
    pub(crate) fn sign(self) -> u64 {
        1 << (self.width() - 1)
    }

    /// The NaN that a GPU makes, except in `F64`. It is also the mask of all bits but the sign.
    #[inline]
    pub(crate) fn canonical_nan(self) -> u64 {
        self.sign() - 1
    }

    /// The bit that makes a NaN quiet.
    #[inline]
    pub(crate) fn quiet(self) -> u64 {
        1 << (self.fraction_bits - 1)
    }

    #[inline]
    pub(crate) fn infinity(self) -> u64 {
        ((1 << self.exponent_bits) - 1) << self.fraction_bits
    }

    #[inline]
    pub(crate) fn largest(self) -> u64 {
        if self == Self::E4M3 { self.canonical_nan() - 1 } else { self.infinity() - 1 }
    }

    #[inline]
    pub(crate) fn smallest_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    #[inline]
    pub(crate) fn one(self) -> u64 {
        (self.bias() as u64) << self.fraction_bits
    }

    #[inline]
    pub(crate) fn magnitude(self, bits: u64) -> u64 {
        bits & self.canonical_nan()
    }

    #[inline]
    pub(crate) fn is_negative(self, bits: u64) -> bool {
        bits & self.sign() != 0
    }

    #[inline]
    pub(crate) fn is_nan(self, bits: u64) -> bool {
        self.magnitude(bits) > self.infinity().max(self.largest())
    }

    /// Drops the bits above the format and, if asked to, makes a subnormal a zero of its sign.
    #[inline]
    pub(crate) fn read(self, bits: u64, flush: bool) -> u64 {
        let magnitude = self.magnitude(bits);
        (bits & self.sign()) | if flush && magnitude < self.smallest_normal() { 0 } else { magnitude }
    }

    /// An integer that is ordered as the numbers are, with −0 below +0.
    #[inline]
    pub(crate) fn rank(self, bits: u64) -> i64 {
        let magnitude = self.magnitude(bits) as i64;
        if self.is_negative(bits) { !magnitude } else { magnitude }
    }
}
