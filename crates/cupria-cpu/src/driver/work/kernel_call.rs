//! A kernel with its arguments: a GPU's checks, and then the interpreter, once or at each launch of a graph.

use std::cell::RefCell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cupria_sys::driver::{
    CUDA_KERNEL_NODE_PARAMS, CUcontext, CUfunction, CUkernel, CUlaunchAttributeID as Id,
    CUlaunchAttributeValue, CUlaunchAttributeValue_clusterDim, CUlaunchConfig, CUresult,
};

use super::conditions::Conditions;
use super::findings;
use crate::checks::{Shadow, Writers};
use crate::driver::call::{self, Failure, Result, ensure, fail};
use crate::driver::code::module::{Function, Module};
use crate::driver::device::attributes::{BLOCK_LIMITS, GRID_LIMITS, SHARED_PER_BLOCK, THREADS_PER_BLOCK};
use crate::driver::device::context::Context;
use crate::driver::device::settings::{self, Settings};
use crate::driver::handles::{self, Key};
use crate::driver::memory::address_space::Reach;
use crate::interpreter::{self, Fault, FaultKind, KernelInfo, Launch};
use crate::memory::Region;

thread_local! {
    static LENT: RefCell<Vec<Region>> = const { RefCell::new(Vec::new()) };
}

/// Lets the next kernel that this thread launches, or gives to a graph, reach these ranges of ordinary host
/// memory, and no others. A GPU has no such call:
/// it is how the CPU device learns an array's bounds.
///
/// # Safety
/// Each range must stay valid, and writable if it says so, until that kernel has run for the last time.
pub unsafe fn lend(regions: Vec<Region>) {
    let _ = LENT.try_with(|lent| lent.replace(regions));
}

pub fn take_lent() -> Vec<Region> {
    LENT.try_with(RefCell::take).unwrap_or_default()
}

/// Host arrays are checked within one launch. Those that overlap share a shadow.
fn with_shadows(lent: &[Region]) -> Vec<Region> {
    let mut regions = lent.to_vec();
    regions.sort_by_key(|region| region.start);
    let mut rest = &mut regions[..];
    while let Some(first) = rest.first().filter(|_| findings::are_sought()) {
        let mut range = first.start..first.end;
        let joins = |region: &&Region| {
            let overlaps = region.start < range.end;
            range.end = if overlaps { range.end.max(region.end) } else { range.end };
            overlaps
        };
        let count = 1 + rest[1..].iter().take_while(joins).count();
        let group = rest.split_off_mut(..count).unwrap_or_default();
        let shadow = group
            .iter()
            .any(|region| region.is_writable)
            .then(|| Arc::new(Shadow::new(range, Writers::Anyone)));
        group.iter_mut().for_each(|region| region.shadow.clone_from(&shadow));
    }
    regions
}

#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// All zeros for none.
    pub cluster: [u32; 3],
    pub shared: u32,
    pub is_cooperative: bool,
    pub priority: i32,
}

impl Shape {
    /// # Safety
    /// The attributes must be there, each with the value that its id names.
    pub unsafe fn of(config: &CUlaunchConfig) -> Result<Self> {
        let mut shape = Self {
            grid: [config.gridDimX, config.gridDimY, config.gridDimZ],
            block: [config.blockDimX, config.blockDimY, config.blockDimZ],
            shared: config.sharedMemBytes,
            ..Self::default()
        };
        // SAFETY: the contract gives the attributes, each with the value that its id names.
        unsafe {
            for attribute in call::array(config.attrs, config.numAttrs as usize)? {
                shape.set_attribute(attribute.id, &attribute.value)?;
            }
        }
        Ok(shape)
    }

    pub fn fits_the_device(&self) -> bool {
        let within = |extents: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|axis| (1..=limits[axis]).contains(&extents[axis]))
        };
        within(self.grid, GRID_LIMITS)
            && within(self.block, BLOCK_LIMITS)
            && self.block.iter().product::<u32>() <= THREADS_PER_BLOCK
    }

    /// The cluster that a launch of `function` in this shape has.
    pub fn cluster_for(&self, function: &Function) -> Result<Option<[u32; 3]>> {
        let kernel = &function.kernel;
        let given = Some(self.cluster).filter(|&cluster| cluster != [0; 3]);
        let required = kernel.required_cluster(function.device());
        let Some(cluster) = required.or(given) else {
            ensure!(
                !kernel.info().needs_clusters,
                CUDA_ERROR_INVALID_CLUSTER_SIZE,
                "the kernel must be launched with clusters"
            );
            return Ok(None);
        };
        ensure!(
            given.is_none_or(|given| given == cluster),
            CUDA_ERROR_INVALID_CLUSTER_SIZE,
            "the kernel requires clusters of {cluster:?}"
        );
        let blocks = cluster.into_iter().fold(1, u32::saturating_mul);
        let most = kernel.max_cluster_blocks(function.device());
        ensure!(
            (1..=most).contains(&blocks),
            CUDA_ERROR_INVALID_CLUSTER_SIZE,
            "this kernel's clusters have from 1 to {most} blocks, not {blocks}"
        );
        let divides = (0..3).all(|axis| self.grid[axis].is_multiple_of(cluster[axis]));
        ensure!(
            divides,
            CUDA_ERROR_INVALID_CLUSTER_SIZE,
            "clusters of {cluster:?} do not divide a grid of {:?}",
            self.grid
        );
        Ok(Some(cluster))
    }

    pub fn attribute(&self, id: Id) -> Result<CUlaunchAttributeValue> {
        let mut value = CUlaunchAttributeValue::default();
        match id {
            Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => value.cooperative = self.is_cooperative.into(),
            Id::CU_LAUNCH_ATTRIBUTE_PRIORITY => value.priority = self.priority,
            Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                let [x, y, z] = self.cluster;
                value.clusterDim = CUlaunchAttributeValue_clusterDim { x, y, z };
            }
            other => return Err(fail!(CUDA_ERROR_NOT_SUPPORTED, "the CPU device does not keep {other:?}")),
        }
        Ok(value)
    }

    /// # Safety
    /// The value must be the one that the id names.
    pub unsafe fn set_attribute(&mut self, id: Id, value: &CUlaunchAttributeValue) -> Result {
        match id {
            // SAFETY: the contract gives the field that this id names.
            Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => self.is_cooperative = unsafe { value.cooperative } != 0,
            // SAFETY: the contract gives the field that this id names.
            Id::CU_LAUNCH_ATTRIBUTE_PRIORITY => self.priority = unsafe { value.priority },
            Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                // SAFETY: the contract gives the field that this id names.
                let CUlaunchAttributeValue_clusterDim { x, y, z } = unsafe { value.clusterDim };
                self.cluster = [x, y, z];
            }
            // These only permit a schedule, so running in order honours them.
            Id::CU_LAUNCH_ATTRIBUTE_IGNORE
            | Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            | Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {}
            other => {
                return Err(fail!(CUDA_ERROR_NOT_SUPPORTED, "the CPU device does not support {other:?}"));
            }
        }
        Ok(())
    }
}

/// Returns the launch's cluster.
fn check(function: &Function, shape: &Shape, multiprocessors: u32) -> Result<Option<[u32; 3]>> {
    let Shape { grid, block, shared, .. } = *shape;
    let kernel = &function.kernel;
    let info = function.kernel.info();
    let is_valid = shape.fits_the_device() && block.iter().product::<u32>() <= kernel.declared_max_threads();
    ensure!(
        is_valid,
        CUDA_ERROR_INVALID_VALUE,
        "the grid {grid:?} or the block {block:?} is outside the limits: no extent may be 0, a grid's are at most \
         {GRID_LIMITS:?}, a block's {BLOCK_LIMITS:?}, and a block of this kernel has at most {} threads",
        kernel.declared_max_threads()
    );
    ensure!(
        info.required_block.is_none_or(|required| required == block),
        CUDA_ERROR_INVALID_VALUE,
        "the kernel requires another block"
    );
    ensure!(
        block.iter().product::<u32>() <= kernel.max_threads(),
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
        "the kernel takes {} registers, so a block may have at most {} threads",
        kernel.resources().registers,
        kernel.max_threads()
    );
    let cluster = shape.cluster_for(function)?;
    let fits = shared as usize <= kernel.max_dynamic_shared(function.device())
        && info.static_shared <= SHARED_PER_BLOCK;
    ensure!(
        fits,
        CUDA_ERROR_INVALID_VALUE,
        "the kernel may not have that much shared memory: {} static bytes and {shared} dynamic ones. Beyond \
         {SHARED_PER_BLOCK} in all, set its attribute for the maximum dynamic shared memory first",
        info.static_shared
    );
    let resident = u64::from(
        function.resident_blocks(block.iter().product(), shared as usize) * multiprocessors.count_ones(),
    );
    let is_resident = grid.map(u64::from).iter().product::<u64>() <= resident;
    ensure!(
        is_resident || !shape.is_cooperative,
        CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        "at most {resident} blocks can be resident"
    );
    info.unsupported.as_ref().map_or(Ok(cluster), |reason| Err(fail!(CUDA_ERROR_NOT_SUPPORTED, "{reason}")))
}

/// Copies the arguments, from a pointer to each or from the one buffer that `extra` describes.
///
/// # Safety
/// Each must be null, or be as the driver's API requires for this kernel.
unsafe fn gather(
    info: &KernelInfo,
    pointers: *mut *mut c_void,
    mut extra: *mut *mut c_void,
) -> Result<Vec<u8>> {
    const END: usize = 0;
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;

    let total = info.params.last().map_or(0, |(offset, size)| offset + size);
    ensure!(
        pointers.is_null() || extra.is_null(),
        CUDA_ERROR_INVALID_VALUE,
        "the arguments are given in two ways"
    );
    // SAFETY: the contract gives the lists, and what their entries point to, as the driver's API has them.
    unsafe {
        if extra.is_null() {
            let mut bytes = vec![0; total];
            for (&(offset, size), &value) in info.params.iter().zip(call::array(pointers, info.params.len())?)
            {
                bytes[offset..offset + size].copy_from_slice(call::array(value.cast(), size)?);
            }
            return Ok(bytes);
        }
        let mut buffer = std::ptr::null_mut();
        let mut size = 0;
        loop {
            match extra.read().addr() {
                END => break,
                BUFFER_POINTER => buffer = extra.add(1).read(),
                BUFFER_SIZE => size = call::array(extra.add(1).read().cast::<usize>(), 1)?[0],
                other => return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{other} is not a launch option")),
            }
            extra = extra.add(2);
        }
        ensure!(
            size >= total,
            CUDA_ERROR_INVALID_VALUE,
            "the kernel takes {total} bytes of arguments, not {size}"
        );
        Ok(call::array(buffer.cast(), total)?.to_vec())
    }
}

fn failure_of(fault: Fault, kernel: &str) -> Failure {
    let status = match fault.kind {
        // Its results are incomplete, so later work must not look as if it had succeeded.
        FaultKind::Cancelled => {
            return fail!(
                CUDA_ERROR_LAUNCH_TIMEOUT,
                "kernel {kernel} was interrupted; cupria.testing.clear_fault() lets the device work again"
            );
        }
        FaultKind::IllegalAddress => CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
        FaultKind::MisalignedAddress => CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
        FaultKind::Assert => CUresult::CUDA_ERROR_ASSERT,
        _ => CUresult::CUDA_ERROR_LAUNCH_FAILED,
    };
    Failure { status, detail: fault.message }
}

#[derive(Clone)]
pub struct KernelCall {
    pub shape: Shape,
    fixed: Arc<Fixed>,
}

struct Fixed {
    handle: usize,
    function: Arc<Function>,
    /// That of the function, or a green one that shares it.
    runs_in: Arc<Context>,
    params: Vec<u8>,
    /// The address of each argument in `params`.
    pointers: Vec<usize>,
    lent: Vec<Region>,
    settings: &'static Settings,
}

impl KernelCall {
    /// Takes what this thread has lent. A `CUkernel` runs in `context`.
    ///
    /// # Safety
    /// As for [`gather`].
    pub unsafe fn new(
        handle: CUfunction,
        context: Arc<Context>,
        shape: Shape,
        pointers: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Result<Self> {
        let lent = take_lent();
        let settings = settings::get()?;
        let function = Function::find(handle.0, context.clone())?;
        let is_shared = context.primary_or_self().id == function.module.context.id;
        let runs_in = if is_shared { context } else { function.module.context.clone() };
        check(&function, &shape, runs_in.share.multiprocessors)?;
        // SAFETY: the contract is that of this call.
        let params = unsafe { gather(function.kernel.info(), pointers, extra) }?;
        let pointers = function
            .kernel
            .info()
            .params
            .iter()
            .map(|(offset, _)| params.as_ptr() as usize + offset)
            .collect();
        Ok(Self {
            shape,
            fixed: Arc::new(Fixed {
                handle: handle.0.addr(),
                function,
                runs_in,
                params,
                pointers,
                lent,
                settings,
            }),
        })
    }

    /// A node that is given its own arguments again still reaches the host arrays among them.
    pub fn keep_lent_of(&mut self, former: &Self) {
        if let Some(fixed) = Arc::get_mut(&mut self.fixed)
            && fixed.lent.is_empty()
            && fixed.params == former.fixed.params
        {
            fixed.lent.clone_from(&former.fixed.lent);
        }
    }

    pub fn check(&self) -> Result {
        check(&self.fixed.function, &self.shape, self.fixed.runs_in.share.multiprocessors).map(drop)
    }

    /// A graph does not keep its kernels' code, and a GPU crashes or runs whatever took that code's place.
    pub fn check_is_loaded(&self) -> Result {
        ensure!(
            handles::get::<Module>(self.fixed.function.module_handle as _).is_ok(),
            CUDA_ERROR_INVALID_HANDLE,
            "the graph has kernel `{}`, whose code has been unloaded",
            self.name()
        );
        Ok(())
    }

    pub fn context(&self) -> &Context {
        &self.fixed.function.module.context
    }

    pub fn name(&self) -> &str {
        &self.fixed.function.kernel.info().name
    }

    /// Its pointers last as long as any clone of the call.
    pub fn to_raw(&self) -> CUDA_KERNEL_NODE_PARAMS {
        let (Shape { grid, block, shared, .. }, kernel) = (self.shape, &self.fixed.function.kernel);
        CUDA_KERNEL_NODE_PARAMS {
            func: CUfunction(self.fixed.handle as _),
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: shared,
            kernelParams: self.fixed.pointers.as_ptr().cast_mut().cast(),
            extra: std::ptr::null_mut(),
            kern: handles::find_member(kernel.library_handle, Key::Kernel(kernel.index))
                .map(CUkernel)
                .unwrap_or_default(),
            ctx: CUcontext(self.fixed.runs_in.handle as _),
        }
    }

    /// Runs the kernel on this thread. A fault goes to `context`, which is the stream's.
    pub fn run(&self, context: &Context, stop: &AtomicBool, conditions: &Conditions) {
        let (shape, Fixed { function, runs_in, params, lent, settings, .. }) = (&self.shape, &*self.fixed);
        let lent = with_shadows(lent);
        let reporter = findings::are_sought().then(findings::reporter);
        let setter = conditions.setter();
        let launch = Launch {
            instance: &function.module.instance,
            kernel: function.kernel.index,
            grid: shape.grid,
            block: shape.block,
            cluster: shape.cluster_for(function).ok().flatten(),
            dynamic_shared: shape.shared as usize,
            params,
            cooperative: shape.is_cooperative,
            multiprocessors: runs_in.share.multiprocessors,
            memory: &Reach { context: self.context(), lent: &lent, conditions: &setter },
            cancel: stop,
            reporter: reporter.as_deref(),
            threads: settings.threads,
        };
        let name = self.name();
        match catch_unwind(AssertUnwindSafe(|| interpreter::run(&launch))) {
            Ok(Ok(())) => setter.check(name).unwrap_or_else(|race| context.set_fault(race)),
            Ok(Err(fault)) => context.set_fault(failure_of(fault, name)),
            Err(_) => {
                context.set_fault(fail!(CUDA_ERROR_UNKNOWN, "the CPU device panicked in kernel {name}"))
            }
        }
    }
}
