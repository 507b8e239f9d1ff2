//! The functions that the driver supplies to kernels.

use std::io::Write;

use super::Executor;
use super::memory::Intent;
use crate::interpreter::code::{Access, Call, Slot, SystemCall};
use crate::interpreter::fault::{FaultKind, Outcome};
use crate::interpreter::printf;
use crate::interpreter::registers::{each, first};

/// One lane's view of memory.
struct LaneMemory<'e, 'a>(&'e mut Executor<'a>, usize);

impl printf::Memory for LaneMemory<'_, '_> {
    fn read(&mut self, address: u64, size: u64) -> Outcome<u64> {
        Ok(self.0.locate(&Access::GENERIC, address, size, self.1, Intent::Read)?.read())
    }
}

impl Executor<'_> {
    pub(super) fn system_call(&mut self, system_call: SystemCall, call: &Call) -> Outcome {
        let heap = &self.grid.launch.instance.heap;
        for lane in each(self.path.lanes) {
            let [a, b] = [0, 1].map(|index| self.argument(call, index, lane));
            let result = match system_call {
                SystemCall::Printf => self.print(a, b, lane)?,
                SystemCall::AssertFail => return self.fail_assertion(call),
                SystemCall::Malloc => heap.allocate(a),
                SystemCall::SetConditional if self.grid.launch.memory.set_condition(a, b as u32) => 0,
                SystemCall::SetConditional => {
                    let what = format!(
                        "`cudaGraphSetConditional` was given {a:#x}, which is no condition of a graph that this launch is in"
                    );
                    return Err(self.fault(FaultKind::IllegalAddress, lane, what));
                }
                SystemCall::Free if a == 0 || heap.free(a) => 0,
                SystemCall::Free => {
                    let what = format!(
                        "`free` was given {a:#x}, which is not a live block from this module's `malloc`"
                    );
                    return Err(self.fault(FaultKind::IllegalAddress, lane, what));
                }
            };
            if let Some(&slot) = call.results.first() {
                self.slot(slot, lane).iter_mut().zip(result.to_le_bytes()).for_each(|(to, byte)| *to = byte);
                if self.is_checked() {
                    let start = (self.path.frame.start + slot.offset) as usize;
                    self.warp.undefined.define_on_stack(1 << lane, start..start + slot.size as usize);
                }
            }
        }
        Ok(())
    }

    fn slot(&mut self, slot: Slot, lane: usize) -> &mut [u8] {
        let start = lane * self.warp.stack_size + (self.path.frame.start + slot.offset) as usize;
        self.warp.stacks.bytes(start..start + slot.size as usize)
    }

    fn argument(&mut self, call: &Call, index: usize, lane: usize) -> u64 {
        let bytes = call.arguments.get(index).map_or(&mut [][..], |&slot| self.slot(slot, lane));
        bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    fn print(&mut self, format: u64, arguments: u64, lane: usize) -> Outcome<u64> {
        if format == 0 {
            return Ok(-1i64 as u64);
        }
        let (text, count) = printf::format(&mut LaneMemory(self, lane), format, arguments)?;
        crate::output::print(&text);
        Ok(count as u64)
    }

    /// Reports each failing lane on stderr, in the form that a GPU's driver does.
    fn fail_assertion(&mut self, call: &Call) -> Outcome {
        let mut what = None;
        for lane in each(self.path.lanes) {
            let [condition, file, line, function] =
                [0, 1, 2, 3].map(|index| self.argument(call, index, lane));
            let [condition, file, function] = [condition, file, function].map(|address| {
                let bytes = printf::read_string(&mut LaneMemory(self, lane), address, usize::MAX);
                bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            });
            let condition = condition?;
            let file = file?;
            let function = function?;
            let [block, thread] = [self.block.index, self.grid.thread_index(self.thread(lane))]
                .map(|[x, y, z]| format!("[{x},{y},{z}]"));
            let place = format!("{file}:{line}: {function}: block: {block}, thread: {thread}");
            let _ = writeln!(std::io::stderr(), "{place} Assertion `{condition}` failed.");
            what.get_or_insert_with(|| format!("the assertion `{condition}` failed at {file}:{line}"));
        }
        Err(self.fault(FaultKind::Assert, first(self.path.lanes), what.unwrap_or_default()))
    }
}
