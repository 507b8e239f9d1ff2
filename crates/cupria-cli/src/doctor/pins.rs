//! Which installed packages hold one of NVIDIA's wheels to its release, as PyTorch does.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::survey::Release;

/// The wheel that has one of the toolkit's libraries.
pub fn package(library: &str, major: u32) -> Option<&'static str> {
    let entry = cupria_pathfinder::catalog::LIBRARIES.iter().find(|entry| entry.name == library)?;
    entry.packages.get(usize::from(major == 12)).copied()
}

/// The packages beside a library's wheel that require exactly its release.
pub fn holders(library: &str, file: &Path, release: Release) -> Vec<String> {
    let site_packages = file.ancestors().find(|dir| dir.ends_with("nvidia")).and_then(Path::parent);
    let Some((site_packages, package)) = site_packages.zip(package(library, release.0)) else {
        return Vec::new();
    };
    let holder = |dir: fs::DirEntry| {
        let name = dir.file_name().to_str()?.strip_suffix(".dist-info")?.split('-').next()?.replace('_', "-");
        let lines = BufReader::new(File::open(dir.path().join("METADATA")).ok()?).lines();
        // The description follows the first empty line.
        let mut headers = lines.map_while(Result::ok).take_while(|line| !line.is_empty());
        headers.any(|line| pinned(&line, package) == Some(release)).then_some(name)
    };
    let mut names: Vec<_> =
        fs::read_dir(site_packages).into_iter().flatten().flatten().filter_map(holder).collect();
    names.sort();
    names
}

/// Markers go unread: a pin of the very release that is installed is taken to be in force.
fn pinned(line: &str, package: &str) -> Option<Release> {
    let requirement = line.strip_prefix("Requires-Dist:")?.split(';').next()?;
    let (name, version) = requirement.split_once("==")?;
    let name = name.trim_matches([' ', '(']).to_lowercase().replace('_', "-");
    Release::parse(version.trim_matches([' ', ')'])).filter(|_| name == package)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exact_pin_of_the_installed_release_counts() {
        let site = tempfile::tempdir().unwrap();
        for (name, requirement) in [
            ("torch-2.9.0+cu130", "nvidia-nvjitlink==13.0.39; platform_system == \"Linux\""),
            ("cuda_toolkit-13.0.2", "nvidia_nvjitlink (==13.0.88.*) ; extra == 'nvjitlink'"),
            ("cupria-0.1.0", "nvidia-nvjitlink==13.* ; extra == 'cu13'"),
            ("loose-1", "nvidia-nvjitlink>=13.0.88,<14; platform_system == 'Linux'"),
            ("older-1", "nvidia-nvjitlink-cu12==13.0.1"),
            ("other_extra-1", "nvidia-nvjitlink==13.1.1; extra == 'next'"),
            ("prose-1", "numpy\r\n\r\nRequires-Dist: nvidia-nvjitlink==13.0.39"),
        ] {
            let dir = site.path().join(format!("{name}.dist-info"));
            fs::create_dir(&dir).unwrap();
            fs::write(dir.join("METADATA"), format!("Name: x\r\nRequires-Dist: {requirement}\r\n")).unwrap();
        }
        let file = site.path().join("nvidia/cu13/lib/libnvJitLink.so.13");
        assert_eq!(holders("nvJitLink", &file, Release(13, 0)), ["cuda-toolkit", "torch"]);
        assert!(holders("nvrtc", &file, Release(13, 0)).is_empty());
    }
}
