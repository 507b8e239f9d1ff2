//! The elements and the shapes of arrays.

use cupria_sys::driver::{CUDA_ARRAY3D_DESCRIPTOR, CUDA_ARRAY3D_SURFACE_LDST, CUarray_format};

use crate::{Device, Error, ErrorKind, Result};

/// The type of one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names are those of the types")]
pub enum ArrayFormat {
    U8,
    U16,
    U32,
    I8,
    I16,
    I32,
    F16,
    F32,
}

impl ArrayFormat {
    const ALL: [Self; 8] =
        [Self::U8, Self::U16, Self::U32, Self::I8, Self::I16, Self::I32, Self::F16, Self::F32];

    /// The bytes of one channel.
    pub fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
        }
    }

    pub(super) fn is_integer(self) -> bool {
        !matches!(self, Self::F16 | Self::F32)
    }

    pub(super) fn raw(self) -> CUarray_format {
        match self {
            Self::U8 => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8,
            Self::U16 => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT16,
            Self::U32 => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT32,
            Self::I8 => CUarray_format::CU_AD_FORMAT_SIGNED_INT8,
            Self::I16 => CUarray_format::CU_AD_FORMAT_SIGNED_INT16,
            Self::I32 => CUarray_format::CU_AD_FORMAT_SIGNED_INT32,
            Self::F16 => CUarray_format::CU_AD_FORMAT_HALF,
            Self::F32 => CUarray_format::CU_AD_FORMAT_FLOAT,
        }
    }
}

/// One element of a texture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Texel {
    pub(super) format: ArrayFormat,
    pub(super) channels: u32,
}

impl Texel {
    /// An element of 1, 2 or 4 channels.
    pub fn new(format: ArrayFormat, channels: u32) -> Result<Self> {
        match channels {
            1 | 2 | 4 => Ok(Self { format, channels }),
            _ => Err(Error::invalid(format!("num_channels must be 1, 2, or 4, got {channels}"))),
        }
    }

    /// The type of each channel.
    pub fn format(self) -> ArrayFormat {
        self.format
    }

    /// The number of channels.
    pub fn channels(self) -> u32 {
        self.channels
    }

    /// The size in bytes.
    pub fn size(self) -> usize {
        self.format.size() * self.channels as usize
    }
}

/// The shape and the elements of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArrayOptions {
    /// The width, height and depth, with 0 for an axis that is absent.
    extents: [usize; 3],
    texel: Texel,
    allows_surfaces: bool,
}

impl ArrayOptions {
    /// `shape` is the width, and then perhaps the height and the depth: the reverse of NumPy's order.
    pub fn new(shape: &[usize], texel: Texel) -> Result<Self> {
        if !(1..=3).contains(&shape.len()) {
            return Err(Error::invalid(format!("shape rank must be 1, 2, or 3, got {}", shape.len())));
        }
        if let Some(axis) = shape.iter().position(|&extent| extent == 0) {
            return Err(Error::invalid(format!("shape[{axis}] must be >= 1")));
        }
        let extents = [0, 1, 2].map(|axis| shape.get(axis).copied().unwrap_or(0));
        Ok(Self { extents, texel, allows_surfaces: false })
    }

    /// Lets a [`Surface`](super::Surface) read and write the array.
    pub fn with_surfaces(self, allows_surfaces: bool) -> Self {
        Self { allows_surfaces, ..self }
    }

    /// The width, and then the height and the depth if there are any.
    pub fn shape(&self) -> &[usize] {
        &self.extents[..self.extents.iter().take_while(|&&extent| extent != 0).count()]
    }

    /// The elements' type.
    pub fn texel(&self) -> Texel {
        self.texel
    }

    /// Whether the array can back a surface.
    pub fn allows_surfaces(&self) -> bool {
        self.allows_surfaces
    }

    /// The bytes of all elements, packed.
    pub fn size(&self) -> usize {
        self.shape().iter().fold(self.texel.size(), |size, &extent| size.saturating_mul(extent))
    }

    /// The levels of a mipmap that ends in one element.
    pub fn most_levels(&self) -> u32 {
        self.shape().iter().fold(1, |most, extent| most.max(extent.ilog2() + 1))
    }

    pub(super) fn of_level(self, level: u32) -> Self {
        Self { extents: self.extents.map(|extent| (extent >> level).max(extent.min(1))), ..self }
    }

    pub(super) fn raw(&self) -> CUDA_ARRAY3D_DESCRIPTOR {
        CUDA_ARRAY3D_DESCRIPTOR {
            Width: self.extents[0],
            Height: self.extents[1],
            Depth: self.extents[2],
            Format: self.texel.format.raw(),
            NumChannels: self.texel.channels,
            Flags: if self.allows_surfaces { CUDA_ARRAY3D_SURFACE_LDST } else { 0 },
        }
    }

    pub(super) fn from_raw(raw: &CUDA_ARRAY3D_DESCRIPTOR) -> Result<Self> {
        let unknown =
            || Error::new(ErrorKind::Unsupported, format!("arrays of {:?} are not supported", raw.Format));
        let format =
            ArrayFormat::ALL.into_iter().find(|format| format.raw() == raw.Format).ok_or_else(unknown)?;
        Ok(Self {
            extents: [raw.Width, raw.Height, raw.Depth],
            texel: Texel::new(format, raw.NumChannels)?,
            allows_surfaces: raw.Flags & CUDA_ARRAY3D_SURFACE_LDST != 0,
        })
    }

    pub(super) fn check_limits(&self, device: Device, is_mipmapped: bool) -> Result<()> {
        let of = device.properties();
        let shape = self.shape();
        let fits =
            |limits: &[i32]| shape.iter().zip(limits).all(|(&extent, &limit)| extent <= limit as usize);
        let limits = match (shape.len(), self.allows_surfaces, is_mipmapped) {
            (1, true, _) => vec![of.maximum_surface1d_width()?],
            (2, true, _) => vec![of.maximum_surface2d_width()?, of.maximum_surface2d_height()?],
            (_, true, _) => vec![
                of.maximum_surface3d_width()?,
                of.maximum_surface3d_height()?,
                of.maximum_surface3d_depth()?,
            ],
            (1, _, true) => vec![of.maximum_texture1d_mipmapped_width()?],
            (2, _, true) => {
                vec![of.maximum_texture2d_mipmapped_width()?, of.maximum_texture2d_mipmapped_height()?]
            }
            (1, ..) => vec![of.maximum_texture1d_width()?],
            (2, ..) => vec![of.maximum_texture2d_width()?, of.maximum_texture2d_height()?],
            _ if fits(&[
                of.maximum_texture3d_width_alternate()?,
                of.maximum_texture3d_height_alternate()?,
                of.maximum_texture3d_depth_alternate()?,
            ]) =>
            {
                return Ok(());
            }
            _ => vec![
                of.maximum_texture3d_width()?,
                of.maximum_texture3d_height()?,
                of.maximum_texture3d_depth()?,
            ],
        };
        if fits(&limits) {
            return Ok(());
        }
        Err(Error::refused(format_args!("the shape {shape:?} exceeds the device's limit, {limits:?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_halve_down_to_one_element() {
        let base = ArrayOptions::new(&[9, 2], Texel::new(ArrayFormat::F16, 4).unwrap()).unwrap();
        let shapes: Vec<_> =
            (0..base.most_levels()).map(|level| base.of_level(level).shape().to_vec()).collect();
        assert_eq!(shapes, [[9, 2], [4, 1], [2, 1], [1, 1]]);
        assert_eq!(base.size(), 144);
        assert_eq!(ArrayOptions::from_raw(&base.with_surfaces(true).raw()), Ok(base.with_surfaces(true)));
    }
}
