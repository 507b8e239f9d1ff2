//! Takes out of a thread's code the values that are the same for a whole launch, block or warp index.

use super::Decoder;
use super::allocate::{own, retain};
use crate::interpreter::code::{Formula, Kind, Op, Prologue};
use crate::interpreter::registers::{Bank, Reg};

/// A prologue runs even if the code that it came from never does, so it is kept short.
const MAX_PROLOGUE_OPS: usize = 32;

/// Reads such values where they lie, in place of registers that only copy them. A kernel also has
/// `prologues`, which compute more of them.
pub(super) fn fold(ops: &mut Vec<Op>, registers: usize, prologues: &mut [Prologue], decoder: &Decoder<'_>) {
    let mut writes = vec![0u8; registers];
    for register in ops.iter().flat_map(|op| own(op.writes())) {
        writes[register] = writes[register].saturating_add(1);
    }
    let mut replacements = vec![None; registers];
    let replace_inputs = |replacements: &[Option<Reg>], op: &mut Op| {
        for reg in op.operands_mut().0.filter(|reg| reg.is_own()) {
            *reg = replacements[reg.offset as usize].unwrap_or(*reg);
        }
    };
    let mut is_kept = vec![true; ops.len()];
    for (op, is_kept) in ops.iter_mut().zip(&mut is_kept) {
        replace_inputs(&replacements, op);
        let (&Kind::Compute(formula, _), [to, others @ ..]) = (&op.kind, op.outputs) else { continue };
        let is_only_write = to.is_own() && writes[to.offset as usize] == 1 && !op.guard.is_present();
        if !is_only_write || others.iter().any(Reg::is_present) || own(&op.inputs).next().is_some() {
            continue;
        }
        let replacement = if formula == Formula::Move && op.inputs[0].class == to.class {
            Some(op.inputs[0])
        } else {
            hoist(op, prologues, decoder)
        };
        (replacements[to.offset as usize], *is_kept) = (replacement, replacement.is_none());
    }
    ops.iter_mut().for_each(|op| replace_inputs(&replacements, op));
    retain(ops, &is_kept);
}

fn hoist(op: &Op, prologues: &mut [Prologue], decoder: &Decoder<'_>) -> Option<Reg> {
    let varies_by_lane = |reg: &Reg| match reg.bank {
        Bank::Constants => reg.is_present() && decoder.value_of(*reg).is_none(),
        bank => bank == Bank::Warp,
    };
    let bank =
        match (op.inputs.iter().any(varies_by_lane), op.inputs.iter().any(|reg| reg.bank == Bank::Block)) {
            (false, false) => Bank::Launch,
            (false, true) => Bank::Block,
            (true, false) => Bank::Warp,
            (true, true) => return None,
        };
    let has_room =
        |prologue: &&mut Prologue| prologue.rows.bank == bank && prologue.ops.len() < MAX_PROLOGUE_OPS;
    let prologue = prologues.iter_mut().find(has_room)?;
    let mut op = op.clone();
    let replacement = prologue.rows.next(op.outputs[0].class);
    op.outputs[0] = replacement;
    prologue.ops.push(op);
    Some(replacement)
}
