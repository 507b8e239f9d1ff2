//! Lists the symbols that the CPU device's `libcuda` and `libcudart` export, as input for `forward.c`.

use std::path::Path;

use anyhow::{Context, Result};
use object::Object;

use super::{File, NOTICE};
use crate::api::Api;

/// One symbol, and the name and version by which the device is asked for it.
struct Export {
    symbol: String,
    name: String,
    version: u32,
    is_per_thread: bool,
}

fn file(library: &str, mut exports: Vec<Export>) -> File {
    exports.sort_by(|left, right| left.symbol.cmp(&right.symbol));
    let line = |Export { symbol, name, version, is_per_thread }: &Export| {
        format!("EXPORT({symbol}, {name}, {version}, {})\n", u8::from(*is_per_thread))
    };
    File {
        path: format!("crates/cupria-py/libraries/generated/{library}.h"),
        text: format!("// {NOTICE}\n\n{}", exports.iter().map(line).collect::<String>()),
    }
}

/// Each revision of a function has its own symbol, and many have a second for the per-thread default stream.
pub fn driver(api: &Api) -> File {
    let mut exports = Vec::new();
    for function in &api.functions {
        let revision =
            if function.revision == 1 { String::new() } else { format!("_v{}", function.revision) };
        let per_thread = api.per_thread_suffixes.get(&function.symbol).map(String::as_str);
        exports.extend([""].into_iter().chain(per_thread).map(|suffix| Export {
            symbol: format!("{}{revision}{suffix}", function.symbol),
            name: function.symbol.clone(),
            version: function.version,
            is_per_thread: !suffix.is_empty(),
        }));
    }
    file("libcuda.so.1", exports)
}

/// The names are those of NVIDIA's `library`, since no one header declares all that nvcc's output calls.
pub fn runtime(library: &Path, version: i64) -> Result<File> {
    let bytes = std::fs::read(library).with_context(|| format!("cannot read {}", library.display()))?;
    let symbols = object::File::parse(&*bytes)?.exports()?;
    let symbols = symbols.iter().map(|export| String::from_utf8_lossy(export.name()).into_owned());
    let export = |symbol: String| {
        let plain = symbol.strip_suffix("_ptsz").or_else(|| symbol.strip_suffix("_ptds"));
        let name = plain.unwrap_or(&symbol).to_owned();
        Export { is_per_thread: name != symbol, symbol, name, version: version as u32 }
    };
    let exports = symbols.filter(|symbol| symbol.trim_start_matches('_').starts_with("cuda")).map(export);
    Ok(file(&format!("libcudart.so.{}", version / 1000), exports.collect()))
}
