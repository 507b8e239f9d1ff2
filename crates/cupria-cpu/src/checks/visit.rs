//! One access to a line of memory, by some lanes of a warp or by a copy.

use cupria_ptx::{Engine, Scope};

use super::bytes_from;
use super::progress::TaskId;

/// What an access does, as far as that decides which others may be concurrent with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    /// A volatile read of data: its value decides nothing.
    Peek,
    /// An atomic read, or a volatile one of a flag.
    Poll,
    /// An atomic or volatile write.
    Post,
    Update,
    /// A compare-and-swap, which usually starts from a plain read.
    Swap,
    /// A copy of at most one word, which may be how the host reads or sets a flag.
    FlagRead,
    FlagWrite,
}

impl AccessKind {
    pub const fn bit(self) -> u16 {
        1 << self as u16
    }

    /// Those that it races with at any scope. The relation is symmetric.
    #[inline]
    pub const fn rivals(self) -> u16 {
        use AccessKind::*;
        Write.bit()
            | match self {
                Write => !0,
                Read => Post.bit() | Update.bit() | FlagWrite.bit(),
                Peek => Post.bit(),
                Poll | Swap => 0,
                Post => Read.bit() | Peek.bit(),
                Update => Read.bit() | FlagRead.bit() | FlagWrite.bit(),
                FlagRead => Update.bit() | FlagWrite.bit(),
                FlagWrite => Read.bit() | Update.bit() | FlagRead.bit() | FlagWrite.bit(),
            }
    }

    pub const fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Post | Self::Update | Self::Swap | Self::FlagWrite)
    }

    pub const fn noun(self) -> &'static str {
        match self {
            Self::Read | Self::FlagRead => "read",
            Self::Write | Self::FlagWrite => "write",
            Self::Peek => "volatile read",
            Self::Poll => "atomic or volatile read",
            Self::Post => "atomic or volatile write",
            Self::Update | Self::Swap => "atomic update",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct AccessRecord {
    /// One bit for each byte of the line.
    pub bytes: u128,
    pub task: TaskId,
    pub block: u32,
    pub lanes: u32,
    /// By the clock of the block's cluster.
    pub time: u32,
    /// Which of the program's source lines made it.
    pub place: u32,
    /// Lane `n` touched `size` bytes at `origin + n * step`. With a step of 0, every lane touched all the bytes.
    pub origin: i16,
    pub step: i8,
    pub size: u8,
    pub warp: u8,
    pub access_kind: AccessKind,
    pub scope: Scope,
    /// What made it on the thread's behalf, if it is asynchronous.
    pub engine: Option<Engine>,
}

impl AccessRecord {
    /// By one agent, with no bytes yet.
    #[inline]
    pub fn new(task: TaskId, access_kind: AccessKind) -> Self {
        let (bytes, block, time, place, origin, step, size, warp, engine) = Default::default();
        Self {
            bytes,
            task,
            block,
            lanes: 1,
            time,
            place,
            origin,
            step,
            size,
            warp,
            access_kind,
            scope: Scope::Device,
            engine,
        }
    }

    #[inline]
    pub fn bytes_of(&self, lane: usize) -> u128 {
        match self.step {
            0 => self.bytes,
            step => {
                self.bytes
                    & bytes_from((self.origin + lane as i16 * i16::from(step)) as usize, self.size.into())
            }
        }
    }

    #[inline]
    pub fn is_by_warp_of(&self, other: &Self) -> bool {
        (self.task, self.block, self.warp) == (other.task, other.block, other.warp)
    }

    /// Whether it plainly shares each byte with only the same lane of another access by its warp.
    #[inline]
    pub fn is_lane_for_lane(&self, other: &Self) -> bool {
        match self.step {
            0 => self.lanes == other.lanes && self.lanes.is_power_of_two(),
            _ => (self.origin, self.step) == (other.origin, other.step),
        }
    }

    /// Whether the two differ only in their bytes.
    #[inline]
    pub(super) fn can_absorb(&self, other: &Self) -> bool {
        let key =
            |v: &Self| (v.time, v.place, v.lanes, v.origin, v.step, v.size, v.access_kind, v.scope, v.engine);
        self.is_by_warp_of(other) && key(self) == key(other)
    }

    /// Whether the two must be ordered, if they share a byte.
    #[inline]
    pub fn conflicts_with(&self, other: &Self, are_in_one_cluster: impl FnOnce() -> bool) -> bool {
        self.access_kind.rivals() & other.access_kind.bit() != 0
            || (self.access_kind.writes() || other.access_kind.writes())
                && match self.scope.min(other.scope) {
                    Scope::Device => false,
                    _ if self.task != other.task => true,
                    Scope::Cluster => !are_in_one_cluster(),
                    Scope::Block => self.block != other.block,
                }
    }

    pub fn noun(&self) -> String {
        let asynchronous = if self.engine.is_some() { "asynchronous " } else { "" };
        let scope = match self.scope {
            Scope::Block => " at block scope",
            Scope::Cluster => " at cluster scope",
            Scope::Device => "",
        };
        format!("{asynchronous}{}{scope}", self.access_kind.noun())
    }
}
