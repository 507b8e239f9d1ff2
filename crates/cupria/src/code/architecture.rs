//! Which devices run which machine code.

use cupria_ptx::fatbin;

use super::image;
use crate::{Device, Result};

/// Whether a cubin for `sm_{code}` can serve `sm_{target}`: it must have the same major version, and no later minor.
pub(crate) fn is_compatible(code: usize, target: usize) -> bool {
    // CUDA 13 renamed sm_101 to sm_110.
    let renamed = |number| if number == 101 { 110 } else { number };
    (renamed(target) / 10 * 10..=renamed(target)).contains(&renamed(code))
}

fn of_device(device: Device) -> Result<usize> {
    device.compute_capability().map(|capability| (10 * capability.major + capability.minor) as usize)
}

/// The architectures of a cubin, or of the cubins in a fatbin.
pub(super) fn all_of(code: &[u8]) -> Vec<usize> {
    match fatbin::entries(code) {
        Some(entries) => entries.filter_map(fatbin::Entry::machine_architecture).collect(),
        None => Vec::from_iter(image::architecture(code)),
    }
}

/// Whether no device runs this machine code, though one may run its PTX.
///
/// The driver cannot be asked by loading it: that succeeds, and the refusal comes with the first kernel.
pub(super) fn needs_ptx(code: &[u8]) -> Result<bool> {
    if crate::backend::expects_cpu() {
        return Ok(true);
    }
    let Some(code) = image::architecture(code) else { return Ok(false) };
    let devices = Device::all()?.map(of_device).collect::<Result<Vec<_>>>()?;
    Ok(devices.iter().all(|&device| !is_compatible(code, device))
        && devices.iter().any(|&device| device > code))
}

/// Names both sides, if machine code for these `architectures` may be foreign to the current device.
pub(super) fn mismatch(architectures: &[usize]) -> Option<String> {
    let device = Device::current_or_first().and_then(of_device).ok()?;
    if architectures.contains(&device) {
        return None;
    }
    let names: Vec<_> = architectures.iter().map(|number| format!("sm_{number}")).collect();
    Some(format!(
        "the machine code is for {}, and the device is sm_{device}; compile it with arch=\"sm_{device}\"",
        if names.is_empty() { "another architecture".to_owned() } else { names.join(", ") }
    ))
}

#[cfg(test)]
mod tests {
    use super::is_compatible;

    #[test]
    fn a_cubin_serves_later_minor_versions_alone() {
        assert!([(80, 80), (80, 89), (100, 103), (101, 110)].iter().all(|&(a, b)| is_compatible(a, b)));
        assert!(![(86, 80), (89, 90), (90, 100), (101, 103)].iter().any(|&(a, b)| is_compatible(a, b)));
    }
}
