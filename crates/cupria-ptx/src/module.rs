//! A module's variables and functions, with every name resolved to an index.

use crate::{Instruction, Param, Register, Space, Type};

/// One PTX text, or several that were linked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    /// The PTX version, as major and minor.
    pub version: (u32, u32),
    /// The number in `.target`: 90 for `sm_90a`.
    pub target: u32,
    /// The source files that [`Location::file`] refers to.
    pub files: Vec<String>,
    /// Every global, constant and shared variable, also those declared inside a function.
    pub variables: Vec<Variable>,
    /// Kernels and device functions.
    pub functions: Vec<Function>,
}

/// Who can refer to a variable or function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// This module alone.
    Private,
    /// Any module.
    Visible,
    /// Any module, unless a visible definition has the same name.
    Weak,
    /// As `Weak`, and the largest definition wins.
    Common,
    /// Declared but not defined. After linking, only dynamic shared memory and system calls are.
    External,
}

/// A variable in global, constant or shared memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// Its name, which need not be unique if it is private.
    pub name: String,
    /// Who can refer to it.
    pub linkage: Linkage,
    /// `Global`, `Const` or `Shared`.
    pub space: Space,
    /// Whether it is `__managed__`.
    pub managed: bool,
    /// Its size in bytes; 0 for an external array with no length.
    pub size: u64,
    /// Its alignment in bytes, a power of two.
    pub align: u32,
    /// Its first bytes. The rest are zero.
    pub initial: Vec<u8>,
    /// The addresses to write over `initial`, each within `size`.
    pub relocations: Vec<Relocation>,
    /// The PTX line that declares it.
    pub line: u32,
}

impl Variable {
    /// Whether it names the shared memory whose size a launch gives.
    pub fn is_dynamic_shared(&self) -> bool {
        self.space == Space::Shared && self.linkage == Linkage::External && self.size == 0
    }
}

/// Part of an address in an initialiser: the low `size` bytes of `(address + addend) >> shift`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    /// Where in the variable the bytes go.
    pub offset: u64,
    /// How many bytes to write, from 1 to 8.
    pub size: u8,
    /// A multiple of 8 below 64.
    pub shift: u8,
    /// A variable or a function.
    pub symbol: Symbol,
    /// Whether the generic address is meant, rather than that in the variable's own space.
    pub generic: bool,
    /// What to add to the address.
    pub addend: i64,
}

/// Something whose address is known only once the module is loaded or the function called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// An index into [`Module::variables`]. The address is in the variable's own space.
    Variable(u32),
    /// An index into [`Module::functions`].
    Function(u32),
    /// An offset into the current call's frame. The address is in [`Space::Local`].
    Frame(u32),
    /// An offset into the kernel's parameters. The address is in [`Space::Param`].
    KernelParam(u32),
}

/// A kernel or a device function.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// Its name, which need not be unique if it is private.
    pub name: String,
    /// Who can refer to it. An external function has no instructions.
    pub linkage: Linkage,
    /// What only a kernel has.
    pub kernel: Option<Kernel>,
    /// Where a device function finds its arguments.
    pub params: Vec<Slot>,
    /// Where a device function leaves its results.
    pub results: Vec<Slot>,
    /// The type of each [`Register`]. None is wider than 64 bits: vectors and `.b128` take several.
    pub registers: Vec<Type>,
    /// The bytes of local memory that each call needs, for `.local` and `.param` variables.
    pub frame_size: u32,
    /// The frame's alignment, a power of two.
    pub frame_align: u32,
    /// The body. Its last instruction is an unguarded return, so that nothing runs off the end.
    pub instructions: Vec<Instruction>,
    /// The places that [`Instruction::location`] refers to.
    pub locations: Vec<Location>,
    /// The PTX line that declares it.
    pub line: u32,
}

/// A kernel's parameters and launch bounds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kernel {
    /// The parameters, in order.
    pub params: Vec<Param>,
    /// `.maxntid`: the product bounds the threads in a block.
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`: the only shape that a block may have.
    pub required_threads: Option<[u32; 3]>,
    /// `.minnctapersm`.
    pub min_blocks: Option<u32>,
    /// `.maxnreg`.
    pub max_registers: Option<u32>,
    /// `.reqnctapercluster`: the only shape that a cluster may have.
    pub required_cluster: Option<[u32; 3]>,
    /// `.explicitcluster`: it must be launched with clusters.
    pub explicit_cluster: bool,
}

/// Where an argument or result lies, in the caller or in the callee. A call copies slot to slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// In a register.
    Register(Register),
    /// In the frame.
    Frame {
        /// From the frame's start.
        offset: u32,
        /// In bytes.
        size: u32,
    },
}

/// A place in the source that the PTX was compiled from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// An index into [`Module::files`].
    pub file: u32,
    /// Counted from 1; 0 where the compiler gave none.
    pub line: u32,
    /// Counted from 1; 0 where the compiler gave none.
    pub column: u32,
    /// The call that this code was inlined at: an earlier index into [`Function::locations`].
    pub inlined_at: Option<u32>,
}
