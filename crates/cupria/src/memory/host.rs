//! Moving typed data between the host and a device.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cupria_sys::driver::{self, CUstream};

use super::buffer::{Span, check_apart, check_same_size};
use super::typed::{allocate_elements, sealed::HasSpan};
use super::{Buffer, DeviceBuffer, LegacyPinnedMemory, Readable, Writable};
use crate::{Argument, Error, Result, Stream, Submission};

/// Copies with ordinary slices. They wait for the stream, since the borrow ends when they return;
/// a [`PinnedBuffer`] and [`Stream::copy`] do not.
impl Stream {
    /// A new device buffer that holds a copy of `source`.
    pub fn upload<T: Pod>(&self, source: &[T]) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.alloc(source.len())?;
        self.upload_into(source, &mut buffer)?;
        Ok(buffer)
    }

    /// Copies `source` to device memory of the same length.
    pub fn upload_into<T: Pod>(&self, source: &[T], destination: &mut impl Writable<T>) -> Result<()> {
        check_same_size(size_of_val(source), destination.span().size)?;
        // SAFETY: both ranges are borrowed for the call, and have this size.
        unsafe {
            self.copy_and_wait(
                &[destination.span().buffer],
                source.as_ptr() as u64,
                destination.address(),
                size_of_val(source),
            )
        }
    }

    /// A new vector that holds a copy of `source`.
    pub fn download<T: Pod>(&self, source: &impl Readable<T>) -> Result<Vec<T>> {
        let mut elements = Vec::<T>::new();
        elements.try_reserve_exact(source.len()).map_err(|error| Error::state(error.to_string()))?;
        // SAFETY: the vector has room for the source, and any bytes are a valid `Pod`.
        unsafe {
            self.copy_and_wait(
                &[source.span().buffer],
                source.address(),
                elements.as_mut_ptr() as u64,
                source.span().size,
            )?;
            elements.set_len(source.len());
        }
        Ok(elements)
    }

    /// Copies `source` to a slice of the same length.
    pub fn download_into<T: Pod>(&self, source: &impl Readable<T>, destination: &mut [T]) -> Result<()> {
        check_same_size(source.span().size, size_of_val(destination))?;
        // SAFETY: both ranges are borrowed for the call, have this size, and any bytes are a valid `Pod`.
        unsafe {
            self.copy_and_wait(
                &[source.span().buffer],
                source.address(),
                destination.as_mut_ptr() as u64,
                size_of_val(destination),
            )
        }
    }

    /// For work on memory that is borrowed only for the call.
    pub(crate) fn submit_and_wait(
        &self,
        used: &[&dyn Argument],
        enqueue: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<()> {
        let stream = self.bind()?;
        let mut submission = Submission::new(&stream);
        used.iter().try_for_each(|&used| submission.add(used))?;
        if submission.would_be_captured()? {
            return Err(Error::state(
                "a graph cannot capture a copy that must end before the call returns; use a pinned buffer or an array on the device",
            ));
        }
        // Work that is refused may still be enqueued in part.
        submission.submit_copy(enqueue).and(stream.sync())
    }

    /// # Safety
    /// Both ranges must be valid for the call, and the destination free to be written.
    pub(crate) unsafe fn copy_and_wait(
        &self,
        used: &[&dyn Argument],
        source: u64,
        destination: u64,
        size: usize,
    ) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        check_apart(source, destination, size)?;
        // SAFETY: the contract gives both ranges for the call, and the copy is over before this returns.
        let copy = |raw| Ok(unsafe { driver::cuMemcpyAsync(destination, source, size, raw) }?);
        self.submit_and_wait(used, copy)
    }
}

impl Buffer {
    /// Copies `source`, which must be of the same size, and waits for `stream`.
    pub fn copy_from_host(&self, source: &[u8], stream: &Stream) -> Result<()> {
        check_same_size(source.len(), self.size())?;
        // SAFETY: both ranges are borrowed for the call, and have this size.
        unsafe { stream.copy_and_wait(&[self], source.as_ptr() as u64, self.address(), self.size()) }
    }

    /// Copies to `destination`, which must be of the same size, and waits for `stream`.
    pub fn copy_to_host(&self, destination: &mut [u8], stream: &Stream) -> Result<()> {
        check_same_size(self.size(), destination.len())?;
        // SAFETY: both ranges are borrowed for the call, and have this size.
        unsafe { stream.copy_and_wait(&[self], self.address(), destination.as_mut_ptr() as u64, self.size()) }
    }
}

/// An array in page-locked host memory, which [`Stream::copy`] and kernels use without making the
/// host wait. The wait comes when the host asks for the elements.
///
/// ```
/// use cupria::prelude::*;
///
/// let stream = Device::new(0)?.create_stream()?;
/// let on_device = stream.upload(&[1.0f32, 2.0])?;
/// let mut on_host = PinnedBuffer::zeros(2)?;
/// stream.copy(&on_device, &mut on_host)?;
/// assert_eq!(on_host.as_slice()?, [1.0, 2.0]);
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Debug)]
pub struct PinnedBuffer<T> {
    buffer: Buffer,
    element: PhantomData<T>,
}

impl<T: Pod> PinnedBuffer<T> {
    /// Allocates `length` elements whose bytes are all zero.
    pub fn zeros(length: usize) -> Result<Self> {
        let buffer = allocate_elements::<T>(Arc::new(LegacyPinnedMemory), length, None)?;
        let pinned = Self { buffer, element: PhantomData };
        // SAFETY: the new allocation has room for `length` elements.
        unsafe { pinned.start().write_bytes(0, length) };
        Ok(pinned)
    }

    /// Allocates a copy of `source`.
    pub fn from_slice(source: &[T]) -> Result<Self> {
        let mut pinned = Self::zeros(source.len())?;
        pinned.as_mut_slice()?.copy_from_slice(source);
        Ok(pinned)
    }

    fn start(&self) -> *mut T {
        if self.is_empty() { std::ptr::dangling_mut() } else { self.buffer.address() as *mut T }
    }

    /// The elements, once the streams that used the buffer are idle.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.buffer.sync()?;
        // SAFETY: earlier writes have finished, and enqueuing another needs `&mut self`.
        Ok(unsafe { std::slice::from_raw_parts(self.start(), self.len()) })
    }

    /// The elements for writing, once the streams that used the buffer are idle.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.buffer.sync()?;
        // SAFETY: earlier work has finished, and enqueuing more needs to borrow `self`.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start(), self.len()) })
    }
}

impl<T> HasSpan<T> for PinnedBuffer<T> {
    fn span(&self) -> Span<'_> {
        self.buffer.whole()
    }
}

impl<T: Pod> Readable<T> for PinnedBuffer<T> {}
impl<T: Pod> Writable<T> for PinnedBuffer<T> {}
