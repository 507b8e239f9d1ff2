//! Copies between a buffer and the elements of an array, in row-major order.

use std::ops::Range;

use parking_lot::RwLock;

use super::StridedView;
use crate::memory::buffer::check_same_size;
use crate::memory::virtual_memory::host_access;
use crate::{Buffer, Error, ErrorKind, Result, Stream, VirtualAccess};

/// Any number of threads may hold views of the same bytes, and only here does the host itself touch those.
static HOST_ACCESS: RwLock<()> = RwLock::new(());

impl StridedView {
    /// Room for the elements, packed, unless they are so already.
    fn staging_for(&self, buffer: &Buffer, needed: VirtualAccess) -> Result<Option<Vec<u8>>> {
        if self.layout.is_row_major() || buffer.size() == 0 {
            return Ok(None);
        }
        if self.device.has_streams() && self.device != super::DeviceId::MANAGED {
            let problem = "an array on a device must be contiguous in row-major order to be copied";
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
        let is_allowed = |access| access == needed || access == VirtualAccess::ReadWrite;
        if !self.buffer().into_iter().flat_map(host_access).all(is_allowed) {
            return Err(Error::invalid(format!("the host has no {needed:?} access to this virtual memory")));
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(buffer.size()).map_err(|error| Error::state(error.to_string()))?;
        bytes.resize(buffer.size(), 0);
        Ok(Some(bytes))
    }

    pub(super) fn packed_size(&self) -> usize {
        self.layout.volume().saturating_mul(self.layout.item_size())
    }

    /// Gives `visit` each run of adjacent elements: its address, and its place among the `size` bytes of all.
    fn for_each_run(&self, size: usize, mut visit: impl FnMut(*mut u8, Range<usize>)) {
        let item_size = self.layout.item_size() as i64;
        let mut axes: Vec<_> =
            self.layout.axes().map(|(extent, stride)| (extent, stride.wrapping_mul(item_size))).collect();
        let mut run = item_size;
        while let Some((extent, _)) = axes.pop_if(|&mut (extent, stride)| extent == 1 || stride == run) {
            run *= extent;
        }
        let mut indices = vec![0; axes.len()];
        let mut address = self.address;
        for start in (0..size).step_by(run as usize) {
            visit(address as *mut u8, start..start + run as usize);
            for (index, &(extent, stride)) in indices.iter_mut().zip(&axes).rev() {
                *index += 1;
                if *index < extent {
                    address = address.wrapping_add_signed(stride);
                    break;
                }
                (*index, address) = (0, address.wrapping_add_signed(stride.wrapping_mul(1 - extent)));
            }
        }
    }
}

impl StridedView {
    /// Copies each element from its place in `staging_buffer`, which stands for the view's [span](Self::span).
    ///
    /// # Safety
    /// The host must be able to write the elements, and `staging_buffer` be as long as the span.
    pub(crate) unsafe fn copy_from_staging_buffer(&self, staging_buffer: &[u8]) {
        let start = self.span().start;
        let _writing = HOST_ACCESS.write();
        self.for_each_run(self.packed_size(), |run, range| {
            let part = &staging_buffer[(run as u64 - start) as usize..][..range.len()];
            // SAFETY: each run lies within the view, and no other thread is using it.
            unsafe { run.copy_from(part.as_ptr(), part.len()) }
        });
    }
}

impl Buffer {
    /// Copies the elements of `source` in row-major order, and waits for `stream`. An array on the host may
    /// have any strides.
    pub fn copy_from_view(&self, source: &StridedView, stream: &Stream) -> Result<()> {
        check_same_size(source.packed_size(), self.size())?;
        let Some(mut packed) = source.staging_for(self, VirtualAccess::Read)? else {
            // SAFETY: both are borrowed for the call, and have this size.
            return unsafe {
                stream.copy_and_wait(&[source, self], source.address, self.address(), self.size())
            };
        };
        // Earlier work may still be writing the array.
        stream.submit_and_wait(&[source], |_| Ok(()))?;
        let reading = HOST_ACCESS.read();
        // SAFETY: each run lies within the view, which the host can read, and no other thread is writing.
        source.for_each_run(packed.len(), |run, part| unsafe {
            run.copy_to(packed[part.clone()].as_mut_ptr(), part.len())
        });
        drop(reading);
        self.copy_from_host(&packed, stream)
    }

    /// The reverse of [`copy_from_view`](Self::copy_from_view).
    pub fn copy_to_view(&self, destination: &StridedView, stream: &Stream) -> Result<()> {
        check_same_size(self.size(), destination.packed_size())?;
        if destination.is_read_only {
            return Err(Error::invalid("the destination is read-only"));
        }
        if destination.layout.axes().any(|(extent, stride)| extent > 1 && stride == 0) && self.size() > 0 {
            return Err(Error::invalid("the destination is broadcast, so its elements share their memory"));
        }
        let Some(mut packed) = destination.staging_for(self, VirtualAccess::ReadWrite)? else {
            // SAFETY: both are borrowed for the call, and have this size.
            return unsafe {
                stream.copy_and_wait(&[destination, self], self.address(), destination.address, self.size())
            };
        };
        // Earlier work may still be using the array.
        // SAFETY: both are borrowed for the call, and have this size.
        unsafe {
            stream.copy_and_wait(
                &[destination, self],
                self.address(),
                packed.as_mut_ptr() as u64,
                self.size(),
            )
        }?;
        let _writing = HOST_ACCESS.write();
        // SAFETY: each run lies within the view, which the host can write, and no other thread is using.
        destination.for_each_run(packed.len(), |run, part| unsafe {
            run.copy_from(packed[part.clone()].as_ptr(), part.len())
        });
        Ok(())
    }
}
