//! What a tensor map says. The driver writes one, kernels may change it, and bulk copies read it.

use cupria_ptx::Type;
use cupria_ptx::tensor_map::*;

pub const MAX_AXES: usize = 5;
/// As `tensormap.replace` numbers them.
const TYPES: [Type; 13] = {
    use Type::*;
    [U8, U16, U32, S32, U64, S64, F16, F32, F32, F64, BF16, TF32, TF32]
};
const MAX_BOX_BYTES: u64 = 228 << 10;

/// Each list has the innermost axis first.
#[derive(Clone, Debug, Default)]
pub struct TensorMap {
    pub address: u64,
    pub axes: usize,
    pub type_number: u8,
    pub extents: [u64; MAX_AXES],
    /// In bytes, for each axis but the first.
    pub strides: [u64; MAX_AXES - 1],
    pub box_extents: [u32; MAX_AXES],
    pub steps: [u32; MAX_AXES],
    pub interleave: u8,
    pub swizzle: u8,
    pub fills_with_nan: bool,
}

/// Moves a shared address's 16 bytes within their span of `16 << swizzle`.
#[inline]
pub fn swizzled(address: u64, swizzle: u8) -> u64 {
    address ^ address >> 3 & ((16 << swizzle) - 16)
}

impl TensorMap {
    pub fn from_bytes(bytes: &[u8; SIZE]) -> Self {
        let word = |at: usize| bytemuck::pod_read_unaligned::<u32>(&bytes[at..at + 4]);
        let long = |at: usize| bytemuck::pod_read_unaligned::<u64>(&bytes[at..at + 8]);
        Self {
            address: long(ADDRESS),
            axes: usize::from(bytes[RANK]) + 1,
            type_number: bytes[TYPE],
            extents: std::array::from_fn(|axis| u64::from(word(EXTENTS + 4 * axis).wrapping_sub(1)) + 1),
            strides: std::array::from_fn(|axis| long(STRIDES + 8 * axis)),
            box_extents: std::array::from_fn(|axis| word(BOX + 4 * axis)),
            steps: std::array::from_fn(|axis| word(STEPS + 4 * axis)),
            interleave: bytes[INTERLEAVE],
            swizzle: bytes[SWIZZLE],
            fills_with_nan: bytes[FILL] != 0,
        }
    }

    pub fn to_bytes(&self) -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
        put(ADDRESS, &self.address.to_ne_bytes());
        put(EXTENTS, bytemuck::bytes_of(&self.extents.map(|extent| extent as u32)));
        put(STRIDES, bytemuck::bytes_of(&self.strides));
        put(BOX, bytemuck::bytes_of(&self.box_extents));
        put(STEPS, bytemuck::bytes_of(&self.steps));
        let rank = self.axes.saturating_sub(1) as u8;
        let fields = [
            (RANK, rank),
            (TYPE, self.type_number),
            (INTERLEAVE, self.interleave),
            (SWIZZLE, self.swizzle),
            (FILL, self.fills_with_nan.into()),
        ];
        fields.into_iter().for_each(|(at, value)| put(at, &[value]));
        bytes
    }

    pub fn ty(&self) -> Type {
        TYPES.get(usize::from(self.type_number)).copied().unwrap_or(Type::U8)
    }

    /// Whether a reduction takes subnormals for zeros.
    pub fn flushes(&self) -> bool {
        matches!(self.type_number, 8 | 12)
    }

    pub fn row_bytes(&self) -> u64 {
        u64::from(self.box_extents[0]) * u64::from(self.ty().bytes())
    }

    /// How many of the box's elements a copy takes on an outer axis.
    pub fn count(&self, axis: usize) -> u64 {
        self.box_extents[axis].div_ceil(self.steps[axis]).into()
    }

    pub fn rows(&self) -> u64 {
        (1..self.axes).map(|axis| self.count(axis)).product()
    }

    /// Says what a GPU's driver would refuse about it.
    pub fn check(&self) -> Result<(), &'static str> {
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
        require((1..=MAX_AXES).contains(&self.axes), "a tensor has from 1 to 5 axes")?;
        let all = |holds: &dyn Fn(usize) -> bool| (0..self.axes).all(holds);
        require(
            usize::from(self.type_number) < TYPES.len() && self.swizzle < 4,
            "the type or the swizzle needs a newer device",
        )?;
        require(
            self.interleave == 0 || self.interleave < 3 && self.axes >= 3,
            "an interleaved tensor has at least 3 axes",
        )?;
        require(self.address.is_multiple_of(16), "a tensor's address is a multiple of 16")?;
        require(
            all(&|axis| (1..=1 << 32).contains(&self.extents[axis])),
            "a tensor's extents are from 1 to 2^32",
        )?;
        let strides = &self.strides[..self.axes - 1];
        require(
            strides.iter().all(|&stride| stride.is_multiple_of(16) && stride < 1 << 40),
            "a tensor's strides are multiples of 16 bytes, below 2^40",
        )?;
        require(
            all(&|axis| (1..=256).contains(&self.box_extents[axis])),
            "a box's extents are from 1 to 256",
        )?;
        require(
            all(&|axis| (1..=8).contains(&self.steps[axis])),
            "the strides between elements are from 1 to 8",
        )?;
        if self.interleave == 0 {
            require(self.row_bytes().is_multiple_of(16), "a box's rows are a multiple of 16 bytes")?;
            require(
                self.swizzle == 0 || self.row_bytes() <= 16 << self.swizzle,
                "a box's rows fit in the swizzle's span",
            )?;
        }
        require(self.rows() * self.row_bytes() <= MAX_BOX_BYTES, "a box has at most 228 KiB")?;
        require(!self.fills_with_nan || self.ty().is_float(), "only floats can be filled with NaN")
    }
}
