//! What the fields of `ProgramOptions` and `LinkerOptions` take. A field's annotation chooses the rule.

use cupria::compile::OptionValue;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PySequence, PyString, PyTuple};

use crate::error::{OrRaise, type_name};
use crate::options::Field;

pub const BOOL: &str = "bool | None";
pub const INT: &str = "int | None";
pub const INTS: &str = "int | list[int] | None";
pub const STR: &str = "str | None";
pub const STRS: &str = "str | list[str] | None";
pub const PATH: &str = "str | PathLike | None";
pub const PATHS: &str = "str | PathLike | list[str | PathLike] | None";
pub const MACROS: &str = "str | tuple[str, str] | list[str | tuple[str, str]] | dict[str, object] | None";
pub const SOURCES: &str = "list[tuple[str, str | bytes | bytearray]] | None";

/// The most values of one option.
const MAX_VALUES: usize = 1 << 16;

/// Converts a field's value, and gives it to `set` unless it asks for nothing.
pub fn set_option(
    field: &Field,
    value: &Bound<'_, PyAny>,
    set: impl FnOnce(&str, OptionValue) -> cupria::Result<()>,
) -> PyResult<()> {
    if value.is_none() {
        return Ok(());
    }
    let outcome = convert(field, value)
        .and_then(|value| value.map_or(Ok(()), |value| set(field.name(), value).or_raise()));
    outcome.map_err(|error| match error.is_instance_of::<PyTypeError>(value.py()) {
        // The class that cuda-python raises for this option.
        true if field.annotation() == MACROS => PyRuntimeError::new_err(error.value(value.py()).to_string()),
        _ => error,
    })
}

fn convert(field: &Field, value: &Bound<'_, PyAny>) -> PyResult<Option<OptionValue>> {
    let name = field.name();
    let flag = value.cast::<PyBool>().ok().map(|flag| flag.is_true());
    Ok(Some(match (field.annotation(), flag) {
        _ if name == "name" => by_type(name, value, 0)?,
        (BOOL, _) => OptionValue::Bool(value.is_truthy().map_err(|_| wrong_type(name, value))?),
        (PATH | PATHS | STRS | INTS, Some(false)) => return Ok(None),
        (PATH, Some(true)) if name == "time" => OptionValue::Text("-".into()),
        // cuda-python passes these to the linker through `int`.
        (INT, _)
            if name.starts_with("split_compile") && (flag.is_some() || value.is_instance_of::<PyFloat>()) =>
        {
            number(name, &value.call_method0("__int__").map_err(|_| out_of_range(name))?)?
        }
        (INT, _) => number(name, value)?,
        (INTS, _) => numbers(by_type(name, value, 1)?),
        (STR, _) => OptionValue::Text(text(name, value)?),
        (MACROS, _) if value.is_instance_of::<PyDict>() => {
            let define = |(key, body): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
                let key = by_type(name, &key, 0)?;
                let body = match body.cast::<PyBool>() {
                    Ok(flag) => u8::from(flag.is_true()).to_string(),
                    Err(_) if body.is_none() => return Ok(key),
                    Err(_) => text(name, &body)?,
                };
                Ok(OptionValue::Tuple(vec![key, OptionValue::Text(body)]))
            };
            OptionValue::List(value.cast::<PyDict>()?.copy()?.iter().map(define).collect::<PyResult<_>>()?)
        }
        (MACROS | SOURCES, _) => by_type(name, value, 2)?,
        _ => by_type(name, value, 1)?,
    }))
}

/// As in cuda-python, an option with one value takes any object's text, and the compiler judges that.
fn text(name: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    let text = value.str()?;
    text.extract().map_err(|_| PyValueError::new_err(format!("the option {name} is not valid Unicode")))
}

fn number(name: &str, value: &Bound<'_, PyAny>) -> PyResult<OptionValue> {
    if value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>() {
        // The compilers would cut a larger number to 32 bits.
        let number: i32 = value.extract().map_err(|_| out_of_range(name))?;
        return Ok(if number < 0 {
            OptionValue::Verbatim(number.to_string())
        } else {
            OptionValue::Integer(number.into())
        });
    }
    Ok(numbers(OptionValue::Text(text(name, value)?)))
}

/// Takes each text as a number.
fn numbers(value: OptionValue) -> OptionValue {
    match value {
        OptionValue::Text(text) => text.parse().map_or(OptionValue::Verbatim(text), OptionValue::Integer),
        OptionValue::List(values) | OptionValue::Tuple(values) => {
            OptionValue::List(values.into_iter().map(numbers).collect())
        }
        other => other,
    }
}

/// Goes by the value's own type, and into `depth` levels of sequences.
fn by_type(name: &str, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<OptionValue> {
    let items = || {
        if !value.len().is_ok_and(|length| length <= MAX_VALUES) {
            return Err(PyValueError::new_err(format!(
                "the option {name} takes at most {MAX_VALUES} values"
            )));
        }
        value.try_iter()?.take(MAX_VALUES).map(|item| by_type(name, &item?, depth - 1)).collect()
    };
    if let Ok(text) = value.cast::<PyString>() {
        // Python spells a file name that is not UTF-8 with lone surrogates.
        let as_path = |_| value.extract().map(OptionValue::Path).map_err(|_| wrong_type(name, value));
        text.to_cow().map(|text| OptionValue::Text(text.into())).or_else(as_path)
    } else if let Ok(on) = value.extract() {
        Ok(OptionValue::Bool(on))
    } else if value.is_instance_of::<PyBytes>() || value.is_instance_of::<PyByteArray>() {
        Ok(OptionValue::Bytes(value.extract()?))
    } else if value.hasattr("__fspath__")? {
        value.extract().map(OptionValue::Path).map_err(|_| wrong_type(name, value))
    } else if depth > 0 && value.is_instance_of::<PyTuple>() {
        items().map(OptionValue::Tuple)
    } else if depth > 0 && value.cast::<PySequence>().is_ok() {
        items().map(OptionValue::List)
    } else {
        value.extract().map(OptionValue::Integer).map_err(|_| wrong_type(name, value))
    }
}

fn out_of_range(name: &str) -> PyErr {
    PyValueError::new_err(format!("the option {name} is out of range"))
}

fn wrong_type(name: &str, value: &Bound<'_, PyAny>) -> PyErr {
    PyTypeError::new_err(format!("the option {name} cannot take this {}", type_name(value)))
}
