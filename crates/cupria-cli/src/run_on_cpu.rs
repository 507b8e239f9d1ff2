//! `cupria run --cpu`: runs any program with the CPU device's libraries in place of NVIDIA's.
//!
//! A program may ignore errors, and so may whatever starts it. So every process leaves the device's reports in a
//! folder, and this one prints them and fails once the program has ended.

use std::env;
use std::ffi::{OsStr, OsString, c_int, c_void};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};

use cupria_pathfinder::FoundVia;
use cupria_sys::cpu_device::REPORTS_VARIABLE;
use object::LittleEndian as LE;
use object::elf::{DT_NEEDED, DT_RPATH, FileHeader64};
use object::read::elf::{Dyn, FileHeader};

use crate::{Failure, PythonProgram, Result, output};

pub fn run(program: PythonProgram, libraries: &Path, python: &[OsString]) -> Result<u8> {
    let scratch = tempfile::Builder::new().prefix("cupria-").tempdir()?;
    let reports = scratch.path().join("reports");
    std::fs::create_dir(&reports)?;
    let name = PathBuf::from(&program.arguments[0]);
    if !program.is_module && ["cu", "cpp", "c"].iter().any(|suffix| name.extension() == Some(suffix.as_ref()))
    {
        return Err(Failure::new(format_args!(
            "{} is source code. Build it with `cupria run --cpu nvcc -arch=sm_80 -lineinfo -cudart shared`, and run the result",
            name.display()
        )));
    }
    // NVIDIA's wheel does not put nvcc on the path.
    let nvcc = cupria_pathfinder::find_program("nvcc").ok();
    let path = search_path("PATH", &[], nvcc.as_ref().and_then(|found| found.path.parent()))?;
    let mut command = match executable(&program, &path) {
        Some(file) => native_command(&file, &program.arguments[1..], libraries, scratch.path())?,
        None => python_command(&program, libraries, python)?,
    };
    command.envs([("CUPRIA_DEVICE", "cpu"), ("CUPRIA_DROP_IN", "1"), ("CUPRIA_TRITON", "1")]);
    command.env(REPORTS_VARIABLE, &reports).env("PATH", path);
    command.env("LIBRARY_PATH", search_path("LIBRARY_PATH", &[libraries, &libraries.join("link")], None)?);
    // CMake's FindCUDAToolkit needs a libcudart.so, which a toolkit has and the wheel lacks.
    if nvcc.is_some_and(|found| found.found_via == FoundVia::SitePackages) {
        command.env(
            "CMAKE_LIBRARY_PATH",
            search_path("CMAKE_LIBRARY_PATH", &[], Some(&libraries.join("link")))?,
        );
    }
    if env::var_os("CUPRIA_CPU_CHECK").is_none_or(|check| check.is_empty()) {
        command.env("CUPRIA_CPU_CHECK", "race");
    }
    let status = wait_for(command).map_err(Failure::cannot("run", &name))?;
    let has_reported = print_reports(&reports)?;
    if let Some(signal) = status.signal().filter(|signal| ![libc::SIGINT, libc::SIGPIPE].contains(signal)) {
        output::remark(format_args!("cupria: {} ended with {status}", name.display()));
        return Ok(128 + signal as u8);
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    Ok(if code == 0 { has_reported.into() } else { code as u8 })
}

/// The file or the command to start, unless the program is one for Python.
fn executable(program: &PythonProgram, path: &OsStr) -> Option<PathBuf> {
    let name = Path::new(&program.arguments[0]);
    let is_python =
        ["py", "pyc", "pyz", "zip"].iter().any(|suffix| name.extension() == Some(suffix.as_ref()));
    let can_run =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    if program.is_module || is_python {
        return None;
    }
    let path = if name.components().count() == 1 { path } else { "".as_ref() };
    let found = env::split_paths(&path)
        .chain([".".into()])
        .map(|folder| Path::new(".").join(folder).join(name))
        .find(can_run);
    // A folder, or a script with no extension. Starting anything else gives the system's own reason why it cannot run.
    let is_script =
        || name.is_dir() || std::fs::read(name).is_ok_and(|bytes| !bytes.starts_with(&object::elf::ELFMAG));
    found.or_else(|| (!is_script()).then(|| name.to_owned()))
}

/// The folders of a variable, with some before them and one after.
fn search_path(variable: &str, first: &[&Path], last: Option<&Path>) -> Result<OsString> {
    let own = env::var_os(variable).filter(|own| !own.is_empty());
    let all = first
        .iter()
        .map(PathBuf::from)
        .chain(own.iter().flat_map(env::split_paths))
        .chain(last.map(PathBuf::from));
    env::join_paths(all)
        .map_err(|error| Failure::new(format_args!("cannot add a folder to {variable}: {error}")))
}

fn python_command(program: &PythonProgram, libraries: &Path, python: &[OsString]) -> Result<Command> {
    let (interpreter, options) = python.split_first().ok_or_else(|| Failure::new("no Python was given"))?;
    let mut command = Command::new(interpreter);
    command.args(options).args(["-m", "cupria", "run"]).args(program.is_module.then_some("-m"));
    command.arg("--").args(&program.arguments);
    command.env("LD_LIBRARY_PATH", search_path("LD_LIBRARY_PATH", &[libraries], None)?);
    Ok(command)
}

fn native_command(file: &Path, arguments: &[OsString], libraries: &Path, scratch: &Path) -> Result<Command> {
    let mut command = Command::new(file);
    // A program that compiles its kernels finds NVRTC in NVIDIA's wheel, if it finds no other.
    let nvrtc = cupria_pathfinder::find_library("nvrtc").ok();
    let nvrtc = nvrtc.as_ref().and_then(|found| found.path.parent());
    command.args(arguments).env("LD_LIBRARY_PATH", search_path("LD_LIBRARY_PATH", &[libraries], nvrtc)?);
    if let Some(runtime) = std::fs::read(file).ok().and_then(|bytes| runtime_behind_rpath(&bytes)) {
        // The loader splits this variable at spaces too, which the package's own path may hold.
        let link = scratch.join("libraries");
        std::os::unix::fs::symlink(libraries, &link)?;
        command.env("LD_PRELOAD", search_path("LD_PRELOAD", &[&link.join(runtime)], None)?);
    }
    Ok(command)
}

/// The libcudart that a program needs, if it has an `RPATH`, where the loader looks before `LD_LIBRARY_PATH`.
fn runtime_behind_rpath(program: &[u8]) -> Option<&'static OsStr> {
    let sections = FileHeader64::<LE>::parse(program).ok()?.sections(LE, program).ok()?;
    let (entries, strings) = sections.dynamic(LE, program).ok()??;
    let strings = sections.strings(LE, program, strings).ok()?;
    let with_tag = |tag| entries.iter().filter(move |entry| entry.tag32(LE) == Some(tag));
    let is_needed =
        |name: &&str| with_tag(DT_NEEDED).any(|entry| entry.string(LE, strings) == Ok(name.as_bytes()));
    with_tag(DT_RPATH)
        .next()
        .and(["libcudart.so.12", "libcudart.so.13"].into_iter().find(is_needed))
        .map(OsStr::new)
}

/// Starts the program, and passes on the signals that other processes send to this one.
fn wait_for(mut command: Command) -> std::io::Result<ExitStatus> {
    static CHILD: AtomicI32 = AtomicI32::new(0);
    extern "C" fn pass_on(signal: c_int, about: &libc::siginfo_t, _: *mut c_void) {
        // The terminal signals the program itself.
        if about.si_code != libc::SI_KERNEL {
            // SAFETY: a handler may call this.
            unsafe { libc::kill(CHILD.load(Ordering::Relaxed), signal) };
        }
    }
    const PASSED_ON: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
    // They wait until the handlers know the child, which may be running before `spawn` has returned.
    // SAFETY: zeros are an empty set, and both sets are valid places.
    let former_mask = unsafe {
        let [mut blocked, mut former]: [libc::sigset_t; 2] = std::mem::zeroed();
        PASSED_ON.into_iter().for_each(|signal| _ = libc::sigaddset(&mut blocked, signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut former);
        former
    };
    let unblock = move || {
        // SAFETY: the set is valid, and a child may call this before `exec`.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &former_mask, std::ptr::null_mut()) };
    };
    let prepare = move || {
        unblock();
        // SAFETY: a child may call these before `exec`. Python ignores the last signal, and programs do not expect that.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
        }
        Ok(())
    };
    // SAFETY: `prepare` takes no lock and allocates nothing.
    let mut child = unsafe { command.pre_exec(prepare) }.spawn().inspect_err(|_| unblock())?;
    CHILD.store(child.id() as i32, Ordering::Relaxed);
    for signal in PASSED_ON {
        // SAFETY: zeros are a valid action, and the handler has the signature that its flag asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (pass_on as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
    unblock();
    child.wait()
}

/// Returns whether there were any.
fn print_reports(folder: &Path) -> Result<bool> {
    let mut said = std::collections::HashSet::new();
    for file in std::fs::read_dir(folder)? {
        let text = std::fs::read_to_string(file?.path())?;
        for message in text.split_terminator('\0').filter(|&message| said.insert(message.to_owned())) {
            output::remark(format_args!("cupria: {message}"));
        }
    }
    Ok(!said.is_empty())
}
