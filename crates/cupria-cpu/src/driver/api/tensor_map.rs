//! Tensor maps for tiled copies.

use std::ffi::c_void;

use cupria_sys::driver::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion,
    CUtensorMapSwizzle,
};

use crate::driver::call::{self, Out, Result, ensure, entry_points, fail};
use crate::driver::device::context::Context;
use crate::tensor_map::{MAX_AXES, TensorMap};

/// For each of the driver's numbers for a type, PTX's.
const TYPE_NUMBERS: [u8; 13] = [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12];

fn encode(map: &TensorMap) -> Result<CUtensorMap> {
    Context::current()?;
    map.check().map_err(|rule| fail!(CUDA_ERROR_INVALID_VALUE, "{rule}"))?;
    Ok(CUtensorMap { opaque: bytemuck::cast(map.to_bytes()) })
}

entry_points! {
    Work fn cuTensorMapEncodeTiled(
        encoded: Out<CUtensorMap>, ty: CUtensorMapDataType, rank: u32, address: *mut c_void,
        extents: *const u64, strides: *const u64, box_extents: *const u32, steps: *const u32,
        interleave: CUtensorMapInterleave, swizzle: CUtensorMapSwizzle, promotion: CUtensorMapL2promotion,
        fill: CUtensorMapFloatOOBfill,
    ) {
        let axes = rank as usize;
        ensure!((1..=MAX_AXES).contains(&axes), CUDA_ERROR_INVALID_VALUE, "a tensor has from 1 to 5 axes, not {axes}");
        ensure!(promotion.0 < 4 && fill.0 < 2, CUDA_ERROR_INVALID_VALUE, "there is no such promotion or fill");
        let mut map = TensorMap {
            address: address as u64,
            axes,
            type_number: TYPE_NUMBERS.get(ty.0 as usize).copied().unwrap_or(u8::MAX),
            interleave: interleave.0.try_into().unwrap_or(u8::MAX),
            swizzle: swizzle.0.try_into().unwrap_or(u8::MAX),
            fills_with_nan: fill.0 == 1,
            ..TensorMap::default()
        };
        // SAFETY: the caller gives an entry for each axis, but no stride for the first.
        unsafe {
            map.extents[..axes].copy_from_slice(call::array(extents, axes)?);
            map.strides[..axes - 1].copy_from_slice(call::array(strides, axes - 1)?);
            map.box_extents[..axes].copy_from_slice(call::array(box_extents, axes)?);
            map.steps[..axes].copy_from_slice(call::array(steps, axes)?);
        }
        encoded.set(encode(&map)?)
    }

    Work fn cuTensorMapReplaceAddress(encoded: *mut CUtensorMap, address: *mut c_void) {
        // SAFETY: the caller gives a map, which `read` refuses if it is null.
        unsafe {
            let map = TensorMap::from_bytes(&bytemuck::cast(call::read(encoded)?.opaque));
            encoded.write(encode(&TensorMap { address: address as u64, ..map })?);
        }
        Ok(())
    }
}
