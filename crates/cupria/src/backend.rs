//! Which driver the process uses. It is chosen once, and fills the one function table, so that no call
//! branches on it.

use std::ffi::{CStr, c_void};
use std::io::Write;
use std::ptr::NonNull;
use std::sync::{Once, OnceLock};

use cupria_sys::Resolver;
use cupria_sys::driver::{self, CUresult, SystemDriver};

use crate::{ForeignArray, Result};

pub(crate) const CPU_HINT: &str = "To run with no GPU, set CUPRIA_DEVICE=cpu (or auto).";
pub(crate) const CAPABILITY_HINT: &str = "; CUPRIA_CPU_CAPABILITY=9.0 makes the CPU device one";

/// What runs the kernels. The variable `CUPRIA_DEVICE` chooses: `gpu`, which is the default, `cpu`, or
/// `auto` for the GPU if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA's driver.
    Gpu,
    /// This crate's own driver, which interprets PTX.
    Cpu,
}

static CHOSEN: OnceLock<Backend> = OnceLock::new();

/// The backend in use. This initialises the driver.
pub fn backend() -> Result<Backend> {
    crate::device::initialise()?;
    Ok(CHOSEN.get().copied().unwrap_or(Backend::Gpu))
}

/// Refuses `features` that the CPU device does not simulate.
pub(crate) fn require_gpu(features: &str) -> Result<()> {
    if backend()? != Backend::Cpu {
        return Ok(());
    }
    Err(crate::Error::new(
        crate::ErrorKind::Unsupported,
        format!("the CPU device has no {features}; they need a GPU"),
    ))
}

/// A child that was forked after the driver had started gets `CUDA_ERROR_NOT_INITIALIZED`, though there is a GPU.
fn has_gpu() -> bool {
    let Ok(Some(initialise)) = SystemDriver.resolve(c"cuInit", driver::entry::cuInit.function().version)
    else {
        return false;
    };
    // SAFETY: that is the function's type, and 0 is the only valid value of its flags.
    let status = unsafe { std::mem::transmute::<NonNull<c_void>, driver::pfn::cuInit>(initialise)(0) };
    matches!(status, CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_NOT_INITIALIZED)
}

fn request() -> String {
    std::env::var_os("CUPRIA_DEVICE").unwrap_or_default().to_string_lossy().trim().to_owned()
}

/// The backend that the environment asks for, and whether that is a fallback.
fn wanted() -> Result<(Backend, bool), String> {
    match request().as_str() {
        "" | "gpu" => Ok((Backend::Gpu, false)),
        "cpu" => Ok((Backend::Cpu, false)),
        "auto" => Ok(if has_gpu() { (Backend::Gpu, false) } else { (Backend::Cpu, true) }),
        other => Err(format!("CUPRIA_DEVICE must be gpu, cpu or auto, not {other:?}")),
    }
}

struct FromEnvironment;

// SAFETY: it passes on the answers of one other resolver.
unsafe impl Resolver for FromEnvironment {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        let (backend, is_fallback) = CHOSEN.get().map_or_else(wanted, |&chosen| Ok((chosen, false)))?;
        let answer = match backend {
            Backend::Gpu => {
                SystemDriver.resolve(name, version).map_err(|problem| format!("{problem}\n{CPU_HINT}"))
            }
            Backend::Cpu => cpu::resolve(name, version),
        }?;
        // Only an answer settles the choice, so a program that finds no driver can choose again.
        if CHOSEN.set(backend).is_ok() && is_fallback {
            let _ = writeln!(std::io::stderr(), "cupria: no GPU was found, so the CPU device is used");
        }
        if CHOSEN.get() == Some(&backend) { Ok(answer) } else { self.resolve(name, version) }
    }

    fn resolve_per_thread(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        let plain = self.resolve(name, version)?;
        if CHOSEN.get() == Some(&Backend::Gpu) {
            SystemDriver.resolve_per_thread(name, version)
        } else {
            Ok(plain)
        }
    }
}

/// Has [`cupria_sys::driver`] follow `CUPRIA_DEVICE`, unless it has been called already. This crate does so
/// itself; a program needs it only if its first call is to that module.
pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| _ = driver::set_resolver(&FromEnvironment));
}

/// Whether code will run on the CPU device, as far as can be told without starting a driver.
pub(crate) fn expects_cpu() -> bool {
    if let Some(&chosen) = CHOSEN.get() {
        return chosen == Backend::Cpu;
    }
    match request().as_str() {
        "auto" => SystemDriver.resolve(c"cuInit", driver::entry::cuInit.function().version).is_err(),
        name => name == "cpu",
    }
}

/// Whether the CPU device is in use, whose launches can be lent arrays in ordinary host memory.
pub(crate) fn is_cpu() -> bool {
    CHOSEN.get() == Some(&Backend::Cpu)
}

pub(crate) use cpu::{lend_to_next_launch, unreported, when_tidying};

#[cfg(feature = "cpu")]
mod cpu {
    use cupria_cpu::memory::Region;
    pub(crate) use cupria_cpu::{unreported, when_tidying};

    use super::{CStr, ForeignArray, NonNull, Resolver, c_void};

    pub(super) fn resolve(name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        cupria_cpu::set_interrupt_check(crate::hooks::is_interrupted);
        cupria_cpu::set_warning_handler(crate::warn);
        cupria_cpu::CpuDriver.resolve(name, version)
    }

    /// # Safety
    /// The arrays must stay valid until the next launch of this thread has finished.
    pub(crate) unsafe fn lend_to_next_launch(arrays: &[ForeignArray]) {
        let start = |array: &ForeignArray| array.address.saturating_sub(array.bytes_before as u64);
        let region = |array: &ForeignArray| Region {
            start: start(array),
            end: start(array).saturating_add(array.size.unwrap_or(0) as u64),
            is_writable: !array.is_read_only,
            shadow: None,
        };
        // SAFETY: the caller vouches for the arrays.
        unsafe { cupria_cpu::lend_to_next_launch(arrays.iter().map(region).collect()) }
    }
}

#[cfg(not(feature = "cpu"))]
mod cpu {
    use super::{CStr, ForeignArray, NonNull, c_void};

    pub(super) fn resolve(_name: &CStr, _version: i32) -> Result<Option<NonNull<c_void>>, String> {
        Err("the CPU device needs the crate's feature \"cpu\"".to_owned())
    }

    pub(crate) unsafe fn lend_to_next_launch(_arrays: &[ForeignArray]) {}

    pub(crate) fn unreported<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    pub(crate) fn when_tidying<T>(_addresses: impl Iterator<Item = u64>, query: impl FnOnce() -> T) -> T {
        query()
    }
}
