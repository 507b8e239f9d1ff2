//! Whether two candidates have computed the same, up to rounding.

use half::{bf16, f16};

use super::Journal;
use super::journal::is_same_array;
use crate::{DataType, Result, StridedView};

/// The arrays that a run has returned or written. Bytes with no type are left out, since their rounding is unknown.
pub(super) struct Results(Vec<Values>);

struct Values {
    /// Held, so that no later run's temporary array can have its address.
    array: StridedView,
    /// Its place among those that were returned.
    position: Option<usize>,
    bytes: Vec<u8>,
    /// What it held before, if it was written and others are compared with it.
    earlier: Vec<u8>,
}

type Decode = fn(&[u8]) -> f64;

/// A float, or one part of a complex number.
struct Format {
    size: usize,
    decode: Decode,
    /// The distance from 1 to the next number.
    epsilon: f64,
    tolerance: f64,
}

/// A magnitude that is at least this and the largest of its array is taken for a mask, such as -1e9.
const LEAST_MASK: f64 = 1e4;

fn float_format(data_type: DataType) -> Option<Format> {
    use bytemuck::pod_read_unaligned as read;
    // Each is the top of a half, the second with another bias.
    let e5m2: Decode = |bytes| f16::from_bits(u16::from(bytes[0]) << 8).into();
    let e4m3: Decode = |bytes| {
        let bits = u16::from(bytes[0]);
        256.0 * f64::from(f16::from_bits((bits & 0x80) << 8 | (bits & 0x7f) << 7))
    };
    let (size, decode, fraction_bits, tolerance): (_, Decode, _, _) =
        match (DataType { lanes: 1, ..data_type }) {
            DataType::F64 | DataType::COMPLEX128 => (8, read::<f64>, 52, 1e-8),
            DataType::F32 | DataType::COMPLEX64 => (4, |bytes| read::<f32>(bytes).into(), 23, 2e-3),
            DataType::F16 | DataType::COMPLEX32 => (2, |bytes| read::<f16>(bytes).into(), 10, 1e-2),
            DataType::BF16 => (2, |bytes| read::<bf16>(bytes).into(), 7, 4e-2),
            DataType::F8_E4M3FN => (1, e4m3, 3, 4e-2),
            DataType::F8_E5M2 => (1, e5m2, 2, 4e-2),
            _ => return None,
        };
    Some(Format { size, decode, epsilon: 0.5f64.powi(fraction_bits), tolerance })
}

fn largest_below(limit: f64, values: impl Iterator<Item = f64>) -> f64 {
    values.map(f64::abs).filter(|&value| value < limit).fold(0.0, f64::max)
}

/// Says how `found` differs from `expected`, if it does. `earlier` is what the array held before, or else empty.
fn difference(data_type: DataType, earlier: &[u8], expected: &[u8], found: &[u8]) -> Option<String> {
    let Some(Format { size, decode, epsilon, tolerance }) = float_format(data_type) else {
        let is_exact = data_type.is_integer() || data_type == DataType::BOOL;
        let byte = expected.iter().zip(found).position(|(a, b)| is_exact && a != b)?;
        return Some(format!("differs at element {}", byte / data_type.size().max(1)));
    };
    let [earlier, expected, found] =
        [earlier, expected, found].map(|bytes| bytes.chunks_exact(size).map(decode));
    let largest = largest_below(f64::INFINITY, expected.clone());
    let unmasked = if largest < LEAST_MASK { largest } else { largest_below(largest, expected.clone()) };
    // A small step on large values must be right too, unless it is so small that they may have been the answer already.
    let change = largest_below(f64::INFINITY, earlier.zip(expected.clone()).map(|(old, new)| new - old));
    let limit = if change > 256.0 * epsilon * unmasked { change / 4.0 } else { f64::INFINITY };
    let is_close = |a: f64, b: f64| {
        let margin = limit.min(tolerance * a.abs().max(unmasked)) + 2.0 * epsilon * a.abs();
        a == b || (a.is_finite() && (a - b).abs() <= margin) || (a.is_nan() && b.is_nan())
    };
    let (index, (a, b)) = expected.zip(found).enumerate().find(|&(_, (a, b))| !is_close(a, b))?;
    Some(format!("has {b:.6e} for {a:.6e} at element {}", index * size / data_type.size()))
}

impl Values {
    fn is_counterpart_of(&self, other: &Self) -> bool {
        self.position == other.position
            && (self.position.is_some() || is_same_array(&self.array, &other.array))
    }

    fn difference(&self, others: &Results) -> Option<String> {
        let other = others.0.iter().find(|other| self.is_counterpart_of(other))?;
        let data_type = self.array.data_type()?;
        let shape = self.array.layout().shape();
        let how = match (other.array.data_type(), other.array.layout().shape()) == (Some(data_type), shape) {
            true if self.bytes == other.bytes => return None,
            true => difference(data_type, &self.earlier, &self.bytes, &other.bytes)?,
            false => "has another shape or dtype".to_owned(),
        };
        let role = if self.position.is_some() { "returned" } else { "written" };
        Some(format!("the {role} array of {data_type} and shape {shape:?} {how}"))
    }
}

impl Results {
    pub fn read(journal: &Journal, returned: &[StridedView], is_reference: bool) -> Result<Self> {
        let bytes_of = |array: &StridedView| {
            let mut bytes = vec![0; array.layout().volume() * array.layout().item_size()];
            array.read(&mut bytes, journal.stream()).map(|()| bytes)
        };
        let returned =
            returned.iter().cloned().enumerate().map(|(position, array)| (Some(position), array, None));
        let written =
            journal.saved().into_iter().map(|(array, copy)| (None, array, is_reference.then_some(copy)));
        let read = |(position, array, copy): (_, StridedView, Option<StridedView>)| {
            let earlier = copy.as_ref().map(bytes_of).transpose()?.unwrap_or_default();
            Ok(Values { bytes: bytes_of(&array)?, array, position, earlier })
        };
        let typed = returned.chain(written).filter(|(_, array, _)| array.data_type().is_some());
        journal.between_syncs(|| typed.map(read).collect()).map(Self)
    }

    /// Leaves out what another run of the same candidate has computed otherwise, and its temporary arrays.
    pub fn keep_those_like(&mut self, again: &Self) {
        self.0.retain(|values| {
            again.0.iter().any(|other| values.is_counterpart_of(other)) && values.difference(again).is_none()
        });
    }

    pub fn difference(&self, other: &Self) -> Option<String> {
        self.0.iter().find_map(|values| values.difference(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(earlier: &[f32], expected: &[f32], found: &[f32]) -> Option<String> {
        let [earlier, expected, found] = [earlier, expected, found].map(bytemuck::cast_slice);
        let text = difference(DataType::F32, earlier, expected, found)?;
        Some(text.rsplit(' ').next()?.to_owned())
    }

    #[test]
    fn floats_may_differ_by_rounding_and_integers_not_at_all() {
        let expected = [100.0, 0.0, f32::NAN, f32::INFINITY];
        assert_eq!(of(&[], &expected, &[100.01, 1e-4, f32::NAN, f32::INFINITY]), None);
        assert_eq!(of(&[], &expected, &[100.0, 1.0, f32::NAN, f32::INFINITY]).unwrap(), "1");
        assert_eq!(of(&[], &expected, &[100.0, 0.0, 0.0, f32::INFINITY]).unwrap(), "2");
        assert_eq!(of(&[], &expected, &[100.0, 0.0, f32::NAN, 1e30]).unwrap(), "3");
        assert_eq!(
            difference(DataType::I16, &[], &[0, 0, 1, 0], &[0, 0, 1, 1]).unwrap(),
            "differs at element 1"
        );
    }

    #[test]
    fn neither_a_mask_nor_a_large_start_hides_a_mistake() {
        assert_eq!(of(&[], &[-1e9, 2.0], &[-1e9, 1.0]).unwrap(), "1");
        assert_eq!(of(&[], &[1e9, 2.0], &[1.0001e9, 2.001]), None);
        assert_eq!(of(&[1.0, 1.0], &[0.999, 0.999], &[0.999, 1.0]).unwrap(), "1");
        assert_eq!(of(&[1.0, 1.0], &[1.000001, 1.0], &[1.0, 1.000002]), None);
    }

    #[test]
    fn floats_of_8_bits_are_read() {
        let value = |data_type, bits| (float_format(data_type).unwrap().decode)(&[bits]);
        assert_eq!(
            [0x38, 0xfe, 0x01].map(|bits| value(DataType::F8_E4M3FN, bits)),
            [1.0, -448.0, 1.0 / 512.0]
        );
        assert_eq!([0x3c, 0x7b].map(|bits| value(DataType::F8_E5M2, bits)), [1.0, 57344.0]);
    }
}
