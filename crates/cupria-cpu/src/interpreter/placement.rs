//! Where a module's variables live.

use cupria_ptx::{Module, Space, Symbol, visit_symbols};

use super::MAX_SHARED_VARIABLES;
use super::address::{DYNAMIC_ADDRESS, FIRST_STATIC_SLOT, MAX_SHARED_BYTES, RESERVED_BYTES, shared_address};
use super::program::{LoadError, Variable};

/// Between shared variables as other blocks see them, so that a small overrun faults there too.
const GAP: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub(super) enum Placement {
    /// An index into [`Program::variables`](super::Program::variables).
    Allocation(usize),
    /// A shared address.
    Shared(u32),
}

/// Who names a variable.
#[derive(Clone, Copy, PartialEq)]
enum Users {
    None,
    Kernel(usize),
    Several,
}

fn users(module: &mut Module) -> Vec<Users> {
    let mut users = vec![Users::None; module.variables.len()];
    for (index, function) in module.functions.iter_mut().enumerate() {
        let user = if function.kernel.is_some() { Users::Kernel(index) } else { Users::Several };
        visit_symbols(function, &mut |symbol| {
            if let Symbol::Variable(variable) = *symbol {
                let known = &mut users[variable as usize];
                *known = if [Users::None, user].contains(known) { user } else { Users::Several };
            }
        });
    }
    users
}

/// Each shared variable has a slot of its own. A `wgmma` descriptor and an address in another block keep only the
/// place in the slot, so the variables of one kernel differ in that too: they are stacked downwards from the middle.
pub(super) fn place_variables(module: &mut Module) -> Result<(Vec<Placement>, Vec<Variable>), LoadError> {
    let mut placements = Vec::new();
    let mut allocations = Vec::new();
    let mut statics = Vec::new();
    for (index, variable) in module.variables.iter().enumerate() {
        if variable.space != Space::Shared {
            let name = variable.name.clone();
            let size = variable.size as usize;
            let align = variable.align as usize;
            placements.push(Placement::Allocation(allocations.len()));
            allocations.push(Variable { name, size, align, is_managed: variable.managed });
            continue;
        }
        placements.push(Placement::Shared(DYNAMIC_ADDRESS));
        statics.extend(
            (!variable.is_dynamic_shared()).then_some((index, FIRST_STATIC_SLOT + statics.len() as u32)),
        );
        if statics.len() > MAX_SHARED_VARIABLES {
            let message = format!("a module may have at most {MAX_SHARED_VARIABLES} shared variables");
            return Err(LoadError { line: variable.line, message });
        }
    }
    let users = users(module);
    statics.sort_by_key(|&(index, _)| users[index] != Users::Several);
    let mut common = u64::from(RESERVED_BYTES);
    let mut depths = vec![0; module.functions.len()];
    for (index, slot) in statics {
        let (variable, mut unused, floor) = (&module.variables[index], 0, common);
        let depth = match users[index] {
            Users::None => &mut unused,
            Users::Kernel(kernel) => &mut depths[kernel],
            Users::Several => &mut common,
        };
        let below =
            |depth: u64| (depth + GAP + variable.size).next_multiple_of(u64::from(variable.align).max(128));
        *depth = Some(below(floor.max(*depth)))
            .filter(|&depth| depth <= MAX_SHARED_BYTES.into())
            .unwrap_or_else(|| below(0));
        placements[index] =
            Placement::Shared(shared_address(slot, (*depth).min(MAX_SHARED_BYTES.into()) as u32));
    }
    Ok((placements, allocations))
}
