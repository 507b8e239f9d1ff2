//! Compares the runtime's API with CUDA 12.9's, and works out how libcudart 12 can serve it.
//!
//! A difference that cupria-sys does not handle is an error.

use anyhow::{Context, Result, bail, ensure};

use crate::api::{Api, Function, Record, Scalar, Type};
use crate::describe::split_revision;
use crate::library::OLDEST_CUDA;

/// The version of the older headers.
pub const VERSION: i64 = 12090;

/// The struct whose fields moved, and the functions that `runtime/resolver.rs` converts it for.
const CONVERTED: (&str, &[&str]) = ("cudaDeviceProp", &["cudaGetDeviceProperties", "cudaChooseDevice"]);

/// Structs that grew at the end. No function takes an array of one, so libcudart 12 just uses the start.
const GROWN: &[&str] = &[
    "cudaExternalMemoryBufferDesc",
    "cudaExternalMemoryHandleDesc",
    "cudaExternalMemoryMipmappedArrayDesc",
    "cudaExternalSemaphoreHandleDesc",
    "cudaPointerAttributes",
    "cudaResourceDesc",
    "cudaResourceViewDesc",
];

/// Names for the version, or for the end of an enum, which no call takes.
const MOVING_VALUES: &[&str] =
    &["CUDART_VERSION", "cudaDevAttrMax", "cudaFuncAttributeMax", "cudaGraphNodeTypeCount"];

/// How libcudart 12 serves the runtime's API.
pub struct Cuda12<'a> {
    /// Each function that is not simply the symbol of its name, with the symbols that serve, best first.
    pub symbols: Vec<(String, Vec<String>)>,
    /// The older layout of the struct that needs converting.
    pub converted: &'a Record,
    /// The fields that both of its layouts have.
    pub shared_fields: Vec<String>,
}

pub fn compare<'a>(new: &Api, old: &'a Api) -> Result<Cuda12<'a>> {
    compare_values(new, old)?;
    let mut symbols = Vec::new();
    for function in &new.functions {
        let serving = serving_symbols(new, function, old);
        if serving.is_empty() {
            ensure!(
                function.version / 1000 > OLDEST_CUDA / 1000,
                "{} needs a version in library.rs",
                function.name
            );
        } else {
            compare_layouts(new, old, function).with_context(|| format!("in {}", function.name))?;
        }
        if serving != [function.symbol.as_str()] {
            symbols.push((function.symbol.clone(), serving));
        }
    }

    let (Some(current), Some(converted)) = (new.record(CONVERTED.0), old.record(CONVERTED.0)) else {
        bail!("there is no {}", CONVERTED.0);
    };
    let mut shared_fields = Vec::new();
    for field in converted.fields.iter().filter(|field| !is_padding(&field.name)) {
        if let Some(same) = current.fields.iter().find(|other| other.name == field.name) {
            ensure!(new.canonical(&same.ty) == old.canonical(&field.ty), "{} changed its type", field.name);
            shared_fields.push(field.name.clone());
        }
    }
    Ok(Cuda12 { symbols, converted, shared_fields })
}

fn compare_values(new: &Api, old: &Api) -> Result<()> {
    fn values(api: &Api) -> impl Iterator<Item = (&str, i64)> {
        let members = api.enums.iter().flat_map(|item| &item.members).map(|(name, value)| (&**name, *value));
        members.chain(api.constants.iter().map(|constant| (&*constant.name, constant.value)))
    }
    let older: std::collections::HashMap<_, _> = values(old).collect();
    let changed: Vec<_> = values(new)
        .filter(|(name, value)| {
            older.get(name).is_some_and(|old| old != value) && !MOVING_VALUES.contains(name)
        })
        .collect();
    ensure!(changed.is_empty(), "values changed: {changed:?}");
    Ok(())
}

/// The revisions of `function` in the older headers that have its signature, newest first.
fn serving_symbols(new: &Api, function: &Function, old: &Api) -> Vec<String> {
    let signature = |api: &Api, function: &Function| {
        machine_type(api, &Type::Function(Box::new(function.signature.clone())))
    };
    let family = split_revision(&function.symbol).0;
    let wanted = signature(new, function);
    let mut symbols: Vec<_> = (old.functions.iter())
        .filter(|older| split_revision(&older.symbol).0 == family && signature(old, older) == wanted)
        .map(|older| older.symbol.clone())
        .collect();
    symbols.sort_by_key(|symbol| std::cmp::Reverse(split_revision(symbol).1));
    symbols
}

/// The type without aliases or `const`, which make no difference to a call.
fn machine_type(api: &Api, ty: &Type) -> Type {
    let mut ty = api.canonical(ty);
    ty.visit(&mut |part| {
        if let Type::Pointer { to_const, .. } = part {
            *to_const = false;
        }
    });
    ty
}

/// Checks every struct that `function` can reach in CUDA 12.
fn compare_layouts(new: &Api, old: &Api, function: &Function) -> Result<()> {
    let mut reached: Vec<&Record> = Vec::new();
    let mut pending = vec![Type::Function(Box::new(function.signature.clone()))];
    while let Some(ty) = pending.pop() {
        let known = reached.len();
        old.canonical(&ty).visit(&mut |part| {
            if let Type::Named(name) = part
                && !reached.iter().any(|record| record.name == *name)
            {
                reached.extend(old.record(name));
            }
        });
        for record in &reached[known..] {
            if record.name == CONVERTED.0 && CONVERTED.1.contains(&function.name.as_str()) {
                continue;
            }
            let ty = Type::Named(record.name.clone());
            let before = Layout::of(old, &ty)?;
            let now = Layout::of(new, &ty)?;
            if let Some(moved) = before.leaves.iter().find(|leaf| !now.leaves.contains(leaf)) {
                bail!("{}{} moved or changed its type", record.name, moved.path);
            }
            let may_grow = GROWN.contains(&record.name.as_str());
            ensure!(
                now.size == before.size || now.size > before.size && may_grow,
                "{} changed its size",
                record.name
            );
            pending.extend(before.leaves.into_iter().map(|leaf| leaf.ty));
        }
    }
    Ok(())
}

fn is_padding(field: &str) -> bool {
    field.starts_with("reserved") || field == "pad"
}

/// Where a type's data lies on 64-bit Linux.
struct Layout {
    size: u64,
    alignment: u64,
    leaves: Vec<Leaf>,
}

/// A field that is no struct, union or padding.
#[derive(PartialEq)]
struct Leaf {
    path: String,
    offset: u64,
    ty: Type,
}

impl Layout {
    fn of(api: &Api, ty: &Type) -> Result<Self> {
        use Scalar::{Bool, Char, F32, I8, I16, I32, U8, U16, U32};
        let ty = machine_type(api, ty);
        let (size, alignment) = match &ty {
            Type::Named(name) => match api.record(name) {
                Some(record) => return Self::of_record(api, record),
                None if api.enumeration(name).is_some() => (4, 4),
                None if api.is_handle(name) => (8, 8),
                None => bail!("there is no {name}"),
            },
            Type::Array(element, length) => {
                let element = Self::of(api, element)?;
                (element.size * length, element.alignment)
            }
            Type::Scalar(Bool | Char | I8 | U8) => (1, 1),
            Type::Scalar(I16 | U16) => (2, 2),
            Type::Scalar(I32 | U32 | F32) => (4, 4),
            Type::Scalar(_) | Type::Pointer { .. } => (8, 8),
            Type::Void | Type::Function(_) => bail!("{ty:?} has no size"),
        };
        Ok(Self { size, alignment, leaves: vec![Leaf { path: String::new(), offset: 0, ty }] })
    }

    fn of_record(api: &Api, record: &Record) -> Result<Self> {
        let mut whole = Self { size: 0, alignment: record.alignment.unwrap_or(1), leaves: Vec::new() };
        for field in &record.fields {
            let part = Self::of(api, &field.ty)?;
            let offset = if record.is_union { 0 } else { whole.size.next_multiple_of(part.alignment) };
            whole.size = whole.size.max(offset + part.size);
            whole.alignment = whole.alignment.max(part.alignment);
            let step = if field.is_anonymous { String::new() } else { format!(".{}", field.name) };
            let inside = |leaf: Leaf| Leaf {
                path: format!("{step}{}", leaf.path),
                offset: offset + leaf.offset,
                ..leaf
            };
            if !is_padding(&field.name) {
                whole.leaves.extend(part.leaves.into_iter().map(inside));
            }
        }
        whole.size = whole.size.next_multiple_of(whole.alignment);
        Ok(whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::c::parse;
    use crate::describe::describe;
    use crate::library::PLAIN;

    fn symbols(new: &str, old: &str) -> Result<Vec<(String, Vec<String>)>> {
        let read = |text| describe(&PLAIN, parse(&format!("struct cudaDeviceProp {{ int a; }}; {text}"))?);
        Ok(compare(&read(new)?, &read(old)?)?.symbols)
    }

    #[test]
    fn the_revision_with_the_signature_serves() {
        let found =
            symbols("int f(const int *a); int g(void);", "int f(int a); int f_v2(int *a); int g(void);");
        assert_eq!(found.unwrap(), [("f".to_owned(), vec!["f_v2".to_owned()])]);
    }

    #[test]
    fn padding_may_become_a_field() {
        let header = |fields| format!("struct S {{ {fields} }}; int f(struct S *s);");
        symbols(&header("union { int a; short b; }; int c;"), &header("int a; int reserved;")).unwrap();
    }

    #[test]
    fn an_unhandled_difference_is_refused() {
        let reached =
            |fields| format!("struct S {{ {fields} }}; struct T {{ struct S *s; }}; int f(struct T *t);");
        for (new, old, cause) in [
            (reached("int b, a;"), reached("int a, b;"), "S.a moved"),
            (reached("int a, b;"), reached("int a;"), "S changed its size"),
            ("enum E { A = 1 };".into(), "enum E { A };".into(), "values changed"),
            ("int f(long a);".into(), "int f(int a);".into(), "needs a version"),
        ] {
            let message = format!("{:#}", symbols(&new, &old).unwrap_err());
            assert!(message.contains(cause), "{message}");
        }
    }
}
