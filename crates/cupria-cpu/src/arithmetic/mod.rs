//! What each computation gives for one thread, bit for bit as a GPU does.

#![allow(dead_code)]

use cupria_ptx::{AtomicOp, Computation, Type};

/// Inputs may hold anything above their type's width. Outputs are extended to 64 bits by their type.
pub(crate) fn evaluate(op: Computation, _inputs: [u64; 5], _carry: &mut bool) -> [u64; 2] {
    unimplemented!("{op:?}")
}

/// What an atomic operation leaves in memory that held `old`.
pub(crate) fn atomic(op: AtomicOp, _ty: Type, _old: u64, _b: u64, _c: u64) -> u64 {
    unimplemented!("{op:?}")
}
