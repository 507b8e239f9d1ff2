//! `cupria compile`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use cupria::CodeKind;
use cupria::compile::{Jit, Language, OptionValue, Program, ProgramOptions};

use crate::{Failure, Result, output};

const MAX_SOURCE_SIZE: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Compile {
    /// CUDA C++; or PTX if it ends in .ptx; or NVVM IR if it ends in .ll or .bc
    source: PathBuf,
    /// Where to write, or - for stdout [default: the source's stem, in the working directory]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What to make [default: what the output's extension says; or else a bundle for several architectures, and a cubin for one]
    #[arg(long, value_name = "KIND")]
    emit: Option<Target>,
    /// The architecture, such as sm_90 or compute_90. A bundle takes several [default: device 0's]
    #[arg(long, value_delimiter = ',')]
    arch: Vec<String>,
    /// Search this folder for headers
    #[arg(short = 'I', value_name = "FOLDER")]
    include: Vec<PathBuf>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// Undefine a macro
    #[arg(short = 'U', value_name = "NAME")]
    undefine: Vec<String>,
    /// The dialect, such as c++20
    #[arg(long)]
    std: Option<String>,
    /// Add debug information, and do not optimise
    #[arg(short = 'G', long)]
    debug: bool,
    /// Add line numbers, for profilers and the CPU device
    #[arg(long)]
    lineinfo: bool,
    /// Trade floating-point accuracy for speed
    #[arg(long)]
    use_fast_math: bool,
    /// Make code that can be linked with other device code
    #[arg(long)]
    rdc: bool,
    /// Instantiate a template, such as 'fill<float>', and print its symbol on stderr
    #[arg(long, value_name = "NAME")]
    instantiate: Vec<String>,
    /// Set any field of ProgramOptions, as in max_register_count=32 or ptxas_options=-v
    #[arg(long, value_name = "NAME[=VALUE]")]
    option: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    Ptx,
    Cubin,
    Ltoir,
    /// Cubins, PTX and types in one file, which jit loads with no compiler
    #[value(alias = "cupria")]
    Bundle,
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Compile {
    pub fn run(self) -> Result {
        let implied = || Target::from_str(&extension(self.output.as_ref()?), false).ok();
        let usual = if self.arch.len() > 1 { Target::Bundle } else { Target::Cubin };
        let kind = match self.emit.or_else(implied).unwrap_or(usual) {
            Target::Bundle => None,
            _ if self.arch.len() > 1 => {
                return Err(Failure::usage(
                    "only a bundle has several architectures; name the output NAME.cupria",
                ));
            }
            Target::Ptx => Some(CodeKind::Ptx),
            Target::Cubin => Some(CodeKind::Cubin),
            Target::Ltoir => Some(CodeKind::LtoIr),
        };
        let language = match extension(&self.source).as_str() {
            "ptx" => Language::Ptx,
            "ll" | "bc" => Language::Nvvm,
            _ => Language::Cxx,
        };
        let options = self.options().map_err(Failure::usage)?;
        let source = read(&self.source).map_err(Failure::cannot("read", &self.source))?;
        let destination = self.destination(kind.map_or("cupria", CodeKind::as_str))?;
        let write = |bytes: &[u8]| match &destination {
            Some(path) => replace(path, bytes).map_err(Failure::cannot("write", path)),
            None => output::print(bytes),
        };

        let progress = output::progress(format!("compiling {}", self.source.display()), None);
        let architectures = if self.arch.is_empty() { vec![device_arch()?] } else { self.arch.clone() };
        let Some(kind) = kind else {
            let [architectures, names] =
                [&architectures, &self.instantiate].map(|all| Vec::from_iter(all.iter().map(String::as_str)));
            let jit = Jit::new(source, self.source.clone(), None).options(options).without_cache();
            let bundle = jit.to_bundle(&architectures, &names)?;
            drop(progress);
            return write(&bundle);
        };
        let mut program = Program::in_language(language, source, options.arch(architectures.concat()))?;
        let code = program.compile_with_names(kind, &self.instantiate)?;
        drop(progress);

        if !program.log().trim().is_empty() {
            output::remark(program.log());
        }
        for (name, symbol) in code.symbols() {
            output::remark(format_args!("{name} is {symbol}"));
        }
        write(code.bytes()?)
    }

    fn options(&self) -> cupria::Result<ProgramOptions> {
        let mut options = ProgramOptions::new().name(&self.source);
        let texts = |texts: &[String]| texts.iter().cloned().map(OptionValue::Text).collect();
        let mut fields: Vec<(&str, Vec<_>)> = vec![
            ("arch", texts(self.arch.get(..1).unwrap_or_default())),
            ("std", texts(self.std.as_slice())),
            ("include_path", self.include.iter().cloned().map(OptionValue::Path).collect()),
            ("define_macro", texts(&self.define)),
            ("undefine_macro", texts(&self.undefine)),
        ];
        let switches = [
            ("debug", self.debug),
            ("lineinfo", self.lineinfo),
            ("use_fast_math", self.use_fast_math),
            ("relocatable_device_code", self.rdc),
        ];
        fields
            .extend(switches.map(|(name, on)| (name, Vec::from_iter(on.then_some(OptionValue::Bool(true))))));
        for option in &self.option {
            let (name, text) = option.split_once('=').unwrap_or((option, "true"));
            if name == "arch" {
                return Err(cupria::Error::invalid("give the architecture with --arch"));
            }
            let value = typed(name, text)?;
            match fields.iter_mut().find(|(known, _)| *known == name) {
                Some((_, values)) => values.push(value),
                None => fields.push((name, vec![value])),
            }
        }
        for (name, mut values) in fields {
            match values.len() {
                0 => {}
                1 => options.set(name, values.remove(0))?,
                _ => options.set(name, OptionValue::List(values))?,
            }
        }
        Ok(options)
    }

    /// `None` is stdout.
    fn destination(&self, extension: &str) -> Result<Option<PathBuf>> {
        let path = match &self.output {
            Some(path) if path.as_os_str() == "-" => return Ok(None),
            Some(path) => path.clone(),
            None => {
                [self.source.file_stem().unwrap_or_default(), extension.as_ref()].join(OsStr::new(".")).into()
            }
        };
        if fs::canonicalize(&path)
            .is_ok_and(|path| fs::canonicalize(&self.source).is_ok_and(|own| own == path))
        {
            let path = path.display();
            return Err(Failure::usage(format_args!(
                "the output {path} is the source; name another with -o"
            )));
        }
        Ok(Some(path))
    }
}

/// The text as the type that this option takes.
fn typed(name: &str, text: &str) -> cupria::Result<OptionValue> {
    let check = |value: OptionValue| ProgramOptions::new().set(name, value.clone()).map(|()| value);
    let literal = text.parse().map(OptionValue::Integer).or_else(|_| text.parse().map(OptionValue::Bool));
    check(OptionValue::Text(text.to_owned())).or_else(|refusal| literal.map_or(Err(refusal), check))
}

fn device_arch() -> Result<String> {
    ProgramOptions::default_arch().map_err(|error| {
        Failure::new(format_args!(
            "there is no device to compile for: pass --arch, as in --arch sm_90\n{error}"
        ))
    })
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut source = Vec::new();
    if File::open(path)?.take(MAX_SOURCE_SIZE + 1).read_to_end(&mut source)? as u64 > MAX_SOURCE_SIZE {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_SOURCE_SIZE >> 20)));
    }
    Ok(source)
}

/// Whatever happens, the file holds its old contents or all of the new.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    let path = match &existing {
        // A rename would replace a pipe or a device itself.
        Some(facts) if !facts.is_file() => return fs::write(path, bytes),
        Some(_) => fs::canonicalize(path)?,
        None => std::path::absolute(path)?,
    };
    // Made by hand, so that it gets the usual permissions and not those of a temporary file.
    let mut file =
        tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |new| File::create_new(new))?;
    if let Some(facts) = existing {
        file.as_file().set_permissions(facts.permissions())?;
    }
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}
