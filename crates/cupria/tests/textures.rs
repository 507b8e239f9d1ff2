//! Limits and lifetimes of textures and OpenGL mappings, on the CPU device with stand-ins for what it lacks.

#![cfg(feature = "cpu")]
#![allow(clippy::unwrap_used, clippy::undocumented_unsafe_blocks, reason = "this is a test")]

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::{Once, mpsc};

use cupria::sys::Resolver;
use cupria::sys::driver::{self, CUdevice, CUdevice_attribute, CUresult};
use cupria::texture::{ArrayFormat, ArrayOptions, GraphicsResource, Texel, TextureOptions, TextureResource};
use cupria::{Argument, Context, Device, Stream};

thread_local!(static CALLS: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) });

extern "C" fn attribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice) -> CUresult {
    let own = cupria_cpu::CpuDriver.resolve(c"cuDeviceGetAttribute", 2000).unwrap().unwrap();
    unsafe {
        let status = std::mem::transmute::<NonNull<c_void>, driver::pfn::cuDeviceGetAttribute>(own)(
            value, attribute, device,
        );
        if attribute.name().is_some_and(|name| name.contains("TEXTURE")) {
            *value = 64;
        }
        status
    }
}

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
            cuArray3DCreate cuArrayDestroy cuMipmappedArrayCreate cuMipmappedArrayGetLevel cuMipmappedArrayDestroy
            cuTexObjectCreate cuTexObjectDestroy cuGraphicsGLRegisterBuffer cuGraphicsUnregisterResource
            cuGraphicsMapResources cuGraphicsResourceGetMappedPointer cuGraphicsUnmapResources
        }
        if name == c"cuDeviceGetAttribute" {
            return Ok(NonNull::new(attribute as *mut c_void));
        }
        cupria_cpu::CpuDriver.resolve(name, version)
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
    let (options, sampling) = (ArrayOptions::new(&[4, 2], texel).unwrap(), TextureOptions::default());
    let level = context.create_mipmapped_array(options, 3).unwrap().level(1).unwrap();
    let texture = context.create_texture(level.into(), &sampling).unwrap();
    let (open, gate) = mpsc::channel::<()>();
    stream.launch_host(move || _ = gate.recv()).unwrap();
    texture.launched_on(&stream).unwrap();
    drop(texture);
    assert_eq!(CALLS.take(), ["cuMipmappedArrayCreate", "cuMipmappedArrayGetLevel", "cuTexObjectCreate"]);
    drop(open);
    stream.sync().unwrap();
    assert_eq!(CALLS.take(), ["cuTexObjectDestroy", "cuMipmappedArrayDestroy"]);

    let resource = GraphicsResource::from_gl_buffer(context, 1, &[]).unwrap();
    let mapping = resource.map(&stream).unwrap();
    assert!(resource.map(&stream).is_err() && mapping.array(0, 0).is_err());
    unsafe { mapping.end(None) }.unwrap();
    let buffer = resource.map(&stream).unwrap().buffer().unwrap();
    CALLS.take();
    drop((mapping, resource));
    assert!(CALLS.take().is_empty());
    drop(buffer);
    assert_eq!(CALLS.take(), ["cuGraphicsUnmapResources", "cuGraphicsUnregisterResource"]);

    let too_wide = context.create_array(ArrayOptions::new(&[65, 2], texel).unwrap());
    assert!(too_wide.unwrap_err().to_string().contains("exceeds the device's limit, [64, 64]"));
    let buffer = stream.upload(&[0u8; 1024]).unwrap().into_bytes();
    for (resource, problem) in [
        (TextureResource::linear(&buffer, texel, 260), "width (65) exceeds"),
        (TextureResource::linear(&buffer.slice(4..).unwrap(), texel, 4), "address must be a multiple of 64"),
        (TextureResource::pitched(&buffer, texel, 4, 4, 20), "pitch must be a multiple of 64"),
    ] {
        assert!(
            context.create_texture(resource.unwrap(), &sampling).unwrap_err().to_string().contains(problem)
        );
    }
    assert!(CALLS.take().is_empty());
}
