//! Tells the crate which Python it is built for, and builds the CPU device's libraries, which maturin ships.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result = std::result::Result<(), Box<dyn Error>>;

/// Each library with NVIDIA's name, and its `cupria_sys::cpu_device::Api`.
const FORWARDERS: [(&str, u8); 3] = [("libcuda.so.1", 0), ("libcudart.so.12", 1), ("libcudart.so.13", 1)];

fn main() -> Result {
    pyo3_build_config::use_pyo3_cfgs();
    share_the_systems_unwinder()?;
    if !cfg!(feature = "libraries") {
        return Ok(());
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo has not set OUT_DIR")?);
    let folder = out.join("_cpu");
    fs::create_dir_all(folder.join("link"))?;
    build_device(&out.join("target"), &folder)?;
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        FORWARDERS.iter().try_for_each(|&(name, api)| build_forwarder(name, api, &out, &folder))?;
        // A wheel cannot hold symbolic links. Programs open the first name, and `-lcudart` seeks the second.
        fs::copy(folder.join("libcuda.so.1"), folder.join("libcuda.so"))?;
        fs::write(folder.join("link/libcudart.so"), "INPUT(libcudart.so.13)\n")?;
    }
    Ok(())
}

/// zig links an unwinder of its own. Before 3.14, Python ends a daemon thread at exit by unwinding it with libgcc's,
/// and that crashes on a Rust frame which asks the other unwinder about itself.
fn share_the_systems_unwinder() -> Result {
    let is_zig = env::var("RUSTC_LINKER").is_ok_and(|linker| linker.contains("zigcc"));
    if is_zig && env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        let path =
            String::from_utf8(Command::new("cc").arg("-print-file-name=libgcc_s.so.1").output()?.stdout)?;
        println!("cargo::rustc-link-arg-cdylib={}", fs::canonicalize(path.trim_end())?.display());
    }
    Ok(())
}

fn run(command: &mut Command) -> Result {
    let status = command.status().map_err(|error| format!("cannot start {command:?}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} ended with {status}").into()) }
}

/// The device is a library apart from the extension, so that programs with no Python can load it.
fn build_device(target_folder: &Path, folder: &Path) -> Result {
    for source in ["../cupria-cpu", "../cupria-ptx", "../cupria-sys", "../../Cargo.lock", "libraries"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let target = env::var("TARGET")?;
    let profile = env::var("PROFILE")?;
    let mut cargo = Command::new(env::var_os("CARGO").ok_or("cargo has not set CARGO")?);
    cargo.args([
        "rustc",
        "--quiet",
        "--manifest-path=../cupria-cpu/Cargo.toml",
        "--lib",
        "--crate-type=cdylib",
    ]);
    cargo.args(["--features=library", "--target", &target, "--target-dir"]).arg(target_folder);
    cargo.args((profile == "release").then_some("--release"));
    let is_windows = env::var("CARGO_CFG_TARGET_OS")? == "windows";
    let name = if is_windows { "cupria_cpu.dll" } else { "libcupria_cpu.so" };
    if !is_windows {
        cargo.arg("--").arg(format!("-Clink-arg=-Wl,-soname,{name}"));
    }
    run(&mut cargo)?;
    fs::copy(target_folder.join(target).join(profile).join(name), folder.join(name))?;
    Ok(())
}

fn build_forwarder(name: &str, api: u8, scratch: &Path, folder: &Path) -> Result {
    // Rust links through a C compiler, which is the one for the target.
    let mut compiler = Command::new(env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into()));
    compiler.args(["-shared", "-fPIC", "-O1", "-s", "libraries/forward.c", "-Wl,-rpath,$ORIGIN"]);
    compiler.args([format!("-DEXPORTS=\"generated/{name}.h\""), format!("-DAPI={api}")]);
    compiler.arg(format!("-Wl,-soname,{name}")).arg("-L").arg(folder).arg("-lcupria_cpu");
    // A program that was linked with NVIDIA's runtime asks for its symbols in a version of this name.
    if name.starts_with("libcudart") {
        let script = scratch.join("versions");
        fs::write(&script, format!("{name} {{ global: cuda*; __cuda*; local: *; }};\n"))?;
        compiler.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(script);
    }
    run(compiler.arg("-o").arg(folder.join(name)))
}
