//! DLPack 1.x: its C structures, and a [`StridedView`]'s way to and from them.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{DataType, StridedLayout, StridedView};
use crate::{Buffer, Device, Error, ForeignArray, Placement, Result, SynchronousDeviceMemory};

/// The major and minor version that this crate reads and writes.
pub const VERSION: [u32; 2] = [1, 3];

/// In [`Versioned::flags`]: the memory may only be read.
pub const READ_ONLY: u64 = 1;
/// In [`Versioned::flags`]: each element narrower than a byte has a byte to itself.
pub const PADDED: u64 = 4;

/// `DLDevice`: a kind of memory, and which device of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DeviceId {
    /// As DLPack numbers them.
    pub kind: i32,
    /// The device's ordinal; 0 for memory that the host shares.
    pub index: i32,
}

impl DeviceId {
    /// Ordinary host memory.
    pub const HOST: Self = Self { kind: 1, index: 0 };
    /// Page-locked host memory.
    pub const PINNED: Self = Self { kind: 3, index: 0 };
    /// Managed memory.
    pub const MANAGED: Self = Self { kind: 13, index: 0 };
    const CUDA: i32 = 2;

    /// The ordinal of the CUDA device, if the memory is a device's own.
    #[inline]
    pub fn ordinal(self) -> Option<usize> {
        (self.kind == Self::CUDA).then_some(self.index as usize)
    }

    /// Whether DLPack orders work on the memory through streams.
    #[inline]
    #[doc(hidden)]
    pub fn has_streams(self) -> bool {
        self.kind == Self::CUDA || self.kind == Self::MANAGED.kind
    }

    /// Whether kernels can use the memory on any system.
    #[inline]
    pub fn is_device_accessible(self) -> bool {
        self.has_streams() || self.kind == Self::PINNED.kind
    }

    #[inline]
    pub(super) fn is_supported(self) -> bool {
        self.is_device_accessible() || self.kind == Self::HOST.kind
    }

    /// Refuses memory that is neither the host's nor CUDA's.
    #[inline]
    pub fn checked(self) -> Result<Self> {
        if self.is_supported() {
            return Ok(self);
        }
        Err(Error::invalid(format!("the array is on a device of DLPack type {}, not CUDA", self.kind)))
    }
}

impl From<Placement> for DeviceId {
    fn from(placement: Placement) -> Self {
        match placement {
            Placement::Device(device) => Self { kind: Self::CUDA, index: device.ordinal() as i32 },
            Placement::PinnedHost => Self::PINNED,
            Placement::Managed(_) => Self::MANAGED,
            _ => Self::HOST,
        }
    }
}

/// `DLTensor`: an array that it does not own.
#[derive(Debug)]
#[repr(C)]
pub struct Tensor {
    /// With `byte_offset`, the address of the first element.
    pub data: *mut c_void,
    /// Where that is.
    pub device: DeviceId,
    /// The number of axes.
    pub ndim: i32,
    /// The elements' type.
    pub data_type: DataType,
    /// The extent of each axis.
    pub shape: *const i64,
    /// The step of each axis, in elements. Before DLPack 1.2, null for row-major order.
    pub strides: *const i64,
    /// Added to `data`.
    pub byte_offset: u64,
}

impl Tensor {
    /// The address of the first element.
    #[inline]
    pub fn address(&self) -> u64 {
        (self.data as u64).wrapping_add(self.byte_offset)
    }

    /// The shape, and the strides if there are any.
    ///
    /// # Safety
    /// `shape` and `strides` must each be null or lead to `ndim` numbers.
    #[inline(always)]
    pub unsafe fn axes(&self) -> Result<(&[i64], Option<&[i64]>)> {
        let count = self.ndim as usize;
        if count > StridedLayout::MAX_AXES || (count > 0 && self.shape.is_null()) {
            return Err(Error::invalid(format!(
                "the DLPack tensor has no valid shape of {} axes",
                self.ndim
            )));
        }
        let read = |start: *const i64| {
            // SAFETY: it is not null, so the contract gives `ndim` numbers.
            (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, count) })
        };
        Ok((read(self.shape).unwrap_or_default(), read(self.strides)))
    }

    /// The array as a kernel's argument, which must be contiguous in row-major order.
    ///
    /// # Safety
    /// As for [`axes`](Self::axes).
    #[inline]
    #[doc(hidden)]
    pub unsafe fn to_foreign_array(&self) -> Result<ForeignArray> {
        // SAFETY: the contract is that of this call.
        let (shape, strides) = unsafe { self.axes() }?;
        let item_size = self.data_type.size();
        let mut array = ForeignArray::strided(self.address(), item_size, shape, strides, item_size)?;
        array.device = self.device.checked()?.ordinal();
        array.elements = crate::Elements::Numbers(self.data_type);
        Ok(array)
    }

    /// The array as a view that keeps nothing alive. `flags` are those of a [`Versioned`], or 0.
    ///
    /// # Safety
    /// The tensor must be valid, and its memory as [`StridedView::from_raw`] asks.
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn borrow(&self, flags: u64) -> Result<StridedView> {
        let data_type = self.data_type;
        if data_type.is_padded() && flags & PADDED == 0 {
            return Err(Error::invalid(format!("elements of {data_type} that share bytes have no address")));
        }
        // SAFETY: the contract gives a valid tensor, and memory as `from_raw` asks.
        unsafe {
            let (shape, strides) = self.axes()?;
            let layout = StridedLayout::new(shape, strides, data_type.size())?;
            let view =
                StridedView::from_raw(self.address(), layout, Some(data_type), self.device.checked()?)?;
            Ok(view.read_only_if(flags & READ_ONLY != 0))
        }
    }
}

/// `DLManagedTensor`, from before DLPack 1.0.
#[derive(Debug)]
#[repr(C)]
pub struct Unversioned {
    /// The array.
    pub tensor: Tensor,
    /// For the producer's use.
    pub context: *mut c_void,
    /// Frees this structure, and lets go of the memory.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`. Every major version starts with the same three fields.
#[derive(Debug)]
#[repr(C)]
pub struct Versioned {
    /// Major and minor.
    pub version: [u32; 2],
    /// For the producer's use.
    pub context: *mut c_void,
    /// Frees this structure, and lets go of the memory.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    /// [`READ_ONLY`] and [`PADDED`], among others.
    pub flags: u64,
    /// The array.
    pub tensor: Tensor,
}

/// A pointer to a managed tensor of either form.
#[derive(Clone, Copy, Debug)]
pub enum RawTensor {
    /// From DLPack 1.0 on.
    Versioned(NonNull<Versioned>),
    /// From before.
    Unversioned(NonNull<Unversioned>),
}

impl RawTensor {
    /// The array and its flags.
    ///
    /// # Safety
    /// The managed tensor must be valid for `'a`.
    pub unsafe fn read<'a>(self) -> Result<(&'a Tensor, u64)> {
        // SAFETY: the contract gives a valid tensor, and every version starts with its number.
        unsafe {
            match self {
                Self::Unversioned(managed) => Ok((&managed.as_ref().tensor, 0)),
                Self::Versioned(managed) => match managed.cast::<u32>().read() {
                    major if major == VERSION[0] => Ok((&managed.as_ref().tensor, managed.as_ref().flags)),
                    major => Err(Error::invalid(format!("DLPack {major} is not supported"))),
                },
            }
        }
    }
}

/// Owns a managed tensor, and calls its deleter when dropped.
#[derive(Debug)]
pub struct ManagedTensor(RawTensor);

// SAFETY: DLPack lets any thread call a deleter, and nothing else changes the tensor.
unsafe impl Send for ManagedTensor {}
// SAFETY: as above.
unsafe impl Sync for ManagedTensor {}

impl ManagedTensor {
    /// Takes over a producer's tensor.
    ///
    /// # Safety
    /// It must be valid, with memory that no Rust reference is using, and nothing else may call its deleter.
    pub unsafe fn from_raw(raw: RawTensor) -> Self {
        Self(raw)
    }

    /// The pointer, which stays this object's.
    pub fn as_raw(&self) -> RawTensor {
        self.0
    }

    /// Gives the tensor to a consumer, which must call its deleter.
    pub fn into_raw(self) -> RawTensor {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for ManagedTensor {
    fn drop(&mut self) {
        // SAFETY: this object owns the tensor, and the deleter has the same place in every version.
        unsafe {
            match self.0 {
                RawTensor::Versioned(raw) => (*raw.as_ptr()).deleter.map(|delete| delete(raw.as_ptr())),
                RawTensor::Unversioned(raw) => (*raw.as_ptr()).deleter.map(|delete| delete(raw.as_ptr())),
            }
        };
    }
}

/// The managed tensor comes first, so that a pointer to it is a pointer to all of this.
#[repr(C)]
struct Exported<M> {
    managed: M,
    /// Holds the shape and strides, so it must not move.
    view: Arc<StridedView>,
}

/// # Safety
/// `managed` must come from [`StridedView::export`], and not be used again.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: the contract hands over the box that `export` made, which starts with the tensor.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

impl StridedView {
    /// Views another library's tensor, whose deleter runs when the last view of it goes. Nothing is ordered.
    pub fn from_dlpack(managed: ManagedTensor) -> Result<Self> {
        // SAFETY: the tensor is valid, and the view goes on to own it.
        let view = unsafe { managed.0.read().and_then(|(tensor, flags)| tensor.borrow(flags)) }?;
        Ok(view.with_owner(Box::new(managed)))
    }

    /// New memory on the host or a device, in row-major order, whose contents are unspecified.
    pub fn allocate(shape: &[i64], data_type: DataType, device: DeviceId) -> Result<Self> {
        let layout = StridedLayout::row_major(shape, data_type.size())?;
        let size = layout.required_size()?;
        if let Some(ordinal) = device.ordinal() {
            let buffer =
                Buffer::allocate(Arc::new(SynchronousDeviceMemory(Device::new(ordinal)?)), size, None)?;
            return Self::from_buffer(buffer, layout, Some(data_type));
        } else if device != DeviceId::HOST {
            return Err(Error::invalid(format!("cannot allocate memory of DLPack type {}", device.kind)));
        }
        #[derive(Clone)]
        #[repr(align(256))]
        struct Block(#[allow(dead_code, reason = "read through its address")] [u8; 256]);
        let (mut blocks, count) = (Vec::new(), size.div_ceil(size_of::<Block>()));
        blocks
            .try_reserve_exact(count)
            .map_err(|_| Error::state(format!("could not allocate {size} bytes")))?;
        blocks.resize(count, Block([0; 256]));
        // SAFETY: the blocks hold the layout, and the view goes on to own them.
        let view = unsafe { Self::from_raw(blocks.as_mut_ptr() as u64, layout, Some(data_type), device) }?;
        Ok(view.with_owner(Box::new(blocks)))
    }

    /// A description that is valid until the view moves or goes.
    pub fn as_tensor(&self) -> Result<Tensor> {
        let untyped = || Error::invalid("DLPack needs a dtype that is a number in the machine's byte order");
        Ok(Tensor {
            data: if self.layout.volume() == 0 { std::ptr::null_mut() } else { self.address as _ },
            device: self.device,
            ndim: self.layout.shape().len() as i32,
            data_type: self.data_type.ok_or_else(untyped)?,
            shape: self.layout.shape().as_ptr(),
            strides: self
                .layout
                .strides()
                .first()
                .map_or(std::ptr::null(), |_| self.layout.strides().as_ptr()),
            byte_offset: 0,
        })
    }

    fn export<M>(&self, wrap: impl FnOnce(Tensor) -> M) -> Result<NonNull<M>> {
        self.buffer().map_or(Ok(()), crate::Buffer::check_is_valid)?;
        let view = Arc::new(self.clone());
        let managed = wrap(view.as_tensor()?);
        Ok(NonNull::from(Box::leak(Box::new(Exported { managed, view }))).cast())
    }

    /// A tensor for another library, which keeps the memory alive. [`hand_over`](Self::hand_over) and
    /// [`used_on`](Self::used_on) order it.
    pub fn to_dlpack(&self) -> Result<ManagedTensor> {
        let raw = self.export(|tensor| Versioned {
            version: VERSION,
            context: std::ptr::null_mut(),
            deleter: Some(delete),
            flags: (u64::from(self.is_read_only) * READ_ONLY)
                | (u64::from(tensor.data_type.is_padded()) * PADDED),
            tensor,
        })?;
        Ok(ManagedTensor(RawTensor::Versioned(raw)))
    }

    /// The same for a consumer from before DLPack 1.0, which cannot be told that memory is read-only.
    pub fn to_unversioned_dlpack(&self) -> Result<ManagedTensor> {
        if let Some(data_type) = self.data_type.filter(|data_type| data_type.is_padded()) {
            return Err(Error::invalid(format!("{data_type} needs DLPack 1.1 or later")));
        }
        let raw = self.export(|tensor| Unversioned {
            tensor,
            context: std::ptr::null_mut(),
            deleter: Some(delete),
        })?;
        Ok(ManagedTensor(RawTensor::Unversioned(raw)))
    }
}
