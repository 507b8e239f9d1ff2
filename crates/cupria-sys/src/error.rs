//! Why a call failed.

use std::fmt;

use crate::table::{Function, Status};

/// A failed call of a library whose status type is `S`. It is small and `Copy`, so that success costs nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error<S> {
    index: u16,
    kind: ErrorKind<S>,
}

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind<S> {
    /// The function ran and returned this status.
    Status(S),
    /// The library could not be loaded. The next call tries again.
    NoLibrary,
    /// The library lacks the function, mostly because it is too old.
    MissingFunction,
    /// The process was forked after the driver was initialised.
    Forked,
}

impl<S: Status> Error<S> {
    #[inline]
    pub(crate) fn new(index: u16, kind: ErrorKind<S>) -> Self {
        Self { index, kind }
    }

    /// The name of the function that was called.
    pub fn function(&self) -> &'static str {
        self.description().name
    }

    /// The status that the function returned, or `None` if it never ran.
    #[inline]
    pub fn status(&self) -> Option<S> {
        match self.kind {
            ErrorKind::Status(status) => Some(status),
            _ => None,
        }
    }

    /// The cause.
    #[inline]
    pub fn kind(&self) -> ErrorKind<S> {
        self.kind
    }

    fn description(&self) -> &'static Function {
        &S::table().functions[usize::from(self.index)]
    }
}

impl<S: Status> fmt::Display for Error<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Function { name, symbol, version, fallback_version, .. } = self.description();
        let table = S::table();
        match self.kind {
            ErrorKind::Status(status) => write!(formatter, "{} from {name}", status.describe()),
            ErrorKind::NoLibrary => formatter.write_str(table.load_failure()),
            ErrorKind::MissingFunction => {
                if let Ok(Some(reason)) =
                    table.resolver.ask(|resolver| Ok(resolver.why_missing(symbol, *version)))
                {
                    return write!(formatter, "{} lacks {name}: {reason}", table.title);
                }
                let needed = fallback_version.unwrap_or(*version);
                if needed <= 12000 {
                    // Every supported release is that new, so the function is undated, or the library is not NVIDIA's.
                    return write!(formatter, "{} lacks {name}", table.title);
                }
                let (major, minor) = (needed / 1000, needed % 1000 / 10);
                write!(formatter, "{} lacks {name}, which needs CUDA {major}.{minor} or newer", table.title)
            }
            ErrorKind::Forked => write!(
                formatter,
                "cannot call {name}: CUDA was initialised before this process was made by fork, and does not \
                 survive it; start child processes with spawn (in Python, multiprocessing.get_context(\"spawn\"))"
            ),
        }
    }
}

impl<S: Status> fmt::Debug for Error<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Error").field("function", &self.function()).field("kind", &self.kind).finish()
    }
}

impl<S: Status> std::error::Error for Error<S> {}
