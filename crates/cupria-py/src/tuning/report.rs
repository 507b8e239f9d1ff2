//! What tuning shows: its progress, its warning and its table.

use std::ffi::CString;

use cupria::tuning::{Decision, Outcome};
use pyo3::prelude::*;

use super::{Choice, Key, Tuner};
use crate::error::{CUDAWarning, type_name};

/// The line of an exception that says the most. A compiler's log starts with other lines.
pub fn reason(py: Python<'_>, error: &PyErr) -> String {
    let text = error.value(py).to_string();
    let line = text.lines().find(|line| line.contains(": error")).or(text.lines().next()).unwrap_or_default();
    let class = type_name(error.value(py));
    format!("{}: {line:.400}", class.rsplit('.').next().unwrap_or_default())
}

/// Writes to `sys.stderr`, if the program has one. A line that `is_passing` is replaced by the next, and is left out
/// where that cannot be done.
pub fn show(py: Python<'_>, title: &str, news: &str, is_passing: bool) {
    let line = format!("cupria: tuning {title}: {news}");
    let write = || {
        let stream = py.import("sys")?.getattr("stderr")?;
        let is_in_notebook = stream.get_type().module()?.to_string().starts_with("ipykernel");
        let is_live = is_in_notebook || stream.call_method0("isatty")?.is_truthy()?;
        let text = match (is_live, is_passing) {
            (true, true) => format!("\r{line}"),
            (true, false) => format!("\r{line}\n"),
            (false, true) => return Ok(()),
            (false, false) => format!("{line}\n"),
        };
        stream.call_method1("write", (text,)).and_then(|_| stream.call_method0("flush")).map(drop)
    };
    _ = write();
}

pub fn warn(py: Python<'_>, message: &str) -> PyResult<()> {
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    // The frame above is the decorator's.
    PyErr::warn(py, &py.get_type::<CUDAWarning>(), &message, 2)
}

impl Tuner {
    pub(super) fn title(&self, key: &Key) -> String {
        format!("{}({})", self.name, key.shapes())
    }

    pub(super) fn disagreement(&self, key: &Key, decision: &Decision) -> Option<String> {
        let mut dissenters =
            self.labels.iter().zip(decision.outcomes()).filter_map(|(label, outcome)| match outcome {
                Outcome::Disagrees { with, difference } => Some((label, &self.labels[*with], difference)),
                _ => None,
            });
        let (label, first, difference) = dissenters.next()?;
        Some(format!(
            "the candidates of {} disagree: with {label}, {difference}, compared with {first}. Those that disagree with \
             {first} are not used ({} of {})",
            self.title(key),
            1 + dissenters.count(),
            self.labels.len()
        ))
    }

    pub(super) fn table_of(&self, key: &Key, choice: &Choice) -> String {
        let title = format!("{} on device {}", self.title(key), key.device.ordinal());
        let Some(decision) = &choice.decision else {
            return format!("{title}\n  {}  not timed; the first that worked", self.labels[choice.index]);
        };
        let time = |outcome: &Outcome| if let Outcome::Timed(time) = outcome { *time } else { f64::INFINITY };
        let mut rows = Vec::from_iter(self.labels.iter().zip(decision.outcomes()));
        rows.sort_by(|a, b| time(a.1).total_cmp(&time(b.1)));
        let width = self.labels.iter().map(|label| label.chars().count()).max().unwrap_or(0).min(200);
        let row = |(label, outcome): (&String, &Outcome)| match outcome {
            Outcome::Timed(time) => format!("\n  {label:width$}  {time:9.4} ms"),
            Outcome::Failed(why) => format!("\n  {label:width$}  failed: {why}"),
            Outcome::Disagrees { difference, .. } => format!("\n  {label:width$}  disagrees: {difference}"),
        };
        title + &String::from_iter(rows.into_iter().map(row))
    }
}
