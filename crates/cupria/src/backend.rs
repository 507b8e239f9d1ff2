//! Which driver the process uses. It is chosen once, and fills the one function table, so that no call
//! branches on it.

use std::ffi::{CStr, c_void};
use std::io::Write;
use std::ptr::NonNull;
use std::sync::{Once, OnceLock};

use cupria_sys::Resolver;
use cupria_sys::cpu_device::Interface;
use cupria_sys::driver::{self, CUresult, SystemDriver};
use cupria_sys::runtime::{self, SystemRuntime};

use crate::{Result, cpu_device};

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
        // The driver that the loader finds is then the CPU device too.
        "" | "gpu" | "auto" if cpu_device::is_on_library_path() => Ok((Backend::Cpu, false)),
        "" | "gpu" => Ok((Backend::Gpu, false)),
        "cpu" => Ok((Backend::Cpu, false)),
        "auto" => Ok(if has_gpu() { (Backend::Gpu, false) } else { (Backend::Cpu, true) }),
        other => Err(format!("CUPRIA_DEVICE must be gpu, cpu or auto, not {other:?}")),
    }
}

/// Asks the backend's library. Only an answer settles the choice, so a program that finds no driver can choose again.
fn ask<T>(
    on_gpu: impl Fn() -> Result<T, String>,
    on_cpu: impl Fn(&Interface) -> Result<T, String>,
) -> Result<T, String> {
    let (backend, is_fallback) = CHOSEN.get().map_or_else(wanted, |&chosen| Ok((chosen, false)))?;
    let answer = match backend {
        Backend::Gpu => on_gpu().map_err(|problem| format!("{problem}\n{CPU_HINT}")),
        Backend::Cpu => on_cpu(cpu_device::get()?),
    }?;
    if CHOSEN.set(backend).is_ok() && is_fallback {
        let _ = writeln!(std::io::stderr(), "cupria: no GPU was found, so the CPU device is used");
    }
    if CHOSEN.get() == Some(&backend) { Ok(answer) } else { ask(on_gpu, on_cpu) }
}

type Resolved = Result<Option<NonNull<c_void>>, String>;

struct ChosenDriver;

// SAFETY: it passes on the answers of one other resolver.
unsafe impl Resolver for ChosenDriver {
    fn resolve(&self, name: &CStr, version: i32) -> Resolved {
        ask(|| SystemDriver.resolve(name, version), |device| device.resolve(name, version))
    }

    fn resolve_per_thread(&self, name: &CStr, version: i32) -> Resolved {
        ask(
            || SystemDriver.resolve_per_thread(name, version),
            |device| device.resolve_per_thread(name, version),
        )
    }

    fn why_missing(&self, name: &CStr, version: i32) -> Option<&'static str> {
        cpu_device::in_use()?.why_missing(name, version)
    }
}

struct ChosenRuntime;

impl ChosenRuntime {
    /// NVIDIA's runtime loads with no driver, so its answers settle nothing.
    fn ask(on_gpu: impl Fn() -> Resolved, name: &CStr, is_per_thread: bool) -> Resolved {
        match CHOSEN.get().map_or_else(wanted, |&chosen| Ok((chosen, false)))? {
            (Backend::Gpu, _) => on_gpu(),
            (Backend::Cpu, _) => ask(on_gpu, |device| device.runtime_function(name, is_per_thread).map(Some)),
        }
    }
}

// SAFETY: both runtimes give each function its signature in CUDA 13, and neither is ever unloaded.
unsafe impl Resolver for ChosenRuntime {
    fn resolve(&self, name: &CStr, version: i32) -> Resolved {
        Self::ask(|| SystemRuntime.resolve(name, version), name, false)
    }

    fn resolve_per_thread(&self, name: &CStr, version: i32) -> Resolved {
        Self::ask(|| SystemRuntime.resolve_per_thread(name, version), name, true)
    }
}

/// Has [`cupria_sys::driver`] and [`cupria_sys::runtime`] follow `CUPRIA_DEVICE`, unless they have been called already.
/// This crate does so itself; a program needs it only if its first call is to one of those modules.
pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let _ = driver::set_resolver(&ChosenDriver);
        let _ = runtime::set_resolver(&ChosenRuntime);
    });
}

/// Whether code will run on the CPU device, as far as can be told without starting a driver.
pub(crate) fn expects_cpu() -> bool {
    if let Some(&chosen) = CHOSEN.get() {
        return chosen == Backend::Cpu;
    }
    match request().as_str() {
        _ if cpu_device::is_on_library_path() => true,
        "auto" => SystemDriver.resolve(c"cuInit", driver::entry::cuInit.function().version).is_err(),
        name => name == "cpu",
    }
}

/// Whether the CPU device is in use, whose launches can be lent arrays in ordinary host memory.
pub(crate) fn is_cpu() -> bool {
    CHOSEN.get() == Some(&Backend::Cpu)
}
