//! The calls through cupria, with its checks of launch arguments.

use std::hint::black_box;

use cupria::prelude::*;
use cupria::sys::driver::CUstream;
use cupria::{Event, EventOptions, ObjectCode};

use crate::burst::{Burst, Call, Contender, LENGTH, Result, THREADS, burst, counting_burst};

struct Cupria {
    device: Device,
    stream: Stream,
    event: Event,
    code: ObjectCode,
    kernels: [Kernel; 3],
    x: DeviceBuffer<f32>,
    ys: [DeviceBuffer<f32>; 4],
}

pub fn set_up(code: &ObjectCode) -> Result<Box<dyn Contender>> {
    let device = Device::new(0)?;
    let stream = device.create_stream()?;
    let buffer = || stream.alloc_zeros(LENGTH);
    Ok(Box::new(Cupria {
        device,
        event: device.create_event(EventOptions::default())?,
        code: code.clone(),
        kernels: [code.kernel("args0")?, code.kernel("args4")?, code.kernel("args16")?],
        x: buffer()?,
        ys: [buffer()?, buffer()?, buffer()?, buffer()?],
        stream,
    }))
}

impl Contender for Cupria {
    fn stream(&self) -> CUstream {
        self.stream.raw_for_call()
    }

    fn burst(&mut self, call: Call) -> Burst<'_> {
        let Self { device, stream, event, code, kernels: [args0, args4, args16], x, ys: [y, y2, y3, y4] } =
            self;
        let (device, x, a) = (*device, &*x, 2_f32);
        let config = LaunchConfig::new(1, THREADS);
        match call {
            Call::ComputeCapability => burst(move || black_box(device).compute_capability()),
            Call::SetCurrent => burst(move || device.set_current()),
            Call::CreateStream => burst(move || device.create_stream()),
            Call::CreateEvent => burst(move || device.create_event(EventOptions::default())),
            Call::Record => burst(|| stream.record(event)),
            Call::Sync => burst(|| stream.sync()),
            // SAFETY: the kernel is empty.
            Call::Launch0 => burst(move || unsafe { stream.launch(args0, config, ()) }),
            Call::Launch4 => counting_burst(move |n| {
                // SAFETY: the kernel is empty.
                unsafe { stream.launch(args4, config, (a, x, &mut *y, n)) }
            }),
            Call::Launch16 => counting_burst(move |n| {
                let arguments = (a, x, &mut *y, n, a, x, &mut *y2, n, a, x, &mut *y3, n, a, x, &mut *y4, n);
                // SAFETY: the kernel is empty.
                unsafe { stream.launch(args16, config, arguments) }
            }),
            Call::Allocate => burst(|| stream.alloc::<f32>(LENGTH)),
            Call::AllocateLarge => burst(|| stream.alloc::<f32>(crate::burst::LARGE_LENGTH)),
            Call::Copy => burst(|| stream.copy(x, y)),
            Call::GetKernel => burst(|| code.kernel(black_box("args4"))),
        }
    }
}
