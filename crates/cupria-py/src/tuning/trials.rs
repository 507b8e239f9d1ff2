//! The runs that follow a function's first call, in which its candidates are compared and timed.

use std::sync::Arc;

use cupria::tuning::{self, Attempt, Candidates, Decision, Journal};
use cupria_py_interpreter::gil::attach;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::call::Call;
use super::{arrays, report, watch};
use crate::error::detached;
use crate::interpreter::PythonOwner;

/// A [`Call`] that is made from the core, which runs without the GIL.
struct Trials<'a> {
    parts: [PythonOwner; 4],
    count: usize,
    title: &'a str,
    /// An exception that ends the tuning, such as Ctrl-C's.
    raised: Option<PythonOwner>,
}

impl Trials<'_> {
    fn attempt(&self, py: Python<'_>, index: usize, journal: Option<&Arc<Journal>>) -> PyResult<Attempt> {
        let [tuner, function, arguments, keywords] = &self.parts.each_ref().map(|part| part.bind(py));
        let call =
            Call { tuner: tuner.cast()?, function, arguments: arguments.cast()?, keywords: keywords.cast()? };
        py.check_signals()?;
        let result = match watch::watching(py, journal, || call.run(index)).0 {
            Err(error) if error.is_instance_of::<PyException>(py) => {
                return Ok(Err(report::reason(py, &error)));
            }
            outcome => outcome?,
        };
        let mut returned = Vec::new();
        if journal.is_some() {
            arrays::collect(&result, &mut returned);
        }
        arrays::views_of(&returned).map(Ok)
    }
}

impl Candidates for Trials<'_> {
    fn run(&mut self, index: usize, journal: Option<&Arc<Journal>>) -> cupria::Result<Attempt> {
        let attempt = attach(|py| {
            let attempt = self.attempt(py, index, journal);
            attempt.map_err(|error| self.raised = Some(PythonOwner::new(error.into_value(py).bind(py)))).ok()
        });
        attempt.flatten().ok_or_else(|| cupria::Error::state("the function could not be called"))
    }

    fn show_progress(&mut self, index: usize) {
        attach(|py| report::show(py, self.title, &format!("{} of {}", index + 1, self.count), true));
    }
}

/// `journal` is that of the call, which has just been made, and may have changed the arrays in `written`.
pub(super) fn run(
    call: &Call<'_, '_>,
    title: &str,
    journal: &Journal,
    written: Vec<Bound<'_, PyAny>>,
) -> PyResult<cupria::Result<Decision>> {
    let py = call.tuner.py();
    let count = call.tuner.get().labels.len();
    let parts = [call.tuner.as_any(), call.function, call.arguments, call.keywords].map(PythonOwner::new);
    let mut trials = Trials { parts, count, title, raised: None };
    let tune = || detached(py, || Ok(tuning::tune(&mut trials, count, journal)));
    let decision = watch::in_pytorch("unnoticed", PyTuple::new(py, [written])?, tune);
    trials.raised.map_or(decision, |error| Err(PyErr::from_value(error.bind(py))))
}
