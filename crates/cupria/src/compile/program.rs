//! Source on its way to object code.

use std::ffi::CString;

use cupria_sys::nvrtc::nvrtcProgram;
use cupria_sys::nvvm::nvvmProgram;

use super::cxx::{self, Cxx};
use super::nvrtc::{PchStatus, nvrtc_version};
use super::nvvm::{self, Nvvm};
use super::options::ProgramOptions;
use super::ptx::{self, Ptx};
use super::{LinkerBackend, LinkerHandle, repair};
use crate::text::without_mark;
use crate::{CodeKind, Error, ObjectCode, Result};

/// The language of a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// CUDA C++, which NVRTC compiles to PTX, a cubin or LTO IR.
    Cxx,
    /// NVVM IR as text or bitcode, which NVVM compiles to PTX or LTO IR, and the linker on to a cubin.
    Nvvm,
    /// PTX, which the linker assembles to a cubin.
    Ptx,
}

impl Language {
    pub(super) fn flags(self, options: &ProgramOptions, target: CodeKind) -> Result<Vec<CString>> {
        match self {
            Self::Cxx => Ok(cxx::flags(options, target)?.0),
            Self::Nvvm => nvvm::flags(options, target),
            Self::Ptx => Ptx::flags(options, target),
        }
    }

    /// Of the tools that a new program would use.
    pub(super) fn compiler_version(self, target: CodeKind) -> Result<String> {
        match self {
            Self::Cxx => nvrtc_version().map(|(major, minor)| format!("NVRTC {major}.{minor}")),
            Self::Nvvm => nvvm::version(target),
            Self::Ptx => ptx::version(LinkerBackend::current()?),
        }
    }
}

/// The handle of a [`Program`] in its compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramHandle {
    /// For C++.
    Nvrtc(nvrtcProgram),
    /// For NVVM IR.
    Nvvm(nvvmProgram),
    /// For PTX.
    Linker(LinkerHandle),
}

/// CUDA C++, NVVM IR or PTX with its options, which can be compiled any number of times.
///
/// CUDA's own headers, such as `cuda_fp16.h` and CUB's, are found without being asked for.
///
/// ```
/// use cupria::CodeKind;
/// use cupria::compile::{Program, ProgramOptions};
///
/// let source = r#"extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }"#;
/// let mut program = Program::new(source, ProgramOptions::new().arch("sm_80").std("c++17"))?;
/// let cubin = program.compile(CodeKind::Cubin)?;
/// assert_eq!(program.log(), "");
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Debug)]
pub struct Program {
    source: Vec<u8>,
    options: ProgramOptions,
    compiler: Compiler,
    log: String,
}

#[derive(Debug)]
enum Compiler {
    Cxx(Cxx),
    Nvvm(Nvvm),
    Ptx(Ptx),
}

impl Program {
    /// Takes C++ source. A leading byte order mark is skipped, and a NUL before the end is an error.
    pub fn new(source: &str, options: ProgramOptions) -> Result<Self> {
        Self::in_language(Language::Cxx, source, options)
    }

    /// Takes source in any language. PTX must be UTF-8, and C++ may be in any encoding that extends ASCII. Both may end
    /// in NULs.
    ///
    /// ```
    /// use cupria::CodeKind;
    /// use cupria::compile::{Language, Program, ProgramOptions};
    ///
    /// let ptx = ".version 8.0 \n .target sm_80 \n .address_size 64 \n .visible .entry idle() { ret; }";
    /// let mut program = Program::in_language(Language::Ptx, ptx, ProgramOptions::new().arch("sm_90"))?;
    /// assert_eq!(program.compile(CodeKind::Cubin)?.list_kernels()?[0].name, "idle");
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn in_language(
        language: Language,
        source: impl AsRef<[u8]>,
        options: ProgramOptions,
    ) -> Result<Self> {
        let source = without_mark(source.as_ref());
        let compiler = match language {
            Language::Cxx => Compiler::Cxx(Cxx::new(without_nul(source)?, &options)?),
            Language::Nvvm => Compiler::Nvvm(Nvvm::new(source, &options)?),
            Language::Ptx => {
                let text = str::from_utf8(without_nul(source)?)
                    .map_err(|error| Error::invalid(format!("the source is not UTF-8: {error}")))?;
                Compiler::Ptx(Ptx::new(text, &options)?)
            }
        };
        Ok(Self { source: source.to_vec(), options, compiler, log: String::new() })
    }

    /// Compiles to a cubin, PTX or LTO IR. A compile error carries the compiler's log.
    pub fn compile(&mut self, target: CodeKind) -> Result<ObjectCode> {
        self.compile_with_names::<&str>(target, &[])
    }

    /// Also instantiates each C++ name in `expressions`, by which the object code then finds that kernel.
    ///
    /// ```no_run
    /// use cupria::CodeKind;
    /// use cupria::compile::{Program, ProgramOptions};
    ///
    /// let source = "template <class T> __global__ void fill(T* x, T value) { x[threadIdx.x] = value; }";
    /// let mut program = Program::new(source, ProgramOptions::new())?;
    /// let cubin = program.compile_with_names(CodeKind::Cubin, &["fill<float>", "fill<int>"])?;
    /// let fill_floats = cubin.kernel("fill<float>")?;
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn compile_with_names<S: AsRef<str>>(
        &mut self,
        target: CodeKind,
        expressions: &[S],
    ) -> Result<ObjectCode> {
        if self.language() != Language::Cxx && !expressions.is_empty() {
            crate::warn("name expressions are for C++, and are ignored");
        }
        let Self { source, options, compiler, log } = self;
        log.clear();
        match compiler {
            Compiler::Cxx(cxx) => cxx.compile(options, target, expressions, log),
            Compiler::Nvvm(nvvm) => nvvm.compile(source, options, target, log),
            Compiler::Ptx(ptx) => ptx.compile(options, target, log),
        }
    }

    /// The warnings, errors and remarks of the latest compile.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The outcome of [`pch`](ProgramOptions::pch) or [`create_pch`](ProgramOptions::create_pch) in the
    /// latest compile.
    pub fn pch_status(&self) -> Option<PchStatus> {
        match &self.compiler {
            Compiler::Cxx(cxx) => cxx.pch_status,
            _ => None,
        }
    }

    /// The options that the program was made with.
    pub fn options(&self) -> &ProgramOptions {
        &self.options
    }

    /// The language of the source.
    pub fn language(&self) -> Language {
        match self.compiler {
            Compiler::Cxx(_) => Language::Cxx,
            Compiler::Nvvm(_) => Language::Nvvm,
            Compiler::Ptx(_) => Language::Ptx,
        }
    }

    /// The source as it was given, less any byte order mark.
    pub fn source(&self) -> &[u8] {
        &self.source
    }

    /// Every flag that a compile to `target` passes. For NVVM IR to a cubin, the linker's follow NVVM's.
    /// The linker's are as nvJitLink spells them.
    ///
    /// The options `name`, `extra_sources` and `use_libdevice` shape the result too, but are not flags.
    pub fn flags(&self, target: CodeKind) -> Result<Vec<CString>> {
        self.language().flags(&self.options, target)
    }

    /// The name and version of each tool that a compile to `target` runs, such as `NVRTC 13.0`.
    pub fn compiler_version(&self, target: CodeKind) -> Result<String> {
        match &self.compiler {
            Compiler::Ptx(ptx) => ptx.version(),
            _ => self.language().compiler_version(target),
        }
    }

    /// The compiler's handle, which the program still owns. A compile may replace it, so ask again after one.
    pub fn handle(&self) -> ProgramHandle {
        match &self.compiler {
            Compiler::Cxx(cxx) => ProgramHandle::Nvrtc(cxx.handle()),
            Compiler::Nvvm(nvvm) => ProgramHandle::Nvvm(nvvm.handle()),
            Compiler::Ptx(ptx) => ProgramHandle::Linker(ptx.handle()),
        }
    }
}

/// A compiler would stop reading at a NUL, and compile what came before. Only at the end does that lose nothing.
pub(super) fn without_nul(source: &[u8]) -> Result<&[u8]> {
    let (before, rest) = source.split_at(crate::text::up_to_nul(source).len());
    if rest.iter().all(|&byte| byte == 0) {
        return Ok(before);
    }
    if repair::is_utf_16(source) {
        return Err(Error::invalid(format!("the source {}", repair::UTF_16)));
    }
    let before = String::from_utf8_lossy(before);
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
    Err(Error::invalid(format!("the source holds a NUL character at line {line}, column {column}")))
}
