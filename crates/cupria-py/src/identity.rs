//! One Python object for one thing, for as long as that object lives.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyWeakrefReference;
use rustc_hash::FxHasher;

/// Objects by key, which must not pass to another thing while the object lives.
pub struct Identities<K>(Mutex<Table<K>>);

struct Table<K> {
    objects: HashMap<K, Py<PyWeakrefReference>, BuildHasherDefault<FxHasher>>,
    prune_at: usize,
}

impl<K: Hash + Eq> Identities<K> {
    pub const fn new() -> Self {
        Self(Mutex::new(Table { objects: HashMap::with_hasher(BuildHasherDefault::new()), prune_at: 0 }))
    }

    pub fn get<'py>(&self, py: Python<'py>, key: &K) -> Option<Bound<'py, PyAny>> {
        self.0.lock().objects.get(key)?.bind(py).upgrade()
    }

    /// Makes `object` the one for `key`.
    pub fn set(&self, key: K, object: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = object.py();
        let reference = PyWeakrefReference::new(object)?;
        // A destructor may come back here, so nothing is released under the lock.
        let mut released = Vec::new();
        let mut table = self.0.lock();
        if table.objects.len() >= table.prune_at {
            let mut alive = Vec::new();
            let dead = table
                .objects
                .extract_if(|_, known| known.bind(py).upgrade().map(|it| alive.push(it)).is_none());
            released.extend(dead.map(|(_, known)| known.into_bound(py).into_any()));
            released.append(&mut alive);
            table.prune_at = 2 * table.objects.len() + 64;
        }
        let former = table.objects.insert(key, reference.unbind());
        drop(table);
        drop(former.map(|former| former.into_bound(py)));
        Ok(())
    }

    pub fn get_or_make<'py, T>(
        &self,
        py: Python<'py>,
        key: K,
        make: impl FnOnce() -> PyResult<Bound<'py, T>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if let Some(known) = self.get(py, &key) {
            return Ok(known);
        }
        let object = make()?.into_any();
        self.set(key, &object).map(|()| object)
    }
}
