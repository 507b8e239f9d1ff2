//! Copies between views.

use cupria_sys::driver;

use super::StridedView;
use crate::{Error, ErrorKind, Result, Stream};

impl StridedView {
    pub(super) fn check_same_type(&self, source: &Self) -> Result<(), String> {
        let kind = |view: &Self| match view.data_type {
            Some(data_type) => data_type.to_string(),
            None => format!("{}-byte items", view.layout.item_size()),
        };
        if (self.data_type, self.layout.item_size()) == (source.data_type, source.layout.item_size()) {
            return Ok(());
        }
        Err(format!("the source holds {} and the destination {}", kind(source), kind(self)))
    }

    /// Refuses a copy from `source` that [`copy_from`](Self::copy_from) would refuse.
    #[doc(hidden)]
    pub fn check_copy_from(&self, source: &Self) -> Result<()> {
        let (to, from) = (&self.layout, &source.layout);
        let is_in_step = to.axes().zip(from.strides()).all(|((extent, a), &b)| extent == 1 || a == b);
        let written = self.span();
        let read = source.span();
        Err(Error::invalid(if self.is_read_only {
            "the destination is read-only".to_owned()
        } else if to.shape() != from.shape() {
            format!("the source has shape {:?} and the destination {:?}", from.shape(), to.shape())
        } else if let Err(problem) = self.check_same_type(source) {
            problem
        } else if to.volume() != 0 && !(is_in_step && to.is_contiguous()) {
            let from = from.strides();
            let to = to.strides();
            let problem = format!(
                "only views that are contiguous in the same order can be copied, not strides {from:?} to {to:?}"
            );
            return Err(Error::new(ErrorKind::Unsupported, problem));
        } else if written != read && written.start < read.end && read.start < written.end {
            "the source and the destination overlap".to_owned()
        } else {
            return Ok(());
        }))
    }

    /// Enqueues a copy of the elements of `source`. The views must agree in shape and type, and be
    /// contiguous in the same order of axes.
    pub fn copy_from(&self, source: &Self, stream: &Stream) -> Result<()> {
        self.check_copy_from(source)?;
        let size = self.layout.volume() * self.layout.item_size();
        if size == 0 || self.address == source.address {
            return Ok(());
        }
        stream.submit_with([source, self], |raw| {
            // SAFETY: each view is `size` packed bytes, which stay valid until the stream has used them.
            Ok(unsafe { driver::cuMemcpyAsync(self.address, source.address, size, raw) }?)
        })
    }

    /// The stream for a copy between these views when the caller names none: the legacy default stream of
    /// the device that holds either.
    #[doc(hidden)]
    pub fn default_copy_stream(&self, source: &Self) -> Result<Stream> {
        let device = if self.device.ordinal().is_some() { self } else { source }.working_device()?;
        Stream::legacy_default().bind_to(device)
    }
}
