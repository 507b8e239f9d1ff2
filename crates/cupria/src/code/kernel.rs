//! Kernels, and their instances in each context.

use std::ffi::{CStr, c_char};
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use cupria_sys::driver::{self, CUfunction, CUfunction_attribute, CUkernel, CUresult};

use super::library::Library;
use super::{ObjectCode, Parameter, signature};
use crate::device::named_attributes;
use crate::error::fetch;
use crate::lifetime::lock;
use crate::{Device, Error, ErrorKind, Result};

/// A function that [`Stream::launch`](crate::Stream::launch) can run on any device. Clones share it.
#[derive(Clone)]
pub struct Kernel(Arc<KernelState>);

struct KernelState {
    raw: CUkernel,
    parameters: Option<Box<[Parameter]>>,
    /// A list that only grows, so that a launch reads it with no lock. It seldom has a second entry.
    functions: OnceLock<Box<Function>>,
    name: String,
    library: Option<Arc<Library>>,
}

/// A kernel in one context.
pub(crate) struct Function {
    pub(crate) raw: CUfunction,
    context_id: u64,
    /// Dynamic shared memory up to this size is known to need no opting in.
    shared_memory_allowed: AtomicU32,
    next: OnceLock<Box<Function>>,
}

impl Kernel {
    pub(super) fn assemble(
        raw: CUkernel,
        name: &str,
        parameters: Option<Box<[Parameter]>>,
        library: Option<Arc<Library>>,
    ) -> Self {
        let (name, functions) = (name.to_owned(), OnceLock::new());
        Self(Arc::new(KernelState { raw, parameters, functions, name, library }))
    }

    /// Wraps a kernel that was looked up elsewhere. The `code` that holds it, if given, is kept loaded
    /// and supplies the types of the parameters.
    ///
    /// # Safety
    /// `raw` must be a kernel of `code`, or of a library that stays loaded while the result is in use.
    pub unsafe fn from_raw(raw: CUkernel, code: Option<&ObjectCode>) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("a kernel's handle cannot be null"));
        }
        crate::device::initialise()?;
        let mut symbol: *const c_char = std::ptr::null();
        // SAFETY: the caller vouches for `raw`, and `symbol` is a valid place for the result.
        let name = match unsafe { driver::cuKernelGetName(&mut symbol, raw) } {
            // SAFETY: the driver returned a terminated string that lives as long as the kernel.
            Ok(()) => unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into_owned(),
            Err(error) if error.kind() == driver::ErrorKind::MissingFunction => format!("{:p}", raw.0),
            Err(error) => return Err(error.into()),
        };
        match code {
            Some(code) => code.describe(raw, &name, &name),
            None => Ok(Self::assemble(raw, &name, signature::read(raw, &name, None, &[])?, None)),
        }
    }

    /// The driver's handle.
    pub fn raw(&self) -> CUkernel {
        self.0.raw
    }

    /// The name that the kernel was asked for by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The parameters. They are unknown only for a fatbin or a bare handle on a driver before CUDA 12.4.
    #[inline]
    pub fn parameters(&self) -> Option<&[Parameter]> {
        self.0.parameters.as_deref()
    }

    /// The kernel's needs and limits on `device`.
    pub fn attributes(&self, device: Device) -> KernelAttributes {
        KernelAttributes { kernel: self.clone(), device }
    }

    /// The kernel in the current context, whose unique id the caller gives.
    #[inline(always)]
    pub(crate) fn function(&self, context_id: u64) -> Result<&Function> {
        let mut link = &self.0.functions;
        loop {
            match link.get() {
                Some(function) if function.context_id == context_id => return Ok(function),
                Some(function) => link = &function.next,
                None => self.add_function(link, context_id)?,
            }
        }
    }

    #[cold]
    fn add_function(&self, link: &OnceLock<Box<Function>>, context_id: u64) -> Result<()> {
        // SAFETY: `self` keeps the library loaded, and `fetch` passes a valid pointer.
        let raw = fetch(|raw| unsafe { driver::cuKernelGetFunction(raw, self.raw()) }).map_err(|error| {
            let error = error.explained(format_args!("could not load kernel {}", self.name()));
            self.0.library.iter().fold(error, |error, library| library.explain(error))
        })?;
        let (shared_memory_allowed, next) = Default::default();
        // If another thread filled the link first, the caller's walk goes on from there.
        drop(link.set(Box::new(Function { raw, context_id, shared_memory_allowed, next })));
        Ok(())
    }

    /// Opts the kernel in to `bytes` of dynamic shared memory, which past 48 KiB the driver wants said.
    #[inline(always)]
    pub(crate) fn allow_shared_memory(&self, function: &Function, device: Device, bytes: u32) -> Result<()> {
        if bytes > function.shared_memory_allowed.load(Ordering::Acquire) {
            let allowed = self.raise_shared_memory_limit(device, bytes)?;
            function.shared_memory_allowed.store(allowed, Ordering::Release);
        }
        Ok(())
    }

    #[cold]
    fn raise_shared_memory_limit(&self, device: Device, bytes: u32) -> Result<u32> {
        // Two threads that raise the limit at once must not leave it at the lower value.
        static RAISING: Mutex<()> = Mutex::new(());
        let _raising = lock(&RAISING);
        let attributes = self.attributes(device);
        let allowed = attributes.max_dynamic_shared_size_bytes()? as u32;
        if bytes <= allowed {
            return Ok(allowed);
        }
        let properties = device.properties();
        let per_block =
            properties.max_shared_memory_per_block_optin()?.max(properties.max_shared_memory_per_block()?);
        let limit = per_block - attributes.shared_size_bytes()?;
        let Some(wanted) = i32::try_from(bytes).ok().filter(|&wanted| wanted <= limit) else {
            let name = self.name();
            return Err(Error::driver(
                CUresult::CUDA_ERROR_INVALID_VALUE,
                format_args!(
                    "{bytes} bytes of dynamic shared memory exceed the limit of {limit} for kernel {name}"
                ),
            ));
        };
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: `self` keeps the library loaded.
        unsafe { driver::cuKernelSetAttribute(attribute, wanted, self.raw(), device.raw()) }?;
        Ok(bytes)
    }
}

/// A kernel's needs and limits on one device.
#[derive(Clone, Debug)]
pub struct KernelAttributes {
    kernel: Kernel,
    device: Device,
}

impl KernelAttributes {
    /// Any attribute.
    pub fn get(&self, attribute: CUfunction_attribute) -> Result<i32> {
        let (kernel, device) = (self.kernel.raw(), self.device.raw());
        if attribute == CUfunction_attribute::CU_FUNC_ATTRIBUTE_DEVICE_NODE_UPDATE_SUPPORTED
            && crate::driver_version()? < 13030
        {
            return Err(Error::new(ErrorKind::Unsupported, "this attribute needs a driver for CUDA 13.3"));
        }
        // SAFETY: `self` keeps the library loaded, and `fetch` passes a valid pointer.
        fetch(|value| unsafe { driver::cuKernelGetAttribute(value, attribute, kernel, device) })
    }
}

named_attributes! {
    KernelAttributes, CUfunction_attribute;
    binary_version: i32 = CU_FUNC_ATTRIBUTE_BINARY_VERSION,
    cache_mode_ca: bool = CU_FUNC_ATTRIBUTE_CACHE_MODE_CA,
    cluster_scheduling_policy_preference: i32 = CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
    cluster_size_must_be_set: bool = CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET,
    const_size_bytes: i32 = CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES,
    device_node_update_supported: bool = CU_FUNC_ATTRIBUTE_DEVICE_NODE_UPDATE_SUPPORTED,
    local_size_bytes: i32 = CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
    max_dynamic_shared_size_bytes: i32 = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    max_threads_per_block: i32 = CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    non_portable_cluster_size_allowed: bool = CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    num_regs: i32 = CU_FUNC_ATTRIBUTE_NUM_REGS,
    preferred_shared_memory_carveout: i32 = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
    ptx_version: i32 = CU_FUNC_ATTRIBUTE_PTX_VERSION,
    required_cluster_depth: i32 = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
    required_cluster_height: i32 = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    required_cluster_width: i32 = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    shared_size_bytes: i32 = CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw()
    }
}

impl Eq for Kernel {}

impl fmt::Debug for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Kernel({})", self.name())
    }
}
