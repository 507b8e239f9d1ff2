//! Arrays, mipmaps, textures and surfaces.

use cupria_sys::driver::{
    CUDA_ARRAY_DESCRIPTOR, CUDA_ARRAY3D_DESCRIPTOR, CUDA_RESOURCE_DESC, CUDA_RESOURCE_VIEW_DESC,
    CUDA_TEXTURE_DESC, CUarray, CUarray_format, CUdevice, CUmipmappedArray,
};

use crate::driver::call::{In, Out, Result, ensure, entry_points, fail};
use crate::driver::device::attributes::LINEAR_1D_LIMIT;
use crate::driver::graph::capture;
use crate::driver::handles::{self, Handle, Object};
use crate::driver::memory::array::{self, Array, Mipmap};
use crate::driver::memory::location::ordinal;
use crate::driver::memory::texture_object::{SurfaceObject, TextureObject, find};

fn destroy<T: Object>(handle: u64) -> Result {
    capture::refuse_unless_relaxed("the destruction of a texture or a surface")?;
    find::<T>(handle as Handle)?;
    handles::remove::<T>(handle as Handle).map(drop)
}

entry_points! {
    Work fn cuArrayCreate(array: Out<CUarray>, description: In<CUDA_ARRAY_DESCRIPTOR>) {
        let &CUDA_ARRAY_DESCRIPTOR { Width, Height, Format, NumChannels } = description.get()?;
        array.make(|| Array::create(CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Format, NumChannels, Depth: 0, Flags: 0 }).map(CUarray))
    }

    Work fn cuArray3DCreate(array: Out<CUarray>, description: In<CUDA_ARRAY3D_DESCRIPTOR>) {
        array.make(|| Array::create(*description.get()?).map(CUarray))
    }

    Work fn cuArrayGetDescriptor(description: Out<CUDA_ARRAY_DESCRIPTOR>, array: CUarray) {
        let CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Depth, Format, NumChannels, .. } = handles::get::<Array>(array.0)?.description;
        ensure!(Depth == 0, CUDA_ERROR_INVALID_VALUE, "an array of three axes needs cuArray3DGetDescriptor");
        description.set(CUDA_ARRAY_DESCRIPTOR { Width, Height, Format, NumChannels })
    }

    Work fn cuArray3DGetDescriptor(description: Out<CUDA_ARRAY3D_DESCRIPTOR>, array: CUarray) {
        description.set(handles::get::<Array>(array.0)?.description)
    }

    Undo fn cuArrayDestroy(array: CUarray) {
        Array::destroy(array.0)
    }

    Work fn cuMipmappedArrayCreate(mipmap: Out<CUmipmappedArray>, description: In<CUDA_ARRAY3D_DESCRIPTOR>, levels: u32) {
        mipmap.make(|| Mipmap::create(*description.get()?, levels).map(CUmipmappedArray))
    }

    Work fn cuMipmappedArrayGetLevel(array: Out<CUarray>, mipmap: CUmipmappedArray, level: u32) {
        let mipmap = handles::get::<Mipmap>(mipmap.0)?;
        let (handle, _) = mipmap.levels.get(level as usize).ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the mipmap has no level {level}"))?;
        array.set(CUarray(*handle as Handle))
    }

    Undo fn cuMipmappedArrayDestroy(mipmap: CUmipmappedArray) {
        Mipmap::destroy(mipmap.0)
    }

    Work fn cuDeviceGetTexture1DLinearMaxWidth(width: Out<usize>, format: CUarray_format, channels: u32, device: CUdevice) {
        ordinal(device).and(array::texel(format, channels))?;
        width.set(LINEAR_1D_LIMIT as usize)
    }

    Work fn cuTexObjectCreate(
        texture: Out<u64>, resource: In<CUDA_RESOURCE_DESC>, description: In<CUDA_TEXTURE_DESC>, view: *const CUDA_RESOURCE_VIEW_DESC,
    ) {
        ensure!(view.is_null(), CUDA_ERROR_NOT_SUPPORTED, "the CPU device has no views of a texture's resource");
        capture::refuse_unless_relaxed("the creation of a texture")?;
        texture.make(|| Ok(TextureObject::create(*resource.get()?, *description.get()?)? as u64))
    }

    Work fn cuTexObjectGetResourceDesc(resource: Out<CUDA_RESOURCE_DESC>, texture: u64) {
        resource.set(find::<TextureObject>(texture as Handle)?.resource)
    }

    Work fn cuTexObjectGetTextureDesc(description: Out<CUDA_TEXTURE_DESC>, texture: u64) {
        description.set(find::<TextureObject>(texture as Handle)?.description)
    }

    Undo fn cuTexObjectDestroy(texture: u64) {
        destroy::<TextureObject>(texture)
    }

    Work fn cuSurfObjectCreate(surface: Out<u64>, resource: In<CUDA_RESOURCE_DESC>) {
        surface.make(|| Ok(SurfaceObject::create(*resource.get()?)? as u64))
    }

    Work fn cuSurfObjectGetResourceDesc(resource: Out<CUDA_RESOURCE_DESC>, surface: u64) {
        resource.set(find::<SurfaceObject>(surface as Handle)?.resource)
    }

    Undo fn cuSurfObjectDestroy(surface: u64) {
        destroy::<SurfaceObject>(surface)
    }
}
