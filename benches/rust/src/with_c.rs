//! The baseline: the driver calls that a C program would make, through plain function pointers.

use std::cell::OnceCell;
use std::ptr::{null, null_mut};

use cupria::sys::driver::{
    self, CUDA_KERNEL_NODE_PARAMS, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent,
    CUevent_flags, CUfunction, CUgraphExec, CUgraphNode, CUlaunchConfig, CUmemPool_attribute, CUmodule,
    CUresult, CUstream, CUstream_flags, entry, pfn,
};

use crate::burst::{Burst, Call, Contender, LENGTH, Result, THREADS, burst, counting_burst};

const SIZE: usize = LENGTH * size_of::<f32>();
const STREAM_FLAGS: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
const EVENT_FLAGS: u32 = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;

macro_rules! functions {
    ($($name:ident)*) => {
        #[allow(non_snake_case, reason = "the driver's names")]
        struct Functions { $($name: pfn::$name),* }

        impl Functions {
            fn look_up() -> Result<Self> {
                Ok(Self { $($name: entry::$name.get()?),* })
            }
        }
    };
}

functions! {
    cuCtxSetCurrent cuDeviceGetAttribute cuEventCreate cuEventDestroy cuEventRecord cuGraphAddKernelNode cuGraphCreate
    cuGraphExecKernelNodeSetParams cuGraphInstantiateWithFlags cuGraphLaunch cuLaunchKernelEx cuMemAllocAsync
    cuMemFreeAsync cuMemcpyDtoDAsync cuModuleGetFunction cuStreamCreate cuStreamDestroy cuStreamSynchronize
}

/// Calls one of the [`Functions`], and checks its status.
macro_rules! call {
    ($c:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: no handle or allocation of `C` is freed while it lives, pointers are to live locals, and each launch
        // passes what its kernel declares.
        match unsafe { ($c.functions.$name)($($argument),*) } {
            CUresult::CUDA_SUCCESS => Result::Ok(()),
            status => Err(format!("{}: {status:?}", stringify!($name)).into()),
        }
    };
}

struct C {
    functions: Functions,
    device: CUdevice,
    context: CUcontext,
    stream: CUstream,
    event: CUevent,
    module: CUmodule,
    kernels: [CUfunction; 3],
    buffers: [CUdeviceptr; 2],
    /// For each kernel, if it launches them as graphs.
    graphs: Option<[OnceCell<(CUgraphExec, CUgraphNode)>; 3]>,
}

/// It works on another contender's stream, which must outlive it, because streams differ in speed.
pub fn set_up(cubin: &[u8], stream: CUstream, has_graphs: bool) -> Result<Box<dyn Contender>> {
    let mut c = C {
        functions: Functions::look_up()?,
        device: 0,
        context: CUcontext::default(),
        stream,
        event: CUevent::default(),
        module: CUmodule::default(),
        kernels: Default::default(),
        buffers: Default::default(),
        graphs: has_graphs.then(Default::default),
    };
    let mut pool = Default::default();
    let mut keep_all = u64::MAX;
    // SAFETY: each result has a valid place, the cubin is NVRTC's, and the threshold is a 64-bit integer.
    unsafe {
        driver::cuDeviceGet(&mut c.device, 0)?;
        driver::cuDevicePrimaryCtxRetain(&mut c.context, c.device)?;
        driver::cuCtxSetCurrent(c.context)?;
        driver::cuModuleLoadData(&mut c.module, cubin.as_ptr().cast())?;
        // Else the synchronisation between bursts may hand the pool's memory back to the system.
        driver::cuDeviceGetDefaultMemPool(&mut pool, c.device)?;
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        driver::cuMemPoolSetAttribute(pool, threshold, (&raw mut keep_all).cast())?;
    }

    call!(c.cuEventCreate(&mut c.event, EVENT_FLAGS))?;
    for (kernel, name) in c.kernels.iter_mut().zip([c"args0", c"args4", c"args16"]) {
        call!(c.cuModuleGetFunction(kernel, c.module, name.as_ptr()))?;
    }
    for buffer in &mut c.buffers {
        call!(c.cuMemAllocAsync(buffer, SIZE, c.stream))?;
    }
    Ok(Box::new(c))
}

impl C {
    fn graph_of(&self, parameters: &CUDA_KERNEL_NODE_PARAMS) -> Result<(CUgraphExec, CUgraphNode)> {
        let (mut graph, mut node, mut executable) = Default::default();
        call!(self.cuGraphCreate(&mut graph, 0))?;
        call!(self.cuGraphAddKernelNode(&mut node, graph, null(), 0, parameters))?;
        call!(self.cuGraphInstantiateWithFlags(&mut executable, graph, 0))?;
        Ok((executable, node))
    }

    /// Launches a kernel that takes the usual four arguments, `FOURS` times over.
    #[inline]
    fn launch<const FOURS: usize>(&self, index: usize, n: usize) -> Result {
        #[derive(Clone, Copy)]
        #[repr(C)]
        struct Four(f32, [CUdeviceptr; 2], usize);

        let mut block = [Four(2.0, self.buffers, n); FOURS];
        let mut size = size_of_val(&block);
        let mut extra = [
            driver::CU_LAUNCH_PARAM_BUFFER_POINTER,
            block.as_mut_ptr().cast(),
            driver::CU_LAUNCH_PARAM_BUFFER_SIZE,
            (&raw mut size).cast(),
            driver::CU_LAUNCH_PARAM_END,
        ];
        let extra = if FOURS == 0 { null_mut() } else { extra.as_mut_ptr() };
        let kernel = self.kernels[index];
        if let Some(graphs) = &self.graphs {
            let parameters = CUDA_KERNEL_NODE_PARAMS {
                func: kernel,
                gridDimX: 1,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: THREADS,
                blockDimY: 1,
                blockDimZ: 1,
                extra,
                ..Default::default()
            };
            let (executable, node) =
                graphs[index].get().map_or_else(|| self.graph_of(&parameters), |known| Ok(*known))?;
            graphs[index].get_or_init(|| (executable, node));
            if FOURS > 0 {
                call!(self.cuGraphExecKernelNodeSetParams(executable, node, &parameters))?;
            }
            return call!(self.cuGraphLaunch(executable, self.stream));
        }
        let config = CUlaunchConfig {
            gridDimX: 1,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: THREADS,
            blockDimY: 1,
            blockDimZ: 1,
            hStream: self.stream,
            ..Default::default()
        };
        call!(self.cuLaunchKernelEx(&config, kernel, null_mut(), extra))
    }
}

impl Contender for C {
    fn stream(&self) -> CUstream {
        self.stream
    }

    fn burst(&mut self, call: Call) -> Burst<'_> {
        const MAJOR: CUdevice_attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
        const MINOR: CUdevice_attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
        let c = &*self;
        match call {
            Call::ComputeCapability => burst(|| {
                call!(c.cuDeviceGetAttribute(&mut 0, MAJOR, c.device))?;
                call!(c.cuDeviceGetAttribute(&mut 0, MINOR, c.device))
            }),
            Call::SetCurrent => burst(|| call!(c.cuCtxSetCurrent(c.context))),
            Call::CreateStream => burst(|| {
                let mut stream = CUstream::default();
                call!(c.cuStreamCreate(&mut stream, STREAM_FLAGS))?;
                call!(c.cuStreamDestroy(stream))
            }),
            Call::CreateEvent => burst(|| {
                let mut event = CUevent::default();
                call!(c.cuEventCreate(&mut event, EVENT_FLAGS))?;
                call!(c.cuEventDestroy(event))
            }),
            Call::Record => burst(|| call!(c.cuEventRecord(c.event, c.stream))),
            Call::Sync => burst(|| call!(c.cuStreamSynchronize(c.stream))),
            Call::Launch0 => burst(|| c.launch::<0>(0, 0)),
            Call::Launch4 => counting_burst(|n| c.launch::<1>(1, n)),
            Call::Launch16 => counting_burst(|n| c.launch::<4>(2, n)),
            Call::Allocate | Call::AllocateLarge => burst(move || {
                let mut address = 0;
                let size = if matches!(call, Call::Allocate) { SIZE } else { 4 * crate::burst::LARGE_LENGTH };
                call!(c.cuMemAllocAsync(&mut address, size, c.stream))?;
                call!(c.cuMemFreeAsync(address, c.stream))
            }),
            Call::Copy => burst(|| call!(c.cuMemcpyDtoDAsync(c.buffers[1], c.buffers[0], SIZE, c.stream))),
            Call::GetKernel => burst(|| {
                call!(c.cuModuleGetFunction(&mut CUfunction::default(), c.module, c"args4".as_ptr()))
            }),
        }
    }
}
