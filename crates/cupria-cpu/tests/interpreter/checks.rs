//! Races and uninitialised reads: each is found, and its correct twin passes.

use cupria_cpu::interpreter::FaultKind::{Divergence, Race, Uninitialised};

use crate::support::Kernel;

/// `%r2` is the thread's word of a shared array, and `%r3` that of thread `%t ^ other`.
fn sharing(other: u32, body: &str) -> Kernel {
    let start = format!(
        "mov.u32 %r4, tile; mad.lo.u32 %r2, %t, 4, %r4; xor.b32 %r3, %t, {other}; mad.lo.u32 %r3, %r3, 4, %r4;"
    );
    Kernel::with(".shared .align 16 .u32 tile[64];", &format!("{start} {body}")).shape(3, 64).checked()
}

fn exchange(other: u32, between: &str) -> Kernel {
    let zero = "st.shared.u32 [%r2], 0; bar.sync 0;";
    sharing(
        other,
        &format!("{zero} st.shared.u32 [%r2], %t; {between} ld.shared.u32 %r5, [%r3]; st.u32 [%mine], %r5;"),
    )
}

#[test]
fn only_a_barrier_that_holds_both_threads_orders_them() {
    exchange(1, "").fails(
        Race,
        &["the write by kernel `k`, block (0, 0, 0), thread (1, 0, 0)", "this read", "offset 4 of 256 bytes"],
    );
    exchange(1, "bar.warp.sync -1;").gives(|thread| (thread % 64) ^ 1);
    exchange(32, "bar.warp.sync -1;").fails(Race, &[]);
    exchange(32, "shr.u32 %r6, %t, 5; bar.sync %r6, 32;").fails(Race, &[]);
    exchange(32, "bar.sync 0;").gives(|thread| (thread % 64) ^ 32);
}

#[test]
fn a_write_races_with_a_read_that_was_not_the_last() {
    let body = "st.shared.u32 [%r2], 0; bar.sync 0; ld.shared.u32 %r5, [tile]; bar.warp.sync -1;
        setp.eq.u32 %p0, %t, 63; @%p0 st.shared.u32 [tile], 1;";
    sharing(0, body).fails(Race, &["the read by", "this write"]);
}

#[test]
fn threads_may_all_raise_one_flag() {
    sharing(0, "st.shared.u32 [tile], 1;").gives(|_| 0);
    sharing(0, "st.shared.u32 [tile], %t;").fails(Race, &[]);
}

#[test]
fn a_lock_in_shared_memory_orders_what_it_guards() {
    let body = "st.shared.u32 [%r2], 0; bar.sync 0;
        spin: atom.shared.cas.b32 %r5, [tile+4], 0, 1; setp.ne.u32 %p0, %r5, 0; @%p0 bra spin;
        ld.shared.u32 %r5, [tile]; add.u32 %r5, %r5, 1; st.shared.u32 [tile], %r5;
        atom.shared.exch.b32 %r5, [tile+4], 0; bar.sync 0; ld.shared.u32 %r5, [tile]; st.u32 [%mine], %r5;";
    sharing(0, body).gives(|_| 64);
    sharing(
        0,
        &body
            .replace("cas.b32 %r5, [tile+4], 0, 1", "or.b32 %r5, [tile+4], 0")
            .replace("atom.shared.exch.b32 %r5,", "red.shared.or.b32"),
    )
    .fails(Race, &[]);
}

#[test]
fn what_an_earlier_block_wrote_is_uninitialised() {
    let body = "setp.eq.u32 %p0, %r0, 0; @%p0 st.shared.u32 [%r2], 1; ld.shared.u32 %r5, [%r2]; st.u32 [%mine], %r5;";
    sharing(0, body).fails(Uninitialised, &["block (1, 0, 0)", "shared memory"]);
}

#[test]
fn an_uninitialised_value_is_reported_where_it_matters() {
    let using = |rest: &str| sharing(0, &format!("ld.shared.u32 %r5, [%r2]; add.u32 %r5, %r5, 1; {rest}"));
    using("setp.eq.u32 %p0, %r5, 3; @%p0 ret;").fails(Uninitialised, &["decides a branch"]);
    using("ld.shared.u32 %r6, [%r5];").fails(Uninitialised, &["as an address"]);
    using("red.add.u32 [%mine], %r5;").fails(Uninitialised, &["atomic"]);
    using("shfl.sync.idx.b32 %r6, %r5, 0, 31, -1; st.u32 [%mine], %r6;")
        .fails(Uninitialised, &["global memory"]);
    using("setp.gt.u32 %p0, %t, 99; selp.u32 %r6, %r5, 8, %p0; st.u32 [%mine], %r6;").gives(|_| 8);
}

#[test]
fn local_and_global_memory_are_tracked_too() {
    let local =
        ".local .align 8 .u32 own[4]; st.local.u32 [own], 1; ld.local.u32 %r2, [own+8]; st.u32 [%mine], %r2;";
    Kernel::new(local).checked().fails(Uninitialised, &["offset 8 of", "local memory"]);
    let fresh = |body| Kernel { fresh: true, ..Kernel::new(body).checked() };
    fresh("red.add.u32 [%mine], 1;").fails(Uninitialised, &["offset 0 of the array"]);
    fresh("red.and.b32 [%mine], 0; red.add.u32 [%mine], 1;").gives(|_| 1);
    fresh("st.u32 [%mine], 2; red.add.u32 [%mine], 1;").gives(|_| 3);
}

#[test]
fn padding_may_be_copied_and_bit_fields_set() {
    let copy = "st.shared.u8 [%r2], 1; ld.shared.u8 %r5, [%r2+1]; st.u8 [%mine+1], %r5;";
    sharing(0, copy).gives(|_| 0);
    sharing(0, &copy.replace("st.u8", "add.u32 %r5, %r5, 1; st.u8")).fails(Uninitialised, &[]);
    let set_bits = "ld.u32 %r2, [%mine]; and.b32 %r2, %r2, 0xfff0; or.b32 %r2, %r2, 5; st.u32 [%mine], %r2;";
    Kernel { fresh: true, ..Kernel::new(set_bits).checked() }.gives(|_| 5);
}

#[test]
fn a_lane_must_be_in_its_own_mask() {
    Kernel::new("bar.warp.sync 0xffff;").checked().fails(Divergence, &["lane 16"]);
}
