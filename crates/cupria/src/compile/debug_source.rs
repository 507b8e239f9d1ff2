//! A copy on disk of source that has no file, so that debuggers and profilers can show it.

use std::io::{self, Write};

use tempfile::TempPath;

/// The file lasts as long as this does in the process that wrote it.
#[derive(Debug)]
pub(super) struct DebugSource {
    file: TempPath,
    process: u32,
    /// As a C string literal spells it.
    path: String,
}

impl DebugSource {
    pub fn write(source: &[u8]) -> io::Result<Self> {
        let mut file = tempfile::Builder::new().prefix("cupria_").suffix(".cu").tempfile()?;
        file.write_all(source)?;
        let path =
            file.path().to_string_lossy().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        Ok(Self { file: file.into_temp_path(), process: std::process::id(), path })
    }

    /// Points line numbers at the file. Naming the program after it would move where `#include` looks.
    pub fn attribute(&self, source: &[u8]) -> Vec<u8> {
        [format!("#line 1 \"{}\"\n", self.path).as_bytes(), source].concat()
    }

    /// Puts the program's name back in text that outlives the file: a log, or the PTX kept beside a cubin.
    pub fn rename_in(&self, text: &str, name: &str) -> String {
        text.replace(&self.path, name)
    }
}

impl Drop for DebugSource {
    fn drop(&mut self) {
        self.file.disable_cleanup(self.process != std::process::id());
    }
}
