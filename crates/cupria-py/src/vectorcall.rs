//! Entry points that take Python's argument array as it is. PyO3's own build a tuple for `*args` or
//! a constructor and compare keywords as text, which costs as much as all else that the hottest calls do.

pub use cupria_py_bindings::{Call, enter};
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};

/// The arguments of a call, matched to its parameters.
pub type Given<'a, 'py, const N: usize> = [Option<&'a Bound<'py, PyAny>>; N];

/// An optional argument for which `None` means the same as leaving it out.
#[inline(always)]
pub fn present<'a, 'py>(argument: Option<&'a Bound<'py, PyAny>>) -> Option<&'a Bound<'py, PyAny>> {
    argument.filter(|argument| !argument.is_none())
}

#[inline(always)]
pub fn required<'a, 'py>(
    argument: Option<&'a Bound<'py, PyAny>>,
    name: &str,
) -> PyResult<&'a Bound<'py, PyAny>> {
    argument.ok_or_else(|| PyTypeError::new_err(format!("missing the required argument '{name}'")))
}

/// A function's parameters. All may be passed by name, and the first `positional` by position.
pub struct Parameters<const N: usize> {
    function: &'static str,
    names: [&'static str; N],
    positional: usize,
    interned: PyOnceLock<[Py<PyString>; N]>,
}

impl<const N: usize> Parameters<N> {
    pub const fn new(function: &'static str, names: [&'static str; N], positional: usize) -> Self {
        Self { function, names, positional, interned: PyOnceLock::new() }
    }

    /// Matches a call's keywords, and its `positional` arguments, to the parameters.
    #[inline(always)]
    pub fn bind<'a, 'py>(
        &self,
        call: &Call<'a, 'py>,
        positional: &'a [Bound<'py, PyAny>],
    ) -> PyResult<Given<'a, 'py, N>> {
        if positional.len() > self.positional {
            let (most, given) = (self.positional, positional.len());
            return Err(
                self.refusal(format_args!("takes at most {most} positional arguments, but got {given}"))
            );
        }
        let mut bound = std::array::from_fn(|index| positional.get(index));
        if !call.has_keywords() {
            return Ok(bound);
        }
        let interned = self
            .interned
            .get_or_init(call.py, || self.names.map(|name| PyString::intern(call.py, name).unbind()));
        for (keyword, value) in call.keywords() {
            let index = match interned.iter().position(|name| name.is(keyword)) {
                Some(index) => index,
                None => self.find_by_text(keyword)?,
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

/// Describes an entry point to Python. `name` and `doc` end in a NUL.
pub fn definition(
    name: &'static str,
    doc: &'static str,
    entry: ffi::PyCFunctionFastWithKeywords,
) -> *mut ffi::PyMethodDef {
    Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: name.as_ptr().cast(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: entry },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: doc.as_ptr().cast(),
    }))
}

/// Makes an entry point a method of `class`. `name` and `doc` end in a NUL.
pub fn add_method(
    class: &Bound<'_, PyType>,
    name: &'static str,
    doc: &'static str,
    entry: ffi::PyCFunctionFastWithKeywords,
) -> PyResult<()> {
    // SAFETY: the definition lives for ever, and its flags match its function.
    let method = unsafe {
        let method = ffi::PyDescr_NewMethod(class.as_type_ptr(), definition(name, doc, entry));
        Bound::from_owned_ptr_or_err(class.py(), method)
    };
    class.setattr(name.trim_end_matches('\0'), method?)
}

/// Defines `$class::add_fast_methods`, which gives the class one method for each row. A row has the
/// docstring, the name, the parameters with a `;` before those that are keyword-only, and the signature
/// as Python shows it. The Rust function of that name takes the object and its [`Given`] arguments.
macro_rules! fast_methods {
    ($class:ty { $($(#[doc = $doc:literal])* $name:ident($($positional:ident),* $(; $($keyword:ident),*)?) $shown:literal;)* }) => {
        impl $class {
            pub fn add_fast_methods(py: Python<'_>) -> PyResult<()> {
                use pyo3::{IntoPyObjectExt, ffi};
                use $crate::vectorcall::{Parameters, add_method, enter};

                let class = py.get_type::<Self>();
                $({
                    const POSITIONAL: usize = <[&str]>::len(&[$(stringify!($positional)),*]);
                    const COUNT: usize = POSITIONAL + <[&str]>::len(&[$($(stringify!($keyword)),*)?]);
                    static PARAMETERS: Parameters<COUNT> = Parameters::new(
                        stringify!($name),
                        [$(stringify!($positional),)* $($(stringify!($keyword)),*)?],
                        POSITIONAL,
                    );
                    unsafe extern "C" fn entry(
                        this: *mut ffi::PyObject,
                        arguments: *const *mut ffi::PyObject,
                        positional: ffi::Py_ssize_t,
                        keyword_names: *mut ffi::PyObject,
                    ) -> *mut ffi::PyObject {
                        // SAFETY: Python calls this as a method, after checking the class of `this`.
                        unsafe {
                            enter(arguments, positional as usize, keyword_names, |call| {
                                let this = pyo3::Borrowed::from_ptr(call.py, this).cast_unchecked::<$class>();
                                <$class>::$name(&this, PARAMETERS.bind(&call, call.positional)?)?.into_bound_py_any(call.py)
                            })
                        }
                    }
                    let doc = concat!(stringify!($name), $shown, "\n--\n\n", $($doc, "\n",)* "\0");
                    add_method(&class, concat!(stringify!($name), "\0"), doc, entry)?;
                })*
                Ok(())
            }
        }
    };
}
pub(crate) use fast_methods;

/// What a method with nothing to return gives: `None`, where PyO3 would make `()` an empty tuple.
pub type Nothing = Option<bool>;
