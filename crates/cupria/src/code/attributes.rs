//! A kernel's attributes, and the record that spares a launch from asking about shared memory.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use cupria_sys::driver::{self, CUfunction_attribute};
use parking_lot::Mutex;

use super::Kernel;
use crate::device::named_attributes;
use crate::error::fetch;
use crate::{Device, Error, ErrorKind, Result};

const DYNAMIC_SHARED: CUfunction_attribute =
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

/// Two threads that raise a limit on shared memory at once must not leave it at the lower value.
static CHANGING: Mutex<()> = Mutex::new(());

/// Counts the limits set by hand, each of which voids every [`SharedMemoryLimit`]: several `Kernel`s may share a handle.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The dynamic shared memory that is known to need no opting in, below the [`GENERATION`] that it was learnt in.
#[derive(Default)]
pub(super) struct SharedMemoryLimit(AtomicU64);

impl SharedMemoryLimit {
    #[inline(always)]
    pub fn covers(&self, bytes: u32) -> bool {
        bytes == 0 || {
            let known = self.0.load(Ordering::Acquire);
            bytes <= known as u32 && (known >> 32) as u32 == GENERATION.load(Ordering::Acquire)
        }
    }
}

/// A kernel's needs and limits on one device.
#[derive(Clone, Debug)]
pub struct KernelAttributes {
    pub(super) kernel: Kernel,
    pub(super) device: Device,
}

impl KernelAttributes {
    /// Any attribute.
    pub fn get(&self, attribute: CUfunction_attribute) -> Result<i32> {
        let kernel = self.kernel.raw();
        let device = self.device.raw();
        if attribute == CUfunction_attribute::CU_FUNC_ATTRIBUTE_DEVICE_NODE_UPDATE_SUPPORTED
            && crate::driver_version()? < 13030
        {
            return Err(Error::new(ErrorKind::Unsupported, "this attribute needs a driver for CUDA 13.3"));
        }
        // SAFETY: `self` keeps the library loaded, and `fetch` passes a valid pointer.
        fetch(|value| unsafe { driver::cuKernelGetAttribute(value, attribute, kernel, device) })
    }

    /// Sets one of the [`WRITABLE`](Self::WRITABLE) attributes, for later launches in every context of the device.
    pub fn set(&self, attribute: CUfunction_attribute, value: i32) -> Result<()> {
        self.kernel.keep_private();
        if attribute != DYNAMIC_SHARED {
            return self.write(attribute, value);
        }
        let _changing = CHANGING.lock();
        self.write_shared_memory_limit(value.into())?;
        GENERATION.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// Raises the limit on dynamic shared memory to `bytes`, if it is lower, and notes it in `shared_memory_limit`.
    #[cold]
    pub(super) fn opt_in(&self, bytes: u32, shared_memory_limit: &SharedMemoryLimit) -> Result<()> {
        let _changing = CHANGING.lock();
        let allowed = self.max_dynamic_shared_size_bytes()? as u32;
        if bytes > allowed {
            self.write_shared_memory_limit(bytes.into())?;
        }
        let generation = u64::from(GENERATION.load(Ordering::Relaxed));
        shared_memory_limit.0.store(generation << 32 | u64::from(allowed.max(bytes)), Ordering::Release);
        Ok(())
    }

    fn write_shared_memory_limit(&self, bytes: i64) -> Result<()> {
        self.write(DYNAMIC_SHARED, self.check_shared_memory(bytes)?)
    }

    pub(super) fn check_shared_memory(&self, bytes: i64) -> Result<i32> {
        let properties = self.device.properties();
        let per_block =
            properties.max_shared_memory_per_block_optin()?.max(properties.max_shared_memory_per_block()?);
        let limit = per_block - self.shared_size_bytes()?;
        let problem = match i32::try_from(bytes) {
            Ok(..0) => "are fewer than none".to_owned(),
            Ok(wanted) if wanted <= limit => return Ok(wanted),
            _ => format!("exceed the limit of {limit}"),
        };
        Err(Error::refused(format_args!(
            "{bytes} bytes of dynamic shared memory {problem} for kernel {}",
            self.kernel
        )))
    }

    fn write(&self, attribute: CUfunction_attribute, value: i32) -> Result<()> {
        // A launch that a batch holds must run with the attributes that it was made with.
        let _visit = crate::launch::hold_all_batches();
        // SAFETY: `self` keeps the library loaded.
        unsafe { driver::cuKernelSetAttribute(attribute, value, self.kernel.raw(), self.device.raw()) }
            .map_err(|error| {
                let row = Self::ALL.iter().find(|row| row.attribute == attribute);
                let name = row.map_or("an attribute", |row| row.name);
                let kernel = &self.kernel;
                Error::from(error)
                    .explained(format_args!("could not set {name} of kernel {kernel} to {value}"))
            })
            .inspect(|()| self.kernel.record().note_changed_attribute())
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

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $value:ty = $attribute:ident,)*) => {
        impl KernelAttributes {
            /// Every attribute that has a setter here.
            pub const WRITABLE: &'static [CUfunction_attribute] = &[$(CUfunction_attribute::$attribute),*];
            $(
                $(#[$doc])*
                pub fn $name(&self, value: $value) -> Result<()> {
                    self.set(CUfunction_attribute::$attribute, value.into())
                }
            )*
        }
    };
}

setters! {
    /// How the blocks of a cluster are placed: 0 by default, 1 to spread them, 2 to balance the load.
    set_cluster_scheduling_policy_preference: i32 = CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
    /// The dynamic shared memory that a block may have. A launch that asks for more raises it.
    set_max_dynamic_shared_size_bytes: i32 = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    /// Allows clusters larger than every device with clusters can run.
    set_non_portable_cluster_size_allowed: bool = CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    /// A hint: the percentage of the most shared memory to take from the L1 cache, or -1 for the default.
    set_preferred_shared_memory_carveout: i32 = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
    /// The z extent of a cluster, in blocks. By a launch, all three extents must be 0 or all positive.
    set_required_cluster_depth: i32 = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
    /// The y extent of a cluster, in blocks.
    set_required_cluster_height: i32 = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    /// The x extent of a cluster, in blocks.
    set_required_cluster_width: i32 = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
}
