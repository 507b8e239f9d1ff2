//! Arrays and mipmaps. Each level is an allocation of rows, whose address no caller is told.

use std::sync::Arc;

use cupria_sys::driver::{CUDA_ARRAY3D_DESCRIPTOR, CUDA_ARRAY3D_SURFACE_LDST, CUarray_format as Format};

use super::address_space;
use super::allocation::Kind;
use crate::driver::call::{Result, ensure, fail};
use crate::driver::device::attributes::{
    MIPMAP_LIMIT, SURFACE_1D_LIMIT, TEXTURE_2D_LIMITS, TEXTURE_3D_ALTERNATE_LIMITS, TEXTURE_3D_LIMIT,
};
use crate::driver::device::context::{self, Context};
use crate::driver::graph::capture;
use crate::driver::handles::{self, Handle, Object};
use crate::driver::work::transfer::Extent;
use crate::texture::{Channel, Image, Texel};

/// A kernel may reach this many bytes of a surface at once, whatever the size of its elements.
const ROW_ALIGNMENT: usize = 16;

#[derive(Clone)]
pub struct Array {
    pub description: CUDA_ARRAY3D_DESCRIPTOR,
    pub image: Image,
    /// A level ends with its mipmap, and not before.
    is_level: bool,
}

pub struct Mipmap {
    /// Each level's handle, and the level.
    pub levels: Vec<(usize, Array)>,
}

impl Object for Array {
    const NAME: &'static str = "array";
    const COUNTED_AS: Option<&'static str> = Some("arrays");
}

impl Object for Mipmap {
    const NAME: &'static str = "mipmapped array";
    const COUNTED_AS: Option<&'static str> = Some("mipmapped_arrays");
}

pub fn texel(format: Format, channels: u32) -> Result<Texel> {
    let (channel, channel_size) = match format {
        Format::CU_AD_FORMAT_UNSIGNED_INT8 => (Channel::Unsigned, 1),
        Format::CU_AD_FORMAT_UNSIGNED_INT16 => (Channel::Unsigned, 2),
        Format::CU_AD_FORMAT_UNSIGNED_INT32 => (Channel::Unsigned, 4),
        Format::CU_AD_FORMAT_SIGNED_INT8 => (Channel::Signed, 1),
        Format::CU_AD_FORMAT_SIGNED_INT16 => (Channel::Signed, 2),
        Format::CU_AD_FORMAT_SIGNED_INT32 => (Channel::Signed, 4),
        Format::CU_AD_FORMAT_HALF => (Channel::Float, 2),
        Format::CU_AD_FORMAT_FLOAT => (Channel::Float, 4),
        _ if format.name().is_some() => {
            return Err(fail!(CUDA_ERROR_NOT_SUPPORTED, "the CPU device does not support {format:?}"));
        }
        _ => return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{format:?} is not a format")),
    };
    ensure!(
        matches!(channels, 1 | 2 | 4),
        CUDA_ERROR_INVALID_VALUE,
        "an element has 1, 2 or 4 channels, not {channels}"
    );
    Ok(Texel { channel, channel_size, channels: channels as usize })
}

fn check_shape(description: &CUDA_ARRAY3D_DESCRIPTOR, is_mipmapped: bool) -> Result {
    ensure!(
        description.Flags & !CUDA_ARRAY3D_SURFACE_LDST == 0,
        CUDA_ERROR_NOT_SUPPORTED,
        "the CPU device's arrays take no flag but CUDA_ARRAY3D_SURFACE_LDST"
    );
    let shape = [description.Width, description.Height, description.Depth];
    let fits = |limits: &[u32]| shape.iter().zip(limits).all(|(&extent, &limit)| extent <= limit as usize);
    let has_surfaces = description.Flags != 0;
    let is_valid = match shape {
        [0, _, _] | [_, 0, (1..)] => false,
        [_, 0, 0] if has_surfaces => fits(&[SURFACE_1D_LIMIT]),
        [_, _, 0] if is_mipmapped && !has_surfaces => fits(&[MIPMAP_LIMIT; 2]),
        [_, _, 0] => fits(&TEXTURE_2D_LIMITS),
        _ => fits(&[TEXTURE_3D_LIMIT; 3]) || !has_surfaces && fits(&TEXTURE_3D_ALTERNATE_LIMITS),
    };
    ensure!(is_valid, CUDA_ERROR_INVALID_VALUE, "such an array cannot have the shape {shape:?}");
    Ok(())
}

/// As on a GPU, this first waits for all work that might use the memory.
fn free(images: impl IntoIterator<Item = Image>) -> Result {
    context::after_all_work(|| {
        images.into_iter().for_each(|image| address_space::free(image.address));
        Ok(())
    })
}

impl Array {
    fn allocate(
        handle: usize,
        description: CUDA_ARRAY3D_DESCRIPTOR,
        is_level: bool,
        context: &Context,
    ) -> Result<Self> {
        capture::refuse_unless_relaxed("the creation of an array")?;
        let texel = texel(description.Format, description.NumChannels)?;
        let extents = [description.Width, description.Height, description.Depth];
        let pitch = (description.Width * texel.size()).next_multiple_of(ROW_ALIGNMENT);
        let image = Image { address: 0, extents, pitch, texel };
        let address = address_space::allocate(image.span(), Kind::Array(handle), context)?;
        Ok(Self { description, image: Image { address, ..image }, is_level })
    }

    pub fn create(description: CUDA_ARRAY3D_DESCRIPTOR) -> Result<Handle> {
        let context = Context::usable()?.into_primary_or_self();
        let handle = handles::fresh();
        check_shape(&description, false)?;
        let array = Self::allocate(handle, description, false, &context)?;
        Ok(handles::insert_at(handle, Arc::new(array), context.handle))
    }

    pub fn destroy(handle: Handle) -> Result {
        let array = handles::get::<Self>(handle)?;
        ensure!(!array.is_level, CUDA_ERROR_INVALID_HANDLE, "a level is destroyed with its mipmap");
        capture::refuse_unless_relaxed("the destruction of an array")?;
        free([handles::remove::<Self>(handle)?.image])
    }

    /// The first byte and the strides of a box that starts at byte `x` of row `y` of layer `z`.
    pub fn locate(&self, [x, y, z]: [usize; 3], extent: Extent) -> Result<(u64, [usize; 2])> {
        let Image { pitch, texel, .. } = self.image;
        let [_, height, depth] = self.image.counts();
        let row = self.image.row_size();
        let wanted = [(x, extent.width, row), (y, extent.height, height), (z, extent.depth, depth)];
        ensure!(
            wanted.iter().all(|&(start, length, room)| start.saturating_add(length) <= room),
            CUDA_ERROR_INVALID_VALUE,
            "the copy does not fit in an array of {depth} layers of {height} rows of {row} bytes"
        );
        ensure!(
            x.is_multiple_of(texel.size()) && extent.width.is_multiple_of(texel.size()),
            CUDA_ERROR_INVALID_VALUE,
            "the copy splits an element of {} bytes",
            texel.size()
        );
        Ok((self.image.address_of([x, y, z]), [pitch, pitch * height]))
    }
}

impl Mipmap {
    pub fn create(base: CUDA_ARRAY3D_DESCRIPTOR, count: u32) -> Result<Handle> {
        let context = Context::usable()?.into_primary_or_self();
        check_shape(&base, true)?;
        let most = base.Width.max(base.Height).max(base.Depth).ilog2() + 1;
        let mut levels = Vec::<(usize, Array)>::new();
        for level in 0..count.clamp(1, most) {
            let halve = |extent: usize| (extent >> level).max(extent.min(1));
            let description = CUDA_ARRAY3D_DESCRIPTOR {
                Width: halve(base.Width),
                Height: halve(base.Height),
                Depth: halve(base.Depth),
                ..base
            };
            let handle = handles::fresh();
            let array = Array::allocate(handle, description, true, &context).inspect_err(|_| {
                levels.iter().for_each(|(_, level)| address_space::free(level.image.address));
            })?;
            levels.push((handle, array));
        }
        let mipmap = Arc::new(Self { levels });
        let handle = handles::insert(mipmap.clone(), context.handle);
        for (own, level) in &mipmap.levels {
            handles::insert_uncounted_at(*own, Arc::new(level.clone()), handle.addr());
        }
        Ok(handle)
    }

    pub fn images(&self) -> Vec<Image> {
        self.levels.iter().map(|(_, level)| level.image).collect()
    }

    pub fn destroy(handle: Handle) -> Result {
        capture::refuse_unless_relaxed("the destruction of an array")?;
        free(handles::remove_with_members::<Self>(handle)?.images())
    }
}
