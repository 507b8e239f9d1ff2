//! Runs the C compiler on a library's headers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::library::{Library, SKIPPED_MACROS, STAND_IN_HEADERS};

pub struct Compiler {
    includes: Vec<PathBuf>,
    scratch: TempDir,
}

impl Compiler {
    pub fn new(includes: Vec<PathBuf>) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        for (name, text) in STAND_IN_HEADERS {
            let path = scratch.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(scratch.path()))?;
            fs::write(path, format!("#pragma once\n{text}\n"))?;
        }
        Ok(Self { includes, scratch })
    }

    /// The library's declarations and `#define` lines, without comments or anything from system headers.
    pub fn preprocess(&self, library: &Library) -> Result<String> {
        let output = run(self.command(library, "")?.args(["-E", "-dD"]))?;
        let mut kept = format!("{}\n", library.borrowed_types);
        let mut keeping = false;
        let mut is_kept = HashMap::new();
        for line in output.lines() {
            // A line marker reads `# 12 "path" flags`. Flag 3 marks a system header, but also the use of one's
            // macro, such as `bool`, so a file's first marker decides.
            if let Some((head, flags)) = line.strip_prefix("# ").and_then(|marker| marker.rsplit_once('"')) {
                let path = head.split_once('"').map_or(head, |(_, path)| path);
                let is_skipped = library.skipped_headers.iter().any(|name| Path::new(path).ends_with(name));
                keeping = *is_kept
                    .entry(path)
                    .or_insert(!path.ends_with('>') && !flags.contains('3') && !is_skipped);
            } else if keeping && !SKIPPED_MACROS.iter().any(|skipped| line.contains(skipped)) {
                kept.extend([line, "\n"]);
            }
        }
        Ok(kept)
    }

    /// Builds `program` after the library's headers, runs it and returns what it prints.
    pub fn execute(&self, library: &Library, program: &str) -> Result<String> {
        let executable = self.scratch.path().join(library.name);
        run(self.command(library, program)?.arg("-o").arg(&executable))?;
        run(&mut Command::new(executable))
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    fn folders(&self) -> impl Iterator<Item = &Path> {
        [self.scratch.path()].into_iter().chain(self.includes.iter().map(PathBuf::as_path))
    }

    fn command(&self, library: &Library, program: &str) -> Result<Command> {
        let source = self.scratch.path().join(format!("{}.c", library.name));
        let includes: String = library.headers.iter().map(|name| format!("#include <{name}>\n")).collect();
        fs::write(&source, includes + program)?;
        let mut command = Command::new(env::var_os("CC").unwrap_or_else(|| "cc".into()));
        command.arg("-std=gnu11").arg(source);
        for folder in self.folders() {
            command.arg("-I").arg(folder);
        }
        Ok(command)
    }
}

/// Runs a command and returns its output; a failure carries its diagnostics.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
