//! A function's header and statements.

use super::body::{Binding, Body};
use super::declaration::{Declarator, Element, read_attributes};
use super::{Parser, defined_twice};
use crate::constant::read_offset;
use crate::decoder::{self, Mnemonic};
use crate::lexer::Token;
use crate::signature::read_params;
use crate::{
    Callee, Error, Function, Guard, Kernel, Linkage, MAX_INSTRUCTIONS, MAX_JUMP_TARGETS,
    MAX_KERNEL_PARAM_BYTES, Operation, Register, Slot, Space, Symbol, Type,
};

impl<'a> Parser<'a> {
    /// Reads what follows `.entry` or `.func`.
    pub(super) fn read_function(&mut self, linkage: Linkage, is_kernel: bool) -> Result<(), Error> {
        let mut body = Body::new(Function {
            name: String::new(),
            linkage,
            kernel: None,
            params: Vec::new(),
            results: Vec::new(),
            registers: Vec::new(),
            frame_size: 0,
            frame_align: 1,
            instructions: Vec::new(),
            locations: Vec::new(),
            line: self.lexer.line(),
        });
        if self.lexer.eat(Token::Dotted(".attribute"))? {
            read_attributes(&mut self.lexer)?;
        }
        let mut kernel = Kernel::default();
        let name;
        if is_kernel {
            name = self.lexer.expect_name()?;
            self.read_kernel_params(&mut kernel, &mut body)?;
        } else {
            body.function.results = self.read_slots(&mut body)?;
            name = self.lexer.expect_name()?;
            body.function.params = self.read_slots(&mut body)?;
        }
        self.read_tuning(&mut kernel)?;
        body.function.name = name.to_owned();
        body.function.kernel = is_kernel.then_some(kernel);

        let is_defined = match self.lexer.peek()? {
            Token::Punct(b'{') if linkage != Linkage::External => true,
            // The `;` is optional, and is skipped as an empty directive.
            Token::Punct(b';') | Token::Dotted(_) => false,
            _ => {
                let found = self.lexer.next()?;
                return Err(self.lexer.unexpected("the function's body", found));
            }
        };
        let index = self.declare_function(name, &body.function, is_defined)?;
        if is_defined {
            while self.read_statement(&mut body)? {
                if self.instructions + body.function.instructions.len() > MAX_INSTRUCTIONS {
                    return Err(
                        body.error(format!("the module has more than {MAX_INSTRUCTIONS} instructions"))
                    );
                }
            }
            self.instructions += body.function.instructions.len();
            self.module.functions[index] = body.finish()?;
        }
        Ok(())
    }

    fn declare_function(
        &mut self,
        name: &'a str,
        header: &Function,
        is_defined: bool,
    ) -> Result<usize, Error> {
        match self.globals.get(name) {
            Some(&Binding::Symbol { symbol: Symbol::Function(index), .. }) => {
                let earlier = &self.module.functions[index as usize];
                if is_defined && earlier.linkage != Linkage::External {
                    return Err(defined_twice(header.line, name));
                }
                earlier.check_prototype(header).map(|()| index as usize)
            }
            Some(_) => Err(defined_twice(header.line, name)),
            None => {
                let index = self.module.functions.len();
                self.module.functions.push(Function { linkage: Linkage::External, ..header.clone() });
                let symbol = Symbol::Function(index as u32);
                self.globals
                    .insert(name, Binding::Symbol { symbol, space: Space::Generic, stride: 0, size: 0 });
                Ok(index)
            }
        }
    }

    /// `.alias a, b;` defines `a` as a call to `b`.
    pub(super) fn read_alias(&mut self) -> Result<(), Error> {
        let [alias, original] = [b',', b';'].map(|end| match self.globals.get(self.lexer.expect_name()?) {
            Some(&Binding::Symbol { symbol: Symbol::Function(index), .. }) => {
                self.lexer.expect(Token::Punct(end)).map(|()| index)
            }
            _ => Err(self.lexer.error("`.alias` takes two functions that are declared")),
        });
        let alias = alias? as usize;
        let original = original?;
        let (header, target) = (&self.module.functions[alias], &self.module.functions[original as usize]);
        if header.linkage != Linkage::External || header.kernel.is_some() {
            return Err(defined_twice(self.lexer.line(), &header.name));
        }
        target.check_prototype(header)?;
        let linkage = if target.linkage == Linkage::Private { Linkage::Private } else { Linkage::Weak };
        let mut body = Body::new(Function { linkage, ..header.clone() });
        let arguments = header.params.clone();
        let results = header.results.clone();
        body.emit(Operation::Call { callee: Callee::Direct(original), arguments, results });
        self.module.functions[alias] = body.finish()?;
        Ok(())
    }

    fn read_kernel_params(&mut self, kernel: &mut Kernel, body: &mut Body<'a>) -> Result<(), Error> {
        if !self.lexer.eat(Token::Punct(b'('))? {
            return Ok(());
        }
        for (name, param) in read_params(&mut self.lexer)? {
            if param.offset + param.size > MAX_KERNEL_PARAM_BYTES {
                return Err(
                    body.error(format!("the parameters take more than {MAX_KERNEL_PARAM_BYTES} bytes"))
                );
            }
            let symbol = Symbol::KernelParam(param.offset);
            body.bind(name, Binding::Symbol { symbol, space: Space::Param, stride: 1, size: 0 })?;
            kernel.params.push(param);
        }
        Ok(())
    }

    /// Reads a device function's parameters or results, if they are there.
    fn read_slots(&mut self, body: &mut Body<'a>) -> Result<Vec<Slot>, Error> {
        let mut slots = Vec::new();
        if !self.lexer.eat(Token::Punct(b'('))? {
            return Ok(slots);
        }
        while !self.lexer.eat(Token::Punct(b')'))? {
            if !slots.is_empty() {
                self.lexer.expect(Token::Punct(b','))?;
            }
            if self.lexer.eat(Token::Dotted(".reg"))? {
                let element = Element::read(&mut self.lexer)?;
                let first = body.add_registers(element.ty, element.lanes)?;
                body.bind(self.lexer.expect_name()?, Binding::Register(first, element))?;
                slots.extend((0..element.lanes).map(|lane| Slot::Register(Register(first.0 + lane))));
            } else {
                self.lexer.expect(Token::Dotted(".param"))?;
                let element = Element::read(&mut self.lexer)?;
                slots.push(self.read_frame_variable(&element, false, body)?);
            }
        }
        Ok(slots)
    }

    fn read_frame_variable(
        &mut self,
        element: &Element,
        is_local: bool,
        body: &mut Body<'a>,
    ) -> Result<Slot, Error> {
        let Declarator { name, size, .. } = Declarator::read(&mut self.lexer, element)?;
        let offset = body.add_to_frame(size, element.align, is_local)?;
        let size = size as u32;
        let symbol = Symbol::Frame(offset);
        body.bind(name, Binding::Symbol { symbol, space: Space::Local, stride: element.size(), size })?;
        Ok(Slot::Frame { offset, size })
    }

    /// Reads the directives between a function's parameters and its body.
    fn read_tuning(&mut self, kernel: &mut Kernel) -> Result<(), Error> {
        loop {
            let before = self.lexer.clone();
            match self.lexer.next()? {
                Token::Dotted(".maxntid") => kernel.max_threads = Some(self.read_shape()?),
                Token::Dotted(".reqntid") => kernel.required_threads = Some(self.read_shape()?),
                Token::Dotted(".reqnctapercluster") => kernel.required_cluster = Some(self.read_shape()?),
                Token::Dotted(".minnctapersm" | ".maxnctapersm") => {
                    kernel.min_blocks = Some(self.lexer.expect_u32()?);
                }
                Token::Dotted(".maxnreg") => kernel.max_registers = Some(self.lexer.expect_u32()?),
                Token::Dotted(".explicitcluster") => kernel.explicit_cluster = true,
                Token::Dotted(".maxclusterrank" | ".abi_preserve" | ".abi_preserve_control") => {
                    self.lexer.expect_u32()?;
                }
                Token::Dotted(".noreturn" | ".blocksareclusters") => {}
                Token::Dotted(".language") => loop {
                    self.lexer.next()?;
                    if !self.lexer.eat(Token::Punct(b','))? {
                        break;
                    }
                },
                Token::Dotted(".pragma") => self.lexer.skip_statement()?,
                _ => {
                    self.lexer = before;
                    return Ok(());
                }
            }
        }
    }

    fn read_shape(&mut self) -> Result<[u32; 3], Error> {
        let mut shape = [self.lexer.expect_u32()?, 1, 1];
        for length in &mut shape[1..] {
            if self.lexer.eat(Token::Punct(b','))? {
                *length = self.lexer.expect_u32()?;
            }
        }
        Ok(shape)
    }

    /// Reads one statement, and says whether the function goes on.
    fn read_statement(&mut self, body: &mut Body<'a>) -> Result<bool, Error> {
        let token = self.lexer.next()?;
        body.start_statement(self.lexer.line());
        match token {
            Token::Punct(b'{') => body.open_block()?,
            Token::Punct(b'}') => return Ok(body.close_block()),
            Token::Punct(b';') => {}
            Token::Punct(b'@') => {
                let negated = self.lexer.eat(Token::Punct(b'!'))?;
                body.guard = Some(Guard { predicate: self.read_predicate(body)?, negated });
                let opcode = self.lexer.expect_name()?;
                self.read_instruction(opcode, body)?;
            }
            Token::Name(name) if self.lexer.eat(Token::Punct(b':'))? => self.read_label(name, body)?,
            Token::Name(opcode) => self.read_instruction(opcode, body)?,
            Token::Dotted(".loc") => self.read_location(body)?,
            Token::Dotted(space @ (".reg" | ".local" | ".param")) => {
                self.read_private_variables(space, body)?
            }
            Token::Dotted(".global") => self.read_variables(Space::Global, Linkage::Private, Some(body))?,
            Token::Dotted(".const") => self.read_variables(Space::Const, Linkage::Private, Some(body))?,
            Token::Dotted(".shared") => self.read_variables(Space::Shared, Linkage::Private, Some(body))?,
            Token::Dotted(".extern") => {
                self.lexer.expect(Token::Dotted(".shared"))?;
                self.read_variables(Space::Shared, Linkage::External, Some(body))?;
            }
            Token::Dotted(".file") => self.read_file()?,
            Token::Dotted(".pragma") => self.lexer.skip_statement()?,
            found => return Err(self.lexer.unexpected("an instruction, a declaration or `}`", found)),
        }
        Ok(true)
    }

    fn read_private_variables(&mut self, space: &str, body: &mut Body<'a>) -> Result<(), Error> {
        let element = Element::read(&mut self.lexer)?;
        loop {
            if space == ".reg" {
                let name = self.lexer.expect_name()?;
                if self.lexer.eat(Token::Punct(b'<'))? {
                    body.bind_range(name, self.lexer.expect_u32()?, element)?;
                    self.lexer.expect(Token::Punct(b'>'))?;
                } else {
                    body.bind(name, Binding::Unused(element))?;
                }
            } else {
                self.read_frame_variable(&element, space == ".local", body)?;
            }
            if !self.lexer.eat(Token::Punct(b','))? {
                return self.lexer.expect(Token::Punct(b';'));
            }
        }
    }

    fn read_label(&mut self, name: &'a str, body: &mut Body<'a>) -> Result<(), Error> {
        match self.lexer.peek()? {
            Token::Dotted(".callprototype" | ".calltargets") => {
                self.lexer.skip_statement()?;
                body.bind(name, Binding::Prototype)
            }
            Token::Dotted(".branchtargets") => {
                self.lexer.next()?;
                let mut table = vec![body.refer_to_label(self.lexer.expect_name()?)];
                while self.lexer.eat(Token::Punct(b','))? {
                    table.push(body.refer_to_label(self.lexer.expect_name()?));
                }
                self.lexer.expect(Token::Punct(b';'))?;
                body.jump_tables.push(table);
                body.bind(name, Binding::JumpTable(body.jump_tables.len() - 1))
            }
            _ => body.define_label(name),
        }
    }

    fn read_location(&mut self, body: &mut Body<'a>) -> Result<(), Error> {
        let place = self.read_place()?;
        let mut inlined_at = None;
        while self.lexer.eat(Token::Punct(b','))? {
            match self.lexer.next()? {
                Token::Name("inlined_at") => inlined_at = Some(self.read_place()?),
                Token::Name("function_name") => {
                    self.lexer.next()?;
                    read_offset(&mut self.lexer)?;
                }
                found => return Err(self.lexer.unexpected("`function_name` or `inlined_at`", found)),
            }
        }
        body.move_to(place, inlined_at);
        Ok(())
    }

    fn read_place(&mut self) -> Result<[u32; 3], Error> {
        Ok([self.read_file_number()?, self.lexer.expect_u32()?, self.lexer.expect_u32()?])
    }

    fn read_instruction(&mut self, opcode: &'a str, body: &mut Body<'a>) -> Result<(), Error> {
        let mut mnemonic = Mnemonic { opcode, modifiers: Vec::new() };
        while let Token::Dotted(modifier) = self.lexer.peek()? {
            self.lexer.next()?;
            mnemonic.modifiers.push(modifier);
        }
        let operation = match (opcode, &mnemonic.modifiers[..]) {
            ("bra", [] | [".uni"]) => {
                Operation::Branch { target: body.refer_to_label(self.lexer.expect_name()?) }
            }
            ("brx", [".idx"] | [".idx", ".uni"]) => self.read_jump(body)?,
            _ if mnemonic.is_left_out() => {
                body.emit(mnemonic.unsupported());
                return self.lexer.skip_statement();
            }
            _ => {
                let decode = decoder::for_opcode(opcode)
                    .ok_or_else(|| body.error(format!("`{mnemonic}` is not an instruction")))?;
                let arguments = self.read_arguments(b';', 0, body)?;
                return decoder::run(decode, &mnemonic, &arguments, body, &self.module.functions);
            }
        };
        body.emit(operation);
        self.lexer.expect(Token::Punct(b';'))
    }

    fn read_jump(&mut self, body: &mut Body<'a>) -> Result<Operation, Error> {
        let index = self.read_argument(0, body)?;
        let index = decoder::source(body, &index, Type::U32)?;
        self.lexer.expect(Token::Punct(b','))?;
        let name = self.lexer.expect_name()?;
        let Some(Binding::JumpTable(table)) = body.look_up(name)? else {
            return Err(self.lexer.unexpected("the name of a `.branchtargets` list", Token::Name(name)));
        };
        self.jump_targets += body.jump_tables[table].len();
        if self.jump_targets > MAX_JUMP_TARGETS {
            return Err(body.error(format!("the jump tables have more than {MAX_JUMP_TARGETS} entries")));
        }
        Ok(Operation::BranchIndexed { index, targets: body.jump_tables[table].clone() })
    }
}

impl Function {
    /// Checks that calls made for one of the two headers fit the other. The error is on `other`'s line.
    pub(crate) fn check_prototype(&self, other: &Self) -> Result<(), Error> {
        let size = |slot: &Slot| if let Slot::Frame { size, .. } = *slot { Some(size) } else { None };
        let sizes = |slots: &[Slot]| Vec::from_iter(slots.iter().map(size));
        let shape =
            |function: &Self| (function.kernel.is_some(), sizes(&function.params), sizes(&function.results));
        if shape(self) == shape(other) {
            return Ok(());
        }
        Err(Error::new(
            other.line,
            format!("`{}` does not match its declaration on line {}", other.name, self.line),
        ))
    }
}
