//! Graphs: work that is described once, and launched many times for the cost of about one call.
//!
//! A [`GraphDefinition`] is built node by node, or captured from a stream by a [`GraphBuilder`], and is then
//! instantiated as a [`Graph`]. Each keeps alive the buffers, kernels, events and callbacks that it uses,
//! until its last launch has finished. Graphs need a driver of CUDA 12.3 or later.
//!
//! ```
//! use cupria::graph::InstantiateOptions;
//! use cupria::prelude::*;
//!
//! let stream = Device::new(0)?.create_stream()?;
//! let (ones, mut copy) = (stream.upload(&[1, 1])?, stream.alloc_zeros::<i32>(2)?);
//! let graph = stream.capture(|builder| builder.stream().copy(&ones, &mut copy))?;
//! let graph = graph.instantiate(&InstantiateOptions::default())?;
//! drop(ones);
//! // SAFETY: nothing else uses `copy` meanwhile.
//! unsafe { graph.launch(&stream) }?;
//! assert_eq!(stream.download(&copy)?, [1, 1]);
//! # Ok::<(), cupria::Error>(())
//! ```

mod action;
mod builder;
mod definition;
mod executable;
mod hierarchy;
mod inspect;
mod memory;
mod node;

pub use self::action::{Action, Allocation, Branching, Callback, Condition, Fill, HostFunction};
pub use self::builder::{CaptureMode, GraphBuilder};
pub use self::definition::GraphDefinition;
pub(crate) use self::definition::list;
pub use self::executable::{Graph, InstantiateOptions};
pub use self::memory::GraphMemory;
pub use self::node::Node;
pub use crate::launch::KernelCall;
