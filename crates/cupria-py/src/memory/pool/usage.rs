//! `pool_usage`.

use cupria::{MemoryPool, PoolKind};
use pyo3::prelude::*;

use crate::core_module::record_class;
use crate::error::detached;
use crate::memory::resource::ordinal_or_minus_one;

/// What each pool that cupria has in use has reserved, as a list of named tuples, oldest first.
#[crate::pyfunction]
pub fn pool_usage(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    let record = record_class(py, "PoolUsage")?;
    let describe = |pool: &MemoryPool| {
        let kind = match pool.kind() {
            PoolKind::Device(_) => "device",
            PoolKind::Pinned(_) => "pinned",
            _ => "managed",
        };
        let device = ordinal_or_minus_one(pool.kind().placement());
        let usage = pool.usage()?;
        let [address_space, reserved, used] =
            usage.map_or([None; 3], |usage| [usage.address_space, usage.reserved, usage.used].map(Some));
        Ok((kind, device, pool.is_owned(), pool.max_size(), address_space, reserved, used))
    };
    let rows: Vec<_> = detached(py, || MemoryPool::all().iter().map(|pool| describe(pool)).collect())?;
    rows.into_iter().map(|row| record.call1(row)).collect()
}
