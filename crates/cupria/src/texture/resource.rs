//! The memory that a texture reads.

use cupria_sys::driver::{
    self, CUDA_RESOURCE_DESC, CUDA_RESOURCE_DESC_v1_res_linear, CUDA_RESOURCE_DESC_v1_res_pitch2D,
    CUresourcetype,
};

use super::{MipmappedArray, OpaqueArray, Texel};
use crate::error::fetch;
use crate::track::Operand;
use crate::{Buffer, Device, Error, Placement, Result};

/// An array, a mipmap, or a buffer with a type for its elements.
#[derive(Clone, Debug)]
pub struct TextureResource(pub(super) Memory);

#[derive(Clone, Debug)]
pub(super) enum Memory {
    Array(OpaqueArray),
    Mipmap(MipmappedArray),
    Linear(Buffer, Texel),
    Pitched { buffer: Buffer, texel: Texel, width: usize, height: usize, pitch: usize },
}

impl From<OpaqueArray> for TextureResource {
    fn from(array: OpaqueArray) -> Self {
        Self(Memory::Array(array))
    }
}

impl From<MipmappedArray> for TextureResource {
    fn from(array: MipmappedArray) -> Self {
        Self(Memory::Mipmap(array))
    }
}

fn check_at_most(what: &str, value: usize, limit: i32) -> Result<()> {
    if value <= limit as usize {
        return Ok(());
    }
    Err(Error::refused(format_args!("the texture's {what} ({value}) exceeds the device's limit, {limit}")))
}

fn check_aligned(what: &str, value: u64, alignment: i32) -> Result<()> {
    if value.is_multiple_of(alignment as u64) {
        return Ok(());
    }
    Err(Error::refused(format_args!("a texture's {what} must be a multiple of {alignment}, got {value}")))
}

impl TextureResource {
    /// The first `size` bytes of a buffer, for `tex1Dfetch`, which neither filters nor wraps.
    pub fn linear(buffer: &Buffer, texel: Texel, size: usize) -> Result<Self> {
        let available = buffer.size();
        let element = texel.size();
        Err(Error::invalid(if size > available {
            format!("size_bytes ({size}) exceeds buffer.size ({available})")
        } else if size < element {
            format!("size_bytes ({size}) must be at least one element ({element} bytes)")
        } else if !size.is_multiple_of(element) {
            format!("size_bytes ({size}) must be a multiple of element size ({element})")
        } else {
            return Ok(Self(Memory::Linear(buffer.slice(..size)?, texel)));
        }))
    }

    /// An image in a buffer, whose rows are `pitch` bytes apart.
    pub fn pitched(buffer: &Buffer, texel: Texel, width: usize, height: usize, pitch: usize) -> Result<Self> {
        let available = buffer.size();
        let row = width.saturating_mul(texel.size());
        Err(Error::invalid(if width == 0 || height == 0 {
            "width and height must be >= 1".to_owned()
        } else if pitch < row {
            format!("pitch_bytes ({pitch}) must be at least a row's {row} bytes")
        } else if pitch.saturating_mul(height) > available {
            format!("height * pitch_bytes ({height} * {pitch}) exceeds buffer.size ({available})")
        } else {
            return Ok(Self(Memory::Pitched { buffer: buffer.clone(), texel, width, height, pitch }));
        }))
    }

    /// The elements' type.
    pub fn texel(&self) -> Texel {
        match &self.0 {
            Memory::Array(array) => array.options().texel(),
            Memory::Mipmap(array) => array.options().texel(),
            Memory::Linear(_, texel) | Memory::Pitched { texel, .. } => *texel,
        }
    }

    /// What keeps the memory alive.
    pub(super) fn operand(&self) -> Operand {
        match &self.0 {
            Memory::Array(array) => array.memory.clone(),
            Memory::Mipmap(array) => array.memory.clone(),
            Memory::Linear(buffer, _) | Memory::Pitched { buffer, .. } => Operand::Buffer(buffer.clone()),
        }
    }

    fn check_device(&self, device: Device) -> Result<()> {
        let placement = match &self.0 {
            Memory::Array(array) => Placement::Device(array.context().device()),
            Memory::Mipmap(array) => Placement::Device(array.context().device()),
            Memory::Linear(buffer, _) | Memory::Pitched { buffer, .. } => buffer.placement()?,
        };
        match placement {
            Placement::PageableHost => Err(Error::invalid("a texture cannot read ordinary host memory")),
            Placement::Device(home) if home != device => {
                let home = home.ordinal();
                let device = device.ordinal();
                Err(Error::invalid(format!("the resource is on device {home}, not on device {device}")))
            }
            _ => Ok(()),
        }
    }

    /// The driver's form, if `device` can read it.
    pub(super) fn describe(&self, device: Device) -> Result<CUDA_RESOURCE_DESC> {
        self.check_device(device)?;
        let limits = device.properties();
        let mut raw = CUDA_RESOURCE_DESC::default();
        let format = self.texel().format.raw();
        let channels = self.texel().channels;
        if let Memory::Linear(buffer, _) | Memory::Pitched { buffer, .. } = &self.0 {
            check_aligned("address", buffer.address(), limits.texture_alignment()?)?;
        }
        match self.0 {
            Memory::Array(ref array) => {
                raw.resType = CUresourcetype::CU_RESOURCE_TYPE_ARRAY;
                raw.res.array.hArray = array.raw();
            }
            Memory::Mipmap(ref array) => {
                raw.resType = CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
                raw.res.mipmap.hMipmappedArray = array.raw();
            }
            Memory::Linear(ref buffer, texel) => {
                // The device's attribute of that name is lower than the true limit.
                // SAFETY: `fetch` passes a valid pointer.
                let most: usize = fetch(|most| unsafe {
                    driver::cuDeviceGetTexture1DLinearMaxWidth(most, format, channels, device.raw())
                })?;
                check_at_most("width", buffer.size() / texel.size(), most.try_into().unwrap_or(i32::MAX))?;
                raw.resType = CUresourcetype::CU_RESOURCE_TYPE_LINEAR;
                raw.res.linear = CUDA_RESOURCE_DESC_v1_res_linear {
                    devPtr: buffer.address(),
                    format,
                    numChannels: channels,
                    sizeInBytes: buffer.size(),
                };
            }
            Memory::Pitched { ref buffer, width, height, pitch, .. } => {
                check_at_most("width", width, limits.maximum_texture2d_linear_width()?)?;
                check_at_most("height", height, limits.maximum_texture2d_linear_height()?)?;
                check_at_most("pitch", pitch, limits.maximum_texture2d_linear_pitch()?)?;
                check_aligned("pitch", pitch as u64, limits.texture_pitch_alignment()?)?;
                raw.resType = CUresourcetype::CU_RESOURCE_TYPE_PITCH2D;
                raw.res.pitch2D = CUDA_RESOURCE_DESC_v1_res_pitch2D {
                    devPtr: buffer.address(),
                    format,
                    numChannels: channels,
                    width,
                    height,
                    pitchInBytes: pitch,
                };
            }
        }
        Ok(raw)
    }
}
