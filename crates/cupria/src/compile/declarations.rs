//! Reads kernels' declarations from C++ text. This does not preprocess it, so what it finds is a guess.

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
                'R' if rest.starts_with("R\"") => {
                    let mark = rest[2..].split('(').next().unwrap_or_default();
                    (rest.find(&format!("){mark}\"")).map_or(rest.len(), |at| at + mark.len() + 2), true)
                }
                '0'..='9' => {
                    (rest.find(|next| !is_in_word(next) && next != '\'').unwrap_or(rest.len()), true)
                }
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

/// A kernel that the text seems to define.
#[derive(Clone, Debug)]
pub(super) struct Declaration {
    /// With its namespaces, and no `::` in front.
    pub name: String,
    pub is_private: bool,
    /// Empty unless it is a template.
    pub template: Vec<TemplateParameter>,
}

impl std::fmt::Display for Declaration {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> = self.template.iter().map(|parameter| parameter.name.as_str()).collect();
        if names.is_empty() {
            formatter.write_str(&self.name)
        } else {
            write!(formatter, "{}<{}>", self.name, names.join(", "))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TemplateParameter {
    pub name: String,
    /// Whether it has a default.
    pub is_optional: bool,
    /// For a type: the kernel's parameters that take arrays of it, the surest first.
    pub arrays: Vec<ArrayParameter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ArrayParameter {
    pub position: usize,
    /// Whether the array holds `complex<T>`, and not `T`.
    pub is_complex: bool,
    /// False where it may be something else again, as for `Pair<T>*`.
    pub is_sure: bool,
}

/// The items of the list that `tokens` start in, up to its closing bracket.
fn items<'a, 'b>(tokens: &'b [&'a str]) -> Vec<&'b [&'a str]> {
    let mut items = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    for (at, &token) in tokens.iter().enumerate() {
        match token {
            "(" | "<" | "[" => depth += 1,
            ")" | ">" | "]" if depth > 0 => depth -= 1,
            "," | ")" | ">" if depth == 0 => {
                items.extend(Some(&tokens[start..at]).filter(|item| !item.is_empty()));
                start = at + 1;
                if token != "," {
                    break;
                }
            }
            _ => {}
        }
    }
    items
}

fn template_parameter(tokens: &[&str], parameters: &[&[&str]]) -> TemplateParameter {
    let declared = tokens.split(|&token| token == "=").next().unwrap_or(tokens);
    let name = declared.last().copied().unwrap_or_default();
    // A concept stands where `class` would, and so does the type of a value.
    let is_pointed_to = || parameters.iter().any(|tokens| tokens.windows(2).any(|pair| pair == [name, "*"]));
    let is_type =
        matches!(declared, ["class" | "typename", _]) || (!declared.contains(&".") && is_pointed_to());
    let is_table = |tokens: &[&str]| tokens.iter().filter(|&&token| token == "*").count() > 1;
    let takes_array = |tokens: &&[&str]| {
        is_type
            && !is_table(tokens)
            && tokens.contains(&name)
            && ["*", "<", "[", "("].iter().any(|mark| tokens.contains(mark))
    };
    let mut arrays: Vec<_> =
        parameters.iter().copied().enumerate().filter(|(_, tokens)| takes_array(tokens)).collect();
    let is_doubtful = |tokens: &[&str]| {
        tokens.contains(&"<") && !tokens.iter().any(|&token| token.ends_with("span") || token == "complex")
    };
    arrays.sort_by_key(|(_, tokens)| is_doubtful(tokens));
    let array = |(position, tokens): (usize, &[&str])| ArrayParameter {
        position,
        is_complex: tokens.contains(&"complex"),
        is_sure: !is_doubtful(tokens),
    };
    let is_optional = declared.len() < tokens.len();
    TemplateParameter { name: name.to_owned(), is_optional, arrays: arrays.into_iter().map(array).collect() }
}

/// The kernel that these tokens start to declare in the namespace `path`, unless they specialise a template.
fn kernel_in(tokens: &[&str], path: &str) -> Option<Declaration> {
    const MOST_TEMPLATE_PARAMETERS: usize = 64;
    let start = tokens.iter().position(|&token| token == "__global__")?;
    let (mut name, mut depth) = (tokens[start], 0);
    let open = start
        + tokens[start..].iter().position(|&token| {
            match token {
                // An attribute, such as `__launch_bounds__`, has parentheses too.
                "(" if depth == 0 && !name.ends_with("__") => return true,
                "(" => depth += 1,
                ")" => depth -= 1,
                _ if depth == 0 => name = token,
                _ => {}
            }
            false
        })?;
    let head = &tokens[..open];
    let parameters = items(&tokens[open + 1..]);
    let template = match head.windows(2).position(|pair| pair == ["template", "<"]) {
        Some(at) => Some(items(&head[at + 2..]))
            .filter(|items| (1..=MOST_TEMPLATE_PARAMETERS).contains(&items.len()))?,
        None => Vec::new(),
    };
    Some(Declaration {
        name: format!("{path}{name}"),
        is_private: head.iter().any(|token| matches!(*token, "static" | "inline")),
        template: template.into_iter().map(|tokens| template_parameter(tokens, &parameters)).collect(),
    })
}

/// Whether the text has a statement such as `template __global__ void fill<int>(int*);`.
pub(super) fn has_explicit_instantiation(source: &str) -> bool {
    tokens(source).zip(tokens(source).skip(1)).any(|(first, second)| first == "template" && second != "<")
}

pub(super) fn read(source: &str) -> Vec<Declaration> {
    const DEEPEST: usize = 32;
    // What each open brace adds to a name. `None` for one in which no kernel can be named.
    let mut scopes = Vec::<Option<String>>::new();
    let mut declaration = Vec::new();
    let mut kernels = Vec::new();
    for token in tokens(source) {
        match token {
            "{" => {
                if scopes.len() <= DEEPEST
                    && let Some(path) = scopes.iter().map(Option::as_deref).collect::<Option<String>>()
                {
                    kernels.extend(kernel_in(&declaration, &path));
                }
                scopes.push(match declaration[..] {
                    ["extern", language] if language.starts_with('"') => Some(String::new()),
                    ["namespace"] | ["inline", "namespace", ..] => Some(String::new()),
                    ["namespace", ref path @ ..] => Some(format!("{}::", path.concat())),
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
    fn kernels_are_found_by_their_full_names() {
        let source = r#"
            // __global__ void commented() {}
            #define MAKE(name) \
                __global__ void name() {}
            extern "C" { __global__ void __launch_bounds__(2 * (64)) plain(char c = '{') { printf("}\""); } }
            namespace a::b { /* } */ extern "C" __global__ void inner(int) {} namespace { __global__ void hidden() {} } }
            template <> __global__ void generic<int>(int) {}
            __global__ void declared(int); constexpr int N = 1'000; auto text = R"x(")x";
            __global__ void last() {}"#;
        let names: Vec<_> = read(source).into_iter().map(|kernel| kernel.name).collect();
        assert_eq!(names, ["plain", "a::b::inner", "a::b::hidden", "last"]);
    }

    #[test]
    fn a_type_is_found_among_the_parameters_that_take_arrays() {
        let source = "template <typename T, int N, class U = Of<T, 1>> __global__ void k(
            T by, typename Sum<T>::type* total, Pair<int, int> pair, const complex<T>* x, span<U> y) {}";
        let summary = |parameter: &TemplateParameter| {
            let arrays = parameter.arrays.iter().map(|array| (array.position, array.is_complex));
            (parameter.name.clone(), parameter.is_optional, arrays.collect::<Vec<_>>())
        };
        assert_eq!(
            read(source)[0].template.iter().map(summary).collect::<Vec<_>>(),
            [
                ("T".into(), false, vec![(3, true), (1, false)]),
                ("N".into(), false, vec![]),
                ("U".into(), true, vec![(4, false)])
            ]
        );
    }
}
