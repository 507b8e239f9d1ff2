//! The first call of a tuned function with some set of shapes.

use std::sync::Arc;

use cupria::Stream;
use cupria::tuning::{self, Attempt, Candidates, Decision, Journal};
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::{Key, Tuner, arrays, report, watch};
use crate::error::detached;
use crate::foreign::{numpy, torch};
use crate::interpreter::{Held, attach};
use crate::launch::{is_jax_tracer, stream_of};

type Returned<'py> = PyResult<Bound<'py, PyAny>>;

pub struct Call<'a, 'py> {
    pub tuner: &'a Bound<'py, Tuner>,
    pub function: &'a Bound<'py, PyAny>,
    pub arguments: &'a Bound<'py, PyTuple>,
    pub keywords: &'a Bound<'py, PyDict>,
}

fn is_tensor(array: &&Bound<'_, PyAny>) -> bool {
    numpy::derives_from(array, c"torch._C.TensorBase")
}

/// PyTorch counts each tensor's changes, unless it was made in inference mode.
fn versions(arrays: &[Bound<'_, PyAny>]) -> Vec<Option<i64>> {
    let version = |tensor: &Bound<'_, PyAny>| tensor.getattr("_version").ok()?.extract().ok();
    arrays.iter().filter(is_tensor).map(version).collect()
}

fn is_traced(arrays: &[Bound<'_, PyAny>]) -> PyResult<bool> {
    let Some(tensor) = arrays.iter().find(is_tensor) else { return Ok(arrays.iter().any(is_jax_tracer)) };
    torch::tracing::module(tensor.py())?.call_method1("needs_operator", (arrays,))?.is_truthy()
}

impl<'py> Call<'_, 'py> {
    pub fn run(&self, index: usize) -> Returned<'py> {
        let candidate = self.tuner.get().candidates.bind(self.tuner.py()).get_item(index)?;
        let keywords = candidate.cast::<PyDict>()?.copy()?;
        keywords.update(self.keywords.as_mapping())?;
        self.function.call(self.arguments, Some(&keywords))
    }

    #[cold]
    pub(super) fn first(&self, key: &Key, arrays: &[Bound<'py, PyAny>]) -> Returned<'py> {
        let (py, tuner) = (self.tuner.py(), self.tuner.get());
        let stored = tuner.stored(py, key)?;
        let order = tuner.starting_with(stored.as_ref().map(|(winner, _)| *winner));
        if is_traced(arrays)? {
            return self.first_in_graph(&order, arrays);
        }
        let stream = &match crate::current_stream::innermost(py) {
            Some(_) => crate::current_stream::on(py, Some(key.device.ordinal()))?,
            None => stream_of(arrays)?,
        };
        if detached(py, || tuning::is_capturing(stream))? {
            return self.first_in_graph(&order, arrays);
        }
        let may_time = detached(py, tuning::may_time)?;
        if let Some((winner, decision)) = stored
            && let Ok(Some(result)) = self.attempt(winner, arrays, stream, Some(&decision))?
        {
            tuner.choose(key, winner, Some(decision));
            return Ok(result);
        }
        if may_time { self.tune(key, arrays, stream) } else { self.first_that_works(key, arrays, stream) }
    }

    /// Runs a candidate. It is undone if it fails, or launches a kernel that `decision` knows nothing of.
    fn attempt(
        &self,
        index: usize,
        arrays: &[Bound<'py, PyAny>],
        stream: &Stream,
        decision: Option<&Decision>,
    ) -> PyResult<PyResult<Option<Bound<'py, PyAny>>>> {
        let (py, views) = (self.tuner.py(), arrays::views_of(arrays)?);
        let journal = &Arc::new(detached(py, || Journal::of(views, stream))?);
        let (outcome, _) = watch::watching(Some(journal), || self.run(index));
        match outcome.map(|result| decision.is_none_or(|decision| decision.covers(journal)).then_some(result))
        {
            Ok(Some(result)) => {
                let outer = watch::journal();
                detached(py, || journal.commit(outer.as_deref())).map(|()| Ok(Some(result)))
            }
            Err(error) if !error.is_instance_of::<PyException>(py) => Err(error),
            undone => detached(py, || journal.restore()).map(|()| undone),
        }
    }

    fn first_that_works(&self, key: &Key, arrays: &[Bound<'py, PyAny>], stream: &Stream) -> Returned<'py> {
        let mut first_error = None;
        for index in 0..self.tuner.get().labels.len() {
            match self.attempt(index, arrays, stream, None)? {
                Ok(Some(result)) => {
                    self.tuner.get().choose(key, index, None);
                    return Ok(result);
                }
                failed => first_error = first_error.or(failed.err()),
            }
        }
        Err(first_error.unwrap_or_else(nothing_works))
    }

    /// Nothing can be undone in a graph. The choice is not kept, so that a later call outside it still tunes.
    fn first_in_graph(&self, order: &[usize], arrays: &[Bound<'py, PyAny>]) -> Returned<'py> {
        let (py, mut first_error, before) = (self.tuner.py(), None, versions(arrays));
        for &index in order {
            let (error, has_launched) = match watch::watching(None, || self.run(index)) {
                (Err(error), has_launched) if error.is_instance_of::<PyException>(py) => {
                    (error, has_launched)
                }
                (outcome, _) => return outcome,
            };
            // JAX drops what nothing uses.
            if (has_launched || versions(arrays) != before) && !arrays.iter().any(is_jax_tracer) {
                let Tuner { name, labels, .. } = self.tuner.get();
                let refusal = PyRuntimeError::new_err(format!(
                    "{name}() failed with {} after it had added work to a graph, so no other candidate can be tried; \
                     call it once with these shapes outside the graph",
                    labels[index]
                ));
                refusal.set_cause(py, Some(error));
                return Err(refusal);
            }
            first_error = first_error.or(Some(error));
        }
        Err(first_error.unwrap_or_else(nothing_works))
    }

    fn tune(&self, key: &Key, arrays: &[Bound<'py, PyAny>], stream: &Stream) -> Returned<'py> {
        let (py, tuner) = (self.tuner.py(), self.tuner.get());
        let parts = [self.tuner.as_any(), self.function, self.arguments, self.keywords].map(Held::new);
        let (count, views, title) = (tuner.labels.len(), arrays::views_of(arrays)?, tuner.title(key));
        let mut trials = Trials { parts, count, title: &title, first_error: None, ending: None };
        let decision = detached(py, || tuning::tune(&mut trials, count, views, stream));
        let raised = |error: Held| PyErr::from_value(error.bind(py));
        let decision = match trials.ending {
            Some(Ending::Raised(error)) => return Err(raised(error)),
            Some(Ending::Traced(result)) => return Ok(result.bind(py)),
            None => decision?,
        };
        let Some((winner, milliseconds)) = decision.winner() else {
            report::show(py, &format!("cupria: tuning {title}: none of the {count} candidates works"), false);
            return Err(trials.first_error.map_or_else(nothing_works, raised));
        };
        let label = &tuner.labels[winner];
        report::show(
            py,
            &format!("cupria: tuning {title}: {label} is the best of {count}, at {milliseconds:.4} ms"),
            false,
        );
        tuner.warn_of_disagreement(py, key, &decision)?;
        detached(py, || decision.store(key.device, &tuner.subject(key)))?;
        tuner.choose(key, winner, Some(decision));
        self.run(winner)
    }
}

fn nothing_works() -> PyErr {
    PyRuntimeError::new_err("no candidate works")
}

/// Why tuning has stopped.
enum Ending {
    Raised(Held),
    /// JAX is tracing, though not the arguments. This is the result.
    Traced(Held),
}

/// A [`Call`] that is made from the core, which runs without the GIL.
struct Trials<'a> {
    parts: [Held; 4],
    count: usize,
    title: &'a str,
    first_error: Option<Held>,
    ending: Option<Ending>,
}

impl Trials<'_> {
    fn attempt(
        &mut self,
        py: Python<'_>,
        index: usize,
        journal: Option<&Arc<Journal>>,
    ) -> PyResult<Option<Attempt>> {
        let [tuner, function, arguments, keywords] = &self.parts.each_ref().map(|part| part.bind(py));
        let call =
            Call { tuner: tuner.cast()?, function, arguments: arguments.cast()?, keywords: keywords.cast()? };
        py.check_signals()?;
        let result = match watch::watching(journal, || call.run(index)).0 {
            Err(error) if error.is_instance_of::<PyException>(py) => {
                let why = report::reason(py, &error);
                self.first_error.get_or_insert_with(|| Held::new(error.into_value(py).bind(py)));
                return Ok(Some(Err(why)));
            }
            outcome => outcome?,
        };
        let mut returned = Vec::new();
        if journal.is_some() {
            arrays::collect(&result, &mut returned);
        }
        if returned.iter().any(is_jax_tracer) {
            self.ending = Some(Ending::Traced(Held::new(&result)));
            return Ok(None);
        }
        arrays::views_of(&returned).map(|views| Some(Ok(views)))
    }
}

impl Candidates for Trials<'_> {
    fn run(&mut self, index: usize, journal: Option<&Arc<Journal>>) -> cupria::Result<Attempt> {
        let attempt = attach(|py| {
            self.attempt(py, index, journal).unwrap_or_else(|error| {
                self.ending = Some(Ending::Raised(Held::new(error.into_value(py).bind(py))));
                None
            })
        });
        attempt.flatten().ok_or_else(|| cupria::Error::state("the function could not be called"))
    }

    fn show_progress(&mut self, index: usize) {
        attach(|py| {
            report::show(py, &format!("cupria: tuning {}: {} of {}", self.title, index + 1, self.count), true)
        });
    }
}
