//! What the options of a program mean for PTX, which the linker assembles.

use cupria_sys::nvjitlink::nvJitLinkResult;

use super::{Key, LinkerOptions, ProgramOptions};
use crate::{Error, Result};

/// Options that the linker has by the same name, and applies to PTX.
pub(super) const ASSEMBLER: [Key; 6] = [
    Key::max_register_count,
    Key::debug,
    Key::lineinfo,
    Key::ptxas_options,
    Key::split_compile,
    Key::no_cache,
];

/// The linker takes these too, but in PTX each instruction already has its rounding.
const ARITHMETIC: [Key; 4] = [Key::ftz, Key::prec_div, Key::prec_sqrt, Key::fma];

impl ProgramOptions {
    /// The options for the linker that assembles a compiler's PTX, with `arch` settled.
    pub(in crate::compile) fn for_assembler(&self) -> Result<LinkerOptions> {
        let arch = self.arch_or_default()?;
        if let Some(number) = arch.strip_prefix("compute_") {
            return Err(Error::linker(
                nvJitLinkResult::NVJITLINK_ERROR_INCOMPATIBLE_OPTIONS,
                format_args!("the option arch={arch:?} gives no cubin: use \"sm_{number}\""),
            ));
        }
        self.pass_on(&ASSEMBLER, LinkerOptions::new().arch(arch).name(self.program_name().to_string_lossy()))
    }

    /// The options for the linker of a program in PTX.
    pub(in crate::compile) fn for_ptx(&self) -> Result<LinkerOptions> {
        if self.is_set(Key::extra_sources) {
            return Err(Error::invalid("the option extra_sources is not supported by the PTX backend"));
        }
        self.pass_on(&ARITHMETIC, self.for_assembler()?.time(self.is_set(Key::time)))
    }

    fn pass_on(&self, keys: &[Key], mut options: LinkerOptions) -> Result<LinkerOptions> {
        for (name, value) in
            self.entries().filter(|(name, _)| keys.iter().any(|key| key.spec().name == *name))
        {
            options.set(name, value)?;
        }
        Ok(options)
    }

    /// Options that do nothing only warn, since the same ones often serve for the C++ that the PTX came from.
    pub(in crate::compile) fn warn_of_unused_for_ptx(&self) {
        // Python's layer warns of `numba_debug`, in the category that cuda-python does.
        let others = [Key::name, Key::arch, Key::time, Key::numba_debug];
        let ignored = self.in_use_but(|key| ASSEMBLER.contains(&key) || others.contains(&key));
        if !ignored.is_empty() {
            crate::warn(&format!("these options have no effect on PTX: {}", ignored.join(", ")));
        }
        if self.is_set(Key::time) && self.text(Key::time) != Some("-") {
            crate::warn("for PTX the option time writes no file, and the linker reports the times itself");
        }
    }
}
