//! The types of arrays' elements.

use std::any::TypeId;
use std::fmt;

use half::{bf16, f16};

/// A number or a short vector of numbers, in the machine's byte order. It is DLPack's `DLDataType`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct DataType {
    /// The family, as DLPack numbers them.
    pub code: u8,
    /// The width of one number.
    pub bits: u8,
    /// The numbers in one element.
    pub lanes: u16,
}

macro_rules! named {
    ($($constant:ident $name:literal $code:literal $bits:literal,)*) => {
        impl DataType {
            $(#[doc = concat!("`", $name, "`.")] pub const $constant: Self = Self { code: $code, bits: $bits, lanes: 1 };)*

            /// Each type that NumPy or ml_dtypes has, with its name there.
            pub const NAMED: &[(Self, &str)] = &[$((Self::$constant, $name)),*];
        }
    };
}

named! {
    F32 "float32" 2 32, F64 "float64" 2 64, F16 "float16" 2 16, BF16 "bfloat16" 4 16, BOOL "bool" 6 8,
    I8 "int8" 0 8, I16 "int16" 0 16, I32 "int32" 0 32, I64 "int64" 0 64,
    U8 "uint8" 1 8, U16 "uint16" 1 16, U32 "uint32" 1 32, U64 "uint64" 1 64,
    COMPLEX32 "complex32" 5 32, COMPLEX64 "complex64" 5 64, COMPLEX128 "complex128" 5 128,
    F8_E3M4 "float8_e3m4" 7 8, F8_E4M3 "float8_e4m3" 8 8, F8_E4M3B11FNUZ "float8_e4m3b11fnuz" 9 8,
    F8_E4M3FN "float8_e4m3fn" 10 8, F8_E4M3FNUZ "float8_e4m3fnuz" 11 8, F8_E5M2 "float8_e5m2" 12 8,
    F8_E5M2FNUZ "float8_e5m2fnuz" 13 8, F8_E8M0FNU "float8_e8m0fnu" 14 8,
    F6_E2M3FN "float6_e2m3fn" 15 6, F6_E3M2FN "float6_e3m2fn" 16 6, F4_E2M1FN "float4_e2m1fn" 17 4,
    I2 "int2" 0 2, I4 "int4" 0 4, U2 "uint2" 1 2, U4 "uint4" 1 4,
}

impl DataType {
    /// The type of a Rust number.
    #[inline(always)]
    pub fn of<T: 'static>() -> Option<Self> {
        macro_rules! among {
            ($($hierarchy:ident: $($number:ty)*;)*) => {$($(
                if TypeId::of::<T>() == TypeId::of::<$number>() {
                    return Some(Self { bits: size_of::<$number>() as u8 * 8, ..Self::$hierarchy });
                }
            )*)*};
        }
        among! { F32: f16 f32 f64; BF16: bf16; I8: i8 i16 i32 i64 isize; U8: u8 u16 u32 u64 usize; }
        None
    }

    /// The type that NumPy or ml_dtypes calls `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|named| named.1 == name).map(|named| named.0)
    }

    /// The type that the array interfaces write as a letter and a size, such as `f` and 4.
    pub fn from_kind(kind: u8, size: usize) -> Option<Self> {
        let code = match (kind, size) {
            (b'i', 1 | 2 | 4 | 8) => Self::I8.code,
            (b'u', 1 | 2 | 4 | 8) => Self::U8.code,
            (b'f', 2 | 4 | 8) => Self::F32.code,
            (b'c', 8 | 16) => Self::COMPLEX64.code,
            (b'b', 1) => Self::BOOL.code,
            _ => return None,
        };
        Some(Self { code, bits: (size * 8) as u8, lanes: 1 })
    }

    /// The name in NumPy or ml_dtypes.
    pub fn name(self) -> Option<&'static str> {
        Self::NAMED.iter().find(|named| named.0 == self).map(|named| named.1)
    }

    /// The bytes of one element, with its padding.
    #[inline]
    pub fn size(self) -> usize {
        (usize::from(self.bits) * usize::from(self.lanes)).div_ceil(8)
    }

    /// Whether an element leaves bits of its last byte unused.
    #[inline]
    pub fn is_padded(self) -> bool {
        !(usize::from(self.bits) * usize::from(self.lanes)).is_multiple_of(8)
    }

    /// Whether an element is one integer, of either sign.
    #[inline]
    pub fn is_integer(self) -> bool {
        self.lanes == 1 && [Self::I8.code, Self::U8.code].contains(&self.code)
    }

    /// Whether an element has a real and an imaginary part.
    #[inline]
    pub fn is_complex(self) -> bool {
        self.code == Self::COMPLEX64.code
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (Self { lanes: 1, ..*self }.name(), self.lanes) {
            (Some(name), 1) => formatter.write_str(name),
            (Some(name), lanes) => write!(formatter, "{name} x {lanes}"),
            (None, lanes) => write!(formatter, "DLPack type {} of {} bits x {lanes}", self.code, self.bits),
        }
    }
}

impl fmt::Debug for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
