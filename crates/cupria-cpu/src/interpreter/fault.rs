//! What ends a launch early, and where in the source it happened.

use std::iter::successors;

use super::code::Routine;

/// What ended a launch early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FaultKind {
    /// An access outside any allocation.
    IllegalAddress,
    /// An access that is not aligned to its size.
    MisalignedAddress,
    /// A barrier that can never complete.
    Deadlock,
    /// A failed `assert`.
    Assert,
    /// A `trap` instruction.
    Trap,
    /// Calls nested past the limit.
    StackOverflow,
    /// A call or jump to something that is not code.
    InvalidPc,
    /// An instruction that is unsupported, or whose operands are not allowed.
    IllegalInstruction,
    /// A launch that needs more memory than the interpreter may use.
    OutOfResources,
    /// Two accesses that nothing orders.
    Race,
    /// A barrier that not all of a block's threads reach.
    Divergence,
    /// The use of a value that was never initialised.
    Uninitialised,
    /// [`Launch::cancel`](super::Launch::cancel) was set.
    Cancelled,
}

/// A launch's failure.
#[derive(Clone, Debug)]
pub struct Fault {
    /// What kind of failure it is.
    pub kind: FaultKind,
    /// What happened, and where.
    pub message: String,
}

/// Boxed, so that success costs one register.
pub(super) type Outcome<T = ()> = Result<T, Box<Fault>>;

impl Fault {
    pub(super) fn new(kind: FaultKind, message: impl Into<String>) -> Box<Self> {
        Box::new(Self { kind, message: message.into() })
    }
}

/// One op of a program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Site {
    pub function: u32,
    pub pc: u32,
}

/// The most source lines that a message lists.
const MAX_TRACE: usize = 6;

/// An op's file and line, and then those that it was inlined at.
pub(super) fn lines_of<'a>(
    routine: &'a Routine,
    files: &'a [String],
    pc: u32,
) -> impl Iterator<Item = (&'a str, u32)> + use<'a> {
    let find = |index: Option<u32>| routine.locations.get(index? as usize);
    successors(find(routine.ops[pc as usize].source.location), move |inner| find(inner.inlined_at))
        .filter(|location| location.line != 0)
        .filter_map(|location| Some((files.get(location.file as usize)?.as_str(), location.line)))
}

/// Names the source lines of a call stack, given innermost first, leaving out those in NVIDIA's headers.
pub(super) fn trace(routines: &[Routine], files: &[String], stack: impl Iterator<Item = Site>) -> String {
    let stack: Vec<Site> = stack.collect();
    let lines_at = |site: &Site| lines_of(&routines[site.function as usize], files, site.pc);
    let is_users = |&(file, _): &(&str, u32)| !is_toolkit_header(file);
    let name = |(file, line): (&str, u32)| format!("{file}:{line}");

    let mut own: Vec<_> = stack.iter().flat_map(lines_at).filter(is_users).collect();
    own.dedup();
    if !own.is_empty() {
        return own.into_iter().take(MAX_TRACE).map(name).collect::<Vec<_>>().join(", called from ");
    }
    let Some((header, kernel)) = stack.iter().flat_map(lines_at).next().zip(stack.last()) else {
        let line = stack
            .first()
            .map_or(0, |site| routines[site.function as usize].ops[site.pc as usize].source.line);
        return format!("PTX line {line} (compile with lineinfo to get the source line)");
    };
    // A debug build does not say where code was inlined, so the user's last line before it must do.
    match (0..kernel.pc).rev().find_map(|pc| lines_at(&Site { pc, ..*kernel }).find(is_users)) {
        Some(earlier) => format!("{}, after {}", name(header), name(earlier)),
        None => name(header),
    }
}

/// Whether it is built into NVRTC, or lies where a toolkit, a wheel or a conda package puts headers.
pub(super) fn is_toolkit_header(path: &str) -> bool {
    let root = path.rsplit_once("/include/").map_or("", |(root, _)| root);
    let unversioned = root.trim_end_matches(|letter: char| letter.is_ascii_digit() || "-.".contains(letter));
    let places = ["-packages/nvidia/", "-packages/cuda/", "/targets/"];
    path.contains("__nv_")
        || unversioned.ends_with("/cuda")
        || places.iter().any(|place| root.contains(place))
}
