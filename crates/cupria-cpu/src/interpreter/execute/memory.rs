//! Accesses made lane by lane, each checked and explained if it is wrong.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

use cupria_ptx::{AtomicOp, Order, Space};
use parking_lot::{Mutex, MutexGuard};

use super::Executor;
use crate::arithmetic::{atomic, shared_atomic};
use crate::checks::Shadow;
use crate::interpreter::address::{
    self, LOCAL_WINDOW, PARAM_ADDRESS, PARAM_DEPTH, SHARED_WINDOW, Span, WINDOW_MASK,
};
use crate::interpreter::code::{Access, Kind, Op};
use crate::interpreter::fault::{Fault, FaultKind, Outcome};
use crate::interpreter::grid::{Nowhere, SharedArea};
use crate::interpreter::registers::each;
use crate::memory::Region;

const HINTS: usize = 64;

/// The allocations that a worker has met. They stay mapped until the launch ends.
pub(in crate::interpreter) struct Regions {
    by_start: BTreeMap<u64, Region>,
    /// The memory that each op used last, by the low bits of its program counter, and then a spare.
    hints: [Span; HINTS + 1],
    /// The shared memory that the hints lead to.
    shared: *mut u8,
    /// The count of frees when all these were known to be live.
    frees: u64,
}

impl Regions {
    pub fn new() -> Self {
        Self {
            by_start: BTreeMap::new(),
            hints: [Span::EMPTY; HINTS + 1],
            shared: std::ptr::null_mut(),
            frees: 0,
        }
    }

    /// Forgets every region if one may have been freed, so that a running kernel's use after it is caught.
    pub fn refresh(&mut self, frees: u64) {
        if frees != self.frees {
            *self = Self { frees, ..Self::new() };
        }
    }

    /// Must precede a block's turns, as each has its own memory behind the same shared addresses.
    pub fn enter(&mut self, shared: *mut u8) {
        if std::mem::replace(&mut self.shared, shared) != shared {
            self.hints
                .iter_mut()
                .filter(|span| span.start & WINDOW_MASK == SHARED_WINDOW)
                .for_each(|span| *span = Span::EMPTY);
        }
    }

    pub(super) fn holding(&self, address: u64) -> Option<&Region> {
        self.by_start
            .range(..=address)
            .next_back()
            .map(|(_, region)| region)
            .filter(|region| address < region.end)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intent {
    Read,
    Write,
    Update,
}

impl Intent {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Update => "atomic update",
        }
    }
}

/// Bytes that one lane may access.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub address: u64,
    pub size: u64,
    pub lane: usize,
    pub host: *mut u8,
    /// As for a span.
    pub shadow: *const Shadow,
}

/// Runs `$body` with `$cell` as the atomic integer at a place.
macro_rules! with_cell {
    ($place:expr, |$cell:ident| $body:expr) => {
        with_cell!($place, $cell, $body, 1 => AtomicU8, 2 => AtomicU16, 4 => AtomicU32, _ => AtomicU64)
    };
    ($place:expr, $cell:ident, $body:expr, $($size:pat => $atomic:ty),*) => {
        match $place.size {
            $($size => {
                // SAFETY: `locate` found these bytes in mapped memory, and aligned to their size.
                let $cell = unsafe { <$atomic>::from_ptr($place.host.cast()) };
                $body
            })*
        }
    };
}

#[expect(clippy::useless_conversion, reason = "one body serves every width")]
impl Place {
    #[inline(always)]
    pub fn new(span: &Span, address: u64, size: u64, lane: usize) -> Self {
        Self { address, size, lane, host: span.host_address(address, lane), shadow: span.shadow }
    }

    pub fn is_shared(self) -> bool {
        self.address & WINDOW_MASK == SHARED_WINDOW
    }

    pub fn slice(self, offset: u64, size: u64) -> Self {
        Self { address: self.address + offset, size, host: self.host.wrapping_add(offset as usize), ..self }
    }

    /// The `index`-th value of `size` bytes.
    pub fn part(self, index: usize, size: u64) -> Self {
        self.slice(index as u64 * size, size)
    }

    pub fn read(self) -> u64 {
        with_cell!(self, |cell| cell.load(Ordering::Acquire).into())
    }

    pub fn write(self, value: u64) {
        with_cell!(self, |cell| cell.store(value as _, Ordering::Release));
    }

    /// Keeps a volatile or ordered vector whole. A GPU does, and CUB passes a flag beside its value that way.
    fn hold(self, access: &Access) -> Option<MutexGuard<'static, ()>> {
        static LOCKS: [Mutex<()>; 16] = [const { Mutex::new(()) }; 16];
        (access.count > 1 && access.order != Order::Weak)
            .then(|| LOCKS[self.address as usize / 32 % LOCKS.len()].lock())
    }

    /// Returns what was there.
    pub fn update(self, change: impl Fn(u64) -> u64) -> u64 {
        with_cell!(self, |cell| {
            let result =
                cell.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |old| Some(change(old.into()) as _));
            result.unwrap_or_else(|old| old).into()
        })
    }
}

impl<'a> Executor<'a> {
    /// The generic address that an access with this base reaches.
    #[inline(always)]
    pub(super) fn generic(&self, access: &Access, base: u64) -> u64 {
        let frame = if access.in_frame { address::frame_address(self.path.callers.len()) } else { 0 };
        let index = if access.is_signed { base as i32 as u64 } else { base };
        let start =
            self.banks.get(access.array, 0).wrapping_add_signed(access.offset).wrapping_add(frame.into());
        let address = start.wrapping_add(index << access.shift);
        if access.is_short { address::window(access.space) | u64::from(address as u32) } else { address }
    }

    /// The memory that `address` is in or, for shared and local memory, near. It is empty if there is none.
    #[inline(always)]
    pub(super) fn span(&mut self, access: &Access, address: u64) -> &Span {
        let mut slot = self.path.frame.site.pc as usize % HINTS;
        if !self.regions.hints[slot].holds(address, 1) {
            slot = self.find_span(access, address, slot);
        }
        &self.regions.hints[slot]
    }

    /// Puts the span in the hint `slot` if it will last, else in the spare, and says which.
    #[inline(never)]
    fn find_span(&mut self, access: &Access, address: u64, slot: usize) -> usize {
        let is_windowed = !matches!(access.space, Space::Global | Space::Const);
        let (span, lasts) = match address & WINDOW_MASK {
            // Another block's memory lasts only until it exits.
            SHARED_WINDOW if is_windowed => {
                (self.shared_span(address), address::remote_rank(address).is_none())
            }
            LOCAL_WINDOW if address::frame_depth(address) == PARAM_DEPTH => (self.param_span(), true),
            LOCAL_WINDOW if is_windowed => {
                (self.local_span(address, access.in_frame).unwrap_or(Span::EMPTY), false)
            }
            _ => self.global_span(address),
        };
        let slot = if lasts { slot } else { HINTS };
        self.regions.hints[slot] = span;
        slot
    }

    pub(super) fn shared_area(&self, address: u64) -> Option<&'a SharedArea<'a>> {
        let areas = &self.grid.shared;
        let slot = |area: &SharedArea<'_>| address::shared_slot(area.address.into());
        match address::remote_rank(address) {
            Some(_) => self.grid.complete_address(address as u32).map(|(area, _)| area),
            None => areas
                .binary_search_by_key(&address::shared_slot(address), slot)
                .ok()
                .map(|index| &areas[index]),
        }
    }

    #[inline]
    fn shared_span(&mut self, address: u64) -> Span {
        let remote = address::remote_rank(address);
        let rank = remote.unwrap_or(self.block.rank);
        self.shared_area(address).filter(|_| self.cluster.live_blocks >> rank & 1 != 0).map_or(
            Span::EMPTY,
            |area| {
                let start = remote.map_or(area.address, |rank| address::remote_address(area.address, rank));
                let host = self.cluster.shared_of(self.grid, rank).wrapping_add(area.offset);
                Span { host, ..Span::of_host(SHARED_WINDOW + u64::from(start), area.size as u64, true) }
            },
        )
    }

    fn param_span(&self) -> Span {
        let start = LOCAL_WINDOW + u64::from(PARAM_ADDRESS);
        let size = self.grid.launch.params.len() as u64;
        Span { host: self.grid.params.as_ptr(), ..Span::of_host(start, size, false) }
    }

    fn local_span(&mut self, address: u64, is_named: bool) -> Option<Span> {
        let depth = address::frame_depth(address);
        let frame = *self.path.frame_at(depth)?;
        let routine = self.routine(&frame);
        let origin = LOCAL_WINDOW + u64::from(address::frame_address(depth));
        let (start, end) = if is_named {
            (0, routine.frame_size)
        } else if frame.size > routine.frame_size && address >= origin + u64::from(routine.frame_size) {
            (routine.frame_size, frame.size)
        } else {
            (0, routine.addressable)
        };
        Some(Span {
            host: self.warp.stacks.as_mut_ptr().wrapping_add((frame.start + start) as usize),
            lane_stride: self.warp.stack_size,
            ..Span::of_host(origin + u64::from(start), (end - start).into(), true)
        })
    }

    /// Also whether it lasts until the launch ends.
    fn global_span(&mut self, address: u64) -> (Span, bool) {
        let launch = self.grid.launch;
        if self.regions.holding(address).is_none() {
            let workspace = Span::of_host(self.grid.workspace.as_ptr() as u64, size_of::<u64>() as u64, true);
            if launch.cooperative && workspace.holds(address, 1) {
                return (workspace, true);
            }
            let nowhere = Span::of_host(self.grid.nowhere.address(false), size_of::<Nowhere>() as u64, true);
            if nowhere.holds(address, 1) {
                return (nowhere, true);
            }
            if let Some(block) = launch.instance.heap.nearest(address) {
                return (block, false);
            }
            if let Some(mut region) = launch.memory.find(address) {
                region.is_writable &= !launch.instance.is_constant(address);
                region
                    .shadow
                    .iter()
                    .zip(&self.grid.checks)
                    .for_each(|(shadow, checks)| shadow.note_user(&checks.task));
                // Hints may lead to the shadow of the one that it replaces.
                if self.regions.by_start.insert(region.start, region).is_some() {
                    self.regions.hints.fill(Span::EMPTY);
                }
            }
        }
        let span = |region: &Region| Span {
            shadow: region.shadow.as_ref().map_or(std::ptr::null(), Arc::as_ptr),
            ..Span::of_host(region.start, region.end - region.start, region.is_writable)
        };
        (self.regions.holding(address).map_or(Span::EMPTY, span), true)
    }

    pub(super) fn is_in(&self, space: Space, is_cluster: bool, address: u64) -> bool {
        space == Space::Generic
            || space
                == match address & WINDOW_MASK {
                    SHARED_WINDOW if !is_cluster && address::remote_rank(address).is_some() => Space::Generic,
                    SHARED_WINDOW => Space::Shared,
                    LOCAL_WINDOW if address::frame_depth(address) == PARAM_DEPTH => Space::Param,
                    LOCAL_WINDOW => Space::Local,
                    _ if self.grid.launch.instance.is_constant(address) => Space::Const,
                    _ => Space::Global,
                }
    }

    /// Checks one lane's access of `size` bytes, which must also be aligned to that.
    #[inline]
    pub(super) fn locate(
        &mut self,
        access: &Access,
        base: u64,
        size: u64,
        lane: usize,
        intent: Intent,
    ) -> Outcome<Place> {
        self.reach(access, self.generic(access, base), (size, size), lane, intent)
    }

    /// The same for a generic address, with a size and an alignment.
    #[inline]
    pub(super) fn reach(
        &mut self,
        access: &Access,
        address: u64,
        (size, align): (u64, u64),
        lane: usize,
        intent: Intent,
    ) -> Outcome<Place> {
        let span = *self.span(access, address);
        let place = Place::new(&span, address, size, lane);
        if span.holds(address, size)
            && address & (align - 1) == 0
            && (span.is_writable || intent == Intent::Read)
        {
            return Ok(place);
        }
        Err(self.refuse(access, place, align, span, intent))
    }

    #[cold]
    fn refuse(
        &mut self,
        access: &Access,
        place: Place,
        align: u64,
        span: Span,
        intent: Intent,
    ) -> Box<Fault> {
        let Place { address, size, lane, .. } = place;
        let (kind, problem) = if span.holds(address, 1) && !address.is_multiple_of(align) {
            (FaultKind::MisalignedAddress, "is misaligned")
        } else if span.holds(address, size) {
            (FaultKind::IllegalAddress, "is to read-only memory")
        } else {
            (FaultKind::IllegalAddress, "is out of bounds")
        };
        let whereabouts = self.describe(access, address);
        self.fault(kind, lane, format!("a {size}-byte {} {problem}: {whereabouts}", intent.noun()))
    }

    #[inline(always)]
    pub(super) fn load_or_store(&mut self, op: &Op, lanes: u32) -> Outcome {
        let (Kind::Load(access, whole_warp) | Kind::Store(access, whole_warp)) = &op.kind else {
            return Ok(());
        };
        // SAFETY: the decoder chose the function for the access and the classes of its rows.
        if whole_warp.is_some_and(|run| unsafe { run(self, op, access, lanes) }) {
            return Ok(());
        }
        if matches!(op.kind, Kind::Load(..)) {
            self.load(op, access, lanes)
        } else {
            self.store(op, access, lanes)
        }
    }

    /// Notes that the warp may be waiting for memory to change.
    fn poll(&mut self, address: u64, value: u64) {
        self.warp.spin.poll(address, value);
        self.warp.awaiting_cluster &= !self.path.lanes;
    }

    #[inline(never)]
    fn load(&mut self, op: &Op, access: &Access, lanes: u32) -> Outcome {
        for lane in each(lanes) {
            let place =
                self.locate(access, self.banks.get(op.inputs[0], lane), access.size(), lane, Intent::Read)?;
            let _whole = place.hold(access);
            for (index, &output) in op.outputs.iter().take(access.count.into()).enumerate() {
                let part = place.part(index, access.ty.bytes().into());
                let value = part.read();
                self.banks.set(output, lane, access.ty.extend(value));
                if access.order != Order::Weak {
                    self.poll(part.address, value);
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn store(&mut self, op: &Op, access: &Access, lanes: u32) -> Outcome {
        for lane in each(lanes) {
            let place =
                self.locate(access, self.banks.get(op.inputs[0], lane), access.size(), lane, Intent::Write)?;
            let _whole = place.hold(access);
            for (index, &input) in op.inputs[1..].iter().take(access.count.into()).enumerate() {
                place.part(index, access.ty.bytes().into()).write(self.banks.get(input, lane));
            }
        }
        Ok(())
    }

    pub(super) fn atomic(&mut self, op: &Op, access: &Access, operation: AtomicOp, lanes: u32) -> Outcome {
        for lane in each(lanes) {
            let [base, b, c] = [0, 1, 2].map(|index| self.banks.get(op.inputs[index], lane));
            let place = self.locate(access, base, access.size(), lane, Intent::Update)?;
            let change = |old| atomic(operation, access.ty, old, b, c);
            // A cluster's memory has only this host thread.
            let old = if place.is_shared() {
                let old = place.read();
                place.write(shared_atomic(operation, access.ty, old, b, c));
                old
            } else {
                place.update(change)
            };
            if op.outputs[0].is_present() {
                self.banks.set(op.outputs[0], lane, access.ty.extend(old));
                self.poll(place.address, old);
            }
        }
        Ok(())
    }
}
