//! Gives one warp a turn. For that long an `Executor` borrows the warp, its block and its cluster alone.
//!
//! 1. A warp's lanes are split into paths, each with one program counter. The lowest that is ready runs first.
//! 2. `run_path` runs each op for the path's lanes that pass its guard. It handles computations, loads, stores and
//!    jumps itself, and leaves the rarer ops to `step`.
//! 3. A path stops when it meets another, splits, calls, returns or waits. Its `Pause` says why, and `run` parks it and
//!    picks the next.
//! 4. The `Turn` ends when the warp has exited, is blocked at barriers, is spinning, or has run for long enough. A
//!    fault ends it with an error.
//!
//! `run_path` is compiled twice, so that it pays for the checks only if they are on. An asynchronous instruction does
//! all its work when it is issued, and only the checks treat it as pending.

mod bulk;
mod calls;
mod checked_access;
mod chunk;
mod cluster;
mod collective;
mod detour;
mod divergence;
mod findings;
mod flags;
mod matrix;
mod mbarrier;
mod memory;
mod runs;
mod sync;
mod system;
mod texture;
mod undefined;
mod warp_access;

use std::sync::LazyLock;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant, SystemTime};

use cupria_ptx::Computation;

pub(super) use memory::Regions;
pub(super) use warp_access::{WarpAccess, choose_warp_access};

use super::address::frame_address;
use super::block::Block;
use super::checks::{Agent, Order};
use super::cluster::Cluster;
use super::code::{Kind, Op, Routine};
use super::fault::{Fault, FaultKind, Outcome, Site, trace};
use super::grid::Grid;
use super::registers::{Bank, Banks, LANES, each, first};
use super::warp::{Frame, Path, SpinWatch, State, Verdict, Warp};
use crate::arithmetic::evaluate;

/// The longest that `nanosleep` lasts, as on a GPU.
const MAX_SLEEP_NANOSECONDS: u64 = 1_000_000;

/// How a warp's turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Exited,
    /// All its lanes wait at barriers.
    Blocked,
    Busy,
    /// It waits for memory to change, or for time to pass.
    Spinning,
}

/// Why a path stopped running.
enum Pause {
    Park(State),
    /// The whole warp has arrived at a barrier.
    Arrived,
    Exited,
    EndTurn(Turn),
}

pub(super) struct Executor<'a> {
    grid: &'a Grid<'a>,
    cluster: &'a mut Cluster,
    block: &'a mut Block,
    warp: &'a mut Warp,
    regions: &'a mut Regions,
    /// The path that is running, and its rows.
    path: Path,
    banks: Banks,
}

impl<'a> Executor<'a> {
    #[inline(always)]
    pub fn new(
        grid: &'a Grid<'a>,
        cluster: &'a mut Cluster,
        block: &'a mut Block,
        warp: &'a mut Warp,
        regions: &'a mut Regions,
    ) -> Self {
        // SAFETY: no row is named through these: `run_path` replaces them first.
        let banks = unsafe { Banks::new([std::ptr::null_mut(); 8]) };
        Self { grid, cluster, block, warp, regions, path: Path::default(), banks }
    }

    /// Takes a warp's first turn.
    #[inline(always)]
    pub fn start(&mut self) -> Outcome<Turn> {
        let lanes = self.grid.lanes_of(self.warp.index);
        (self.warp.live, self.warp.spin) = (lanes, SpinWatch::default());
        (self.warp.awaiting_cluster, self.warp.cluster_arrivals) = (0, (0, 0));
        self.path.lanes = lanes;
        self.path.frame.site.function = self.grid.entry.function;
        self.path.frame.size = self.grid.kernel.frame_size;
        self.make_room(self.path.frame)?;
        if self.is_checked() {
            self.warp.undefined.start_warp();
            self.warp.last_effect = (0, 0);
        }
        self.run()
    }

    pub fn resume(&mut self) -> Outcome<Turn> {
        if self.warp.asleep_until.is_some_and(|time| Instant::now() < time) {
            return Ok(Turn::Spinning);
        }
        self.warp.asleep_until = None;
        if self.block.released >> self.warp.index & 1 != 0 && self.leave_barrier()? {
            return self.run();
        }
        self.switch().map_or_else(|| self.run(), Ok)
    }

    fn run(&mut self) -> Outcome<Turn> {
        loop {
            let pause = match self.is_checked() {
                false => self.run_path::<false>()?,
                true => self.run_path::<true>()?,
            };
            match pause {
                Pause::Exited if self.warp.live == 0 => {
                    self.block.exit(self.warp.index, self.cluster.order());
                    if self.block.live == 0 {
                        self.leave_cluster()?;
                    }
                    return Ok(Turn::Exited);
                }
                Pause::Exited => self.settle()?,
                Pause::Arrived => {
                    self.warp.paths.push(Path { state: State::AtBarrier, ..std::mem::take(&mut self.path) });
                    return Ok(Turn::Blocked);
                }
                Pause::Park(state) => {
                    self.park(state);
                    if matches!(state, State::AtBarrier | State::AtCollective) {
                        self.settle()?;
                    }
                }
                Pause::EndTurn(turn) => {
                    self.park(State::Ready);
                    return Ok(turn);
                }
            }
            if let Some(turn) = self.switch() {
                return Ok(turn);
            }
        }
    }

    #[inline(always)]
    fn is_checked(&self) -> bool {
        self.cluster.checks.is_some()
    }

    fn agent(&self, lanes: u32) -> Agent {
        Agent { rank: self.block.rank, warp: self.warp.index, lanes, is_whole: self.warp.live & !lanes == 0 }
    }

    fn park(&mut self, state: State) {
        self.warp.park(Path { state, ..std::mem::take(&mut self.path) });
    }

    /// Picks the path to run, or says why the turn is over.
    fn switch(&mut self) -> Option<Turn> {
        if let Some(path) = self.warp.take_next() {
            self.path = path;
            return None;
        }
        let mut turn = Turn::Blocked;
        for path in self.warp.paths.iter_mut().filter(|path| path.state == State::Yielded) {
            (path.state, turn) = (State::Ready, Turn::Spinning);
        }
        Some(turn)
    }

    fn routine(&self, frame: &Frame) -> &'a Routine {
        &self.grid.program.routines[frame.site.function as usize]
    }

    fn op_at(&self, frame: &Frame) -> &'a Op {
        &self.routine(frame).ops[frame.site.pc as usize]
    }

    /// The rows of a frame. They last until the warp's next call.
    #[inline(always)]
    fn banks_of(&mut self, frame: Frame) -> Banks {
        let mut starts = self.grid.bank_starts();
        for (class, rows) in self.warp.registers.iter_mut().enumerate() {
            starts[class] = rows.as_mut_ptr().wrapping_add(frame.windows[class] as usize);
        }
        starts[Bank::Block as usize] = self.block.bank.as_ptr();
        starts[Bank::Warp as usize] = self.grid.warp_bank(self.warp.index);
        // SAFETY: `make_room` sized the warp's registers for the frame, and its ops write nothing else. The
        // other banks hold every row of this kernel and of the device functions; other kernels cannot be called.
        unsafe { Banks::new(starts) }
    }

    /// Runs the current path until it meets another, splits, calls, returns or waits.
    #[inline(always)]
    fn run_path<const CHECKED: bool>(&mut self) -> Outcome<Pause> {
        self.banks = self.banks_of(self.path.frame);
        let ops = &self.routine(&self.path.frame).ops[..];
        let ops = self.warp.meeting_point(&self.path).and_then(|end| ops.get(..end as usize)).unwrap_or(ops);
        let (active, mut pc) = (self.path.lanes, self.path.frame.site.pc);
        while let Some(op) = ops.get(pc as usize) {
            self.path.frame.site.pc = pc;
            pc += 1;
            let mut lanes = active;
            if op.guard.is_present() {
                if CHECKED && !self.warp.undefined.is_empty() {
                    self.track_guard(op)?;
                }
                lanes &= self.banks.mask(op.guard) ^ op.negation;
                if lanes == 0 {
                    continue;
                }
            }
            if CHECKED && !self.warp.undefined.is_empty() {
                self.track(op, lanes)?;
            }
            match &op.kind {
                // SAFETY: the decoder chose the function for the classes of the op's rows.
                Kind::Compute(_, run) => unsafe { run(&self.banks, op, lanes) },
                Kind::Load(..) if CHECKED => self.checked_load(op, lanes)?,
                Kind::Store(..) if CHECKED => self.checked_store(op, lanes)?,
                Kind::Load(..) | Kind::Store(..) => self.load_or_store(op, lanes)?,
                &Kind::Jump(target) => {
                    let pause = if target < pc { self.end_iteration() } else { None };
                    if pause.is_some() || lanes != active {
                        self.narrow_to(lanes);
                        self.path.frame.site.pc = target;
                        return Ok(pause.unwrap_or(Pause::Park(State::Ready)));
                    }
                    pc = target;
                }
                Kind::Exit => {
                    self.narrow_to(lanes);
                    self.warp.live &= !lanes;
                    self.cluster
                        .arrive((lanes & !self.lanes_at_cluster_barrier()).count_ones(), lanes.count_ones());
                    if CHECKED {
                        self.note_departure(lanes);
                    }
                    return Ok(Pause::Exited);
                }
                _ => {
                    if let Some(pause) = self.step(op, lanes)? {
                        return Ok(pause);
                    }
                }
            }
        }
        self.path.frame.site.pc = pc;
        Ok(Pause::Park(State::Ready))
    }

    /// Runs one of the less frequent ops.
    #[inline(never)]
    fn step(&mut self, op: &'a Op, lanes: u32) -> Outcome<Option<Pause>> {
        let (banks, output) = (self.banks, op.outputs[0]);
        let frame_start = u64::from(frame_address(self.path.callers.len()));
        match &op.kind {
            Kind::Atomic(access, operation) if self.is_checked() => {
                self.checked_atomic(op, access, *operation, lanes)?
            }
            Kind::Atomic(access, operation) => self.atomic(op, access, *operation, lanes)?,
            Kind::Carry(computation) => self.compute_with_carry(op, *computation, lanes),
            Kind::Copy(copy) => self.copy(op, copy, lanes)?,
            Kind::CopyBulk(bulk) => each(lanes).try_for_each(|lane| self.copy_bulk(op, bulk, lane))?,
            &Kind::CommitGroup(engine) => self.synchronise(lanes, |order, agent| order.commit(agent, engine)),
            &Kind::WaitForGroups(engine, pending) => {
                self.synchronise(lanes, |order, agent| order.wait_for_groups(agent, engine, pending))
            }
            Kind::Mbarrier(access, action) => self.mbarrier(op, access, *action, lanes)?,
            Kind::LoadMatrix(matrix) => self.load_matrix(op, matrix, lanes)?,
            Kind::StoreMatrix(matrix) => self.store_matrix(op, matrix, lanes)?,
            Kind::Transpose => self.transpose(op, lanes)?,
            Kind::Multiply(product) => self.multiply(op, product, lanes)?,
            &Kind::Sample { axes, is_indexed } => self.sample(op, axes.into(), is_indexed, lanes)?,
            Kind::SurfaceAddress(access) => self.locate_in_surface(op, *access, lanes)?,
            Kind::FrameAddress(offset) => {
                banks.set_each(output, lanes, |_| frame_start.wrapping_add_signed(*offset))
            }
            &Kind::IsSpace { space, is_cluster } => banks.set_each(output, lanes, |lane| {
                self.is_in(space, is_cluster, banks.get(op.inputs[0], lane)).into()
            }),
            Kind::MapToRank => self.map_to_rank(op, lanes),
            Kind::RankOf => {
                banks.set_each(output, lanes, |lane| self.rank_of(banks.get(op.inputs[0], lane)) as u64)
            }
            Kind::Time { is_global, shift } => {
                let time = nanoseconds(*is_global) >> shift;
                banks.set_each(output, lanes, |_| time);
                self.warp.spin.poll(0, 0);
            }
            &Kind::Fence(scope) => {
                fence(Ordering::SeqCst);
                self.warp.spin.poll(0, 0);
                self.synchronise(lanes, |order, agent| order.fence(agent, scope));
            }
            Kind::Collective(collective) => return self.collective(op, *collective, lanes),
            Kind::Barrier(arrival) => return self.barrier(op, *arrival, lanes).map(Some),
            Kind::ClusterArrive => self.arrive_at_cluster_barrier(lanes),
            Kind::ClusterWait => return self.wait_at_cluster_barrier(lanes),
            Kind::ActiveMask => banks.set_each(output, lanes, |_| lanes.into()),
            Kind::JumpTable(targets) => return self.jump_by_table(op, targets, lanes).map(Some),
            Kind::Call(call) => return self.call(op, call, lanes).map(Some),
            Kind::Return => return Ok(Some(self.return_from_call(lanes))),
            Kind::Sleep => {
                let longest = each(lanes).map(|lane| banks.get(op.inputs[0], lane)).max().unwrap_or(0);
                let time = Duration::from_nanos(longest.min(MAX_SLEEP_NANOSECONDS));
                self.warp.asleep_until = Some(Instant::now() + time);
                self.warp.spin.poll(0, 0);
                self.path.frame.site.pc += 1;
                return Ok(Some(Pause::EndTurn(Turn::Spinning)));
            }
            Kind::Alloca { align } => self.allocate_on_stack(op, *align, lanes)?,
            Kind::StackSave => {
                banks.set_each(output, lanes, |_| frame_start + u64::from(self.path.frame.size))
            }
            Kind::StackRestore => self.restore_stack(op, lanes),
            Kind::Trap => {
                let what = "a trap instruction ran (from __trap(), or from grid.sync() in a launch that is not cooperative)";
                return Err(self.fault(FaultKind::Trap, first(lanes), what));
            }
            Kind::Unsupported(name) => {
                let what = format!("the CPU device does not support `{name}`");
                return Err(self.fault(FaultKind::IllegalInstruction, first(lanes), what));
            }
            Kind::Compute(..) | Kind::Load(..) | Kind::Store(..) | Kind::Jump(_) | Kind::Exit => {}
        }
        Ok(None)
    }

    /// Tells the checks, if there are any, of a synchronisation by these lanes.
    #[inline(always)]
    fn synchronise(&mut self, lanes: u32, tell: impl FnOnce(&mut Order, Agent)) {
        let agent = self.agent(lanes);
        if let Some(order) = self.cluster.order() {
            tell(order, agent);
        }
    }

    /// Keeps `lanes` in the running path, and sends the others on to the next op.
    #[inline(always)]
    fn narrow_to(&mut self, lanes: u32) {
        if lanes != self.path.lanes {
            self.send_to(self.path.lanes & !lanes, self.path.frame.site.pc + 1);
        }
    }

    fn send_to(&mut self, lanes: u32, pc: u32) {
        let mut path = self.path.split_off(lanes);
        path.frame.site.pc = pc;
        self.warp.park(path);
    }

    #[inline(always)]
    fn end_iteration(&mut self) -> Option<Pause> {
        match self.warp.spin.end_iteration() {
            Verdict::Continue => None,
            Verdict::EndTurn => Some(Pause::EndTurn(Turn::Busy)),
            Verdict::Yield => Some(Pause::Park(State::Yielded)),
        }
    }

    fn jump_by_table(&mut self, op: &Op, targets: &[u32], lanes: u32) -> Outcome<Pause> {
        self.narrow_to(lanes);
        for lane in each(lanes) {
            let index = self.banks.get(op.inputs[0], lane) as u32;
            let Some(&target) = targets.get(index as usize) else {
                let what = format!("a jump to entry {index} of a table of {}", targets.len());
                return Err(self.fault(FaultKind::InvalidPc, lane, what));
            };
            if self.path.lanes == 1 << lane {
                self.path.frame.site.pc = target;
            } else {
                self.send_to(1 << lane, target);
            }
        }
        Ok(self.end_iteration().unwrap_or(Pause::Park(State::Ready)))
    }

    fn compute_with_carry(&mut self, op: &Op, computation: Computation, lanes: u32) {
        for lane in each(lanes) {
            let mut carry = self.warp.carry >> lane & 1 != 0;
            let [result, _] =
                evaluate(computation, op.inputs.map(|reg| self.banks.get(reg, lane)), &mut carry);
            self.banks.set(op.outputs[0], lane, result);
            self.warp.carry = self.warp.carry & !(1 << lane) | u32::from(carry) << lane;
        }
    }

    /// A lane's number in its block.
    fn thread(&self, lane: usize) -> usize {
        self.warp.index * LANES + lane
    }

    fn source_of(&self, stack: impl Iterator<Item = Site>) -> String {
        trace(&self.grid.program.routines, &self.grid.program.files, stack)
    }

    fn name_thread(&self, thread: usize) -> String {
        let [x, y, z] = self.grid.thread_index(thread);
        format!("thread ({x}, {y}, {z})")
    }

    /// A fault of one lane at the running op.
    #[cold]
    fn fault(&self, kind: FaultKind, lane: usize, what: impl std::fmt::Display) -> Box<Fault> {
        let (kernel, [x, y, z]) = (&self.grid.kernel.name, self.block.index);
        let thread = self.name_thread(self.thread(lane));
        let source = self.source_of(self.path.sites().rev());
        Fault::new(
            kind,
            format!(
                "{what}; in kernel `{}`, block ({x}, {y}, {z}), {thread}, at {source}",
                cupria_ptx::symbol::brief(&cupria_ptx::symbol::plain_name(kernel))
            ),
        )
    }
}

/// Both timers tick in nanoseconds and never go back. The global one counts from 1970.
fn nanoseconds(is_global: bool) -> u64 {
    static START: LazyLock<(Instant, Duration)> =
        LazyLock::new(|| (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()));
    let (start, since_1970) = *START;
    (start.elapsed() + if is_global { since_1970 } else { Duration::ZERO }).as_nanos() as u64
}
