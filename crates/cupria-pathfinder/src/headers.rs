//! Finding header directories.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::iter;
use std::path::{Path, PathBuf};

use crate::catalog::{CCCL_HEADERS, CRT_HEADERS, HEADER_SETS, HeaderSet, RUNTIME_HEADERS};
use crate::environment::{Environment, root_of};
use crate::{Error, FoundVia, libraries, platform};

/// A folder to put on a compiler's include path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeaderDirectory {
    /// The folder, with links resolved.
    pub path: PathBuf,
    /// The step of the search that found it.
    pub found_via: FoundVia,
}

/// Finds a header set of the [catalog](crate::catalog::HEADER_SETS), such as `"cudart"` or `"cccl"`.
/// `None` means that it is not installed.
///
/// # Errors
///
/// If the name is unknown.
pub fn find_header_directory(name: &str) -> Result<Option<HeaderDirectory>, Error> {
    let set = HEADER_SETS.iter().find(|set| set.name == name).ok_or_else(|| {
        Error::unknown_name("header set", name, HEADER_SETS.iter().map(|set| set.name).collect())
    })?;
    Ok(installed(set, &Environment::current()).next().map(|found| found.directory))
}

/// The folders that NVRTC `cuda_major` needs for `cuda_fp16.h`, cooperative groups, `cuda/std` and CUB.
///
/// These are the runtime's headers, `crt` and CCCL, which are packaged apart, so each may come from a
/// different installation. Those beside the loaded NVRTC come first, and those of another major version
/// never count. A set that is not installed is left out. Each call looks at the disk again.
pub fn compiler_include_dirs(cuda_major: u32) -> Vec<PathBuf> {
    include_dirs(cuda_major, libraries::path_if_loaded("nvrtc").as_deref(), &Environment::current())
}

fn include_dirs(cuda_major: u32, nvrtc: Option<&Path>, environment: &Environment) -> Vec<PathBuf> {
    let nvrtc_root = nvrtc.and_then(root_of);
    let mut runtime_minor = None;
    let mut dirs = Vec::new();
    for set in [&RUNTIME_HEADERS, &CRT_HEADERS, &CCCL_HEADERS] {
        let beside_nvrtc = nvrtc_root.iter().flat_map(|root| beside(set, root));
        let mut best = None;
        for found in beside_nvrtc.chain(installed(set, environment)) {
            let Some((major, minor)) = found.cuda_version() else { continue };
            if major != cuda_major {
                continue;
            }
            // `crt` is the runtime's private half, so look on for the runtime's own release.
            let agrees = minor.is_none() || runtime_minor.is_none() || minor == runtime_minor;
            if agrees || best.is_none() {
                best = Some((found.directory.path, minor));
            }
            if agrees {
                break;
            }
        }
        if let Some((dir, minor)) = best {
            runtime_minor = runtime_minor.or(minor);
            if !dirs.contains(&dir) {
                dirs.push(dir);
            }
        }
    }
    dirs
}

/// One installed copy of a header set.
struct Found {
    directory: HeaderDirectory,
    /// The CUDA version that its wheel's layout implies.
    wheel_major: Option<u32>,
}

impl Found {
    fn at(dir: &Path, set: &HeaderSet, found_via: FoundVia, wheel_major: Option<u32>) -> Option<Self> {
        let path = dir.join(set.marker).is_file().then(|| dir.canonicalize())?.ok()?;
        Some(Self { directory: HeaderDirectory { path, found_via }, wheel_major })
    }

    /// The major version and, if the runtime's headers are there to tell it, the minor.
    fn cuda_version(&self) -> Option<(u32, Option<u32>)> {
        match self.directory.path.ancestors().take(2).find_map(runtime_version) {
            Some(version) => Some((version / 1000, Some(version % 1000 / 10))),
            None => Some((self.wheel_major?, None)),
        }
    }
}

fn runtime_version(include_dir: &Path) -> Option<u32> {
    let header = BufReader::new(File::open(include_dir.join("cuda_runtime_api.h")).ok()?);
    let mut lines = header.lines().map_while(Result::ok);
    lines.find_map(|line| line.strip_prefix("#define CUDART_VERSION")?.trim().parse().ok())
}

/// Every copy of `set`, in search order. A step is taken only once those before it are used up.
fn installed<'a>(set: &'a HeaderSet, environment: &'a Environment) -> impl Iterator<Item = Found> {
    let in_wheels = environment
        .wheel_dirs(set.wheels)
        .filter_map(|(dir, wheel)| Found::at(&dir, set, FoundVia::SitePackages, Some(wheel.cuda_major)));
    let in_toolkits =
        [FoundVia::Conda, FoundVia::CudaPath, FoundVia::SystemToolkit].into_iter().flat_map(move |step| {
            environment.roots(step).into_iter().flat_map(move |root| under(set, root, step))
        });
    in_wheels.chain(in_toolkits)
}

fn under(set: &HeaderSet, root: PathBuf, found_via: FoundVia) -> impl Iterator<Item = Found> {
    platform::target_roots(&root).chain(iter::once(root)).flat_map(move |root| {
        set.root_dirs.iter().filter_map(move |dir| Found::at(&root.join(dir), set, found_via, None))
    })
}

/// The copies in the installation at `root`: a toolkit, or a wheel at `site-packages/nvidia/<name>`.
fn beside<'a>(set: &'a HeaderSet, root: &'a Path) -> impl Iterator<Item = Found> {
    let site_packages = root.parent().filter(|dir| dir.ends_with("nvidia")).and_then(Path::parent);
    let in_wheels = set.wheels.iter().filter_map(move |wheel| {
        Found::at(&site_packages?.join(wheel.dir), set, FoundVia::SitePackages, Some(wheel.cuda_major))
    });
    in_wheels.chain(under(set, root.to_owned(), FoundVia::SystemToolkit))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_tree::Tree;

    fn runtime(tree: &Tree, dir: &str, version: u32) -> PathBuf {
        let api = format!("// notice\r\n#define CUDART_VERSION  {version}\r\n");
        tree.file(&format!("{dir}/cuda_runtime_api.h"), &api);
        headers(tree, dir, &RUNTIME_HEADERS)
    }

    fn headers(tree: &Tree, dir: &str, set: &HeaderSet) -> PathBuf {
        tree.file(&format!("{dir}/{}", set.marker), "");
        tree.path(dir)
    }

    fn toolkit(tree: &Tree, root: &str, version: u32) -> Vec<PathBuf> {
        let include = format!("{root}/include");
        tree.file(&format!("{root}/bin/nvcc"), "");
        headers(tree, &include, &CRT_HEADERS);
        let cccl = if version < 13000 { include.clone() } else { format!("{include}/cccl") };
        let mut dirs = vec![runtime(tree, &include, version), headers(tree, &cccl, &CCCL_HEADERS)];
        dirs.dedup();
        dirs
    }

    #[test]
    fn each_place_wins_over_those_after_it() {
        let tree = Tree::new();
        tree.file("toolkit/bin/nvcc", "");
        assert!(installed(&CCCL_HEADERS, &tree.environment()).next().is_none());
        for (dir, found_via) in [
            ("toolkit/include", FoundVia::SystemToolkit),
            ("cuda-path/include", FoundVia::CudaPath),
            ("cuda-path/include/cccl", FoundVia::CudaPath),
            ("conda/include", FoundVia::Conda),
            ("site/nvidia/cuda_cccl/include", FoundVia::SitePackages),
            ("site/nvidia/cu13/include/cccl", FoundVia::SitePackages),
        ] {
            let path = headers(&tree, dir, &CCCL_HEADERS);
            let found = installed(&CCCL_HEADERS, &tree.environment()).next().unwrap();
            assert_eq!(found.directory, HeaderDirectory { path, found_via });
        }
    }

    #[test]
    fn conda_keeps_headers_under_its_target() {
        let tree = Tree::new();
        let target = platform::target_roots(Path::new("conda")).next().unwrap();
        let expected = toolkit(&tree, target.to_str().unwrap(), 13010);
        assert_eq!(include_dirs(13, None, &tree.environment()), expected);
    }

    #[test]
    fn a_toolkit_supplies_what_the_wheels_lack() {
        let tree = Tree::new();
        let wheel = runtime(&tree, "site/nvidia/cu13/include", 13000);
        assert_eq!(include_dirs(13, None, &tree.environment()), std::slice::from_ref(&wheel));
        let other_release = toolkit(&tree, "cuda-path", 13020);
        assert_eq!(
            include_dirs(13, None, &tree.environment()),
            [vec![wheel.clone()], other_release].concat()
        );
        let same_release = toolkit(&tree, "toolkit", 13000);
        assert_eq!(include_dirs(13, None, &tree.environment()), [vec![wheel], same_release].concat());
    }

    #[test]
    fn headers_of_another_major_version_never_count() {
        let tree = Tree::new();
        let thirteen = toolkit(&tree, "site/nvidia/cu13", 13050);
        assert_eq!(include_dirs(12, None, &tree.environment()), [] as [PathBuf; 0]);
        let twelve = [
            runtime(&tree, "site/nvidia/cuda_runtime/include", 12090),
            headers(&tree, "site/nvidia/cuda_nvcc/include", &CRT_HEADERS),
            headers(&tree, "site/nvidia/cuda_cccl/include", &CCCL_HEADERS),
        ];
        assert_eq!(include_dirs(12, None, &tree.environment()), twelve);
        assert_eq!(include_dirs(13, None, &tree.environment()), thirteen);
    }

    #[test]
    fn headers_beside_nvrtc_come_first() {
        let tree = Tree::new();
        toolkit(&tree, "cuda-path", 12040);
        let expected = toolkit(&tree, "elsewhere", 12080);
        let nvrtc = tree.file("elsewhere/lib64/libnvrtc.so.12", "");
        assert_eq!(include_dirs(12, Some(&nvrtc), &tree.environment()), expected);

        let expected = runtime(&tree, "other-site/nvidia/cuda_runtime/include", 12090);
        let nvrtc = tree.file("other-site/nvidia/cuda_nvrtc/lib/libnvrtc.so.12", "");
        assert_eq!(include_dirs(12, Some(&nvrtc), &tree.environment())[0], expected);
    }
}
