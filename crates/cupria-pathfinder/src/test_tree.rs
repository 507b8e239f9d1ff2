//! Made-up installations for tests.

use std::fs;
use std::path::PathBuf;

use crate::catalog::Platform;
use crate::environment::Environment;

pub(crate) struct Tree(tempfile::TempDir);

impl Tree {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join("Zoë's [files]").join(relative)
    }

    pub(crate) fn file(&self, relative: &str, text: &(impl AsRef<[u8]> + ?Sized)) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// An environment that sees this tree and nothing of the machine's.
    pub(crate) fn environment(&self) -> Environment {
        self.on(Platform::Linux)
    }

    pub(crate) fn on(&self, platform: Platform) -> Environment {
        let root = self.path("");
        let loader = self.path("loader/bin");
        let nsight = self.path("nsight");
        let variable = move |name: &str| {
            let dir = match name {
                "CONDA_PREFIX" => "conda",
                "CUDA_PATH" => "cuda-path",
                "CUDNN_PATH" => "cudnn-path",
                "PATH" => "toolkit/bin",
                _ => return None,
            };
            Some(root.join(dir).into())
        };
        Environment {
            platform,
            site_packages: vec![self.path("site")],
            install_base: Some(self.path("installed")),
            variable: Box::new(variable),
            loader_dirs: Box::new(move |_| vec![".".into(), loader.clone()]),
            nsight_root: Box::new(move |product| Some(nsight.join(product))),
            driver_major: || None,
        }
    }
}
