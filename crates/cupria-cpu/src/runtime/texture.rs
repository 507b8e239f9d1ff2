//! Texture and surface objects.

use cupria_sys::driver::{
    CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION, CU_TRSF_NORMALIZED_COORDINATES, CU_TRSF_READ_AS_INTEGER,
    CU_TRSF_SEAMLESS_CUBEMAP, CU_TRSF_SRGB, CUDA_RESOURCE_DESC, CUDA_TEXTURE_DESC, CUaddress_mode,
    CUfilter_mode, CUresourcetype,
};
use cupria_sys::runtime::{
    cudaResourceDesc, cudaResourceDesc_res, cudaResourceType as Type, cudaResourceViewDesc,
    cudaTextureAddressMode, cudaTextureDesc, cudaTextureFilterMode, cudaTextureReadMode,
};

use super::array::{format_from_driver, format_to_driver};
use super::call::{functions, refuse};
use crate::driver::api::texture::{
    cuSurfObjectCreate, cuSurfObjectDestroy, cuTexObjectCreate, cuTexObjectDestroy,
};
use crate::driver::call::{In, Out, Result, checked, ensure, fail};
use crate::driver::handles::Handle;
use crate::driver::memory::texture_object::{SurfaceObject, TextureObject, find, images};
use crate::texture::{Channel, Texel};

/// # Safety
/// `given` must be null, or have the member that its type names. CUDA 12's structure ends after the largest of those.
unsafe fn resource_to_driver(given: *const cudaResourceDesc) -> Result<CUDA_RESOURCE_DESC> {
    ensure!(!given.is_null(), CUDA_ERROR_INVALID_VALUE, "the resource is null");
    // SAFETY: only the type and its member are read, and the driver's member of the same name is written.
    unsafe {
        let mut raw =
            CUDA_RESOURCE_DESC { resType: CUresourcetype((*given).resType.0), ..Default::default() };
        match (*given).resType {
            Type::cudaResourceTypeArray => raw.res.array.hArray.0 = (*given).res.array.array.0,
            Type::cudaResourceTypeMipmappedArray => {
                raw.res.mipmap.hMipmappedArray.0 = (*given).res.mipmap.mipmap.0
            }
            Type::cudaResourceTypeLinear => {
                let (given, raw) = ((*given).res.linear, &mut raw.res.linear);
                (raw.format, raw.numChannels) = format_to_driver(&given.desc)?;
                (raw.devPtr, raw.sizeInBytes) = (given.devPtr as u64, given.sizeInBytes);
            }
            Type::cudaResourceTypePitch2D => {
                let (given, raw) = ((*given).res.pitch2D, &mut raw.res.pitch2D);
                (raw.format, raw.numChannels) = format_to_driver(&given.desc)?;
                (raw.devPtr, raw.pitchInBytes) = (given.devPtr as u64, given.pitchInBytes);
                (raw.width, raw.height) = (given.width, given.height);
            }
            other => return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{other:?} is not a type of resource")),
        }
        Ok(raw)
    }
}

/// # Safety
/// `place` must be null, or have room for CUDA 12's structure.
unsafe fn write_resource(place: *mut cudaResourceDesc, raw: &CUDA_RESOURCE_DESC) -> Result {
    ensure!(!place.is_null(), CUDA_ERROR_INVALID_VALUE, "the pointer for a result is null");
    let mut members = cudaResourceDesc_res::default();
    // SAFETY: the driver has checked that `raw` has the member that its type names. The last is the largest.
    unsafe {
        match Type(raw.resType.0) {
            Type::cudaResourceTypeArray => members.array.array.0 = raw.res.array.hArray.0,
            Type::cudaResourceTypeMipmappedArray => {
                members.mipmap.mipmap.0 = raw.res.mipmap.hMipmappedArray.0
            }
            Type::cudaResourceTypeLinear => {
                let (own, raw) = (&mut members.linear, raw.res.linear);
                own.desc = format_from_driver(raw.format, raw.numChannels);
                (own.devPtr, own.sizeInBytes) = (raw.devPtr as _, raw.sizeInBytes);
            }
            _ => {
                let (own, raw) = (&mut members.pitch2D, raw.res.pitch2D);
                own.desc = format_from_driver(raw.format, raw.numChannels);
                (own.devPtr, own.pitchInBytes) = (raw.devPtr as _, raw.pitchInBytes);
                (own.width, own.height) = (raw.width, raw.height);
            }
        }
        (*place).resType = Type(raw.resType.0);
        (*place).res.pitch2D = members.pitch2D;
    }
    Ok(())
}

fn can_be_scaled(texel: Texel) -> bool {
    texel.channel != Channel::Float && texel.channel_size < 4
}

fn sampling_to_driver(given: &cudaTextureDesc, resource: &CUDA_RESOURCE_DESC) -> Result<CUDA_TEXTURE_DESC> {
    let texel = images(resource)?[0].texel;
    let scales = given.readMode == cudaTextureReadMode::cudaReadModeNormalizedFloat;
    if scales && !can_be_scaled(texel) {
        return Err(refuse!(
            cudaErrorInvalidNormSetting,
            "only integers of 8 or 16 bits can be read as normalized floats"
        ));
    }
    let blends = given.filterMode == cudaTextureFilterMode::cudaFilterModeLinear
        && resource.resType != CUresourcetype::CU_RESOURCE_TYPE_LINEAR;
    if blends && !scales && texel.channel != Channel::Float {
        return Err(refuse!(cudaErrorInvalidFilterSetting, "integers cannot be filtered linearly"));
    }
    let flags = [
        (!scales && texel.channel != Channel::Float, CU_TRSF_READ_AS_INTEGER),
        (given.normalizedCoords != 0, CU_TRSF_NORMALIZED_COORDINATES),
        (given.sRGB != 0, CU_TRSF_SRGB),
        (given.disableTrilinearOptimization != 0, CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION),
        (given.seamlessCubemap != 0, CU_TRSF_SEAMLESS_CUBEMAP),
    ];
    Ok(CUDA_TEXTURE_DESC {
        addressMode: given.addressMode.map(|mode| CUaddress_mode(mode.0)),
        filterMode: CUfilter_mode(given.filterMode.0),
        flags: flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum(),
        maxAnisotropy: given.maxAnisotropy,
        mipmapFilterMode: CUfilter_mode(given.mipmapFilterMode.0),
        mipmapLevelBias: given.mipmapLevelBias,
        minMipmapLevelClamp: given.minMipmapLevelClamp,
        maxMipmapLevelClamp: given.maxMipmapLevelClamp,
        borderColor: given.borderColor,
        ..Default::default()
    })
}

fn sampling_from_driver(object: &TextureObject) -> cudaTextureDesc {
    let raw = &object.description;
    let has = |flag: u32| i32::from(raw.flags & flag != 0);
    cudaTextureDesc {
        addressMode: raw.addressMode.map(|mode| cudaTextureAddressMode(mode.0)),
        filterMode: cudaTextureFilterMode(raw.filterMode.0),
        readMode: cudaTextureReadMode(object.texture.scales.into()),
        sRGB: has(CU_TRSF_SRGB),
        borderColor: raw.borderColor,
        normalizedCoords: has(CU_TRSF_NORMALIZED_COORDINATES),
        maxAnisotropy: raw.maxAnisotropy,
        mipmapFilterMode: cudaTextureFilterMode(raw.mipmapFilterMode.0),
        mipmapLevelBias: raw.mipmapLevelBias,
        minMipmapLevelClamp: raw.minMipmapLevelClamp,
        maxMipmapLevelClamp: raw.maxMipmapLevelClamp,
        disableTrilinearOptimization: has(CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION),
        seamlessCubemap: has(CU_TRSF_SEAMLESS_CUBEMAP),
    }
}

functions! {
    FUNCTIONS: declared;

    Context fn cudaCreateTextureObject(
        texture: *mut u64, resource: *const cudaResourceDesc, sampling: In<cudaTextureDesc>, view: *const cudaResourceViewDesc,
    ) {
        // SAFETY: the runtime's API requires a resource that is null or whole.
        let resource = unsafe { resource_to_driver(resource) }?;
        let sampling = sampling.get().map_err(|failure| refuse!(cudaErrorInvalidResourceHandle, "{}", failure.detail))?;
        // SAFETY: the driver requires the same of the result's place, and only asks whether there is a view.
        checked(unsafe { cuTexObjectCreate(texture, &resource, &sampling_to_driver(sampling, &resource)?, view.cast()) })
    }

    Context fn cudaCreateSurfaceObject(surface: *mut u64, resource: *const cudaResourceDesc) {
        // SAFETY: the runtime's API requires a place for the result and a resource, each null or whole.
        checked(unsafe { cuSurfObjectCreate(surface, &resource_to_driver(resource)?) })
    }

    Release fn cudaDestroyTextureObject(texture: u64) {
        // SAFETY: it takes no pointer.
        if texture == 0 { Ok(()) } else { checked(unsafe { cuTexObjectDestroy(texture) }) }
    }

    Release fn cudaDestroySurfaceObject(surface: u64) {
        // SAFETY: it takes no pointer.
        if surface == 0 { Ok(()) } else { checked(unsafe { cuSurfObjectDestroy(surface) }) }
    }

    Context fn cudaGetTextureObjectResourceDesc(resource: *mut cudaResourceDesc, texture: u64) {
        // SAFETY: the runtime's API requires a place that is null or whole.
        unsafe { write_resource(resource, &find::<TextureObject>(texture as Handle)?.resource) }
    }

    Context fn cudaGetSurfaceObjectResourceDesc(resource: *mut cudaResourceDesc, surface: u64) {
        // SAFETY: the runtime's API requires a place that is null or whole.
        unsafe { write_resource(resource, &find::<SurfaceObject>(surface as Handle)?.resource) }
    }

    Context fn cudaGetTextureObjectTextureDesc(sampling: Out<cudaTextureDesc>, texture: u64) {
        sampling.set(sampling_from_driver(&*find(texture as Handle)?))
    }
}
