//! Which of a warp's registers and local bytes hold values that were never initialised.
//!
//! Correct code reads such memory: it copies a struct's padding, or computes on a tile's unused end and
//! drops the result. So the value is followed, and reported once it decides something or is output.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Range;

use crate::interpreter::registers::{Row, each};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::interpreter) enum Cause {
    /// A read at this address.
    Read(u64),
    /// A shuffle from this lane, which had no part in it.
    Shuffle(u8),
}

/// Where an undefined value came from.
#[derive(Clone, Copy, Debug)]
pub(in crate::interpreter) struct Origin {
    pub place: u32,
    pub cause: Cause,
    /// Whether it lay just after initialised bytes, and has only been moved since.
    pub may_be_padding: bool,
    /// Whether the last thing done to it was to set or clear some of its bits.
    pub is_masked: bool,
    /// Stands in for the unknown part of the value. Sums of integers add these up, so that one which cancels is seen.
    pub unknown: u32,
    /// The bits that are undefined, as far as masks and ballots tell.
    pub bits: u64,
}

impl Origin {
    /// Values with different `identities` have nothing to do with each other.
    pub fn new(place: u32, cause: Cause, identity: impl Hash) -> Self {
        Self { place, cause, may_be_padding: false, is_masked: false, unknown: 0, bits: !0 }
            .with_identity(identity)
    }

    pub fn with_identity(self, identity: impl Hash) -> Self {
        Self {
            unknown: BuildHasherDefault::<DefaultHasher>::new().hash_one(identity) as u32 | 1,
            bits: !0,
            ..self
        }
    }
}

/// The origins of the undefined values that were stored in some memory, by their offsets.
#[derive(Default)]
pub(in crate::interpreter) struct Stored(BTreeMap<usize, (usize, Origin)>);

impl Stored {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn insert(&mut self, bytes: Range<usize>, origin: Origin) {
        self.0.insert(bytes.start, (bytes.end, origin));
    }

    pub fn get(&self, bytes: Range<usize>) -> Option<Origin> {
        let (_, &(end, origin)) = self.0.range(..bytes.end).next_back()?;
        (end > bytes.start).then_some(origin)
    }
}

/// A row's class, and its number among the warp's rows of that class.
pub(in crate::interpreter) type RowKey = (usize, usize);
pub(in crate::interpreter) type Origins = Row<Option<Origin>>;

/// Lanes that an undefined value has sent down one side of a branch, whose sides only compute.
#[derive(Clone, Copy)]
pub(in crate::interpreter) struct Detour {
    pub lanes: u32,
    /// The depth of calls and the op at which the sides meet.
    pub end: (usize, u32),
    pub origin: Origin,
}

#[derive(Default)]
pub(in crate::interpreter) struct Undefined {
    pub detours: Vec<Detour>,
    /// Only the rows that have an undefined lane, and how many those are.
    rows: [Vec<Option<Box<Origins>>>; 3],
    count: usize,
    /// For each byte of the stack, the lanes in which it is defined. Those past the end are not.
    stack: Vec<u32>,
    /// For each lane, once there are any.
    stored: Vec<Stored>,
}

impl Undefined {
    #[inline]
    pub fn start_warp(&mut self) {
        self.rows.iter_mut().for_each(Vec::clear);
        self.count = 0;
        self.detours.clear();
        self.stack.clear();
        self.stored.clear();
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.detours.is_empty()
    }

    #[inline]
    pub fn row(&self, (class, number): RowKey) -> Option<&Origins> {
        self.rows[class].get(number)?.as_deref()
    }

    pub fn set(&mut self, key: RowKey, lanes: u32, origin: impl Fn(usize) -> Option<Origin>) {
        if self.row(key).is_none() && each(lanes).all(|lane| origin(lane).is_none()) {
            return;
        }
        let (rows, number) = (&mut self.rows[key.0], key.1);
        rows.resize(rows.len().max(number + 1), None);
        self.count += usize::from(rows[number].is_none());
        let row = rows[number].get_or_insert_default();
        each(lanes).for_each(|lane| row[lane] = origin(lane));
        if row.iter().all(Option::is_none) {
            (rows[number], self.count) = (None, self.count - 1);
        }
    }

    fn stack_to(&mut self, end: usize) -> &mut [u32] {
        self.stack.resize(self.stack.len().max(end), 0);
        &mut self.stack
    }

    #[inline]
    pub fn define_on_stack(&mut self, lanes: u32, bytes: Range<usize>) {
        self.stack_to(bytes.end)[bytes].iter_mut().for_each(|defined| *defined |= lanes);
    }

    pub fn store_on_stack(&mut self, lane: usize, bytes: Range<usize>, origin: Origin) {
        self.stack_to(bytes.end)[bytes.clone()].iter_mut().for_each(|defined| *defined &= !(1 << lane));
        self.stored.resize_with(self.stored.len().max(lane + 1), Stored::default);
        self.stored[lane].insert(bytes, origin);
    }

    /// The lanes in which any of these bytes is defined.
    #[inline]
    pub fn defined_on_stack(&self, bytes: Range<usize>) -> u32 {
        self.stack.iter().take(bytes.end).skip(bytes.start).fold(0, |lanes, defined| lanes | defined)
    }

    pub fn stored_on_stack(&self, lane: usize, bytes: Range<usize>) -> Option<Origin> {
        self.stored.get(lane)?.get(bytes)
    }

    pub fn copy_on_stack(&mut self, lanes: u32, from: Range<usize>, to: usize) {
        let stack = self.stack_to(from.end.max(to + from.len()));
        for (source, target) in from.clone().zip(to..) {
            stack[target] = stack[target] & !lanes | stack[source] & lanes;
        }
        for lane in each(lanes) {
            let Some(stored) = self.stored.get_mut(lane) else { break };
            let moved = |offset: usize| offset.min(from.end) - from.start + to;
            let entries: Vec<_> = stored
                .0
                .range(from.clone())
                .map(|(&start, &(end, origin))| (moved(start)..moved(end), origin))
                .collect();
            entries.into_iter().for_each(|(bytes, origin)| stored.insert(bytes, origin));
        }
    }

    pub fn forget_stack_from(&mut self, lanes: u32, start: usize) {
        self.stack.iter_mut().skip(start).for_each(|defined| *defined &= !lanes);
        for lane in each(lanes) {
            self.stored.get_mut(lane).map(|stored| stored.0.split_off(&start));
        }
    }
}
