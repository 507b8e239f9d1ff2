//! Lifetimes of textures and OpenGL mappings, on the CPU device with stand-ins for OpenGL.

#![cfg(feature = "cpu")]
#![allow(clippy::unwrap_used, clippy::undocumented_unsafe_blocks, reason = "this is a test")]

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::{Once, mpsc};

use cupria::sys::Resolver;
use cupria::sys::driver::{self, CUresult};
use cupria::texture::{ArrayFormat, ArrayOptions, GraphicsResource, Texel, TextureOptions};
use cupria::{Context, Device, Stream};

mod common;

thread_local!(static CALLS: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) });

struct StandIn;

unsafe impl Resolver for StandIn {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        macro_rules! logged {
            ($($function:ident)*) => {$(
                if name.to_bytes() == stringify!($function).as_bytes() {
                    extern "C" fn log() -> CUresult {
                        CALLS.with_borrow_mut(|calls| calls.push(stringify!($function)));
                        CUresult::CUDA_SUCCESS
                    }
                    return Ok(NonNull::new(log as *mut c_void));
                }
            )*};
        }
        logged! {
            cuGraphicsGLRegisterBuffer cuGraphicsUnregisterResource
            cuGraphicsMapResources cuGraphicsResourceGetMappedPointer cuGraphicsUnmapResources
        }
        cupria_cpu::DEVICE.resolve(name, version)
    }
}

fn start() -> (&'static Context, Stream, Texel) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        driver::set_resolver(&StandIn).unwrap();
        unsafe { driver::cuInit(0) }.unwrap();
    });
    let device = Device::new(0).unwrap();
    (
        device.primary_context().unwrap(),
        device.create_stream().unwrap(),
        Texel::new(ArrayFormat::F32, 1).unwrap(),
    )
}

/// One test, since any thread may carry out a release that was put off.
#[test]
fn a_texture_holds_its_memory_and_a_mapping_its_registration() {
    let (context, stream, texel) = start();
    let options = ArrayOptions::new(&[4, 2], texel).unwrap();
    let sampling = TextureOptions::default();
    let level = context.create_mipmapped_array(options, 3).unwrap().level(1).unwrap();
    let texture = context.create_texture(level.into(), &sampling).unwrap();
    let (open, gate) = mpsc::channel::<()>();
    stream.launch_host(move || _ = gate.recv()).unwrap();
    common::use_on(&texture, &stream).unwrap();
    drop(texture);
    let live = || ["textures", "mipmapped_arrays"].map(|kind| cupria_cpu::testing::live_handles()[kind]);
    assert_eq!(live(), [1, 1]);
    drop(open);
    stream.sync().unwrap();
    assert_eq!(live(), [0, 1]);
    context.sync().unwrap();
    assert_eq!(live(), [0, 0]);

    let resource = GraphicsResource::from_gl_buffer(context, 1, &[]).unwrap();
    let mapping = resource.map(&stream).unwrap();
    assert!(resource.map(&stream).is_err() && mapping.array(0, 0).is_err());
    let stale = mapping.buffer().unwrap();
    mapping.end(None).unwrap();
    let refusal = common::use_on(&stale, &stream).unwrap_err();
    assert!(refusal.to_string().contains("unmapped"), "{refusal}");
    drop(stale);
    let buffer = resource.map(&stream).unwrap().buffer().unwrap();
    CALLS.take();
    drop((mapping, resource));
    assert!(CALLS.take().is_empty());
    drop(buffer);
    assert_eq!(CALLS.take(), ["cuGraphicsUnmapResources", "cuGraphicsUnregisterResource"]);
}
