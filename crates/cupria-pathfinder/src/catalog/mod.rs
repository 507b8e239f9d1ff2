//! What can be found, as data. Supporting something else means adding a row.

mod files;
mod headers;
mod libraries;

pub use files::{BITCODE_LIBRARIES, PROGRAMS, STATIC_LIBRARIES};
pub use headers::HEADER_SETS;
pub use libraries::LIBRARIES;

pub(crate) use files::LIBDEVICE;
pub(crate) use headers::{CCCL_HEADERS, CRT_HEADERS, RUNTIME_HEADERS};
pub(crate) use libraries::RUNTIME;

use crate::Error;

type List = &'static [&'static str];

/// A system for which NVIDIA lays its files out in one way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Platform {
    /// Linux, on x86-64 or Arm.
    Linux,
    /// Windows, in an x64 process.
    WindowsX64,
    /// Windows, in an Arm64 process.
    WindowsArm64,
}

impl Platform {
    /// The platform of this process.
    pub const CURRENT: Self = match (cfg!(windows), cfg!(target_arch = "aarch64")) {
        (false, _) => Self::Linux,
        (true, false) => Self::WindowsX64,
        (true, true) => Self::WindowsArm64,
    };

    /// Its name in messages.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Linux => "Linux",
            Self::WindowsX64 => "Windows x64",
            Self::WindowsArm64 => "Windows Arm64",
        }
    }
}

/// What an entry is installed with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Family {
    /// The CUDA Toolkit.
    Toolkit,
    /// A product of its own, such as cuDNN.
    Separate,
    /// The GPU driver.
    Driver,
}

/// A library, a set of headers or a program.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The name to ask for.
    pub name: &'static str,
    /// What it is installed with.
    pub family: Family,
    /// Its names for `pip install`. Of two, the first serves CUDA 13 and the second CUDA 12.
    pub packages: List,
    /// The libraries that must be loaded before it.
    pub needs: List,
    /// The libraries that only some of its versions need. They are loaded before it if they are installed.
    pub wants: List,
    /// An environment variable that names the root of its own installation.
    pub root_variable: Option<&'static str>,
    /// The name under which its Windows installer records its root.
    pub(crate) nsight_product: Option<&'static str>,
    /// The start of the names of files beside it that it opens later by name alone.
    pub(crate) companion_prefix: Option<&'static str>,
    /// Whether it must use its own symbols, though another library has the same ones.
    pub(crate) binds_deeply: bool,
    /// In the order of [`Platform`].
    pub(crate) layouts: [Layout; 3],
}

/// An entry's files on one platform. Each list is in the order of the search.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Layout {
    /// The file's names, newest first; for a set of headers, one of them. None, if the platform lacks it.
    pub names: List,
    /// Its folders in `site-packages`.
    pub wheel_dirs: List,
    /// Its folders in a toolkit or a conda environment.
    pub root_dirs: List,
    /// Its folders in its own installation.
    pub own_dirs: List,
    /// Where its installer puts it: on Windows, within Program Files. `*` stands for a version.
    pub install_dirs: List,
}

impl Layout {
    const ABSENT: Self = Self::new(&[], &[], &[]);

    pub(crate) const fn new(names: List, wheel_dirs: List, root_dirs: List) -> Self {
        Self { names, wheel_dirs, root_dirs, own_dirs: root_dirs, install_dirs: &[] }
    }

    const fn own(self, own_dirs: List) -> Self {
        Self { own_dirs, ..self }
    }

    const fn installed(self, install_dirs: List) -> Self {
        Self { install_dirs, ..self }
    }
}

impl Entry {
    /// Its files on a platform.
    pub fn layout(&self, platform: Platform) -> &Layout {
        &self.layouts[platform as usize]
    }

    /// Whether NVIDIA ships it for a platform.
    pub fn exists_on(&self, platform: Platform) -> bool {
        !self.layout(platform).names.is_empty()
    }

    /// An entry that only Linux has, until `windows` says otherwise.
    pub(crate) const fn new(name: &'static str, family: Family, packages: List, linux: Layout) -> Self {
        Self {
            name,
            family,
            packages,
            needs: &[],
            wants: &[],
            root_variable: None,
            nsight_product: None,
            companion_prefix: None,
            binds_deeply: false,
            layouts: [linux, Layout::ABSENT, Layout::ABSENT],
        }
    }

    const fn windows(self, x64: Layout, arm64: Layout) -> Self {
        Self { layouts: [self.layouts[0], x64, arm64], ..self }
    }

    const fn any_windows(self, layout: Layout) -> Self {
        self.windows(layout, layout)
    }

    const fn everywhere(self) -> Self {
        self.any_windows(self.layouts[0])
    }

    /// Replaces the `root_dirs` of each platform.
    const fn in_roots(mut self, linux: List, x64: List, arm64: List) -> Self {
        self.layouts[0].root_dirs = linux;
        self.layouts[1].root_dirs = x64;
        self.layouts[2].root_dirs = arm64;
        self
    }

    const fn needs(self, needs: List) -> Self {
        Self { needs, ..self }
    }

    const fn wants(self, wants: List) -> Self {
        Self { wants, ..self }
    }

    const fn rooted_at(self, variable: &'static str) -> Self {
        Self { root_variable: Some(variable), ..self }
    }
}

/// The position of `name` in one of the tables, whose entries are each a `kind`.
pub(crate) fn position(table: &[Entry], kind: &'static str, name: &str) -> Result<usize, Error> {
    let position = table.iter().position(|entry| entry.name == name);
    position.ok_or_else(|| Error::unknown_name(kind, name, table.iter().map(|entry| entry.name).collect()))
}

/// The wheels of a part of the toolkit, whose names lost their suffix in CUDA 13.
macro_rules! toolkit_wheels {
    ($stem:literal) => {
        &[concat!("nvidia-", $stem), concat!("nvidia-", $stem, "-cu12")]
    };
}

/// The wheels of a separate product.
macro_rules! product_wheels {
    ($stem:literal) => {
        &[concat!($stem, "-cu13"), concat!($stem, "-cu12")]
    };
}

use {product_wheels, toolkit_wheels};
