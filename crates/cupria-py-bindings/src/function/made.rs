//! Parameters that the marshaller makes for C: requests, and arrays whose length a first call reports.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

use super::frame::Frame;
use super::signature::{Length, Role};
use crate::keep_alive::MOST_ELEMENTS;
use crate::sequence;
use crate::struct_class::layout::Field;
use crate::structure::{Span, Structure};
use crate::to_c::{self, Object, expected, located};
use crate::types::{Scalar, Type};

/// Numbers are positions among the parameters. Those for fields follow C's own.
#[derive(Clone, Copy)]
pub(crate) enum ImplicitParameter {
    Fixed(u64),
    /// The room in an array, from this much, which C replaces with what it needs or has used.
    Counter(u64),
    Array(Length),
    /// A struct with a tail, whose size in bytes that counter has.
    Sized(usize),
    /// A struct of zeros but for its version.
    Struct {
        is_result: bool,
    },
    /// The caller's struct, whose version is set.
    Versioned,
    Field(usize, &'static str),
    /// The number of elements to make for a pointer field.
    Room(usize, &'static str),
    /// With the field that says how many of its elements C has filled.
    OutField(usize, &'static str, Option<&'static str>),
    /// An array of structs, or the leading fields of each.
    Rows {
        is_result: bool,
    },
    LengthOf(usize),
}

impl ImplicitParameter {
    pub fn is_input(self) -> bool {
        matches!(self, Self::Versioned | Self::Field(..) | Self::Room(..) | Self::Rows { .. })
    }

    pub fn is_result(self) -> bool {
        match self {
            Self::Struct { is_result } | Self::Rows { is_result } => is_result,
            _ => matches!(self, Self::Array(_) | Self::Sized(_) | Self::OutField(..)),
        }
    }

    /// Each is prepared after those that it depends on.
    pub fn stage(self) -> u8 {
        match self {
            Self::Fixed(_) | Self::Counter(_) => 0,
            Self::Array(_) | Self::Sized(_) | Self::Struct { .. } | Self::Rows { .. } => 1,
            _ => 2,
        }
    }
}

fn broken() -> PyErr {
    PyRuntimeError::new_err("cupria's description of the function is broken")
}

/// NVML reads as many bytes of a UUID as its type says.
fn check_uuid(request: &Structure, uuid: &Object<'_>) -> PyResult<()> {
    let needed = match request.word(request.field("type").ok_or_else(broken)?) {
        1 => 40,
        2 => 16,
        other => return Err(PyValueError::new_err(format!("the type {other} is neither ASCII nor BINARY"))),
    };
    match uuid.len().map_err(|_| expected("bytes", uuid))? {
        given if given == needed => Ok(()),
        given => Err(PyValueError::new_err(format!("a UUID of that type has {needed} bytes, not {given}"))),
    }
}

fn rows(element: Type, object: &Object<'_>) -> PyResult<Span> {
    let Type::Record(class) = element else { return Err(broken()) };
    if object.is_instance_of::<Structure>() {
        let all = Structure::cast(class, object, 0)?;
        return all.check_writable().map(|()| all.span().clone());
    }
    sequence::check_length(object, MOST_ELEMENTS)?;
    let length = object.len().map_err(|_| expected(format_args!("a {} or a list", class.name), object))?;
    let all = Structure::zeroed(class, length as u64)?;
    for (index, row) in object.try_iter()?.take(length).enumerate() {
        let row = row?;
        let structure = all.element(index);
        let values = match row.cast::<PyTuple>() {
            Ok(pair) if pair.len() == 2 => pair.as_slice(),
            Ok(_) => return Err(PyValueError::new_err(format!("element {index}: expected a pair"))),
            Err(_) => std::slice::from_ref(&row),
        };
        for (field, value) in class.layout().fields.iter().zip(values) {
            structure
                .write(field, value)
                .map_err(|error| located(row.py(), format_args!("element {index}"), error))?;
        }
    }
    Ok(all.span().clone())
}

impl<'py> Frame<'_, 'py> {
    fn span(&self, index: usize) -> PyResult<&Span> {
        self.spans.iter().rfind(|(owner, _)| *owner == index).map(|(_, span)| span).ok_or_else(broken)
    }

    fn structure(&self, index: usize) -> PyResult<Structure> {
        let Type::Record(class) = self.parameters[index].ty.target() else { return Err(broken()) };
        Ok(Structure::of(class, self.span(index)?.clone()))
    }

    fn field(&self, index: usize, name: &str) -> PyResult<(Structure, &'static Field)> {
        let structure = self.structure(index)?;
        structure.field(name).map(|field| (structure, field)).ok_or_else(broken)
    }

    /// Returns the word for C. The value of an array is its room.
    pub(super) fn make(
        &mut self,
        index: usize,
        made: ImplicitParameter,
        object: &Object<'_>,
    ) -> PyResult<u64> {
        let target = self.parameters[index].ty.target();
        let span = match made {
            ImplicitParameter::Fixed(value) => {
                self.values[index].set(value);
                return Ok(value);
            }
            ImplicitParameter::Counter(room) => {
                self.values[index].set(room);
                return Ok(self.place_of_value(index));
            }
            ImplicitParameter::LengthOf(array) => return Ok(self.values[array].get()),
            ImplicitParameter::OutField(..) => return Ok(0),
            ImplicitParameter::Versioned => {
                let word = self.pointee(target, object)?;
                if let Ok(structure) = object.cast::<Structure>().map(Bound::get) {
                    structure.check_writable()?;
                    structure.set_version();
                }
                return Ok(word);
            }
            ImplicitParameter::Field(request, name) => {
                let (request, field) = self.field(request, name)?;
                if request.class_name() == "UUID_v1" && name == "value" {
                    check_uuid(&request, object)?;
                }
                return request.write(field, object).map(|()| 0);
            }
            ImplicitParameter::Room(request, name) => {
                let (request, field) = self.field(request, name)?;
                return request.make_room(field, to_c::integer(object, 0, u32::MAX.into())?).map(|()| 0);
            }
            ImplicitParameter::Array(length) => {
                self.values[index].set(self.length(length).unwrap_or(0));
                Span::zeroed(target, self.values[index].get())?
            }
            ImplicitParameter::Sized(counter) => {
                self.values[index].set(self.values[counter].get());
                Span::zeroed(target, self.values[index].get().div_ceil(target.size() as u64).max(1))?
            }
            ImplicitParameter::Struct { .. } => Span::zeroed(target, 1)?,
            ImplicitParameter::Rows { .. } => {
                let span = rows(target, object)?;
                self.values[index].set((span.bytes().len() / target.size()) as u64);
                span
            }
        };
        // Null asks for the length alone.
        let word = if span.bytes().is_empty() { 0 } else { span.start() as u64 };
        self.spans.push((index, span));
        if let ImplicitParameter::Struct { .. } = made {
            self.structure(index)?.set_version();
        }
        Ok(word)
    }

    /// Whether the call was given no rows, which C would refuse.
    pub(super) fn has_nothing_to_do(&self) -> bool {
        let is_rows = |index: usize| {
            matches!(self.parameters[index].role, Role::ImplicitParameter(ImplicitParameter::Rows { .. }))
        };
        self.spans.iter().any(|(index, span)| is_rows(*index) && span.bytes().is_empty())
    }

    /// Makes as much room as the call just made has asked for, and says whether that is more.
    pub(super) fn grow(&mut self) -> PyResult<bool> {
        let mut has_grown = false;
        let none = self.py.None().into_bound(self.py);
        for (index, parameter) in self.parameters.iter().enumerate() {
            match parameter.role {
                Role::ImplicitParameter(
                    made @ (ImplicitParameter::Array(Length::Parameter(counter, _))
                    | ImplicitParameter::Sized(counter)),
                ) if self.values[counter].get() > self.values[index].get() => {
                    self.words[index] = self.make(index, made, &none)?;
                    has_grown = true;
                }
                Role::ImplicitParameter(ImplicitParameter::Struct { .. }) => {
                    has_grown |= self.structure(index)?.grow()?
                }
                _ => {}
            }
        }
        Ok(has_grown)
    }

    /// Whether the call just made has reported a list of nothing.
    pub(super) fn has_found_nothing(&self) -> bool {
        self.parameters.iter().enumerate().any(|(index, parameter)| match parameter.role {
            Role::ImplicitParameter(ImplicitParameter::Counter(0)) => self.values[index].get() == 0,
            Role::ImplicitParameter(ImplicitParameter::Struct { .. }) => {
                self.structure(index).is_ok_and(|request| request.has_empty_list())
            }
            _ => false,
        })
    }

    pub(super) fn made_result(&self, index: usize, made: ImplicitParameter) -> PyResult<Object<'py>> {
        let py = self.py;
        let target = self.parameters[index].ty.target();
        let (element, span) = match made {
            ImplicitParameter::Rows { .. } => {
                match self.given[index].filter(|given| given.is_instance_of::<Structure>()) {
                    Some(given) => return Ok(given.clone()),
                    None => (target, self.span(index)?.clone()),
                }
            }
            ImplicitParameter::Array(length) => {
                (target, self.span(index)?.first(target, self.length(length).unwrap_or(0)))
            }
            ImplicitParameter::OutField(request, name, count) => {
                let (request, field) = self.field(request, name)?;
                let Some((element, span)) = request.elements(field) else { return request.read(py, field) };
                let count = count.and_then(|count| request.field(count));
                (element, span.first(element, count.map_or(u64::MAX, |count| request.word(count))))
            }
            _ => return self.structure(index)?.element(0).into_python(py),
        };
        match element {
            Type::Record(class) => Structure::all_in(py, class, span),
            Type::Scalar(Scalar::Char) => Ok(PyString::new(py, &span.text()).into_any()),
            Type::Scalar(Scalar::U8) => Ok(PyBytes::new(py, span.bytes()).into_any()),
            _ => span.numbers(py, element),
        }
    }
}
