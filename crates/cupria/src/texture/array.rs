//! Memory in the layout that the texture units like.

use std::ffi::c_void;

use bytemuck::Pod;
use cupria_sys::driver::{self, CUDA_MEMCPY3D, CUarray, CUmemorytype, CUmipmappedArray};

use super::{ArrayOptions, Owned};
use crate::error::fetch;
use crate::track::Operand;
use crate::{Annotation, Argument, Buffer, Context, Error, Result, Stream, StridedView, Submission};

/// An array with no address: kernels reach it through textures and surfaces, and the host through copies.
/// Clones share it, and it is destroyed once the last is gone and its uses have finished.
#[derive(Clone, Debug)]
pub struct OpaqueArray {
    pub(super) raw: CUarray,
    pub(super) options: ArrayOptions,
    pub(super) context: Context,
    pub(super) memory: Operand,
    pub(super) shares_memory: bool,
}

/// Arrays that halve in size from one level to the next. Clones and levels share it.
#[derive(Clone, Debug)]
pub struct MipmappedArray {
    raw: CUmipmappedArray,
    options: ArrayOptions,
    levels: u32,
    context: Context,
    pub(super) memory: Operand,
}

impl Context {
    /// Allocates an array, whose contents are unspecified.
    pub fn create_array(&self, options: ArrayOptions) -> Result<OpaqueArray> {
        options.check_limits(self.device(), false)?;
        // SAFETY: the description outlives the call, and the two functions are a pair.
        let mut owned = unsafe {
            let create = |raw| driver::cuArray3DCreate(raw, &options.raw());
            Owned::create(self, "an array", create, driver::cuArrayDestroy)
        }?;
        owned.bytes = Some(options.size());
        let raw = owned.raw;
        let memory = owned.into_operand(None);
        Ok(OpaqueArray { raw, options, context: self.clone(), memory, shares_memory: false })
    }

    /// Allocates a mipmap whose level 0 is as `options` say. It has no more `levels` than its shape allows.
    pub fn create_mipmapped_array(&self, options: ArrayOptions, levels: u32) -> Result<MipmappedArray> {
        if levels == 0 {
            return Err(Error::refused("a mipmap needs at least one level"));
        }
        let levels = levels.min(options.most_levels());
        options.check_limits(self.device(), true)?;
        // SAFETY: as above.
        let mut owned = unsafe {
            let create = |raw| driver::cuMipmappedArrayCreate(raw, &options.raw(), levels);
            Owned::create(self, "a mipmapped array", create, driver::cuMipmappedArrayDestroy)
        }?;
        owned.bytes = Some(options.size());
        let raw = owned.raw;
        let context = self.clone();
        Ok(MipmappedArray { raw, options, levels, context, memory: owned.into_operand(None) })
    }
}

/// The other end of a copy.
#[derive(Clone, Copy)]
struct Linear {
    address: u64,
    size: usize,
    is_pageable: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    In,
    Out,
}

impl OpaqueArray {
    /// The driver's handle.
    pub fn raw(&self) -> CUarray {
        self.raw
    }

    /// The shape and the elements.
    pub fn options(&self) -> ArrayOptions {
        self.options
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// That of its memory, which the levels of a mipmap share.
    #[doc(hidden)]
    pub fn annotation(&self) -> Option<Annotation> {
        self.memory.annotation()
    }

    /// Whether its memory may hold other levels or layers too.
    #[doc(hidden)]
    pub fn shares_memory(&self) -> bool {
        self.shares_memory
    }

    /// Enqueues a copy with `linear`, which `used` keeps valid. With none, it waits for the copy.
    fn copy(
        &self,
        direction: Direction,
        linear: Linear,
        used: Option<&dyn Argument>,
        stream: &Stream,
    ) -> Result<()> {
        let needed = self.options.size();
        let Linear { address, size, is_pageable } = linear;
        if size < needed {
            return Err(Error::invalid(format!(
                "the buffer has {size} bytes, which is smaller than the array's {needed}"
            )));
        }
        let shape = self.options.raw();
        let row = shape.Width * self.options.texel().size();
        let height = shape.Height.max(1);
        let mut copy = CUDA_MEMCPY3D {
            WidthInBytes: row,
            Height: height,
            Depth: shape.Depth.max(1),
            ..Default::default()
        };
        let (kind, host, device) = match is_pageable {
            true => (CUmemorytype::CU_MEMORYTYPE_HOST, address as *mut c_void, 0),
            false => (CUmemorytype::CU_MEMORYTYPE_UNIFIED, std::ptr::null_mut(), address),
        };
        if direction == Direction::In {
            (copy.srcMemoryType, copy.srcHost, copy.srcDevice) = (kind, host, device);
            (copy.srcPitch, copy.srcHeight) = (row, height);
            (copy.dstMemoryType, copy.dstArray) = (CUmemorytype::CU_MEMORYTYPE_ARRAY, self.raw);
        } else {
            (copy.dstMemoryType, copy.dstHost, copy.dstDevice) = (kind, host, device);
            (copy.dstPitch, copy.dstHeight) = (row, height);
            (copy.srcMemoryType, copy.srcArray) = (CUmemorytype::CU_MEMORYTYPE_ARRAY, self.raw);
        }
        let mut submission = Submission::new(stream);
        submission.add_operands(std::slice::from_ref(&self.memory))?;
        match used {
            Some(used) => submission.add(used)?,
            None if stream.is_capturing()? => {
                return Err(Error::state(
                    "a copy that the host waits for cannot be captured; use a pinned buffer",
                ));
            }
            None => {}
        }
        // SAFETY: the linear memory is large enough, and is kept by the submission or borrowed until the sync.
        let enqueued = submission.submit_copy(|raw| Ok(unsafe { driver::cuMemcpy3DAsync(&copy, raw) }?));
        if used.is_some() { enqueued } else { enqueued.and(stream.sync()) }
    }

    fn copy_buffer(&self, direction: Direction, buffer: &Buffer, stream: &Stream) -> Result<()> {
        let linear = Linear { address: buffer.address(), size: buffer.size(), is_pageable: false };
        self.copy(direction, linear, Some(buffer), stream)
    }

    fn copy_view(&self, direction: Direction, view: &StridedView, stream: &Stream) -> Result<()> {
        let layout = view.layout();
        if !layout.is_row_major() {
            return Err(Error::invalid(
                "an array is only copied to or from memory that is contiguous in row-major order",
            ));
        }
        if direction == Direction::Out && view.is_read_only() {
            return Err(Error::invalid("the destination is read-only"));
        }
        let size = layout.volume() * layout.item_size();
        let is_pageable = !view.device().is_device_accessible();
        self.copy(direction, Linear { address: view.address(), size, is_pageable }, Some(view), stream)
    }

    fn copy_host(&self, direction: Direction, address: u64, size: usize, stream: &Stream) -> Result<()> {
        self.copy(direction, Linear { address, size, is_pageable: true }, None, stream)
    }

    /// Enqueues the filling of the whole array from the start of `source`.
    pub fn copy_from(&self, source: &Buffer, stream: &Stream) -> Result<()> {
        self.copy_buffer(Direction::In, source, stream)
    }

    /// Enqueues a copy of the whole array to the start of `destination`.
    pub fn copy_to(&self, destination: &Buffer, stream: &Stream) -> Result<()> {
        self.copy_buffer(Direction::Out, destination, stream)
    }

    /// Like [`copy_from`](Self::copy_from), for the bytes of a row-major view.
    pub fn copy_from_view(&self, source: &StridedView, stream: &Stream) -> Result<()> {
        self.copy_view(Direction::In, source, stream)
    }

    /// Like [`copy_to`](Self::copy_to), for the bytes of a row-major view.
    pub fn copy_to_view(&self, destination: &StridedView, stream: &Stream) -> Result<()> {
        self.copy_view(Direction::Out, destination, stream)
    }

    /// Fills the array from the host, and waits for that.
    pub fn copy_from_host<T: Pod>(&self, source: &[T], stream: &Stream) -> Result<()> {
        self.copy_host(Direction::In, source.as_ptr() as u64, size_of_val(source), stream)
    }

    /// Copies the array to the host, and waits for that.
    pub fn copy_to_host<T: Pod>(&self, destination: &mut [T], stream: &Stream) -> Result<()> {
        let size = size_of_val(destination);
        self.copy_host(Direction::Out, destination.as_mut_ptr() as u64, size, stream)
    }
}

impl MipmappedArray {
    /// The driver's handle.
    pub fn raw(&self) -> CUmipmappedArray {
        self.raw
    }

    /// The shape of level 0, and the elements.
    pub fn options(&self) -> ArrayOptions {
        self.options
    }

    /// The number of levels.
    pub fn levels(&self) -> u32 {
        self.levels
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// One level, which keeps the whole mipmap alive.
    pub fn level(&self, level: u32) -> Result<OpaqueArray> {
        if level >= self.levels {
            return Err(Error::invalid(format!("level ({level}) must be < num_levels ({})", self.levels)));
        }
        let _scope = self.context.enter()?;
        // SAFETY: the mipmap is alive, and owns the result.
        let raw = fetch(|raw| unsafe { driver::cuMipmappedArrayGetLevel(raw, self.raw, level) })?;
        let context = self.context.clone();
        let memory = self.memory.clone();
        Ok(OpaqueArray {
            raw,
            options: self.options.of_level(level),
            context,
            memory,
            shares_memory: self.levels > 1,
        })
    }
}
