//! Parses declarations. What it does not understand is an error, so nothing is dropped in silence.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::token::{is_identifier, tokenize};
use crate::api::{Alias, Api, Constant, Enum, Field, Parameter, Record, Scalar, Signature, Type};

/// What the headers declare, as C sees it: enums and records still go by their tags (`struct X`),
/// or by a number (`struct #3`) where they have none, and every typedef is an alias.
#[derive(Default)]
pub struct Declarations {
    pub api: Api,
    pub prototypes: Vec<Prototype>,
    /// Macros that point a function's name at a prototype, such as `cuMemAlloc` at `cuMemAlloc_v2`.
    pub redirects: Vec<(String, String)>,
}

pub struct Prototype {
    pub name: String,
    pub signature: Signature,
    pub is_deprecated: bool,
}

/// Parses preprocessed C in which the `#define` lines were kept.
pub fn parse(text: &str) -> Result<Declarations> {
    let (directives, code): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with('#'));
    let mut parser = Parser { tokens: code.into_iter().flat_map(tokenize).collect(), ..Parser::default() };
    while parser.position < parser.tokens.len() {
        parser.declaration().with_context(|| format!("near `{}`", parser.surroundings()))?;
    }
    let mut macros = Vec::new();
    for directive in directives {
        match directive.strip_prefix("#undef ") {
            Some(name) => macros.retain(|(defined, _)| *defined != name.trim()),
            None => macros.extend(object_macro(directive)),
        }
    }
    for (name, body) in &macros {
        parser.definition(name, body, &macros).with_context(|| format!("in #define {name}"))?;
    }
    Ok(parser.declarations)
}

type Macro<'a> = (&'a str, Vec<&'a str>);

/// The name and body of a public macro that has a body and no parameters.
fn object_macro(line: &str) -> Option<Macro<'_>> {
    let (name, body) = line.strip_prefix("#define ")?.split_once(' ')?;
    let body = tokenize(body);
    (!name.starts_with('_') && !name.contains('(') && !body.is_empty()).then_some((name, body))
}

fn expand<'a>(body: &[&'a str], macros: &[Macro<'a>]) -> Vec<&'a str> {
    let expand_token = |token: &&'a str| match macros.iter().find(|(name, _)| name == token) {
        Some((_, inner)) if !inner.contains(token) => expand(inner, macros),
        _ => vec![*token],
    };
    body.iter().flat_map(expand_token).collect()
}

#[derive(Default)]
pub(super) struct Parser<'a> {
    tokens: Vec<&'a str>,
    position: usize,
    record_depth: usize,
    pub(super) declarations: Declarations,
    pub(super) enum_members: HashMap<&'a str, i64>,
    pub(super) last_cast: Option<Type>,
}

/// The part of a declaration that its declarators share.
struct Specifiers {
    ty: Type,
    is_const: bool,
    is_typedef: bool,
    is_deprecated: bool,
    alignment: Option<u64>,
}

const TYPE_WORDS: &[&str] =
    &["void", "char", "short", "int", "long", "float", "double", "signed", "unsigned"];

fn standard_typedef(name: &str) -> Option<Scalar> {
    Some(match name {
        "_Bool" | "bool" => Scalar::Bool,
        "int8_t" => Scalar::I8,
        "uint8_t" => Scalar::U8,
        "int16_t" => Scalar::I16,
        "uint16_t" => Scalar::U16,
        "int32_t" => Scalar::I32,
        "uint32_t" => Scalar::U32,
        "int64_t" => Scalar::I64,
        "uint64_t" => Scalar::U64,
        "size_t" => Scalar::Size,
        _ => return None,
    })
}

fn built_in_type(words: &[&str]) -> Result<Type> {
    let by_sign = |signed, unsigned| if words.contains(&"unsigned") { unsigned } else { signed };
    let size: Vec<_> =
        words.iter().copied().filter(|word| !["signed", "unsigned", "int"].contains(word)).collect();
    Ok(Type::Scalar(match size[..] {
        ["void"] => return Ok(Type::Void),
        ["char"] if words.len() == 1 => Scalar::Char,
        ["char"] => by_sign(Scalar::I8, Scalar::U8),
        ["short"] => by_sign(Scalar::I16, Scalar::U16),
        [] if !words.is_empty() => by_sign(Scalar::I32, Scalar::U32),
        ["long"] => by_sign(Scalar::Long, Scalar::ULong),
        ["long", "long"] => by_sign(Scalar::I64, Scalar::U64),
        ["float"] => Scalar::F32,
        ["double"] => Scalar::F64,
        _ => bail!("expected a known type"),
    }))
}

impl<'a> Parser<'a> {
    pub(super) fn peek(&self) -> &'a str {
        self.tokens.get(self.position).copied().unwrap_or_default()
    }

    pub(super) fn next(&mut self) -> Result<&'a str> {
        let token = self.tokens.get(self.position).context("the text ends too soon")?;
        self.position += 1;
        Ok(token)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.position += usize::from(found);
        found
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), "expected `{token}`, found `{}`", self.peek());
        Ok(())
    }

    fn optional_identifier(&mut self) -> Option<&'a str> {
        let token = self.peek();
        (is_identifier(token) && self.eat(token)).then_some(token)
    }

    fn surroundings(&self) -> String {
        self.tokens[self.position.saturating_sub(12)..self.tokens.len().min(self.position + 6)].join(" ")
    }

    fn typedef(&self, name: &str) -> Option<Type> {
        let is_declared = self.declarations.api.aliases.iter().any(|alias| alias.name == name);
        standard_typedef(name).map(Type::Scalar).or_else(|| is_declared.then(|| Type::Named(name.into())))
    }

    pub(super) fn at_type(&self) -> bool {
        TYPE_WORDS.contains(&self.peek()) || self.typedef(self.peek()).is_some()
    }

    pub(super) fn type_name(&mut self) -> Result<Type> {
        let specifiers = self.specifiers()?;
        Ok(self.declarator(&specifiers)?.1)
    }

    fn declaration(&mut self) -> Result<()> {
        if self.eat("static") {
            return self.skip_inline_function();
        }
        let specifiers = self.specifiers()?;
        while !self.eat(";") {
            match self.declarator(&specifiers)? {
                (name, _) if name.is_empty() => bail!("expected a name"),
                (name, ty) if specifiers.is_typedef => self.declarations.api.aliases.push(Alias { name, ty }),
                (name, Type::Function(signature)) => self.declarations.prototypes.push(Prototype {
                    name,
                    signature: *signature,
                    is_deprecated: specifiers.is_deprecated,
                }),
                (name, _) => bail!("`{name}` is a variable"),
            }
            self.eat(",");
        }
        Ok(())
    }

    /// A function that a header defines is in no library.
    fn skip_inline_function(&mut self) -> Result<()> {
        self.expect("inline")?;
        let mut depth = 0;
        loop {
            match self.next()? {
                "{" => depth += 1,
                "}" if depth == 1 => return Ok(()),
                "}" => depth -= 1,
                _ => {}
            }
        }
    }

    fn specifiers(&mut self) -> Result<Specifiers> {
        let (mut is_const, mut is_typedef, mut is_deprecated, mut alignment) = (false, false, false, None);
        let mut words = Vec::new();
        let mut named = None;
        loop {
            match self.next()? {
                "const" => is_const = true,
                "typedef" => is_typedef = true,
                "extern" | "volatile" => {}
                "__attribute__" => {
                    ["(", "(", "deprecated", ")", ")"]
                        .into_iter()
                        .try_for_each(|token| self.expect(token))?;
                    is_deprecated = true;
                }
                "_Alignas" => {
                    self.expect("(")?;
                    alignment = Some(self.expression()?.value.try_into()?);
                    self.expect(")")?;
                }
                keyword @ ("struct" | "union" | "enum") => named = Some(self.tagged_type(keyword)?),
                word if TYPE_WORDS.contains(&word) => words.push(word),
                word => match self.typedef(word).filter(|_| named.is_none() && words.is_empty()) {
                    Some(ty) => named = Some(ty),
                    None => break,
                },
            }
        }
        self.position -= 1;
        let ty = named.map_or_else(|| built_in_type(&words), Ok)?;
        Ok(Specifiers { ty, is_const, is_typedef, is_deprecated, alignment })
    }

    /// A name, empty if there is none, and its type. Parentheses may only make a function pointer.
    fn declarator(&mut self, specifiers: &Specifiers) -> Result<(String, Type)> {
        let mut ty = specifiers.ty.clone();
        let mut is_const = specifiers.is_const;
        while self.eat("*") {
            ty = Type::Pointer { to: Box::new(ty), to_const: is_const };
            is_const = self.eat("const");
        }
        if self.eat("(") {
            self.expect("*")?;
            let name = self.optional_identifier().unwrap_or_default().into();
            self.expect(")")?;
            return Ok((name, Type::Pointer { to: Box::new(self.function(ty)?), to_const: false }));
        }
        let name = self.optional_identifier().unwrap_or_default().into();
        Ok((name, if self.peek() == "(" { self.function(ty)? } else { self.arrays_of(ty)? }))
    }

    fn arrays_of(&mut self, element: Type) -> Result<Type> {
        if !self.eat("[") {
            return Ok(element);
        }
        let length = self.expression()?.value.try_into()?;
        self.expect("]")?;
        Ok(Type::Array(Box::new(self.arrays_of(element)?), length))
    }

    fn function(&mut self, result: Type) -> Result<Type> {
        self.expect("(")?;
        let mut parameters = Vec::new();
        while !self.eat(")") {
            let specifiers = self.specifiers()?;
            let (name, ty) = self.declarator(&specifiers)?;
            let ty = match ty {
                Type::Void => continue,
                Type::Array(to, _) => Type::Pointer { to, to_const: specifiers.is_const },
                other => other,
            };
            parameters.push(Parameter { name, ty, usage: None });
            self.eat(",");
        }
        Ok(Type::Function(Box::new(Signature { parameters, result })))
    }

    fn tagged_type(&mut self, keyword: &str) -> Result<Type> {
        let name = match self.optional_identifier() {
            Some(tag) => format!("{keyword} {tag}"),
            None => format!("{keyword} #{}", self.position),
        };
        if self.eat("{") {
            match keyword {
                "enum" => self.enum_body(name.clone())?,
                _ => self.record_body(name.clone(), keyword == "union")?,
            }
        }
        Ok(Type::Named(name))
    }

    fn enum_body(&mut self, name: String) -> Result<()> {
        let mut members = Vec::new();
        let mut value = -1;
        while !self.eat("}") {
            let member = self.optional_identifier().context("expected a member")?;
            value = if self.eat("=") { self.expression()?.value } else { value + 1 };
            self.enum_members.insert(member, value);
            members.push((member.into(), value));
            self.eat(",");
        }
        self.declarations.api.enums.push(Enum { name, members });
        Ok(())
    }

    fn record_body(&mut self, name: String, is_union: bool) -> Result<()> {
        let tag = name.split_once(' ').map(|(_, tag)| tag.to_owned()).filter(|tag| is_identifier(tag));
        let is_nested = self.record_depth > 0;
        let mut record = Record { name, tag, is_union, is_nested, alignment: None, fields: Vec::new() };
        self.record_depth += 1;
        while !self.eat("}") {
            let specifiers = self.specifiers()?;
            if specifiers.alignment.is_some() {
                ensure!(record.fields.is_empty(), "only a record's first field can set its alignment");
                record.alignment = specifiers.alignment;
            }
            loop {
                let (name, ty) = self.declarator(&specifiers)?;
                record.fields.push(Field { is_anonymous: name.is_empty(), name, ty });
                if !self.eat(",") {
                    break;
                }
            }
            self.expect(";")?;
        }
        self.record_depth -= 1;
        self.declarations.api.records.push(record);
        Ok(())
    }

    /// Takes in a macro: another name of a function or a type, or a constant.
    fn definition(&mut self, name: &str, body: &[&'a str], macros: &[Macro<'a>]) -> Result<()> {
        let prototypes = &self.declarations.prototypes;
        let is_function = |token: &&&str| prototypes.iter().any(|prototype| prototype.name == **token);
        if let Some(target) = body.iter().find(is_function) {
            self.declarations.redirects.push((name.into(), (*target).into()));
        } else if let [target] = body
            && let Some(ty) = self.typedef(target)
        {
            self.declarations.api.aliases.push(Alias { name: name.into(), ty });
        } else if !self.declarations.api.constants.iter().any(|constant| constant.name == name) {
            (self.tokens, self.position, self.last_cast) = (expand(body, macros), 0, None);
            let integer = self.expression()?;
            ensure!(self.position == self.tokens.len(), "`{}` follows the value", self.peek());
            let api = &mut self.declarations.api;
            let owner =
                api.enums.iter().find(|e| e.members.iter().any(|(member, _)| self.tokens == [member]));
            // Most constants are flags for an `unsigned int`, whatever the type of their literal.
            let plain = match (integer.is_wide, integer.value < 0 && !integer.is_unsigned) {
                (false, false) => Scalar::U32,
                (false, true) => Scalar::I32,
                (true, false) => Scalar::U64,
                (true, true) => Scalar::I64,
            };
            let ty = self.last_cast.take().or(owner.map(|owner| Type::Named(owner.name.clone())));
            let ty = ty.unwrap_or(Type::Scalar(plain));
            api.constants.push(Constant { name: name.into(), ty, value: integer.value });
        }
        Ok(())
    }
}
