//! Turns NVML's answers into Python's, and declares the classes that carry them.

use cupria::system::{self, Choice, Number};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};

use crate::argument::{FromArgument, items};
use crate::error::{OrRaise, detached, expected};

pub type Object<'py> = PyResult<Bound<'py, PyAny>>;

pub const TYPING: &str = "cupria.core.system.typing";

pub trait Answer {
    fn convert(self, py: Python<'_>) -> Object<'_>;
}

/// Asks NVML without the GIL, since some queries take tens of milliseconds.
pub fn answer<T: Answer + Send>(
    py: Python<'_>,
    query: impl FnOnce() -> cupria::Result<T> + Send,
) -> Object<'_> {
    detached(py, query)?.convert(py)
}

macro_rules! answers {
    (|$value:ident, $py:ident| $body:expr => $($type:ty),*) => {$(
        impl $crate::system::convert::Answer for $type {
            fn convert(self, $py: Python<'_>) -> Object<'_> {
                let $value = self;
                $body
            }
        }
    )*};
}

answers!(|value, py| value.into_bound_py_any(py) => bool, i32, u32, i64, u64, String, &'static str);
answers!(|_nothing, py| Ok(py.None().into_bound(py)) => ());
answers!(|number, py| match number {
    Number::Integer(number) => number.into_bound_py_any(py),
    Number::Float(number) => number.into_bound_py_any(py),
} => Number);
answers!(|value, py| member(py, value) =>
    system::AddressingMode, system::ClocksEventReasons, system::CoolerControl, system::CoolerTarget,
    system::EventType, system::FanControlPolicy, system::GpuP2PStatus, system::GpuTopologyLevel,
    system::SystemEventType, system::ThermalController, system::ThermalTarget);

fn member<T: Choice>(py: Python<'_>, value: T) -> Object<'_> {
    py.import(TYPING)?.call_method1(T::NAME, (value.name(),))
}

impl<T: Answer> Answer for Option<T> {
    fn convert(self, py: Python<'_>) -> Object<'_> {
        self.map_or_else(|| ().convert(py), |value| value.convert(py))
    }
}

impl<T: Answer> Answer for cupria::Result<T> {
    fn convert(self, py: Python<'_>) -> Object<'_> {
        self.or_raise()?.convert(py)
    }
}

impl<A: Answer, B: Answer> Answer for (A, B) {
    fn convert(self, py: Python<'_>) -> Object<'_> {
        Ok(PyTuple::new(py, [self.0.convert(py)?, self.1.convert(py)?])?.into_any())
    }
}

impl<T: Answer> Answer for Vec<T> {
    fn convert(self, py: Python<'_>) -> Object<'_> {
        let items: PyResult<Vec<_>> = self.into_iter().map(|item| item.convert(py)).collect();
        Ok(PyList::new(py, items?)?.into_any())
    }
}

/// Like [`answer`], where upstream has a generator.
pub fn iterator<T: Answer + Send>(
    py: Python<'_>,
    query: impl FnOnce() -> cupria::Result<Vec<T>> + Send,
) -> Object<'_> {
    Ok(answer(py, query)?.try_iter()?.into_any())
}

/// An argument that is a member of a string enum, or its string.
pub struct Named<T>(pub T);

impl<T: Choice> FromArgument<'_, '_> for Named<T> {
    fn convert(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        // Upstream looks it up in a dict, so a list is a `TypeError`.
        object.hash().map_err(|_| expected(&format!("a {}", T::NAME), object))?;
        T::named(object.str()?.to_str()?).map(Self).or_raise()
    }
}

/// One member of a string enum, or a list of them.
pub fn one_or_many<T: Choice>(events: &Bound<'_, PyAny>) -> PyResult<Vec<T>> {
    if events.is_instance_of::<PyString>() {
        return Ok(vec![Named::convert(events)?.0]);
    }
    let refusal = || expected(&format!("events to be a {} or a list of them", T::NAME), events);
    events.try_iter().map_err(|_| refusal())?;
    let member = |member: Bound<'_, PyAny>| {
        if !member.is_instance_of::<PyString>() && !events.is_instance_of::<PyList>() {
            return Err(refusal());
        }
        Ok(Named::convert(&member)?.0)
    };
    items("events", events)?.into_iter().map(member).collect()
}

/// A class around a value of `cupria::system`. `fields` and `queries` become properties of the same names.
macro_rules! class {
    (
        $(#[$attribute:meta])* $class:ident($inner:ty);
        $(fields: $($field:ident),*;)?
        $(queries: $($(#[$query_doc:meta])* $query:ident),*;)?
        $(impl { $($methods:tt)* })?
    ) => {
        #[pyclass(frozen, module = "cupria.core.system")]
        $(#[$attribute])*
        pub struct $class(pub $inner);

        answers!(|inner, py| Ok(Bound::new(py, $class(inner))?.into_any()) => $inner);

        #[crate::pymethods]
        impl $class {
            $($(#[getter]
            fn $field<'py>(&self, py: Python<'py>) -> Object<'py> {
                Clone::clone(&self.0.$field).convert(py)
            })*)?

            $($($(#[$query_doc])*
            #[getter]
            fn $query<'py>(&self, py: Python<'py>) -> Object<'py> {
                answer(py, || self.0.$query())
            })*)?

            $($($methods)*)?
        }
    };
}

/// A read-only sequence with a class of its own.
macro_rules! sequence {
    ($(#[$doc:meta])* $class:ident($item:ty); $($methods:tt)*) => {
        $(#[$doc])*
        #[pyclass(frozen, sequence, module = "cupria.core.system")]
        pub struct $class(pub Vec<$item>);

        #[crate::pymethods]
        impl $class {
            fn __len__(&self) -> usize {
                self.0.len()
            }

            fn __getitem__<'py>(&self, py: Python<'py>, index: isize) -> Object<'py> {
                let position = if index < 0 { self.0.len().checked_add_signed(index) } else { Some(index.unsigned_abs()) };
                let item = position.and_then(|position| self.0.get(position)).cloned();
                item.ok_or_else(|| pyo3::exceptions::PyIndexError::new_err("index out of range"))?.convert(py)
            }

            $($methods)*
        }

        answers!(|items, py| Ok(Bound::new(py, items)?.into_any()) => $class);
    };
}
