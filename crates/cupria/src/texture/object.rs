//! The handles through which kernels sample and write arrays.

use cupria_sys::driver::{self, CUDA_TEXTURE_DESC, CUaddress_mode, CUfilter_mode};

use super::resource::Memory;
use super::{ArrayFormat, OpaqueArray, Owned, TextureResource};
use crate::track::Operand;
use crate::{Argument, Context, Device, Error, Result, Submission, Trace, Tracer, Value};

/// What a coordinate outside the texture reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AddressMode {
    /// The texture repeats. It needs normalised coordinates.
    Wrap = 0,
    /// The nearest element.
    #[default]
    Clamp = 1,
    /// The texture repeats, reflected each time. It needs normalised coordinates.
    Mirror = 2,
    /// The border's colour.
    Border = 3,
}

/// What a coordinate between elements, or between levels, reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FilterMode {
    /// The nearest.
    #[default]
    Point = 0,
    /// A blend, with weights in steps of 1/256.
    Linear = 1,
}

/// What integers are read as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadMode {
    /// Integers.
    #[default]
    ElementType,
    /// Floats from 0, or from -1 if they are signed, to 1.
    NormalizedFloat,
}

/// How a texture is sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TextureOptions {
    /// The modes along the width, the height and the depth.
    pub address: [AddressMode; 3],
    /// The filter between elements.
    pub filter: FilterMode,
    /// What integers are read as.
    pub read: ReadMode,
    /// Whether coordinates run from 0 to 1. A mipmap needs that.
    pub normalized_coordinates: bool,
    /// Whether bytes are converted from sRGB.
    pub srgb: bool,
    /// Whether two levels are blended even where one would nearly do.
    pub exact_trilinear: bool,
    /// Whether filters cross the edges of a cube map's faces.
    pub seamless_cubemap: bool,
    /// The most anisotropy, which the driver keeps within 1 to 16.
    pub max_anisotropy: u32,
    /// The filter between levels.
    pub level_filter: FilterMode,
    /// What is added to the level.
    pub level_bias: f32,
    /// The lowest level that is read.
    pub min_level: f32,
    /// The highest level that is read. At 0, the default, only the first is.
    pub max_level: f32,
    /// The colour for [`AddressMode::Border`].
    pub border: [f32; 4],
}

impl TextureOptions {
    fn check(&self, resource: &TextureResource) -> Result<()> {
        let format = resource.texel().format;
        let is_sampled = !matches!(resource.0, Memory::Linear(..));
        let is_mipmap = matches!(resource.0, Memory::Mipmap(_));
        let blends =
            self.filter == FilterMode::Linear || (is_mipmap && self.level_filter == FilterMode::Linear);
        let repeats = self.address.iter().any(|mode| matches!(mode, AddressMode::Wrap | AddressMode::Mirror));
        Err(Error::refused(if is_mipmap && !self.normalized_coordinates {
            "a texture of a mipmap needs normalized coordinates"
        } else if is_sampled && blends && format.is_integer() && self.read == ReadMode::ElementType {
            "integers are only filtered linearly when they are read as normalized floats"
        } else if format.is_integer() && format.size() == 4 && self.read == ReadMode::NormalizedFloat {
            "32-bit integers cannot be read as normalized floats"
        } else if self.srgb && format != ArrayFormat::U8 {
            "only unsigned bytes can be converted from sRGB"
        } else if is_mipmap && self.min_level > self.max_level {
            "the lowest mipmap level is above the highest"
        } else {
            if is_sampled && repeats && !self.normalized_coordinates {
                crate::warn(
                    "a texture without normalized coordinates clamps them; it does not wrap or mirror",
                );
            }
            return Ok(());
        }))
    }

    fn raw(&self, format: ArrayFormat) -> CUDA_TEXTURE_DESC {
        let flags = [
            (format.is_integer() && self.read == ReadMode::ElementType, driver::CU_TRSF_READ_AS_INTEGER),
            (self.normalized_coordinates, driver::CU_TRSF_NORMALIZED_COORDINATES),
            (self.srgb, driver::CU_TRSF_SRGB),
            (self.exact_trilinear, driver::CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION),
            (self.seamless_cubemap, driver::CU_TRSF_SEAMLESS_CUBEMAP),
        ];
        CUDA_TEXTURE_DESC {
            addressMode: self.address.map(|mode| CUaddress_mode(mode as u32)),
            filterMode: CUfilter_mode(self.filter as u32),
            flags: flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum(),
            maxAnisotropy: self.max_anisotropy,
            mipmapFilterMode: CUfilter_mode(self.level_filter as u32),
            mipmapLevelBias: self.level_bias,
            minMipmapLevelClamp: self.min_level,
            maxMipmapLevelClamp: self.max_level,
            borderColor: self.border,
            ..Default::default()
        }
    }
}

macro_rules! objects {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        ///
        /// It holds its memory. Clones share it, and it is destroyed once the last is gone and its
        /// launches have finished.
        #[derive(Clone, Debug)]
        pub struct $name {
            raw: u64,
            device: Device,
            /// The handle, and its memory.
            operands: [Operand; 2],
        }

        impl $name {
            fn new(mut owned: Owned<u64>, resource: &TextureResource, written: Option<&OpaqueArray>) -> Self {
                let raw = owned.raw;
                let device = owned.context.device();
                let memory = resource.operand();
                owned.memory = Some(memory.clone());
                Self { raw, device, operands: [owned.into_operand(written), memory] }
            }

            /// The driver's handle, for a kernel that wants it in a struct or in memory.
            pub fn raw(&self) -> u64 {
                self.raw
            }

            /// The device that it is on.
            pub fn device(&self) -> Device {
                self.device
            }

            /// That of its memory.
            #[doc(hidden)]
            pub fn annotation(&self) -> Option<crate::Annotation> {
                self.operands[1].annotation()
            }
        }

        impl Argument for $name {
            fn value(&self) -> Value<'_> {
                Value::Address(self.raw)
            }

            fn add_uses<'a>(&'a self, submission: &mut Submission<'a>) -> Result<()> {
                submission.add_operands(&self.operands)
            }
        }
    )*};
}

objects! {
    /// A launch argument for a `cudaTextureObject_t`.
    Texture
    /// A launch argument for a `cudaSurfaceObject_t`.
    Surface
}

impl Trace for Texture {
    fn trace(&self, tracer: &mut dyn Tracer) {
        self.operands.iter().for_each(|operand| operand.trace(tracer));
    }
}

impl Surface {
    pub(crate) fn operands(&self) -> &[Operand] {
        &self.operands
    }
}

impl Context {
    /// Makes a texture that samples `resource`.
    pub fn create_texture(&self, resource: TextureResource, options: &TextureOptions) -> Result<Texture> {
        options.check(&resource)?;
        let memory = resource.describe(self.device())?;
        let sampling = options.raw(resource.texel().format);
        // SAFETY: the descriptions outlive the call, and the two functions are a pair.
        let owned = unsafe {
            let create = |raw| driver::cuTexObjectCreate(raw, &memory, &sampling, std::ptr::null());
            Owned::create(self, "a texture", create, driver::cuTexObjectDestroy)
        }?;
        Ok(Texture::new(owned, &resource, None))
    }

    /// Makes a surface that reads and writes an array which [allows](super::ArrayOptions::with_surfaces) that.
    pub fn create_surface(&self, resource: TextureResource) -> Result<Surface> {
        let Memory::Array(array) = &resource.0 else {
            return Err(Error::invalid("a surface must be array-backed; of a mipmap, give it one level"));
        };
        if !array.options().allows_surfaces() {
            return Err(Error::invalid("a surface needs an array made with is_surface_load_store=True"));
        }
        let memory = resource.describe(self.device())?;
        // SAFETY: as above.
        let owned = unsafe {
            let create = |raw| driver::cuSurfObjectCreate(raw, &memory);
            Owned::create(self, "a surface", create, driver::cuSurfObjectDestroy)
        }?;
        Ok(Surface::new(owned, &resource, Some(array)))
    }
}
