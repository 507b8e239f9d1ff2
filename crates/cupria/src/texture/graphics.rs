//! OpenGL's buffers and images, lent to CUDA.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cupria_sys::driver::{self, CUgraphicsResource, CUresult};
use parking_lot::Mutex;

use super::{ArrayOptions, OpaqueArray, Owned};
use crate::error::fetch;
use crate::track::{self};
use crate::{Buffer, Context, Error, MemoryResource, Placement, Result, Stream};

/// What CUDA will do with an OpenGL object. With none of these, it reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GraphicsUse {
    /// It only reads.
    ReadOnly = 1,
    /// It overwrites all, so the former contents need not be kept.
    WriteDiscard = 2,
    /// It makes surfaces of an image.
    Surfaces = 4,
    /// It gathers from textures of an image.
    TextureGather = 8,
}

/// `GL_TEXTURE_2D`, `_RECTANGLE`, `_CUBE_MAP`, `_3D`, `_2D_ARRAY`, and `GL_RENDERBUFFER`.
const IMAGE_TARGETS: [u32; 6] = [0x0DE1, 0x84F5, 0x8513, 0x806F, 0x8C1A, 0x8D41];

struct Registration {
    handle: Owned<CUgraphicsResource>,
    is_image: bool,
    is_mapped: AtomicBool,
}

/// An OpenGL buffer or image that is registered with CUDA. Clones and mappings share the registration.
///
/// Make it, map it and drop it on a thread where its OpenGL context is current.
#[derive(Clone)]
pub struct GraphicsResource(Arc<Registration>);

/// A resource while it is CUDA's. OpenGL has it back once this, and all that was made of it, is dropped,
/// and then comes after the work that used it.
#[derive(Clone)]
pub struct GraphicsMapping {
    active: Arc<ActiveMapping>,
    /// Empty for an image. Its free unmaps it.
    memory: Buffer,
}

struct ActiveMapping {
    registration: Mutex<Option<Arc<Registration>>>,
    stream: Stream,
    placement: Placement,
}

impl Registration {
    fn unmap(&self, stream: &Stream) -> Result<()> {
        // It is tried whatever else fails, since a resource that is mapped cannot be unregistered.
        let mut raw = self.handle.raw;
        let context = stream.context();
        let _visit = stream.visit();
        let outcome = context.as_ref().unwrap_or(&self.handle.context).releasing(|| {
            // SAFETY: the resource is registered.
            Ok(unsafe { driver::cuGraphicsUnmapResources(1, &mut raw, stream.reachable()) }?)
        });
        self.is_mapped.store(false, Ordering::Release);
        outcome
    }
}

impl ActiveMapping {
    fn take(&self) -> Option<Arc<Registration>> {
        self.registration.lock().take()
    }
}

/// Only a mapping that failed half-way gets here unreturned.
impl Drop for ActiveMapping {
    fn drop(&mut self) {
        if let Some(registration) = self.take() {
            let stream = self.stream.clone();
            track::release("an OpenGL mapping", move || registration.unmap(&stream));
        }
    }
}

// SAFETY: it allocates nothing.
unsafe impl MemoryResource for ActiveMapping {
    fn allocate(&self, _size: usize, _stream: Option<&Stream>) -> Result<u64> {
        Err(Error::state("memory cannot be allocated from an OpenGL mapping"))
    }

    unsafe fn deallocate(&self, _address: u64, _size: usize, stream: Option<&Stream>) -> Result<()> {
        self.take().map_or(Ok(()), |registration| registration.unmap(stream.unwrap_or(&self.stream)))
    }

    fn placement(&self) -> Result<Placement> {
        Ok(self.placement)
    }
}

/// The driver would refuse, and ruin the capture.
fn check_not_capturing(stream: &Stream) -> Result<()> {
    if !stream.is_capturing()? {
        return Ok(());
    }
    let problem = "an OpenGL resource cannot be mapped or unmapped on a stream that is capturing";
    Err(Error::driver(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, problem))
}

impl GraphicsResource {
    fn register(context: &Context, name: u32, target: Option<u32>, uses: &[GraphicsUse]) -> Result<Self> {
        if uses.contains(&GraphicsUse::ReadOnly) && uses.contains(&GraphicsUse::WriteDiscard) {
            return Err(Error::refused("a resource cannot be both read-only and overwritten"));
        }
        if let Some(target) = target.filter(|target| !IMAGE_TARGETS.contains(target)) {
            return Err(Error::refused(format_args!(
                "{target:#x} is not an OpenGL target that CUDA can share"
            )));
        }
        crate::backend::require_gpu("OpenGL resources")?;
        let flags = uses.iter().fold(0, |flags, &flag| flags | flag as u32);
        // SAFETY: the driver checks OpenGL's names, and the functions are a pair.
        let handle = unsafe {
            let create = |raw| match target {
                Some(target) => driver::cuGraphicsGLRegisterImage(raw, name, target, flags),
                None => driver::cuGraphicsGLRegisterBuffer(raw, name, flags),
            };
            let what = "the registration of an object of the thread's current OpenGL context";
            Owned::create(context, what, create, driver::cuGraphicsUnregisterResource)
        }?;
        Ok(Self(Arc::new(Registration { handle, is_image: target.is_some(), is_mapped: false.into() })))
    }

    /// Registers a buffer object of the current OpenGL context.
    pub fn from_gl_buffer(context: &Context, buffer: u32, uses: &[GraphicsUse]) -> Result<Self> {
        Self::register(context, buffer, None, uses)
    }

    /// Registers a texture or a renderbuffer of the current OpenGL context. `target` is such as `GL_TEXTURE_2D`.
    pub fn from_gl_image(context: &Context, image: u32, target: u32, uses: &[GraphicsUse]) -> Result<Self> {
        Self::register(context, image, Some(target), uses)
    }

    /// The driver's handle.
    pub fn raw(&self) -> CUgraphicsResource {
        self.0.handle.raw
    }

    /// Whether a mapping lasts.
    pub fn is_mapped(&self) -> bool {
        self.0.is_mapped.load(Ordering::Acquire)
    }

    /// Takes the resource from OpenGL. Later work on `stream` comes after OpenGL's.
    pub fn map(&self, stream: &Stream) -> Result<GraphicsMapping> {
        let stream = stream.bind()?.into_owned();
        let context = &self.0.handle.context;
        if stream.device()? != context.device() {
            return Err(Error::invalid(
                "the stream is not of the device that the resource was registered on",
            ));
        }
        check_not_capturing(&stream)?;
        track::run_deferred();
        if self.0.is_mapped.swap(true, Ordering::AcqRel) {
            return Err(Error::state("the GraphicsResource is already mapped"));
        }
        let mut raw = self.raw();
        stream
            // SAFETY: the resource is registered.
            .within(|stream| Ok(unsafe { driver::cuGraphicsMapResources(1, &mut raw, stream) }?))
            .inspect_err(|_| self.0.is_mapped.store(false, Ordering::Release))?;
        let placement = Placement::Device(context.device());
        let active =
            Arc::new(ActiveMapping { registration: Mutex::new(Some(self.0.clone())), stream, placement });
        let (mut address, mut size) = (0, 0);
        if !self.0.is_image {
            let _scope = context.enter()?;
            // SAFETY: the resource is mapped, and both are valid places.
            unsafe { driver::cuGraphicsResourceGetMappedPointer(&mut address, &mut size, raw) }?;
        }
        // SAFETY: the range is valid until it is unmapped, which is its free.
        let memory = unsafe { Buffer::adopt(address, size, active.clone(), Some(&active.stream)) }?;
        Ok(GraphicsMapping { active, memory })
    }
}

impl GraphicsMapping {
    fn registration(&self) -> Result<Arc<Registration>> {
        self.active
            .registration
            .lock()
            .clone()
            .ok_or_else(|| Error::state("the GraphicsResource is not mapped"))
    }

    /// The bytes of a buffer object.
    pub fn buffer(&self) -> Result<Buffer> {
        if self.registration()?.is_image {
            let problem = "an image has no address; map it as an array";
            return Err(Error::driver(CUresult::CUDA_ERROR_NOT_MAPPED_AS_POINTER, problem));
        }
        Ok(self.memory.clone())
    }

    /// One level of an image, in one layer or cube face.
    pub fn array(&self, level: u32, layer: u32) -> Result<OpaqueArray> {
        let registration = self.registration()?;
        if !registration.is_image {
            let problem = "a buffer object is no array; map it as a buffer";
            return Err(Error::driver(CUresult::CUDA_ERROR_NOT_MAPPED_AS_ARRAY, problem));
        }
        let Owned { raw: resource, context, .. } = &registration.handle;
        let _scope = context.enter()?;
        // SAFETY: the resource is mapped, and the driver checks the indices.
        let raw = fetch(|raw| unsafe {
            driver::cuGraphicsSubResourceGetMappedArray(raw, *resource, layer, level)
        })?;
        // SAFETY: the array is valid while the resource is mapped.
        let options =
            ArrayOptions::from_raw(&fetch(|shape| unsafe { driver::cuArray3DGetDescriptor(shape, raw) })?)?;
        Ok(OpaqueArray {
            raw,
            options,
            context: context.clone(),
            memory: track::Operand::Buffer(self.memory.clone()),
            shares_memory: true,
        })
    }

    /// Gives the resource back to OpenGL now, on `stream` or else on the memory's own, after the work on all
    /// streams that used it. Doing so again does nothing. More work with anything that was made of this mapping
    /// is then refused.
    pub fn end(&self, stream: Option<&Stream>) -> Result<()> {
        if self.registration().is_err() {
            return Ok(());
        }
        let own = self.memory.free_stream();
        let stream = stream.or(own.as_ref()).unwrap_or(&self.active.stream);
        check_not_capturing(stream)?;
        self.memory.hand_over_to(stream)?;
        self.memory.uses().note_gone(track::Gone::BackToOpenGl);
        self.active.take().map_or(Ok(()), |registration| registration.unmap(stream))
    }

    /// Like [`end`](Self::end), for a destructor: a failure is a warning.
    pub fn end_or_warn(self) {
        track::release("an OpenGL mapping", move || self.end(None));
    }
}
