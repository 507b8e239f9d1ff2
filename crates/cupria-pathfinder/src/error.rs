use std::path::PathBuf;

use crate::catalog::Platform;

/// Why a library, a set of headers or a program could not be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The catalog has no such name.
    #[error("unknown {kind} {name:?}{} Known names: {}", hint(*.suggestion), .known.join(", "))]
    UnknownName {
        /// What was asked for, such as "library" or "header set".
        kind: &'static str,
        /// The name that was asked for.
        name: String,
        /// The known name that was probably meant.
        suggestion: Option<&'static str>,
        /// All names of this kind.
        known: Vec<&'static str>,
    },
    /// The catalog has the name, but not for this platform.
    #[error("NVIDIA does not ship {name} for {}", .platform.as_str())]
    NotAvailable {
        /// Its name in the catalog.
        name: &'static str,
        /// The platform that lacks it.
        platform: Platform,
    },
    /// It is not installed, or not where it was sought.
    #[error("cannot find {name} ({}). Looked in:\n  {}\n{advice}", .files.join(" or "), .searched.join("\n  "))]
    NotFound {
        /// Its name in the catalog.
        name: &'static str,
        /// The file names that were tried.
        files: &'static [&'static str],
        /// Each place that was tried, in order.
        searched: Vec<String>,
        /// What to install.
        advice: String,
    },
    /// The library's file was found, but the loader refused it.
    #[error("cannot load {}: {reason}", .path.display())]
    Unloadable {
        /// The file.
        path: PathBuf,
        /// The loader's message.
        reason: String,
    },
    /// The library was found, but one that it needs could not be had.
    #[error("{name} needs another library: {cause}")]
    Dependency {
        /// The library that was asked for.
        name: &'static str,
        /// What went wrong with the other.
        cause: Box<Error>,
    },
}

impl Error {
    /// Whether something is not installed, be it what was asked for or a library that this needs.
    pub fn is_missing(&self) -> bool {
        match self {
            Self::NotFound { .. } => true,
            Self::Dependency { cause, .. } => cause.is_missing(),
            _ => false,
        }
    }

    /// The error for a name that is none of the `known` ones, with a guess at what was meant.
    pub fn unknown_name(kind: &'static str, name: &str, known: Vec<&'static str>) -> Self {
        let wanted = stem(name);
        let exact = known.iter().find(|known| stem(known) == wanted);
        let close = || known.iter().find(|known| one_slip_apart(stem(known).as_bytes(), wanted.as_bytes()));
        let suggestion = exact.or_else(close).copied();
        Self::UnknownName { kind, name: name.to_owned(), suggestion, known }
    }
}

fn hint(suggestion: Option<&str>) -> String {
    suggestion.map_or_else(|| ".".to_owned(), |name| format!("; did you mean {name:?}?"))
}

/// Reduces `libNVRTC.so.13` to `nvrtc`.
fn stem(name: &str) -> String {
    let name = name.trim().to_lowercase();
    name.trim_start_matches("lib").chars().take_while(|&letter| letter != '.').collect()
}

/// Whether one letter was added, dropped or changed, or two neighbours were swapped.
fn one_slip_apart(a: &[u8], b: &[u8]) -> bool {
    let prefix = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let (a, b) = (&a[prefix..], &b[prefix..]);
    let suffix = a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count();
    match (&a[..a.len() - suffix], &b[..b.len() - suffix]) {
        ([] | [_], [] | [_]) => true,
        ([a0, a1], [b0, b1]) => (a0, a1) == (b1, b0),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use crate::{Error, load_library};

    #[test]
    fn an_unknown_name_suggests_the_one_that_was_meant() {
        for (name, meant) in [
            ("nvjitlink", Some("nvJitLink")),
            ("libnvrtc.so.13", Some("nvrtc")),
            ("nvtrc", Some("nvrtc")),
            ("cudrt", Some("cudart")),
            ("opengl", None),
            ("", None),
            ("é\0", None),
        ] {
            let Err(Error::UnknownName { suggestion, .. }) = load_library(name) else { panic!("{name}") };
            assert_eq!(suggestion, meant, "{name}");
        }
    }
}
