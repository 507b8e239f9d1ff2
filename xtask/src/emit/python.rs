//! Writes the tables of cupria-py-bindings, and the stubs of the modules that they fill.

use super::{File, NOTICE};
use crate::api::{Api, Enum, Scalar, Type};
use crate::library::Library;

pub fn files(apis: &[(&Library, Api)]) -> Vec<File> {
    let modules: Vec<_> = apis.iter().map(|(library, api)| Module::new(library, api)).collect();
    let tables = File {
        path: "crates/cupria-py-bindings/src/generated.rs".into(),
        text: format!(
            "// {NOTICE}\n\ntables! {{\n{}}}\n",
            modules.iter().map(Module::tables).collect::<String>()
        ),
    };
    modules.iter().map(Module::stub).chain([tables]).collect()
}

/// What one module of `cupria.bindings` holds.
struct Module<'a> {
    name: &'a str,
    api: &'a Api,
    /// Each class with its variant of `Storage`.
    handles: Vec<(&'a str, &'static str)>,
    /// An alias of an enum is a class of its own, as upstream has it.
    enums: Vec<(&'a str, &'a Enum)>,
}

impl<'a> Module<'a> {
    fn new(library: &'a Library, api: &'a Api) -> Self {
        let mut handles: Vec<_> = api.handles.iter().map(|name| (name.as_str(), "Pointer")).collect();
        let mut enums: Vec<_> = api.enums.iter().map(|item| (item.name.as_str(), item)).collect();
        for alias in &api.aliases {
            let name = alias.name.as_str();
            match api.canonical(&alias.ty) {
                Type::Pointer { .. } => handles.push((name, "Pointer")),
                Type::Scalar(Scalar::I32) => handles.push((name, "I32")),
                Type::Scalar(Scalar::U32) => handles.push((name, "U32")),
                // An opaque type is known by its address.
                Type::Scalar(Scalar::U64) | Type::Void => handles.push((name, "U64")),
                Type::Named(target) => enums.extend(api.enumeration(&target).map(|item| (name, item))),
                _ => {}
            }
        }
        Self { name: library.name, api, handles, enums }
    }

    fn tables(&self) -> String {
        let section = |title: &str, rows: Vec<String>| {
            let rows: String = rows.iter().map(|row| format!("            {row},\n")).collect();
            format!("        {title} {{\n{rows}        }}\n")
        };
        let handles = self.handles.iter().map(|(name, storage)| format!("{name}: {storage}"));
        let enums = self.enums.iter().map(|(name, _)| (*name).to_owned());
        let constants = self.api.constants.iter().map(|item| format!("{} = {}", item.name, item.value));
        format!(
            "    {} {{\n{}{}{}    }}\n",
            self.name,
            section("handles", handles.collect()),
            section("enums", enums.collect()),
            section("constants", constants.collect())
        )
    }

    fn stub(&self) -> File {
        let mut text = format!("# {NOTICE}\n{STUB_IMPORTS}\n__all__ = [\n");
        let constants = self.api.constants.iter().map(|constant| constant.name.as_str());
        let classes =
            self.handles.iter().map(|(name, _)| *name).chain(self.enums.iter().map(|(name, _)| *name));
        text.extend(classes.chain(constants.clone()).map(|name| format!("    \"{name}\",\n")));
        text += "]\n\n";
        text.extend(constants.map(|name| format!("{name}: Final[int]\n")));
        text += STUB_HANDLE_BASE;
        text.extend(
            self.handles.iter().map(|(name, _)| format!("\n@disjoint_base\nclass {name}(_Handle): ...\n")),
        );
        for (name, enumeration) in &self.enums {
            text += &format!("\nclass {name}(IntEnum):\n");
            text.extend(
                enumeration.members.iter().map(|(member, value)| format!("    {member} = {value}\n")),
            );
        }
        File { path: format!("python/cupria/bindings/{}.pyi", self.name), text }
    }
}

const STUB_IMPORTS: &str = "# ruff: noqa: RUF022

from enum import IntEnum
from typing import Final, SupportsIndex, SupportsInt, type_check_only

from typing_extensions import disjoint_base
";

const STUB_HANDLE_BASE: &str = "
@type_check_only
class _Handle:
    def __init__(self, init_value: SupportsIndex | SupportsInt = 0, _ptr: SupportsIndex = 0) -> None: ...
    def __int__(self) -> int: ...
    def __index__(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def getPtr(self) -> int: ...
";
