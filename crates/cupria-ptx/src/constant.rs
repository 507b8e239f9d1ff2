//! Literals and constant expressions, which follow C's on 64-bit values.

use crate::lexer::{Lexer, Token, parse_integer};
use crate::{Error, MAX_NESTING, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Constant {
    Signed(i64),
    Unsigned(u64),
    /// `0f3F800000`, whose bits are kept exactly.
    Single(u32),
    Double(f64),
}

use Constant::{Double, Signed, Single, Unsigned};

impl Constant {
    pub(crate) fn integer(self) -> Option<u64> {
        match self {
            Signed(value) => Some(value as u64),
            Unsigned(value) => Some(value),
            Single(_) | Double(_) => None,
        }
    }

    fn double(self) -> f64 {
        match self {
            Signed(value) => value as f64,
            Unsigned(value) => value as f64,
            Single(bits) => f32::from_bits(bits).into(),
            Double(value) => value,
        }
    }

    /// Its bits as a value of `ty`, unless it is a float and `ty` cannot hold one.
    pub(crate) fn bits(self, ty: Type) -> Option<u64> {
        match (self, ty) {
            (Single(bits), Type::F32 | Type::B32) => Some(bits.into()),
            (_, Type::F32) | (Double(_), Type::B32) => Some((self.double() as f32).to_bits().into()),
            (_, Type::F64) | (Single(_) | Double(_), Type::B64) => Some(self.double().to_bits()),
            (_, Type::Pred) => self.integer().map(|value| (value != 0).into()),
            _ => self.integer().map(|value| ty.extend(value)),
        }
    }

    fn literal(text: &str) -> Option<Self> {
        match text.as_bytes() {
            [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => {
                u32::from_str_radix(&text[2..], 16).ok().map(Single)
            }
            [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => {
                u64::from_str_radix(&text[2..], 16).ok().map(|bits| Double(f64::from_bits(bits)))
            }
            _ => match parse_integer(text) {
                Some(value) if text.ends_with('U') => Some(Unsigned(value)),
                Some(value) => Some(i64::try_from(value).map_or(Unsigned(value), Signed)),
                None if text.contains(['.', 'e', 'E']) => text.parse().ok().map(Double),
                None => None,
            },
        }
    }
}

pub(crate) fn read_constant(lexer: &mut Lexer<'_>) -> Result<Constant, Error> {
    read_conditional(lexer, 0)
}

pub(crate) fn read_integer(lexer: &mut Lexer<'_>) -> Result<u64, Error> {
    read_constant(lexer)?.integer().ok_or_else(|| lexer.error("expected an integer, found a float"))
}

/// Reads the `+ 8` or `- 8` that may follow an address.
pub(crate) fn read_offset(lexer: &mut Lexer<'_>) -> Result<i64, Error> {
    Ok(if matches!(lexer.peek()?, Token::Punct(b'+' | b'-')) { read_integer(lexer)? as i64 } else { 0 })
}

fn read_conditional(lexer: &mut Lexer<'_>, depth: usize) -> Result<Constant, Error> {
    let condition = read_binary(lexer, 0, depth)?;
    if !lexer.eat(Token::Punct(b'?'))? {
        return Ok(condition);
    }
    let if_true = read_conditional(lexer, depth + 1)?;
    lexer.expect(Token::Punct(b':'))?;
    let if_false = read_conditional(lexer, depth + 1)?;
    Ok(if condition.double() != 0.0 { if_true } else { if_false })
}

/// Each with its precedence, and before any that it starts with.
const OPERATORS: [(&str, u8); 18] = [
    ("||", 1),
    ("&&", 2),
    ("==", 6),
    ("!=", 6),
    ("<=", 7),
    (">=", 7),
    ("<<", 8),
    (">>", 8),
    ("|", 3),
    ("^", 4),
    ("&", 5),
    ("<", 7),
    (">", 7),
    ("+", 9),
    ("-", 9),
    ("*", 10),
    ("/", 10),
    ("%", 10),
];

fn peek_operator(lexer: &mut Lexer<'_>) -> Result<Option<(&'static str, u8)>, Error> {
    let first = match lexer.peek()? {
        Token::Name("%") => b'%',
        Token::Punct(byte) if !b",;]})".contains(&byte) => byte,
        _ => return Ok(None),
    };
    let mut ahead = lexer.clone();
    ahead.next()?;
    let second = if let Token::Punct(byte) = ahead.next()? { byte } else { b' ' };
    Ok(OPERATORS.into_iter().find(|(text, _)| [first, second].starts_with(text.as_bytes())))
}

fn read_binary(lexer: &mut Lexer<'_>, above: u8, depth: usize) -> Result<Constant, Error> {
    let mut left = read_unary(lexer, depth)?;
    while let Some((operator, precedence)) = peek_operator(lexer)?.filter(|found| found.1 > above) {
        for _ in operator.bytes() {
            lexer.next()?;
        }
        let right = read_binary(lexer, precedence, depth + 1)?;
        left = apply(operator, left, right)
            .ok_or_else(|| lexer.error(format!("`{operator}` is not defined for these constants")))?;
    }
    Ok(left)
}

fn read_unary(lexer: &mut Lexer<'_>, depth: usize) -> Result<Constant, Error> {
    if depth > MAX_NESTING {
        return Err(lexer.error(format!("this expression is nested more than {MAX_NESTING} deep")));
    }
    let token = lexer.next()?;
    let value = match token {
        Token::Number(text) => Constant::literal(text),
        Token::Name("WARP_SZ") => Some(Signed(32)),
        Token::Punct(b'+') => Some(read_unary(lexer, depth + 1)?),
        Token::Punct(b'-') => Some(match read_unary(lexer, depth + 1)? {
            Signed(value) => Signed(value.wrapping_neg()),
            Unsigned(value) => Unsigned(value.wrapping_neg()),
            Single(bits) => Single(bits ^ (1 << 31)),
            Double(value) => Double(-value),
        }),
        Token::Punct(b'!') => {
            read_unary(lexer, depth + 1)?.integer().map(|value| Signed((value == 0).into()))
        }
        Token::Punct(b'~') => read_unary(lexer, depth + 1)?.integer().map(|value| Unsigned(!value)),
        Token::Punct(b'(') => {
            if let Token::Dotted(cast @ (".s64" | ".u64")) = lexer.peek()? {
                lexer.next()?;
                lexer.expect(Token::Punct(b')'))?;
                let value = read_unary(lexer, depth + 1)?.integer();
                value.map(|value| if cast == ".s64" { Signed(value as i64) } else { Unsigned(value) })
            } else {
                let value = read_conditional(lexer, depth + 1)?;
                lexer.expect(Token::Punct(b')'))?;
                Some(value)
            }
        }
        _ => None,
    };
    value.ok_or_else(|| lexer.unexpected("a value", token))
}

fn apply(operator: &str, left: Constant, right: Constant) -> Option<Constant> {
    let (Some(a), Some(b)) = (left.integer(), right.integer()) else {
        let a = left.double();
        let b = right.double();
        return match operator {
            "+" => Some(Double(a + b)),
            "-" => Some(Double(a - b)),
            "*" => Some(Double(a * b)),
            "/" => Some(Double(a / b)),
            _ => compare(operator, a, b),
        };
    };
    let signed = matches!(left, Signed(_)) && (matches!(right, Signed(_)) || matches!(operator, "<<" | ">>"));
    let value = match operator {
        "/" | "%" if b == 0 => return None,
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "*" => a.wrapping_mul(b),
        "/" if signed => (a as i64).wrapping_div(b as i64) as u64,
        "/" => a / b,
        "%" => a % b,
        "<<" => a.wrapping_shl(b as u32),
        ">>" if signed => (a as i64).wrapping_shr(b as u32) as u64,
        ">>" => a.wrapping_shr(b as u32),
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        "&&" => return Some(Signed((a != 0 && b != 0).into())),
        "||" => return Some(Signed((a != 0 || b != 0).into())),
        _ if signed => return compare(operator, a as i64, b as i64),
        _ => return compare(operator, a, b),
    };
    Some(if signed { Signed(value as i64) } else { Unsigned(value) })
}

fn compare<T: PartialOrd>(operator: &str, a: T, b: T) -> Option<Constant> {
    let holds = match operator {
        "==" => a == b,
        "!=" => a != b,
        "<" => a < b,
        "<=" => a <= b,
        ">" => a > b,
        ">=" => a >= b,
        _ => return None,
    };
    Some(Signed(holds.into()))
}
