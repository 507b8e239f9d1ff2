//! The options of a link, and the flags that they become.

use std::collections::BTreeMap;
use std::ffi::CString;

use cupria_sys::driver::CUjit_option;
use cupria_sys::nvjitlink::nvJitLinkResult;

use super::{ProgramOptions, c_string, flag};
use crate::compile::LinkerBackend;
use crate::{Error, ErrorKind, Result};

/// How a [`Linker`](crate::compile::Linker) links. An option that is not set keeps the linker's default.
///
/// A method whose description starts with "Adds a" or "Adds one" may be called many times.
///
/// ```
/// use cupria::compile::LinkerOptions;
///
/// let options = LinkerOptions::new().arch("sm_90").link_time_optimization(true).ftz(true);
/// assert_eq!(options.nvjitlink_flags()?, [c"-arch=sm_90", c"-lto", c"-ftz=1"].map(ToOwned::to_owned));
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct LinkerOptions {
    values: BTreeMap<Key, Vec<OptionValue>>,
}

options! {
    LinkerOptions, "a linker";

    /// Names the object code.
    name: one Text = "";
    /// The target: `sm_90`, or `compute_90` for PTX. The default is the current device's, or else device 0's.
    arch: one Text = "";
    /// Caps the registers of each thread.
    max_register_count: one Count = "-maxrregcount";
    /// Logs the time of each phase.
    time: one Switch = "-time";
    /// Logs what the linker does.
    verbose: one Switch = "-verbose";
    /// Optimises across the inputs that are LTO IR, and is needed to link any.
    link_time_optimization: one Switch = "-lto";
    /// Stops after link-time optimisation, and gives PTX.
    ptx: one Switch = "-ptx";
    /// Allows undefined references, and gives input for a later link. It needs nvJitLink 13.2.
    incremental: one Switch = "-r";
    /// 0 or 3.
    optimization_level: one Count = "-O";
    /// Adds debug information.
    debug: one Switch = "-g";
    /// Adds line numbers, for profilers.
    lineinfo: one Switch = "-lineinfo";
    /// Flushes subnormal `float`s to zero, in LTO IR.
    ftz: one Toggle = "-ftz";
    /// Rounds `float` divisions correctly in LTO IR, which is the default.
    prec_div: one Toggle = "-prec-div";
    /// Rounds `float` square roots correctly in LTO IR, which is the default.
    prec_sqrt: one Toggle = "-prec-sqrt";
    /// Fuses multiplications with additions in LTO IR, which is the default.
    fma: one Toggle = "-fma";
    /// Adds a kernel to keep. The others may then be removed.
    kernels_used: many Text = "-kernels-used";
    /// Adds a variable to keep. The others may then be removed.
    variables_used: many Text = "-variables-used";
    /// Removes variables that no device code uses.
    optimize_unused_variables: one Switch = "-optimize-unused-variables";
    /// Adds one option for the assembler, such as `-v`.
    ptxas_options: many Text = "-Xptxas";
    /// Optimises on up to this many threads, or on all for 0.
    split_compile: one Count = "-split-compile";
    /// The same for all of link-time optimisation, which may give slower code.
    split_compile_extended: one Count = "-split-compile-extended";
    /// Turns nvJitLink's own cache off.
    no_cache: one Switch = "-no-cache";
}

/// An architecture's name, taken apart.
struct Arch {
    name: String,
    number: usize,
    /// The bits that `CUjit_target` adds for a final `a` or `f`.
    variant: usize,
}

impl LinkerOptions {
    /// The name of object code whose linker was given none.
    pub const DEFAULT_NAME: &str = "<default linker>";

    /// The linker's defaults, for the current device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the option `name`, as [`ProgramOptions::set`] does.
    pub fn set(&mut self, name: &str, value: OptionValue) -> Result<()> {
        self.replace(name, value)
    }

    /// The flags for nvJitLink.
    pub fn nvjitlink_flags(&self) -> Result<Vec<CString>> {
        if self.is_on(Key::incremental) && self.is_on(Key::ptx) {
            return Err(Error::invalid("the options incremental and ptx cannot be used together"));
        }
        let mut flags = vec![flag("-arch", self.target(unrecognised)?.name.as_ref())?];
        for (&key, values) in &self.values {
            let spec = key.spec();
            for value in values {
                let argument = spec.argument(value)?;
                flags.push(match spec.kind {
                    _ if spec.flag.is_empty() => continue,
                    Kind::Switch if !self.is_on(key) => continue,
                    Kind::Switch => c_string(spec.flag.into())?,
                    Kind::Toggle => flag(spec.flag, if self.is_on(key) { "1" } else { "0" }.as_ref())?,
                    // nvJitLink would read any text as 0.
                    _ if matches!(key, Key::split_compile | Key::split_compile_extended) => {
                        flag(spec.flag, spec.count(value)?.to_string().as_ref())?
                    }
                    _ if key == Key::optimization_level => {
                        c_string(format!("-O{}", argument.display()).into())?
                    }
                    _ => flag(spec.flag, &argument)?,
                });
            }
        }
        if self.is_on(Key::incremental) {
            let version @ (major, minor) = LinkerBackend::NvJitLink.version()?;
            if version < (13, 2) {
                let message =
                    format!("the option incremental needs nvJitLink 13.2, and this is {major}.{minor}");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            // By upstream's report, these releases cache such links wrongly.
            if version < (13, 6) && self.is_on(Key::link_time_optimization) && !self.is_on(Key::no_cache) {
                flags.push(c_string(Key::no_cache.spec().flag.into())?);
            }
        }
        Ok(flags)
    }

    /// The options for `cuLinkCreate`. One that it lacks is an error, or a warning if the result serves anyway.
    pub(in crate::compile) fn driver_options(&self) -> Result<Vec<(CUjit_option, usize)>> {
        let arch = self.target(Error::invalid)?;
        let mut options = vec![(CUjit_option::CU_JIT_TARGET, arch.number | arch.variant)];
        let mut ignored = Vec::new();
        for (&key, values) in &self.values {
            let spec = key.spec();
            values.iter().try_for_each(|value| spec.argument(value).map(drop))?;
            if !self.is_set(key) || (spec.kind == Kind::Switch && !self.is_on(key)) {
                continue;
            }
            let option = match key {
                Key::name | Key::arch => continue,
                Key::max_register_count => CUjit_option::CU_JIT_MAX_REGISTERS,
                Key::optimization_level => CUjit_option::CU_JIT_OPTIMIZATION_LEVEL,
                Key::verbose => CUjit_option::CU_JIT_LOG_VERBOSE,
                Key::debug => CUjit_option::CU_JIT_GENERATE_DEBUG_INFO,
                Key::lineinfo => CUjit_option::CU_JIT_GENERATE_LINE_INFO,
                Key::time
                | Key::ptx
                | Key::incremental
                | Key::ptxas_options
                | Key::split_compile
                | Key::split_compile_extended => {
                    return Err(LinkerBackend::needs_nvjitlink(&format!("the option {}", spec.name)));
                }
                _ => {
                    ignored.push(spec.name);
                    continue;
                }
            };
            options.push(match self.last(key) {
                Some(value) if spec.kind == Kind::Count => (option, spec.count(value)?),
                _ => (option, 1),
            });
        }
        if !ignored.is_empty() {
            crate::warn(&format!("the driver's linker ignores {}", ignored.join(", ")));
        }
        Ok(options)
    }

    /// The number in nvJitLink's target.
    pub(in crate::compile) fn arch_number(&self) -> Result<usize> {
        Ok(self.target(unrecognised)?.number)
    }

    /// nvJitLink crashes on some names that it does not know, such as `sm_9`.
    fn target(&self, refusal: fn(String) -> Error) -> Result<Arch> {
        let name =
            self.text(Key::arch).map_or_else(ProgramOptions::default_arch, |name| Ok(name.to_owned()))?;
        let rest =
            ["sm_", "compute_", "lto_"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or("");
        let (digits, variant) = match (rest.strip_suffix('a'), rest.strip_suffix('f')) {
            (Some(digits), _) => (digits, 1 << 16),
            (_, Some(digits)) => (digits, 2 << 16),
            _ => (rest, 0),
        };
        match digits.parse() {
            Ok::<usize, _>(number @ 10..1000) if digits == number.to_string() => {
                Ok(Arch { name, number, variant })
            }
            _ => Err(refusal(format!(
                "the option arch is {name:?}, but must be like sm_80, sm_90a or sm_100f, or compute_80 for PTX"
            ))),
        }
    }
}

fn unrecognised(problem: String) -> Error {
    Error::linker(nvJitLinkResult::NVJITLINK_ERROR_UNRECOGNIZED_OPTION, problem)
}
