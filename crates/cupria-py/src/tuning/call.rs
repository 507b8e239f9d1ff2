//! The first call of a tuned function with some set of shapes.

use std::sync::Arc;

use cupria::tuning::{self, Decision, Journal, Outcome};
use cupria_sys::driver::CUresult;
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::{Key, Tuner, arrays, report, trials, watch};
use crate::error::{OrRaise, detached};
use crate::foreign::{numpy, torch};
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

/// The last operation that autograd has recorded for each tensor.
fn histories<'py>(arrays: &[Bound<'py, PyAny>]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    arrays.iter().filter(is_tensor).map(|tensor| tensor.getattr("grad_fn")).collect()
}

fn is_traced(arrays: &[Bound<'_, PyAny>]) -> PyResult<bool> {
    let Some(tensor) = arrays.iter().find(is_tensor) else { return Ok(arrays.iter().any(is_jax_tracer)) };
    torch::tracing::module(tensor.py())?.call_method1("needs_operator", (arrays,))?.is_truthy()
}

/// After a graph break, PyTorch would compile each Python function that `run` calls.
pub fn without_dynamo<'py>(py: Python<'py>, run: impl FnOnce() -> Returned<'py>) -> Returned<'py> {
    let Ok(frames) = py.import("sys")?.getattr("modules")?.get_item("torch._C._dynamo.eval_frame") else {
        return run();
    };
    let hook = frames.call_method1("set_eval_frame", (py.None(),))?;
    let outcome = run();
    frames.call_method1("set_eval_frame", (hook,)).and(outcome)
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
        let py = self.tuner.py();
        let tuner = self.tuner.get();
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
        let before = histories(arrays)?;
        let mut first_error = None;
        for index in order {
            let views = arrays::views_of(arrays)?;
            let journal = &Arc::new(detached(py, || Journal::of(views, stream))?);
            let (outcome, seen) = watch::watching(py, Some(journal), || self.run(index));
            let result = match outcome {
                Err(error) if error.is_instance_of::<PyException>(py) => {
                    detached(py, || journal.restore())?;
                    if std::iter::zip(&before, histories(arrays)?).any(|(old, new)| !old.is(new)) {
                        return Err(self.cannot_go_on(
                            index,
                            error,
                            "autograd's graph",
                            "list one that works first",
                        ));
                    }
                    first_error = first_error.or(Some(error));
                    continue;
                }
                outcome => outcome?,
            };
            let mut returned = Vec::new();
            arrays::collect(&result, &mut returned);
            match stored {
                // JAX is tracing, though not the arguments.
                _ if returned.iter().any(is_jax_tracer) => {}
                Some((winner, decision)) if winner == index && decision.covers(journal) => {
                    tuner.choose(key, index, Some(decision));
                }
                _ if may_time => {
                    let written =
                        seen.written.iter().map(|array| array.bind(py)).chain(arrays.iter().cloned());
                    self.tune(key, index, journal, written.collect())?;
                }
                _ => tuner.choose(key, index, None),
            }
            return watch::pass_on(journal, py, seen).map(|()| result);
        }
        Err(first_error.unwrap_or_else(nothing_works))
    }

    fn cannot_go_on(&self, index: usize, cause: PyErr, graph: &str, advice: &str) -> PyErr {
        let Tuner { name, labels, .. } = self.tuner.get();
        let refusal = PyRuntimeError::new_err(format!(
            "{name}() failed with {} after it had added work to {graph}, so no other candidate can be tried; {advice}",
            labels[index]
        ));
        refusal.set_cause(self.tuner.py(), Some(cause));
        refusal
    }

    /// Nothing can be undone in a graph. The choice is not kept, so that a later call outside it still tunes.
    fn first_in_graph(&self, order: &[usize], arrays: &[Bound<'py, PyAny>]) -> Returned<'py> {
        let py = self.tuner.py();
        let mut first_error = None;
        let before = versions(arrays);
        for &index in order {
            let (error, has_launched) = match watch::watching(py, None, || self.run(index)) {
                (Err(error), seen) if error.is_instance_of::<PyException>(py) => (error, seen.has_launched),
                (outcome, _) => return outcome,
            };
            // JAX drops what nothing uses.
            if (has_launched || versions(arrays) != before) && !arrays.iter().any(is_jax_tracer) {
                let advice = "call it once with these shapes outside the graph";
                return Err(self.cannot_go_on(index, error, "a graph", advice));
            }
            first_error = first_error.or(Some(error));
        }
        Err(first_error.unwrap_or_else(nothing_works))
    }

    /// Follows the call itself, which candidate `used` has made.
    fn tune(
        &self,
        key: &Key,
        used: usize,
        journal: &Journal,
        written: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        let py = self.tuner.py();
        let tuner = self.tuner.get();
        let title = &tuner.title(key);
        let obstacle = |decision: &Decision| match &decision.outcomes()[used] {
            Outcome::Failed(why) => Some(format!("it failed when it was run again, with {why}")),
            _ if decision.misses(journal) => Some("it launched no kernel when it was run again".to_owned()),
            _ => None,
        };
        let decision = match trials::run(self, title, journal, written)? {
            Err(error) if error.status() == Some(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
                Err(error.to_string())
            }
            decision => decision.or_raise().map(|decision| obstacle(&decision).map_or(Ok(decision), Err))?,
        };
        let decision = match decision {
            Ok(decision) => decision,
            Err(why) => {
                tuner.choose(key, used, None);
                return report::warn(
                    py,
                    &format!("{title} is not tuned, and uses {}: {why}", tuner.labels[used]),
                );
            }
        };
        let Some((winner, milliseconds)) = decision.winner() else { return Ok(()) };
        let label = &tuner.labels[winner];
        let count = tuner.labels.len();
        report::show(py, title, &format!("{label} is the best of {count}, at {milliseconds:.4} ms"), false);
        let disagreement = tuner.disagreement(key, &decision);
        detached(py, || decision.store(key.device, &tuner.subject(key)))?;
        tuner.choose(key, winner, Some(decision));
        disagreement.map_or(Ok(()), |message| report::warn(py, &message))
    }
}

fn nothing_works() -> PyErr {
    PyRuntimeError::new_err("no candidate works")
}
