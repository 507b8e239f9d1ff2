//! Turns a function of the parsed module into ops. `Decoder::decode` runs these passes, once, when code is loaded.
//!
//! 1. `lower` makes ops of the instructions, and notes the functions and shared variables that they need.
//! 2. `order` sorts the blocks, so that running the lowest program counter first reconverges a warp.
//! 3. `uses` notes for the checks where the values of loads and stores come from, and what becomes of them.
//! 4. `invariants` takes out the values that are the same for a whole launch, block or warp index.
//! 5. `addressing` folds `array + index * size` into loads and stores.
//! 6. `allocate` drops what nothing uses, and packs the remaining registers into few rows of 32 lanes.
//!
//! The passes see a register only if its op names it in `guard`, `inputs`, `outputs` or `lists`. A module's functions
//! share the rows of constants and of variables' addresses, which the `Decoder` holds.

mod addressing;
mod allocate;
mod flow;
mod invariants;
mod lower;
mod order;
mod uses;

use std::collections::HashMap;
use std::sync::Arc;

use cupria_ptx::{Fragment, Function, Linkage};

use super::code::{Mapping, ParamRow, Prologue, Role, Routine, SystemCall};
use super::execute::choose_warp_access;
use super::placement::Placement;
use super::program::LoadError;
use super::registers::{Bank, Class, LANES, Reg, Row, RowAllocator, Storage};

/// Bytes of rows for a module's distinct constants: room for a million.
const MAX_CONSTANT_BYTES: usize = 256 << 20;

pub(super) struct Decoded {
    pub routine: Routine,
    pub needs: Needs,
    pub param_rows: Vec<ParamRow>,
    pub prologues: [Prologue; 3],
}

/// What a function refers to.
#[derive(Default)]
pub(super) struct Needs {
    pub callees: Vec<u32>,
    pub calls_indirectly: bool,
    /// The functions whose addresses it takes.
    pub pointed_to: Vec<u32>,
    pub shared: Vec<u32>,
    pub reserved_shared: bool,
    pub reads_cluster: bool,
}

/// Holds the rows that a module's functions have in common.
pub(super) struct Decoder<'a> {
    placements: &'a [Placement],
    constant_rows: RowAllocator,
    uniform: HashMap<(u64, Class), Reg>,
    values: HashMap<Reg, u64>,
    patterns: HashMap<Row<u32>, Reg>,
    address_rows: RowAllocator,
    addresses: HashMap<usize, Reg>,
    positions: HashMap<Fragment, Arc<[u16]>>,
}

impl<'a> Decoder<'a> {
    pub fn new(placements: &'a [Placement]) -> Self {
        Self {
            placements,
            constant_rows: RowAllocator::new(Bank::Constants, 0),
            uniform: HashMap::new(),
            values: HashMap::new(),
            patterns: HashMap::new(),
            address_rows: RowAllocator::new(Bank::Instance, 0),
            addresses: HashMap::new(),
            positions: HashMap::new(),
        }
    }

    pub fn decode(&mut self, function: &Function) -> Result<Decoded, LoadError> {
        let (mut decoded, registers) = lower::lower(self, function);
        if self.constant_rows.size().max(self.address_rows.size()) > MAX_CONSTANT_BYTES {
            let message = "the module has more than a million distinct constants".into();
            return Err(LoadError { line: function.line, message });
        }
        let routine = &mut decoded.routine;
        routine.role = role(function);
        if !routine.ops.is_empty() {
            routine.ops = order::for_reconvergence(&routine.ops);
            uses::mark_data(&mut routine.ops, registers);
            uses::mark_local(&mut routine.ops, registers);
            uses::mark_merged(&mut routine.ops, registers);
            let prologues = if routine.role == Role::Kernel { &mut decoded.prologues[..] } else { &mut [] };
            invariants::fold(&mut routine.ops, registers, prologues, self);
            addressing::fold_indexing(&mut routine.ops, registers, self);
            allocate::drop_unused(&mut routine.ops, registers);
            uses::mark_surplus(&mut routine.ops, registers);
            routine.register_bytes = allocate::assign_rows(&mut routine.ops, registers);
            routine.ops.iter_mut().for_each(choose_warp_access);
        }
        Ok(decoded)
    }

    /// The bank of constants, and the allocation whose address each row of an instance's bank holds.
    pub fn finish(self) -> (Storage, Vec<(Reg, usize)>) {
        let mut constants = Storage::zeroed(self.constant_rows.size());
        self.uniform.iter().for_each(|(&(value, _), &row)| constants.fill(row, |_| value));
        self.patterns.iter().for_each(|(values, &row)| constants.fill(row, |lane| values[lane].into()));
        (constants, self.addresses.into_iter().map(|(allocation, row)| (row, allocation)).collect())
    }

    fn constant(&mut self, value: u64, class: Class) -> Reg {
        if class == Class::Absent {
            return Reg::ABSENT;
        }
        *self.uniform.entry((value, class)).or_insert_with(|| {
            let row = self.constant_rows.next(class);
            self.values.insert(row, value);
            row
        })
    }

    fn value_of(&self, row: Reg) -> Option<u64> {
        self.values.get(&row).copied()
    }

    fn pattern(&mut self, values: Row<u32>) -> Reg {
        *self.patterns.entry(values).or_insert_with(|| self.constant_rows.next(Class::Narrow))
    }

    fn mapping(&mut self, fragment: Fragment) -> Mapping {
        let count = fragment.element.per_register();
        let position = |at: usize| {
            let (row, column) =
                fragment.position(at / count % LANES, at / (count * LANES) * count + at % count);
            (row * fragment.columns + column) as u16
        };
        let positions = self
            .positions
            .entry(fragment)
            .or_insert_with(|| (0..fragment.per_lane() * LANES).map(position).collect());
        Mapping { fragment, positions: positions.clone() }
    }

    fn address(&mut self, allocation: usize) -> Reg {
        *self.addresses.entry(allocation).or_insert_with(|| self.address_rows.next(Class::Wide))
    }
}

fn role(function: &Function) -> Role {
    if function.linkage != Linkage::External && !function.instructions.is_empty() {
        return if function.kernel.is_some() { Role::Kernel } else { Role::Device };
    }
    match function.name.as_str() {
        "vprintf" => Role::System(SystemCall::Printf),
        "__assertfail" => Role::System(SystemCall::AssertFail),
        "malloc" => Role::System(SystemCall::Malloc),
        "free" => Role::System(SystemCall::Free),
        "cudaGraphSetConditional" => Role::System(SystemCall::SetConditional),
        _ => Role::Undefined,
    }
}
