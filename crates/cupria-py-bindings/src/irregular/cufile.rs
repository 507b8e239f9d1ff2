//! cuFile's irregular functions.

use std::mem::offset_of;

use cupria_sys::cufile::CUfileStatsLevel1_t;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use super::Caller;
use crate::errors;
use crate::keep_alive::MOST_ELEMENTS;
use crate::structure::Structure;
use crate::to_c::Object;
use crate::types::{Scalar, Type};

pub(super) fn export(module: &Bound<'_, PyModule>) -> PyResult<()> {
    offer!(module: read write readv writev batch_io_get_status get_stats_l1 get_stats_l2 get_stats_l3);
    offer!(module: get_parameter_string set_parameter_string get_parameter_posix_pool_slab_array);
    Ok(())
}

/// Makes a call that returns a number of bytes, -1 for an `errno`, or a negated status.
///
/// # Safety
/// As for [`Caller::call`].
unsafe fn transfer(caller: &Caller<'_>, name: &str, words: &[u64]) -> PyResult<u64> {
    // SAFETY: the contract is that of this call.
    let (returned, errno) = unsafe { caller.call(name, words) }?;
    let status = match returned as i64 {
        0.. => return Ok(returned),
        // Zero would read as success.
        -1 => errno.raw_os_error().filter(|&number| number != 0).map_or(-1, i64::from),
        negated => negated.saturating_neg(),
    };
    Err(errors::of_status(caller.py, caller.module, (status,)))
}

fn transfer_one(function: &'static str, name: &str, arguments: [&Object<'_>; 5]) -> PyResult<u64> {
    let [fh, base, size, file_offset, offset] = arguments;
    let mut caller = Caller::new(fh.py(), "cufile", function)?;
    let fh = caller.number("fh", Scalar::Address, fh)?;
    let size = caller.number("size", Scalar::U64, size)?;
    let file_offset = caller.number("file_offset", Scalar::I64, file_offset)?;
    let offset = caller.number("buf_ptr_offset", Scalar::I64, offset)?;
    // A negative offset is a huge word, which no buffer has room for.
    let base = caller.memory("buf_ptr_base", base, size.saturating_add(offset), function == "read")?;
    // SAFETY: a buffer was checked, and a raw address from Python is taken on trust, as ctypes does.
    unsafe { transfer(&caller, name, &[fh, base, size, file_offset, offset]) }
}

fn transfer_many(
    function: &'static str,
    name: &str,
    [fh, iov, file_offset]: [&Object<'_>; 3],
    flags: Option<&Object<'_>>,
) -> PyResult<u64> {
    let caller = Caller::new(fh.py(), "cufile", function)?;
    let fh = caller.number("fh", Scalar::Address, fh)?;
    let parts =
        Structure::cast(caller.class("IOVec")?, iov, 0).map_err(|error| caller.locate("iov", error))?;
    let file_offset = caller.number("file_offset", Scalar::I64, file_offset)?;
    let flags = flags.map_or(Ok(0), |flags| caller.number("flags", Scalar::U32, flags))?;
    // SAFETY: the array has that length. The handle and the addresses in it are taken on trust, as ctypes does.
    unsafe { transfer(&caller, name, &[fh, parts.start() as u64, parts.len() as u64, file_offset, flags]) }
}

/// Both functions of one direction.
macro_rules! transfers {
    ($one:ident = $c_one:literal, $many:ident = $c_many:literal, $done:literal) => {
        #[doc = concat!($c_one, ": the number of bytes that were ", $done, ".")]
        #[pyfunction]
        fn $one(
            fh: &Object<'_>,
            buf_ptr_base: &Object<'_>,
            size: &Object<'_>,
            file_offset: &Object<'_>,
            buf_ptr_offset: &Object<'_>,
        ) -> PyResult<u64> {
            transfer_one(stringify!($one), $c_one, [fh, buf_ptr_base, size, file_offset, buf_ptr_offset])
        }

        #[doc = concat!($c_many, ", for every element of `iov`: the number of bytes that were ", $done, ".")]
        #[pyfunction]
        #[pyo3(signature = (fh, iov, file_offset, flags=None))]
        #[pyo3(text_signature = "(fh, iov, file_offset, flags=0)")]
        fn $many(
            fh: &Object<'_>,
            iov: &Object<'_>,
            file_offset: &Object<'_>,
            flags: Option<&Object<'_>>,
        ) -> PyResult<u64> {
            transfer_many(stringify!($many), $c_many, [fh, iov, file_offset], flags)
        }
    };
}

transfers!(read = "cuFileRead", readv = "cuFileReadv", "read");
transfers!(write = "cuFileWrite", writev = "cuFileWritev", "written");

/// cuFileBatchIOGetStatus. `nr` points to the room in `iocbp`, and then to the number of events there.
#[pyfunction]
fn batch_io_get_status(
    batch_idp: &Object<'_>,
    min_nr: &Object<'_>,
    nr: &Object<'_>,
    iocbp: &Object<'_>,
    timeout: &Object<'_>,
) -> PyResult<()> {
    let mut caller = Caller::new(nr.py(), "cufile", "batch_io_get_status")?;
    let batch = caller.number("batch_idp", Scalar::Address, batch_idp)?;
    let least = caller.number("min_nr", Scalar::U32, min_nr)?;
    let nr = caller.memory("nr", nr, 4, true)?;
    // SAFETY: a buffer was checked, and a raw address from Python is taken on trust, as ctypes does.
    let room = if nr == 0 { 0 } else { unsafe { (nr as *const u32).read_unaligned() } };
    let events = caller.structs("iocbp", iocbp, "IOEvents", room.into())?;
    let timeout = caller.memory("timeout", timeout, 16, false)?;
    // SAFETY: as above.
    unsafe { caller.check("cuFileBatchIOGetStatus", &[batch, least, nr, events, timeout]) }
}

/// Each level starts with the first, which lacks its last counters in a cuFile that has no vectored calls.
fn statistics(function: &'static str, name: &str, class: &str, stats: &Object<'_>) -> PyResult<()> {
    const SHORT: usize = offset_of!(CUfileStatsLevel1_t, readv_ops);
    const WHOLE: usize = size_of::<CUfileStatsLevel1_t>();
    let mut caller = Caller::new(stats.py(), "cufile", function)?;
    let start = caller.structs("stats", stats, class, 1)?;
    let size = caller.class(class)?.layout().size;
    // SAFETY: a struct or a buffer was checked. A raw address is taken on trust, as ctypes does.
    unsafe { caller.check(name, &[start]) }?;
    if start != 0 && (caller.module.erased)("cuFileReadv").is_some_and(|entry| entry.address().is_err()) {
        let start = start as *mut u8;
        // SAFETY: both ranges lie within the struct.
        unsafe {
            start.add(WHOLE).copy_from(start.add(SHORT), size - WHOLE);
            start.add(SHORT).write_bytes(0, WHOLE - SHORT);
        }
    }
    Ok(())
}

/// cuFileGetStatsL1: fills a StatsLevel1.
#[pyfunction]
fn get_stats_l1(stats: &Object<'_>) -> PyResult<()> {
    statistics("get_stats_l1", "cuFileGetStatsL1", "StatsLevel1", stats)
}

/// cuFileGetStatsL2: fills a StatsLevel2.
#[pyfunction]
fn get_stats_l2(stats: &Object<'_>) -> PyResult<()> {
    statistics("get_stats_l2", "cuFileGetStatsL2", "StatsLevel2", stats)
}

/// cuFileGetStatsL3: fills a StatsLevel3.
#[pyfunction]
fn get_stats_l3(stats: &Object<'_>) -> PyResult<()> {
    statistics("get_stats_l3", "cuFileGetStatsL3", "StatsLevel3", stats)
}

fn length(caller: &Caller<'_>, len: &Object<'_>) -> PyResult<u64> {
    match caller.number("len", Scalar::I32, len)? {
        length @ ..=MOST_ELEMENTS => Ok(length),
        other => Err(caller.refusal("len", format!("must be 0 to {MOST_ELEMENTS}, not {}", other as i64))),
    }
}

/// cuFileGetParameterString, with room for `len` bytes.
#[pyfunction]
fn get_parameter_string(param: &Object<'_>, len: &Object<'_>) -> PyResult<String> {
    let caller = Caller::new(param.py(), "cufile", "get_parameter_string")?;
    let param = caller.number("param", Scalar::I32, param)?;
    let length = length(&caller, len)?;
    let mut text = vec![0u8; length as usize + 1];
    // SAFETY: the text has that room.
    unsafe { caller.check("cuFileGetParameterString", &[param, text.as_mut_ptr() as u64, length]) }?;
    Ok(String::from_utf8_lossy(text.split(|&byte| byte == 0).next().unwrap_or_default()).into())
}

/// cuFileSetParameterString. `desc_str` is the address of a C string, or the text itself.
#[pyfunction]
fn set_parameter_string(param: &Object<'_>, desc_str: &Object<'_>) -> PyResult<()> {
    let mut caller = Caller::new(param.py(), "cufile", "set_parameter_string")?;
    let param = caller.number("param", Scalar::I32, param)?;
    let is_text = desc_str.is_instance_of::<PyString>() || desc_str.is_instance_of::<PyBytes>();
    let ty =
        if is_text || desc_str.hasattr("__fspath__")? { Type::Str } else { Type::Scalar(Scalar::Address) };
    let text =
        ty.word_of(desc_str, &mut caller.keep_alive).map_err(|error| caller.locate("desc_str", error))?;
    // SAFETY: text is kept alive, and a raw address from Python is taken on trust, as ctypes does.
    unsafe { caller.check("cuFileSetParameterString", &[param, text]) }
}

/// cuFileGetParameterPosixPoolSlabArray: fills two arrays of `len` size_t.
#[pyfunction]
fn get_parameter_posix_pool_slab_array(
    size_values: &Object<'_>,
    count_values: &Object<'_>,
    len: &Object<'_>,
) -> PyResult<()> {
    let mut caller = Caller::new(len.py(), "cufile", "get_parameter_posix_pool_slab_array")?;
    let length = length(&caller, len)?;
    let sizes = caller.memory("size_values", size_values, length * 8, true)?;
    let counts = caller.memory("count_values", count_values, length * 8, true)?;
    // SAFETY: buffers were checked, and a raw address from Python is taken on trust, as ctypes does.
    unsafe { caller.check("cuFileGetParameterPosixPoolSlabArray", &[sizes, counts, length]) }
}
