//! The digest of every header that a compile could reach.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::recipe::Fields;
use super::scan::{self, Directives, Target};
use crate::compile::standard_headers;
use crate::platform::{self, FileId, FileStamp};

/// The headers that this process has read, so that later keys only check that they are unchanged.
static KNOWN: Mutex<BTreeMap<FileId, (FileStamp, Arc<Header>)>> = Mutex::new(BTreeMap::new());
const MOST_KNOWN: usize = 20_000;

struct Header {
    digest: [u8; 32],
    directives: Directives,
}

fn read(path: &Path, facts: &fs::Metadata) -> Option<Arc<Header>> {
    let id = FileId::of(path, facts);
    let stamp = FileStamp::of(facts);
    if let Some((_, header)) = KNOWN.lock().get(&id).filter(|(known, _)| *known == stamp) {
        return Some(header.clone());
    }
    let is_settled = stamp.is_settled();
    let text = fs::read(path).ok()?;
    let header = Arc::new(Header { digest: Sha256::digest(&text).into(), directives: Directives::of(&text) });
    if is_settled {
        let mut known = KNOWN.lock();
        if known.len() >= MOST_KNOWN {
            known.clear();
        }
        known.insert(id, (stamp, header.clone()));
    }
    Some(header)
}

/// Where a compile looks for headers.
#[derive(Debug, Default)]
pub(in crate::compile) struct Search {
    /// The folder of the source itself.
    pub(in crate::compile) source_folder: PathBuf,
    pub(in crate::compile) folders: Vec<PathBuf>,
    /// Those of `folders` that are CUDA's own.
    pub(super) cuda_folders: &'static [PathBuf],
    /// What the options include and define.
    pub(in crate::compile) given: Directives,
}

struct Walk<'a> {
    search: &'a Search,
    fields: &'a mut Fields,
    tried: HashSet<PathBuf>,
    files: Vec<PathBuf>,
    standard: HashSet<&'static str>,
    /// A file that is linked into two folders has other neighbours in each.
    visited: HashSet<(FileId, Option<FileId>)>,
    folder_ids: HashMap<PathBuf, Option<FileId>>,
    /// Each with its folder. Those from `followed` on have includes that are yet to be tried.
    headers: Vec<(PathBuf, Arc<Header>)>,
    followed: usize,
}

impl Walk<'_> {
    fn try_file(&mut self, path: PathBuf) {
        if !self.tried.insert(path.clone()) {
            return;
        }
        let Some(facts) = fs::metadata(&path).ok().filter(fs::Metadata::is_file) else { return };
        let Some(header) = read(&path, &facts) else { return };
        self.fields.add(path.as_os_str().as_encoded_bytes()).add(header.digest);
        let folder = path.parent().unwrap_or(&path).to_owned();
        let identify =
            |folder: &PathBuf| Some(FileId::of(&folder.join("."), &fs::metadata(folder.join(".")).ok()?));
        let folder_id = *self.folder_ids.entry(folder.clone()).or_insert_with_key(identify);
        if self.visited.insert((FileId::of(&path, &facts), folder_id)) {
            self.headers.push((folder, header));
            self.files.push(path);
        }
    }

    /// Takes every file of that name, not just the first, which covers `#include_next`.
    fn include(&mut self, target: &Target, from: &Path) {
        let (Target::Quoted(name) | Target::Angled(name)) = target else { return };
        // CUDA's own headers name these only for other compilers.
        if let Some(text) = standard_headers::named(name)
            && !self.search.cuda_folders.iter().any(|folder| from.starts_with(folder))
            && self.standard.insert(text)
        {
            self.fields.add(text);
            Directives::of(text.as_bytes()).includes.iter().for_each(|target| self.include(target, from));
        }
        let name = platform::path_from_bytes(name);
        if let Target::Quoted(_) = target {
            self.try_file(from.join(&name));
            self.try_file(self.search.source_folder.join(&name));
        }
        // An absolute name replaces the folder.
        for folder in
            self.search.folders.iter().map(PathBuf::as_path).chain(name.is_absolute().then_some(from))
        {
            self.try_file(folder.join(&name));
        }
    }

    fn follow(&mut self) {
        while let Some((folder, header)) = self.headers.get(self.followed).cloned() {
            self.followed += 1;
            header.directives.includes.iter().for_each(|target| self.include(target, &folder));
        }
    }

    fn try_tree(&mut self, folder: &Path) {
        let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                true => self.try_tree(&entry.path()),
                false => self.try_file(entry.path()),
            }
        }
    }

    /// Follows the includes that name a macro, through each of its definitions. Returns one that it cannot.
    fn follow_macros(&mut self, trees: &mut HashSet<PathBuf>) -> Option<String> {
        let headers = self.headers.clone();
        let search = self.search;
        let files = || {
            headers
                .iter()
                .map(|(folder, header)| (folder, &header.directives))
                .chain([(&search.source_folder, &search.given)])
        };
        let is_by_macro = |target: &&Target| matches!(target, Target::Macro(_));
        let mut wanted = files()
            .flat_map(|(folder, file)| {
                file.includes.iter().filter(is_by_macro).map(move |target| (folder, target))
            })
            .peekable();
        wanted.peek()?;
        let mut meanings = HashMap::<&[u8], Vec<&Target>>::new();
        for (name, meaning) in files().flat_map(|(_, file)| &file.macros) {
            meanings.entry(name).or_default().push(meaning);
        }
        let has_macro = |name: &[u8]| {
            name.split(|byte| !scan::is_in_identifier(byte)).any(|word| meanings.contains_key(word))
        };
        let mut lost = None;
        let mut seen = HashSet::new();
        for (folder, start) in wanted {
            let mut pending = vec![start];
            while let Some(target) = pending.pop() {
                match target {
                    _ if !seen.insert((folder, target)) => {}
                    Target::Macro(name) => pending.extend(meanings.get(&name[..]).into_iter().flatten()),
                    Target::Quoted(_) => self.include(target, folder),
                    Target::Angled(name) if !has_macro(name) => self.include(target, folder),
                    // CUDA's libraries compute only the names of their own headers.
                    _ => match search
                        .cuda_folders
                        .iter()
                        .filter_map(|root| Some(root.join(folder.strip_prefix(root).ok()?.iter().next()?)))
                        .max()
                    {
                        Some(library) if trees.insert(library.clone()) => self.try_tree(&library),
                        Some(_) => {}
                        None => lost = Some(start),
                    },
                }
            }
        }
        lost.map(|target| {
            if let Target::Macro(name) = target {
                String::from_utf8_lossy(name).into_owned()
            } else {
                String::new()
            }
        })
    }
}

impl Search {
    /// Reads where headers come from off the flags, which are what the compiler goes by.
    pub(in crate::compile) fn of<'a>(
        source: &[u8],
        name: &Path,
        flags: impl Iterator<Item = &'a [u8]>,
        cuda_folders: &'static [PathBuf],
    ) -> Self {
        let source_folder = name.parent().unwrap_or(name).to_owned();
        let mut search =
            Self { source_folder, given: Directives::of(source), cuda_folders, ..Self::default() };
        for flag in flags {
            // NVRTC drops the blanks at the end of a flag.
            let mut parts = flag.trim_ascii_end().splitn(2, |&byte| byte == b'=');
            match (parts.next().unwrap_or_default(), parts.next().unwrap_or_default()) {
                (b"--include-path", folder) => search.folders.push(platform::path_from_bytes(folder)),
                (b"--pre-include" | b"--use-pch", file) => {
                    search.given.includes.push(Target::Quoted(file.to_vec()));
                    // It is sought from the working directory too.
                    let from_here = std::path::absolute(platform::path_from_bytes(file));
                    search.given.includes.extend(
                        from_here.map(|path| Target::Quoted(path.into_os_string().into_encoded_bytes())),
                    );
                }
                (b"--define-macro", definition) => {
                    let definition = definition.trim_ascii_start();
                    let (name, body) = definition
                        .split_at(definition.iter().take_while(|byte| scan::is_in_identifier(byte)).count());
                    search.given.define(name, body.strip_prefix(b"=").unwrap_or(body));
                }
                _ => {}
            }
        }

        search
    }

    /// Adds the path and digest of each header to `fields`. Returns the paths and, if a macro computes the name
    /// of one in a way that cannot be followed, that macro.
    pub(in crate::compile) fn digest(&self, fields: &mut Fields) -> (Vec<PathBuf>, Option<String>) {
        let (tried, files, standard, visited, folder_ids, headers) = Default::default();
        let mut walk =
            Walk { search: self, fields, tried, files, standard, visited, folder_ids, headers, followed: 0 };
        self.given.includes.iter().for_each(|target| walk.include(target, &self.source_folder));
        let mut trees = HashSet::new();
        loop {
            walk.follow();
            let lost = walk.follow_macros(&mut trees);
            if walk.followed == walk.headers.len() {
                return (walk.files, lost);
            }
        }
    }
}
