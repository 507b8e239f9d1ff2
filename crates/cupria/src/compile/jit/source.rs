//! A source with its options, and all that this process has compiled of it.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use cupria_ptx::{Definition, read_variable_definitions};
use parking_lot::Mutex;

use super::bundle::Bundle;
use super::lazy::{Request, RequestKey};
use super::needs::{Needs, includes_for};
use super::unit::Unit;
use super::{JitKernel, Origin};
use crate::code::{is_state, plain_name};
use crate::compile::declarations::{self, Declaration};
use crate::compile::options::Key;
use crate::compile::user_headers::UserHeaders;
use crate::compile::{DiskCache, Language, Linker, Program, ProgramCache, ProgramOptions, cxx, repair};
use crate::{CodeKind, Device, Error, ErrorKind, ObjectCode, Result};

/// How often a compile is tried with other [`Needs`].
const MOST_TRIES: usize = 6;

pub(super) struct Source {
    pub origin: Origin,
    bundle: Option<Bundle>,
    /// The origin's, with the name that errors give the text.
    options: ProgramOptions,
    /// The line of that file on which the text starts, from 0.
    first_line: usize,
    /// With their digest, unless the source can have none.
    headers: Option<(UserHeaders, Mutex<[u8; 32]>)>,
    /// Whether it reads a file whose edits would go unnoticed.
    has_hidden_input: bool,
    is_outdated: AtomicBool,
    has_variables: AtomicBool,
    declarations: OnceLock<[Vec<Declaration>; 2]>,
    /// In the order of their compiles. The lock is held during one, so that no other thread repeats it.
    units: Mutex<Vec<Unit>>,
    pub requests: Mutex<HashMap<RequestKey, Arc<Request>>>,
}

/// One object for each folder, so that one that cannot be written warns once.
pub(crate) fn default_cache() -> Result<Arc<DiskCache>> {
    static LATEST: Mutex<Option<Arc<DiskCache>>> = Mutex::new(None);
    let folder = DiskCache::default_folder()?;
    let mut latest = LATEST.lock();
    match &*latest {
        Some(cache) if cache.folder() == folder => Ok(cache.clone()),
        _ => Ok(latest.insert(Arc::new(DiskCache::open(folder, None)?)).clone()),
    }
}

fn may_be_shared(variable: &Definition<'_>) -> bool {
    is_state(variable.name) && !variable.names_function
}

impl Source {
    pub fn new(origin: Origin) -> Result<Self> {
        let (file, first_line) = origin.locate();
        let mut options = origin.options.clone();
        if options.program_name() == ProgramOptions::DEFAULT_NAME {
            options = options.name(file);
        }
        let headers = match origin.compiled_kind() {
            Some(_) => None,
            None => {
                Some(UserHeaders::of(&origin.text, &options)?).filter(|headers| !headers.are_impossible())
            }
        };
        // The compile may come after a change of the working directory.
        if headers.is_some() {
            options = options.with_absolute_paths();
        }
        let headers = headers.map(|_| UserHeaders::of(&origin.text, &options)).transpose()?;
        let survey = headers.as_ref().map(UserHeaders::survey);
        let has_hidden_input = survey.as_ref().is_some_and(|survey| !survey.is_complete)
            || cxx::has_options_file(&options.clone().arch("sm_80").nvrtc_flags(None)?);
        let headers = headers.zip(survey.map(|survey| survey.digest.into()));
        let (is_outdated, has_variables, declarations, units, requests) = Default::default();
        let bundle = origin.is_bundle().then(|| Bundle::read(&origin.text, &origin.file.to_string_lossy()));
        Ok(Self {
            bundle: bundle.transpose()?,
            origin,
            options,
            first_line,
            headers,
            has_hidden_input,
            is_outdated,
            has_variables,
            declarations,
            units,
            requests,
        })
    }

    /// Whether the same text in another folder could mean something else.
    pub fn depends_on_folder(&self) -> bool {
        self.headers.is_some()
    }

    /// Whether a compile would still read what the earlier ones did.
    pub fn is_current(&self) -> bool {
        !self.is_outdated.load(Ordering::Relaxed) && self.has_same_headers()
    }

    fn has_same_headers(&self) -> bool {
        self.headers.as_ref().is_none_or(|(headers, digest)| *digest.lock() == headers.survey().digest)
    }

    /// Whether a second load of the code could be told from the first.
    pub fn has_variables(&self) -> bool {
        self.has_variables.load(Ordering::Relaxed)
    }

    /// The kernels that the text seems to define and that `name` could mean, or else those of its headers.
    pub fn declarations(&self, name: Option<&str>) -> Vec<&Declaration> {
        let read = |text: &[u8]| declarations::read(&String::from_utf8_lossy(&repair::repaired(text)));
        let both = self.declarations.get_or_init(|| {
            let files = self.headers.iter().flat_map(|(headers, _)| headers.survey().files);
            let own = match (&self.bundle, self.origin.compiled_kind()) {
                (Some(bundle), _) => bundle.declarations.clone(),
                (None, Some(_)) => Vec::new(),
                (None, None) => read(&self.origin.text),
            };
            [own, files.filter_map(|file| fs::read(file).ok()).flat_map(|text| read(&text)).collect()]
        });
        let is_meant =
            |found: &&Declaration| name.is_none_or(|name| found.name == name.trim_start_matches("::"));
        let mut meant = both.iter().map(|all| Vec::from_iter(all.iter().filter(is_meant)));
        meant.find(|found| !found.is_empty()).unwrap_or_default()
    }

    pub fn instantiates_explicitly(&self) -> bool {
        declarations::has_explicit_instantiation(&String::from_utf8_lossy(&self.origin.text))
    }

    fn architecture_for(&self, device: Device) -> Result<String> {
        match self.options.text(Key::arch) {
            _ if self.origin.compiled_kind().is_some() && self.bundle.is_none() => Ok(String::new()),
            Some(given) => Ok(given.to_owned()),
            None => device.compute_capability().map(|found| format!("sm_{}{}", found.major, found.minor)),
        }
    }

    /// Runs `work` on the units so far. Warnings may run any code, so they come after the lock.
    fn with_units<T>(&self, work: impl FnOnce(&mut Vec<Unit>, &mut Vec<String>) -> Result<T>) -> Result<T> {
        let mut warnings = Vec::new();
        let outcome = work(&mut self.units.lock(), &mut warnings);
        warnings.iter().filter(|text| !text.trim().is_empty()).for_each(|text| crate::warn(text));
        outcome
    }

    /// The code that holds the source's variables.
    pub fn first_code(&self, device: Device, cache: Option<&dyn ProgramCache>) -> Result<ObjectCode> {
        let architecture = self.architecture_for(device)?;
        self.with_units(|units, warnings| {
            let first = units.iter().position(|unit| unit.architecture == architecture);
            let first =
                first.map_or_else(|| self.add_unit(units, &architecture, None, cache, warnings), Ok)?;
            Ok(units[first].code.clone())
        })
    }

    /// The kernel with this C++ name, or else the only one.
    pub fn kernel(
        &self,
        name: Option<&str>,
        device: Device,
        cache: Option<&dyn ProgramCache>,
    ) -> Result<JitKernel> {
        let architecture = self.architecture_for(device)?;
        let name = name.map(|name| name.trim_start_matches("::"));
        // One compile serves all the plain kernels, and so does its entry in a cache.
        if !name.is_some_and(|name| name.ends_with('>')) || self.origin.compiled_kind().is_some() {
            self.first_code(device, cache)?;
        }
        let (code, name) = self.with_units(|units, warnings| {
            let mut own = units.iter().filter(|unit| unit.architecture == architecture);
            let found = match name {
                Some(name) if self.origin.compiled_kind().is_none() => {
                    own.find(|unit| unit.kernels.contains_key(name))
                }
                _ => own.next(),
            };
            if let (Some(unit), Some(name), Some(_)) = (found, name, &self.bundle) {
                return Ok((unit.code.clone(), unit.shipped_name(name)?));
            }
            if let Some(unit) = found {
                return Ok((
                    unit.code.clone(),
                    name.map_or_else(|| unit.only_kernel(), |name| Ok(name.to_owned()))?,
                ));
            }
            let added = self.add_unit(units, &architecture, name, cache, warnings)?;
            Ok((units[added].code.clone(), name.unwrap_or_default().to_owned()))
        })?;
        JitKernel::new(code, &name, device)
    }

    pub fn hidden_effect(&self, kernel: &JitKernel) -> Result<Option<String>> {
        let units = self.units.lock();
        let unit = units.iter().find(|unit| unit.code == *kernel.code());
        unit.map_or(Ok(None), |unit| unit.hidden_effect(kernel.kernel().name()))
    }

    /// Returns its index. It uses the variables of the units before it, in place of its own.
    fn add_unit(
        &self,
        units: &mut Vec<Unit>,
        architecture: &str,
        name: Option<&str>,
        cache: Option<&dyn ProgramCache>,
        warnings: &mut Vec<String>,
    ) -> Result<usize> {
        if !units.is_empty() && !self.has_same_headers() {
            return Err(Error::state(
                "a header has changed since this kernel's source was first compiled; call jit again",
            ));
        }
        self.headers.iter().for_each(|(headers, digest)| *digest.lock() = headers.survey().digest);
        let (mut code, options, needs) = match (&self.bundle, self.origin.compiled_kind()) {
            (Some(bundle), _) => (bundle.code_for(architecture)?, self.options.clone(), Needs::default()),
            (None, Some(kind)) => {
                let builder = ObjectCode::builder(kind, self.origin.text.clone());
                (
                    builder.name(self.options.program_name().to_string_lossy()).build(),
                    self.options.clone(),
                    Needs::default(),
                )
            }
            (None, None) => self.compile(architecture, name.as_slice(), cache, warnings)?,
        };
        let ptx = code.ptx_text()?.into_owned();
        let definitions = read_variable_definitions(&ptx).unwrap_or_default();
        let variables: HashMap<_, _> = definitions
            .iter()
            .filter(|found| may_be_shared(found))
            .map(|found| (found.name.to_owned(), found.text.to_owned()))
            .collect();
        let owner = |(name, text): (&String, &String)| {
            let unit = units
                .iter()
                .find(|unit| unit.architecture == architecture && unit.variables.get(name) == Some(text))?;
            Some((name.clone(), unit.code.clone()))
        };
        let owners: HashMap<_, _> = variables.iter().filter_map(owner).collect();
        let is_split = |found: &&Definition<'_>| {
            found.names_function && !found.name.starts_with("_ZT") && !units.is_empty()
        };
        warnings.extend(definitions.iter().find(is_split).map(|found| {
            format!(
                "{} starts with the address of a function, so each instantiation has its own copy of it",
                plain_name(found.name)
            )
        }));
        let indirect = cupria_ptx::make_indirect(&ptx, |found| owners.contains_key(found.name));
        let indirect = indirect.ok().flatten().filter(|_| !owners.is_empty());
        // Machine code with no PTX may have any.
        self.has_variables.fetch_or(!variables.is_empty() || ptx.is_empty(), Ordering::Relaxed);
        // To compile it anew each time would split its variables.
        let is_outdated = !self.is_current() || (self.has_hidden_input && !self.has_variables());
        self.is_outdated.fetch_or(is_outdated, Ordering::Relaxed);
        if indirect.is_some() || needs.device_runtime {
            if let Some(indirect) = indirect {
                code = code.replaced_by_ptx(indirect);
            }
            code = linked(code, &options, &needs)?;
        }
        let unit = Unit::new(architecture.to_owned(), &code, variables)?;
        if !owners.is_empty() {
            unit.code.share_variables(owners)?;
        }
        units.push(unit);
        Ok(units.len() - 1)
    }

    /// One compile for each architecture has every instantiation, so they share the variables.
    pub fn to_bundle(
        &self,
        architectures: &[&str],
        names: &[&str],
        cache: Option<&dyn ProgramCache>,
    ) -> Result<Bundle> {
        if self.origin.compiled_kind().is_some() || architectures.is_empty() {
            return Err(Error::invalid("a bundle is made from CUDA C++, for at least one architecture"));
        }
        architectures.iter().try_for_each(|name| Bundle::check_architecture(name))?;
        let names =
            Vec::from_iter(BTreeSet::from_iter(names.iter().map(|name| name.trim_start_matches("::"))));
        let images = self.with_units(|_, warnings| {
            let image = |architecture| {
                let (code, options, needs) = self.compile(architecture, &names, cache, warnings)?;
                warnings.dedup();
                let code = if needs.device_runtime { linked(code, &options, &needs)? } else { code };
                if code.list_kernels()?.is_empty() {
                    return Err(Error::invalid(
                        "the bundle would have no kernel; instantiate the source's templates",
                    ));
                }
                Ok((options.text(Key::arch).unwrap_or(architecture).to_owned(), code))
            };
            BTreeSet::from_iter(architectures.iter().copied()).into_iter().map(image).collect()
        })?;
        let own = self.declarations(None);
        let from_headers = self.declarations.get().into_iter().flat_map(|[_, found]| found);
        let others = from_headers.filter(|found| {
            names.iter().any(|name| name.split('<').next() == Some(&found.name))
                && own.iter().all(|own| own.name != found.name)
        });
        Ok(Bundle { declarations: own.iter().copied().chain(others).cloned().collect(), images })
    }

    /// Returns the code, and the options and needs that gave it.
    fn compile(
        &self,
        architecture: &str,
        names: &[&str],
        cache: Option<&dyn ProgramCache>,
        warnings: &mut Vec<String>,
    ) -> Result<(ObjectCode, ProgramOptions, Needs)> {
        let on_disk = (cache.is_none() && self.origin.uses_disk).then(default_cache);
        let on_disk =
            on_disk.and_then(|found| found.inspect_err(|error| warnings.push(error.to_string())).ok());
        let cache = cache.or(on_disk.as_deref().map(|cache| cache as _));
        // A using-directive may bring in another name like it.
        let is_plain = |name: &str| name.starts_with(|first: char| first == '_' || first.is_alphabetic());
        let expression = |&name: &&str| if is_plain(name) { format!("::{name}") } else { name.to_owned() };
        let expressions = Vec::from_iter(names.iter().map(expression));
        let all_names = names.join(" or ");
        let mut attempt = |needs: &Needs| {
            let options = self.options_for(architecture, needs)?;
            let includes = includes_for(&all_names, &self.origin.text);
            let before = includes + &needs.prelude() + &"\n".repeat(self.first_line);
            let own = crate::compile::program::without_nul(crate::text::without_mark(&self.origin.text))?;
            let text = [before.as_bytes(), own].concat();
            let mut program = Program::in_language(Language::Cxx, text, options.clone())?;
            let code = match cache {
                Some(cache) => program.compile_cached(CodeKind::Cubin, &expressions, cache),
                None => program.compile_with_names(CodeKind::Cubin, &expressions),
            }?;
            // Once any compile in the process has asked for remarks, NVRTC gives them for every later one.
            let is_asked_for =
                |line: &&str| !line.starts_with("remark: ") || options.text(Key::optimization_info).is_some();
            warnings.push(program.log().split_inclusive('\n').filter(is_asked_for).collect());
            Ok((code, options, needs.clone()))
        };
        let is_refusal = |error: &Error| matches!(error.kind(), ErrorKind::Nvrtc(_));
        let words = [&self.origin.text, all_names.as_bytes()].join(&b'\n');
        let mut needs = Needs::guess(&words, self.options.involves_pch());
        let mut tries = 1;
        loop {
            let error = match attempt(&needs) {
                Err(error) if is_refusal(&error) => error,
                outcome => return outcome,
            };
            let next = needs.corrected_by(&error.to_string());
            if next == needs || tries == MOST_TRIES {
                let mut outcomes = needs.with_fewer_names().into_iter().map(|fewer| attempt(&fewer));
                return outcomes
                    .find(|outcome| !outcome.as_ref().is_err_and(is_refusal))
                    .unwrap_or_else(|| Err(self.explain_name(error, &all_names)));
            }
            (needs, tries) = (next, tries + 1);
        }
    }

    /// NVRTC reports a name that it cannot resolve as errors in a file of its own making.
    fn explain_name(&self, error: Error, name: &str) -> Error {
        let text = error.to_string();
        let mut errors = text.lines().filter(|line| line.contains("): error"));
        if name.is_empty() || !errors.clone().all(|line| line.starts_with("__nv_name_map")) {
            return error;
        }
        let Some((_, reason)) = errors.next().and_then(|line| line.split_once(": error: ")) else {
            return error;
        };
        let declared = BTreeSet::from_iter(self.declarations(None).into_iter().map(Declaration::to_string));
        let declared = Vec::from_iter(declared.into_iter().take(20)).join(", ");
        let listing =
            if declared.is_empty() { declared } else { format!(" The source declares {declared}.") };
        Error::new(
            error.kind(),
            format!(
                "NVRTC_ERROR_COMPILATION: {name} does not name one kernel: {reason}.{listing} A template's arguments go by \
                 subscript, and overloaded kernels need names of their own."
            ),
        )
    }

    fn options_for(&self, architecture: &str, needs: &Needs) -> Result<ProgramOptions> {
        let has_specific_form =
            architecture.strip_prefix("sm_").and_then(|number| number.parse::<u32>().ok()) >= Some(90);
        let suffix = if needs.specific_architecture && has_specific_form { "a" } else { "" };
        let mut options = self.options.clone().arch(format!("{architecture}{suffix}"));
        if needs.device_runtime {
            options = options.relocatable_device_code(true);
        }
        // The CPU device can then name the line of a fault.
        if crate::backend::expects_cpu() && !options.is_set(Key::lineinfo) && !options.is_on(Key::debug) {
            options = options.lineinfo(true);
        }
        Ok(options)
    }
}

fn linked(code: ObjectCode, options: &ProgramOptions, needs: &Needs) -> Result<ObjectCode> {
    let inputs: Vec<_> =
        [code].into_iter().chain(needs.device_runtime.then(device_runtime).transpose()?).collect();
    Linker::new(&inputs, options.for_assembler()?)?.link(CodeKind::Cubin)
}

/// The library that a kernel needs to launch another.
fn device_runtime() -> Result<ObjectCode> {
    if crate::backend::expects_cpu() {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "the CPU device cannot run a kernel that launches a kernel",
        ));
    }
    let found = cupria_pathfinder::find_static_library("cudadevrt").map_err(|error| {
        let cure = "a kernel that launches a kernel needs the device runtime; run `pip install 'cupria[cu13]'` (or cu12)";
        Error::new(ErrorKind::MissingLibrary, format!("{cure}: {error}"))
    })?;
    Ok(ObjectCode::file_builder(CodeKind::Library, found.path).build())
}
