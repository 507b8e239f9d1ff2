//! The environment variables that shape the device. They are read once.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use crate::driver::call::{Result, fail};

pub const MAX_DEVICES: usize = 16;

/// What becomes of races and uninitialised values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    /// They are not sought.
    Bounds,
    Warnings,
    Errors,
}

pub struct Settings {
    pub devices: usize,
    /// Each device's memory, and the limit on pinned memory, in bytes.
    pub memory: usize,
    pub threads: usize,
    pub checks: Checks,
    /// The kernels and source lines whose findings are dropped.
    pub allowed: Vec<String>,
    /// The major number of the compute capability.
    pub capability: u32,
    pub driver_version: i32,
}

fn read<T>(name: &str, default: T, wanted: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, String> {
    match std::env::var_os(name).unwrap_or_default().to_string_lossy().trim() {
        "" => Ok(default),
        text => parse(text).ok_or_else(|| format!("{name} must be {wanted}, not {text:?}")),
    }
}

fn number(name: &str, default: usize, range: RangeInclusive<usize>) -> Result<usize, String> {
    let wanted = format!("a number from {} to {}", range.start(), range.end());
    read(name, default, &wanted, |text| text.parse().ok().filter(|number| range.contains(number)))
}

/// The first is the default.
fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let wanted = format!("one of {}", choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", "));
    read(name, choices[0].1, &wanted, |text| {
        choices.iter().find(|(word, _)| *word == text).map(|(_, value)| *value)
    })
}

fn version(text: &str) -> Option<i32> {
    let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
    let (major, minor): (i32, i32) = (major.parse().ok()?, minor.parse().ok()?);
    ((12..=13).contains(&major) && (0..=9).contains(&minor)).then(|| major * 1000 + minor * 10)
}

pub fn load() -> Result<&'static Settings, String> {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    if let Some(settings) = SETTINGS.get() {
        return Ok(settings);
    }
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let settings = Settings {
        devices: number("CUPRIA_CPU_DEVICES", 1, 1..=MAX_DEVICES)?,
        memory: number("CUPRIA_CPU_MEMORY_MB", 8192, 1..=1 << 18)? << 20,
        threads: number("CUPRIA_CPU_THREADS", cores, 1..=1024)?,
        checks: choice(
            "CUPRIA_CPU_CHECK",
            &[("warn", Checks::Warnings), ("race", Checks::Errors), ("bounds", Checks::Bounds)],
        )?,
        allowed: read("CUPRIA_CPU_ALLOW", Vec::new(), "a list", |text| {
            Some(
                text.split(',')
                    .map(str::trim)
                    .filter(|pattern| !pattern.is_empty())
                    .map(str::to_owned)
                    .collect(),
            )
        })?,
        capability: choice("CUPRIA_CPU_CAPABILITY", &[("8.0", 8), ("9.0", 9)])?,
        driver_version: read("CUPRIA_CPU_DRIVER", 13000, "a CUDA version such as 12.2 or 13.0", version)?,
    };
    Ok(SETTINGS.get_or_init(|| settings))
}

pub fn get() -> Result<&'static Settings> {
    load().map_err(|problem| fail!(CUDA_ERROR_NOT_INITIALIZED, "{problem}"))
}
