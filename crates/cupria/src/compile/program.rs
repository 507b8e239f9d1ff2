//! Source text on its way to object code.

use std::ffi::{CString, OsStr};

use cupria_sys::nvrtc::nvrtcProgram;

use super::advice::{self, BYTE_ORDER_MARK};
use super::debug_source::DebugSource;
use super::nvrtc::{PchStatus, Unit, nvrtc_version};
use super::options::{Key, ProgramOptions, c_string, flag};
use crate::{CodeKind, Error, ObjectCode, Result};

/// CUDA C++ source with its options, which can be compiled any number of times.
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
    source: CString,
    options: ProgramOptions,
    unit: Unit,
    history: History,
    debug_source: Option<DebugSource>,
    log: String,
    pch_status: Option<PchStatus>,
}

/// What NVRTC's handle has been through. It takes name expressions only while fresh, and never forgets one.
#[derive(Clone, Copy, Debug, PartialEq)]
enum History {
    Fresh,
    Compiled,
    Named,
}

impl Program {
    /// Takes C++ source. A leading byte order mark is skipped, and a NUL is an error.
    pub fn new(source: &str, options: ProgramOptions) -> Result<Self> {
        options.check_for_cxx()?;
        let source = source.strip_prefix(BYTE_ORDER_MARK).unwrap_or(source);
        refuse_nul(source)?;
        if options.boolean(Key::device_code_optimize) == Some(false) && !options.is_on(Key::debug) {
            crate::warn("device_code_optimize is off, but NVRTC always optimises unless debug is on");
        }
        let debug_source =
            wants_debug_source(&options).then(|| DebugSource::write(source)).and_then(|written| {
                written
                    .inspect_err(|error| {
                        crate::warn(&format!("could not save the source for debuggers: {error}"))
                    })
                    .ok()
            });
        let source = debug_source.as_ref().map_or_else(|| source.to_owned(), |file| file.attribute(source));
        let source = c_string(source.into())?;
        let unit = Unit::new(&source, &c_string(options.program_name().into())?)?;
        Ok(Self {
            source,
            options,
            unit,
            history: History::Fresh,
            debug_source,
            log: String::new(),
            pch_status: None,
        })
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
        let names: Vec<_> =
            expressions.iter().map(|name| c_string(name.as_ref().into())).collect::<Result<_>>()?;
        let mut flags = self.options.nvrtc_flags(Some(target))?;
        let found_headers = self.add_cuda_headers(&mut flags)?;

        self.pch_status = None;
        if self.history == History::Named || (self.history == History::Compiled && !names.is_empty()) {
            self.renew()?;
        }
        self.run(&flags, &names, found_headers)?;
        if self.options.creates_pch() {
            if self.unit.grow_pch_heap()? {
                self.renew()?;
                self.run(&flags, &names, found_headers)?;
            }
            self.pch_status = Some(self.unit.pch_status());
        }
        self.collect(target, &names)
    }

    /// The warnings, errors and remarks of the latest compile.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The outcome of [`pch`](ProgramOptions::pch) or [`create_pch`](ProgramOptions::create_pch) in the
    /// latest compile.
    pub fn pch_status(&self) -> Option<PchStatus> {
        self.pch_status
    }

    /// The options that the program was made with.
    pub fn options(&self) -> &ProgramOptions {
        &self.options
    }

    /// NVRTC's handle, which the program still owns. A compile may replace it, so ask again after one.
    pub fn handle(&self) -> nvrtcProgram {
        self.unit.handle()
    }

    /// Appends CUDA's header directories, behind the user's, and says whether there are any.
    fn add_cuda_headers(&self, flags: &mut Vec<CString>) -> Result<bool> {
        if self.options.is_on(Key::use_bundled_headers) {
            // A second set, perhaps of another version, must not fill the gaps in the first.
            return Ok(true);
        }
        let directories = cupria_pathfinder::compiler_include_dirs(nvrtc_version()?.0);
        for directory in &directories {
            flags.push(flag("--include-path", directory.as_ref())?);
        }
        Ok(!directories.is_empty())
    }

    fn renew(&mut self) -> Result<()> {
        self.unit = Unit::new(&self.source, &c_string(self.options.program_name().into())?)?;
        self.history = History::Fresh;
        Ok(())
    }

    fn run(&mut self, flags: &[CString], names: &[CString], found_headers: bool) -> Result<()> {
        self.history = if names.is_empty() { History::Compiled } else { History::Named };
        let named = names.iter().try_for_each(|name| self.unit.add_name_expression(name));
        let outcome = named.and_then(|()| self.unit.compile(flags));
        self.log = self.unit.log()?;
        if let Some(file) = &self.debug_source {
            self.log = file.rename_in(&self.log, ProgramOptions::DEFAULT_NAME);
        }
        outcome.map_err(|error| Error::compiler(error, advice::annotate(&self.log, found_headers)))
    }

    fn collect(&mut self, target: CodeKind, names: &[CString]) -> Result<ObjectCode> {
        let mut symbols = Vec::with_capacity(names.len());
        for name in names {
            symbols.push((name.to_string_lossy().into_owned(), self.unit.lowered_name(name)?));
        }
        let code = match target {
            CodeKind::Cubin => self.unit.cubin()?,
            CodeKind::LtoIr => self.unit.lto_ir()?,
            _ => self.unit.ptx()?.into_bytes(),
        };
        let name = self.options.program_name().to_string_lossy().into_owned();
        let mut builder = ObjectCode::builder(target, code).name(name).symbols(symbols);
        if target == CodeKind::Cubin {
            // A cubin does not tell a float parameter from an integer; the PTX that it came from does.
            let ptx = self.unit.ptx()?;
            builder = builder.ptx(match &self.debug_source {
                Some(file) => file.rename_in(&ptx, ProgramOptions::DEFAULT_NAME),
                None => ptx,
            });
        }
        builder.build()
    }
}

fn wants_debug_source(options: &ProgramOptions) -> bool {
    // A `#line` ahead of the includes would keep them out of a precompiled header.
    let uses_pch = options.creates_pch() || options.is_set(Key::use_pch);
    (options.is_on(Key::debug) || options.is_on(Key::lineinfo))
        && options.program_name() == OsStr::new(ProgramOptions::DEFAULT_NAME)
        && !uses_pch
}

/// NVRTC would stop reading at a NUL, and compile what came before.
fn refuse_nul(source: &str) -> Result<()> {
    let Some((before, _)) = source.split_once('\0') else { return Ok(()) };
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
    Err(Error::invalid(format!("the source holds a NUL character at line {line}, column {column}")))
}
