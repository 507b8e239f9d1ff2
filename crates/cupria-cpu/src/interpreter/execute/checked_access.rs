//! Loads, stores and atomics under the checks. Each is recorded a run of lanes at a time.

use cupria_ptx::{AtomicOp, Engine, Order, Scope};
use parking_lot::MutexGuard;

use super::Executor;
use super::memory::Place;
use super::runs::{Run, Runs};
use crate::checks::{AccessKind, AccessRecord, LINE_BYTES, PAGE_BYTES, Page, Shadow, bytes_from};
use crate::interpreter::address::{self, LOCAL_WINDOW, PARAM_DEPTH, SHARED_WINDOW, WINDOW_MASK};
use crate::interpreter::checks::{Cause, Origin, Target};
use crate::interpreter::code::{Access, Kind, Op};
use crate::interpreter::fault::Outcome;
use crate::interpreter::registers::{LANES, Reg, each, first, row_of};
use crate::interpreter::vector::accelerated;

/// How an access is made.
#[derive(Clone, Copy)]
pub(super) struct How {
    pub access_kind: AccessKind,
    pub scope: Scope,
    pub engine: Option<Engine>,
}

impl How {
    pub const READ: Self = Self::new(AccessKind::Read);
    pub const WRITE: Self = Self::new(AccessKind::Write);

    pub const fn new(access_kind: AccessKind) -> Self {
        Self { access_kind, scope: Scope::Device, engine: None }
    }

    pub const fn by(self, engine: Engine) -> Self {
        Self { engine: Some(engine), ..self }
    }

    fn of(access: &Access, access_kind: AccessKind) -> Self {
        Self { scope: access.order.scope().unwrap_or(Scope::Device), ..Self::new(access_kind) }
    }
}

/// Where the record of some memory is.
#[derive(Clone, Copy)]
pub(super) enum ShadowPlace<'a> {
    /// With an offset in the cluster's memory, or in a lane's stack.
    Shared(usize),
    Local(usize),
    Global(&'a Shadow),
    /// It has none, and counts as initialised.
    None,
}

/// The page of global memory's record that a thread has locked.
#[derive(Default)]
pub(super) struct LockedPage<'a>(Option<((*const Shadow, u64), MutexGuard<'a, Page>)>);

impl<'a> LockedPage<'a> {
    #[inline(always)]
    fn is_other_than(&self, place: Place) -> bool {
        self.0.as_ref().is_some_and(|(page, _)| *page != (place.shadow, place.address / PAGE_BYTES))
    }

    #[inline(always)]
    fn page(&mut self, shadow: &'a Shadow, place: Place) -> &mut Page {
        if self.is_other_than(place) {
            self.0 = None;
        }
        &mut self
            .0
            .get_or_insert_with(|| ((place.shadow, place.address / PAGE_BYTES), shadow.page(place.address)))
            .1
    }
}

/// One of the values that a lane loads or stores.
struct Part {
    place: Place,
    reg: Reg,
}

impl<'a> Executor<'a> {
    #[inline(always)]
    pub(super) fn ledger(&self, place: Place) -> ShadowPlace<'a> {
        let offset_in = |start: *mut u8| (place.host as usize).wrapping_sub(start as usize);
        match place.address & WINDOW_MASK {
            SHARED_WINDOW => ShadowPlace::Shared(offset_in(self.cluster.shared.as_ptr())),
            LOCAL_WINDOW if address::frame_depth(place.address) == PARAM_DEPTH => ShadowPlace::None,
            LOCAL_WINDOW => ShadowPlace::Local(offset_in(self.warp.stacks.as_ptr()) % self.warp.stack_size),
            // SAFETY: a span's shadow belongs to one of the worker's regions. Those are dropped between turns, or
            // when one is replaced, which happens only to a host array, whose shadow the launch keeps.
            _ => unsafe { place.shadow.as_ref() }.map_or(ShadowPlace::None, ShadowPlace::Global),
        }
    }

    #[inline(always)]
    fn runs(&self, op: &Op, access: &Access, lanes: u32) -> Runs {
        let bases = self.banks.row(op.inputs[0]);
        let start = self.generic(access, 0);
        let kept = if access.is_short { !WINDOW_MASK } else { !0 };
        let sign = u64::from(access.is_signed) << 31;
        let address = |lane: usize| {
            start.wrapping_add((bases[lane] ^ sign).wrapping_sub(sign) << access.shift) & kept | start & !kept
        };
        accelerated(
            #[inline(always)]
            || Runs::new(row_of(address), lanes),
        )
    }

    /// It stops early at lanes whose access is about to fail.
    #[inline(always)]
    fn next_run(&mut self, access: &Access, runs: &mut Runs) -> Option<Run> {
        let (address, lanes, step) = runs.next()?;
        let span = self.span(access, address);
        let size = access.size();
        let last = address.wrapping_add_signed(step * i64::from(lanes.count_ones() - 1));
        let is_valid =
            span.holds(address, size) && span.holds(last, size) && (address | step as u64) & (size - 1) == 0;
        is_valid.then(|| Run { place: Place::new(span, address, size, first(lanes)), lanes, step })
    }

    /// Records an access to shared or global memory, and leaves its races in the cluster's list. Of its bytes, those
    /// in `defined` become initialised. Returns the bytes of the line that were.
    #[inline(always)]
    pub(super) fn record(
        &mut self,
        held: &mut LockedPage<'a>,
        run: &Run,
        how: How,
        defined: u128,
    ) -> (AccessRecord, u128) {
        let ledger = self.ledger(run.place);
        let place = self.place_of(self.op_at(&self.path.frame));
        let (Some(launch), Some(checks)) = (&self.grid.checks, &mut self.cluster.checks) else {
            return (AccessRecord::new(Default::default(), how.access_kind), !0);
        };
        // No thread outside such a scope can reach shared memory.
        let reaches_all = run.place.is_shared() && (how.scope == Scope::Cluster || self.grid.ranks == 1);
        let visit = AccessRecord {
            bytes: run.bytes(),
            block: self.block.number,
            lanes: run.lanes,
            time: checks.order.now,
            place,
            origin: if run.step == 0 { 0 } else { run.offset_of(0) as i16 },
            step: run.step as i8,
            size: run.place.size as u8,
            warp: self.warp.index as u8,
            scope: if reaches_all { Scope::Device } else { how.scope },
            engine: how.engine,
            ..AccessRecord::new(launch.task.id, how.access_kind)
        };
        let target = match ledger {
            ShadowPlace::Shared(offset) => Target::Shared(offset / LINE_BYTES),
            ShadowPlace::Global(shadow) => {
                Target::Global(held.page(shadow, run.place).line(run.place.address))
            }
            ShadowPlace::Local(_) | ShadowPlace::None => return (visit, !0),
        };
        let written = checks.record(target, launch, self.block.rank, &visit, defined);
        (visit, written)
    }

    #[inline(always)]
    pub(super) fn has_races(&self) -> bool {
        self.cluster.checks.as_ref().is_some_and(|checks| !checks.races.is_empty())
    }

    /// Records an access whose values do not matter to its races, and reports those. Returns the bytes of the line
    /// that were initialised.
    #[inline(always)]
    pub(super) fn visit(
        &mut self,
        held: &mut LockedPage<'a>,
        run: &Run,
        how: How,
        element: u32,
    ) -> Outcome<u128> {
        let (visit, written) = self.record(held, run, how, if how.access_kind.writes() { !0 } else { 0 });
        if self.has_races() {
            self.report_races(&visit, run.place, element, None)?;
        }
        Ok(written)
    }

    fn parts<'r>(run: &'r Run, access: &'r Access, regs: &'r [Reg]) -> impl Iterator<Item = Part> + 'r {
        let regs = regs.iter().take(access.count.into()).enumerate();
        let part = move |lane, (index, &reg)| Part {
            place: run.place_of(lane).part(index, access.ty.bytes().into()),
            reg,
        };
        each(run.lanes).flat_map(move |lane| regs.clone().map(move |each| part(lane, each)))
    }

    /// Where a value that is read from an uninitialised place came from.
    pub(super) fn origin_at(&self, place: Place, may_be_padding: bool) -> Origin {
        let bytes = |offset: usize| offset..offset + place.size as usize;
        let stored = match (self.ledger(place), &self.cluster.checks) {
            (ShadowPlace::Shared(offset), Some(checks)) => checks.stored.get(bytes(offset)),
            (ShadowPlace::Local(offset), _) => self.warp.undefined.stored_on_stack(place.lane, bytes(offset)),
            _ => None,
        };
        let origin = stored.unwrap_or_else(|| {
            Origin::new(
                self.place_of(self.op_at(&self.path.frame)),
                Cause::Read(place.address),
                (place.host, self.warp.index),
            )
        });
        Origin {
            may_be_padding: may_be_padding || origin.may_be_padding,
            is_masked: origin.is_masked && stored.is_some(),
            ..origin
        }
    }

    /// Marks the values of a load that have no initialised byte. `written` is for shared and global memory.
    #[cold]
    fn load_undefined(&mut self, op: &Op, access: &Access, run: &Run, written: u128) {
        for Part { place, reg } in Self::parts(run, access, &op.outputs) {
            let is_any_defined = |before: usize| match self.ledger(place) {
                ShadowPlace::Local(offset) => {
                    self.warp
                        .undefined
                        .defined_on_stack(offset.saturating_sub(before)..offset + place.size as usize)
                        >> place.lane
                        & 1
                        != 0
                }
                _ => written & bytes_from(place.address as usize - before, before + place.size as usize) != 0,
            };
            if !is_any_defined(0) {
                // Padding lies in the same word or vector as the field before it.
                let origin =
                    self.origin_at(place, is_any_defined((place.address % access.size().max(8)) as usize));
                self.set_origins(reg, 1 << place.lane, |_| Some(origin));
            }
        }
    }

    #[inline(never)]
    pub(super) fn checked_load(&mut self, op: &Op, lanes: u32) -> Outcome {
        let Kind::Load(access, _) = &op.kind else { return Ok(()) };
        let access_kind = match access.order {
            Order::Weak => AccessKind::Read,
            _ if access.is_data => AccessKind::Peek,
            _ => AccessKind::Poll,
        };
        let users =
            if access.is_used_if.is_present() { lanes & self.banks.mask(access.is_used_if) } else { lanes };
        let mut runs = self.runs(op, access, users);
        let mut held = LockedPage::default();
        while let Some(run) = self.next_run(access, &mut runs) {
            let (written, is_defined) = match self.ledger(run.place) {
                ShadowPlace::Local(offset) => {
                    let is_defined = |part: usize| {
                        let start = offset + part * access.ty.bytes() as usize;
                        run.lanes & !self.warp.undefined.defined_on_stack(start..start + 1) == 0
                    };
                    (0, run.step == 0 && (0..access.count.into()).all(is_defined))
                }
                ledger => {
                    if matches!(ledger, ShadowPlace::Shared(_)) {
                        self.note_effect(lanes);
                    }
                    let written =
                        self.visit(&mut held, &run, How::of(access, access_kind), access.ty.bytes())?;
                    (written, written == !0 || run.bytes() & !written == 0)
                }
            };
            if !is_defined {
                self.load_undefined(op, access, &run, written);
            }
        }
        drop(held);
        self.load_or_store(op, lanes)?;
        if access_kind != AccessKind::Read {
            self.read_flags(access, &runs.addresses, lanes, !matches!(access.order, Order::Relaxed(_)));
        }
        Ok(())
    }

    /// Passes on the undefined values of a store, which has been recorded as defining all its bytes.
    #[cold]
    fn store_undefined(
        &mut self,
        op: &Op,
        access: &Access,
        held: &mut LockedPage<'a>,
        run: &Run,
        written: u128,
    ) -> Outcome {
        for Part { place, reg } in Self::parts(run, access, &op.inputs[1..]) {
            // Setting a bit field writes its undefined neighbours back where they came from.
            let is_new = |origin: &Origin| origin.cause != Cause::Read(place.address) || !origin.is_masked;
            let Some(origin) = self.origins(reg).and_then(|row| row[place.lane]).filter(is_new) else {
                continue;
            };
            match self.ledger(place) {
                ShadowPlace::Global(_) | ShadowPlace::None if !origin.may_be_padding => {
                    self.report_undefined(place.lane, origin, "is written to global memory")?;
                }
                _ => self.undefine(held, place, origin, written),
            }
        }
        Ok(())
    }

    /// Notes that a place got an undefined value. In global memory, bytes that were `written` stay so.
    pub(super) fn undefine(
        &mut self,
        held: &mut LockedPage<'a>,
        place: Place,
        origin: Origin,
        written: u128,
    ) {
        let bytes = bytes_from(place.address as usize, place.size as usize);
        let size = place.size as usize;
        match (self.ledger(place), &mut self.cluster.checks) {
            (ShadowPlace::Shared(offset), Some(checks)) => {
                checks.lines[offset / LINE_BYTES].written &= !bytes;
                checks.stored.insert(offset..offset + size, origin);
            }
            (ShadowPlace::Local(offset), _) => {
                self.warp.undefined.store_on_stack(place.lane, offset..offset + size, origin)
            }
            (ShadowPlace::Global(shadow), _) => {
                held.page(shadow, place).line(place.address).written &= !bytes | written
            }
            _ => {}
        }
    }

    /// What a store puts in its line.
    fn image(&self, op: &Op, access: &Access, run: &Run) -> [u8; LINE_BYTES] {
        let mut image = [0; LINE_BYTES];
        for Part { place, reg } in Self::parts(run, access, &op.inputs[1..]) {
            let bytes = image.iter_mut().skip(place.address as usize % LINE_BYTES).take(place.size as usize);
            bytes.zip(self.banks.get(reg, place.lane).to_le_bytes()).for_each(|(to, byte)| *to = byte);
        }
        image
    }

    /// Lanes may write one place together, if they agree on the value.
    #[inline(never)]
    fn check_agreement(&mut self, op: &Op, access: &Access, run: &Run, visit: &AccessRecord) -> Outcome {
        let leader = run.place.lane;
        let values = &op.inputs[1..=access.count.into()];
        let is_known = |reg: Reg, lane: usize| {
            self.origins(reg).is_none_or(|row| row[lane].is_none() && row[leader].is_none())
        };
        let differs = |lane: usize| {
            values.iter().any(|&reg| {
                access.ty.extend(self.banks.get(reg, lane) ^ self.banks.get(reg, leader)) != 0
                    && is_known(reg, lane)
            })
        };
        match each(run.lanes).find(|&lane| differs(lane)) {
            Some(lane) => {
                self.report_race(visit, visit, (leader, lane), run.place.address, access.ty.bytes())
            }
            None => Ok(()),
        }
    }

    /// Lanes write while their page is locked, so that a rival's value can be compared with theirs.
    #[inline(never)]
    pub(super) fn checked_store(&mut self, op: &Op, lanes: u32) -> Outcome {
        let Kind::Store(access, _) = &op.kind else { return Ok(()) };
        let access_kind = if access.order == Order::Weak { AccessKind::Write } else { AccessKind::Post };
        let mut runs = self.runs(op, access, lanes);
        let mut held = LockedPage::default();
        let mut stored = 0;
        if access_kind == AccessKind::Post {
            self.set_flags(access, &runs.addresses, lanes, false);
        }
        let mut recorded = 0;
        while let Some(run) = self.next_run(access, &mut runs) {
            if held.is_other_than(run.place) {
                self.store(op, access, recorded & !std::mem::replace(&mut stored, recorded))?;
            }
            let written = match self.ledger(run.place) {
                ShadowPlace::Local(offset) => {
                    let size = access.size() as usize;
                    for lane in each(run.lanes).take(if run.step == 0 { 1 } else { LANES }) {
                        let start = offset + run.offset_of(lane) - run.offset_of(run.place.lane);
                        self.warp.undefined.define_on_stack(
                            if run.step == 0 { run.lanes } else { 1 << lane },
                            start..start + size,
                        );
                    }
                    0
                }
                _ => {
                    self.note_effect(lanes);
                    let (visit, written) = self.record(&mut held, &run, How::of(access, access_kind), !0);
                    if self.has_races() {
                        self.store(op, access, recorded & !std::mem::replace(&mut stored, recorded))?;
                        self.report_races(
                            &visit,
                            run.place,
                            access.ty.bytes(),
                            Some(&self.image(op, access, &run)),
                        )?;
                    }
                    if run.step == 0 && !run.lanes.is_power_of_two() && access_kind == AccessKind::Write {
                        self.check_agreement(op, access, &run, &visit)?;
                    }
                    written
                }
            };
            recorded |= run.lanes;
            if !self.warp.undefined.is_empty() {
                self.store_undefined(op, access, &mut held, &run, written)?;
            }
        }
        if stored == 0 { self.load_or_store(op, lanes) } else { self.store(op, access, lanes & !stored) }
    }

    #[inline(never)]
    pub(super) fn checked_atomic(
        &mut self,
        op: &Op,
        access: &Access,
        operation: AtomicOp,
        lanes: u32,
    ) -> Outcome {
        let access_kind = match operation {
            AtomicOp::CompareAndSwap => AccessKind::Swap,
            AtomicOp::Exchange => AccessKind::Post,
            // That is the old way to write an atomic load.
            AtomicOp::Add | AtomicOp::Or
                if each(lanes).all(|lane| self.banks.get(op.inputs[1], lane) == 0) =>
            {
                AccessKind::Poll
            }
            _ => AccessKind::Update,
        };
        let mut runs = self.runs(op, access, lanes);
        let mut held = LockedPage::default();
        self.note_effect(lanes);
        while let Some(run) = self.next_run(access, &mut runs) {
            let written = self.visit(&mut held, &run, How::of(access, access_kind), access.ty.bytes())?;
            // Cooperative groups initialise their barriers by clearing bits.
            if run.bytes() & !written != 0 && !matches!(operation, AtomicOp::Exchange | AtomicOp::And) {
                let mut places = each(run.lanes).map(|lane| run.place_of(lane));
                if let Some(place) = places
                    .find(|place| written & bytes_from(place.address as usize, place.size as usize) == 0)
                {
                    self.report_undefined(
                        place.lane,
                        self.origin_at(place, false),
                        "is updated by an atomic operation",
                    )?;
                }
            }
        }
        drop(held);
        self.set_flags(
            access,
            &runs.addresses,
            lanes,
            matches!(access_kind, AccessKind::Swap | AccessKind::Post),
        );
        self.atomic(op, access, operation, lanes)?;
        if op.outputs[0].is_present() || matches!(access.order, Order::Acquire(_) | Order::AcquireRelease(_))
        {
            self.read_flags(access, &runs.addresses, lanes, true);
        }
        Ok(())
    }
}
