//! The builtin function through which Python calls a [`Function`].

use cupria_py_interpreter::vectorcall::{Call, Closure, closure};
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::Function;
use super::signature::Role;

impl Closure for Function {
    #[inline(always)]
    fn call<'py>(&'static self, call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        let direct = self.direct.as_ref().filter(|_| !call.has_keywords());
        // SAFETY: it was made for this function.
        match direct.and_then(|direct| unsafe { direct.call(call.py, self, call.positional) }) {
            Some(result) => result,
            None => self.call_through_frame(&call),
        }
    }
}

impl Function {
    pub(crate) fn builtin<'py>(&'static self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let signature = &self.signature;
        let shown = self.inputs().map(|parameter| match parameter.role {
            Role::InOut { has_default: true } => format!("{}=0", parameter.name),
            _ => parameter.name.to_owned(),
        });
        let doc = format!(
            "{}({})\n--\n\n{}",
            signature.name,
            shown.collect::<Vec<_>>().join(", "),
            signature.declaration
        );
        closure(self, &PyString::new(py, &self.module.python_name()), signature.name, &doc)
    }
}
