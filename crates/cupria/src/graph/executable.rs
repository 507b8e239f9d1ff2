//! A graph that is ready to run.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cupria_sys::driver::{
    self, CUDA_GRAPH_INSTANTIATE_PARAMS, CUgraphExec, CUgraphExecUpdateResult, CUgraphExecUpdateResultInfo,
    CUgraphInstantiate_flags, CUgraphInstantiateResult,
};
use parking_lot::{Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use super::definition::Prepared;
use super::hierarchy::{GraphResources, State, for_each_operand};
use super::{Action, GraphDefinition, KernelCall, Node};
use crate::context::{ContextLifetime, outside_capture};
use crate::error::fetch;
use crate::track::{self, Operand, Operands, Tracked, trace_arc};
use crate::{Context, Error, Producer, Result, Stream, Submission, Trace, Tracer};

/// How a graph is made ready to run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InstantiateOptions {
    /// Before each launch, free what the one before allocated and did not free.
    pub auto_free_on_launch: bool,
    /// Upload the graph at once, on this stream.
    pub upload_stream: Option<Stream>,
    /// Let kernels launch the graph.
    pub device_launch: bool,
    /// Run each kernel at its own priority, not at the stream's.
    pub use_node_priority: bool,
}

/// An executable graph. It does not follow later edits of its definition. Clones name the same graph.
#[derive(Clone)]
pub struct Graph(Arc<GraphState>);

const ANY_STREAM: usize = 1;

struct GraphState {
    raw: CUgraphExec,
    source_hierarchy: u64,
    /// The driver leaves it to its callers to keep two threads from using one executable graph at once.
    in_use: Mutex<()>,
    resources: Arc<Mutex<GraphResources>>,
    /// Owns `resources` too. Each launch is a use of it, so they outlast the launches.
    launches: Tracked,
    /// The identity of a stream on which a launch has nothing more to wait for, or [`ANY_STREAM`], or 0.
    ordered_stream: AtomicUsize,
    /// What of the resources a launch is ordered with. `None` after a change.
    dependencies: Mutex<Option<Vec<Operand>>>,
    lifetime: ContextLifetime,
    _context: Context,
}

impl Drop for GraphState {
    fn drop(&mut self) {
        let raw = self.raw;
        // SAFETY: this is the last reference, and the driver lets a running launch finish.
        let destroy = move || Ok(unsafe { driver::cuGraphExecDestroy(raw) }?);
        self.lifetime.release("an executable graph", move || outside_capture(destroy));
    }
}

impl GraphState {
    fn lock(&self) -> Result<MutexGuard<'_, ()>> {
        self.lifetime.check("the graph").map(|()| self.in_use.lock())
    }

    /// A stream that the launches still know is alive, so no other can have its identity.
    #[inline(always)]
    fn is_ordered_on(&self, stream: &Stream) -> bool {
        let ordered = self.ordered_stream.load(Ordering::Relaxed);
        ordered == ANY_STREAM || (ordered == stream.identity() && self.launches.uses().knows(ordered))
    }

    /// What a launch on `stream` must be ordered with: the streams of other libraries' arrays and, of each stream,
    /// the latest allocation that may not have run.
    #[inline(never)]
    fn dependencies(&self, stream: &Stream) -> Operands {
        let resources = self.resources.lock();
        let mut dependencies = self.dependencies.lock();
        let found = dependencies.get_or_insert_with(|| {
            let mut producers = Vec::<(Producer, Operand)>::new();
            let mut latest = FxHashMap::default();
            for_each_operand(&resources, |operand| match operand {
                Operand::Producer(new) | Operand::Array(_, new)
                    if !producers.iter().any(|(known, _)| known.is_same(new)) =>
                {
                    producers.push((
                        *new,
                        if new.needs_its_array() { operand.clone() } else { Operand::Producer(*new) },
                    ));
                }
                Operand::Buffer(buffer) => {
                    operand.allow_unseen_uses();
                    if let Some((stream, time)) = buffer.uses().pending_allocation()
                        && latest.get(&stream.identity()).is_none_or(|&(known, _)| known < time)
                    {
                        latest.insert(stream.identity(), (time, operand.clone()));
                    }
                }
                _ => {}
            });
            producers
                .into_iter()
                .map(|(_, producer)| producer)
                .chain(latest.into_values().map(|(_, buffer)| buffer))
                .collect()
        });
        found.retain(|operand| !matches!(operand, Operand::Buffer(buffer) if buffer.uses().pending_allocation().is_none()));
        let is_met = |operand: &Operand| matches!(operand, Operand::Buffer(buffer) if buffer.uses().knows(stream.identity()));
        if found.iter().all(is_met) {
            let ordered = if found.is_empty() { ANY_STREAM } else { stream.identity() };
            self.ordered_stream.store(ordered, Ordering::Relaxed);
        }
        found.iter().cloned().collect()
    }

    /// Keeps what an update has replaced until the launches so far have finished.
    fn retire(&self, replaced: impl Send + Sync + 'static) {
        let mut dependencies = self.dependencies.lock();
        self.ordered_stream.store(0, Ordering::Relaxed);
        let stale = dependencies.take();
        drop(dependencies);
        self.launches.uses().snapshot().retire(Arc::new((replaced, stale)));
    }
}

/// The driver would refuse too, and invalidate the capture.
#[cold]
fn refusal_in_capture() -> Error {
    let problem =
        "a graph cannot be launched while its stream, or that of one of its arrays, is being captured";
    Error::driver(driver::CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, problem)
}

fn check_finished(state: &State) -> Result<()> {
    if state.owns_root && state.open_bodies.is_empty() {
        return state.lifetime.map_or(Ok(()), |lifetime| lifetime.check("the graph"));
    }
    Err(Error::state("the graph has not finished building: a capture of it, or of a branch, is still open"))
}

impl GraphDefinition {
    /// Checks the graph, and makes it ready to run in the current context.
    pub fn instantiate(&self, options: &InstantiateOptions) -> Result<Graph> {
        use CUgraphInstantiate_flags as Flag;
        use CUgraphInstantiateResult as Outcome;
        track::before_allocating();
        let flags = [
            (options.auto_free_on_launch, Flag::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH),
            (options.device_launch, Flag::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH),
            (options.use_node_priority, Flag::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY),
        ];
        let flags = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| u64::from(flag.0)).sum();
        let mut parameters = CUDA_GRAPH_INSTANTIATE_PARAMS { flags, ..Default::default() };
        let context = Context::current_or_first()?;
        let lifetime = context.lifetime()?;
        let (raw, resources) = {
            let state = self.lock()?;
            let _scope = context.enter()?;
            check_finished(&state)?;
            // SAFETY: the graph is alive, and both pointers are valid.
            let make = |raw| unsafe { driver::cuGraphInstantiateWithParams(raw, self.raw, &mut parameters) };
            (outside_capture(|| fetch(make)), state.resources.clone())
        };
        let raw = raw.map_err(|error| {
            let cause = match parameters.result_out {
                Outcome::CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE => {
                    "its structure is invalid, as with a cycle"
                }
                Outcome::CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED => {
                    "a node does what a graph launched from a device cannot"
                }
                Outcome::CUDA_GRAPH_INSTANTIATE_MULTIPLE_CTXS_NOT_SUPPORTED => {
                    "its nodes must all be in one context"
                }
                Outcome::CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED => {
                    "a condition belongs to no conditional node"
                }
                _ => return error,
            };
            Error::state(format!("the graph's instantiation failed: {cause} ({error})"))
        })?;
        let resources = Arc::new(Mutex::new(resources));
        let launches = Tracked::new(vec![resources.clone()], lifetime);
        let graph = Graph(Arc::new(GraphState {
            raw,
            source_hierarchy: self.hierarchy.id,
            in_use: Mutex::new(()),
            resources,
            launches,
            ordered_stream: AtomicUsize::new(0),
            dependencies: Mutex::default(),
            lifetime,
            _context: context,
        }));
        options.upload_stream.as_ref().map_or(Ok(()), |stream| graph.upload(stream)).map(|()| graph)
    }
}

impl Graph {
    /// The driver's handle. Whoever launches through it must keep the graph until that launch has finished.
    pub fn raw(&self) -> CUgraphExec {
        self.0.raw
    }

    /// The number by which the driver's tools know the graph. Needs CUDA 13.1.
    pub fn id(&self) -> Result<u32> {
        // SAFETY: `self` keeps the graph alive, and `fetch` passes a valid pointer.
        fetch(|id| unsafe { driver::cuGraphExecGetId(self.raw(), id) })
    }

    /// Enqueues the graph's work.
    ///
    /// # Safety
    /// Each kernel must be as [`Stream::launch`] asks. The borrows that built the graph have ended, so no
    /// Rust reference to memory that it uses may be in use until this launch has finished.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        let stream = &*stream.bind()?;
        let dependencies =
            if self.0.is_ordered_on(stream) { Operands::new() } else { self.0.dependencies(stream) };
        let mut submission = Submission::new(stream);
        submission.add_object(&self.0.launches);
        submission.add_operands(&dependencies)?;
        // It lasts until the launch is noted, or an update could release what the launch still uses.
        let in_use = self.0.in_use.lock();
        submission.submit_to(|stream, capture| {
            if capture.is_some_and(|capture| capture.is_foreign) {
                return Err(refusal_in_capture());
            }
            // SAFETY: both handles are alive, and the contract covers the kernels and their memory.
            stream.enqueue(|raw| unsafe { driver::cuGraphLaunch(self.raw(), raw) })
        })?;
        drop(in_use);
        crate::launch::note_graph_launch();
        stream.debug_launch(None)
    }

    /// Does on `stream` the set-up that the first launch would do.
    pub fn upload(&self, stream: &Stream) -> Result<()> {
        let _in_use = self.0.lock()?;
        // SAFETY: both handles are alive.
        stream.call(|raw| Ok(unsafe { driver::cuGraphUpload(self.raw(), raw) }?))
    }

    /// Takes the parameters of a graph of the same shape, for later launches.
    pub fn update(&self, source: &GraphDefinition) -> Result<()> {
        use CUgraphExecUpdateResult as Outcome;
        let former = {
            let state = source.lock()?;
            check_finished(&state)?;
            let _in_use = self.0.lock()?;
            let mut resources = self.0.resources.lock();
            let mut report = CUgraphExecUpdateResultInfo::default();
            // SAFETY: both graphs are alive and locked, and the pointer is valid.
            unsafe { driver::cuGraphExecUpdate(self.raw(), source.raw, &mut report) }.map_err(|error| {
                let cause = match report.result {
                    Outcome::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED => "the topology changed",
                    Outcome::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED => "a node's type changed",
                    Outcome::CU_GRAPH_EXEC_UPDATE_SUCCESS => return Error::from(error),
                    _ => "a node changed in a way that needs a new instantiation",
                };
                Error::from(error)
                    .explained(format_args!("the graph's update failed: {cause} ({:?})", report.result))
            })?;
            std::mem::replace(&mut *resources, state.resources.clone())
        };
        self.0.retire(former);
        Ok(())
    }

    /// Makes a call about a node of the definition that this graph was instantiated from.
    fn with_node<T>(&self, node: &Node, call: impl FnOnce(&mut GraphResources) -> Result<T>) -> Result<T> {
        if node.graph().hierarchy.id != self.0.source_hierarchy {
            let explanation = "the node belongs to another graph than the one that was instantiated";
            return Err(Error::refused(explanation));
        }
        let _state = node.lock()?;
        let _in_use = self.0.lock()?;
        call(&mut self.0.resources.lock())
    }

    /// Replaces the work of one node for later launches, and leaves the definition as it is.
    pub fn set_action(&self, node: &Node, action: Action) -> Result<()> {
        node.check_same_type(&action)?;
        if let Action::Kernel(call) = &action
            && KernelCall::attributes(call.config()) != KernelCall::attributes(node.kernel_config()?)
        {
            return Err(Error::invalid(
                "the cluster, cooperation and priority of an executable graph's kernel cannot change",
            ));
        }
        let mut prepared = Some(Prepared::new(action)?);
        let replaced = self.with_node(node, |resources| {
            let set = |parameters: &mut _| {
                // SAFETY: the graph and the node are alive and locked, and the parameters are of the node's type.
                Ok(unsafe { driver::cuGraphExecNodeSetParams(self.raw(), node.raw(), parameters) }?)
            };
            prepared.as_ref().map(|prepared| prepared.action().with_raw(set)).transpose()?;
            Ok(prepared
                .take()
                .map(Prepared::into_kept)
                .map(|(kept, clone)| (resources.insert(node.serial, kept), clone)))
        })?;
        self.0.retire(replaced);
        Ok(())
    }

    /// Whether a kernel, fill or copy node runs.
    pub fn is_enabled(&self, node: &Node) -> Result<bool> {
        self.with_node(node, |_| {
            // SAFETY: the graph and the node are alive and locked, and `fetch` passes a valid pointer.
            Ok(fetch(|flag| unsafe { driver::cuGraphNodeGetEnabled(self.raw(), node.raw(), flag) })? != 0)
        })
    }

    /// Makes later launches run, or skip, a kernel, fill or copy node.
    pub fn set_enabled(&self, node: &Node, is_enabled: bool) -> Result<()> {
        self.with_node(node, |_| {
            // SAFETY: the graph and the node are alive and locked.
            Ok(unsafe { driver::cuGraphNodeSetEnabled(self.raw(), node.raw(), is_enabled.into()) }?)
        })
    }
}

impl Trace for Graph {
    fn trace(&self, tracer: &mut dyn Tracer) {
        trace_arc(&self.0, tracer, |graph, tracer| {
            let trace_resources = |tracer: &mut dyn Tracer| {
                trace_arc(&graph.resources, tracer, |resources, tracer| {
                    resources
                        .try_lock()
                        .iter()
                        .flat_map(|resources| resources.values())
                        .for_each(|kept| kept.trace(tracer));
                });
            };
            trace_resources(tracer);
            graph.launches.trace_with(tracer, |_, tracer| trace_resources(tracer));
            if let Some(dependencies) = graph.dependencies.try_lock() {
                dependencies.iter().flatten().for_each(|operand| operand.trace(tracer));
            }
        });
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Graph({:p})", self.raw().0)
    }
}
