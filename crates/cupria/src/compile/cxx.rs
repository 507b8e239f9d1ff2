//! Compiles CUDA C++, with NVRTC.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsStr};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use cupria_sys::nvrtc::{self, nvrtcProgram};

use super::debug_source::DebugSource;
use super::nvrtc::{PchStatus, Unit, nvrtc_version};
use super::options::{Key, ProgramOptions, c_string, flag};
use super::worker::interruptibly_with;
use super::{advice, probe};
use crate::track::lock;
use crate::{CodeKind, Error, ObjectCode, Result};

/// Held by each compile that uses NVRTC's one heap for precompiled headers, since growing that frees it.
static PCH_HEAP: Mutex<()> = Mutex::new(());

#[derive(Debug)]
pub(super) struct Cxx {
    source: String,
    unit: Unit,
    history: History,
    debug_source: Option<DebugSource>,
    pub pch_status: Option<PchStatus>,
}

/// What NVRTC's handle has been through. It takes name expressions only while fresh, and never forgets one.
#[derive(Debug, PartialEq)]
enum History {
    Fresh,
    /// With no name expressions but the probes of the source's kernels, which it still has.
    Compiled,
    Spent,
}

/// One compile, with all that it needs on another thread.
#[derive(Clone)]
struct Job {
    source: String,
    name: CString,
    flags: Vec<CString>,
    /// The user's name expressions.
    names: Vec<String>,
    /// The names of the kernels whose types are asked for. With none, the source may be compiled as it was given.
    probed: BTreeSet<String>,
    involves_pch: bool,
    creates_pch: bool,
}

fn new_unit(source: &str, has_probes: bool, name: &CString) -> Result<Unit> {
    let declarations = if has_probes { probe::DECLARATIONS } else { "" };
    Unit::new(&c_string([source, declarations].concat().into())?, name)
}

/// NVRTC's own verdict is the inner result.
type Verdict = Result<Result<(), nvrtc::Error>>;

impl Job {
    fn attempt(&self, unit: &mut Unit, is_fresh: bool) -> Verdict {
        let probes = self.probed.iter().flat_map(|name| [name.clone(), probe::of(name)]);
        for name in self.names.iter().cloned().chain(probes).filter(|_| is_fresh) {
            if let Err(error) = unit.add_name_expression(&c_string(name.into())?) {
                return Ok(Err(error));
            }
        }
        Ok(unit.compile(&self.flags))
    }

    fn again(&self, unit: &mut Unit) -> Verdict {
        *unit = new_unit(&self.source, !self.probed.is_empty(), &self.name)?;
        self.attempt(unit, true)
    }

    /// Leaves out any probe that NVRTC objects to, and then all, so that the log is that of the source alone.
    fn run(&mut self, unit: &mut Unit, is_fresh: bool) -> Verdict {
        let _heap = self.involves_pch.then(|| lock(&PCH_HEAP));
        let mut outcome = self.attempt(unit, is_fresh)?;
        for may_keep_some in [true, false] {
            let (log, count) = (unit.log()?, self.probed.len());
            if !log.contains(probe::MARK) {
                break;
            }
            self.probed.retain(|name| may_keep_some && !log.contains(&probe::of(name)));
            if self.probed.len() == count {
                self.probed.clear();
            }
            outcome = self.again(unit)?;
        }
        if self.creates_pch && outcome.is_ok() && unit.grow_pch_heap()? {
            return self.again(unit);
        }
        Ok(outcome)
    }

    /// The answer to each probe, by the symbol of its kernel.
    fn types(&self, unit: &mut Unit) -> Result<BTreeMap<String, String>> {
        let mut lowered = |name: String| unit.lowered_name(&c_string(name.into())?);
        self.probed.iter().map(|name| Ok((lowered(name.clone())?, lowered(probe::of(name))?))).collect()
    }

    /// Parses the source once more, for kernels that a header or a macro defines.
    fn types_of(mut self, symbols: BTreeSet<String>) -> Result<BTreeMap<String, String>> {
        const WITH_FILES: [&str; 5] =
            ["--time", "--fdevice-time-trace", "--pch", "--create-pch", "--use-pch"];
        self.flags
            .retain(|flag| !WITH_FILES.iter().any(|start| flag.as_bytes().starts_with(start.as_bytes())));
        if nvrtc_version()?.0 >= 13 {
            self.flags.push(c"--fdevice-syntax-only".into());
        }
        let mut job =
            Self { names: Vec::new(), probed: symbols, involves_pch: false, creates_pch: false, ..self };
        let mut unit = new_unit(&job.source, true, &job.name)?;
        if job.run(&mut unit, true)?.is_ok() { job.types(&mut unit) } else { Ok(BTreeMap::new()) }
    }

    /// The same as [`run`](Self::run), with the types of all kernels that can be found.
    fn run_for_types(&mut self, unit: &mut Unit, is_fresh: bool) -> Result<Result<String, nvrtc::Error>> {
        if let Err(error) = self.run(unit, is_fresh)? {
            return Ok(Err(error));
        }
        let (mut types, ptx) = (self.types(unit)?, unit.ptx()?);
        let missed = probe::unmangled_kernels(&ptx).filter(|&symbol| !types.contains_key(symbol));
        let missed: BTreeSet<_> = missed.map(|symbol| format!("::{symbol}")).collect();
        if !missed.is_empty() {
            types.append(&mut self.clone().types_of(missed)?);
        }
        Ok(Ok(types.iter().flat_map(|(symbol, probe)| [symbol, " ", probe, "\n"]).collect()))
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
        let unit = new_unit(&source, true, &c_string(options.program_name().into())?)?;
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
        let names: Vec<_> = expressions.iter().map(|name| name.as_ref().to_owned()).collect();
        let (flags, found_headers) = flags(options, target)?;
        let name = c_string(options.program_name().into())?;

        self.pch_status = None;
        let is_reused = self.history == History::Compiled && names.is_empty();
        if !is_reused && self.history != History::Fresh {
            self.unit = new_unit(&self.source, true, &name)?;
        }
        let mut probed = probe::guess_kernels(&self.source);
        probed.extend(names.iter().cloned());
        let (source, involves_pch, creates_pch) =
            (self.source.clone(), options.involves_pch(), options.creates_pch());
        let mut job = Job { source, name, flags, names: names.clone(), probed, involves_pch, creates_pch };
        let (cancel, handle) = (self.unit.canceller(), self.unit.handle());
        self.history = History::Spent;
        let count = job.probed.len();
        let run =
            move |unit: &mut Unit| Ok((job.run_for_types(unit, !is_reused)?, job.probed.len() == count));
        let (outcome, has_all_probes) =
            interruptibly_with::<_, Result<_>>(&mut self.unit, run).inspect_err(|_| cancel())??;
        if names.is_empty() && has_all_probes && self.unit.handle() == handle {
            self.history = History::Compiled;
        }

        *log = self.unit.log()?;
        if let Some(file) = &self.debug_source {
            *log = file.rename_in(log, ProgramOptions::DEFAULT_NAME);
        }
        let types = outcome.map_err(|error| Error::compiler(error, advice::annotate(log, found_headers)))?;
        self.pch_status = options.creates_pch().then(|| self.unit.pch_status());
        self.collect(options, target, names, types)
    }

    fn collect(
        &mut self,
        options: &ProgramOptions,
        target: CodeKind,
        names: Vec<String>,
        types: String,
    ) -> Result<ObjectCode> {
        let mut symbols = Vec::with_capacity(names.len());
        for name in names {
            let symbol = self.unit.lowered_name(&c_string(name.as_str().into())?)?;
            symbols.push((name, symbol));
        }
        let code = match target {
            CodeKind::Cubin => self.unit.cubin()?,
            CodeKind::LtoIr => self.unit.lto_ir()?,
            _ => self.unit.ptx()?.into_bytes(),
        };
        let name = options.program_name().to_string_lossy().into_owned();
        let mut builder = ObjectCode::builder(target, code).name(name).symbols(symbols).types(Some(types));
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
