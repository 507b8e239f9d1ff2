//! The state of each capture, whoever began it: what its graph must keep alive.
//!
//! A graph of this crate's holds that itself. Another library's graph is given a user object that holds it, which
//! the driver releases once the graph, its clones and its executables are gone and their launches have finished.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use cupria_sys::driver::{
    self, CUfunction, CUgraph, CUresult, CUstream, CUstreamCaptureStatus, CUuserObject, CUuserObject_flags,
    CUuserObjectRetain_flags,
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::release::before_capturing;
use super::{Operand, Operands, SharedOwner, Trace, Tracer, drop_later};
use crate::error::fetch;
use crate::{Context, Error, Kernel, Result, Stream};

/// By the driver's id of the capture.
static CAPTURES: Mutex<BTreeMap<u64, Weak<Capture>>> = Mutex::new(BTreeMap::new());
/// The captures that this crate has begun and not ended.
static OPEN: Mutex<Vec<Streams>> = Mutex::new(Vec::new());
/// How many those are, which each copy asks.
static OPEN_COUNT: AtomicUsize = AtomicUsize::new(0);

struct Streams {
    id: u64,
    origin: Stream,
    /// Forks that have been joined. More work on one would have to be joined again.
    joined: Vec<Stream>,
}

pub(crate) struct Capture {
    pub(crate) id: u64,
    pub(crate) is_foreign: bool,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    kernels: FxHashMap<CUfunction, Kernel>,
    operands: Vec<Operand>,
    /// The handles of the streams that an array drew into the capture, each with that array's stream.
    guests: Vec<(CUstream, Stream)>,
}

/// Whether this crate may be capturing a graph on any stream. It does not call the driver.
#[doc(hidden)]
#[inline]
pub fn may_be_building_graph() -> bool {
    OPEN_COUNT.load(Ordering::Relaxed) > 0 && !driver::forked()
}

/// A capture of this crate's, which counts as open until this is dropped.
pub(crate) struct OpenCapture(pub(crate) Arc<Capture>);

impl OpenCapture {
    pub(crate) fn new(id: u64, origin: &Stream) -> Self {
        OPEN.lock().push(Streams { id, origin: origin.clone(), joined: Vec::new() });
        OPEN_COUNT.fetch_add(1, Ordering::Relaxed);
        let capture = Arc::new(Capture { id, is_foreign: false, contents: Mutex::default() });
        CAPTURES.lock().insert(id, Arc::downgrade(&capture));
        Self(capture)
    }
}

impl Drop for OpenCapture {
    fn drop(&mut self) {
        OPEN_COUNT.fetch_sub(1, Ordering::Relaxed);
        if !driver::forked() {
            let closed = OPEN.lock().extract_if(.., |open| open.id == self.0.id).next();
            // Its streams may be destroyed, which must not happen under the lock.
            drop(closed);
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        if !driver::forked() {
            CAPTURES.lock().remove(&self.id);
        }
    }
}

impl Capture {
    /// The capture with this id, which `stream` is in.
    pub(super) fn of(stream: &Stream, id: u64) -> Result<Arc<Self>> {
        let known = CAPTURES.lock().get(&id).and_then(Weak::upgrade);
        if let Some(known) = known {
            return Ok(known);
        }
        before_capturing();
        let mut status = CUstreamCaptureStatus::default();
        let mut graph = CUgraph::default();
        // SAFETY: the stream is alive, the two places are valid, and the other results are optional.
        stream.call(|raw| unsafe {
            Ok(driver::cuStreamGetCaptureInfo_v2(
                raw,
                &mut status,
                null_mut(),
                &mut graph,
                null_mut(),
                null_mut(),
            )?)
        })?;
        // No other thread may find it before the graph is certain to hold it.
        let capture = Arc::new(Self { id, is_foreign: true, contents: Mutex::default() });
        // SAFETY: the driver has just given the graph, which lives until the capture has ended.
        unsafe { Self::attach(graph, capture.clone()) }.map_err(|error| {
            error.explained("the graph that is being captured could not be given what it uses")
        })?;
        CAPTURES.lock().insert(id, Arc::downgrade(&capture));
        Ok(capture)
    }

    /// Has the driver keep `owner` for as long as `graph`, or anything made from it, can run.
    ///
    /// # Safety
    /// The graph must be alive.
    pub(crate) unsafe fn attach(graph: CUgraph, owner: SharedOwner) -> Result<CUuserObject> {
        /// # Safety
        /// `owner` must come from `Box::<SharedOwner>::into_raw`, and not be used again.
        unsafe extern "C" fn let_go(owner: *mut c_void) {
            // This is one of the driver's threads, where CUDA may not be called.
            // SAFETY: the driver passes back, once, the pointer that `attach` gave it.
            drop_later(unsafe { Box::from_raw(owner.cast::<SharedOwner>()) });
        }
        let pointer = Box::into_raw(Box::new(owner));
        let no_sync = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
        // SAFETY: the contract gives a live graph, which takes the object's reference. The driver calls `let_go`
        // once, and only if the object is created.
        unsafe {
            let object =
                fetch(|object| driver::cuUserObjectCreate(object, pointer.cast(), Some(let_go), 1, no_sync))
                    .inspect_err(|_| drop(Box::from_raw(pointer)))?;
            driver::cuGraphRetainUserObject(
                graph,
                object,
                1,
                CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0,
            )
            .inspect_err(|_| _ = driver::cuUserObjectRelease(object, 1))?;
            Ok(object)
        }
    }

    pub(super) fn keep(&self, operands: Operands) {
        if self.is_foreign {
            operands.iter().for_each(Operand::allow_unseen_uses);
        }
        self.contents.lock().operands.extend(operands);
    }

    /// A stream stays in a capture until its end, so all the further work of `guest` must be joined to `host`.
    pub(super) fn admit(&self, guest: &Stream, host: Stream) {
        self.contents.lock().guests.push((guest.raw_for_call(), host));
    }

    pub(super) fn host_of(&self, guest: &Stream) -> Option<Stream> {
        self.contents
            .lock()
            .guests
            .iter()
            .find(|(raw, _)| guest.has_handle(*raw))
            .map(|(_, host)| host.clone())
    }

    pub(crate) fn keep_kernel(&self, function: CUfunction, kernel: &Kernel) {
        self.contents.lock().kernels.entry(function).or_insert_with(|| kernel.clone());
    }

    pub(crate) fn kernel(&self, function: CUfunction) -> Option<Kernel> {
        self.contents.lock().kernels.get(&function).cloned()
    }

    pub(crate) fn kernels(&self) -> Vec<Kernel> {
        self.contents.lock().kernels.values().cloned().collect()
    }

    pub(crate) fn for_each_operand(&self, visit: impl FnMut(&Operand)) {
        self.contents.lock().operands.iter().for_each(visit);
    }

    pub(crate) fn is_open(id: u64) -> bool {
        OPEN.lock().iter().any(|open| open.id == id)
    }

    /// Whether any is open in a context that `is_wanted`. That of a branch may have ended with its parent's.
    fn is_any_open_in(is_wanted: impl Fn(&Context) -> bool) -> bool {
        let origins: Vec<_> = OPEN.lock().iter().map(|open| open.origin.clone()).collect();
        let is_open = |origin: &Stream| origin.is_capturing().unwrap_or_else(|_| !origin.is_lost());
        origins.iter().any(|origin| {
            origin.known_state().is_some_and(|state| is_wanted(&state.context)) && is_open(origin)
        })
    }

    pub(crate) fn is_any_open() -> bool {
        Self::is_any_open_in(|_| true)
    }

    /// The driver would invalidate the capture, and that of a conditional's body beyond repair.
    pub(crate) fn check_none_open_in(context: &Context) -> Result<()> {
        if !Self::is_any_open_in(|other| context.covers(other)) {
            return Ok(());
        }
        let problem = "the device cannot be synchronized while one of its streams is capturing a graph";
        Err(Error::driver(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, problem))
    }
}

impl Trace for Capture {
    fn trace(&self, tracer: &mut dyn Tracer) {
        if let Some(contents) = self.contents.try_lock() {
            contents.operands.iter().for_each(|operand| operand.trace(tracer));
        }
    }
}

impl Stream {
    /// The id of the capture that the stream is in, unless that is invalidated.
    pub(crate) fn capture_id(&self) -> Result<Option<u64>> {
        if self.is_legacy() {
            return Ok(None);
        }
        let mut status = CUstreamCaptureStatus::default();
        let mut id = 0;
        // SAFETY: `self` keeps the stream alive, and both pointers are valid.
        self.call(|raw| Ok(unsafe { driver::cuStreamGetCaptureInfo_v1(raw, &mut status, &mut id) }?))?;
        Ok((status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE).then_some(id))
    }

    /// Notes that this fork has been joined to another stream of the capture.
    pub(crate) fn mark_joined(&self, capture: u64) {
        if let Some(open) = OPEN.lock().iter_mut().find(|open| open.id == capture) {
            open.joined.push(self.clone());
        }
    }

    /// The stream that takes this one's further work in a capture: itself, until it is joined.
    pub(crate) fn successor_in(&self, capture: u64) -> Self {
        let open = OPEN.lock();
        let open = open.iter().find(|open| open.id == capture && open.joined.contains(self));
        open.map_or(self, |open| &open.origin).clone()
    }
}
