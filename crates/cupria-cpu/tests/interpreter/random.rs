//! Random programs, for the passes that reorder blocks, share rows and move computations.

use std::fmt::Write;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use crate::support::Kernel;

const REGISTERS: usize = 12;
const THREADS: u32 = 40;
/// The blocks that a thread runs before it leaves.
const FUEL: u32 = 24;

type Operation = (&'static str, fn(u32, u32) -> u32);
const OPERATIONS: [Operation; 6] = [
    ("add.u32", u32::wrapping_add),
    ("xor.b32", |a, b| a ^ b),
    ("mul.lo.u32", u32::wrapping_mul),
    ("min.u32", u32::min),
    ("shr.u32", u32::unbounded_shr),
    ("mul24.lo.u32", |a, b| (a & 0xFF_FFFF).wrapping_mul(b & 0xFF_FFFF)),
];

/// Indices past the registers are the thread's index, its block's, and constants.
#[derive(Clone, Debug)]
struct Step {
    operation: usize,
    to: usize,
    from: [usize; 2],
    is_guarded: bool,
}

/// Goes to one of two blocks, by a bit of a register.
#[derive(Clone, Debug)]
struct Block {
    steps: Vec<Step>,
    tested: usize,
    next: [Index; 2],
}

fn blocks() -> impl Strategy<Value = Vec<Block>> {
    let step =
        (0..OPERATIONS.len(), 0..REGISTERS, [0..2 * REGISTERS, 0..2 * REGISTERS], prop::bool::weighted(0.2))
            .prop_map(|(operation, to, from, is_guarded)| Step { operation, to, from, is_guarded });
    let block = (vec(step, 0..5), 0..REGISTERS, any::<[Index; 2]>());
    vec(block.prop_map(|(steps, tested, next)| Block { steps, tested, next }), 1..12)
}

fn ptx(blocks: &[Block]) -> String {
    let name = |index: usize| match index.checked_sub(REGISTERS) {
        None => format!("%v{index}"),
        Some(0..3) => "%t".into(),
        Some(3..6) => "%r0".into(),
        Some(constant) => constant.to_string(),
    };
    let mut text = format!(".reg .b32 %v<{REGISTERS}>; mov.u32 %r2, 0; setp.lt.u32 %p1, %t, 20;");
    (0..REGISTERS).for_each(|index| writeln!(text, "mad.lo.u32 %v{index}, %t, {index}, 7;").unwrap());
    for (label, Block { steps, tested, next }) in blocks.iter().enumerate() {
        writeln!(text, "b{label}: add.u32 %r2, %r2, 1; setp.gt.u32 %p0, %r2, {FUEL}; @%p0 bra end;").unwrap();
        for Step { operation, to, from: [a, b], is_guarded } in steps {
            let (guard, operation) = (if *is_guarded { "@%p1" } else { "" }, OPERATIONS[*operation].0);
            let a = name(*a);
            let b = name(*b);
            writeln!(text, "{{ .reg .b32 %x; {operation} %x, {a}, {b}; {guard} mov.u32 %v{to}, %x; }}")
                .unwrap();
        }
        let [even, odd] = next.map(|next| next.index(blocks.len()));
        writeln!(text, "and.b32 %r3, %v{tested}, 1; setp.eq.u32 %p1, %r3, 1; @%p1 bra b{odd}; bra b{even};")
            .unwrap();
    }
    // The mask is part of the answer, since every lane should arrive together.
    text + "end: activemask.b32 %r3; mad.lo.u32 %r3, %r3, %v0, %v1; xor.b32 %r3, %r3, %v2; st.u32 [%mine], %r3;"
}

fn one_thread(blocks: &[Block], block_index: u32, thread: u32) -> u32 {
    let mut values: [u32; REGISTERS] = std::array::from_fn(|index| thread * index as u32 + 7);
    let (mut block, mut guard) = (&blocks[0], thread < 20);
    for _ in 0..FUEL {
        for step in block.steps.iter().filter(|step| guard || !step.is_guarded) {
            let [a, b] = step.from.map(|index| match index.checked_sub(REGISTERS) {
                None => values[index],
                Some(0..3) => thread,
                Some(3..6) => block_index,
                Some(constant) => constant as u32,
            });
            values[step.to] = OPERATIONS[step.operation].1(a, b);
        }
        guard = values[block.tested] & 1 == 1;
        block = block.next[usize::from(guard)].get(blocks);
    }
    let mask = if thread < 32 { u32::MAX } else { (1 << (THREADS - 32)) - 1 };
    mask.wrapping_mul(values[0]).wrapping_add(values[1]) ^ values[2]
}

const DECLARATIONS: &str = ".shared .u32 tile[8]; .const .u32 fixed;
    .extern .func (.reg .b64 %at) malloc(.reg .b64 %size); .extern .func free(.reg .b64 %at);
    .func (.reg .b64 %y) f(.reg .b64 %x) { .local .u64 own; st.u32 [%x], 0; bar.sync 0; mov.u64 %y, own; ret; }";

/// R, D and P stand for any 32-bit, 64-bit or predicate register, and L for any label.
const INSTRUCTIONS: &str = "mov.u32 R, -1 | mov.u32 R, tile | mov.u32 R, %laneid | mov.u64 D, %mine | mov.u64 D, own
    | mov.u64 D, array | mov.u64 D, f | mov.u64 D, k | mov.u64 D, fixed | mov.u64 D, -1 | mov.b64 D, {R, R}
    | mov.b64 {R, R}, D | cvta.shared.u64 D, D | cvta.local.u64 D, D | cvta.to.local.u64 D, D | add.u64 D, D, D
    | add.u64 D, %out, D | shl.b64 D, D, 30 | mul.wide.s32 D, R, 8 | add.cc.u32 R, R, R | div.s32 R, R, R
    | setp.lt.u32 P, R, 9 | isspacep.local P, D | ld.u32 R, [D] | ld.v2.u64 {D, D}, [D+-8] | ld.local.s8 D, [D]
    | ld.param.u32 R, [D] | ld.shared.u32 R, [R] | ld.local.u32 R, [own+28] | st.u64 [D], D | st.local.u32 [D+4], R
    | st.shared.u32 [R], R | st.volatile.u32 [%mine], R | atom.add.u32 R, [D], R | atom.shared.cas.b32 R, [R], R, R
    | cp.async.ca.shared.global [R], [D], 8, R | bar.sync 0 | bar.sync R | bar.arrive 1, 64 | bar.arrive 0, R
    | bar.red.or.pred P, 0, P | bar.warp.sync R | bar.warp.sync -1 | vote.sync.ballot.b32 R, P, R
    | shfl.sync.up.b32 R, R, R, R, -1 | shfl.sync.down.b32 R, R, R, R, R | match.any.sync.b64 R, D, R
    | redux.sync.add.u32 R, R, R | bra L | bra L | brx.idx R, ways | exit | alloca.u64 D, D, 8 | stacksave.u64 D
    | stackrestore.u64 D | call (D), f, (D) | call (D), D, (D), shape | call (D), malloc, (D) | call free, (D)
    | fence.sc.gpu | nanosleep.u32 R";

fn unruly(choices: &[(Index, u64)]) -> String {
    let instructions: Vec<_> = INSTRUCTIONS.split('|').collect();
    let mut text = ".local .u32 own[8]; ways: .branchtargets l0, l0; shape: .callprototype (.reg .b64 _) _ (.reg .b64 _);
        mov.u32 %r2, %t; setp.lt.u32 %p0, %t, 9; setp.gt.u32 %p1, %t, 34; mov.u64 %d1, %mine; mov.u64 %d2, %out;"
        .to_owned();
    for (label, &(instruction, mut bits)) in choices.iter().enumerate() {
        let mut pick = |count: usize| {
            bits = bits.rotate_right(7);
            bits as usize % count
        };
        write!(text, "l{label}: {}", ["", "", "@%p0 ", "@!%p1 "][pick(4)]).unwrap();
        for letter in instruction.get(&instructions).chars() {
            match letter {
                'R' | 'D' | 'P' => write!(text, "%{}{}", letter.to_ascii_lowercase(), pick(3)).unwrap(),
                'L' => write!(text, "l{}", pick(choices.len())).unwrap(),
                _ => text.push(letter),
            }
        }
        text += ";\n";
    }
    text
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_control_flow_gives_each_thread_its_own_answer(blocks in blocks()) {
        Kernel::new(&ptx(&blocks)).shape(2, THREADS).gives(|at| one_thread(&blocks, at / THREADS, at % THREADS));
    }

    #[test]
    fn no_program_panics_or_outlasts_a_cancel(choices in vec(any::<(Index, u64)>(), 1..10), checked: bool) {
        let kernel = &Kernel { checked, ..Kernel::with(DECLARATIONS, &unruly(&choices)).shape(2, THREADS) };
        let (finished, finish) = mpsc::channel::<()>();
        let outcome = std::thread::scope(|scope| {
            scope.spawn(move || {
                let _ = finish.recv_timeout(Duration::from_millis(20));
                kernel.cancel.store(true, Ordering::Relaxed);
            });
            let outcome = kernel.run();
            drop(finished);
            outcome
        });
        if let Err(fault) = outcome {
            prop_assert!(fault.message.contains("kernel `k`"), "{}", fault.message);
        }
    }
}
