//! Notes for the failures whose cause NVRTC's log does not make plain.

use std::fs::File;
use std::io::Read;

use super::nvrtc::{nvrtc_version, supported_architectures};
use super::options::Key;
use crate::text::BYTE_ORDER_MARK;

/// The log of a failed compile, with a note where one helps.
pub(super) fn annotate(log: &str, found_headers: bool) -> String {
    let note = log.lines().find_map(|line| {
        bad_architecture(line)
            .or_else(|| unknown_flag(line))
            .or_else(|| bad_value(line))
            .or_else(|| marked_header(line))
            .or_else(|| missing_headers(line, found_headers))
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

fn marked_header(line: &str) -> Option<String> {
    let path = line.strip_suffix("(1): error: unrecognized token")?;
    let mut start = [0; BYTE_ORDER_MARK.len()];
    File::open(path).ok()?.read_exact(&mut start).ok()?;
    (start == BYTE_ORDER_MARK.as_bytes()).then(|| {
        format!(
            "{path} starts with a byte order mark, which NVRTC cannot read. Save it as UTF-8 without one."
        )
    })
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
