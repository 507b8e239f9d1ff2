//! From source text or a file to a kernel, in one call.
//!
//! 1. A `Jit` names a source and its options. `remembered` finds the process's one `Source` for those, as its headers
//!    are now, so that each is compiled and loaded once.
//! 2. A `LazyKernel` names a kernel or a template in it. At each call it deduces the open template arguments from the
//!    arrays' types, and looks for that instance and device in a list that it reads with no lock.
//! 3. On a miss the source compiles a `Unit`, through the cache. That has every plain kernel and at most one
//!    instantiation more, and uses the variables of the earlier units. `needs` supplies what nvcc would.
//! 4. The result is a `JitKernel`, which holds its code.
//!
//! A source's lock is held during a compile, so that no other thread repeats it. Warnings may run any code, so they
//! come after the lock. A `bundle` holds code that was compiled ahead of time.

mod bundle;
mod lazy;
mod needs;
mod remembered;
mod source;
mod unit;

use std::fs;
use std::ops::Range;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::lazy::LazyKernel;
pub(crate) use self::source::default_cache;
use super::{ProgramCache, ProgramOptions};
use crate::{CodeKind, Device, Dim3, Error, Kernel, LaunchConfig, ObjectCode, Packer, Result, SharedOwner};

/// CUDA C++ that knows which file it is in, so that errors name that file and line.
///
/// The process compiles a source once for each set of options, architecture and instantiation, and all of its kernels
/// share its `__device__` and `__constant__` variables.
///
/// ```
/// use cupria::prelude::*;
///
/// let twice = Jit::source("__global__ void twice(float *x, int n) {
///     int i = blockIdx.x * blockDim.x + threadIdx.x;
///     if (i < n) x[i] *= 2;
/// }").without_cache().kernel(None)?;
/// let stream = Device::new(0)?.create_stream()?;
/// let mut data = stream.upload(&[1.0f32, 2.0])?;
/// // SAFETY: the kernel stays within the 2 elements of `data`.
/// unsafe { stream.launch(twice.kernel(), twice.config(2), (&mut data, 2)) }?;
/// assert_eq!(stream.download(&data)?, [2.0, 4.0]);
/// # Ok::<(), cupria::Error>(())
/// ```
#[must_use]
pub struct Jit<'a> {
    origin: Origin,
    cache: Option<&'a dyn ProgramCache>,
}

/// What tells one source from another.
struct Origin {
    text: Vec<u8>,
    file: PathBuf,
    /// Near which the text is written, unless it is the whole file.
    line: Option<usize>,
    options: ProgramOptions,
    uses_disk: bool,
    apart: Option<(usize, SharedOwner)>,
}

/// A kernel that is compiled for one device.
#[derive(Clone, Debug)]
pub struct JitKernel {
    kernel: Kernel,
    block: u32,
    code: ObjectCode,
    /// The largest array that the latest launch copied, and how many launches in a row have copied it.
    copies: Arc<Mutex<(Range<u64>, u32)>>,
}

/// The line of `host`, from 0, on which `text` starts. Escapes and substitutions change some of a string's
/// lines, so it is where most of them are found, and of equals the nearest to `near`.
fn find_in(host: &str, text: &str, near: usize) -> Option<usize> {
    let host: Vec<_> = host.lines().collect();
    let lines: Vec<_> =
        text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty()).take(50).collect();
    let matches = |start: usize| {
        lines
            .iter()
            .filter(|(offset, line)| host.get(start + offset).is_some_and(|own| own.contains(line)))
            .count()
    };
    let best =
        (0..host.len()).max_by_key(|&start| (matches(start), std::cmp::Reverse(start.abs_diff(near))))?;
    (2 * matches(best) > lines.len()).then_some(best)
}

impl Origin {
    /// The file that errors name, and the line on which the text starts there. Text that is not found in its file
    /// counts its own lines.
    fn locate(&self) -> (PathBuf, usize) {
        let Some(line) = self.line else { return (self.file.clone(), 0) };
        let text = String::from_utf8_lossy(crate::text::without_mark(&self.text));
        match fs::read(&self.file).ok().and_then(|host| find_in(&String::from_utf8_lossy(&host), &text, line))
        {
            Some(start) => (self.file.clone(), start),
            None => {
                let name = self.file.file_name().unwrap_or_default().to_string_lossy();
                (self.file.with_file_name(format!("the source given at {name}:{line}")), 0)
            }
        }
    }

    fn is_bundle(&self) -> bool {
        self.line.is_none()
            && (self.text.starts_with(bundle::TAG)
                || self.file.extension().is_some_and(|end| end == "cupria"))
    }

    /// The kind of a file that needs no compile.
    fn compiled_kind(&self) -> Option<CodeKind> {
        if self.is_bundle() {
            return Some(CodeKind::Cubin);
        }
        let extension =
            self.file.extension().filter(|_| self.line.is_none())?.to_string_lossy().to_lowercase();
        extension
            .parse()
            .ok()
            .filter(|kind| matches!(kind, CodeKind::Ptx | CodeKind::Cubin | CodeKind::Fatbin))
    }
}

impl<'a> Jit<'a> {
    /// The contents of `file` or, with a `line`, text that is written near that line of it.
    pub fn new(text: Vec<u8>, file: PathBuf, line: Option<usize>) -> Self {
        let origin =
            Origin { text, file, line, options: ProgramOptions::new(), uses_disk: true, apart: None };
        Self { origin, cache: None }
    }

    /// Text that is written in the calling file.
    #[track_caller]
    pub fn source(text: &str) -> Self {
        Self::new(text.into(), Location::caller().file().into(), Some(Location::caller().line() as usize))
    }

    /// A file of CUDA C++, beside which headers are found. A bundle is loaded, and so is a file that ends in `.ptx`,
    /// `.cubin` or `.fatbin`.
    pub fn file(path: impl AsRef<Path>) -> std::io::Result<Self> {
        // The compile may come after a change of the working directory.
        Ok(Self::new(fs::read(&path)?, std::path::absolute(path)?, None))
    }

    /// Kernels that `cupria compile` or [`to_bundle`](Self::to_bundle) has compiled, such as those of an `include_bytes!`.
    pub fn bundle(bytes: &[u8]) -> Self {
        Self::new(bytes.into(), "embedded.cupria".into(), None)
    }

    /// Compiles the plain kernels and these instantiations, such as `fill<float>`, for each architecture, such as `sm_90`.
    /// That needs no driver, and the result no compiler.
    ///
    /// ```
    /// use cupria::compile::Jit;
    ///
    /// let source = Jit::source("template <class T> __global__ void fill(T* x) { *x = 1; }").without_cache();
    /// let bytes = source.to_bundle(&["sm_80", "sm_90"], &["fill<float>"])?;
    /// let fill = Jit::bundle(&bytes).kernel(Some("fill<float>"))?;
    /// assert_eq!(fill.kernel().parameter_types().unwrap().len(), 1);
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn to_bundle(self, architectures: &[&str], instantiations: &[&str]) -> Result<Vec<u8>> {
        source::Source::new(self.origin)?.to_bundle(architectures, instantiations, self.cache)?.to_bytes()
    }

    /// Sets the compiler's options.
    pub fn options(mut self, options: ProgramOptions) -> Self {
        self.origin.options = options;
        self
    }

    /// Has [`kernel`](Self::kernel) use this cache, in place of the one in
    /// [`DiskCache::default_folder`](super::DiskCache::default_folder), for what the process has not compiled yet.
    pub fn cache(self, cache: &'a dyn ProgramCache) -> Self {
        Self { cache: Some(cache), ..self.without_cache() }
    }

    /// Neither reads nor writes the cache on disk.
    pub fn without_cache(mut self) -> Self {
        self.origin.uses_disk = false;
        self
    }

    /// Shares compiles and variables only with sources of the same `identity`, such as the address of a cache that is
    /// to hold them all. `owner` is kept for as long as the identity must not be given to anything else.
    #[doc(hidden)]
    pub fn apart(mut self, identity: usize, owner: SharedOwner) -> Self {
        self.origin.apart = Some((identity, owner));
        self
    }

    /// The kernel or the template with this C++ name, or else the only one. Nothing is compiled yet.
    #[doc(hidden)]
    pub fn lazy(self, name: Option<&str>) -> Result<LazyKernel> {
        if self.origin.is_bundle() && self.origin.options != ProgramOptions::new() {
            return Err(Error::invalid(
                "a bundle is compiled already, so it takes no options; give them to `cupria compile`",
            ));
        }
        Ok(LazyKernel::new(remembered::source_of(self.origin)?, (name.map(str::to_owned), Vec::new())))
    }

    /// Compiles for the current device the kernel with this C++ name, such as `fill<float>`, or else the only one. The
    /// compiler's warnings go to [`warn`](crate::warn).
    pub fn kernel(self, name: Option<&str>) -> Result<JitKernel> {
        let cache = self.cache;
        self.lazy(name)?.compile(Device::current_or_first()?, |_| None, cache).cloned()
    }
}

impl JitKernel {
    fn new(code: ObjectCode, name: &str, device: Device) -> Result<Self> {
        let kernel = code.kernel(name)?;
        let block = kernel.attributes(device).max_threads_per_block()?.clamp(1, 256).unsigned_abs();
        Ok(Self { kernel, block, code, copies: Arc::default() })
    }

    /// What to launch.
    #[inline]
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// All of the compiled source, with its variables and any other kernels.
    pub fn code(&self) -> &ObjectCode {
        &self.code
    }

    /// The PTX of that code, unless it is machine code that came with none.
    pub fn ptx(&self) -> Result<Option<String>> {
        Ok(Some(self.code.ptx_text()?.trim_end_matches('\0').to_owned()).filter(|text| !text.is_empty()))
    }

    /// A line with the kernel's signature, and what it takes of `device`.
    #[doc(hidden)]
    pub fn summary(&self, device: Device) -> Result<String> {
        let (kernel, block) = (&self.kernel, self.block);
        let types = kernel.parameter_types().map(|types| types.join(", "));
        let attributes = kernel.attributes(device);
        let types = types.as_deref().unwrap_or("...");
        let shared = attributes.shared_size_bytes()?;
        let line = format!("{kernel}({types}): {shared} bytes of shared memory");
        let blocks =
            kernel.occupancy(device.primary_context()?).max_active_blocks_per_multiprocessor(block, 0)?;
        let most_threads = device.properties().max_threads_per_multiprocessor()?.max(1).unsigned_abs();
        Ok(format!(
            "{line}, {} registers, {} bytes of local memory, {}% occupancy in blocks of {block}",
            attributes.num_regs()?,
            attributes.local_size_bytes()?,
            100 * blocks * block / most_threads
        ))
    }

    /// At least one thread for each of `count` elements, in blocks of 256, or of as many threads as the
    /// kernel allows. The kernel must check its index.
    #[inline]
    pub fn config(&self, count: usize) -> LaunchConfig {
        LaunchConfig::for_elements_in(count, self.block)
    }

    /// The same for up to three axes, x first, and with a `block` of the caller's. With no elements, the grid is empty.
    #[inline]
    #[doc(hidden)]
    pub fn config_for(&self, counts: [u64; 3], block: Option<Dim3>) -> LaunchConfig {
        let block = block.unwrap_or_else(|| {
            // A warp reads along x, and the other axes take what that leaves.
            let fit = |count: u64, most: u32| {
                count.clamp(1, most.into()).next_power_of_two().min(most.into()) as u32
            };
            let x = if counts[1..] == [1, 1] { self.block } else { fit(counts[0], self.block.min(32)) };
            let y = fit(counts[1], self.block / x);
            Dim3([x, y, fit(counts[2], (self.block / x / y).min(64))])
        });
        // A grid that saturates is past every device's limit, so the launch reports it.
        let blocks =
            |axis: usize| counts[axis].div_ceil(block.0[axis].max(1).into()).try_into().unwrap_or(u32::MAX);
        LaunchConfig::new(Dim3([0, 1, 2].map(blocks)), block)
    }

    /// Like [`Packer::launch`], but an array in ordinary host memory that
    /// [may be copied](crate::ForeignArray::may_be_copied) goes to the device, and back unless its parameter is
    /// `const`. The call then waits for the kernel. An empty grid launches nothing.
    ///
    /// # Safety
    /// As for [`Stream::launch`](crate::Stream::launch).
    #[inline(always)]
    #[track_caller]
    pub unsafe fn launch(&self, packer: &mut Packer<'_>, config: &LaunchConfig) -> Result<()> {
        if config.grid.0.contains(&0) {
            return Ok(());
        }
        // SAFETY: the caller's contract is that of this call.
        unsafe { packer.launch_copying(config, |largest| self.note_copy(largest)) }
    }

    #[cold]
    fn note_copy(&self, addresses: Range<u64>) {
        const LARGE: u64 = 1 << 20;
        const OFTEN: u32 = 3;
        let size = addresses.end - addresses.start;
        let mut copies = self.copies.lock();
        if size < LARGE || copies.1 == OFTEN {
            return;
        }
        *copies = (addresses.clone(), if copies.0 == addresses { copies.1 + 1 } else { 1 });
        if copies.1 == OFTEN {
            drop(copies);
            crate::warn(&format!(
                "kernel {} has copied the same array of {} MiB to the device at each of {OFTEN} calls; make it a \
                 cupria.asarray once, and pass that",
                self.kernel,
                size >> 20
            ));
        }
    }
}
