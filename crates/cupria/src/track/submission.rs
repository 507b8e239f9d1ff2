//! One piece of work on its way to a stream, with all that it uses.

use std::borrow::Cow;
use std::sync::Arc;

use cupria_sys::driver::CUstream;
use smallvec::SmallVec;

use super::timeline::PendingOwner;
use super::{Capture, Operand, Operands, Producer, SharedOwner, Tracked, Uses};
use crate::context::{ContextLifetime, outside_capture};
use crate::{Argument, Buffer, Event, ForeignArray, Result, Stream};

/// An object of another language that outlives a call, and that a graph can keep for longer.
pub trait Borrowed: Sync {
    /// A reference that keeps the object alive.
    fn to_owner(&self) -> SharedOwner;

    /// The same for each reference to one object, and for no other object that is alive.
    fn identity(&self) -> usize;
}

impl Borrowed for SharedOwner {
    fn to_owner(&self) -> SharedOwner {
        self.clone()
    }

    fn identity(&self) -> usize {
        Arc::as_ptr(self).addr()
    }
}

#[derive(Clone, Copy)]
enum Used<'a> {
    Buffer(&'a Buffer),
    Object(&'a Tracked),
    /// With the index of its producer, if it has one.
    Borrowed(&'a dyn Borrowed, Option<u16>),
}

impl<'a> Used<'a> {
    #[inline(always)]
    fn uses(self) -> Option<&'a Uses> {
        match self {
            Self::Buffer(buffer) => Some(buffer.uses()),
            Self::Object(object) => Some(object.uses()),
            Self::Borrowed(..) => None,
        }
    }
}

/// Work for a stream, and what it uses. None of that is freed before the work has run or, if the work is captured,
/// while its graph can run.
///
/// Launches, copies and fills make their own. A program needs one only to pass a bare address to other code:
///
/// ```
/// use cupria::sys::driver::cuMemsetD8Async;
/// use cupria::{Device, Submission};
///
/// let device = Device::new(0)?;
/// let (first, second) = (device.create_stream()?, device.create_stream()?);
/// let bytes = first.alloc::<u8>(64)?.into_bytes();
/// let mut submission = Submission::new(&second);
/// submission.add(&bytes)?;
/// // SAFETY: the range is the buffer's, which is not freed until the fill has run.
/// submission.submit(|stream| Ok(unsafe { cuMemsetD8Async(bytes.address(), 0, 64, stream) }?))?;
/// # Ok::<(), cupria::Error>(())
/// ```
pub struct Submission<'a> {
    stream: &'a Stream,
    identity: usize,
    /// Whether the stream is bound, and nothing that is used is new to it or belongs to another.
    is_on_one_stream: bool,
    /// Whether any resource may forget the stream before the work is enqueued.
    may_be_pruned: bool,
    used: SmallVec<[Used<'a>; 16]>,
    producers: SmallVec<[Producer; 2]>,
    /// Each with the index of its array's producer.
    holds: Vec<(PendingOwner, Option<u16>)>,
    array_bytes: usize,
}

/// Where work goes, and the streams that must wait for it.
struct Route<'a> {
    stream: Cow<'a, Stream>,
    capture: Option<Arc<Capture>>,
    followers: SmallVec<[Stream; 2]>,
}

impl<'a> Route<'a> {
    fn to(stream: Cow<'a, Stream>) -> Self {
        Self { stream, capture: None, followers: SmallVec::new() }
    }
}

impl<'a> Submission<'a> {
    /// Starts with nothing in use.
    #[inline(always)]
    pub fn new(stream: &'a Stream) -> Self {
        Self {
            stream,
            identity: stream.identity(),
            is_on_one_stream: stream.known_state().is_some(),
            may_be_pruned: false,
            used: SmallVec::new(),
            producers: SmallVec::new(),
            holds: Vec::new(),
            array_bytes: 0,
        }
    }

    /// The stream that it was made for.
    #[inline(always)]
    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    /// Adds what a launch with this argument would use: a buffer, a slice, a view, a texture or a tensor map.
    #[inline(always)]
    pub fn add(&mut self, used: &'a (impl Argument + ?Sized)) -> Result<()> {
        used.add_uses(self)
    }

    #[inline(always)]
    pub(crate) fn add_buffer(&mut self, buffer: &'a Buffer) {
        if !buffer.uses().is_freed_on(self.identity) {
            self.look_for_stream(buffer.uses());
        }
        self.used.push(Used::Buffer(buffer));
    }

    #[inline(always)]
    pub(crate) fn add_object(&mut self, object: &'a Tracked) {
        self.look_for_stream(object.uses());
        self.used.push(Used::Object(object));
    }

    #[inline(always)]
    fn look_for_stream(&mut self, uses: &Uses) {
        self.is_on_one_stream &= uses.knows(self.identity);
        self.may_be_pruned = true;
    }

    /// Adds an object that only a graph must keep alive, such as a struct that owns what it points to.
    #[doc(hidden)]
    pub fn add_for_graphs(&mut self, object: &'a dyn Borrowed) {
        self.used.push(Used::Borrowed(object, None));
    }

    /// Holds `owner` until the work has run. `size` bytes at `address` count towards the bound on what is held.
    pub fn hold(&mut self, owner: SharedOwner, address: u64, size: usize) {
        self.is_on_one_stream = false;
        self.holds.push((PendingOwner { owner, range: (address, size) }, None));
    }

    /// Orders the work with another library's stream, in both directions.
    ///
    /// # Safety
    /// That must be a default stream, or live for as long as the work can be submitted.
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn order_with(&mut self, producer: Producer) {
        self.index_of(producer);
    }

    /// Adds another library's array, which `object` keeps alive. The work is ordered with its producer, and holds
    /// it unless its library [is stream-ordered](super::ArrayLibrary::is_stream_ordered).
    ///
    /// # Safety
    /// The array must be valid while `object` lives, and its producer be as for [`order_with`](Self::order_with).
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn add_array(&mut self, array: &ForeignArray, object: &'a dyn Borrowed) {
        let index = array.producer.and_then(|producer| self.index_of(producer).try_into().ok());
        if index.is_some() {
            self.used.push(Used::Borrowed(object, index));
            self.array_bytes = self.array_bytes.saturating_add(array.size.unwrap_or(0));
        }
        if !(index.is_some() && array.producer.is_some_and(|producer| producer.is_stream_ordered())) {
            self.is_on_one_stream = false;
            self.holds.push((
                PendingOwner { owner: object.to_owner(), range: (array.address, array.size.unwrap_or(0)) },
                index,
            ));
        }
    }

    #[inline(always)]
    fn index_of(&mut self, producer: Producer) -> usize {
        self.producers.iter().position(|known| known.is_same(&producer)).unwrap_or_else(|| {
            self.is_on_one_stream &= producer.is(self.stream);
            self.producers.push(producer);
            self.producers.len() - 1
        })
    }

    /// Adds what earlier work has [stored](Self::to_operands), with the streams that its libraries have now.
    #[inline(always)]
    pub(crate) fn add_operands(&mut self, operands: &'a [Operand]) -> Result<()> {
        operands.iter().try_for_each(|operand| match operand {
            Operand::Buffer(buffer) => {
                self.add_buffer(buffer);
                Ok(())
            }
            _ => self.add_other_operand(operand),
        })
    }

    #[inline(never)]
    fn add_other_operand(&mut self, operand: &'a Operand) -> Result<()> {
        let mut index_of = |producer: &Producer, array| match self
            .producers
            .iter()
            .position(|known| known.is_same(producer))
        {
            Some(index) => Ok(index),
            None => producer.refreshed(array).map(|producer| self.index_of(producer)),
        };
        match operand {
            Operand::Buffer(buffer) => self.add_buffer(buffer),
            Operand::Object(object) => self.add_object(object),
            Operand::Producer(producer) => _ = index_of(producer, None)?,
            Operand::Array(owner, producer) => {
                let index = index_of(producer, Some(owner))?;
                self.used.push(Used::Borrowed(owner, index.try_into().ok()));
            }
        }
        Ok(())
    }

    /// All that the work uses, for work that will be repeated.
    pub(crate) fn to_operands(&self) -> Operands {
        self.operands_but(|_| false, |_| false)
    }

    /// Leaves out some buffers, and the arrays of the producers with some indices.
    fn operands_but(
        &self,
        leaves_out_buffer: impl Fn(&Buffer) -> bool,
        leaves_out: impl Fn(usize) -> bool,
    ) -> Operands {
        let mut operands = Operands::new();
        let mut owners = Vec::new();
        for &used in &self.used {
            match used {
                Used::Buffer(buffer) if leaves_out_buffer(buffer) => {}
                Used::Buffer(buffer) => operands.push(Operand::Buffer(buffer.clone())),
                Used::Object(object) => operands.push(Operand::Object(object.clone())),
                Used::Borrowed(_, Some(index)) if leaves_out(index.into()) => {}
                Used::Borrowed(array, Some(index)) => {
                    operands.push(Operand::Array(array.to_owner(), self.producers[usize::from(index)]));
                }
                Used::Borrowed(object, None) => owners.push(object.to_owner()),
            }
        }
        let held =
            self.holds.iter().filter(|(_, index)| !index.is_some_and(|index| leaves_out(index.into())));
        owners.extend(held.map(|(hold, _)| hold.owner.clone()));
        if !owners.is_empty() {
            operands.push(Operand::Object(Tracked::new(owners, ContextLifetime::NONE)));
        }
        let producers = self.producers.iter().filter(|producer| !producer.needs_its_array());
        operands.extend(producers.copied().map(Operand::Producer));
        operands
    }

    /// Whether the work uses a buffer, an array or an object of the driver's.
    #[doc(hidden)]
    pub fn uses_resources(&self) -> bool {
        !(self.holds.is_empty() && self.used.iter().all(|used| matches!(used, Used::Borrowed(_, None))))
    }

    /// Whether a drop would free anything.
    #[inline(always)]
    pub(crate) fn needs_drop(&self) -> bool {
        self.used.spilled() | self.producers.spilled() | (self.holds.capacity() != 0)
    }

    /// Whether the work would go into a graph, because its stream or that of one of its arrays is capturing.
    #[doc(hidden)]
    pub fn would_be_captured(&self) -> Result<bool> {
        self.producers.iter().try_fold(self.stream.is_capturing()?, |is_any, producer| {
            // SAFETY: whoever added the producer keeps its stream alive.
            Ok(is_any || unsafe { producer.bind(self.stream.device()?) }?.may_be_captured()?)
        })
    }

    /// Calls `enqueue` with the handle of the stream that takes the work, inside that stream's context.
    #[inline(always)]
    pub fn submit<T>(&mut self, enqueue: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        self.submit_to(|stream, _| {
            stream.prepare_for_hold_up();
            stream.enter(enqueue)
        })
    }

    /// The same for a copy or a fill, which cannot wait for later work.
    #[inline(always)]
    pub(crate) fn submit_copy<T>(&mut self, enqueue: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        self.submit_to(|stream, _| stream.enter(enqueue))
    }

    /// Calls `enqueue` with the bound stream that takes the work, and the capture that this is in.
    #[inline(always)]
    pub(crate) fn submit_to<T>(
        &mut self,
        enqueue: impl FnOnce(&Stream, Option<&Capture>) -> Result<T>,
    ) -> Result<T> {
        let may_be_captured = self.stream.may_be_captured()?;
        let route =
            if self.is_on_one_stream && !may_be_captured { None } else { Some(self.begin(may_be_captured)?) };
        let (stream, capture) =
            route.as_ref().map_or((self.stream, None), |route| (&route.stream, route.capture.as_deref()));
        let outcome = enqueue(stream, capture);
        self.note_time(stream);
        if route.is_none() && !(self.may_be_pruned && self.was_pruned()) {
            // There is nothing to drop, and the call would be to code that the driver has left cold.
            std::mem::forget(route);
            return outcome;
        }
        // Even refused work may be enqueued in part, and a stream that has joined a capture must rejoin.
        let finished = self.finish(route);
        outcome.and_then(|value| finished.map(|()| value))
    }

    /// The arrays whose libraries answer for them once the work is on the stream, and their size together.
    pub(crate) fn ordered_arrays(&self) -> (impl Iterator<Item = &'a dyn Borrowed>, usize) {
        let arrays = self.used.iter().filter_map(|used| match *used {
            Used::Borrowed(array, Some(_)) => Some(array),
            _ => None,
        });
        (arrays, self.array_bytes)
    }

    /// Lets `enqueue` take work that needs no call of the driver's before it or after it, and returns whether it has.
    pub(crate) fn submit_if_simple(&mut self, enqueue: impl FnOnce(&Self) -> bool) -> Result<bool> {
        let is_taken = self.is_on_one_stream && enqueue(self);
        if is_taken {
            self.note_time(self.stream);
            if self.may_be_pruned && self.was_pruned() {
                self.finish(None)?;
            }
        }
        Ok(is_taken)
    }

    /// Lets a later sync of `stream`, or a wait for it, show that the work is over.
    #[inline(always)]
    fn note_time(&self, stream: &Stream) {
        let time = super::now();
        self.used.iter().filter_map(|used| used.uses()).for_each(|uses| uses.note_time(time));
        stream.known_state().into_iter().for_each(|state| state.progress.note_work_at(time));
    }

    #[inline(always)]
    fn was_pruned(&self) -> bool {
        self.used.iter().filter_map(|used| used.uses()).any(|uses| !uses.knows(self.identity))
    }

    #[inline(never)]
    fn begin(&mut self, may_be_captured: bool) -> Result<Route<'a>> {
        let mut route = Route::to(self.stream.bind()?);
        let mut capture = if may_be_captured { route.stream.capture_id()? } else { None };
        let was_capturing = capture.is_some();
        let mut is_in_capture = SmallVec::<[bool; 2]>::new();
        if !self.producers.is_empty() {
            is_in_capture = self.order_after_producers(&mut route, &mut capture)?;
        }
        let identity = route.stream.identity();
        for &used in self.used.iter().filter(|used| used.uses().is_some_and(|uses| !uses.knows(identity))) {
            match used {
                Used::Buffer(buffer) => buffer.check_is_valid(),
                Used::Object(object) => object.lifetime().check("an object that the work uses"),
                Used::Borrowed(..) => Ok(()),
            }?;
            if let Some(uses) = used.uses().filter(|_| capture.is_none()) {
                uses.order_after_allocation(&route.stream)?;
            }
        }
        if let Some(id) = capture {
            let capture = route.capture.insert(Capture::of(&route.stream, id)?);
            match capture.host_of(&route.stream) {
                Some(host) if !route.followers.iter().any(|known| known.is_same_stream(&host)) => {
                    route.followers.push(host);
                }
                None if !was_capturing && *route.stream == *self.stream => {
                    route
                        .followers
                        .first()
                        .into_iter()
                        .for_each(|host| capture.admit(&route.stream, host.clone()));
                }
                _ => {}
            }
            // A library that captures keeps its own arrays' memory for its graph, and a graph cannot keep the
            // memory that it is to free itself.
            capture.keep(self.operands_but(
                |buffer| buffer.is_graph_memory_of_open_capture(id),
                |producer| capture.is_foreign && is_in_capture[producer],
            ));
        } else if !self.holds.is_empty() {
            route.stream.state()?.make_room(self.holds.iter().map(|(hold, _)| &hold.range))?;
        }
        Ok(route)
    }

    /// Work behaves as if it ran on its arrays' streams, so it is captured if one of those is. Returns whether
    /// each producer is in the capture.
    fn order_after_producers(
        &self,
        route: &mut Route<'a>,
        capture: &mut Option<u64>,
    ) -> Result<SmallVec<[bool; 2]>> {
        let device = route.stream.device()?;
        let mut streams = SmallVec::<[(Option<Stream>, Option<u64>); 2]>::new();
        for producer in &self.producers {
            // SAFETY: whoever added the producer keeps its stream alive.
            let stream =
                (!producer.is(&route.stream)).then(|| unsafe { producer.bind(device) }).transpose()?;
            let its_capture = stream.as_ref().map_or(Ok(*capture), Stream::capture_id)?;
            streams.push((stream, its_capture));
        }
        let was_capturing = capture.is_some();
        if !was_capturing && let Some((Some(capturing), id)) = streams.iter().find(|(_, id)| id.is_some()) {
            *capture = *id;
            // The legacy stream cannot join a capture, and a thread's own would take its other work along.
            if route.stream.is_default() {
                route.stream = Cow::Owned(capturing.clone());
            }
        }
        let is_in_capture = streams.iter().map(|(_, id)| id == capture).collect();
        for (producer, (stream, id)) in self.producers.iter().zip(streams) {
            let is_ordered = id == *capture && (id.is_some() || !producer.is_only_for_captures());
            let is_new = |stream: &Stream| {
                !route.followers.iter().chain([&*route.stream]).any(|known| known.is_same_stream(stream))
            };
            if let Some(stream) = stream.filter(|stream| is_ordered && is_new(stream)) {
                let wait = || route.stream.wait(&stream);
                if id.is_some() && !was_capturing { super::between_releases(wait) } else { wait() }?;
                route.followers.push(stream);
            }
        }
        Ok(is_in_capture)
    }

    #[inline(never)]
    fn finish(&mut self, route: Option<Route<'a>>) -> Result<()> {
        let route = route.unwrap_or_else(|| Route::to(Cow::Borrowed(self.stream)));
        let noted = self.note_uses(&route);
        if noted.is_ok() || route.capture.is_some() {
            return noted;
        }
        // A use that is missed is a use after a free, so one that cannot be noted is waited for. A kernel's fault
        // is for the next sync to report.
        _ = outside_capture(|| route.stream.wait_until_idle());
        Ok(())
    }

    fn note_uses(&mut self, Route { stream, capture, followers }: &Route<'_>) -> Result<()> {
        let state = stream.state()?;
        let identity = stream.identity();
        let is_noted = |used: &&Used<'_>| match (capture, used) {
            (None, _) => true,
            (Some(capture), Used::Buffer(buffer)) => {
                !state.is_foreign() && buffer.is_graph_memory_of_open_capture(capture.id)
            }
            _ => false,
        };
        let mut end: Option<(Event, u64)> = None;
        let mut end = || {
            let recorded = end.take().map_or_else(|| stream.end_of_work(), Ok)?;
            Result::<_>::Ok(end.insert(recorded).clone())
        };
        for uses in self.used.iter().filter(is_noted).filter_map(|used| used.uses()) {
            if !uses.knows(identity) {
                uses.note(stream, state.is_foreign().then(&mut end).transpose()?.as_ref());
            }
        }
        followers.iter().try_for_each(|follower| follower.wait_event(&end()?.0))?;
        if capture.is_none() && !self.holds.is_empty() {
            state.hold_until(end()?.0, self.holds.drain(..).map(|(hold, _)| hold).collect());
        }
        Ok(())
    }
}

impl Stream {
    /// Gives `owner` to the graph that this crate is capturing on the stream, if there is one.
    #[doc(hidden)]
    pub fn keep_in_capture(&self, owner: SharedOwner) -> Result<()> {
        if let Some(id) = self.capture_id()?.filter(|&id| Capture::is_open(id)) {
            let object = Tracked::new(vec![owner], ContextLifetime::NONE);
            Capture::of(self, id)?.keep([Operand::Object(object)].into_iter().collect());
        }
        Ok(())
    }

    /// [Submits](Submission::submit_copy) work that uses these alone.
    #[inline(always)]
    pub(crate) fn submit_with<'a, U: Argument + ?Sized + 'a, T>(
        &self,
        used: impl IntoIterator<Item = &'a U>,
        enqueue: impl FnOnce(CUstream) -> Result<T>,
    ) -> Result<T> {
        let stream = self.bind()?;
        let mut submission = Submission::new(&stream);
        used.into_iter().try_for_each(|used| submission.add(used))?;
        submission.submit_copy(enqueue)
    }
}
