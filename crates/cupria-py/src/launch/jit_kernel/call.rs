//! A call of a `JitKernel`: its shape, its stream and its instantiation.

use cupria::{Device, Dim3};
use cupria_py_interpreter::parameters::{Parameters, present};
use cupria_py_interpreter::vectorcall::{Call, Entry};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::{JitKernel, arrays, traced};
use crate::error::{OrRaise, detached};
use crate::foreign::numpy;
use crate::foreign::scalars::small_int;
use crate::launch::config_of;
use crate::launch::setters::{Purpose, with_packer};
use crate::stream::{self, Accepted};
use crate::{argument, current_stream};

type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

pub struct Launch;

impl Entry for Launch {
    type This = JitKernel;

    #[inline(always)]
    fn call<'py>(this: &Bound<'py, JitKernel>, call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        launch(this.get(), &call).or_else(|error| traced::instead_of(error, this, &call))?;
        Ok(call.py.None().into_bound(call.py))
    }
}

#[inline(never)]
fn whole_number(name: &str, value: &Bound<'_, PyAny>) -> PyResult<i128> {
    // Reading a size that PyTorch is tracing would fix it at this call's value.
    match numpy::derives_from(value, c"SymInt") {
        true => Err(argument::wrong(name, "an integer", value)),
        false => argument::whole_number(name, value),
    }
}

/// An integer or up to three, x first.
#[inline(always)]
fn extents(name: &str, value: &Bound<'_, PyAny>) -> PyResult<[u64; 3]> {
    match small_int(value) {
        Some(count @ 0..) => Ok([count as u64, 1, 1]),
        _ => extents_in_general(name, value),
    }
}

#[inline(never)]
fn extents_in_general(name: &str, value: &Bound<'_, PyAny>) -> PyResult<[u64; 3]> {
    let refusal =
        || PyValueError::new_err(format!("{name} must be a count, or up to three of them, got {value}"));
    let list = value.cast::<PyList>().map(|list| list.to_tuple());
    let tuple = value.cast::<PyTuple>().ok().or(list.as_ref().ok());
    let mut extents = [1; 3];
    for (axis, extent) in
        tuple.map_or(std::slice::from_ref(value), |tuple| tuple.as_slice()).iter().enumerate()
    {
        let count = small_int(extent).map_or_else(|| whole_number(name, extent), |count| Ok(count.into()))?;
        *extents.get_mut(axis).ok_or_else(refusal)? = count.try_into().map_err(|_| refusal())?;
    }
    Ok(extents)
}

#[inline(always)]
pub fn dimensions(name: &str, value: &Bound<'_, PyAny>, least: u64) -> PyResult<Dim3> {
    let extents = extents(name, value)?;
    if extents.iter().all(|extent| (least..=u32::MAX.into()).contains(extent)) {
        return Ok(Dim3(extents.map(|extent| extent as u32)));
    }
    Err(PyValueError::new_err(format!(
        "{name} must be from {least} to 2**32 - 1 along each axis, got {value}"
    )))
}

#[inline(always)]
pub fn shared_memory(size: &Bound<'_, PyAny>) -> PyResult<u32> {
    let bytes = small_int(size).map_or_else(|| whole_number("shmem_size", size), |bytes| Ok(bytes.into()))?;
    bytes
        .try_into()
        .map_err(|_| PyValueError::new_err(format!("shmem_size must be from 0 to 2**32 - 1, got {size}")))
}

pub enum Shape {
    Config(cupria::LaunchConfig),
    /// With the block, if one is given, and the shared memory.
    Elements([u64; 3], Option<Dim3>, u32),
}

impl Shape {
    #[inline(always)]
    pub fn config(self, kernel: &cupria::compile::JitKernel) -> cupria::LaunchConfig {
        match self {
            Self::Config(config) => config,
            Self::Elements(counts, block, shared_memory) => {
                kernel.config_for(counts, block).with_shared_memory(shared_memory)
            }
        }
    }
}

#[inline(always)]
pub fn read_shape([grid, block, elements, shmem_size, config]: [Given<'_, '_>; 5]) -> PyResult<Shape> {
    let shared_memory = shmem_size.map_or(Ok(0), shared_memory)?;
    let block = block.map(|block| dimensions("block", block, 1)).transpose()?;
    Ok(match (grid, block, elements, config) {
        (Some(grid), Some(block), None, None) => Shape::Config(
            cupria::LaunchConfig::new(dimensions("grid", grid, 0)?, block).with_shared_memory(shared_memory),
        ),
        (None, block, Some(elements), None) => {
            Shape::Elements(extents("elements", elements)?, block, shared_memory)
        }
        (None, None, None, Some(config)) if shmem_size.is_none() => Shape::Config(config_of(config)?),
        _ => {
            return Err(PyTypeError::new_err(
                "give either grid= and block=, or elements= with or without block=, or else config= with none of \
                 those and no shmem_size=",
            ));
        }
    })
}

#[inline(always)]
fn launch(this: &JitKernel, call: &Call<'_, '_>) -> PyResult<()> {
    static PARAMETERS: Parameters<6> = Parameters::new(
        "JitKernel.__call__",
        ["grid", "block", "elements", "shmem_size", "config", "stream"],
        0,
    );
    let (py, arguments) = (call.py, call.positional);
    let [shape @ .., stream] = PARAMETERS.bind(call, &[])?.map(present);
    let shape = read_shape(shape)?;
    let innermost = if stream.is_none() { current_stream::innermost(py) } else { None };
    let stream = match stream.or(innermost.as_ref()).map(stream::accept).transpose()? {
        Some(stream) if stream.known_device().is_some() => stream,
        Some(stream) if stream.is_default() => {
            Accepted::Foreign(stream.bind_to(arrays::device(arguments)?).or_raise()?)
        }
        Some(stream) => stream,
        None => Accepted::Foreign(arrays::stream(arguments)?),
    };
    let stream = &*stream;
    // Another library's stream is looked up without the GIL.
    let device: Device = stream.known_device().map_or_else(|| detached(py, || stream.device()), Ok)?;
    let type_of = |position| arrays::data_type(arguments.get(position)?);
    let kernel = match this.lazy.compiled(device, type_of) {
        Some(kernel) => kernel,
        None => this.compile(py, device, &Vec::from_iter((0..arguments.len()).map(type_of)))?,
    };
    let config = shape.config(kernel);
    with_packer(
        py,
        stream,
        kernel.kernel(),
        if config.grid.0.contains(&0) { Purpose::WorkThatDoesNotRun } else { Purpose::Work },
        |packer| packer.convert_by_value(),
        arguments,
        |packer| {
            // SAFETY: what a kernel does is its author's concern.
            detached(py, || unsafe { kernel.launch(packer, &config) })
        },
    )
}
