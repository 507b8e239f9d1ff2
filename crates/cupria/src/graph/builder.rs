//! Building a graph by capturing the work that is given to a stream.

use std::ptr;
use std::sync::Arc;

use cupria_sys::driver::{self, CUgraph, CUgraphNode, CUresult, CUstreamCaptureMode, CUstreamCaptureStatus};

use super::definition::Prepared;
use super::hierarchy::{NodeResources, next_serial};
use super::{Action, Branching, Condition, GraphDefinition, Node};
use crate::error::fetch;
use crate::track::{self, Capture, OpenCapture};
use crate::{Error, EventOptions, Result, Stream, StreamOptions};

/// Which threads a capture forbids the calls, such as a sync, that could not be replayed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CaptureMode {
    /// All.
    Global,
    /// The one that began it.
    ThreadLocal,
    /// None.
    #[default]
    Relaxed,
}

/// Captures the work that is given to [its stream](Self::stream). Dropping it ends an open capture.
pub struct GraphBuilder {
    stream: Stream,
    role: Role,
    phase: Phase,
    /// From the start for a branch, and from the start of the capture otherwise.
    graph: Option<GraphDefinition>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Primary,
    /// Another stream in its parent's capture.
    Fork,
    /// A conditional's body.
    Branch,
}

enum Phase {
    Ready,
    /// With the number of the capture. A fork has not opened it.
    Building(
        u64,
        #[allow(dead_code, reason = "the capture is open for as long as it lives")] Option<OpenCapture>,
    ),
    Ended,
    Failed,
}

#[derive(Default)]
struct CaptureInfo {
    status: CUstreamCaptureStatus,
    id: u64,
    graph: CUgraph,
    /// The nodes that the stream's next work will wait for.
    ends: Vec<CUgraphNode>,
}

impl CaptureInfo {
    fn of(stream: &Stream) -> Result<Self> {
        let mut capture = Self::default();
        let mut ends = ptr::null();
        let mut data = ptr::null();
        let mut count = 0;
        let Self { status, id, graph, .. } = &mut capture;
        // SAFETY: the stream is alive, the pointers are valid, and the array lasts until the next call on it.
        unsafe {
            stream.call(|raw| {
                Ok(driver::cuStreamGetCaptureInfo(raw, status, id, graph, &mut ends, &mut data, &mut count)?)
            })?;
            if capture.status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE && count > 0 {
                capture.ends.extend(std::slice::from_raw_parts(ends, count));
            }
        }
        Ok(capture)
    }

    fn is_broken(stream: &Stream) -> bool {
        !Self::of(stream)
            .is_ok_and(|capture| capture.status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE)
    }
}

fn end_capture(stream: &Stream) -> Result<CUgraph> {
    // SAFETY: the stream is alive, and `fetch` passes a valid pointer.
    stream.call(|raw| fetch(|graph| unsafe { driver::cuStreamEndCapture(raw, graph) }))
}

/// Ends a primary builder's or a branch's capture. When that fails the driver has destroyed the graph, which
/// for a branch leaves its whole hierarchy unfit to use or to destroy.
fn finish(stream: &Stream, graph: &GraphDefinition, role: Role) -> Result<()> {
    let mut ended_early = Vec::new();
    let mut state = graph.hierarchy.state.lock();
    let was_whole = !state.graphs.is_empty();
    if role == Role::Branch {
        let Some(index) = state.open_bodies.iter().position(|open| open == stream) else {
            return graph.check(&state);
        };
        ended_early.push(state.open_bodies.remove(index));
    } else if CaptureInfo::is_broken(stream) || !state.unjoined_forks.is_empty() {
        // Their graphs are about to go with this one.
        ended_early = std::mem::take(&mut state.open_bodies);
        if !(ended_early.iter().fold(was_whole, |is_whole, body| end_capture(body).is_ok() && is_whole)) {
            // Ending would destroy a branch twice. The stream is left capturing, and is never destroyed.
            std::mem::forget(stream.clone());
            state.graphs.clear();
            return Err(branch_failed().explained("the stream is left capturing, and cannot be used again"));
        }
    }
    let outcome = end_capture(stream).and(if was_whole { Ok(()) } else { Err(branch_failed()) });
    match outcome {
        Ok(()) => state.owns_root |= role == Role::Primary,
        Err(_) => (state.owns_root, state.graphs) = Default::default(),
    }
    outcome.map_err(|error| match error.status() {
        Some(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED) => {
            error.explained("join the builders from split first")
        }
        _ => error,
    })
}

fn branch_failed() -> Error {
    Error::driver(
        CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
        "another capture of this graph failed, so it is lost",
    )
}

impl Drop for GraphBuilder {
    fn drop(&mut self) {
        if let (Phase::Building(..), Some(graph), Role::Primary | Role::Branch) =
            (&self.phase, self.graph.take(), self.role)
        {
            let stream = self.stream.clone();
            let role = self.role;
            // Nobody wants the graph, so why it failed is of no interest.
            track::release("a capture", move || finish(&stream, &graph, role).or(Ok(())));
        }
    }
}

impl GraphBuilder {
    /// A builder that will capture `stream`, which cannot be the legacy default stream.
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            stream: stream.bind()?.into_owned(),
            role: Role::Primary,
            phase: Phase::Ready,
            graph: None,
        })
    }

    fn relative(&self, role: Role, phase: Phase, graph: GraphDefinition) -> Result<Self> {
        let stream = self.stream.context()?.create_stream(StreamOptions::default())?;
        Ok(Self { stream, role, phase, graph: Some(graph) })
    }

    /// The stream to give the work to.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Whether the builder came from [`split`](Self::split), and so ends by being [joined](Self::join).
    pub fn is_join_required(&self) -> bool {
        self.role == Role::Fork
    }

    /// Whether the capture has begun, and has not been ended.
    pub fn is_building(&self) -> bool {
        matches!(self.phase, Phase::Building(..)) && !self.is_abandoned()
    }

    /// Whether this is a fork or a branch whose capture has ended without it. Its stream would run work at once.
    #[doc(hidden)]
    pub fn is_abandoned(&self) -> bool {
        match (&self.phase, self.role, &self.graph) {
            (&Phase::Building(capture, _), Role::Fork, _) => !Capture::is_open(capture),
            (Phase::Building(..), Role::Branch, Some(graph)) => {
                !graph.hierarchy.state.lock().open_bodies.contains(&self.stream)
            }
            _ => false,
        }
    }

    /// Starts the capture.
    pub fn begin(&mut self, mode: CaptureMode) -> Result<()> {
        match self.phase {
            Phase::Ready => {}
            Phase::Building(..) => return Err(Error::state("the graph builder is already building")),
            _ => return Err(Error::state("cannot resume building after building has ended")),
        }
        let mode = match mode {
            CaptureMode::Global => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            CaptureMode::ThreadLocal => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
            CaptureMode::Relaxed => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        };
        // This also finds out that the driver is too old, before anything changes.
        CaptureInfo::of(&self.stream)?;
        self.stream.prepare_for_hold_up();
        track::between_releases(|| match &self.graph {
            Some(graph) => {
                let mut state = graph.lock()?;
                self.stream.within(|raw| {
                    // SAFETY: the stream and the graph are alive, and there are no dependencies.
                    Ok(unsafe {
                        driver::cuStreamBeginCaptureToGraph(raw, graph.raw, ptr::null(), ptr::null(), 0, mode)
                    }?)
                })?;
                state.open_bodies.push(self.stream.clone());
                Ok(())
            }
            // SAFETY: the stream is alive.
            None => self.stream.within(|raw| Ok(unsafe { driver::cuStreamBeginCapture(raw, mode) }?)),
        })?;
        let capture = CaptureInfo::of(&self.stream).inspect_err(|_| match &self.graph {
            Some(graph) => _ = finish(&self.stream, graph, self.role),
            None => _ = end_capture(&self.stream).map(|raw| GraphDefinition::root(raw, true)),
        })?;
        let graph = self.graph.get_or_insert_with(|| GraphDefinition::root(capture.graph, false));
        let open = OpenCapture::new(capture.id, &self.stream);
        let kept = Arc::new(NodeResources::Capture(open.0.clone()));
        let mut state = graph.hierarchy.state.lock();
        state.lifetime.get_or_insert(self.stream.lifetime());
        let held = state.prepare_to_hold().map(|()| state.hold(next_serial(), Some(kept.clone())));
        drop(state);
        held.inspect_err(|_| _ = finish(&self.stream, graph, self.role))?;
        self.phase = Phase::Building(capture.id, Some(open));
        Ok(())
    }

    /// Ends the capture. If it was invalidated, as by a sync, that is an error, and there is no graph.
    pub fn end(&mut self) -> Result<()> {
        if self.role == Role::Fork {
            return Err(Error::state("a builder from split is ended by joining it"));
        }
        let outcome = finish(&self.stream, self.building()?, self.role);
        self.phase = if outcome.is_ok() { Phase::Ended } else { Phase::Failed };
        if outcome.is_err() {
            self.graph = None;
        }
        track::run_deferred();
        outcome
    }

    fn building(&self) -> Result<&GraphDefinition> {
        self.graph
            .as_ref()
            .filter(|_| matches!(self.phase, Phase::Building(..)))
            .ok_or_else(|| Error::state("the graph builder is not building"))
    }

    /// The captured graph. That of a branch may also be filled in by hand, before any capture.
    pub fn definition(&self) -> Result<GraphDefinition> {
        Err(Error::state(match (&self.phase, &self.graph) {
            _ if self.role == Role::Fork => {
                "a forked builder shares its graph: ask the primary builder for it"
            }
            (Phase::Ready | Phase::Ended, Some(graph)) => return Ok(graph.clone()),
            (Phase::Building(..), _) => {
                "the graph has not finished building: its capture is still in progress"
            }
            (Phase::Failed, _) => "the capture failed, so there is no graph",
            _ => "the graph has not finished building: its capture has not begun",
        }))
    }

    /// The graph in whatever state it is, which is all that the builder holds of what its work uses.
    pub fn graph(&self) -> Option<&GraphDefinition> {
        self.graph.as_ref()
    }

    /// The open capture, which must still be of this builder's graph.
    fn capture(&self) -> Result<(&GraphDefinition, CaptureInfo)> {
        let graph = self.building()?;
        let capture = CaptureInfo::of(&self.stream)?;
        match capture.status {
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE if capture.graph == graph.raw => {
                Ok((graph, capture))
            }
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED => Err(Error::driver(
                CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                "an earlier call has broken the capture",
            )),
            _ => Err(Error::state("the graph builder is not building: its capture has ended")),
        }
    }

    /// Adds a node after the work so far, and before any that follows.
    pub fn add(&self, action: Action) -> Result<Node> {
        let (graph, capture) = self.capture()?;
        let node = graph.add_after(Prepared::new(action)?, |_| Ok(capture.ends))?;
        let replace = driver::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;
        self.stream.call(|raw| {
            // SAFETY: the stream and the node are alive, and the array has one element.
            Ok(unsafe {
                driver::cuStreamUpdateCaptureDependencies(raw, &mut node.raw(), ptr::null(), 1, replace)
            }?)
        })?;
        Ok(node)
    }

    /// A condition for [`branch`](Self::branch). With a `default`, each launch starts from that value.
    pub fn create_condition(&self, default: Option<u32>) -> Result<Condition> {
        self.capture()?.0.create_condition_in(self.stream.context()?, default)
    }

    /// Adds a conditional node, and returns a builder for each of its bodies.
    pub fn branch(&self, condition: &Condition, branching: Branching) -> Result<Vec<Self>> {
        let bodies = self.add(Action::Conditional(condition.clone(), branching))?.branches()?;
        bodies.into_iter().map(|body| self.relative(Role::Branch, Phase::Ready, body)).collect()
    }

    /// `count` more builders, whose work follows this one's so far and runs beside what it is given next.
    pub fn split(&self, count: usize) -> Result<Vec<Self>> {
        let (graph, capture) = self.capture()?;
        let here = self.stream.record_new(EventOptions::default())?;
        let fork = |_| {
            let fork = self.relative(Role::Fork, Phase::Building(capture.id, None), graph.clone())?;
            fork.stream.wait_event(&here)?;
            graph.hierarchy.state.lock().unjoined_forks.push(fork.stream.identity());
            Ok(fork)
        };
        (0..count).map(fork).collect()
    }

    /// Makes this builder's next work follow that of `fork`, a builder from [`split`](Self::split).
    pub fn join(&self, fork: &Self) -> Result<()> {
        let (graph, capture) = self.capture()?;
        if fork.role != Role::Fork || graph != fork.capture()?.0 {
            let problem = "only a builder that was split from the same capture can be joined";
            return Err(Error::driver(driver::CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION, problem));
        }
        self.stream.wait_event(&fork.stream.record_new(EventOptions::default())?)?;
        graph.hierarchy.state.lock().unjoined_forks.retain(|&known| known != fork.stream.identity());
        fork.stream.mark_joined(capture.id);
        Ok(())
    }
}

impl Stream {
    /// The graph of the work that `build` gives to this stream, which does not run now.
    pub fn capture(&self, build: impl FnOnce(&mut GraphBuilder) -> Result<()>) -> Result<GraphDefinition> {
        let mut builder = GraphBuilder::new(self)?;
        builder.begin(CaptureMode::Relaxed)?;
        build(&mut builder)?;
        builder.end()?;
        builder.definition()
    }
}
