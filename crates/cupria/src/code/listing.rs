//! Lists the kernels of object code from its bytes alone.

use std::collections::{BTreeMap, HashMap};

use cupria_ptx::{Param, fatbin, read_signatures};
use cupria_sys::driver::CUresult;

use super::{CodeKind, ObjectCode, Parameter, image, signature};
use crate::text::up_to_nul;
use crate::{Error, ErrorKind, Result};

/// A kernel, as [`ObjectCode::list_kernels`] describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelSignature {
    /// What to ask [`ObjectCode::kernel`] for: the name expression if there is one, or else the symbol.
    pub name: String,
    /// The name in the code, which is mangled unless the kernel is `extern "C"`.
    pub symbol: String,
    /// The parameters, in order.
    pub parameters: Vec<Parameter>,
}

/// Kernels, by symbol.
type Kernels<T> = BTreeMap<String, Vec<T>>;

impl ObjectCode {
    /// The kernels and their signatures, sorted by name. This needs no driver.
    ///
    /// It reads PTX, cubins, and those entries of a fatbin that are one of the two. Anything else is an error of kind [`ErrorKind::Unsupported`].
    pub fn list_kernels(&self) -> Result<Vec<KernelSignature>> {
        let code = self.image()?;
        image::check(code).map_err(invalid_image)?;
        let kernels = match self.kind() {
            CodeKind::Cubin | CodeKind::Ptx | CodeKind::Fatbin => self.read_kernels(code)?,
            kind => {
                return Err(unsupported(format!(
                    "{kind} code must be linked before its kernels can be listed"
                )));
            }
        };
        // Of several names for one symbol, the first is shown.
        let names: HashMap<_, _> = self.symbols().iter().rev().map(|(name, symbol)| (symbol, name)).collect();
        let describe = |(symbol, parameters): (String, _)| {
            let name = names.get(&symbol).copied().unwrap_or(&symbol).clone();
            KernelSignature { name, symbol, parameters }
        };
        let mut kernels: Vec<_> = kernels.into_iter().map(describe).collect();
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(kernels)
    }

    /// Like the driver, this goes by the contents and not by the stated kind.
    fn read_kernels(&self, code: &[u8]) -> Result<Kernels<Parameter>> {
        let Some(entries) = fatbin::entries(code) else {
            return read_part(code, self.signatures()?);
        };
        let mut modules = entries.filter_map(fatbin::Entry::module).peekable();
        if modules.peek().is_none() {
            return Err(unsupported(
                "the fatbin's kernels cannot be listed, since each entry is LTO code or is damaged",
            ));
        }
        let mut kernels = Kernels::new();
        for module in modules {
            kernels.append(&mut read_part(&module, self.signatures()?)?);
        }
        Ok(kernels)
    }
}

/// The kernels of one cubin or PTX module. A cubin takes the kinds of its parameters from `declared`.
fn read_part(code: &[u8], declared: &Kernels<Param>) -> Result<Kernels<Parameter>> {
    let describe =
        |symbol: String, layouts, declared: Option<&[Param]>| match signature::from_code(layouts, declared) {
            Some(parameters) => Ok((symbol, parameters)),
            None => Err(invalid_image(format!("the cubin does not describe the parameters of {symbol}"))),
        };
    match CodeKind::of(code) {
        Some(CodeKind::Cubin) => {
            let kernels = image::kernels(code).map_err(invalid_image)?.into_iter();
            kernels
                .map(|(symbol, layouts)| {
                    describe(symbol.clone(), layouts, declared.get(&symbol).map(Vec::as_slice))
                })
                .collect()
        }
        Some(CodeKind::Ptx) => {
            let signatures = read_signatures(&String::from_utf8_lossy(up_to_nul(code)))
                .map_err(|error| Error::driver(CUresult::CUDA_ERROR_INVALID_PTX, error))?;
            signatures
                .into_iter()
                .map(|signature| describe(signature.name, None, Some(&signature.params)))
                .collect()
        }
        _ => Err(invalid_image("this is not PTX, a cubin or a fatbin")),
    }
}

fn invalid_image(problem: impl std::fmt::Display) -> Error {
    Error::driver(CUresult::CUDA_ERROR_INVALID_IMAGE, problem)
}

fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}
