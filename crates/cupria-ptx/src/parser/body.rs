//! A function while it is being read: its scopes, registers, frame, labels and instructions.

use std::collections::HashMap;

use super::declaration::Element;
use super::defined_twice;
use crate::{
    Error, Function, Guard, Instruction, Location, MAX_FRAME_BYTES, MAX_NESTING, MAX_REGISTERS, Operation,
    Register, Space, Symbol, Type,
};

/// What a name stands for.
#[derive(Clone, Copy)]
pub(super) enum Binding {
    /// A register that gets its number when it is first used.
    Unused(Element),
    /// The first of the element's registers.
    Register(Register, Element),
    /// `size` is that of a variable in the frame.
    Symbol { symbol: Symbol, space: Space, stride: u32, size: u32 },
    /// An index into the function's jump tables.
    JumpTable(usize),
    /// A texture, sampler or surface.
    Opaque,
    /// `.callprototype` or `.calltargets`.
    Prototype,
}

#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Binding>,
    /// `%r<100>`, by its prefix.
    ranges: HashMap<&'a str, (u32, Element)>,
    labels: HashMap<&'a str, u32>,
    /// Uses of labels, each with its number and line. The label may be defined later, or further out.
    references: Vec<(&'a str, u32, u32)>,
    frame_start: u32,
}

pub(crate) struct Body<'a> {
    pub(super) function: Function,
    /// Those of the instruction being read.
    pub(super) guard: Option<Guard>,
    pub(super) line: u32,
    pub(super) jump_tables: Vec<Vec<u32>>,
    scope: Scope<'a>,
    outer: Vec<Scope<'a>>,
    /// The instruction that each use of a label leads to.
    targets: Vec<u32>,
    frame_end: u32,
    /// The end of the last `.local` variable. What lies above is reused from one call's block to the next.
    frame_floor: u32,
    location: Option<u32>,
    locations: HashMap<Location, u32>,
    /// The latest location at each file, line and column.
    latest: HashMap<[u32; 3], u32>,
    /// The decoder's own registers, each with whether the current instruction has it.
    temporaries: Vec<(Register, bool)>,
}

impl<'a> Body<'a> {
    pub(super) fn new(function: Function) -> Self {
        Self {
            line: function.line,
            function,
            guard: None,
            jump_tables: Vec::new(),
            scope: Scope::default(),
            outer: Vec::new(),
            targets: Vec::new(),
            frame_end: 0,
            frame_floor: 0,
            location: None,
            locations: HashMap::new(),
            latest: HashMap::new(),
            temporaries: Vec::new(),
        }
    }

    pub(crate) fn error(&self, message: impl Into<String>) -> Error {
        Error::new(self.line, message)
    }

    pub(crate) fn is_kernel(&self) -> bool {
        self.function.kernel.is_some()
    }

    pub(crate) fn type_of(&self, register: Register) -> Type {
        self.function.registers[register.0 as usize]
    }

    pub(super) fn start_statement(&mut self, line: u32) {
        (self.line, self.guard) = (line, None);
        self.temporaries.iter_mut().for_each(|(_, taken)| *taken = false);
    }

    /// Adds an instruction under the current guard.
    pub(crate) fn emit(&mut self, operation: Operation) {
        let Self { guard, line, location, .. } = *self;
        self.function.instructions.push(Instruction { operation, guard, line, location });
    }

    /// A register that is free until the next statement.
    pub(crate) fn temporary(&mut self, ty: Type) -> Result<Register, Error> {
        let types = &self.function.registers;
        let mut free = self.temporaries.iter_mut().filter(|(_, taken)| !taken);
        if let Some((register, taken)) = free.find(|(register, _)| types[register.0 as usize] == ty) {
            *taken = true;
            return Ok(*register);
        }
        let register = self.add_registers(ty, 1)?;
        self.temporaries.push((register, true));
        Ok(register)
    }

    pub(crate) fn add_registers(&mut self, ty: Type, count: u32) -> Result<Register, Error> {
        let first = self.function.registers.len();
        if first + count as usize > MAX_REGISTERS {
            return Err(self.error(format!("the function uses more than {MAX_REGISTERS} registers")));
        }
        self.function.registers.resize(first + count as usize, ty);
        Ok(Register(first as u32))
    }

    /// Finds room in the frame. Only a `.local` variable keeps its room after its block.
    pub(super) fn add_to_frame(&mut self, size: u64, align: u32, is_local: bool) -> Result<u32, Error> {
        let start = if is_local { self.function.frame_size } else { self.frame_end }.next_multiple_of(align);
        if u64::from(start) + size > MAX_FRAME_BYTES.into() {
            let limit = MAX_FRAME_BYTES >> 10;
            return Err(self.error(format!("the function needs more than {limit} KiB of local memory")));
        }
        self.frame_end = start + size as u32;
        if is_local {
            self.frame_floor = self.frame_end;
        }
        self.function.frame_size = self.function.frame_size.max(self.frame_end);
        self.function.frame_align = self.function.frame_align.max(align);
        Ok(start)
    }

    pub(super) fn bind(&mut self, name: &'a str, binding: Binding) -> Result<(), Error> {
        match self.scope.names.insert(name, binding) {
            Some(_) if name != "_" => Err(defined_twice(self.line, name)),
            _ => Ok(()),
        }
    }

    pub(super) fn bind_range(&mut self, prefix: &'a str, count: u32, element: Element) -> Result<(), Error> {
        let earlier = self.scope.ranges.insert(prefix, (count, element));
        earlier.map_or(Ok(()), |_| Err(defined_twice(self.line, prefix)))
    }

    pub(super) fn look_up(&mut self, name: &'a str) -> Result<Option<Binding>, Error> {
        let mut scopes = std::iter::once(&self.scope).chain(self.outer.iter().rev()).enumerate();
        match scopes.find_map(|(height, scope)| Some((height, scope.find(name)?))) {
            Some((height, Binding::Unused(element))) => {
                let binding = Binding::Register(self.add_registers(element.ty, element.lanes)?, element);
                let depth = self.outer.len() - height;
                self.outer.get_mut(depth).unwrap_or(&mut self.scope).names.insert(name, binding);
                Ok(Some(binding))
            }
            found => Ok(found.map(|(_, binding)| binding)),
        }
    }

    pub(super) fn define_label(&mut self, name: &'a str) -> Result<(), Error> {
        let earlier = self.scope.labels.insert(name, self.function.instructions.len() as u32);
        earlier.map_or(Ok(()), |_| Err(defined_twice(self.line, name)))
    }

    /// A number that stands for the label's instruction until `finish`.
    pub(super) fn refer_to_label(&mut self, name: &'a str) -> u32 {
        let number = self.targets.len() as u32;
        self.targets.push(0);
        self.scope.references.push((name, number, self.line));
        number
    }

    pub(super) fn open_block(&mut self) -> Result<(), Error> {
        if self.outer.len() == MAX_NESTING {
            return Err(self.error(format!("blocks are nested more than {MAX_NESTING} deep")));
        }
        let inner = Scope { frame_start: self.frame_end, ..Scope::default() };
        self.outer.push(std::mem::replace(&mut self.scope, inner));
        Ok(())
    }

    /// Closes a block, and says whether the function goes on.
    pub(super) fn close_block(&mut self) -> bool {
        let inner = std::mem::replace(&mut self.scope, self.outer.pop().unwrap_or_default());
        for reference @ (name, number, _) in inner.references {
            match inner.labels.get(name) {
                Some(&target) => self.targets[number as usize] = target,
                None => self.scope.references.push(reference),
            }
        }
        self.frame_end = inner.frame_start.max(self.frame_floor);
        !self.outer.is_empty()
    }

    /// Sets the location of the instructions that follow.
    pub(super) fn move_to(&mut self, place: [u32; 3], inlined_at: Option<[u32; 3]>) {
        let caller =
            inlined_at.map(|at| self.latest.get(&at).copied().unwrap_or_else(|| self.add_location(at, None)));
        self.location = Some(self.add_location(place, caller));
    }

    fn add_location(&mut self, place @ [file, line, column]: [u32; 3], inlined_at: Option<u32>) -> u32 {
        let index =
            *self.locations.entry(Location { file, line, column, inlined_at }).or_insert_with_key(|new| {
                self.function.locations.push(*new);
                self.function.locations.len() as u32 - 1
            });
        self.latest.insert(place, index);
        index
    }

    pub(super) fn finish(mut self) -> Result<Function, Error> {
        if let Some(&(name, _, line)) = self.scope.references.first() {
            return Err(Error::new(line, format!("the label `{name}` is not defined")));
        }
        self.guard = None;
        self.emit(Operation::Return);
        for instruction in &mut self.function.instructions {
            let numbers = match &mut instruction.operation {
                Operation::Branch { target } => std::slice::from_mut(target),
                Operation::BranchIndexed { targets, .. } => targets,
                _ => continue,
            };
            numbers.iter_mut().for_each(|number| *number = self.targets[*number as usize]);
        }
        Ok(self.function)
    }
}

impl Scope<'_> {
    fn find(&self, name: &str) -> Option<Binding> {
        self.names.get(name).copied().or_else(|| {
            // The prefix may itself end with digits.
            let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count();
            (name.len() - digits..name.len()).find_map(|at| {
                let (prefix, number) = name.split_at(at);
                let &(count, element) = self.ranges.get(prefix)?;
                let is_plain = number.len() == 1 || !number.starts_with('0');
                (is_plain && number.parse::<u32>().ok()? < count).then_some(Binding::Unused(element))
            })
        })
    }
}
