//! The `__device__`, `__constant__` and `__managed__` variables of object code.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;

use cupria_sys::driver::{self, CUresult};

use super::library::Library;
use super::{CodeKind, ObjectCode, image};
use crate::context::outside_capture;
use crate::{Annotation, Buffer, Context, Device, Error, Result, StreamOptions};

/// The compiler's string literals, function names for `assert` and mathematical tables, and the constants of CUDA's
/// C++ libraries.
const CONSTANT_PREFIXES: [&str; 7] =
    ["$str", "__unnamed_", "__cudart_", "_ZN4cuda", "_ZN3cub", "_ZN6thrust", "_ZZN4cuda"];

/// Whether the variable with this symbol may change.
pub(crate) fn is_state(symbol: &str) -> bool {
    let is_internal_constant =
        symbol.contains("_INTERNAL_") && ["4cuda3std", "6thrust"].iter().any(|space| symbol.contains(space));
    !is_internal_constant && !CONSTANT_PREFIXES.iter().any(|prefix| symbol.starts_with(prefix))
}

/// The symbols of the variables that may change, if the code tells. A fatbin does so only through its PTX.
pub(super) fn variables_in(code: &[u8]) -> Option<Vec<String>> {
    let of_ptx =
        |ptx: &str| Some(cupria_ptx::read_variables(ptx).ok()?.into_iter().map(str::to_owned).collect());
    let mut symbols: Vec<String> = match CodeKind::of(code)? {
        CodeKind::Cubin => image::variables(code)?,
        CodeKind::Ptx => of_ptx(&String::from_utf8_lossy(crate::text::up_to_nul(code)))?,
        _ => of_ptx(&cupria_ptx::fatbin::ptx(code)?)?,
    };
    symbols.retain(|symbol| is_state(symbol));
    Some(symbols)
}

impl Library {
    /// The variables that may change, in the current context.
    pub(super) fn variables(self: &Arc<Self>) -> Result<Vec<Buffer>> {
        let shared: Vec<_> = self.shared.get().into_iter().flat_map(HashMap::keys).collect();
        let is_pointer = |own: &String| shared.iter().any(|symbol| cupria_ptx::pointer_to(symbol) == *own);
        let symbols = self.variables.iter().filter(|own| !is_pointer(own)).chain(shared.iter().copied());
        // The compiler drops a static variable that nothing uses.
        let is_dropped = |error: &Error| error.status() == Some(CUresult::CUDA_ERROR_NOT_FOUND);
        let context = Context::require_current()?;
        let found = symbols.map(|symbol| self.variable(symbol, &context));
        found.filter(|found| !found.as_ref().is_err_and(is_dropped)).collect()
    }

    /// `context` must be current.
    fn variable(self: &Arc<Self>, symbol: &str, context: &Context) -> Result<Buffer> {
        let (address, size) = self.locate(symbol)?;
        // SAFETY: the variable lasts as long as the library and the context, which the buffer holds.
        let buffer =
            unsafe { Buffer::from_raw(address, size, Some(Box::new((self.clone(), context.clone())))) };
        // A kernel uses it without being given it.
        buffer.uses().allow_unseen();
        buffer.uses().annotation.get_or_init(|| self.annotation_of(symbol));
        Ok(buffer)
    }

    /// The same for each buffer of the variable, and for each module that shares it.
    pub(super) fn annotation_of(&self, symbol: &str) -> Annotation {
        match self.owner_of(symbol) {
            Some(owner) => owner.annotation_of(symbol),
            None => self.annotations.lock().entry(symbol.to_owned()).or_default().clone(),
        }
    }

    /// The other library that the variable lives in, if it is shared.
    fn owner_of(&self, symbol: &str) -> Option<&Arc<Self>> {
        self.shared.get()?.get(symbol)
    }

    /// The address and the size of a variable in the current context, into which this may load the code.
    fn locate(&self, symbol: &str) -> Result<(u64, usize)> {
        if let Some(owner) = self.owner_of(symbol) {
            return owner.locate(symbol);
        }
        let symbol =
            CString::new(symbol).map_err(|_| Error::invalid("a variable's name cannot hold a NUL"))?;
        let raw = self.raw();
        let symbol = symbol.as_ptr();
        let mut address = 0;
        let mut size = 0;
        // SAFETY: the library is alive, the name is terminated, and both results have a place.
        outside_capture(|| unsafe {
            Ok(driver::cuLibraryGetGlobal(&mut address, &mut size, raw, symbol).or_else(
                |error| match error.status() {
                    Some(CUresult::CUDA_ERROR_NOT_FOUND) => {
                        driver::cuLibraryGetManaged(&mut address, &mut size, raw, symbol).or(Err(error))
                    }
                    _ => Err(error),
                },
            )?)
        })?;
        Ok((address, size))
    }

    /// Aims the code's [pointers](cupria_ptx::pointer_to) at the variables that it shares, in the current context.
    pub(super) fn point_at_shared_variables(&self) -> Result<()> {
        for symbol in self.shared.get().into_iter().flat_map(|shared| shared.keys()) {
            let (pointer, size) = match self.locate(&cupria_ptx::pointer_to(symbol)) {
                // The code does not use this one.
                Err(error) if error.status() == Some(CUresult::CUDA_ERROR_NOT_FOUND) => continue,
                found => found?,
            };
            let address = self.locate(symbol)?.0.to_ne_bytes();
            // SAFETY: the pointer is a variable of this library's, and the copy is over before the call returns.
            let pointer = unsafe { Buffer::from_raw(pointer, size, None) };
            outside_capture(|| {
                pointer.copy_from_host(
                    &address,
                    &Context::require_current()?.create_stream(StreamOptions::default())?,
                )
            })?;
        }
        Ok(())
    }
}

impl ObjectCode {
    /// The memory of a variable on `device`, by its symbol or by a name expression such as `&ns::table`.
    /// The buffer keeps the code loaded.
    ///
    /// Each context has a copy of its own. This is the current context's if that is on `device`, and
    /// otherwise the primary one's.
    ///
    /// ```
    /// use cupria::prelude::*;
    ///
    /// let source = "namespace ns { __constant__ float table[2] = {1, 2}; }";
    /// let code = Program::new(source, ProgramOptions::new())?.compile_with_names(CodeKind::Cubin, &["&ns::table"])?;
    /// let device = Device::new(0)?;
    /// let table = DeviceBuffer::<f32>::from_bytes(code.variable("&ns::table", device)?)?;
    /// assert_eq!(device.create_stream()?.download(&table)?, [1.0, 2.0]);
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn variable(&self, name: &str, device: Device) -> Result<Buffer> {
        let symbol = self.mangled(name).or_else(|| self.mangled(&format!("&{name}"))).unwrap_or(name);
        self.check_is_linked(Error::state)?;
        let library = self.library()?;
        let context = match Context::current()? {
            Some(context) if context.device() == device => context,
            _ => device.primary_context()?.clone(),
        };
        let _scope = context.enter()?;
        library.variable(symbol, &context).map_err(|error| match error.status() {
            Some(status @ CUresult::CUDA_ERROR_NOT_FOUND) => Error::driver(
                status,
                format_args!(
                    "no variable is named {name:?}; one in a C++ namespace or template needs a name expression, \
                     such as \"&ns::table\""
                ),
            ),
            _ => library.explain(error),
        })
    }

    /// Has these variables be those of other code. This code must reach them [indirectly](cupria_ptx::make_indirect),
    /// and must not have run yet.
    pub(crate) fn share_variables(&self, owners: HashMap<String, ObjectCode>) -> Result<()> {
        let shared = owners.into_iter().map(|(symbol, owner)| Ok((symbol, owner.library()?.clone())));
        drop(self.library()?.shared.set(shared.collect::<Result<_>>()?));
        Ok(())
    }
}
