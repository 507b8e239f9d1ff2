//! Counters and readings that go by number: the `NVML_FI_` constants.

use cupria_sys::nvml::{self, nvmlFieldValue_t, nvmlReturn_t, nvmlValueType_t as Type};

use super::Device;
use super::call::refusal;
use crate::{Error, Result};

/// The value of a field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// An integer of any width and sign.
    Integer(i128),
    /// A `double`.
    Float(f64),
}

/// One field's answer.
#[derive(Clone, Debug)]
pub struct FieldValue {
    /// The field that was asked for.
    pub field_id: u32,
    /// What it was asked of, such as a link's number.
    pub scope_id: u32,
    /// When it was read, in microseconds since 1970.
    pub timestamp: i64,
    /// How long reading it took.
    pub latency_usec: i64,
    /// The value, or why there is none.
    pub value: Result<Number>,
}

fn value(field: &nvmlFieldValue_t) -> Result<Number> {
    if field.nvmlReturn != nvmlReturn_t::NVML_SUCCESS {
        return Err(refusal(field.nvmlReturn, format_args!("for field {}", field.fieldId)));
    }
    // SAFETY: the union started as zeros, and each of its members is a plain number.
    unsafe {
        Ok(Number::Integer(match field.valueType {
            Type::NVML_VALUE_TYPE_DOUBLE => return Ok(Number::Float(field.value.dVal)),
            Type::NVML_VALUE_TYPE_UNSIGNED_INT => field.value.uiVal.into(),
            Type::NVML_VALUE_TYPE_UNSIGNED_LONG => field.value.ulVal.into(),
            Type::NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => field.value.ullVal.into(),
            Type::NVML_VALUE_TYPE_SIGNED_LONG_LONG => field.value.sllVal.into(),
            Type::NVML_VALUE_TYPE_SIGNED_INT => field.value.siVal.into(),
            Type::NVML_VALUE_TYPE_UNSIGNED_SHORT => field.value.usVal.into(),
            other => {
                return Err(Error::state(format!("field {} has the unknown type {other:?}", field.fieldId)));
            }
        }))
    }
}

/// Passes a request for each field to `call`, unless there is none, and returns the answers.
fn exchange(
    fields: &[(u32, u32)],
    call: impl FnOnce(i32, *mut nvmlFieldValue_t) -> Result<()>,
) -> Result<Vec<nvmlFieldValue_t>> {
    let count = i32::try_from(fields.len()).map_err(|_| Error::invalid("too many fields"))?;
    let request = |&(field, scope)| nvmlFieldValue_t { fieldId: field, scopeId: scope, ..Default::default() };
    let mut requests: Vec<_> = fields.iter().map(request).collect();
    if count > 0 {
        call(count, requests.as_mut_ptr())?;
    }
    Ok(requests)
}

impl Device {
    /// Reads fields, each given with its scope, in one call. Each can fail by itself.
    pub fn field_values(&self, fields: &[(u32, u32)]) -> Result<Vec<FieldValue>> {
        let answers =
            exchange(fields, |count, values| call!(nvmlDeviceGetFieldValues(self.0, count, values)))?;
        let convert = |raw: &nvmlFieldValue_t| FieldValue {
            field_id: raw.fieldId,
            scope_id: raw.scopeId,
            timestamp: raw.timestamp,
            latency_usec: raw.latencyUsec,
            value: value(raw),
        };
        Ok(answers.iter().map(convert).collect())
    }

    /// Reads one field.
    pub fn field_value(&self, field: u32, scope: u32) -> Result<Number> {
        self.field_values(&[(field, scope)])?.remove(0).value
    }

    /// Resets counters, each given with its scope.
    pub fn clear_field_values(&self, fields: &[(u32, u32)]) -> Result<()> {
        exchange(fields, |count, values| call!(nvmlDeviceClearFieldValues(self.0, count, values))).map(drop)
    }
}
