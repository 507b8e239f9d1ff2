//! Structs and unions of the libraries that Python spells in snake_case.
//!
//! 1. A `Structure` is one struct, or a run of them, in a `Span` of bytes. Its elements and its NumPy views share that
//!    span's storage, which keeps the bytes alive.
//! 2. The storage also keeps what was assigned to a pointer field, until the field is assigned again.
//! 3. `cast` admits an object to a C call. It checks the class, that the run has no gaps and is long enough, and that
//!    no count exceeds its array. A call that writes also asks `check_writable`.
//! 4. Rust makes an instance by handing a finished value, as `Contents`, to the class's constructor.

mod classes;
mod dtype;
mod field;
mod request;
mod span;

use pyo3::PyTypeInfo;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyType};

use self::classes::{Array, Single};
pub(crate) use self::field::{get, set};
pub(crate) use self::span::Span;
use crate::struct_class::StructClass;
use crate::to_c::{Object, expected};
use crate::types::Type;

/// One struct, or a run of them.
#[pyclass(frozen, subclass, name = "_Structure", module = "cupria.bindings")]
pub(crate) struct Structure {
    class: &'static StructClass,
    span: Span,
    length: usize,
    /// A NumPy array with gaps, which the span cannot describe, and is empty for.
    strided: Option<Py<PyAny>>,
}

/// How Rust hands a finished value to a class's constructor.
#[pyclass(frozen, name = "_Contents", module = "cupria.bindings")]
struct Contents(Structure);

impl Structure {
    pub fn of(class: &'static StructClass, span: Span) -> Self {
        Self { class, length: span.size / class.layout().size.max(1), span, strided: None }
    }

    pub fn zeroed(class: &'static StructClass, length: u64) -> PyResult<Self> {
        Span::zeroed(Type::Record(class), length).map(|span| Self::of(class, span))
    }

    fn share(&self, py: Python<'_>) -> Self {
        Self {
            span: self.span.clone(),
            strided: self.strided.as_ref().map(|data| data.clone_ref(py)),
            ..*self
        }
    }

    pub fn into_python(self, py: Python<'_>) -> PyResult<Object<'_>> {
        self.class.python(py)?.call1((Contents(self),))
    }

    /// The structs in `span`: one instance if their class is an array, and otherwise a list.
    pub fn all_in<'py>(py: Python<'py>, class: &'static StructClass, span: Span) -> PyResult<Object<'py>> {
        let all = Self::of(class, span);
        if class.is_array() {
            return all.into_python(py);
        }
        let each = (0..all.length).map(|index| all.element(index).into_python(py));
        PyList::new(py, each.collect::<PyResult<Vec<_>>>()?).map(Bound::into_any)
    }

    /// # Safety
    /// `place` must hold such a struct.
    pub unsafe fn copy_of<'py>(
        py: Python<'py>,
        class: &'static StructClass,
        place: *const u8,
    ) -> PyResult<Object<'py>> {
        // SAFETY: the contract gives one such struct at `place`.
        Self::of(class, unsafe { Span::copy_of(Type::Record(class), place, 1) }?).into_python(py)
    }

    /// `index` must be within a run without gaps.
    pub fn element(&self, index: usize) -> Self {
        let size = self.class.layout().size;
        assert!(index < self.length, "the element is not in this array");
        // SAFETY: so the element lies within the span.
        Self::of(self.class, unsafe { self.span.part(self.start().add(index * size), size) })
    }

    /// The object as at least `least` such structs that C can be given.
    pub fn cast<'a>(class: &'static StructClass, object: &'a Object<'_>, least: u64) -> PyResult<&'a Self> {
        let found =
            object.cast::<Self>().ok().map(Bound::get).filter(|found| std::ptr::eq(found.class, class));
        let found = found.ok_or_else(|| expected(format_args!("a {}", class.name), object))?;
        found.check_contiguous()?;
        if (found.length as u64) < least {
            let (length, least) = (found.length, least as i64);
            return Err(PyValueError::new_err(format!(
                "the array has {length} elements, but the call needs {least}"
            )));
        }
        (0..found.length).try_for_each(|index| found.element(index).check_counts())?;
        Ok(found)
    }

    fn check_contiguous(&self) -> PyResult<()> {
        self.strided.as_ref().map_or(Ok(()), |_| Err(PyValueError::new_err("the array is not contiguous")))
    }

    pub fn check_writable(&self) -> PyResult<()> {
        self.span.check_writable()
    }

    pub fn start(&self) -> *mut u8 {
        self.span.start()
    }

    #[cfg(target_os = "linux")]
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn class_name(&self) -> &'static str {
        self.class.name
    }

    pub fn span(&self) -> &Span {
        &self.span
    }

    fn recarray<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let data = match &self.strided {
            Some(data) => data.bind(py).clone(),
            None => self.span.clone().ndarray(py, Type::Record(self.class))?,
        };
        data.call_method1("view", (py.import("numpy")?.getattr("recarray")?,))
    }

    /// What a class derives from, and its docstring.
    pub fn base_of<'py>(py: Python<'py>, class: &'static StructClass) -> (Bound<'py, PyType>, String) {
        let (base, what) = match class.is_array() {
            true => (Array::type_object(py), "An array of `size` C structs"),
            false => (Single::type_object(py), "A C struct"),
        };
        (base, format!("{what} of {} bytes, zeroed.", class.layout().size))
    }
}
