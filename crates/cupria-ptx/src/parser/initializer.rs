//! A variable's initial value: constants, addresses, and single bytes of addresses.

use super::Parser;
use super::body::{Binding, Body};
use super::declaration::{Declarator, Element};
use crate::constant::{read_constant, read_integer, read_offset};
use crate::lexer::{Token, parse_integer};
use crate::{Error, Linkage, MAX_INITIALIZER_BYTES, Relocation, Space, Symbol, Type, Variable};

struct Target<'t, 'a> {
    variable: &'t mut Variable,
    ty: Type,
    body: Option<&'t mut Body<'a>>,
}

impl<'a> Parser<'a> {
    /// Reads what follows `=`.
    pub(super) fn read_initializer(
        &mut self,
        variable: &mut Variable,
        element: &Element,
        declarator: &Declarator<'a>,
        body: Option<&mut Body<'a>>,
    ) -> Result<(), Error> {
        if variable.space == Space::Shared || variable.linkage == Linkage::External {
            return Err(self.lexer.error("a shared or external variable cannot be initialised"));
        }
        let count =
            self.read_items(&mut Target { variable, ty: element.ty, body }, &declarator.dimensions, 0)?;
        if declarator.is_open {
            variable.size = count * declarator.dimensions[0].1;
        }
        Ok(())
    }

    /// Reads a value or a list of them, and gives the list's length.
    fn read_items(
        &mut self,
        target: &mut Target<'_, 'a>,
        dimensions: &[(u64, u64)],
        offset: u64,
    ) -> Result<u64, Error> {
        let [(length, stride), inner @ ..] = dimensions else {
            return self.read_item(target, offset).map(|()| 1);
        };
        self.lexer.expect(Token::Punct(b'{'))?;
        let mut count = 0;
        while !self.lexer.eat(Token::Punct(b'}'))? {
            if count > 0 {
                self.lexer.expect(Token::Punct(b','))?;
            }
            if count == *length {
                return Err(self.lexer.error(format!("`{}` has too many values", target.variable.name)));
            }
            self.read_items(target, inner, offset + count * stride)?;
            count += 1;
        }
        Ok(count)
    }

    fn read_item(&mut self, target: &mut Target<'_, 'a>, offset: u64) -> Result<(), Error> {
        let shift = self.read_byte_mask()?;
        let size = target.ty.bytes() as usize;
        let bits = match (self.lexer.peek()?, shift) {
            (Token::Name(name), _) if name != "WARP_SZ" => {
                let (symbol, generic, addend) = self.read_address(target.body.as_deref_mut())?;
                let (size, shift) = shift.map_or((size as u8, 0), |shift| (1, shift));
                target.variable.relocations.push(Relocation { offset, size, shift, symbol, generic, addend });
                0
            }
            (_, Some(shift)) => (read_integer(&mut self.lexer)? >> shift) & 0xff,
            (_, None) => read_constant(&mut self.lexer)?
                .bits(target.ty)
                .ok_or_else(|| self.lexer.error(format!("`{}` cannot hold a float", target.variable.name)))?,
        };
        if shift.is_some() {
            self.lexer.expect(Token::Punct(b')'))?;
        }
        let initial = &mut target.variable.initial;
        self.initializer_bytes += offset + size as u64 - initial.len() as u64;
        if self.initializer_bytes > MAX_INITIALIZER_BYTES {
            let limit = MAX_INITIALIZER_BYTES >> 20;
            return Err(self.lexer.error(format!("the initialisers take more than {limit} MiB")));
        }
        initial.resize(offset as usize, 0);
        initial.extend_from_slice(&bits.to_le_bytes()[..size]);
        Ok(())
    }

    /// Takes the `0xFF00(` of a mask, if there is one, and gives its shift.
    fn read_byte_mask(&mut self) -> Result<Option<u8>, Error> {
        let token @ Token::Number(text) = self.lexer.peek()? else { return Ok(None) };
        let mut ahead = self.lexer.clone();
        ahead.next()?;
        if !text.starts_with('0') || !ahead.eat(Token::Punct(b'('))? {
            return Ok(None);
        }
        self.lexer = ahead;
        let shift = (0..64).step_by(8).find(|shift| parse_integer(text) == Some(0xff << shift));
        shift.map(Some).ok_or_else(|| self.lexer.unexpected("a mask of one byte", token))
    }

    fn read_address(&mut self, body: Option<&mut Body<'a>>) -> Result<(Symbol, bool, i64), Error> {
        let mut name = self.lexer.expect_name()?;
        let generic = name == "generic" && self.lexer.eat(Token::Punct(b'('))?;
        let mut addend = 0;
        if generic {
            name = self.lexer.expect_name()?;
            addend = read_offset(&mut self.lexer)?;
            self.lexer.expect(Token::Punct(b')'))?;
        }
        match self.look_up(name, body)? {
            Some(Binding::Symbol {
                symbol: symbol @ (Symbol::Variable(_) | Symbol::Function(_)), ..
            }) => Ok((symbol, generic, addend.wrapping_add(read_offset(&mut self.lexer)?))),
            _ => Err(self.lexer.unexpected("a variable or function that is declared", Token::Name(name))),
        }
    }
}
