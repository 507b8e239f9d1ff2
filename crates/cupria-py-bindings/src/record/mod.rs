//! Structs and unions of the libraries that keep their C names.
//!
//! 1. A `Record` owns a zeroed struct, or views one at the caller's `_ptr`, or views a field of another record and
//!    holds that one. Its address never changes.
//! 2. An assignment to a pointer field leaves its `FieldOwners` with the outermost record. They keep the list or the
//!    buffer alive until the field is assigned again, and a copy of the struct shares them.
//! 3. Before C gets the struct, `check_counts` refuses a count that would take it past the end of such a list or
//!    buffer.
//! 4. A view made with `_ptr` clears the pointers to its own memory when it is dropped (`stored_pointers`).
//!
//! Dropping an owner may run Python, so a replaced one is dropped after the lock.

mod field;
mod host_side;
mod stored_pointers;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::keep_alive::{Block, BufferExport, KeepAlive};
use crate::struct_class::StructClass;
use crate::struct_class::layout::Field;
use crate::to_c::{Object, located};
use crate::to_python::load;
use crate::types::{Scalar, Type};

/// The base of every struct's class.
#[pyclass(frozen, subclass, name = "_Record", module = "cupria.bindings")]
pub(crate) struct Record {
    pub class: &'static StructClass,
    start: usize,
    storage: Option<Block>,
    /// The outermost struct, for a view of one of its fields.
    owner: OnceLock<Py<Record>>,
    /// What the pointers in an outermost struct lead to.
    kept: Mutex<Vec<Arc<FieldOwners>>>,
}

/// What one assignment needs to stay alive, until the field is assigned again.
struct FieldOwners {
    place: usize,
    /// The field's size, since a struct and its first field have one place.
    size: usize,
    array: Option<OwnArray>,
    host_side: Option<host_side::HostSide>,
    /// The pointer, if it leads to memory of `keep_alive` from a struct that is another's.
    stored_pointer: Option<u64>,
    keep_alive: KeepAlive,
}

impl FieldOwners {
    fn covers(&self, place: usize) -> bool {
        (self.place..self.place + self.size).contains(&place)
    }
}

/// An array that was made from a list.
struct OwnArray {
    field: &'static str,
    start: u64,
    length: u64,
    /// The address and the description of the field that C takes the length from.
    counter: Option<(usize, &'static Field)>,
}

#[pymethods]
impl Record {
    #[new]
    #[classmethod]
    #[pyo3(signature = (_ptr=None), text_signature = "(_ptr=0)")]
    fn new(class: &Bound<'_, PyType>, _ptr: Option<&Object<'_>>) -> PyResult<Self> {
        let class = StructClass::of(class)?;
        let start = _ptr.map_or(Ok(0), |address| {
            Scalar::U64
                .word_of(address)
                .map_err(|error| located(address.py(), format_args!("{}(): _ptr", class.name), error))
        })?;
        let storage = (start == 0).then(|| Block::new(Type::Record(class), 1)).transpose()?;
        let start = storage.as_ref().map_or(start as usize, |block| block.start() as usize);
        // C++ starts each dimension at 1, and upstream shows that for these two.
        if storage.is_some() && ["dim3", "cudaKernelNodeParams"].contains(&class.name) {
            for field in &class.layout().fields {
                let count = match field.ty {
                    Type::Record(inner) if inner.name == "dim3" => 3,
                    _ => usize::from(class.name == "dim3"),
                };
                // SAFETY: the field lies within the new struct, and is that many 32-bit integers.
                unsafe { std::slice::from_raw_parts_mut((start + field.offset) as *mut u32, count) }.fill(1);
            }
        }
        Ok(Self { class, start, storage, owner: OnceLock::new(), kept: Mutex::default() })
    }

    /// The address of the C value, which stays the same while this object lives.
    #[pyo3(name = "getPtr")]
    fn get_ptr(&self) -> usize {
        self.start
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let is_filler =
            |field: &Field| ["reserved", "pad", "_"].iter().any(|start| field.name.starts_with(start));
        let shown = this.get().class.layout().fields.iter().filter(|field| !is_filler(field));
        Ok(shown.map(|field| field.describe(this)).collect::<PyResult<Vec<_>>>()?.join("\n"))
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if self.owns_storage() {
            return stored_pointers::forget(&self.range());
        }
        for kept in self.kept.get_mut() {
            if let Some(pointer) = kept.stored_pointer {
                // SAFETY: a struct of ours is forgotten when it is freed. Any other must outlive its view, as in C.
                unsafe { stored_pointers::recall(kept.place, pointer) };
            }
        }
    }
}

impl Record {
    pub fn start(&self) -> *mut u8 {
        self.start as _
    }

    pub fn owns_storage(&self) -> bool {
        self.storage.is_some()
    }

    pub fn lent(&self) -> BufferExport {
        BufferExport { start: self.start(), size: self.class.layout().size, is_read_only: false }
    }

    fn outermost(&self) -> &Self {
        self.owner.get().map_or(self, |owner| owner.get().outermost())
    }

    fn kept(&self) -> MutexGuard<'_, Vec<Arc<FieldOwners>>> {
        self.outermost().kept.lock()
    }

    /// # Safety
    /// `place` must hold such a struct, which `owner` keeps alive.
    unsafe fn view<'py>(
        class: &'static StructClass,
        place: *mut u8,
        owner: &Bound<'py, Self>,
    ) -> PyResult<Bound<'py, Self>> {
        let view = class.python(owner.py())?.call1((place as usize,))?.cast_into::<Self>()?;
        let _ = view.get().owner.set(owner.clone().unbind());
        Ok(view)
    }

    /// What was assigned to the field at `place`, or to a struct around it.
    fn kept_for(&self, place: usize) -> Vec<Arc<FieldOwners>> {
        self.kept().iter().filter(|kept| kept.covers(place)).cloned().collect()
    }

    /// Lets a copy of an element of those assignments keep what its pointers lead to.
    fn inherit(&self, sources: &[Arc<FieldOwners>]) {
        let mut keep_alive = KeepAlive::default();
        sources
            .iter()
            .flat_map(|kept| kept.keep_alive.shares())
            .for_each(|share| keep_alive.shared(share.clone()));
        if !keep_alive.is_empty() {
            let place = self.start;
            let size = self.class.layout().size;
            self.keep(FieldOwners {
                place,
                size,
                array: None,
                host_side: None,
                stored_pointer: None,
                keep_alive,
            });
        }
    }

    fn keep(&self, new: FieldOwners) {
        let mut kept = self.kept();
        let former: Vec<_> =
            kept.extract_if(.., |former| former.place == new.place && former.size <= new.size).collect();
        kept.push(Arc::new(new));
        // Dropping may run Python, which must not happen under the lock.
        drop(kept);
        drop(former);
    }

    /// The length of the array that was assigned to the pointer at `place`, if that still points at it.
    fn own_array(&self, place: *mut u8, start: *mut u8) -> Option<u64> {
        self.kept().iter().filter(|kept| kept.place == place as usize).find_map(|kept| {
            kept.array.as_ref().filter(|array| array.start == start as u64).map(|array| array.length)
        })
    }

    /// Lets a copy of this struct keep what its pointers lead to now.
    pub fn share_holds(&self, keep_alive: &mut KeepAlive) {
        let own = self.range();
        let all = self.kept().clone();
        for kept in all {
            let is_other_list = kept.array.is_some() && !own.contains(&kept.place);
            // Keeping these whole would add a link to a chain with each `config.attrs = config.attrs`.
            if is_other_list || kept.keep_alive.is_all_shared() {
                kept.keep_alive.shares().for_each(|share| keep_alive.shared_once(share.clone()));
            } else {
                keep_alive.shared_once(kept);
            }
        }
    }

    fn range(&self) -> Range<usize> {
        self.start..self.start + self.class.layout().size
    }

    /// Refuses a count that would take C past the end of a list or a buffer that was assigned to a field.
    pub fn check_counts(&self) -> PyResult<()> {
        let range = self.range();
        for kept in self.kept().iter().filter(|kept| range.contains(&kept.place)) {
            // SAFETY: the struct that it is a side of lies within this one.
            kept.host_side.as_ref().map_or(Ok(()), |side| unsafe { side.check() })?;
            let Some(OwnArray { field, start, length, counter: Some((place, counter)) }) = kept.array else {
                continue;
            };
            // SAFETY: both places lie within this struct.
            let (pointer, count) = unsafe { (load(kept.place as _, 8), load(place as _, counter.ty.size())) };
            if pointer == start && count > length {
                let counter = counter.name;
                return Err(PyValueError::new_err(format!(
                    "{counter} is {count}, but {field} has {length} elements"
                )));
            }
        }
        Ok(())
    }
}
