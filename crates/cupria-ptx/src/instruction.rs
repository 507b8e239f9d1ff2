//! Instructions, reduced to the few shapes that an interpreter needs.
//!
//! An operand is a register or a constant and nothing else. Where PTX allows more (`!p`, `%tid.x`, a
//! variable's name, a vector, `_`), the decoder adds registers and instructions of its own.

// A variant's comment describes its fields together.
#![allow(missing_docs)]

use crate::{BulkCopy, Computation, MatrixAccess, Product, Slot, Symbol, Type};

/// An index into [`Function::registers`](crate::Function::registers).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u32);

/// A value that an instruction reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Register(Register),
    /// The bits of a constant, in the format that the instruction reads. A predicate is 0 or 1.
    Immediate(u64),
}

/// One step of a function.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub operation: Operation,
    pub guard: Option<Guard>,
    /// The line in the PTX text.
    pub line: u32,
    /// An index into [`Function::locations`](crate::Function::locations).
    pub location: Option<u32>,
}

/// `@p` or `@!p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub predicate: Register,
    pub negated: bool,
}

/// A state space. Parameters of device functions and of calls lie in the frame, so they are `Local`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Generic,
    Global,
    Const,
    Shared,
    Local,
    /// The kernel's parameters.
    Param,
}

/// `[base + offset]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub base: Base,
    pub offset: i64,
}

/// What an address is counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// A 64-bit register.
    Register(Register),
    /// A narrower register: the sum is cut to 32 bits.
    Register32(Register),
    /// A symbol that lies in the instruction's own space, which is never `Generic` here.
    Symbol(Symbol),
    Zero,
}

/// The threads for which an access or a fence holds. `.sys` counts as `.gpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Block,
    Cluster,
    Device,
}

/// How an access is ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// A plain access; `.nc` and `ldu` too.
    Weak,
    Volatile,
    Relaxed(Scope),
    Acquire(Scope),
    Release(Scope),
    AcquireRelease(Scope),
}

impl Order {
    /// `None` for a plain access.
    pub const fn scope(self) -> Option<Scope> {
        match self {
            Self::Weak => None,
            Self::Volatile => Some(Scope::Device),
            Self::Relaxed(scope)
            | Self::Acquire(scope)
            | Self::Release(scope)
            | Self::AcquireRelease(scope) => Some(scope),
        }
    }
}

/// What does a thread's asynchronous work. Each is waited for by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// `cp.async`.
    Copy,
    /// Bulk copies that an `mbarrier` counts.
    BulkLoad,
    /// Bulk copies in groups.
    BulkStore,
    Wgmma,
}

/// What an instruction does. `to` is written and all else is read, before any write.
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    /// A function of one thread's values. Inputs are in PTX's order, and those not used are 0.
    Compute {
        op: Computation,
        outputs: [Option<Register>; 2],
        inputs: [Operand; 5],
    },
    Move {
        ty: Type,
        to: Register,
        from: Operand,
    },
    /// Joins 2 or 4 values of type `part`, the first lowest.
    Pack {
        part: Type,
        to: Register,
        from: Vec<Operand>,
    },
    /// Splits a value into 2 or 4 of type `part`, the lowest first.
    Unpack {
        part: Type,
        to: Vec<Register>,
        from: Operand,
    },
    ReadSpecial {
        to: Register,
        special: Special,
    },
    /// A symbol's address in its own space, plus `offset`.
    AddressOf {
        to: Register,
        symbol: Symbol,
        offset: i64,
    },

    /// Loads 1, 2, 4 or 8 values, aligned as a whole. Signed types are sign-extended.
    Load {
        space: Space,
        order: Order,
        ty: Type,
        to: Vec<Register>,
        address: Address,
    },
    /// Stores 1, 2, 4 or 8 values, aligned as a whole.
    Store {
        space: Space,
        order: Order,
        ty: Type,
        address: Address,
        from: Vec<Operand>,
    },
    /// `atom`, or `red` when `to` is `None`. The second input is for `cas` alone.
    Atomic {
        op: AtomicOp,
        space: Space,
        order: Order,
        ty: Type,
        to: Option<Register>,
        address: Address,
        inputs: [Operand; 2],
    },
    /// `cvta.space`. `ty` is `U32` or `U64`.
    ToGeneric {
        space: Space,
        ty: Type,
        to: Register,
        from: Operand,
    },
    /// `cvta.to.space`. `ty` is `U32` or `U64`.
    FromGeneric {
        space: Space,
        ty: Type,
        to: Register,
        from: Operand,
    },
    /// `mapa`: the address of the same shared variable in another block of the cluster.
    MapToRank {
        to: Register,
        address: Operand,
        rank: Operand,
    },
    /// `getctarank`.
    RankOf {
        to: Register,
        address: Operand,
    },
    /// `isspacep`. With `is_cluster`, the shared memory of the cluster's other blocks counts too.
    IsSpace {
        space: Space,
        is_cluster: bool,
        to: Register,
        address: Operand,
    },
    /// `cp.async`: fills `size` bytes of shared memory with `source_size` (32 bits) from global, then zeros.
    CopyAsync {
        destination: Address,
        source: Address,
        size: u32,
        source_size: Operand,
    },
    CopyBulk(Box<BulkCopy>),
    /// `commit_group`.
    CommitGroup(Engine),
    /// Waits until at most `pending` committed groups are left. `wait_all` is a commit and a wait for 0.
    WaitForGroups {
        engine: Engine,
        pending: u32,
    },
    /// The inputs are a count of arrivals, or the phase to test, and a count of bytes.
    Mbarrier {
        action: MbarrierAction,
        to: Option<Register>,
        space: Space,
        address: Address,
        inputs: [Operand; 2],
    },
    /// Registers past the fragment's own repeat them.
    LoadMatrix {
        access: MatrixAccess,
        to: Vec<Register>,
    },
    StoreMatrix {
        access: MatrixAccess,
        from: Vec<Operand>,
    },
    /// `movmatrix`.
    Transpose {
        to: Register,
        from: Operand,
    },
    Multiply(Box<Product>),
    /// `tex`: four channels of 32 bits, at 1 to 3 coordinates, which are floats unless it `is_indexed`.
    Sample {
        to: Vec<Register>,
        texture: Operand,
        coordinates: Vec<Operand>,
        is_indexed: bool,
        level: Option<Operand>,
    },
    /// The global address of `size` bytes of a surface, for the load or store that makes it a `suld` or a
    /// `sust`. The first of the 1 to 3 coordinates counts bytes.
    SurfaceAddress {
        to: Register,
        surface: Operand,
        coordinates: Vec<Operand>,
        size: u32,
        is_write: bool,
        boundary: Boundary,
    },
    /// `fence` and `membar`.
    Fence(Scope),
    /// An instruction with no effect on results, such as `prefetch`.
    Hint,

    /// `bar` and `barrier`. `threads` is the whole block if absent. All must reach the same one if it `is_aligned`.
    Barrier {
        kind: BarrierKind,
        id: Operand,
        threads: Option<Operand>,
        is_aligned: bool,
    },
    /// `barrier.cluster.arrive`.
    ClusterArrive,
    /// `barrier.cluster.wait`.
    ClusterWait,
    /// `elect`: `to` gets the leader's lane.
    Elect {
        to: Register,
        is_leader: Option<Register>,
        mask: Operand,
    },
    /// `bar.warp.sync`.
    SyncWarp {
        mask: Operand,
    },
    /// With no mask, this is the old form that takes the active threads.
    Vote {
        mode: VoteMode,
        to: Register,
        predicate: Operand,
        mask: Option<Operand>,
    },
    /// `shfl`: `lane` and `bounds` are PTX's `b` and `c`, and `in_range` its `p`.
    Shuffle {
        mode: ShuffleMode,
        to: Register,
        in_range: Option<Register>,
        value: Operand,
        lane: Operand,
        bounds: Operand,
        mask: Option<Operand>,
    },
    /// `match.any`, or `match.all` with its optional predicate `agreed`.
    Match {
        all: bool,
        ty: Type,
        to: Register,
        agreed: Option<Register>,
        value: Operand,
        mask: Operand,
    },
    /// `redux`: `op` is `Add`, `Min`, `Max`, `And`, `Or` or `Xor`, and `ty` is 32 bits wide.
    Reduce {
        op: AtomicOp,
        ty: Type,
        to: Register,
        value: Operand,
        mask: Operand,
    },
    ActiveMask {
        to: Register,
    },

    /// Goes to an index into the function's instructions.
    Branch {
        target: u32,
    },
    /// `brx.idx`, with a 32-bit index.
    BranchIndexed {
        index: Operand,
        targets: Vec<u32>,
    },
    /// The caller's slots. For a direct call to a defined function, their numbers match the callee's.
    Call {
        callee: Callee,
        arguments: Vec<Slot>,
        results: Vec<Slot>,
    },
    /// In a kernel, the same as `Exit`.
    Return,
    Exit,
    /// `trap` and `brkpt`.
    Trap,
    /// `nanosleep`, for a 32-bit time.
    Sleep {
        nanoseconds: Operand,
    },
    /// Gives a `Local` address that lasts until the function returns. `ty` is that of `size`.
    Alloca {
        ty: Type,
        to: Register,
        size: Operand,
        align: u32,
    },
    StackSave {
        to: Register,
    },
    StackRestore {
        from: Operand,
    },

    /// Valid PTX that is not decoded, under its full name: `tld4.r.2d.v4.f32.f32`.
    Unsupported {
        name: String,
    },
}

/// What an access outside a surface does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    Trap,
    /// It goes to the nearest element.
    Clamp,
    /// A read gives zeros, and a write is dropped.
    Zero,
}

/// What a call calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// An index into [`Module::functions`](crate::Module::functions).
    Direct(u32),
    /// A register that holds a function's address.
    Indirect(Register),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    Exchange,
    CompareAndSwap,
}

/// The width of an `mbarrier`'s counts of arrivals. PTX leaves its word opaque. Here it holds, from the lowest
/// bit, the phase, the pending count, the expected count and the pending bytes.
pub const MBARRIER_COUNT_BITS: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MbarrierAction {
    Init,
    /// Expects the bytes, and then arrives. With `drops`, later phases expect fewer arrivals.
    Arrive {
        drops: bool,
    },
    /// Arrives once the thread's `cp.async` copies are done.
    ArriveAfterCopies,
    /// Counts bytes as written.
    Complete,
    /// Whether the phase has completed.
    Test,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarrierKind {
    Sync,
    /// Counts as arrived, and does not wait.
    Arrive,
    /// Waits, and combines every thread's predicate.
    Reduce {
        op: BarrierReduction,
        to: Register,
        predicate: Operand,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarrierReduction {
    Count,
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VoteMode {
    All,
    Any,
    Uniform,
    Ballot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

/// A special register. An axis is 0, 1 or 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    /// `%tid`.
    ThreadIndex(u8),
    /// `%ntid`.
    BlockSize(u8),
    /// `%ctaid`.
    BlockIndex(u8),
    /// `%nctaid`.
    GridSize(u8),
    /// `%clusterid`.
    ClusterIndex(u8),
    /// `%nclusterid`.
    ClusterCount(u8),
    /// `%cluster_ctaid`.
    IndexInCluster(u8),
    /// `%cluster_nctaid`.
    ClusterSize(u8),
    /// `%cluster_ctarank`.
    RankInCluster,
    /// `%cluster_nctarank`.
    BlocksInCluster,
    IsExplicitCluster,
    LaneId,
    WarpId,
    /// `%nwarpid`.
    WarpCount,
    SmId,
    /// `%nsmid`.
    SmCount,
    GridId,
    LaneMaskEq,
    LaneMaskLe,
    LaneMaskLt,
    LaneMaskGe,
    LaneMaskGt,
    /// `%clock64`, whose low half is `%clock`.
    Clock,
    /// `%clock_hi`.
    ClockHigh,
    /// `%globaltimer` in nanoseconds, whose low half is `%globaltimer_lo`.
    GlobalTimer,
    /// `%globaltimer_hi`.
    GlobalTimerHigh,
    /// `%envreg0` to `%envreg31`. A cooperative grid's workspace has its high half in 1 and its low in 2.
    Environment(u8),
    /// `%dynamic_smem_size`.
    DynamicSharedSize,
    /// `%total_smem_size`.
    TotalSharedSize,
    /// `%reserved_smem_offset_0` and `_1`, where cooperative groups keep their scratch space from sm_80 on.
    ReservedSharedOffset(u8),
    /// `%reserved_smem_offset_begin`.
    ReservedSharedBegin,
    /// `%reserved_smem_offset_end` and `_cap`.
    ReservedSharedEnd,
}
