//! Compiles CUDA C++, with NVRTC.

use std::ffi::{CString, OsStr};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use cupria_sys::nvrtc::{self, nvrtcProgram};

use super::advice;
use super::debug_source::DebugSource;
use super::nvrtc::{PchStatus, Unit, nvrtc_version};
use super::options::{Key, ProgramOptions, c_string, flag};
use super::worker::interruptibly_with;
use crate::track::lock;
use crate::{CodeKind, Error, ObjectCode, Result};

/// Held by each compile that uses NVRTC's one heap for precompiled headers, since growing that frees it.
static PCH_HEAP: Mutex<()> = Mutex::new(());

#[derive(Debug)]
pub(super) struct Cxx {
    source: CString,
    unit: Unit,
    history: History,
    debug_source: Option<DebugSource>,
    pub pch_status: Option<PchStatus>,
}

/// What NVRTC's handle has been through. It takes name expressions only while fresh, and never forgets one.
#[derive(Clone, Copy, Debug, PartialEq)]
enum History {
    Fresh,
    Compiled,
    /// With name expressions, or by a compile that was interrupted.
    Named,
}

/// One compile, with all that it needs on another thread.
struct Job {
    flags: Vec<CString>,
    names: Vec<CString>,
    involves_pch: bool,
    /// The source and its name, for a second try with a larger heap, if a precompiled header is to be made.
    creates_pch: Option<(CString, CString)>,
}

impl Job {
    /// NVRTC's own verdict is the inner result.
    fn run(&self, unit: &mut Unit) -> Result<Result<(), nvrtc::Error>> {
        let compile = |unit: &mut Unit| {
            self.names.iter().try_for_each(|name| unit.add_name_expression(name))?;
            unit.compile(&self.flags)
        };
        let _heap = self.involves_pch.then(|| lock(&PCH_HEAP));
        let outcome = compile(unit);
        match &self.creates_pch {
            Some((source, name)) if outcome.is_ok() && unit.grow_pch_heap()? => {
                *unit = Unit::new(source, name)?;
                Ok(compile(unit))
            }
            _ => Ok(outcome),
        }
    }
}

impl Cxx {
    pub fn new(source: &str, options: &ProgramOptions) -> Result<Self> {
        options.check_for_cxx()?;
        if options.boolean(Key::device_code_optimize) == Some(false) && !options.is_on(Key::debug) {
            crate::warn("device_code_optimize is off, but NVRTC always optimises unless debug is on");
        }
        let debug_source =
            wants_debug_source(options).then(|| DebugSource::write(source)).and_then(|written| {
                written
                    .inspect_err(|error| {
                        crate::warn(&format!("could not save the source for debuggers: {error}"))
                    })
                    .ok()
            });
        let source = debug_source.as_ref().map_or_else(|| source.to_owned(), |file| file.attribute(source));
        let source = c_string(source.into())?;
        let unit = Unit::new(&source, &c_string(options.program_name().into())?)?;
        Ok(Self { source, unit, history: History::Fresh, debug_source, pch_status: None })
    }

    pub fn handle(&self) -> nvrtcProgram {
        self.unit.handle()
    }

    pub fn compile<S: AsRef<str>>(
        &mut self,
        options: &ProgramOptions,
        target: CodeKind,
        expressions: &[S],
        log: &mut String,
    ) -> Result<ObjectCode> {
        let names: Vec<_> =
            expressions.iter().map(|name| c_string(name.as_ref().into())).collect::<Result<_>>()?;
        let (flags, found_headers) = flags(options, target)?;
        let name = c_string(options.program_name().into())?;

        self.pch_status = None;
        if self.history == History::Named || (self.history == History::Compiled && !names.is_empty()) {
            self.unit = Unit::new(&self.source, &name)?;
        }
        let creates_pch = options.creates_pch().then(|| (self.source.clone(), name));
        let job = Job { flags, names: names.clone(), involves_pch: options.involves_pch(), creates_pch };
        let cancel = self.unit.canceller();
        self.history = History::Named;
        let outcome =
            interruptibly_with(&mut self.unit, move |unit| job.run(unit)).inspect_err(|_| cancel())??;
        if names.is_empty() {
            self.history = History::Compiled;
        }

        *log = self.unit.log()?;
        if let Some(file) = &self.debug_source {
            *log = file.rename_in(log, ProgramOptions::DEFAULT_NAME);
        }
        outcome.map_err(|error| Error::compiler(error, advice::annotate(log, found_headers)))?;
        self.pch_status = options.creates_pch().then(|| self.unit.pch_status());
        self.collect(options, target, &names)
    }

    fn collect(
        &mut self,
        options: &ProgramOptions,
        target: CodeKind,
        names: &[CString],
    ) -> Result<ObjectCode> {
        let mut symbols = Vec::with_capacity(names.len());
        for name in names {
            symbols.push((name.to_string_lossy().into_owned(), self.unit.lowered_name(name)?));
        }
        let code = match target {
            CodeKind::Cubin => self.unit.cubin()?,
            CodeKind::LtoIr => self.unit.lto_ir()?,
            _ => self.unit.ptx()?.into_bytes(),
        };
        let name = options.program_name().to_string_lossy().into_owned();
        let mut builder = ObjectCode::builder(target, code).name(name).symbols(symbols);
        if target == CodeKind::Cubin {
            // A cubin does not tell a float parameter from an integer; the PTX that it came from does.
            let ptx = self.unit.ptx()?;
            builder = builder.ptx(match &self.debug_source {
                Some(file) => file.rename_in(&ptx, ProgramOptions::DEFAULT_NAME),
                None => ptx,
            });
        }
        Ok(builder.build())
    }
}

fn wants_debug_source(options: &ProgramOptions) -> bool {
    // A `#line` ahead of the includes would keep them out of a precompiled header.
    (options.is_on(Key::debug) || options.is_on(Key::lineinfo))
        && options.program_name() == OsStr::new(ProgramOptions::DEFAULT_NAME)
        && !options.involves_pch()
}

/// Once found they stay, as NVRTC does. The search would take ten times as long as a hit in a cache.
pub(super) fn cuda_header_folders() -> Result<&'static [PathBuf]> {
    static FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();
    if let Some(folders) = FOLDERS.get() {
        return Ok(folders);
    }
    let found = cupria_pathfinder::compiler_include_dirs(nvrtc_version()?.0);
    Ok(if found.is_empty() { &[] } else { FOLDERS.get_or_init(|| found) })
}

/// The options' flags and then the directories of CUDA's headers, and whether there are any of those.
pub(super) fn flags(options: &ProgramOptions, target: CodeKind) -> Result<(Vec<CString>, bool)> {
    let mut flags = options.nvrtc_flags(Some(target))?;
    if options.is_on(Key::use_bundled_headers) {
        // A second set, perhaps of another version, must not fill the gaps in the first.
        return Ok((flags, true));
    }
    let directories = cuda_header_folders()?;
    for directory in directories {
        flags.push(flag("--include-path", directory.as_ref())?);
    }
    Ok((flags, !directories.is_empty()))
}
