//! What nvcc gives a source unasked, and NVRTC does not.
//!
//! A failed compile is not cached, so each need is first guessed from the text. The log corrects a wrong guess.

use std::collections::BTreeSet;

use memchr::memmem;

use crate::compile::standard_headers;

/// As libcu++ defines them.
const TYPES: [(&str, &str); 13] = [
    ("int8_t", "signed char"),
    ("int16_t", "short"),
    ("int32_t", "int"),
    ("int64_t", "long long"),
    ("intptr_t", "long long"),
    ("uint8_t", "unsigned char"),
    ("uint16_t", "unsigned short"),
    ("uint32_t", "unsigned"),
    ("uint64_t", "unsigned long long"),
    ("uintptr_t", "unsigned long long"),
    ("uint", "unsigned"),
    ("ushort", "unsigned short"),
    ("ulong", "unsigned long"),
];

/// Instructions and macros that only a target such as `sm_90a` has.
const SPECIFIC: [&str; 5] = ["wgmma.", "setmaxnreg.", "tcgen05.", "tensormap.replace", "__CUDA_ARCH_FEAT_SM"];

/// Each name that a source may use with no include, and the line that defines it.
fn definitions() -> impl Iterator<Item = (&'static str, String)> {
    let types = TYPES.into_iter().map(|(name, meaning)| (name, format!("typedef {meaning} {name};")));
    let lines = standard_headers::named(b"math.h").unwrap_or_default().lines();
    types.chain(
        lines.filter_map(|line| Some((line.strip_prefix("#define ")?.split(' ').next()?, line.to_owned()))),
    )
}

/// Whether `text` has the word, and does not seem to define it.
fn only_uses(text: &[u8], name: &str) -> bool {
    let is_in_word =
        |byte: Option<&u8>| byte.is_some_and(|&byte| byte == b'_' || byte.is_ascii_alphanumeric());
    let around = memmem::find_iter(text, name).map(|at| (&text[..at], &text[at + name.len()..]));
    let mut words =
        around.filter(|(before, after)| !is_in_word(before.last()) && !is_in_word(after.first())).peekable();
    let is_type = name.starts_with(char::is_lowercase);
    words.peek().is_some()
        && !words.any(|(before, after)| match after.trim_ascii_start() {
            _ if before.trim_ascii_end().ends_with(b"define") => true,
            [b'=', next, ..] => *next != b'=',
            [b';', ..] => is_type,
            _ => false,
        })
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Needs {
    names: BTreeSet<&'static str>,
    /// Those that the source turned out to define itself.
    refused: BTreeSet<&'static str>,
    pub specific_architecture: bool,
    pub device_runtime: bool,
}

impl Needs {
    /// Definitions ahead of the includes would keep those out of a precompiled header.
    pub fn guess(text: &[u8], involves_pch: bool) -> Self {
        let has = |word: &str| memmem::find(text, word.as_bytes()).is_some();
        let names = definitions().map(|(name, _)| name).filter(|name| !involves_pch && only_uses(text, name));
        Self {
            names: names.collect(),
            specific_architecture: SPECIFIC.into_iter().any(has),
            ..Self::default()
        }
    }

    /// What to try after a compile that failed with this log.
    pub fn corrected_by(&self, log: &str) -> Self {
        let mut next = self.clone();
        let blames = |name: &str, words: &[&str]| {
            log.lines().any(|line| {
                line.contains(&format!("{name}\"")) && words.iter().any(|word| line.contains(word))
            })
        };
        next.refused.extend(
            self.names.iter().filter(|name| blames(name, &["redeclaration", "already been declared"])),
        );
        if definitions().any(|(name, _)| log.contains(&format!("identifier \"{name}\" is undefined"))) {
            next.names
                .extend(definitions().map(|(name, _)| name).filter(|name| blames(name, &["is undefined"])));
        }
        next.names.retain(|name| !next.refused.contains(name));
        next.specific_architecture |= log.contains("not supported on .target");
        next.device_runtime |= ["device-side kernel launch", "separate compilation mode"]
            .iter()
            .any(|words| log.contains(words));
        next
    }

    /// What is left to try if the source defines a name in a way that the log does not show.
    pub fn with_fewer_names(&self) -> Vec<Self> {
        let types = self.names.iter().copied().filter(|name| name.starts_with(char::is_lowercase)).collect();
        let mut all = vec![self.names.clone(), types, BTreeSet::new()];
        all.dedup();
        all.into_iter().skip(1).map(|names| Self { names, ..self.clone() }).collect()
    }

    /// What goes ahead of the source, whose lines keep their numbers.
    pub fn prelude(&self) -> String {
        if self.names.is_empty() {
            return String::new();
        }
        let lines = definitions().filter(|(name, _)| self.names.contains(name)).map(|(_, line)| line + "\n");
        // libcu++ defines these macros again without asking.
        let has_macro = self.names.iter().any(|name| name.starts_with(char::is_uppercase));
        lines.chain(has_macro.then(|| "#pragma nv_diag_suppress 47\n".to_owned())).collect::<String>()
            + "#line 1\n"
    }
}

/// The includes that `text` lacks for a template's arguments, such as `__half`.
pub(super) fn includes_for(name: &str, text: &[u8]) -> String {
    const HEADERS: [(&str, &str); 4] = [
        ("half", "cuda_fp16.h"),
        ("nv_bfloat16", "cuda_bf16.h"),
        ("__nv_fp8", "cuda_fp8.h"),
        ("cuda::std::complex", "cuda/std/complex"),
    ];
    let arguments = name.split_once('<').map_or("", |(_, arguments)| arguments);
    let wanted = HEADERS
        .into_iter()
        .filter(|(word, header)| arguments.contains(word) && memmem::find(text, header.as_bytes()).is_none());
    wanted.map(|(_, header)| format!("#include <{header}>\n#line 1\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_the_text_defines_are_left_to_it() {
        let text =
            b"typedef unsigned long uint64_t; using int8_t = char; const float NAN = 0;\n#define M_PI 3\n\
            uint32_t x = -INFINITY; my_int16_t y; bool z = HUGE_VAL == 1;";
        assert_eq!(Vec::from_iter(Needs::guess(text, false).names), ["HUGE_VAL", "INFINITY", "uint32_t"]);
        assert_eq!(Needs::guess(b"__global__ void k() {}", false).prelude(), "");
    }
}
