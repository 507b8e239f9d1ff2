//! A pool's `attributes`.

use std::sync::Arc;

use cupria::{ErrorKind, MemoryPool, PoolAttribute};
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;

use crate::error::{detached, raise};
use crate::interpreter::without_gil;

/// A pool's settings and statistics. Every user of the pool sees a change.
#[pyclass(frozen, weakref, name = "_MemPoolAttributes", module = "cupria.core")]
pub struct PoolAttributes(pub(super) Arc<MemoryPool>);

impl PoolAttributes {
    fn read(&self, py: Python<'_>, attribute: PoolAttribute) -> PyResult<u64> {
        detached(py, || self.0.attribute(attribute))
    }

    fn write(&self, py: Python<'_>, attribute: PoolAttribute, value: u64) -> PyResult<()> {
        without_gil(py, || self.0.set_attribute(attribute, value)).map_err(|error| match error.kind() {
            ErrorKind::InvalidValue => PyAttributeError::new_err(error.to_string()),
            _ => raise(error),
        })
    }
}

macro_rules! properties {
    ($($(#[$doc:meta])* $name:ident $(, $setter:ident)?: $type:ty = $attribute:ident;)*) => {
        #[pymethods]
        impl PoolAttributes {
            $(
                $(#[$doc])*
                #[getter]
                fn $name(&self, py: Python<'_>) -> PyResult<$type> {
                    self.read(py, PoolAttribute::$attribute).map(<$type>::from_driver)
                }

                $(
                    #[setter]
                    fn $setter(&self, py: Python<'_>, value: &Bound<'_, PyAny>) -> PyResult<()> {
                        self.write(py, PoolAttribute::$attribute, <$type>::to_driver(value)?)
                    }
                )?
            )*

            fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
                let show = |name| Ok(format!("{name}={}", this.getattr(name)?));
                let shown: PyResult<Vec<_>> = [$(stringify!($name)),*].into_iter().map(show).collect();
                Ok(format!("_MemPoolAttributes({})", shown?.join(", ")))
            }
        }
    };
}

trait Value {
    fn from_driver(value: u64) -> Self;
    fn to_driver(value: &Bound<'_, PyAny>) -> PyResult<u64>;
}

impl Value for bool {
    fn from_driver(value: u64) -> Self {
        value != 0
    }

    fn to_driver(value: &Bound<'_, PyAny>) -> PyResult<u64> {
        value.is_truthy().map(u64::from)
    }
}

impl Value for u64 {
    fn from_driver(value: u64) -> Self {
        value
    }

    fn to_driver(value: &Bound<'_, PyAny>) -> PyResult<u64> {
        value.extract()
    }
}

properties! {
    /// How many bytes the pool keeps at a sync, used or not.
    release_threshold, set_release_threshold: u64 = ReleaseThreshold;
    /// How many bytes the pool holds.
    reserved_mem_current: u64 = Reserved;
    /// The most that it has held. Set it to 0 to start anew.
    reserved_mem_high, set_reserved_mem_high: u64 = ReservedPeak;
    /// Whether the driver may make a stream wait for another, to reuse what that one freed.
    reuse_allow_internal_dependencies, set_reuse_allow_internal_dependencies: bool = ReuseAddsDependencies;
    /// Whether a stream may reuse what another freed, if that free has been carried out.
    reuse_allow_opportunistic, set_reuse_allow_opportunistic: bool = ReuseIsOpportunistic;
    /// Whether a stream may reuse what another freed, if it has waited for an event after that free.
    reuse_follow_event_dependencies, set_reuse_follow_event_dependencies: bool = ReuseFollowsEvents;
    /// How many bytes are in allocations.
    used_mem_current: u64 = Used;
    /// The most that have been in allocations. Set it to 0 to start anew.
    used_mem_high, set_used_mem_high: u64 = UsedPeak;
}
