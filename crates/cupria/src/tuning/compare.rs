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
}

type Decode = fn(&[u8]) -> f64;

/// The size of a float or of a complex number's part, how to read one, and the tolerance relative to the largest.
fn float_format(data_type: DataType) -> Option<(usize, Decode, f64)> {
    use bytemuck::pod_read_unaligned as read;
    Some(match (DataType { lanes: 1, ..data_type }) {
        DataType::F64 | DataType::COMPLEX128 => (8, read::<f64>, 1e-8),
        DataType::F32 | DataType::COMPLEX64 => (4, |bytes| read::<f32>(bytes).into(), 2e-3),
        DataType::F16 | DataType::COMPLEX32 => (2, |bytes| read::<f16>(bytes).into(), 1e-2),
        DataType::BF16 => (2, |bytes| read::<bf16>(bytes).into(), 4e-2),
        _ => return None,
    })
}

/// Says how `found` differs from `expected`, if it does.
fn difference(data_type: DataType, expected: &[u8], found: &[u8]) -> Option<String> {
    let Some((size, decode, tolerance)) = float_format(data_type) else {
        let is_exact = data_type.is_integer() || data_type == DataType::BOOL;
        let byte = expected.iter().zip(found).position(|(a, b)| is_exact && a != b)?;
        return Some(format!("differs at element {}", byte / data_type.size().max(1)));
    };
    let expected = expected.chunks_exact(size).map(decode);
    let largest = expected.clone().map(f64::abs).filter(|value| value.is_finite()).fold(0.0, f64::max);
    let is_close =
        |a: f64, b: f64| a == b || (a - b).abs() <= tolerance * largest || (a.is_nan() && b.is_nan());
    let (index, (a, b)) = expected
        .zip(found.chunks_exact(size).map(decode))
        .enumerate()
        .find(|&(_, (a, b))| !is_close(a, b))?;
    Some(format!("has {b:.6e} for {a:.6e} at element {}", index * size / data_type.size()))
}

impl Values {
    fn is_counterpart_of(&self, other: &Self) -> bool {
        self.position == other.position
            && (self.position.is_some() || is_same_array(&self.array, &other.array))
    }

    fn difference(&self, others: &Results) -> Option<String> {
        let other = others.0.iter().find(|other| self.is_counterpart_of(other))?;
        let (data_type, shape) = (self.array.data_type()?, self.array.layout().shape());
        let how = match (other.array.data_type(), other.array.layout().shape()) == (Some(data_type), shape) {
            true if self.bytes == other.bytes => return None,
            true => difference(data_type, &self.bytes, &other.bytes)?,
            false => "has another shape or dtype".to_owned(),
        };
        let role = if self.position.is_some() { "returned" } else { "written" };
        Some(format!("the {role} array of {data_type} and shape {shape:?} {how}"))
    }
}

impl Results {
    pub fn read(journal: &Journal, returned: &[StridedView]) -> Result<Self> {
        let returned = returned.iter().cloned().enumerate().map(|(position, array)| (Some(position), array));
        let all = returned.chain(journal.arrays().into_iter().map(|array| (None, array)));
        let read = |(position, array): (_, StridedView)| {
            let mut bytes = vec![0; array.layout().volume() * array.layout().item_size()];
            array.read(&mut bytes, journal.stream()).map(|()| Values { array, position, bytes })
        };
        let typed = all.filter(|(_, array)| array.data_type().is_some());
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

    #[test]
    fn floats_may_differ_by_rounding_and_integers_not_at_all() {
        let of = |a: &[f32], b: &[f32]| {
            difference(DataType::F32, bytemuck::cast_slice(a), bytemuck::cast_slice(b))
        };
        let expected = [100.0, 0.0, f32::NAN, f32::INFINITY];
        assert_eq!(of(&expected, &[100.01, 1e-4, f32::NAN, f32::INFINITY]), None);
        assert!(of(&expected, &[100.0, 1.0, f32::NAN, f32::INFINITY]).unwrap().ends_with("at element 1"));
        assert!(of(&expected, &[100.0, 0.0, 0.0, f32::INFINITY]).unwrap().ends_with("at element 2"));
        assert!(of(&expected, &[100.0, 0.0, f32::NAN, 1e30]).unwrap().ends_with("at element 3"));
        assert_eq!(difference(DataType::I16, &[0, 0, 1, 0], &[0, 0, 1, 1]).unwrap(), "differs at element 1");
    }
}
