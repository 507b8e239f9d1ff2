//! Memory with no address of its own, and its mappings.

use std::sync::Arc;

use parking_lot::Mutex;

use super::budget::Charge;
use super::location::{Location, Rights};
use super::shared_pool::{create_file, exhausted, open_file};
use crate::driver::call::{Result, ensure, fail};
use crate::driver::handles::{self, Handle, Object};
use crate::driver::system::{GRANULE, SharedFile, SharedPages};

/// A GPU's page: sizes and addresses of mappings are multiples of it.
pub const GRANULARITY: u64 = 2 << 20;

const MEMORY: u64 = u64::from_le_bytes(*b"cupPhys1");

pub struct Physical {
    handle: usize,
    pub location: Location,
    pub size: u64,
    /// Kept only if it may be exported.
    pub file: Option<SharedFile>,
    pub pages: SharedPages,
    /// The releases that the caller owes. With none the handle is dead, but a mapping can revive it.
    references: Mutex<u64>,
    _charge: Option<Charge>,
}

pub struct Mapping {
    pub physical: Arc<Physical>,
    pub rights: Mutex<Rights>,
}

impl Object for Physical {
    const NAME: &'static str = "physical allocation";
    const COUNTED_AS: Option<&'static str> = Some("physical_allocations");
}

impl Physical {
    fn new(file: &SharedFile, location: Location, size: u64, charge: Option<Charge>) -> Result<Self> {
        let handle = handles::fresh();
        let pages = file.map(GRANULE, size).map_err(exhausted)?;
        Ok(Self { handle, location, size, file: None, pages, references: Mutex::new(0), _charge: charge })
    }

    pub fn create(location: Location, size: u64, is_shared: bool) -> Result<Arc<Self>> {
        ensure!(
            size > 0 && size.is_multiple_of(GRANULARITY),
            CUDA_ERROR_INVALID_VALUE,
            "{size} bytes are not a positive multiple of the granularity, {GRANULARITY}"
        );
        let charge = Charge::new(location, size as usize)?;
        let file = create_file(MEMORY, location, [size, 0])?;
        file.grow_to(GRANULE + size).map_err(exhausted)?;
        let physical = Self::new(&file, location, size, Some(charge))?;
        Ok(Arc::new(Self { file: is_shared.then_some(file), ..physical }))
    }

    pub fn import(descriptor: i32) -> Result<Arc<Self>> {
        let (file, location, [size, _]) = open_file(MEMORY, descriptor, "physical allocation")?;
        Self::new(&file, location, size, None).map(Arc::new)
    }

    pub fn find(handle: u64) -> Result<Arc<Self>> {
        handles::get(handle as Handle)
            .map_err(|failure| fail!(CUDA_ERROR_INVALID_VALUE, "{}", failure.detail))
    }

    /// Its handle, which is always the same.
    pub fn retain(self: &Arc<Self>) -> u64 {
        let mut references = self.references.lock();
        *references += 1;
        handles::insert_at(self.handle, self.clone(), 0) as u64
    }

    pub fn release(&self) -> Result {
        let mut references = self.references.lock();
        *references = references.saturating_sub(1);
        if *references == 0 { handles::remove::<Self>(self.handle as Handle).map(drop) } else { Ok(()) }
    }
}
