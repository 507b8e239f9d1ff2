//! Calls, their limits, and what a kernel can reach through them.

use cupria_cpu::interpreter::{FaultKind, MAX_CALL_DEPTH};

use crate::support::Kernel;

const SUM: &str = ".func (.reg .b32 %sum) sum(.reg .b32 %n) {
    .reg .pred %p; .reg .b32 %less;
    mov.u32 %sum, 0; setp.eq.u32 %p, %n, 0; @%p ret;
    sub.u32 %less, %n, 1; call (%sum), sum, (%less); add.u32 %sum, %sum, %n; ret;
}";

#[test]
fn lanes_recurse_to_different_depths_and_meet_again() {
    let body = "call (%r2), sum, (%t); activemask.b32 %r3; and.b32 %r2, %r2, %r3; st.u32 [%mine], %r2;";
    Kernel::with(SUM, body).gives(|n| n * (n + 1) / 2);
}

#[test]
fn calls_nest_up_to_the_limit() {
    let nested = |depth: usize| {
        Kernel::with(
            SUM,
            &format!("mov.u32 %r2, {}; call (%r2), sum, (%r2); st.u32 [%mine], %r2;", depth - 1),
        )
    };
    nested(MAX_CALL_DEPTH).gives(|_| (0..MAX_CALL_DEPTH as u32).sum());
    nested(MAX_CALL_DEPTH + 1).fails(FaultKind::StackOverflow, &["1024 deep"]);
}

#[test]
fn large_frames_overflow_the_stack() {
    let deep = ".func deep() { .local .b8 room[200000]; st.local.u8 [room], 1; call deep; ret; }";
    Kernel::with(deep, "call deep;").fails(FaultKind::StackOverflow, &["512 KiB"]);
}

const TABLE: &str = ".func (.reg .b32 %y) twice(.reg .b32 %x) { add.u32 %y, %x, %x; ret; }
    .func (.reg .b32 %y) square(.reg .b32 %x) { mul.lo.u32 %y, %x, %x; ret; }
    .func idle() { ret; }
    .global .u64 table[5] = {twice, square, 0, idle, 12345};";

fn call_through(entry: &str) -> Kernel {
    let body = format!(
        "{entry} mul.wide.u32 %d1, %r2, 8; mov.u64 %d2, table; add.u64 %d1, %d1, %d2; ld.global.u64 %d1, [%d1];
        shape: .callprototype (.reg .b32 _) _ (.reg .b32 _);
        call (%r3), %d1, (%t), shape; st.u32 [%mine], %r3;"
    );
    Kernel::with(TABLE, &body)
}

#[test]
fn each_lane_calls_its_own_pointer() {
    call_through("and.b32 %r2, %t, 1;").gives(|x| if x % 2 == 0 { 2 * x } else { x * x });
}

#[test]
fn bad_pointers_and_table_indices_are_faults() {
    call_through("mov.u32 %r2, 2;").fails(FaultKind::InvalidPc, &["0x0"]);
    call_through("mov.u32 %r2, 3;").fails(FaultKind::InvalidPc, &["`idle`"]);
    call_through("mov.u32 %r2, 4;").fails(FaultKind::InvalidPc, &["0x3039"]);
    let jump = "ways: .branchtargets a, b; brx.idx %t, ways; a: ret; b: ret;";
    Kernel::new(jump).fails(FaultKind::InvalidPc, &["entry 2", "thread (2, 0, 0)"]);
}

#[test]
fn a_pointer_into_a_finished_call_is_refused() {
    let leak =
        ".func (.reg .b64 %at) leak() { .local .u32 word; mov.u64 %at, word; cvta.local.u64 %at, %at; ret; }";
    Kernel::with(leak, "call (%d1), leak; st.u32 [%d1], 1;").fails(FaultKind::IllegalAddress, &["no call"]);
}

#[test]
fn alloca_gives_memory_that_survives_a_call() {
    let body = "mov.u64 %d1, 40; alloca.u64 %d2, %d1, 8; st.local.u32 [%d2+36], %t;
        call (%r2), sum, (%t); ld.local.u32 %r3, [%d2+36]; st.u32 [%mine], %r3;";
    Kernel::with(SUM, body).gives(|thread| thread);
    Kernel::with(SUM, &body.replace("36", "40")).fails(FaultKind::IllegalAddress, &["local"]);
}

#[test]
fn what_a_kernel_cannot_run_is_named_only_if_it_can_reach_it() {
    let functions = ".extern .func missing();\n.func odd() { pmevent 1; griddepcontrol.launch_dependents;
        tcgen05.fence::before_thread_sync; ret; }";
    let obstacle = |body| Kernel::with(functions, body).program().kernels()[0].unsupported.clone();
    assert_eq!(obstacle(""), None);
    assert!(obstacle("call odd;").unwrap().contains("does not support"));
    assert!(obstacle("call missing;").unwrap().contains("`missing` is not defined"));
}

const HEAP: &str =
    ".extern .func (.reg .b64 %at) malloc(.reg .b64 %size); .extern .func free(.reg .b64 %at);";

#[test]
fn the_heap_is_checked_like_other_memory() {
    let using =
        |rest: &str| Kernel::with(HEAP, &format!("mov.u64 %d1, 16; call (%d2), malloc, (%d1); {rest}"));
    using("st.u32 [%d2+12], %t; ld.u32 %r2, [%d2+12]; st.u32 [%mine], %r2; call free, (%d2);").gives(|t| t);
    using("st.u8 [%d2+16], 1;").fails(FaultKind::IllegalAddress, &["offset 16 of 16 bytes"]);
    using("st.u8 [%d2], 1; call free, (%d2); st.u8 [%d2], 1;").fails(FaultKind::IllegalAddress, &["malloc"]);
    using("call free, (%d2); call free, (%d2);").fails(FaultKind::IllegalAddress, &["`free`"]);
}

#[test]
fn a_full_heap_gives_null() {
    let body =
        "mov.u64 %d1, 3000000; call (%d2), malloc, (%d1); setp.ne.u64 %p0, %d2, 0; @%p0 st.u32 [%mine], 1;";
    Kernel::with(HEAP, body).gives(|thread| (thread < 2).into());
}
