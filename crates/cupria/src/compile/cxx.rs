//! Compiles CUDA C++, with NVRTC.

use std::ffi::{CString, OsStr};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use cupria_sys::nvrtc::nvrtcProgram;

use super::debug_source::DebugSource;
use super::job::{Job, new_unit};
use super::nvrtc::{PchStatus, Unit, nvrtc_version};
use super::options::{Key, ProgramOptions, c_string, flag};
use super::user_headers::UserHeaders;
use super::worker::interruptibly_with;
use super::{advice, probe, repair};
use crate::{CodeKind, Error, ObjectCode, Result};

#[derive(Debug)]
pub(super) struct Cxx {
    source: Vec<u8>,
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

impl Cxx {
    pub fn new(source: &[u8], options: &ProgramOptions) -> Result<Self> {
        options.check_for_cxx()?;
        if options.boolean(Key::device_code_optimize) == Some(false) && !options.is_on(Key::debug) {
            crate::warn("device_code_optimize is off, but NVRTC always optimises unless debug is on");
        }
        let source = &repair::repaired(source);
        let debug_source =
            wants_debug_source(options).then(|| DebugSource::write(source)).and_then(|written| {
                written
                    .inspect_err(|error| {
                        crate::warn(&format!("could not save the source for debuggers: {error}"))
                    })
                    .ok()
            });
        let source = debug_source.as_ref().map_or_else(|| source.to_owned(), |file| file.attribute(source));
        let unit = new_unit(&source, true, &[], &c_string(options.program_name().into())?)?;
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
        let (mut flags, found_headers) = flags(options, target)?;
        // NVRTC's own cache would not notice an edit to the file either.
        if has_options_file(&flags) && !options.is_on(Key::no_cache) && nvrtc_version()? >= (12, 9) {
            flags.push(c"--no-cache".into());
        }
        let own_headers = Arc::new(UserHeaders::of(&self.source, options)?);
        // NVRTC passes over a precompiled header whose macros differ, but not one whose files have been edited.
        if options.involves_pch()
            && let survey = own_headers.survey()
            && !(survey.files.is_empty() && survey.is_complete)
        {
            let version = if survey.is_complete {
                xxhash_rust::xxh3::xxh3_128(&survey.digest)
            } else {
                uuid::Uuid::new_v4().as_u128()
            };
            flags.push(flag("--define-macro", format!("__cupria_headers=_{version:x}").as_ref())?);
            // That is the warning about it, which matters only for a header that the user has named.
            flags.extend(options.is_on(Key::pch).then(|| c"--diag-suppress=629".into()));
        }
        let name = c_string(options.program_name().into())?;

        self.pch_status = None;
        let is_reused = self.history == History::Compiled && names.is_empty();
        if !is_reused && self.history != History::Fresh {
            self.unit = new_unit(&self.source, true, &[], &name)?;
        }
        let mut probed = probe::guess_kernels(&String::from_utf8_lossy(&self.source));
        probed.extend(names.iter().cloned());
        let source = self.source.clone();
        let involves_pch = options.involves_pch();
        let creates_pch = options.creates_pch();
        let mut job = Job {
            source,
            headers: own_headers.repaired(),
            own_headers,
            name,
            flags,
            names: names.clone(),
            probed,
            involves_pch,
            creates_pch,
        };
        let cancel = self.unit.canceller();
        let handle = self.unit.handle();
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

pub(super) fn has_options_file(flags: &[CString]) -> bool {
    let has =
        |flag: &CString, option: &str| memchr::memmem::find(flag.as_bytes(), option.as_bytes()).is_some();
    flags.iter().any(|flag| has(flag, "--options-file") || has(flag, "-optf"))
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
