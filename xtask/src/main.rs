//! Generates cupria's C layer from the headers in NVIDIA's wheels. See docs/development/c-layer.md.

mod abi;
mod api;
mod c;
mod cuda12;
mod describe;
mod emit;
mod library;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::api::Api;
use crate::c::Compiler;
use crate::library::{LIBRARIES, Library, PINNED_CUDA, RUNTIME, RUNTIME_12};

const USAGE: &str = "usage: cargo xtask generate [--check]
       cargo xtask check-abi

The headers come from the wheels that `make check-generated` installs, in $VIRTUAL_ENV and $VIRTUAL_ENV-cu12.";

enum Task {
    Generate,
    CheckGenerated,
    CheckAbi,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let task = match &arguments[..] {
        [task] if task == "generate" => Task::Generate,
        [task, flag] if task == "generate" && flag == "--check" => Task::CheckGenerated,
        [task] if task == "check-abi" => Task::CheckAbi,
        _ => bail!(USAGE),
    };

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let environment: PathBuf = env::var_os("VIRTUAL_ENV").context(USAGE)?.into();
    let cudla = environment.join("cudla/nvidia/cu13/include");
    let compiler = Compiler::new(vec![wheel_folder(&environment, "cu13/include")?, cudla])?;
    let apis = read_headers(&compiler)?;

    let mut older_environment = environment.clone().into_os_string();
    older_environment.push("-cu12");
    let older_folders = ["cuda_runtime/include", "cuda_nvcc/include", "cuda_profiler_api/include"];
    let older_folders = older_folders.iter().map(|inner| wheel_folder(older_environment.as_ref(), inner));
    let older_compiler = Compiler::new(older_folders.collect::<Result<_>>()?)?;
    let older = read_library(&older_compiler, &RUNTIME_12, cuda12::VERSION)?;
    let (_, runtime) = apis.iter().find(|(library, _)| library.name == RUNTIME.name).context("no runtime")?;
    let cuda12 = cuda12::compare(runtime, &older).context("libcudart 12 cannot serve the runtime's API")?;

    let mut files = emit::files(&apis)?;
    files.extend([
        emit::rust::cuda12_file(&cuda12),
        emit::exports::driver(&apis[0].1),
        emit::exports::runtime(
            &wheel_folder(&environment, "cu13/lib")?.join("libcudart.so.13"),
            PINNED_CUDA,
        )?,
        emit::exports::runtime(
            &wheel_folder(older_environment.as_ref(), "cuda_runtime/lib")?.join("libcudart.so.12"),
            cuda12::VERSION,
        )?,
    ]);
    let files = files.into_iter();
    let is_stale =
        |file: &emit::File| !fs::read_to_string(root.join(&file.path)).is_ok_and(|old| old == file.text);
    match task {
        Task::Generate => {
            for file in files.filter(is_stale) {
                let path = root.join(&file.path);
                fs::create_dir_all(path.parent().unwrap_or(&root))?;
                fs::write(path, file.text).with_context(|| format!("cannot write {}", file.path))?;
                println!("wrote {}", file.path);
            }
        }
        Task::CheckGenerated => {
            let stale: Vec<_> = files.filter(is_stale).map(|file| file.path).collect();
            ensure!(stale.is_empty(), "run `cargo xtask generate` to update:\n  {}", stale.join("\n  "));
        }
        Task::CheckAbi => println!(
            "C and Rust agree on {} values",
            abi::check(&root, &compiler, &apis, (&older_compiler, &older, cuda12.converted))?
        ),
    }
    Ok(())
}

/// The folder `inner` of the wheels in `environment`.
fn wheel_folder(environment: &Path, inner: &str) -> Result<PathBuf> {
    let pythons = fs::read_dir(environment.join("lib")).into_iter().flatten().flatten();
    let mut folders = pythons.map(|python| python.path().join("site-packages/nvidia").join(inner));
    folders.find(|folder| folder.is_dir()).with_context(|| {
        format!("{} lacks NVIDIA's wheels: `make check-generated` installs them", environment.display())
    })
}

fn read_headers(compiler: &Compiler) -> Result<Vec<(&'static Library, Api)>> {
    let mut apis = Vec::new();
    for library in LIBRARIES {
        let mut api = read_library(compiler, library, PINNED_CUDA)?;
        if let Some((_, driver)) = apis.first() {
            describe::share_driver_types(&mut api, driver);
        }
        apis.push((library, api));
    }
    Ok(apis)
}

fn read_library(compiler: &Compiler, library: &Library, version: i64) -> Result<Api> {
    let context = || format!("cannot read the headers of {}", library.name);
    let declarations = c::parse(&compiler.preprocess(library)?).with_context(context)?;
    let mut constants = declarations.api.constants.iter();
    if let Some(found) =
        constants.find(|constant| matches!(&*constant.name, "CUDA_VERSION" | "CUDART_VERSION"))
    {
        ensure!(found.value == version, "the headers are of CUDA {}, not {version}", found.value);
    }
    describe::describe(library, declarations).with_context(context)
}
