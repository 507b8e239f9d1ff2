//! Stream capture: which streams feed which graph, and what breaks a capture.

use std::cell::Cell;
use std::thread::{self, ThreadId};

use cupria_sys::driver::{CUgraphEdgeData, CUstreamCaptureMode as Mode};
use parking_lot::Mutex;

use super::action::Action;
use super::definition::definitions;
use crate::driver::call::{Failure, Result, ensure, fail};
use crate::driver::device::context::{Context, Stream};
use crate::driver::handles;

static CAPTURES: Mutex<Vec<Capture>> = Mutex::new(Vec::new());

thread_local! {
    pub static THREAD_MODE: Cell<Mode> = const { Cell::new(Mode::CU_STREAM_CAPTURE_MODE_GLOBAL) };
}

pub struct Capture {
    pub id: u64,
    pub graph: usize,
    mode: Mode,
    thread: ThreadId,
    /// What invalidated it.
    pub fault: Option<String>,
    /// The first is the stream that began it.
    pub members: Vec<Member>,
}

pub struct Member {
    stream: Stream,
    /// The nodes that the stream's next work will wait for.
    pub ends: Vec<usize>,
    /// Room for the data of their edges, which callers are given a pointer to.
    pub edges: Vec<CUgraphEdgeData>,
}

/// Where in a capture an event was recorded.
#[derive(Clone)]
pub struct Place {
    capture: u64,
    ends: Vec<usize>,
}

impl Member {
    fn new(stream: &Stream, ends: Vec<usize>) -> Self {
        Self { stream: stream.clone(), ends, edges: Vec::new() }
    }

    fn follow(&mut self, nodes: &[usize]) {
        self.ends.extend(nodes);
        self.ends.sort_unstable();
        self.ends.dedup();
    }
}

impl Capture {
    fn invalidate(&mut self, failure: Failure) -> Failure {
        self.fault.get_or_insert_with(|| failure.detail.clone());
        failure
    }

    fn check(&self) -> Result {
        let refusal = |cause| {
            fail!(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call broke the capture: {cause}")
        };
        self.fault.as_ref().map(refusal).map_or(Ok(()), Err)
    }

    /// Whether the legacy stream would wait for one of its streams.
    fn blocks(&self, legacy: &Stream) -> bool {
        self.members
            .iter()
            .any(|Member { stream, .. }| stream.is_blocking && stream.context.id == legacy.context.id)
    }

    fn check_is_complete(&self) -> Result {
        self.check()?;
        let is_right_thread =
            self.mode == Mode::CU_STREAM_CAPTURE_MODE_RELAXED || self.thread == thread::current().id();
        ensure!(
            is_right_thread,
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
            "the capture began on another thread"
        );
        let joined = definitions().ancestry(&self.members[0].ends);
        let is_joined =
            self.members[1..].iter().flat_map(|member| &member.ends).all(|end| joined.contains(end));
        ensure!(
            is_joined,
            CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
            "a stream that was forked has work that was not joined"
        );
        Ok(())
    }
}

/// The indices of the stream's capture, and of the stream in it.
fn locate(captures: &[Capture], stream: &Stream) -> Option<(usize, usize)> {
    let member = |capture: &Capture| capture.members.iter().position(|member| member.stream.is(stream));
    captures.iter().enumerate().find_map(|(index, capture)| Some((index, member(capture)?)))
}

fn implicit() -> Failure {
    fail!(
        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
        "the legacy stream would wait for a blocking stream that is capturing"
    )
}

/// Breaks the captures that a call offends, and fails if there are any.
fn forbid(offends: impl Fn(&Capture) -> bool, failure: impl Fn() -> Failure) -> Result {
    let mut outcome = Ok(());
    for capture in CAPTURES.lock().iter_mut().filter(|capture| offends(capture)) {
        outcome = Err(capture.invalidate(failure()));
    }
    outcome
}

/// A launch that is refused breaks its stream's capture.
pub fn break_with(stream: &Stream, failure: Failure) -> Failure {
    let mut captures = CAPTURES.lock();
    match locate(&captures, stream) {
        Some((index, _)) => captures[index].invalidate(failure),
        None => failure,
    }
}

/// For what a graph cannot replay: `what` is the subject of "cannot be captured".
pub fn refuse(stream: &Stream, what: &str) -> Result {
    forbid(|capture| stream.is_legacy() && capture.blocks(stream), implicit)?;
    let is_member = |capture: &Capture| capture.members.iter().any(|member| member.stream.is(stream));
    forbid(is_member, || fail!(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "{what} cannot be captured"))
}

pub fn refuse_context_sync(context: &Context) -> Result {
    forbid(
        |capture| {
            capture.members.iter().any(|member| {
                [&*member.stream.context, member.stream.context.primary_or_self()]
                    .iter()
                    .any(|own| own.id == context.id)
            })
        },
        || {
            fail!(
                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                "a context cannot be synced while one of its streams is capturing"
            )
        },
    )
}

/// For calls that only relaxed captures, or a relaxed thread, allow.
pub fn refuse_unless_relaxed(what: &str) -> Result {
    let own = THREAD_MODE.get();
    let offends = |capture: &Capture| {
        ![own, capture.mode].contains(&Mode::CU_STREAM_CAPTURE_MODE_RELAXED)
            && ([own, capture.mode] == [Mode::CU_STREAM_CAPTURE_MODE_GLOBAL; 2]
                || capture.thread == thread::current().id())
    };
    forbid(offends, || {
        fail!(
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "{what} is not allowed during a capture that is not relaxed"
        )
    })
}

/// Looks at the stream's capture, if it has one, and at its index among the members.
pub fn inspect<T>(stream: &Stream, look: impl FnOnce(&mut Capture, usize) -> T) -> Result<Option<T>> {
    let mut captures = CAPTURES.lock();
    if stream.is_legacy() && captures.iter().any(|capture| capture.blocks(stream)) {
        return Err(implicit());
    }
    Ok(locate(&captures, stream).map(|(index, member)| look(&mut captures[index], member)))
}

/// Changes the stream's capture, if it has one, which must be unbroken.
fn change<T>(stream: &Stream, change: impl FnOnce(usize, &mut Member) -> Result<T>) -> Result<Option<T>> {
    let mut captures = CAPTURES.lock();
    let Some((index, member)) = locate(&captures, stream) else { return Ok(None) };
    let capture = &mut captures[index];
    capture.check()?;
    change(capture.graph, &mut capture.members[member]).map(Some)
}

/// Adds a node if the stream is capturing, and says whether it is.
pub fn add(stream: &Stream, action: impl FnOnce() -> Result<Action>) -> Result<bool> {
    if locate(&CAPTURES.lock(), stream).is_none() {
        return Ok(false);
    }
    let action = action()?;
    let add = |graph, member: &mut Member| {
        member.ends = vec![definitions().add(graph, action, &member.ends)?];
        Ok(())
    };
    Ok(change(stream, add)?.is_some())
}

pub fn set_dependencies(stream: &Stream, nodes: &[usize], replaces: bool) -> Result {
    let set = |graph, member: &mut Member| {
        definitions().check_members(graph, nodes)?;
        member.ends.retain(|_| !replaces);
        member.follow(nodes);
        Ok(())
    };
    change(stream, set)?.ok_or_else(|| fail!(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing"))
}

/// Begins a capture, into a new graph unless one is given with the nodes to follow.
pub fn begin(stream: &Stream, mode: Mode, target: Option<(usize, &[usize])>) -> Result {
    ensure!(mode.name().is_some(), CUDA_ERROR_INVALID_VALUE, "{mode:?} is not a mode of capture");
    ensure!(!stream.is_legacy(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
    let mut captures = CAPTURES.lock();
    let mut member = Member::new(stream, Vec::new());
    ensure!(locate(&captures, stream).is_none(), CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    let graph = match target {
        Some((graph, nodes)) => {
            definitions().check_members(graph, nodes)?;
            member.follow(nodes);
            graph
        }
        None => definitions().create(None)?,
    };
    let id = handles::fresh() as u64;
    let thread = thread::current().id();
    captures.push(Capture { id, graph, mode, thread, fault: None, members: vec![member] });
    Ok(())
}

/// Ends a capture and returns its graph. If that fails, the graph is destroyed unless a node owns it.
pub fn end(stream: &Stream) -> Result<usize> {
    let mut captures = CAPTURES.lock();
    let found = locate(&captures, stream);
    let (index, member) =
        found.ok_or_else(|| fail!(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing"))?;
    if member != 0 {
        let failure = fail!(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream");
        return Err(captures[index].invalidate(failure));
    }
    let capture = captures.remove(index);
    capture.check_is_complete().inspect_err(|_| _ = definitions().destroy_root(capture.graph))?;
    Ok(capture.graph)
}

/// Drops the captures that began on streams that are being destroyed.
pub fn abandon(is_destroyed: impl Fn(&Stream) -> bool) {
    for capture in CAPTURES.lock().extract_if(.., |capture| is_destroyed(&capture.members[0].stream)) {
        let _ = definitions().destroy_root(capture.graph);
    }
}

/// Where the stream is in its capture, if it has one.
pub fn place(stream: &Stream) -> Result<Option<Place>> {
    let mut captures = CAPTURES.lock();
    let Some((index, member)) = locate(&captures, stream) else { return Ok(None) };
    let capture = &mut captures[index];
    capture.check().map(|()| Some(Place { capture: capture.id, ends: capture.members[member].ends.clone() }))
}

impl Place {
    fn stale() -> Failure {
        fail!(CUDA_ERROR_INVALID_VALUE, "the event was last recorded in a capture that has ended")
    }

    /// Why the host cannot ask about an event that was recorded here. That breaks the capture.
    pub fn refusal(&self) -> Failure {
        let failure = || fail!(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture");
        forbid(|capture| capture.id == self.capture, failure).err().unwrap_or_else(Self::stale)
    }

    /// Makes the stream's later work follow this place, which brings the stream into the capture.
    pub fn hold_back(&self, stream: &Stream) -> Result {
        let mut captures = CAPTURES.lock();
        let own = captures.iter().position(|capture| capture.id == self.capture).ok_or_else(Self::stale)?;
        captures[own].check()?;
        match locate(&captures, stream) {
            None if stream.is_legacy() => return Err(captures[own].invalidate(implicit())),
            None => captures[own].members.push(Member::new(stream, self.ends.clone())),
            Some((index, member)) if index == own => captures[own].members[member].follow(&self.ends),
            Some((index, _)) => {
                let failure = fail!(
                    CUDA_ERROR_STREAM_CAPTURE_MERGE,
                    "the event and the stream are in different captures"
                );
                let failure = captures[index].invalidate(failure);
                return Err(captures[own].invalidate(failure));
            }
        }
        Ok(())
    }
}

/// A wait for an event that was recorded outside any capture, if at all. Says whether the stream is capturing.
pub fn wait_for_outside(stream: &Stream, is_recorded: bool) -> Result<bool> {
    let mut captures = CAPTURES.lock();
    let Some((index, _)) = locate(&captures, stream) else { return Ok(false) };
    captures[index].check()?;
    if is_recorded {
        let failure = fail!(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a capture cannot wait for work outside it");
        return Err(captures[index].invalidate(failure));
    }
    Ok(true)
}
