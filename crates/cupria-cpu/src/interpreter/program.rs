//! A decoded module, and its variables in one context.

use std::collections::HashMap;
use std::sync::Arc;

use cupria_ptx::{Function, Module, Space, Symbol};

use super::MAX_STACK_BYTES;
use super::address;
use super::code::{Kind, ParamRow, Prologue, Role, Routine};
use super::decode::{Decoded, Decoder, Needs};
use super::fault::{Site, is_toolkit_header, lines_of};
use super::heap::Heap;
use super::placement::{Placement, place_variables};
use super::registers::{Class, Reg, Storage};

/// Ops that are inlined deeper than this may share a place.
const MAX_INLINED_LINES: usize = 32;

/// A module-scope `.global` or `.const` variable.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its name in the PTX.
    pub name: String,
    /// Its size in bytes.
    pub size: usize,
    /// The alignment that it needs.
    pub align: usize,
    /// Whether it is `__managed__`.
    pub is_managed: bool,
}

/// What the driver reports about a kernel, and checks a launch against.
#[derive(Clone, Debug)]
pub struct KernelInfo {
    /// Its name in the PTX.
    pub name: String,
    /// The offset and size of each parameter.
    pub params: Vec<(usize, usize)>,
    /// Bytes of static shared memory.
    pub static_shared: usize,
    /// Bytes of local memory in its own frame.
    pub local: usize,
    /// Bytes of constant memory in its module.
    pub constant: usize,
    /// An estimate of the registers that a thread uses.
    pub registers: usize,
    /// The limit that `.maxntid` sets on a block.
    pub max_threads: Option<u32>,
    /// The block that `.reqntid` demands.
    pub required_block: Option<[u32; 3]>,
    /// The cluster that `.reqnctapercluster` demands.
    pub required_cluster: Option<[u32; 3]>,
    /// Whether it must be launched with clusters.
    pub needs_clusters: bool,
    /// The architecture that it was compiled for: 80 for `sm_80`.
    pub target: u32,
    /// Why it cannot run: the first unsupported instruction or undefined function that it can reach.
    pub unsupported: Option<String>,
}

/// Why a module cannot be loaded.
#[derive(Clone, Debug)]
pub struct LoadError {
    /// The line of the PTX.
    pub line: u32,
    /// What is wrong there.
    pub message: String,
}

impl std::fmt::Display for LoadError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "PTX line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for LoadError {}

/// A source line that accesses memory or synchronises.
pub(super) struct Place {
    /// One of its ops.
    pub site: Site,
    /// Whether it and all that it was inlined at are in NVIDIA's headers.
    pub is_in_header: bool,
}

/// What a launch needs to know of its kernel.
pub(super) struct Entry {
    pub function: u32,
    pub param_rows: Vec<ParamRow>,
    /// For the launch, for each block, and for each warp of a block.
    pub prologues: [Prologue; 3],
    /// The static shared variables that it can reach, as indices into the module's, in order.
    pub shared: Vec<u32>,
    pub uses_reserved_shared: bool,
    /// Whether it reads a block's place in its cluster.
    pub reads_cluster: bool,
}

/// A module, decoded for running in any context.
pub struct Program {
    variables: Vec<Variable>,
    kernels: Vec<KernelInfo>,
    pub(super) entries: Vec<Entry>,
    pub(super) routines: Vec<Routine>,
    pub(super) files: Vec<String>,
    pub(super) places: Vec<Place>,
    pub(super) declared: Vec<cupria_ptx::Variable>,
    pub(super) placements: Vec<Placement>,
    pub(super) constants: Storage,
    /// The rows of an instance's bank, each an allocation's address.
    address_rows: Vec<(Reg, usize)>,
}

impl Program {
    /// Decodes `module`.
    ///
    /// # Errors
    ///
    /// If it is past one of the interpreter's limits.
    pub fn new(mut module: Module) -> Result<Self, LoadError> {
        let (placements, variables) = place_variables(&mut module)?;
        let mut decoder = Decoder::new(&placements);
        let decoded = module.functions.iter().map(|function| decoder.decode(function));
        let decoded = decoded.collect::<Result<Vec<_>, _>>()?;
        let (constants, address_rows) = decoder.finish();

        let linked = Linked { module: &module, decoded: &decoded };
        let (kernels, entries) =
            (0..).zip(&module.functions).filter_map(|(at, f)| linked.kernel(at, f)).unzip();
        let mut routines: Vec<_> = decoded.into_iter().map(|function| function.routine).collect();
        let (files, declared) = (module.files, module.variables);
        let places = number_places(&mut routines, &files);
        Ok(Self {
            variables,
            kernels,
            entries,
            routines,
            files,
            places,
            declared,
            placements,
            constants,
            address_rows,
        })
    }

    /// The variables that each instance needs memory for.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The kernels, in the order that [`Launch::kernel`](super::Launch::kernel) counts them.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }
}

/// Gives the ops that come from one source line one number.
fn number_places(routines: &mut [Routine], files: &[String]) -> Vec<Place> {
    let mut places = Vec::new();
    let is_header =
        HashMap::<_, _>::from_iter(files.iter().map(|file| (file.as_str(), is_toolkit_header(file))));
    for (function, routine) in (0..).zip(routines) {
        let mut numbers = HashMap::new();
        let ops = (0..).zip(&routine.ops).filter(|(_, op)| !matches!(op.kind, Kind::Compute(..)));
        let numbered: Vec<_> = ops
            .map(|(pc, op)| {
                let lines: Vec<_> = lines_of(routine, files, pc).take(MAX_INLINED_LINES).collect();
                let is_in_header = lines.iter().all(|(file, _)| is_header[file]);
                let ptx_line = lines.is_empty().then_some(op.source.line);
                let number = numbers.entry((lines, ptx_line)).or_insert_with(|| {
                    places.push(Place {
                        site: Site { function, pc },
                        is_in_header: is_in_header && ptx_line.is_none(),
                    });
                    places.len() as u32 - 1
                });
                (pc, *number)
            })
            .collect();
        numbered.into_iter().for_each(|(pc, number)| routine.ops[pc as usize].source.place = number);
    }
    places
}

/// Follows calls from function to function.
struct Linked<'a> {
    module: &'a Module,
    decoded: &'a [Decoded],
}

impl Linked<'_> {
    fn kernel(&self, index: u32, function: &Function) -> Option<(KernelInfo, Entry)> {
        let kernel = function.kernel.as_ref()?;
        let Decoded { routine, param_rows, prologues, .. } = &self.decoded[index as usize];
        if routine.role != Role::Kernel {
            return None;
        }
        let called = self.reach(vec![index]);
        // What only a pointer leads to may never run, so it is refused when it does.
        let unsupported = called.iter().find_map(|&function| self.obstacle(function));
        let reached = if called.iter().any(|&function| self.needs(function).calls_indirectly) {
            self.reach(self.pointed_to().chain([index]).collect())
        } else {
            called
        };
        let variable = |index: u32| &self.module.variables[index as usize];
        let mut shared: Vec<u32> = reached.iter().flat_map(|&at| &self.needs(at).shared).copied().collect();
        shared.retain(|&index| !variable(index).is_dynamic_shared());
        shared.sort_unstable();
        shared.dedup();
        let static_shared = shared.iter().map(|&index| variable(index));
        let static_shared = static_shared.fold(0u64, |end, v| end.next_multiple_of(v.align.into()) + v.size);
        let constants = self.module.variables.iter().filter(|variable| variable.space == Space::Const);
        let [_, narrow, wide] = routine.register_bytes;

        let info = KernelInfo {
            name: function.name.clone(),
            params: kernel.params.iter().map(|param| (param.offset as usize, param.size as usize)).collect(),
            static_shared: static_shared as usize,
            local: routine.addressable.min(MAX_STACK_BYTES) as usize,
            constant: constants.map(|variable| variable.size as usize).sum(),
            // At most 64, so that any block of 1024 threads fits a multiprocessor.
            registers: ((narrow + wide) / Class::Narrow.row_bytes()).clamp(8, 64),
            max_threads: kernel.max_threads.map(|size| size.into_iter().fold(1, u32::saturating_mul)),
            required_block: kernel.required_threads,
            required_cluster: kernel.required_cluster,
            needs_clusters: kernel.explicit_cluster,
            target: self.module.target,
            unsupported,
        };
        let uses_reserved_shared = reached.iter().any(|&function| self.needs(function).reserved_shared);
        Some((
            info,
            Entry {
                function: index,
                param_rows: param_rows.clone(),
                prologues: prologues.clone(),
                shared,
                uses_reserved_shared,
                reads_cluster: reached.iter().any(|&function| self.needs(function).reads_cluster),
            },
        ))
    }

    fn needs(&self, function: u32) -> &Needs {
        &self.decoded[function as usize].needs
    }

    fn reach(&self, mut found: Vec<u32>) -> Vec<u32> {
        let mut seen: std::collections::HashSet<u32> = found.iter().copied().collect();
        let mut next = 0;
        while let Some(&function) = found.get(next) {
            found.extend(self.needs(function).callees.iter().filter(|&&callee| seen.insert(callee)));
            next += 1;
        }
        found
    }

    fn pointed_to(&self) -> impl Iterator<Item = u32> {
        let relocations = self.module.variables.iter().flat_map(|variable| &variable.relocations);
        let in_data = relocations.filter_map(|relocation| match relocation.symbol {
            Symbol::Function(function) => Some(function),
            _ => None,
        });
        in_data.chain(self.decoded.iter().flat_map(|function| &function.needs.pointed_to).copied())
    }

    fn obstacle(&self, function: u32) -> Option<String> {
        let obstacles = self.decoded[function as usize].routine.ops.iter().filter_map(|op| {
            let what = match &op.kind {
                Kind::Unsupported(name) => format!("the CPU device does not support `{name}`"),
                Kind::Call(call) => {
                    let callee = &self.decoded[call.direct? as usize].routine;
                    (callee.role == Role::Undefined).then(|| format!("`{}` is not defined", callee.name))?
                }
                _ => return None,
            };
            Some((op.source.line, what))
        });
        obstacles.min().map(|(line, what)| format!("PTX line {line}: {what}"))
    }
}

/// A program in one context.
pub struct Instance {
    program: Arc<Program>,
    addresses: Vec<u64>,
    pub(super) bank: Storage,
    /// The addresses of the constant variables, and those after their ends.
    constant_ranges: Vec<(u64, u64)>,
    pub(super) heap: Arc<Heap>,
}

impl Instance {
    /// Places the program's variables at `addresses`, and writes their initial values, except of those that another
    /// instance has already.
    ///
    /// # Safety
    ///
    /// There is an address for each variable, that of a writable allocation of its size, zeroed unless it is shared.
    pub unsafe fn new(
        program: Arc<Program>,
        addresses: Vec<u64>,
        is_shared: impl Fn(&Variable) -> bool,
    ) -> Self {
        let mut bank = Storage::default();
        for &(row, allocation) in &program.address_rows {
            bank.fill(row, |_| addresses[allocation]);
        }
        let address_of = |symbol, is_generic| match symbol {
            Symbol::Variable(index) => match program.placements[index as usize] {
                Placement::Allocation(allocation) => addresses[allocation],
                Placement::Shared(address) if is_generic => address::SHARED_WINDOW + u64::from(address),
                Placement::Shared(address) => address.into(),
            },
            Symbol::Function(function) => address::function_address(function),
            Symbol::Frame(_) | Symbol::KernelParam(_) => 0,
        };
        let mut constant_ranges = Vec::new();
        for (variable, placement) in program.declared.iter().zip(&program.placements) {
            let Placement::Allocation(allocation) = *placement else { continue };
            if is_shared(&program.variables()[allocation]) {
                continue;
            }
            let start = addresses[allocation];
            let write = |offset: u64, bytes: &[u8]| {
                let size = bytes.len().min(variable.size.saturating_sub(offset) as usize);
                if size > 0 {
                    // SAFETY: the bytes lie within the variable, which the contract makes writable.
                    unsafe { ((start + offset) as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), size) };
                }
            };
            write(0, &variable.initial);
            for relocation in &variable.relocations {
                let target = address_of(relocation.symbol, relocation.generic);
                let value = target.wrapping_add_signed(relocation.addend) >> relocation.shift;
                write(relocation.offset, &value.to_le_bytes()[..relocation.size.into()]);
            }
            if variable.space == Space::Const {
                constant_ranges.push((start, start + variable.size));
            }
        }
        Self { program, addresses, bank, constant_ranges, heap: Arc::default() }
    }

    /// Makes `malloc` use a heap that other instances share.
    pub fn with_heap(self, heap: Arc<Heap>) -> Self {
        Self { heap, ..self }
    }

    /// The program that this is an instance of.
    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    /// Where each of the program's variables lies.
    pub fn addresses(&self) -> &[u64] {
        &self.addresses
    }

    pub(super) fn is_constant(&self, address: u64) -> bool {
        self.constant_ranges.iter().any(|&(start, end)| (start..end).contains(&address))
    }
}
