//! All that decides the result of a compile, and the key that it gives.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::headers::Search;
use super::scan::Target;
use super::{CacheEntry, ProgramCache};
use crate::compile::options::Key;
use crate::compile::{Language, Program, ProgramOptions, cxx, probe};
use crate::text::without_mark;
use crate::{CodeKind, Error, ObjectCode, Result};

/// A digest of fields, each after its length, so that no two lists of them read alike.
#[derive(Clone, Debug, Default)]
pub(in crate::compile) struct Fields(Sha256);

impl Fields {
    pub(in crate::compile) fn finish(self) -> [u8; 32] {
        self.0.finalize().into()
    }

    pub(super) fn add(&mut self, field: impl AsRef<[u8]>) -> &mut Self {
        self.0.update((field.as_ref().len() as u64).to_le_bytes());
        self.0.update(field);
        self
    }

    fn add_list<T: AsRef<[u8]>>(&mut self, fields: impl IntoIterator<Item = T>) -> &mut Self {
        fields.into_iter().fold(self, |all, field| all.add("item").add(field)).add("end")
    }
}

/// Tells apart the builds of a library, which report only a major and a minor version. Its first pages
/// hold its layout, which no two builds share.
fn build_of(library: &'static str) -> Option<[u8; 32]> {
    static BUILDS: Mutex<BTreeMap<&str, [u8; 32]>> = Mutex::new(BTreeMap::new());
    if let Some(&build) = BUILDS.lock().get(library) {
        return Some(build);
    }
    let file = File::open(cupria_pathfinder::load_library(library).ok()?.path()).ok()?;
    let mut start = file.metadata().ok()?.len().to_le_bytes().to_vec();
    file.take(1 << 16).read_to_end(&mut start).ok()?;
    Some(*BUILDS.lock().entry(library).or_insert(Sha256::digest(start).into()))
}

/// One compile of a [`Program`], as a cache knows it. It looks at the headers anew for each key.
#[derive(Debug)]
pub struct Recipe {
    fields: Fields,
    search: Search,
    target: CodeKind,
    name: String,
    expressions: BTreeSet<String>,
    /// Why the key cannot cover all that the result depends on.
    gap: Option<&'static str>,
    is_cxx: bool,
}

impl Program {
    /// What a compile with these arguments depends on. One that writes files has no recipe.
    #[doc(hidden)]
    pub fn recipe<S: AsRef<str>>(&self, target: CodeKind, expressions: &[S]) -> Result<Recipe> {
        let version = self.compiler_version(target)?;
        Recipe::with_version(&version, self.language(), self.source(), self.options(), target, expressions)
    }

    /// Like [`compile_with_names`](Self::compile_with_names), unless `cache` has the result.
    pub fn compile_cached<S: AsRef<str>>(
        &mut self,
        target: CodeKind,
        expressions: &[S],
        cache: &dyn ProgramCache,
    ) -> Result<ObjectCode> {
        self.recipe(target, expressions)?
            .get_or_compile(cache, || self.compile_with_names(target, expressions))
    }
}

impl Recipe {
    /// The [recipe](Program::recipe) of a program that has not been made. No compiler sees the source.
    pub fn new<S: AsRef<str>>(
        language: Language,
        source: &[u8],
        options: &ProgramOptions,
        target: CodeKind,
        expressions: &[S],
    ) -> Result<Self> {
        let version = language.compiler_version(target)?;
        Self::with_version(&version, language, without_mark(source), options, target, expressions)
    }

    fn with_version<S: AsRef<str>>(
        compiler_version: &str,
        language: Language,
        source: &[u8],
        options: &ProgramOptions,
        target: CodeKind,
        expressions: &[S],
    ) -> Result<Self> {
        let flags = language.flags(options, target)?;
        let is_cxx = language == Language::Cxx;
        let mut writers = [
            (Key::create_pch, "create_pch"),
            (Key::time, "time"),
            (Key::fdevice_time_trace, "fdevice_time_trace"),
        ]
        .into_iter();
        if let Some((_, name)) = writers.find(|&(key, _)| is_cxx && options.is_set(key)) {
            return Err(Error::invalid(format!(
                "the option {name} writes a file, a side effect that a cache would skip"
            )));
        }
        let libraries: &[_] = match language {
            Language::Cxx => &["nvrtc"],
            Language::Nvvm if target == CodeKind::Cubin => &["nvvm", "nvJitLink"],
            Language::Nvvm => &["nvvm"],
            Language::Ptx => &["nvJitLink"],
        };
        let expressions: BTreeSet<_> =
            expressions.iter().filter(|_| is_cxx).map(|name| name.as_ref().to_owned()).collect();
        let mut fields = Fields::default();
        fields
            .add(compiler_version)
            .add_list(libraries.iter().filter_map(|library| build_of(library)))
            .add(target.as_str())
            .add(source)
            .add(options.program_name().as_encoded_bytes())
            .add_list(flags.iter().map(|flag| flag.as_bytes()))
            .add_list(&expressions)
            .add_list(options.extra_modules().flat_map(|(name, module)| [name.as_bytes(), module]));

        let mut search = Search::default();
        if is_cxx {
            let flags = flags.iter().map(|flag| flag.as_bytes());
            search = Search::of(source, options.program_name().as_ref(), flags, cxx::cuda_header_folders()?);
        } else if language == Language::Nvvm && options.is_on(Key::use_libdevice) {
            let path = crate::compile::nvvm::libdevice_path()?;
            search.given.includes.push(Target::Quoted(path.into_os_string().into_encoded_bytes()));
        }
        let gap = if is_cxx && options.is_on(Key::pch) {
            Some("the option pch reads and writes files, which a cache would skip")
        } else {
            cxx::has_options_file(&flags)
                .then_some("an option names a file of further options, so an edit to that would go unnoticed")
        };
        Ok(Self {
            fields,
            search,
            target,
            name: options.program_name().to_string_lossy().into_owned(),
            expressions,
            gap,
            is_cxx,
        })
    }

    /// The key, with the headers as they are now. An `extra` digest stands for whatever else the caller knows
    /// the result to depend on, and is needed with the option `pch` or a file of options, or if macros compute a header's name.
    pub fn key(&self, extra: Option<&[u8]>) -> Result<[u8; 32]> {
        if let (Some(gap), None) = (self.gap, extra) {
            return Err(Error::invalid(format!(
                "{gap}; leave the option out, or make a key with an extra_digest"
            )));
        }
        let mut fields = self.fields.clone();
        match self.search.digest(fields.add_list(extra)).1 {
            Some(name) if extra.is_none() => Err(Error::invalid(format!(
                "the macro {name} computes the name of a header, so an edit to that header would go unnoticed; \
                 name it in full, or make a key with an extra_digest of its contents"
            ))),
            _ => Ok(fields.finish()),
        }
    }

    /// Whether `program` still has the source and options that this recipe was made from.
    pub fn describes(&self, program: &Program) -> Result<bool> {
        let now = program.recipe(self.target, &Vec::from_iter(&self.expressions))?;
        Ok(now.fields.0.finalize() == self.fields.0.clone().finalize())
    }

    /// The code from `cache`, or else from `compile`, which is then stored. No fault of the cache's is an error.
    pub fn get_or_compile(
        &self,
        cache: &dyn ProgramCache,
        compile: impl FnOnce() -> Result<ObjectCode>,
    ) -> Result<ObjectCode> {
        let key = match self.key(None) {
            Ok(key) => key,
            Err(error) => {
                return compile().inspect(|_| crate::warn(&format!("the program is not cached: {error}")));
            }
        };
        let has_names = |code: &ObjectCode| {
            self.expressions.iter().all(|name| code.symbols().iter().any(|(own, _)| own == name))
        };
        // An entry of format 1 is compiled again if only that can tell its kernels' types.
        let lacks_types = |code: &ObjectCode| {
            let ptx = code.stored_ptx().filter(|_| self.is_cxx && code.stored_types().is_none());
            ptx.is_some_and(|ptx| probe::unmangled_kernels(ptx).next().is_some())
        };
        if let Some(code) = cache.get(&key).and_then(|entry| entry.restore(self.target, &self.name))
            && has_names(&code)
            && !lacks_types(&code)
        {
            return Ok(code);
        }
        let code = compile()?;
        // A header that was edited meanwhile may or may not be in the code.
        if self.key(None) == Ok(key)
            && let Err(failure) = cache.insert(&key, CacheEntry::of(&code)?)
        {
            cache.report(&failure);
        }
        Ok(code)
    }
}
