//! Which of a warp's registers and local bytes hold values that were never initialised.
//!
//! Correct code reads such memory: it copies a struct's padding, or computes on a tile's unused end and
//! drops the result. So the value is followed, and reported once it decides something or is output.

use std::collections::HashMap;
use std::ops::Range;

use crate::interpreter::code::Access;
use crate::interpreter::fault::Site;
use crate::interpreter::registers::{Bank, Row, each};

/// The load that an undefined value came from.
#[derive(Clone, Copy, Debug)]
pub(in crate::interpreter) struct Origin {
    pub site: Site,
    pub address: u64,
    /// Whether it lay just after initialised bytes, and has only been moved since.
    pub may_be_padding: bool,
    /// Whether the last thing done to it was to set or clear some of its bits.
    pub is_masked: bool,
}

impl Origin {
    /// How far padding can lie from the start of the field before it.
    pub fn padding_reach(access: &Access) -> u64 {
        access.size().max(8)
    }
}

/// A row's bank, and its offset from the start of the warp's registers.
pub(in crate::interpreter) type RowKey = (Bank, u32);

#[derive(Default)]
pub(in crate::interpreter) struct Undefined {
    /// Only the rows that have an undefined lane.
    rows: HashMap<RowKey, Box<Row<Option<Origin>>>>,
    /// Whether each byte of each lane's stack is defined. Those past the end are not.
    stacks: Box<Row<Vec<bool>>>,
}

impl Undefined {
    pub fn start_warp(&mut self) {
        self.rows.clear();
        self.stacks.iter_mut().for_each(Vec::clear);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn row(&self, key: RowKey) -> Option<&Row<Option<Origin>>> {
        self.rows.get(&key).map(|row| &**row)
    }

    pub fn set(&mut self, key: RowKey, lanes: u32, origin: impl Fn(usize) -> Option<Origin>) {
        if self.rows.contains_key(&key) || each(lanes).any(|lane| origin(lane).is_some()) {
            let row = self.rows.entry(key).or_default();
            each(lanes).for_each(|lane| row[lane] = origin(lane));
            if row.iter().all(Option::is_none) {
                self.rows.remove(&key);
            }
        }
    }

    fn stack_to(&mut self, lane: usize, end: usize) -> &mut [bool] {
        let stack = &mut self.stacks[lane];
        stack.resize(stack.len().max(end), false);
        stack
    }

    pub fn write_stack(&mut self, lane: usize, bytes: Range<usize>, is_defined: bool) {
        self.stack_to(lane, bytes.end)[bytes].fill(is_defined);
    }

    pub fn is_any_on_stack_defined(&self, lane: usize, bytes: Range<usize>) -> bool {
        self.stacks[lane].iter().take(bytes.end).skip(bytes.start).any(|&is_defined| is_defined)
    }

    pub fn copy_on_stack(&mut self, lanes: u32, from: Range<usize>, to: usize) {
        for lane in each(lanes) {
            self.stack_to(lane, from.end.max(to + from.len())).copy_within(from.clone(), to);
        }
    }

    pub fn forget_stack_from(&mut self, lanes: u32, start: usize) {
        each(lanes).for_each(|lane| self.stacks[lane].truncate(start));
    }
}
