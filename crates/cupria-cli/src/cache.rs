//! `cupria cache`.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use cupria::compile::{DiskCache, ProgramCache, StoredEntry};
use cupria::tuning::Decision;
use cupria::{CodeKind, ObjectCode};
use indicatif::{HumanBytes, HumanDuration, ProgressIterator};
use serde_json::json;

use crate::{Failure, Result, output};

#[derive(clap::Subcommand)]
pub enum Cache {
    /// List the entries, the most recently used first
    List {
        #[command(flatten)]
        folder: Folder,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove the entries, and no other file
    Clear(Folder),
}

#[derive(clap::Args)]
pub struct Folder {
    /// The cache's folder [default: CUPRIA_CACHE_DIR, or else cupria in XDG_CACHE_HOME or ~/.cache]
    #[arg(long)]
    folder: Option<PathBuf>,
}

impl Folder {
    fn read(self) -> Result<(PathBuf, Vec<StoredEntry>)> {
        let folder = std::path::absolute(self.folder.map_or_else(DiskCache::default_folder, Ok)?)?;
        let entries =
            DiskCache::entries_in(&folder).map_err(Failure::cannot("read the cache in", &folder))?;
        Ok((folder, entries))
    }
}

fn summary(entries: &[StoredEntry]) -> String {
    let noun = if entries.len() == 1 { "entry" } else { "entries" };
    format!("{} {noun} ({})", entries.len(), HumanBytes(entries.iter().map(|entry| entry.size).sum()))
}

/// What an entry holds, and the names of its kernels where the code tells them.
fn describe(entry: &StoredEntry) -> (&'static str, Vec<String>) {
    let Some(entry) = entry.read() else { return ("unreadable", Vec::new()) };
    if Decision::is_stored_as(entry.code()) {
        return ("tuning", Vec::new());
    }
    let Some(kind) = CodeKind::of(entry.code()) else { return ("other", Vec::new()) };
    let kernels = ObjectCode::builder(kind, entry.code().to_vec()).build().list_kernels();
    (kind.as_str(), kernels.into_iter().flatten().map(|kernel| kernel.name).collect())
}

impl Cache {
    pub fn run(self) -> Result {
        match self {
            Self::List { folder, json } => list(folder, json),
            Self::Clear(folder) => clear(folder),
        }
    }
}

fn list(folder: Folder, as_json: bool) -> Result {
    let (folder, entries) = folder.read()?;
    let progress = output::progress("reading the cache", Some(entries.len()));
    let described = entries.iter().progress_with(progress).map(|entry| (entry, describe(entry)));
    if as_json {
        let entries = described.map(|(entry, (kind, kernels))| {
            let last_used = entry.last_used.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
            let path = entry.path.to_string_lossy();
            json!({"path": path, "bytes": entry.size, "last_used": last_used, "kind": kind, "kernels": kernels})
        });
        return output::print_json(
            json!({"folder": folder.to_string_lossy(), "entries": entries.collect::<Vec<_>>()}),
        );
    }
    let mut rows = vec![["entry", "size", "last used", "kind", "kernels"].map(String::from)];
    rows.extend(described.map(|(entry, (kind, kernels))| {
        let name = entry.path.file_name().unwrap_or_default().to_string_lossy();
        let age = HumanDuration(entry.last_used.elapsed().unwrap_or_default());
        let kernels = match &kernels[..] {
            [first, rest @ ..] if rest.len() > 2 => format!("{first} and {} more", rest.len()),
            few => few.join(", "),
        };
        [
            format!("{name:.12}"),
            HumanBytes(entry.size).to_string(),
            format!("{age} ago"),
            kind.into(),
            kernels,
        ]
    }));
    let table = if entries.is_empty() { String::new() } else { output::table(&rows, &[1]) };
    output::print(format!("{table}{} in {}\n", summary(&entries), folder.display()))
}

fn clear(folder: Folder) -> Result {
    let (folder, entries) = folder.read()?;
    // Opening would create a cache where there is none.
    if !entries.is_empty() {
        let _progress = output::progress("clearing the cache", None);
        DiskCache::open(&folder, None)?.clear().map_err(Failure::cannot("clear the cache in", &folder))?;
    }
    output::print(format!("removed {} from {}\n", summary(&entries), folder.display()))
}
