//! The native half of the program caches.

mod python;

use std::path::PathBuf;
use std::sync::OnceLock;

use cupria::CodeKind;
use cupria::compile::{CacheEntry, DiskCache, MemoryCache, ProgramCache};
use cupria_py_interpreter::cell::cached;
use pyo3::exceptions::{PyFileExistsError, PyKeyError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyMemoryView, PyString};

use crate::code::ObjectCode;
use crate::error::{OrRaise, detached, expected};

/// What `FileStreamProgramCache` and `InMemoryProgramCache` inherit. They must also be abstract base
/// classes' heirs, which a native class cannot be.
#[pyclass(frozen, subclass, mapping, name = "_Store")]
#[derive(Default)]
pub struct Store(OnceLock<Box<dyn ProgramCache>>);

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    namespace.set_item("_Store", namespace.py().get_type::<Store>())
}

/// The contents of `bytes`, a `bytearray` or a `memoryview`. The error says what was `wanted`.
pub fn bytes_of(value: &Bound<'_, PyAny>, wanted: &str) -> PyResult<Vec<u8>> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(bytes.as_bytes().to_vec())
    } else if let Ok(bytes) = value.cast::<PyByteArray>() {
        Ok(bytes.to_vec())
    } else if value.is_instance_of::<PyMemoryView>() {
        value.call_method0("tobytes")?.extract()
    } else {
        Err(expected(wanted, value))
    }
}

fn key_bytes(key: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    match key.cast::<PyString>() {
        Ok(text) => Ok(text.to_str()?.into()),
        Err(_) => bytes_of(key, "bytes or a str as the cache's key"),
    }
}

fn entry_of(value: &Bound<'_, PyAny>) -> PyResult<CacheEntry> {
    if let Ok(code) = value.cast::<ObjectCode>() {
        // Python's own reading raises FileNotFoundError for a file that has gone.
        if let Ok(path) = value.getattr("code")?.cast_into::<PyString>() {
            value.py().import("os")?.call_method1("stat", (path,))?;
        }
        let code = &code.get().code;
        return detached(value.py(), || CacheEntry::of(code));
    }
    bytes_of(value, "bytes or an ObjectCode as the cache's value").map(CacheEntry::from)
}

/// Sizes are often written as floats, such as `1e9`.
fn size_limit(max_size_bytes: Option<f64>) -> PyResult<Option<u64>> {
    let refuse = |size| PyValueError::new_err(format!("max_size_bytes must be positive or None, got {size}"));
    max_size_bytes
        .map(|size| if size > 0.0 { Ok((size as u64).max(1)) } else { Err(refuse(size)) })
        .transpose()
}

impl Store {
    fn cache(&self) -> PyResult<&dyn ProgramCache> {
        self.0
            .get()
            .map(|cache| &**cache)
            .ok_or_else(|| PyTypeError::new_err("the cache's __init__ was not called"))
    }

    fn attach(&self, cache: impl ProgramCache + 'static) -> PyResult<()> {
        self.0.set(Box::new(cache)).map_err(|_| PyTypeError::new_err("__init__ was called twice"))
    }
}

#[crate::pymethods]
impl Store {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> Self {
        Self::default()
    }

    fn _keep_in_memory(&self, max_size_bytes: Option<f64>) -> PyResult<()> {
        self.attach(MemoryCache::new(size_limit(max_size_bytes)?).or_raise()?)
    }

    fn _keep_on_disk(
        &self,
        py: Python<'_>,
        path: Option<PathBuf>,
        max_size_bytes: Option<f64>,
    ) -> PyResult<()> {
        let max_size = size_limit(max_size_bytes)?;
        if let Some(file) = path.as_ref().filter(|path| path.is_file()) {
            return Err(PyFileExistsError::new_err(format!(
                "the cache's path, {}, is not a folder",
                file.display()
            )));
        }
        self.attach(detached(py, || {
            DiskCache::open(path.map_or_else(DiskCache::default_folder, Ok)?, max_size)
        })?)
    }

    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
        let cache = self.cache()?;
        let bytes = key_bytes(key)?;
        let entry = key.py().detach(|| cache.get(&bytes));
        entry
            .map(|entry| PyBytes::new(key.py(), entry.code()))
            .ok_or_else(|| PyKeyError::new_err(key.clone().unbind()))
    }

    fn __setitem__(&self, key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let cache = self.cache()?;
        let bytes = key_bytes(key)?;
        let entry = entry_of(value)?;
        Ok(key.py().detach(|| cache.insert(&bytes, entry))?)
    }

    fn __delitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<()> {
        let cache = self.cache()?;
        let bytes = key_bytes(key)?;
        let was_there = key.py().detach(|| cache.remove(&bytes))?;
        if was_there { Ok(()) } else { Err(PyKeyError::new_err(key.clone().unbind())) }
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        let cache = self.cache()?;
        Ok(py.detach(|| cache.count())?)
    }

    /// Removes every entry.
    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        let cache = self.cache()?;
        Ok(py.detach(|| cache.clear())?)
    }
}

/// Runs `work` without the GIL, on any `ProgramCacheResource` that is to hold code of this `kind`.
pub fn with_cache<T: Send>(
    cache: &Bound<'_, PyAny>,
    kind: CodeKind,
    work: impl FnOnce(&dyn ProgramCache) -> cupria::Result<T> + Send,
) -> PyResult<T> {
    static CLASSES: PyOnceLock<[Py<PyAny>; 3]> = PyOnceLock::new();
    let py = cache.py();
    let class = |name| py.import("cupria.core.utils._program_cache")?.getattr(name).map(Bound::unbind);
    let [base, built_in @ ..] = cached(py, &CLASSES, || {
        Ok([class("ProgramCacheResource")?, class("FileStreamProgramCache")?, class("InMemoryProgramCache")?])
    })?;
    let is_patched = || cache.getattr(pyo3::intern!(py, "__dict__"))?.contains("get");
    if built_in.iter().any(|class| class.is(cache.get_type())) && !is_patched().unwrap_or(false) {
        let cache = cache.cast::<Store>()?.get().cache()?;
        return detached(py, || work(cache));
    }
    if !cache.is_instance(base.bind(py))? {
        return Err(expected("a ProgramCacheResource as the cache", cache));
    }
    python::with_cache(cache, kind, work)
}
