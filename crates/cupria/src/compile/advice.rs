//! Notes for the failures whose cause NVRTC's log does not make plain.

use super::nvrtc::{nvrtc_version, supported_architectures};
use super::options::Key;

/// The log of a failed compile, with a note where one helps.
pub(super) fn annotate(log: &str, found_headers: bool) -> String {
    let note = log.lines().find_map(|line| {
        bad_architecture(line)
            .or_else(|| unknown_flag(line))
            .or_else(|| bad_value(line))
            .or_else(|| other_librarys_header(line))
            .or_else(|| host_code(line))
            .or_else(|| missing_headers(line, found_headers))
            .or_else(|| in_libcudacxx(line))
            .or_else(|| other_target(line))
            .or_else(|| launch_on_device(line))
    });
    match note {
        Some(note) => format!("{}\n\nnote: {note}", log.trim_end()),
        None => log.to_owned(),
    }
}

fn bad_architecture(line: &str) -> Option<String> {
    let is_refusal = line.starts_with("nvrtc: error") || line.starts_with("Command-line error");
    if !is_refusal || !(line.contains("--gpu-architecture") || line.contains("--nv_arch")) {
        return None;
    }
    let (major, minor) = nvrtc_version().ok()?;
    let valid: Vec<_> = supported_architectures().ok()?.iter().map(|number| format!("sm_{number}")).collect();
    Some(format!(
        "in NVRTC {major}.{minor}, the option arch (by default the device's) is one of {}; or the same with \
         compute_ for sm_. From sm_90 on it may end in 'a', and from sm_100 on in 'f'.",
        valid.join(", ")
    ))
}

fn unknown_flag(line: &str) -> Option<String> {
    line.strip_prefix("nvrtc: error: unrecognized option")?;
    let (major, minor) = nvrtc_version().ok()?;
    Some(format!("this option needs a newer NVRTC than {major}.{minor}."))
}

fn bad_value(line: &str) -> Option<String> {
    let words = line.strip_prefix("nvrtc: error")?.split([' ', '(']);
    let option = words.filter(|word| word.starts_with("--")).find_map(Key::name_of_flag)?;
    Some(format!("that flag comes from the option {option}."))
}

fn missing_headers(line: &str, found_headers: bool) -> Option<String> {
    if found_headers || !line.contains("open source file") {
        return None;
    }
    let (major, _) = nvrtc_version().ok()?;
    Some(format!(
        "no headers of CUDA {major} were found. If this is one of them, run `pip install 'cupria[cu{major}]'`, \
         or set CUDA_PATH to a toolkit."
    ))
}

fn missing_file(line: &str) -> Option<&str> {
    line.split_once("open source file \"")?.1.split('"').next()
}

fn other_librarys_header(line: &str) -> Option<String> {
    const PACKAGES: [(&str, &str); 3] =
        [("curand", "nvidia-curand"), ("cute/", "nvidia-cutlass"), ("cutlass/", "nvidia-cutlass")];
    let file = missing_file(line)?;
    let (start, package) = PACKAGES.into_iter().find(|(start, _)| file.starts_with(start))?;
    if let Some(found) = cupria_pathfinder::find_header_directory(start)
        .ok()
        .flatten()
        .filter(|found| found.path.join(file).is_file())
    {
        return Some(format!(
            "{file} is installed apart from the compiler's headers. Give the option include_path={:?}.",
            found.path
        ));
    }
    Some(match (start, nvrtc_version().ok()?.0) {
        ("curand", 12) => format!("{file} comes with cuRAND. Run `pip install {package}-cu12`."),
        ("curand", _) => format!("{file} comes with cuRAND. Run `pip install {package}`."),
        _ => format!(
            "{file} is not among CUDA's headers. Run `pip install {package}`, and give its include folder as include_path."
        ),
    })
}

fn host_code(line: &str) -> Option<String> {
    const HOST_HEADERS: [&str; 12] = [
        "iostream",
        "vector",
        "string",
        "chrono",
        "memory",
        "map",
        "random",
        "fstream",
        "time.h",
        "torch/",
        "ATen/",
        "pybind11/",
    ];
    let is_hosts = |file: &str| {
        HOST_HEADERS.iter().any(|&name| file == name || (name.ends_with('/') && file.starts_with(name)))
    };
    (line.contains("is considered a host function") || missing_file(line).is_some_and(is_hosts)).then(|| {
        "only device code can be compiled at run time. Mark a helper __device__, and put host code and its includes, \
         such as main and launches with <<< >>>, between `#ifndef __CUDACC_RTC__` and `#endif`."
            .to_owned()
    })
}

fn in_libcudacxx(line: &str) -> Option<String> {
    let file = missing_file(line)?;
    let is_there = super::cxx::cuda_header_folders()
        .ok()?
        .iter()
        .any(|folder| folder.join("cuda/std").join(file).is_file());
    is_there
        .then(|| format!("device code has this header as <cuda/std/{file}>, with its names in cuda::std."))
}

fn other_target(line: &str) -> Option<String> {
    let number = line.split_once("not supported on .target 'sm_")?.1.split('\'').next()?;
    Some(match number.parse::<u32>() {
        Ok(90..) => format!(
            "instructions that only this architecture has, such as wgmma, need the option arch=\"sm_{number}a\"."
        ),
        _ => format!(
            "sm_{number} lacks this instruction, so the code needs another GPU, or a test of __CUDA_ARCH__ around it."
        ),
    })
}

fn launch_on_device(line: &str) -> Option<String> {
    (line.contains("device-side kernel launch") || line.contains("separate compilation mode")).then(|| {
        "a kernel that launches a kernel needs relocatable_device_code=True, and a link with the library cudadevrt. \
         jit does both by itself."
            .to_owned()
    })
}
