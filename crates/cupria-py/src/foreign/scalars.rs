//! Single values: Python's ints, and those that NumPy and ctypes describe through the buffer protocol.

use cupria::half::f16;
use cupria::{DataType, Value};
pub use cupria_py_bindings::small_int;

/// The type of a single value.
#[derive(Clone, Copy)]
pub enum Scalar {
    Signed,
    Unsigned,
    Float,
    Pointer,
    /// A struct, a complex number, or anything else that is passed as it is.
    Opaque,
}

/// The type codes in a format, without the names of a record's fields, which stand between colons.
fn type_codes(format: &[u8]) -> impl Iterator<Item = &u8> {
    format.split(|&byte| byte == b':').step_by(2).flatten()
}

/// Why no kernel can use elements of this format, if that is so.
pub fn flaw(format: &[u8]) -> Option<&'static str> {
    // What a pointer points to is the kernel's concern.
    type_codes(format).take_while(|&&code| code != b'&').find_map(|code| match code {
        b'O' => Some("it holds Python objects"),
        b'>' | b'!' => Some("it is big-endian"),
        _ => None,
    })
}

fn without_byte_order(format: &[u8]) -> &[u8] {
    match format {
        [b'@' | b'=' | b'<', rest @ ..] => rest,
        _ => format,
    }
}

/// The type of numbers that have this format and size.
pub fn data_type(format: &[u8], size: usize) -> Option<DataType> {
    let kind = match (without_byte_order(format), Scalar::of(format, size)) {
        (b"?", _) => b'b',
        (b"Zf" | b"Zd", _) => b'c',
        (_, Scalar::Signed) => b'i',
        (_, Scalar::Unsigned | Scalar::Pointer) => b'u',
        (_, Scalar::Float) => b'f',
        (_, Scalar::Opaque) => return None,
    };
    DataType::from_kind(kind, size)
}

impl Scalar {
    pub fn of(format: &[u8], size: usize) -> Self {
        match (without_byte_order(format), size) {
            ([b'b' | b'c'], 1) | ([b'h' | b'i' | b'l' | b'q' | b'n'], 2 | 4 | 8) => Self::Signed,
            // Some versions of ctypes describe a union of any size as one unsigned byte.
            ([b'B' | b'?'], 1) | ([b'H' | b'I' | b'L' | b'Q' | b'N' | b'u'], 2 | 4 | 8) => Self::Unsigned,
            ([b'e' | b'f' | b'd'], 2 | 4 | 8) => Self::Float,
            ([b'P' | b'z' | b'Z'] | [b'&' | b'X', ..], 8) => Self::Pointer,
            _ => Self::Opaque,
        }
    }

    #[inline(always)]
    pub fn read(self, bytes: &[u8]) -> Value<'_> {
        let (unsigned, signed): (u64, i64) = match *bytes {
            [a] => (a.into(), (a as i8).into()),
            [a, b] => (u16::from_ne_bytes([a, b]).into(), i16::from_ne_bytes([a, b]).into()),
            [a, b, c, d] => {
                (u32::from_ne_bytes([a, b, c, d]).into(), i32::from_ne_bytes([a, b, c, d]).into())
            }
            _ => match bytes.try_into() {
                Ok(word) => (u64::from_ne_bytes(word), i64::from_ne_bytes(word)),
                Err(_) => return Value::Bytes(bytes),
            },
        };
        match (self, bytes.len()) {
            (Self::Signed, size) => Value::Integer(signed.into(), size),
            (Self::Unsigned, size) => Value::Integer(unsigned.into(), size),
            (Self::Float, 2) => Value::Half(f16::from_bits(unsigned as u16).to_f32(), unsigned as u16),
            (Self::Float, 4) => Value::F32(f32::from_bits(unsigned as u32)),
            (Self::Float, _) => Value::F64(f64::from_bits(unsigned)),
            (Self::Pointer, _) => Value::Address(unsigned),
            (Self::Opaque, _) => Value::Bytes(bytes),
        }
    }
}
