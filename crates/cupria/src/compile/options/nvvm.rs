//! What the options of a program mean for NVVM IR.

use std::ffi::CString;

use cupria_sys::driver::CUresult;

use super::ptx::ASSEMBLER;
use super::value::{Kind, OptionValue};
use super::{Key, ProgramOptions, c_string};
use crate::{CodeKind, Error, Result};

/// Each option that is a flag, and that flag when it is on and off.
const FLAGS: [(Key, &str, Option<&str>); 7] = [
    (Key::debug, "-g", None),
    (Key::numba_debug, "-numba-debug", None),
    (Key::device_code_optimize, "-opt=3", Some("-opt=0")),
    (Key::ftz, "-ftz=1", Some("-ftz=0")),
    (Key::prec_sqrt, "-prec-sqrt=1", Some("-prec-sqrt=0")),
    (Key::prec_div, "-prec-div=1", Some("-prec-div=0")),
    (Key::fma, "-fma=1", Some("-fma=0")),
];

const OTHERS: [Key; 5] =
    [Key::name, Key::arch, Key::link_time_optimization, Key::extra_sources, Key::use_libdevice];

impl ProgramOptions {
    /// The flags for NVVM. An option that it cannot honour is an error.
    pub fn nvvm_flags(&self, target: Option<CodeKind>) -> Result<Vec<CString>> {
        let target = target.unwrap_or(CodeKind::Ptx);
        if !matches!(target, CodeKind::Ptx | CodeKind::Cubin | CodeKind::LtoIr) {
            return Err(Error::invalid(format!("NVVM IR compiles to ptx, cubin or ltoir, not {target}")));
        }
        self.check_for_nvvm(target)?;
        let arch = self.arch_or_default()?;
        let arch = match arch.strip_prefix("sm_") {
            Some(number) => format!("-arch=compute_{number}"),
            None => format!("-arch={arch}"),
        };
        let chosen =
            FLAGS.into_iter().filter_map(|(key, on, off)| if self.boolean(key)? { Some(on) } else { off });
        let lto = (target == CodeKind::LtoIr).then_some("-gen-lto");
        [arch.as_str()].into_iter().chain(chosen).chain(lto).map(|flag| c_string(flag.into())).collect()
    }

    /// On the way to a cubin, the assembler's options are honoured too.
    fn check_for_nvvm(&self, target: CodeKind) -> Result<()> {
        let refused = self.in_use_but(|key| {
            OTHERS.contains(&key)
                || FLAGS.iter().any(|row| row.0 == key)
                || (target == CodeKind::Cubin && ASSEMBLER.contains(&key))
        });
        if refused.is_empty() {
            return Ok(());
        }
        // A driver's status, since programs for cuda-python catch this as `CUDAError`.
        Err(Error::driver(
            CUresult::CUDA_ERROR_NOT_SUPPORTED,
            format_args!("options not supported by NVVM backend: {}", refused.join(", ")),
        ))
    }

    /// The names of the options that ask for something, less those that are `honoured`.
    pub(super) fn in_use_but(&self, honoured: impl Fn(Key) -> bool) -> Vec<&'static str> {
        let is_in_use =
            |key: Key| if key.spec().kind == Kind::Switch { self.is_on(key) } else { self.is_set(key) };
        Key::ALL.iter().filter(|&&key| is_in_use(key) && !honoured(key)).map(|key| key.spec().name).collect()
    }

    /// Adds a module of NVVM IR, as text or bitcode, to link into a program of that language.
    pub fn extra_sources(self, name: impl Into<String>, module: impl Into<Vec<u8>>) -> Self {
        let pair = vec![OptionValue::Text(name.into()), OptionValue::Bytes(module.into())];
        self.with(Key::extra_sources, OptionValue::Tuple(pair))
    }

    /// The name and the contents of each of [`extra_sources`](Self::extra_sources).
    pub(in crate::compile) fn extra_modules(&self) -> impl Iterator<Item = (&str, &[u8])> {
        use OptionValue::{Bytes, List, Text, Tuple};
        self.values.get(&Key::extra_sources).into_iter().flatten().filter_map(|module| match module {
            List(pair) | Tuple(pair) => match &pair[..] {
                [Text(name), Text(text)] => Some((name.as_str(), text.as_bytes())),
                [Text(name), Bytes(bytes)] => Some((name.as_str(), bytes.as_slice())),
                _ => None,
            },
            _ => None,
        })
    }
}
