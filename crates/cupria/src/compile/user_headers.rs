//! The headers of a source that are not CUDA's own, and so may be edited or saved in any way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{self, Path, PathBuf};

use super::ProgramOptions;
use super::cache::{Directives, Fields, Search, Target};
use super::job::Header;
use crate::text::{BYTE_ORDER_MARK, without_mark};
use crate::{Result, platform};

#[derive(Debug)]
pub(super) struct UserHeaders(Search);

pub(super) struct Survey {
    pub files: Vec<PathBuf>,
    pub digest: [u8; 32],
    /// False if a macro hides the name of a file.
    pub is_complete: bool,
}

impl UserHeaders {
    pub fn of(source: &[u8], options: &ProgramOptions) -> Result<Self> {
        // With an architecture, the flags need no driver.
        let flags = options.clone().arch("sm_80").nvrtc_flags(None)?;
        let flags = flags.iter().map(|flag| flag.as_bytes()).filter(|flag| !flag.starts_with(b"--use-pch"));
        Ok(Self(Search::of(source, options.program_name().as_ref(), flags, &[])))
    }

    /// Whether the source has no way to reach any.
    pub fn are_impossible(&self) -> bool {
        let is_cudas = |target: &Target| matches!(target, Target::Angled(name) if !name.starts_with(b"/"));
        self.0.given.includes.is_empty()
            || (self.0.folders.is_empty() && self.0.given.includes.iter().all(is_cudas))
    }

    /// Whether a folder that is searched has a file of this name.
    pub fn has(&self, name: &str) -> bool {
        self.0.folders.iter().chain([&self.0.home]).any(|folder| folder.join(name).is_file())
    }

    /// Every file that a compile could read, and what they hold now.
    pub fn survey(&self) -> Survey {
        let mut fields = Fields::default();
        let (files, lost) = self.0.digest(&mut fields);
        Survey { files, digest: fields.finish(), is_complete: lost.is_none() }
    }

    /// The file that the compiler finds for an include in the folder `from`.
    fn resolve<'a>(&self, target: &'a Target, from: &Path) -> Option<(&'a [u8], PathBuf)> {
        let (name, beside) = match target {
            Target::Quoted(name) => (name, Some(from)),
            Target::Angled(name) => (name, None),
            _ => return None,
        };
        let folders =
            beside.into_iter().chain(self.0.folders.iter().map(PathBuf::as_path)).chain([&*self.0.home]);
        let found =
            folders.map(|folder| folder.join(platform::path_from_bytes(name))).find(|path| path.is_file())?;
        Some((name, fs::canonicalize(&found).or_else(|_| path::absolute(found)).ok()?))
    }

    /// NVRTC cannot read a file that starts with a byte order mark, so it is given those in memory, without it.
    ///
    /// It finds such a header by the name in the directive, and not in any folder. So the text goes under the file's
    /// full path and names its neighbours by theirs, and every other name for it includes that path.
    pub fn without_byte_order_marks(&self) -> Vec<Header> {
        let bytes_of = |path: &Path| path.as_os_str().as_encoded_bytes().to_vec();
        let include = |name: &[u8]| [b"\"", name, b"\""].concat();
        let mut meanings = BTreeMap::<Vec<u8>, BTreeSet<PathBuf>>::new();
        let mut note =
            |(name, path): (&[u8], PathBuf)| meanings.entry(name.to_vec()).or_default().insert(path);
        self.0
            .given
            .includes
            .iter()
            .filter_map(|target| self.resolve(target, &self.0.home))
            .for_each(|found| _ = note(found));
        let mut marked = BTreeMap::new();
        for file in self.survey().files {
            let (Ok(text), Some(folder), Ok(path)) =
                (fs::read(&file), file.parent(), fs::canonicalize(&file))
            else {
                continue;
            };
            let directives = Directives::of(&text);
            let found =
                directives.includes.iter().filter_map(|target| Some((target, self.resolve(target, folder)?)));
            if !text.starts_with(BYTE_ORDER_MARK.as_bytes()) {
                found.for_each(|(_, found)| _ = note(found));
                continue;
            }
            let mut lines: Vec<_> =
                without_mark(&text).split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
            for (_, (name, neighbour)) in found.filter(|(target, _)| matches!(target, Target::Quoted(_))) {
                let quoted = include(name);
                for line in lines.iter_mut().filter(|line| !Directives::of(line).includes.is_empty()) {
                    if let Some(at) = memchr::memmem::find(line, &quoted) {
                        line.splice(at..at + quoted.len(), include(&bytes_of(&neighbour)));
                    }
                }
            }
            directives
                .includes
                .iter()
                .filter(|target| matches!(target, Target::Angled(_)))
                .filter_map(|target| self.resolve(target, folder))
                .for_each(|found| _ = note(found));
            marked.insert(path, lines.concat());
        }
        // A name that means several files is left to fail, with a note that gives the cure.
        let aliases = meanings.into_iter().filter_map(|(name, paths)| {
            let path = paths
                .first()
                .filter(|&path| paths.len() == 1 && marked.contains_key(path) && bytes_of(path) != name)?;
            Some((name, [b"#include ", &include(&bytes_of(path))[..], b"\n"].concat()))
        });
        let aliases: Vec<_> = aliases.collect();
        marked.into_iter().map(|(path, text)| (bytes_of(&path), text)).chain(aliases).collect()
    }
}
