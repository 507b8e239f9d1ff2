//! A launch that is checked and packed once, and enqueued many times.

use super::packer::Packed;
use super::submit::{make_ready, submit};
use super::{Arguments, LaunchConfig, Packer};
use crate::track::Operand;
use crate::{Kernel, Result, Stream, Submission, Trace, Tracer};

/// A kernel with its stream, configuration and arguments, from [`Stream::prepare`].
#[derive(Clone)]
pub struct PreparedLaunch<A> {
    stream: Stream,
    packed: Packed,
    /// Keeps what they borrow from being used otherwise.
    _arguments: A,
}

impl Stream {
    /// Does all of a [`launch`](Self::launch) but the enqueueing, for a loop that repeats one.
    ///
    /// ```
    /// # use cupria::prelude::*;
    /// # let stream = Device::new(0)?.create_stream()?;
    /// # let source = r#"extern "C" __global__ void add(int *total, int step) { *total += step; }"#;
    /// # let add = Program::new(source, ProgramOptions::new())?.compile(CodeKind::Cubin)?.kernel("add")?;
    /// let mut total = stream.alloc_zeros::<i32>(1)?;
    /// let step = stream.prepare(&add, LaunchConfig::new(1, 1), (&mut total, 2))?;
    /// for _ in 0..10 {
    ///     // SAFETY: the kernel writes one integer.
    ///     unsafe { step.launch() }?;
    /// }
    /// drop(step);
    /// assert_eq!(stream.download(&total)?, [20]);
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn prepare<A: Arguments>(
        &self,
        kernel: &Kernel,
        config: LaunchConfig,
        arguments: A,
    ) -> Result<PreparedLaunch<A>> {
        let mut packer = Packer::new(self, kernel);
        arguments.pack(&mut packer)?;
        let PreparedLaunch { stream, packed, .. } = packer.prepare(config)?;
        drop(packer);
        Ok(PreparedLaunch { stream, packed, _arguments: arguments })
    }
}

impl Packer<'_> {
    /// Like [`Stream::prepare`], for these arguments.
    pub fn prepare(&mut self, config: LaunchConfig) -> Result<PreparedLaunch<()>> {
        let stream = self.submission().stream().bind()?.into_owned();
        let packed = self.pack(config, &stream, false)?;
        config.blocks()?;
        make_ready(stream.state()?, &packed.kernel, &config)?;
        Ok(PreparedLaunch { stream, packed, _arguments: () })
    }
}

impl<A> PreparedLaunch<A> {
    /// Enqueues the kernel.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    #[inline(always)]
    #[track_caller]
    pub unsafe fn launch(&self) -> Result<()> {
        let Packed { kernel, config, operands, host_arrays, arguments } = &self.packed;
        let mut submission = Submission::new(&self.stream);
        submission.add_operands(operands)?;
        // SAFETY: the arguments were complete, the operands are what they use, and the contract covers the kernel.
        let outcome = unsafe { submit(&mut submission, kernel, config, arguments.of(kernel), host_arrays) };
        if !submission.needs_drop() {
            std::mem::forget(submission);
        }
        outcome
    }

    pub(crate) fn operands(&self) -> &[Operand] {
        &self.packed.operands
    }

    /// The kernel that it launches.
    #[inline(always)]
    pub fn kernel(&self) -> &Kernel {
        &self.packed.kernel
    }

    /// The stream that it launches on.
    #[inline(always)]
    pub fn stream(&self) -> &Stream {
        &self.stream
    }
}

impl<A> Trace for PreparedLaunch<A> {
    fn trace(&self, tracer: &mut dyn Tracer) {
        self.stream.trace(tracer);
        self.packed.operands.iter().for_each(|operand| operand.trace(tracer));
    }
}
