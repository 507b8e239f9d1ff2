//! The options of a program, and the flags that they become.

#[macro_use]
mod macros;
mod linker;
mod nvvm;
mod ptx;
mod table;
mod value;

use std::collections::BTreeMap;

use std::ffi::{CString, OsStr, OsString};
use std::path::PathBuf;

pub(super) use linker::Key as LinkerKey;
pub use linker::LinkerOptions;
pub(super) use table::Key;
use value::Kind;
pub use value::OptionValue;

use super::nvrtc_version;
use crate::{CodeKind, Device, Error, Result};

/// How to compile a [`Program`](super::Program). An option that is not set keeps the compiler's default.
///
/// A method whose description starts with "Adds a" or "Adds one" may be called many times.
///
/// ```
/// use cupria::compile::ProgramOptions;
///
/// let options = ProgramOptions::new().arch("sm_90").define_macro("TILE", 32).use_fast_math(true);
/// assert_eq!(options.nvrtc_flags(None)?, [c"-arch=sm_90", c"--use_fast_math", c"--define-macro=TILE=32"].map(ToOwned::to_owned));
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct ProgramOptions {
    values: BTreeMap<Key, Vec<OptionValue>>,
}

impl ProgramOptions {
    /// The name of a program that was given none.
    pub const DEFAULT_NAME: &str = "default_program";

    /// The compiler's defaults, for the current device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the option `name`, for callers that learn names at run time, as from a settings file.
    ///
    /// ```
    /// use cupria::compile::{OptionValue, ProgramOptions};
    ///
    /// let mut options = ProgramOptions::new();
    /// options.set("lineinfo", OptionValue::Bool(true))?;
    /// assert_eq!(options, ProgramOptions::new().lineinfo(true));
    /// assert!(options.set("lineinfo", OptionValue::Text("yes".into())).is_err());
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn set(&mut self, name: &str, value: OptionValue) -> Result<()> {
        self.replace(name, value)
    }

    /// Each option that is set, with the value that [`set`](Self::set) would take for it.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, OptionValue)> {
        self.values.iter().map(|(key, values)| match &values[..] {
            [value] if !key.spec().repeats => (key.spec().name, value.clone()),
            values => (key.spec().name, OptionValue::List(values.to_vec())),
        })
    }

    /// The `arch` of a program that sets none: the current device's, or else device 0's.
    pub fn default_arch() -> Result<String> {
        let capability = Device::current_or_first()?.compute_capability()?;
        Ok(format!("sm_{}{}", capability.major, capability.minor))
    }

    /// The flags for NVRTC, to which a compile adds only the directories of CUDA's headers.
    ///
    /// A `target` decides on link-time optimisation, and an `arch` that cannot produce it is an error.
    pub fn nvrtc_flags(&self, target: Option<CodeKind>) -> Result<Vec<CString>> {
        self.check_for_cxx()?;
        target.into_iter().try_for_each(|target| self.check_target(target))?;
        // With the flag NVRTC gives only LTO IR, and without it none.
        let is_lto =
            target.map_or(self.is_on(Key::link_time_optimization), |target| target == CodeKind::LtoIr);
        let arch = self.arch_or_default()?;
        let mut flags = vec![flag("-arch", arch.as_ref())?];
        for (&key, values) in &self.values {
            let spec = key.spec();
            match spec.kind {
                _ if spec.flag.is_empty() => {}
                Kind::Switch if !self.is_on(key) || (key == Key::link_time_optimization && !is_lto) => {}
                Kind::Switch if key == Key::use_bundled_headers => {
                    flags.push(flag(spec.flag, bundled_headers_directory()?.as_ref())?);
                }
                Kind::Switch => flags.push(c_string(spec.flag.into())?),
                _ => {
                    for value in values {
                        flags.push(flag(spec.flag, &spec.argument(value)?)?);
                    }
                }
            }
        }
        if is_lto && !self.is_on(Key::link_time_optimization) {
            flags.push(c_string(Key::link_time_optimization.spec().flag.into())?);
        }
        Ok(flags)
    }

    /// Checks what does not depend on the target.
    pub(super) fn check_for_cxx(&self) -> Result<()> {
        for (key, values) in &self.values {
            values.iter().try_for_each(|value| key.spec().argument(value).map(drop))?;
        }
        if self.is_set(Key::extra_sources) {
            return Err(Error::invalid("the option extra_sources is for NVVM IR, and not for C++"));
        }
        Ok(())
    }

    fn check_target(&self, target: CodeKind) -> Result<()> {
        match (target, self.text(Key::arch).and_then(|arch| arch.strip_prefix("compute_"))) {
            // NVRTC would answer with 0 bytes of code.
            (CodeKind::Cubin, Some(number)) => Err(Error::invalid(format!(
                "the option arch=\"compute_{number}\" gives no cubin: use \"sm_{number}\", or compile to ptx"
            ))),
            (CodeKind::Ptx | CodeKind::Cubin | CodeKind::LtoIr, _) => Ok(()),
            _ => Err(Error::invalid(format!("C++ compiles to ptx, cubin or ltoir, not {target}"))),
        }
    }

    fn arch_or_default(&self) -> Result<String> {
        self.text(Key::arch).map_or_else(Self::default_arch, |arch| Ok(arch.to_owned()))
    }

    pub(super) fn program_name(&self) -> &OsStr {
        match self.last(Key::name) {
            Some(OptionValue::Path(path)) => path.as_ref(),
            _ => self.text(Key::name).unwrap_or(Self::DEFAULT_NAME).as_ref(),
        }
    }

    /// The same options, with the source's name and the folders of headers independent of the working directory.
    pub(super) fn with_absolute_paths(mut self) -> Self {
        let paths = self.values.iter_mut().filter(|(key, _)| [Key::name, Key::include_path].contains(key));
        for value in paths.flat_map(|(_, values)| values) {
            let absolute = match &*value {
                OptionValue::Text(path) => std::path::absolute(path),
                OptionValue::Path(path) => std::path::absolute(path),
                _ => continue,
            };
            *value = absolute.map_or_else(|_| value.clone(), OptionValue::Path);
        }
        self
    }

    pub(super) fn creates_pch(&self) -> bool {
        self.is_on(Key::pch) || self.is_set(Key::create_pch)
    }

    pub(super) fn involves_pch(&self) -> bool {
        self.creates_pch() || self.is_set(Key::use_pch)
    }
}

impl Key {
    /// The option that NVRTC knows by this flag.
    pub(super) fn name_of_flag(flag: &str) -> Option<&'static str> {
        Self::ALL.iter().map(|key| key.spec()).find(|spec| spec.flag == flag).map(|spec| spec.name)
    }
}

/// One directory for each NVRTC version, so that two environments do not overwrite each other's headers.
fn bundled_headers_directory() -> Result<PathBuf> {
    let cache = crate::platform::cache_folder().ok_or_else(|| {
        Error::state("the option use_bundled_headers needs a cache directory: set XDG_CACHE_HOME or HOME")
    })?;
    let (major, minor) = nvrtc_version()?;
    Ok(cache.join(format!("nvrtc-{major}.{minor}-headers")))
}

pub(super) fn flag(name: &str, argument: &OsStr) -> Result<CString> {
    c_string([name.as_ref(), argument].join(OsStr::new("=")))
}

pub(super) fn c_string(text: OsString) -> Result<CString> {
    CString::new(text.as_encoded_bytes())
        .map_err(|_| Error::invalid(format!("{text:?} holds a NUL character")))
}
