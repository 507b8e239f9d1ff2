//! Arrays and mipmaps, and the formats of their elements.

use cupria_sys::driver::{CUDA_ARRAY3D_DESCRIPTOR, CUarray_format as Format};
use cupria_sys::runtime::{
    cudaArray_t, cudaChannelFormatDesc, cudaChannelFormatKind as Kind, cudaExtent, cudaMipmappedArray_t,
};

use super::call::{forwarded, functions, refuse};
use crate::driver::api;
use crate::driver::call::{In, Out, Result, checked, fail};
use crate::driver::handles;
use crate::driver::memory::array::{Array, Mipmap};

/// Each format, with the kind and the bits of its channels.
const FORMATS: [(Format, Kind, i32); 8] = [
    (Format::CU_AD_FORMAT_UNSIGNED_INT8, Kind::cudaChannelFormatKindUnsigned, 8),
    (Format::CU_AD_FORMAT_UNSIGNED_INT16, Kind::cudaChannelFormatKindUnsigned, 16),
    (Format::CU_AD_FORMAT_UNSIGNED_INT32, Kind::cudaChannelFormatKindUnsigned, 32),
    (Format::CU_AD_FORMAT_SIGNED_INT8, Kind::cudaChannelFormatKindSigned, 8),
    (Format::CU_AD_FORMAT_SIGNED_INT16, Kind::cudaChannelFormatKindSigned, 16),
    (Format::CU_AD_FORMAT_SIGNED_INT32, Kind::cudaChannelFormatKindSigned, 32),
    (Format::CU_AD_FORMAT_HALF, Kind::cudaChannelFormatKindFloat, 16),
    (Format::CU_AD_FORMAT_FLOAT, Kind::cudaChannelFormatKindFloat, 32),
];

pub fn format_from_driver(format: Format, channels: u32) -> cudaChannelFormatDesc {
    let found = FORMATS.into_iter().find(|(known, ..)| *known == format);
    let (_, f, bits) = found.unwrap_or((format, Kind::cudaChannelFormatKindNone, 0));
    let [x, y, z, w] = [0, 1, 2, 3].map(|channel| if channel < channels { bits } else { 0 });
    cudaChannelFormatDesc { x, y, z, w, f }
}

/// The format, and the number of channels.
pub fn format_to_driver(given: &cudaChannelFormatDesc) -> Result<(Format, u32)> {
    let fields = |it: &cudaChannelFormatDesc| (it.x, it.y, it.z, it.w, it.f);
    let mut all = FORMATS.into_iter().flat_map(|(format, ..)| [1, 2, 4].map(|channels| (format, channels)));
    all.find(|&(format, channels)| fields(&format_from_driver(format, channels)) == fields(given)).ok_or_else(
        || match given.f.name().filter(|_| given.f.0 > Kind::cudaChannelFormatKindNone.0) {
            Some(kind) => fail!(CUDA_ERROR_NOT_SUPPORTED, "the CPU device does not support {kind}"),
            None => refuse!(
                cudaErrorInvalidChannelDescriptor,
                "an element has 1, 2 or 4 equal channels of 8, 16 or 32 bits"
            ),
        },
    )
}

pub fn element_size(array: cudaArray_t) -> Result<usize> {
    Ok(handles::get::<Array>(array.0)?.image.texel.size())
}

pub fn row_size(array: cudaArray_t) -> Result<usize> {
    Ok(handles::get::<Array>(array.0)?.description.Width * element_size(array)?)
}

fn describe(
    format: &cudaChannelFormatDesc,
    extent: cudaExtent,
    flags: u32,
) -> Result<CUDA_ARRAY3D_DESCRIPTOR> {
    let (format, channels) = format_to_driver(format)?;
    Ok(CUDA_ARRAY3D_DESCRIPTOR {
        Width: extent.width,
        Height: extent.height,
        Depth: extent.depth,
        Format: format,
        NumChannels: channels,
        Flags: flags,
    })
}

forwarded! {
    Context cudaGetMipmappedArrayLevel(array, mipmap, level) => texture::cuMipmappedArrayGetLevel(array, mipmap, level);
}

functions! {
    FUNCTIONS: declared;

    Context fn cudaMallocArray(array: Out<cudaArray_t>, format: In<cudaChannelFormatDesc>, width: usize, height: usize, flags: u32) {
        array.make(|| Array::create(describe(format.get()?, cudaExtent { width, height, depth: 0 }, flags)?).map(cudaArray_t))
    }

    Context fn cudaMalloc3DArray(array: Out<cudaArray_t>, format: In<cudaChannelFormatDesc>, extent: cudaExtent, flags: u32) {
        array.make(|| Array::create(describe(format.get()?, extent, flags)?).map(cudaArray_t))
    }

    Context fn cudaMallocMipmappedArray(
        mipmap: Out<cudaMipmappedArray_t>, format: In<cudaChannelFormatDesc>, extent: cudaExtent, levels: u32, flags: u32,
    ) {
        mipmap.make(|| Mipmap::create(describe(format.get()?, extent, flags)?, levels).map(cudaMipmappedArray_t))
    }

    Release fn cudaFreeArray(array: cudaArray_t) {
        if array.is_null() { Ok(()) } else { Array::destroy(array.0) }
    }

    Release fn cudaFreeMipmappedArray(mipmap: cudaMipmappedArray_t) {
        if mipmap.is_null() { Ok(()) } else { Mipmap::destroy(mipmap.0) }
    }

    Context fn cudaArrayGetInfo(format: Out<cudaChannelFormatDesc>, extent: Out<cudaExtent>, flags: Out<u32>, array: cudaArray_t) {
        let raw = handles::get::<Array>(array.0)?.description;
        format.set_if_wanted(format_from_driver(raw.Format, raw.NumChannels));
        extent.set_if_wanted(cudaExtent { width: raw.Width, height: raw.Height, depth: raw.Depth });
        flags.set_if_wanted(raw.Flags);
        Ok(())
    }

    Context fn cudaGetChannelDesc(format: Out<cudaChannelFormatDesc>, array: cudaArray_t) {
        let raw = handles::get::<Array>(array.0)?.description;
        format.set(format_from_driver(raw.Format, raw.NumChannels))
    }

    Driver fn cudaDeviceGetTexture1DLinearMaxWidth(width: *mut usize, format: In<cudaChannelFormatDesc>, device: i32) {
        let (format, channels) = format_to_driver(format.get()?)?;
        // SAFETY: both functions require the same of the result's place.
        checked(unsafe { api::texture::cuDeviceGetTexture1DLinearMaxWidth(width, format, channels, device) })
    }
}

extern "C" fn cudaCreateChannelDesc(x: i32, y: i32, z: i32, w: i32, f: Kind) -> cudaChannelFormatDesc {
    cudaChannelFormatDesc { x, y, z, w, f }
}

pub const PLAIN: &[super::call::Function] = &[super::call::Function::alone(
    "cudaCreateChannelDesc",
    cudaCreateChannelDesc as cupria_sys::runtime::pfn::cudaCreateChannelDesc as _,
)];
