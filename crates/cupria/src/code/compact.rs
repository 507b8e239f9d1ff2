//! A kernel's signature in two bytes for each parameter, where each is a word or less.

use super::{Parameter, ParameterKind};

/// Where a parameter lies in the kernel's block of parameters, and what it takes as it is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub(crate) offset: u8,
    /// Any of the constants below.
    pub(crate) takes: u8,
}

impl Place {
    /// The flag of an integer is its size.
    pub(crate) const INTEGERS: [u8; 4] = [1, 2, 4, 8];
    pub(crate) const ADDRESS: u8 = 16;
    pub(crate) const F32: u8 = 32;
    pub(crate) const F64: u8 = 64;

    fn of(parameter: &Parameter) -> Option<Self> {
        use ParameterKind::{Bytes, Float, Integer, Unknown};

        let size = u8::try_from(parameter.size).ok().filter(|size| Self::INTEGERS.contains(size))?;
        let (address, float) = match size {
            8 => (Self::ADDRESS, Self::F64),
            4 => (0, Self::F32),
            _ => (0, 0),
        };
        let takes = match parameter.kind {
            Integer => size | address,
            Float => float,
            Bytes => address,
            Unknown => size | address | float,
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
                layouts.iter().map(|&(offset, size)| Parameter { offset, size, kind: Unknown }).collect();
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
