//! A copy that the host carries out, as a host function.

use std::ffi::c_void;

use crate::{Error, Result};

/// A copy between two ranges of host memory, checked now and carried out later, as by
/// [`Stream::launch_host`](crate::Stream::launch_host).
///
/// ```
/// # let stream = cupria::Device::new(0)?.create_stream()?;
/// let (source, mut destination) = ([1u8, 2, 3], [0u8; 3]);
/// // SAFETY: both arrays outlive the sync, and are left alone until then.
/// let copy = unsafe { cupria::HostCopy::new(destination.as_mut_ptr(), source.as_ptr(), 3) }?;
/// stream.launch_host(move || copy.run())?;
/// stream.sync()?;
/// assert_eq!(destination, source);
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HostCopy {
    destination: usize,
    source: usize,
    size: usize,
}

impl HostCopy {
    /// Refuses a null address, and ranges that overlap.
    ///
    /// # Safety
    /// Whenever the copy runs, both ranges must be valid, and nothing else may use the destination or write
    /// the source.
    pub unsafe fn new(destination: *mut u8, source: *const u8, size: usize) -> Result<Self> {
        let destination = destination.expose_provenance();
        let source = source.expose_provenance();
        let problem = match (destination, source) {
            (0, _) if size > 0 => "the destination is a null address",
            (_, 0) if size > 0 => "the source is a null address",
            _ if destination.abs_diff(source) < size => "the source and the destination overlap",
            _ => return Ok(Self { destination, source, size }),
        };
        Err(Error::invalid(problem))
    }

    /// Copies the bytes.
    pub fn run(self) {
        // SAFETY: the contract of `new` gives both ranges whenever the copy runs.
        unsafe { std::ptr::copy(self.source as *const u8, self.destination as *mut u8, self.size) }
    }

    /// The user data for [`run_packed`](Self::run_packed).
    pub fn pack(self) -> [u8; size_of::<Self>()] {
        bytemuck::cast([self.destination, self.source, self.size])
    }

    /// [`run`](Self::run) as a `CUhostFn`, for whatever takes a C function and its user data.
    ///
    /// # Safety
    /// `packed` must lead to the bytes from [`pack`](Self::pack), at any alignment.
    #[inline(never)]
    pub unsafe extern "C" fn run_packed(packed: *mut c_void) {
        // SAFETY: the contract gives the bytes of a `HostCopy`.
        unsafe { packed.cast::<Self>().read_unaligned() }.run();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_copy_runs_and_a_null_or_overlapping_one_is_refused() -> Result<()> {
        let mut bytes = [1, 2, 0, 0];
        let start = bytes.as_mut_ptr();
        let null = std::ptr::null_mut();
        // SAFETY: only the copy within the array is run.
        unsafe {
            for (destination, source) in [(start.add(1), start), (null, start), (start, null)] {
                assert!(HostCopy::new(destination, source, 2).is_err());
            }
            HostCopy::run_packed(HostCopy::new(start.add(2), start, 2)?.pack().as_mut_ptr().cast());
        }
        assert_eq!(bytes, [1, 2, 1, 2]);
        Ok(())
    }
}
