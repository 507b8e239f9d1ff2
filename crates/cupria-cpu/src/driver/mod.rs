//! The driver: its state in the modules here, and its C entry points in [`api`].
//!
//! A thread takes locks in this order, within a step too, and holds at most one of a kind.
//!
//! 1. Those that make whole calls take turns: the counts of primary contexts and then their flags, imports of
//!    pools, waits of a context, a link, a physical allocation's references, and an executable graph's latest launch.
//! 2. Graphs: an executable's plan, the captures, the definitions, and the user objects.
//! 3. Order: an event, a context's list of queues, its gate, and a queue. Instant work runs under the last three.
//! 4. A page of a shadow.
//! 5. Addresses: the reservations, and the address space.
//! 6. Accounts: those of an allocation or of a graph's block, and a pool's.
//! 7. All the rest, such as the handles, the budget and a context's fault. Nothing is locked under these.

pub mod api;
pub mod call;
pub mod code;
pub mod device;
mod graph;
pub mod handles;
pub mod memory;
pub mod system;
pub mod testing;
mod ticket;
pub mod work;
