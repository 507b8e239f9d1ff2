//! Mangled C++ names, as people read them.

use cpp_demangle::Symbol;

/// Each character's position, with the number of brackets that are open after it.
fn depths(text: &str) -> impl Iterator<Item = (usize, char, i32)> {
    text.char_indices().scan(0, |depth, (at, character)| {
        *depth += i32::from("<([".contains(character)) - i32::from(">)]".contains(character));
        Some((at, character, *depth))
    })
}

/// Splits text that ends in brackets into what comes before them, and the items between them.
pub fn split_list(text: &str, open: char) -> Option<(&str, Vec<&str>)> {
    let text = text.trim_end();
    let (start, ..) = depths(text).filter(|&(_, character, depth)| character == open && depth == 1).last()?;
    let inside = text[start + 1..].strip_suffix([')', '>'])?;
    let commas = depths(inside).filter(|&(_, character, depth)| character == ',' && depth == 0);
    let mut items = Vec::new();
    let mut from = 0;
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

/// The C++ declaration that a mangled symbol stands for.
pub fn demangle(symbol: &str) -> Option<String> {
    let symbol = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &Default::default()).ok()?;
    Some(text.0)
}

/// The name of a kernel or a variable as C++ spells it.
pub fn plain_name(symbol: &str) -> String {
    let name = |text: String| match split_list(&text, '(') {
        Some((name, _)) => name.trim_start_matches("void ").to_owned(),
        None => text,
    };
    demangle(symbol).map(name).unwrap_or_else(|| symbol.to_owned())
}

/// A name for a message, without Numba's tags, or template arguments that are too long to read, as CUB's are.
pub fn brief(name: &str) -> String {
    let name = name.split("[abi:").next().unwrap_or(name);
    match name.split_once('<').filter(|_| name.len() > 160) {
        Some((template, _)) => format!("{template}<...>"),
        None => name.to_owned(),
    }
}

/// A message with its declaration in place of each mangled symbol.
pub fn demangle_all(message: &str) -> String {
    let is_in_symbol = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let plain = |part: &str| {
        let symbol = part.trim_end_matches(|character| !is_in_symbol(character));
        demangle(symbol).unwrap_or_else(|| symbol.to_owned()) + &part[symbol.len()..]
    };
    message.split_inclusive(|character| !is_in_symbol(character)).map(plain).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_loses_only_its_mangling() {
        assert_eq!(
            demangle_all("`_Z1kIfEvPT_` é_Z, _ZN2ns5tableE"),
            "`void k<float>(float*)` é_Z, ns::table"
        );
    }
}
