//! The contents of `cupria.core.utils`.

use pyo3::prelude::*;
use pyo3::types::PyDict;

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let mut members: Vec<Bound<'_, PyAny>> =
        vec![wrap_pyfunction!(crate::memory::pool::pool_usage, namespace.py())?.into_any()];
    members.extend(crate::view::members(namespace.py())?);
    members.extend(crate::profiling::members(namespace.py())?);
    let caches = namespace.py().import("cupria.core.utils._program_cache")?;
    for name in ["FileStreamProgramCache", "InMemoryProgramCache", "ProgramCacheResource"] {
        members.push(caches.getattr(name)?);
    }
    members.push(wrap_pyfunction!(crate::program::make_program_cache_key, namespace.py())?.into_any());
    crate::publish(namespace, members.into_iter().chain(crate::memory::batch_members(namespace.py())?))?;
    crate::memory::add_copy_enums(namespace)
}
