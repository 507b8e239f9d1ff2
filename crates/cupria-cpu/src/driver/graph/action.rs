//! What a node does.

use std::sync::Arc;

use cupria_sys::driver::{CUgraphConditionalNodeType, CUgraphNodeType as Type};

use super::memory::Block;
use crate::driver::call::Result;
use crate::driver::work::event::Event;
use crate::driver::work::host_call::HostCall;
use crate::driver::work::kernel_call::KernelCall;
use crate::driver::work::transfer::{Fill, Transfer};

/// Graphs, events and conditions are named by their handles.
#[derive(Clone)]
pub enum Action {
    Empty,
    Kernel(KernelCall),
    Fill(Fill),
    Copy(Transfer),
    Host(HostCall),
    Record(usize, Arc<Event>),
    Wait(usize, Arc<Event>),
    Child(usize),
    Allocate(Arc<Block>),
    Free(Arc<Block>),
    Conditional { condition: u64, kind: CUgraphConditionalNodeType, bodies: Arc<[usize]> },
}

impl Action {
    pub fn node_type(&self) -> Type {
        match self {
            Self::Empty => Type::CU_GRAPH_NODE_TYPE_EMPTY,
            Self::Kernel(_) => Type::CU_GRAPH_NODE_TYPE_KERNEL,
            Self::Fill(_) => Type::CU_GRAPH_NODE_TYPE_MEMSET,
            Self::Copy(_) => Type::CU_GRAPH_NODE_TYPE_MEMCPY,
            Self::Host(_) => Type::CU_GRAPH_NODE_TYPE_HOST,
            Self::Record(..) => Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Self::Wait(..) => Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Self::Child(_) => Type::CU_GRAPH_NODE_TYPE_GRAPH,
            Self::Allocate(_) => Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Self::Free(_) => Type::CU_GRAPH_NODE_TYPE_MEM_FREE,
            Self::Conditional { .. } => Type::CU_GRAPH_NODE_TYPE_CONDITIONAL,
        }
    }

    /// The graphs that the node owns.
    pub fn inner(&self) -> &[usize] {
        match self {
            Self::Child(graph) => std::slice::from_ref(graph),
            Self::Conditional { bodies, .. } => bodies,
            _ => &[],
        }
    }

    pub fn check_code_is_loaded(&self) -> Result {
        if let Self::Kernel(call) = self { call.check_is_loaded() } else { Ok(()) }
    }

    pub fn is_about_events(&self) -> bool {
        matches!(self, Self::Record(..) | Self::Wait(..))
    }

    pub fn is_about_memory(&self) -> bool {
        matches!(self, Self::Allocate(_) | Self::Free(_))
    }

    /// Whether it keeps its graph from being cloned, embedded, or instantiated twice at a time.
    pub fn is_unique(&self) -> bool {
        self.is_about_memory() || matches!(self, Self::Conditional { .. })
    }

    /// Whether a conditional's body may not hold it.
    pub fn needs_host(&self) -> bool {
        self.is_about_memory() || matches!(self, Self::Host(_) | Self::Record(..) | Self::Wait(..))
    }
}
