//! Kernels, and their instances in each context.

use std::ffi::{CStr, c_char};
use std::fmt;
use std::sync::{Arc, OnceLock};

use cupria_sys::driver::{self, CUfunction, CUkernel};

use super::attributes::{KernelAttributes, SharedMemoryLimit};
use super::cxx_type::{self, CxxType, Declared};
use super::library::Library;
use super::variable_uses::Accesses;
use super::{CompactSignature, Element, ObjectCode, Parameter, Pointee, signature};
use crate::error::fetch;
use crate::launch::{Record, Traits};
use crate::{Annotation, DataType, Device, Dim3, Error, LaunchConfig, Result};

/// A function that [`Stream::launch`](crate::Stream::launch) can run on any device. Clones share it.
#[derive(Clone)]
pub struct Kernel(Arc<KernelState>);

/// What each launch reads comes first.
#[repr(C)]
struct KernelState {
    /// A list that only grows, so that a launch reads it with no lock. It seldom has a second entry.
    functions: OnceLock<Function>,
    record: Record,
    has_spans: bool,
    /// An `Option` would keep its tag at the far end of the signature.
    is_compact: bool,
    compact: CompactSignature,
    raw: CUkernel,
    parameters: Option<Box<[Parameter]>>,
    /// Those of the parameters, in C++.
    types: Option<Box<[String]>>,
    name: String,
    library: Option<Arc<Library>>,
    variables: Accesses,
    writes_surfaces: Option<bool>,
}

/// A kernel in one context.
pub(crate) struct Function {
    pub(crate) raw: CUfunction,
    context_id: u64,
    shared_memory: SharedMemoryLimit,
    next: Box<OnceLock<Function>>,
}

impl Function {
    #[inline(always)]
    pub(crate) fn allows_shared_memory(&self, bytes: u32) -> bool {
        self.shared_memory.covers(bytes)
    }
}

impl Kernel {
    pub(super) fn assemble(
        raw: CUkernel,
        name: &str,
        mut parameters: Option<Box<[Parameter]>>,
        declared: Option<Vec<Declared>>,
        traits: Traits,
        library: Option<Arc<Library>>,
        variables: Accesses,
    ) -> Self {
        let name = name.to_owned();
        let functions = OnceLock::new();
        let types = parameters
            .as_deref_mut()
            .zip(declared)
            .and_then(|(all, declared)| signature::add_types(all, declared));
        let compact = parameters.as_deref().and_then(CompactSignature::of);
        let has_spans = parameters.iter().flatten().any(Parameter::is_span);
        let record = Record::new(&name, traits);
        Self(Arc::new(KernelState {
            functions,
            record,
            has_spans,
            is_compact: compact.is_some(),
            compact: compact.unwrap_or_default(),
            raw,
            parameters,
            types,
            name,
            library,
            variables,
            writes_surfaces: traits.writes_surfaces,
        }))
    }

    /// Wraps a kernel that was looked up elsewhere. The `code` that holds it, if given, is kept loaded
    /// and supplies the types of the parameters.
    ///
    /// # Safety
    /// `raw` must be a kernel of `code`, or of a library that stays loaded while the result is in use.
    pub unsafe fn from_raw(raw: CUkernel, code: Option<&ObjectCode>) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("a kernel's handle cannot be null"));
        }
        crate::device::initialise()?;
        let mut symbol: *const c_char = std::ptr::null();
        // SAFETY: the contract gives a loaded kernel, and `symbol` is a valid place for the result.
        let name = match unsafe { driver::cuKernelGetName(&mut symbol, raw) } {
            // SAFETY: the driver returned a terminated string that lives as long as the kernel.
            Ok(()) => unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into_owned(),
            Err(error) if error.kind() == driver::ErrorKind::MissingFunction => format!("{:p}", raw.0),
            Err(error) => return Err(error.into()),
        };
        match code {
            // SAFETY: the contract gives a loaded kernel.
            Some(code) => unsafe { code.describe(raw, &name, &name) },
            None => {
                // SAFETY: as above.
                let parameters = unsafe { signature::read(raw, None, || None) }?;
                Ok(Self::assemble(
                    raw,
                    &name,
                    parameters,
                    cxx_type::from_symbol(&name),
                    Traits::default(),
                    None,
                    Accesses::new(),
                ))
            }
        }
    }

    /// The driver's handle.
    pub fn raw(&self) -> CUkernel {
        self.0.raw
    }

    /// Gives up unloading the kernel's code, for a handle that goes to code which may outlive this object. That
    /// must not unload it: once all its users here are gone, a later load of the same code may take it over.
    #[doc(hidden)]
    pub fn leave_loaded(&self) {
        self.0.library.iter().for_each(|library| library.leave_loaded());
    }

    /// For a change to the kernel that a later load of the same code must not see.
    pub(super) fn keep_private(&self) {
        self.0.library.iter().for_each(|library| library.keep_private());
    }

    /// The name that the kernel was asked for by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The C++ type of each parameter. A [`Program`](crate::compile::Program) records them, and other code has
    /// them only in a mangled name.
    pub fn parameter_types(&self) -> Option<&[String]> {
        self.0.types.as_deref()
    }

    /// The parameters. They are unknown only for a fatbin or a bare handle on a driver before CUDA 12.4.
    #[inline]
    pub fn parameters(&self) -> Option<&[Parameter]> {
        self.0.parameters.as_deref()
    }

    /// Whether the parameter at `position` is a pointer or a span that is not `const`, if its type is known.
    #[doc(hidden)]
    #[inline]
    pub fn may_write(&self, position: usize) -> Option<bool> {
        // A launch has just read the compact signature, and not the parameters.
        if let Some((_, is_const)) =
            self.compact_signature().and_then(|found| *found.pointees.get(position)?)
        {
            return Some(!is_const);
        }
        match self.parameters()?.get(position)?.cxx {
            CxxType::Pointer(pointee) | CxxType::Span(pointee, _) => Some(!pointee.is_const),
            CxxType::Value(_) => Some(false),
            CxxType::Unknown => None,
        }
    }

    /// Whether it writes to any surface, if its PTX tells.
    #[doc(hidden)]
    pub fn writes_surfaces(&self) -> Option<bool> {
        self.0.writes_surfaces
    }

    /// The type of the numbers that the parameter at `position` points to, if that is known.
    #[doc(hidden)]
    pub fn pointee(&self, position: usize) -> Option<DataType> {
        match self.parameters()?.get(position)?.cxx {
            CxxType::Pointer(Pointee { element: Element::Number(number), .. }) => Some(number),
            _ => None,
        }
    }

    /// The variables of its module that may change, in the current context.
    pub(crate) fn variables(&self) -> Result<Vec<crate::Buffer>> {
        self.0.library.as_ref().map_or(Ok(Vec::new()), Library::variables)
    }

    /// Those of the variables that it uses and that may hold floating-point numbers, each with whether it writes it.
    #[doc(hidden)]
    pub fn variable_annotations(&self) -> impl Iterator<Item = (Annotation, bool)> {
        self.0.variables.iter().filter_map(|(symbol, &is_written)| {
            Some((self.0.library.as_ref()?.annotation_of(symbol), is_written))
        })
    }

    /// Changes with the kernel's name and code, and is the same in each process.
    pub(crate) fn digest(&self) -> u64 {
        let of_code = self.0.library.as_ref().map_or(0, |library| library.digest);
        xxhash_rust::xxh3::xxh3_64_with_seed(self.name().as_bytes(), of_code)
    }

    /// Refuses a block or a size of dynamic shared memory with which no launch on `device` could run.
    #[doc(hidden)]
    pub fn check_block(&self, device: Device, block: Dim3, shared_memory: u32) -> Result<()> {
        crate::launch::check_limits(device, self, &LaunchConfig::new(1, block))?;
        self.attributes(device).check_shared_memory(shared_memory.into()).map(drop)
    }

    #[inline(always)]
    pub(crate) fn compact_signature(&self) -> Option<&CompactSignature> {
        self.0.is_compact.then_some(&self.0.compact)
    }

    #[inline(always)]
    pub(crate) fn has_spans(&self) -> bool {
        self.0.has_spans
    }

    #[inline(always)]
    pub(crate) fn record(&self) -> &Record {
        &self.0.record
    }

    /// The kernel's needs and limits on `device`.
    pub fn attributes(&self, device: Device) -> KernelAttributes {
        KernelAttributes { kernel: self.clone(), device }
    }

    /// The kernel in the current context, whose unique id the caller gives.
    #[inline(always)]
    pub(crate) fn function(&self, context_id: u64) -> Result<&Function> {
        let mut link = &self.0.functions;
        loop {
            match link.get() {
                Some(function) if function.context_id == context_id => return Ok(function),
                Some(function) => link = &function.next,
                None => self.add_function(link, context_id)?,
            }
        }
    }

    /// The same, if that is the first context that it was used in: the commonest case, and free of driver calls.
    #[inline(always)]
    pub(crate) fn known_function(&self, context_id: u64) -> Option<&Function> {
        self.0.functions.get().filter(|function| function.context_id == context_id)
    }

    /// The same in any context that it has been used in.
    pub(crate) fn loaded_function(&self, context_id: u64) -> Option<&Function> {
        let mut all = std::iter::successors(self.0.functions.get(), |function| function.next.get());
        all.find(|function| function.context_id == context_id)
    }

    #[cold]
    fn add_function(&self, link: &OnceLock<Function>, context_id: u64) -> Result<()> {
        // SAFETY: `self` keeps the library loaded, and `fetch` passes a valid pointer.
        let raw = fetch(|raw| unsafe { driver::cuKernelGetFunction(raw, self.raw()) }).map_err(|error| {
            let error = error.explained(format_args!("could not load kernel {self}"));
            self.0.library.iter().fold(error, |error, library| library.explain(error))
        })?;
        self.0.library.iter().try_for_each(|library| library.point_at_shared_variables())?;
        crate::launch::reserve_room();
        let (shared_memory, next) = Default::default();
        // If another thread filled the link first, the caller's walk goes on from there.
        drop(link.set(Function { raw, context_id, shared_memory, next }));
        Ok(())
    }

    /// Opts the kernel in to `bytes` of dynamic shared memory, which past 48 KiB the driver wants said.
    #[inline(always)]
    pub(crate) fn allow_shared_memory(&self, function: &Function, device: Device, bytes: u32) -> Result<()> {
        if function.allows_shared_memory(bytes) {
            return Ok(());
        }
        self.attributes(device).opt_in(bytes, &function.shared_memory)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw()
    }
}

impl Eq for Kernel {}

/// The name as C++ spells it.
impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&super::plain_name(self.name()))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Kernel({self})")
    }
}
