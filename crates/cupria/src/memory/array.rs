//! Other libraries' arrays, as a launch needs to know them.

use std::fmt;

use cupria_sys::driver::CUpointer_attribute;

use super::Placement;
use super::placement::pointer_attribute;
use crate::{DataType, Device, Error, Producer, Result, Stream};

/// What an array holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Elements {
    /// Bytes with no type, which suit any pointer.
    Unknown,
    /// Numbers of this type.
    Numbers(DataType),
    /// Anything else, each of this many bytes.
    Records(usize),
}

impl Elements {
    /// Numbers if `data_type` is given, and otherwise records of `item_size` bytes.
    #[inline(always)]
    pub fn new(data_type: Option<DataType>, item_size: usize) -> Self {
        data_type.map_or(Self::Records(item_size), Self::Numbers)
    }
}

impl fmt::Display for Elements {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => formatter.write_str("bytes"),
            Self::Numbers(data_type) => data_type.fmt(formatter),
            Self::Records(size) => write!(formatter, "records of {size} bytes"),
        }
    }
}

/// An array that another library owns.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ForeignArray {
    /// The address of the first element.
    pub address: u64,
    /// The size in bytes, if the library says so.
    pub size: Option<usize>,
    /// How many of those bytes come before `address`, as they do with negative strides.
    pub bytes_before: usize,
    /// The ordinal of the device that holds it, if the library says so.
    pub device: Option<usize>,
    /// The stream on which the library works with it.
    pub producer: Option<Producer>,
    /// Whether it may only be read.
    pub is_read_only: bool,
    /// What it holds.
    pub elements: Elements,
    /// Whether a launch that [copies](crate::compile::JitKernel::launch) takes it to the device and back, if it is in
    /// ordinary host memory.
    pub may_be_copied: bool,
}

impl ForeignArray {
    /// Why an array with gaps, or in another order, is refused.
    pub const NOT_CONTIGUOUS: &str = "the array is not contiguous in row-major order; pass a contiguous copy, \
                                      make the parameter a cuda::std::mdspan with layout_stride, \
                                      or pass a StridedMemoryView of it if the kernel expects these strides";

    /// A lazy or wrapping tensor has a shape, but no memory of its own.
    pub(super) const NULL: &str = "the array has elements, but a null pointer";

    /// Describes `size` bytes at `address`, with nothing else known.
    #[inline]
    pub fn new(address: u64, size: usize) -> Self {
        Self {
            address,
            size: Some(size),
            bytes_before: 0,
            device: None,
            producer: None,
            is_read_only: false,
            elements: Elements::Unknown,
            may_be_copied: false,
        }
    }

    /// Describes an array at `address` on a device, whose size is not known.
    #[inline]
    pub fn on_device(address: u64, device: usize) -> Self {
        Self { size: (address == 0).then_some(0), device: Some(device), ..Self::new(address, 0) }
    }

    /// Describes an array by its layout, and refuses one whose elements are not packed in row-major
    /// order, since a kernel is given the address alone. `strides` count in `stride_unit` bytes.
    #[inline]
    pub fn strided(
        address: u64,
        item_size: usize,
        shape: &[i64],
        strides: Option<&[i64]>,
        stride_unit: usize,
    ) -> Result<Self> {
        let malformed =
            || Error::invalid(format!("shape {shape:?} and strides {strides:?} describe no array"));
        if strides.is_some_and(|strides| strides.len() != shape.len()) {
            return Err(malformed());
        }
        let (mut size, mut is_packed) = (item_size, true);
        for (axis, &extent) in shape.iter().enumerate().rev() {
            let stride = strides.map(|strides| i128::from(strides[axis]) * stride_unit as i128);
            is_packed &= extent == 1 || stride.is_none_or(|stride| stride == size as i128);
            size = usize::try_from(extent)
                .ok()
                .and_then(|extent| size.checked_mul(extent))
                .ok_or_else(malformed)?;
        }
        if (!is_packed || address == 0) && size != 0 {
            return Err(Error::invalid(if address == 0 { Self::NULL } else { Self::NOT_CONTIGUOUS }));
        }
        Ok(Self::new(address, size))
    }

    /// The address at which kernels on `stream` reach the array, or why they cannot. `None` stands for
    /// ordinary host memory that they reach where it is.
    #[inline]
    pub(crate) fn address_on(&self, stream: &Stream, device: Device) -> Result<Option<u64>> {
        if self.size == Some(0) || self.device == Some(device.ordinal()) {
            return Ok(Some(self.address));
        }
        match self.mapped_address(stream)? {
            0 if crate::backend::is_cpu() && Placement::of(self.address)? == Placement::PageableHost => {
                Ok(None)
            }
            0 => self
                .why_unmapped(device)?
                .map_or(Ok(None), |problem| Err(Error::invalid(format!("the array {problem}")))),
            mapped => Ok(Some(mapped)),
        }
    }

    /// Why kernels on `stream` cannot reach the memory, if that is so.
    pub(super) fn why_unreachable(&self, stream: &Stream, device: Device) -> Result<Option<String>> {
        if self.mapped_address(stream)? == 0 { self.why_unmapped(device) } else { Ok(None) }
    }

    fn mapped_address(&self, stream: &Stream) -> Result<u64> {
        stream.within(|_| {
            pointer_attribute(self.address, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
        })
    }

    fn why_unmapped(&self, device: Device) -> Result<Option<String>> {
        let place = match Placement::of(self.address)? {
            Placement::PageableHost if device.properties().pageable_memory_access()? => return Ok(None),
            Placement::Device(own) => format!("is on device {}", own.ordinal()),
            _ => "is in ordinary host memory".to_owned(),
        };
        let device = device.ordinal();
        Ok(Some(format!(
            "{place}, which device {device} cannot reach; copy it to that device or to pinned memory"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(shape: &[i64], strides: Option<&[i64]>) -> Option<usize> {
        ForeignArray::strided(64, 4, shape, strides, 4).ok()?.size
    }

    #[test]
    fn only_row_major_arrays_are_accepted() {
        assert_eq!(size(&[], None), Some(4));
        assert_eq!(size(&[2, 3], Some(&[3, 1])), Some(24));
        assert_eq!(size(&[1, 3, 1], Some(&[99, 1, 7])), Some(12));
        assert_eq!(size(&[0, 3], Some(&[1, 5])), Some(0));
        assert_eq!(size(&[2, 3], Some(&[1, 2])), None);
        assert_eq!(size(&[3], Some(&[-1])), None);
        assert_eq!(size(&[3], Some(&[0])), None);
    }

    #[test]
    fn nonsense_layouts_are_refused() {
        assert_eq!(size(&[-1], None), None);
        assert_eq!(size(&[2, 2], Some(&[1])), None);
        assert_eq!(size(&[i64::MAX, i64::MAX], None), None);
    }
}
