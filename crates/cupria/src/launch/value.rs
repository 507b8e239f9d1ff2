//! The rules by which a value becomes a parameter's bytes.

use super::minifloat;
use crate::code::Place;
use crate::{DataType, ErrorKind, Parameter, ParameterKind};

/// A launch argument, reduced to what the checks need.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// An integer with no type of its own, like Python's. It stands for a struct only if it is an address.
    Whole(i128),
    /// An integer, with the size in bytes of its own type.
    Integer(i128, usize),
    /// A `double` with no type of its own, like Python's, which therefore cannot stand for a struct.
    Number(f64),
    /// A `double`.
    F64(f64),
    /// A `float`.
    F32(f32),
    /// A 16-bit float of either format: its value and its bits.
    Half(f32, u16),
    /// A complex number, with the size in bytes of its own type: 8 or 16.
    Complex(f64, f64, usize),
    /// An address or a handle.
    Address(u64),
    /// The bytes of a struct.
    Bytes(&'a [u8]),
}

/// A parameter's bytes.
#[derive(Debug, PartialEq)]
pub(super) enum Encoded<'a> {
    /// At most 8 bytes, which are the first in memory on CUDA's little-endian platforms.
    Word(u64),
    /// The same for at most 16.
    Wide(u128),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// The size of the value's own type.
    #[inline(always)]
    pub(super) fn size(self) -> usize {
        match self {
            Self::Integer(_, size) | Self::Complex(_, _, size) => size,
            Self::Whole(_) | Self::Number(_) | Self::F64(_) | Self::Address(_) => 8,
            Self::F32(_) => 4,
            Self::Half(..) => 2,
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    fn real(self) -> Option<f64> {
        match self {
            Self::Whole(value) | Self::Integer(value, _) => Some(value as f64),
            Self::Number(value) | Self::F64(value) => Some(value),
            Self::F32(value) | Self::Half(value, _) => Some(value.into()),
            _ => None,
        }
    }

    /// Converts the value for a parameter, or tells the kind of the mistake.
    pub(super) fn encode_for(self, parameter: &Parameter) -> Result<Encoded<'a>, ErrorKind> {
        let &Parameter { kind, size, .. } = parameter;
        let Some(number) = parameter.number() else { return self.encode(kind, size) };
        let is_pair = number.is_complex() || number.code == DataType::F32.code && number.lanes == 2;
        let within = |value, range: std::ops::Range<i128>| match range.contains(&value) {
            true => Ok(Encoded::Word(value as u64)),
            false => Err(ErrorKind::OutOfRange),
        };
        match (self, self.real()) {
            (Self::Whole(value) | Self::Integer(value, _), _) if number == DataType::BOOL => {
                within(value, 0..2)
            }
            // An integer of the parameter's width gives its bits, as in cuda-python.
            (Self::Integer(_, own), _) if own == size && !number.is_complex() => self.encode(kind, size),
            (Self::Whole(value) | Self::Integer(value, _), _) if number.is_integer() => {
                let lowest = if number.code == DataType::I8.code { -1 << (number.bits - 1) } else { 0 };
                within(value, lowest..lowest + (1 << number.bits))
            }
            (Self::Complex(real, imaginary, _), _) if is_pair => pair(real, imaginary, size),
            (_, Some(real)) if number.is_complex() => pair(real, 0.0, size),
            (_, Some(real)) if kind == ParameterKind::Bytes && number.lanes == 1 => {
                minifloat::round(real, number).map(Encoded::Word).ok_or(ErrorKind::OutOfRange)
            }
            (Self::Bytes(_), _) => self.encode(kind, size),
            _ if kind == ParameterKind::Bytes => Err(ErrorKind::WrongType),
            _ => self.encode(kind, size),
        }
    }

    /// The same where only the kind and the size are known.
    fn encode(self, kind: ParameterKind, size: usize) -> Result<Encoded<'a>, ErrorKind> {
        use ParameterKind::{Bytes, Float, Integer, Unknown};

        let is_own_size = size == self.size();
        match (self, kind, size) {
            (Self::Address(address), Integer | Unknown | Bytes, 8) => Ok(Encoded::Word(address)),
            (Self::Whole(value) | Self::Integer(value, _), Integer | Unknown, 1 | 2 | 4 | 8) => {
                integer(value, size)
            }
            (Self::Integer(value, _), Bytes, 1 | 2 | 4 | 8) if is_own_size => integer(value, size),
            (Self::Integer(value, 16), Bytes | Unknown, 16) => Ok(Encoded::Wide(value as u128)),
            // Through a double, an integer past 2^53 would be rounded twice.
            (Self::Whole(value) | Self::Integer(value, _), Float, 4) => {
                Ok(Encoded::Word((value as f32).to_bits().into()))
            }
            (Self::Whole(value) | Self::Integer(value, _), Float, 8) => float(value as f64, 8),
            (Self::F32(value), Float | Unknown | Bytes, 4) => Ok(Encoded::Word(value.to_bits().into())),
            (Self::F32(value) | Self::Half(value, _), Float | Unknown, 4 | 8) => float(value.into(), size),
            (Self::Number(value) | Self::F64(value), Float | Unknown, 4 | 8) => float(value, size),
            (Self::F64(value), Bytes, 8) => float(value, 8),
            (Self::Half(_, bits), Float | Unknown | Bytes, 2) => Ok(Encoded::Word(bits.into())),
            (Self::Complex(real, imaginary, _), Bytes | Unknown, _) if is_own_size => {
                pair(real, imaginary, size)
            }
            (Self::Bytes(bytes), Bytes | Unknown, _) if is_own_size => Ok(Encoded::Bytes(bytes)),
            _ => Err(ErrorKind::WrongType),
        }
    }

    /// The cases of [`encode_for`](Self::encode_for) that take next to no code.
    #[inline(always)]
    pub(super) fn as_it_is(self, place: Place) -> Option<u64> {
        let (word, suits) = match self {
            Self::Address(address) => (address, Place::ADDRESS),
            Self::Whole(value) | Self::Integer(value, _) => {
                let suits = match value {
                    0 | 1 => Place::BOOL,
                    2..0x8000_0000 => Place::I32 | Place::U32 | Place::I64 | Place::U64,
                    -0x8000_0000..0 => Place::I32 | Place::I64,
                    0x8000_0000..0x1_0000_0000 => Place::U32 | Place::I64 | Place::U64,
                    0x1_0000_0000..0x8000_0000_0000_0000 => Place::I64 | Place::U64,
                    _ => 0,
                };
                (value as u64, suits)
            }
            Self::F32(value) => (value.to_bits().into(), Place::F32),
            Self::Number(value) if place.takes & Place::F32 != 0 && (value as f32).is_finite() => {
                ((value as f32).to_bits().into(), Place::F32)
            }
            Self::Number(value) | Self::F64(value) => (value.to_bits(), Place::F64),
            Self::Half(..) | Self::Complex(..) | Self::Bytes(_) => return None,
        };
        (place.takes & suits != 0).then_some(word)
    }

    pub(super) fn describe(self) -> String {
        match self {
            Self::Whole(value) | Self::Integer(value, _) => format!("the integer {value}"),
            Self::Number(value) | Self::F64(value) => format!("the float {value:?}"),
            Self::F32(value) | Self::Half(value, _) => format!("the {}-bit float {value:?}", self.size() * 8),
            Self::Complex(real, imaginary, _) => format!("the complex number {real:?}{imaginary:+?}j"),
            Self::Address(_) => "an address".to_owned(),
            Self::Bytes(bytes) => format!("a value of {} bytes", bytes.len()),
        }
    }
}

/// PTX does not tell signed from unsigned, so either reading of the bits is accepted.
#[inline(always)]
fn integer<'a>(value: i128, size: usize) -> Result<Encoded<'a>, ErrorKind> {
    let fits = match size {
        1 => (-0x80..=0xff).contains(&value),
        2 => (-0x8000..=0xffff).contains(&value),
        4 => (i32::MIN.into()..=u32::MAX.into()).contains(&value),
        _ => (i64::MIN.into()..=u64::MAX.into()).contains(&value),
    };
    if fits { Ok(Encoded::Word(value as u64)) } else { Err(ErrorKind::OutOfRange) }
}

#[inline(always)]
fn float<'a>(value: f64, size: usize) -> Result<Encoded<'a>, ErrorKind> {
    if size == 8 {
        return Ok(Encoded::Word(value.to_bits()));
    }
    let rounded = value as f32;
    if rounded.is_infinite() && value.is_finite() {
        return Err(ErrorKind::OutOfRange);
    }
    Ok(Encoded::Word(rounded.to_bits().into()))
}

/// Two floats that fill `size` bytes.
fn pair<'a>(first: f64, second: f64, size: usize) -> Result<Encoded<'a>, ErrorKind> {
    let bits = |value| match (size, float(value, size / 2)?) {
        (4, _) => minifloat::round(value, DataType::F16).ok_or(ErrorKind::OutOfRange),
        (8 | 16, Encoded::Word(bits)) => Ok(bits),
        _ => Err(ErrorKind::WrongType),
    };
    Ok(Encoded::Wide(u128::from(bits(first)?) | u128::from(bits(second)?) << (4 * size)))
}

pub(super) fn describe_parameter(parameter: &Parameter) -> String {
    let size = parameter.size;
    match parameter.kind {
        ParameterKind::Integer if size == 8 => "a pointer or a 64-bit integer".to_owned(),
        ParameterKind::Integer => format!("an integer of {} bits", size * 8),
        ParameterKind::Float => format!("a float of {} bits", size * 8),
        ParameterKind::Bytes => format!("a struct or other typed value of {size} bytes"),
        ParameterKind::Unknown => format!("a value of {size} bytes"),
    }
}

#[cfg(test)]
mod tests {
    use ErrorKind::{OutOfRange, WrongType};
    use ParameterKind::{Bytes, Float, Integer, Unknown};

    use super::*;
    use crate::code::CompactSignature;

    fn word(value: Value<'_>, kind: ParameterKind, size: usize) -> Result<u64, ErrorKind> {
        match value.encode(kind, size)? {
            Encoded::Word(word) => Ok(word & (u64::MAX >> (64 - 8 * size))),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_shortcut_agrees_with_the_rules() {
        let edges = [0, 1, 7, 8, 15, 16, 31, 32, 63, 64].map(|bits| 1i128 << bits);
        let integers = edges.into_iter().flat_map(|edge| [edge - 1, edge, -edge, -edge - 1]);
        let floats = [0.0, -2.5, 1e-60, 3.4e38, 3.5e38, f64::INFINITY, f64::NAN];
        let values: Vec<_> = (integers.flat_map(|value| [Value::Whole(value), Value::Integer(value, 4)]))
            .chain(floats.into_iter().flat_map(|x| [Value::Number(x), Value::F64(x), Value::F32(x as f32)]))
            .chain([Value::Address(u64::MAX)])
            .collect();
        let mut taken = 0;
        let untyped = [Integer, Float, Bytes, Unknown]
            .map(|kind| [1, 2, 4, 8].map(|size| Parameter::new(0, size, kind)));
        let typed = DataType::NAMED.iter().map(|named| Parameter::of_number(named.0));
        for parameter in untyped.into_iter().flatten().chain(typed.filter(|typed| typed.size <= 8)) {
            let place = CompactSignature::of(&[parameter]).unwrap().places[0];
            for (value, word) in values.iter().filter_map(|&value| Some((value, value.as_it_is(place)?))) {
                assert_eq!(
                    value.encode_for(&parameter),
                    Ok(Encoded::Word(word)),
                    "{value:?} for {parameter:?}"
                );
                taken += 1;
            }
        }
        assert!(taken > 200, "{taken}");
    }

    #[test]
    fn an_integer_of_n_bits_takes_either_sign_and_no_more() {
        for (size, kind) in [1, 2, 4, 8].into_iter().flat_map(|size| [(size, Integer), (size, Unknown)]) {
            let (lowest, highest) = (-(1i128 << (8 * size - 1)), (1i128 << (8 * size)) - 1);
            let encode = |value| word(Value::Integer(value, 8), kind, size);
            assert_eq!(encode(lowest), Ok(1 << (8 * size - 1)));
            assert_eq!(encode(highest), encode(-1));
            assert_eq!((encode(lowest - 1), encode(highest + 1)), (Err(OutOfRange), Err(OutOfRange)));
        }
    }

    #[test]
    fn numbers_reach_a_float_by_value() {
        for two in [Value::Number(2.0), Value::Integer(2, 8), Value::F32(2.0), Value::Half(2.0, 0x4000)] {
            assert_eq!(word(two, Float, 4), Ok(2f32.to_bits().into()));
            assert_eq!(word(two, Float, 8), Ok(2f64.to_bits()));
        }
        assert_eq!(word(Value::Number(1e300), Float, 4), Err(OutOfRange));
        assert_eq!(word(Value::Number(f64::INFINITY), Float, 4), Ok(f32::INFINITY.to_bits().into()));
        let past_a_tie = (1i128 << 60) + (1 << 36) + 1;
        assert_eq!(word(Value::Integer(past_a_tie, 8), Float, 4), Ok((2f32.powi(60).to_bits() + 1).into()));
    }

    #[test]
    fn values_of_the_wrong_kind_are_refused() {
        for (value, kind, size) in [
            (Value::Number(2.0), Integer, 4),
            (Value::Address(8), Integer, 4),
            (Value::Address(8), Float, 8),
            (Value::Number(2.0), Bytes, 8),
            (Value::Number(2.0), Unknown, 2),
            (Value::Integer(2, 8), Bytes, 2),
            (Value::Whole(2), Bytes, 8),
            (Value::Bytes(&[0; 4]), Float, 4),
            (Value::Bytes(&[0; 12]), Bytes, 16),
        ] {
            assert_eq!(value.encode(kind, size), Err(WrongType), "{value:?} for {kind:?}");
        }
    }

    #[test]
    fn a_struct_takes_any_typed_value_of_its_size() {
        assert_eq!(word(Value::Half(1.0, 0x3f80), Bytes, 2), Ok(0x3f80));
        assert_eq!(word(Value::Integer(-1, 4), Bytes, 4), Ok(0xffff_ffff));
        assert_eq!(word(Value::Address(8), Bytes, 8), Ok(8));
        assert_eq!(Value::Bytes(&[1; 3]).encode(Bytes, 3), Ok(Encoded::Bytes(&[1; 3])));
    }
}
