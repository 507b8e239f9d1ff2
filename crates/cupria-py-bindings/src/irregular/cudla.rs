//! cuDLA's irregular functions.

use cupria_sys::cudla::{cudlaMode, cudlaModuleAttributeType as Attribute, cudlaStatus};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::Caller;
use crate::errors;
use crate::structure::Structure;
use crate::to_c::Object;
use crate::types::Scalar;

pub(super) fn export(module: &Bound<'_, PyModule>) -> PyResult<()> {
    offer!(module: create_device get_last_error module_get_attributes);
    Ok(())
}

/// cudlaCreateDevice. The standalone mode is refused, since the module lacks the functions that it needs.
#[pyfunction]
fn create_device(device: &Object<'_>, flags: &Object<'_>) -> PyResult<u64> {
    let caller = Caller::new(device.py(), "cudla", "create_device")?;
    let device = caller.number("device", Scalar::U64, device)?;
    let flags = caller.number("flags", Scalar::U32, flags)?;
    if flags & cudlaMode::CUDLA_STANDALONE.0 as u64 != 0 {
        let status = cudlaStatus::cudlaErrorUnsupportedOperation.0;
        return Err(errors::of_status(caller.py, caller.module, (status,)));
    }
    let mut handle = 0u64;
    // SAFETY: the handle has a place.
    unsafe { caller.check("cudlaCreateDevice", &[device, &raw mut handle as u64, flags]) }?;
    Ok(handle)
}

/// cudlaGetLastError: the status of the device's tasks, which is returned and not raised.
#[pyfunction]
fn get_last_error(dev_handle: &Object<'_>) -> PyResult<u32> {
    let caller = Caller::new(dev_handle.py(), "cudla", "get_last_error")?;
    let device = caller.number("dev_handle", Scalar::Address, dev_handle)?;
    // SAFETY: a raw handle from Python is taken on trust, as ctypes does.
    Ok(unsafe { caller.call("cudlaGetLastError", &[device]) }?.0 as u32)
}

/// Each attribute that is a count, and the one that gives so many descriptors.
const COUNTED: [(Attribute, Attribute); 3] = [
    (Attribute::CUDLA_NUM_INPUT_TENSORS, Attribute::CUDLA_INPUT_TENSOR_DESCRIPTORS),
    (Attribute::CUDLA_NUM_OUTPUT_TENSORS, Attribute::CUDLA_OUTPUT_TENSOR_DESCRIPTORS),
    (Attribute::CUDLA_NUM_OUTPUT_TASK_STATISTICS, Attribute::CUDLA_OUTPUT_TASK_STATISTICS_DESCRIPTORS),
];

/// cudlaModuleGetAttributes: a count, or a list of ModuleTensorDescriptor.
#[pyfunction]
fn module_get_attributes<'py>(h_module: &Object<'py>, attr_type: &Object<'py>) -> PyResult<Object<'py>> {
    let caller = Caller::new(h_module.py(), "cudla", "module_get_attributes")?;
    let module = caller.number("h_module", Scalar::Address, h_module)?;
    let wanted = caller.number("attr_type", Scalar::I32, attr_type)?;
    let pairs = COUNTED.map(|(count, descriptors)| [count.0 as u64, descriptors.0 as u64]);
    let Some([counter, _]) = pairs.into_iter().find(|pair| pair.contains(&wanted)) else {
        return Err(caller.refusal("attr_type", format!("{} is no ModuleAttributeType", wanted as i64)));
    };
    let ask = |attribute, mut union: u64| {
        // SAFETY: the union is one word, and any array in it has as many elements as the module reported.
        unsafe { caller.check("cudlaModuleGetAttributes", &[module, attribute, &raw mut union as u64]) }?;
        PyResult::Ok(union)
    };
    let count = ask(counter, 0)? as u32;
    if wanted == counter {
        return count.into_bound_py_any(caller.py);
    }
    let class = caller.class("ModuleTensorDescriptor")?;
    let descriptors = Structure::zeroed(class, count.into())?;
    ask(wanted, descriptors.start() as u64)?;
    Structure::all_in(caller.py, class, descriptors.span().clone())
}
