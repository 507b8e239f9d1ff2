//! What stands in for a function that the device lacks.
//!
//! A stub is called with any arguments, and must know its name. So there is a stock of them, each with its own
//! number, and a name takes the next.

use std::ffi::c_void;
use std::ptr::NonNull;

use cupria_sys::cpu_device::Api;
use parking_lot::Mutex;

use crate::driver::call::{self, fail};
use crate::driver::work::reports;
use crate::runtime;

static NAMES: Mutex<Vec<(Api, String)>> = Mutex::new(Vec::new());

const ROW: usize = 24;

extern "C" fn refuse<const MAJOR: usize, const MINOR: usize>() -> u32 {
    refuse_number(MAJOR * ROW + MINOR)
}

/// The driver and the runtime have one number for "not supported".
#[inline(never)]
fn refuse_number(number: usize) -> u32 {
    let (api, name) = NAMES.lock().get(number).cloned().unwrap_or((Api::Driver, "this function".to_owned()));
    let failure = fail!(CUDA_ERROR_NOT_SUPPORTED, "the CPU device does not implement {name}");
    reports::say_once(&failure.detail);
    match api {
        Api::Driver => call::conclude("a stub", || Err(failure)).0,
        Api::Runtime => runtime::call::conclude("a stub", || Err(failure)).0,
    }
}

macro_rules! stock {
    ($($number:literal)*) => { stock!(@rows [$($number)*] $($number)*) };
    (@rows $minors:tt $($major:literal)*) => { [$(stock!(@row $major $minors)),*] };
    (@row $major:literal [$($minor:literal)*]) => { [$(refuse::<$major, $minor>),*] };
}

static STOCK: [[extern "C" fn() -> u32; ROW]; ROW] =
    stock!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);

/// The stub for a name. The last of the stock has no name, and serves any that come after it has run out.
pub fn stub(api: Api, name: &str) -> NonNull<c_void> {
    let stock = STOCK.as_flattened();
    let mut names = NAMES.lock();
    let number = names.iter().position(|(_, known)| known == name).unwrap_or(names.len());
    if number == names.len() && number + 1 < stock.len() {
        names.push((api, name.to_owned()));
    }
    NonNull::new(stock[number] as *mut c_void).unwrap_or(NonNull::dangling())
}
