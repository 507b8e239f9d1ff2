//! How `link` settles the names that modules share.

#![allow(clippy::unwrap_used)]

use cupria_ptx::{Callee, Error, Function, Linkage, Module, Operation, Symbol, link, parse};

fn linked(texts: &[&str]) -> Result<Module, Error> {
    link(texts.iter().map(|text| parse(&format!(".version 8.0\n.target sm_80\n{text}")).unwrap()).collect())
}

fn function<'m>(module: &'m Module, name: &str) -> &'m Function {
    module.functions.iter().find(|function| function.name == name).unwrap()
}

/// The initial bytes of the variable whose address a function takes first.
fn value_seen_by<'m>(module: &'m Module, name: &str) -> &'m [u8] {
    let Operation::AddressOf { symbol: Symbol::Variable(index), .. } =
        function(module, name).instructions[0].operation
    else {
        unreachable!()
    };
    &module.variables[index as usize].initial
}

fn user(name: &str, declaration: &str) -> String {
    format!("{declaration}; .visible .func {name}() {{ .reg .b64 a; mov.u64 a, x; }}")
}

#[test]
fn a_call_reaches_another_module_and_keeps_its_file() {
    let module = linked(&[
        ".file 1 \"a.cu\" .extern .func f(); .visible .entry k() { call f; }",
        ".file 1 \"b.cu\" .visible .func f() { .loc 1 7 1 trap; }",
    ])
    .unwrap();
    let Operation::Call { callee: Callee::Direct(index), .. } =
        function(&module, "k").instructions[0].operation
    else {
        unreachable!()
    };
    let callee = &module.functions[index as usize];
    assert_eq!((module.functions.len(), &callee.instructions[0].operation), (2, &Operation::Trap));
    assert_eq!(module.files[callee.locations[0].file as usize], "b.cu");
}

#[test]
fn visible_beats_weak_and_private_names_stay_apart() {
    let module = linked(&[
        &user("weak", ".weak .global .b8 x = 1"),
        &user("private", ".global .b8 x = 2"),
        &user("external", ".extern .global .b8 x"),
        &user("visible", ".visible .global .b8 x = 3"),
    ])
    .unwrap();
    let seen = ["weak", "private", "external", "visible"].map(|name| value_seen_by(&module, name));
    assert_eq!((seen, module.variables.len()), ([&[3][..], &[2], &[3], &[3]], 2));
}

#[test]
fn the_largest_common_variable_wins() {
    let module =
        linked(&[".common .global .b8 x[2];", ".common .global .b8 x[9];", ".common .global .b8 x[4];"]);
    assert_eq!(module.unwrap().variables.iter().map(|variable| variable.size).collect::<Vec<_>>(), [9]);
}

#[test]
fn only_system_calls_and_dynamic_shared_memory_stay_external() {
    let module = linked(&[
        ".extern .func unused(); .extern .func free(.param .b64 p); .func f() { .param .b64 p; call free, (p); }",
        &user("a", ".extern .shared .align 4 .b8 x[]"),
        &user("b", ".extern .shared .align 16 .b8 x[]"),
    ])
    .unwrap();
    assert_eq!((module.functions.len(), function(&module, "free").linkage), (4, Linkage::External));
    assert!(matches!(&module.variables[..], [shared] if shared.is_dynamic_shared() && shared.align == 16));
}

#[test]
fn conflicts_and_gaps_are_errors() {
    for (texts, cause) in [
        ([".visible .func f() {}", ".visible .func f() {}"], "`f` is defined in more than one module"),
        (
            [".func f() {}", ".extern .func f(); .entry k() { call f; }"],
            "`f` is used, but no module defines it",
        ),
        (["", &user("f", ".extern .global .b8 x")], "`x` is used, but no module defines it"),
        ([".visible .func f() {}", ".extern .func f(.param .b32 a);"], "`f` does not match"),
        ([".visible .const .b8 x;", ".extern .global .b8 x;"], "another size or state space"),
    ] {
        let error = linked(&texts).unwrap_err();
        assert!(error.line == 3 && error.message.contains(cause), "{error}");
    }
}
