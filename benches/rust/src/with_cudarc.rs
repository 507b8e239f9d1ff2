//! The calls through cudarc's safe layer.

use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaEvent, CudaFunction, CudaModule, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use cupria::sys::driver::CUstream;

use crate::burst::{Burst, Call, Contender, LENGTH, Result, THREADS, burst, counting_burst};

const CONFIG: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (THREADS, 1, 1), shared_mem_bytes: 0 };

struct Cudarc {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    event: CudaEvent,
    module: Arc<CudaModule>,
    kernels: [CudaFunction; 3],
    x: CudaSlice<f32>,
    ys: [CudaSlice<f32>; 4],
}

pub fn set_up(cubin: &[u8], track_events: bool) -> Result<Box<dyn Contender>> {
    let context = CudaContext::new(0)?;
    if !track_events {
        // SAFETY: every buffer is used on one stream only.
        unsafe { context.disable_event_tracking() };
    }
    let stream = context.new_stream()?;
    let module = context.load_module(Ptx::from_binary(cubin.to_vec()))?;
    let kernel = |name| module.load_function(name);
    let buffer = || stream.alloc_zeros(LENGTH);
    Ok(Box::new(Cudarc {
        event: context.new_event(None)?,
        kernels: [kernel("args0")?, kernel("args4")?, kernel("args16")?],
        x: buffer()?,
        ys: [buffer()?, buffer()?, buffer()?, buffer()?],
        context,
        stream,
        module,
    }))
}

impl Cudarc {
    /// Launches a kernel that takes the usual four arguments `GROUPS` times.
    #[inline]
    fn launch<const GROUPS: usize>(&mut self, kernel: usize, n: usize) -> Result {
        let mut builder = self.stream.launch_builder(&self.kernels[kernel]);
        for y in &mut self.ys[..GROUPS] {
            builder.arg(&2_f32).arg(&self.x).arg(y).arg(&n);
        }
        // SAFETY: the kernels are empty, and each gets what it declares.
        unsafe { builder.launch(CONFIG) }?;
        Ok(())
    }
}

impl Contender for Cudarc {
    fn stream(&self) -> CUstream {
        CUstream(self.stream.cu_stream().cast())
    }

    fn burst(&mut self, call: Call) -> Burst<'_> {
        match call {
            Call::ComputeCapability => burst(|| self.context.compute_capability()),
            Call::SetCurrent => burst(|| self.context.bind_to_thread()),
            Call::CreateStream => burst(|| self.context.new_stream()),
            Call::CreateEvent => burst(|| self.context.new_event(None)),
            Call::Record => burst(|| self.event.record(&self.stream)),
            Call::Sync => burst(|| self.stream.synchronize()),
            Call::Launch0 => burst(|| self.launch::<0>(0, 0)),
            Call::Launch4 => counting_burst(|n| self.launch::<1>(1, n)),
            Call::Launch16 => counting_burst(|n| self.launch::<4>(2, n)),
            // SAFETY: the memory is never read.
            Call::Allocate => burst(|| unsafe { self.stream.alloc::<f32>(LENGTH) }),
            // SAFETY: the memory is never read.
            Call::AllocateLarge => burst(|| unsafe { self.stream.alloc::<f32>(crate::burst::LARGE_LENGTH) }),
            Call::Copy => burst(|| self.stream.memcpy_dtod(&self.x, &mut self.ys[0])),
            Call::GetKernel => burst(|| self.module.load_function("args4")),
        }
    }
}
