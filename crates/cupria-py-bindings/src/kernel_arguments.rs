//! `kernelParams`: an array with a pointer to each of a kernel's arguments.

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyFloat, PyInt, PyTuple};

use crate::handle::handle_place;
use crate::keep_alive::KeepAlive;
use crate::to_c::{self, Object, expected, located};
use crate::to_python::load;
use crate::types::{Scalar, Type};

/// The commonest come first.
const CTYPES: [(&str, Scalar); 12] = [
    ("c_void_p", Scalar::Address),
    ("c_int32", Scalar::I32),
    ("c_float", Scalar::F32),
    ("c_uint64", Scalar::U64),
    ("c_int64", Scalar::I64),
    ("c_uint32", Scalar::U32),
    ("c_double", Scalar::F64),
    ("c_bool", Scalar::Bool),
    ("c_int16", Scalar::I16),
    ("c_uint16", Scalar::U16),
    ("c_int8", Scalar::I8),
    ("c_uint8", Scalar::U8),
];

fn ctypes(py: Python<'_>) -> PyResult<&[Py<PyAny>]> {
    static CLASSES: PyOnceLock<Vec<Py<PyAny>>> = PyOnceLock::new();
    if let Some(classes) = CLASSES.get(py) {
        return Ok(classes);
    }
    let module = py.import("ctypes")?;
    let classes = CTYPES.iter().map(|(name, _)| module.getattr(name).map(Bound::unbind));
    drop(CLASSES.set(py, classes.collect::<PyResult<_>>()?));
    ctypes(py)
}

/// The address of the array. `object` is that address, a buffer that holds the array, `None`, or a pair of
/// tuples: the values and their ctypes types.
#[inline]
pub(crate) fn pack(object: &Object<'_>, keep_alive: &mut KeepAlive) -> PyResult<u64> {
    let Some((values, types)) = pair(object)? else {
        // A NumPy array with no dimensions holds the one pointer, though it has `__index__` too.
        let is_array = to_c::small_int(object).is_none()
            && !object.is_none()
            && object.get_type().hasattr(intern!(object.py(), "__len__"))?;
        return match if is_array { keep_alive.buffer(object)? } else { None } {
            Some(lent) => Ok(lent.start as u64),
            None => Ok(to_c::memory(object, keep_alive)?.address()),
        };
    };
    let block = keep_alive.block(Type::Scalar(Scalar::U64), 2 * values.len() as u64)?;
    // SAFETY: the block has two words for each value.
    unsafe { fill(values, types, block.cast(), keep_alive) }
}

/// Like [`pack`], and with no allocation if the arguments fit in `room`.
#[inline(always)]
pub(crate) fn pack_in(
    room: &mut [std::mem::MaybeUninit<u64>],
    object: &Object<'_>,
    keep_alive: &mut KeepAlive,
) -> PyResult<u64> {
    match pair(object)? {
        // SAFETY: there are two words for each value.
        Some((values, types)) if 2 * values.len() <= room.len() => unsafe {
            fill(values, types, room.as_mut_ptr().cast(), keep_alive)
        },
        _ => pack(object, keep_alive),
    }
}

type Items<'a, 'py> = &'a [Object<'py>];

#[inline(always)]
fn pair<'a, 'py>(object: &'a Object<'py>) -> PyResult<Option<(Items<'a, 'py>, Items<'a, 'py>)>> {
    let Ok(pair) = object.cast::<PyTuple>() else { return Ok(None) };
    let items = |half: &'a Object<'py>| half.cast::<PyTuple>().ok().map(|half| half.as_slice());
    match pair.as_slice() {
        [values, types] => {
            items(values).zip(items(types)).filter(|(values, types)| values.len() == types.len())
        }
        _ => None,
    }
    .map(Some)
    .ok_or_else(|| PyTypeError::new_err("expected two tuples of one length: the values, and their types"))
}

/// # Safety
/// `words` must have room for two words for each value.
#[inline(always)]
unsafe fn fill(
    values: Items<'_, '_>,
    types: Items<'_, '_>,
    words: *mut u64,
    keep_alive: &mut KeepAlive,
) -> PyResult<u64> {
    let Some(first) = values.first() else { return Ok(0) };
    let known = ctypes(first.py())?;
    for (index, (value, class)) in values.iter().zip(types).enumerate() {
        let scalar = known.iter().position(|known| known.is(class)).map(|index| CTYPES[index].1);
        let argument = match scalar {
            Some(scalar @ (Scalar::F32 | Scalar::F64)) if value.is_exact_instance_of::<PyFloat>() => {
                scalar.word_of(value).map(Argument::Word)
            }
            Some(scalar) if value.is_exact_instance_of::<PyInt>() => {
                plain_int(scalar, value).map(Argument::Word)
            }
            _ => other(value, class, scalar, keep_alive),
        };
        // SAFETY: the contract gives two words for each value.
        unsafe {
            let slot = words.add(values.len() + index);
            words.add(index).write(match argument {
                Ok(Argument::At(address)) => address,
                Ok(Argument::Word(word)) => {
                    slot.write(word);
                    slot as u64
                }
                Err(error) => {
                    return Err(located(value.py(), format_args!("kernel argument {}", index + 1), error));
                }
            });
        }
    }
    Ok(words as u64)
}

enum Argument {
    Word(u64),
    At(u64),
}

/// Upstream holds an `int` to the range of these types, and leaves the others to ctypes.
#[inline(always)]
fn plain_int(scalar: Scalar, value: &Object<'_>) -> PyResult<u64> {
    match scalar {
        Scalar::I8 | Scalar::I32 | Scalar::I64 => scalar.word_of(value),
        Scalar::Address => Scalar::U64.word_of(value),
        _ => number(scalar, value),
    }
}

/// An n-bit integer takes −2ⁿ⁻¹ to 2ⁿ−1. As in ctypes, it takes no float.
#[inline(always)]
fn number(scalar: Scalar, value: &Object<'_>) -> PyResult<u64> {
    let unused_bits = 64 - 8 * scalar.size();
    match scalar {
        Scalar::F32 | Scalar::F64 | Scalar::Bool => scalar.word_of(value),
        _ if !value.is_instance_of::<PyInt>() && is_fractional(value)? => Err(expected("an integer", value)),
        _ => to_c::integer(value, i64::MIN >> unused_bits, u64::MAX >> unused_bits),
    }
}

#[inline(never)]
fn is_fractional(value: &Object<'_>) -> PyResult<bool> {
    let py = value.py();
    Ok(value.hasattr(intern!(py, "__float__"))? && value.call_method0(intern!(py, "__index__")).is_err())
}

fn storage_of(value: &Object<'_>) -> PyResult<Option<u64>> {
    if let Some(place) = handle_place(value) {
        return Ok(Some(place as u64));
    }
    value.getattr_opt(intern!(value.py(), "getPtr"))?.map(|method| method.call0()?.extract()).transpose()
}

#[inline(never)]
fn other(
    value: &Object<'_>,
    class: &Object<'_>,
    scalar: Option<Scalar>,
    keep_alive: &mut KeepAlive,
) -> PyResult<Argument> {
    if class.is_none() {
        // A plain integer would leave its width to be guessed, but an enum's member is a C `int`.
        if value.is_instance_of::<PyInt>() && value.hasattr(intern!(value.py(), "name"))? {
            return number(Scalar::I32, value).map(Argument::Word);
        }
        if let Some(address) = storage_of(value)? {
            keep_alive.object(value);
            return Ok(Argument::At(address));
        }
        let lent = keep_alive
            .buffer(value)?
            .ok_or_else(|| expected("a struct, a handle or an enum for the type None", value))?;
        return Ok(Argument::At(lent.start as u64));
    }
    let is_instance = value.get_type().is(class)
        || value.is_instance(class).map_err(|_| expected("a ctypes type or None", class))?;
    let converted = match scalar {
        _ if is_instance => value.clone(),
        Some(Scalar::Address) if value.hasattr(intern!(value.py(), "getPtr"))? => {
            keep_alive.object(value);
            return Ok(Argument::Word(storage_of(value)?.unwrap_or(0)));
        }
        // A ctypes number of another type.
        Some(scalar) if value.hasattr(intern!(value.py(), "_type_"))? => {
            return number(scalar, &value.getattr(intern!(value.py(), "value"))?).map(Argument::Word);
        }
        Some(scalar) => return number(scalar, value).map(Argument::Word),
        None if class.hasattr(intern!(value.py(), "_type_"))? => class.call1((value,))?,
        None => return Err(expected("a ctypes type or None", class)),
    };
    let lent = keep_alive.buffer(&converted)?.ok_or_else(|| expected("a ctypes type or None", class))?;
    if lent.size > 8 {
        return Ok(Argument::At(lent.start as u64));
    }
    // SAFETY: the buffer is held, and has that size.
    Ok(Argument::Word(unsafe { load(lent.start, lent.size) }))
}
