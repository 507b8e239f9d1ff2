//! What a node does, and the driver's form of that.

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cupria_sys::driver::{
    self, CUDA_MEMCPY3D, CUgraphConditionalNodeType, CUgraphNodeParams, CUgraphNodeType, CUmemAccess_flags,
    CUmemAccessDesc, CUmemorytype,
};

use super::{GraphDefinition, KernelCall};
use crate::memory::check_apart;
use crate::track::{Operand, trace_arc};
use crate::{
    Argument, Buffer, Context, Device, Error, Event, FillValue, Location, PoolKind, Result, SharedOwner,
    Trace, Tracer, Value, track,
};

/// The work of one node.
#[derive(Clone)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "most nodes are kernels, and a box would slow adding each")]
pub enum Action {
    /// Nothing: it only joins its dependencies.
    Empty,
    /// Runs a kernel.
    Kernel(KernelCall),
    /// Sets rows of elements.
    Fill(Fill),
    /// Copies the first `size` bytes of one buffer to the start of another.
    Copy {
        /// What is written.
        destination: Buffer,
        /// What is read.
        source: Buffer,
        /// How many bytes.
        size: usize,
    },
    /// Records an event.
    Record(Event),
    /// Waits for an event.
    Wait(Event),
    /// Runs a function on the host.
    Callback(Callback),
    /// Runs a clone of another graph, which may hold no allocation, free or conditional.
    Child(GraphDefinition),
    /// Allocates memory, at an address that is the same in every launch.
    Allocate(Allocation),
    /// Frees the memory of an [`Allocate`](Self::Allocate) node, of this graph or another.
    Free(u64),
    /// Runs the node's [branches](super::Node::branches) as a condition says.
    Conditional(Condition, Branching),
}

/// Rows of equal elements, from the start of a buffer.
#[derive(Clone, Debug)]
pub struct Fill {
    /// What is written.
    pub destination: Buffer,
    /// Each element.
    pub value: FillValue,
    /// The elements in a row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// The bytes from one row to the next, if there are several.
    pub pitch: usize,
}

/// Memory that a graph allocates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// Where it is. Drivers so far offer only a device's own memory.
    pub kind: PoolKind,
    /// Its size in bytes.
    pub size: usize,
    /// The other devices that may use it.
    pub peers: Vec<Device>,
    /// Filled in when the node is added.
    pub address: u64,
}

impl Allocation {
    /// `size` bytes that no other device uses.
    pub fn new(kind: impl Into<PoolKind>, size: usize) -> Self {
        Self { kind: kind.into(), size, peers: Vec::new(), address: 0 }
    }
}

/// A value that kernels set with `cudaGraphSetConditional`. Pass it to one as an argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub(super) raw: u64,
    pub(super) hierarchy: u64,
    pub(super) context: Context,
}

impl Condition {
    /// Tells apart the conditions of different graphs, which may have one handle.
    pub fn graph_id(&self) -> u64 {
        self.hierarchy
    }

    /// The driver's handle.
    pub fn raw(&self) -> u64 {
        self.raw
    }
}

impl Argument for Condition {
    fn value(&self) -> Value<'_> {
        Value::Address(self.raw)
    }
}

/// How a conditional node chooses among its branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Branching {
    /// One, which runs if the condition is not 0.
    If,
    /// That, and a second that runs if it is 0.
    IfElse,
    /// One, which runs again and again until the condition is 0.
    While,
    /// This many, of which the condition is the index. Past the end, none runs.
    Switch(u32),
}

impl Branching {
    pub(super) fn raw(self) -> (CUgraphConditionalNodeType, u32) {
        match self {
            Self::If => (CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF, 1),
            Self::IfElse => (CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF, 2),
            Self::While => (CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE, 1),
            Self::Switch(count) => (CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_SWITCH, count),
        }
    }
}

/// Code that a graph runs on one of the driver's threads, at each launch. It must not call CUDA.
pub trait HostFunction: Any + Send + Sync {
    /// Runs it.
    fn run(&self);
}

impl<F: Fn() + Send + Sync + 'static> HostFunction for F {
    fn run(&self) {
        self();
    }
}

/// A shared [`HostFunction`].
#[derive(Clone)]
pub struct Callback(Arc<Box<dyn HostFunction>>);

impl Callback {
    /// Wraps a closure, or any other host function.
    pub fn new(function: impl HostFunction) -> Self {
        crate::waiting::note_work_that_reaches_the_host();
        Self(Arc::new(Box::new(function)))
    }

    /// The function, to be cast to its own type.
    pub fn function(&self) -> &dyn Any {
        &**self.0
    }

    pub(super) fn user_data(&self) -> *mut c_void {
        Arc::as_ptr(&self.0).cast_mut().cast()
    }

    /// # Safety
    /// `function` must be the `user_data` of a live callback.
    unsafe extern "C" fn run(function: *mut c_void) {
        // SAFETY: the contract gives the `user_data` of a live callback, which is such a box.
        let function = unsafe { &*function.cast::<Box<dyn HostFunction>>() };
        track::as_host_function(|| {
            if catch_unwind(AssertUnwindSafe(|| (**function).run())).is_err() {
                crate::warn("a host function panicked; its graph goes on");
            }
        });
    }
}

fn check_fits(what: &str, size: Option<usize>, buffer: &Buffer) -> Result<()> {
    match size {
        Some(0) => Err(Error::refused(format!("a node cannot {what} 0 bytes"))),
        Some(size) if size <= buffer.size() => Ok(()),
        _ => Err(Error::invalid(format!(
            "the node would {what} past the end of a buffer of {} bytes",
            buffer.size()
        ))),
    }
}

impl Fill {
    fn raw(&self, context: &Context) -> Result<driver::CUDA_MEMSET_NODE_PARAMS_v2> {
        let Self { width, height, pitch, .. } = *self;
        let (value, size) = self.value.bits_and_size();
        let row = width.saturating_mul(size);
        if height > 1 && pitch < row {
            return Err(Error::invalid(format!("a pitch of {pitch} bytes is less than a row of {row}")));
        }
        let extent = height.checked_sub(1).map_or(Some(0), |gaps| gaps.checked_mul(pitch)?.checked_add(row));
        check_fits("fill", extent, &self.destination)?;
        let dst = self.destination.address();
        let ctx = context.raw();
        Ok(driver::CUDA_MEMSET_NODE_PARAMS_v2 {
            dst,
            pitch,
            value,
            elementSize: size as u32,
            width,
            height,
            ctx,
        })
    }
}

impl Trace for Action {
    fn trace(&self, tracer: &mut dyn Tracer) {
        match self {
            Self::Kernel(call) => call.operands().iter().for_each(|operand| operand.trace(tracer)),
            Self::Callback(Callback(function)) => {
                trace_arc(function, tracer, |_, tracer| tracer.owner(&(function.clone() as SharedOwner)));
            }
            _ => self.buffers().for_each(|buffer| buffer.trace(tracer)),
        }
    }
}

impl Action {
    fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        let (written, read) = match self {
            Self::Fill(fill) => (Some(&fill.destination), None),
            Self::Copy { destination, source, .. } => (Some(destination), Some(source)),
            _ => (None, None),
        };
        written.into_iter().chain(read)
    }

    pub(super) fn for_each_operand(&self, mut visit: impl FnMut(&Operand)) {
        match self {
            Self::Kernel(call) => call.operands().iter().for_each(visit),
            _ => self.buffers().for_each(|buffer| visit(&Operand::Buffer(buffer.clone()))),
        }
    }

    pub(super) fn node_type(&self) -> CUgraphNodeType {
        match self {
            Self::Empty => CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY,
            Self::Kernel(_) => CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL,
            Self::Fill(_) => CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMSET,
            Self::Copy { .. } => CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMCPY,
            Self::Record(_) => CUgraphNodeType::CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Self::Wait(_) => CUgraphNodeType::CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Self::Callback(_) => CUgraphNodeType::CU_GRAPH_NODE_TYPE_HOST,
            Self::Child(_) => CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH,
            Self::Allocate(_) => CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Self::Free(_) => CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_FREE,
            Self::Conditional(..) => CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
        }
    }

    /// Gives the driver's form to `give`, inside the context that the work will run in. A child's hierarchy
    /// must be locked meanwhile.
    pub(super) fn with_raw<T>(&self, give: impl FnOnce(&mut CUgraphNodeParams) -> Result<T>) -> Result<T> {
        // The driver wants zeros past the member that is used. Writing one member leaves those alone.
        let mut raw = CUgraphNodeParams { type_: self.node_type(), ..Default::default() };
        if let Self::Kernel(call) = self {
            return call.with_raw(|kernel| {
                raw.anon.kernel = kernel;
                give(&mut raw)
            });
        }
        let context = match self {
            Self::Conditional(condition, _) => condition.context.clone(),
            _ => Context::current_or_first()?,
        };
        let grants: Vec<_>;
        match self {
            Self::Empty | Self::Kernel(_) => {}
            Self::Fill(fill) => raw.anon.memset = fill.raw(&context)?,
            &Self::Copy { ref destination, ref source, size } => {
                check_fits("read", Some(size), source).and(check_fits("write", Some(size), destination))?;
                check_apart(source.address(), destination.address(), size)?;
                let from = source.address();
                let to = destination.address();
                let kind = |buffer: &Buffer| {
                    let is_plain = crate::Placement::of(buffer.address())? == crate::Placement::PageableHost;
                    Result::<_>::Ok(if is_plain {
                        CUmemorytype::CU_MEMORYTYPE_HOST
                    } else {
                        CUmemorytype::CU_MEMORYTYPE_UNIFIED
                    })
                };
                raw.anon.memcpy.copyCtx = context.raw();
                raw.anon.memcpy.copyParams = CUDA_MEMCPY3D {
                    srcMemoryType: kind(source)?,
                    srcHost: from as _,
                    srcDevice: from,
                    dstMemoryType: kind(destination)?,
                    dstHost: to as _,
                    dstDevice: to,
                    WidthInBytes: size,
                    Height: 1,
                    Depth: 1,
                    ..Default::default()
                };
            }
            Self::Record(event) => raw.anon.eventRecord.event = event.raw(),
            Self::Wait(event) => raw.anon.eventWait.event = event.raw(),
            Self::Callback(callback) => {
                (raw.anon.host.fn_, raw.anon.host.userData) = (Some(Callback::run as _), callback.user_data())
            }
            Self::Child(child) => raw.anon.graph.graph = child.raw,
            Self::Allocate(Allocation { kind, size, peers, .. }) => {
                let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
                grants = peers
                    .iter()
                    .map(|&peer| CUmemAccessDesc { location: Location::Device(peer).raw(), flags })
                    .collect();
                raw.anon.alloc = driver::CUDA_MEM_ALLOC_NODE_PARAMS_v2 {
                    poolProps: kind.properties(),
                    accessDescs: if grants.is_empty() { std::ptr::null() } else { grants.as_ptr() },
                    accessDescCount: grants.len(),
                    bytesize: *size,
                    dptr: 0,
                };
            }
            Self::Free(address) => raw.anon.free.dptr = *address,
            Self::Conditional(condition, branching) => {
                let (kind, size) = branching.raw();
                if !(1..=MOST_BRANCHES).contains(&size) {
                    return Err(Error::refused(format!(
                        "a switch takes 1 to {MOST_BRANCHES} branches, not {size}"
                    )));
                }
                let handle = condition.raw;
                let ctx = context.raw();
                raw.anon.conditional = driver::CUDA_CONDITIONAL_NODE_PARAMS {
                    handle,
                    type_: kind,
                    size,
                    phGraph_out: std::ptr::null_mut(),
                    ctx,
                };
            }
        }
        let _scope = context.enter()?;
        give(&mut raw)
    }
}

/// The driver makes a graph for each at once.
const MOST_BRANCHES: u32 = 1 << 16;
