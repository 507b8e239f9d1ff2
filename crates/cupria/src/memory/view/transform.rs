//! Layouts made from layouts. None of this moves an element. A negative axis or index counts from the end.

use super::StridedLayout;
use super::layout::too_large;
use crate::{Error, Result};

/// What to keep of one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AxisSlice {
    /// One position. The axis goes.
    Index(i64),
    /// Evenly spaced positions.
    Range {
        /// The first of them, which is not negative.
        start: i64,
        /// How many there are.
        count: i64,
        /// From each to the next.
        step: i64,
    },
}

fn position(index: i64, count: usize, what: &str) -> Result<usize> {
    let from_start = if index < 0 { index + count as i64 } else { index };
    usize::try_from(from_start)
        .ok()
        .filter(|&position| position < count)
        .ok_or_else(|| Error::invalid(format!("{what} {index} is out of range: there are {count}")))
}

fn distinct_axes(axes: &[i64], count: usize) -> Result<Vec<usize>> {
    if count > StridedLayout::MAX_AXES {
        return Err(Error::invalid(format!("an array has at most {} dimensions", StridedLayout::MAX_AXES)));
    }
    axes.iter().try_fold(Vec::new(), |mut found, &axis| {
        let axis = position(axis, count, "axis")?;
        if found.contains(&axis) {
            return Err(Error::invalid(format!("axis {axis} appears twice in {axes:?}")));
        }
        found.push(axis);
        Ok(found)
    })
}

pub(super) fn permutation(order: &[i64], count: usize) -> Result<Vec<usize>> {
    if order.len() != count {
        return Err(Error::invalid(format!("{order:?} is no order of {count} axes")));
    }
    distinct_axes(order, count)
}

impl StridedLayout {
    fn with_axes(&self, axes: impl IntoIterator<Item = (i64, i64)>, offset: i64) -> Result<Self> {
        let (shape, mut strides): (Vec<i64>, Vec<i64>) = axes.into_iter().unzip();
        if shape.contains(&0) {
            strides.fill(0);
            return Self::assemble(&shape, &strides, self.item_size(), 0);
        }
        Self::assemble(&shape, &strides, self.item_size(), offset)
    }

    /// The same shape, packed, with its axes in the same order of speed.
    pub fn to_dense(&self) -> Result<Self> {
        if self.is_dense() {
            return Ok(self.clone());
        }
        let order: Vec<i64> = self.stride_order().into_iter().map(|axis| axis as i64).collect();
        Self::dense(self.shape(), self.item_size(), &order)
    }

    /// The axes in another order.
    pub fn permuted(&self, order: &[i64]) -> Result<Self> {
        let order = permutation(order, self.shape().len())?;
        self.with_axes(
            order.into_iter().map(|axis| (self.shape()[axis], self.strides()[axis])),
            self.offset(),
        )
    }

    /// Part of each leading axis, and all of the rest.
    pub fn sliced(&self, slices: &[AxisSlice]) -> Result<Self> {
        if slices.len() > self.shape().len() {
            let given = slices.len();
            let axes = self.shape().len();
            return Err(Error::invalid(format!("{given} indices are too many for {axes} dimensions")));
        }
        let mut kept = Vec::new();
        let mut offset = self.offset();
        for ((extent, stride), &slice) in self.axes().zip(slices) {
            match slice {
                AxisSlice::Index(index) => {
                    offset += stride * position(index, extent as usize, "index")? as i64
                }
                AxisSlice::Range { count: 0, .. } => kept.push((0, 0)),
                AxisSlice::Range { start, count, step } => {
                    let last = step.saturating_mul(count.saturating_sub(1)).saturating_add(start);
                    if ![start, last].iter().all(|end| (0..extent).contains(end)) {
                        return Err(Error::invalid(format!("{slice:?} is out of range: there are {extent}")));
                    }
                    offset += stride * start;
                    kept.push((count, stride.checked_mul(step).ok_or_else(too_large)?));
                }
            }
        }
        self.with_axes(kept.into_iter().chain(self.axes().skip(slices.len())), offset)
    }

    /// The first and the last `count` positions of each axis that has more than those. Such an axis becomes two, of
    /// extents 2 and `count`.
    pub fn edges(&self, count: i64) -> Result<Self> {
        let split = |(extent, stride): (i64, i64)| match count > 0 && extent > count.saturating_mul(2) {
            true => vec![(2, (extent - count) * stride), (count, stride)],
            false => vec![(extent, stride)],
        };
        self.with_axes(self.axes().flat_map(split), self.offset())
    }

    /// The same elements in another shape, counted in row-major order. One extent may be -1, for what is left.
    pub fn reshaped(&self, shape: &[i64]) -> Result<Self> {
        let refusal = |why| Error::invalid(format!("cannot reshape {:?} to {shape:?}: {why}", self.shape()));
        let mut extents = shape.to_vec();
        let volume = self.volume() as i64;
        if let Some(open) = extents.iter().position(|&extent| extent == -1) {
            extents[open] = 1;
            let known = Self::row_major(&extents, 1)?.volume() as i64;
            extents[open] = volume.checked_div(known).ok_or_else(|| refusal("-1 is ambiguous"))?;
        }
        let packed = Self::row_major(&extents, self.item_size())?;
        if packed.volume() != self.volume() {
            return Err(refusal("the number of elements differs"));
        }
        if volume == 0 {
            return Ok(packed);
        }
        // Each evenly spaced run of elements is dealt out to the new axes, from the fastest on.
        let flat = self.squeezed()?.flattened(u64::MAX)?;
        let mut runs = flat.axes().rev();
        let (mut left, mut stride) = (1, 1);
        let mut axes = Vec::new();
        for &extent in extents.iter().rev() {
            if left == 1 {
                (left, stride) = runs.next().unwrap_or((left, stride));
            }
            if left % extent != 0 {
                return Err(refusal("its strides would need a copy"));
            }
            axes.push((extent, stride));
            (left, stride) = (left / extent, stride.saturating_mul(extent));
        }
        self.with_axes(axes.into_iter().rev(), self.offset())
    }

    /// A bit for each axis that can merge with the one before it.
    pub fn mergeable_axes(&self) -> u64 {
        let follows = |axis: usize| {
            self.volume() == 0
                || self.strides()[axis].checked_mul(self.shape()[axis]) == Some(self.strides()[axis - 1])
        };
        (1..self.shape().len()).filter(|&axis| follows(axis)).map(|axis| 1 << axis).sum()
    }

    /// Merges each axis whose bit is in `mask` with the one before it, where the strides allow that.
    pub fn flattened(&self, mask: u64) -> Result<Self> {
        let mask = mask & self.mergeable_axes();
        let mut axes: Vec<(i64, i64)> = Vec::new();
        for (axis, (extent, stride)) in self.axes().enumerate() {
            match axes.last_mut() {
                Some(last) if mask >> axis & 1 == 1 => *last = (last.0 * extent, stride),
                _ => axes.push((extent, stride)),
            }
        }
        self.with_axes(if axes.is_empty() { vec![(1, 1)] } else { axes }, self.offset())
    }

    /// Like [`flattened`](Self::flattened), for the axes from `first` to `last`.
    pub fn flattened_between(&self, first: i64, last: i64) -> Result<Self> {
        let count = self.shape().len().max(1);
        let merged = position(first, count, "axis")? + 1..=position(last, count, "axis")?;
        self.flattened(merged.map(|axis| 1 << axis).sum())
    }

    /// Without the axes of extent 1. An empty layout becomes one empty axis.
    pub fn squeezed(&self) -> Result<Self> {
        match self.volume() {
            0 => self.with_axes([(0, 0)], 0),
            _ => self.with_axes(self.axes().filter(|&(extent, _)| extent != 1), self.offset()),
        }
    }

    /// With new axes of extent 1, at these positions of the result.
    pub fn unsqueezed(&self, positions: &[i64]) -> Result<Self> {
        let count = self.shape().len() + positions.len();
        let positions = distinct_axes(positions, count)?;
        let mut old = self.axes().rev();
        let mut axes = Vec::new();
        for axis in (0..count).rev() {
            let past_last =
                axes.last().map_or(1, |&(extent, stride): &(i64, i64)| stride.saturating_mul(extent));
            axes.extend(if positions.contains(&axis) { Some((1, past_last)) } else { old.next() });
        }
        self.with_axes(axes.into_iter().rev(), self.offset())
    }

    /// Repeats the elements to fill `shape`, along new leading axes and those of extent 1.
    pub fn broadcast_to(&self, shape: &[i64]) -> Result<Self> {
        let refusal = || Error::invalid(format!("cannot broadcast {:?} to {shape:?}", self.shape()));
        let added = shape.len().checked_sub(self.shape().len()).ok_or_else(refusal)?;
        let old = std::iter::repeat_n((1, 0), added).chain(self.axes());
        let axes = old.zip(shape).map(|((extent, stride), &wanted)| match extent {
            _ if extent == wanted => Ok((extent, stride)),
            1 => Ok((wanted, 0)),
            _ => Err(refusal()),
        });
        self.with_axes(axes.collect::<Result<Vec<_>>>()?, self.offset())
    }

    /// The same bytes as elements of another size, split or joined along `axis`, whose stride must be 1.
    /// Larger elements must be aligned when the origin is at `address`. An axis that shrinks to one element
    /// goes unless `keep_axis`.
    pub fn repacked(&self, item_size: usize, address: u64, axis: i64, keep_axis: bool) -> Result<Self> {
        let old_size = self.item_size();
        if item_size == old_size {
            return Ok(self.clone());
        }
        let refusal =
            |why| Error::invalid(format!("cannot repack items of {old_size} bytes as {item_size}: {why}"));
        let axis = position(axis, self.shape().len(), "axis")?;
        if item_size == 0 || !item_size.max(old_size).is_multiple_of(item_size.min(old_size)) {
            return Err(refusal("one size must be a multiple of the other"));
        } else if self.strides()[axis] != 1 || self.shape()[axis] == 0 {
            return Err(refusal("the axis must have a stride of 1, and elements"));
        } else if item_size > old_size && !address.is_multiple_of(item_size as u64) {
            return Err(refusal("the address is not aligned"));
        }
        let convert = |count: i64| {
            let bytes = count * old_size as i64;
            let unit = i64::try_from(item_size).map_err(|_| too_large())?;
            (bytes % unit == 0).then_some(bytes / unit).ok_or_else(|| {
                refusal("the axis's extent, the other strides and the offset must be whole items")
            })
        };
        let mut shape = self.shape().to_vec();
        let mut strides = self.strides().to_vec();
        shape[axis] = convert(shape[axis])?;
        for other in (0..strides.len()).filter(|&other| other != axis) {
            strides[other] = convert(strides[other])?;
        }
        if !keep_axis && shape[axis] == 1 {
            shape.remove(axis);
            strides.remove(axis);
        }
        Self::assemble(&shape, &strides, item_size, convert(self.offset())?)
    }

    /// The largest item size, of this one doubled any number of times up to `limit`, that
    /// [`repacked`](Self::repacked) accepts.
    pub fn largest_item_size(&self, limit: usize, address: u64, axis: i64) -> Result<usize> {
        position(axis, self.shape().len(), "axis")?;
        if limit < self.item_size() {
            return Err(Error::invalid(format!("{limit} is less than the itemsize, {}", self.item_size())));
        }
        let sizes = std::iter::successors(Some(self.item_size()), |size| size.checked_mul(2));
        let fits = |&size: &usize| size <= limit && self.repacked(size, address, axis, true).is_ok();
        Ok(sizes.take_while(fits).last().unwrap_or(self.item_size()))
    }
}
