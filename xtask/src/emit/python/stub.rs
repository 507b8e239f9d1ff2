//! Writes a module's type stub.

use super::Module;
use super::declarations::{Body, Declarations, Function, Member};
use crate::emit::{File, NOTICE};

const IMPORTS: &str = "# ruff: noqa: E501, F401, F403, I001, RUF100
# fmt: off

import builtins
from enum import IntEnum
from typing import Any, Final

import numpy
from typing_extensions import disjoint_base

from cupria.bindings._typing import Callback, Field, Handle, Integer, Items, Memory, Record, Struct, StructArray, Text
";

/// The type of a value that Python receives.
fn received(ty: &str) -> String {
    match ty {
        "void" => "None".into(),
        "f32" | "f64" => "builtins.float".into(),
        "bool" | "bytes" | "str" => format!("builtins.{ty}"),
        _ if ty.ends_with("]char") || ty.ends_with("]u8") => "builtins.bytes".into(),
        _ if ty.starts_with('[') => list_of(ty.split_once(']').map_or(ty, |(_, element)| element)),
        _ if is_class(ty) => ty.into(),
        _ => "builtins.int".into(),
    }
}

fn list_of(element: &str) -> String {
    format!("builtins.list[{}]", received(element))
}

fn is_class(ty: &str) -> bool {
    let is_word = ty.starts_with(|first: char| first.is_alphabetic() || first == '_');
    is_word && (ty.contains(char::is_uppercase) || ty.contains('_') || ty == "dim3")
}

fn target(ty: &str) -> &str {
    ty.strip_prefix('*').unwrap_or(ty)
}

fn verb(member: &Member) -> &str {
    member.role.split(' ').next().unwrap_or_default()
}

/// The type of the argument for a parameter, if Python gives one.
fn argument(declarations: &Declarations, parameter: &Member) -> Option<String> {
    let value = |ty: &str| match ty {
        "bytes" | "str" => "Text".into(),
        "f32" | "f64" => "builtins.float".into(),
        "bool" => "builtins.bool".into(),
        _ if ty.starts_with('*') => "Memory".into(),
        _ if declarations.records.iter().any(|record| record.name == ty) => ty.to_owned(),
        _ if is_class(ty) => "Integer | None".into(),
        _ => "Integer".into(),
    };
    Some(match verb(parameter) {
        "" => value(&parameter.ty),
        "indirect" | "inout" => value(target(&parameter.ty)),
        "field" if parameter.ty.ends_with("]char") => "builtins.str | builtins.bytes".into(),
        "field" if parameter.ty.starts_with(['[', '*']) => "Items".into(),
        "field" => value(&parameter.ty),
        "room" => "Integer".into(),
        "rows" | "updated_rows" => "Items".into(),
        "count" => "Integer = 0".into(),
        "pointee" | "updated" | "versioned" => {
            format!("{} | builtins.int | None", received(target(&parameter.ty)))
        }
        "memory" | "reads" | "writes" => "Memory".into(),
        "list" | "optional_list" | "updated_list" | "options" => "Items".into(),
        "callback" => "Callback".into(),
        "arguments" | "attribute" | "callback_data" => "Any".into(),
        _ => return None,
    })
}

fn result(parameter: &Member) -> Option<String> {
    let element = target(&parameter.ty);
    Some(match verb(parameter) {
        "out" | "inout" | "count" | "updated" => received(element),
        "out_sized" | "updated_rows" => received(element),
        "out_array" | "out_field" if parameter.ty.ends_with("char") => "builtins.str".into(),
        "out_array" | "out_field" if parameter.ty.ends_with("u8") => "builtins.bytes".into(),
        "out_array" if !is_class(element) => "builtins.memoryview".into(),
        "out_array" | "out_field" => received(element),
        "out_list" => list_of(element),
        "out_borrowed" => list_of(target(element)),
        "out_text" => "builtins.bytes".into(),
        "out_attribute" => "Any".into(),
        "out_attributes" => "builtins.list[Any]".into(),
        _ => return None,
    })
}

fn function(module: &Module, declarations: &Declarations, function: &Function) -> String {
    let arguments = function
        .parameters
        .iter()
        .filter_map(|item| Some(format!("{}: {}", item.name, argument(declarations, item)?)));
    let mut results: Vec<_> = function.parameters.iter().filter_map(result).collect();
    if function.result != "status" {
        results = vec![received(&function.result)];
    }
    if module.dropped_prefix.is_none() {
        // A result is None after a failure. `Any` spares callers who check the status a second check.
        results = [module.status.into()]
            .into_iter()
            .chain(results.iter().map(|ty| format!("{ty} | Any")))
            .collect();
    }
    let returned = match &results[..] {
        [] => "None".into(),
        [one] if module.dropped_prefix.is_some() => one.clone(),
        _ => format!("builtins.tuple[{}]", results.join(", ")),
    };
    format!("def {}({}) -> {returned}: ...\n", function.name, arguments.collect::<Vec<_>>().join(", "))
}

fn fields(declarations: &Declarations, members: &[Member]) -> String {
    let field = |field: &Member| match declarations.records.iter().find(|record| record.name == field.ty) {
        Some(super::declarations::Record { body: Body::Own(_, inner), .. }) if field.name == "_" => {
            fields(declarations, inner)
        }
        _ if verb(field) == "list" && is_class(target(&field.ty)) => {
            format!("    {}: Field[{}]\n", field.name, list_of(target(&field.ty)))
        }
        _ => format!("    {}: Field[{}]\n", field.name, received(&field.ty)),
    };
    members.iter().map(field).collect()
}

/// A class of the snake_case libraries, and its dtype.
fn structure(declarations: &Declarations, name: &str, head: &str, members: &[Member]) -> String {
    let is_array = head.split(' ').any(|mark| mark == "array");
    let field = |field: &Member| {
        let ty = match field.ty.as_str() {
            _ if is_array || verb(field) == "list" => "Any".into(),
            ty if ty.ends_with("]char") => "builtins.str".into(),
            ty if ty.starts_with('[') => "Any".into(),
            ty => received(ty),
        };
        format!("    {}: Field[{ty}]\n", field.name)
    };
    let flattened = members.iter().flat_map(|member| {
        match declarations.records.iter().find(|record| member.name == "_" && record.name == member.ty) {
            Some(super::declarations::Record { body: Body::Own(_, inner), .. }) => inner.as_slice(),
            _ => std::slice::from_ref(member),
        }
    });
    let fields: String = flattened.map(field).collect();
    let dtype =
        head.split_once("dtype=").map_or(String::new(), |(_, name)| format!("{name}: numpy.dtype[Any]\n"));
    format!("class {name}({}):\n{fields}{dtype}", if is_array { "StructArray" } else { "Struct" })
}

pub fn stub(module: &Module, declarations: &Declarations) -> File {
    let mut text = format!("# {NOTICE}\n{IMPORTS}");
    if module.name == "nvml" {
        // It has a class of that name.
        text = text.replace(" Memory,", "") + "from cupria.bindings._extras.nvml_checks import *\n";
    }
    if module.name != "nvrtc" {
        text += &format!("from cupria.bindings._extras.{} import *\n", module.name);
    }
    if module.dropped_prefix.is_none() {
        if module.name == "runtime" {
            text += "from cupria.bindings import driver\n";
        }
        text += "def sizeof(objType: builtins.type) -> builtins.int: ...\n";
        text.extend(
            module.api.constants.iter().map(|constant| format!("{}: Final[builtins.int]\n", constant.name)),
        );
        text.extend(module.handles.iter().map(|(name, _)| match module.api.from_driver.get(*name) {
            _ if module.is_shared(name) => format!("{name} = driver.{name}\n"),
            Some(base) => format!("class {name}(driver.{base}): ...\n"),
            None if *name == "CUstream" => format!("@disjoint_base\nclass {name}(Handle):\n    def __cuda_stream__(self) -> tuple[int, int]: ...\n"),
None => format!("@disjoint_base\nclass {name}(Handle): ...\n"),
        }));
    }
    let enums = module.enums.iter().map(|(name, item)| (module.spelling(name, item), *item));
    for ((name, prefix), enumeration) in
        enums.chain(module.spelled_enums.iter().map(|item| ((item.name.as_str(), ""), item)))
    {
        text += &format!("class {name}(IntEnum):\n");
        let members = enumeration.members.iter();
        let shown = |value: i64| if name == "RUSD" { i128::from(value as u64) } else { value.into() };
        text.extend(
            members.map(|(member, value)| format!("    {} = {}\n", &member[prefix.len()..], shown(*value))),
        );
    }
    text.extend(declarations.records.iter().map(|record| match &record.body {
        Body::Own(head, members) if module.dropped_prefix.is_some() => {
            structure(declarations, &record.name, head, members)
        }
        Body::Own(_, members) => {
            let has_pairs = module.name == "driver" && members.iter().any(|field| field.name == "dsts");
            let method = if has_pairs {
                "    def set_dsts_srcs(self, dsts: Items, srcs: Items) -> None: ...\n"
            } else {
                ""
            };
            format!("class {}(Record):\n{}{method}", record.name, fields(declarations, members))
        }
        Body::NameOf(base) => format!("class {}({base}): ...\n", record.name),
    }));
    text.extend(declarations.functions.iter().map(|item| function(module, declarations, item)));
    // The functions that are written by hand.
    text += match module.name {
        "cudla" => include_str!("../../../roles/cudla-stubs.txt"),
        "cufile" => include_str!("../../../roles/cufile-stubs.txt"),
        "nvrtc_v2" => include_str!("../../../roles/nvrtc_v2-stubs.txt"),
        _ => "",
    };
    let path =
        module.name.strip_suffix("_v2").map_or_else(|| module.name.into(), |name| format!("_v2/{name}"));
    File { path: format!("python/cupria/bindings/{path}.pyi"), text }
}
