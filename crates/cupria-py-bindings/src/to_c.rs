//! Python objects as C values. A value of up to 8 bytes travels as a word, sign-extended.

use std::fmt::Display;

use pyo3::exceptions::{
    PyBufferError, PyIndexError, PyOverflowError, PyRuntimeError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyInt, PyString, PyTuple};
use pyo3::{ffi, intern};

use crate::generated::HandleKind;
use crate::handle::handle_value;
use crate::keep_alive::{BufferExport, KeepAlive};
use crate::record::Record;
use crate::sequence;
use crate::structure::Structure;
use crate::tables::Storage;
use crate::types::{Scalar, Type};

pub(crate) type Object<'py> = Bound<'py, PyAny>;

#[cold]
pub(crate) fn expected(what: impl Display, object: &Object<'_>) -> PyErr {
    let class = object.get_type().name().map_or_else(|_| "?".into(), |name| name.to_string());
    PyTypeError::new_err(format!("expected {what}, got {class}"))
}

/// Says where a conversion failed, in an error of the same class.
#[cold]
pub fn located(py: Python<'_>, place: impl Display, error: PyErr) -> PyErr {
    let message = format!("{place}: {}", error.value(py));
    if error.is_instance_of::<PyTypeError>(py) {
        PyTypeError::new_err(message)
    } else if error.is_instance_of::<PyOverflowError>(py) {
        PyOverflowError::new_err(message)
    } else if error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyBufferError>(py) {
        PyValueError::new_err(message)
    } else if error.is_instance_of::<PyIndexError>(py) {
        PyIndexError::new_err(message)
    } else if error.get_type(py).is(py.get_type::<PyRuntimeError>()) {
        PyRuntimeError::new_err(message)
    } else {
        error
    }
}

/// The value of an `int`, or of a subclass's instance, that fits 64 signed bits.
#[inline(always)]
pub fn small_int(object: &Object<'_>) -> Option<i64> {
    if !object.is_instance_of::<PyInt>() {
        return None;
    }
    // Up to two digits are read in place. These versions follow the header with a count and sign, then digits.
    #[cfg(all(Py_3_12, not(Py_3_15)))]
    // SAFETY: the object is an integer, with that layout and as many digits as its count says.
    unsafe {
        let tag = object.as_ptr().add(1).cast::<usize>();
        let digit = |index| i64::from(tag.add(1).cast::<u32>().add(index).read());
        match *tag & !4 {
            _ if ffi::PyLong_Type.tp_itemsize != 4 => {}
            1 => return Some(0),
            8 => return Some(digit(0)),
            16 => return Some(digit(0) | digit(1) << 30),
            _ => {}
        }
    }
    let mut overflow = 0;
    // SAFETY: the object is an integer, so this cannot fail.
    let value = unsafe { ffi::PyLong_AsLongLongAndOverflow(object.as_ptr(), &mut overflow) };
    (overflow == 0).then_some(value)
}

/// The `int` for any number or handle. A float loses its fraction, as it does upstream.
pub fn truncated<'py>(object: &Object<'py>) -> PyResult<Object<'py>> {
    let py = object.py();
    let class = object.get_type();
    for method in [intern!(py, "__int__"), intern!(py, "__index__")] {
        if class.hasattr(method)? {
            return object.call_method0(method);
        }
    }
    Err(expected("an integer", object))
}

#[inline(never)]
fn any_int(object: &Object<'_>) -> PyResult<i128> {
    if let Some((kind, value)) = handle_value(object) {
        return Ok(if kind.storage() == Storage::I32 { (value as i64).into() } else { value.into() });
    }
    truncated(object)?.extract().map_err(|_| PyOverflowError::new_err("the integer is too large"))
}

#[inline(always)]
pub(crate) fn integer(object: &Object<'_>, least: i64, most: u64) -> PyResult<u64> {
    match small_int(object) {
        Some(value) if value >= least && (value < 0 || value as u64 <= most) => Ok(value as u64),
        _ => checked_integer(object, least, most),
    }
}

#[inline(never)]
fn checked_integer(object: &Object<'_>, least: i64, most: u64) -> PyResult<u64> {
    let value = any_int(object)?;
    if (least.into()..=most.into()).contains(&value) {
        return Ok(value as u64);
    }
    Err(PyOverflowError::new_err(format!("{value} is out of range: it must be {least} to {most}")))
}

impl Scalar {
    #[inline(always)]
    pub fn range(self) -> (i64, u64) {
        match self {
            Self::Char => (i8::MIN.into(), u8::MAX.into()),
            Self::I8 => (i8::MIN.into(), i8::MAX as u64),
            Self::U8 => (0, u8::MAX.into()),
            Self::I16 => (i16::MIN.into(), i16::MAX as u64),
            Self::U16 => (0, u16::MAX.into()),
            Self::I32 => (i32::MIN.into(), i32::MAX as u64),
            Self::U32 => (0, u32::MAX.into()),
            Self::I64 => (i64::MIN, i64::MAX as u64),
            Self::U64 => (0, u64::MAX),
            Self::Address => (i64::MIN, u64::MAX),
            Self::Bool | Self::F32 | Self::F64 => (0, 1),
        }
    }

    #[inline(always)]
    pub fn word_of(self, object: &Object<'_>) -> PyResult<u64> {
        let number = || object.extract::<f64>().map_err(|_| expected("a number", object));
        match self {
            Self::F32 => Ok((number()? as f32).to_bits().into()),
            Self::F64 => Ok(number()?.to_bits()),
            Self::Bool => object.is_truthy().map(u64::from),
            Self::Address if object.is_none() => Ok(0),
            _ => integer(object, self.range().0, self.range().1),
        }
    }
}

#[inline(always)]
pub(crate) fn handle(kind: HandleKind, object: &Object<'_>) -> PyResult<u64> {
    match handle_value(object) {
        Some((given, value)) if given == kind => Ok(value),
        _ => match small_int(object) {
            Some(value @ 0..) if kind.storage().scalar() == Scalar::U64 => Ok(value as u64),
            _ => other_handle(kind, object),
        },
    }
}

#[inline(never)]
fn other_handle(kind: HandleKind, object: &Object<'_>) -> PyResult<u64> {
    use HandleKind::{
        CUevent, CUgraph, CUgraphExec, CUgraphNode, CUlibrary, CUmemoryPool, CUmodule, CUstream,
    };
    // Others, such as a kernel and a function, may stand for each other.
    let is_distinct = |kind: HandleKind| {
        matches!(
            kind,
            CUevent | CUgraph | CUgraphExec | CUgraphNode | CUlibrary | CUmemoryPool | CUmodule | CUstream
        )
    };
    if object.is_none() {
        return Ok(0);
    }
    if let Some((given, _)) = handle_value(object)
        && given.base() != kind.base()
        && is_distinct(given.base())
        && is_distinct(kind.base())
    {
        return Err(expected(format_args!("a {}", kind.name()), object));
    }
    match function_pointer(object)? {
        Some(address) => Ok(address),
        None => kind.storage().scalar().word_of(object).map_err(|error| {
            let is_wrong_type = error.is_instance_of::<PyTypeError>(object.py());
            if is_wrong_type {
                expected(format_args!("a {} or an integer", kind.name()), object)
            } else {
                error
            }
        }),
    }
}

/// The code of a ctypes function, which is the one kind of object that is both callable and a buffer.
pub(crate) fn function_pointer(object: &Object<'_>) -> PyResult<Option<u64>> {
    let mut keep_alive = KeepAlive::default();
    let lent = if object.is_callable() { keep_alive.buffer(object)? } else { None };
    // SAFETY: the buffer is held, and has that size.
    Ok(lent.filter(|lent| lent.size == 8).map(|lent| unsafe { lent.start.cast::<u64>().read_unaligned() }))
}

/// What a pointer is made from.
pub(crate) enum Memory {
    Address(u64),
    BufferExport(BufferExport),
}

impl Memory {
    pub fn address(&self) -> u64 {
        match self {
            Self::Address(address) => *address,
            Self::BufferExport(lent) => lent.start as u64,
        }
    }
}

/// `None`, an integer, a struct or a buffer.
pub(crate) fn memory(object: &Object<'_>, keep_alive: &mut KeepAlive) -> PyResult<Memory> {
    if let Some(address @ 0..) = small_int(object) {
        return Ok(Memory::Address(address as u64));
    }
    if let Ok(record) = object.cast::<Record>() {
        keep_alive.object(object);
        return Ok(Memory::BufferExport(record.get().lent()));
    }
    if let Some(address) = function_pointer(object)? {
        keep_alive.object(object);
        return Ok(Memory::Address(address));
    }
    // A NumPy integer is a buffer too, and an array has `__index__` too, but only the array has a length.
    // SAFETY: the object is alive.
    let has_index = unsafe { ffi::PyIndex_Check(object.as_ptr()) != 0 };
    let is_integer = has_index && object.len().is_err() && object.call_method0("__index__").is_ok();
    if !is_integer && let Some(lent) = keep_alive.buffer(object)? {
        return Ok(Memory::BufferExport(lent));
    }
    if object.is_none() {
        return Ok(Memory::Address(0));
    }
    // A tensor of one element has `__int__`, which gives its value and not its address.
    let is_number = is_integer || !object.get_type().hasattr(intern!(object.py(), "__len__"))?;
    match is_number && truncated(object).is_ok() {
        true => Scalar::U64.word_of(object).map(Memory::Address),
        false => Err(expected("an address, a buffer or None", object)),
    }
}

/// Like [`memory`], for a `void *`, where upstream takes an integer that is no address for a wrong type.
pub(crate) fn void_pointer(object: &Object<'_>, keep_alive: &mut KeepAlive) -> PyResult<Memory> {
    let py = object.py();
    memory(object, keep_alive).map_err(|error| match error.is_instance_of::<PyOverflowError>(py) {
        true => PyTypeError::new_err(error.value(py).to_string()),
        false => error,
    })
}

fn text(object: &Object<'_>, keep_alive: &mut KeepAlive) -> PyResult<u64> {
    // Each of these ends in a NUL that its length leaves out.
    let start = if let Ok(bytes) = object.cast::<PyBytes>() {
        bytes.as_bytes().as_ptr()
    } else if let Ok(string) = object.cast::<PyString>() {
        let string = string.to_str()?;
        if string.trim_end_matches('\0').contains('\0') {
            return Err(PyValueError::new_err("the text holds a NUL"));
        }
        string.as_ptr()
    } else if object.is_instance_of::<PyByteArray>() {
        return memory(object, keep_alive).map(|memory| memory.address());
    } else if object.hasattr(intern!(object.py(), "__fspath__"))? {
        return text(&object.py().import("os")?.call_method1("fsencode", (object,))?, keep_alive);
    } else {
        return Err(expected("bytes or a str", object));
    };
    keep_alive.object(object);
    Ok(start as u64)
}

/// A C array of the elements, or null if there are none.
pub(crate) fn array(
    element: Type,
    elements: &Bound<'_, PyTuple>,
    keep_alive: &mut KeepAlive,
) -> PyResult<*mut u8> {
    if elements.is_empty() {
        return Ok(std::ptr::null_mut());
    }
    let start = keep_alive.block(element, elements.len() as u64)?;
    // SAFETY: the block has room for all of them.
    unsafe { store_each(element, elements, start, keep_alive) }.map(|()| start)
}

/// # Safety
/// `start` must have room for the elements.
unsafe fn store_each(
    element: Type,
    all: &Bound<'_, PyTuple>,
    start: *mut u8,
    keep_alive: &mut KeepAlive,
) -> PyResult<()> {
    all.iter().enumerate().try_for_each(|(index, object)| {
        let is_address = matches!(element, Type::Str) && object.is_instance_of::<PyInt>();
        let stored = if is_address { Type::Scalar(Scalar::Address) } else { element };
        // SAFETY: the contract gives room for every element.
        unsafe { stored.store(&object, start.add(index * element.size()), keep_alive) }
            .map_err(|error| located(object.py(), format_args!("element {index}"), error))
    })
}

impl Type {
    /// The word for a value of this type: the value itself or, for a larger struct, its address.
    pub fn word_of(self, object: &Object<'_>, keep_alive: &mut KeepAlive) -> PyResult<u64> {
        match self {
            Self::Scalar(scalar) => scalar.word_of(object),
            // Upstream calls `int()` on an enum's value, so other text is a `ValueError`.
            Self::Enum(_) if object.is_instance_of::<PyString>() => {
                self.word_of(&object.py().get_type::<PyInt>().call1((object,))?, keep_alive)
            }
            Self::Enum(_) => integer(object, i32::MIN.into(), u32::MAX.into()),
            Self::Handle(kind) => handle(kind, object),
            Self::Bytes | Self::Str => text(object, keep_alive),
            Self::Record(class) if self.size() > 8 => Ok(class.cast(object)?.start() as u64),
            Self::Record(class) => {
                // SAFETY: the object has that size.
                Ok(unsafe { crate::to_python::load(class.cast(object)?.start(), self.size()) })
            }
            Self::Void | Self::Pointer(_) | Self::Array(..) => {
                memory(object, keep_alive).map(|memory| memory.address())
            }
        }
    }

    /// Writes a value of this type. One that is refused changes nothing.
    ///
    /// # Safety
    /// `place` must have room for one.
    pub unsafe fn store(
        self,
        object: &Object<'_>,
        place: *mut u8,
        keep_alive: &mut KeepAlive,
    ) -> PyResult<()> {
        let (word, mut scratch);
        let source: *const u8 = match self {
            Self::Record(class) if class.is_structure() => {
                let structure = Structure::cast(class, object, 1)?;
                structure.span().share_kept(keep_alive);
                structure.start()
            }
            Self::Record(class) => {
                let record = class.cast(object)?;
                record.share_holds(keep_alive);
                record.start()
            }
            Self::Array(&element, length) => {
                scratch = KeepAlive::default();
                let staged = scratch.block(element, length as u64)?;
                // SAFETY: the block has room for the whole array.
                unsafe { stage_array(element, length, object, staged, keep_alive) }?;
                staged
            }
            _ => {
                word = self.word_of(object, keep_alive)?.to_le_bytes();
                word.as_ptr()
            }
        };
        // SAFETY: both have this type's size. They may be the same.
        unsafe { place.copy_from(source, self.size()) };
        Ok(())
    }
}

/// # Safety
/// `place` must be zeroed, with room for the array.
unsafe fn stage_array(
    element: Type,
    length: usize,
    object: &Object<'_>,
    place: *mut u8,
    keep_alive: &mut KeepAlive,
) -> PyResult<()> {
    let is_of_bytes = element.size() == 1;
    let wrong_length = |given: &dyn Display| {
        let message = format!("expected {length} elements, got {given}");
        Err(if is_of_bytes { PyValueError::new_err(message) } else { PyIndexError::new_err(message) })
    };
    let mut view = KeepAlive::default();
    let lent =
        if is_of_bytes && sequence::is_c_array(element, object)? { view.buffer(object)? } else { None };
    let Some(lent) = lent else {
        let each = object.try_iter().ok().filter(|_| !object.is_instance_of::<PyString>());
        let each = each.ok_or_else(|| expected(if is_of_bytes { "bytes" } else { "a list" }, object))?;
        let all = sequence::first(each, length + 1)?;
        return match all.len() {
            // SAFETY: the contract gives room for `length` elements.
            given if given == length => unsafe { store_each(element, &all, place, keep_alive) },
            given if given < length => wrong_length(&given),
            _ => wrong_length(&"more"),
        };
    };
    // Text may be shorter.
    if lent.size > length || (lent.size < length && !matches!(element, Type::Scalar(Scalar::Char))) {
        return wrong_length(&lent.size);
    }
    // SAFETY: the buffer is held, and is no longer than the array.
    unsafe { place.copy_from(lent.start, lent.size) };
    Ok(())
}
