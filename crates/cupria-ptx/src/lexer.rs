//! Splits PTX into tokens that borrow from it.

use std::fmt;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// An opcode, register, label or other name: `ld`, `%r1`, `$L__BB0_2`.
    Name(&'a str),
    /// A directive, type or modifier, with its dot: `.entry`, `.u32`, `.shared::cta`.
    Dotted(&'a str),
    /// A literal as written, with no sign: `16`, `0x10U`, `0f3F800000`, `1.5e-3`.
    Number(&'a str),
    /// A string, with its quotes.
    Quoted(&'a str),
    Punct(u8),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Name(text) | Self::Dotted(text) | Self::Number(text) | Self::Quoted(text) => {
                write!(formatter, "`{text:.60}`")
            }
            Self::Punct(byte) => write!(formatter, "`{}`", char::from(byte)),
            Self::End => formatter.write_str("the end of the text"),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    text: &'a str,
    /// Where the last token started. Lines are counted from this only when asked for.
    start: usize,
    position: usize,
    /// The next token with its start and end, once it has been peeked at.
    ahead: Option<(Token<'a>, usize, usize)>,
    /// A position, and its line.
    counted: (usize, u32),
}

impl<'a> Lexer<'a> {
    /// As for the driver, a NUL ends the text.
    pub(crate) fn new(text: &'a str) -> Self {
        let text = text.split_once('\0').map_or(text, |(text, _)| text);
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Self { text, start: 0, position: 0, ahead: None, counted: (0, 1) }
    }

    pub(crate) fn next(&mut self) -> Result<Token<'a>, Error> {
        if let Some((token, start, end)) = self.ahead.take() {
            (self.start, self.position) = (start, end);
            return Ok(token);
        }
        loop {
            self.advance_while(|byte| byte.is_ascii_whitespace());
            if !self.skip_comment()? {
                break;
            }
        }
        self.start = self.position;
        let [first, rest @ ..] = self.rest() else { return Ok(Token::End) };
        self.position += 1;
        Ok(match *first {
            b'.' if rest.first().is_some_and(|&byte| is_name_byte(byte)) => {
                Token::Dotted(self.finish_dotted())
            }
            b'0'..=b'9' => Token::Number(self.finish_number()),
            b'"' => Token::Quoted(self.finish_quoted()?),
            byte if byte == b'%' || is_name_byte(byte) => {
                self.advance_while(is_name_byte);
                Token::Name(self.token_text())
            }
            byte if byte.is_ascii_punctuation() => Token::Punct(byte),
            byte => return Err(self.error(format!("unexpected byte {byte:#04x}"))),
        })
    }

    pub(crate) fn peek(&mut self) -> Result<Token<'a>, Error> {
        let before = (self.start, self.position);
        let token = self.next()?;
        self.ahead = Some((token, self.start, self.position));
        (self.start, self.position) = before;
        Ok(token)
    }

    /// Where the last token ends in `whole`, of which the text is a part.
    pub(crate) fn offset_in(&self, whole: &str) -> usize {
        self.text.as_ptr().addr() - whole.as_ptr().addr() + self.position
    }

    /// Takes the next token if it is `wanted`.
    pub(crate) fn eat(&mut self, wanted: Token<'_>) -> Result<bool, Error> {
        let found = self.peek()? == wanted;
        if found {
            self.next()?;
        }
        Ok(found)
    }

    pub(crate) fn expect(&mut self, wanted: Token<'_>) -> Result<(), Error> {
        match self.next()? {
            found if found == wanted => Ok(()),
            found => Err(self.unexpected(wanted, found)),
        }
    }

    pub(crate) fn expect_name(&mut self) -> Result<&'a str, Error> {
        match self.next()? {
            Token::Name(name) => Ok(name),
            found => Err(self.unexpected("a name", found)),
        }
    }

    /// Moves past the next `;`.
    pub(crate) fn skip_statement(&mut self) -> Result<(), Error> {
        let mut depth = 0_usize;
        loop {
            match self.next()? {
                Token::Punct(b';') if depth == 0 => return Ok(()),
                Token::Punct(b'{') => depth += 1,
                Token::Punct(b'}') if depth > 0 => depth -= 1,
                Token::Punct(b';') => return Err(self.unexpected("`}`", Token::Punct(b';'))),
                found @ (Token::End | Token::Punct(b'}')) => return Err(self.unexpected("`;`", found)),
                _ => {}
            }
        }
    }

    /// The line of the last token.
    pub(crate) fn line(&mut self) -> u32 {
        let (position, line) = self.counted;
        let breaks = self.text.as_bytes()[position..self.start].iter().filter(|&&byte| byte == b'\n').count();
        self.counted = (self.start, line + breaks as u32);
        self.counted.1
    }

    /// Takes an integer, written as in C.
    pub(crate) fn expect_u32(&mut self) -> Result<u32, Error> {
        let token = self.next()?;
        let value = if let Token::Number(text) = token { parse_integer(text) } else { None };
        value
            .and_then(|value| value.try_into().ok())
            .ok_or_else(|| self.unexpected("a 32-bit integer", token))
    }

    /// Moves past the `}` that matches the `{` just taken, without making tokens of what lies between.
    pub(crate) fn skip_block(&mut self) -> Result<(), Error> {
        let opening = self.start;
        self.ahead = None;
        let mut depth = 1_usize;
        while depth > 0 {
            self.advance_while(|byte| !matches!(byte, b'{' | b'}' | b'"' | b'/' | b'#'));
            if self.skip_comment()? {
                continue;
            }
            let Some(&byte) = self.rest().first() else {
                return Err(self.error_at(opening, "this `{` is never closed"));
            };
            self.start = self.position;
            self.position += 1;
            match byte {
                b'{' => depth += 1,
                b'}' => depth -= 1,
                b'"' => _ = self.finish_quoted()?,
                _ => {}
            }
        }
        Ok(())
    }

    /// An error on the line of the last token.
    pub(crate) fn error(&self, message: impl Into<String>) -> Error {
        self.error_at(self.start, message)
    }

    pub(crate) fn unexpected(&self, wanted: impl fmt::Display, found: Token<'_>) -> Error {
        self.error(format!("expected {wanted}, found {found}"))
    }

    fn error_at(&self, position: usize, message: impl Into<String>) -> Error {
        let line = 1 + self.text.bytes().take(position).filter(|&byte| byte == b'\n').count();
        Error { line, message: message.into() }
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position..]
    }

    /// Tokens start and end with ASCII, so this never splits a character.
    fn token_text(&self) -> &'a str {
        &self.text[self.start..self.position]
    }

    fn advance_while(&mut self, keep: impl Fn(u8) -> bool) {
        let rest = self.rest();
        self.position += rest.iter().position(|&byte| !keep(byte)).unwrap_or(rest.len());
    }

    /// Skips one comment or preprocessor line, and says whether there was one.
    fn skip_comment(&mut self) -> Result<bool, Error> {
        match self.rest() {
            [b'/', b'/', ..] | [b'#', ..] => self.advance_while(|byte| byte != b'\n'),
            [b'/', b'*', body @ ..] => match body.windows(2).position(|pair| pair == b"*/") {
                Some(length) => self.position += length + "/**/".len(),
                None => return Err(self.error_at(self.position, "this comment is never closed")),
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn finish_dotted(&mut self) -> &'a str {
        self.advance_while(is_name_byte);
        while self.rest().starts_with(b"::") {
            self.position += 2;
            self.advance_while(is_name_byte);
        }
        self.token_text()
    }

    fn finish_number(&mut self) -> &'a str {
        self.advance_while(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        let mantissa = self.token_text().strip_suffix(['e', 'E']);
        let is_decimal = mantissa.is_some_and(|text| !text.contains(|c: char| c.is_ascii_alphabetic()));
        if is_decimal && matches!(self.rest(), [b'+' | b'-', ..]) {
            self.position += 1;
            self.advance_while(|byte| byte.is_ascii_digit());
        }
        self.token_text()
    }

    /// As in ptxas, a backslash does not keep a quote from ending the string.
    fn finish_quoted(&mut self) -> Result<&'a str, Error> {
        self.advance_while(|byte| !matches!(byte, b'"' | b'\n'));
        if !self.rest().starts_with(b"\"") {
            return Err(self.error("this string is never closed"));
        }
        self.position += 1;
        Ok(self.token_text())
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

pub(crate) fn parse_integer(text: &str) -> Option<u64> {
    let text = text.strip_suffix('U').unwrap_or(text);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}

#[cfg(test)]
mod tests {
    use super::Token::{Dotted, End, Name, Number, Punct, Quoted};
    use super::*;

    #[test]
    fn splits_an_instruction_into_tokens() {
        let mut lexer = Lexer::new("$L: ld.shared::cta.f32 %f1, /* é */ [0xe+1.5e-3] \"aé\\\"; // x");
        for expected in [
            Name("$L"),
            Punct(b':'),
            Name("ld"),
            Dotted(".shared::cta"),
            Dotted(".f32"),
            Name("%f1"),
            Punct(b','),
            Punct(b'['),
            Number("0xe"),
            Punct(b'+'),
            Number("1.5e-3"),
            Punct(b']'),
            Quoted("\"aé\\\""),
            Punct(b';'),
            End,
            End,
        ] {
            assert_eq!(lexer.next().unwrap(), expected);
        }
    }

    #[test]
    fn reads_integers_in_every_base() {
        for text in ["16", "16U", "0x10", "020", "0b10000"] {
            assert_eq!(Lexer::new(text).expect_u32().unwrap(), 16, "{text}");
        }
        for text in ["0x", "09", "1.0", "4294967296", "-1", "x"] {
            assert!(Lexer::new(text).expect_u32().is_err(), "{text}");
        }
    }
}
