//! Copies of rectangles and boxes, in linear memory and in arrays.

use std::ffi::c_void;

use cupria_sys::driver::{CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER, CUarray, CUmemorytype, CUstream};

use super::copy::{among_peers, enqueue, finish_unless_on_device};
use crate::driver::call::{In, Result, ensure, entry_points, fail};
use crate::driver::device::context::{DEFAULT_STREAM, Stream};
use crate::driver::handles;
use crate::driver::memory::allocation::Kind;
use crate::driver::memory::array::Array;
use crate::driver::work::transfer::{Extent, Side, Transfer};

/// The first byte and the strides of one side, which starts at `[x, y, z]` in layers of `height` rows.
fn locate(
    (kind, host, device, array): (CUmemorytype, u64, u64, CUarray),
    [x, y, z]: [usize; 3],
    [pitch, height]: [usize; 2],
    extent: Extent,
) -> Result<(u64, [usize; 2])> {
    let base = match kind {
        CUmemorytype::CU_MEMORYTYPE_HOST => host,
        CUmemorytype::CU_MEMORYTYPE_DEVICE | CUmemorytype::CU_MEMORYTYPE_UNIFIED => device,
        CUmemorytype::CU_MEMORYTYPE_ARRAY => {
            return handles::get::<Array>(array.0)?.locate([x, y, z], extent);
        }
        _ => return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{kind:?} is not a type of memory")),
    };
    let has_layers = extent.depth > 1 || z > 0;
    let has_rows = has_layers || extent.height > 1 || y > 0;
    ensure!(
        !has_rows || x.saturating_add(extent.width) <= pitch,
        CUDA_ERROR_INVALID_VALUE,
        "{} bytes from byte {x} do not fit in a pitch of {pitch}",
        extent.width
    );
    ensure!(
        !has_layers || y.saturating_add(extent.height) <= height,
        CUDA_ERROR_INVALID_VALUE,
        "{} rows from row {y} do not fit in a layer of {height}",
        extent.height
    );
    let offset = z.saturating_mul(height).saturating_add(y).saturating_mul(pitch).saturating_add(x);
    Ok((base.saturating_add(offset as u64), [pitch, pitch.saturating_mul(height)]))
}

/// `None` if there is nothing to copy.
pub fn transfer(raw: &CUDA_MEMCPY3D) -> Result<Option<Transfer>> {
    let extent = Extent { width: raw.WidthInBytes, height: raw.Height, depth: raw.Depth };
    if extent.bytes() == 0 {
        return Ok(None);
    }
    let to = (raw.dstMemoryType, raw.dstHost as u64, raw.dstDevice, raw.dstArray);
    let to = locate(to, [raw.dstXInBytes, raw.dstY, raw.dstZ], [raw.dstPitch, raw.dstHeight], extent)?;
    let from = (raw.srcMemoryType, raw.srcHost as u64, raw.srcDevice, raw.srcArray);
    let from = locate(from, [raw.srcXInBytes, raw.srcY, raw.srcZ], [raw.srcPitch, raw.srcHeight], extent)?;
    let mut transfer = Transfer::strided(to, from, extent)?;
    for (kind, side) in
        [(raw.dstMemoryType, &mut transfer.destination), (raw.srcMemoryType, &mut transfer.source)]
    {
        side.is_unified = kind == CUmemorytype::CU_MEMORYTYPE_UNIFIED;
        let is_mislabelled = kind == CUmemorytype::CU_MEMORYTYPE_DEVICE && side.allocation.is_none();
        ensure!(!is_mislabelled, CUDA_ERROR_INVALID_VALUE, "{:#x} is not the device's memory", side.address);
    }
    Ok(Some(transfer))
}

/// The reverse of [`transfer`], with the offsets added to the addresses.
pub fn to_raw(Transfer { destination, source, extent }: &Transfer) -> CUDA_MEMCPY3D {
    let kind = |side: &Side| match side {
        Side { is_unified: true, .. } => CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        _ if side.is_on_host() => CUmemorytype::CU_MEMORYTYPE_HOST,
        _ => CUmemorytype::CU_MEMORYTYPE_DEVICE,
    };
    let height = |side: &Side| side.strides[1].checked_div(side.strides[0]).unwrap_or(0);
    let mut raw = CUDA_MEMCPY3D {
        srcMemoryType: kind(source),
        srcHost: source.address as _,
        srcDevice: source.address,
        srcPitch: source.strides[0],
        srcHeight: height(source),
        dstMemoryType: kind(destination),
        dstHost: destination.address as _,
        dstDevice: destination.address,
        dstPitch: destination.strides[0],
        dstHeight: height(destination),
        WidthInBytes: extent.width,
        Height: extent.height,
        Depth: extent.depth,
        ..Default::default()
    };
    if let Some((array, [x, y, z])) = in_array(source) {
        (raw.srcMemoryType, raw.srcArray) = (CUmemorytype::CU_MEMORYTYPE_ARRAY, array);
        (raw.srcHost, raw.srcDevice, raw.srcXInBytes, raw.srcY, raw.srcZ) = (std::ptr::null(), 0, x, y, z);
    }
    if let Some((array, [x, y, z])) = in_array(destination) {
        (raw.dstMemoryType, raw.dstArray) = (CUmemorytype::CU_MEMORYTYPE_ARRAY, array);
        (raw.dstHost, raw.dstDevice, raw.dstXInBytes, raw.dstY, raw.dstZ) =
            (std::ptr::null_mut(), 0, x, y, z);
    }
    raw
}

/// The array that a side is in, and the byte, row and layer at which it starts.
fn in_array(side: &Side) -> Option<(CUarray, [usize; 3])> {
    let allocation = side.allocation.as_ref()?;
    let Kind::Array(handle) = allocation.kind else { return None };
    let (offset, [row, layer]) = ((side.address - allocation.region.start) as usize, side.strides);
    Some((CUarray(handle as _), [offset % row, offset % layer / row, offset / layer]))
}

/// A description of a box, with the fields that all descriptions have and these others taken from `raw`.
macro_rules! as_box {
    ($raw:ident, $($field:ident)*) => {
        as_box!(@ $raw, srcXInBytes srcY srcMemoryType srcHost srcDevice srcArray srcPitch
            dstXInBytes dstY dstMemoryType dstHost dstDevice dstArray dstPitch WidthInBytes Height $($field)*)
    };
    (@ $raw:ident, $($field:ident)*) => {
        CUDA_MEMCPY3D { $($field: $raw.$field,)* ..CUDA_MEMCPY3D { Depth: 1, ..Default::default() } }
    };
}

fn from_rectangle(raw: &CUDA_MEMCPY2D) -> CUDA_MEMCPY3D {
    as_box!(raw,)
}

fn from_peers(raw: &CUDA_MEMCPY3D_PEER) -> CUDA_MEMCPY3D {
    as_box!(raw, srcZ srcHeight dstZ dstHeight Depth)
}

pub fn copy(raw: &CUDA_MEMCPY3D, given: Option<CUstream>) -> Result {
    let stream = Stream::usable(given.unwrap_or(DEFAULT_STREAM))?;
    let Some(transfer) = transfer(raw)? else { return Ok(()) };
    let addresses = [transfer.destination.address, transfer.source.address];
    enqueue(transfer, &stream)?;
    if given.is_some() { Ok(()) } else { finish_unless_on_device(&addresses) }
}

/// One side of a copy within a row.
#[derive(Clone, Copy)]
enum End {
    Host(u64),
    Device(u64),
    /// With an offset in bytes.
    Array(CUarray, usize),
}

fn copy_row(to: End, from: End, size: usize, stream: Option<CUstream>) -> Result {
    let parts = |end| match end {
        End::Host(address) => (CUmemorytype::CU_MEMORYTYPE_HOST, address, CUarray::default(), 0),
        End::Device(address) => (CUmemorytype::CU_MEMORYTYPE_DEVICE, address, CUarray::default(), 0),
        End::Array(array, offset) => (CUmemorytype::CU_MEMORYTYPE_ARRAY, 0, array, offset),
    };
    let mut raw = CUDA_MEMCPY3D { WidthInBytes: size, Height: 1, Depth: 1, ..Default::default() };
    (raw.dstMemoryType, raw.dstDevice, raw.dstArray, raw.dstXInBytes) = parts(to);
    (raw.srcMemoryType, raw.srcDevice, raw.srcArray, raw.srcXInBytes) = parts(from);
    (raw.dstHost, raw.srcHost) = (raw.dstDevice as _, raw.srcDevice as _);
    copy(&raw, stream)
}

entry_points! {
    Work fn cuMemcpyHtoA(to: CUarray, offset: usize, from: *const c_void, size: usize) {
        copy_row(End::Array(to, offset), End::Host(from as u64), size, None)
    }

    Work fn cuMemcpyHtoAAsync(to: CUarray, offset: usize, from: *const c_void, size: usize, stream: CUstream) {
        copy_row(End::Array(to, offset), End::Host(from as u64), size, Some(stream))
    }

    Work fn cuMemcpyAtoH(to: *mut c_void, from: CUarray, offset: usize, size: usize) {
        copy_row(End::Host(to as u64), End::Array(from, offset), size, None)
    }

    Work fn cuMemcpyAtoHAsync(to: *mut c_void, from: CUarray, offset: usize, size: usize, stream: CUstream) {
        copy_row(End::Host(to as u64), End::Array(from, offset), size, Some(stream))
    }

    Work fn cuMemcpyDtoA(to: CUarray, offset: usize, from: u64, size: usize) {
        copy_row(End::Array(to, offset), End::Device(from), size, None)
    }

    Work fn cuMemcpyAtoD(to: u64, from: CUarray, offset: usize, size: usize) {
        copy_row(End::Device(to), End::Array(from, offset), size, None)
    }

    Work fn cuMemcpyAtoA(to: CUarray, to_offset: usize, from: CUarray, from_offset: usize, size: usize) {
        copy_row(End::Array(to, to_offset), End::Array(from, from_offset), size, None)
    }

    Work fn cuMemcpy2D(raw: In<CUDA_MEMCPY2D>) {
        copy(&from_rectangle(raw.get()?), None)
    }

    Work fn cuMemcpy2DUnaligned(raw: In<CUDA_MEMCPY2D>) {
        copy(&from_rectangle(raw.get()?), None)
    }

    Work fn cuMemcpy2DAsync(raw: In<CUDA_MEMCPY2D>, stream: CUstream) {
        copy(&from_rectangle(raw.get()?), Some(stream))
    }

    Work fn cuMemcpy3D(raw: In<CUDA_MEMCPY3D>) {
        copy(raw.get()?, None)
    }

    Work fn cuMemcpy3DAsync(raw: In<CUDA_MEMCPY3D>, stream: CUstream) {
        copy(raw.get()?, Some(stream))
    }

    Work fn cuMemcpy3DPeer(raw: In<CUDA_MEMCPY3D_PEER>) {
        let raw = raw.get()?;
        among_peers([raw.dstContext, raw.srcContext], || copy(&from_peers(raw), None))
    }

    Work fn cuMemcpy3DPeerAsync(raw: In<CUDA_MEMCPY3D_PEER>, stream: CUstream) {
        copy(&from_peers(raw.get()?), Some(stream))
    }
}
