//! Finds NVIDIA's libraries, headers and programs, wherever they were installed.
//!
//! One [catalog] says what each thing's files are called and where packages put them, on Linux and on
//! Windows. The search takes the first hit, in this order:
//!
//! | Place | [`FoundVia`] | For |
//! |---|---|---|
//! | already loaded in this process | `AlreadyLoaded` | shared libraries |
//! | NVIDIA's wheels (see [`set_site_packages`]) | `SitePackages` | all |
//! | `$CONDA_PREFIX` | `Conda` | all |
//! | the system's loader | `SystemSearch` | shared libraries |
//! | `$CUDNN_PATH`, `$NCCL_HOME` | `Variable` | those products |
//! | `$CUDA_PATH`, or else `$CUDA_HOME` | `CudaPath` | all |
//! | where a product's installer puts it | `ProgramFiles`, `InstallDir` | some products |
//! | a toolkit that the loader or `PATH` leads to, or in its usual folder | `SystemToolkit` | all |
//!
//! The driver's libraries must match the kernel module, so only the system's loader is asked for them.
//! Of the wheels of CUDA 12 and 13, those of 13 come first, unless the driver is too old for them.
//! A major version that is newer than the catalog is taken when no known one is anywhere.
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
mod files;
mod headers;
mod libraries;
mod machine;
#[cfg_attr(unix, path = "platform/linux.rs")]
#[cfg_attr(windows, path = "platform/windows.rs")]
mod platform;
mod search;
#[cfg(test)]
mod test_tree;
#[cfg(test)]
mod tests;
mod versions;

pub use environment::{FoundVia, cuda_path, overridden_cuda_home, resolved, set_site_packages};
pub use error::Error;
pub use files::{find_bitcode_library, find_libdevice, find_program, find_static_library};
pub use headers::{HeaderDirectory, compiler_include_dirs, find_header_directory};
pub use libraries::{LoadedLibrary, find_library, load_library};
pub use search::Located;
