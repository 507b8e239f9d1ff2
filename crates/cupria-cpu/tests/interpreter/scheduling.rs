//! Reconvergence, barriers, and progress for threads that wait on each other.

use std::sync::atomic::Ordering;
use std::time::Duration;

use cupria_cpu::interpreter::FaultKind;

use crate::support::Kernel;

const REPORT_MASK: &str = "activemask.b32 %r9; st.u32 [%mine], %r9;";

#[test]
fn a_warp_reconverges_wherever_the_compiler_put_the_branches() {
    let body = format!(
        "setp.lt.u32 %p0, %t, 5; @%p0 bra cold;
        join: {REPORT_MASK} ret;
        cold: st.u32 [%mine], 1; bra join;"
    );
    Kernel::new(&body).gives(|_| u32::MAX);
}

#[test]
fn a_warp_reconverges_after_a_long_loop_of_uneven_length() {
    let body = format!(
        "mul.lo.u32 %r2, %t, 100; bra test;
        done: {REPORT_MASK} ret;
        again: sub.u32 %r2, %r2, 1;
        test: setp.eq.u32 %p0, %r2, 0; @%p0 bra done; bra again;"
    );
    Kernel::new(&body).gives(|_| u32::MAX);
}

#[test]
fn lanes_that_continue_early_wait_for_the_iteration_to_end() {
    let body = "mov.u32 %r2, 0; mov.u32 %r3, -1;
        head: activemask.b32 %r4; and.b32 %r3, %r3, %r4; add.u32 %r2, %r2, 1;
        setp.gt.u32 %p0, %r2, 8; @%p0 bra done;
        setp.lt.u32 %p1, %t, %r2; @%p1 bra head;
        st.u32 [%mine], 0; bra head;
        done: st.u32 [%mine], %r3;";
    Kernel::new(body).gives(|_| u32::MAX);
}

#[test]
fn a_spin_lock_is_fair_to_lanes_warps_and_blocks() {
    let body = "spin: atom.cas.b32 %r2, [%out+4], 0, 1; setp.ne.u32 %p0, %r2, 0; @%p0 bra spin;
        fence.acq_rel.gpu; ld.u32 %r3, [%out]; add.u32 %r3, %r3, 1; st.u32 [%out], %r3;
        fence.acq_rel.gpu; atom.exch.b32 %r2, [%out+4], 0;";
    let kernel = Kernel { host_threads: 3, ..Kernel::new(body).shape(8, 70) };
    assert_eq!(kernel.run().unwrap()[..2], [560, 0]);
}

#[test]
fn each_thread_can_wait_for_the_next() {
    let body = "setp.eq.u32 %p0, %g, 199; mov.u32 %r2, 0; @%p0 bra go;
        wait: ld.volatile.u32 %r2, [%mine+4]; setp.eq.u32 %p0, %r2, 0; @%p0 bra wait;
        go: add.u32 %r2, %r2, 1; st.volatile.u32 [%mine], %r2;";
    for host_threads in [1, 2] {
        Kernel { host_threads, ..Kernel::new(body).shape(5, 40) }.gives(|thread| 200 - thread);
    }
}

#[test]
fn a_wait_that_changes_memory_still_lets_other_lanes_run() {
    let body = "setp.eq.u32 %p0, %t, 31; @%p0 bra raise;
        wait: atom.add.u32 %r2, [%out], 2; and.b32 %r2, %r2, 1; setp.eq.u32 %p0, %r2, 0; @%p0 bra wait;
        setp.ne.u32 %p0, %t, 31;
        raise: red.or.b32 [%out], 1;";
    assert_eq!(Kernel::new(body).run().unwrap()[0] & 1, 1);
}

#[test]
fn a_wait_with_a_long_back_off_still_lets_another_block_start() {
    let body = "setp.eq.u32 %p0, %r0, 1; @%p0 bra go;
        wait: mov.u32 %r3, 5000;
        delay: sub.u32 %r3, %r3, 1; setp.ne.u32 %p1, %r3, 0; @%p1 bra delay;
        ld.volatile.u32 %r2, [%out+4]; setp.eq.u32 %p0, %r2, 0; @%p0 bra wait;
        go: st.volatile.u32 [%mine], 1;";
    Kernel::new(body).shape(2, 1).gives(|_| 1);
}

#[test]
fn a_cooperative_grid_is_resident_and_has_a_workspace() {
    let body = "mov.u32 %r2, %envreg2; mov.u32 %r3, %envreg1; mov.b64 %d1, {%r2, %r3};
        bar.sync 0; setp.ne.u32 %p0, %t, 0; @%p0 bra rest; red.add.u32 [%d1+4], 1;
        wait: ld.acquire.gpu.u32 %r4, [%d1+4]; setp.lt.u32 %p0, %r4, 32; @%p0 bra wait;
        rest: bar.sync 0; ld.volatile.u32 %r4, [%d1+4]; st.u32 [%mine], %r4;";
    Kernel { cooperative: true, host_threads: 2, ..Kernel::new(body).shape(32, 1024) }.gives(|_| 32);
}

#[test]
fn a_shuffle_meets_its_twin_in_the_other_branch() {
    let body = "setp.lt.u32 %p0, %t, 16; @%p0 bra low;
        add.u32 %r2, %t, 100; shfl.sync.bfly.b32 %r3, %r2, 16, 31, -1; st.u32 [%mine], %r3; ret;
        low: shfl.sync.bfly.b32 %r4, %t, 16, 31, -1; st.u32 [%mine], %r4;";
    Kernel::new(body).gives(|lane| if lane < 16 { lane + 116 } else { lane - 16 });
}

#[test]
fn a_producer_arrives_and_a_consumer_waits() {
    let body = "setp.lt.u32 %p0, %t, 32; @%p0 bra consume; setp.ge.u32 %p0, %t, 64; @%p0 bra done;
        st.u32 [%mine], 7; bar.arrive 3, 64; bra done;
        consume: bar.sync 3, 64; ld.u32 %r2, [%mine+128]; st.u32 [%mine], %r2;
        done: bar.sync 0;";
    Kernel::new(body).shape(1, 96).gives(|thread| if thread < 64 { 7 } else { 0 });
}

#[test]
fn exited_threads_count_as_arrived_but_are_not_counted() {
    for threads in ["", "128,"] {
        let body = format!(
            "setp.ge.u32 %p0, %t, 40; @%p0 exit; bar.red.popc.u32 %r2, 0, {threads} !%p0; st.u32 [%mine], %r2;"
        );
        Kernel::new(&body).shape(1, 128).gives(|thread| if thread < 40 { 40 } else { 0 });
    }
}

#[test]
fn barriers_that_cannot_complete_are_deadlocks() {
    Kernel::new("bar.sync 1, 64;").fails(FaultKind::Deadlock, &["barrier 1", "1 of its 2 warps"]);
    let split = "setp.eq.u32 %p0, %t, 3; @%p0 bar.warp.sync -1; @!%p0 bar.sync 0;";
    Kernel::new(split)
        .fails(FaultKind::Deadlock, &["0xffffffff", "thread (3, 0, 0)", "thread (0, 0, 0) waits"]);
}

#[test]
fn barriers_with_bad_operands_are_refused() {
    Kernel::new("add.u32 %r2, %r0, 16; bar.sync %r2;").fails(FaultKind::IllegalInstruction, &["barrier 16"]);
    Kernel::new("add.u32 %r2, %r0, 33; bar.sync 0, %r2;")
        .fails(FaultKind::IllegalInstruction, &["33 threads"]);
}

#[test]
fn any_runaway_kernel_can_be_cancelled() {
    for body in ["on: bra on;", "on: bar.sync 0; bra on;", "on: nanosleep.u32 1000000; bra on;"] {
        let kernel = Kernel { host_threads: 2, ..Kernel::new(body).shape(4, 64) };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(20));
                kernel.cancel.store(true, Ordering::Relaxed);
            });
            kernel.fails(FaultKind::Cancelled, &[]);
        });
    }
}

#[test]
fn one_fault_stops_the_blocks_that_spin() {
    let body = "setp.eq.u32 %p0, %g, 100; @%p0 trap; on: ld.volatile.u32 %r2, [%out]; bra on;";
    Kernel { host_threads: 2, ..Kernel::new(body).shape(4, 32) }.fails(FaultKind::Trap, &["block (3, 0, 0)"]);
}

#[test]
fn nanosleep_lasts_by_the_global_timer() {
    let body = "mov.u64 %d1, %globaltimer; nanosleep.u32 300000; mov.u64 %d2, %globaltimer;
        sub.u64 %d1, %d2, %d1; setp.ge.u64 %p0, %d1, 300000; @%p0 st.u32 [%mine], 1;";
    Kernel::new(body).gives(|_| 1);
}
