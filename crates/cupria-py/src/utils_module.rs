//! The contents of `cupria.core.utils`.

use pyo3::prelude::*;
use pyo3::types::PyDict;

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let members: Vec<Bound<'_, PyAny>> = Vec::new();
    crate::publish(namespace, members)
}
