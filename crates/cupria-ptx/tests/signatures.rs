//! The signature reader on hand-written and generated text. The `cupria` crate runs it on NVRTC's output.

use cupria_ptx::ParamKind::{Bytes, Float, Integer, Pointer, Untyped};
use cupria_ptx::read_signatures;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const MODULE: &str = r#"// .entry in_a_comment() { é
.version 8.0
.target sm_90
#line 3 "{"
.file 1 "C:\\a { .entry in_a_string() é\"
.global .b8 table[2] = {123, 125};
.extern .entry declared(.param .u32 a);
.func (.param .b32 result) helper(.param .b32 x) { { ret; } }
/* .entry in_a_block_comment() {
*/
.visible .entry first(
    .param .u8 a, // .param .u8 not_one,
    .param .f64 b,
    .param .align 2 .b8 c[6],
    .param .u64 .ptr.global.align 128 d,
    .param .s16 e,
    .param .align 1 .b32 f,
    .param .align 16 .f32 g[0x3]
)
.maxntid 128, 1, 1
.pragma "nounroll";
{
    { .pragma "}"; } // }
    /* } */ ld.v2.u32 {%r1, %r2}, [8/2];
}
.weak .entry $second() { ret; }
.entry third { ret; }
.section .debug_str { .b8 0 }
"#;

#[test]
fn reads_kernels_and_nothing_else() {
    let kernels = read_signatures(MODULE).unwrap();
    let names: Vec<_> = kernels.iter().map(|kernel| (kernel.name.as_str(), kernel.params.len())).collect();
    assert_eq!(names, [("first", 7), ("$second", 0), ("third", 0)]);
    let params: Vec<_> = kernels[0].params.iter().map(|p| (p.kind, p.size, p.align, p.offset)).collect();
    let expected = [
        (Integer, 1, 1, 0),
        (Float, 8, 8, 8),
        (Bytes, 6, 2, 16),
        (Pointer, 8, 8, 24),
        (Integer, 2, 2, 32),
        (Untyped, 4, 4, 36),
        (Bytes, 12, 16, 48),
    ];
    assert_eq!(params, expected);
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    let saved = format!("\u{feff}{}\0{{", MODULE.replace('\n', "\r\n"));
    assert_eq!(read_signatures(&saved), read_signatures(MODULE));
}

#[test]
fn an_error_gives_its_line_and_cause() {
    for (text, line, cause) in [
        ("\n.entry (", 2, "expected a kernel's name, found `(`"),
        (".entry k(\n.param .u32 a\n.param .u32 b) {}", 3, "expected `,`"),
        (".entry k(.param .u32 a,\n) {}", 2, "expected `.param`"),
        (".entry k(\n.param .u33 a) {}", 2, "found `.u33`"),
        (".entry k(.param .align 0 .b8 a[1]) {}", 1, "power of two"),
        (".entry k(.param .b8 a[]) {}", 1, "expected a 32-bit integer"),
        (".entry k(.param .u64 a[0x20000000]) {}", 1, "4 GiB"),
        (".entry k(.param .b8 a[0xffffffff], .param .b8 b) {}", 1, "4 GiB"),
        (".entry k()\n.entry l() {}", 2, "the kernel's body"),
        (".entry k()\n{\n{ }\n", 2, "`{` is never closed"),
        ("{\n/*\n}", 2, "comment is never closed"),
        ("\n\n.file 1 \"a\n\"", 3, "string is never closed"),
        ("{}\n}", 2, "closes nothing"),
        ("\u{7f}ELF", 1, "unexpected byte 0x7f"),
    ] {
        let error = read_signatures(text).unwrap_err();
        assert!(error.line == line && error.message.contains(cause), "{text:?} gave {error}");
    }
}

#[test]
fn nesting_uses_no_stack() {
    let text = format!(".entry k() {}{}", "{".repeat(1 << 20), "}".repeat(1 << 20));
    assert_eq!(read_signatures(&text).unwrap().len(), 1);
}

#[test]
fn a_module_cut_anywhere_gives_an_error_or_its_first_kernels() {
    let whole = read_signatures(MODULE).unwrap();
    for (end, _) in MODULE.char_indices() {
        assert!(whole.starts_with(&read_signatures(&MODULE[..end]).unwrap_or_default()));
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_text_gives_a_sound_layout_or_an_error_inside_it(
        edits in prop::collection::vec((any::<prop::sample::Index>(), r#"[{}()\[\]",;./*\\#0-9é\n]{0,3}|\PC"#), 1..6),
    ) {
        let mut pieces: Vec<String> = MODULE.chars().map(String::from).collect();
        for (at, replacement) in edits {
            *at.get_mut(&mut pieces) = replacement;
        }
        let text = pieces.concat();
        match read_signatures(&text) {
            Ok(kernels) => for kernel in kernels {
                prop_assert!(kernel.params.iter().all(|param| param.offset % param.align == 0));
                prop_assert!(kernel.params.is_sorted_by(|a, b| a.offset + a.size <= b.offset));
            },
            Err(error) => prop_assert!((1..=text.split('\n').count()).contains(&error.line)),
        }
    }
}
