//! The shape of the generated API. `cargo xtask check-abi` covers its layouts and values.

use std::collections::HashSet;

use cupria_sys::driver::*;

#[test]
fn results_are_small() {
    assert!(size_of::<Result<(), Error>>() <= 16);
}

#[test]
fn enums_name_known_values_and_hold_unknown_ones() {
    assert_eq!(CUresult(2).name(), Some("CUDA_ERROR_OUT_OF_MEMORY"));
    assert_eq!(CUresult(123_456).name(), None);
    assert_eq!(CUctx_flags::CU_CTX_BLOCKING_SYNC.name(), Some("CU_CTX_SCHED_BLOCKING_SYNC"));
}

#[test]
fn defaults_are_zero() {
    let location = CUmemLocation::default();
    // SAFETY: the union is all zeros, which is a valid `int`.
    assert_eq!((location.type_.0, unsafe { location.anon.id }), (0, 0));
    assert!(CUstream::default().is_null() && !CU_STREAM_LEGACY.is_null());
}

#[test]
fn each_signature_is_asked_for_at_its_own_version() {
    let asked = |function: &cupria_sys::Function| (function.symbol, function.version);
    assert_eq!(asked(entry::cuMemAlloc.function()), (c"cuMemAlloc", 3020));
    assert_eq!(asked(entry::cuCtxCreate_v2.function()), (c"cuCtxCreate", 3020));
    assert_eq!(asked(entry::cuCtxCreate_v3.function()), (c"cuCtxCreate", 11040));
    assert_eq!(asked(entry::cuCtxCreate.function()), (c"cuCtxCreate", 12050));
    assert_eq!(asked(entry::cuStreamGetCtx.function()), (c"cuStreamGetCtx", 9020));
    assert_eq!(asked(entry::cuStreamGetCtx_v2.function()), (c"cuStreamGetCtx", 12050));
    assert_eq!(asked(entry::cuGraphInstantiate.function()), (c"cuGraphInstantiateWithFlags", 11040));
    assert_eq!(FUNCTIONS.iter().map(asked).collect::<HashSet<_>>().len(), FUNCTIONS.len());
}
