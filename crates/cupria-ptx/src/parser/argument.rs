//! An instruction's operands as they are written, with their names looked up.

use super::Parser;
use super::body::{Binding, Body};
use crate::constant::{Constant, read_constant, read_integer, read_offset};
use crate::lexer::Token;
use crate::{Address, Base, Error, Register, Space, Special, Symbol, Type};

pub(crate) enum Argument {
    Register(Register),
    /// `!p`.
    Negated(Register),
    /// The halves of a `.b128` register.
    Wide([Register; 2]),
    Constant(Constant),
    Special(Special),
    /// `size` is that of a variable in the frame.
    Symbol {
        symbol: Symbol,
        offset: i64,
        size: u32,
    },
    /// `[a + 4]`, with the space that `a` lies in if it is a variable.
    Address(Address, Option<Space>),
    /// `[handle, {x, y}]`.
    Indexed(Vec<Argument>),
    /// `{a, b}`, or a vector register.
    Vector(Vec<Argument>),
    /// `(a, b)` in a call.
    List(Vec<Argument>),
    /// `a|b`.
    Both(Box<[Argument; 2]>),
    /// `_`.
    Sink,
    Prototype,
    /// Valid, but not supported: a texture reference, a performance counter, a video selector.
    Opaque,
}

impl<'a> Parser<'a> {
    /// Reads operands up to and including `end`.
    pub(super) fn read_arguments(
        &mut self,
        end: u8,
        depth: u8,
        body: &mut Body<'a>,
    ) -> Result<Vec<Argument>, Error> {
        let mut arguments = Vec::new();
        if self.lexer.eat(Token::Punct(end))? {
            return Ok(arguments);
        }
        loop {
            let mut argument = self.read_argument(depth, body)?;
            if self.lexer.eat(Token::Punct(b'|'))? {
                argument = Argument::Both(Box::new([argument, self.read_argument(depth, body)?]));
            }
            arguments.push(argument);
            match self.lexer.next()? {
                Token::Punct(b',') => {}
                found if found == Token::Punct(end) => return Ok(arguments),
                found => return Err(self.lexer.unexpected(format!("`,` or `{}`", char::from(end)), found)),
            }
        }
    }

    pub(super) fn read_argument(&mut self, depth: u8, body: &mut Body<'a>) -> Result<Argument, Error> {
        self.lexer.peek()?;
        let before = self.lexer.clone();
        match self.lexer.next()? {
            Token::Name(name) if name != "WARP_SZ" => return self.read_named(name, body),
            Token::Punct(b'[') => return self.read_memory_operand(depth, body),
            Token::Punct(b'{') if depth == 0 => {
                return Ok(Argument::Vector(self.read_arguments(b'}', 1, body)?));
            }
            Token::Punct(b'!') if matches!(self.lexer.peek()?, Token::Name(_)) => {
                return Ok(Argument::Negated(self.read_predicate(body)?));
            }
            Token::Punct(b'(') if depth == 0 => {
                // One constant in brackets may also be the start of an expression.
                let mut expression = before.clone();
                let is_list = matches!(self.lexer.peek()?, Token::Name(_))
                    && self.lexer.peek()? != Token::Name("WARP_SZ");
                if is_list || read_constant(&mut expression).is_err() {
                    return Ok(Argument::List(self.read_arguments(b')', 1, body)?));
                }
            }
            _ => {}
        }
        self.lexer = before;
        read_constant(&mut self.lexer).map(Argument::Constant)
    }

    pub(super) fn read_predicate(&mut self, body: &mut Body<'a>) -> Result<Register, Error> {
        let name = self.lexer.expect_name()?;
        match body.look_up(name)? {
            Some(Binding::Register(register, element)) if element.ty == Type::Pred => Ok(register),
            _ => Err(self.lexer.unexpected("a predicate", Token::Name(name))),
        }
    }

    fn read_named(&mut self, name: &'a str, body: &mut Body<'a>) -> Result<Argument, Error> {
        if name == "_" {
            return Ok(Argument::Sink);
        }
        let mut selector = None;
        if let Token::Dotted(word) = self.lexer.peek()? {
            self.lexer.next()?;
            selector = Some(word);
        }
        let axis = selector.and_then(|word| match word {
            ".x" | ".r" => Some(0),
            ".y" | ".g" => Some(1),
            ".z" | ".b" => Some(2),
            ".w" | ".a" => Some(3),
            _ => None,
        });
        let argument = match (self.look_up(name, Some(body))?, selector) {
            (Some(Binding::Register(first, element)), _) => {
                let lane = |index: u32| Register(first.0 + index);
                match (selector, axis) {
                    (None, _) if element.is_wide => Some(Argument::Wide([lane(0), lane(1)])),
                    (None, _) if element.lanes == 1 => Some(Argument::Register(first)),
                    (None, _) => {
                        Some(Argument::Vector((0..element.lanes).map(lane).map(Argument::Register).collect()))
                    }
                    (_, Some(axis)) => {
                        (u32::from(axis) < element.lanes).then(|| Argument::Register(lane(axis.into())))
                    }
                    (Some(word), _) => {
                        (word.starts_with(".b") || word.starts_with(".h")).then_some(Argument::Opaque)
                    }
                }
            }
            (Some(Binding::Symbol { symbol, stride, size, .. }), None) => {
                Some(Argument::Symbol { symbol, offset: self.read_displacement(stride)?, size })
            }
            (Some(Binding::Opaque), None) => Some(Argument::Opaque),
            (Some(Binding::Prototype), None) => Some(Argument::Prototype),
            (None, _) => special(name, axis),
            _ => None,
        };
        argument
            .ok_or_else(|| self.lexer.error(format!("`{name}{}` is not declared", selector.unwrap_or(""))))
    }

    /// Reads the `[2]` or `+ 8` after a variable's name.
    fn read_displacement(&mut self, stride: u32) -> Result<i64, Error> {
        if !self.lexer.eat(Token::Punct(b'['))? {
            return read_offset(&mut self.lexer);
        }
        let index = read_integer(&mut self.lexer)?;
        self.lexer.expect(Token::Punct(b']'))?;
        Ok(index.wrapping_mul(stride.into()) as i64)
    }

    /// Reads what follows the `[handle` of a texture or a surface.
    fn read_indexed(&mut self, handle: &'a str, body: &mut Body<'a>) -> Result<Argument, Error> {
        let mut parts = vec![self.read_named(handle, body)?];
        while self.lexer.eat(Token::Punct(b','))? {
            parts.push(match self.lexer.eat(Token::Punct(b'{'))? {
                true => Argument::Vector(self.read_arguments(b'}', 1, body)?),
                false => self.read_argument(1, body)?,
            });
        }
        self.lexer.expect(Token::Punct(b']'))?;
        Ok(Argument::Indexed(parts))
    }

    /// Reads what follows `[`.
    fn read_memory_operand(&mut self, depth: u8, body: &mut Body<'a>) -> Result<Argument, Error> {
        let (base, offset, space) = if let token @ Token::Name(name) = self.lexer.peek()? {
            self.lexer.next()?;
            if depth == 0 && self.lexer.peek()? == Token::Punct(b',') {
                return self.read_indexed(name, body);
            }
            match self.look_up(name, Some(body))? {
                Some(Binding::Register(register, element))
                    if element.lanes == 1 && element.ty != Type::Pred =>
                {
                    let base = if element.ty.bits() == 64 { Base::Register } else { Base::Register32 };
                    (base(register), read_offset(&mut self.lexer)?, None)
                }
                Some(Binding::Symbol { symbol, space, stride, .. }) if space != Space::Generic => {
                    (Base::Symbol(symbol), self.read_displacement(stride)?, Some(space))
                }
                None => return Err(self.lexer.error(format!("`{name}` is not declared"))),
                Some(_) => return Err(self.lexer.unexpected("an address", token)),
            }
        } else {
            (Base::Zero, read_integer(&mut self.lexer)? as i64, None)
        };
        self.lexer.expect(Token::Punct(b']'))?;
        self.lexer.eat(Token::Dotted(".unified"))?;
        Ok(Argument::Address(Address { base, offset }, space))
    }
}

fn special(name: &str, axis: Option<u8>) -> Option<Argument> {
    let along = |special: fn(u8) -> Special| {
        let lane = |axis| {
            if axis < 3 { Argument::Special(special(axis)) } else { Argument::Constant(Constant::Signed(0)) }
        };
        Some(axis.map_or_else(|| Argument::Vector((0..4).map(lane).collect()), lane))
    };
    Some(Argument::Special(match name {
        "%tid" => return along(Special::ThreadIndex),
        "%ntid" => return along(Special::BlockSize),
        "%ctaid" => return along(Special::BlockIndex),
        "%nctaid" => return along(Special::GridSize),
        "%clusterid" => return along(Special::ClusterIndex),
        "%nclusterid" => return along(Special::ClusterCount),
        "%cluster_ctaid" => return along(Special::IndexInCluster),
        "%cluster_nctaid" => return along(Special::ClusterSize),
        "%cluster_ctarank" => Special::RankInCluster,
        "%cluster_nctarank" => Special::BlocksInCluster,
        "%is_explicit_cluster" => Special::IsExplicitCluster,
        "%laneid" => Special::LaneId,
        "%warpid" => Special::WarpId,
        "%nwarpid" => Special::WarpCount,
        "%smid" => Special::SmId,
        "%nsmid" => Special::SmCount,
        "%gridid" => Special::GridId,
        "%lanemask_eq" => Special::LaneMaskEq,
        "%lanemask_le" => Special::LaneMaskLe,
        "%lanemask_lt" => Special::LaneMaskLt,
        "%lanemask_ge" => Special::LaneMaskGe,
        "%lanemask_gt" => Special::LaneMaskGt,
        "%clock" | "%clock64" => Special::Clock,
        "%clock_hi" => Special::ClockHigh,
        "%globaltimer" | "%globaltimer_lo" => Special::GlobalTimer,
        "%globaltimer_hi" => Special::GlobalTimerHigh,
        "%dynamic_smem_size" => Special::DynamicSharedSize,
        "%total_smem_size" | "%aggr_smem_size" => Special::TotalSharedSize,
        "%reserved_smem_offset_0" => Special::ReservedSharedOffset(0),
        "%reserved_smem_offset_1" => Special::ReservedSharedOffset(1),
        "%reserved_smem_offset_begin" => Special::ReservedSharedBegin,
        "%reserved_smem_offset_end" | "%reserved_smem_offset_cap" => Special::ReservedSharedEnd,
        _ if name == "%current_graph_exec" || name.starts_with("%pm") => return Some(Argument::Opaque),
        _ => Special::Environment(name.strip_prefix("%envreg")?.parse().ok().filter(|&index| index < 32)?),
    }))
}
