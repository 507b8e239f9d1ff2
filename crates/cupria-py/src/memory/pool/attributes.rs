//! A pool's `attributes`.

use std::sync::Arc;

use cupria::{MemoryPool, PoolAttribute};
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;

use crate::error::{detached, no_constructor};

/// A pool's settings and statistics. Every user of the pool sees a change.
#[pyclass(frozen, weakref, name = "_MemPoolAttributes", module = "cupria.core")]
pub struct PoolAttributes(pub(super) Arc<MemoryPool>);

impl PoolAttributes {
    fn read(&self, py: Python<'_>, attribute: PoolAttribute) -> PyResult<u64> {
        detached(py, || self.0.attribute(attribute))
    }

    fn write(&self, py: Python<'_>, attribute: PoolAttribute, value: u64) -> PyResult<()> {
        detached(py, || self.0.set_attribute(attribute, value))
    }
}

pub fn check_resets_peak(value: &Bound<'_, PyAny>) -> PyResult<()> {
    match value.eq(0)? {
        true => Ok(()),
        false => {
            Err(PyAttributeError::new_err(format!("a peak may only be set to zero (got {})", value.repr()?)))
        }
    }
}

macro_rules! properties {
    ($($(#[$doc:meta])* $name:ident $(, $setter:ident)?: $type:ty = $attribute:ident;)*) => {
        #[crate::pymethods]
        impl PoolAttributes {
            #[new]
            #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
            fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
                no_constructor("_MemPoolAttributes", "a memory resource's attributes")
            }

            $(
                $(#[$doc])*
                #[getter]
                fn $name(&self, py: Python<'_>) -> PyResult<$type> {
                    self.read(py, PoolAttribute::$attribute).map(<$type>::from_driver)
                }

                $(
                    #[setter]
                    fn $setter(&self, py: Python<'_>, value: &Bound<'_, PyAny>) -> PyResult<()> {
                        self.write(py, PoolAttribute::$attribute, <$type>::to_driver(PoolAttribute::$attribute, stringify!($name), value)?)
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
    fn to_driver(attribute: PoolAttribute, name: &str, value: &Bound<'_, PyAny>) -> PyResult<u64>;
}

impl Value for bool {
    fn from_driver(value: u64) -> Self {
        value != 0
    }

    fn to_driver(_: PoolAttribute, _: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
        value.is_truthy().map(u64::from)
    }
}

impl Value for u64 {
    fn from_driver(value: u64) -> Self {
        value
    }

    fn to_driver(attribute: PoolAttribute, name: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
        match attribute {
            PoolAttribute::ReleaseThreshold => crate::argument::read(name, value),
            _ => check_resets_peak(value).map(|()| 0),
        }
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
