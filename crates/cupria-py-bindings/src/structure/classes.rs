//! What Python can do with a struct, apart from its fields.

use std::ffi::c_int;

use pyo3::exceptions::{PyIndexError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString, PyType};

use super::{Contents, Span, Structure};
use crate::keep_alive::KeepAlive;
use crate::struct_class::StructClass;
use crate::to_c::{self, Object, expected, located};
use crate::types::{Scalar, Type};

#[pymethods]
impl Structure {
    /// The address of the C value, which stays the same while this object lives.
    #[getter]
    fn ptr(&self) -> usize {
        self.span.start
    }

    fn __int__(&self) -> PyResult<usize> {
        if self.length > 1 {
            return Err(PyTypeError::new_err("int() takes one struct: use .ptr for an array's address"));
        }
        Ok(self.span.start)
    }

    fn __eq__(&self, other: &Object<'_>) -> PyResult<bool> {
        let py = other.py();
        let Ok(other) = other.cast::<Self>().map(Bound::get) else { return Ok(false) };
        if !std::ptr::eq(self.class, other.class) || self.length != other.length {
            return Ok(false);
        }
        if self.class.is_array() {
            return self
                .recarray(py)?
                .call_method1("__eq__", (other.recarray(py)?,))?
                .call_method0("all")?
                .is_truthy();
        }
        Ok(self.span.bytes() == other.span.bytes())
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let class = this.get().class;
        let length = this.get().length;
        let suffix = if length > 1 { format!("_Array_{length}") } else { String::new() };
        Ok(format!("<{}.{}{suffix} object at {:p}>", this.get_type().module()?, class.name, this.as_ptr()))
    }

    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let py = this.py();
        let structure = this.get();
        if structure.strided.is_some() || (structure.class.is_array() && flags & ffi::PyBUF_FORMAT != 0) {
            // SAFETY: Python gives the view, which then holds the NumPy array.
            if unsafe { ffi::PyObject_GetBuffer(structure.recarray(py)?.as_ptr(), view, flags) } == 0 {
                return Ok(());
            }
            // No format describes a union, so that goes as bytes.
            let error = PyErr::fetch(py);
            structure.check_contiguous().map_err(|_| error)?;
        }
        // SAFETY: Python gives the view, and `this` keeps its bytes alive.
        unsafe { structure.span.lend(this.as_any(), view, flags) }
    }

    /// A view of the memory of a buffer, such as a `bytearray`.
    #[classmethod]
    fn from_buffer<'py>(class: &Bound<'py, PyType>, buffer: &Object<'py>) -> PyResult<Object<'py>> {
        let class = StructClass::of(class)?;
        let span = span_of(buffer);
        let size = class.layout().size;
        let span = span.map_err(|error| located(buffer.py(), "from_buffer(): buffer", error))?;
        if span.size != size && !(class.is_array() && span.size.is_multiple_of(size)) {
            let (given, name) = (span.size, class.name);
            return Err(PyValueError::new_err(format!(
                "the buffer has {given} bytes, but a {name} has {size}"
            )));
        }
        Self::of(class, span).into_python(buffer.py())
    }

    /// A view of a NumPy array of this struct's dtype.
    #[classmethod]
    fn from_data<'py>(class: &Bound<'py, PyType>, data: &Object<'py>) -> PyResult<Object<'py>> {
        if data.is_instance(class)? {
            return Ok(data.clone());
        }
        let structure = Self::of_data(StructClass::of(class)?, data);
        structure.map_err(|error| located(data.py(), "from_data(): data", error))?.into_python(data.py())
    }
}

fn span_of(buffer: &Object<'_>) -> PyResult<Span> {
    let mut keep_alive = KeepAlive::default();
    let lent = keep_alive.buffer(buffer)?.ok_or_else(|| expected("a buffer", buffer))?;
    // SAFETY: the buffer is held.
    Ok(unsafe { Span::new(lent.start as usize, lent.size, lent.is_read_only, keep_alive) })
}

impl Structure {
    fn of_data(class: &'static StructClass, data: &Object<'_>) -> PyResult<Self> {
        let py = data.py();
        if !data.is_instance(&py.import("numpy")?.getattr("ndarray")?)? {
            return Err(expected("a NumPy array", data));
        }
        if data.getattr("dtype")?.ne(class.dtype(py)?)? {
            return Err(PyValueError::new_err(format!("the array's dtype is not that of {}", class.name)));
        }
        let length: usize = data.getattr("size")?.extract()?;
        match class.is_array() {
            true if data.getattr("ndim")?.ne(1)? => {
                Err(PyValueError::new_err("the array must have one dimension"))
            }
            false if length != 1 => Err(PyValueError::new_err("the array must have one element")),
            _ if data.getattr("flags")?.getattr("c_contiguous")?.is_truthy()? => {
                Ok(Self::of(class, span_of(data)?))
            }
            _ => {
                let first = span_of(&data.get_item(pyo3::types::PySlice::new(py, 0, 1, 1))?)?;
                // SAFETY: there are no bytes to keep alive.
                let span = unsafe { first.part(first.start(), 0) };
                Ok(Self { class, span, length, strided: Some(data.clone().unbind()) })
            }
        }
    }

    /// Views the structs at a raw address.
    fn at(
        class: &'static StructClass,
        address: &Object<'_>,
        length: usize,
        is_read_only: bool,
        owner: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        let start = Scalar::Address
            .word_of(address)
            .map_err(|error| located(address.py(), "from_ptr(): ptr", error))?;
        let size = class.layout().size.checked_mul(length).filter(|&size| isize::try_from(size).is_ok());
        let size = size.ok_or_else(|| PyValueError::new_err("from_ptr(): size is too large"))?;
        if start == 0 {
            return Err(PyValueError::new_err("from_ptr(): ptr is null"));
        }
        let mut keep_alive = KeepAlive::default();
        owner.inspect(|owner| keep_alive.object(owner));
        // SAFETY: a raw address from Python is taken on trust, as ctypes does.
        Ok(Self::of(class, unsafe { Span::new(start as usize, size, is_read_only, keep_alive) }))
    }

    fn constructed(
        class: &Bound<'_, PyType>,
        argument: Option<&Object<'_>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let py = class.py();
        let class = StructClass::of(class)?;
        let contents = argument.and_then(|argument| argument.cast::<Contents>().ok());
        Ok(PyClassInitializer::from(match (contents, argument) {
            (Some(contents), _) => contents.get().0.share(py),
            (None, None) => Self::zeroed(class, 1)?,
            (None, Some(size)) if class.is_array() => to_c::integer(size, i64::MIN, u64::MAX)
                .and_then(|size| Self::zeroed(class, size))
                .map_err(|error| located(py, format_args!("{}(): size", class.name), error))?,
            _ => return Err(PyTypeError::new_err(format!("{}() takes no arguments", class.name))),
        }))
    }
}

/// The base of the classes that hold one struct.
#[pyclass(frozen, subclass, extends = Structure, name = "_Struct", module = "cupria.bindings")]
pub(super) struct Single;

#[pymethods]
impl Single {
    #[new]
    #[classmethod]
    #[pyo3(signature = (contents=None, /), text_signature = "()")]
    fn new(class: &Bound<'_, PyType>, contents: Option<&Object<'_>>) -> PyResult<PyClassInitializer<Self>> {
        Ok(Structure::constructed(class, contents)?.add_subclass(Self))
    }

    /// A copy of the struct at an address or, given an `owner` to keep alive, a view of it.
    #[classmethod]
    #[pyo3(signature = (ptr, readonly=None, owner=None), text_signature = "($cls, ptr, readonly=False, owner=None)")]
    fn from_ptr<'py>(
        class: &Bound<'py, PyType>,
        ptr: &Object<'py>,
        readonly: Option<&Object<'py>>,
        owner: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let class = StructClass::of(class)?;
        let is_read_only = readonly.map_or(Ok(false), |flag| flag.is_truthy())?;
        let mut structure = Structure::at(class, ptr, 1, is_read_only, owner)?;
        if owner.is_none() {
            // SAFETY: it is not null, and a raw address from Python is taken on trust, as ctypes does.
            structure.span = unsafe { Span::copy_of(Type::Record(class), structure.start(), 1) }?;
            structure.span.is_read_only = is_read_only;
        }
        structure.into_python(ptr.py())
    }

    /// Assigns a field by its name or, at index 0, the whole struct from a NumPy array.
    fn __setitem__(this: &Bound<'_, Self>, key: &Object<'_>, value: &Object<'_>) -> PyResult<()> {
        if let Ok(name) = key.cast::<PyString>() {
            return this.setattr(name, value);
        }
        if to_c::small_int(key) != Some(0) {
            return Err(expected("a field's name or 0", key));
        }
        let structure = this.as_super().get();
        structure.check_writable()?;
        let source = Structure::of_data(structure.class, value)?;
        // SAFETY: both are one struct of the same class.
        unsafe { structure.start().copy_from(source.start(), structure.span.size) };
        Ok(())
    }
}

/// The base of the classes that hold any number.
#[pyclass(frozen, subclass, sequence, extends = Structure, name = "_StructArray", module = "cupria.bindings")]
pub(super) struct Array;

#[pymethods]
impl Array {
    #[new]
    #[classmethod]
    #[pyo3(signature = (size=None), text_signature = "(size=1)")]
    fn new(class: &Bound<'_, PyType>, size: Option<&Object<'_>>) -> PyResult<PyClassInitializer<Self>> {
        Ok(Structure::constructed(class, size)?.add_subclass(Self))
    }

    /// A view of `size` structs at an address, which keeps `owner` alive.
    #[classmethod]
    #[pyo3(signature = (ptr, size=None, readonly=None, owner=None), text_signature = "($cls, ptr, size=1, readonly=False, owner=None)")]
    fn from_ptr<'py>(
        class: &Bound<'py, PyType>,
        ptr: &Object<'py>,
        size: Option<&Object<'py>>,
        readonly: Option<&Object<'py>>,
        owner: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let is_read_only = readonly.map_or(Ok(false), |flag| flag.is_truthy())?;
        let size = size.map_or(Ok(1), |size| Scalar::U64.word_of(size));
        let size = size.map_err(|error| located(ptr.py(), "from_ptr(): size", error))? as usize;
        Structure::at(StructClass::of(class)?, ptr, size, is_read_only, owner)?.into_python(ptr.py())
    }

    #[getter]
    fn _data<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        this.as_super().get().recarray(this.py())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Object<'py>, (Object<'py>,))> {
        Ok((this.get_type().getattr("from_data")?, (Self::_data(this)?,)))
    }

    fn __len__(this: &Bound<'_, Self>) -> usize {
        this.as_super().get().length
    }

    /// An integer or a slice gives a view of this class, and any other key what NumPy gives.
    fn __getitem__<'py>(this: &Bound<'py, Self>, key: &Object<'py>) -> PyResult<Object<'py>> {
        let py = this.py();
        let all = this.as_super().get();
        if key.is_instance_of::<PyInt>() {
            let index =
                to_c::small_int(key).map(|index| if index < 0 { index + all.length as i64 } else { index });
            let index = index.filter(|index| (0..all.length as i64).contains(index));
            let index = index
                .ok_or_else(|| PyIndexError::new_err(format!("the array has {} elements", all.length)))?;
            return match all.strided {
                None => all.element(index as usize).into_python(py),
                Some(_) => {
                    this.get_item(pyo3::types::PySlice::new(py, index as isize, index as isize + 1, 1))
                }
            };
        }
        let found = all.recarray(py)?.get_item(key)?;
        Structure::of_data(all.class, &found).map_or(Ok(found), |part| part.into_python(py))
    }

    fn __setitem__(this: &Bound<'_, Self>, key: &Object<'_>, value: &Object<'_>) -> PyResult<()> {
        this.as_super().get().assign(key, value)
    }
}
