//! What is installed. Only the compilers and the runtime are loaded: cuFile's driver, for one, can hang.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use cupria::compile::{Language, LinkerBackend, Program, ProgramOptions, nvrtc_version};
use cupria::{Backend, CodeKind, ComputeCapability, Device, Error};
use cupria_pathfinder::{self as pathfinder, Located, catalog};
use cupria_sys::{nvfatbin, runtime};

/// The libraries that cupria calls, whose versions are CUDA's. They are listed even when missing.
pub const TOOLKIT: [&str; 5] = ["nvrtc", "nvJitLink", "nvvm", "nvfatbin", "cudart"];
/// The sets that NVRTC is given, each with a file that shows it to be there.
const HEADERS: [(&str, &str); 3] =
    [("cudart", "cuda_fp16.h"), ("crt", "crt/host_defines.h"), ("cccl", "cuda/std/version")];

/// A release of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32);

impl Release {
    fn unpack(number: i32) -> Self {
        Self(number.unsigned_abs() / 1000, number.unsigned_abs() % 1000 / 10)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('.').map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

pub struct Driver {
    pub is_simulated: bool,
    pub cuda: Release,
    /// The kernel module's.
    pub version: Option<String>,
    pub devices: Vec<Gpu>,
}

pub struct Gpu {
    pub name: &'static str,
    pub capability: ComputeCapability,
    pub memory: usize,
}

pub struct Library {
    pub name: &'static str,
    pub file: Option<Located>,
    /// What it says of itself, or why it does not load. `None` if it is missing or was not asked.
    pub release: Option<Result<Release, String>>,
    /// The installed packages that require exactly this release of its wheel.
    pub pinned_by: Vec<String>,
}

impl Library {
    /// Of a library that was not loaded, the numbers that end its file's name.
    pub fn version(&self) -> Option<String> {
        if let Some(release) = &self.release {
            return release.as_ref().ok().map(Release::to_string);
        }
        let file = pathfinder::resolved(&self.file.as_ref()?.path);
        Some(file.file_name()?.to_str()?.split_once(".so.")?.1.to_owned())
    }
}

pub struct Survey {
    pub driver: cupria::Result<Driver>,
    pub libraries: Vec<Library>,
    /// Empty if there is no NVRTC to say which CUDA they must be for.
    pub headers: Vec<(&'static str, Option<PathBuf>)>,
}

impl Survey {
    pub fn take() -> Self {
        let mut survey = Self { driver: driver(), libraries: libraries(), headers: Vec::new() };
        if let Some(Release(major, _)) = survey.release("nvrtc") {
            let folders = pathfinder::compiler_include_dirs(major);
            let holding = |file: &Path| folders.iter().find(|folder| folder.join(file).is_file()).cloned();
            survey.headers = HEADERS.map(|(name, file)| (name, holding(file.as_ref()))).into();
        }
        survey
    }

    pub fn release(&self, name: &str) -> Option<Release> {
        self.libraries.iter().find(|library| library.name == name)?.release.clone()?.ok()
    }

    /// The packages that pin any of these libraries, as words in a sentence.
    pub fn holders(&self, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
        let libraries = self.libraries.iter().filter(|library| is_wanted(library.name));
        let names: BTreeSet<_> =
            libraries.flat_map(|library| &library.pinned_by).map(String::as_str).collect();
        (!names.is_empty()).then(|| Vec::from_iter(names).join(" and "))
    }
}

fn driver() -> cupria::Result<Driver> {
    let is_simulated = cupria::backend()? == Backend::Cpu;
    let describe = |device: Device| {
        Ok(Gpu {
            name: device.name()?,
            capability: device.compute_capability()?,
            memory: device.total_memory()?,
        })
    };
    let version = if is_simulated { None } else { cupria::system::kernel_mode_driver_version().ok() };
    Ok(Driver {
        is_simulated,
        cuda: Release::unpack(cupria::driver_version()?),
        version: version
            .map(|parts| parts.iter().map(|part| format!("{part:02}")).collect::<Vec<_>>().join(".")),
        devices: Device::all()?.map(describe).collect::<cupria::Result<_>>()?,
    })
}

fn libraries() -> Vec<Library> {
    let find = |name| Library {
        name,
        file: pathfinder::find_library(name).ok(),
        release: None,
        pinned_by: Vec::new(),
    };
    let others = catalog::LIBRARIES.iter().map(|entry| entry.name).filter(|name| !TOOLKIT.contains(name));
    let mut libraries: Vec<_> = TOOLKIT.map(find).into();
    for library in libraries.iter_mut().filter(|library| library.file.is_some()) {
        library.release = Some(release_of(library.name).map_err(|error| error.to_string()));
        if let (Some(file), Some(Ok(release))) = (&library.file, &library.release) {
            library.pinned_by = super::pins::holders(library.name, &file.path, *release);
        }
    }
    libraries.extend(others.map(find).filter(|library| library.file.is_some()));
    libraries
}

fn release_of(name: &str) -> Result<Release, Box<dyn std::error::Error>> {
    let (major, minor) = match name {
        "nvrtc" => nvrtc_version()?,
        "nvJitLink" => LinkerBackend::NvJitLink.version()?,
        "nvvm" => {
            let program = Program::in_language(Language::Nvvm, "; empty", ProgramOptions::new())?;
            let text = program.compiler_version(CodeKind::Ptx)?;
            let release = Release::parse(text.trim_start_matches("NVVM "));
            return Ok(release.ok_or_else(|| Error::state(format!("it calls itself {text:?}")))?);
        }
        "nvfatbin" => {
            let (mut major, mut minor) = (0, 0);
            // SAFETY: both pointers are to live integers.
            unsafe { nvfatbin::nvFatbinVersion(&mut major, &mut minor) }?;
            (major, minor)
        }
        _ => {
            let mut number = 0;
            // SAFETY: the pointer is to a live integer.
            unsafe { runtime::cudaRuntimeGetVersion(&mut number) }?;
            return Ok(Release::unpack(number));
        }
    };
    Ok(Release(major, minor))
}
