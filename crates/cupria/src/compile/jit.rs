//! From source text or a file to a kernel, in one call.

use std::fs;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::options::Key;
use super::{DiskCache, Language, Program, ProgramCache, ProgramOptions};
use crate::code::plain_name;
use crate::track::lock;
use crate::{Backend, CodeKind, Device, Error, Kernel, LaunchConfig, ObjectCode, Result};

/// CUDA C++ that knows which file it is in, so that errors name that file and line.
///
/// ```
/// use cupria::compile::Jit;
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
    text: Vec<u8>,
    file: PathBuf,
    options: ProgramOptions,
    cache: Cache<'a>,
}

enum Cache<'a> {
    Default,
    None,
    Given(&'a dyn ProgramCache),
}

/// A kernel for the device that was current when it was compiled.
#[derive(Clone, Debug)]
pub struct JitKernel {
    code: ObjectCode,
    kernel: Kernel,
    block: u32,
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

/// One object for each folder, so that one that cannot be written warns once.
fn default_cache() -> Result<Arc<DiskCache>> {
    static LATEST: Mutex<Option<Arc<DiskCache>>> = Mutex::new(None);
    let (folder, mut latest) = (DiskCache::default_folder()?, lock(&LATEST));
    match &*latest {
        Some(cache) if cache.folder() == folder => Ok(cache.clone()),
        _ => Ok(latest.insert(Arc::new(DiskCache::open(folder, None)?)).clone()),
    }
}

impl<'a> Jit<'a> {
    fn new(text: impl Into<Vec<u8>>, file: PathBuf) -> Self {
        Self { text: text.into(), file, options: ProgramOptions::new(), cache: Cache::Default }
    }

    /// Text that is written in the calling file.
    #[track_caller]
    pub fn source(text: &str) -> Self {
        Self::source_in(text, Location::caller().file().as_ref(), Location::caller().line() as usize)
    }

    /// Text that is written in `file`, near `line`. If it is not found there, errors count its own lines.
    pub fn source_in(text: &str, file: &Path, line: usize) -> Self {
        let text = text.trim_start_matches(crate::text::BYTE_ORDER_MARK);
        match fs::read(file).ok().and_then(|host| find_in(&String::from_utf8_lossy(&host), text, line)) {
            Some(start) => Self::new("\n".repeat(start) + text, file.to_owned()),
            None => {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                Self::new(text.to_owned(), file.with_file_name(format!("the source given at {name}:{line}")))
            }
        }
    }

    /// A file of CUDA C++, beside which headers are found. One that ends in `.ptx`, `.cubin` or `.fatbin` is loaded.
    pub fn file(path: impl AsRef<Path>) -> std::io::Result<Self> {
        Ok(Self::new(fs::read(&path)?, path.as_ref().to_owned()))
    }

    /// Sets the compiler's options.
    pub fn options(self, options: ProgramOptions) -> Self {
        Self { options, ..self }
    }

    /// Uses this cache, in place of the one in [`DiskCache::default_folder`].
    pub fn cache(self, cache: &'a dyn ProgramCache) -> Self {
        Self { cache: Cache::Given(cache), ..self }
    }

    /// Always compiles.
    pub fn without_cache(self) -> Self {
        Self { cache: Cache::None, ..self }
    }

    /// Compiles the kernel with this C++ name, such as `fill<float>`, or else the only one. The compiler's
    /// warnings go to [`warn`](crate::warn).
    pub fn kernel(self, name: Option<&str>) -> Result<JitKernel> {
        let extension = self.file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let code = match extension.parse() {
            Ok(kind @ (CodeKind::Ptx | CodeKind::Cubin | CodeKind::Fatbin)) => {
                ObjectCode::builder(kind, self.text).name(self.file.to_string_lossy()).build()
            }
            _ => self.compile(name)?,
        };
        let kernel = match name {
            Some(name) => code.kernel(name)?,
            None => only_kernel(&code)?,
        };
        let most = kernel.attributes(Device::current_or_first()?).max_threads_per_block()?;
        Ok(JitKernel { code, kernel, block: most.clamp(1, 256).unsigned_abs() })
    }

    fn compile(self, name: Option<&str>) -> Result<ObjectCode> {
        let Self { text, file, mut options, cache } = self;
        if options.program_name() == ProgramOptions::DEFAULT_NAME {
            options = options.name(file);
        }
        // The CPU device can then name the line of a fault.
        if crate::backend()? == Backend::Cpu && !options.is_set(Key::lineinfo) && !options.is_on(Key::debug) {
            options = options.lineinfo(true);
        }
        let (mut program, names) = (Program::in_language(Language::Cxx, &text, options)?, name.as_slice());
        let code = match cache {
            Cache::Given(cache) => program.compile_cached(CodeKind::Cubin, names, cache),
            Cache::Default => match default_cache() {
                Ok(cache) => program.compile_cached(CodeKind::Cubin, names, &*cache),
                Err(error) => {
                    crate::warn(&error.to_string());
                    program.compile_with_names(CodeKind::Cubin, names)
                }
            },
            Cache::None => program.compile_with_names(CodeKind::Cubin, names),
        }?;
        if !program.log().trim().is_empty() {
            crate::warn(program.log());
        }
        Ok(code)
    }
}

fn only_kernel(code: &ObjectCode) -> Result<Kernel> {
    let names: Vec<_> = code.list_kernels()?.into_iter().map(|kernel| kernel.name).collect();
    match &names[..] {
        [only] => code.kernel(only),
        [] => {
            Err(Error::invalid("the source has no kernel; a template needs a name, such as \"fill<float>\""))
        }
        _ => Err(Error::invalid(format!(
            "the source has {} kernels, so name one: {}",
            names.len(),
            names.iter().map(|name| plain_name(name)).collect::<Vec<_>>().join(", ")
        ))),
    }
}

impl JitKernel {
    /// What to launch.
    #[inline]
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// All of the compiled source, with its variables and any other kernels.
    pub fn code(&self) -> &ObjectCode {
        &self.code
    }

    /// At least one thread for each of `count` elements, in blocks of 256, or of as many threads as the
    /// kernel allows. The kernel must check its index.
    #[inline]
    pub fn config(&self, count: usize) -> LaunchConfig {
        LaunchConfig::for_elements_in(count, self.block)
    }
}
