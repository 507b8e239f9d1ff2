//! The type and the names in a declaration: `.align 8 .v2 .f32`, then `a[4][2]`.

use crate::constant::read_integer;
use crate::lexer::{Lexer, Token};
use crate::signature::read_alignment;
use crate::{Error, MAX_ALIGNMENT, MAX_NESTING, MAX_VARIABLE_BYTES, Type};

/// A scalar or vector type.
#[derive(Clone, Copy)]
pub(super) struct Element {
    pub(super) ty: Type,
    /// How many values of `ty` it holds.
    pub(super) lanes: u32,
    /// `.b128`, which is held as two `B64`.
    pub(super) is_wide: bool,
    pub(super) align: u32,
    pub(super) managed: bool,
}

impl Element {
    pub(super) fn read(lexer: &mut Lexer<'_>) -> Result<Self, Error> {
        let (mut ty, mut lanes, mut is_wide, mut align, mut managed) = (None, 1, false, 1, false);
        while let Token::Dotted(word) = lexer.peek()? {
            lexer.next()?;
            match word {
                ".align" => align = align.max(read_alignment(lexer)?),
                ".attribute" => managed |= read_attributes(lexer)?,
                ".v2" if ty.is_none() => lanes = 2,
                ".v4" if ty.is_none() => lanes = 4,
                ".b128" if ty.is_none() && lanes == 1 => (ty, lanes, is_wide) = (Some(Type::B64), 2, true),
                ".ptr" | ".const" | ".global" | ".local" | ".shared" if ty.is_some() => {}
                _ => match (ty, Type::named(word)) {
                    (None, named @ Some(_)) => ty = named,
                    _ => return Err(lexer.unexpected("a type and a name", Token::Dotted(word))),
                },
            }
        }
        let ty = ty.ok_or_else(|| lexer.error("this declaration has no type"))?;
        if align > MAX_ALIGNMENT {
            return Err(lexer.error(format!("the alignment {align} is more than {MAX_ALIGNMENT}")));
        }
        Ok(Self { ty, lanes, is_wide, align: align.max(ty.bytes() * lanes), managed })
    }

    pub(super) fn size(&self) -> u32 {
        self.ty.bytes() * self.lanes
    }
}

/// Reads what follows `.attribute`, and says whether `.managed` was there.
pub(super) fn read_attributes(lexer: &mut Lexer<'_>) -> Result<bool, Error> {
    lexer.expect(Token::Punct(b'('))?;
    let (mut depth, mut managed) = (1_usize, false);
    while depth > 0 {
        match lexer.next()? {
            Token::Punct(b'(') => depth += 1,
            Token::Punct(b')') => depth -= 1,
            Token::Dotted(".managed") => managed = true,
            found @ (Token::End | Token::Punct(b';')) => return Err(lexer.unexpected("`)`", found)),
            _ => {}
        }
    }
    Ok(managed)
}

/// The name and dimensions of a variable in memory.
pub(super) struct Declarator<'a> {
    pub(super) name: &'a str,
    /// The length of each dimension, and the bytes from one of its items to the next.
    pub(super) dimensions: Vec<(u64, u64)>,
    /// Whether the first length was left out. It is then as large as is allowed, and `size` is 0.
    pub(super) is_open: bool,
    pub(super) size: u64,
}

impl<'a> Declarator<'a> {
    pub(super) fn read(lexer: &mut Lexer<'a>, element: &Element) -> Result<Self, Error> {
        let name = lexer.expect_name()?;
        if element.ty == Type::Pred {
            return Err(lexer.error(format!("the predicate `{name}` must be a register")));
        }
        let mut dimensions = Vec::new();
        let mut is_open = false;
        while lexer.eat(Token::Punct(b'['))? {
            if dimensions.len() == MAX_NESTING {
                return Err(lexer.error(format!("`{name}` has more than {MAX_NESTING} dimensions")));
            }
            let is_left_out = dimensions.is_empty() && lexer.peek()? == Token::Punct(b']');
            dimensions.push((if is_left_out { 0 } else { read_integer(lexer)? }, 0));
            is_open |= is_left_out;
            lexer.expect(Token::Punct(b']'))?;
        }
        if element.lanes > 1 && !element.is_wide {
            dimensions.push((element.lanes.into(), 0));
        }
        let mut size = u64::from(if element.is_wide { element.size() } else { element.ty.bytes() });
        for (length, stride) in dimensions.iter_mut().rev() {
            *stride = size;
            size = size.saturating_mul(*length);
            if size > MAX_VARIABLE_BYTES {
                return Err(lexer.error(format!("`{name}` is larger than {} GiB", MAX_VARIABLE_BYTES >> 30)));
            }
        }
        if is_open {
            dimensions[0].0 = MAX_VARIABLE_BYTES / dimensions[0].1.max(1);
        }
        Ok(Self { name, dimensions, is_open, size })
    }
}
