//! Functions in the form that the interpreter runs.

use std::sync::Arc;

use cupria_ptx::{
    AtomicOp, BarrierReduction, Boundary, Computation, Engine, Fragment, Location, MbarrierAction, Order,
    Scope, ShuffleMode, Space, Summation, Type, VoteMode,
};

use super::execute::WarpAccess;
use super::registers::{ALL_LANES, Bank, Banks, Reg, RowAllocator};
use super::vector::WarpFunction;

/// A kernel or a device function.
#[derive(Default)]
pub(super) struct Routine {
    pub name: String,
    pub role: Role,
    pub ops: Vec<Op>,
    /// The bytes of predicate, narrow and wide rows that a call needs.
    pub register_bytes: [usize; 3],
    pub frame_size: u32,
    /// The part of the frame that pointers may reach, which leaves out the arguments of its calls.
    pub addressable: u32,
    pub params: Vec<Slot>,
    pub results: Vec<Slot>,
    pub locations: Vec<Location>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Role {
    Kernel,
    Device,
    System(SystemCall),
    #[default]
    Undefined,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SystemCall {
    Printf,
    AssertFail,
    Malloc,
    Free,
    SetConditional,
}

/// An argument or result in a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    pub offset: u32,
    pub size: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Source {
    pub line: u32,
    pub location: Option<u32>,
    /// An index into the program's places, unless the op is a computation.
    pub place: u32,
}

#[derive(Clone)]
pub(super) struct Op {
    pub kind: Kind,
    /// A predicate, or absent.
    pub guard: Reg,
    /// All ones if the guard is negated.
    pub negation: u32,
    pub outputs: [Reg; 4],
    pub inputs: [Reg; 5],
    /// Further operands, for the few ops that have many.
    pub lists: Option<Box<Lists>>,
    pub source: Source,
}

#[derive(Clone)]
pub(super) struct Lists {
    pub outputs: Vec<Reg>,
    pub inputs: Vec<Reg>,
}

impl Op {
    pub fn new(kind: Kind, source: Source) -> Self {
        let absent = Reg::ABSENT;
        Self {
            kind,
            guard: absent,
            negation: 0,
            outputs: [absent; 4],
            inputs: [absent; 5],
            lists: None,
            source,
        }
    }

    pub fn listed_outputs(&self) -> &[Reg] {
        self.lists.as_ref().map_or(&[], |lists| &lists.outputs)
    }

    pub fn listed_inputs(&self) -> &[Reg] {
        self.lists.as_ref().map_or(&[], |lists| &lists.inputs)
    }

    pub fn reads(&self) -> impl Iterator<Item = &Reg> {
        self.inputs.iter().chain([&self.guard]).chain(self.listed_inputs())
    }

    pub fn writes(&self) -> impl Iterator<Item = &Reg> {
        self.outputs.iter().chain(self.listed_outputs())
    }

    /// What it reads, and what it writes.
    pub fn operands_mut(&mut self) -> (impl Iterator<Item = &mut Reg>, impl Iterator<Item = &mut Reg>) {
        let (inputs, outputs) =
            self.lists.as_deref_mut().map(|lists| (&mut lists.inputs, &mut lists.outputs)).unzip();
        let reads = self.inputs.iter_mut().chain([&mut self.guard]).chain(inputs.into_iter().flatten());
        (reads, self.outputs.iter_mut().chain(outputs.into_iter().flatten()))
    }

    /// Whether the next op can run after it.
    pub fn falls_through(&self) -> bool {
        let leaves =
            matches!(self.kind, Kind::Jump(_) | Kind::JumpTable(_) | Kind::Return | Kind::Exit | Kind::Trap);
        !leaves || self.guard.is_present()
    }

    pub fn targets(&self) -> &[u32] {
        match &self.kind {
            Kind::Jump(target) => std::slice::from_ref(target),
            Kind::JumpTable(targets) => targets,
            _ => &[],
        }
    }

    pub fn targets_mut(&mut self) -> &mut [u32] {
        match &mut self.kind {
            Kind::Jump(target) => std::slice::from_mut(target),
            Kind::JumpTable(targets) => targets,
            _ => &mut [],
        }
    }
}

#[derive(Clone)]
#[repr(u8)]
pub(super) enum Kind {
    /// A function of each lane's own values, with the code that computes it for a whole warp.
    Compute(Formula, WarpFunction),
    /// The first input of an access is its base address, and the rest are its values.
    Load(Access, Option<WarpAccess>),
    Store(Access, Option<WarpAccess>),
    Jump(u32),
    Exit,
    Atomic(Access, AtomicOp),
    /// A computation that reads or writes the carry flag.
    Carry(Computation),
    /// The inputs are the destination's base, the source's base and the number of bytes to read.
    Copy(Box<Copy>),
    /// The inputs are the destination's base, the source's, the size, the barrier's base and the blocks to multicast
    /// to. A tensor's base is its map's address, and its coordinates are listed.
    CopyBulk(Box<Bulk>),
    CommitGroup(Engine),
    WaitForGroups(Engine, u32),
    /// The inputs are the base, a count of arrivals or a phase, and a count of bytes.
    Mbarrier(Access, MbarrierAction),
    /// The inputs are the base and, unless each lane gives a row's address, the stride. The fragment is listed.
    LoadMatrix(Box<MatrixAccess>),
    StoreMatrix(Box<MatrixAccess>),
    Transpose,
    /// The inputs are the descriptors of A and B, and whether to add C. The registers of A, B, C and D are listed.
    Multiply(Box<Product>),
    /// The inputs are the texture's handle, three coordinates and the level.
    Sample {
        axes: u8,
        is_indexed: bool,
    },
    /// The inputs are the surface's handle and three coordinates.
    SurfaceAddress(SurfaceAccess),
    /// The local address of an offset into the frame.
    FrameAddress(i64),
    IsSpace {
        space: Space,
        is_cluster: bool,
    },
    /// The inputs are a shared address and a rank.
    MapToRank,
    RankOf,
    Time {
        is_global: bool,
        shift: u32,
    },
    Fence(Scope),
    /// The inputs are the barrier's number, its count of threads and the predicate to reduce.
    Barrier(Arrival),
    ClusterArrive,
    ClusterWait,
    /// The inputs are the member mask, the value, and a shuffle's lane and bounds.
    Collective(Collective),
    ActiveMask,
    JumpTable(Box<[u32]>),
    /// An indirect call's input is the function's address.
    Call(Box<Call>),
    Return,
    Trap,
    Sleep,
    Alloca {
        align: u32,
    },
    StackSave,
    StackRestore,
    Unsupported(Box<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Formula {
    Computation(Computation),
    Move,
    /// Joins the inputs, each of this many bits.
    Pack(u32),
    Unpack(u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Access {
    /// The address is `array + (base << shift) + offset`, and `is_signed` says how a narrow base widens.
    pub array: Reg,
    pub shift: u8,
    pub is_signed: bool,
    pub offset: i64,
    pub space: Space,
    pub order: Order,
    pub ty: Type,
    /// The values in a vector.
    pub count: u8,
    /// Whether the address is cut to 32 bits.
    pub is_short: bool,
    /// Whether it names a variable in the frame, so that `offset` counts from the frame's start.
    pub in_frame: bool,
    /// Whether it is a volatile load whose value decides nothing, and so is not that of a flag.
    pub is_data: bool,
    /// Whether it may stand for the ends of several paths, which the compiler has merged.
    pub may_be_merged: bool,
    /// Whether its address was made from that of a local variable.
    pub is_to_local: bool,
    /// For a load, a predicate that is fixed for each thread, and without which the value goes unused.
    pub is_used_if: Reg,
}

impl Access {
    /// A byte at the generic address in its base.
    pub const GENERIC: Self = Self {
        array: Reg::ABSENT,
        shift: 0,
        is_signed: false,
        offset: 0,
        space: Space::Generic,
        order: Order::Weak,
        ty: Type::B8,
        count: 1,
        is_short: false,
        in_frame: false,
        is_data: false,
        may_be_merged: false,
        is_to_local: false,
        is_used_if: Reg::ABSENT,
    };

    #[inline(always)]
    pub fn size(&self) -> u64 {
        u64::from(self.ty.bytes()) * u64::from(self.count)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SurfaceAccess {
    pub size: u32,
    pub is_write: bool,
    pub boundary: Boundary,
}

#[derive(Clone, Debug)]
pub(super) struct Copy {
    pub to: Access,
    pub from: Access,
    pub size: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Bulk {
    /// `None` stands for a tensor.
    pub to: Option<Access>,
    pub from: Option<Access>,
    pub reduction: Option<(AtomicOp, Option<Type>)>,
    pub barrier: Option<Access>,
}

/// A fragment, with the place in its matrix of each element of each lane of each register.
#[derive(Clone, Debug)]
pub(super) struct Mapping {
    pub fragment: Fragment,
    pub positions: Arc<[u16]>,
}

#[derive(Clone, Debug)]
pub(super) struct MatrixAccess {
    pub access: Access,
    pub mapping: Mapping,
    pub is_transposed: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Product {
    /// Those of A, B, C and D.
    pub mappings: [Mapping; 4],
    pub summation: Summation,
    pub is_negated: bool,
    /// For each factor that is in shared memory.
    pub is_transposed: [bool; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    /// With `is_aligned`, all the threads must wait at this very op.
    Wait {
        is_aligned: bool,
    },
    Pass,
    Reduce(BarrierReduction),
    /// Waits for the other three warps of a warpgroup, at a barrier of their own.
    Warpgroup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Collective {
    Sync,
    Elect,
    Vote(VoteMode),
    Shuffle(ShuffleMode),
    Match { all: bool, ty: Type },
    Reduce(AtomicOp, Type),
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub direct: Option<u32>,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

/// The narrow rows that every launch's bank starts with. The kernel's parameters follow.
pub(super) mod launch_rows {
    pub const BLOCK_SIZE: usize = 0;
    pub const GRID_SIZE: usize = 3;
    pub const WORKSPACE_HIGH: usize = 6;
    pub const WORKSPACE_LOW: usize = 7;
    pub const DYNAMIC_SHARED: usize = 8;
    pub const TOTAL_SHARED: usize = 9;
    pub const GRID_ID: usize = 10;
    pub const CLUSTER_SIZE: usize = 11;
    pub const CLUSTER_COUNT: usize = 14;
    pub const BLOCKS_IN_CLUSTER: usize = 17;
    pub const IS_EXPLICIT_CLUSTER: usize = 18;
    pub const COUNT: usize = 19;
}

/// The narrow rows that every block's bank starts with.
pub(super) mod block_rows {
    pub const INDEX: usize = 0;
    pub const MULTIPROCESSOR: usize = 3;
    pub const CLUSTER_INDEX: usize = 4;
    pub const INDEX_IN_CLUSTER: usize = 7;
    pub const RANK: usize = 10;
    pub const COUNT: usize = 11;
}

/// A warp's bank holds its threads' indices on three axes, then its own.
pub(super) const WARP_INDEX_ROW: Reg = Reg::narrow(Bank::Warp, 3);
pub(super) const WARP_ROWS: usize = 4;

/// The computations that fill the rest of a launch's, block's or warp's bank.
#[derive(Clone)]
pub(super) struct Prologue {
    pub rows: RowAllocator,
    pub ops: Vec<Op>,
}

impl Prologue {
    #[inline]
    pub fn run(&self, banks: &Banks) {
        for op in &self.ops {
            if let Kind::Compute(_, run) = op.kind {
                // SAFETY: the decoder chose the function for the classes of the op's rows.
                unsafe { run(banks, op, ALL_LANES) };
            }
        }
    }
}

/// A kernel parameter that is read through a row of the launch's bank.
#[derive(Clone, Copy, Debug)]
pub(super) struct ParamRow {
    pub row: Reg,
    pub offset: usize,
    pub ty: Type,
}
