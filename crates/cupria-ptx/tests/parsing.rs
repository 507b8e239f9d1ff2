//! What `parse` makes of compiled and hand-written PTX, and of text that is neither.

#![allow(clippy::unwrap_used)]

use cupria_ptx::Operand::Immediate;
use cupria_ptx::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SAMPLE: &str = include_str!("data/sample.ptx");
const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";
const REGISTERS: &str = ".reg .b32 %r<4>; .reg .b64 %rd<4>; .reg .pred %p<2>; .reg .b16 %h;";

/// The statements are on line 5.
fn kernel(statements: &str) -> Result<Module, Error> {
    parse(&format!("{HEADER}.entry k(.param .u64 out) {{ {REGISTERS}\n{statements}\n}}"))
}

fn operations(statements: &str) -> Vec<Operation> {
    let mut instructions = kernel(statements).unwrap().functions.remove(0).instructions;
    assert_eq!(instructions.pop().unwrap().operation, Operation::Return);
    instructions.into_iter().map(|instruction| instruction.operation).collect()
}

fn variable<'m>(module: &'m Module, name: &str) -> &'m Variable {
    module.variables.iter().find(|variable| variable.name == name).unwrap()
}

#[test]
fn reads_variables_and_their_relocations() {
    let module = link(vec![parse(SAMPLE).unwrap()]).unwrap();
    let table = variable(&module, "table");
    assert_eq!((table.size, &table.initial[..9]), (16, &[1, 0, 0, 0, 254, 255, 255, 255, 3][..]));
    let symbol = Symbol::Variable(module.variables.iter().position(|other| other == table).unwrap() as u32);
    let whole = Relocation { offset: 0, size: 8, shift: 0, symbol, generic: true, addend: 8 };
    assert_eq!(variable(&module, "third").relocations, [whole]);
    let bytes: Vec<_> = (0..8)
        .map(|byte| Relocation { offset: 1 + u64::from(byte), size: 1, shift: 8 * byte, addend: 4, ..whole })
        .collect();
    assert_eq!(variable(&module, "tagged").relocations, bytes);
    let Symbol::Function(second) = variable(&module, "steps").relocations[1].symbol else { unreachable!() };
    assert_eq!(module.functions[second as usize].name, "_Z6squarei");
    assert_eq!(variable(&module, "total").initial, 2.5_f64.to_le_bytes());
    assert!(variable(&module, "total").managed);
    assert_eq!(variable(&module, "weights").space, Space::Const);
    assert!(variable(&module, "staged").is_dynamic_shared());
}

#[test]
fn reads_launch_bounds_and_source_locations() {
    let module = parse(SAMPLE).unwrap();
    let function = module.functions.iter().find(|function| function.name == "sample").unwrap();
    let kernel = function.kernel.as_ref().unwrap();
    assert_eq!((kernel.max_threads, kernel.min_blocks), (Some([128, 1, 1]), Some(2)));
    assert_eq!(kernel.params, read_signatures(SAMPLE).unwrap()[0].params);
    let product = (function.instructions.iter())
        .find(|found| matches!(found.operation, Operation::Load { space: Space::Const, .. }))
        .unwrap();
    assert!(SAMPLE.lines().nth(product.line as usize - 1).unwrap().contains("ld.const"));
    let inner = function.locations[product.location.unwrap() as usize];
    let outer = function.locations[inner.inlined_at.unwrap() as usize];
    assert_eq!((module.files[inner.file as usize].as_str(), inner.line, outer.line), ("sample.cu", 14, 22));
}

#[test]
fn line_endings_and_a_byte_order_mark_change_nothing() {
    assert_eq!(parse(&format!("\u{feff}{}\0", SAMPLE.replace('\n', "\r\n"))), parse(SAMPLE));
    let module = parse(&format!("{HEADER}.file 3 \"caf\\303\\251 x\\\\é.cu\", 1, 2")).unwrap();
    assert_eq!(module.files, ["café x\\é.cu"]);
}

#[test]
fn names_and_labels_belong_to_their_block() {
    let found = operations(
        "{ .reg .b32 %r1; L: mov.b32 %r1, 0; bra L; } { L: bra L; bra END; } mov.b32 %r1, 0; END:",
    );
    let assign = |to| Operation::Move { ty: Type::B32, to: Register(to), from: Immediate(0) };
    let branch = |target| Operation::Branch { target };
    assert_eq!(found, [assign(0), branch(0), branch(2), branch(5), assign(1)]);
    let table = operations("A: t: .branchtargets B, A; brx.idx %r0, t; B:");
    assert!(matches!(&table[0], Operation::BranchIndexed { targets, .. } if targets == &[1, 0]));
}

#[test]
fn only_registers_that_are_used_are_counted() {
    let module =
        kernel(".reg .f64 %f<4000000000>; .reg .v2 .f32 v; mov.f64 %f3999999999, 1; mov.f32 v.y, 0;");
    assert_eq!(module.unwrap().functions[0].registers, [Type::F64, Type::F32, Type::F32]);
}

#[test]
fn constants_take_the_format_of_their_instruction() {
    for (statement, bits) in [
        ("mov.u32 %r0, -1", 0xffff_ffff),
        ("mov.s32 %r0, (1 << 4 | 3) * -2 + WARP_SZ", -6_i64 as u64),
        ("mov.u32 %r0, 7 % 4 == 3 && 2 <= 1 ? 5 : ~0 >> 60", 15),
        ("mov.f32 %r0, 1.5", 0x3fc0_0000),
        ("mov.f32 %r0, 0f7F800001", 0x7f80_0001),
        ("mov.f64 %rd0, -0f3FC00000", (-1.5_f64).to_bits()),
        ("mov.pred %p0, -1", 1),
    ] {
        let found = operations(&format!("{statement};"));
        assert!(matches!(found[..], [Operation::Move { from, .. }] if from == Immediate(bits)), "{found:?}");
    }
}

#[test]
fn nested_initialisers_leave_gaps() {
    let module = parse(&format!("{HEADER}.const .u16 a[][3] = {{{{1}}, {{2, 0xFF00(0x304)}}}};")).unwrap();
    assert_eq!(
        (module.variables[0].size, &module.variables[0].initial[..]),
        (12, &[1, 0, 0, 0, 0, 0, 2, 0, 3, 0][..])
    );
}

#[test]
fn calls_share_frame_space_but_locals_keep_theirs() {
    let module = kernel(
        "{ .param .b64 a; } { .param .b64 b; } .local .b32 x; { .param .b32 c; st.param.b32 [c], 0; }",
    );
    let function = &module.unwrap().functions[0];
    let address = Address { base: Base::Symbol(Symbol::Frame(12)), offset: 0 };
    assert_eq!((function.frame_size, function.frame_align), (16, 8));
    assert!(matches!(
        function.instructions[0].operation,
        Operation::Store { space: Space::Local, address: found, .. } if found == address
    ));
}

#[test]
fn an_alias_calls_its_original() {
    let module =
        parse(&format!("{HEADER}.func f(.reg .b32 x) {{}} .func g(.reg .b32 x); .alias g, f;")).unwrap();
    let arguments = vec![Slot::Register(Register(0))];
    let call = Operation::Call { callee: Callee::Direct(0), arguments, results: Vec::new() };
    assert_eq!(module.functions[1].instructions[0].operation, call);
}

#[test]
fn what_is_not_supported_keeps_its_name() {
    for statement in [
        "tld4.r.2d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%rd0, {%r0, %r1}]",
        "tex.a1d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%rd0, {%r0, %r1}]",
        "tex.2d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%rd0, {%r0, %r1}], {%r2, %r3}",
        "tex.2d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%rd0, %rd0, {%r0, %r1}]",
        "tex.grad.1d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%rd0, {%r0}], {%r1}, {%r2}",
        "tex.2d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%rd0, {%r0, %r1}], %r2",
        "tex.1d.v4.f16.f32 {%h, %h, %h, %h}, [%rd0, {%r0}]",
        "tex.1d.v2.f16x2.f32 {%r0, %r1}, [%rd0, {%r0}]",
        "tex.level.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [%rd0, {%r0}], %r1",
        "tex.cube.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%rd0, {%r0, %r1, %r2, %r2}]",
        "txq.width.b32 %r0, [%rd0]",
        "suq.width.b32 %r0, [%rd0]",
        "suld.b.a1d.b32.trap {%r0}, [%rd0, {%r0, %r1}]",
        "sured.b.add.1d.u32.trap [%rd0, {%r0}], %r1",
        "sust.p.1d.b32.trap [%rd0, {%r0}], {%r1}",
        "tcgen05.fence::before_thread_sync",
        "redux.sync.min.f32 %r0, %r1, -1",
        "vadd.u32.u32.u32 %r0, %r1.b0, %r2",
        "mov.u32 %r0, %pm0",
    ] {
        let name = statement.split(' ').next().unwrap().to_owned();
        assert_eq!(operations(&format!("{statement};")), [Operation::Unsupported { name }]);
    }
}

#[test]
fn a_texture_or_surface_reference_is_not_supported() {
    let body =
        "tex.1d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [image, {%r0}]; suld.b.1d.b32.trap {%r0}, [canvas, {0}];";
    let references = ".global .texref image; .global .surfref canvas;";
    let module = parse(&format!("{HEADER}{references} .entry k() {{ {REGISTERS} {body} }}")).unwrap();
    for instruction in &module.functions[0].instructions[..2] {
        assert!(matches!(instruction.operation, Operation::Unsupported { .. }));
    }
}

#[test]
fn mistakes_name_their_line_and_cause() {
    for (statements, cause) in [
        ("oops [%rd0], 1;", "`oops` is not an instruction"),
        ("add.s32 %r0, %r1;", "expected 3 operands, found 2"),
        ("add %r0, %r1, %r2;", "a type is missing"),
        ("add.s32 %r0, %r4, 1;", "`%r4` is not declared"),
        ("add.s32 %r0, %h, 1;", "a .b16 register cannot stand for a .s32"),
        ("add.s32 %r0, %r1, 1.5;", "expected an integer"),
        ("add.s32 1, %r1, 1;", "must be a register"),
        ("@%r0 ret;", "expected a predicate"),
        ("bra nowhere;", "the label `nowhere` is not defined"),
        ("L: L:", "`L` is defined twice"),
        ("ld.shared.u32 %r0, [out];", "another state space"),
        ("st.param.u32 [out], 1;", "read-only"),
        ("ld.v4.u32 {%r0, %r1}, [%rd0];", "expected 4 values"),
        ("suld.b.2d.b32.trap {%r0}, [%rd0, {%r0}];", "expected 2 values"),
        ("suld.b.1d.b32.trap {%r0}, [%rd0];", "expected a handle and coordinates"),
        ("suld.b.1d.b32.trap {%r0}, [%r0, {%r0}];", "a .b32 register cannot stand for a .u64"),
        (&format!("suld.b.1d.b32.trap {{%r0}}, {}", "[%rd0, ".repeat(100_000)), "expected `]`"),
        ("mov.u32 %r0, 1 / 0;", "`/` is not defined"),
        ("call k;", "is a kernel"),
        (".const .b8 a[1] = {1, 2};", "too many values"),
        (".local .b8 a[524289];", "more than 512 KiB"),
        (".global .b64 a[65536][65536];", "larger than 4 GiB"),
        (".global .b8 a[2][1 << 30] = {{}, {1}};", "more than 256 MiB"),
        (&"{".repeat(100_000), "nested more than 64 deep"),
        (&format!("mov.u32 %r0, {};", "-(".repeat(100_000)), "nested more than 64 deep"),
    ] {
        let error = kernel(statements).unwrap_err();
        assert!(error.line == 5 && error.message.contains(cause), "{statements:.40}: {error}");
    }
    assert!(parse(&" ".repeat(MAX_MODULE_BYTES + 1)).unwrap_err().message.contains("larger than"));
}

/// Checks the promises that let an interpreter index without looking.
fn check_indices(module: &Module) {
    for function in module.functions.iter().filter(|function| function.linkage != Linkage::External) {
        assert!(matches!(
            function.instructions.last(),
            Some(Instruction { operation: Operation::Return, guard: None, .. })
        ));
        for (index, location) in function.locations.iter().enumerate() {
            assert!((location.file as usize) < module.files.len());
            assert!(location.inlined_at.is_none_or(|caller| (caller as usize) < index));
        }
        for instruction in &function.instructions {
            match &instruction.operation {
                Operation::Branch { target } => assert!((*target as usize) < function.instructions.len()),
                Operation::Call { callee: Callee::Direct(index), arguments, .. } => {
                    assert_eq!(module.functions[*index as usize].params.len(), arguments.len());
                }
                _ => {}
            }
        }
    }
    for variable in &module.variables {
        assert!(variable.initial.len() as u64 <= variable.size);
        assert!(
            variable.relocations.iter().all(|found| found.offset + u64::from(found.size) <= variable.size)
        );
    }
}

fn check_text(text: &str) {
    match parse(text).and_then(|module| link(vec![module])) {
        Ok(module) => check_indices(&module),
        Err(error) => assert!((1..=text.lines().count() + 1).contains(&error.line), "{error}"),
    }
}

#[rustfmt::skip]
const OPCODES: &[&str] = &[
    "add", "mad", "madc", "min", "dp2a", "shf", "lop3", "bfi", "fma", "set", "setp", "selp", "slct", "cvt", "mov",
    "ld", "st", "atom", "red", "cvta", "isspacep", "cp.async", "alloca", "bar", "bar.red", "vote", "shfl", "match",
    "redux", "call", "brx.idx", "vset4", "nanosleep", "tex.1d.v4.f32.f32", "tex.level.2d.v4.s32.f32", "suld.b.1d.b32",
    "sust.b.2d.v2.b32",
];
#[rustfmt::skip]
const MODIFIERS: &[&str] = &[
    ".b32", ".u32", ".s32", ".f32", ".b64", ".u64", ".pred", ".f16x2", ".b128", ".v2", ".lo", ".wide", ".cc", ".lt",
    ".and", ".add", ".cas", ".sync", ".all", ".popc", ".shared", ".global", ".L2::cache_hint", ".rzi", ".pack",
];
#[rustfmt::skip]
const OPERANDS: &[&str] = &[
    "%r0", "%r1", "%rd0", "%p0", "!%p1", "%p0|%p1", "4", "-1.5", "_", "[%rd0+8]", "[out]", "{%r0, %r1}", "{}",
    "(%r0)", "()", "%tid", "%tid.x", "out", "k", "[%rd0, %r0]", "[%rd0, {%r0, %r1}]", "[%rd0, {}]",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_ptx_is_an_error_or_a_sound_module(
        edits in prop::collection::vec((0..SAMPLE.len(), 0..12_usize, 0..SAMPLE.len(), 0..12_usize), 1..3),
        stray in prop::option::weighted(0.2, (0..SAMPLE.len(), any::<u8>())),
    ) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        if let Some((at, byte)) = stray {
            bytes[at] = byte;
        }
        for (at, removed, from, added) in edits {
            let cut = at.min(bytes.len())..(at + removed).min(bytes.len());
            bytes.splice(cut, SAMPLE.bytes().skip(from).take(added));
        }
        check_text(&String::from_utf8_lossy(&bytes));
    }

    #[test]
    fn any_mix_of_modifiers_and_operands_is_an_error_or_a_sound_module(
        modifiers in prop::collection::vec(prop::sample::select(MODIFIERS), 0..4),
        operands in prop::collection::vec(prop::sample::select(OPERANDS), 0..6),
    ) {
        for opcode in OPCODES {
            let statement = format!("{opcode}{} {};", modifiers.concat(), operands.join(", "));
            check_text(&format!("{HEADER}.entry k(.param .u64 out) {{ {REGISTERS} {statement} }}"));
        }
    }
}
