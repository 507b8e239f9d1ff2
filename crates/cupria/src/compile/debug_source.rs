//! A copy on disk of source that has no file, so that debuggers and profilers can show it.

use std::io::{self, Write};

use tempfile::NamedTempFile;

/// The file lasts as long as this does.
#[derive(Debug)]
pub(super) struct DebugSource {
    _file: NamedTempFile,
    /// As a C string literal spells it.
    path: String,
}

impl DebugSource {
    pub fn write(source: &str) -> io::Result<Self> {
        let mut file = tempfile::Builder::new().prefix("cupria_").suffix(".cu").tempfile()?;
        file.write_all(source.as_bytes())?;
        let path =
            file.path().to_string_lossy().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        Ok(Self { _file: file, path })
    }

    /// Points line numbers at the file. Naming the program after it would move where `#include` looks.
    pub fn attribute(&self, source: &str) -> String {
        format!("#line 1 \"{}\"\n{source}", self.path)
    }

    /// Puts the program's name back in text that outlives the file: a log, or the PTX kept beside a cubin.
    pub fn rename_in(&self, text: &str, name: &str) -> String {
        text.replace(&self.path, name)
    }
}
