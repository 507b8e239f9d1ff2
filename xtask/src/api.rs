//! The description of one library's API. Every emitter reads this and nothing else.

use std::collections::HashMap;

/// All that a library declares, in the order of its headers.
#[derive(Debug, Default)]
pub struct Api {
    pub enums: Vec<Enum>,
    pub records: Vec<Record>,
    /// Names of pointers to structs that the headers never define.
    pub handles: Vec<String>,
    /// The tag of the struct that each handle points to: `CUstream_st` for `CUstream` and `cudaStream_t`.
    pub handle_tags: HashMap<String, String>,
    /// The handles and aliases that are types of the driver, each with its name there.
    pub from_driver: HashMap<String, String>,
    /// C's spelling of the types that have no typedef, such as `enum cudaLimit`. Their name is their tag.
    pub known_by_tag: Vec<String>,
    pub aliases: Vec<Alias>,
    pub constants: Vec<Constant>,
    pub functions: Vec<Function>,
    /// `_ptds` or `_ptsz`, for each symbol that has a variant for the per-thread default stream.
    pub per_thread_suffixes: HashMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Void,
    Scalar(Scalar),
    /// An enum, record, handle or alias.
    Named(String),
    Pointer {
        to: Box<Type>,
        to_const: bool,
    },
    Array(Box<Type>, u64),
    Function(Box<Signature>),
}

/// `Long` stays apart from `I64` because Windows gives it 32 bits, and `Char` because its sign varies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Bool,
    Char,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    Long,
    ULong,
    I64,
    U64,
    Size,
    F32,
    F64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    pub result: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Empty where a callback's declaration gives none.
    pub name: String,
    pub ty: Type,
    pub usage: Option<Usage>,
}

/// What a call does with a pointer: a fact that headers leave out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub direction: Direction,
    pub length: Length,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    In,
    Out,
    InOut,
}

/// How many elements lie behind a pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    One,
    /// As many as another parameter says.
    Parameter(&'static str),
    /// As many as another function reports.
    Query(&'static str),
}

#[derive(Debug)]
pub struct Enum {
    pub name: String,
    pub members: Vec<(String, i64)>,
}

impl Enum {
    /// C compilers give an enum a signed type only when a member is negative.
    pub fn is_signed(&self) -> bool {
        self.members.iter().any(|(_, value)| *value < 0)
    }

    /// The whole words that start every member's name, with their underscores.
    pub fn shared_prefix(&self) -> &str {
        let first = self.members.first().map_or("", |(name, _)| name);
        let mut starts = first.rmatch_indices('_').map(|(end, _)| &first[..=end]);
        starts.find(|start| self.members.iter().all(|(name, _)| name.starts_with(start))).unwrap_or_default()
    }
}

/// A struct or union.
#[derive(Debug)]
pub struct Record {
    pub name: String,
    /// What follows `struct` or `union` in C, such as `CUuuid_st`.
    pub tag: Option<String>,
    pub is_union: bool,
    /// Declared inside another record, so C may have no name for it.
    pub is_nested: bool,
    pub alignment: Option<u64>,
    pub fields: Vec<Field>,
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    /// C reaches this field's members as if they were the parent's; `name` is ours.
    pub is_anonymous: bool,
    pub ty: Type,
}

#[derive(Debug)]
pub struct Alias {
    pub name: String,
    pub ty: Type,
}

/// A `#define` with an integer value, which may be cast to a pointer or name an enum's member.
#[derive(Debug)]
pub struct Constant {
    pub name: String,
    pub ty: Type,
    pub value: i64,
}

/// One entry point, with one signature.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub other_names: Vec<String>,
    /// The name that the library is asked for.
    pub symbol: String,
    /// The number after `_v` in the name that the library exports, or 1 if that has none.
    pub revision: usize,
    /// The CUDA version that introduced this signature, as 1000 × major + 10 × minor.
    pub version: u32,
    /// An older entry point with the same signature, for libraries that lack this one.
    pub fallback_version: Option<u32>,
    pub is_deprecated: bool,
    pub signature: Signature,
}

impl Api {
    pub fn record(&self, name: &str) -> Option<&Record> {
        self.records.iter().find(|record| record.name == name)
    }

    pub fn enumeration(&self, name: &str) -> Option<&Enum> {
        self.enums.iter().find(|enumeration| enumeration.name == name)
    }

    pub fn is_handle(&self, name: &str) -> bool {
        self.handles.iter().any(|handle| handle == name)
    }

    /// The type with every alias replaced and parameter names dropped, so that equal types compare equal.
    pub fn canonical(&self, ty: &Type) -> Type {
        let mut ty = ty.clone();
        ty.visit(&mut |part| {
            while let Type::Named(name) = part
                && let Some(alias) = self.aliases.iter().find(|alias| alias.name == *name)
            {
                *part = alias.ty.clone();
            }
            if let Type::Function(signature) = part {
                signature.parameters.iter_mut().for_each(|parameter| parameter.name.clear());
            }
        });
        ty
    }

    pub fn same_signature(&self, left: &Signature, right: &Signature) -> bool {
        let canonical = |signature: &Signature| self.canonical(&Type::Function(Box::new(signature.clone())));
        canonical(left) == canonical(right)
    }
}

impl Type {
    /// Applies `change` to this type, then to each type inside the result.
    pub fn visit(&mut self, change: &mut impl FnMut(&mut Type)) {
        change(self);
        match self {
            Type::Pointer { to: inner, .. } | Type::Array(inner, _) => inner.visit(change),
            Type::Function(signature) => signature.visit(change),
            Type::Void | Type::Scalar(_) | Type::Named(_) => {}
        }
    }
}

impl Signature {
    pub fn visit(&mut self, change: &mut impl FnMut(&mut Type)) {
        self.result.visit(change);
        self.parameters.iter_mut().for_each(|parameter| parameter.ty.visit(change));
    }
}
