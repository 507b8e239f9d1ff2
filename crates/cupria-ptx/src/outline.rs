//! What linking and loading need to know of PTX text, read without decoding it.

use crate::Error;
use crate::lexer::{Lexer, Token};

/// The first line of a text that the CPU device's linker made of several modules.
pub const JOINED_MARK: &str = "// cupria: linked modules\n";

/// Cuts a text of several modules, one after the other, before each later `.version`.
pub fn split_modules(text: &str) -> Vec<&str> {
    let mut starts = Vec::new();
    if text.matches(".version").nth(1).is_some() {
        let mut lexer = Lexer::new(text);
        loop {
            match lexer.next() {
                Ok(Token::Dotted(word @ ".version")) => {
                    starts.push(word.as_ptr().addr() - text.as_ptr().addr())
                }
                Ok(Token::Punct(b'{')) if lexer.skip_block().is_err() => break,
                Ok(Token::End) | Err(_) => break,
                Ok(_) => {}
            }
        }
    }
    let bounds: Vec<_> = [0].into_iter().chain(starts.into_iter().skip(1)).chain([text.len()]).collect();
    bounds.windows(2).map(|pair| &text[pair[0]..pair[1]]).collect()
}

/// The kernels, functions and variables that `ptx` defines as `.visible`, which no other module may define.
///
/// # Errors
///
/// If a block, comment or string is left open.
pub fn read_definitions(ptx: &str) -> Result<Vec<&str>, Error> {
    let mut lexer = Lexer::new(ptx);
    let mut names = Vec::new();
    loop {
        match lexer.next()? {
            Token::Dotted(".visible") => names.extend(read_visible(&mut lexer)?),
            Token::Punct(b'{') => lexer.skip_block()?,
            Token::End => return Ok(names),
            _ => {}
        }
    }
}

/// The variables in global and constant memory that `ptx` declares, inside functions too.
///
/// # Errors
///
/// If a comment or string is left open.
pub fn read_variables(ptx: &str) -> Result<Vec<&str>, Error> {
    let mut lexer = Lexer::new(ptx);
    let mut names = Vec::new();
    let mut depth = 0_usize;
    let mut is_declaring = false;
    // Where the last name ends, with the modifiers that are joined to it, as in `ld.global`.
    let mut end_of_name = std::ptr::null();
    loop {
        match lexer.next()? {
            // A parameter may name the space that it points to.
            Token::Punct(b'(') => depth += 1,
            Token::Punct(b')') => depth = depth.saturating_sub(1),
            Token::Dotted(word) if word.as_ptr() == end_of_name => {
                end_of_name = word.as_bytes().as_ptr_range().end
            }
            Token::Dotted(".global" | ".const" | ".tex") if depth == 0 => is_declaring = true,
            Token::Name(name) if depth == 0 && is_declaring => names.push(name),
            Token::Name(name) => end_of_name = name.as_bytes().as_ptr_range().end,
            Token::Punct(b';') => is_declaring = false,
            Token::End => return Ok(names),
            _ => {}
        }
    }
}

/// Reads what follows `.visible`. A function with no body gives `None`.
fn read_visible<'a>(lexer: &mut Lexer<'a>) -> Result<Option<&'a str>, Error> {
    let is_function = matches!(lexer.peek()?, Token::Dotted(".entry" | ".func"));
    let (mut name, mut depth) = (None, 0_usize);
    loop {
        match lexer.next()? {
            Token::Punct(b'(') => depth += 1,
            Token::Punct(b')') => depth = depth.saturating_sub(1),
            Token::Name(found) if depth == 0 && !is_function => return Ok(Some(found)),
            Token::Name(found) if depth == 0 => name = name.or(Some(found)),
            Token::Dotted(".pragma") => lexer.skip_statement()?,
            Token::Punct(b'{') => return lexer.skip_block().map(|()| name),
            Token::Punct(b';') | Token::End => return Ok(None),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_visible_definitions_are_listed() {
        let ptx = ".visible .func (.param .b32 r) declared(.param .b32 x);
            .visible .func (.param .b32 r) defined(.param .b32 x) { ret; }
            .weak .func weak() { ret; } .func private() { ret; } .extern .global .u32 elsewhere;
            .visible .global .attribute(.managed) .align 4 .u32 table[2] = {1, 2};
            .visible .entry kernel() .maxntid 32, 1, 1 .pragma \"nounroll\"; { ret; }";
        assert_eq!(read_definitions(ptx).unwrap(), ["defined", "table", "kernel"]);
    }

    #[test]
    fn variables_are_listed_wherever_they_are_declared() {
        let ptx = ".global .attribute(.managed) .u32 a, b; .const.align 4 .b8 c[2] = {1, 2}; .shared .u32 no;
            .entry k(.param .u64 .ptr .global p) { .global .u32 d; ld.volatile.global.u32 %r1, [p]; ret; }";
        assert_eq!(read_variables(ptx).unwrap(), ["a", "b", "c", "d"]);
    }

    #[test]
    fn modules_are_cut_at_directives_alone() {
        let (first, second) = ("// .version\n.version 8.0 /*\n.version */\n", ".version 8.1 .target sm_80");
        assert_eq!(split_modules(first), [first]);
        assert_eq!(split_modules(&[first, second].concat()), [first, second]);
    }
}
