//! What is wrong with a set-up, and its cure. The rules are NVIDIA's: a driver runs the cubins of its own major
//! version and older ones, but only the PTX of its own release and older; and nvJitLink takes the code of its
//! own major version, up to its own release. No cure changes a wheel that another package pins, since pip
//! would then report a conflict.

use cupria::ErrorKind;
use cupria_sys::driver::CUresult;

use super::pins::package;
use super::survey::{Driver, Release, Survey, TOOLKIT};

pub struct Finding {
    pub id: &'static str,
    /// Whether it stops every kernel, and not only some features.
    pub is_fatal: bool,
    pub problem: String,
    pub cure: String,
}

fn error(id: &'static str, problem: String, cure: String) -> Finding {
    Finding { id, is_fatal: true, problem, cure }
}

fn warning(id: &'static str, problem: String, cure: String) -> Finding {
    Finding { is_fatal: false, ..error(id, problem, cure) }
}

fn install_extra(major: u32) -> String {
    format!("run `pip install 'cupria[cu{major}]'`")
}

fn install(libraries: &[&str], Release(major, minor): Release) -> String {
    let packages = libraries.iter().filter_map(|library| package(library, major));
    let packages: Vec<_> = packages.map(|package| format!("'{package}=={major}.{minor}.*'")).collect();
    format!("run `pip install {}`", packages.join(" "))
}

/// Moves every library to one major version.
fn keep_only(survey: &Survey, major: u32) -> String {
    let is_other = |name: &str| survey.release(name).is_some_and(|release| release.0 != major);
    let rest = format!("remove the packages that are not CUDA {major}'s, and {}", install_extra(major));
    match survey.holders(is_other) {
        Some(holders) => format!("first install a build of {holders} for CUDA {major}; then {rest}"),
        None => rest,
    }
}

fn linker_too_old(survey: &Survey) -> Option<Finding> {
    let linker = survey.release("nvJitLink")?;
    let newer_release =
        |name| survey.release(name).filter(|&release| release.0 == linker.0 && release > linker);
    let newer: Vec<_> = ["nvvm", "nvrtc"].into_iter().filter(|&name| newer_release(name).is_some()).collect();
    let (compiler, name) = newer
        .iter()
        .filter_map(|&name| Some((newer_release(name)?, name)))
        .max_by_key(|&(release, _)| release)?;
    let cure =
        match (survey.holders(|name| name == "nvJitLink"), survey.holders(|name| newer.contains(&name))) {
            (None, _) => install(&["nvJitLink"], compiler),
            (Some(holders), None) => {
                format!("{}, since nvJitLink is pinned by {holders}", install(&newer, linker))
            }
            (Some(holders), Some(_)) => format!("install a build of {holders} for CUDA {compiler}"),
        };
    let problem =
        format!("nvJitLink {linker} is older than {name} {compiler}, whose PTX and LTO IR it cannot link");
    Some(warning("nvjitlink-too-old", problem, cure))
}

pub fn diagnose(survey: &Survey) -> Vec<Finding> {
    let mut findings = Vec::new();
    let nvrtc = survey.release("nvrtc");
    match &survey.driver {
        Err(failure) => findings.push(no_driver(failure)),
        Ok(driver) if driver.is_simulated => {}
        Ok(driver) => findings.extend(against_driver(survey, driver)),
    }
    let driver_major = survey.driver.as_ref().map_or(13, |driver| driver.cuda.0.clamp(12, 13));
    let major = nvrtc.map_or(driver_major, |nvrtc| nvrtc.0);

    for library in &survey.libraries {
        let cure = format!("{}, or set CUDA_PATH to a toolkit", install_extra(major));
        match (library.name, &library.release) {
            (name, Some(Err(reason))) => findings.push(Finding {
                is_fatal: name == "nvrtc",
                ..error(
                    "broken-library",
                    format!("{name} does not load: {reason}"),
                    "install it again".into(),
                )
            }),
            ("nvrtc", None) => {
                findings.push(error("no-nvrtc", "NVRTC is missing, so C++ cannot be compiled".into(), cure));
            }
            ("nvJitLink", None) => findings.push(warning(
                "no-nvjitlink",
                "nvJitLink is missing, so the driver links, with no link-time optimisation".into(),
                cure,
            )),
            _ => {}
        }
    }

    let releases: Vec<_> =
        TOOLKIT.into_iter().filter_map(|name| Some((name, survey.release(name)?))).collect();
    if releases.iter().any(|(_, release)| release.0 != releases[0].1.0) {
        // The libraries that are pinned stay, unless the driver is too old for them.
        let pinned = releases.iter().find(|(pinned, _)| survey.holders(|name| name == *pinned).is_some());
        let major = pinned.map_or(major, |(_, release)| release.0).min(driver_major);
        let listing: Vec<_> = releases.iter().map(|(name, release)| format!("{name} {release}")).collect();
        findings.push(warning(
            "mixed-majors",
            format!("the libraries are from different major versions of CUDA: {}", listing.join(", ")),
            keep_only(survey, major),
        ));
    }
    findings.extend(linker_too_old(survey));

    let missing: Vec<_> = survey.headers.iter().filter(|(_, path)| path.is_none()).map(|set| set.0).collect();
    if !missing.is_empty() {
        findings.push(warning(
            "no-headers",
            format!(
                "CUDA {major}'s headers are missing ({}), so kernels cannot include them",
                missing.join(", ")
            ),
            format!("{}, or set CUDA_PATH to a toolkit of CUDA {major}", install_extra(major)),
        ));
    }
    findings
}

fn no_driver(failure: &cupria::Error) -> Finding {
    let (id, cure) = match failure.kind() {
        ErrorKind::Driver(CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH) => {
            ("driver-mismatch", "reboot, since the driver's library and its kernel module differ")
        }
        ErrorKind::Driver(CUresult::CUDA_ERROR_NO_DEVICE) => {
            ("no-device", "check CUDA_VISIBLE_DEVICES, and that a container was given its GPUs")
        }
        _ => ("no-driver", "install NVIDIA's driver, 525 or newer for CUDA 12 and 580 for CUDA 13"),
    };
    error(id, failure.to_string(), format!("{cure}; or set CUPRIA_DEVICE=cpu to run with no GPU"))
}

fn against_driver(survey: &Survey, driver: &Driver) -> Option<Finding> {
    let cuda = driver.cuda;
    if cuda.0 < 12 {
        let problem = format!("the driver is for CUDA {cuda}, and cupria needs 12 or 13");
        return Some(error("driver-too-old", problem, "install driver 525 or newer".into()));
    }
    let nvrtc = survey.release("nvrtc")?;
    let oldest = driver.devices.iter().map(|device| device.capability).min();
    if nvrtc.0 > cuda.0 {
        let problem = format!("the driver is for CUDA {cuda}, and runs no code from NVRTC {nvrtc}");
        Some(error(
            "nvrtc-major-too-new",
            problem,
            format!("update the driver; or {}", install_extra(cuda.0)),
        ))
    } else if let Some(oldest) = oldest.filter(|old| nvrtc.0 >= 13 && (old.major, old.minor) < (7, 5)) {
        let problem = format!("NVRTC {nvrtc} does not compile for a device of compute capability {oldest}");
        // The driver runs CUDA 13, so the search prefers its wheels, and installing the older is not enough.
        Some(warning("device-too-old", problem, keep_only(survey, 12)))
    } else if nvrtc > cuda {
        let older = match survey.holders(|name| name == "nvrtc") {
            Some(_) => String::new(),
            None => format!(", or {}", install(&["nvrtc"], cuda)),
        };
        Some(warning(
            "ptx-too-new",
            format!(
                "NVRTC {nvrtc} is newer than the driver (CUDA {cuda}), which loads its cubins but not its PTX"
            ),
            format!("compile to cubin, or update the driver{older}"),
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use cupria::ComputeCapability;

    use super::super::survey::{Gpu, Library};
    use super::*;

    fn survey(driver: Release, capability: u32, nvrtc: Release, linker: Release) -> Survey {
        let capability = ComputeCapability { major: capability, minor: 0 };
        let devices = vec![Gpu { name: "GPU", capability, memory: 0 }];
        let library =
            |(name, release)| Library { name, file: None, release: Some(Ok(release)), pinned_by: Vec::new() };
        Survey {
            driver: Ok(Driver { is_simulated: false, cuda: driver, version: None, devices }),
            libraries: [("nvrtc", nvrtc), ("nvJitLink", linker)].map(library).into(),
            headers: Vec::new(),
        }
    }

    #[test]
    fn each_mismatch_is_named_with_its_cure() {
        let [v11, v12_4, v12_9, v13_0, v13_5] =
            [(11, 8), (12, 4), (12, 9), (13, 0), (13, 5)].map(|(major, minor)| Release(major, minor));
        for (survey, id, cure) in [
            (survey(v13_0, 9, v13_5, v13_5), "ptx-too-new", "nvidia-cuda-nvrtc==13.0.*"),
            (survey(v12_4, 9, v12_9, v12_9), "ptx-too-new", "nvidia-cuda-nvrtc-cu12==12.4.*"),
            (survey(v12_9, 9, v13_0, v13_0), "nvrtc-major-too-new", "cupria[cu12]"),
            (survey(v13_5, 9, v13_5, v13_0), "nvjitlink-too-old", "nvidia-nvjitlink==13.5.*"),
            (survey(v13_5, 9, v13_5, v12_9), "mixed-majors", "cupria[cu13]"),
            (survey(v13_0, 7, v13_0, v13_0), "device-too-old", "cupria[cu12]"),
            (survey(v11, 8, v12_4, v12_4), "driver-too-old", "525"),
        ] {
            let [finding] = &diagnose(&survey)[..] else { panic!("{id} is not the one finding") };
            assert_eq!(finding.id, id);
            assert!(finding.cure.contains(cure), "{}", finding.cure);
        }
        assert!(diagnose(&survey(v13_5, 9, v13_0, v13_5)).is_empty());
        assert!(diagnose(&survey(v13_0, 7, v12_9, v12_9)).is_empty());
    }

    #[test]
    fn no_cure_changes_a_pinned_wheel() {
        let [v12_4, v12_9, v13_0, v13_5] =
            [(12, 4), (12, 9), (13, 0), (13, 5)].map(|(major, minor)| Release(major, minor));
        let cure = |mut survey: Survey, pinned: &[&str]| {
            for library in survey.libraries.iter_mut().filter(|library| pinned.contains(&library.name)) {
                library.pinned_by = vec!["torch".into()];
            }
            let [finding] = &diagnose(&survey)[..] else { panic!("there is not one finding") };
            finding.cure.clone()
        };
        let both = ["nvrtc", "nvJitLink"];
        let mut with_nvvm = survey(v13_0, 9, v13_0, v13_0);
        let release = Some(Ok(v13_5));
        with_nvvm.libraries.push(Library { name: "nvvm", file: None, release, pinned_by: Vec::new() });
        assert_eq!(
            cure(with_nvvm, &both),
            "run `pip install 'nvidia-nvvm==13.0.*'`, since nvJitLink is pinned by torch"
        );
        assert_eq!(cure(survey(v12_4, 9, v12_9, v12_9), &both), "compile to cubin, or update the driver");
        assert_eq!(cure(survey(v13_5, 9, v13_5, v13_0), &both), "install a build of torch for CUDA 13.5");
        assert!(cure(survey(v13_5, 9, v13_5, v12_9), &["nvJitLink"]).ends_with("'cupria[cu12]'`"));
        assert!(
            cure(survey(v13_0, 7, v13_0, v13_0), &both).starts_with("first install a build of torch for")
        );
        assert!(!cure(survey(v12_9, 9, v13_0, v13_0), &both).contains("remove"));
    }
}
