//! Joins object code, with nvJitLink or the driver's linker.
//!
//! 1. `LinkerBackend::current` picks nvJitLink if a recent one is installed, and else the driver.
//! 2. `inputs` checks the object code before a linker sees it. The backend's session then takes the inputs, and owns
//!    the library's handle until the `Linker` is dropped.
//! 3. `link` refuses a target that the backend or the options cannot give, and then asks the session for the result. An
//!    error carries the linker's log, with its names demangled.
//! 4. The result keeps its inputs' name expressions and C++ types, and a cubin their PTX. So launches are still
//!    checked, and the CPU device can still run it.

mod driver;
mod inputs;
mod nvjitlink;

use cupria_ptx::symbol::demangle_all;
use cupria_sys::driver::{CUlinkState, CUresult};
use cupria_sys::nvjitlink::{nvJitLinkHandle, nvJitLinkResult};

use self::driver::DriverLink;
use self::nvjitlink::JitLink;
use super::options::{LinkerKey as Key, LinkerOptions};
use super::worker::interruptibly;
use crate::code::StoredPtx;
use crate::{CodeKind, Context, Error, ErrorKind, ObjectCode, Result};

/// The library that links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LinkerBackend {
    /// nvJitLink, which needs no driver.
    NvJitLink,
    /// The driver's `cuLink` functions, which have no link-time optimisation.
    Driver,
}

impl LinkerBackend {
    /// nvJitLink if 12.3 or newer is installed, or else the driver. The variable `CUPRIA_LINKER` can
    /// demand one: `nvjitlink` or `driver`.
    pub fn current() -> Result<Self> {
        match std::env::var_os("CUPRIA_LINKER").unwrap_or_default().to_string_lossy().trim() {
            "" | "auto" => Ok(nvjitlink::version().map_or(Self::Driver, |_| Self::NvJitLink)),
            "nvjitlink" => Ok(Self::NvJitLink),
            "driver" => Ok(Self::Driver),
            other => {
                Err(Error::invalid(format!("CUPRIA_LINKER must be nvjitlink, driver or auto, not {other:?}")))
            }
        }
    }

    /// The major and minor version of the library, which this loads.
    pub fn version(self) -> Result<(u32, u32)> {
        match self {
            Self::NvJitLink => nvjitlink::version(),
            Self::Driver => crate::driver_version().map(i32::unsigned_abs).map(|v| (v / 1000, v % 1000 / 10)),
        }
    }

    pub(super) fn needs_nvjitlink(what: &str) -> Error {
        Error::invalid(format!(
            "{what} needs nvJitLink 12.3 or newer, and the driver's linker is in use: run `pip install \
             'cupria[cu13]'` (or cu12), and leave CUPRIA_LINKER unset"
        ))
    }

    /// The error for input that must not reach this linker.
    pub(super) fn refusal(self, problem: impl std::fmt::Display) -> Error {
        let problem = demangle_all(&problem.to_string());
        match self {
            Self::NvJitLink => Error::linker(nvJitLinkResult::NVJITLINK_ERROR_INVALID_INPUT, problem),
            Self::Driver => Error::driver(CUresult::CUDA_ERROR_INVALID_IMAGE, problem),
        }
    }
}

/// The library's handle of a [`Linker`], which still owns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkerHandle {
    /// nvJitLink's.
    NvJitLink(nvJitLinkHandle),
    /// The driver's.
    Driver(CUlinkState),
}

#[derive(Debug)]
enum Session {
    NvJitLink(JitLink),
    Driver(DriverLink),
}

/// Object code on its way to being one piece. The result keeps its inputs' name expressions and signatures.
///
/// ```
/// use cupria::CodeKind;
/// use cupria::compile::{Linker, LinkerOptions, Program, ProgramOptions};
///
/// let compile = |source| Program::new(source, ProgramOptions::new().arch("sm_80"))?.compile(CodeKind::LtoIr);
/// let inputs = [
///     compile(r#"__device__ float twice(float); extern "C" __global__ void k(float* x) { *x = twice(*x); }"#)?,
///     compile("__device__ float twice(float x) { return 2 * x; }")?,
/// ];
/// let options = LinkerOptions::new().arch("sm_80").link_time_optimization(true);
/// let cubin = Linker::new(&inputs, options)?.link(CodeKind::Cubin)?;
/// assert_eq!(cubin.list_kernels()?[0].name, "k");
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Debug)]
pub struct Linker {
    session: Session,
    inputs: Vec<ObjectCode>,
    options: LinkerOptions,
}

impl Linker {
    /// Checks the inputs, and gives them to the [current](LinkerBackend::current) backend.
    pub fn new(inputs: &[ObjectCode], options: LinkerOptions) -> Result<Self> {
        Self::with_backend(LinkerBackend::current()?, inputs, options)
    }

    /// As [`new`](Self::new), with the backend given.
    pub fn with_backend(
        backend: LinkerBackend,
        inputs: &[ObjectCode],
        options: LinkerOptions,
    ) -> Result<Self> {
        if inputs.is_empty() {
            return Err(Error::invalid("At least one ObjectCode is needed to link"));
        }
        inputs::check(backend, inputs)?;
        inputs::check_agreement(backend, inputs)?;
        let session = match backend {
            LinkerBackend::NvJitLink => {
                inputs::check_architectures(inputs, options.arch_number()?)?;
                Session::NvJitLink(JitLink::new(inputs, options.nvjitlink_flags()?)?)
            }
            LinkerBackend::Driver => {
                let inputs = inputs.to_vec();
                let options = options.driver_options()?;
                let context = Context::current_or_first()?;
                Session::Driver(interruptibly(move || DriverLink::new(&context, &inputs, options))??)
            }
        };
        Ok(Self { session, inputs: inputs.to_vec(), options })
    }

    /// Links to a cubin, to PTX or to LTO IR. An error carries the linker's log.
    ///
    /// The last two need [`link_time_optimization`](LinkerOptions::link_time_optimization), and PTX needs
    /// [`ptx`](LinkerOptions::ptx) too.
    pub fn link(&mut self, target: CodeKind) -> Result<ObjectCode> {
        self.check_target(target)?;
        let code = match &mut self.session {
            Session::NvJitLink(link) => link.output(target)?,
            Session::Driver(link) => link.cubin()?,
        };
        let stored_ptx = if target == CodeKind::Cubin { self.stored_ptx(&code)?.into_text() } else { None };
        let name = self.options.text(Key::name).unwrap_or(LinkerOptions::DEFAULT_NAME);
        let builder = ObjectCode::builder(target, code).name(name).symbols(inputs::symbols(&self.inputs));
        let types: String = self.inputs.iter().filter_map(ObjectCode::stored_types).collect();
        let builder = builder.types(Some(types).filter(|types| !types.is_empty()));
        Ok(stored_ptx.into_iter().fold(builder, crate::ObjectCodeBuilder::ptx).build())
    }

    /// The linker's errors so far.
    pub fn error_log(&self) -> Result<String> {
        match &self.session {
            Session::NvJitLink(link) => link.error_log(),
            Session::Driver(link) => Ok(link.error_log()),
        }
    }

    /// The linker's warnings and remarks so far.
    pub fn info_log(&self) -> Result<String> {
        match &self.session {
            Session::NvJitLink(link) => link.info_log(),
            Session::Driver(link) => Ok(link.info_log()),
        }
    }

    /// The library that links.
    pub fn backend(&self) -> LinkerBackend {
        match self.session {
            Session::NvJitLink(_) => LinkerBackend::NvJitLink,
            Session::Driver(_) => LinkerBackend::Driver,
        }
    }

    /// The library's handle.
    pub fn handle(&self) -> LinkerHandle {
        match &self.session {
            Session::NvJitLink(link) => LinkerHandle::NvJitLink(link.handle()),
            Session::Driver(link) => LinkerHandle::Driver(link.handle()),
        }
    }

    fn check_target(&self, target: CodeKind) -> Result<()> {
        let lto = self.options.is_on(Key::link_time_optimization);
        let ptx = self.options.is_on(Key::ptx);
        let refuse = |problem| Err(self.backend().refusal(problem));
        let lacks_ir = |input: &ObjectCode| matches!(input.kind(), CodeKind::Ptx | CodeKind::Cubin);
        match target {
            CodeKind::Ptx | CodeKind::LtoIr if self.backend() == LinkerBackend::Driver => {
                Err(LinkerBackend::needs_nvjitlink(&format!("linking to {target}")))
            }
            CodeKind::Cubin if ptx => refuse("the option ptx gives no cubin: link to ptx, or leave it out"),
            CodeKind::Ptx if !ptx => {
                refuse("linking to ptx needs the options ptx and link_time_optimization")
            }
            CodeKind::LtoIr if !lto => {
                Err(Error::invalid("linking to ltoir needs the option link_time_optimization"))
            }
            CodeKind::LtoIr if self.inputs.iter().any(lacks_ir) => {
                Err(Error::invalid("linking to ltoir would leave out the inputs that are ptx or cubin"))
            }
            // 13.2 has the call, but upstream offers it only from 13.3.
            CodeKind::LtoIr if nvjitlink::version()? < (13, 3) => {
                Err(Error::new(ErrorKind::Unsupported, "linking to ltoir needs nvJitLink 13.3 or newer"))
            }
            CodeKind::Cubin | CodeKind::Ptx | CodeKind::LtoIr => Ok(()),
            _ => {
                Err(Error::invalid(format!("Unsupported target type {target}: link to cubin, ptx or ltoir")))
            }
        }
    }

    /// The PTX to keep beside `cubin`.
    ///
    /// After link-time optimisation, the CPU device gets its PTX from a second link. nvJitLink's `-ptx` takes only LTO
    /// IR, and drops the functions that other inputs call. With those, line information embeds the PTX in the cubin,
    /// though without its source lines.
    fn stored_ptx(&self, cubin: &[u8]) -> Result<StoredPtx> {
        let optimises =
            self.backend() == LinkerBackend::NvJitLink && self.options.is_on(Key::link_time_optimization);
        let mut stored_ptx = StoredPtx::of_link(&self.inputs, optimises.then_some(cubin))?;
        if !(optimises && crate::backend::expects_cpu()) {
            return Ok(stored_ptx);
        }
        let options = self.options.clone().lineinfo(true).debug(false);
        if !self.options.is_on(Key::incremental)
            && self.inputs.iter().all(|input| input.kind() == CodeKind::LtoIr)
        {
            let ptx =
                JitLink::new(&self.inputs, options.ptx(true).nvjitlink_flags()?)?.output(CodeKind::Ptx)?;
            stored_ptx.run_instead(StoredPtx::of(&ObjectCode::builder(CodeKind::Ptx, ptx).build())?);
        } else if !self.options.is_on(Key::lineinfo) {
            let second = JitLink::new(&self.inputs, options.nvjitlink_flags()?)?.output(CodeKind::Cubin)?;
            stored_ptx.run_instead(StoredPtx::of_link(&self.inputs, Some(&second))?);
        }
        Ok(stored_ptx)
    }
}

/// Adds a linker's log to its error.
fn with_log(error: impl Into<Error>, log: &str) -> Error {
    let log = &demangle_all(log);
    match log.trim_end() {
        "" => error.into(),
        log => error.into().explained(format_args!("error log:\n\n{log}")),
    }
}
