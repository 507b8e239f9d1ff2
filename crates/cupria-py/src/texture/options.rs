//! The options of arrays, mipmaps and textures.

use cupria::texture::{AddressMode, ArrayFormat, ArrayOptions, FilterMode, ReadMode, Texel, TextureOptions};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString, PyTuple};

use crate::argument;
use crate::error::OrRaise;
use crate::options::{Choices, Field, Initial, Options, OptionsClass, TYPING};

const MODULE: &str = "cupria.core.texture";

pub static FORMAT: Choices<ArrayFormat> = Choices::new(
    TYPING,
    "ArrayFormatType",
    &[
        ("uint8", ArrayFormat::U8),
        ("uint16", ArrayFormat::U16),
        ("uint32", ArrayFormat::U32),
        ("int8", ArrayFormat::I8),
        ("int16", ArrayFormat::I16),
        ("int32", ArrayFormat::I32),
        ("float16", ArrayFormat::F16),
        ("float32", ArrayFormat::F32),
    ],
);
static ADDRESS: Choices<AddressMode> = Choices::new(
    TYPING,
    "AddressModeType",
    &[
        ("wrap", AddressMode::Wrap),
        ("clamp", AddressMode::Clamp),
        ("mirror", AddressMode::Mirror),
        ("border", AddressMode::Border),
    ],
);
static FILTER: Choices<FilterMode> =
    Choices::new(TYPING, "FilterModeType", &[("point", FilterMode::Point), ("linear", FilterMode::Linear)]);
static READ: Choices<ReadMode> = Choices::new(
    TYPING,
    "ReadModeType",
    &[("element_type", ReadMode::ElementType), ("normalized_float", ReadMode::NormalizedFloat)],
);

const SHAPE: Field = Field::new("shape", "tuple[int, ...]", Initial::Required);
const TYPE: Field = Field::new("format", "object", Initial::Required);
const CHANNELS: Field = Field::new("num_channels", "int", Initial::Required);
const SURFACES: Field = Field::new("is_surface_load_store", "bool", Initial::False);

pub static ARRAY_OPTIONS: OptionsClass = OptionsClass::new(
    MODULE,
    "OpaqueArrayOptions",
    "An array's shape, which starts with the width, its elements, and whether surfaces may use it.",
    &[SHAPE, TYPE, CHANNELS, SURFACES],
)
.post_init(|options| normalise_array(options, read_array(options)?));

pub static MIPMAP_OPTIONS: OptionsClass = OptionsClass::new(
    MODULE,
    "MipmappedArrayOptions",
    "The options of an array, for level 0, and the number of levels.",
    &[SHAPE, TYPE, CHANNELS, Field::new("num_levels", "int", Initial::Required), SURFACES],
)
.post_init(|options| normalise_array(options, read_mipmap(options)?.0));

pub static TEXTURE_OPTIONS: OptionsClass = OptionsClass::new(
    MODULE,
    "TextureObjectOptions",
    "How a texture is sampled. Levels past the first are only read up to `max_mipmap_level_clamp`.",
    &[
        Field::new(
            "address_mode",
            "AddressModeType | str | tuple[AddressModeType | str, ...]",
            Initial::Str("clamp"),
        ),
        Field::new("filter_mode", "FilterModeType | str", Initial::Str("point")),
        Field::new("read_mode", "ReadModeType | str", Initial::Str("element_type")),
        Field::new("normalized_coords", "bool", Initial::False),
        Field::new("srgb", "bool", Initial::False),
        Field::new("disable_trilinear_optimization", "bool", Initial::False),
        Field::new("seamless_cubemap", "bool", Initial::False),
        Field::new("max_anisotropy", "int", Initial::Int(0)),
        Field::new("mipmap_filter_mode", "FilterModeType | str", Initial::Str("point")),
        Field::new("mipmap_level_bias", "float", Initial::Float(0.0)),
        Field::new("min_mipmap_level_clamp", "float", Initial::Float(0.0)),
        Field::new("max_mipmap_level_clamp", "float", Initial::Float(0.0)),
        Field::new("border_color", "tuple[float, ...] | None", Initial::None),
    ],
)
.post_init(|options| {
    ADDRESS.promote(options, "address_mode", AddressMode::Clamp)?;
    FILTER.normalise(options, "filter_mode")?;
    READ.normalise(options, "read_mode")?;
    FILTER.normalise(options, "mipmap_filter_mode")
});

/// A count, with a `ValueError` for one that is out of range.
pub fn count<T: TryFrom<i128>>(name: &str, value: i128, least: i128) -> PyResult<T> {
    if value < least {
        return Err(PyValueError::new_err(format!("{name} must be >= {least}, got {value}")));
    }
    value.try_into().map_err(|_| PyValueError::new_err(format!("{name} is too large: {value}")))
}

pub fn read_texel(format: &Bound<'_, PyAny>, channels: &Bound<'_, PyAny>) -> PyResult<Texel> {
    let numpy_name = || format.py().import("numpy")?.call_method1("dtype", (format,))?.str();
    let is_dtype = !format.is_instance_of::<PyString>() && !format.is_none();
    let name = is_dtype.then(numpy_name).and_then(Result::ok).map(Bound::into_any);
    let format = FORMAT.meaning("format", name.as_ref().unwrap_or(format))?;
    let number = [1, 2, 4]
        .into_iter()
        .find(|count| channels.eq(count).unwrap_or(false) && !channels.is_instance_of::<PyBool>());
    let wrong = || PyValueError::new_err(format!("num_channels must be 1, 2, or 4, got {channels:?}"));
    Texel::new(format, number.ok_or_else(wrong)?).or_raise()
}

pub fn read_array(options: &Options<'_>) -> PyResult<ArrayOptions> {
    let given = options.get("shape")?;
    let texel = read_texel(&options.get("format")?, &options.get("num_channels")?)?;
    let extents = argument::items("shape", &given)?
        .iter()
        .map(|extent| argument::read("shape", extent))
        .collect::<PyResult<Vec<_>>>()?
        .into_iter()
        .enumerate();
    let shape = extents.map(|(axis, extent)| count(&format!("shape[{axis}]"), extent, 1));
    let layout = ArrayOptions::new(&shape.collect::<PyResult<Vec<_>>>()?, texel).or_raise()?;
    Ok(layout.with_surfaces(options.flag("is_surface_load_store")?))
}

pub fn read_mipmap(options: &Options<'_>) -> PyResult<(ArrayOptions, u32)> {
    Ok((read_array(options)?, count("num_levels", options.extract("num_levels")?, 1)?))
}

fn normalise_array(options: &Options<'_>, read: ArrayOptions) -> PyResult<()> {
    let py = options.py();
    options.set("shape", PyTuple::new(py, read.shape())?.as_any())?;
    options.set("format", &FORMAT.member(py, read.texel().format())?)
}

/// The last mode that is given serves for the axes after it.
fn address_modes(given: &Bound<'_, PyAny>) -> PyResult<[AddressMode; 3]> {
    if given.is_instance_of::<PyString>() {
        return Ok([ADDRESS.meaning("address_mode", given)?; 3]);
    }
    let wrong = |_| {
        PyTypeError::new_err(format!(
            "address_mode must be an AddressModeType or a tuple of them, got {given:?}"
        ))
    };
    let modes: Vec<Bound<'_, PyAny>> = argument::items("address_mode", given).map_err(wrong)?;
    if !(1..=3).contains(&modes.len()) {
        return Err(PyValueError::new_err(format!(
            "address_mode tuple must have 1-3 entries, got {}",
            modes.len()
        )));
    }
    let mode =
        |axis: usize| ADDRESS.meaning(&format!("address_mode[{axis}]"), &modes[axis.min(modes.len() - 1)]);
    Ok([mode(0)?, mode(1)?, mode(2)?])
}

pub fn read_texture(options: &Options<'_>) -> PyResult<TextureOptions> {
    let mut read = TextureOptions::default();
    read.address = address_modes(&options.get("address_mode")?)?;
    (read.filter, read.read) = (FILTER.read(options, "filter_mode")?, READ.read(options, "read_mode")?);
    (read.normalized_coordinates, read.srgb) = (options.flag("normalized_coords")?, options.flag("srgb")?);
    (read.exact_trilinear, read.seamless_cubemap) =
        (options.flag("disable_trilinear_optimization")?, options.flag("seamless_cubemap")?);
    read.max_anisotropy = count("max_anisotropy", options.extract("max_anisotropy")?, 0)?;
    (read.level_filter, read.level_bias) =
        (FILTER.read(options, "mipmap_filter_mode")?, options.extract("mipmap_level_bias")?);
    (read.min_level, read.max_level) =
        (options.extract("min_mipmap_level_clamp")?, options.extract("max_mipmap_level_clamp")?);
    if let Some(colour) = options.given("border_color")? {
        let colour = argument::items("border_color", &colour)?
            .iter()
            .map(|part| argument::read("border_color", part))
            .collect::<PyResult<Vec<f32>>>()?;
        let wrong = |colour: Vec<_>| {
            PyValueError::new_err(format!("border_color must have 4 elements, got {}", colour.len()))
        };
        read.border = colour.try_into().map_err(wrong)?;
    }
    Ok(read)
}
