//! Joins modules, and gives each name that they share one definition.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::{
    Address, Base, Callee, Error, Function, Linkage, Module, Operation, SYSTEM_CALLS, Symbol, Variable,
};

/// Joins modules into one, in which only dynamic shared memory and [`SYSTEM_CALLS`] are external.
///
/// Private names may repeat. Weak definitions that lose, and declarations that nothing uses, are dropped.
/// Lines still count from the start of the text that they came from.
///
/// # Errors
///
/// If a name has two visible definitions, is used and has none, or means different things in two modules.
pub fn link(modules: Vec<Module>) -> Result<Module, Error> {
    let mut joined = join(modules);
    let variables = choose(&joined.variables)?;
    for (index, &chosen) in variables.iter().enumerate() {
        joined.variables[chosen].align = joined.variables[chosen].align.max(joined.variables[index].align);
    }
    let functions = choose(&joined.functions)?;
    let mut numbers = [Numbering::new(variables), Numbering::new(functions)];
    numbers[0].keep_definitions(&joined.variables);
    numbers[1].keep_definitions(&joined.functions);

    let Module { mut variables, mut functions, .. } = joined;
    let [kept_variables, kept_functions] = numbers.each_ref().map(|numbering| numbering.order.clone());
    let mut renumber = |symbol: &mut Symbol| match symbol {
        Symbol::Variable(index) => *index = numbers[0].number(*index as usize),
        Symbol::Function(index) => *index = numbers[1].number(*index as usize),
        Symbol::Frame(_) | Symbol::KernelParam(_) => {}
    };
    kept_variables.into_iter().for_each(|index| visit_variable(&mut variables[index], &mut renumber));
    kept_functions.into_iter().for_each(|index| visit_symbols(&mut functions[index], &mut renumber));
    Ok(Module {
        variables: numbers[0].gather(variables)?,
        functions: numbers[1].gather(functions)?,
        ..joined
    })
}

/// Checks that modules agree on the sizes and prototypes of the names that they share. Names may stay undefined.
///
/// # Errors
///
/// If a name has two visible definitions, or means different things in two modules.
pub fn check_agreement(modules: Vec<Module>) -> Result<(), Error> {
    let joined = join(modules);
    choose(&joined.variables).and(choose(&joined.functions)).map(drop)
}

fn join(modules: Vec<Module>) -> Module {
    let mut joined = Module::default();
    modules.into_iter().for_each(|module| append(&mut joined, module));
    joined
}

fn append(joined: &mut Module, mut module: Module) {
    let [files, variables, functions] =
        [joined.files.len(), joined.variables.len(), joined.functions.len()].map(|count| count as u32);
    let mut shift = |symbol: &mut Symbol| match symbol {
        Symbol::Variable(index) => *index += variables,
        Symbol::Function(index) => *index += functions,
        Symbol::Frame(_) | Symbol::KernelParam(_) => {}
    };
    module.variables.iter_mut().for_each(|variable| visit_variable(variable, &mut shift));
    for function in &mut module.functions {
        visit_symbols(function, &mut shift);
        function.locations.iter_mut().for_each(|location| location.file += files);
    }
    joined.version = joined.version.max(module.version);
    joined.target = joined.target.max(module.target);
    joined.files.append(&mut module.files);
    joined.variables.append(&mut module.variables);
    joined.functions.append(&mut module.functions);
}

/// What linking needs of a variable or a function.
trait Item {
    /// Its name, linkage and line.
    fn header(&self) -> (&str, Linkage, u32);
    /// Decides between common definitions.
    fn size(&self) -> u64;
    /// Whether the driver defines it.
    fn is_supplied(&self) -> bool;
    fn check_against(&self, chosen: &Self) -> Result<(), Error>;
}

impl Item for Variable {
    fn header(&self) -> (&str, Linkage, u32) {
        (&self.name, self.linkage, self.line)
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn is_supplied(&self) -> bool {
        self.is_dynamic_shared()
    }

    fn check_against(&self, chosen: &Self) -> Result<(), Error> {
        if self.space == chosen.space && self.size <= chosen.size {
            return Ok(());
        }
        Err(Error::new(
            self.line,
            format!("`{}` has another size or state space in another module", self.name),
        ))
    }
}

impl Item for Function {
    fn header(&self) -> (&str, Linkage, u32) {
        (&self.name, self.linkage, self.line)
    }

    fn size(&self) -> u64 {
        0
    }

    fn is_supplied(&self) -> bool {
        SYSTEM_CALLS.contains(&self.name.as_str())
    }

    fn check_against(&self, chosen: &Self) -> Result<(), Error> {
        chosen.check_prototype(self)
    }
}

/// For each item, the index of the one that stands for it.
fn choose<T: Item>(items: &[T]) -> Result<Vec<usize>, Error> {
    let strength = |item: &T| match item.header().1 {
        Linkage::External => (0, item.size()),
        Linkage::Weak => (1, 0),
        Linkage::Common => (2, item.size()),
        Linkage::Visible | Linkage::Private => (3, 0),
    };
    let mut strongest = HashMap::new();
    for (index, item) in items.iter().enumerate() {
        let (name, linkage, line) = item.header();
        if linkage == Linkage::Private {
            continue;
        }
        match strongest.entry(name) {
            Entry::Vacant(entry) => _ = entry.insert(index),
            Entry::Occupied(mut entry) => {
                let rival = &items[*entry.get()];
                if (linkage, rival.header().1) == (Linkage::Visible, Linkage::Visible) {
                    return Err(Error::new(line, format!("`{name}` is defined in more than one module")));
                }
                if strength(item) > strength(rival) {
                    entry.insert(index);
                }
            }
        }
    }
    let chosen = |(index, item): (usize, &T)| match item.header() {
        (_, Linkage::Private, _) => Ok(index),
        (name, ..) => item.check_against(&items[strongest[name]]).map(|()| strongest[name]),
    };
    items.iter().enumerate().map(chosen).collect()
}

/// Gives new indices to the items that are kept.
struct Numbering {
    chosen: Vec<usize>,
    numbers: Vec<Option<u32>>,
    /// The old index of each.
    order: Vec<usize>,
}

impl Numbering {
    fn new(chosen: Vec<usize>) -> Self {
        Self { numbers: vec![None; chosen.len()], chosen, order: Vec::new() }
    }

    fn number(&mut self, index: usize) -> u32 {
        let index = self.chosen[index];
        *self.numbers[index].get_or_insert_with(|| {
            self.order.push(index);
            self.order.len() as u32 - 1
        })
    }

    fn keep_definitions(&mut self, items: &[impl Item]) {
        for (index, item) in items.iter().enumerate() {
            if item.header().1 != Linkage::External {
                self.number(index);
            }
        }
    }

    fn gather<T: Item>(&self, items: Vec<T>) -> Result<Vec<T>, Error> {
        let mut items: Vec<_> = items.into_iter().map(Some).collect();
        let check = |item: T| match item.header() {
            (name, Linkage::External, line) if !item.is_supplied() => {
                Err(Error::new(line, format!("`{name}` is used, but no module defines it")))
            }
            _ => Ok(item),
        };
        self.order.iter().filter_map(|&index| items[index].take()).map(check).collect()
    }
}

fn visit_variable(variable: &mut Variable, visit: &mut impl FnMut(&mut Symbol)) {
    variable.relocations.iter_mut().for_each(|relocation| visit(&mut relocation.symbol));
}

/// Calls `visit` for each symbol that a function's instructions name.
pub fn visit_symbols(function: &mut Function, visit: &mut impl FnMut(&mut Symbol)) {
    fn symbol_of(address: &mut Address) -> Option<&mut Symbol> {
        if let Base::Symbol(symbol) = &mut address.base { Some(symbol) } else { None }
    }
    for instruction in &mut function.instructions {
        match &mut instruction.operation {
            Operation::AddressOf { symbol, .. } => visit(symbol),
            Operation::Load { address, .. }
            | Operation::Store { address, .. }
            | Operation::Atomic { address, .. } => {
                symbol_of(address).into_iter().for_each(&mut *visit);
            }
            Operation::CopyAsync { destination, source, .. } => {
                [destination, source].into_iter().filter_map(symbol_of).for_each(&mut *visit);
            }
            Operation::Call { callee: Callee::Direct(index), .. } => {
                let mut symbol = Symbol::Function(*index);
                visit(&mut symbol);
                if let Symbol::Function(moved) = symbol {
                    *index = moved;
                }
            }
            _ => {}
        }
    }
}
