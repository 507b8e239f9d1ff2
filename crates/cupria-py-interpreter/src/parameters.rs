//! Matches the arguments of a [`Call`] to a function's parameters.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use crate::vectorcall::Call;

/// The arguments of a call, matched to its parameters.
pub type Given<'a, 'py, const N: usize> = [Option<&'a Bound<'py, PyAny>>; N];

/// An optional argument for which `None` means the same as leaving it out.
#[inline(always)]
pub fn present<'a, 'py>(argument: Option<&'a Bound<'py, PyAny>>) -> Option<&'a Bound<'py, PyAny>> {
    argument.filter(|argument| !argument.is_none())
}

/// An argument that has no default.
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
    /// `function` is the name that errors show.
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
            let most = self.positional;
            let given = positional.len();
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
        index.ok_or_else(|| {
            let known = if self.names.is_empty() { "none".to_owned() } else { self.names.join(", ") };
            self.refusal(format_args!("got an unexpected keyword argument '{keyword}'; it takes {known}"))
        })
    }

    /// A `TypeError` that names the function.
    #[cold]
    pub fn refusal(&self, problem: impl std::fmt::Display) -> PyErr {
        PyTypeError::new_err(format!("{}() {problem}", self.function))
    }
}

/// What a method with nothing to return gives: `None`, where PyO3 would make `()` an empty tuple.
pub type Nothing = Option<bool>;

/// Defines a type that implements [`Entry`](crate::vectorcall::Entry). It takes the docstring, the name, the
/// parameters with a `;` before those that are keyword-only, the signature as Python shows it, and the body.
#[macro_export]
macro_rules! entry {
    (
        $entry:ident: $(#[doc = $doc:literal])* $name:ident($($positional:ident),* $(; $($keyword:ident),*)?) $shown:literal
        |$this:ident: $class:ty, $given:ident| $body:expr
    ) => {
        struct $entry;

        impl $crate::vectorcall::Entry for $entry {
            type This = $class;

            #[inline(always)]
            fn call<'py>(
                $this: &pyo3::Bound<'py, $class>,
                call: $crate::vectorcall::Call<'_, 'py>,
            ) -> pyo3::PyResult<pyo3::Bound<'py, pyo3::PyAny>> {
                const POSITIONAL: usize = <[&str]>::len(&[$(stringify!($positional)),*]);
                const COUNT: usize = POSITIONAL + <[&str]>::len(&[$($(stringify!($keyword)),*)?]);
                static PARAMETERS: $crate::parameters::Parameters<COUNT> = $crate::parameters::Parameters::new(
                    stringify!($name),
                    [$(stringify!($positional),)* $($(stringify!($keyword)),*)?],
                    POSITIONAL,
                );
                let $given = PARAMETERS.bind(&call, call.positional)?;
                pyo3::IntoPyObjectExt::into_bound_py_any($body?, call.py)
            }
        }

        impl $crate::vectorcall::Named for $entry {
            const NAME: &std::ffi::CStr = pyo3::ffi::c_str!(stringify!($name));
            const DOC: &std::ffi::CStr =
                pyo3::ffi::c_str!(concat!(stringify!($name), $shown, "\n--\n\n", $($doc, "\n",)*));
        }
    };
}

/// Defines `$class::add_fast_methods`, which gives the class one method for each row. A row is the head of an
/// [`entry!`]. The Rust function of that name takes the object and its [`Given`] arguments.
#[macro_export]
macro_rules! fast_methods {
    ($class:ty { $($(#[doc = $doc:literal])* $name:ident($($parameters:tt)*) $shown:literal;)* }) => {
        impl $class {
            pub fn add_fast_methods(py: pyo3::Python<'_>) -> pyo3::PyResult<()> {
                $({
                    $crate::entry! {
                        Method: $(#[doc = $doc])* $name($($parameters)*) $shown
                        |this: $class, given| <$class>::$name(this, given)
                    }
                    $crate::vectorcall::add_method::<Method>(py)?;
                })*
                Ok(())
            }
        }
    };
}
