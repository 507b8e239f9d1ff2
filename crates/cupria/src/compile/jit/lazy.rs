//! A kernel that is compiled when it is first used, for each device and each set of template arguments.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::JitKernel;
use super::source::Source;
use crate::compile::declarations::{ArrayParameter, TemplateParameter};
use crate::compile::{ProgramCache, ProgramOptions};
use crate::track::lock;
use crate::{DataType, Device, Error, ObjectCode, Result};

/// A kernel or a template, from [`Jit::lazy`](super::Jit::lazy). Clones share what has been compiled.
///
/// ```
/// use cupria::compile::Jit;
/// use cupria::{DataType, Device};
///
/// let fill = Jit::source("template <class T> __global__ void fill(T* x) { *x = 1; }").without_cache().lazy(None)?;
/// let for_doubles = fill.compile(Device::new(0)?, |_position| Some(DataType::F64), None)?;
/// assert_eq!(for_doubles.kernel().to_string(), "fill<double>");
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Clone)]
pub struct LazyKernel {
    source: Arc<Source>,
    request: Arc<Request>,
}

/// The name, and the template's first arguments.
pub(super) type RequestKey = (Option<String>, Vec<String>);

/// For each parameter of the template that is not given, the type that the arrays have for it.
type Deduced = SmallVec<[Option<DataType>; 4]>;

pub(super) struct Request {
    /// A list that only grows, so that a call reads it with no lock.
    instances: OnceLock<Instance>,
    /// The parameters of the template after those that are given.
    open: Vec<TemplateParameter>,
    template: Option<String>,
    key: RequestKey,
}

struct Instance {
    device: usize,
    types: Deduced,
    kernel: JitKernel,
    next: Box<OnceLock<Instance>>,
}

impl Request {
    fn new(source: &Source, key: RequestKey) -> Self {
        let (name, given) = &key;
        let is_meant = |own: &str, is_template: bool| match name {
            Some(name) => own == name.trim_start_matches("::"),
            None => is_template || given.is_empty(),
        };
        let mut meant =
            source.declarations().iter().filter(|found| is_meant(&found.name, !found.template.is_empty()));
        // The branches of an `#if` may each declare it.
        let only = meant.next().filter(|first| {
            meant.all(|other| (&other.name, &other.template) == (&first.name, &first.template))
        });
        let (template, open) = match only.filter(|only| !only.template.is_empty()) {
            Some(only) => {
                (Some(only.name.clone()), only.template.get(given.len()..).unwrap_or_default().to_vec())
            }
            None => (name.clone().filter(|_| !given.is_empty()), Vec::new()),
        };
        Self { instances: OnceLock::new(), open, template, key }
    }

    #[inline(always)]
    fn deduce(&self, mut type_of: impl FnMut(usize) -> Option<DataType>) -> Deduced {
        let mut from_array = |array: &ArrayParameter| match type_of(array.position)? {
            pair if array.is_complex && pair.is_complex() => {
                Some(DataType { bits: pair.bits / 2, ..DataType::F32 })
            }
            number => Some(number),
        };
        self.open.iter().map(|parameter| parameter.arrays.iter().find_map(&mut from_array)).collect()
    }

    #[inline(always)]
    fn find(&self, device: usize, types: &[Option<DataType>]) -> Option<&JitKernel> {
        let mut all = std::iter::successors(self.instances.get(), |instance| instance.next.get());
        all.find(|instance| instance.device == device && instance.types[..] == *types)
            .map(|instance| &instance.kernel)
    }

    /// The C++ name to compile. `None` stands for the source's only kernel.
    fn name_with(&self, types: &[Option<DataType>]) -> Result<Option<String>> {
        let (name, given) = &self.key;
        let Some(template) = &self.template else {
            let needs_name =
                || Error::invalid("the source does not have exactly one template, so name the kernel");
            return if given.is_empty() { Ok(name.clone()) } else { Err(needs_name()) };
        };
        let known = types.iter().map_while(|&found| found).map(|number| number.cxx_name().map(str::to_owned));
        let arguments = given.iter().cloned().map(Ok).chain(known).collect::<Result<Vec<_>>>()?;
        // A default must not stand in for a later type that an array has given.
        let left = arguments.len() - given.len();
        let is_missing =
            |(parameter, found): &(&TemplateParameter, &Option<_>)| !parameter.is_optional || found.is_some();
        if self.open.iter().zip(types).skip(left).any(|pair| is_missing(&pair)) {
            let names: Vec<_> = self.open.iter().map(|parameter| parameter.name.as_str()).collect();
            return Err(Error::wrong_type(format!(
                "kernel {template} is a template, and no array of numbers among the arguments tells its parameter {}; \
                 give the template's arguments by subscript, as kernel[{}], or in the name",
                names[left],
                given
                    .iter()
                    .map(String::as_str)
                    .chain(names[..=left].iter().copied())
                    .collect::<Vec<_>>()
                    .join(", ")
            )));
        }
        Ok(Some(format!("{template}<{}>", arguments.join(", "))))
    }
}

impl LazyKernel {
    pub(super) fn new(source: Arc<Source>, key: RequestKey) -> Self {
        let known = lock(&source.requests).get(&key).cloned();
        let request = known.unwrap_or_else(|| {
            let made = Arc::new(Request::new(&source, key.clone()));
            lock(&source.requests).entry(key).or_insert(made).clone()
        });
        Self { source, request }
    }

    /// The same template with its next arguments, as C++ spells them.
    pub fn with_arguments(&self, arguments: impl IntoIterator<Item = String>) -> Self {
        let (name, given) = &self.request.key;
        Self::new(self.source.clone(), (name.clone(), given.iter().cloned().chain(arguments).collect()))
    }

    /// What [`compile`](Self::compile) would give, if that has nothing to do.
    #[inline(always)]
    pub fn compiled(
        &self,
        device: Device,
        type_of: impl FnMut(usize) -> Option<DataType>,
    ) -> Option<&JitKernel> {
        match self.request.open.is_empty() {
            true => self.request.find(device.ordinal(), &[]),
            false => self.request.find(device.ordinal(), &self.request.deduce(type_of)),
        }
    }

    /// The kernel for `device`. A template takes the types that it has not been given from the arrays of a launch:
    /// `type_of` tells what the argument at a position holds. A `cache` replaces the one on disk.
    pub fn compile(
        &self,
        device: Device,
        type_of: impl FnMut(usize) -> Option<DataType>,
        cache: Option<&dyn ProgramCache>,
    ) -> Result<&JitKernel> {
        let types = self.request.deduce(type_of);
        if let Some(kernel) = self.request.find(device.ordinal(), &types) {
            return Ok(kernel);
        }
        let kernel = match self.request.name_with(&types) {
            Ok(name) => self.source.kernel(name.as_deref(), device, cache)?,
            // The source may instantiate its one template itself.
            Err(error) if self.request.key == (None, Vec::new()) && self.source.instantiates_explicitly() => {
                self.source.kernel(None, device, cache).map_err(|_| error)?
            }
            Err(error) => return Err(error),
        };
        let mut link = &self.request.instances;
        loop {
            let make = || Instance {
                device: device.ordinal(),
                types: types.clone(),
                kernel: kernel.clone(),
                next: Box::default(),
            };
            match link.get_or_init(make) {
                instance if instance.device == device.ordinal() && instance.types == types => {
                    return Ok(&instance.kernel);
                }
                instance => link = &instance.next,
            }
        }
    }

    /// The code for `device`, through which the source's variables are found. For a template that lacks arguments,
    /// it may have no instantiation.
    pub fn code(&self, device: Device, cache: Option<&dyn ProgramCache>) -> Result<ObjectCode> {
        let (is_named, types) =
            (self.request.key.0.is_some() || self.request.template.is_some(), self.request.deduce(|_| None));
        match self.request.name_with(&types) {
            Ok(_) if is_named => Ok(self.compile(device, |_| None, cache)?.code().clone()),
            _ => self.source.first_code(device, cache),
        }
    }

    /// The source's text, as it was given or read.
    pub fn text(&self) -> &[u8] {
        &self.source.origin.text
    }

    /// The source's file or, with a line, the file that its text is written in.
    pub fn place(&self) -> (&Path, Option<usize>) {
        (&self.source.origin.file, self.source.origin.line)
    }

    /// The compiler's options.
    pub fn options(&self) -> &ProgramOptions {
        &self.source.origin.options
    }

    /// Whether compiles go through the cache on disk.
    pub fn uses_disk(&self) -> bool {
        self.source.origin.uses_disk
    }

    /// The name that it was asked for by, and the template's arguments so far.
    pub fn name(&self) -> (Option<&str>, &[String]) {
        (self.request.key.0.as_deref(), &self.request.key.1)
    }
}

impl PartialEq for LazyKernel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.request, &other.request)
    }
}

impl Eq for LazyKernel {}

impl std::hash::Hash for LazyKernel {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.request).hash(state);
    }
}

/// The name as C++ spells it, with the names of any parameters that are yet to be given. Nothing is compiled for it.
impl fmt::Display for LazyKernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { template, open, key: (name, given), instances } = &*self.request;
        let arguments: Vec<_> =
            given.iter().chain(open.iter().map(|parameter| &parameter.name)).map(String::as_str).collect();
        match (template, instances.get(), name, self.source.declarations()) {
            (Some(template), ..) => write!(formatter, "{template}<{}>", arguments.join(", ")),
            (_, Some(instance), ..) => instance.kernel.kernel().fmt(formatter),
            (_, _, Some(name), _) => formatter.write_str(&crate::code::plain_name(name)),
            (.., [only]) => formatter.write_str(&only.name),
            _ => write!(formatter, "in {}", self.source.origin.file.display()),
        }
    }
}

impl fmt::Debug for LazyKernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "LazyKernel({self})")
    }
}
