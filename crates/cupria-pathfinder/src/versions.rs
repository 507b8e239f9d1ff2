//! The version numbers in the names of files and folders.

use std::fs;
use std::path::{Path, PathBuf};

fn numbers(name: &str) -> Vec<u32> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// The name with `#` for each number.
fn shape(name: &str) -> Vec<u8> {
    let mut shape: Vec<u8> =
        name.bytes().map(|byte| if byte.is_ascii_digit() { b'#' } else { byte }).collect();
    shape.dedup_by(|a, b| *a == b'#' && *b == b'#');
    shape
}

/// What all versions of a name start with.
pub(crate) fn stem(name: &str) -> &str {
    name.split(|c: char| c.is_ascii_digit()).next().unwrap_or(name)
}

/// Whether `name` is spelled as some of the `known` names are, with a higher version than any of those.
pub(crate) fn is_newer(name: &str, known: &[&str]) -> bool {
    let alike = known.iter().filter(|known| name.starts_with(stem(known)) && shape(known) == shape(name));
    alike.map(|known| numbers(known)).max().is_some_and(|newest| numbers(name) > newest)
}

pub(crate) fn sort_newest_first(names: &mut [String]) {
    names.sort_by_cached_key(|name| std::cmp::Reverse((numbers(name), name.clone())));
}

/// The names in `dir` that pass a test, newest first.
pub(crate) fn names_in(dir: &Path, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| wanted(name))
        .collect();
    sort_newest_first(&mut names);
    names
}

/// The paths under `base` that a pattern matches, newest first. One of its parts may end in `*`.
pub(crate) fn matches(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let Some((before, after)) = pattern.split_once('*') else { return vec![join(base, pattern)] };
    let (parent, prefix) = before.rsplit_once('/').unwrap_or(("", before));
    let parent = join(base, parent);
    let names = names_in(&parent, |name| name.starts_with(prefix));
    names.iter().map(|name| join(&parent.join(name), after)).collect()
}

/// Appends one of the catalog's paths, with the system's own separator.
pub(crate) fn join(base: &Path, relative: &str) -> PathBuf {
    let mut path = base.to_owned();
    path.extend(relative.split('/').filter(|part| !part.is_empty()));
    path
}

#[cfg(test)]
mod tests {
    use super::is_newer;

    #[test]
    fn only_a_higher_version_of_the_same_name_is_newer() {
        let known = ["libcudss.so.1", "nvrtc64_130_0.dll", "cupti64_13.dll", "cupti64_2026.3.1.dll", "a.dll"];
        for name in ["libcudss.so.2", "libcudss.so.10", "nvrtc64_140_0.dll", "cupti64_2027.1.0.dll"] {
            assert!(is_newer(name, &known), "{name}");
        }
        for name in [
            "libcudss.so.1",
            "libcudss.so",
            "libcudss.so.1.2.0",
            "libcudss.so.2.bak",
            "libcudss.so.#",
            "libcudss.so.99999999999999999999",
            "libcudss_mtlayer_gomp.so.2",
            "nvrtc64_112_0.dll",
            "nvrtc64_140_0.alt.dll",
            "cupti64_2020.1.0.dll",
            "a.dll",
        ] {
            assert!(!is_newer(name, &known), "{name}");
        }
    }
}
