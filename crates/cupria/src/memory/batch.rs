//! Many copies in one driver call, and the options of a copy.

use cupria_sys::driver::{
    self, CU_STREAM_LEGACY, CUmemcpyAttributes, CUmemcpyFlags, CUmemcpySrcAccessOrder, entry,
};

use super::buffer::{check_apart, check_same_size};
use super::{Buffer, Location};
use crate::{Error, Result, Stream};

/// When a copy may read its source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SourceOrder {
    /// In the stream's order.
    #[default]
    Stream,
    /// Before the call returns, without waiting for earlier work. Needs a CUDA 12.8 driver.
    DuringCall,
    /// At any time until the copy has finished, without waiting for earlier work.
    Any,
}

/// Hints for a copy. Drivers before CUDA 12.8 take none, and copy in the stream's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyOptions {
    source_order: SourceOrder,
    /// Where a managed or pageable source is likely to be.
    pub source_hint: Option<Location>,
    /// Where a managed or pageable destination is likely to be.
    pub destination_hint: Option<Location>,
    /// Prefer a way of copying that leaves the multiprocessors to kernels.
    pub overlap_with_compute: bool,
}

impl CopyOptions {
    /// When the source may be read.
    pub fn source_order(self) -> SourceOrder {
        self.source_order
    }

    /// Sets [`source_order`](Self::source_order).
    ///
    /// # Safety
    /// Any order but the stream's waits for nothing, not even an allocation from a pool. So the source of each
    /// such copy must be allocated by the time of the call, as it is after a sync of the stream that allocated it.
    pub unsafe fn with_source_order(self, source_order: SourceOrder) -> Self {
        Self { source_order, ..self }
    }

    /// Sets [`source_hint`](Self::source_hint) and [`destination_hint`](Self::destination_hint).
    pub fn with_hints(self, source_hint: Option<Location>, destination_hint: Option<Location>) -> Self {
        Self { source_hint, destination_hint, ..self }
    }

    /// Sets [`overlap_with_compute`](Self::overlap_with_compute).
    pub fn with_overlap(self, overlap_with_compute: bool) -> Self {
        Self { overlap_with_compute, ..self }
    }

    fn raw(self) -> CUmemcpyAttributes {
        let flags = match self.overlap_with_compute {
            true => CUmemcpyFlags::CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE,
            false => CUmemcpyFlags::CU_MEMCPY_FLAG_DEFAULT,
        };
        CUmemcpyAttributes {
            srcAccessOrder: match self.source_order {
                SourceOrder::Stream => CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                SourceOrder::DuringCall => CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL,
                SourceOrder::Any => CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_ANY,
            },
            srcLocHint: self.source_hint.map(Location::raw).unwrap_or_default(),
            dstLocHint: self.destination_hint.map(Location::raw).unwrap_or_default(),
            flags: flags.0,
        }
    }
}

/// One copy of a [batch](Stream::copy_batch).
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    /// What is read.
    pub source: &'a Buffer,
    /// What is written, which is of the source's size.
    pub destination: &'a Buffer,
    /// How.
    pub options: CopyOptions,
}

impl<'a> Transfer<'a> {
    /// A copy with the default options.
    pub fn new(source: &'a Buffer, destination: &'a Buffer) -> Self {
        Self { source, destination, options: CopyOptions::default() }
    }

    fn moves_bytes(&self) -> bool {
        self.source.size() > 0 && self.source.address() != self.destination.address()
    }
}

/// The buffers' addresses and sizes, as the driver's batches take them.
pub(super) fn ranges<'a>(buffers: impl Iterator<Item = &'a Buffer>) -> (Vec<u64>, Vec<usize>) {
    buffers.map(|buffer| (buffer.address(), buffer.size())).unzip()
}

/// Each run of equal values, and the index that it starts at.
pub(super) fn runs<T: Copy + PartialEq, R>(
    values: impl Iterator<Item = T>,
    raw: fn(T) -> R,
) -> (Vec<R>, Vec<usize>) {
    let mut previous = None;
    let firsts = values.zip(0..).filter(|&(value, _)| previous.replace(value) != Some(value));
    firsts.map(|(value, index)| (raw(value), index)).unzip()
}

/// The copies of a batch run in any order, so bytes that one writes and another touches would be a race.
fn check_independent(transfers: &[Transfer<'_>]) -> Result<()> {
    let mut touches = Vec::with_capacity(2 * transfers.len());
    for (index, transfer) in transfers.iter().enumerate().filter(|(_, transfer)| transfer.moves_bytes()) {
        touches.extend([
            (transfer.source.address(), false, index),
            (transfer.destination.address(), true, index),
        ]);
    }
    touches.sort_unstable_by_key(|&(start, ..)| start);
    // The end that reaches furthest so far, and its copy.
    let (mut touched, mut written) = ((0, 0), (0, 0));
    for (start, writes, index) in touches {
        let (end, other) = if writes { touched } else { written };
        if start < end {
            return Err(Error::invalid(match other == index {
                true => format!("the source and the destination at index {index} overlap"),
                false => format!(
                    "the copies at index {} and {} run in any order, but one writes bytes that the other uses",
                    other.min(index),
                    other.max(index)
                ),
            }));
        }
        let reach = (start.saturating_add(transfers[index].source.size() as u64), index);
        touched = touched.max(reach);
        if writes {
            written = reach;
        }
    }
    Ok(())
}

impl Stream {
    /// Enqueues many copies in one driver call. The batch takes its turn in the stream as a whole, in no
    /// order within it, so one whose copies depend on each other is refused. If it is refused, nothing is
    /// enqueued. The driver takes no batch on the legacy default stream, or on one that captures a graph.
    ///
    /// ```
    /// use cupria::{Buffer, Device, Transfer};
    ///
    /// let device = Device::new(0)?;
    /// let stream = device.create_stream()?;
    /// let allocate = |size| Buffer::allocate(device.memory_resource()?.clone(), size, Some(&stream));
    /// let (source, first, second) = (allocate(64)?, allocate(64)?, allocate(64)?);
    /// source.fill(cupria::FillValue::U8(7), &stream)?;
    /// stream.copy_batch(&[Transfer::new(&source, &first), Transfer::new(&source, &second)])?;
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn copy_batch(&self, transfers: &[Transfer<'_>]) -> Result<()> {
        for (index, Transfer { source, destination, .. }) in transfers.iter().enumerate() {
            check_same_size(source.size(), destination.size())
                .map_err(|error| error.explained(format_args!("at index {index}")))?;
        }
        check_independent(transfers)?;
        self.enqueue_copies(transfers)
    }

    fn enqueue_copies(&self, transfers: &[Transfer<'_>]) -> Result<()> {
        let refusal =
            |stream| Error::wrong_type(format!("a batch, or a copy with options, cannot go on {stream}"));
        if self.has_handle(CU_STREAM_LEGACY) {
            return Err(refusal("LEGACY_DEFAULT_STREAM; create a stream, or use PER_THREAD_DEFAULT_STREAM"));
        }
        if self.is_capturing()? {
            return Err(refusal("a stream in graph capture; use plain copies there"));
        }
        let transfers = transfers.iter().filter(|transfer| transfer.moves_bytes());
        let has_current_form = entry::cuMemcpyBatchAsync.get().is_ok();
        if !has_current_form && entry::cuMemcpyBatchAsync_v1.get().is_err() {
            return self.enqueue_singly(transfers);
        }
        let (mut sources, mut sizes) = ranges(transfers.clone().map(|transfer| transfer.source));
        if sizes.is_empty() {
            return Ok(());
        }
        let mut destinations: Vec<_> =
            transfers.clone().map(|transfer| transfer.destination.address()).collect();
        let (mut options, mut starts) =
            runs(transfers.clone().map(|transfer| transfer.options), CopyOptions::raw);
        self.submit_with(transfers.flat_map(|transfer| [transfer.source, transfer.destination]), |raw| {
            let count = sizes.len();
            let runs = starts.len();
            let to = destinations.as_mut_ptr();
            let from = sources.as_mut_ptr();
            let sizes = sizes.as_mut_ptr();
            let options = options.as_mut_ptr();
            let starts = starts.as_mut_ptr();
            // SAFETY: the arrays have those lengths, and name live buffers whose frees will wait for this stream.
            Ok(unsafe {
                match has_current_form {
                    true => driver::cuMemcpyBatchAsync(to, from, sizes, count, options, starts, runs, raw),
                    false => driver::cuMemcpyBatchAsync_v1(
                        to, from, sizes, count, options, starts, runs, &mut 0, raw,
                    ),
                }
            }?)
        })
    }

    fn enqueue_singly<'a>(
        &self,
        mut transfers: impl Iterator<Item = &'a Transfer<'a>> + Clone,
    ) -> Result<()> {
        if transfers.clone().any(|transfer| transfer.options.source_order == SourceOrder::DuringCall) {
            return Err(Error::state(
                "reading the source during the call (DURING_API_CALL) needs a CUDA 12.8 driver or newer",
            ));
        }
        transfers.try_for_each(|transfer| transfer.destination.copy_from(transfer.source, self))
    }
}

impl Buffer {
    /// [`copy_from`](Self::copy_from) with options, on a stream that takes a [batch](Stream::copy_batch).
    pub fn copy_from_with(&self, source: &Self, options: CopyOptions, stream: &Stream) -> Result<()> {
        check_same_size(source.size(), self.size())?;
        check_apart(source.address(), self.address(), self.size())?;
        // The driver's own call for this arrived in CUDA 13.2, and does what a batch of one does.
        stream.enqueue_copies(&[Transfer { source, destination: self, options }])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn equal_neighbours_share_a_run() {
        assert_eq!(runs([1, 1, 2, 1, 1].into_iter(), |value| -value), (vec![-1, -2, -1], vec![0, 2, 3]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_sweep_agrees_with_comparing_all_pairs(
            copies in prop::collection::vec((0u64..60, 0u64..60, 0usize..8), 0..5),
        ) {
            // SAFETY: no work is enqueued with these.
            let wrap = |address, size| unsafe { Buffer::from_raw(address, size, None) };
            let buffers: Vec<_> = copies.iter().map(|&(from, to, size)| (wrap(from, size), wrap(to, size))).collect();
            let transfers: Vec<_> = buffers.iter().map(|(from, to)| Transfer::new(from, to)).collect();
            let real: Vec<_> = transfers.iter().filter(|transfer| transfer.moves_bytes()).collect();
            let end = |buffer: &Buffer| buffer.address() + buffer.size() as u64;
            let meet = |a: &Buffer, b: &Buffer| a.address() < end(b) && b.address() < end(a);
            let races = real.iter().enumerate().any(|(i, a)| {
                real.iter().enumerate().any(|(j, b)| {
                    meet(a.destination, b.source) || (i != j && meet(a.destination, b.destination))
                })
            });
            prop_assert_eq!(check_independent(&transfers).is_err(), races);
        }
    }
}
