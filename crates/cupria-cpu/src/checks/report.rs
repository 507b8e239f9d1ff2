//! What becomes of a finding: a warning, an error, or nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

/// Who made an access.
#[derive(Clone, Debug)]
pub struct Accessor {
    /// A kernel's demangled name, or that of an operation.
    pub name: String,
    /// Its source lines.
    pub source: String,
    /// Tells apart most pieces of code that have one name and one source, as generated kernels do.
    pub edition: usize,
    /// All that is known of it.
    pub text: String,
}

impl Accessor {
    /// Whether `pattern` is its name, with or without namespaces and template arguments, one of its lines, or `*`.
    fn matches(&self, pattern: &str) -> bool {
        let untemplated = self.name.split('<').next().unwrap_or_default();
        let start = untemplated.rfind("::").map_or(0, |last| last + 2);
        let is_line = |(start, _): (usize, &str)| {
            let before = self.source[..start].chars().next_back();
            let after = self.source[start + pattern.len()..].chars().next();
            matches!((before, after), (None | Some('/' | '\\' | ' '), None | Some(',' | ':')))
        };
        ["*", &self.name, untemplated, &self.name[start..], &untemplated[start..]].contains(&pattern)
            || pattern.contains(':') && self.source.match_indices(pattern).any(is_line)
    }
}

/// A mistake after which the program can go on.
pub struct Finding {
    pub subject: &'static str,
    pub parties: Vec<Accessor>,
    pub message: String,
}

impl Finding {
    /// Thrust's `remove_if`, `unique` and the like compact in place. A block overwrites what an earlier one has read,
    /// and only a relaxed flag orders the two. That holds on NVIDIA's GPUs, and no user can change it.
    fn is_within_cubs_compaction(&self) -> bool {
        let is_compaction = |party: &Accessor| {
            party.name.starts_with("cub::")
                && ["DeviceSelectSweepKernel", "DeviceUniqueByKeySweepKernel"]
                    .iter()
                    .any(|name| party.matches(name))
        };
        self.subject == "race" && self.parties.iter().all(is_compaction)
    }
}

/// Decides what becomes of findings. Its clones share their warnings.
#[derive(Clone, Default)]
pub struct Reporter {
    /// Whether findings are errors.
    pub is_strict: bool,
    /// The kernels, and lines such as `scan.cu:12`, whose findings are dropped.
    pub allowed: Vec<String>,
    log: Arc<Mutex<Log>>,
}

type Place = (String, String, usize);

#[derive(Default)]
struct Log {
    /// The subject and the places of each warning so far.
    known: BTreeSet<(&'static str, BTreeSet<Place>)>,
    warnings: Vec<String>,
}

impl Reporter {
    /// The warnings since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().warnings)
    }

    /// Fails with the message if the finding is an error.
    pub(crate) fn report(&self, finding: Finding) -> Result<(), String> {
        let is_allowed = |pattern: &String| finding.parties.iter().any(|party| party.matches(pattern));
        if self.allowed.iter().any(is_allowed) || finding.is_within_cubs_compaction() {
            return Ok(());
        }
        if self.is_strict {
            return Err(finding.message);
        }
        let places =
            finding.parties.into_iter().map(|party| (party.name, party.source, party.edition)).collect();
        let mut log = self.log.lock();
        if log.known.insert((finding.subject, places)) {
            log.warnings.push(cupria_ptx::symbol::demangle_all(&finding.message));
        }
        Ok(())
    }
}
