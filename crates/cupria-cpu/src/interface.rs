//! The device's side of [`Interface`], and the symbols of the library that is built from this crate.

use std::ffi::{CStr, CString};

use cupria_sys::cpu_device::{Api, Bytes, EntryPoint, HostArray, Interface, LiveCount, REVISION};
use cupria_sys::driver::CUresult;

use crate::driver::code::remembered;
use crate::driver::device::settings;
use crate::driver::memory::address_space;
use crate::driver::work::{findings, kernel_call, queue};
use crate::driver::{api, call, testing};
use crate::memory::Region;
use crate::{missing, runtime};

/// The CPU device. It is also a resolver, for [`cupria_sys::driver::set_resolver`].
#[cfg_attr(feature = "library", unsafe(export_name = "cupria_cpu_interface"))]
pub static DEVICE: Interface = Interface {
    revision: REVISION,
    entry_point,
    driver_version,
    set_warning_handler: findings::set_warning_handler,
    set_interrupt_check: queue::set_interrupt_check,
    lend_to_next_launch,
    remember_ptx,
    is_allocated,
    set_unreported: findings::set_unreported,
    set_queries: findings::set_queries,
    set_allowed,
    clear_fault,
    call_count,
    fail_call,
    failed_call,
    refused_release_count,
    live_handles,
};

extern "C" fn entry_point(api: Api, name: Bytes<'_>, version: i32, is_per_thread: bool) -> EntryPoint {
    let found = match api {
        Api::Driver => {
            CString::new(name.get()).ok().and_then(|name| api::resolve(&name, version, is_per_thread))
        }
        Api::Runtime => runtime::resolve(name.text(), version, is_per_thread),
    };
    EntryPoint {
        address: found.unwrap_or_else(|| missing::stub(api, name.text())),
        is_implemented: found.is_some(),
    }
}

/// Where a symbol of `libcuda` or `libcudart` jumps to.
///
/// # Safety
/// `name` must be a C string.
#[cfg_attr(feature = "library", unsafe(no_mangle))]
#[cfg_attr(not(feature = "library"), expect(dead_code, reason = "only the forwarding libraries call it"))]
unsafe extern "C" fn cupria_cpu_export(
    api: Api,
    name: *const std::ffi::c_char,
    version: i32,
    is_per_thread: bool,
) -> *mut std::ffi::c_void {
    // SAFETY: the contract makes it a C string.
    let name = unsafe { CStr::from_ptr(name) };
    entry_point(api, Bytes::of(name.to_bytes()), version, is_per_thread).address.as_ptr()
}

extern "C" fn driver_version(problem: &mut Bytes<'static>) -> i32 {
    settings::load().map_or_else(
        |text| {
            *problem = Bytes::of(call::lasting(&text).to_bytes());
            0
        },
        |settings| settings.driver_version,
    )
}

/// # Safety
/// There must be `count` arrays, each valid until the kernel has run for the last time.
unsafe extern "C" fn lend_to_next_launch(arrays: *const HostArray, count: usize) {
    let region = |&HostArray { start, end, is_writable }| Region { start, end, is_writable, shadow: None };
    // SAFETY: the contract gives the list, and the arrays' lifetimes.
    unsafe { kernel_call::lend(call::array(arrays, count).unwrap_or_default().iter().map(region).collect()) }
}

extern "C" fn remember_ptx(cubin: Bytes<'_>, ptx: Bytes<'_>) {
    remembered::add(cubin.get(), ptx.get());
}

extern "C" fn is_allocated(address: u64) -> bool {
    address_space::find(address).is_some()
}

extern "C" fn set_allowed(pattern: Bytes<'_>, is_allowed: bool) {
    findings::set_allowed(pattern.text(), is_allowed);
}

extern "C" fn clear_fault() {
    testing::clear_fault();
}

extern "C" fn call_count() -> u64 {
    testing::call_count()
}

extern "C" fn fail_call(n: u64, status: CUresult) {
    testing::fail_call(n, status);
}

extern "C" fn failed_call() -> Bytes<'static> {
    Bytes::of(testing::failed_call().unwrap_or_default())
}

extern "C" fn refused_release_count() -> u64 {
    testing::refused_release_count()
}

extern "C" fn live_handles(room: &mut [LiveCount; 32]) -> usize {
    let counts =
        testing::live_handles().into_iter().map(|(kind, count)| LiveCount { kind: Bytes::of(kind), count });
    room.iter_mut().zip(counts).map(|(place, count)| *place = count).count()
}
