//! Fails each driver call in turn, as `failure_sweep.py` does, for what the CPU device lacks: OpenGL,
//! checkpoints and tensor maps. Stand-ins supply those calls, and keep count.

#![cfg(feature = "cpu")]
#![allow(clippy::unwrap_used, clippy::undocumented_unsafe_blocks, reason = "this is a test")]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cupria::sys::Resolver;
use cupria::sys::driver::{self, CUarray, CUdevice, CUdevice_attribute, CUresult};
use cupria::texture::{
    ArrayFormat, ArrayOptions, GraphicsResource, GraphicsUse, OpaqueArray, Texel, TextureOptions,
};
use cupria::{Buffer, DataType, Device, Result, Stream, StridedView, TensorBox, TensorMap};

mod common;

const SUCCESS: CUresult = CUresult::CUDA_SUCCESS;
const GL_TEXTURE_2D: u32 = 0x0DE1;

/// Whether each registered resource is mapped.
static RESOURCES: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());
/// Calls that a driver would refuse, such as a second release.
static MISUSES: AtomicUsize = AtomicUsize::new(0);
static WARNINGS: AtomicUsize = AtomicUsize::new(0);
/// What stands for OpenGL's buffer and image.
static OBJECTS: Mutex<Option<(Buffer, OpaqueArray)>> = Mutex::new(None);

/// Takes a turn in the CPU device's count of calls, so that a stand-in fails when that comes to it.
fn turn() -> CUresult {
    unsafe { driver::cuDeviceGetCount(&mut 0) }.err().and_then(|error| error.status()).unwrap_or(SUCCESS)
}

fn give<T>(place: *mut T, make: impl FnOnce() -> T) -> CUresult {
    let status = turn();
    if status == SUCCESS {
        unsafe { place.write(make()) };
    }
    status
}

fn change(resource: usize, was_mapped: bool, is_mapped: Option<bool>) {
    let mut resources = RESOURCES.lock().unwrap();
    MISUSES.fetch_add((resources.remove(&resource) != Some(was_mapped)).into(), Relaxed);
    resources.extend(is_mapped.map(|is_mapped| (resource, is_mapped)));
}

extern "C" fn register(resource: *mut usize) -> CUresult {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    give(resource, || {
        let resource = NEXT.fetch_add(1, Relaxed);
        RESOURCES.lock().unwrap().insert(resource, false);
        resource
    })
}

extern "C" fn map(_count: u32, resource: &usize) -> CUresult {
    give(&mut (), || change(*resource, false, Some(true)))
}

// As on the CPU device, a release that is made to fail still takes effect.
extern "C" fn unmap(_count: u32, resource: &usize) -> CUresult {
    change(*resource, true, Some(false));
    turn()
}

extern "C" fn unregister(resource: usize) -> CUresult {
    change(resource, false, None);
    turn()
}

extern "C" fn mapped_pointer(address: *mut u64, size: &mut usize, resource: usize) -> CUresult {
    change(resource, true, Some(true));
    *size = 4;
    give(address, || OBJECTS.lock().unwrap().as_ref().unwrap().0.address())
}

extern "C" fn mapped_array(array: *mut CUarray, resource: usize) -> CUresult {
    change(resource, true, Some(true));
    give(array, || OBJECTS.lock().unwrap().as_ref().unwrap().1.raw())
}

extern "C" fn keeps_nothing() -> CUresult {
    turn()
}

extern "C" fn attribute(value: &mut i32, attribute: CUdevice_attribute, device: CUdevice) -> CUresult {
    let own = cupria_cpu::DEVICE.resolve(c"cuDeviceGetAttribute", 2000).unwrap().unwrap();
    let own = unsafe { std::mem::transmute::<NonNull<c_void>, driver::pfn::cuDeviceGetAttribute>(own) };
    let status = unsafe { own(value, attribute, device) };
    if attribute == CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR {
        *value = 10;
    }
    status
}

struct StandIn;

unsafe impl Resolver for StandIn {
    fn resolve(&self, name: &CStr, version: i32) -> Result<Option<NonNull<c_void>>, String> {
        Ok(NonNull::new(match name.to_str().unwrap() {
            "cuGraphicsGLRegisterBuffer" | "cuGraphicsGLRegisterImage" => register as _,
            "cuGraphicsMapResources" => map as _,
            "cuGraphicsUnmapResources" => unmap as _,
            "cuGraphicsUnregisterResource" => unregister as _,
            "cuGraphicsResourceGetMappedPointer" => mapped_pointer as _,
            "cuGraphicsSubResourceGetMappedArray" => mapped_array as _,
            "cuDeviceGetAttribute" => attribute as _,
            text if text.starts_with("cuTensorMap") || text.starts_with("cuCheckpoint") => keeps_nothing as _,
            _ => return cupria_cpu::DEVICE.resolve(name, version),
        }))
    }
}

impl cupria::Hooks for StandIn {
    fn warn(&self, _message: &str) {
        WARNINGS.fetch_add(1, Relaxed);
    }
}

type Job = fn(&Stream, &Stream) -> Result<()>;

fn opengl_buffer(stream: &Stream, other: &Stream) -> Result<()> {
    let resource = GraphicsResource::from_gl_buffer(&stream.context()?, 1, &[GraphicsUse::WriteDiscard])?;
    let mapping = resource.map(stream)?;
    mapping.buffer()?.fill(cupria::FillValue::U8(7), other)?;
    mapping.end(None)?;
    // This mapping ends with its buffer, which is then all that holds the registration.
    let buffer = resource.map(other)?.buffer()?;
    drop((mapping, resource));
    buffer.fill(cupria::FillValue::U8(7), stream)
}

fn opengl_image(stream: &Stream, other: &Stream) -> Result<()> {
    let context = stream.context()?;
    let mapping = GraphicsResource::from_gl_image(&context, 1, GL_TEXTURE_2D, &[])?.map(stream)?;
    let array = mapping.array(0, 0)?;
    array.copy_from_host(&[7u32], other)?;
    common::use_on(&context.create_texture(array.into(), &TextureOptions::default())?, other)?;
    other.sync()?;
    mapping.end_or_warn();
    Ok(())
}

fn tensor_maps(stream: &Stream, other: &Stream) -> Result<()> {
    let tensor = || {
        let layout = cupria::StridedLayout::row_major(&[1, 4, 16], 4)?;
        StridedView::from_buffer(stream.upload(&[0f32; 64])?.into_bytes(), layout, Some(DataType::F32))
    };
    let mut options = cupria::TensorMapOptions::default();
    options.swizzle = cupria::Swizzle::Bytes64;
    for shape in [
        TensorBox::Tiled(vec![1, 4, 4]),
        TensorBox::Im2col { lower_corner: vec![0], upper_corner: vec![0], channels: 4, pixels: 4 },
        TensorBox::Im2colWide { lower_corner: 0, upper_corner: 0, channels: 4, pixels: None },
    ] {
        common::use_on(&TensorMap::new(&tensor()?, &shape, &options)?.moved_to(&tensor()?)?, other)?;
    }
    Ok(())
}

fn checkpoints(_: &Stream, _: &Stream) -> Result<()> {
    let process = cupria::checkpoint::Process::new(std::process::id().into())?;
    process.state().and_then(|_| process.restore_thread_id())?;
    process.lock(None).and_then(|()| process.checkpoint())?;
    process.restore(&[]).and_then(|()| process.unlock())
}

/// All that must be the same after a job as before it. Events are left out, since some are kept for reuse.
fn holdings(device: Device) -> impl PartialEq + std::fmt::Debug {
    device.sync().unwrap();
    let mut handles = cupria_cpu::testing::live_handles();
    handles.remove("events");
    let refused = MISUSES.load(Relaxed) as u64 + cupria_cpu::testing::refused_release_count();
    (handles, RESOURCES.lock().unwrap().clone(), refused, cupria::Context::current().unwrap())
}

#[test]
fn a_failure_at_any_call_is_reported_and_leaks_nothing() {
    // As in `HAVE_A_FALLBACK` of the Python sweep. No stand-in is among them.
    let have_a_fallback = BTreeSet::from([
        "cuThreadExchangeStreamCaptureMode",
        "cuStreamIsCapturing",
        "cuStreamQuery",
        "cuStreamWaitEvent",
        "cuEventCreate",
        "cuEventRecord",
        "cuEventQuery",
        "cuCtxGetCurrent",
        "cuCtxPushCurrent",
        "cuCtxGetId",
        "cuCtxGetDevice",
        "cuDevicePrimaryCtxGetState",
    ]);
    driver::set_resolver(&StandIn).unwrap();
    unsafe { driver::cuInit(0) }.unwrap();
    cupria::set_hooks(&StandIn);
    let device = Device::new(0).unwrap();
    let image = ArrayOptions::new(&[1, 1], Texel::new(ArrayFormat::U32, 1).unwrap()).unwrap();
    *OBJECTS.lock().unwrap() = Some((
        device.create_stream().unwrap().upload(&[0u32]).unwrap().into_bytes(),
        device.primary_context().unwrap().create_array(image).unwrap(),
    ));
    let before = holdings(device);
    let mut outcomes = BTreeMap::new();
    for (index, job) in [opengl_buffer as Job, opengl_image, tensor_maps, checkpoints].iter().enumerate() {
        for n in 1.. {
            let streams = [(); 2].map(|()| device.create_stream().unwrap());
            cupria_cpu::testing::fail_call(n, CUresult::CUDA_ERROR_UNKNOWN);
            let outcome = job(&streams[0], &streams[1]);
            let failed = cupria_cpu::testing::failed_call();
            cupria_cpu::testing::fail_call(0, SUCCESS);
            drop(streams);
            let place = format!("job {index}, call {n} ({failed:?}), {outcome:?}");
            assert_eq!(holdings(device), before, "{place}");
            let has_warned = WARNINGS.swap(0, Relaxed) > 0;
            let report = outcome.map_or(Some("raised"), |()| has_warned.then_some("warned"));
            let Some(name) = failed else {
                assert!(n > 1 && report.is_none(), "{place}");
                break;
            };
            assert!(report.is_some() || have_a_fallback.contains(name), "{place}");
            *outcomes.entry(report.unwrap_or("fell back")).or_insert(0) += 1;
        }
    }
    println!("{} failed calls: {outcomes:?}", outcomes.values().sum::<u32>());
}
