//! The latest launches, for the message of a fault, of which a GPU says neither the kernel nor the cause.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cupria_sys::driver::{self, CUresult};
use parking_lot::Mutex;

use super::LaunchConfig;
use crate::code::plain_name;

const REMEMBERED: usize = 8;
const SHOWN: usize = 3;

/// An entry is a kernel's number, shifted left past these.
const NO_SHARED_MEMORY: u32 = 1;
const NOT_COOPERATIVE: u32 = 2;
const FLAG_BITS: u32 = 2;
/// The entry of a graph. Kernels are numbered from 2.
const GRAPH: u32 = 1 << FLAG_BITS;

/// One line of the cache, which a loop over one kernel only reads. Threads may overwrite each other's entries.
#[repr(align(64))]
struct Ring {
    position: AtomicU32,
    entries: [AtomicU32; REMEMBERED],
}

static RING: Ring = Ring { position: AtomicU32::new(0), entries: [const { AtomicU32::new(0) }; REMEMBERED] };

struct Names {
    by_number: BTreeMap<u32, (String, Traits)>,
    /// The numbers of kernels that are gone, but may still be in the ring.
    gone: Vec<u32>,
}

static NAMES: Mutex<Names> = Mutex::new(Names { by_number: BTreeMap::new(), gone: Vec::new() });

impl Ring {
    #[inline(always)]
    fn push(&self, entry: u32) {
        let position = self.position.load(Relaxed);
        if self.entries[position as usize % REMEMBERED].load(Relaxed) != entry {
            self.entries[position.wrapping_add(1) as usize % REMEMBERED].store(entry, Relaxed);
            self.position.store(position.wrapping_add(1), Relaxed);
        }
    }

    fn latest_first(&self) -> impl Iterator<Item = u32> {
        let position = self.position.load(Relaxed) as usize;
        (0..REMEMBERED).map(move |back| self.entries[position.wrapping_sub(back) % REMEMBERED].load(Relaxed))
    }
}

/// What a kernel needs of its launch, as far as its PTX shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traits {
    uses_dynamic_shared_memory: bool,
    synchronizes_grid: bool,
    /// Each launch of a graph's node may have the same id.
    reads_grid_id: bool,
    /// Its module has nothing by which it could see another stream or the host write to memory.
    never_spins: bool,
    /// Unknown if it calls a function that may.
    pub(crate) writes_surfaces: Option<bool>,
}

/// Parts of the instructions that a kernel polls memory with, and the sign of code that the PTX does not show.
const SIGNS_OF_POLLING: [&str; 9] =
    [".volatile", ".acquire", ".relaxed", ".cv.", ".cg.", "atom.", "membar.", "fence.", ".extern .func"];

impl Traits {
    /// By symbol, for the kernels of a compiler's PTX.
    pub(crate) fn of_kernels(ptx: &str) -> HashMap<String, Self> {
        const MOST_ARRAYS: usize = 16;
        fn declared_name(rest: &str) -> Option<&str> {
            rest.split(['[', ';']).next()?.rsplit(' ').next()
        }
        let arrays: Vec<_> =
            ptx.split(".extern .shared ").skip(1).take(MOST_ARRAYS).filter_map(declared_name).collect();
        let never_spins = !SIGNS_OF_POLLING.iter().any(|sign| ptx.contains(sign));
        let has_surface_write = |text: &str| text.contains("sust.") || text.contains("sured.");
        let may_call_surface_write = has_surface_write(ptx) || ptx.contains(".extern .func");
        let read = |entry: &str| {
            let (symbol, rest) = entry.split_once('(')?;
            let body = rest.split("\n}\n").next()?;
            let names =
                |array: &&str| body.contains(&format!(", {array};")) || body.contains(&format!("[{array}"));
            // The driver passes the workspace of a cooperative launch in these registers.
            let traits = Self {
                uses_dynamic_shared_memory: arrays.iter().any(names),
                synchronizes_grid: body.contains("%envreg"),
                reads_grid_id: body.contains("%gridid"),
                never_spins,
                writes_surfaces: Some(has_surface_write(body))
                    .filter(|&does| does || !(may_call_surface_write && body.contains("call"))),
            };
            Some((symbol.to_owned(), traits))
        };
        ptx.split(".entry ").skip(1).filter_map(read).collect()
    }
}

/// A kernel's place among the names, which outlasts it while it is one of the latest.
pub(crate) struct Record {
    number: u32,
    /// Counts the changes to its attributes from 1. It is 0 for a kernel that must not be replayed.
    version: AtomicU32,
    pub(super) may_spin: bool,
}

impl Record {
    pub(crate) fn new(name: &str, traits: Traits) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(2);
        let number = NEXT.fetch_add(1, Relaxed) & (u32::MAX >> FLAG_BITS);
        NAMES.lock().by_number.insert(number, (name.to_owned(), traits));
        Self { number, version: u32::from(!traits.reads_grid_id).into(), may_spin: !traits.never_spins }
    }

    /// Tells the kernel from any other, and from itself with other attributes.
    #[inline(always)]
    pub(super) fn identity_in_graphs(&self) -> Option<u64> {
        let version = self.version.load(Relaxed);
        (version != 0).then(|| u64::from(self.number) << 32 | u64::from(version))
    }

    pub(crate) fn note_changed_attribute(&self) {
        _ = self
            .version
            .fetch_update(Relaxed, Relaxed, |version| (version != 0).then(|| version.wrapping_add(1)));
    }

    #[inline(always)]
    pub(super) fn note_launch(&self, config: &LaunchConfig) {
        let flags = (u32::from(config.shared_memory == 0) * NO_SHARED_MEMORY)
            | (u32::from(!config.cooperative) * NOT_COOPERATIVE);
        RING.push(self.number << FLAG_BITS | flags);
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        // Another thread may have held the lock at the fork.
        if driver::forked() {
            return;
        }
        let Names { by_number, gone } = &mut *NAMES.lock();
        gone.push(self.number);
        for number in
            gone.extract_if(.., |&mut number| RING.latest_first().all(|entry| entry >> FLAG_BITS != number))
        {
            by_number.remove(&number);
        }
    }
}

#[inline(always)]
pub(crate) fn note_graph_launch() {
    RING.push(GRAPH);
}

/// What the status alone says of the cause. `None` for a status that is no kernel's fault.
fn general_cause(status: CUresult) -> Option<&'static str> {
    Some(match status {
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS => {
            "An index is probably out of bounds, or an address is not the device's."
        }
        CUresult::CUDA_ERROR_MISALIGNED_ADDRESS => {
            "A pointer was probably cast to a type that needs more alignment."
        }
        CUresult::CUDA_ERROR_ASSERT => {
            "An assert failed, and its file and line went to the standard error stream."
        }
        CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR => "The stack probably overflowed, as in a deep recursion.",
        CUresult::CUDA_ERROR_INVALID_PC => "A function pointer was probably not that of a device function.",
        CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE => {
            "An instruction, such as an atomic, was given memory of the wrong kind."
        }
        CUresult::CUDA_ERROR_LAUNCH_FAILED | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION => {
            "The kernel probably called __trap(), or used shared memory out of bounds."
        }
        _ => return None,
    })
}

fn describe(status: CUresult, entries: impl Iterator<Item = u32>) -> Option<String> {
    let general = general_cause(status)?;
    let mut shown = Vec::new();
    let mut causes = Vec::new();
    for entry in entries {
        let known = NAMES.lock().by_number.get(&(entry >> FLAG_BITS)).cloned();
        let Some((name, traits)) =
            known.or_else(|| (entry == GRAPH).then(|| ("a graph".into(), Traits::default())))
        else {
            continue;
        };
        let name = plain_name(&name);
        if shown.contains(&name) || shown.len() == SHOWN {
            continue;
        }
        if traits.uses_dynamic_shared_memory && entry & NO_SHARED_MEMORY != 0 {
            causes.push(format!("{name} uses dynamic shared memory, but was launched with no shmem_size."));
        }
        if traits.synchronizes_grid && entry & NOT_COOPERATIVE != 0 {
            causes.push(format!(
                "{name} synchronizes its grid, which needs a launch with is_cooperative=True."
            ));
        }
        shown.push(name);
    }
    let cause = if causes.is_empty() || status == CUresult::CUDA_ERROR_ASSERT {
        general.to_owned()
    } else {
        causes.join("\n")
    };
    let launches = match shown.is_empty() {
        true => "cupria has launched nothing, so it was another library's".to_owned(),
        false => format!("cupria's latest launches, the newest first: {}", shown.join("; ")),
    };
    Some(format!(
        "\nA kernel faulted, so the CUDA context is lost, and later work in this process fails too.\n{launches}.\n{cause}\n\
         Set CUPRIA_DEBUG=1 to find the launch, or CUPRIA_DEVICE=cpu to find the thread and the line."
    ))
}

/// Lines to add to the driver's words, if `status` is that of a fault on a GPU. The CPU device has its own.
pub(crate) fn describe_fault(status: CUresult) -> Option<String> {
    general_cause(status).filter(|_| !crate::backend::is_cpu())?;
    describe(status, RING.latest_first())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_names_the_kernels_and_what_their_launches_lacked() {
        let traits = Traits::of_kernels(
            ".extern .shared .align 16 .b8 tile[];\n.entry _Z3sumv()\n{\n mov.u32 %r1, tile;\n}\n\
             .entry all()\n{\n mov.u32 %r1, %envreg2;\n}\n.entry plain()\n{\n}\n",
        );
        assert_eq!(
            traits["plain"],
            Traits { never_spins: true, writes_surfaces: Some(false), ..Traits::default() }
        );
        let [sum, all] = ["_Z3sumv", "all"].map(|name| Record::new(name, traits[name]));
        let text = |flags: u32| {
            let entries = [sum.number << FLAG_BITS | flags, GRAPH, 0, all.number << FLAG_BITS | flags];
            describe(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, entries.into_iter()).unwrap()
        };
        assert!(text(0).contains("first: sum; a graph; all.\nAn index is probably out of bounds"));
        assert!(text(NO_SHARED_MEMORY).contains("sum uses dynamic shared memory"));
        assert!(text(NOT_COOPERATIVE).contains("all synchronizes its grid"));
        assert_eq!(describe(CUresult::CUDA_ERROR_INVALID_VALUE, [GRAPH].into_iter()), None);
    }
}
