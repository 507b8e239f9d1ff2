//! Writes a library's module of cupria-sys, as input for the macros in that crate's `macros.rs`.

use super::{File, NOTICE, dotted};
use crate::api::{Alias, Api, Constant, Direction, Enum, Function, Length, Parameter, Record, Scalar, Type};
use crate::cuda12::Cuda12;
use crate::library::Library;

const LINE_WIDTH: usize = 110;

pub fn files(library: &Library, api: &Api) -> Vec<File> {
    let handles = api.handles.iter().map(|name| handle(api, name));
    let aliases = api.aliases.iter().map(|Alias { name, ty }| {
        driver_type(api, name).unwrap_or_else(|| format!("pub type {name} = {};\n", type_name(ty)))
    });
    let parts: [(&str, String); 5] = [
        ("constants", api.constants.iter().map(|item| constant(api, item)).collect()),
        ("enums", api.enums.iter().map(enumeration).collect::<Vec<_>>().join("\n")),
        ("functions", functions(library, api)),
        ("records", api.records.iter().map(record).collect::<Vec<_>>().join("\n")),
        ("types", handles.chain(aliases).collect()),
    ];
    let file = |name: &str, body: &str| File {
        path: format!("crates/cupria-sys/src/{}/generated/{name}.rs", library.name),
        text: format!("// {NOTICE}\n\n{body}"),
    };
    let mut root = String::from(concat!(
        "#![allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals, unused_imports)]\n",
        "#![allow(clippy::too_many_arguments, clippy::upper_case_acronyms)]\n\n",
        "use std::ffi::{c_char, c_int, c_long, c_uint, c_ulong, c_void};\n\n",
    ));
    let mut files = Vec::new();
    for (name, body) in parts {
        root += &format!("mod {name};\npub use {name}::*;\n");
        files.push(file(name, &format!("use super::*;\n\n{body}")));
    }
    files.push(file("mod", &root));
    files
}

/// What the runtime's resolver needs for libcudart 12.
pub fn cuda12_file(Cuda12 { symbols, converted, shared_fields }: &Cuda12) -> File {
    let mut text = format!(
        "// {NOTICE}\n\n#![allow(missing_docs, non_camel_case_types, non_snake_case)]\n\n\
         use std::ffi::{{CStr, c_char, c_int, c_uint}};\n\nuse super::*;\n\n\
         /// The functions that libcudart 12 lacks or has under other names, with those names, best first.\n\
         pub static SYMBOLS: &[(&CStr, &[&CStr])] = &[\n"
    );
    for (name, serving) in symbols {
        let serving: Vec<_> = serving.iter().map(|symbol| format!("c\"{symbol}\"")).collect();
        text += &format!("    (c\"{name}\", &[{}]),\n", serving.join(", "));
    }
    text += &format!("];\n\n{}", record(converted));
    let copy = |field: &String| format!("            {0}: other.{0},\n", identifier(field));
    let copies: String = shared_fields.iter().map(copy).collect();
    let old = &converted.name;
    let new = &format!("super::{}", converted.name);
    for (from, to) in [(old, new), (new, old)] {
        text += &format!(
            "\nimpl From<&{from}> for {to} {{\n    fn from(other: &{from}) -> Self {{\n        Self {{\n\
             {copies}            ..Self::default()\n        }}\n    }}\n}}\n"
        );
    }
    File { path: "crates/cupria-sys/src/runtime/generated/cuda12.rs".into(), text }
}

fn driver_type(api: &Api, name: &str) -> Option<String> {
    let original = api.from_driver.get(name)?;
    let renaming = if original == name { String::new() } else { format!(" as {name}") };
    Some(format!("pub use crate::driver::{original}{renaming};\n"))
}

/// A pointer to a constant struct, such as `cudaArray_const_t`, is the same type as the plain one.
fn handle(api: &Api, name: &str) -> String {
    let plain = name.replace("_const_t", "_t");
    if plain != name && api.handle_tags.get(&plain) == api.handle_tags.get(name) {
        return format!("pub use self::{plain} as {name};\n");
    }
    driver_type(api, name).unwrap_or_else(|| format!("c_handle!({name});\n"))
}

/// A C name as a Rust identifier: keywords gain an underscore.
pub fn identifier(name: &str) -> String {
    const KEYWORDS: &[&str] = &[
        "as", "async", "box", "dyn", "final", "fn", "gen", "impl", "in", "let", "loop", "match", "mod",
        "move", "mut", "override", "priv", "pub", "ref", "self", "trait", "type", "use", "virtual", "where",
        "yield",
    ];
    if KEYWORDS.contains(&name) { format!("{name}_") } else { name.into() }
}

fn type_name(ty: &Type) -> String {
    match ty {
        Type::Void => "c_void".into(),
        Type::Scalar(scalar) => scalar_name(*scalar).into(),
        Type::Named(name) => name.clone(),
        Type::Pointer { to, .. } if matches!(**to, Type::Function(_)) => format!("Option<{}>", type_name(to)),
        Type::Pointer { to, to_const } => {
            format!("*{} {}", if *to_const { "const" } else { "mut" }, type_name(to))
        }
        Type::Array(element, length) => format!("[{}; {length}]", type_name(element)),
        Type::Function(signature) => {
            let parameters: Vec<_> = signature.parameters.iter().map(parameter).collect();
            let result = match &signature.result {
                Type::Void => String::new(),
                result => format!(" -> {}", type_name(result)),
            };
            format!("unsafe extern \"C\" fn({}){result}", parameters.join(", "))
        }
    }
}

fn scalar_name(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Bool => "bool",
        Scalar::Char => "c_char",
        Scalar::I8 => "i8",
        Scalar::U8 => "u8",
        Scalar::I16 => "i16",
        Scalar::U16 => "u16",
        Scalar::I32 => "c_int",
        Scalar::U32 => "c_uint",
        Scalar::Long => "c_long",
        Scalar::ULong => "c_ulong",
        Scalar::I64 => "i64",
        Scalar::U64 => "u64",
        Scalar::Size => "usize",
        Scalar::F32 => "f32",
        Scalar::F64 => "f64",
    }
}

fn parameter(parameter: &Parameter) -> String {
    match parameter.name.as_str() {
        "" => type_name(&parameter.ty),
        name => format!("{}: {}", identifier(name), type_name(&parameter.ty)),
    }
}

fn constant(api: &Api, Constant { name, ty, value }: &Constant) -> String {
    let address = format!("std::ptr::without_provenance_mut({value})");
    let value = match api.canonical(ty) {
        Type::Named(handle) if api.is_handle(&handle) => format!("{handle}({address})"),
        Type::Named(enumeration) => format!("{enumeration}({value})"),
        Type::Pointer { .. } => address,
        Type::Scalar(Scalar::U64) => (*value as u64).to_string(),
        _ => value.to_string(),
    };
    format!("pub const {name}: {} = {value};\n", type_name(ty))
}

fn enumeration(enumeration: &Enum) -> String {
    let members: String =
        enumeration.members.iter().map(|(name, value)| format!("    {name} = {value},\n")).collect();
    let integer = if enumeration.is_signed() { "i32" } else { "u32" };
    format!("c_enum! {{ {}({integer}) {{\n{members}}}}}\n", enumeration.name)
}

fn record(record: &Record) -> String {
    let fields = record.fields.iter();
    let fields: String =
        fields.map(|f| format!("    {}: {},\n", identifier(&f.name), type_name(&f.ty))).collect();
    let keyword = if record.is_union { "union" } else { "struct" };
    let alignment = record.alignment.map_or(String::new(), |bytes| format!("#[repr(align({bytes}))] "));
    format!("c_record! {{ {alignment}{keyword} {} {{\n{fields}}}}}\n", record.name)
}

fn functions(library: &Library, api: &Api) -> String {
    let entries: Vec<_> = api.functions.iter().map(|item| function(library, item)).collect();
    format!("c_functions! {{\n    status: {};\n\n{}}}\n", library.status, entries.join("\n"))
}

fn function(library: &Library, function: &Function) -> String {
    let Function { name, symbol, version, signature, .. } = function;
    let mut text: String = notes(library, function).iter().map(|note| format!("    /// {note}\n")).collect();
    let fallback = function.fallback_version.map_or(String::new(), |older| format!(" or {older}"));
    let other_names: String = function.other_names.iter().map(|other| format!(", also {other}")).collect();
    text += &format!("    [c\"{symbol}\" @ {version}{fallback}{other_names}]\n");

    let result = match &signature.result {
        Type::Named(status) if status == library.status => String::new(),
        Type::Void => " -> ()".into(),
        other => format!(" -> {}", type_name(other)),
    };
    let parameters: Vec<_> = signature.parameters.iter().map(parameter).collect();
    let one_line = format!("    fn {name}({}){result};\n", parameters.join(", "));
    if one_line.len() <= LINE_WIDTH {
        return text + &one_line;
    }
    let mut lines: Vec<String> = Vec::new();
    for parameter in parameters {
        match lines.last_mut().filter(|line| line.len() + parameter.len() + 2 <= LINE_WIDTH) {
            Some(line) => *line += &format!(" {parameter},"),
            None => lines.push(format!("        {parameter},")),
        }
    }
    text + &format!("    fn {name}(\n{}\n    ){result};\n", lines.join("\n"))
}

/// The sentences of a function's documentation, all made from its description.
fn notes(library: &Library, function: &Function) -> Vec<String> {
    let mut notes = Vec::new();
    if library.has_version_typedefs || function.version > crate::library::OLDEST_CUDA {
        notes.push(format!("Since CUDA {}.", dotted(function.version)));
    }
    if let Some(older) = function.fallback_version {
        notes.push(format!("Older drivers get the entry point of CUDA {}.", dotted(older)));
    }
    if function.is_deprecated {
        notes.push("Deprecated by NVIDIA.".into());
    }
    for parameter in &function.signature.parameters {
        let Some(usage) = parameter.usage else { continue };
        let verb = match usage.direction {
            Direction::In => "Reads",
            Direction::Out => "Writes",
            Direction::InOut => "Reads and writes",
        };
        let amount = match usage.length {
            Length::One => "one element".into(),
            Length::Parameter(count) => format!("`{count}` elements"),
            Length::Query(query) => format!("as many elements as [`{query}`] reports"),
        };
        notes.push(format!("{verb} {amount} at `{}`.", parameter.name));
    }
    notes
}
