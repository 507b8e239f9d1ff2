//! Assembles PTX, with the linker.

use std::ffi::CString;

use super::{Linker, LinkerBackend, LinkerHandle, LinkerOptions, ProgramOptions};
use crate::{CodeKind, Error, ObjectCode, Result};

#[derive(Debug)]
pub(super) struct Ptx {
    code: ObjectCode,
    linker: Linker,
    /// The linker's options until it has linked, which it does only once.
    ready_for: Option<LinkerOptions>,
}

impl Ptx {
    pub fn new(source: &str, options: &ProgramOptions) -> Result<Self> {
        let name = options.program_name().to_string_lossy();
        let code = ObjectCode::builder(CodeKind::Ptx, source.into()).name(name).build();
        let ready_for = options.for_ptx()?;
        options.warn_of_unused_for_ptx();
        let linker = Linker::new(std::slice::from_ref(&code), ready_for.clone())?;
        Ok(Self { code, linker, ready_for: Some(ready_for) })
    }

    pub fn handle(&self) -> LinkerHandle {
        self.linker.handle()
    }

    pub fn compile(
        &mut self,
        options: &ProgramOptions,
        target: CodeKind,
        log: &mut String,
    ) -> Result<ObjectCode> {
        check_target(target)?;
        if target == CodeKind::Ptx {
            return Err(self
                .linker
                .backend()
                .refusal("PTX compiles only to cubin; ObjectCode.from_ptx loads it as it is"));
        }
        let options = options.for_ptx()?;
        if self.ready_for.take().as_ref() != Some(&options) {
            self.linker =
                Linker::with_backend(self.linker.backend(), std::slice::from_ref(&self.code), options)?;
        }
        link(&mut self.linker, log)
    }

    pub fn flags(options: &ProgramOptions, target: CodeKind) -> Result<Vec<CString>> {
        check_target(target)?;
        options.for_ptx()?.nvjitlink_flags()
    }

    pub fn version(&self) -> Result<String> {
        version(self.linker.backend())
    }
}

/// cuda-python leaves it to the linker to refuse the target `ptx`, and makes a cache key for it.
fn check_target(target: CodeKind) -> Result<()> {
    if matches!(target, CodeKind::Cubin | CodeKind::Ptx) {
        return Ok(());
    }
    Err(Error::invalid(format!("Unsupported target_type=\"{target}\": PTX compiles only to cubin")))
}

/// Links to a cubin, and adds the linker's words to `log`.
pub(super) fn link(linker: &mut Linker, log: &mut String) -> Result<ObjectCode> {
    let cubin = linker.link(CodeKind::Cubin);
    log.extend([linker.info_log(), linker.error_log()].into_iter().flatten());
    cubin
}

pub(super) fn version(backend: LinkerBackend) -> Result<String> {
    let (major, minor) = backend.version()?;
    Ok(match backend {
        LinkerBackend::NvJitLink => format!("nvJitLink {major}.{minor}"),
        // The CPU device's linker makes code that a GPU cannot load.
        LinkerBackend::Driver => format!("{:?} driver {major}.{minor}", crate::backend()?),
    })
}
