//! Typed device memory, with Rust's borrowing rules.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;

use super::buffer::Span;
use super::{Buffer, FillValue, MemoryResource};
use crate::{Error, Result, Stream};

pub(super) mod sealed {
    /// It names the element type, or another crate could claim a second one for the same bytes.
    pub trait HasSpan<T> {
        fn span(&self) -> super::Span<'_>;
    }
}

use sealed::HasSpan;

/// Elements that the device can read: a buffer, or a slice of one.
pub trait Readable<T: Pod>: HasSpan<T> {
    /// The address of the first element.
    #[inline]
    fn address(&self) -> u64 {
        self.span().address
    }

    /// The number of elements.
    fn len(&self) -> usize {
        self.span().size / size_of::<T>()
    }

    /// Whether there are no elements.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Borrows some of the elements.
    fn slice(&self, range: impl RangeBounds<usize>) -> Result<DeviceSlice<'_, T>> {
        Ok(DeviceSlice(narrow::<T>(self.span(), range)?, PhantomData))
    }
}

/// Elements that the device can write.
pub trait Writable<T: Pod>: Readable<T> {
    /// Borrows some of the elements for writing.
    fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<DeviceSliceMut<'_, T>> {
        Ok(DeviceSliceMut(narrow::<T>(self.span(), range)?, PhantomData))
    }

    /// Borrows the elements before `middle` and the rest, both for writing.
    fn split_at_mut(&mut self, middle: usize) -> Result<(DeviceSliceMut<'_, T>, DeviceSliceMut<'_, T>)> {
        let front = narrow::<T>(self.span(), ..middle)?;
        let back = narrow::<T>(self.span(), middle..)?;
        Ok((DeviceSliceMut(front, PhantomData), DeviceSliceMut(back, PhantomData)))
    }
}

pub(super) fn narrow<T>(span: Span<'_>, range: impl RangeBounds<usize>) -> Result<Span<'_>> {
    let length = span.size / size_of::<T>();
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => length,
    };
    if start > end || end > length {
        return Err(Error::invalid(format!("the range {start}..{end} is not within {length} elements")));
    }
    let address = span.address + (start * size_of::<T>()) as u64;
    Ok(Span { address, size: (end - start) * size_of::<T>(), ..span })
}

pub(super) fn allocate_elements<T>(
    resource: Arc<dyn MemoryResource>,
    length: usize,
    stream: Option<&Stream>,
) -> Result<Buffer> {
    const {
        assert!(
            size_of::<T>() > 0 && align_of::<T>() <= 256,
            "elements need a size, and an alignment within 256"
        )
    };
    let size = length.checked_mul(size_of::<T>()).filter(|&size| isize::try_from(size).is_ok());
    let too_many = || Error::invalid(format!("{length} elements of {} bytes are too many", size_of::<T>()));
    Buffer::allocate(resource, size.ok_or_else(too_many)?, stream)
}

/// An array on a device, freed as a [`Buffer`] is.
///
/// ```
/// use cupria::prelude::*;
///
/// let stream = Device::new(0)?.create_stream()?;
/// let mut numbers = stream.upload(&[1, 2, 3, 4])?;
/// let (front, mut back) = numbers.split_at_mut(2)?;
/// stream.copy(&front, &mut back)?;
/// assert_eq!(stream.download(&numbers)?, [1, 2, 1, 2]);
/// # Ok::<(), cupria::Error>(())
/// ```
///
/// A slice cannot outlive its buffer:
///
/// ```compile_fail,E0505
/// # use cupria::prelude::*;
/// # let stream = Device::new(0)?.create_stream()?;
/// let numbers = stream.upload(&[1, 2, 3, 4])?;
/// let front = numbers.slice(..2)?;
/// drop(numbers);
/// stream.download(&front)?;
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Debug)]
pub struct DeviceBuffer<T>(Buffer, PhantomData<T>);

/// Part of a buffer, borrowed for reading.
#[derive(Clone, Copy, Debug)]
pub struct DeviceSlice<'a, T>(Span<'a>, PhantomData<T>);

/// Part of a buffer, borrowed for writing.
#[derive(Debug)]
pub struct DeviceSliceMut<'a, T>(Span<'a>, PhantomData<T>);

impl<T: Pod> DeviceBuffer<T> {
    /// Gives a buffer an element type, which its size and address must suit.
    pub fn from_bytes(buffer: Buffer) -> Result<Self> {
        if size_of::<T>() > 0
            && buffer.size().is_multiple_of(size_of::<T>())
            && buffer.address().is_multiple_of(align_of::<T>() as u64)
        {
            return Ok(Self(buffer, PhantomData));
        }
        Err(Error::invalid(format!("{buffer:?} is not an array of {}", std::any::type_name::<T>())))
    }

    /// Forgets the element type.
    pub fn into_bytes(self) -> Buffer {
        self.0
    }
}

impl<T> HasSpan<T> for DeviceBuffer<T> {
    #[inline]
    fn span(&self) -> Span<'_> {
        self.0.whole()
    }
}

impl<T> HasSpan<T> for DeviceSlice<'_, T> {
    fn span(&self) -> Span<'_> {
        self.0
    }
}

impl<T> HasSpan<T> for DeviceSliceMut<'_, T> {
    fn span(&self) -> Span<'_> {
        self.0
    }
}

impl<T: Pod> Readable<T> for DeviceBuffer<T> {}
impl<T: Pod> Readable<T> for DeviceSlice<'_, T> {}
impl<T: Pod> Readable<T> for DeviceSliceMut<'_, T> {}
impl<T: Pod> Writable<T> for DeviceBuffer<T> {}
impl<T: Pod> Writable<T> for DeviceSliceMut<'_, T> {}

/// Allocations and copies that return at once, and take their turn in the stream.
impl Stream {
    /// Allocates `length` elements of unspecified value on the stream's device.
    #[inline]
    pub fn alloc<T: Pod>(&self, length: usize) -> Result<DeviceBuffer<T>> {
        let resource = self.device()?.memory_resource()?.clone();
        Ok(DeviceBuffer(allocate_elements::<T>(resource, length, Some(self))?, PhantomData))
    }

    /// Allocates `length` elements whose bytes are all zero, for work on any stream.
    pub fn alloc_zeros<T: Pod>(&self, length: usize) -> Result<DeviceBuffer<T>> {
        let zeros = self.alloc(length)?;
        zeros.0.fill(FillValue::U8(0), self)?;
        zeros.0.uses().precede_later_uses(&*self.bind()?)?;
        Ok(zeros)
    }

    /// Copies elements between buffers of the same length, on any devices or in pinned host memory.
    #[inline]
    pub fn copy<T: Pod>(&self, source: &impl Readable<T>, destination: &mut impl Writable<T>) -> Result<()> {
        destination.span().copy_from(source.span(), self)
    }

    /// Sets every element. The driver repeats at most 4 bytes, so a wider `value` must itself be such a
    /// repetition, as zero is.
    pub fn fill<T: Pod>(&self, destination: &mut impl Writable<T>, value: T) -> Result<()> {
        let bytes = bytemuck::bytes_of(&value);
        let span = destination.span();
        let repeats = |&width: &usize| {
            span.address.is_multiple_of(width as u64)
                && bytes.chunks(width).all(|chunk| Some(chunk) == bytes.get(..width))
        };
        let width = [4, 2, 1].into_iter().find(repeats).unwrap_or(bytes.len());
        span.fill(bytes[..width].try_into()?, self)
    }
}
