//! Compiled code, before and after the driver loads it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::CString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use cupria_ptx::Param;
use cupria_sys::driver::{self, CUlibrary, CUmodule, CUresult};
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3Default;

use super::image::Layouts;
use super::library::Library;
use super::variable_uses::VariableUses;
use super::{Kernel, architecture, cxx_type, image, signature, stored_ptx};
use crate::device::cached;
use crate::error::fetch;
use crate::launch::Traits;
use crate::{Context, Error, Result};

/// The format of object code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CodeKind {
    /// Machine code for one architecture.
    Cubin,
    /// Portable assembly, which the driver compiles on loading.
    Ptx,
    /// Input for link-time optimisation.
    LtoIr,
    /// Code for several architectures.
    Fatbin,
    /// A host object file that holds device code.
    Object,
    /// An archive of such object files.
    Library,
}

impl CodeKind {
    const ALL: [Self; 6] = [Self::Cubin, Self::Ptx, Self::LtoIr, Self::Fatbin, Self::Object, Self::Library];

    /// What some bytes look like. They may still be damaged.
    pub fn of(code: &[u8]) -> Option<Self> {
        image::kind_of(code)
    }

    /// The name that [`FromStr`] accepts.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cubin => "cubin",
            Self::Ptx => "ptx",
            Self::LtoIr => "ltoir",
            Self::Fatbin => "fatbin",
            Self::Object => "object",
            Self::Library => "library",
        }
    }
}

impl FromStr for CodeKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name).ok_or_else(|| {
            Error::invalid(format!("{name:?} is not one of {}", Self::ALL.map(Self::as_str).join(", ")))
        })
    }
}

impl fmt::Display for CodeKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// Compiled code. It needs no driver until a kernel is asked for. Clones share it.
#[derive(Clone)]
pub struct ObjectCode(Arc<ObjectState>);

struct ObjectState {
    parts: ObjectCodeBuilder,
    signatures: OnceLock<BTreeMap<String, Vec<Param>>>,
    /// What a cubin says of its kernels' parameters.
    layouts: OnceLock<BTreeMap<String, Option<Layouts>>>,
    /// The symbols, by their name expressions.
    mangled: OnceLock<HashMap<String, String>>,
    /// The lines of `parts.types`, by the kernel's symbol.
    probes: OnceLock<HashMap<String, String>>,
    traits: OnceLock<HashMap<String, Traits>>,
    variable_uses: OnceLock<VariableUses>,
    library: OnceLock<Arc<Library>>,
    /// What a client gets in place of a library that was taken over, since it may unload what it gets.
    client_copy: OnceLock<Library>,
    kernels: Mutex<HashMap<String, Kernel>>,
}

/// The parts of an [`ObjectCode`].
#[must_use]
pub struct ObjectCodeBuilder {
    kind: CodeKind,
    bytes: OnceLock<Vec<u8>>,
    path: PathBuf,
    name: String,
    symbols: Vec<(String, String)>,
    ptx: Option<String>,
    /// A line for each kernel: its symbol, a space, and a mangled name that spells its parameters' C++ types.
    types: Option<String>,
}

impl ObjectCodeBuilder {
    /// A name for messages.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Pairs of a name as the source spells it and as the compiler mangled it.
    pub fn symbols(self, symbols: Vec<(String, String)>) -> Self {
        Self { symbols, ..self }
    }

    /// The PTX that the code was compiled from, which tells floats from integers among the parameters.
    pub fn ptx(self, ptx: String) -> Self {
        Self { ptx: Some(ptx), ..self }
    }

    /// What [`ObjectCode::stored_types`] gave for the same code.
    #[doc(hidden)]
    pub fn types(self, types: Option<String>) -> Self {
        Self { types, ..self }
    }

    /// Finishes the object code.
    pub fn build(self) -> ObjectCode {
        let (signatures, layouts, mangled, probes, traits, library, client_copy, kernels) =
            Default::default();
        ObjectCode(Arc::new(ObjectState {
            parts: self,
            signatures,
            layouts,
            mangled,
            probes,
            traits,
            variable_uses: OnceLock::new(),
            library,
            client_copy,
            kernels,
        }))
    }
}

impl ObjectCode {
    /// Starts object code from bytes.
    pub fn builder(kind: CodeKind, bytes: Vec<u8>) -> ObjectCodeBuilder {
        ObjectCodeBuilder { bytes: bytes.into(), ..Self::file_builder(kind, "") }
    }

    /// Starts object code from a file, which is read when it is first needed.
    pub fn file_builder(kind: CodeKind, path: impl AsRef<Path>) -> ObjectCodeBuilder {
        let (bytes, name, symbols, ptx, types) = Default::default();
        ObjectCodeBuilder { kind, bytes, path: path.as_ref().to_owned(), name, symbols, ptx, types }
    }

    /// The format.
    pub fn kind(&self) -> CodeKind {
        self.0.parts.kind
    }

    /// The name for messages.
    pub fn name(&self) -> &str {
        &self.0.parts.name
    }

    /// Pairs of a name as the source spells it and as the compiler mangled it.
    pub fn symbols(&self) -> &[(String, String)] {
        &self.0.parts.symbols
    }

    /// The PTX that was given beside the code. Store it with the code, or launches check sizes alone.
    #[doc(hidden)]
    pub fn stored_ptx(&self) -> Option<&str> {
        self.0.parts.ptx.as_deref()
    }

    /// The compiler's record of the kernels' C++ types. Store it with the code, or launches do not check the
    /// arrays of `extern "C"` kernels.
    #[doc(hidden)]
    pub fn stored_types(&self) -> Option<&str> {
        self.0.parts.types.as_deref()
    }

    /// The code itself.
    pub fn bytes(&self) -> Result<&[u8]> {
        let path = &self.0.parts.path;
        let unreadable = |error| {
            Error::driver(CUresult::CUDA_ERROR_FILE_NOT_FOUND, format_args!("{}: {error}", path.display()))
        };
        Ok(cached(&self.0.parts.bytes, || std::fs::read(path).map_err(unreadable))?)
    }

    /// A digest of all that the object code was built from, by which a store can notice damage. It covers a file's
    /// path, and not its contents. It is the same in every release.
    pub fn checksum(&self) -> u128 {
        let ObjectCodeBuilder { kind, bytes, path, name, symbols, ptx, types } = &self.0.parts;
        let path = path.as_os_str().as_encoded_bytes();
        let bytes = bytes.get().filter(|_| path.is_empty()).map_or(&[][..], Vec::as_slice);
        let symbols =
            BTreeSet::from_iter(symbols).into_iter().flat_map(|(name, symbol)| [name.as_str(), symbol]);
        let [ptx, types] = [ptx, types].map(|text| text.as_deref().unwrap_or_default());
        let texts = [kind.as_str(), name, ptx, types].into_iter().chain(symbols);
        let mut digest = Xxh3Default::new();
        for part in [bytes, path].into_iter().chain(texts.map(str::as_bytes)) {
            digest.update(&(part.len() as u64).to_le_bytes());
            digest.update(part);
        }
        digest.digest128()
    }

    pub(crate) fn image(&self) -> Result<&[u8]> {
        self.bytes().map(crate::text::without_mark)
    }

    pub(super) fn library(&self) -> Result<&Arc<Library>> {
        self.loaded(true)
    }

    fn loaded(&self, may_take_over: bool) -> Result<&Arc<Library>> {
        cached(&self.0.library, || {
            self.check_is_linked(|problem| Error::driver(CUresult::CUDA_ERROR_INVALID_IMAGE, problem))?;
            self.load(may_take_over).map(Arc::new)
        })
    }

    pub(super) fn check_is_linked(&self, refusal: fn(String) -> Error) -> Result<()> {
        match self.kind() {
            CodeKind::Cubin | CodeKind::Ptx | CodeKind::Fatbin => Ok(()),
            kind => Err(refusal(format!("{kind} code must be linked before it can be loaded"))),
        }
    }

    /// The PTX that machine code came with, beside it or inside.
    fn source_ptx(&self) -> Result<Option<Cow<'_, str>>> {
        let image = self.image()?;
        let inside = || image::embedded_ptx(image).or_else(|| cupria_ptx::fatbin::ptx(image)).map(Cow::Owned);
        Ok(self.stored_ptx().map(Cow::Borrowed).or_else(inside))
    }

    /// The code itself if that is PTX, or else what it came with, which may be nothing.
    pub(crate) fn ptx_text(&self) -> Result<Cow<'_, str>> {
        match self.kind() {
            CodeKind::Ptx => Ok(String::from_utf8_lossy(self.image()?)),
            _ => Ok(self.source_ptx()?.unwrap_or_default()),
        }
    }

    /// PTX with this code's name, symbols and types.
    pub(crate) fn replaced_by_ptx(&self, ptx: String) -> Self {
        let builder = Self::builder(CodeKind::Ptx, ptx.into_bytes()).name(self.name());
        builder.symbols(self.symbols().to_vec()).types(self.stored_types().map(str::to_owned)).build()
    }

    fn load(&self, may_take_over: bool) -> Result<Library> {
        Library::load(self.image()?, || self.stand_in(), may_take_over)
    }

    /// The PTX to load in place of machine code that no device runs, as the CPU device never does.
    fn stand_in(&self) -> Result<Option<String>> {
        let image = self.image()?;
        let is_machine_code = matches!(CodeKind::of(image), Some(CodeKind::Cubin | CodeKind::Fatbin));
        if !(is_machine_code && architecture::needs_ptx(image)?) {
            return Ok(None);
        }
        let ptx = self.source_ptx()?.map(|ptx| stored_ptx::runnable(&ptx).to_owned());
        // Only the CPU device takes the several modules of linked code as one text.
        Ok(ptx.filter(|ptx| crate::backend::expects_cpu() || cupria_ptx::split_modules(ptx).len() == 1))
    }

    /// The library whose handle is given out.
    fn shown(&self) -> Result<&Library> {
        self.0.client_copy.get().map_or_else(|| Ok(&**self.library()?), Ok)
    }

    /// The driver's handle. Asking for it loads the code.
    pub fn raw(&self) -> Result<CUlibrary> {
        Ok(self.shown()?.raw())
    }

    /// Loads the code, and gives up unloading it: for a handle that goes to code which may outlive this
    /// object, or unload it itself. Call this before [`raw`](Self::raw), whose answer it may change.
    #[doc(hidden)]
    pub fn leave_loaded(&self) -> Result<()> {
        let mut library = &**self.loaded(false)?;
        if library.is_taken_over() {
            library = cached(&self.0.client_copy, || self.load(false))?;
        }
        library.leave_loaded();
        library.keep_private();
        Ok(())
    }

    /// The driver's handle, if the code is loaded.
    #[doc(hidden)]
    pub fn raw_if_loaded(&self) -> Option<CUlibrary> {
        self.0.library.get().and_then(|_| self.raw().ok())
    }

    /// The code as a module of the current context, for driver calls that take no library.
    pub fn raw_module(&self) -> Result<CUmodule> {
        let library = self.shown()?;
        Context::require_current()?;
        // SAFETY: `self` keeps the library alive, and `fetch` passes a valid pointer.
        fetch(|module| unsafe { driver::cuLibraryGetModule(module, library.raw()) })
            .map_err(|error| library.explain(error))
    }

    /// The kernels' signatures, from whatever PTX there is. PTX that cannot be read gives none: the
    /// driver is the judge of whether it is valid.
    pub(super) fn signatures(&self) -> Result<&BTreeMap<String, Vec<Param>>> {
        cached(&self.0.signatures, || {
            let ptx = self.ptx_text()?;
            let signatures = cupria_ptx::read_signatures(stored_ptx::declared(&ptx));
            Ok(signatures.into_iter().flatten().map(|signature| (signature.name, signature.params)).collect())
        })
    }

    /// The kernel with this name: one of the name expressions, or a symbol in the code.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        if let Some(kernel) = self.0.kernels.lock().get(name) {
            return Ok(kernel.clone());
        }
        let symbol = self.mangled(name).unwrap_or(name);
        let c_symbol =
            CString::new(symbol).map_err(|_| Error::invalid("a kernel's name cannot hold a NUL"))?;
        self.check_is_linked(Error::state)?;
        let library = self.library()?;
        // SAFETY: the library is alive, the name is terminated, and `fetch` passes a valid pointer.
        let raw = fetch(|raw| unsafe { driver::cuLibraryGetKernel(raw, library.raw(), c_symbol.as_ptr()) })
            .map_err(|error| self.explain_lookup(library.explain(error), name))?;
        // SAFETY: the kernel is of this code's library, which `self` keeps loaded.
        let kernel = unsafe { self.describe(raw, name, symbol) }?;
        Ok(self.0.kernels.lock().entry(name.to_owned()).or_insert(kernel).clone())
    }

    pub(super) fn mangled(&self, name: &str) -> Option<&str> {
        // Of equal names, the first wins.
        self.0
            .mangled
            .get_or_init(|| self.symbols().iter().rev().cloned().collect())
            .get(name)
            .map(String::as_str)
    }

    /// # Safety
    /// The kernel's library must be loaded.
    pub(super) unsafe fn describe(&self, raw: driver::CUkernel, name: &str, symbol: &str) -> Result<Kernel> {
        let library = self.library()?;
        let declared = self.signatures()?.get(symbol).map(Vec::as_slice);
        let image = self.image()?;
        let layouts = || self.0.layouts.get_or_init(|| image::kernels(image).unwrap_or_default());
        // SAFETY: the contract is that of this call.
        let parameters = unsafe { signature::read(raw, declared, || layouts().get(symbol)?.clone()) };
        let traits = cached(&self.0.traits, || {
            let ptx = self.ptx_text()?;
            crate::launch::printing::note_loaded(&ptx);
            Ok(Traits::of_kernels(&ptx))
        })?;
        let variable_uses = cached(&self.0.variable_uses, || {
            let ptx = if library.variables.is_empty() { "".into() } else { self.ptx_text()? };
            Ok(VariableUses::read(&ptx, &library.variables))
        })?;
        Ok(Kernel::assemble(
            raw,
            name,
            parameters.map_err(|error| library.explain(error))?,
            self.cxx_types(symbol),
            traits.get(symbol).copied().unwrap_or_default(),
            Some(library.clone()),
            variable_uses.of_kernel(symbol),
        ))
    }

    fn cxx_types(&self, symbol: &str) -> Option<Vec<cxx_type::Declared>> {
        let probes = self.0.probes.get_or_init(|| {
            let lines =
                self.stored_types().unwrap_or_default().lines().filter_map(|line| line.split_once(' '));
            lines.map(|(symbol, probe)| (symbol.to_owned(), probe.to_owned())).collect()
        });
        probes
            .get(symbol)
            .and_then(|probe| cxx_type::from_probe(probe))
            .or_else(|| cxx_type::from_symbol(symbol))
    }

    fn explain_lookup(&self, error: Error, name: &str) -> Error {
        if error.status() != Some(CUresult::CUDA_ERROR_NOT_FOUND) {
            return error;
        }
        let kernels = self.list_kernels().unwrap_or_default();
        let is_mangled = |kernel: &super::KernelSignature| super::plain_name(&kernel.name) == name;
        if kernels.iter().any(is_mangled) {
            return error.explained(format_args!(
                "{name} is a C++ kernel, whose symbol is mangled; declare it extern \"C\", or give {name:?} to compile \
                 as a name expression"
            ));
        }
        let describe = |kernel: &super::KernelSignature| match super::plain_name(&kernel.name) {
            plain if plain == kernel.name => plain,
            plain => format!("{plain} (a C++ kernel)"),
        };
        let known: Vec<_> = kernels.iter().take(20).map(describe).collect();
        let listing = if known.is_empty() { String::new() } else { format!(" among {}", known.join(", ")) };
        error.explained(format_args!(
            "no kernel is named {name:?}{listing}; a C++ kernel needs extern \"C\" or a name expression"
        ))
    }
}

impl PartialEq for ObjectCode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ObjectCode {}

impl fmt::Debug for ObjectCode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ObjectCode({} {:?})", self.kind(), self.name())
    }
}
