//! Turns Python's arguments into the work of a node.

use cupria::Placement;
use cupria::graph::{Action, Callback, Fill};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::interpreter::PythonOwner;
use crate::launch::HostFunction;
use crate::memory::{Buffer, address_of, fill_value};

pub type Any<'a, 'py> = &'a Bound<'py, PyAny>;

/// A `Buffer`, or an address with no known end, whose `owner` the node keeps.
pub fn memory(name: &str, operand: Any<'_, '_>, owner: Option<Any<'_, '_>>) -> PyResult<cupria::Buffer> {
    let allocation = |object: Any<'_, '_>| {
        object.cast::<Buffer>().ok().map(|buffer| Ok(buffer.get().open(object.py())?.buffer.clone()))
    };
    if let Some(buffer) = allocation(operand) {
        return match owner {
            Some(_) => {
                Err(PyValueError::new_err(format!("{name}_owner cannot be used when {name} is a Buffer")))
            }
            None => buffer,
        };
    }
    let keep = |owner| -> PyResult<cupria::Owner> {
        Ok(match allocation(owner).transpose()? {
            Some(buffer) => Box::new(buffer),
            None => Box::new(PythonOwner::new(owner)),
        })
    };
    let address = address_of(name, operand)?;
    // SAFETY: a raw address from Python is taken on trust, as ctypes does.
    Ok(unsafe {
        cupria::Buffer::from_raw(
            address,
            (i64::MAX as u64).saturating_sub(address) as usize,
            owner.map(keep).transpose()?,
        )
    })
}

/// The memory that an update names, or else what the node had.
pub fn memory_or(
    name: &str,
    operand: Option<Any<'_, '_>>,
    owner: Option<Any<'_, '_>>,
    former: cupria::Buffer,
) -> PyResult<cupria::Buffer> {
    match (operand, owner) {
        (Some(operand), _) => memory(name, operand, owner),
        (None, Some(_)) => Err(PyValueError::new_err(format!("{name}_owner requires {name}"))),
        (None, None) => Ok(former),
    }
}

pub fn fill(
    destination: cupria::Buffer,
    value: Any<'_, '_>,
    [width, height, pitch]: [usize; 3],
) -> PyResult<Action> {
    Ok(Action::Fill(Fill { destination, value: fill_value(value)?, width, height, pitch }))
}

pub fn callback(function: Any<'_, '_>, user_data: Option<Any<'_, '_>>) -> PyResult<Action> {
    Ok(Action::Callback(Callback::new(HostFunction::new(function, user_data)?)))
}

/// What a node's `repr` shows of its work, after a space.
pub fn summary(py: Python<'_>, action: &Action) -> PyResult<String> {
    let side = |buffer: &cupria::Buffer| {
        let placement = py.detach(|| Placement::of(buffer.address()));
        let is_on_host = matches!(placement, Ok(Placement::PinnedHost | Placement::PageableHost));
        format!("{:#x}({})", buffer.address(), if is_on_host { 'H' } else { 'D' })
    };
    Ok(match action {
        Action::Kernel(call) => format!(" kernel={:p}", call.kernel().raw().0),
        Action::Fill(fill) => {
            format!(" dptr={:#x} value={}", fill.destination.address(), fill.value.bits_and_size().0)
        }
        Action::Copy { destination, source, size } => {
            format!(" dst={} src={} size={size}", side(destination), side(source))
        }
        Action::Record(event) | Action::Wait(event) => format!(" event={:#x}", event.address()),
        Action::Callback(callback) => match callback.function().downcast_ref::<HostFunction>() {
            Some(function) => function.summary(py)?,
            None => String::new(),
        },
        Action::Child(child) => format!(" child={:p}", *child),
        Action::Allocate(allocation) => format!(" dptr={:#x} size={}", allocation.address, allocation.size),
        Action::Free(address) => format!(" dptr={address:#x}"),
        Action::Conditional(condition, _) => format!(" condition={:#x}", condition.raw()),
        _ => String::new(),
    })
}
