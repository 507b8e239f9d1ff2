//! Reads the kernels' parameter lists, and skips all else.

use crate::Error;
use crate::lexer::{Lexer, Token};

/// A kernel's name and parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// The name that the driver knows it by: mangled, unless the kernel is `extern "C"`.
    pub name: String,
    /// The parameters, in order.
    pub params: Vec<Param>,
}

/// One parameter of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    /// As much of its type as PTX tells.
    pub kind: ParamKind,
    /// Its size in bytes, which is 0 for a `.texref`, `.surfref` or `.samplerref`.
    pub size: u32,
    /// Its own alignment in bytes, a power of two.
    pub align: u32,
    /// Its offset when the parameters are laid out like a C struct.
    ///
    /// A GPU agrees up to the first parameter aligned to more than 16 bytes. From there on its offsets
    /// depend on where its architecture starts the parameters: sm_90 aligns them from byte 0x210.
    pub offset: u32,
}

/// What PTX tells of a parameter's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ParamKind {
    /// An integer, `bool` or enum. NVRTC writes signed ones as unsigned, and before `compute_100`, pointers too.
    Integer,
    /// An address, marked with `.ptr`.
    Pointer,
    /// A floating-point number.
    Float,
    /// An array, which is how a struct, a vector, `__half` and `__int128` are passed.
    Bytes,
    /// A scalar such as `.b32`, of which only the size is known. Hand-written PTX has these; NVRTC's has not.
    Untyped,
}

/// The signatures of the kernels that `ptx` defines, in order.
///
/// Function bodies are only matched brace for brace, so success does not mean that the module is valid.
///
/// # Errors
///
/// If a parameter list is malformed, or a block, comment or string is left open.
pub fn read_signatures(ptx: &str) -> Result<Vec<Signature>, Error> {
    let mut lexer = Lexer::new(ptx);
    let mut signatures = Vec::new();
    loop {
        match lexer.next()? {
            Token::Dotted(".entry") => signatures.extend(read_entry(&mut lexer)?),
            Token::Punct(b'{') => lexer.skip_block()?,
            Token::Punct(b'}') => return Err(lexer.error("this `}` closes nothing")),
            Token::End => return Ok(signatures),
            _ => {}
        }
    }
}

/// Reads what follows `.entry`. A declaration with no body gives `None`.
fn read_entry(lexer: &mut Lexer<'_>) -> Result<Option<Signature>, Error> {
    let name = match lexer.next()? {
        Token::Name(name) => name,
        found => return Err(lexer.unexpected("a kernel's name", found)),
    };
    let params = if lexer.eat(Token::Punct(b'('))? { read_params(lexer)? } else { Vec::new() };
    let params = params.into_iter().map(|(_, param)| param).collect();
    let mut in_pragma = false;
    loop {
        match lexer.next()? {
            Token::Punct(b'{') => break,
            Token::Dotted(".pragma") => in_pragma = true,
            Token::Punct(b';') if in_pragma => in_pragma = false,
            Token::Punct(b';') => return Ok(None),
            found @ (Token::End | Token::Dotted(".entry" | ".func") | Token::Punct(b'}')) => {
                return Err(lexer.unexpected("the kernel's body", found));
            }
            _ => {}
        }
    }
    lexer.skip_block()?;
    Ok(Some(Signature { name: name.to_owned(), params }))
}

/// Reads what follows the `(` of a kernel's parameters, and gives each with its name.
pub(crate) fn read_params<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<(&'a str, Param)>, Error> {
    let mut params = Vec::new();
    let mut end = 0;
    while !lexer.eat(Token::Punct(b')'))? {
        if !params.is_empty() {
            lexer.expect(Token::Punct(b','))?;
        }
        let (name, param) = read_param(lexer, end)?;
        end = param.offset + param.size;
        params.push((name, param));
    }
    Ok(params)
}

/// Reads `.param [.align N] .type [.ptr [.space | .texref]] [.align N] name[[N]]`, and places it at or after `start`.
fn read_param<'a>(lexer: &mut Lexer<'a>, start: u32) -> Result<(&'a str, Param), Error> {
    lexer.expect(Token::Dotted(".param"))?;
    let declared_align = if lexer.eat(Token::Dotted(".align"))? { read_alignment(lexer)? } else { 1 };
    let token = lexer.next()?;
    let (mut kind, width) = if is_opaque_type(token) {
        (ParamKind::Untyped, 0)
    } else {
        scalar_type(token).ok_or_else(|| lexer.unexpected("a parameter's type", token))?
    };
    let name = loop {
        match lexer.next()? {
            Token::Dotted(".ptr") => kind = ParamKind::Pointer,
            Token::Dotted(".const" | ".global" | ".local" | ".shared") => {}
            token if is_opaque_type(token) => {}
            // After the type, this describes the memory that is pointed to.
            Token::Dotted(".align") => _ = read_alignment(lexer)?,
            Token::Name(name) => break name,
            found => return Err(lexer.unexpected("a parameter's name", found)),
        }
    };
    let mut count = 1;
    if lexer.eat(Token::Punct(b'['))? {
        (kind, count) = (ParamKind::Bytes, lexer.expect_u32()?);
        lexer.expect(Token::Punct(b']'))?;
    }
    let align = declared_align.max(width);
    match (start.checked_next_multiple_of(align), width.checked_mul(count)) {
        (Some(offset), Some(size)) if offset.checked_add(size).is_some() => {
            Ok((name, Param { kind, size, align, offset }))
        }
        _ => Err(lexer.error("the parameters take more than 4 GiB")),
    }
}

pub(crate) fn read_alignment(lexer: &mut Lexer<'_>) -> Result<u32, Error> {
    match lexer.expect_u32()? {
        align if align.is_power_of_two() => Ok(align),
        align => Err(lexer.error(format!("the alignment {align} is not a power of two"))),
    }
}

fn is_opaque_type(token: Token<'_>) -> bool {
    matches!(token, Token::Dotted(".texref" | ".surfref" | ".samplerref"))
}

fn scalar_type(token: Token<'_>) -> Option<(ParamKind, u32)> {
    let Token::Dotted(name) = token else { return None };
    let (kind, bits) = match name.split_at_checked(2)? {
        (".u" | ".s", bits @ ("8" | "16" | "32" | "64")) => (ParamKind::Integer, bits),
        (".f", bits @ ("16" | "32" | "64")) => (ParamKind::Float, bits),
        (".b", bits @ ("8" | "16" | "32" | "64" | "128")) => (ParamKind::Untyped, bits),
        _ => return None,
    };
    Some((kind, bits.parse::<u32>().ok()? / 8))
}
