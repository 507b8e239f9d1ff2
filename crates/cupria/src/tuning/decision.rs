//! What tuning has found, and its stored form.
//!
//! That is an entry of the cache on disk, whose code is text: the line `cupria tuning 1` with the format's number, a line
//! of the kernels' digests in hexadecimal, and a line for each candidate with `timed` and milliseconds or `failed` and why.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use super::Journal;
use crate::compile::{ProgramCache, default_cache};
use crate::{Device, Result};

const HEADING: &str = "cupria tuning 1";

/// How one candidate has done.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Its median time in milliseconds.
    Timed(f64),
    /// Why it could not be compiled or launched.
    Failed(String),
    /// Its results differ from those of the first candidate that worked.
    Disagrees {
        /// That candidate's index.
        with: usize,
        /// Which array differs, and how.
        difference: String,
    },
}

/// How each candidate has done on one device and one set of shapes.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub(super) outcomes: Vec<Outcome>,
    pub(super) kernels: BTreeSet<u64>,
}

fn key(device: Device, subject: &str) -> Result<[u8; 32]> {
    let name = device.name()?;
    let multiprocessors = device.properties().multiprocessor_count()?;
    Ok(Sha256::digest(format!("{HEADING}\n{name}\n{multiprocessors}\n{subject}")).into())
}

impl Decision {
    /// The candidates' outcomes, in their order.
    pub fn outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }

    /// The index and the time of the fastest candidate, if any has worked.
    pub fn winner(&self) -> Option<(usize, f64)> {
        let times = self.outcomes.iter().enumerate().filter_map(|(index, outcome)| match outcome {
            Outcome::Timed(milliseconds) => Some((index, *milliseconds)),
            _ => None,
        });
        times.min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Whether all kernels of a run are among those that were tuned.
    pub fn covers(&self, run: &Journal) -> bool {
        run.kernels().is_subset(&self.kernels)
    }

    /// Whether a run has launched kernels, and the candidates none, as happens when it has used up an iterator.
    pub fn misses(&self, run: &Journal) -> bool {
        self.kernels.is_empty() && !self.covers(run)
    }

    /// Whether this is the code of a cache entry that holds a decision.
    pub fn is_stored_as(code: &[u8]) -> bool {
        code.starts_with(HEADING.as_bytes())
    }

    /// The stored decision among `count` candidates. `subject` must tell the function, its candidates and the shapes.
    pub fn load(device: Device, subject: &str, count: usize) -> Result<Option<Self>> {
        let key = key(device, subject)?;
        let entry = default_cache().ok().and_then(|cache| cache.get(&key));
        let decision = entry.and_then(|entry| Self::parse(str::from_utf8(entry.code()).ok()?));
        Ok(decision.filter(|decision| decision.outcomes.len() == count))
    }

    /// Keeps it for later processes, unless candidates have disagreed: those must warn of that too.
    pub fn store(&self, device: Device, subject: &str) -> Result<()> {
        if let (Some(text), Ok(cache)) = (self.to_text(), default_cache()) {
            cache
                .insert(&key(device, subject)?, text.into_bytes().into())
                .unwrap_or_else(|error| cache.report(&error));
        }
        Ok(())
    }

    fn to_text(&self) -> Option<String> {
        let kernels = Vec::from_iter(self.kernels.iter().map(|digest| format!("{digest:x}"))).join(" ");
        let line = |outcome: &Outcome| match outcome {
            Outcome::Timed(milliseconds) => Some(format!("timed {milliseconds}\n")),
            Outcome::Failed(why) => Some(format!("failed {}\n", why.replace(['\r', '\n'], " "))),
            Outcome::Disagrees { .. } => None,
        };
        Some(format!("{HEADING}\n{kernels}\n{}", self.outcomes.iter().map(line).collect::<Option<String>>()?))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.strip_prefix(HEADING)?.strip_prefix('\n')?.lines();
        let kernels = lines.next()?.split_whitespace().map(|digest| u64::from_str_radix(digest, 16).ok());
        let outcome = |line: &str| match line.split_once(' ')? {
            ("timed", milliseconds) => milliseconds.parse().ok().map(Outcome::Timed),
            ("failed", why) => Some(Outcome::Failed(why.to_owned())),
            _ => None,
        };
        Some(Self {
            kernels: kernels.collect::<Option<_>>()?,
            outcomes: lines.map(outcome).collect::<Option<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens() {
        let text = "cupria tuning 1\n1f a0\ntimed 0.5\nfailed too many threads\ntimed 0.25\n";
        let decision = Decision::parse(text).unwrap();
        assert_eq!((decision.winner(), decision.to_text().as_deref()), (Some((2, 0.25)), Some(text)));
        assert_eq!(Decision::parse(&text.replace("tuning 1", "tuning 12")), None);
    }
}
