//! A buffer as one side of a 2D or 3D copy, whose struct says how far into it the copy reaches.

use cupria_sys::driver::CUmemorytype;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::StructClass;
use crate::keep_alive::BufferExport;
use crate::to_python::load;

pub(super) struct HostSide {
    /// `src` or `dst`, with which the names of that side's fields start.
    side: &'static str,
    class: &'static StructClass,
    /// The address of the struct.
    parent: usize,
    start: u64,
    size: u64,
}

impl HostSide {
    /// `None` unless the field is `srcHost` or `dstHost`.
    pub fn new(
        class: &'static StructClass,
        parent: usize,
        field: &'static str,
        lent: BufferExport,
    ) -> Option<Self> {
        let side = field.strip_suffix("Host")?;
        Some(Self { side, class, parent, start: lent.start as u64, size: lent.size as u64 })
    }

    /// # Safety
    /// The struct must be alive.
    pub unsafe fn check(&self) -> PyResult<()> {
        let field = |name: &str| {
            let field = self.class.layout().field(name)?;
            // SAFETY: the field lies within the struct, and is at most a word.
            Some(unsafe { load((self.parent + field.offset) as _, field.ty.size()) })
        };
        let own = |name: &str| u128::from(field(&format!("{}{name}", self.side)).unwrap_or(0));
        let [width, height, depth] =
            ["WidthInBytes", "Height", "Depth"].map(|name| u128::from(field(name).unwrap_or(1)));
        let is_host = own("MemoryType") == u128::from(CUmemorytype::CU_MEMORYTYPE_HOST.0);
        if !is_host || own("Host") != u128::from(self.start) || [width, height, depth].contains(&0) {
            return Ok(());
        }
        let last_row =
            (own("Z") + depth - 1).saturating_mul(own("Height")).saturating_add(own("Y") + height - 1);
        let needed = last_row.saturating_mul(own("Pitch")).saturating_add(own("XInBytes") + width);
        if needed <= u128::from(self.size) {
            return Ok(());
        }
        Err(PyValueError::new_err(format!(
            "{}Host has {} bytes, but the copy needs {needed}",
            self.side, self.size
        )))
    }
}
