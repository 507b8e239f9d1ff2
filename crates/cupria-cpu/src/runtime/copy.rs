//! Copies and fills. Every copy becomes the driver's description of a box.

use std::ffi::c_void;

use cupria_sys::driver::{CUDA_MEMCPY3D, CUarray, CUmemorytype, CUstream};
use cupria_sys::runtime::{
    cudaArray_t, cudaExtent, cudaMemcpy3DParms, cudaMemcpy3DPeerParms, cudaMemcpyKind as Kind,
    cudaPitchedPtr, cudaPos,
};

use super::call::{forwarded, functions, refuse};
use super::device::primary_handle;
use super::{array, registry};
use crate::driver::api::copy::among_peers;
use crate::driver::api::copy_rows;
use crate::driver::api::fill::fill;
use crate::driver::call::{In, Result, ensure};
use crate::driver::device::context::{DEFAULT_STREAM, Stream};
use crate::driver::memory::location::ordinal;

/// One side of a copy.
#[derive(Clone, Copy)]
pub enum Side {
    /// The address, the pitch, and the rows in a layer.
    Linear(u64, usize, usize),
    /// A variable's address, which is on the device.
    Symbol(u64),
    Array(cudaArray_t),
}

/// A side, and the byte, row and layer in it at which the copy starts.
type Place = (Side, [usize; 3]);

pub fn rows<T>(address: *const T, pitch: usize) -> Place {
    (Side::Linear(address as u64, pitch, 0), [0; 3])
}

fn in_array(array: cudaArray_t, byte: usize, row: usize) -> Place {
    (Side::Array(array), [byte, row, 0])
}

pub fn in_symbol(symbol: *const c_void, offset: usize, count: usize) -> Result<Place> {
    if count == 0 {
        return Ok((Side::Symbol(0), [0; 3]));
    }
    let (address, size) = registry::variable(symbol)?;
    ensure!(
        offset.checked_add(count).is_some_and(|end| end <= size),
        CUDA_ERROR_INVALID_VALUE,
        "{count} bytes at offset {offset} do not fit in a variable of {size} bytes"
    );
    Ok((Side::Symbol(address + offset as u64), [0; 3]))
}

/// The type, address, array, pitch and height of a side. `claimed` is where the copy's kind says that it is.
fn describe(
    side: Side,
    claimed: CUmemorytype,
    [width, height, depth]: [usize; 3],
) -> Result<(CUmemorytype, u64, CUarray, usize, usize)> {
    if claimed == CUmemorytype::CU_MEMORYTYPE_HOST && !matches!(side, Side::Linear(..)) {
        return Err(refuse!(
            cudaErrorInvalidMemcpyDirection,
            "the copy's kind puts an array or a symbol on the host"
        ));
    }
    Ok(match side {
        Side::Linear(_, pitch, _) if pitch < width && (height > 1 || depth > 1) => {
            return Err(refuse!(
                cudaErrorInvalidPitchValue,
                "a row of {width} bytes does not fit in a pitch of {pitch}"
            ));
        }
        Side::Linear(address, pitch, rows) => (claimed, address, CUarray::default(), pitch, rows),
        Side::Symbol(address) => (CUmemorytype::CU_MEMORYTYPE_DEVICE, address, CUarray::default(), width, 0),
        Side::Array(array) => (CUmemorytype::CU_MEMORYTYPE_ARRAY, 0, CUarray(array.0), 0, 0),
    })
}

/// The extent is in bytes, rows and layers.
pub fn to_driver(to: Place, from: Place, extent: [usize; 3], kind: Kind) -> Result<CUDA_MEMCPY3D> {
    use CUmemorytype as Type;
    if extent.contains(&0) {
        return Ok(CUDA_MEMCPY3D::default());
    }
    let (from_type, to_type) = match kind {
        Kind::cudaMemcpyHostToHost => (Type::CU_MEMORYTYPE_HOST, Type::CU_MEMORYTYPE_HOST),
        Kind::cudaMemcpyHostToDevice => (Type::CU_MEMORYTYPE_HOST, Type::CU_MEMORYTYPE_DEVICE),
        Kind::cudaMemcpyDeviceToHost => (Type::CU_MEMORYTYPE_DEVICE, Type::CU_MEMORYTYPE_HOST),
        Kind::cudaMemcpyDeviceToDevice => (Type::CU_MEMORYTYPE_DEVICE, Type::CU_MEMORYTYPE_DEVICE),
        Kind::cudaMemcpyDefault => (Type::CU_MEMORYTYPE_UNIFIED, Type::CU_MEMORYTYPE_UNIFIED),
        _ => return Err(refuse!(cudaErrorInvalidMemcpyDirection, "{kind:?} is not a kind of copy")),
    };
    let mut raw = CUDA_MEMCPY3D::default();
    [raw.WidthInBytes, raw.Height, raw.Depth] = extent;
    [raw.dstXInBytes, raw.dstY, raw.dstZ] = to.1;
    [raw.srcXInBytes, raw.srcY, raw.srcZ] = from.1;
    (raw.dstMemoryType, raw.dstDevice, raw.dstArray, raw.dstPitch, raw.dstHeight) =
        describe(to.0, to_type, extent)?;
    (raw.srcMemoryType, raw.srcDevice, raw.srcArray, raw.srcPitch, raw.srcHeight) =
        describe(from.0, from_type, extent)?;
    (raw.dstHost, raw.srcHost) = (raw.dstDevice as _, raw.srcDevice as _);
    Ok(raw)
}

/// Where an array takes part, its position and the copy's width count elements.
pub fn box_to_driver(copy: &cudaMemcpy3DParms) -> Result<CUDA_MEMCPY3D> {
    let locate = |array: cudaArray_t, rows: cudaPitchedPtr, at: cudaPos| {
        ensure!(
            array.is_null() != rows.ptr.is_null(),
            CUDA_ERROR_INVALID_VALUE,
            "each side needs either an array or a pointer"
        );
        let element = (!array.is_null()).then(|| array::element_size(array)).transpose()?;
        let side =
            element.map_or(Side::Linear(rows.ptr as u64, rows.pitch, rows.ysize), |_| Side::Array(array));
        Ok(((side, [at.x.saturating_mul(element.unwrap_or(1)), at.y, at.z]), element))
    };
    let (to, to_element) = locate(copy.dstArray, copy.dstPtr, copy.dstPos)?;
    let (from, from_element) = locate(copy.srcArray, copy.srcPtr, copy.srcPos)?;
    let are_alike = to_element.zip(from_element).is_none_or(|(to, from)| to == from);
    ensure!(are_alike, CUDA_ERROR_INVALID_VALUE, "the arrays' elements differ in size");
    let cudaExtent { width, height, depth } = copy.extent;
    to_driver(
        to,
        from,
        [width.saturating_mul(to_element.or(from_element).unwrap_or(1)), height, depth],
        copy.kind,
    )
}

pub fn box_from_driver(raw: &CUDA_MEMCPY3D) -> Result<cudaMemcpy3DParms> {
    let to_array = cudaArray_t(raw.dstArray.0);
    let from_array = cudaArray_t(raw.srcArray.0);
    let element_of = |array: cudaArray_t| if array.is_null() { Ok(1) } else { array::element_size(array) };
    let to_element = element_of(to_array)?;
    let from_element = element_of(from_array)?;
    let linear = |address: u64, pitch, ysize| cudaPitchedPtr {
        ptr: address as _,
        pitch,
        xsize: raw.WidthInBytes,
        ysize,
    };
    Ok(cudaMemcpy3DParms {
        dstArray: to_array,
        dstPos: cudaPos { x: raw.dstXInBytes / to_element, y: raw.dstY, z: raw.dstZ },
        dstPtr: linear(raw.dstDevice, raw.dstPitch, raw.dstHeight),
        srcArray: from_array,
        srcPos: cudaPos { x: raw.srcXInBytes / from_element, y: raw.srcY, z: raw.srcZ },
        srcPtr: linear(raw.srcDevice, raw.srcPitch, raw.srcHeight),
        extent: cudaExtent {
            width: raw.WidthInBytes / to_element.max(from_element),
            height: raw.Height,
            depth: raw.Depth,
        },
        kind: match [raw.srcMemoryType, raw.dstMemoryType]
            .map(|kind| kind == CUmemorytype::CU_MEMORYTYPE_HOST)
        {
            _ if [raw.srcMemoryType, raw.dstMemoryType].contains(&CUmemorytype::CU_MEMORYTYPE_UNIFIED) => {
                Kind::cudaMemcpyDefault
            }
            [true, true] => Kind::cudaMemcpyHostToHost,
            [true, false] => Kind::cudaMemcpyHostToDevice,
            [false, true] => Kind::cudaMemcpyDeviceToHost,
            [false, false] => Kind::cudaMemcpyDeviceToDevice,
        },
    })
}

/// With no stream, it is the synchronous form.
fn copy(to: Place, from: Place, [width, height]: [usize; 2], kind: Kind, stream: Option<CUstream>) -> Result {
    let raw = to_driver(to, from, [width, height, 1], kind)?;
    for (side, _) in [to, from] {
        let is_narrow = matches!(side, Side::Linear(_, pitch, _) if pitch < raw.WidthInBytes);
        ensure!(!is_narrow, CUDA_ERROR_INVALID_VALUE, "a row of {width} bytes does not fit in its pitch");
    }
    copy_rows::copy(&raw, stream)
}

/// The oldest calls take an array for one run of bytes, which goes on from each row's end to the next row.
fn copy_run(
    mut to: Place,
    mut from: Place,
    mut count: usize,
    kind: Kind,
    stream: Option<CUstream>,
) -> Result {
    let row_size = |(side, _): Place| {
        if let Side::Array(array) = side { array::row_size(array) } else { Ok(usize::MAX) }
    };
    let to_row = row_size(to)?;
    let from_row = row_size(from)?;
    let advance = |[byte, row, _]: &mut [usize; 3], by: usize, row_size: usize| {
        (*byte, *row) = if *byte + by == row_size { (0, row.saturating_add(1)) } else { (*byte + by, *row) };
    };
    while count > 0 {
        let width = count.min(to_row.saturating_sub(to.1[0])).min(from_row.saturating_sub(from.1[0]));
        ensure!(width > 0, CUDA_ERROR_INVALID_VALUE, "the offset is past the end of the array's row");
        copy(to, from, [width, 1], kind, stream)?;
        advance(&mut to.1, width, to_row);
        advance(&mut from.1, width, from_row);
        count -= width;
    }
    Ok(())
}

fn copy_among_peers(devices: [i32; 2], raw: &CUDA_MEMCPY3D, stream: Option<CUstream>) -> Result {
    devices.into_iter().try_for_each(|device| ordinal(device).map(drop))?;
    let copy = || copy_rows::copy(raw, stream);
    if stream.is_some() {
        copy()
    } else {
        among_peers([primary_handle(devices[0])?, primary_handle(devices[1])?], copy)
    }
}

fn copy_box_among_peers(given: &cudaMemcpy3DPeerParms, stream: Option<CUstream>) -> Result {
    let &cudaMemcpy3DPeerParms {
        srcArray,
        srcPos,
        srcPtr,
        srcDevice,
        dstArray,
        dstPos,
        dstPtr,
        dstDevice,
        extent,
    } = given;
    let kind = Kind::cudaMemcpyDeviceToDevice;
    let raw = box_to_driver(&cudaMemcpy3DParms {
        srcArray,
        srcPos,
        srcPtr,
        dstArray,
        dstPos,
        dstPtr,
        extent,
        kind,
    })?;
    copy_among_peers([dstDevice, srcDevice], &raw, stream)
}

fn fill_box(rows: cudaPitchedPtr, value: i32, extent: cudaExtent, stream: Option<CUstream>) -> Result {
    Stream::usable(stream.unwrap_or(DEFAULT_STREAM))?;
    let cudaExtent { width, height, depth } = extent;
    ensure!(
        depth <= 1 || height <= rows.ysize,
        CUDA_ERROR_INVALID_VALUE,
        "{height} rows do not fit in a layer of {}",
        rows.ysize
    );
    (0..depth).take_while(|_| width > 0 && height > 0).try_for_each(|layer| {
        let offset = layer.saturating_mul(rows.ysize).saturating_mul(rows.pitch) as u64;
        fill((rows.ptr as u64).saturating_add(offset), value as u8, [width, height, rows.pitch], stream)
    })
}

forwarded! {
    Context cudaMemcpyBatchAsync(to, from, sizes, count, attributes, firsts, attribute_count, stream) =>
        copy::cuMemcpyBatchAsync(to, from, sizes, count, attributes, firsts, attribute_count, stream);
    Context cudaMemcpyWithAttributesAsync(to, from, size, attributes, stream) =>
        copy::cuMemcpyWithAttributesAsync(to, from, size, attributes, stream);
}

functions! {
    FUNCTIONS: declared;

    Context fn cudaMemcpy(to: *mut c_void, from: *const c_void, size: usize, kind: Kind) {
        copy(rows(to, size), rows(from, size), [size, 1], kind, None)
    }

    Context fn cudaMemcpyAsync(to: *mut c_void, from: *const c_void, size: usize, kind: Kind, stream: CUstream) {
        copy(rows(to, size), rows(from, size), [size, 1], kind, Some(stream))
    }

    Context fn cudaMemcpyToSymbol(symbol: *const c_void, from: *const c_void, size: usize, offset: usize, kind: Kind) {
        copy(in_symbol(symbol, offset, size)?, rows(from, size), [size, 1], kind, None)
    }

    Context fn cudaMemcpyToSymbolAsync(symbol: *const c_void, from: *const c_void, size: usize, offset: usize, kind: Kind, stream: CUstream) {
        copy(in_symbol(symbol, offset, size)?, rows(from, size), [size, 1], kind, Some(stream))
    }

    Context fn cudaMemcpyFromSymbol(to: *mut c_void, symbol: *const c_void, size: usize, offset: usize, kind: Kind) {
        copy(rows(to, size), in_symbol(symbol, offset, size)?, [size, 1], kind, None)
    }

    Context fn cudaMemcpyFromSymbolAsync(to: *mut c_void, symbol: *const c_void, size: usize, offset: usize, kind: Kind, stream: CUstream) {
        copy(rows(to, size), in_symbol(symbol, offset, size)?, [size, 1], kind, Some(stream))
    }

    Context fn cudaMemcpy2D(to: *mut c_void, to_pitch: usize, from: *const c_void, from_pitch: usize, width: usize, height: usize, kind: Kind) {
        copy(rows(to, to_pitch), rows(from, from_pitch), [width, height], kind, None)
    }

    Context fn cudaMemcpy2DAsync(
        to: *mut c_void, to_pitch: usize, from: *const c_void, from_pitch: usize, width: usize, height: usize, kind: Kind, stream: CUstream,
    ) {
        copy(rows(to, to_pitch), rows(from, from_pitch), [width, height], kind, Some(stream))
    }

    Context fn cudaMemcpy2DToArray(to: cudaArray_t, x: usize, y: usize, from: *const c_void, pitch: usize, width: usize, height: usize, kind: Kind) {
        copy(in_array(to, x, y), rows(from, pitch), [width, height], kind, None)
    }

    Context fn cudaMemcpy2DToArrayAsync(
        to: cudaArray_t, x: usize, y: usize, from: *const c_void, pitch: usize, width: usize, height: usize, kind: Kind, stream: CUstream,
    ) {
        copy(in_array(to, x, y), rows(from, pitch), [width, height], kind, Some(stream))
    }

    Context fn cudaMemcpy2DFromArray(to: *mut c_void, pitch: usize, from: cudaArray_t, x: usize, y: usize, width: usize, height: usize, kind: Kind) {
        copy(rows(to, pitch), in_array(from, x, y), [width, height], kind, None)
    }

    Context fn cudaMemcpy2DFromArrayAsync(
        to: *mut c_void, pitch: usize, from: cudaArray_t, x: usize, y: usize, width: usize, height: usize, kind: Kind, stream: CUstream,
    ) {
        copy(rows(to, pitch), in_array(from, x, y), [width, height], kind, Some(stream))
    }

    Context fn cudaMemcpy2DArrayToArray(
        to: cudaArray_t, to_x: usize, to_y: usize, from: cudaArray_t, from_x: usize, from_y: usize, width: usize, height: usize, kind: Kind,
    ) {
        copy(in_array(to, to_x, to_y), in_array(from, from_x, from_y), [width, height], kind, None)
    }

    Context fn cudaMemcpyToArray(to: cudaArray_t, x: usize, y: usize, from: *const c_void, size: usize, kind: Kind) {
        copy_run(in_array(to, x, y), rows(from, size), size, kind, None)
    }

    Context fn cudaMemcpyToArrayAsync(to: cudaArray_t, x: usize, y: usize, from: *const c_void, size: usize, kind: Kind, stream: CUstream) {
        copy_run(in_array(to, x, y), rows(from, size), size, kind, Some(stream))
    }

    Context fn cudaMemcpyFromArray(to: *mut c_void, from: cudaArray_t, x: usize, y: usize, size: usize, kind: Kind) {
        copy_run(rows(to, size), in_array(from, x, y), size, kind, None)
    }

    Context fn cudaMemcpyFromArrayAsync(to: *mut c_void, from: cudaArray_t, x: usize, y: usize, size: usize, kind: Kind, stream: CUstream) {
        copy_run(rows(to, size), in_array(from, x, y), size, kind, Some(stream))
    }

    Context fn cudaMemcpyArrayToArray(to: cudaArray_t, to_x: usize, to_y: usize, from: cudaArray_t, from_x: usize, from_y: usize, size: usize, kind: Kind) {
        copy_run(in_array(to, to_x, to_y), in_array(from, from_x, from_y), size, kind, None)
    }

    Context fn cudaMemcpy3D(given: In<cudaMemcpy3DParms>) {
        copy_rows::copy(&box_to_driver(given.get()?)?, None)
    }

    Context fn cudaMemcpy3DAsync(given: In<cudaMemcpy3DParms>, stream: CUstream) {
        copy_rows::copy(&box_to_driver(given.get()?)?, Some(stream))
    }

    Context fn cudaMemcpyPeer(to: *mut c_void, there: i32, from: *const c_void, here: i32, size: usize) {
        let raw = to_driver(rows(to, size), rows(from, size), [size, 1, 1], Kind::cudaMemcpyDeviceToDevice)?;
        copy_among_peers([there, here], &raw, None)
    }

    Context fn cudaMemcpyPeerAsync(to: *mut c_void, there: i32, from: *const c_void, here: i32, size: usize, stream: CUstream) {
        let raw = to_driver(rows(to, size), rows(from, size), [size, 1, 1], Kind::cudaMemcpyDeviceToDevice)?;
        copy_among_peers([there, here], &raw, Some(stream))
    }

    Context fn cudaMemcpy3DPeer(given: In<cudaMemcpy3DPeerParms>) {
        copy_box_among_peers(given.get()?, None)
    }

    Context fn cudaMemcpy3DPeerAsync(given: In<cudaMemcpy3DPeerParms>, stream: CUstream) {
        copy_box_among_peers(given.get()?, Some(stream))
    }

    Context fn cudaMemset(to: *mut c_void, value: i32, size: usize) {
        fill(to as u64, value as u8, [size, 1, 0], None)
    }

    Context fn cudaMemsetAsync(to: *mut c_void, value: i32, size: usize, stream: CUstream) {
        fill(to as u64, value as u8, [size, 1, 0], Some(stream))
    }

    Context fn cudaMemset2D(to: *mut c_void, pitch: usize, value: i32, width: usize, height: usize) {
        fill(to as u64, value as u8, [width, height, pitch], None)
    }

    Context fn cudaMemset2DAsync(to: *mut c_void, pitch: usize, value: i32, width: usize, height: usize, stream: CUstream) {
        fill(to as u64, value as u8, [width, height, pitch], Some(stream))
    }

    Context fn cudaMemset3D(rows: cudaPitchedPtr, value: i32, extent: cudaExtent) {
        fill_box(rows, value, extent, None)
    }

    Context fn cudaMemset3DAsync(rows: cudaPitchedPtr, value: i32, extent: cudaExtent, stream: CUstream) {
        fill_box(rows, value, extent, Some(stream))
    }
}
