//! One call's arguments and results, for the roles that need more than a conversion.

use std::cell::Cell;

use cupria_sys::erased::MOST_PARAMETERS;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyList, PyString};

use super::callback::PythonCallback;
use super::signature::{Length, Parameter, Role};
use crate::handle::handle_place;
use crate::keep_alive::{Block, KeepAlive};
use crate::keyed::{self, KeyEnum};
use crate::record::Record;
use crate::sequence;
use crate::structure::{Span, Structure};
use crate::to_c::{self, Memory, Object, expected};
use crate::to_python::load;
use crate::types::{Scalar, Type};

pub(super) struct Frame<'a, 'py> {
    pub py: Python<'py>,
    pub parameters: &'static [Parameter],
    /// What Python gave, by the position of the C parameter.
    pub given: [Option<&'a Object<'py>>; MOST_PARAMETERS],
    /// What C is given.
    pub words: [u64; MOST_PARAMETERS],
    /// Where C leaves a small result. For an array, its length. C writes these while the frame is borrowed,
    /// so they lie outside it.
    pub values: &'a [Cell<u64>; MOST_PARAMETERS],
    pub keep_alive: KeepAlive,
    /// The memory of the parameters that were made, by position. A later entry replaces an earlier one.
    pub spans: Vec<(usize, Span)>,
    pub callback: Option<PythonCallback>,
}

fn check_length(given: usize, needed: u64) -> PyResult<()> {
    if needed <= given as u64 {
        return Ok(());
    }
    Err(PyRuntimeError::new_err(format!(
        "the list has {given} elements, but the call needs {}",
        needed as i64
    )))
}

impl<'a, 'py> Frame<'a, 'py> {
    pub fn place_of_value(&self, index: usize) -> u64 {
        self.values[index].as_ptr() as u64
    }

    fn number(&self, index: usize) -> u64 {
        if matches!(self.parameters[index].role, Role::Value) {
            self.words[index]
        } else {
            self.values[index].get()
        }
    }

    /// `None` if only a query could tell, and that failed, as the call itself then will.
    pub fn length(&self, length: Length) -> Option<u64> {
        match length {
            Length::Fixed(length) => Some(length),
            Length::Parameter(index, less) => Some(self.number(index).saturating_sub(less)),
            Length::Parts(positions) => match positions.map(|index| self.number(index)) {
                [_, 0] => Some(0),
                [whole, part] => Some(whole.div_ceil(part)),
            },
            Length::Rows(positions) => {
                let [pitch, width, height] = positions.map(|index| self.number(index));
                Some(if width == 0 || height == 0 {
                    0
                } else {
                    pitch.saturating_mul(height - 1).saturating_add(width)
                })
            }
            Length::Query(query, takes_first) => {
                let (mut length, mut status) = (0u64, 0u64);
                let words = [self.words[0], (&raw mut length) as u64];
                // SAFETY: a query takes the call's first argument, or none, and a place for an integer.
                unsafe {
                    query.call(
                        query.address().ok()?,
                        words[usize::from(!takes_first)..].as_ptr(),
                        (&raw mut status).cast(),
                    )
                };
                (status == 0).then_some(length)
            }
        }
    }

    /// Element `position` of the array that is the argument at `index`.
    ///
    /// # Safety
    /// That argument must be prepared, and `position` be below the length that it was checked against.
    unsafe fn element(&self, index: usize, position: u64) -> PyResult<u64> {
        let size = self.parameters[index].ty.target().size();
        if self.words[index] == 0 {
            return Err(PyValueError::new_err(format!("{} is empty", self.parameters[index].name)));
        }
        // SAFETY: it is not null, so the contract puts the element within it.
        Ok(unsafe { load((self.words[index] as *const u8).add(position as usize * size), size) })
    }

    /// Prepares a parameter that may depend on values, and on arrays unless it is one itself.
    pub fn prepare(&mut self, index: usize) -> PyResult<()> {
        let Parameter { ty, role, .. } = &self.parameters[index];
        let none = self.py.None().into_bound(self.py);
        let target = ty.target();
        let object = self.given[index].unwrap_or(&none);
        self.words[index] = match *role {
            Role::Value => ty.word_of(object, &mut self.keep_alive)?,
            Role::Indirect | Role::InOut { .. } => {
                self.values[index].set(
                    self.given[index].map_or(Ok(0), |value| target.word_of(value, &mut self.keep_alive))?,
                );
                self.place_of_value(index)
            }
            Role::ImplicitParameter(made) => self.make(index, made, object)?,
            Role::Pointee { .. } => self.pointee(target, object)?,
            Role::Memory { is_written, length } => self.memory(object, is_written, length)?,
            Role::List { is_optional: true, .. }
                if object.is_none() || sequence::of_list(object).is_some_and(|all| all.is_empty()) =>
            {
                0
            }
            Role::List { length, is_written, .. } => {
                self.values[index].set(self.length(length).unwrap_or(0));
                self.list(target, object, is_written, length)?
            }
            Role::KernelArguments => crate::kernel_arguments::pack(object, &mut self.keep_alive)?,
            Role::Callback { data, stream } => {
                let user_data = self.given[data].unwrap_or(&none);
                let stream = stream.map(|index| self.words[index]);
                self.callback = PythonCallback::wrap(*ty, object, user_data, stream)?;
                self.callback
                    .as_ref()
                    .map_or_else(|| ty.word_of(object, &mut self.keep_alive), |callback| Ok(callback.code))?
            }
            Role::CallbackData => match &self.callback {
                Some(callback) => callback.data(),
                None => to_c::void_pointer(object, &mut self.keep_alive)?.address(),
            },
            Role::Out if matches!(target, Type::Record(_)) => self.keep_alive.block(target, 1)? as u64,
            Role::Out | Role::OutBorrowed(_) => self.place_of_value(index),
            Role::OutText(length @ Length::Query(..)) => {
                self.values[index].set(self.length(length).unwrap_or(0));
                self.keep_alive.adopt(Block::unlimited(target, self.values[index].get())?) as u64
            }
            Role::OutList(length) | Role::OutText(length) => {
                self.values[index].set(self.length(length).unwrap_or(0));
                let start = self.keep_alive.block(target, self.values[index].get())?;
                if let Role::OutText(_) = role {
                    // SAFETY: the block has that many bytes.
                    unsafe { start.write_bytes(b' ', self.values[index].get() as usize) };
                }
                // Null asks for the length alone.
                if self.values[index].get() == 0 { 0 } else { start as u64 }
            }
            Role::Attribute { key_enum, key } => {
                let ty = key_enum.type_of(self.words[key], 0)?;
                let start = self.keep_alive.block(ty, 1)?;
                // SAFETY: the block is of that type.
                unsafe { ty.store(object, start, &mut self.keep_alive) }?;
                self.values[index]
                    .set(if let Type::Array(..) = ty { object.len()? } else { ty.size() } as u64);
                start as u64
            }
            Role::AttributeSize(value) => {
                self.values[index].set(self.values[value].get());
                self.place_of_value(index)
            }
            Role::OutAttribute { key_enum, key, size } => {
                let size = size.map_or(0, |size| self.words[size]);
                self.values[index].set(key_enum.type_of(self.words[key], size)?.size() as u64);
                self.attribute_room(key_enum, self.words[key], size)?
            }
            Role::OutAttributes { key_enum, keys, sizes, length } => {
                self.values[index].set(self.length(length).unwrap_or(0));
                let pointers =
                    self.keep_alive.block(Type::Scalar(Scalar::U64), self.values[index].get())?.cast::<u64>();
                for position in 0..self.values[index].get() {
                    // SAFETY: the keys and the sizes are prepared in an earlier stage, for this length.
                    let element = |array| unsafe { self.element(array, position) };
                    let size = sizes.map_or(Ok(0), element)?;
                    let key = element(keys)?;
                    let room = self.attribute_room(key_enum, key, size)?;
                    // SAFETY: the block has that many words.
                    unsafe { pointers.add(position as usize).write(room) };
                }
                pointers as u64
            }
            Role::Options { key_enum, keys, length } => self.options(key_enum, keys, object, length)?,
        };
        Ok(())
    }

    fn attribute_room(&mut self, key_enum: KeyEnum, key: u64, size: u64) -> PyResult<u64> {
        let size = size.max(key_enum.type_of(key, size.min(u32::MAX.into()))?.size() as u64);
        Ok(self.keep_alive.block(Type::Void, size)? as u64)
    }

    pub fn pointee(&mut self, target: Type, object: &Object<'_>) -> PyResult<u64> {
        match target {
            _ if object.is_none() => Ok(0),
            _ if to_c::small_int(object).is_some() => Scalar::U64.word_of(object),
            Type::Record(class) if class.is_structure() => {
                Ok(Structure::cast(class, object, 1)?.start() as u64)
            }
            Type::Record(class) => {
                class.cast(object).and_then(|record| record.check_counts().map(|()| record.start() as u64))
            }
            Type::Handle(kind) => {
                to_c::handle(kind, object)?;
                let place = handle_place(object).filter(|_| {
                    crate::handle_value(object).is_some_and(|(given, _)| given.storage() == kind.storage())
                });
                place
                    .map(|place| place as u64)
                    .ok_or_else(|| expected(format_args!("a {}", kind.name()), object))
            }
            _ => to_c::memory(object, &mut self.keep_alive).map(|memory| memory.address()),
        }
    }

    fn memory(&mut self, object: &Object<'_>, is_written: bool, length: Option<Length>) -> PyResult<u64> {
        let memory = to_c::void_pointer(object, &mut self.keep_alive)?;
        let Memory::BufferExport(lent) = memory else { return Ok(memory.address()) };
        length.and_then(|length| self.length(length)).map_or(Ok(()), |needed| lent.check_room(needed))?;
        match (is_written && lent.is_read_only, object.is_exact_instance_of::<PyBytes>()) {
            (false, _) => Ok(memory.address()),
            // Python shares its shortest bytes objects, so writing to one would change them everywhere.
            (true, true) if lent.size <= 1 => Ok(self.keep_alive.block(Type::Void, 1)? as u64),
            // Programs for cuda-python receive results in `b" " * size`.
            (true, true) => Ok(memory.address()),
            (true, false) => lent.check_writable().map(|()| memory.address()),
        }
    }

    fn list(
        &mut self,
        element: Type,
        object: &Object<'_>,
        is_written: bool,
        length: Length,
    ) -> PyResult<u64> {
        let needed = self.length(length).unwrap_or(0);
        if let (Type::Record(class), true) = (element, object.is_instance_of::<Structure>()) {
            return Ok(Structure::cast(class, object, needed)?.start() as u64);
        }
        if let Some(elements) = sequence::to_convert(element, object)? {
            check_length(elements.len(), needed)?;
            return Ok(to_c::array(element, &elements, &mut self.keep_alive)? as u64);
        }
        let is_whole = object.cast::<Record>().ok().map(|record| record.get().owns_storage());
        if let Some(is_whole) =
            is_whole.or_else(|| handle_place(object).map(|_| crate::handle::owns_storage(object)))
        {
            // One that was made with `_ptr` may be the start of an array.
            if is_whole && needed > 1 {
                return Err(PyTypeError::new_err(format!("expected a list of {needed} elements, got one")));
            }
            return self.pointee(element, object);
        }
        // No address is a float, a bool or an enum's member.
        let is_other_number = !object.is_exact_instance_of::<PyInt>()
            && (object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>());
        if is_other_number || object.is_instance_of::<PyBytes>() || object.is_instance_of::<PyString>() {
            return Err(expected("a list", object));
        }
        match to_c::memory(object, &mut self.keep_alive).map_err(|_| expected("a list", object))? {
            Memory::BufferExport(lent) => {
                if is_written {
                    lent.check_writable()?;
                }
                lent.check_room(needed.saturating_mul(element.size() as u64)).map(|()| lent.start as u64)
            }
            Memory::Address(0) if object.is_none() || matches!(element, Type::Bytes | Type::Str) => {
                check_length(0, needed).map(|()| 0)
            }
            Memory::Address(address) => Ok(address),
        }
    }

    fn options(
        &mut self,
        key_enum: KeyEnum,
        keys: usize,
        object: &Object<'_>,
        length: Length,
    ) -> PyResult<u64> {
        let count = self.length(length).unwrap_or(0);
        if count == 0 {
            return Ok(0);
        }
        let values = sequence::of_sequence(object)?.ok_or_else(|| expected("a list", object))?;
        check_length(values.len(), count)?;
        // SAFETY: the keys are prepared in an earlier stage, for this length.
        let key = |position| unsafe { self.element(keys, position) };
        let keys: Vec<_> = (0..count).map(key).collect::<PyResult<_>>()?;
        let words = self.keep_alive.block(Type::Scalar(Scalar::U64), count)?.cast::<u64>();
        for (position, (&key, value)) in keys.iter().zip(values.as_slice()).enumerate() {
            let counter = keyed::jit_counter(key).filter(|_| key_enum == KeyEnum::Jit);
            let counter = keys.iter().position(|&key| Some(key) == counter);
            let needed = counter.map_or(Ok(0), |counter| Scalar::U32.word_of(&values.as_slice()[counter]))?;
            let word = match key_enum.type_of(key, 0)? {
                Type::Pointer(Type::Void) => {
                    self.memory(value, counter.is_some(), Some(Length::Fixed(needed)))
                }
                Type::Pointer(&element) => self.list(element, value, false, Length::Fixed(needed)),
                ty => ty.word_of(value, &mut self.keep_alive),
            };
            let word =
                word.map_err(|error| to_c::located(self.py, format_args!("element {position}"), error))?;
            // SAFETY: the block has that many words.
            unsafe { words.add(position).write(word) };
        }
        Ok(words as u64)
    }

    /// Shows the caller what C changed in the structs of a list.
    pub fn copy_back(&self, index: usize) {
        let element = self.parameters[index].ty.target();
        let start = self.words[index] as *const u8;
        let elements =
            self.given[index].filter(|given| !start.is_null() && !given.is_instance_of::<Structure>());
        let elements = elements.and_then(|given| sequence::to_convert(element, given).ok()?);
        for (position, object) in
            elements.iter().flatten().take(self.values[index].get() as usize).enumerate()
        {
            let Type::Record(class) = element else { return };
            let place = match Structure::cast(class, &object, 1) {
                Ok(structure) => structure.check_writable().map(|()| structure.start()),
                Err(_) => class.cast(&object).map(Record::start),
            };
            if let Ok(place) = place {
                // SAFETY: the array was made from a list of that length, and the struct is of its type.
                unsafe { place.copy_from(start.add(position * element.size()), element.size()) };
            }
        }
    }

    /// The result that a parameter gives.
    ///
    /// # Safety
    /// The function must have been called with this frame, and have succeeded.
    pub unsafe fn result(&self, index: usize) -> PyResult<Object<'py>> {
        let (Parameter { ty, role, .. }, py) = (&self.parameters[index], self.py);
        let target = ty.target();
        let start = self.words[index] as *const u8;
        let value = self.values[index].get();
        // SAFETY: `prepare` made each place for its type and length, and the library documents the length
        // of any array of its own.
        unsafe {
            match *role {
                Role::Pointee { .. } => {
                    Ok(self.given[index].cloned().unwrap_or_else(|| py.None().into_bound(py)))
                }
                Role::ImplicitParameter(made) => self.made_result(index, made),
                Role::Out | Role::InOut { .. } => target.copy_of(py, start),
                Role::OutList(_) => target.list_of(py, start, value as usize),
                Role::OutText(_) if value == 0 => Ok(PyBytes::new(py, b"").into_any()),
                Role::OutText(_) => {
                    Type::Array(&Type::Scalar(Scalar::Char), value as usize).copy_of(py, start)
                }
                Role::OutBorrowed(length) => {
                    let length = if value == 0 { 0 } else { self.length(length).unwrap_or(0) };
                    target.target().list_of(py, value as _, length as usize)
                }
                Role::OutAttribute { key_enum, key, size } => {
                    match key_enum.type_of(self.words[key], size.map_or(0, |size| self.words[size]))? {
                        Type::Array(Type::Scalar(Scalar::Char), _) => Type::Bytes.object_of(py, start as u64),
                        ty => ty.copy_of(py, start),
                    }
                }
                Role::OutAttributes { key_enum, keys, sizes, .. } => {
                    let read = |position: u64| {
                        let size = sizes.map_or(Ok(0), |sizes| self.element(sizes, position))?;
                        key_enum
                            .type_of(self.element(keys, position)?, size)?
                            .copy_of(py, self.element(index, position)? as _)
                    };
                    PyList::new(py, (0..value).map(read).collect::<PyResult<Vec<_>>>()?).map(Bound::into_any)
                }
                _ => Err(PyRuntimeError::new_err("the parameter gives no result")),
            }
        }
    }
}
