//! A graph that is ready to run.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cupria_sys::driver::{
    self, CUDA_GRAPH_INSTANTIATE_PARAMS, CUgraphExec, CUgraphExecUpdateResult, CUgraphExecUpdateResultInfo,
    CUgraphInstantiate_flags, CUgraphInstantiateResult,
};
use parking_lot::{Mutex, MutexGuard};

use rustc_hash::FxHashSet;

use super::definition::Prepared;
use super::hierarchy::{GraphResources, State, copies_of, for_each_operand, has_inner_graph, kernels_of};
use super::{Action, GraphDefinition, KernelCall, Node};
use crate::context::{ContextLifetime, outside_capture};
use crate::error::fetch;
use crate::track::{self, Operand, Tracked, trace_arc};
use crate::{
    Buffer, Context, Error, Kernel, Producer, Result, SharedOwner, Stream, Submission, Trace, Tracer,
};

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

struct GraphState {
    raw: CUgraphExec,
    source_hierarchy: u64,
    /// The driver leaves it to its callers to keep two threads from using one executable graph at once.
    in_use: Mutex<()>,
    resources: Arc<Mutex<GraphResources>>,
    /// Owns `resources` too. Each launch is a use of it, so they outlast the launches.
    launches: Tracked,
    /// What of the resources each launch is a use of, or is ordered with. `None` after a change.
    operands: Mutex<Option<Arc<[Operand]>>>,
    revision: AtomicU64,
    /// Whether other code has the handle, and may launch it.
    is_exposed: AtomicBool,
    /// Whether `resources` may tell of work that no node does, as after one has been disabled.
    may_skip_work: AtomicBool,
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

    #[inline(always)]
    fn operands(&self) -> Arc<[Operand]> {
        let known = self.operands.lock().clone();
        known.unwrap_or_else(|| self.find_operands())
    }

    /// Each allocation, and each stream of another library's arrays, once.
    #[cold]
    fn find_operands(&self) -> Arc<[Operand]> {
        let resources = self.resources.lock();
        let mut found = Vec::new();
        let mut producers = Vec::<Producer>::new();
        let mut allocations = FxHashSet::default();
        for_each_operand(&resources, |operand| match operand {
            Operand::Producer(new) | Operand::Array(_, new)
                if !producers.iter().any(|known| known.is_same(new)) =>
            {
                producers.push(*new);
                found.push(if new.needs_its_array() { operand.clone() } else { Operand::Producer(*new) });
            }
            Operand::Buffer(buffer) if allocations.insert(std::ptr::from_ref(buffer.uses())) => {
                found.push(operand.clone());
            }
            _ => {}
        });
        self.operands.lock().get_or_insert_with(|| found.into()).clone()
    }

    /// Keeps what an update has replaced until the launches so far have finished.
    fn retire(&self, replaced: impl Send + Sync + 'static) {
        let stale = self.operands.lock().take();
        self.revision.fetch_add(1, Ordering::SeqCst);
        if self.is_exposed.load(Ordering::Relaxed) {
            self.operands().iter().for_each(Operand::allow_unseen_uses);
        }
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
        let (raw, resources, may_skip_work) = {
            let state = self.lock()?;
            let _scope = context.enter()?;
            check_finished(&state)?;
            // SAFETY: the graph is alive, and both pointers are valid.
            let make = |raw| unsafe { driver::cuGraphInstantiateWithParams(raw, self.raw, &mut parameters) };
            (outside_capture(|| fetch(make)), state.resources.clone(), state.may_differ_from_resources())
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
            operands: Mutex::default(),
            revision: AtomicU64::new(0),
            is_exposed: AtomicBool::new(false),
            may_skip_work: AtomicBool::new(may_skip_work),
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

    /// Call this before the handle goes to other code, whose launches this crate does not see.
    #[doc(hidden)]
    pub fn expose(&self) {
        if !self.0.is_exposed.swap(true, Ordering::Relaxed) {
            self.0.operands().iter().for_each(Operand::allow_unseen_uses);
        }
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
        let operands = self.0.operands();
        stream.prepare_for_spinning();
        let mut submission = Submission::new(stream);
        submission.add_object(&self.0.launches);
        submission.add_operands(&operands)?;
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

    /// A number that each update changes.
    #[doc(hidden)]
    pub fn revision(&self) -> u64 {
        self.0.revision.load(Ordering::SeqCst)
    }

    /// What its nodes keep alive for other code, such as what was [added for graphs](Submission::add_for_graphs).
    #[doc(hidden)]
    pub fn owners(&self) -> Vec<SharedOwner> {
        let mut owners = Vec::new();
        for_each_operand(&self.0.resources.lock(), |operand| {
            if let Operand::Object(object) = operand {
                owners.extend_from_slice(object.owners());
            }
        });
        owners
    }

    /// The source and the written bytes of each copy that was added as a node.
    #[doc(hidden)]
    pub fn copies(&self) -> Vec<[Buffer; 2]> {
        copies_of(&self.0.resources.lock())
    }

    /// Whether each launch is certain to do the work of every node.
    #[doc(hidden)]
    pub fn runs_every_node(&self) -> bool {
        let GraphState { is_exposed, may_skip_work, resources, .. } = &*self.0;
        let is_as_built = !is_exposed.load(Ordering::Relaxed) && !may_skip_work.load(Ordering::Relaxed);
        is_as_built && !has_inner_graph(&resources.lock())
    }

    /// All that its nodes use.
    pub(crate) fn kernels_and_operands(&self) -> (Vec<Kernel>, Vec<Operand>) {
        let resources = self.0.resources.lock();
        let mut operands = Vec::new();
        for_each_operand(&resources, |operand| operands.push(operand.clone()));
        (kernels_of(&resources), operands)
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
            self.0.may_skip_work.fetch_or(state.may_differ_from_resources(), Ordering::Relaxed);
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
            self.0.may_skip_work.fetch_or(!resources.contains_key(&node.serial), Ordering::Relaxed);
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
        self.0.may_skip_work.fetch_or(!is_enabled, Ordering::Relaxed);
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
            for operands in graph.operands.try_lock().iter().flat_map(|operands| operands.iter()) {
                trace_arc(operands, tracer, |operands, tracer| {
                    operands.iter().for_each(|operand| operand.trace(tracer));
                });
            }
        });
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Graph({:p})", self.raw().0)
    }
}
