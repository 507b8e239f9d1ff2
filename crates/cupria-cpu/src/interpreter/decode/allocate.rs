//! Gives PTX's many registers few rows, so that a warp stays in the host's first cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::flow::Flow;
use crate::interpreter::code::{Kind, Op};
use crate::interpreter::registers::{Class, Reg};

/// The edges that one function's liveness analysis may follow. Past them, registers keep their rows.
const LIVENESS_STEPS: usize = 50_000_000;

pub(super) fn own<'a>(regs: impl IntoIterator<Item = &'a Reg>) -> impl Iterator<Item = usize> {
    regs.into_iter().filter(|reg| reg.is_own()).map(|reg| reg.offset as usize)
}

fn reads(op: &Op) -> impl Iterator<Item = usize> {
    own(op.reads())
}

/// Drops the computations whose results are never read.
pub(super) fn drop_unused(ops: &mut Vec<Op>, registers: usize) {
    let mut readers = vec![0usize; registers];
    ops.iter().flat_map(reads).for_each(|register| readers[register] += 1);
    let mut is_kept = vec![true; ops.len()];
    for (op, is_kept) in ops.iter_mut().zip(&mut is_kept).rev() {
        let is_unused = own(&op.outputs).all(|register| readers[register] == 0);
        match op.kind {
            Kind::Compute(..) if is_unused => {
                reads(op).for_each(|register| readers[register] -= 1);
                *is_kept = false;
            }
            // With no output, it is known not to be part of a spin loop.
            Kind::Atomic(..) if is_unused => op.outputs[0] = Reg::ABSENT,
            _ => {}
        }
    }
    retain(ops, &is_kept);
}

pub(super) fn retain(ops: &mut Vec<Op>, is_kept: &[bool]) {
    let mut kept = Vec::new();
    let mut new_pc = Vec::new();
    for (op, &is_kept) in ops.drain(..).zip(is_kept) {
        new_pc.push(kept.len() as u32);
        kept.extend(is_kept.then_some(op));
    }
    kept.iter_mut().flat_map(Op::targets_mut).for_each(|target| *target = new_pc[*target as usize]);
    *ops = kept;
}

/// Replaces registers' numbers with offsets, and returns the bytes that each class takes.
pub(super) fn assign_rows(ops: &mut [Op], registers: usize) -> [usize; 3] {
    let spans = live_spans(ops, registers);
    let mut classes = vec![Class::Absent; registers];
    for reg in ops.iter().flat_map(|op| op.writes().chain(op.reads())) {
        own([reg]).for_each(|register| classes[register] = reg.class);
    }
    let mut offsets = vec![0; registers];
    let sizes = Class::STORED.map(|class| {
        let mut by_start: Vec<usize> =
            (0..registers).filter(|&register| classes[register] == class).collect();
        by_start.sort_by_key(|&register| spans[register].0);
        let mut taken = BinaryHeap::new();
        let mut free = Vec::new();
        let mut size = 0;
        for register in by_start {
            let (start, end) = spans[register];
            // An op's outputs never share a row with its other inputs, so it may write before it reads.
            while let Some(&Reverse((_, offset))) = taken.peek().filter(|Reverse((end, _))| *end < start) {
                free.push(offset);
                taken.pop();
            }
            offsets[register] = free.pop().unwrap_or_else(|| {
                size += class.row_bytes();
                size - class.row_bytes()
            });
            taken.push(Reverse((end, offsets[register])));
        }
        size
    });
    for op in ops {
        let (reads, writes) = op.operands_mut();
        for reg in reads.chain(writes).filter(|reg| reg.is_own()) {
            reg.offset = offsets[reg.offset as usize] as u32;
        }
    }
    sizes
}

/// The first and last op at which each register holds a value.
fn live_spans(ops: &[Op], registers: usize) -> Vec<(usize, usize)> {
    let flow = Flow::new(ops);
    let mut predecessors = vec![SmallVec::<[usize; 2]>::new(); flow.blocks.len()];
    for (block, successors) in flow.successors.iter().enumerate() {
        successors.iter().for_each(|&next| predecessors[next].push(block));
    }
    let mut spans = vec![(usize::MAX, 0); registers];
    let widen = |span: &mut (usize, usize), pc: usize| *span = (span.0.min(pc), span.1.max(pc));
    // The blocks that overwrite each register, and those that read what it held on entry.
    let mut writers = vec![SmallVec::<[usize; 1]>::new(); registers];
    let mut readers = writers.clone();
    for (pc, op) in ops.iter().enumerate() {
        let block = flow.block_of[pc];
        for register in reads(op) {
            widen(&mut spans[register], pc);
            if writers[register].last() != Some(&block) && readers[register].last() != Some(&block) {
                readers[register].push(block);
            }
        }
        for register in own(op.writes()) {
            widen(&mut spans[register], pc);
            if !op.guard.is_present() && writers[register].last() != Some(&block) {
                writers[register].push(block);
            }
        }
    }
    // A block is closed to a register once it is known to write it, or to need it on entry.
    let mut closed_to = vec![usize::MAX; flow.blocks.len()];
    let mut steps = 0;
    for (register, span) in spans.iter_mut().enumerate() {
        let mut pending = readers[register].to_vec();
        pending.iter().chain(&writers[register]).for_each(|&block| closed_to[block] = register);
        while let Some(block) = pending.pop() {
            steps += predecessors[block].len();
            if steps > LIVENESS_STEPS {
                *span = (0, ops.len());
                break;
            }
            widen(span, flow.blocks[block].start);
            for &previous in &predecessors[block] {
                widen(span, flow.blocks[previous].end - 1);
                if std::mem::replace(&mut closed_to[previous], register) != register {
                    pending.push(previous);
                }
            }
        }
    }
    spans
}
