//! Where an array's elements lie, relative to each other.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use crate::{Error, ErrorKind, Result};

/// A layout with more axes than this allocates.
const INLINE_AXES: usize = 5;

/// The shape, strides and item size of an array. Strides count elements, not bytes.
///
/// Every size and offset that a layout implies fits in an `i64`, in bytes too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StridedLayout {
    /// The shape, then the strides.
    axes: SmallVec<[i64; 2 * INLINE_AXES]>,
    item_size: usize,
    offset: i64,
    has_explicit_strides: bool,
}

#[cold]
pub(super) fn too_large() -> Error {
    Error::new(ErrorKind::OutOfRange, "the layout spans more bytes than an address can count")
}

#[cold]
fn malformed(shape: &[i64], strides: &[i64], item_size: usize) -> Error {
    let most = StridedLayout::MAX_AXES;
    Error::invalid(if shape.len() > most {
        format!("an array has at most {most} dimensions, not {}", shape.len())
    } else if shape.len() != strides.len() {
        format!("shape {shape:?} and strides {strides:?} must have the same length")
    } else if item_size == 0 {
        "itemsize must be positive".to_owned()
    } else if shape.iter().any(|&extent| extent < 0) {
        format!("extents must be non-negative, got {shape:?}")
    } else {
        return too_large();
    })
}

/// Whether the layout is one that [`StridedLayout`] promises to be.
#[inline(always)]
fn is_sound(shape: &[i64], strides: &[i64], item_size: usize, offset: i64) -> bool {
    // A sum that saturates is refused at the end, and a negative extent turns into a huge one.
    let unit = item_size as u64;
    let mut size = unit;
    let mut span = (offset.unsigned_abs() + 1).saturating_mul(unit);
    let mut all_steps = 0;
    for (&extent, &stride) in shape.iter().zip(strides) {
        let extent = (extent as u64).max(1);
        let step = stride.unsigned_abs().saturating_mul(unit);
        size = size.saturating_mul(extent);
        span = span.saturating_add(step.saturating_mul(extent - 1));
        all_steps |= step;
    }
    let fits = i64::try_from(size | span | all_steps).is_ok();
    shape.len() <= StridedLayout::MAX_AXES && shape.len() == strides.len() && unit > 0 && fits
}

impl StridedLayout {
    /// The most axes that a layout may have.
    pub const MAX_AXES: usize = 64;

    /// A layout whose first element is `offset` elements from the origin.
    pub(super) fn assemble(shape: &[i64], strides: &[i64], item_size: usize, offset: i64) -> Result<Self> {
        if !is_sound(shape, strides, item_size, offset) {
            return Err(malformed(shape, strides, item_size));
        }
        let axes = shape.iter().chain(strides).copied().collect();
        Ok(Self { axes, item_size, offset, has_explicit_strides: true })
    }

    /// One axis of no bytes.
    #[inline(always)]
    pub(super) fn empty() -> Self {
        Self {
            axes: SmallVec::from_buf_and_len([0; 2 * INLINE_AXES], 2),
            item_size: 1,
            offset: 0,
            has_explicit_strides: true,
        }
    }

    /// Turns an [`empty`](Self::empty) layout into one of a few axes, whose strides are to be shifted right
    /// by `shift`. For any other, it stays empty.
    #[inline(always)]
    pub(super) fn try_fill(&mut self, shape: &[i64], strides: &[i64], shift: u32, item_size: usize) -> bool {
        let count = shape.len();
        if count == 0 || count > INLINE_AXES || strides.len() != count {
            return false;
        }
        self.axes = SmallVec::from_buf_and_len([0; 2 * INLINE_AXES], 2 * count);
        let (own_shape, own_strides) = self.axes.split_at_mut(count);
        let mut remainders = 0;
        for axis in 0..count {
            (own_shape[axis], own_strides[axis]) = (shape[axis], strides[axis] >> shift);
            remainders |= strides[axis] & ((1 << shift) - 1);
        }
        self.item_size = item_size;
        let is_filled = remainders == 0 && is_sound(own_shape, own_strides, item_size, 0);
        if !is_filled {
            *self = Self::empty();
        }
        is_filled
    }

    /// A layout of any strides. Without them, the elements are packed in row-major order.
    pub fn new(shape: &[i64], strides: Option<&[i64]>, item_size: usize) -> Result<Self> {
        match strides {
            Some(strides) => Self::assemble(shape, strides, item_size, 0),
            None => Ok(Self { has_explicit_strides: false, ..Self::row_major(shape, item_size)? }),
        }
    }

    /// A layout whose strides are given in bytes. Those that are ever taken must be whole elements.
    pub fn from_byte_strides(shape: &[i64], strides: &[i64], item_size: usize) -> Result<Self> {
        let mut layout = Self::assemble(shape, strides, 1, 0)?;
        let mut is_whole = item_size > 0;
        let unit = i64::try_from(item_size.max(1)).map_err(|_| too_large())?;
        for (stride, &extent) in layout.axes[shape.len()..].iter_mut().zip(shape) {
            let count = *stride / unit;
            is_whole &= count.checked_mul(unit) == Some(*stride) || extent == 1 || shape.contains(&0);
            *stride = count;
        }
        layout.item_size = item_size;
        if !is_sound(shape, layout.strides(), item_size, 0) {
            return Err(malformed(shape, strides, item_size));
        }
        if !is_whole {
            return Err(Error::invalid(format!(
                "strides must be divisible by itemsize, but {strides:?} are not by {item_size}"
            )));
        }
        Ok(layout)
    }

    /// Packed elements, of which the last axis is the fastest.
    pub fn row_major(shape: &[i64], item_size: usize) -> Result<Self> {
        Self::packed(shape, item_size, 0..shape.len())
    }

    /// Packed elements, of which the first axis is the fastest.
    pub fn column_major(shape: &[i64], item_size: usize) -> Result<Self> {
        Self::packed(shape, item_size, (0..shape.len()).rev())
    }

    /// Packed elements. `order` lists the axes from the slowest to the fastest; negative ones count from the end.
    pub fn dense(shape: &[i64], item_size: usize, order: &[i64]) -> Result<Self> {
        Self::packed(shape, item_size, super::transform::permutation(order, shape.len())?.into_iter())
    }

    fn packed(
        shape: &[i64],
        item_size: usize,
        order: impl DoubleEndedIterator<Item = usize>,
    ) -> Result<Self> {
        let mut strides = SmallVec::<[i64; 8]>::from_elem(0, shape.len());
        let mut stride = i64::from(!shape.contains(&0));
        for axis in order.rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis]);
        }
        Self::assemble(shape, &strides, item_size, 0)
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &[i64] {
        &self.axes[..self.axes.len() / 2]
    }

    /// The step of each axis, in elements.
    #[inline]
    pub fn strides(&self) -> &[i64] {
        &self.axes[self.axes.len() / 2..]
    }

    /// The strides, unless the layout was made without any.
    #[inline]
    pub fn explicit_strides(&self) -> Option<&[i64]> {
        self.has_explicit_strides.then(|| self.strides())
    }

    /// The [`explicit_strides`](Self::explicit_strides) in bytes.
    pub fn explicit_byte_strides(&self) -> Option<impl ExactSizeIterator<Item = i64>> {
        Some(self.explicit_strides()?.iter().map(|stride| stride * self.item_size() as i64))
    }

    /// The size of an element in bytes.
    #[inline]
    pub fn item_size(&self) -> usize {
        self.item_size
    }

    /// How many elements the first one is from the origin. Only slicing moves it.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The same, in bytes.
    pub fn byte_offset(&self) -> i64 {
        self.offset * self.item_size as i64
    }

    /// The number of elements.
    #[inline]
    pub fn volume(&self) -> usize {
        self.shape().iter().product::<i64>() as usize
    }

    /// Each axis's extent and stride.
    pub(super) fn axes(&self) -> impl DoubleEndedIterator<Item = (i64, i64)> + ExactSizeIterator {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    /// The axes from the longest step to the shortest.
    pub fn stride_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.shape().len()).collect();
        if let Some(strides) = self.explicit_strides() {
            order.sort_by_key(|&axis| Reverse((strides[axis].abs(), self.shape()[axis])));
        }
        order
    }

    fn fastest_first(&self) -> impl Iterator<Item = (i64, i64)> {
        self.stride_order().into_iter().rev().map(|axis| (self.shape()[axis], self.strides()[axis]))
    }

    fn is_packed(&self, mut fastest_first: impl Iterator<Item = (i64, i64)>) -> bool {
        let follow = |size, (extent, stride)| (extent == 1 || stride == size).then_some(size * extent);
        self.volume() == 0 || fastest_first.try_fold(1, follow).is_some()
    }

    /// Whether the elements are packed in row-major order.
    pub fn is_row_major(&self) -> bool {
        self.is_packed(self.axes().rev())
    }

    /// Whether the elements are packed in column-major order.
    pub fn is_column_major(&self) -> bool {
        self.is_packed(self.axes())
    }

    /// Whether the elements are packed in some order of the axes.
    pub fn is_contiguous(&self) -> bool {
        self.is_packed(self.fastest_first())
    }

    /// Whether they are packed, and start at the origin.
    pub fn is_dense(&self) -> bool {
        self.offset() == 0 && self.is_contiguous()
    }

    /// Whether no two elements share an address. Axes that interleave count as sharing.
    pub fn is_unique(&self) -> bool {
        let follow = |covered, (extent, stride): (i64, i64)| {
            (extent == 1 || stride.abs() > covered).then_some(covered + stride.abs() * (extent - 1))
        };
        self.volume() == 0 || self.fastest_first().try_fold(0, follow).is_some()
    }

    /// The smallest range of offsets from the origin that holds every element; `0..0` if there is none.
    pub fn span(&self) -> Range<i64> {
        if self.volume() == 0 {
            return 0..0;
        }
        self.axes().fold(self.offset..self.offset + 1, |span, (extent, stride)| {
            let reach = stride * (extent - 1);
            span.start + reach.min(0)..span.end + reach.max(0)
        })
    }

    /// The same, in bytes.
    pub fn byte_span(&self) -> Range<i64> {
        let span = self.span();
        let item_size = self.item_size as i64;
        span.start * item_size..span.end * item_size
    }

    /// The bytes that an allocation at the origin needs to hold every element.
    pub fn required_size(&self) -> Result<usize> {
        match self.byte_span() {
            Range { start: 0.., end } => Ok(end as usize),
            Range { start, .. } => {
                Err(Error::invalid(format!("the layout starts {} bytes before its allocation would", -start)))
            }
        }
    }
}
