//! How Python spells the enums of cuFile, cuDLA and NVRTC.

use super::spelling::snake_case;
use crate::api::{Api, Enum};

/// A class, and a prefix after the library's that its members also go without.
const FURTHER_NAMES: &[(&str, &str)] = &[
    ("FenceType", "NVSCISYNC_"),
    ("ModuleLoadFlags", "MODULE_"),
    ("ScratchMemoryConfig", "SCRATCH_MEMORY_"),
    ("SubmissionFlags", "SUBMIT_"),
];

/// Members lose the prefix that they all share.
pub fn cufile(api: &Api) -> Vec<Enum> {
    let spell = |enumeration: &Enum| {
        let shared = enumeration.shared_prefix();
        let members = enumeration.members.iter().map(|(name, value)| (name[shared.len()..].into(), *value));
        Enum {
            name: enumeration.name["CUfile".len()..].trim_end_matches("_t").into(),
            members: members.collect(),
        }
    };
    api.enums.iter().map(spell).collect()
}

/// C has these as constants.
pub fn install_headers_flag(api: &Api) -> Enum {
    let members = api.constants.iter().filter_map(|constant| {
        Some((constant.name.strip_prefix("NVRTC_INSTALL_HEADERS_")?.into(), constant.value))
    });
    Enum { name: "InstallHeadersFlag".into(), members: members.collect() }
}

/// Members lose the library's prefix, and some have a shorter name or one in capitals too, which comes first.
pub fn cudla(api: &Api) -> Vec<Enum> {
    let spell = |enumeration: &Enum| {
        let class = enumeration.name.trim_start_matches("cudla");
        let mut members = Vec::new();
        for (name, value) in &enumeration.members {
            let name = &name["cudla".len()..];
            let name = name.trim_start_matches('_');
            let further = match FURTHER_NAMES.iter().find(|row| row.0 == class) {
                Some((_, prefix)) => name.strip_prefix(prefix).map(String::from),
                None => (class == "Status").then(|| snake_case(name).to_uppercase()),
            };
            let name = if name == "SCRATCH_MEMORY_CONFIG_MAX" { "MAX" } else { name };
            members.extend(further.into_iter().chain([name.into()]).map(|name| (name, *value)));
        }
        Enum { name: class.into(), members }
    };
    api.enums.iter().filter(|item| item.name != "cudlaNvSciSyncAttributes").map(spell).collect()
}
