//! One compile of C++, which may take NVRTC several tries.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::sync::Arc;

use cupria_sys::nvrtc;
use parking_lot::Mutex;

use super::nvrtc::{Unit, nvrtc_version};
use super::options::c_string;
use super::user_headers::UserHeaders;
use super::{declarations, probe, standard_headers};
use crate::{Error, Result};

/// Held by each compile that uses NVRTC's one heap for precompiled headers, since growing that frees it.
static PCH_HEAP: Mutex<()> = Mutex::new(());

/// The name and the text of a header in memory.
pub(super) type Header = (Vec<u8>, Vec<u8>);

/// One compile, with all that it needs on another thread.
#[derive(Clone)]
pub(super) struct Job {
    pub source: Vec<u8>,
    pub own_headers: Arc<UserHeaders>,
    pub headers: Vec<Header>,
    pub name: CString,
    pub flags: Vec<CString>,
    /// The user's name expressions.
    pub names: Vec<String>,
    /// The names of the kernels whose types are asked for. With none, the source may be compiled as it was given.
    pub probed: BTreeSet<String>,
    pub involves_pch: bool,
    pub creates_pch: bool,
}

pub(super) fn new_unit(source: &[u8], has_probes: bool, headers: &[Header], name: &CStr) -> Result<Unit> {
    let declarations = if has_probes { probe::DECLARATIONS } else { "" };
    let source = CString::new([source, declarations.as_bytes()].concat())
        .map_err(|_| Error::invalid("the source holds a NUL character"))?;
    let terminated =
        |text: &[u8]| CString::new(text).map_err(|_| Error::invalid("a header holds a NUL character"));
    let headers = headers.iter().map(|(name, text)| Ok([terminated(name)?, terminated(text)?]));
    Unit::new(&source, name, &headers.collect::<Result<Vec<_>>>()?)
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
        Ok(super::restrict::confined(&self.flags, || unit.compile(&self.flags)))
    }

    fn again(&self, unit: &mut Unit) -> Verdict {
        unit.replace(new_unit(&self.source, !self.probed.is_empty(), &self.headers, &self.name)?)?;
        self.attempt(unit, true)
    }

    /// Leaves out any probe that NVRTC objects to, and then all, so that the log is that of the source alone.
    fn run(&mut self, unit: &mut Unit, is_fresh: bool) -> Verdict {
        let _heap = self.involves_pch.then(|| PCH_HEAP.lock());
        let mut outcome =
            if self.headers.is_empty() { self.attempt(unit, is_fresh) } else { self.again(unit) }?;
        if outcome.is_err() {
            let mut standard = standard_headers::wanted_by(&unit.log()?, &self.own_headers);
            if !standard.is_empty() {
                self.headers.append(&mut standard);
                outcome = self.again(unit)?;
            }
        }
        for may_keep_some in [true, false] {
            let log = unit.log()?;
            let count = self.probed.len();
            // A guessed name may turn out to be that of a device function or a variable.
            let blames_a_name = count > 0 && log.contains("__nv_name_map");
            if !log.contains(probe::MARK) && !blames_a_name {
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

    /// The same compile, with these probes alone, and with no precompiled header or other file of its own.
    fn for_probes(&self, probed: BTreeSet<String>) -> Self {
        const WITH_FILES: [&str; 5] =
            ["--time", "--fdevice-time-trace", "--pch", "--create-pch", "--use-pch"];
        let mut job =
            Self { names: Vec::new(), probed, involves_pch: false, creates_pch: false, ..self.clone() };
        job.flags
            .retain(|flag| !WITH_FILES.iter().any(|start| flag.as_bytes().starts_with(start.as_bytes())));
        job
    }

    /// `None` if NVRTC refuses the source.
    fn run_anew(&mut self) -> Result<Option<Unit>> {
        let mut unit = new_unit(&self.source, !self.probed.is_empty(), &self.headers, &self.name)?;
        Ok(self.run(&mut unit, true)?.ok().map(|()| unit))
    }

    /// Like [`for_probes`](Self::for_probes), for a compile that need only parse.
    fn for_parsing(&self, probed: BTreeSet<String>) -> Result<Self> {
        let mut job = self.for_probes(probed);
        if nvrtc_version()?.0 >= 13 {
            job.flags.push(c"--fdevice-syntax-only".into());
        }
        Ok(job)
    }

    /// Parses the source once more, for kernels that a header or a macro defines.
    fn types_of(&self, names: BTreeSet<String>) -> Result<BTreeMap<String, String>> {
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut job = self.for_parsing(names)?;
        job.run_anew()?.map_or(Ok(BTreeMap::new()), |mut unit| job.types(&mut unit))
    }

    /// The symbol of an `extern "C"` kernel does not tell its namespace.
    fn full_names(&self, symbols: &BTreeSet<&str>) -> Result<BTreeSet<String>> {
        if symbols.is_empty() {
            return Ok(BTreeSet::new());
        }
        let mut job = self.for_parsing(BTreeSet::new())?;
        job.source.extend(probe::clashes_with(symbols).bytes());
        let mut unit = new_unit(&job.source, false, &job.headers, &job.name)?;
        _ = job.attempt(&mut unit, true)?;
        let log = unit.log()?;
        Ok(symbols.iter().filter_map(|symbol| probe::full_name_in(&log, symbol)).collect())
    }

    /// Whether a header or a macro may define a kernel. CUDA's own headers define none that is `extern "C"`.
    fn may_hide_kernels(&self) -> bool {
        let mentions = |text: &[u8]| {
            ["__global__", "(global)"]
                .map(|word| memchr::memmem::find_iter(text, word).count())
                .iter()
                .sum::<usize>()
        };
        let source = String::from_utf8_lossy(&self.source);
        let survey = self.own_headers.survey();
        mentions(&self.source) != declarations::read(&source).len()
            || !probe::guess_kernels(&source).is_subset(&self.probed)
            || self.flags.iter().any(|flag| mentions(flag.as_bytes()) > 0)
            || !(survey.files.is_empty() && survey.is_complete)
    }

    /// PTX that names the kernels. LTO IR comes with none, so that may take a second compile.
    fn ptx(&self, unit: &mut Unit) -> Result<String> {
        const LTO: &CStr = c"--dlink-time-opt";
        if !(self.flags.iter().any(|flag| **flag == *LTO) && self.may_hide_kernels()) {
            return unit.ptx();
        }
        let mut job = self.for_probes(BTreeSet::new());
        job.flags.retain(|flag| **flag != *LTO);
        for flag in &mut job.flags {
            // The assembler has nothing to add, and would miss the functions of the link's other inputs.
            if let Some(number) = flag.as_bytes().strip_prefix(b"-arch=sm_") {
                *flag = CString::new([b"-arch=compute_", number].concat()).unwrap_or_default();
            }
        }
        job.run_anew()?.map_or(Ok(String::new()), |mut unit| unit.ptx())
    }

    /// The same as [`run`](Self::run), with the types of all kernels that can be found.
    pub fn run_for_types(&mut self, unit: &mut Unit, is_fresh: bool) -> Result<Result<String, nvrtc::Error>> {
        if let Err(error) = self.run(unit, is_fresh)? {
            return Ok(Err(error));
        }
        let mut types = self.types(unit)?;
        let ptx = self.ptx(unit)?;
        let mut missed: BTreeSet<_> = probe::unmangled_kernels(&ptx).collect();
        missed.retain(|&symbol| !types.contains_key(symbol));
        types.append(&mut self.types_of(missed.iter().map(|symbol| format!("::{symbol}")).collect())?);
        missed.retain(|&symbol| !types.contains_key(symbol));
        types.append(&mut self.types_of(self.full_names(&missed)?)?);
        Ok(Ok(types.iter().flat_map(|(symbol, probe)| [symbol, " ", probe, "\n"]).collect()))
    }
}
