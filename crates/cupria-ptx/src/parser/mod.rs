//! Reads a module's directives, and hands each instruction to the decoder.

mod argument;
mod body;
mod declaration;
mod function;
mod initializer;

use std::collections::HashMap;

pub(crate) use argument::Argument;
pub(crate) use body::Body;

use crate::lexer::{Lexer, Token};
use crate::{Error, Linkage, MAX_MODULE_BYTES, Module, Space, Symbol, Variable};
use body::Binding;
use declaration::{Declarator, Element};

/// Decodes one PTX text. Pass the result through [`link`](crate::link) even if it is the only module.
///
/// An instruction that is not supported is no error: it becomes
/// [`Operation::Unsupported`](crate::Operation::Unsupported), so that other kernels still run.
///
/// # Errors
///
/// If the text is malformed, uses a name that it has not declared, or is past one of this crate's limits.
pub fn parse(text: &str) -> Result<Module, Error> {
    if text.len() > MAX_MODULE_BYTES {
        return Err(Error::new(1, format!("the module is larger than {} MiB", MAX_MODULE_BYTES >> 20)));
    }
    let mut parser = Parser {
        lexer: Lexer::new(text),
        module: Module::default(),
        globals: HashMap::new(),
        files: HashMap::new(),
        initializer_bytes: 0,
        instructions: 0,
        jump_targets: 0,
    };
    parser.read_header()?;
    while parser.read_directive()? {}
    Ok(parser.module)
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    module: Module,
    globals: HashMap<&'a str, Binding>,
    /// From the number in `.file` and `.loc` to an index into the module's files.
    files: HashMap<u32, u32>,
    initializer_bytes: u64,
    /// Those in the functions that are finished.
    instructions: usize,
    jump_targets: usize,
}

impl<'a> Parser<'a> {
    fn read_header(&mut self) -> Result<(), Error> {
        self.lexer.expect(Token::Dotted(".version"))?;
        let token = self.lexer.next()?;
        let parts = if let Token::Number(text) = token { text.split_once('.') } else { None };
        self.module.version = parts
            .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()))
            .ok_or_else(|| self.lexer.unexpected("a version such as 8.0", token))?;
        self.lexer.expect(Token::Dotted(".target"))?;
        self.read_target()
    }

    fn read_target(&mut self) -> Result<(), Error> {
        loop {
            let name = self.lexer.expect_name()?;
            if let Some(number) = name.strip_prefix("sm_").or(name.strip_prefix("compute_")) {
                let number = number.trim_end_matches(['a', 'f']).parse();
                self.module.target =
                    number.map_err(|_| self.lexer.unexpected("an architecture", Token::Name(name)))?;
            }
            if !self.lexer.eat(Token::Punct(b','))? {
                return Ok(());
            }
        }
    }

    /// Reads one directive outside any function, and says whether there was one.
    fn read_directive(&mut self) -> Result<bool, Error> {
        let linkage = match self.lexer.peek()? {
            Token::Dotted(".visible") => Linkage::Visible,
            Token::Dotted(".weak") => Linkage::Weak,
            Token::Dotted(".common") => Linkage::Common,
            Token::Dotted(".extern") => Linkage::External,
            _ => Linkage::Private,
        };
        if linkage != Linkage::Private {
            self.lexer.next()?;
        }
        match self.lexer.next()? {
            Token::Dotted(".entry") => self.read_function(linkage, true)?,
            Token::Dotted(".func") => self.read_function(linkage, false)?,
            Token::Dotted(".global") => self.read_variables(Space::Global, linkage, None)?,
            Token::Dotted(".const") => self.read_variables(Space::Const, linkage, None)?,
            Token::Dotted(".shared") => self.read_variables(Space::Shared, linkage, None)?,
            found if linkage != Linkage::Private => {
                return Err(self.lexer.unexpected("a variable or a function", found));
            }
            Token::Dotted(".target") => self.read_target()?,
            Token::Dotted(".address_size") => {
                if self.lexer.expect_u32()? != 64 {
                    return Err(self.lexer.error("only 64-bit addresses are supported"));
                }
            }
            Token::Dotted(".file") => self.read_file()?,
            Token::Dotted(".alias") => self.read_alias()?,
            Token::Dotted(".pragma") => self.lexer.skip_statement()?,
            Token::Dotted(".section") => {
                while let Token::Dotted(_) | Token::Name(_) = self.lexer.peek()? {
                    self.lexer.next()?;
                }
                self.lexer.expect(Token::Punct(b'{'))?;
                self.lexer.skip_block()?;
            }
            Token::Punct(b';') => {}
            Token::End => return Ok(false),
            found => return Err(self.lexer.unexpected("a directive", found)),
        }
        Ok(true)
    }

    /// Takes a file's number. `.loc` uses these before `.file` names them.
    fn read_file_number(&mut self) -> Result<u32, Error> {
        let number = self.lexer.expect_u32()?;
        Ok(*self.files.entry(number).or_insert_with(|| {
            self.module.files.push(format!("file {number}"));
            self.module.files.len() as u32 - 1
        }))
    }

    fn read_file(&mut self) -> Result<(), Error> {
        let index = self.read_file_number()?;
        match self.lexer.next()? {
            Token::Quoted(text) => self.module.files[index as usize] = unquote(text),
            found => return Err(self.lexer.unexpected("a file's name", found)),
        }
        // Its time and size.
        while self.lexer.eat(Token::Punct(b','))? {
            crate::constant::read_integer(&mut self.lexer)?;
        }
        Ok(())
    }

    /// Reads a declaration in global, constant or shared memory, whose names go into `body` if there is one.
    fn read_variables(
        &mut self,
        space: Space,
        linkage: Linkage,
        mut body: Option<&mut Body<'a>>,
    ) -> Result<(), Error> {
        if let Token::Dotted(".texref" | ".samplerref" | ".surfref") = self.lexer.peek()? {
            self.lexer.next()?;
            self.globals.insert(self.lexer.expect_name()?, Binding::Opaque);
            return self.lexer.skip_statement();
        }
        let element = Element::read(&mut self.lexer)?;
        loop {
            let declarator = Declarator::read(&mut self.lexer, &element)?;
            let mut variable = Variable {
                name: declarator.name.to_owned(),
                linkage,
                space,
                managed: element.managed,
                size: declarator.size,
                align: element.align,
                initial: Vec::new(),
                relocations: Vec::new(),
                line: self.lexer.line(),
            };
            let index = self.declare_variable(declarator.name, &variable, &element, body.as_deref_mut())?;
            if self.lexer.eat(Token::Punct(b'='))? {
                self.read_initializer(&mut variable, &element, &declarator, body.as_deref_mut())?;
            } else if declarator.is_open && linkage != Linkage::External {
                return Err(self.lexer.error(format!("the array `{}` has no length", declarator.name)));
            }
            if linkage != Linkage::External {
                self.module.variables[index as usize] = variable;
            }
            if !self.lexer.eat(Token::Punct(b','))? {
                return self.lexer.expect(Token::Punct(b';'));
            }
        }
    }

    /// Gives a variable its index: a new one, unless an external declaration goes with it.
    fn declare_variable(
        &mut self,
        name: &'a str,
        variable: &Variable,
        element: &Element,
        body: Option<&mut Body<'a>>,
    ) -> Result<u32, Error> {
        if body.is_none()
            && let Some(&earlier) = self.globals.get(name)
        {
            if let Binding::Symbol { symbol: Symbol::Variable(index), space, .. } = earlier
                && space == variable.space
                && [variable.linkage, self.module.variables[index as usize].linkage]
                    .contains(&Linkage::External)
            {
                return Ok(index);
            }
            return Err(defined_twice(variable.line, name));
        }
        let index = self.module.variables.len() as u32;
        self.module.variables.push(variable.clone());
        let symbol = Symbol::Variable(index);
        let space = variable.space;
        let binding = Binding::Symbol { symbol, space, stride: element.size(), size: 0 };
        match body {
            Some(body) => body.bind(name, binding)?,
            None => _ = self.globals.insert(name, binding),
        }
        Ok(index)
    }

    fn look_up(&self, name: &'a str, body: Option<&mut Body<'a>>) -> Result<Option<Binding>, Error> {
        let inner = body.map(|body| body.look_up(name)).transpose()?.flatten();
        Ok(inner.or_else(|| self.globals.get(name).copied()))
    }
}

fn defined_twice(line: u32, name: &str) -> Error {
    Error::new(line, format!("`{name}` is defined twice"))
}

/// The compiler writes bytes outside ASCII as octal escapes.
fn unquote(quoted: &str) -> String {
    let mut rest = &quoted.as_bytes()[1..quoted.len() - 1];
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match *rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') * 64 + (b - b'0') * 8 + (c - b'0'), 4)
            }
            [b'\\', b'\\', ..] => (b'\\', 2),
            [byte, ..] => (byte, 1),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
