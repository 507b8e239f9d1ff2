//! Finds NVIDIA's libraries and headers, wherever they were installed.
//!
//! One [catalog] says what each library's files are called and where packages put them. The search
//! takes the first hit, in this order:
//!
//! | Place | [`FoundVia`] | Libraries | Headers |
//! |---|---|---|---|
//! | already loaded in this process | `AlreadyLoaded` | yes | |
//! | NVIDIA's wheels (see [`set_site_packages`]) | `SitePackages` | yes | yes |
//! | `$CONDA_PREFIX` | `Conda` | yes | yes |
//! | the system's loader | `SystemSearch` | yes | |
//! | `$CUDA_PATH`, or else `$CUDA_HOME` | `CudaPath` | yes | yes |
//! | a toolkit on `LD_LIBRARY_PATH` or `PATH`, or in its usual folder | `SystemToolkit` | yes | yes |
//!
//! The driver's libraries must match the kernel module, so only the system's loader is asked for them.
//! The working directory is never searched, and a library is never unloaded.
//!
//! ```no_run
//! let nvrtc = cupria_pathfinder::load_library("nvrtc")?;
//! println!("{} ({})", nvrtc.path().display(), nvrtc.found_via());
//! assert!(nvrtc.symbol(c"nvrtcVersion").is_some());
//! # Ok::<(), cupria_pathfinder::Error>(())
//! ```

pub mod catalog;
mod environment;
mod error;
mod headers;
mod libraries;
mod platform;
#[cfg(test)]
mod test_tree;

pub use environment::{FoundVia, set_site_packages};
pub use error::Error;
pub use headers::{HeaderDirectory, compiler_include_dirs, find_header_directory};
pub use libraries::{LoadedLibrary, find_libdevice, load_library};
