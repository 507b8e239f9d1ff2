//! The way the core uses a program cache that is written in Python.

use std::io;

use cupria::CodeKind;
use cupria::compile::{CacheEntry, ProgramCache};
use cupria_py_interpreter::gil;
use parking_lot::Mutex;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;

use super::entry_of;
use crate::code::ObjectCode;
use crate::error::detached;
use crate::interpreter::PythonOwner;

/// A cache that is written in Python, or whose methods Python code may have overridden.
struct PythonCache {
    cache: PythonOwner,
    kind: CodeKind,
    /// The latest exception, which is for the compile's caller.
    raised: Mutex<Option<PythonOwner>>,
}

impl PythonCache {
    /// A full or read-only store is the core's to report. Any other exception is kept.
    fn call<T>(&self, call: impl FnOnce(Bound<'_, PyAny>) -> PyResult<T>) -> io::Result<Option<T>> {
        let attempt = |py: Python<'_>| match call(self.cache.bind(py)) {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_instance_of::<PyOSError>(py) => Err(io::Error::other(error.to_string())),
            Err(error) => {
                let exception = PythonOwner::new(error.into_value(py).bind(py));
                let former = self.raised.lock().replace(exception);
                drop(former);
                Ok(None)
            }
        };
        gil::attach(attempt).unwrap_or(Ok(None))
    }
}

impl ProgramCache for PythonCache {
    fn get(&self, key: &[u8]) -> Option<CacheEntry> {
        let get = |cache: Bound<'_, PyAny>| {
            let value = cache.call_method1("get", (key,))?;
            (!value.is_none()).then(|| entry_of(&value)).transpose()
        };
        self.call(get).ok()??
    }

    fn insert(&self, key: &[u8], entry: CacheEntry) -> io::Result<()> {
        let insert = |cache: Bound<'_, PyAny>| {
            let code = cupria::ObjectCode::builder(self.kind, entry.into_bytes()).build();
            cache.set_item(key, ObjectCode::wrap(cache.py(), code)?)
        };
        self.call(insert).map(drop)
    }

    fn remove(&self, key: &[u8]) -> io::Result<bool> {
        self.call(|cache| cache.del_item(key)).map(|removed| removed.is_some())
    }

    fn count(&self) -> io::Result<usize> {
        self.call(|cache| cache.len()).map(Option::unwrap_or_default)
    }

    fn clear(&self) -> io::Result<()> {
        self.call(|cache| cache.call_method0("clear").map(drop)).map(drop)
    }
}

pub fn with_cache<T: Send>(
    cache: &Bound<'_, PyAny>,
    kind: CodeKind,
    work: impl FnOnce(&dyn ProgramCache) -> cupria::Result<T> + Send,
) -> PyResult<T> {
    let py = cache.py();
    let adapter = PythonCache { cache: PythonOwner::new(cache), kind, raised: Mutex::default() };
    let outcome = detached(py, || work(&adapter));
    match adapter.raised.into_inner() {
        Some(exception) => Err(PyErr::from_value(exception.bind(py))),
        None => outcome,
    }
}
