//! A launch that copies arrays in ordinary host memory to the device, and back.

use std::ops::Range;

use super::LaunchConfig;
use super::packer::{Memory, Packer};
use crate::{Buffer, ErrorKind, ForeignArray, Placement, Result, Stream, StridedView};

struct HostArray<'a> {
    index: usize,
    array: ForeignArray,
    view: Option<&'a StridedView>,
    addresses: Range<u64>,
}

/// The device's copy of some addresses. Arrays that overlap share one, so that they overlap there too.
struct StagingBuffer {
    start: u64,
    buffer: Buffer,
}

impl StagingBuffer {
    /// # Safety
    /// The host must be able to read the addresses of `arrays`, which are in order and leave no gap.
    unsafe fn of(arrays: &[HostArray<'_>], addresses: Range<u64>, stream: &Stream) -> Result<Self> {
        // Of several arrays, each must stay as aligned as it was.
        let padding = if arrays.len() > 1 { addresses.start as usize % 256 } else { 0 };
        let size = (addresses.end - addresses.start) as usize;
        let buffer = stream.alloc::<u8>(padding + size)?.into_bytes().slice(padding..)?;
        // SAFETY: the contract gives a readable source, and the buffer has its size.
        unsafe { stream.copy_and_wait(&[&buffer], addresses.start, buffer.address(), size) }?;
        Ok(Self { start: addresses.start, buffer })
    }

    /// # Safety
    /// The host must be able to write the array's elements.
    unsafe fn copy_back(&self, host: &HostArray<'_>, stream: &Stream) -> Result<()> {
        let Range { start, end } = host.addresses;
        let part = self.buffer.slice((start - self.start) as usize..(end - self.start) as usize)?;
        // What lies between the elements may be another thread's.
        match host.view.filter(|view| !view.layout().is_contiguous()) {
            Some(view) => {
                let bytes = stream.download(&crate::DeviceBuffer::<u8>::from_bytes(part)?)?;
                // SAFETY: the contract gives writable elements, and the bytes are those of their span.
                unsafe { view.copy_from_staging_buffer(&bytes) };
                Ok(())
            }
            // SAFETY: the contract gives a writable destination, which has the part's size.
            None => unsafe { stream.copy_and_wait(&[&part], part.address(), start, part.size()) },
        }
    }
}

impl<'a> Packer<'a> {
    /// Like [`launch`](Self::launch), but arrays that [may be copied](ForeignArray::may_be_copied) are, and it then waits
    /// for the kernel. `copied` is told the addresses of the largest. The CPU device works on any other array of the host's in
    /// place, and waits too, since that array's library knows nothing of streams.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn launch_copying(
        &mut self,
        config: &LaunchConfig,
        copied: impl FnOnce(Range<u64>),
    ) -> Result<()> {
        // SAFETY: the caller's contract is that of both calls.
        unsafe {
            if self.unreached.is_empty() {
                self.launch(config)
            } else {
                self.launch_on_host_arrays(config).map(|largest| _ = largest.map(copied))
            }
        }
    }

    /// # Safety
    /// As for [`Stream::launch`].
    #[inline(never)]
    #[track_caller]
    unsafe fn launch_on_host_arrays(&mut self, config: &LaunchConfig) -> Result<Option<Range<u64>>> {
        let arrays = self.take_host_arrays()?;
        if !arrays.is_empty() {
            // SAFETY: the caller's contract is that of this call.
            return unsafe { self.launch_on_staging_buffers(config, &arrays) }.map(Some);
        }
        let is_hosts = |(_, memory): &(usize, Memory<'_>)| matches!(memory, Memory::Array(array, _) if Placement::of(array.address) == Ok(Placement::PageableHost));
        let waits = crate::backend::is_cpu()
            && self.unreached.iter().any(is_hosts)
            && !self.submission().would_be_captured()?;
        // SAFETY: as above.
        unsafe { self.launch(config) }?;
        if waits {
            self.submission().stream().sync()?;
        }
        Ok(None)
    }

    /// In the order of their addresses.
    #[inline(never)]
    fn take_host_arrays(&mut self) -> Result<Vec<HostArray<'a>>> {
        let mut arrays = Vec::new();
        for &(index, memory) in self.unreached.iter() {
            if let Memory::Array(
                array @ ForeignArray { may_be_copied: true, size: Some(size @ 1..), .. },
                view,
            ) = memory
                && Placement::of(array.address)? == Placement::PageableHost
            {
                let start = array.address - array.bytes_before as u64;
                arrays.push(HostArray { index, array, view, addresses: start..start + size as u64 });
            }
        }
        self.unreached.retain(|(index, _)| !arrays.iter().any(|host| host.index == *index));
        arrays.sort_by_key(|host| host.addresses.start);
        Ok(arrays)
    }

    /// # Safety
    /// As for [`Stream::launch`]. `arrays` must be those from [`take_host_arrays`](Self::take_host_arrays).
    #[inline(never)]
    #[track_caller]
    unsafe fn launch_on_staging_buffers(
        &mut self,
        config: &LaunchConfig,
        arrays: &[HostArray<'_>],
    ) -> Result<Range<u64>> {
        let stream = &*self.submission().stream().bind()?;
        let kernel = self.kernel;
        if self.submission().would_be_captured()? {
            let problem =
                "a graph cannot capture the copy of an array in host memory; make it a cupria.asarray first";
            return Err(self.refusal_at(arrays[0].index, ErrorKind::InvalidState, problem));
        }
        // A copy with the host cannot be given up once it is enqueued.
        stream.wait_interruptibly()?;
        let mut staging_buffers = Vec::new();
        let mut rest = arrays;
        while let Some(first) = rest.first() {
            let mut addresses = first.addresses.clone();
            let mut count = 1;
            while let Some(next) = rest.get(count).filter(|next| next.addresses.start < addresses.end) {
                (addresses.end, count) = (addresses.end.max(next.addresses.end), count + 1);
            }
            let group;
            (group, rest) = rest.split_at(count);
            // SAFETY: the contract of `push_array` keeps the arrays alive, and they are in the host's memory.
            let staging_buffer = unsafe { StagingBuffer::of(group, addresses, stream) }?;
            for host in group {
                let address = staging_buffer.buffer.address() + (host.array.address - staging_buffer.start);
                self.arguments.replace(kernel, host.index, address);
            }
            staging_buffers.push((staging_buffer, group));
        }
        // SAFETY: the contract covers the kernel, and the staging buffers are freed on its stream.
        unsafe { self.launch(config) }?;
        stream.wait_interruptibly()?;
        stream.sync()?;
        let is_written =
            |host: &&HostArray<'_>| kernel.may_write(host.index).unwrap_or(!host.array.is_read_only);
        for (staging_buffer, group) in &staging_buffers {
            group
                .iter()
                .filter(is_written)
                // SAFETY: a read-only array is refused for a parameter that is not const.
                .try_for_each(|host| unsafe { staging_buffer.copy_back(host, stream) })?;
        }
        Ok(arrays
            .iter()
            .map(|host| host.addresses.clone())
            .max_by_key(|range| range.end - range.start)
            .unwrap_or_default())
    }
}
