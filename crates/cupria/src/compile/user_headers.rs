//! The headers of a source that are not CUDA's own, and so may be edited or saved in any way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{self, Path, PathBuf};

use super::ProgramOptions;
use super::cache::{Directives, Fields, Search, Target};
use super::job::Header;
use super::repair;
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
        self.0.folders.iter().chain([&self.0.source_folder]).any(|folder| folder.join(name).is_file())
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
        let folders = beside
            .into_iter()
            .chain(self.0.folders.iter().map(PathBuf::as_path))
            .chain([&*self.0.source_folder]);
        let found =
            folders.map(|folder| folder.join(platform::path_from_bytes(name))).find(|path| path.is_file())?;
        Some((name, fs::canonicalize(&found).or_else(|_| path::absolute(found)).ok()?))
    }

    /// The headers that NVRTC must be given in memory, because their files need [repair](repair::repaired).
    ///
    /// It finds such a header by the name in the directive, and not in any folder. So the text goes under the file's
    /// full path and names its neighbours by theirs, and every other name for it includes that path.
    pub fn repaired(&self) -> Vec<Header> {
        let read = |file: PathBuf| Some((fs::read(&file).ok()?, fs::canonicalize(&file).ok()?, file));
        let files: Vec<_> = self.survey().files.into_iter().filter_map(read).collect();
        let is_sound = |text: &[u8]| !repair::is_utf_16(text) && repair::repaired(text) == text;
        if files.iter().all(|(text, ..)| is_sound(text)) {
            return Vec::new();
        }
        let mut texts = BTreeMap::new();
        let mut meanings = BTreeMap::<_, BTreeSet<_>>::new();
        let mut note = |target: &Target, folder: &Path| {
            if let Some((name, path)) = self.resolve(target, folder) {
                meanings.entry(name.to_vec()).or_default().insert(path);
            }
        };
        self.0.given.includes.iter().for_each(|target| note(target, &self.0.source_folder));
        for (text, path, file) in files {
            let folder = file.parent().unwrap_or(&file);
            let is_sound = is_sound(&text);
            let is_by_name = |target: &&Target| is_sound || matches!(target, Target::Angled(_));
            Directives::of(&text).includes.iter().filter(is_by_name).for_each(|target| note(target, folder));
            if repair::is_utf_16(&text) {
                texts.insert(path, format!("#error this header {}\n", repair::UTF_16).into_bytes());
            } else if !is_sound {
                let text = repair::repaired(&text);
                let lines = text.split_inclusive(|&byte| byte == b'\n');
                texts.insert(path, lines.flat_map(|line| self.with_full_path(line, folder)).collect());
            }
        }
        let mut headers = Vec::new();
        for (name, paths) in
            meanings.into_iter().filter(|(_, paths)| paths.iter().any(|path| texts.contains_key(path)))
        {
            match paths.first().filter(|_| paths.len() == 1) {
                Some(path) if bytes_of(path) == name => {}
                Some(path) => headers.push((name, [b"#include \"", bytes_of(path), b"\"\n"].concat())),
                None => headers.push((name, AMBIGUOUS.into())),
            }
        }
        headers.extend(texts.into_iter().map(|(path, text)| (bytes_of(&path).to_vec(), text)));
        headers
    }

    /// A line of a header in `folder`, which names by its full path any file that it includes in quotes.
    fn with_full_path(&self, line: &[u8], folder: &Path) -> Vec<u8> {
        let rewritten = || {
            let target =
                Directives::of(line).includes.pop().filter(|target| matches!(target, Target::Quoted(_)))?;
            let (name, path) = self.resolve(&target, folder)?;
            let start = memchr::memmem::find(line, &[b"\"", name, b"\""].concat())? + 1;
            Some([&line[..start], bytes_of(&path), &line[start + name.len()..]].concat())
        };
        rewritten().unwrap_or_else(|| line.to_vec())
    }
}

const AMBIGUOUS: &str = "#error this name means several files, and one has a byte order mark, CR line ends or an encoding \
                         that the compiler misreads; save it as plain UTF-8\n";

fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
