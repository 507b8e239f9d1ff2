//! Calls, returns and the stack.

use super::{Executor, Pause};
use crate::interpreter::address::{frame_address, function_at};
use crate::interpreter::code::{Call, Kind, Op, Role, Slot};
use crate::interpreter::fault::{FaultKind, Outcome, Site};
use crate::interpreter::registers::{LANES, each, first, lanes_where};
use crate::interpreter::warp::{Frame, State};
use crate::interpreter::{MAX_CALL_DEPTH, MAX_STACK_BYTES, MAX_THREAD_STATE_BYTES};

/// The widest access, so the most alignment that the host's memory needs.
const FRAME_ALIGNMENT: u32 = 16;

impl<'a> Executor<'a> {
    /// Makes the warp's registers and stacks large enough for `frame`.
    #[inline(always)]
    pub(super) fn make_room(&mut self, frame: Frame) -> Outcome {
        let bytes = self.routine(&frame).register_bytes;
        let ends = [0, 1, 2].map(|class| frame.windows[class] as usize + bytes[class]);
        let top = frame.start as usize + frame.size as usize;
        let fits = |class: usize| ends[class] <= self.warp.registers[class].len();
        if fits(0) && fits(1) && fits(2) && top <= self.warp.stack_size.min(MAX_STACK_BYTES as usize) {
            return Ok(());
        }
        self.grow(ends, top)
    }

    #[cold]
    fn grow(&mut self, register_ends: [usize; 3], top: usize) -> Outcome {
        let lane = first(self.path.lanes);
        if top > MAX_STACK_BYTES as usize {
            let what =
                format!("stack overflow: a thread may have {} KiB of local memory", MAX_STACK_BYTES >> 10);
            return Err(self.fault(FaultKind::StackOverflow, lane, what));
        }
        let before = self.warp.footprint();
        self.warp.registers.iter_mut().zip(register_ends).for_each(|(rows, end)| rows.grow(end));
        self.warp.grow_stacks(top);
        if !self.grid.charge(self.warp.footprint() - before) {
            let limit = MAX_THREAD_STATE_BYTES >> 20;
            let what =
                format!("the resident threads need more than {limit} MiB of registers and local memory");
            return Err(self.fault(FaultKind::OutOfResources, lane, what));
        }
        Ok(())
    }

    pub(super) fn call(&mut self, op: &Op, call: &'a Call, lanes: u32) -> Outcome<Pause> {
        self.narrow_to(lanes);
        let function = match call.direct {
            Some(function) => function,
            None => self.follow_pointer(op)?,
        };
        let caller = self.path.frame;
        let lane = first(self.path.lanes);
        let callee = &self.grid.program.routines[function as usize];
        let shape_matches =
            call.arguments.len() == callee.params.len() && call.results.len() <= callee.results.len();
        let refusal = match callee.role {
            Role::System(system_call) => {
                self.system_call(system_call, call)?;
                self.path.frame.site.pc += 1;
                return Ok(Pause::Park(State::Ready));
            }
            Role::Device if shape_matches => None,
            Role::Device => Some("which takes other arguments"),
            Role::Kernel => Some("which is a kernel"),
            Role::Undefined => Some("which is not defined"),
        };
        if let Some(reason) = refusal {
            return Err(self.fault(
                FaultKind::InvalidPc,
                lane,
                format!("a call to `{}`, {reason}", callee.name),
            ));
        }
        if self.path.callers.len() == MAX_CALL_DEPTH {
            let what = format!("stack overflow: calls may be nested {MAX_CALL_DEPTH} deep");
            return Err(self.fault(FaultKind::StackOverflow, lane, what));
        }
        let used = self.routine(&caller).register_bytes;
        let frame = Frame {
            site: Site { function, pc: 0 },
            windows: [0, 1, 2].map(|class| caller.windows[class] + used[class] as u32),
            start: (caller.start + caller.size).next_multiple_of(FRAME_ALIGNMENT),
            size: callee.frame_size,
        };
        self.make_room(frame)?;
        if self.is_checked() {
            self.warp.undefined.forget_stack_from(self.path.lanes, frame.start as usize);
        }
        self.copy_slots((&caller, &call.arguments), (&frame, &callee.params));
        self.path.callers.push(std::mem::replace(&mut self.path.frame, frame));
        // Recursion can run for ever with no loop.
        Ok(self.end_iteration().unwrap_or(Pause::Park(State::Ready)))
    }

    /// The function that the first lane calls. Lanes that call another are left to do so later.
    fn follow_pointer(&mut self, op: &Op) -> Outcome<u32> {
        let pointers = self.banks.row(op.inputs[0]);
        let lane = first(self.path.lanes);
        let others = self.path.lanes & lanes_where(|other| pointers[other] != pointers[lane]);
        if others != 0 {
            self.send_to(others, self.path.frame.site.pc);
        }
        let exists = |&function: &u32| (function as usize) < self.grid.program.routines.len();
        function_at(pointers[lane]).filter(exists).ok_or_else(|| {
            let what =
                format!("a call through {:#x}, which is not a function of this module", pointers[lane]);
            self.fault(FaultKind::InvalidPc, lane, what)
        })
    }

    pub(super) fn return_from_call(&mut self, lanes: u32) -> Pause {
        self.narrow_to(lanes);
        if let Some(caller) = self.path.callers.pop() {
            let callee = std::mem::replace(&mut self.path.frame, caller);
            if let Kind::Call(call) = &self.op_at(&caller).kind {
                self.copy_slots((&callee, &self.routine(&callee).results), (&caller, &call.results));
            }
            self.path.frame.site.pc += 1;
        }
        Pause::Park(State::Ready)
    }

    fn copy_slots(&mut self, (from, sources): (&Frame, &[Slot]), (to, targets): (&Frame, &[Slot])) {
        let stride = self.warp.stack_size;
        for (source, target) in sources.iter().zip(targets) {
            let (start, destination) =
                ((from.start + source.offset) as usize, (to.start + target.offset) as usize);
            let size = source.size.min(target.size) as usize;
            let stacks = self.warp.stacks.bytes(0..stride * LANES);
            for stack in each(self.path.lanes).map(|lane| lane * stride) {
                stacks.copy_within(stack + start..stack + start + size, stack + destination);
            }
            if self.is_checked() {
                self.warp.undefined.copy_on_stack(self.path.lanes, start..start + size, destination);
            }
        }
    }

    /// Lanes of one path share a frame's size, so each gets as much as any asks for.
    pub(super) fn allocate_on_stack(&mut self, op: &Op, align: u32, lanes: u32) -> Outcome {
        let size = each(lanes).map(|lane| self.banks.get(op.inputs[0], lane)).max().unwrap_or(0);
        let offset = self.path.frame.size.next_multiple_of(align.clamp(1, MAX_STACK_BYTES));
        self.path.frame.size = offset + size.min(u64::from(MAX_STACK_BYTES) + 1) as u32;
        self.make_room(self.path.frame)?;
        let address = frame_address(self.path.callers.len()) + offset;
        self.banks.set_each(op.outputs[0], lanes, |_| address.into());
        Ok(())
    }

    pub(super) fn restore_stack(&mut self, op: &Op, lanes: u32) {
        if lanes == self.path.lanes {
            let top = each(lanes).map(|lane| self.banks.get(op.inputs[0], lane) as u32).max().unwrap_or(0);
            let size = top.saturating_sub(frame_address(self.path.callers.len()));
            self.path.frame.size =
                size.clamp(self.routine(&self.path.frame).frame_size, self.path.frame.size);
        }
    }
}
