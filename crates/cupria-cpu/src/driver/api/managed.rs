//! Advice, prefetches and discards of managed memory.

use std::ffi::c_void;
use std::sync::Arc;

use cupria_sys::driver::{
    CU_DEVICE_INVALID, CUdevice, CUdeviceptr, CUmem_advise, CUmem_range_attribute as Attribute,
    CUmemLocation, CUmemLocationType as Type, CUstream,
};

use super::batch;
use crate::driver::call::{self, Result, ensure, entry_points, fail};
use crate::driver::device::context::Stream;
use crate::driver::device::settings::MAX_DEVICES;
use crate::driver::memory::address_space;
use crate::driver::memory::advice::Advice;
use crate::driver::memory::allocation::Allocation;
use crate::driver::memory::location::{Location, Rights};

/// What discarded memory holds: a NaN, as a half, a float or a double.
const DISCARDED: u8 = 0xff;

/// A location, and the type that named it.
type Target = (Location, Type);

fn target(raw: &CUmemLocation) -> Result<Target> {
    Ok((Location::from_raw_or_current(raw)?, raw.type_))
}

fn target_of_ordinal(device: CUdevice) -> Result<Target> {
    Location::from_ordinal(device).map(|location| (location, location.to_raw().0))
}

/// Bytes of one managed allocation.
struct Span {
    allocation: Arc<Allocation>,
    start: u64,
    size: usize,
}

impl Span {
    fn new(start: u64, size: usize) -> Result<Self> {
        ensure!(size > 0, CUDA_ERROR_INVALID_VALUE, "the range is empty");
        let found = address_space::find_range(start, size, Rights::FULL)?.filter(|found| found.is_managed());
        let allocation =
            found.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{start:#x} is not managed memory"))?;
        Ok(Self { allocation, start, size })
    }

    /// # Safety
    /// The arrays must be null, or hold `count` elements.
    unsafe fn batch(
        starts: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        flags: u64,
    ) -> Result<Vec<Self>> {
        ensure!(
            count > 0 && flags == 0,
            CUDA_ERROR_INVALID_VALUE,
            "a batch needs ranges, and its flags must be 0"
        );
        // SAFETY: the contract gives arrays that are null or of that length.
        let (starts, sizes) = unsafe { (call::array(starts, count)?, call::array(sizes, count)?) };
        starts.iter().zip(sizes).map(|(&start, &size)| Self::new(start, size)).collect()
    }

    fn change(&self, change: impl Fn(&mut Advice)) {
        self.allocation.advice.lock().change(self.start..self.start + self.size as u64, change);
    }

    fn advice(&self) -> Advice {
        self.allocation.advice.lock().common(self.start..self.start + self.size as u64)
    }

    fn prefetch(&self, target: Target) {
        self.change(|advice| advice.last_prefetch = Some(target));
    }

    /// Reads the location only for advice that has one.
    fn advise(&self, advice: CUmem_advise, target: Result<Target>) -> Result {
        ensure!(
            self.allocation.kind.pool().is_none(),
            CUDA_ERROR_NOT_SUPPORTED,
            "a pool's memory takes no advice"
        );
        let is_set = advice.0 % 2 == 1;
        match advice {
            CUmem_advise::CU_MEM_ADVISE_SET_READ_MOSTLY | CUmem_advise::CU_MEM_ADVISE_UNSET_READ_MOSTLY => {
                self.change(|advice| advice.is_read_mostly = is_set);
            }
            CUmem_advise::CU_MEM_ADVISE_SET_PREFERRED_LOCATION
            | CUmem_advise::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION => {
                let preferred = if is_set { Some(target?.0) } else { None };
                self.change(|advice| advice.preferred = preferred);
            }
            CUmem_advise::CU_MEM_ADVISE_SET_ACCESSED_BY | CUmem_advise::CU_MEM_ADVISE_UNSET_ACCESSED_BY => {
                let (location, _) = target?;
                ensure!(
                    location != Location::HostNuma,
                    CUDA_ERROR_INVALID_VALUE,
                    "a NUMA node accesses no memory"
                );
                let bit = 1 << location.index();
                self.change(|advice| {
                    advice.accessed_by = advice.accessed_by & !bit | if is_set { bit } else { 0 }
                });
            }
            _ => return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{advice:?} is not advice")),
        }
        Ok(())
    }
}

fn discard(spans: Vec<Span>, stream: &Stream) -> Result {
    let spoil = move |_: &_| {
        for Span { start, size, .. } in
            spans.into_iter().filter(|span| Span::new(span.start, span.size).is_ok())
        {
            // SAFETY: the range was just checked.
            unsafe { (start as *mut u8).write_bytes(DISCARDED, size) };
        }
    };
    stream.run(spoil).map(drop)
}

/// # Safety
/// The arrays must be null, or hold `count` elements.
unsafe fn prefetch_all(
    spans: &[Span],
    locations: *mut CUmemLocation,
    firsts: *mut usize,
    count: usize,
) -> Result {
    // SAFETY: the contract gives arrays that are null or of that length.
    let locations = unsafe { batch::spread(locations, firsts, count, spans.len()) }?;
    let targets = locations.iter().map(target).collect::<Result<Vec<_>>>()?;
    spans.iter().zip(targets).for_each(|(span, target)| span.prefetch(target));
    Ok(())
}

/// # Safety
/// `place` must be null, or have room for `size` bytes.
unsafe fn answer(place: *mut c_void, size: usize, attribute: Attribute, advice: Advice) -> Result {
    // As from NVIDIA's driver on a host with one node, a preferred node reads back as the host.
    let preferred =
        advice.preferred.map(|location| location.device().map_or(Location::Host, Location::Device));
    let (prefetched, prefetched_type) = advice.last_prefetch.unzip();
    let ordinal = |location: Option<Location>| location.map_or(CU_DEVICE_INVALID, Location::to_ordinal);
    let is_list = attribute == Attribute::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY;
    let values = match attribute {
        Attribute::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY => {
            let all = (0..MAX_DEVICES).map(Location::Device).chain([Location::Host]);
            all.filter(|each| advice.accessed_by >> each.index() & 1 != 0).map(Location::to_ordinal).collect()
        }
        Attribute::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY => vec![advice.is_read_mostly.into()],
        Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION
        | Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID => vec![ordinal(preferred)],
        Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE => {
            vec![preferred.map_or(0, |location| location.to_raw().0.0 as i32)]
        }
        Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID
            if prefetched == Some(Location::HostNuma) =>
        {
            vec![0]
        }
        Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION
        | Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID => vec![ordinal(prefetched)],
        Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE => {
            vec![prefetched_type.unwrap_or_default().0 as i32]
        }
        _ => return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{attribute:?} is not an attribute of a range")),
    };
    let fits = size == 4 || is_list && size > 0 && size.is_multiple_of(4);
    ensure!(fits, CUDA_ERROR_INVALID_VALUE, "{attribute:?} does not take {size} bytes");
    let padded = values.into_iter().chain(std::iter::repeat(CU_DEVICE_INVALID));
    (0..size).step_by(4).zip(padded).try_for_each(|(offset, value)| {
        // SAFETY: the contract gives `size` bytes. A null pointer fails at the first value.
        unsafe { call::write_number(place.wrapping_byte_add(offset), value as u64, 4) }
    })
}

entry_points! {
    Work fn cuMemAdvise_v1(start: CUdeviceptr, size: usize, advice: CUmem_advise, device: CUdevice) {
        Span::new(start, size)?.advise(advice, target_of_ordinal(device))
    }

    Work fn cuMemAdvise(start: CUdeviceptr, size: usize, advice: CUmem_advise, location: CUmemLocation) {
        Span::new(start, size)?.advise(advice, target(&location))
    }

    Work fn cuMemPrefetchAsync_v1(start: CUdeviceptr, size: usize, device: CUdevice, stream: CUstream) {
        Stream::uncaptured(stream)?;
        Span::new(start, size)?.prefetch(target_of_ordinal(device)?);
        Ok(())
    }

    Work fn cuMemPrefetchAsync(start: CUdeviceptr, size: usize, location: CUmemLocation, flags: u32, stream: CUstream) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        Stream::uncaptured(stream)?;
        Span::new(start, size)?.prefetch(target(&location)?);
        Ok(())
    }

    Work fn cuMemPrefetchBatchAsync(
        starts: *mut CUdeviceptr, sizes: *mut usize, count: usize,
        locations: *mut CUmemLocation, firsts: *mut usize, location_count: usize,
        flags: u64,
        stream: CUstream,
    ) {
        Stream::usable_for_batch(stream)?;
        // SAFETY: the caller gives the arrays.
        unsafe { prefetch_all(&Span::batch(starts, sizes, count, flags)?, locations, firsts, location_count) }
    }

    Work fn cuMemDiscardBatchAsync(starts: *mut CUdeviceptr, sizes: *mut usize, count: usize, flags: u64, stream: CUstream) {
        // SAFETY: the caller gives the arrays.
        discard(unsafe { Span::batch(starts, sizes, count, flags) }?, &Stream::usable_for_batch(stream)?)
    }

    Work fn cuMemDiscardAndPrefetchBatchAsync(
        starts: *mut CUdeviceptr, sizes: *mut usize, count: usize,
        locations: *mut CUmemLocation, firsts: *mut usize, location_count: usize,
        flags: u64,
        stream: CUstream,
    ) {
        let stream = Stream::usable_for_batch(stream)?;
        // SAFETY: the caller gives the arrays.
        unsafe {
            let spans = Span::batch(starts, sizes, count, flags)?;
            prefetch_all(&spans, locations, firsts, location_count)?;
            discard(spans, &stream)
        }
    }

    Work fn cuMemRangeGetAttribute(place: *mut c_void, room: usize, attribute: Attribute, start: CUdeviceptr, size: usize) {
        // SAFETY: the caller says how much room there is.
        unsafe { answer(place, room, attribute, Span::new(start, size)?.advice()) }
    }

    Work fn cuMemRangeGetAttributes(
        places: *mut *mut c_void, rooms: *mut usize, attributes: *mut Attribute, count: usize,
        start: CUdeviceptr,
        size: usize,
    ) {
        let advice = Span::new(start, size)?.advice();
        // SAFETY: the caller gives `count` attributes, and says how much room there is for each.
        unsafe {
            let places = call::array(places, count)?;
            let rooms = call::array(rooms, count)?;
            let attributes = call::array(attributes, count)?;
            (0..count).try_for_each(|index| answer(places[index], rooms[index], attributes[index], advice))
        }
    }
}
