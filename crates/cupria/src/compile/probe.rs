//! Has NVRTC tell the C++ types of kernels' parameters, which PTX leaves out.
//!
//! A template is declared after the source, and named with each kernel's type. Its mangled name then spells the
//! parameters, through any typedef or macro. It is never defined, so the compiled code stays the same byte for byte.

use std::collections::BTreeSet;

use memchr::memmem;

/// Every name in [`DECLARATIONS`] starts with this, so a log that mentions it is not about the user's source alone.
pub(super) const MARK: &str = "__cupria_";

/// A layout is the size of what a parameter points to, shifted left by 16 bits, and its alignment.
pub(super) const DECLARATIONS: &str = "\n\n\
    template <unsigned long long...> struct __cupria_layouts; \
    template <class, class = void> struct __cupria_layout { enum : unsigned long long { __cupria_is = 0 }; }; \
    template <class __cupria_T> struct __cupria_layout<__cupria_T*, decltype(void(sizeof(__cupria_T)))> \
    { enum : unsigned long long { __cupria_is = sizeof(__cupria_T) << 16 | (alignof(__cupria_T) & 65535) }; }; \
    template <class> struct __cupria_of { typedef void __cupria_is; }; \
    template <class... __cupria_A> struct __cupria_of<void(__cupria_A...)> \
    { typedef __cupria_layouts<__cupria_layout<__cupria_A>::__cupria_is...> __cupria_is; }; \
    template <class... __cupria_A> struct __cupria_of<void (*)(__cupria_A...)> : __cupria_of<void(__cupria_A...)> {}; \
    template <class __cupria_F, class = typename __cupria_of<__cupria_F>::__cupria_is> __global__ void __cupria_types();\n";

/// The name expression that asks for the types of the kernel that `name` names.
pub(super) fn of(name: &str) -> String {
    format!("__cupria_types<decltype({name})>")
}

/// The kernels of some PTX whose symbols spell no types, and that have parameters.
pub(super) fn unmangled_kernels(ptx: &str) -> impl Iterator<Item = &str> {
    memmem::find_iter(ptx.as_bytes(), b".entry ").filter_map(|at| {
        let (name, rest) = ptx[at..].split_once(' ')?.1.split_once('(')?;
        (!name.starts_with("_Z") && !rest.starts_with(')')).then_some(name)
    })
}

/// Words and punctuation, without comments and directives. A literal in quotes is one token.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let up_to_unescaped = |text: &str, end: u8| {
        let mut is_escaped = false;
        let is_end = |byte: u8| {
            let was_escaped = is_escaped;
            is_escaped = if byte == b'\r' { was_escaped } else { byte == b'\\' && !was_escaped };
            !was_escaped && (byte == end || byte == b'\n')
        };
        text.bytes().skip(1).position(is_end).map_or(text.len(), |at| at + 2)
    };
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start();
            let (length, is_code) = match rest.chars().next()? {
                _ if rest.starts_with("/*") => (rest[2..].find("*/").map_or(rest.len(), |at| at + 4), false),
                _ if rest.starts_with('#') || rest.starts_with("//") => (up_to_unescaped(rest, b'\n'), false),
                quote @ ('"' | '\'') => (up_to_unescaped(rest, quote as u8), true),
                first if is_in_word(first) => {
                    (rest.find(|next| !is_in_word(next)).unwrap_or(rest.len()), true)
                }
                first => (first.len_utf8(), true),
            };
            let token;
            (token, rest) = rest.split_at(length);
            if is_code {
                return Some(token);
            }
        }
    })
}

/// The kernel that these tokens start to declare, unless it is a template or private to its file.
fn kernel_in<'a>(declaration: &[&'a str]) -> Option<&'a str> {
    let mut from_global = declaration.iter().skip_while(|&&token| token != "__global__");
    let (mut name, mut depth) = (*from_global.next()?, 0);
    if declaration.iter().any(|token| matches!(*token, "template" | "static" | "inline")) {
        return None;
    }
    for &token in from_global {
        match token {
            // An attribute, such as `__launch_bounds__`, has parentheses too.
            "(" if depth == 0 && !name.ends_with("__") => return Some(name),
            "(" => depth += 1,
            ")" => depth -= 1,
            _ if depth == 0 => name = token,
            _ => {}
        }
    }
    None
}

/// The kernels that the source seems to define, by their full names. This does not preprocess it, so it is a guess.
pub(super) fn guess_kernels(source: &str) -> BTreeSet<String> {
    const DEEPEST: usize = 32;
    // What each open brace adds to a name. `None` for one in which no kernel can be named.
    let (mut scopes, mut declaration, mut kernels) =
        (Vec::<Option<String>>::new(), Vec::new(), BTreeSet::new());
    for token in tokens(source) {
        match token {
            "{" => {
                if let Some(name) = kernel_in(&declaration).filter(|_| scopes.len() <= DEEPEST)
                    && let Some(path) = scopes.iter().map(Option::as_deref).collect::<Option<String>>()
                {
                    kernels.insert(format!("{path}::{name}"));
                }
                scopes.push(match declaration[..] {
                    ["extern", language] if language.starts_with('"') => Some(String::new()),
                    ["namespace", ref path @ ..] if !path.is_empty() => Some(format!("::{}", path.concat())),
                    _ => None,
                });
            }
            "}" => drop(scopes.pop()),
            ";" => {}
            _ => {
                declaration.push(token);
                continue;
            }
        }
        declaration.clear();
    }
    kernels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_guessed_by_their_full_names() {
        let source = r#"
            // __global__ void commented() {}
            #define MAKE(name) \
                __global__ void name() {}
            extern "C" { __global__ void __launch_bounds__(2 * (64)) plain(char c = '{') { printf("}\""); } }
            namespace a::b { /* } */ extern "C" __global__ void inner(int) {} namespace { __global__ void hidden() {} } }
            template <class T> __global__ void generic(T) {}
            __global__ void declared(int);
            __global__ void last() {}"#;
        assert_eq!(Vec::from_iter(guess_kernels(source)), ["::a::b::inner", "::last", "::plain"]);
    }
}
