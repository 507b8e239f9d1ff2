//! What atomic and volatile accesses pass from thread to thread.

use cupria_ptx::{Order, Scope};

use super::Executor;
use super::checked_access::ShadowPlace;
use super::memory::Place;
use crate::checks::Shadow;
use crate::interpreter::address::{SHARED_WINDOW, WINDOW_MASK};
use crate::interpreter::code::Access;
use crate::interpreter::registers::{Row, first, lanes_where};

impl<'a> Executor<'a> {
    /// Gives `each_flag` the places that lanes use as flags, with the lanes of each. They are shared or global.
    fn for_flags(
        &mut self,
        access: &Access,
        addresses: &Row<u64>,
        mut left: u32,
        mut each_flag: impl FnMut(&mut Self, Place, u32),
    ) {
        while left != 0 {
            let address = addresses[first(left)];
            let lanes = left & lanes_where(|lane| addresses[lane] == address);
            let span = *self.span(access, address);
            if span.holds(address, 1) && span.lane_stride == 0 {
                each_flag(self, Place::new(&span, address, 1, 0), lanes);
            }
            left &= !lanes;
        }
    }

    /// The shadow of the memory that the first lane's flag is in.
    fn shadow_of_flag(&mut self, access: &Access, addresses: &Row<u64>, lanes: u32) -> Option<&'a Shadow> {
        let address = addresses[first(lanes)];
        let span = *self.span(access, address);
        match span.holds(address, 1).then(|| self.ledger(Place::new(&span, address, 1, 0)))? {
            ShadowPlace::Global(shadow) => Some(shadow),
            _ => None,
        }
    }

    /// Must precede an atomic or volatile write. Locks in shared memory are commonly written with no fence.
    pub(super) fn set_flags(&mut self, access: &Access, addresses: &Row<u64>, lanes: u32, may_be_lock: bool) {
        let (Some(launch), agent) = (&self.grid.checks, self.agent(lanes)) else { return };
        let scope = access.order.scope().unwrap_or(Scope::Device);
        let is_lock = may_be_lock && addresses[first(lanes)] & WINDOW_MASK == SHARED_WINDOW;
        let fence = match access.order {
            Order::Release(_) | Order::AcquireRelease(_) => Some(scope),
            _ => is_lock.then_some(Scope::Block),
        };
        let message = self.cluster.order().and_then(|order| order.message(agent, fence));
        if let Some(shadow) = self.shadow_of_flag(access, addresses, lanes).filter(|_| scope == Scope::Device)
        {
            shadow.signal(&launch.task, message.as_ref().is_some_and(|message| message.reaches_far()));
        }
        let Some(message) = message else { return };
        self.for_flags(access, addresses, lanes, |this, place, lanes| {
            let flags = Some(&launch.flags).filter(|_| scope == Scope::Device && !place.is_shared());
            this.synchronise(lanes, |order, _| order.post(place.host as u64, &message, flags));
        });
    }

    /// Must follow an atomic or volatile read.
    pub(super) fn read_flags(&mut self, access: &Access, addresses: &Row<u64>, lanes: u32, acquires: bool) {
        let (Some(launch), is_far) = (&self.grid.checks, access.order.scope() == Some(Scope::Device)) else {
            return;
        };
        if let Some(shadow) =
            self.shadow_of_flag(access, addresses, lanes).filter(|_| is_far && !access.is_data)
        {
            shadow.observe(&launch.task);
        }
        if self.cluster.order().is_some_and(|order| order.may_have_messages(&launch.flags)) {
            self.for_flags(access, addresses, lanes, |this, place, lanes| {
                let flags = Some(&launch.flags).filter(|_| is_far && !place.is_shared());
                this.synchronise(lanes, |order, agent| {
                    order.collect(agent, place.host as u64, flags, acquires)
                });
            });
        }
    }
}
