//! Orders a function's blocks so that running the lowest program counter first reconverges a warp.
//!
//! Each block comes after all that lead to it, a loop's blocks stay together, and every way back to a
//! loop's head goes through one jump at its end, where lanes wait for the rest of their iteration.

use super::flow::Flow;
use crate::interpreter::code::{Kind, Op};

/// Loops inside this many others keep the compiler's order, which is correct but may reconverge later.
const MAX_LOOP_NESTING: usize = 32;

#[derive(Clone, Copy)]
enum Piece {
    Block(usize),
    /// The jump back to this head.
    Latch(usize),
}

pub(super) fn for_reconvergence(ops: &[Op]) -> Vec<Op> {
    let flow = Flow::new(ops);
    let count = flow.blocks.len();
    let mut sorter =
        Sorter { flow: &flow, visit: vec![UNSEEN; count], low: vec![0; count], pieces: Vec::new() };
    sorter.sort(&[0], 0);
    let pieces = sorter.pieces;

    let mut block_at = vec![0; count];
    let mut latch_at = vec![None; count];
    for (position, piece) in pieces.iter().enumerate() {
        match *piece {
            Piece::Block(block) => block_at[block] = position,
            Piece::Latch(head) => latch_at[head] = Some(position),
        }
    }
    // Jumps name pieces until every piece has its place.
    let mut ordered = Vec::<Op>::with_capacity(ops.len());
    let mut starts = Vec::new();
    for (position, piece) in pieces.iter().enumerate() {
        starts.push(ordered.len() as u32);
        let block = match *piece {
            Piece::Block(block) => block,
            Piece::Latch(head) => {
                ordered.push(Op::new(Kind::Jump(block_at[head] as u32), ops[flow.blocks[head].start].source));
                continue;
            }
        };
        let piece_for = |to: usize| match latch_at[to] {
            Some(latch) if block_at[to] <= position => latch as u32,
            _ => block_at[to] as u32,
        };
        let range = flow.blocks[block].clone();
        ordered.extend_from_slice(&ops[range.start..range.end - 1]);
        let mut last = ops[range.end - 1].clone();
        last.targets_mut().iter_mut().for_each(|target| *target = piece_for(flow.block_of[*target as usize]));
        let (next, source) = (position as u32 + 1, last.source);
        let mut onward = last.falls_through().then(|| piece_for(block + 1));
        if last.targets() == [next] && matches!(last.kind, Kind::Jump(_)) {
            if let Some(other) = onward.take().filter(|&other| other != next) {
                ordered.push(Op { kind: Kind::Jump(other), negation: !last.negation, ..last });
            }
        } else {
            ordered.push(last);
        }
        ordered.extend(onward.filter(|&piece| piece != next).map(|piece| Op::new(Kind::Jump(piece), source)));
    }
    ordered.iter_mut().flat_map(Op::targets_mut).for_each(|target| *target = starts[*target as usize]);
    ordered
}

const UNSEEN: usize = 0;
/// In a finished component, or outside the loop that is being sorted.
const DONE: usize = usize::MAX;

struct Sorter<'a> {
    flow: &'a Flow,
    visit: Vec<usize>,
    low: Vec<usize>,
    pieces: Vec<Piece>,
}

impl Sorter<'_> {
    /// Appends the unseen blocks that `roots` lead to.
    fn sort(&mut self, roots: &[usize], nesting: usize) {
        let flow = self.flow;
        for component in self.components(roots).into_iter().rev() {
            let (head, body) = (component[0], &component[1..]);
            self.pieces.push(Piece::Block(head));
            if body.is_empty() && !flow.successors[head].contains(&head) {
                continue;
            }
            if nesting < MAX_LOOP_NESTING {
                body.iter().for_each(|&block| self.visit[block] = UNSEEN);
                self.sort(&flow.successors[head], nesting + 1);
            } else {
                let mut body = body.to_vec();
                body.sort_unstable();
                self.pieces.extend(body.into_iter().map(Piece::Block));
            }
            self.pieces.push(Piece::Latch(head));
        }
    }

    /// Tarjan's strongly connected components, the last to run first, each led by its first block.
    fn components(&mut self, roots: &[usize]) -> Vec<Vec<usize>> {
        let mut components = Vec::new();
        let mut open = Vec::new();
        let mut clock = 0;
        for &root in roots {
            // Each entry is a block, how many of its successors were tried, and its place in `open`.
            let mut walk = Vec::from_iter((self.visit[root] == UNSEEN).then_some((root, 0, 0)));
            while let Some((block, tried, place)) = walk.pop() {
                if tried == 0 {
                    clock += 1;
                    (self.visit[block], self.low[block]) = (clock, clock);
                    open.push(block);
                }
                if let Some(&next) = self.flow.successors[block].get(tried) {
                    walk.push((block, tried + 1, place));
                    match self.visit[next] {
                        UNSEEN => walk.push((next, 0, open.len())),
                        seen => self.low[block] = self.low[block].min(seen),
                    }
                } else if self.low[block] == self.visit[block] {
                    let component = open.split_off(place);
                    component.iter().for_each(|&member| self.visit[member] = DONE);
                    components.push(component);
                } else if let Some(&(parent, ..)) = walk.last() {
                    self.low[parent] = self.low[parent].min(self.low[block]);
                }
            }
        }
        components
    }
}
