//! Finds the runtime's functions in libcudart 12 or 13.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{self, NonNull};

use super::{cuda12, cudaDeviceProp, cudaError_t, entry, pfn};
use crate::resolver::{Catalogued, Resolver};

type Address = NonNull<c_void>;
type GetProperties12 = unsafe extern "C" fn(*mut cuda12::cudaDeviceProp, c_int) -> cudaError_t;
type ChooseDevice12 = unsafe extern "C" fn(*mut c_int, *const cuda12::cudaDeviceProp) -> cudaError_t;

/// The libcudart that is installed, and the default resolver. It gives each function the signature of CUDA 13.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemRuntime;

// SAFETY: the library is never unloaded, and the generator compared the signatures and layouts of both majors.
unsafe impl Resolver for SystemRuntime {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<Address>, String> {
        find(name, version, &[""])
    }

    fn resolve_per_thread(&self, name: &CStr, version: i32) -> Result<Option<Address>, String> {
        find(name, version, &["_ptsz", "_ptds", ""])
    }
}

fn find(name: &CStr, version: i32, suffixes: &[&str]) -> Result<Option<Address>, String> {
    if !is_cuda_12()? {
        return first_export(&[name], suffixes);
    }
    let shim = (entry::cudaGetDeviceProperties.provide(name, version, get_device_properties))
        .or_else(|| entry::cudaChooseDevice.provide(name, version, choose_device));
    Ok(find_in_cuda_12(name, suffixes)?.map(|address| shim.unwrap_or(address)))
}

fn find_in_cuda_12(name: &CStr, suffixes: &[&str]) -> Result<Option<Address>, String> {
    match cuda12::SYMBOLS.iter().find(|(function, _)| *function == name) {
        Some((_, symbols)) => first_export(symbols, suffixes),
        None => first_export(&[name], suffixes),
    }
}

fn first_export(symbols: &[&CStr], suffixes: &[&str]) -> Result<Option<Address>, String> {
    let spell =
        |symbol: &CStr, suffix: &str| CString::new([symbol.to_bytes(), suffix.as_bytes()].concat()).ok();
    let names = symbols.iter().flat_map(|symbol| suffixes.iter().filter_map(|suffix| spell(symbol, suffix)));
    names.map(|name| Catalogued("cudart").resolve(&name, 0)).find_map(Result::transpose).transpose()
}

fn is_cuda_12() -> Result<bool, String> {
    let mut version = 0;
    if let Some(address) = first_export(&[c"cudaRuntimeGetVersion"], &[""])? {
        // SAFETY: every libcudart gives this function that signature, and `version` is a place for the result.
        unsafe { std::mem::transmute::<Address, pfn::cudaRuntimeGetVersion>(address)(&mut version) };
    }
    match version / 1000 {
        12 => Ok(true),
        13 => Ok(false),
        _ => Err(format!("libcudart reports version {version}, and cupria needs CUDA 12 or 13")),
    }
}

/// # Safety
/// As for [`get_through`].
unsafe extern "C" fn get_device_properties(properties: *mut cudaDeviceProp, device: c_int) -> cudaError_t {
    let Ok(Some(address)) = find_in_cuda_12(c"cudaGetDeviceProperties", &[""]) else {
        return cudaError_t::cudaErrorSharedObjectSymbolNotFound;
    };
    // SAFETY: that is the symbol's signature in CUDA 12, and the contract is that of this call.
    unsafe { get_through(std::mem::transmute::<Address, GetProperties12>(address), properties, device) }
}

/// # Safety
/// As for [`choose_through`].
unsafe extern "C" fn choose_device(device: *mut c_int, properties: *const cudaDeviceProp) -> cudaError_t {
    let Ok(Some(address)) = find_in_cuda_12(c"cudaChooseDevice", &[""]) else {
        return cudaError_t::cudaErrorSharedObjectSymbolNotFound;
    };
    // SAFETY: that is the symbol's signature in CUDA 12, and the contract is that of this call.
    unsafe { choose_through(std::mem::transmute::<Address, ChooseDevice12>(address), device, properties) }
}

/// # Safety
/// `properties` must be writable or null. A null is passed on, so that the library reports it.
unsafe fn get_through(get: GetProperties12, properties: *mut cudaDeviceProp, device: c_int) -> cudaError_t {
    let mut older = (!properties.is_null()).then(cuda12::cudaDeviceProp::default);
    // SAFETY: the pointer is null or has the layout that `get` writes.
    let status = unsafe { get(older.as_mut().map_or(ptr::null_mut(), ptr::from_mut), device) };
    if let (cudaError_t::cudaSuccess, Some(older)) = (status, &older) {
        // SAFETY: it is not null, so it is writable.
        unsafe { properties.write(older.into()) };
    }
    status
}

/// # Safety
/// `device` must be writable or null, and `properties` readable or null.
unsafe fn choose_through(
    choose: ChooseDevice12,
    device: *mut c_int,
    properties: *const cudaDeviceProp,
) -> cudaError_t {
    // SAFETY: the contract gives a readable or null `properties`.
    let older = unsafe { properties.as_ref() }.map(cuda12::cudaDeviceProp::from);
    // SAFETY: the contract gives `device`, and the other pointer is null or has the layout that `choose` reads.
    unsafe { choose(device, older.as_ref().map_or(ptr::null(), ptr::from_ref)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" fn get(properties: *mut cuda12::cudaDeviceProp, device: c_int) -> cudaError_t {
        // SAFETY: the shim passes null or a whole struct.
        match (unsafe { properties.as_mut() }, device) {
            (None, _) => return cudaError_t::cudaErrorInvalidValue,
            (Some(it), 0) => {
                (it.clockRate, it.major, it.maxGridSize, it.clusterLaunch) = (7, 9, [1, 2, 3], 1)
            }
            _ => return cudaError_t::cudaErrorInvalidDevice,
        }
        cudaError_t::cudaSuccess
    }

    unsafe extern "C" fn choose(
        device: *mut c_int,
        properties: *const cuda12::cudaDeviceProp,
    ) -> cudaError_t {
        // SAFETY: the test passes both.
        unsafe { *device = (*properties).major * 10 + (*properties).minor };
        cudaError_t::cudaSuccess
    }

    #[test]
    fn properties_arrive_in_the_newer_layout() {
        let mut it = cudaDeviceProp { major: -1, ..Default::default() };
        // SAFETY: the pointers are null or valid.
        unsafe {
            assert_eq!(get_through(get, ptr::null_mut(), 0), cudaError_t::cudaErrorInvalidValue);
            assert_eq!((get_through(get, &mut it, 1), it.major), (cudaError_t::cudaErrorInvalidDevice, -1));
            assert_eq!(get_through(get, &mut it, 0), cudaError_t::cudaSuccess);
        }
        assert_eq!((it.major, it.maxGridSize, it.clusterLaunch, it.totalConstMem), (9, [1, 2, 3], 1, 0));
    }

    #[test]
    fn wanted_properties_leave_in_the_older_layout() {
        let mut device = 0;
        let wanted = cudaDeviceProp { major: 8, minor: 6, ..Default::default() };
        // SAFETY: the pointers are valid.
        assert_eq!(unsafe { choose_through(choose, &mut device, &wanted) }, cudaError_t::cudaSuccess);
        assert_eq!(device, 86);
    }

    #[test]
    fn each_function_is_the_symbol_with_its_signature() {
        let Ok(is_12) = is_cuda_12() else { return eprintln!("skipped: libcudart is not installed") };
        let export = |name: &CStr| Some(first_export(&[name], &[""]).unwrap().unwrap());
        let by_major = |old, new| export(if is_12 { old } else { new });
        let plain = |name| SystemRuntime.resolve(name, 12000).unwrap();
        let per_thread = |name| SystemRuntime.resolve_per_thread(name, 12000).unwrap();

        assert_eq!(plain(c"cudaMemAdvise"), by_major(c"cudaMemAdvise_v2", c"cudaMemAdvise"));
        assert_eq!(plain(c"cudaChooseDevice") == export(c"cudaChooseDevice"), !is_12);
        assert_eq!(per_thread(c"cudaChooseDevice"), plain(c"cudaChooseDevice"));
        assert_eq!(plain(c"cudaMemcpy"), export(c"cudaMemcpy"));
        assert_eq!(per_thread(c"cudaMemcpy"), export(c"cudaMemcpy_ptds"));
        assert_eq!(per_thread(c"cudaMalloc"), export(c"cudaMalloc"));
        assert_eq!(
            per_thread(c"cudaStreamGetCaptureInfo"),
            by_major(c"cudaStreamGetCaptureInfo_v3_ptsz", c"cudaStreamGetCaptureInfo_ptsz")
        );
    }
}
