//! Runs PTX kernels, a warp at a time.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::memory::GlobalMemory;

/// A module-scope `.global` or `.const` variable.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its name in the PTX.
    pub name: String,
    /// Its size in bytes.
    pub size: usize,
    /// The alignment that it needs.
    pub align: usize,
}

/// What the driver reports about a kernel, and checks a launch against.
#[derive(Clone, Debug)]
pub struct KernelInfo {
    /// Its name in the PTX.
    pub name: String,
    /// The offset and size of each parameter.
    pub params: Vec<(usize, usize)>,
    /// Bytes of static shared memory.
    pub static_shared: usize,
    /// Bytes of local memory in its own frame.
    pub local: usize,
    /// Bytes of constant memory in its module.
    pub constant: usize,
    /// An estimate of the registers that a thread uses.
    pub registers: usize,
    /// The limit that `.maxntid` sets on a block.
    pub max_threads: Option<u32>,
    /// The block that `.reqntid` demands.
    pub required_block: Option<[u32; 3]>,
    /// The architecture that it was compiled for: 80 for `sm_80`.
    pub target: u32,
    /// Why it cannot run: the first unsupported instruction or undefined function that it can reach.
    pub unsupported: Option<String>,
}

/// Why a module cannot be loaded.
#[derive(Clone, Debug)]
pub struct LoadError {
    /// The line of the PTX.
    pub line: u32,
    /// What is wrong there.
    pub message: String,
}

impl std::fmt::Display for LoadError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "PTX line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for LoadError {}

/// A module, decoded for running in any context.
pub struct Program {
    variables: Vec<Variable>,
    kernels: Vec<KernelInfo>,
}

impl Program {
    /// Decodes `module`.
    pub fn new<Module>(_module: Module) -> Result<Self, LoadError> {
        Err(LoadError { line: 0, message: "this build cannot run kernels".into() })
    }

    /// The variables that each instance needs memory for.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The kernels, in the order that [`Launch::kernel`] counts them.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }
}

/// A program in one context.
pub struct Instance {
    program: Arc<Program>,
    addresses: Vec<u64>,
}

impl Instance {
    /// Places the program's variables at `addresses`, and writes their initial values.
    ///
    /// # Safety
    ///
    /// Each address is that of a zeroed, writable allocation of its variable's size.
    pub unsafe fn new(program: Arc<Program>, addresses: Vec<u64>) -> Self {
        Self { program, addresses }
    }

    /// The program that this is an instance of.
    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    /// Where each of the program's variables lies.
    pub fn addresses(&self) -> &[u64] {
        &self.addresses
    }
}

/// One launch of a kernel.
pub struct Launch<'a> {
    /// The module that holds the kernel.
    pub instance: &'a Instance,
    /// An index into [`Program::kernels`].
    pub kernel: usize,
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory for each block.
    pub dynamic_shared: usize,
    /// The parameters, laid out as [`KernelInfo::params`] says.
    pub params: &'a [u8],
    /// Whether all blocks must be resident at once.
    pub cooperative: bool,
    /// The global memory that the kernel may use.
    pub memory: &'a dyn GlobalMemory,
    /// Ends the launch once it is set.
    pub cancel: &'a AtomicBool,
    /// Whether to look for shared-memory races and reads of uninitialised memory.
    pub check_races: bool,
    /// The most host threads to use.
    pub threads: usize,
}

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
    /// [`Launch::cancel`] was set.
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

/// Runs a launch to its end, or to its first fault.
pub fn run(_launch: &Launch<'_>) -> Result<(), Fault> {
    Err(Fault { kind: FaultKind::IllegalInstruction, message: "this build cannot run kernels".into() })
}
