//! Compiles NVVM IR, with NVVM.

use std::ffi::{CString, c_char, c_int};
use std::path::PathBuf;
use std::ptr;
use std::sync::OnceLock;

use cupria_sys::nvvm::{self as sys, nvvmProgram, nvvmResult};

use super::options::{Key, ProgramOptions, c_string};
use super::worker::interruptibly_with;
use super::{Linker, LinkerBackend, ptx};
use crate::device::cached;
use crate::text::without_mark;
use crate::{CodeKind, Error, ErrorKind, ObjectCode, Result};

type Status<T = ()> = std::result::Result<T, sys::Error>;

/// Owns NVVM's program handle. The default, which an interrupted compile leaves, has none.
#[derive(Debug, Default)]
pub(super) struct Nvvm {
    handle: nvvmProgram,
    /// The names and bytes of the modules, which NVVM does not promise to copy.
    lent: Vec<(CString, Vec<u8>)>,
}

// SAFETY: a program belongs to no thread, and every call that changes it takes `&mut self`.
unsafe impl Send for Nvvm {}
// SAFETY: as above.
unsafe impl Sync for Nvvm {}

impl Nvvm {
    pub fn new(source: &[u8], options: &ProgramOptions) -> Result<Self> {
        let mut handle = nvvmProgram(ptr::null_mut());
        // SAFETY: the pointer is to a live handle.
        unsafe { sys::nvvmCreateProgram(&raw mut handle)? };
        let mut program = Self { handle, lent: Vec::new() };
        program.add(sys::nvvmAddModuleToProgram, c_string(options.program_name().into())?, source.into())?;
        for (name, source) in options.extra_modules() {
            program.add(sys::nvvmAddModuleToProgram, c_string(name.into())?, without_mark(source).into())?;
        }
        if options.is_on(Key::use_libdevice) {
            program.add(sys::nvvmLazyAddModuleToProgram, c"libdevice".into(), libdevice()?)?;
        }
        Ok(program)
    }

    pub fn handle(&self) -> nvvmProgram {
        self.handle
    }

    pub fn compile(
        &mut self,
        source: &[u8],
        options: &ProgramOptions,
        target: CodeKind,
        log: &mut String,
    ) -> Result<ObjectCode> {
        let flags = options.nvvm_flags(Some(target))?;
        let assembler = (target == CodeKind::Cubin).then(|| options.for_assembler()).transpose()?;
        if self.handle.is_null() {
            *self = Self::new(source, options)?;
        }
        // The compiler takes the IR on trust; the verifier says what is wrong with it.
        let outcome = interruptibly_with(self, move |program| {
            program.run(sys::nvvmVerifyProgram, &flags)?;
            program.run(sys::nvvmCompileProgram, &flags)
        })?;
        *log = String::from_utf8_lossy(&self.text(sys::nvvmGetProgramLogSize, sys::nvvmGetProgramLog)?)
            .into_owned();
        outcome.map_err(|error| Error::compiler(error, log.clone()))?;

        let (measure, fetch) = (sys::nvvmGetCompiledResultSize, sys::nvvmGetCompiledResult);
        let (kind, code) = match target {
            CodeKind::LtoIr => (target, self.output(measure, fetch)?),
            _ => (CodeKind::Ptx, self.text(measure, fetch)?),
        };
        let code = ObjectCode::builder(kind, code).name(options.program_name().to_string_lossy()).build();
        match assembler {
            Some(options) => ptx::link(&mut Linker::new(&[code], options)?, log),
            None => Ok(code),
        }
    }

    fn add(
        &mut self,
        add: unsafe fn(nvvmProgram, *const c_char, usize, *const c_char) -> Status,
        name: CString,
        module: Vec<u8>,
    ) -> Result<()> {
        if module.is_empty() {
            let message = format!("NVVM_ERROR_INVALID_INPUT: the code of module {name:?} cannot be empty");
            return Err(Error::new(ErrorKind::Nvvm(nvvmResult::NVVM_ERROR_INVALID_INPUT), message));
        }
        // SAFETY: the handle is live, the name ends in a NUL, and both it and the module outlive the handle.
        let outcome = unsafe { add(self.handle, module.as_ptr().cast(), module.len(), name.as_ptr()) };
        self.lent.push((name, module));
        Ok(outcome?)
    }

    fn run(
        &mut self,
        step: unsafe fn(nvvmProgram, c_int, *mut *const c_char) -> Status,
        flags: &[CString],
    ) -> Status {
        let mut pointers: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        // SAFETY: the handle is live, and the count is that of a handful of strings that end in a NUL.
        unsafe { step(self.handle, pointers.len() as c_int, pointers.as_mut_ptr()) }
    }

    fn output(&mut self, measure: Measure, fetch: Fetch) -> Result<Vec<u8>> {
        // SAFETY: the handle is live, and callers pass a matching pair.
        unsafe { super::output::read(self.handle, measure, fetch) }
    }

    fn text(&mut self, measure: Measure, fetch: Fetch) -> Result<Vec<u8>> {
        let mut bytes = self.output(measure, fetch)?;
        bytes.pop_if(|last| *last == 0);
        Ok(bytes)
    }
}

type Measure = unsafe fn(nvvmProgram, *mut usize) -> Status;
type Fetch = unsafe fn(nvvmProgram, *mut c_char) -> Status;

impl Drop for Nvvm {
    fn drop(&mut self) {
        if self.handle.is_null() {
            return;
        }
        // SAFETY: the handle is live, and is not used again.
        if let Err(error) = unsafe { sys::nvvmDestroyProgram(&raw mut self.handle) } {
            crate::warn(&format!("could not destroy a program: {error}"));
        }
    }
}

/// Where the bitcode is that the option `use_libdevice` links in.
pub(super) fn libdevice_path() -> Result<PathBuf> {
    cupria_pathfinder::find_libdevice()
        .map_err(|error| Error::new(ErrorKind::MissingLibrary, error.to_string()))
}

fn libdevice() -> Result<Vec<u8>> {
    let missing = |cause: String| Error::new(ErrorKind::MissingLibrary, cause);
    let path = libdevice_path()?;
    std::fs::read(&path).map_err(|error| missing(format!("could not read {}: {error}", path.display())))
}

pub(super) fn flags(options: &ProgramOptions, target: CodeKind) -> Result<Vec<CString>> {
    let mut flags = options.nvvm_flags(Some(target))?;
    if target == CodeKind::Cubin {
        flags.extend(options.for_assembler()?.nvjitlink_flags()?);
    }
    Ok(flags)
}

pub(super) fn version(target: CodeKind) -> Result<String> {
    static RELEASE: OnceLock<String> = OnceLock::new();
    let release = cached(&RELEASE, release)?;
    Ok(match target {
        CodeKind::Cubin => format!("NVVM {release}, {}", ptx::version(LinkerBackend::current()?)?),
        _ => format!("NVVM {release}"),
    })
}

/// `nvvmVersion` says 2.0 throughout CUDA 12 and 13. Only the heading of its PTX tells the release.
fn release() -> Result<String> {
    const EMPTY: &str = r#"target triple = "nvptx64-nvidia-cuda"
        target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
        !nvvmir.version = !{!0}
        !0 = !{i32 2, i32 0}"#;
    let mut program = Nvvm::new(EMPTY.as_bytes(), &ProgramOptions::new())?;
    program.run(sys::nvvmCompileProgram, &[])?;
    let ptx = program.text(sys::nvvmGetCompiledResultSize, sys::nvvmGetCompiledResult)?;
    let ptx = String::from_utf8_lossy(&ptx);
    let release = ptx.lines().find_map(|line| Some(line.split_once(", V")?.1.to_owned()));
    release.ok_or_else(|| Error::state("this NVVM does not name its release"))
}
