//! Textures, surfaces, the arrays behind them, and memory shared with OpenGL. The last needs a GPU.
//!
//! ```no_run
//! use cupria::texture::{ArrayFormat, ArrayOptions, FilterMode, Texel, TextureOptions};
//!
//! let device = cupria::Device::new(0)?;
//! let (context, stream) = (device.primary_context()?, device.create_stream()?);
//! let array = context.create_array(ArrayOptions::new(&[2, 2], Texel::new(ArrayFormat::F32, 1)?)?)?;
//! array.copy_from_host(&[0.0f32, 1.0, 2.0, 3.0], &stream)?;
//! let mut options = TextureOptions::default();
//! options.filter = FilterMode::Linear;
//! // A launch takes `&texture` for a `cudaTextureObject_t`.
//! let texture = context.create_texture(array.into(), &options)?;
//! # Ok::<(), cupria::Error>(())
//! ```

mod array;
mod format;
mod graphics;
mod object;
mod resource;

use std::sync::Arc;

use cupria_sys::driver;

pub use self::array::{MipmappedArray, OpaqueArray};
pub use self::format::{ArrayFormat, ArrayOptions, Texel};
pub use self::graphics::{GraphicsMapping, GraphicsResource, GraphicsUse};
pub use self::object::{AddressMode, FilterMode, ReadMode, Surface, Texture, TextureOptions};
pub use self::resource::TextureResource;
use crate::context::{ContextLifetime, outside_capture};
use crate::error::fetch;
use crate::memory::with_room;
use crate::track::{self, Operand, Postponed, Tracked};
use crate::{Context, Result, SharedOwner};

/// A handle, its context, and the memory that it refers to.
struct Owned<H: Copy + Send + 'static> {
    raw: H,
    what: &'static str,
    destroy: unsafe fn(H) -> Result<(), driver::Error>,
    context: Context,
    lifetime: ContextLifetime,
    memory: Option<Operand>,
    /// The size of memory that the handle owns, for which the driver waits until the device is idle.
    bytes: Option<usize>,
}

/// The memory of a texture or a surface, if `owner` is that of its handle.
pub(crate) fn memory_held_by(owner: &SharedOwner) -> Option<&Operand> {
    owner.downcast_ref::<Owned<u64>>()?.memory.as_ref()
}

impl<H: Copy + Default + Send> Owned<H> {
    /// # Safety
    /// `destroy` must be the function that ends what `create` makes.
    unsafe fn create(
        context: &Context,
        what: &'static str,
        create: impl Fn(*mut H) -> Result<(), driver::Error>,
        destroy: unsafe fn(H) -> Result<(), driver::Error>,
    ) -> Result<Self> {
        track::before_allocating();
        let lifetime = context.lifetime()?;
        let _scope = context.enter_unchecked()?;
        let raw = with_room(|| outside_capture(|| fetch(&create)));
        let raw = raw.map_err(|error| error.explained(format_args!("could not create {what}")))?;
        Ok(Self { raw, what, destroy, context: context.clone(), lifetime, memory: None, bytes: None })
    }

    /// Tuning looks among an operand's owners for an array that a kernel may write.
    fn into_operand(self, written: Option<&OpaqueArray>) -> Operand
    where
        H: Sync,
    {
        let lifetime = self.lifetime;
        let mut owners: Vec<SharedOwner> = vec![Arc::new(self)];
        owners.extend(written.map(|array| Arc::new(array.clone()) as _));
        Operand::Object(Tracked::new(owners, lifetime))
    }
}

impl<H: Copy + Send + 'static> Drop for Owned<H> {
    fn drop(&mut self) {
        let raw = self.raw;
        let destroy = self.destroy;
        let context = self.context.clone();
        let memory = self.memory.take();
        let lifetime = self.lifetime;
        let destroy = move || {
            let _kept = &memory;
            if lifetime.has_ended() {
                return Ok(());
            }
            // SAFETY: the handle's last user is gone.
            context.releasing(|| outside_capture(|| Ok(unsafe { destroy(raw) }?)))
        };
        match self.bytes {
            Some(bytes) => Postponed::new(self.what, bytes, destroy).enqueue(),
            None => track::release(self.what, destroy),
        }
    }
}
