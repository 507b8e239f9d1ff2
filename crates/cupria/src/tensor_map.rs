//! Descriptors for the Tensor Memory Accelerator, which copies boxes between global and shared memory.

use std::ffi::c_void;
use std::fmt;

use cupria_sys::driver::{
    self, CUresult, CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapIm2ColWideMode,
    CUtensorMapInterleave, CUtensorMapL2promotion, CUtensorMapSwizzle,
};

use crate::track::Operands;
use crate::{
    Argument, DataType, Device, Error, ForeignArray, Packer, Result, Stream, StridedLayout, StridedView,
    Submission, Value,
};

macro_rules! numbered {
    ($($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name { $($(#[$attribute])* $variant,)* }

        impl $name {
            /// Every variant, in the order of the driver's numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    )*};
}

numbered! {
    /// The elements' type, as the copy engine sees it.
    #[allow(missing_docs, reason = "the names are those of the types")]
    TensorMapType { U8, U16, U32, I32, U64, I64, F16, F32, F64, Bf16, F32Ftz, Tf32, Tf32Ftz, }

    /// The bytes in a group of interleaved channels, as in the NC/8HWC8 layout.
    #[derive(Default)]
    #[allow(missing_docs, reason = "the names are the sizes")]
    Interleave { #[default] None, Bytes16, Bytes32, }

    /// The span within which shared memory is shuffled, to avoid bank conflicts.
    #[derive(Default)]
    #[allow(missing_docs, reason = "the names are the sizes")]
    Swizzle { #[default] None, Bytes32, Bytes64, Bytes128, }

    /// The size of the requests that fill the L2 cache.
    #[derive(Default)]
    #[allow(missing_docs, reason = "the names are the sizes")]
    L2Promotion { #[default] None, Bytes64, Bytes128, Bytes256, }
}

impl TensorMapType {
    /// The bytes of one element.
    pub fn size(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::U64 | Self::I64 | Self::F64 => 8,
            _ => 4,
        }
    }

    fn is_float(self) -> bool {
        self as u32 >= Self::F16 as u32
    }
}

impl TryFrom<DataType> for TensorMapType {
    type Error = Error;

    fn try_from(data_type: DataType) -> Result<Self> {
        use DataType as D;
        let known = [D::U8, D::U16, D::U32, D::I32, D::U64, D::I64, D::F16, D::F32, D::F64, D::BF16];
        known.iter().position(|&known| known == data_type).map(|index| Self::ALL[index]).ok_or_else(|| {
            Error::invalid(format!(
                "unsupported dtype {data_type} for a tensor map; give an unsigned data_type of the same size"
            ))
        })
    }
}

/// What one copy moves. Axes are in the order of the view's shape, whose last one is contiguous.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TensorBox {
    /// A tile, with this extent on each axis.
    Tiled(Vec<i64>),
    /// A column of pixels from a batch of images with the channels last, as a convolution needs it.
    Im2col {
        /// How far the first corner of the pixels' box is from the image's, on each spatial axis.
        lower_corner: Vec<i64>,
        /// The same for the last corner.
        upper_corner: Vec<i64>,
        /// The channels taken from each pixel.
        channels: i64,
        /// The pixels in a column.
        pixels: i64,
    },
    /// The same along the width alone. It needs compute capability 10.0.
    Im2colWide {
        /// How far the box's left edge is from the image's.
        lower_corner: i64,
        /// The same for the right edge.
        upper_corner: i64,
        /// The channels taken from each pixel.
        channels: i64,
        /// The pixels in a column, or `None` for the mode that always takes 128.
        pixels: Option<i64>,
    },
}

/// How a [`TensorMap`] reads and lays out its boxes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorMapOptions {
    /// The step on each axis, from 1 to 8; all 1 by default.
    pub element_strides: Option<Vec<i64>>,
    /// Another type than the view's: one of the same size or, for a vector of bytes, of any.
    pub data_type: Option<TensorMapType>,
    /// The layout of channels in global memory.
    pub interleave: Interleave,
    /// The layout in shared memory.
    pub swizzle: Swizzle,
    /// How much L2 fetches at a time.
    pub l2_promotion: L2Promotion,
    /// Whether floats outside the tensor read as a NaN that multiply-adds take for 0, instead of 0.
    pub fill_with_nan: bool,
}

/// A launch argument for a `const __grid_constant__ CUtensorMap` parameter. It keeps the tensor's memory
/// alive, until its last launch has finished.
#[derive(Clone)]
pub struct TensorMap {
    words: [u64; 16],
    device: Device,
    data_type: TensorMapType,
    alignment: u64,
    /// The bytes from the first element to the end of the last.
    reach: u64,
    memory: Operands,
    array: ForeignArray,
}

fn within(name: &str, value: i64, low: i64, high: i64) -> Result<i32> {
    if (low..=high).contains(&value) {
        return Ok(value as i32);
    }
    Err(Error::invalid(format!("{name} must be in [{low}, {high}], got {value}")))
}

/// Checks a number for each axis, and puts the fastest axis first, as the driver wants.
fn per_axis(name: &str, values: &[i64], count: usize, low: i64, high: i64) -> Result<Vec<i32>> {
    if values.len() != count {
        return Err(Error::invalid(format!("{name} must have {count} elements, got {}", values.len())));
    }
    (0..count).rev().map(|axis| within(&format!("{name}[{axis}]"), values[axis], low, high)).collect()
}

/// Checks where a view starts, and gives what keeps it alive.
fn hold(view: &StridedView, alignment: u64) -> Result<Operands> {
    if !view.device().is_device_accessible() {
        return Err(Error::invalid("the tensor must be device-accessible, but is in ordinary host memory"));
    }
    if !view.address().is_multiple_of(alignment) {
        let address = view.address();
        return Err(Error::invalid(format!(
            "the address must be {alignment}-byte aligned, got {address:#x}"
        )));
    }
    let mut submission = Submission::new(Stream::default_stream());
    submission.add(view).map(|()| submission.to_operands())
}

/// A view in the driver's terms, with the fastest axis first.
struct Geometry {
    data_type: TensorMapType,
    extents: Vec<u64>,
    /// In bytes, for every axis.
    strides: Vec<u64>,
    steps: Vec<i32>,
}

impl Geometry {
    fn of(view: &StridedView, options: &TensorMapOptions, least_rank: usize, alignment: u64) -> Result<Self> {
        let rank = view.layout().shape().len();
        within("the tensor's rank", rank as i64, least_rank as i64, 5)?;
        let untyped = || Error::invalid("the tensor has no numeric dtype; give a data_type");
        let data_type =
            options.data_type.map_or_else(|| view.data_type().ok_or_else(untyped)?.try_into(), Ok)?;
        let mut layout = view.layout().clone();
        if rank == 1 && layout.item_size() == 1 && layout.is_row_major() {
            layout =
                StridedLayout::row_major(&[layout.shape()[0] / data_type.size() as i64], data_type.size())?;
        }
        let size = layout.item_size();
        if data_type.size() != size {
            let wanted = data_type.size();
            return Err(Error::invalid(format!(
                "data_type has {wanted} bytes, but the elements have {size}"
            )));
        }
        if options.fill_with_nan && !data_type.is_float() {
            return Err(Error::refused("only floats can be filled with NaN"));
        }
        for (axis, &extent) in layout.shape().iter().enumerate() {
            within(&format!("the extent of axis {axis}"), extent, 1, 1 << 31)?;
        }
        let mut extents = Vec::new();
        let mut strides = Vec::new();
        for axis in (0..rank).rev() {
            let extent = layout.shape()[axis];
            let stride = i128::from(layout.strides()[axis]) * size as i128;
            if axis + 1 == rank {
                if extent > 1 && stride != size as i128 {
                    return Err(Error::invalid("the tensor's last axis must be contiguous"));
                }
                strides.push(size as u64);
            } else if (0..1 << 40).contains(&stride) && (stride as u64).is_multiple_of(alignment) {
                strides.push(stride as u64);
            } else if extent == 1 {
                // No step is ever taken, so any valid stride will do.
                strides.push(alignment);
            } else {
                return Err(Error::refused(format_args!(
                    "the stride of axis {axis} must be a multiple of {alignment} bytes in [0, 2^40), got {stride}"
                )));
            }
            extents.push(extent as u64);
        }
        let steps = match &options.element_strides {
            Some(steps) => per_axis("element_strides", steps, rank, 1, 8)?,
            None => vec![1; rank],
        };
        Ok(Self { data_type, extents, strides, steps })
    }

    /// Checks a box's innermost extent against the layouts.
    fn check_row(&self, elements: i32, options: &TensorMapOptions) -> Result<()> {
        let bytes = elements as usize * self.data_type.size();
        let span = 16 << options.swizzle as usize;
        match (options.interleave, options.swizzle) {
            (Interleave::Bytes32, swizzle) if swizzle != Swizzle::Bytes32 => {
                Err(Error::refused("an interleave of 32 bytes needs a swizzle of 32 bytes"))
            }
            (Interleave::None, swizzle) if swizzle != Swizzle::None && bytes > span => Err(Error::refused(
                format_args!("the box's last axis has {bytes} bytes, more than the swizzle's {span}"),
            )),
            _ => Ok(()),
        }
    }

    fn corners(&self, lower: &[i64], upper: &[i64], axes: usize, most: i64) -> Result<[Vec<i32>; 2]> {
        let lower = per_axis("pixel_box_lower_corner", lower, axes, -most - 1, most)?;
        let upper = per_axis("pixel_box_upper_corner", upper, axes, -most - 1, most)?;
        if (0..axes).any(|axis| self.extents[axis + 1] as i64 + i64::from(upper[axis] - lower[axis]) < 1) {
            return Err(Error::refused("the corners leave no pixel between them"));
        }
        Ok([lower, upper])
    }
}

/// Runs `call` on a descriptor that is aligned as the driver wants.
fn encode(
    device: Device,
    words: [u64; 16],
    call: impl FnOnce(*mut CUtensorMap) -> Result<(), driver::Error>,
) -> Result<[u64; 16]> {
    if device.compute_capability()?.major < 9 {
        let hint = if crate::backend::is_cpu() { crate::backend::CAPABILITY_HINT } else { "" };
        let problem = format!("tensor maps need a device of compute capability 9.0 or more{hint}");
        return Err(Error::driver(CUresult::CUDA_ERROR_NOT_SUPPORTED, problem));
    }
    let _scope = device.primary_context()?.enter()?;
    let mut map = CUtensorMap { opaque: words };
    call(&mut map)?;
    Ok(map.opaque)
}

impl TensorMap {
    /// Describes `view`, which has 1 to 5 axes, the last of them contiguous. Im2col needs at least 3.
    pub fn new(view: &StridedView, shape: &TensorBox, options: &TensorMapOptions) -> Result<Self> {
        let alignment = if options.interleave == Interleave::Bytes32 { 32 } else { 16 };
        let memory = hold(view, alignment)?;
        let is_plain = matches!(shape, TensorBox::Tiled(_)) && options.interleave == Interleave::None;
        let geometry = Geometry::of(view, options, if is_plain { 1 } else { 3 }, alignment)?;
        let device = view.device().ordinal().map_or_else(Device::current_or_first, Device::new)?;

        let axes = geometry.extents.len();
        let address = view.address() as *mut c_void;
        let kind = CUtensorMapDataType(geometry.data_type as u32);
        let rank = axes as u32;
        // The driver takes no stride for the fastest axis.
        let extents = geometry.extents.as_ptr();
        let strides = geometry.strides[1..].as_ptr();
        let steps = geometry.steps.as_ptr().cast();
        let interleave = CUtensorMapInterleave(options.interleave as u32);
        let swizzle = CUtensorMapSwizzle(options.swizzle as u32);
        let promotion = CUtensorMapL2promotion(options.l2_promotion as u32);
        let fill = CUtensorMapFloatOOBfill(options.fill_with_nan.into());
        let column = |channels, pixels| {
            let channels = within("channels_per_pixel", channels, 1, 256)?;
            geometry.check_row(channels, options)?;
            let pixels = within("pixels_per_column", pixels, 1, 1024)?;
            crate::backend::require_gpu("im2col tensor maps").map(|()| (channels as u32, pixels as u32))
        };
        #[rustfmt::skip]
        let words = match *shape {
            TensorBox::Tiled(ref tile) => {
                let tile = per_axis("box_dim", tile, axes, 1, 256)?;
                geometry.check_row(tile[0], options)?;
                let bytes = tile[0] as usize * geometry.data_type.size();
                if is_plain && !bytes.is_multiple_of(16) {
                    let problem = format!("the box's last axis must be a multiple of 16 bytes, got {bytes}");
                    return Err(Error::refused(problem));
                }
                // SAFETY: each array has the length that the rank asks for.
                encode(device, [0; 16], |map| unsafe {
                    driver::cuTensorMapEncodeTiled(
                        map, kind, rank, address, extents, strides, tile.as_ptr().cast(), steps, interleave,
                        swizzle, promotion, fill,
                    )
                })
            }
            TensorBox::Im2col { ref lower_corner, ref upper_corner, channels, pixels } => {
                let most = [32767, 127, 15][axes - 3];
                let [lower, upper] = geometry.corners(lower_corner, upper_corner, axes - 2, most)?;
                let (channels, pixels) = column(channels, pixels)?;
                // SAFETY: as above.
                encode(device, [0; 16], |map| unsafe {
                    driver::cuTensorMapEncodeIm2col(
                        map, kind, rank, address, extents, strides, lower.as_ptr(), upper.as_ptr(), channels,
                        pixels, steps, interleave, swizzle, promotion, fill,
                    )
                })
            }
            TensorBox::Im2colWide { lower_corner, upper_corner, channels, pixels } => {
                let [lower, upper] = geometry.corners(&[lower_corner], &[upper_corner], 1, 32767)?;
                if !matches!(options.swizzle, Swizzle::Bytes64 | Swizzle::Bytes128) {
                    return Err(Error::refused("a wide im2col map needs a swizzle of 64 or 128 bytes"));
                }
                let mode = CUtensorMapIm2ColWideMode(pixels.is_none().into());
                let (channels, pixels) = column(channels, pixels.unwrap_or(128))?;
                // SAFETY: as above.
                encode(device, [0; 16], |map| unsafe {
                    driver::cuTensorMapEncodeIm2colWide(
                        map, kind, rank, address, extents, strides, lower[0], upper[0], channels, pixels, steps,
                        interleave, mode, swizzle, promotion, fill,
                    )
                })
            }
        }?;
        Ok(Self {
            words,
            device,
            data_type: geometry.data_type,
            alignment,
            reach: view.span().end - view.address(),
            memory,
            array: view.to_foreign_array(None),
        })
    }

    /// Describes `view` in tiles of this shape, with the default options.
    pub fn tiled(view: &StridedView, tile: &[i64]) -> Result<Self> {
        Self::new(view, &TensorBox::Tiled(tile.to_vec()), &TensorMapOptions::default())
    }

    /// The same shape, strides and boxes at the address of `view`, which must be large enough for them.
    pub fn moved_to(&self, view: &StridedView) -> Result<Self> {
        let memory = hold(view, self.alignment)?;
        if let Some(ordinal) = view.device().ordinal().filter(|&ordinal| ordinal != self.device.ordinal()) {
            let own = self.device.ordinal();
            return Err(Error::invalid(format!(
                "the tensor is on device {ordinal}, not on the map's, {own}"
            )));
        }
        let size = view.span().end.saturating_sub(view.address());
        let reach = self.reach;
        if size < reach {
            return Err(Error::invalid(format!("the map covers {reach} bytes, but the tensor only {size}")));
        }
        // SAFETY: the descriptor is one that the driver encoded.
        let words = encode(self.device, self.words, |map| unsafe {
            driver::cuTensorMapReplaceAddress(map, view.address() as *mut c_void)
        })?;
        Ok(Self { words, memory, array: view.to_foreign_array(None), ..*self })
    }

    /// The device that the map is for.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The type that the copy engine takes the elements for.
    pub fn data_type(&self) -> TensorMapType {
        self.data_type
    }

    /// The `CUtensorMap`, for a kernel that wants it in a struct or in memory.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(&self.words)
    }
}

impl crate::Trace for TensorMap {
    fn trace(&self, tracer: &mut dyn crate::Tracer) {
        self.memory.iter().for_each(|operand| operand.trace(tracer));
    }
}

impl Argument for TensorMap {
    fn value(&self) -> Value<'_> {
        Value::Bytes(self.as_bytes())
    }

    fn add_uses<'a>(&'a self, submission: &mut Submission<'a>) -> Result<()> {
        submission.add_operands(&self.memory)
    }

    fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        packer.push(self.value())?;
        packer.check_described(self.array);
        self.add_uses(packer.submission())
    }
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "TensorMap({} bytes on device {})", self.reach, self.device.ordinal())
    }
}
