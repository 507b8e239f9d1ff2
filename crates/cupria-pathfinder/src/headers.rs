//! Finding header directories.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use crate::catalog::{self, CCCL_HEADERS, CRT_HEADERS, Entry, Family, HEADER_SETS, RUNTIME_HEADERS};
use crate::environment::{Environment, TARGETS, root_of};
use crate::versions::join;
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
    let set = &HEADER_SETS[catalog::position(HEADER_SETS, "header set", name)?];
    Ok(installed(set, &Environment::current()).next())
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
        let beside_nvrtc = nvrtc_root.iter().flat_map(|root| beside(set, root, environment));
        let mut best = None;
        for found in beside_nvrtc.chain(installed(set, environment)) {
            let Some((major, minor)) = cuda_version(&found) else { continue };
            if major != cuda_major {
                continue;
            }
            // `crt` is the runtime's private half, so look on for the runtime's own release.
            let agrees = minor.is_none() || runtime_minor.is_none() || minor == runtime_minor;
            if agrees || best.is_none() {
                best = Some((found.path, minor));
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

/// The major version and, if the runtime's headers are there to tell it, the minor.
fn cuda_version(found: &HeaderDirectory) -> Option<(u32, Option<u32>)> {
    if let Some(version) = found.path.ancestors().take(2).find_map(runtime_version) {
        return Some((version / 1000, Some(version % 1000 / 10)));
    }
    // Since CUDA 13, the wheels' folder is named after the major version.
    let named = |dir: &Path| dir.file_name()?.to_str()?.strip_prefix("cu")?.parse().ok();
    let major = found.path.ancestors().take(3).find_map(named).unwrap_or(12);
    (found.found_via == FoundVia::SitePackages).then_some((major, None))
}

fn runtime_version(include_dir: &Path) -> Option<u32> {
    let header = BufReader::new(File::open(include_dir.join("cuda_runtime_api.h")).ok()?);
    let mut lines = header.lines().map_while(Result::ok);
    lines.find_map(|line| line.strip_prefix("#define CUDART_VERSION")?.trim().parse().ok())
}

/// Every copy of `set`, in search order. A step is taken only once those before it are used up.
pub(crate) fn installed<'a>(
    set: &'a Entry,
    environment: &'a Environment,
) -> impl Iterator<Item = HeaderDirectory> {
    use FoundVia::{Conda, CudaPath, InstallDir, SitePackages, SystemToolkit, Variable};

    let steps = [SitePackages, Conda].into_iter().chain(set.root_variable.map(Variable));
    steps.chain([CudaPath, InstallDir, SystemToolkit]).flat_map(move |step| {
        let mut dirs: Vec<PathBuf> = environment.dirs(set, step).collect();
        if step == Conda && set.family == Family::Toolkit {
            // The `include` of a conda environment may hold another package's copy.
            dirs.sort_by_key(|dir| {
                !dir.ancestors().any(|dir| TARGETS.iter().any(|target| dir.ends_with(target)))
            });
        }
        dirs.into_iter().filter_map(move |dir| copy_at(&dir, set, step, environment))
    })
}

fn copy_at(
    dir: &Path,
    set: &Entry,
    found_via: FoundVia,
    environment: &Environment,
) -> Option<HeaderDirectory> {
    let header = set.layout(environment.platform).names.first()?;
    let path = join(dir, header).is_file().then(|| platform::resolve(dir))??;
    Some(HeaderDirectory { path, found_via })
}

/// The copies in the installation at `root`: a toolkit, or a wheel at `site-packages/nvidia/<name>`.
fn beside(set: &Entry, root: &Path, environment: &Environment) -> Vec<HeaderDirectory> {
    let site_packages = root.parent().filter(|dir| dir.ends_with("nvidia")).and_then(Path::parent);
    let wheel_dirs = set.layout(environment.platform).wheel_dirs.iter();
    let in_wheels = wheel_dirs.filter_map(|dir| Some((join(site_packages?, dir), FoundVia::SitePackages)));
    let in_toolkit = environment.under(set, root).into_iter().map(|dir| (dir, FoundVia::SystemToolkit));
    in_wheels.chain(in_toolkit).filter_map(|(dir, step)| copy_at(&dir, set, step, environment)).collect()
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

    fn headers(tree: &Tree, dir: &str, set: &Entry) -> PathBuf {
        tree.file(&format!("{dir}/{}", set.layouts[0].names[0]), "");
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
            assert_eq!(found, HeaderDirectory { path, found_via });
        }
    }

    #[test]
    fn conda_keeps_headers_under_its_target() {
        let tree = Tree::new();
        headers(&tree, "conda/include", &CCCL_HEADERS);
        let expected = toolkit(&tree, &format!("conda/{}", TARGETS[0]), 13010);
        assert_eq!(installed(&CCCL_HEADERS, &tree.environment()).next().unwrap().path, expected[1]);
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
