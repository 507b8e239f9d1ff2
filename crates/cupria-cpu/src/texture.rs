//! Textures and surfaces as a kernel sees them.

/// How the bits of a channel are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are those of the types")]
pub enum Channel {
    Unsigned,
    Signed,
    Float,
}

/// One element of an image.
#[derive(Clone, Copy, Debug)]
pub struct Texel {
    /// The type of each channel.
    pub channel: Channel,
    /// 1, 2 or 4 bytes.
    pub channel_size: usize,
    /// 1, 2 or 4.
    pub channels: usize,
}

impl Texel {
    /// The size in bytes.
    pub fn size(self) -> usize {
        self.channel_size * self.channels
    }
}

/// Rows of elements in global memory.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// Where the first row starts.
    pub address: u64,
    /// The width, height and depth, with 0 for an axis that is absent.
    pub extents: [usize; 3],
    /// The bytes from one row to the next. Layers follow each other with no gap.
    pub pitch: usize,
    /// The elements' type.
    pub texel: Texel,
}

impl Image {
    /// The elements in a row, the rows in a layer, and the layers.
    pub fn counts(&self) -> [usize; 3] {
        self.extents.map(|extent| extent.max(1))
    }

    /// The bytes of a row's elements, which may be fewer than the pitch.
    pub fn row_size(&self) -> usize {
        self.counts()[0] * self.texel.size()
    }

    /// The address of byte `x` of row `y` of layer `z`.
    pub fn address_of(&self, [x, y, z]: [usize; 3]) -> u64 {
        self.address + ((z * self.counts()[1] + y) * self.pitch + x) as u64
    }

    /// The bytes from the first to the last.
    pub fn span(&self) -> usize {
        let [_, height, depth] = self.counts();
        (height * depth - 1) * self.pitch + self.row_size()
    }
}

/// What an index outside a texture reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the driver's")]
pub enum AddressMode {
    Wrap,
    Clamp,
    Mirror,
    Border,
}

impl AddressMode {
    /// The index to read among `count`, unless it is the border.
    fn resolve(self, index: i64, count: usize) -> Option<usize> {
        let count = count as i64;
        let index = match self {
            Self::Wrap => index.rem_euclid(count),
            Self::Clamp => index.clamp(0, count - 1),
            Self::Mirror => {
                let folded = index.rem_euclid(2 * count);
                folded.min(2 * count - 1 - folded)
            }
            Self::Border => index,
        };
        (0..count).contains(&index).then_some(index as usize)
    }
}

/// Images, and how to sample them.
#[derive(Clone, Debug)]
pub struct Texture {
    /// One or more, each half the size of the one before.
    pub levels: Vec<Image>,
    /// Whether it is a row of linear memory, which only takes indices.
    pub is_buffer: bool,
    /// One for each axis.
    pub modes: [AddressMode; 3],
    /// Whether coordinates run from 0 to 1.
    pub is_normalized: bool,
    /// Whether it blends neighbouring elements.
    pub blends: bool,
    /// Whether it blends neighbouring levels.
    pub blends_levels: bool,
    /// Whether integers are read as floats of at most 1.
    pub scales: bool,
    /// Whether scaled colours are converted from sRGB.
    pub is_srgb: bool,
    /// What is added to a level.
    pub level_bias: f32,
    /// The lowest and the highest level that is read.
    pub level_range: [f32; 2],
    /// What [`AddressMode::Border`] reads.
    pub border: [f32; 4],
}

/// Where a texture is read. Coordinates that are left out mean the first row or layer.
#[derive(Clone, Copy)]
pub(crate) enum Position<'a> {
    Indices(&'a [i32]),
    Coordinates(&'a [f32]),
}

/// The indices on either side of a position, with their weights. As in hardware, those are in steps of 1/256.
fn neighbours(position: f64) -> [(i64, f64); 2] {
    let steps = (position * 256.0).round() as i64;
    let weight = (steps & 255) as f64 / 256.0;
    [(steps >> 8, 1.0 - weight), ((steps >> 8) + 1, weight)]
}

fn only(index: i64) -> [(i64, f64); 2] {
    [(index, 1.0), (index, 0.0)]
}

impl Texture {
    /// The bits of the four channels. `read` gives those of the channel with this index at this address.
    pub(crate) fn sample<E>(
        &self,
        position: Position<'_>,
        level: f32,
        mut read: impl FnMut(usize, u64) -> Result<u64, E>,
    ) -> Result<[u32; 4], E> {
        let [lowest, highest] = self.level_range;
        // Unlike `clamp`, these drop a NaN and take bounds in any order.
        let level = (level + self.level_bias).max(lowest).min(highest);
        let level = f64::from(level).max(0.0).min((self.levels.len() - 1) as f64);
        let levels = if self.blends_levels { neighbours(level) } else { only(level.round() as i64) };
        let mut sums = [0.0; 4];
        for (level, level_weight) in levels.into_iter().filter(|&(_, weight)| weight > 0.0) {
            let image = &self.levels[level as usize];
            let along = [0, 1, 2].map(|axis| self.along(image, axis, position));
            for corner in 0..8 {
                let parts = [0, 1, 2].map(|axis| along[axis][corner >> axis & 1]);
                let weight = parts.iter().fold(level_weight, |product, (_, weight)| product * weight);
                if weight == 0.0 {
                    continue;
                }
                let element = self.element(image, parts.map(|(index, _)| index), &mut read)?;
                // Integers are never blended, so their bits pass here untouched.
                if weight == 1.0 {
                    return Ok(element);
                }
                for (sum, bits) in sums.iter_mut().zip(element) {
                    *sum += weight * f64::from(f32::from_bits(bits));
                }
            }
        }
        Ok(sums.map(|sum| (sum as f32).to_bits()))
    }

    /// The indices that one axis contributes, with their weights.
    fn along(&self, image: &Image, axis: usize, position: Position<'_>) -> [(i64, f64); 2] {
        let extent = image.extents[axis];
        match position {
            Position::Indices(indices) if extent > 0 && axis < indices.len() => only(indices[axis].into()),
            Position::Coordinates(coordinates) if extent > 0 && axis < coordinates.len() => {
                let place =
                    f64::from(coordinates[axis]) * if self.is_normalized { extent as f64 } else { 1.0 };
                if self.blends { neighbours(place - 0.5) } else { only(place.floor() as i64) }
            }
            _ => only(0),
        }
    }

    fn element<E>(
        &self,
        image: &Image,
        indices: [i64; 3],
        read: &mut impl FnMut(usize, u64) -> Result<u64, E>,
    ) -> Result<[u32; 4], E> {
        let counts = image.counts();
        let texel = image.texel;
        let mut bits = [0; 4];
        let inside = [0, 1, 2].map(|axis| self.modes[axis].resolve(indices[axis], counts[axis]));
        let [Some(x), Some(y), Some(z)] = inside else { return Ok(self.border.map(f32::to_bits)) };
        let address = image.address_of([x * texel.size(), y, z]);
        for (index, bits) in bits.iter_mut().enumerate().take(texel.channels) {
            let stored = read(index, address + (index * texel.channel_size) as u64)?;
            *bits = self.convert(texel, stored as u32, index < 3);
        }
        Ok(bits)
    }

    fn convert(&self, texel: Texel, stored: u32, is_colour: bool) -> u32 {
        let unused = 32 - 8 * texel.channel_size as u32;
        let signed = (stored << unused) as i32 >> unused;
        let value = match (texel.channel, self.scales) {
            (Channel::Float, _) if unused > 0 => half::f16::from_bits(stored as u16).to_f32(),
            (Channel::Float, _) | (Channel::Unsigned, false) => return stored,
            (Channel::Signed, false) => return signed as u32,
            (Channel::Signed, true) => (signed as f32 / (i32::MAX >> unused) as f32).max(-1.0),
            (Channel::Unsigned, true) => match stored as f32 / (u32::MAX >> unused) as f32 {
                value if !(self.is_srgb && is_colour) => value,
                value if value <= 0.04045 => value / 12.92,
                value => ((value + 0.055) / 1.055).powf(2.4),
            },
        };
        value.to_bits()
    }
}
