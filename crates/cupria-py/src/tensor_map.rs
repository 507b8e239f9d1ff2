//! `TensorMapDescriptor` and its options.

use std::sync::Arc;

use cupria::{Interleave, L2Promotion, Swizzle, TensorBox, TensorMap, TensorMapOptions, TensorMapType};
use cupria::{SharedOwner, Trace, Tracer};
use cupria_py_interpreter::cell::Guarded;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

use crate::argument;
use crate::cycles::{Core, Wrapper};
use crate::device::Device;
use crate::error::{OrRaise, detached, no_constructor, type_name};
use crate::interpreter::PythonOwner;
use crate::options::{Field, Initial, Options, OptionsClass};
use crate::view::{Element, StridedMemoryView};

pub static TENSOR_MAP_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "TensorMapDescriptorOptions",
    "The tile of a tensor map, and how it is read and laid out. The enums default to their `NONE`.",
    &[
        Field::new("box_dim", "tuple[int, ...]", Initial::Required),
        Field::new("element_strides", "tuple[int, ...] | None", Initial::None),
        Field::new("data_type", "object", Initial::None),
        Field::new("interleave", "TensorMapInterleave", Initial::None),
        Field::new("swizzle", "TensorMapSwizzle", Initial::None),
        Field::new("l2_promotion", "TensorMapL2Promotion", Initial::None),
        Field::new("oob_fill", "TensorMapOOBFill", Initial::None),
    ],
)
.post_init(normalise);

/// The fields that hold a member of an enum, and their enums.
const ENUM_FIELDS: [(&str, &str); 4] = [
    ("interleave", "TensorMapInterleave"),
    ("swizzle", "TensorMapSwizzle"),
    ("l2_promotion", "TensorMapL2Promotion"),
    ("oob_fill", "TensorMapOOBFill"),
];

fn enum_class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("cupria.core._tensor_map")?.getattr(name)
}

/// What a member of the enum `class` means. `None` is the first of `meanings`.
fn meaning<T: Copy>(name: &str, class: &str, value: &Bound<'_, PyAny>, meanings: &[T]) -> PyResult<T> {
    let wrong = || PyTypeError::new_err(format!("{name} must be a {class}, got {}", type_name(value)));
    if !value.is_none() && !value.is_instance(&enum_class(value.py(), class)?)? {
        return Err(wrong());
    }
    meanings.get(value.extract::<Option<usize>>()?.unwrap_or(0)).copied().ok_or_else(wrong)
}

fn integers(name: &str, values: &Bound<'_, PyAny>) -> PyResult<Vec<i64>> {
    argument::items(name, values)?.iter().map(|value| argument::read(name, value)).collect()
}

fn data_type(value: &Bound<'_, PyAny>) -> PyResult<TensorMapType> {
    if value.is_instance(&enum_class(value.py(), "TensorMapDataType")?)? {
        return meaning("data_type", "TensorMapDataType", value, TensorMapType::ALL);
    }
    let wrong =
        |_| PyTypeError::new_err(format!("data_type must be a TensorMapDataType or a dtype, got {value}"));
    let unsupported = || PyValueError::new_err(format!("unsupported dtype {value} for a tensor map"));
    Element::from_numpy(value).map_err(wrong)?.data_type.ok_or_else(unsupported)?.try_into().or_raise()
}

/// All but the box.
fn read_options(options: &Options<'_>) -> PyResult<TensorMapOptions> {
    let [interleave, swizzle, promotion, fill] = ENUM_FIELDS;
    let mut read = TensorMapOptions::default();
    read.element_strides =
        options.given("element_strides")?.map(|steps| integers("element_strides", &steps)).transpose()?;
    read.data_type = options.given("data_type")?.as_ref().map(data_type).transpose()?;
    read.interleave = meaning(interleave.0, interleave.1, &options.get(interleave.0)?, Interleave::ALL)?;
    read.swizzle = meaning(swizzle.0, swizzle.1, &options.get(swizzle.0)?, Swizzle::ALL)?;
    read.l2_promotion = meaning(promotion.0, promotion.1, &options.get(promotion.0)?, L2Promotion::ALL)?;
    read.fill_with_nan = meaning(fill.0, fill.1, &options.get(fill.0)?, &[false, true])?;
    Ok(read)
}

fn normalise(options: &Options<'_>) -> PyResult<()> {
    let tile = options.get("box_dim")?;
    let py = tile.py();
    options.set("box_dim", PyTuple::new(py, integers("box_dim", &tile)?)?.as_any())?;
    if let Some(steps) = read_options(options)?.element_strides {
        options.set("element_strides", PyTuple::new(py, steps)?.as_any())?;
    }
    if let Some(given) = options.given("data_type")?
        && !given.is_instance(&enum_class(py, "TensorMapDataType")?)?
    {
        options.set("data_type", &py.import("numpy")?.call_method1("dtype", (given,))?)?;
    }
    for (field, class) in ENUM_FIELDS {
        if options.get(field)?.is_none() {
            options.set(field, &enum_class(py, class)?.call1((0,))?)?;
        }
    }
    Ok(())
}

/// Options made of keywords, for a box that is given apart.
fn from_keywords(py: Python<'_>, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<TensorMapOptions> {
    let options = TENSOR_MAP_OPTIONS.type_object(py)?.call((PyTuple::empty(py),), keywords)?;
    read_options(&TENSOR_MAP_OPTIONS.coerce(&options)?)
}

/// A map, and the view whose producer its launches come after.
pub struct Described {
    pub map: TensorMap,
    view: SharedOwner,
}

impl Described {
    fn new(map: TensorMap, view: &Bound<'_, StridedMemoryView>) -> Arc<Self> {
        Arc::new(Self { map, view: Arc::new(PythonOwner::new(view)) })
    }

    pub fn view<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.view.downcast_ref().map_or_else(|| py.None().into_bound(py), |view: &PythonOwner| view.bind(py))
    }
}

/// A second reference to what a descriptor holds, which the collector must not count.
#[derive(Clone)]
struct Shown(Arc<Described>);

impl Trace for Shown {
    fn trace(&self, tracer: &mut dyn Tracer) {
        tracer.shared(Arc::as_ptr(&self.0).addr(), Arc::strong_count(&self.0) - 1, &mut |tracer| {
            self.0.map.trace(tracer);
            self.0.view.trace(tracer);
        });
    }
}

impl Wrapper for TensorMapDescriptor {
    fn with_core(&self, py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        look(&Shown(self.described.get(py)));
    }
}

/// A launch argument for a `const __grid_constant__ CUtensorMap` parameter, from
/// `StridedMemoryView.as_tensor_map`. It keeps the tensor alive until its last launch has finished.
#[pyclass(frozen, weakref, module = "cupria.core")]
pub struct TensorMapDescriptor {
    pub described: Guarded<Arc<Described>>,
    summary: String,
}

/// A stream-ordered library's array is not held by the map's launches, which are ordered with its stream.
fn held_by_map(view: &Bound<'_, StridedMemoryView>) -> PyResult<cupria::StridedView> {
    let held = StridedMemoryView::held(view)?;
    Ok(match view.get().library_stream(view.py())? {
        // SAFETY: the library is asked for its stream again at each launch.
        Some(producer) => unsafe { held.with_producer(producer) },
        None => held,
    })
}

impl TensorMapDescriptor {
    fn of(
        view: &Bound<'_, StridedMemoryView>,
        shape: &TensorBox,
        options: &TensorMapOptions,
    ) -> PyResult<Self> {
        let held = held_by_map(view)?;
        let map = detached(view.py(), || TensorMap::new(&held, shape, options))?;
        let kind = match shape {
            TensorBox::Tiled(_) => "tiled",
            TensorBox::Im2col { .. } => "im2col",
            _ => "im2col_wide",
        };
        let name = |class, value: usize| enum_class(view.py(), class)?.call1((value,))?.getattr("name");
        let rank = held.layout().shape().len();
        let data_type = name("TensorMapDataType", map.data_type() as usize)?;
        let swizzle = name("TensorMapSwizzle", options.swizzle as usize)?;
        let summary =
            format!("TensorMapDescriptor({kind}, rank={rank}, dtype={data_type}, swizzle={swizzle})");
        Ok(Self { described: Guarded::new(Described::new(map, view)), summary })
    }
}

#[crate::pymethods]
impl TensorMapDescriptor {
    #[new]
    fn new() -> PyResult<Self> {
        no_constructor("TensorMapDescriptor", "StridedMemoryView.as_tensor_map")
    }

    /// What `StridedMemoryView.as_tensor_map` does.
    #[classmethod]
    #[pyo3(signature = (view, box_dim=None, *, options=None, **keywords))]
    pub fn _from_tiled(
        class: &Bound<'_, PyType>,
        view: &Bound<'_, StridedMemoryView>,
        box_dim: Option<&Bound<'_, PyAny>>,
        options: Option<&Bound<'_, PyAny>>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let has_keywords =
            keywords.is_some_and(|keywords| keywords.values().iter().any(|value| !value.is_none()));
        let (tile, options) = match (box_dim, options) {
            (Some(tile), None) => (tile.clone(), from_keywords(class.py(), keywords)?),
            (None, Some(options)) if !has_keywords => {
                let options = TENSOR_MAP_OPTIONS.coerce(options)?;
                (options.get("box_dim")?, read_options(&options)?)
            }
            (None, None) => return Err(PyTypeError::new_err("box_dim is required unless options is given")),
            _ => {
                return Err(PyTypeError::new_err(
                    "give either options or the individual arguments, not both",
                ));
            }
        };
        Self::of(view, &TensorBox::Tiled(integers("box_dim", &tile)?), &options)
    }

    /// Describes images with the channels last, for loading columns of pixels. The keywords are the options'.
    #[staticmethod]
    #[pyo3(signature = (view, pixel_box_lower_corner, pixel_box_upper_corner, channels_per_pixel, pixels_per_column, **keywords))]
    fn _from_im2col(
        view: &Bound<'_, StridedMemoryView>,
        pixel_box_lower_corner: Vec<i64>,
        pixel_box_upper_corner: Vec<i64>,
        channels_per_pixel: i64,
        pixels_per_column: i64,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let shape = TensorBox::Im2col {
            lower_corner: pixel_box_lower_corner,
            upper_corner: pixel_box_upper_corner,
            channels: channels_per_pixel,
            pixels: pixels_per_column,
        };
        Self::of(view, &shape, &from_keywords(view.py(), keywords)?)
    }

    /// Like `_from_im2col`, along the width alone, for compute capability 10.0. The swizzle defaults to 128 bytes.
    #[staticmethod]
    #[pyo3(signature = (view, pixel_box_lower_corner_width, pixel_box_upper_corner_width, channels_per_pixel, pixels_per_column, *, mode=None, **keywords))]
    fn _from_im2col_wide(
        view: &Bound<'_, StridedMemoryView>,
        pixel_box_lower_corner_width: i64,
        pixel_box_upper_corner_width: i64,
        channels_per_pixel: i64,
        pixels_per_column: i64,
        mode: Option<Bound<'_, PyAny>>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let py = view.py();
        let mode = mode.into_pyobject(py)?;
        let shape = TensorBox::Im2colWide {
            lower_corner: pixel_box_lower_corner_width,
            upper_corner: pixel_box_upper_corner_width,
            channels: channels_per_pixel,
            pixels: meaning("mode", "TensorMapIm2ColWideMode", &mode, &[Some(pixels_per_column), None])?,
        };
        let mut options = from_keywords(py, keywords)?;
        if !keywords.map_or(Ok(false), |keywords| keywords.contains("swizzle"))? {
            options.swizzle = Swizzle::Bytes128;
        }
        Self::of(view, &shape, &options)
    }

    /// Points the map at another array or view, which must be large enough. Earlier launches keep the former.
    fn replace_address(&self, tensor: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = tensor.py();
        let view = match tensor.cast::<StridedMemoryView>() {
            Ok(view) => view.clone(),
            Err(_) => py
                .get_type::<StridedMemoryView>()
                .call_method1("from_any_interface", (tensor,))?
                .cast_into()?,
        };
        let held = held_by_map(&view)?;
        let former = self.described.get(py);
        let map = detached(py, || former.map.moved_to(&held))?;
        drop(self.described.replace(py, Described::new(map, &view)));
        Ok(())
    }

    /// The device that the map is for.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Device::wrap(py, self.described.get(py).map.device())
    }

    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        self.report(&visit)
    }

    fn __repr__(&self) -> &str {
        &self.summary
    }
}
