//! The C++ types of a kernel's parameters, read from mangled names.

use cpp_demangle::Symbol;

use crate::DataType;

/// A parameter's C++ type, as far as the checks of a launch go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CxxType {
    #[default]
    Unknown,
    Value(Element),
    /// A pointer or a reference.
    Pointer {
        element: Element,
        is_const: bool,
        /// That of the element, or 0 if it is not known.
        size: u32,
        /// At least 1.
        alignment: u32,
    },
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

fn number(name: &str) -> Option<DataType> {
    NUMBERS.iter().find(|number| number.0 == name).map(|number| number.2)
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
        let (size, lane) = (number.size() as u32, u32::from(number.bits / 8));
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
    let rows = text.split_once(" (*) [").filter(|_| text.ends_with(']')).map(|(element, _)| element);
    let Some(target) = rows.or_else(|| text.strip_suffix(['*', '&'])) else {
        let is_function = text.ends_with(')');
        return (
            if is_function { CxxType::Unknown } else { CxxType::Value(Element::of(text)) },
            text.to_owned(),
        );
    };
    let (name, is_const) = unqualified(target);
    let element = Element::of(name);
    let (size, alignment) =
        layout.filter(|&(size, _)| size > 0 && rows.is_none()).unwrap_or(element.layout());
    let spelling = match target.strip_suffix(" const").filter(|name| !name.ends_with('*')) {
        Some(name) => format!("const {name}{}", &text[target.len()..]),
        None => text.to_owned(),
    };
    (CxxType::Pointer { element, is_const, size, alignment: alignment.max(1) }, spelling)
}

/// Each character's position, with the number of brackets that are open after it.
fn depths(text: &str) -> impl Iterator<Item = (usize, char, i32)> {
    text.char_indices().scan(0, |depth, (at, character)| {
        *depth += i32::from("<([".contains(character)) - i32::from(">)]".contains(character));
        Some((at, character, *depth))
    })
}

/// Splits text that ends in brackets into what comes before them, and the items between them.
fn split_list(text: &str, open: char) -> Option<(&str, Vec<&str>)> {
    let text = text.trim_end();
    let (start, ..) = depths(text).filter(|&(_, character, depth)| character == open && depth == 1).last()?;
    let inside = text[start + 1..].strip_suffix([')', '>'])?;
    let commas = depths(inside).filter(|&(_, character, depth)| character == ',' && depth == 0);
    let (mut items, mut from) = (Vec::new(), 0);
    for end in commas.map(|(at, ..)| at).chain([inside.len()]) {
        items.extend(Some(inside[from..end].trim()).filter(|item| !item.is_empty()));
        from = end + 1;
    }
    Some((&text[..start], items))
}

/// A name may repeat its own parts, and so stand for text that is exponentially longer.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        const MOST_BYTES: usize = 1 << 18;
        if self.0.len() > MOST_BYTES {
            return Err(std::fmt::Error);
        }
        self.0.write_str(text)
    }
}

fn demangle(symbol: &str) -> Option<String> {
    let symbol = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &Default::default()).ok()?;
    Some(text.0)
}

/// A kernel's name as C++ spells it.
pub(crate) fn plain_name(symbol: &str) -> String {
    let name = |text: String| Some(split_list(&text, '(')?.0.trim_start_matches("void ").to_owned());
    demangle(symbol).and_then(name).unwrap_or_else(|| symbol.to_owned())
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
        let both: u64 = text.rsplit(')').next()?.trim_end_matches(['u', 'l']).parse().ok()?;
        Some(((both >> 16).try_into().unwrap_or(0), both as u32 & 0xffff))
    };
    let parameters = split_list(function, '(')?.1.into_iter().zip(split_list(layouts, '<')?.1);
    parameters.map(|(text, both)| Some(declare(text, Some(layout(both)?)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_gives_its_name_and_types() {
        let symbol = "_ZN2ns1kIfLi3EEEvPKT_P6float4PA4_dPPi1Pj";
        let declared = from_symbol(symbol).unwrap();
        let pointer = |number, is_const, size| CxxType::Pointer {
            element: Element::Number(number),
            is_const,
            size,
            alignment: size,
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
