//! The heap allocations of each hot operation, with the driver's own left out.

#![cfg(feature = "cpu")]
#![allow(clippy::unwrap_used, clippy::undocumented_unsafe_blocks, reason = "this is a test")]

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use cupria::EventOptions;
use cupria::graph::{Action, GraphDefinition, InstantiateOptions, KernelCall};
use cupria::prelude::*;
use cupria::sys::Resolver;
use cupria::sys::driver::{self, CUresult};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

#[global_allocator]
static COUNTING: Counting = Counting;

struct Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

/// The CPU device, but for the calls that enqueue work, since those allocate.
struct Idle;

unsafe impl Resolver for Idle {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        extern "C" fn succeed() -> CUresult {
            CUresult::CUDA_SUCCESS
        }
        let skipped = [
            c"cuEventRecord",
            c"cuGraphLaunch",
            c"cuLaunchKernelEx",
            c"cuMemcpyAsync",
            c"cuStreamIsCapturing",
            c"cuStreamSynchronize",
            c"cuStreamWaitEvent",
        ];
        if skipped.contains(&name) {
            Ok(NonNull::new(succeed as *mut c_void))
        } else {
            cupria_cpu::DEVICE.resolve(name, version)
        }
    }
}

/// Those of the third run: the first ones may fill caches.
fn allocations<T>(mut operation: impl FnMut() -> cupria::Result<T>) -> usize {
    let mut run = || {
        let before = ALLOCATIONS.get();
        drop(operation().unwrap());
        ALLOCATIONS.get() - before
    };
    [run(), run(), run()][2]
}

#[test]
fn only_a_new_object_allocates_and_once() -> cupria::Result<()> {
    unsafe { std::env::set_var("CUPRIA_REUSE_BUFFERS", "1") };
    driver::set_resolver(&Idle).unwrap();
    unsafe { driver::cuInit(0) }?;
    let (stream, other, config) = (common::stream()?, common::stream()?, LaunchConfig::new(1, 1));
    let device = stream.device()?;
    let plain = EventOptions::default();
    device.set_current()?;
    let kernel = common::kernel(r#"extern "C" __global__ void k(float, const float *, size_t) {}"#, "k")?;
    let x = stream.alloc::<f32>(4)?;
    let mut y = stream.alloc::<f32>(4)?;
    let event = device.create_event(plain)?;
    let arguments = (2.0, &x, 4);
    let definition = GraphDefinition::new()?;
    definition.add(Action::Kernel(KernelCall::new(&kernel, config, arguments)?), &[])?;
    let graph = definition.instantiate(&InstantiateOptions::default())?;
    let prepared = stream.prepare(&kernel, config, arguments)?;

    assert_eq!(allocations(|| unsafe { stream.launch(&kernel, config, arguments) }), 0);
    assert_eq!(allocations(|| unsafe { other.launch(&kernel, config, arguments) }), 0);
    assert_eq!(allocations(|| unsafe { Stream::default_stream().launch(&kernel, config, arguments) }), 0);
    assert_eq!(allocations(|| unsafe { prepared.launch() }), 0);
    assert_eq!(allocations(|| unsafe { graph.launch(&stream) }), 0);
    assert_eq!(allocations(|| stream.copy(&x, &mut y)), 0);
    assert_eq!(allocations(|| stream.record(&event)), 0);
    assert_eq!(allocations(|| stream.wait_event(&event)), 0);
    assert_eq!(allocations(|| stream.sync()), 0);
    assert_eq!(allocations(|| device.create_event(plain)), 0);
    assert_eq!(allocations(|| stream.record_new(plain)), 0);
    assert_eq!(allocations(|| stream.wait(&other)), 0);
    let fresh = common::stream()?;
    assert_eq!(allocations(|| fresh.alloc::<f32>(256)), 1);
    assert_eq!(allocations(|| stream.alloc::<f32>(256)), 1, "a stream that has waited reuses an event");
    Ok(())
}
