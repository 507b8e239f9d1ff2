//! Entry points that take Python's argument array as it is. PyO3 would build a tuple for `*args` or a
//! constructor, which costs as much as all else that the hottest calls do.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::{PySystemError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple, PyType};
use pyo3::{Borrowed, ffi};

/// The arguments of one call.
pub struct Call<'a, 'py> {
    pub py: Python<'py>,
    pub positional: &'a [Bound<'py, PyAny>],
    keyword_values: &'a [Bound<'py, PyAny>],
    keyword_names: Option<Borrowed<'a, 'py, PyTuple>>,
}

/// A function's parameters, all of which may be passed by position or by name.
pub struct Parameters<const N: usize> {
    function: &'static str,
    names: [&'static str; N],
    interned: PyOnceLock<[Py<PyString>; N]>,
}

impl<const N: usize> Parameters<N> {
    pub const fn new(function: &'static str, names: [&'static str; N]) -> Self {
        Self { function, names, interned: PyOnceLock::new() }
    }

    /// Matches a call's keywords, and its `positional` arguments, to the parameters.
    #[inline(always)]
    pub fn bind<'a, 'py>(
        &self,
        call: &Call<'a, 'py>,
        positional: &'a [Bound<'py, PyAny>],
    ) -> PyResult<[Option<&'a Bound<'py, PyAny>>; N]> {
        if positional.len() > N {
            return Err(
                self.refusal(format_args!("takes at most {N} arguments, but got {}", positional.len()))
            );
        }
        let mut bound = std::array::from_fn(|index| positional.get(index));
        let Some(keywords) = call.keyword_names else { return Ok(bound) };
        let interned = self
            .interned
            .get_or_init(call.py, || self.names.map(|name| PyString::intern(call.py, name).unbind()));
        for (keyword, value) in keywords.iter_borrowed().zip(call.keyword_values) {
            let index = match interned.iter().position(|name| name.is(keyword)) {
                Some(index) => index,
                None => self.find_by_text(&keyword)?,
            };
            if bound[index].replace(value).is_some() {
                return Err(
                    self.refusal(format_args!("got multiple values for argument '{}'", self.names[index]))
                );
            }
        }
        Ok(bound)
    }

    #[cold]
    fn find_by_text(&self, keyword: &Bound<'_, PyAny>) -> PyResult<usize> {
        let keyword = keyword.cast::<PyString>()?.to_string_lossy();
        let index = self.names.iter().position(|name| *name == keyword);
        index.ok_or_else(|| self.refusal(format_args!("got an unexpected keyword argument '{keyword}'")))
    }

    #[cold]
    pub fn refusal(&self, problem: impl std::fmt::Display) -> PyErr {
        PyTypeError::new_err(format!("{}() {problem}", self.function))
    }
}

/// Runs `body` as the implementation of a vectorcall or fastcall entry point.
///
/// # Safety
/// The thread must be attached, and the arguments must be those that Python passed to the entry point.
#[inline(always)]
pub unsafe fn enter(
    arguments: *const *mut ffi::PyObject,
    positional: usize,
    keyword_names: *mut ffi::PyObject,
    body: impl for<'a, 'py> FnOnce(Call<'a, 'py>) -> PyResult<Bound<'py, PyAny>>,
) -> *mut ffi::PyObject {
    // SAFETY: the caller vouches for these. Keyword names are a tuple, and their values follow the
    // positional ones. `Bound` is a transparent wrapper of an object pointer.
    let (py, call) = unsafe {
        let py = Python::assume_attached();
        let keyword_names =
            Borrowed::from_ptr_or_opt(py, keyword_names).map(|names| names.cast_unchecked::<PyTuple>());
        let all = match positional + keyword_names.map_or(0, |names| names.len()) {
            0 => &[],
            count => std::slice::from_raw_parts(arguments.cast::<Bound<'_, PyAny>>(), count),
        };
        let (positional, keyword_values) = all.split_at(positional);
        (py, Call { py, positional, keyword_values, keyword_names })
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| body(call)));
    match outcome.unwrap_or_else(|_| Err(PySystemError::new_err("cupria panicked; please report this"))) {
        Ok(result) => result.into_ptr(),
        Err(error) => {
            error.restore(py);
            std::ptr::null_mut()
        }
    }
}

/// A class that can be called without a tuple of arguments.
pub trait FastConstructor: pyo3::PyTypeInfo {
    fn construct<'py>(call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>>;

    /// The class, with calls routed to `construct`. Subclasses do not inherit that, so their own
    /// `__new__` and `__init__` still run.
    fn fast_type(py: Python<'_>) -> Bound<'_, PyType> {
        unsafe extern "C" fn entry<T: FastConstructor>(
            _class: *mut ffi::PyObject,
            arguments: *const *mut ffi::PyObject,
            count_and_flag: usize,
            keyword_names: *mut ffi::PyObject,
        ) -> *mut ffi::PyObject {
            // SAFETY: Python calls this as a vectorcall.
            unsafe {
                let positional = ffi::PyVectorcall_NARGS(count_and_flag) as usize;
                enter(arguments, positional, keyword_names, |call| T::construct(call))
            }
        }
        let class = Self::type_object(py);
        // SAFETY: the class is ours, and is not yet visible to other threads.
        unsafe { (*class.as_type_ptr()).tp_vectorcall = Some(entry::<Self>) };
        class
    }
}
