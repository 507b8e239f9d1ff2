//! Bounds and alignment, on the paths for a whole warp as on those for one lane.

use cupria_cpu::interpreter::FaultKind::{IllegalAddress, MisalignedAddress};

use crate::support::Kernel;

#[test]
fn a_full_warp_is_stopped_at_the_lane_that_overruns() {
    for access in ["st.global.u32 [%mine], 1;", "ld.global.u32 %r2, [%mine];"] {
        let kernel = Kernel { words: 95, ..Kernel::new(access).shape(3, 32) };
        kernel.fails(IllegalAddress, &["offset 380", "block (2, 0, 0), thread (31, 0, 0)", "lineinfo"]);
    }
    Kernel::new("st.u32 [%mine+-4], 1;").fails(IllegalAddress, &["offset -4", "thread (0, 0, 0)"]);
}

#[test]
fn one_misaligned_lane_is_found() {
    let body = "setp.eq.u32 %p0, %t, 9; selp.u64 %d1, 2, 0, %p0; add.u64 %d1, %mine, %d1; ld.u32 %r2, [%d1];";
    Kernel::new(body).fails(MisalignedAddress, &["offset 38", "thread (9, 0, 0)"]);
    Kernel::new("ld.v2.u32 {%r2, %r3}, [%mine];")
        .fails(MisalignedAddress, &["8-byte read", "thread (1, 0, 0)"]);
}

#[test]
fn inactive_lanes_may_hold_any_address() {
    let body = "setp.lt.u32 %p0, %t, 7; selp.u64 %d1, %mine, 3, %p0; @%p0 st.u32 [%d1], 5;";
    Kernel::new(body).gives(|thread| if thread < 7 { 5 } else { 0 });
}

#[test]
fn an_index_that_wraps_in_the_middle_of_a_warp_is_not_taken_for_a_run() {
    // From lane 16 on the index is negative, so the address falls far below the array.
    let body = "add.u32 %r2, %g, 0x7ffffff0; sub.u64 %d1, %out, 0x1ffffffc0;
        mul.wide.s32 %d2, %r2, 4; add.u64 %d3, %d1, %d2; st.u32 [%d3], 1;";
    Kernel::new(body).fails(IllegalAddress, &["thread (16, 0, 0)"]);
}

#[test]
fn a_shared_array_does_not_run_into_its_neighbour() {
    let arrays = ".shared .u32 first[31]; .shared .u32 second[32];";
    let body =
        "st.shared.u32 [second], 0; mov.u32 %r2, first; mad.lo.u32 %r2, %t, 4, %r2; st.shared.u32 [%r2], 1;";
    Kernel::with(arrays, body).fails(IllegalAddress, &["offset 124 of 124 bytes of shared memory (`first`)"]);
}

#[test]
fn blocks_that_are_resident_together_have_their_own_shared_memory() {
    let body = "st.shared.u32 [word], %r0; red.add.u32 [count], 1;
        wait: ld.volatile.u32 %r2, [count]; setp.lt.u32 %p0, %r2, 96; @%p0 bra wait;
        ld.shared.u32 %r2, [word]; st.u32 [%mine], %r2;";
    Kernel::with(".shared .u32 word; .global .u32 count;", body).shape(3, 32).gives(|thread| thread / 32);
}

#[test]
fn one_instruction_reaches_a_different_space_in_each_lane() {
    let body = ".local .u32 own; st.local.u32 [own], 2; st.shared.u32 [word], 1;
        cvta.shared.u64 %d1, word; cvta.local.u64 %d2, own; cvta.const.u64 %d3, fixed;
        setp.eq.u32 %p0, %t, 1; @%p0 mov.u64 %d3, %d1; setp.eq.u32 %p0, %t, 2; @%p0 mov.u64 %d3, %d2;
        ld.u32 %r2, [%d3]; isspacep.const %p1, %d3; @%p1 add.u32 %r2, %r2, 10; st.u32 [%mine], %r2;";
    let kernel = Kernel::with(".shared .u32 word; .const .u32 fixed = 3;", body);
    kernel.gives(|thread| if matches!(thread, 1 | 2) { thread } else { 13 });
}

#[test]
fn constants_and_parameters_cannot_be_written() {
    let constant = Kernel::with(".const .u32 fixed = 3;", "cvta.const.u64 %d1, fixed; st.u32 [%d1], 1;");
    constant.fails(IllegalAddress, &["read-only"]);
    let param = "mov.u64 %d1, array; cvta.param.u64 %d1, %d1;";
    Kernel::new(&format!("{param} ld.u64 %d2, [%d1]; st.u32 [%d2], 4;"))
        .gives(|word| if word == 0 { 4 } else { 0 });
    Kernel::new(&format!("{param} st.u32 [%d1], 1;")).fails(IllegalAddress, &["read-only", "parameters"]);
    Kernel::new("ld.param.u32 %r2, [array+8];").fails(IllegalAddress, &["offset 8 of 8 bytes"]);
}

#[test]
fn a_fault_in_inlined_code_names_the_users_own_lines() {
    let files = ".file 1 \"main.cu\"\n.file 2 \"/cuda-app/include/mine.cuh\"\n.file 3 \"/opt/cuda/include/atomics.h\"";
    let body = ".loc 1 30 1\n.loc 2 20 1, function_name $a, inlined_at 1 30 1
        .loc 3 10 1, function_name $b, inlined_at 2 20 1\nst.u32 [%mine+128], 1;";
    Kernel::with(files, body)
        .fails(IllegalAddress, &["at /cuda-app/include/mine.cuh:20, called from main.cu:30"]);
    let unmarked = ".loc 1 30 1\nst.u32 [%mine], 1;\n.loc 3 10 1\nst.u32 [%mine+128], 1;";
    Kernel::with(files, unmarked).fails(IllegalAddress, &["atomics.h:10, after main.cu:30"]);
}
