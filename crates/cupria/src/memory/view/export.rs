//! Handing a view to another library. An export is a use, on the consumer's stream.

use std::sync::Arc;

use cupria_sys::driver::{CU_STREAM_LEGACY, CUstream};

use super::StridedView;
use crate::context::ContextLifetime;
use crate::track::{self, Postponed, Tracked, Uses};
use crate::{Producer, Result, Stream, Submission};

const WHAT: &str = "an exported array";

/// Dropped when the consumer lets go, which is after it has enqueued its last work on the memory.
struct Export {
    /// With the consumer's stream or, if that is not known, any of its context.
    used: Option<(StridedView, Stream)>,
    knows_stream: bool,
}

impl Drop for Export {
    fn drop(&mut self) {
        if let Some((view, consumer)) = self.used.take() {
            let knows_stream = self.knows_stream;
            consumer.lifetime().release(WHAT, move || end_export(view, &consumer, knows_stream));
        }
    }
}

fn end_export(view: StridedView, consumer: &Stream, knows_stream: bool) -> Result<()> {
    let needs_no_order =
        |uses: &Uses| uses.gone().is_some() || (knows_stream && uses.is_freed_on(consumer.identity()));
    if view.buffer().is_some_and(|buffer| needs_no_order(buffer.uses())) {
        return Ok(());
    }
    if !knows_stream || !consumer.is_kept_alive()? {
        // Its library may have destroyed the stream, and the driver can crash on such a handle.
        let bytes = view
            .buffer()
            .map_or((view.span().end - view.span().start) as usize, |buffer| buffer.allocation_range().1);
        let let_go = Postponed::new(WHAT, bytes, move || {
            drop(view);
            Ok(())
        });
        let_go.after_sync_of(vec![consumer.context()?]).enqueue();
        return Ok(());
    }
    note_use(&view, consumer)
}

/// Unlike work on the view, this neither orders its producer nor waits for room.
fn note_use(view: &StridedView, consumer: &Stream) -> Result<()> {
    let held;
    let mut submission = Submission::new(consumer);
    match view.buffer() {
        Some(buffer) => submission.add_buffer(buffer),
        None => {
            held = Tracked::new(vec![Arc::new(view.clone())], ContextLifetime::NONE);
            submission.add_object(&held);
        }
    }
    submission.submit_to(|_, _| Ok(()))
}

impl StridedView {
    /// Whether [`hand_over`](Self::hand_over) has anything to ask of the driver.
    #[inline]
    #[doc(hidden)]
    pub fn needs_handing_over(&self, producer: Option<&Producer>, consumer: CUstream) -> bool {
        let canonical = |raw: CUstream| if raw.is_null() { CU_STREAM_LEGACY } else { raw };
        producer.is_some_and(|producer| canonical(producer.stream()) != canonical(consumer))
            || (self.buffer().is_some() && self.device.has_streams())
    }

    /// Orders later work on `consumer` after the work now on `producer`, and on the streams of the view's buffer.
    /// A default stream that is not bound is that of the view's device. The host does not wait.
    ///
    /// # Safety
    /// The producer's stream must be a default one, or alive.
    #[doc(hidden)]
    pub unsafe fn hand_over(&self, producer: Option<&Producer>, consumer: &Stream) -> Result<()> {
        self.buffer().into_iter().for_each(|buffer| buffer.uses().note_export());
        let device = self.working_device()?;
        let consumer = consumer.bind_to(device)?;
        // SAFETY: the contract gives a default or live stream.
        let producer = producer.map(|producer| unsafe { producer.bind(device) }).transpose()?;
        if let Some(producer) = producer.filter(|producer| !producer.is_same_stream(&consumer)) {
            // A capture cannot wait for work outside it, and a default stream cannot join one.
            let theirs = producer.capture_id()?;
            let ours = consumer.capture_id()?;
            if theirs == ours || (ours.is_none() && !consumer.is_default()) {
                consumer.wait(&producer)?;
            }
        }
        self.buffer().map_or(Ok(()), |buffer| buffer.hand_over_to(&consumer))
    }

    /// The view to export to a library that will work with it on `consumer`. Once that and its exports are gone,
    /// the memory lasts until the work then on `consumer` has run. If `consumer` is another library's stream and
    /// has no owner, it may be destroyed by then, so the memory lasts until the next device sync instead.
    #[doc(hidden)]
    pub fn used_on(&self, consumer: &Stream) -> Result<Self> {
        track::before_allocating();
        let consumer = consumer.bind_to(self.working_device()?)?;
        if consumer.may_be_captured()? {
            note_use(self, &consumer)?;
        }
        Ok(self
            .clone()
            .with_owner(Box::new(Export { used: Some((self.clone(), consumer)), knows_stream: true })))
    }

    /// The same for a library that names no stream. The memory then lasts until the next device sync.
    #[doc(hidden)]
    pub fn used_on_any_stream(&self) -> Result<Self> {
        track::before_allocating();
        self.buffer().into_iter().for_each(|buffer| buffer.uses().allow_unseen());
        let used = Some((self.clone(), Stream::legacy_default().bind_to(self.working_device()?)?));
        Ok(self.clone().with_owner(Box::new(Export { used, knows_stream: false })))
    }
}
