//! The `__device__`, `__constant__` and `__managed__` variables of object code.

use std::ffi::CString;

use cupria_sys::driver::{self, CUresult};

use super::ObjectCode;
use crate::context::outside_capture;
use crate::{Buffer, Context, Device, Error, Result};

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
        let symbol =
            CString::new(symbol).map_err(|_| Error::invalid("a variable's name cannot hold a NUL"))?;
        self.check_is_linked(Error::state)?;
        let library = self.library()?;
        let context = match Context::current()? {
            Some(context) if context.device() == device => context,
            _ => device.primary_context()?.clone(),
        };
        let (mut address, mut size) = (0, 0);
        let scope = context.enter()?;
        // This may load the code into the context.
        outside_capture(|| {
            let (raw, symbol) = (library.raw(), symbol.as_ptr());
            // SAFETY: the library is alive, the name is terminated, and both results have a place.
            Ok(unsafe {
                driver::cuLibraryGetGlobal(&mut address, &mut size, raw, symbol).or_else(|error| match error.status() {
                    Some(CUresult::CUDA_ERROR_NOT_FOUND) => {
                        driver::cuLibraryGetManaged(&mut address, &mut size, raw, symbol).or(Err(error))
                    }
                    _ => Err(error),
                })
            }?)
        })
        .map_err(|error| match error.status() {
            Some(status @ CUresult::CUDA_ERROR_NOT_FOUND) => Error::driver(
                status,
                format_args!(
                    "no variable is named {name:?}; one in a C++ namespace or template needs a name expression, \
                     such as \"&ns::table\""
                ),
            ),
            _ => library.explain(error),
        })?;
        drop(scope);
        // SAFETY: the variable lasts as long as the library and the context, which the buffer holds.
        Ok(unsafe { Buffer::from_raw(address, size, Some(Box::new((library.clone(), context)))) })
    }
}
