//! Makes a compiler's PTX reach some of its variables through pointers, which a loader can aim at another module's.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use crate::Error;
use crate::lexer::{Lexer, Token};

/// A variable in global or constant memory that a module defines outside its functions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Definition<'a> {
    /// Its symbol.
    pub name: &'a str,
    /// Its statement from the state space on, with any initial value.
    pub text: &'a str,
    /// Whether the initial value names a function, whose address belongs to this module.
    pub names_function: bool,
}

/// The constant that holds the address at which [`make_indirect`] has the code reach the variable `name`.
pub fn pointer_to(name: &str) -> String {
    format!("__cupria_at_{name}")
}

fn range_of(part: &str, whole: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

#[derive(Default)]
struct Outline<'a> {
    definitions: Vec<Definition<'a>>,
    /// Where each function's statements start.
    bodies: Vec<usize>,
}

fn outline(ptx: &str) -> Result<Outline<'_>, Error> {
    let mut lexer = Lexer::new(ptx);
    let mut found = Outline::default();
    let mut variables = BTreeSet::new();
    let mut is_extern = false;
    let mut in_function = false;
    loop {
        match lexer.next()? {
            Token::Dotted(".extern") => is_extern = true,
            Token::Dotted(".entry" | ".func") => in_function = true,
            Token::Dotted(".pragma") => lexer.skip_statement()?,
            Token::Dotted(space @ (".global" | ".const")) if !in_function && !is_extern => {
                let mut names = Vec::new();
                loop {
                    match lexer.next()? {
                        Token::Name(name) if name != "generic" || names.is_empty() => names.push(name),
                        Token::Punct(b';') | Token::End => break,
                        _ => {}
                    }
                }
                let Some((&name, in_value)) = names.split_first() else { continue };
                variables.insert(name);
                let names_function = in_value.iter().any(|name| !variables.contains(name));
                let text = &ptx[range_of(space, ptx).start..lexer.offset_in(ptx)];
                found.definitions.push(Definition { name, text, names_function });
            }
            Token::Punct(b'{') => {
                found.bodies.extend(in_function.then(|| lexer.offset_in(ptx)));
                lexer.skip_block()?;
                (is_extern, in_function) = (false, false);
            }
            Token::Punct(b';') => (is_extern, in_function) = (false, false),
            Token::End => return Ok(found),
            _ => {}
        }
    }
}

/// The variables that a compiler's PTX defines, which has one in each statement.
///
/// # Errors
///
/// If a block, comment or string is left open.
pub fn read_variable_definitions(ptx: &str) -> Result<Vec<Definition<'_>>, Error> {
    Ok(outline(ptx)?.definitions)
}

#[derive(Default)]
struct Body<'a> {
    /// The operands that name one of the variables.
    uses: Vec<&'a str>,
    /// Each `.const` of an instruction, and whether that is a load.
    constant_spaces: Vec<(&'a str, bool)>,
}

fn read_body<'a>(text: &'a str, is_wanted: impl Fn(&str) -> bool) -> Result<Body<'a>, Error> {
    let mut lexer = Lexer::new(text);
    let mut body = Body::default();
    // For each open block, the names that it declares itself, which hide variables.
    let mut scopes = vec![Vec::new()];
    let (mut previous, mut is_declaring) = (Token::End, false);
    while let Some(scope) = scopes.last_mut() {
        let token = lexer.next()?;
        let follows_directly = |word: &str| match previous {
            Token::Name(before) | Token::Dotted(before) => {
                range_of(before, text).end == range_of(word, text).start
            }
            _ => false,
        };
        match token {
            Token::Punct(b'{') => scopes.push(Vec::new()),
            Token::Punct(b'}') => drop(scopes.pop()),
            Token::Punct(b';') => is_declaring = false,
            Token::Dotted(word @ (".reg" | ".local" | ".shared" | ".param")) if !follows_directly(word) => {
                is_declaring = true;
            }
            Token::Dotted(word @ ".const") if follows_directly(word) => {
                body.constant_spaces.push((word, previous == Token::Name("ld")));
            }
            Token::Name(name) if is_wanted(name) && is_declaring => scope.push(name),
            Token::Name(name) if is_wanted(name) && matches!(previous, Token::Punct(b',' | b'[')) => {
                body.uses.extend(Some(name).filter(|name| !scopes.iter().any(|scope| scope.contains(name))));
            }
            Token::End => break,
            _ => {}
        }
        previous = token;
    }
    Ok(body)
}

/// PTX that reaches each variable that `is_wanted` through its [pointer](pointer_to), which at first leads to the
/// module's own. `None` if the code uses none of them.
///
/// Constant memory belongs to one module. So if such a variable is there, all of it becomes global memory.
///
/// # Errors
///
/// If a block, comment or string is left open.
pub fn make_indirect(
    ptx: &str,
    is_wanted: impl Fn(&Definition<'_>) -> bool,
) -> Result<Option<String>, Error> {
    let Outline { definitions, bodies } = outline(ptx)?;
    let wanted: HashMap<_, _> =
        definitions.iter().filter(|found| is_wanted(found)).map(|found| (found.name, found.text)).collect();
    let mut edits = Vec::new();
    let mut used = BTreeSet::new();
    let mut constant_spaces = Vec::new();
    let register = |name: &str| format!("%{}", pointer_to(name));
    for start in bodies {
        let mut body = read_body(&ptx[start..], |name| wanted.contains_key(name))?;
        for name in BTreeSet::from_iter(body.uses.iter().copied()) {
            let register = register(name);
            let pointer = pointer_to(name);
            edits.push((
                start..start,
                format!(" .reg .u64 {register}; ld.const.u64 {register}, [{pointer}];"),
            ));
            used.insert(name);
        }
        edits.extend(body.uses.iter().map(|name| (range_of(name, ptx), register(name))));
        constant_spaces.append(&mut body.constant_spaces);
    }
    if used.is_empty() {
        return Ok(None);
    }
    if used.iter().any(|name| wanted[name].starts_with(".const")) {
        let declared =
            definitions.iter().filter_map(|found| found.text.get(..6).filter(|&space| space == ".const"));
        for (space, is_load) in declared.map(|space| (space, false)).chain(constant_spaces) {
            edits.push((range_of(space, ptx), if is_load { ".global.nc" } else { ".global" }.to_owned()));
        }
    }
    for name in used {
        let end = range_of(wanted[name], ptx).end;
        edits.push((end..end, format!(" .const .align 8 .u64 {} = {name};", pointer_to(name))));
    }
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut result = String::new();
    let mut copied = 0;
    for (range, text) in edits {
        result.extend([&ptx[copied..range.start], &text]);
        copied = range.end;
    }
    Ok(Some(result + &ptx[copied..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str =
        ".const .u32 add[2] = {1, 2}; .global .u32 t; .global .u64 p = generic(t); .global .u64 q = f;
        .extern .global .u32 elsewhere;
        .entry k(.param .u64 .ptr .global x) { ld.const.u32 %r1, [add+4]; add.u32 %r1, %r1, 1;
            { .reg .u32 t; mov.u32 %r2, t; } st.global.u32 [t], %r1; }
        .section .debug_info { .b64 0, t }";

    #[test]
    fn definitions_are_listed_with_whether_they_name_a_function() {
        let found = read_variable_definitions(PTX).unwrap();
        let summary = found.iter().map(|found| (found.name, found.names_function));
        assert!(summary.eq([("add", false), ("t", false), ("p", false), ("q", true)]));
        assert_eq!(found[0].text, ".const .u32 add[2] = {1, 2};");
    }

    #[test]
    fn only_operands_that_name_the_variable_are_replaced() {
        let indirect = |name| make_indirect(PTX, |found| found.name == name).unwrap();
        let constant = indirect("add").unwrap();
        let global = indirect("t").unwrap();
        assert!(
            constant.starts_with(".global .u32 add[2] = {1, 2}; .const .align 8 .u64 __cupria_at_add = add;")
        );
        assert!(constant.contains("ld.global.nc.u32 %r1, [%__cupria_at_add+4]; add.u32"));
        for kept in ["ld.const.u32 %r1, [add+4]", "%r2, t; } st.global.u32 [%__cupria_at_t]", ".b64 0, t }"] {
            assert!(global.contains(kept), "{global}");
        }
        assert_eq!(indirect("p"), None);
    }
}
