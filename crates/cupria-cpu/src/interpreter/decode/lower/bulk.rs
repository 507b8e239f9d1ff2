//! Bulk copies.

use cupria_ptx::{BulkCopy, BulkSide, Order, Space, Type};

use super::Lowering;
use crate::interpreter::code::{Bulk, Kind, Lists};
use crate::interpreter::registers::{Class, Reg};

impl Lowering<'_, '_> {
    pub(super) fn copy_bulk(&mut self, copy: &BulkCopy) {
        let mut lists = Lists { outputs: Vec::new(), inputs: Vec::new() };
        let [(to, to_base), (from, from_base)] = [&copy.to, &copy.from].map(|side| match *side {
            BulkSide::Bytes(space, address) => {
                let (access, base) = self.access(space, Order::Weak, Type::B8, 1, address);
                (Some(access), base)
            }
            BulkSide::Tensor { map, ref coordinates } => {
                lists.inputs.extend(coordinates.iter().map(|&coordinate| self.narrow(Some(coordinate))));
                (None, self.operand(map, Class::Wide))
            }
        });
        let (barrier, barrier_base) = copy
            .barrier
            .map(|address| self.access(Space::Shared, Order::Weak, Type::B64, 1, address))
            .unzip();
        let inputs = [
            to_base,
            from_base,
            self.narrow(copy.size),
            barrier_base.unwrap_or(Reg::ABSENT),
            self.narrow(copy.multicast),
        ];
        self.emit_with_lists(
            Kind::CopyBulk(Box::new(Bulk { to, from, reduction: copy.reduction, barrier })),
            &inputs,
            lists,
        );
    }
}
