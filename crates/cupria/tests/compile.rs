//! Compiles against the real NVRTC, with no driver.

#![cfg(test)]

use std::fs;

use cupria::CodeKind;
use cupria::compile::{Language, OptionValue, PchStatus, Program, ProgramOptions, nvrtc_version};
use cupria_sys::nvrtc;

const KERNEL: &str = r#"extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }"#;
const TEMPLATE: &str = "template <class T> __global__ void fill(T* x) { *x = 1; }";

fn options() -> ProgramOptions {
    ProgramOptions::new().arch("sm_80")
}

fn compile(source: &str, options: ProgramOptions, target: CodeKind) -> cupria::Result<Vec<u8>> {
    Ok(Program::new(source, options)?.compile(target)?.bytes()?.to_vec())
}

fn failure(source: &str, options: ProgramOptions, target: CodeKind) -> String {
    compile(source, options, target).unwrap_err().to_string()
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in: {text}");
}

#[test]
fn one_program_compiles_to_each_target_in_turn() {
    let mut program = Program::new(KERNEL, options()).unwrap();
    for target in [CodeKind::Cubin, CodeKind::LtoIr, CodeKind::Ptx, CodeKind::Cubin] {
        let code = program.compile(target).unwrap();
        assert_eq!(code.bytes().unwrap().starts_with(b"\x7fELF"), target == CodeKind::Cubin);
        assert!(code.bytes().unwrap().len() > 100);
    }
}

/// Where there is a driver, NVRTC answers a repeated compile from its cache.
#[test]
fn a_cubin_comes_with_its_ptx_every_time() {
    for _ in 0..3 {
        let mut program = Program::new(KERNEL, options()).unwrap();
        let cubin = program.compile(CodeKind::Cubin).unwrap();
        assert_mentions(cubin.stored_ptx().unwrap(), &[".entry twice"]);
    }
}

#[test]
fn cuda_headers_need_no_include_path() {
    let source = r#"
        #include <cuda_fp16.h>
        #include <cuda_bf16.h>
        #include <cooperative_groups.h>
        #include <cuda/std/type_traits>
        #include <cub/block/block_reduce.cuh>
        extern "C" __global__ void total(const __half* x, float* sum) {
            using Reduce = cub::BlockReduce<float, 64>;
            __shared__ Reduce::TempStorage scratch;
            *sum = Reduce(scratch).Sum(__half2float(x[cooperative_groups::this_thread_block().thread_rank()]));
        }"#;
    assert!(compile(source, options(), CodeKind::Cubin).unwrap().starts_with(b"\x7fELF"));
}

#[test]
fn the_users_headers_come_before_cudas() {
    let folder = tempfile::Builder::new().prefix("a b, é").tempdir().unwrap();
    fs::write(folder.path().join("cuda_fp16.h"), "#error the user's copy\r\n").unwrap();
    let error = failure("#include <cuda_fp16.h>", options().include_path(folder.path()), CodeKind::Ptx);
    assert_mentions(&error, &["the user's copy"]);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let clean = format!("#define A \\\n1\n{KERNEL}\n");
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    assert_eq!(
        compile(&saved, options(), CodeKind::Ptx).unwrap(),
        compile(&clean, options(), CodeKind::Ptx).unwrap()
    );
}

#[test]
fn a_byte_order_mark_in_a_header_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let [marked, clean] = ["\u{feff}", ""].map(|mark| {
        fs::write(folder.path().join("own.h"), format!("{mark}{KERNEL}\n")).unwrap();
        compile("#include <own.h>", options().include_path(folder.path()), CodeKind::Ptx).unwrap()
    });
    assert_eq!(marked, clean);
}

#[test]
fn a_nul_is_refused_with_its_position() {
    assert_mentions(&failure("// one\n// é\0;", options(), CodeKind::Ptx), &["NUL", "line 2, column 5"]);
    assert_mentions(&failure(KERNEL, options().std("c++17\0"), CodeKind::Ptx), &["NUL", "std"]);
}

#[test]
fn options_that_cannot_give_the_target_are_named() {
    assert_mentions(&failure(KERNEL, options().arch("compute_80"), CodeKind::Cubin), &["arch", "sm_80"]);
    assert_mentions(&failure(KERNEL, options(), CodeKind::Fatbin), &["ptx, cubin or ltoir"]);
}

#[test]
fn a_bad_arch_lists_the_valid_ones() {
    for arch in ["80", "sm_10", "sm_80a", "sm_9999", ""] {
        assert_mentions(&failure(KERNEL, options().arch(arch), CodeKind::Cubin), &["arch", "sm_80, sm_86"]);
    }
}

#[test]
fn the_log_is_in_the_error_and_has_no_nul() {
    let mut program =
        Program::new("__global__ void k() {\n missing(); }", options().name("mine.cu")).unwrap();
    let error = program.compile(CodeKind::Ptx).unwrap_err().to_string();
    assert_mentions(&error, &["NVRTC_ERROR_COMPILATION", "mine.cu(2)", "missing"]);
    assert!(error.contains(program.log().trim_end()) && !error.contains('\0'));
}

#[test]
fn name_expressions_hold_for_one_compile() {
    let mut program = Program::new(TEMPLATE, options()).unwrap();
    let mut ptx = |names: &[&str]| {
        String::from_utf8(program.compile_with_names(CodeKind::Ptx, names).unwrap().bytes().unwrap().to_vec())
            .unwrap()
    };
    assert!(!ptx(&[]).contains(".entry"));
    assert!(ptx(&["fill<int>"]).contains("_Z4fillIiEvPT_"));
    assert_eq!(ptx(&["fill<float>", "fill<char>"]).matches(".entry").count(), 2);
    assert!(!ptx(&[]).contains(".entry"));
    let error = program.compile_with_names(CodeKind::Ptx, &["absent<int>"]).unwrap_err();
    assert_mentions(&error.to_string(), &["absent"]);
}

#[test]
fn macros_stay_text() {
    let source = r#"static_assert(sizeof(WORDS) == 10 && ADD(1, 2) == 3, "");"#;
    let defined = options().define_macro("WORDS", r#""a, -G b=c""#).define_macro("ADD(a, b)", "a + b");
    compile(source, defined, CodeKind::Ptx).unwrap();
    assert_mentions(
        &failure("", options().define_macro("A=1", "B=2"), CodeKind::Ptx),
        &["define_macro", "A=1"],
    );
    assert_mentions(&failure("", options().define_macro("A", "1\n+ 2"), CodeKind::Ptx), &["line break"]);
}

#[test]
fn a_refused_set_changes_nothing() {
    let mut changed = options();
    assert_mentions(
        &changed.set("arch", OptionValue::Integer(80)).unwrap_err().to_string(),
        &["arch", "string"],
    );
    assert_mentions(&changed.set("ark", OptionValue::Integer(80)).unwrap_err().to_string(), &["ark"]);
    assert_eq!(changed, options());
}

#[test]
fn a_precompiled_header_is_created_though_the_heap_is_too_small() {
    if nvrtc_version().unwrap() < (12, 8) {
        return eprintln!("skipped: precompiled headers need NVRTC 12.8");
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("two.h"), "constexpr int two = 2;\n").unwrap();
    let source = format!("#include <two.h>\n{KERNEL}");
    let file = folder.path().join("two.pch");
    let options = options().include_path(folder.path());
    // SAFETY: no other test uses the heap.
    unsafe { nvrtc::nvrtcSetPCHHeapSize(4096) }.unwrap();

    let mut creator = Program::new(&source, options.clone().create_pch(&file)).unwrap();
    assert_eq!(creator.pch_status(), None);
    creator.compile(CodeKind::Ptx).unwrap();
    assert_eq!(creator.pch_status(), Some(PchStatus::Created));

    let mut user = Program::new(&source, options.clone().use_pch(&file)).unwrap();
    user.compile(CodeKind::Ptx).unwrap();
    assert_mentions(user.log(), &["using precompiled header"]);
    assert_eq!(user.pch_status(), None);

    // Each thread needs another size of heap, and none may free or shrink it under another.
    // SAFETY: as above.
    unsafe { nvrtc::nvrtcSetPCHHeapSize(4096) }.unwrap();
    let create = |count: usize| {
        let header: String = (0..count).map(|number| format!("struct S{number} {{ int x; }};\n")).collect();
        fs::write(folder.path().join(format!("{count}.h")), header).unwrap();
        let options = options.clone().create_pch(folder.path().join(format!("{count}.pch")));
        let mut creator = Program::new(&format!("#include <{count}.h>\n{KERNEL}"), options).unwrap();
        creator.compile(CodeKind::Ptx).unwrap();
        assert_eq!(creator.pch_status(), Some(PchStatus::Created));
    };
    std::thread::scope(|scope| _ = [3000, 1, 1000].map(|count| scope.spawn(move || create(count))));
}

#[test]
fn nvvm_ir_compiles_and_names_its_flags_and_compiler() {
    let bitcode = include_bytes!("data/store.bc");
    let mut program = Program::in_language(Language::Nvvm, bitcode, options().ftz(true)).unwrap();
    assert_eq!((program.language(), program.source()), (Language::Nvvm, &bitcode[..]));
    assert_eq!(program.compile(CodeKind::Ptx).unwrap().list_kernels().unwrap()[0].name, "k");
    let flags = [c"-arch=compute_80", c"-ftz=1", c"-gen-lto"].map(ToOwned::to_owned);
    assert_eq!(program.flags(CodeKind::LtoIr).unwrap(), flags);
    let (major, _) = nvrtc_version().unwrap();
    assert!(program.compiler_version(CodeKind::Ptx).unwrap().starts_with(&format!("NVVM {major}.")));

    let twice = Program::in_language(Language::Nvvm, bitcode, options().extra_sources("again", *bitcode));
    assert!(twice.unwrap().compile(CodeKind::Ptx).unwrap_err().to_string().contains("multiply defined"));
}

#[test]
fn ptx_passes_its_options_to_the_linker() {
    let ptx = compile(KERNEL, options(), CodeKind::Ptx).unwrap();
    let given = options()
        .max_register_count(24)
        .time("-")
        .lineinfo(true)
        .ftz(true)
        .ptxas_options("-O1")
        .ptxas_options("-v");
    let program = Program::in_language(Language::Ptx, ptx, given).unwrap();
    let flags = [
        c"-arch=sm_80",
        c"-maxrregcount=24",
        c"-time",
        c"-lineinfo",
        c"-ftz=1",
        c"-Xptxas=-O1",
        c"-Xptxas=-v",
    ];
    assert_eq!(program.flags(CodeKind::Cubin).unwrap(), flags.map(ToOwned::to_owned));
    assert!(program.compiler_version(CodeKind::Cubin).unwrap().starts_with("nvJitLink 1"));
}
