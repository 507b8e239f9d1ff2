//! A struct in which NVML is asked for something, and writes its answer.

use pyo3::prelude::*;

use super::Structure;
use super::span::FieldOwners;
use crate::keep_alive::KeepAlive;
use crate::struct_class::layout::Field;
use crate::types::Type;

impl Structure {
    /// Tells NVML which revision of a struct this is.
    pub fn set_version(&self) {
        if let Some((version, field)) = self.class.version().zip(self.field("version")) {
            self.set_word(field, version << 24 | self.class.layout().size as u64);
        }
    }

    /// Points a field at that many elements of zeros.
    pub fn make_room(&self, field: &Field, count: u64) -> PyResult<()> {
        let mut keep_alive = KeepAlive::default();
        let start = keep_alive.block(field.ty.target(), count)? as u64;
        self.set_word(field, start);
        self.counter(field).inspect(|counter| self.set_word(counter, count));
        self.span.keep(FieldOwners {
            place: self.place(field) as usize,
            array: Some((start, count as usize)),
            _keep_alive: keep_alive,
        });
        Ok(())
    }

    pub fn has_empty_list(&self) -> bool {
        let pointers = self.class.layout().fields.iter().filter(|field| matches!(field.ty, Type::Pointer(_)));
        pointers.filter_map(|field| self.counter(field)).any(|counter| self.word(counter) == 0)
    }

    /// Gives each pointer the room that its count asks for, and says whether any needed more.
    pub fn grow(&self) -> PyResult<bool> {
        let mut has_grown = false;
        for field in self.class.layout().fields.iter().filter(|field| matches!(field.ty, Type::Pointer(_))) {
            let count = self.counter(field).map_or(0, |counter| self.word(counter));
            if count > self.own_length(field).unwrap_or(0) as u64 {
                self.make_room(field, count)?;
                has_grown = true;
            }
        }
        Ok(has_grown)
    }
}
