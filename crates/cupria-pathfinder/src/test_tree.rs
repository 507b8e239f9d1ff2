//! Made-up installations for tests.

use std::fs;
use std::path::PathBuf;

use crate::environment::Environment;

pub(crate) struct Tree(tempfile::TempDir);

impl Tree {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join("Zoë's [files]").join(relative)
    }

    pub(crate) fn file(&self, relative: &str, text: &str) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// An environment that sees this tree and nothing of the machine's.
    pub(crate) fn environment(&self) -> Environment {
        Environment {
            site_packages: vec![self.path("site")],
            conda_prefix: Some(self.path("conda")),
            cuda_path: Some(self.path("cuda-path")),
            library_path: Vec::new(),
            program_path: vec![self.path("toolkit/bin")],
            usual_toolkit_roots: Vec::new,
        }
    }
}
