//! What `cupria.autotune` calls: the winners of one function, by the shapes of its arrays.
//!
//! 1. A call's `Key` is its device, the forms of its arrays, and its bools. A key that has a choice runs that
//!    candidate.
//! 2. Otherwise `call` makes the call with the first candidate that works, starting with a stored winner. `watch` shows
//!    its launches to a `Journal`, which undoes the writes of one that fails.
//! 3. Unless a stored decision covers that run, `trials` has the core compare and time the candidates. The decision is
//!    stored, and its winner becomes the key's choice.
//! 4. Under a trace or a capture nothing can be undone, so nothing is timed and no choice is kept.
//!
//! No candidate runs under the lock of the choices. Two threads may tune one key, and the first choice stays.

mod arrays;
mod call;
mod report;
mod trials;
pub mod watch;

use cupria::Device;
use cupria::tuning::Decision;
use parking_lot::Mutex;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxHashMap;

use self::arrays::Form;
use self::call::Call;
use crate::error::detached;

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = namespace.py();
    let functions = [
        wrap_pyfunction!(call_tuned, py)?,
        wrap_pyfunction!(watch::note_new, py)?,
        wrap_pyfunction!(watch::save, py)?,
    ];
    let functions = functions.map(Bound::into_any);
    crate::publish(namespace, functions.into_iter().chain([py.get_type::<Tuner>().into_any()]))
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    device: Device,
    forms: Vec<Form>,
    /// The arguments that are bools.
    flags: Vec<bool>,
}

struct Choice {
    index: usize,
    /// `None` if the candidate is merely the first that has worked.
    decision: Option<Decision>,
    /// How many choices were made before it.
    turn: usize,
}

/// The candidates of one function, and those that it has chosen.
#[pyclass(frozen, weakref, module = "cupria._tuning")]
pub struct Tuner {
    name: String,
    /// Changes with the function's code.
    digest: String,
    /// Each is a dict of keywords.
    #[pyo3(get)]
    candidates: Py<PyTuple>,
    labels: Vec<String>,
    choices: Mutex<FxHashMap<Key, Choice>>,
}

impl Key {
    fn of(arrays: &[Bound<'_, PyAny>], flags: Vec<bool>) -> PyResult<Self> {
        let forms = arrays.iter().map(Form::of).collect::<PyResult<_>>()?;
        Ok(Self { device: crate::launch::device_of(arrays)?, forms, flags })
    }

    fn shapes(&self) -> String {
        let flags = self.flags.iter().map(|&flag| if flag { "True" } else { "False" }.to_owned());
        Vec::from_iter(self.forms.iter().map(Form::to_string).chain(flags)).join(", ")
    }
}

impl Tuner {
    fn chosen(&self, key: &Key) -> Option<usize> {
        self.choices.lock().get(key).map(|choice| choice.index)
    }

    fn choose(&self, key: &Key, index: usize, decision: Option<Decision>) {
        let mut choices = self.choices.lock();
        let turn = choices.len();
        choices.entry(key.clone()).or_insert(Choice { index, decision, turn });
    }

    fn subject(&self, key: &Key) -> String {
        format!("{}\n{}\n{:?}\n{}", self.name, self.digest, self.labels, key.shapes())
    }

    /// The stored decision, and its winner.
    fn stored(&self, py: Python<'_>, key: &Key) -> PyResult<Option<(usize, Decision)>> {
        let decision = detached(py, || Decision::load(key.device, &self.subject(key), self.labels.len()))?;
        Ok(decision.and_then(|decision| Some((decision.winner()?.0, decision))))
    }

    /// All indices, with `first` ahead of the others.
    fn starting_with(&self, first: Option<usize>) -> Vec<usize> {
        first.into_iter().chain((0..self.labels.len()).filter(|&index| Some(index) != first)).collect()
    }
}

#[crate::pymethods]
impl Tuner {
    #[new]
    fn new(name: String, digest: String, candidates: &Bound<'_, PyTuple>, labels: Vec<String>) -> Self {
        Self { name, digest, candidates: candidates.clone().unbind(), labels, choices: Mutex::default() }
    }

    /// The indices of the candidates, in the order in which a compiler should try them for these arrays.
    fn order(&self, py: Python<'_>, arrays: Vec<Bound<'_, PyAny>>, flags: Vec<bool>) -> PyResult<Vec<usize>> {
        let key = Key::of(&arrays, flags)?;
        Ok(self.starting_with(match self.chosen(&key) {
            None => self.stored(py, &key)?.map(|(winner, _)| winner),
            chosen => chosen,
        }))
    }

    /// Each candidate's time or failure, for each set of shapes that the function has been called with.
    fn table(&self) -> String {
        let choices = self.choices.lock();
        let mut choices = Vec::from_iter(&*choices);
        choices.sort_by_key(|(_, choice)| choice.turn);
        Vec::from_iter(choices.into_iter().map(|(key, choice)| self.table_of(key, choice))).join("\n\n")
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.candidates)
    }
}

/// Calls `function` with the keywords of the candidate that suits its arrays.
#[crate::pyfunction]
fn call_tuned<'py>(
    tuner: &Bound<'py, Tuner>,
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    let mut arrays = Vec::new();
    arrays::collect(arguments, &mut arrays);
    if !keywords.is_empty() {
        let names = tuner.get().candidates.bind(tuner.py()).get_item(0)?.cast_into::<PyDict>()?.keys();
        match names.iter().filter(|name| keywords.contains(name).unwrap_or(false)).count() {
            0 => arrays::collect(keywords, &mut arrays),
            all if all == names.len() => return function.call(arguments, Some(keywords)),
            _ => {
                let name = &tuner.get().name;
                return Err(PyTypeError::new_err(format!(
                    "{name}() takes all of its tuned keywords {names}, or none"
                )));
            }
        }
    }
    let values = arguments.iter().chain(keywords.iter().map(|(_, value)| value));
    let key =
        Key::of(&arrays, values.filter_map(|value| Some(value.cast::<PyBool>().ok()?.is_true())).collect())?;
    let call = Call { tuner, function, arguments, keywords };
    match tuner.get().chosen(&key) {
        Some(index) => call.run(index),
        None => call::without_dynamo(tuner.py(), || call.first(&key, &arrays)),
    }
}
