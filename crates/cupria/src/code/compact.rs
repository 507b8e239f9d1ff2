//! A kernel's signature in a few bytes for each parameter, where each is a word or less.

use super::{CxxType, Element, Parameter, ParameterKind, Pointee};
use crate::DataType;

/// Where a parameter lies in the kernel's block of parameters, and what it takes as it is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub(crate) offset: u8,
    /// Any of the constants below.
    pub(crate) takes: u8,
}

impl Place {
    /// The integers in the range of each of these types.
    pub(crate) const I32: u8 = 1;
    pub(crate) const U32: u8 = 2;
    pub(crate) const I64: u8 = 4;
    pub(crate) const U64: u8 = 8;
    pub(crate) const BOOL: u8 = 128;
    pub(crate) const ADDRESS: u8 = 16;
    pub(crate) const F32: u8 = 32;
    pub(crate) const F64: u8 = 64;

    fn of(parameter: &Parameter) -> Option<Self> {
        use ParameterKind::{Bytes, Float, Integer, Unknown};

        let (integer, address, float) = match parameter.size {
            8 => (Self::I64 | Self::U64, Self::ADDRESS, Self::F64),
            4 => (Self::I32 | Self::U32, 0, Self::F32),
            1 | 2 => (0, 0, 0),
            _ => return None,
        };
        let integer = Self::BOOL
            | match parameter.number() {
                Some(number) if number.code == DataType::I8.code => integer & (Self::I32 | Self::I64),
                Some(_) => integer & (Self::U32 | Self::U64),
                None => integer,
            };
        let takes = match parameter.kind {
            Integer => integer | address,
            Float => float,
            Bytes if parameter.number().is_some() || parameter.is_span() => 0,
            Bytes => address,
            Unknown => integer | address | float,
        };
        Some(Self { offset: parameter.offset.try_into().ok()?, takes })
    }
}

/// A word written at each place, in order, fills the block: none leaves a gap or spoils one before it.
#[derive(Default)]
#[repr(C)]
pub(crate) struct CompactSignature {
    count: u8,
    pub(crate) block_size: u16,
    pub(crate) places: [Place; Self::MOST_PARAMETERS],
    /// For each pointer to a number, its type and whether it is `const`.
    pub(crate) pointees: [Option<(DataType, bool)>; Self::MOST_PARAMETERS],
}

impl CompactSignature {
    const MOST_PARAMETERS: usize = 32;

    #[inline(always)]
    pub(crate) fn places(&self) -> &[Place] {
        &self.places[..usize::from(self.count).min(Self::MOST_PARAMETERS)]
    }

    pub(crate) fn of(parameters: &[Parameter]) -> Option<Self> {
        let mut compact = Self { count: parameters.len().try_into().ok()?, ..Self::default() };
        let mut may_start = 0..=0;
        for (place, parameter) in compact.places.get_mut(..parameters.len())?.iter_mut().zip(parameters) {
            *place = Place::of(parameter).filter(|_| may_start.contains(&parameter.offset))?;
            may_start = parameter.offset + parameter.size..=parameter.offset + 8;
        }
        for (pointee, parameter) in compact.pointees.iter_mut().zip(parameters) {
            if let CxxType::Pointer(Pointee {
                element: Element::Number(number @ DataType { lanes: 1, .. }),
                is_const,
                ..
            }) = parameter.cxx
            {
                *pointee = Some((number, is_const));
            }
        }
        Some(Self { block_size: *may_start.start() as u16, ..compact })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ParameterKind::Unknown;

    #[test]
    fn only_words_with_no_gap_between_them_are_compact() {
        let size_of = |layouts: &[(usize, usize)]| {
            let parameters: Vec<_> =
                layouts.iter().map(|&(offset, size)| Parameter::new(offset, size, Unknown)).collect();
            CompactSignature::of(&parameters).map(|compact| compact.block_size)
        };
        let words = |count: usize| (0..count).map(|index| (8 * index, 8)).collect::<Vec<_>>();
        assert_eq!(
            [size_of(&[]), size_of(&[(0, 1), (8, 8), (16, 2)]), size_of(&words(32))],
            [Some(0), Some(18), Some(256)]
        );
        for layouts in
            [&[(0, 16)][..], &[(0, 3)], &[(8, 8)], &[(0, 4), (16, 8)], &[(0, 8), (4, 4)], &words(33)]
        {
            assert_eq!(size_of(layouts), None, "{layouts:?}");
        }
    }
}
