//! Puts what the checks find into words.

use cupria_ptx::symbol::plain_name;
use cupria_ptx::{Engine, Scope};

use super::Executor;
use super::memory::Place;
use crate::checks::{AccessKind, AccessRecord, Accessor, Finding, LINE_BYTES, describe, describe_origins};
use crate::interpreter::address::{self, DYNAMIC_ADDRESS, LOCAL_WINDOW, SHARED_WINDOW, WINDOW_MASK};
use crate::interpreter::checks::{Case, Cause, Origin, Race};
use crate::interpreter::code::{Access, Op};
use crate::interpreter::fault::{Fault, FaultKind, Outcome};
use crate::interpreter::grid::SharedArea;
use crate::interpreter::registers::first;

/// What would have ordered two accesses.
fn remedy(earlier: &AccessRecord, visit: &AccessRecord) -> &'static str {
    let is_narrow = earlier.scope.min(visit.scope) != Scope::Device;
    match earlier.engine {
        _ if earlier.task != visit.task => {
            "one must wait for the other, through an event, a sync or an edge of the graph"
        }
        Some(Engine::Copy) => {
            "the copy's thread must wait for its group, and other threads then need a barrier"
        }
        Some(Engine::BulkLoad) => "the copy's `mbarrier` must be waited for",
        Some(Engine::BulkStore | Engine::Wgmma) => {
            "its group must be waited for, and other threads then need a barrier"
        }
        None if is_narrow && earlier.access_kind.rivals() & visit.access_kind.bit() == 0 => {
            "the scope must hold both threads"
        }
        None if earlier.block != visit.block => {
            "blocks need atomics, a sync of their grid or cluster, or a flag after `__threadfence()`"
        }
        None if earlier.warp != visit.warp => "warps need atomics or a barrier such as `__syncthreads()`",
        None => {
            "threads need atomics or a barrier: `__syncthreads()`, or `__syncwarp()` if no other warp takes part"
        }
    }
}

impl Executor<'_> {
    /// The number of an op's source line or, in a function of NVIDIA's headers, that of the call.
    #[inline(always)]
    pub(super) fn place_of(&self, op: &Op) -> u32 {
        let is_users = |&place: &u32| !self.grid.program.places[place as usize].is_in_header;
        if self.path.callers.is_empty() || is_users(&op.source.place) {
            return op.source.place;
        }
        self.path
            .callers
            .iter()
            .rev()
            .map(|caller| self.op_at(caller).source.place)
            .find(is_users)
            .unwrap_or(op.source.place)
    }

    pub(super) fn describe(&mut self, access: &Access, address: u64) -> String {
        let span = *self.span(access, address);
        let within = |what: &str| {
            format!("offset {} of {} bytes of {what}", address.wrapping_sub(span.start) as i64, span.size)
        };
        let is_found = span.start != 0;
        let rank = address::remote_rank(address);
        let whose = rank.map_or(String::new(), |rank| format!(" in the block of rank {rank}"));
        match address & WINDOW_MASK {
            SHARED_WINDOW if is_found => match self.shared_area(address) {
                Some(SharedArea { name: Some(name), .. }) => {
                    within(&format!("shared memory (`{}`){whose}", variable_name(name)))
                }
                Some(SharedArea { address: DYNAMIC_ADDRESS, .. }) => {
                    within(&format!("dynamic shared memory{whose}"))
                }
                _ => within("reserved shared memory"),
            },
            SHARED_WINDOW
                if rank.is_some_and(|rank| {
                    rank < self.grid.ranks && self.cluster.live_blocks >> rank & 1 == 0
                }) =>
            {
                format!(
                    "the shared memory{whose} is gone, as that block has exited; it must wait in a sync of the cluster"
                )
            }
            SHARED_WINDOW => format!(
                "shared address {:#x} is in none of the variables{}",
                address as u32,
                rank.map_or(" of the block", |_| &whose)
            ),
            LOCAL_WINDOW if is_found && !span.is_writable => within("kernel parameters"),
            LOCAL_WINDOW if is_found => within("local memory"),
            LOCAL_WINDOW => format!("local address {:#x} is in no call that is in progress", address as u32),
            _ => match self.grid.launch.instance.heap.nearest(address) {
                Some(_) if is_found => within("the nearest live block from `malloc`"),
                Some(_) => format!("{address:#x} is in no live block from `malloc`"),
                None => self.grid.launch.memory.describe(address),
            },
        }
    }

    /// The variable or the argument through which the kernel reaches an address, and where that starts.
    fn array_at(&mut self, address: u64) -> Option<(String, u64)> {
        let span = *self.span(&Access::GENERIC, address);
        let launch = self.grid.launch;
        if address & WINDOW_MASK == SHARED_WINDOW {
            let name = self
                .shared_area(address)?
                .name
                .map_or("dynamic shared memory".into(), |name| format!("`{}`", variable_name(name)));
            return Some((name, span.start));
        }
        if let Some(index) = launch.instance.addresses().iter().position(|&start| start == span.start) {
            return Some((
                format!("`{}`", variable_name(&self.grid.program.variables()[index].name)),
                span.start,
            ));
        }
        let params = self.grid.program.kernels()[launch.kernel].params.iter().enumerate();
        let pointers = params.flat_map(|(index, &(offset, size))| {
            let words = launch.params.get(offset..offset + size).unwrap_or_default().chunks_exact(8);
            words.map(move |word| (index, bytemuck::pod_read_unaligned::<u64>(word)))
        });
        let (index, start) = pointers
            .filter(|&(_, start)| span.holds(start, 1) && start <= address)
            .min_by_key(|&(_, start)| address - start)?;
        Some((format!("argument {}", index + 1), start))
    }

    /// Names the element of `size` bytes at an address, or with a size of 0 the byte.
    fn name_element(&mut self, address: u64, size: u32) -> String {
        let whereabouts = self.describe(&Access::GENERIC, address);
        let Some((array, start)) = self.array_at(address) else { return whereabouts };
        let whereabouts = whereabouts.replace(&format!(" ({array})"), "");
        match u64::from(size) {
            0 => format!("byte {} of {array} ({whereabouts})", address - start),
            size => format!("{size}-byte element {} of {array} ({whereabouts})", (address - start) / size),
        }
    }

    fn source_at(&self, place: u32) -> String {
        self.source_of([self.grid.program.places[place as usize].site].into_iter())
    }

    pub(super) fn party_at(&self, source: String) -> Accessor {
        Accessor {
            name: plain_name(&self.grid.kernel.name),
            source,
            edition: self.grid.kernel.ops.len(),
            text: String::new(),
        }
    }

    /// Whether a case with the running op is new to this cluster.
    pub(super) fn is_new(&mut self, kind: FaultKind, other: u32, visit: Option<&AccessRecord>) -> bool {
        let case: Case = (
            kind,
            self.place_of(self.op_at(&self.path.frame)),
            other,
            visit.map(|visit| visit.task).unwrap_or_default(),
        );
        self.cluster.checks.as_mut().is_some_and(|checks| checks.judged.insert(case))
    }

    /// Reports a finding of one lane at the running op, which involves another party.
    pub(super) fn report(
        &self,
        kind: FaultKind,
        lane: usize,
        other: Option<Accessor>,
        what: String,
    ) -> Outcome {
        let subject = match kind {
            FaultKind::Race => "race",
            FaultKind::Uninitialised => "uninitialised",
            _ => "divergence",
        };
        let parties =
            [self.party_at(self.source_of(self.path.sites().rev()))].into_iter().chain(other).collect();
        let finding = Finding { subject, parties, message: self.fault(kind, lane, what).message };
        self.grid
            .checks
            .as_ref()
            .map_or(Ok(()), |checks| checks.reporter.report(finding))
            .map_err(|message| Fault::new(kind, message))
    }

    /// `lanes` are the earlier access's and this one's.
    #[cold]
    pub(super) fn report_race(
        &mut self,
        earlier: &AccessRecord,
        visit: &AccessRecord,
        lanes: (usize, usize),
        address: u64,
        element: u32,
    ) -> Outcome {
        if !self.is_new(FaultKind::Race, earlier.place, Some(earlier)) {
            return Ok(());
        }
        let other = describe(earlier, lanes.0);
        let element = self.name_element(address, element);
        let what = format!(
            "a race on {element}: nothing orders this {} with the {} by {}; {}{}",
            visit.noun(),
            earlier.noun(),
            other.text,
            remedy(earlier, visit),
            describe_origins(earlier.task, visit.task)
        );
        self.report(FaultKind::Race, lanes.1, Some(other), what)
    }

    /// Reports the races of the latest access, which is in the line of `place`. A write gives the `image` of that
    /// line, since writes of the same value, as when many threads raise one flag, do not count against each other.
    #[cold]
    pub(super) fn report_races(
        &mut self,
        visit: &AccessRecord,
        place: Place,
        element: u32,
        image: Option<&[u8; LINE_BYTES]>,
    ) -> Outcome {
        let mut races =
            self.cluster.checks.as_mut().map(|checks| std::mem::take(&mut checks.races)).unwrap_or_default();
        let offset = place.address as usize % LINE_BYTES;
        // An update since a plain write hides the value that it wrote.
        if races
            .iter()
            .any(|race| race.earlier.access_kind != AccessKind::Write && race.earlier.access_kind.writes())
        {
            races.retain(|race| race.earlier.access_kind != AccessKind::Write);
        }
        for Race { earlier, lanes } in races {
            let mut bytes = (0..LINE_BYTES).filter(|byte| earlier.bytes >> byte & 1 != 0);
            // SAFETY: the access was found to be in mapped memory, and these bytes are among its own.
            let present =
                |byte: usize| unsafe { place.host.wrapping_sub(offset).wrapping_add(byte).read_volatile() };
            if earlier.access_kind == AccessKind::Write
                && image.is_some_and(|image| bytes.all(|byte| image[byte] == present(byte)))
            {
                continue;
            }
            let byte = (earlier.bytes & visit.bytes_of(lanes.1)).trailing_zeros();
            self.report_race(
                &earlier,
                visit,
                lanes,
                place.address - offset as u64 + u64::from(byte),
                element,
            )?;
        }
        Ok(())
    }

    #[cold]
    pub(super) fn report_undefined(&mut self, lane: usize, origin: Origin, use_: &str) -> Outcome {
        if !self.is_new(FaultKind::Uninitialised, origin.place, None) {
            return Ok(());
        }
        let source = self.source_at(origin.place);
        let what = match origin.cause {
            Cause::Read(address) => {
                let hint = if address & WINDOW_MASK == SHARED_WINDOW {
                    ", unless a barrier is missing before it"
                } else {
                    ""
                };
                format!("a read of uninitialised memory at {source}: {}{hint}", self.name_element(address, 0))
            }
            Cause::Shuffle(from) => {
                format!("a shuffle at {source} reads lane {from}, which has exited or is outside the mask")
            }
        };
        self.report(
            FaultKind::Uninitialised,
            lane,
            Some(self.party_at(source)),
            format!("{what}; the value {use_}"),
        )
    }

    #[cold]
    pub(super) fn report_stray_lane(&mut self, lane: usize, mask: u64) -> Outcome {
        if !self.is_new(FaultKind::Divergence, 0, None) {
            return Ok(());
        }
        self.report(
            FaultKind::Divergence,
            lane,
            None,
            format!("lane {lane} runs a warp instruction whose mask {mask:#010x} leaves it out"),
        )
    }

    /// Checks that all that other blocks and bulk stores did to the shared memory of this one, which has exited, came first.
    pub(super) fn check_visitors(&mut self) -> Outcome {
        let (Some(launch), Some(checks)) = (&self.grid.checks, &mut self.cluster.checks) else {
            return Ok(());
        };
        let (rank, count) = (self.block.rank, self.grid.shared_bytes / LINE_BYTES);
        checks.order.sync_block(rank);
        let exit = AccessRecord {
            bytes: !0,
            block: self.block.number,
            ..AccessRecord::new(launch.task.id, AccessKind::Write)
        };
        let visits = checks.lines[rank * count..][..count].iter().flat_map(|line| line.visits());
        let found = visits
            .filter(|visit| visit.block != exit.block || visit.engine == Some(Engine::BulkStore))
            .find_map(|visit| Some((*visit, checks.order.unordered_lanes(rank, visit, &exit)?.0)));
        let Some((visit, lane)) =
            found.filter(|(visit, _)| self.is_new(FaultKind::Race, visit.place, Some(visit)))
        else {
            return Ok(());
        };
        let other = describe(&visit, lane);
        let what = format!(
            "a race on a block's shared memory: nothing orders the block's exit with the {} by {}; it must wait {}",
            visit.noun(),
            other.text,
            if visit.block == exit.block { "for the copy's group" } else { "in a sync of the cluster" }
        );
        self.report(FaultKind::Race, first(self.path.lanes), Some(other), what)
    }
}

/// A variable's name without the function that it is declared in.
fn variable_name(symbol: &str) -> String {
    let name = cupria_ptx::symbol::demangle(symbol).unwrap_or_else(|| symbol.to_owned());
    if symbol.starts_with("_ZZ") { name.rsplit("::").next().unwrap_or_default().to_owned() } else { name }
}
