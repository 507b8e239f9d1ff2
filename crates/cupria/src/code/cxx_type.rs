//! The C++ types of a kernel's parameters, read from mangled names.

use cupria_ptx::symbol::{demangle, split_list};

use super::span_type::{self, Shape};
use crate::DataType;

/// A parameter's C++ type, as far as the checks of a launch go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CxxType {
    #[default]
    Unknown,
    Value(Element),
    /// A pointer or a reference.
    Pointer(Pointee),
    Span(Pointee, Shape),
}

/// What a pointer or a span leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pointee {
    pub element: Element,
    pub is_const: bool,
    /// That of the element, or 0 if it is not known.
    pub size: u32,
    /// At least 1.
    pub alignment: u32,
}

impl Pointee {
    /// `layout` is its size and alignment, if the compiler has told them.
    fn of(text: &str, layout: Option<(u32, u32)>) -> Self {
        let (name, is_const) = unqualified(text);
        let element = Element::of(name);
        let (size, alignment) = layout.filter(|&(size, _)| size > 0).unwrap_or(element.layout());
        Self { element, is_const, size, alignment: alignment.max(1) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    /// A `bool`, a number or, with several lanes, one of CUDA's vectors.
    Number(DataType),
    /// `void`, `char` or `std::byte`, which may stand for anything.
    Raw,
    /// A struct or an enum.
    Other,
}

/// A parameter's type, and its spelling for messages.
pub(super) type Declared = (CxxType, String);

/// By the name that a demangler gives. The second is the stem of the names of its vectors.
const NUMBERS: [(&str, &str, DataType); 19] = [
    ("float", "float", DataType::F32),
    ("double", "double", DataType::F64),
    ("int", "int", DataType::I32),
    ("unsigned int", "uint", DataType::U32),
    ("short", "short", DataType::I16),
    ("unsigned short", "ushort", DataType::U16),
    ("signed char", "char", DataType::I8),
    ("unsigned char", "uchar", DataType::U8),
    ("long long", "longlong", DataType::I64),
    ("unsigned long long", "ulonglong", DataType::U64),
    ("long", "long", DataType { bits: std::ffi::c_long::BITS as u8, ..DataType::I64 }),
    ("unsigned long", "ulong", DataType { bits: std::ffi::c_long::BITS as u8, ..DataType::U64 }),
    ("bool", "", DataType::BOOL),
    ("__half", "__half", DataType::F16),
    ("__nv_bfloat16", "__nv_bfloat16", DataType::BF16),
    ("__nv_fp8_e4m3", "", DataType::F8_E4M3FN),
    ("__nv_fp8_e5m2", "", DataType::F8_E5M2),
    ("char16_t", "", DataType::U16),
    ("char32_t", "", DataType::U32),
];

pub(super) fn number(name: &str) -> Option<DataType> {
    NUMBERS.iter().find(|number| number.0 == name).map(|number| number.2)
}

impl DataType {
    /// The type in CUDA C++.
    pub fn cxx_name(self) -> crate::Result<&'static str> {
        let found = match self {
            Self::COMPLEX64 => Some("cuda::std::complex<float>"),
            Self::COMPLEX128 => Some("cuda::std::complex<double>"),
            Self::COMPLEX32 => Some("cuda::std::complex<__half>"),
            _ => NUMBERS.iter().find(|number| number.2 == self).map(|number| number.0),
        };
        found.ok_or_else(|| crate::Error::wrong_type(format!("CUDA C++ has no type for {self}")))
    }
}

fn vector(name: &str) -> Option<DataType> {
    let name = name.strip_suffix("_16a").or_else(|| name.strip_suffix("_32a")).unwrap_or(name);
    let (stem, lanes) = name.split_at_checked(name.len().checked_sub(1)?)?;
    let lanes = lanes.parse().ok().filter(|lanes| (1..=4).contains(lanes))?;
    let &(_, _, lane) = NUMBERS.iter().find(|number| !stem.is_empty() && number.1 == stem)?;
    Some(DataType { lanes, ..lane })
}

/// The name without its namespace, if that is one of the standard library's or Thrust's.
fn in_standard_library(name: &str) -> Option<&str> {
    let start = name.split('<').next()?.rfind("::")? + 2;
    ["std::", "cuda::std::", "thrust::"].iter().any(|space| name.starts_with(space)).then(|| &name[start..])
}

impl Element {
    fn of(name: &str) -> Self {
        match (name, in_standard_library(name)) {
            ("void" | "char", _) | (_, Some("byte")) => Self::Raw,
            (_, Some("complex<float>")) => Self::Number(DataType::COMPLEX64),
            (_, Some("complex<double>")) => Self::Number(DataType::COMPLEX128),
            (_, Some("complex<__half>")) => Self::Number(DataType::COMPLEX32),
            // An array of addresses holds integers.
            _ if name.ends_with('*') => Self::Number(DataType::U64),
            _ => number(name).or_else(|| vector(name)).map_or(Self::Other, Self::Number),
        }
    }

    /// The size and the least alignment, where the name tells them.
    fn layout(self) -> (u32, u32) {
        let Self::Number(number) = self else { return (0, 1) };
        let size = number.size() as u32;
        let lane = u32::from(number.bits / 8);
        match number.lanes {
            _ if number.is_complex() => (size, size / 2),
            3 => (size, lane),
            _ => (size, size.min(16)),
        }
    }
}

/// A type without its outermost qualifiers, and whether `const` was among them.
fn unqualified(mut text: &str) -> (&str, bool) {
    let mut is_const = false;
    while let Some((rest, qualifier @ ("const" | "volatile" | "restrict"))) = text.rsplit_once(' ') {
        (text, is_const) = (rest, is_const || qualifier == "const");
    }
    (text, is_const)
}

/// `layout` is the size and alignment of what it points to, if the compiler has told them.
fn declare(text: &str, layout: Option<(u32, u32)>) -> Declared {
    let (text, _) = unqualified(text.trim());
    // The name of a template's kernel spells a member such as `Traits<T>::type`, and not what that is.
    if layout.is_none() && text.contains(">::") {
        return (CxxType::Unknown, text.to_owned());
    }
    if let Some((element, shape, spelling)) = span_type::parse(text) {
        return (CxxType::Span(Pointee::of(element, layout), shape), spelling);
    }
    let rows = text.split_once(" (*) [").filter(|_| text.ends_with(']')).map(|(element, _)| element);
    let Some(target) = rows.or_else(|| text.strip_suffix(['*', '&'])) else {
        let is_function = text.ends_with(')');
        return (
            if is_function { CxxType::Unknown } else { CxxType::Value(Element::of(text)) },
            text.to_owned(),
        );
    };
    let spelling = with_const_first(target) + &text[target.len()..];
    (CxxType::Pointer(Pointee::of(target, layout.filter(|_| rows.is_none()))), spelling)
}

/// `const float`, where a demangler writes `float const`.
pub(super) fn with_const_first(text: &str) -> String {
    text.strip_suffix(" const")
        .filter(|name| !name.ends_with('*'))
        .map_or(text.to_owned(), |name| format!("const {name}"))
}

/// A template's argument that is a number.
pub(super) fn literal(text: &str) -> Option<u64> {
    text.rsplit(')').next()?.trim_end_matches(['u', 'l']).parse().ok()
}

/// The parameters that the symbol of a C++ kernel spells.
pub(super) fn from_symbol(symbol: &str) -> Option<Vec<Declared>> {
    Some(split_list(&demangle(symbol)?, '(')?.1.into_iter().map(|text| declare(text, None)).collect())
}

/// The parameters in the symbol of a [probe](crate::compile), which reads `types<void (A, B), layouts<a, b>>()`.
pub(super) fn from_probe(symbol: &str) -> Option<Vec<Declared>> {
    let text = demangle(symbol)?;
    let (_, arguments) = split_list(split_list(&text, '(')?.0, '<')?;
    let [function, layouts] = arguments[..] else { return None };
    let layout = |text: &str| {
        let both = literal(text)?;
        Some(((both >> 16).try_into().unwrap_or(0), both as u32 & 0xffff))
    };
    let parameters = split_list(function, '(')?.1.into_iter().zip(split_list(layouts, '<')?.1);
    parameters.map(|(text, both)| Some(declare(text, Some(layout(both)?)))).collect()
}

#[cfg(test)]
mod tests {
    use cupria_ptx::symbol::plain_name;

    use super::*;

    #[test]
    fn a_symbol_gives_its_name_and_types() {
        let symbol = "_ZN2ns1kIfLi3EEEvPKT_P6float4PA4_dPPi1Pj";
        let declared = from_symbol(symbol).unwrap();
        let pointer = |number, is_const, size| {
            CxxType::Pointer(Pointee { element: Element::Number(number), is_const, size, alignment: size })
        };
        assert_eq!(plain_name(symbol), "ns::k<float, 3>");
        assert_eq!(declared[0].1, "const float*");
        assert_eq!(
            declared.iter().map(|declared| declared.0).collect::<Vec<_>>(),
            [
                pointer(DataType::F32, true, 4),
                pointer(DataType { lanes: 4, ..DataType::F32 }, false, 16),
                pointer(DataType::F64, false, 8),
                pointer(DataType::U64, false, 8),
                CxxType::Value(Element::Other),
                CxxType::Value(Element::Number(DataType::U32)),
            ]
        );
    }

    #[test]
    fn a_plain_symbol_gives_no_types() {
        for symbol in ["saxpy", "i", "_Z", "_Z3"] {
            assert_eq!((from_symbol(symbol), plain_name(symbol)), (None, symbol.to_owned()));
        }
    }

    #[test]
    fn fuzz_symbols() {
        let seeds = ["_ZN2ns1kIfLi3EEEvPKT_P6float4PA4_dPPi1Pj", "_Z5typesIFvPKfE7layoutsIJLy262148EEEEvv"];
        crate::fuzz::run("symbols", &seeds.map(Vec::from), |bytes| {
            let symbol = String::from_utf8_lossy(bytes);
            from_probe(&symbol).is_some() | from_symbol(&symbol).is_some()
        });
    }
}
