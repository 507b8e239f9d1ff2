//! Texture and surface objects. As on a GPU, neither keeps its memory alive.

use std::sync::Arc;

use cupria_sys::driver::{
    CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION, CU_TRSF_NORMALIZED_COORDINATES, CU_TRSF_READ_AS_INTEGER,
    CU_TRSF_SRGB, CUDA_ARRAY3D_SURFACE_LDST, CUDA_RESOURCE_DESC, CUDA_TEXTURE_DESC, CUaddress_mode,
    CUfilter_mode, CUresourcetype as Type,
};

use super::array::{Array, Mipmap, texel};
use crate::driver::call::{Result, ensure, fail};
use crate::driver::device::attributes::{
    LINEAR_1D_LIMIT, LINEAR_2D_LIMITS, TEXTURE_ALIGNMENT, TEXTURE_PITCH_ALIGNMENT,
};
use crate::driver::device::context::Context;
use crate::driver::handles::{self, Handle, Object};
use crate::driver::work::transfer::Side;
use crate::texture::{AddressMode, Channel, Image, Texture};

pub struct TextureObject {
    pub resource: CUDA_RESOURCE_DESC,
    pub description: CUDA_TEXTURE_DESC,
    pub texture: Arc<Texture>,
}

pub struct SurfaceObject {
    pub resource: CUDA_RESOURCE_DESC,
    pub image: Image,
}

impl Object for TextureObject {
    const NAME: &'static str = "texture object";
    const COUNTED_AS: Option<&'static str> = Some("textures");
}

impl Object for SurfaceObject {
    const NAME: &'static str = "surface object";
    const COUNTED_AS: Option<&'static str> = Some("surfaces");
}

/// The calls of these objects have one status for every bad handle.
pub fn find<T: Object>(handle: Handle) -> Result<Arc<T>> {
    handles::get(handle).map_err(|failure| fail!(CUDA_ERROR_INVALID_VALUE, "{}", failure.detail))
}

fn in_linear_memory(image: Image, is_within_limits: bool) -> Result<Vec<Image>> {
    let address = image.address;
    ensure!(
        image.extents[0] > 0 && is_within_limits,
        CUDA_ERROR_INVALID_VALUE,
        "the texture's size or pitch is outside the limits"
    );
    ensure!(
        address.is_multiple_of(TEXTURE_ALIGNMENT.into()),
        CUDA_ERROR_INVALID_VALUE,
        "{address:#x} is not a multiple of {TEXTURE_ALIGNMENT}"
    );
    let is_allocated = Side::source(address, image.span())?.allocation.is_some();
    ensure!(is_allocated, CUDA_ERROR_INVALID_VALUE, "{address:#x} is not the device's memory");
    Ok(vec![image])
}

/// The levels of a resource.
pub fn images(resource: &CUDA_RESOURCE_DESC) -> Result<Vec<Image>> {
    ensure!(resource.flags == 0, CUDA_ERROR_INVALID_VALUE, "a resource's flags must be 0");
    // SAFETY: the caller has filled the field that the type names.
    unsafe {
        match resource.resType {
            Type::CU_RESOURCE_TYPE_ARRAY => Ok(vec![find::<Array>(resource.res.array.hArray.0)?.image]),
            Type::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY => {
                Ok(find::<Mipmap>(resource.res.mipmap.hMipmappedArray.0)?.images())
            }
            Type::CU_RESOURCE_TYPE_LINEAR => {
                let raw = resource.res.linear;
                let texel = texel(raw.format, raw.numChannels)?;
                let width = raw.sizeInBytes / texel.size();
                let image = Image { address: raw.devPtr, extents: [width, 0, 0], pitch: 0, texel };
                in_linear_memory(image, width <= LINEAR_1D_LIMIT as usize)
            }
            Type::CU_RESOURCE_TYPE_PITCH2D => {
                let raw = resource.res.pitch2D;
                let texel = texel(raw.format, raw.numChannels)?;
                let pitch = raw.pitchInBytes;
                let mut sizes = [raw.width, raw.height, pitch].into_iter().zip(LINEAR_2D_LIMITS);
                let is_valid = sizes.all(|(size, limit)| (1..=limit as usize).contains(&size))
                    && pitch.is_multiple_of(TEXTURE_PITCH_ALIGNMENT as usize)
                    && pitch >= raw.width * texel.size();
                let extents = [raw.width, raw.height, 0];
                in_linear_memory(Image { address: raw.devPtr, extents, pitch, texel }, is_valid)
            }
            other => Err(fail!(CUDA_ERROR_INVALID_VALUE, "{other:?} is not a type of resource")),
        }
    }
}

impl TextureObject {
    pub fn create(resource: CUDA_RESOURCE_DESC, description: CUDA_TEXTURE_DESC) -> Result<Handle> {
        // The one other flag is for cube maps.
        const FLAGS: u32 = CU_TRSF_READ_AS_INTEGER
            | CU_TRSF_NORMALIZED_COORDINATES
            | CU_TRSF_SRGB
            | CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION;
        let context = Context::usable()?.into_primary_or_self();
        let levels = images(&resource)?;
        let CUDA_TEXTURE_DESC { addressMode: modes, filterMode: filter, flags, .. } = description;
        ensure!(flags & !FLAGS == 0, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not flags for this texture");
        let are_known = modes.iter().all(|mode| mode.name().is_some())
            && [filter, description.mipmapFilterMode].iter().all(|mode| mode.name().is_some());
        ensure!(are_known, CUDA_ERROR_INVALID_VALUE, "an address mode or a filter is unknown");
        ensure!(
            resource.resType != Type::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY
                || flags & CU_TRSF_NORMALIZED_COORDINATES != 0,
            CUDA_ERROR_INVALID_VALUE,
            "a texture of a mipmap needs normalized coordinates"
        );
        let (texel, is_buffer) = (levels[0].texel, resource.resType == Type::CU_RESOURCE_TYPE_LINEAR);
        let scales =
            texel.channel != Channel::Float && texel.channel_size < 4 && flags & CU_TRSF_READ_AS_INTEGER == 0;
        let (gives_floats, is_normalized) =
            (scales || texel.channel == Channel::Float, flags & CU_TRSF_NORMALIZED_COORDINATES != 0);
        let blends = filter == CUfilter_mode::CU_TR_FILTER_MODE_LINEAR && !is_buffer;
        ensure!(gives_floats || !blends, CUDA_ERROR_INVALID_VALUE, "integers cannot be filtered linearly");
        let mode = |mode| match mode {
            // A buffer reads as zeros past its ends.
            _ if is_buffer => AddressMode::Border,
            CUaddress_mode::CU_TR_ADDRESS_MODE_BORDER => AddressMode::Border,
            CUaddress_mode::CU_TR_ADDRESS_MODE_WRAP if is_normalized => AddressMode::Wrap,
            CUaddress_mode::CU_TR_ADDRESS_MODE_MIRROR if is_normalized => AddressMode::Mirror,
            _ => AddressMode::Clamp,
        };
        let texture = Arc::new(Texture {
            levels,
            is_buffer,
            modes: modes.map(mode),
            is_normalized,
            blends,
            blends_levels: gives_floats
                && description.mipmapFilterMode == CUfilter_mode::CU_TR_FILTER_MODE_LINEAR,
            scales,
            is_srgb: flags & CU_TRSF_SRGB != 0,
            level_bias: description.mipmapLevelBias,
            level_range: [description.minMipmapLevelClamp, description.maxMipmapLevelClamp],
            border: if is_buffer { [0.0; 4] } else { description.borderColor },
        });
        Ok(handles::insert(Arc::new(Self { resource, description, texture }), context.handle))
    }
}

impl SurfaceObject {
    pub fn create(resource: CUDA_RESOURCE_DESC) -> Result<Handle> {
        let context = Context::usable()?.into_primary_or_self();
        ensure!(
            resource.resType == Type::CU_RESOURCE_TYPE_ARRAY && resource.flags == 0,
            CUDA_ERROR_INVALID_VALUE,
            "a surface takes an array, and no flags"
        );
        // SAFETY: the caller has filled the field that the type names.
        let array = find::<Array>(unsafe { resource.res.array.hArray }.0)?;
        ensure!(
            array.description.Flags & CUDA_ARRAY3D_SURFACE_LDST != 0,
            CUDA_ERROR_INVALID_VALUE,
            "the array was not made with CUDA_ARRAY3D_SURFACE_LDST"
        );
        Ok(handles::insert(Arc::new(Self { resource, image: array.image }), context.handle))
    }
}
