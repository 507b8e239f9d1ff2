//! What ends a launch early, and where in the source it happened.

use super::code::Routine;

/// What ended a launch early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// A race on shared memory.
    Race,
    /// A read of memory that was never written.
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    pub function: u32,
    pub pc: u32,
}

/// The most source lines that a message lists.
const MAX_TRACE: usize = 6;

/// Names the source lines of a call stack, given innermost first, leaving out those in NVIDIA's headers.
pub(super) fn trace(routines: &[Routine], files: &[String], stack: impl Iterator<Item = Site>) -> String {
    let mut ptx_line = None;
    let mut lines = Vec::new();
    for site in stack {
        let routine = &routines[site.function as usize];
        let source = routine.ops[site.pc as usize].source;
        ptx_line.get_or_insert(source.line);
        let mut next = source.location;
        while let Some(location) = next.and_then(|index| routine.locations.get(index as usize)) {
            if let Some(file) = files.get(location.file as usize).filter(|_| location.line != 0) {
                lines.push((file.as_str(), location.line));
            }
            next = location.inlined_at;
        }
    }
    let Some(&(kernel_file, _)) = lines.last() else {
        return format!("PTX line {} (compile with lineinfo to get the source line)", ptx_line.unwrap_or(0));
    };
    lines.retain(|&(file, _)| file == kernel_file || !is_toolkit_header(file));
    lines.dedup();
    let lines: Vec<_> = lines.iter().take(MAX_TRACE).map(|(file, line)| format!("{file}:{line}")).collect();
    lines.join(", called from ")
}

fn is_toolkit_header(path: &str) -> bool {
    let path = path.to_lowercase().replace('\\', "/");
    let root = path.rsplit_once("/include/").map_or("", |(root, _)| root);
    path.contains("__nv_") || ["cuda", "nvidia", "/targets/"].iter().any(|name| root.contains(name))
}
