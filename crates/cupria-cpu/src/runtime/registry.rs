//! The fatbins, kernels and variables that nvcc's code registers when a program or a library starts.
//!
//! A program names a kernel or a variable by the address of its stand-in on the host. Registration only takes notes,
//! since it comes before `main`, and most of a large library is never used. A fatbin is loaded at its first use.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use cupria_sys::driver::{CUfunction, CUkernel, CUresult};
use parking_lot::Mutex;

use super::call::{self, Function, Needs, refuse};
use super::context;
use crate::driver::call::{Failure, Result, is_forked};
use crate::driver::code::image;
use crate::driver::code::module::{Kernel, Library, Module};
use crate::driver::device::context::Context;
use crate::driver::handles::{self, Handle};
use crate::driver::work::reports;

struct Fatbin {
    /// The address of nvcc's wrapper, which lasts until the fatbin is unregistered.
    wrapper: usize,
    /// The driver's handle, or why the fatbin cannot be loaded.
    library: Option<Result<usize>>,
    /// Each managed variable's name, and the address of the pointer through which the host reaches it.
    managed: Vec<(String, usize)>,
    /// The device on which those pointers have been set.
    managed_on: Option<i32>,
}

/// Names by a stand-in's address and a fatbin. A template that several files instantiate has one stand-in for all.
type Names = BTreeMap<(usize, usize), String>;

struct Registry {
    fatbins: BTreeMap<usize, Fatbin>,
    kernels: Names,
    variables: Names,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { fatbins: BTreeMap::new(), kernels: Names::new(), variables: Names::new() });

/// The first fatbin that has registered this address, and the name that it gave.
fn look_up(names: &Names, address: *const c_void) -> Option<(usize, String)> {
    let mut all = names.range((address.addr(), 0)..=(address.addr(), usize::MAX));
    all.next().map(|(&(_, fatbin), name)| (fatbin, name.clone()))
}

fn variable_in(library: Handle, name: &str, context: Arc<Context>) -> Result<(u64, usize)> {
    handles::get::<Module>(Library::module(library, context)?)?.variable(name)
}

impl Fatbin {
    fn library(&mut self) -> Result<Handle> {
        // SAFETY: the program has registered this wrapper, and not yet unregistered it.
        let load = || unsafe { image::load(self.wrapper as _) }.map_err(explain_lack_of_ptx);
        let loaded = self
            .library
            .get_or_insert_with(|| load().map(|code| handles::insert(Library::new(code), 0).addr()));
        loaded.clone().map(|library| library as Handle)
    }

    fn set_managed_pointers(&mut self, context: Arc<Context>) -> Result {
        let library = self.library()?;
        for (name, pointer) in &self.managed {
            let (address, _) = variable_in(library, name, context.clone())?;
            // SAFETY: the program registered this pointer for the purpose, and reads it only after `__cudaInitModule`.
            unsafe { (*pointer as *mut u64).write(address) };
        }
        self.managed_on = Some(context.device as i32);
        Ok(())
    }
}

fn explain_lack_of_ptx(failure: Failure) -> Failure {
    match failure.status {
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => refuse!(
            cudaErrorNoKernelImageForDevice,
            "the CPU device runs PTX, and this code was built with none. Build it with `nvcc -arch=sm_80`, which keeps the \
             PTX, or in CMake with an architecture that does not end in -real"
        ),
        _ => failure,
    }
}

impl Registry {
    fn fatbin(&mut self, handle: usize) -> Result<&mut Fatbin> {
        self.fatbins
            .get_mut(&handle)
            .ok_or_else(|| refuse!(cudaErrorInvalidResourceHandle, "the fatbin is not registered"))
    }
}

/// Whether nvcc has compiled any of this process's code.
pub fn is_in_use() -> bool {
    !REGISTRY.lock().fatbins.is_empty()
}

/// The kernel of a `__global__` function. `None` if that address is not registered.
pub fn kernel(address: *const c_void) -> Result<Option<CUkernel>> {
    let mut registry = REGISTRY.lock();
    let Some((fatbin, name)) = look_up(&registry.kernels, address) else { return Ok(None) };
    Ok(Some(CUkernel(Library::kernel(registry.fatbin(fatbin)?.library()?, &name)?)))
}

/// The `__global__` function of a kernel, if it has one.
pub fn address_of(kernel: CUfunction) -> Option<*mut c_void> {
    let kernel = handles::get::<Kernel>(kernel.0).ok()?;
    let registry = REGISTRY.lock();
    let is_loaded_as =
        |fatbin: &Fatbin| matches!(fatbin.library, Some(Ok(library)) if library == kernel.library_handle);
    let found = registry.kernels.iter().find(|((_, fatbin), name)| {
        **name == kernel.info().name && registry.fatbins.get(fatbin).is_some_and(is_loaded_as)
    });
    found.map(|(&(address, _), _)| address as _)
}

/// A variable's address on the current device, and its size.
pub fn variable(symbol: *const c_void) -> Result<(u64, usize)> {
    let mut registry = REGISTRY.lock();
    // A program names a managed variable by its true address.
    let managed = || {
        let set = registry.fatbins.iter().filter(|(_, fatbin)| fatbin.managed_on.is_some());
        let mut all =
            set.flat_map(|(&handle, fatbin)| fatbin.managed.iter().map(move |variable| (handle, variable)));
        // SAFETY: the pointer lasts while it is registered, and is written only under the lock.
        let found =
            all.find(|(_, (_, pointer))| unsafe { (*pointer as *const usize).read() } == symbol.addr());
        found.map(|(handle, (name, _))| (handle, name.clone()))
    };
    let (fatbin, name) = look_up(&registry.variables, symbol).or_else(managed).ok_or_else(|| {
        refuse!(
            cudaErrorInvalidSymbol,
            "{symbol:p} is not a __device__, __constant__ or __managed__ variable"
        )
    })?;
    variable_in(registry.fatbin(fatbin)?.library()?, &name, Context::usable()?)
}

/// A reset frees managed variables, and the program goes on using its pointers to them.
pub fn renew_managed_variables(device: i32) -> Result {
    let mut registry = REGISTRY.lock();
    let mut stale = registry.fatbins.values_mut().filter(|fatbin| fatbin.managed_on == Some(device));
    stale.try_for_each(|fatbin| fatbin.set_managed_pointers(context::primary(device)?))
}

/// # Safety
/// `name` must be a C string.
unsafe fn text(name: *const c_char) -> String {
    // SAFETY: the contract says so.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned()
}

extern "C" fn __cudaRegisterFatBinary(wrapper: usize) -> usize {
    let handle = handles::fresh();
    REGISTRY
        .lock()
        .fatbins
        .insert(handle, Fatbin { wrapper, library: None, managed: Vec::new(), managed_on: None });
    handle
}

/// Nothing waits for the end of a registration, since loading is lazy.
extern "C" fn __cudaRegisterFatBinaryEnd(_fatbin: usize) {}

/// This runs at the process's exit too, so it does not wait for the device. Launches keep their code alive.
extern "C" fn __cudaUnregisterFatBinary(fatbin: usize) {
    if is_forked() {
        return;
    }
    let mut registry = REGISTRY.lock();
    registry.kernels.retain(|&(_, owner), _| owner != fatbin);
    registry.variables.retain(|&(_, owner), _| owner != fatbin);
    if let Some(Fatbin { library: Some(Ok(library)), .. }) = registry.fatbins.remove(&fatbin) {
        let _ = handles::remove_with_members::<Library>(library as Handle);
    }
}

// These three take further arguments, which say nothing that the PTX does not.

unsafe extern "C" fn __cudaRegisterFunction(fatbin: usize, stand_in: usize, name: *const c_char) {
    // SAFETY: nvcc passes a string literal.
    REGISTRY.lock().kernels.insert((stand_in, fatbin), unsafe { text(name) });
}

unsafe extern "C" fn __cudaRegisterVar(fatbin: usize, stand_in: usize, name: *const c_char) {
    // SAFETY: nvcc passes a string literal.
    REGISTRY.lock().variables.insert((stand_in, fatbin), unsafe { text(name) });
}

unsafe extern "C" fn __cudaRegisterManagedVar(fatbin: usize, pointer: usize, name: *const c_char) {
    if let Ok(fatbin) = REGISTRY.lock().fatbin(fatbin) {
        // SAFETY: nvcc passes a string literal.
        fatbin.managed.push((unsafe { text(name) }, pointer));
    }
}

/// The host calls this before it first touches a managed variable, and goes on to touch it whatever the answer.
extern "C" fn __cudaInitModule(fatbin: usize) -> c_char {
    let set_pointers = || {
        let mut registry = REGISTRY.lock();
        let fatbin = registry.fatbin(fatbin)?;
        if fatbin.managed_on.is_some() { Ok(()) } else { fatbin.set_managed_pointers(Context::usable()?) }
    };
    let status = call::enter(Needs::Context, "__cudaInitModule", || {
        set_pointers().inspect_err(|failure| reports::record_or_say(&failure.detail))
    });
    (status.0 == 0).into()
}

pub const FOR_NVCC: &[Function] = &[
    Function::alone("__cudaInitModule", __cudaInitModule as _),
    Function::alone("__cudaRegisterFatBinary", __cudaRegisterFatBinary as _),
    Function::alone("__cudaRegisterFatBinaryEnd", __cudaRegisterFatBinaryEnd as _),
    Function::alone("__cudaRegisterFunction", __cudaRegisterFunction as _),
    Function::alone("__cudaRegisterManagedVar", __cudaRegisterManagedVar as _),
    Function::alone("__cudaRegisterVar", __cudaRegisterVar as _),
    Function::alone("__cudaUnregisterFatBinary", __cudaUnregisterFatBinary as _),
];
