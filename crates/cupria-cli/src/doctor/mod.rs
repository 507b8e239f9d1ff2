//! `cupria doctor`.

mod diagnosis;
mod pins;
mod survey;

use cupria::prelude::*;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use self::diagnosis::Finding;
use self::survey::Survey;
use crate::{Failure, Result, output};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const ELEMENTS: u32 = 1000;
const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float *x, float *y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"#;

#[derive(clap::Args)]
pub struct Doctor {
    /// The device that runs the kernel
    #[arg(long, default_value_t = 0, value_name = "ORDINAL")]
    device: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Report {
    survey: Survey,
    findings: Vec<Finding>,
    device: usize,
    kernel: cupria::Result<()>,
}

impl Doctor {
    pub fn run(self) -> Result {
        let progress = output::progress("looking for the driver and the libraries", None);
        let survey = Survey::take();
        progress.set_message("running a kernel");
        let findings = diagnosis::diagnose(&survey);
        let report = Report { survey, findings, device: self.device, kernel: run_kernel(self.device) };
        drop(progress);
        if self.json { output::print_json(report.json()) } else { output::print(report.text()) }?;
        report.kernel.map_err(|_| Failure::new(format_args!("no kernel can run on device {}", self.device)))
    }
}

fn run_kernel(ordinal: usize) -> cupria::Result<()> {
    let device = Device::new(ordinal)?;
    device.set_current()?;
    let stream = device.create_stream()?;
    let kernel = Program::new(SOURCE, ProgramOptions::new())?.compile(CodeKind::Cubin)?.kernel("saxpy")?;
    let numbers: Vec<_> = (0..ELEMENTS).map(|number| number as f32).collect();
    let x = stream.upload(&numbers)?;
    let mut y = stream.upload(&vec![1_f32; numbers.len()])?;
    // SAFETY: the kernel stays within the elements of `x` and `y`, and writes only to `y`.
    unsafe { stream.launch(&kernel, LaunchConfig::for_elements(x.len()), (2.0, &x, &mut y, ELEMENTS)) }?;
    match numbers.iter().zip(stream.download(&y)?).find(|&(x, y)| y != 2.0 * x + 1.0) {
        Some((x, y)) => Err(cupria::Error::state(format!("the kernel ran, but gave {y} for 2 * {x} + 1"))),
        None => Ok(()),
    }
}

impl Finding {
    fn severity(&self) -> &'static str {
        if self.is_fatal { "error" } else { "warning" }
    }
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

impl Report {
    fn text(&self) -> String {
        let Survey { driver, libraries, headers } = &self.survey;
        let mut text = format!("cupria {VERSION}\n");
        let mut section = |title: &str, body: String| {
            if !body.is_empty() {
                text += &format!("\n{title}\n{}", indented(&body));
            }
        };
        match driver {
            Err(_) => section("Driver", "none that works".into()),
            Ok(driver) => {
                let name = if driver.is_simulated { "the CPU device's" } else { "NVIDIA" };
                let version =
                    driver.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
                section("Driver", format!("{name}{version}, for CUDA {}", driver.cuda));
                let rows = driver.devices.iter().enumerate().map(|(ordinal, device)| {
                    let capability = format!("compute capability {}", device.capability);
                    [
                        ordinal.to_string(),
                        device.name.into(),
                        capability,
                        HumanBytes(device.memory as u64).to_string(),
                    ]
                });
                section("Devices", output::table(&rows.collect::<Vec<_>>(), &[]));
            }
        }
        let rows = libraries.iter().map(|library| {
            let place =
                library.file.as_ref().map(|file| format!("{} ({})", file.path.display(), file.found_via));
            [library.name.into(), library.version().unwrap_or_default(), place.unwrap_or("not found".into())]
        });
        section("Libraries", output::table(&rows.collect::<Vec<_>>(), &[]));
        let rows = headers.iter().map(|(name, folder)| {
            [
                name.to_string(),
                folder.as_ref().map_or("not found".into(), |folder| folder.display().to_string()),
            ]
        });
        section("Headers", output::table(&rows.collect::<Vec<_>>(), &[]));
        let findings = self.findings.iter().map(|finding| {
            let problem = indented(&finding.problem);
            format!("{}: {}  cure: {}\n", finding.severity(), problem.trim_start(), finding.cure)
        });
        section("Problems", if self.findings.is_empty() { "none".into() } else { findings.collect() });
        section(
            "Kernel",
            match &self.kernel {
                Ok(()) => format!(
                    "compiled and ran on device {}, and all {ELEMENTS} results are right",
                    self.device
                ),
                Err(_) if driver.is_err() => "not run, for want of a driver".into(),
                Err(error) => format!("failed: {error}"),
            },
        );
        text
    }

    fn json(&self) -> Value {
        let Survey { driver, libraries, headers } = &self.survey;
        let driver = driver.as_ref().ok();
        let devices = driver.iter().flat_map(|driver| &driver.devices).enumerate().map(|(ordinal, device)| {
            let capability = device.capability.to_string();
            json!({"ordinal": ordinal, "name": device.name, "compute_capability": capability, "bytes": device.memory})
        });
        let libraries = libraries.iter().map(|library| {
            let (path, via) = library
                .file
                .as_ref()
                .map(|file| (file.path.to_string_lossy(), file.found_via.as_str()))
                .unzip();
            json!({"name": library.name, "version": library.version(), "path": path, "found_via": via})
        });
        let headers = headers
            .iter()
            .map(|(name, folder)| json!({"name": name, "path": folder.as_ref().map(|path| path.to_string_lossy())}));
        let problems = self.findings.iter().map(|finding| {
            json!({"id": finding.id, "severity": finding.severity(), "problem": finding.problem, "cure": finding.cure})
        });
        json!({
            "cupria": VERSION,
            "driver": driver.map(|driver| json!({
                "backend": if driver.is_simulated { "cpu" } else { "gpu" },
                "version": driver.version,
                "cuda": driver.cuda.to_string(),
            })),
            "devices": Value::from_iter(devices),
            "libraries": Value::from_iter(libraries),
            "headers": Value::from_iter(headers),
            "problems": Value::from_iter(problems),
            "kernel": {
                "device": self.device,
                "ok": self.kernel.is_ok(),
                "error": self.kernel.as_ref().err().map(ToString::to_string),
            },
        })
    }
}
