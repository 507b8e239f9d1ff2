//! Basic blocks.

use std::ops::Range;

use smallvec::SmallVec;

use crate::interpreter::code::Op;

pub(super) struct Flow {
    pub blocks: Vec<Range<usize>>,
    /// The block of each op.
    pub block_of: Vec<usize>,
    /// For each block, those that it jumps to, then the one that it falls into.
    pub successors: Vec<SmallVec<[usize; 2]>>,
}

impl Flow {
    /// The last op must not fall through.
    pub fn new(ops: &[Op]) -> Self {
        let mut starts_block = vec![false; ops.len() + 1];
        for (pc, op) in ops.iter().enumerate() {
            op.targets().iter().for_each(|&target| starts_block[target as usize] = true);
            starts_block[pc + 1] |= !op.targets().is_empty() || !op.falls_through();
        }
        let mut blocks = Vec::new();
        let mut block_of = Vec::new();
        let mut start = 0;
        for (end, &is_end) in starts_block.iter().enumerate().skip(1) {
            block_of.push(blocks.len());
            if is_end {
                blocks.push(start..end);
                start = end;
            }
        }
        let successors = blocks.iter().enumerate().map(|(index, block)| {
            let last = &ops[block.end - 1];
            let jumps = last.targets().iter().map(|&target| block_of[target as usize]);
            jumps.chain(last.falls_through().then_some(index + 1)).collect()
        });
        Self { successors: successors.collect(), blocks, block_of }
    }
}
