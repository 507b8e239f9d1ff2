//! Finds what C++ text might include, without preprocessing it.
//!
//! It errs on the side of too much: conditions and comments are ignored, since a header too many costs
//! at worst a compile, and one too few gives stale code.

use std::borrow::Cow;

use memchr::memmem;

/// What a directive asks for, or what a macro stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::compile) enum Target {
    Quoted(Vec<u8>),
    Angled(Vec<u8>),
    Macro(Vec<u8>),
    /// Something that only a preprocessor could make a file's name of.
    Computed,
}

#[derive(Debug, Default)]
pub(in crate::compile) struct Directives {
    pub(in crate::compile) includes: Vec<Target>,
    pub(super) macros: Vec<(Vec<u8>, Target)>,
}

pub(super) fn is_in_identifier(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// How many times over a text may be read. Only directives that lie inside each other read any of it twice.
const MOST_PASSES: usize = 8;
/// Stands for the includes of a text that takes more, as a macro that cannot be followed.
const TANGLED: &[u8] = b"(directives nested in each other)";

/// The text that is yet to be read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take_while(&mut self, is_wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|byte| is_wanted(byte)).count());
        taken
    }

    /// Skips spaces and block comments, within one logical line.
    fn skip_blanks(&mut self) -> &mut Self {
        loop {
            self.0 = match self.0 {
                [b' ' | b'\t' | 0x0b | 0x0c, rest @ ..] => rest,
                [b'/', b'*', rest @ ..] => memmem::find(rest, b"*/").map_or(&[], |end| &rest[end + 2..]),
                _ => return self,
            };
        }
    }

    fn skip(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }

    fn identifier(&mut self) -> &'a [u8] {
        self.skip_blanks().take_while(is_in_identifier)
    }

    /// Reads what follows `#include`. `None` if that cannot start a file's name.
    fn target(&mut self) -> Option<Target> {
        let up_to =
            |reader: &mut Self, close| reader.take_while(|&byte| byte != close && byte != b'\n').to_vec();
        if self.skip_blanks().skip(b'"') {
            return Some(Target::Quoted(up_to(self, b'"')));
        }
        if self.skip(b'<') {
            return Some(Target::Angled(up_to(self, b'>')));
        }
        let name = self.identifier();
        (!name.first()?.is_ascii_digit()).then(|| Target::Macro(name.to_vec()))
    }

    /// Like [`target`](Self::target), but a macro's name that more follows is computed.
    fn whole_target(&mut self) -> Option<Target> {
        let target = self.target()?;
        let is_whole = !matches!(target, Target::Macro(_))
            || matches!(self.skip_blanks().0, [] | [b'\r' | b'\n' | b')', ..] | [b'/', b'/', ..]);
        Some(if is_whole { target } else { Target::Computed })
    }
}

fn join_lines(text: &[u8]) -> Cow<'_, [u8]> {
    let mut joined = Vec::new();
    let mut copied = 0;
    for at in memchr::memchr_iter(b'\\', text) {
        let blanks = text[at + 1..].iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r')).count();
        if text.get(at + 1 + blanks) == Some(&b'\n') {
            joined.extend(&text[copied..at]);
            copied = at + blanks + 2;
        }
    }
    if copied == 0 { text.into() } else { [&joined, &text[copied..]].concat().into() }
}

impl Directives {
    pub(super) fn define(&mut self, name: &[u8], body: &[u8]) {
        self.read_body(name, &mut Reader(body));
    }

    fn read_body(&mut self, name: &[u8], body: &mut Reader<'_>) {
        self.macros.push((name.to_vec(), body.whole_target().unwrap_or(Target::Computed)));
    }

    fn read_directive(&mut self, reader: &mut Reader<'_>) {
        match reader.identifier() {
            // Prose in a comment looks like a call of a macro, but that would have been defined.
            b"include" | b"include_next" | b"import" | b"embed" => self.includes.extend(reader.target()),
            b"define" => self.read_body(reader.identifier(), reader),
            _ => {}
        }
    }

    fn read_has_include(&mut self, reader: &mut Reader<'_>) {
        reader.identifier();
        if reader.skip_blanks().skip(b'(') {
            self.includes.extend(reader.whole_target());
        }
    }

    pub(in crate::compile) fn of(text: &[u8]) -> Self {
        let text = &*join_lines(text);
        let mut found = Self::default();
        let after = |mark: &'static [u8]| memmem::find_iter(text, mark).map(|at| (at + mark.len(), true));
        let directives = after(b"#").chain(after(b"%:")).chain(after(b"??="));
        let mut read = 0;
        for (at, is_directive) in
            directives.chain(memmem::find_iter(text, b"__has_include").map(|at| (at, false)))
        {
            let mut reader = Reader(&text[at..]);
            match is_directive {
                true => found.read_directive(&mut reader),
                false => found.read_has_include(&mut reader),
            }
            read += text.len() - at - reader.0.len();
            if read / MOST_PASSES > text.len() {
                found.includes.push(Target::Macro(TANGLED.to_vec()));
                found.define(TANGLED, b"");
                break;
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_include_is_found() {
        for text in [
            "#include <a.h>",
            "  #\tinclude/* why */<a.h> // \"b.h\"\r\n",
            "#inc\\\r\nlude \\\n<a.h>",
            "/* ' */ %:include_next <a.h>",
            "#if __has_include ( <a.h> )",
        ] {
            assert_eq!(Directives::of(text.as_bytes()).includes, [Target::Angled(b"a.h".into())], "{text}");
        }
    }

    #[test]
    fn text_that_ends_anywhere_is_read() {
        let text = b"#define A(x) #x\n#define B \"b\"\n#include /* */ A(c) \\ \n__has_include(<d>)";
        let counts = (0..=text.len()).map(|end| Directives::of(&text[..end]).includes.len());
        assert_eq!(counts.max(), Some(2));
    }

    #[test]
    fn directives_inside_each_other_are_given_up_on() {
        for piece in ["#/*", "#include <", "#define A <", "__has_include", "__has_include(/*"] {
            let text = piece.repeat(100_000);
            let found = crate::fuzz::in_proportion(|| Directives::of(text.as_bytes()));
            assert_eq!(found.includes.last(), Some(&Target::Macro(TANGLED.into())), "{piece}");
            assert_eq!(found.macros.last(), Some(&(TANGLED.into(), Target::Computed)), "{piece}");
        }
    }

    #[test]
    fn fuzz_includes() {
        let text = "#define A(x) #x\n#define B \"b.h\"\n#include /* 1 */ A(c) \\ \r\n%:include_next <a/b.h>\n\
                    #if __has_include(<d>)\n??=embed B // 2\n#endif\n";
        crate::fuzz::run("includes", &[text], |bytes| !Directives::of(bytes).includes.is_empty());
    }
}
