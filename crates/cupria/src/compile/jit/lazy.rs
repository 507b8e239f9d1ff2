//! A kernel that is compiled when it is first used, for each device and each set of template arguments.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::JitKernel;
use super::source::Source;
use crate::compile::declarations::{Declaration, TemplateParameter};
use crate::compile::{ProgramCache, ProgramOptions};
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
    /// The parameters of the template that are not given.
    open: Vec<TemplateParameter>,
    /// All its arguments, with `None` for each of those.
    arguments: Vec<Option<String>>,
    template: Option<String>,
    key: RequestKey,
}

struct Instance {
    device: usize,
    types: Deduced,
    kernel: JitKernel,
    next: Box<OnceLock<Instance>>,
}

/// Whether a template's argument is a value, and so not for a parameter that is a type.
fn is_value(argument: &str) -> bool {
    argument.starts_with(|first: char| first.is_ascii_digit() || first == '-')
        || ["true", "false"].contains(&argument)
}

impl Request {
    fn new(source: &Source, key: RequestKey) -> Self {
        let (name, given) = &key;
        let declared = source.declarations(name.as_deref());
        let mut meant = declared.iter().filter(|found| !found.template.is_empty() || given.is_empty());
        // The branches of an `#if` may each declare it.
        let is_alike =
            |a: &Declaration, b: &Declaration| a.name == b.name && a.template.len() == b.template.len();
        let only = meant
            .next()
            .filter(|first| !first.template.is_empty() && meant.clone().all(|other| is_alike(first, other)));
        let mut open = Vec::new();
        let mut arguments = Vec::new();
        let mut rest = given.iter().cloned().peekable();
        for (index, parameter) in only.iter().flat_map(|only| &only.template).enumerate() {
            let argument = rest.next_if(|next| parameter.arrays.is_empty() || !is_value(next));
            if argument.is_none() {
                let mut parameter = parameter.clone();
                for other in meant.clone().map(|other| &other.template[index]) {
                    parameter.arrays.retain(|array| other.arrays.contains(array));
                }
                open.push(parameter);
            }
            arguments.push(argument);
        }
        arguments.extend(rest.map(Some));
        let template =
            only.map(|only| only.name.clone()).or_else(|| name.clone().filter(|_| !given.is_empty()));
        Self { instances: OnceLock::new(), open, arguments, template, key }
    }

    /// An error is the position of an array that disagrees with an earlier one. The launch would find any other.
    #[inline(always)]
    fn deduce(&self, mut type_of: impl FnMut(usize) -> Option<DataType>) -> Result<Deduced, usize> {
        let mut deduced = Deduced::new();
        for parameter in &self.open {
            let mut typed = parameter.arrays.iter().filter_map(|array| match type_of(array.position)? {
                pair if array.is_complex && pair.is_complex() => {
                    Some((array, DataType { bits: pair.bits / 2, ..DataType::F32 }))
                }
                number => Some((array, number)),
            });
            let first = typed.next().map(|(_, number)| number);
            // A pointer takes integers of either sign, but nobody has chosen this one's.
            if let Some(first) = first.filter(|first| first.is_integer())
                && let Some((other, _)) = typed.find(|(array, number)| {
                    array.is_sure && number.is_integer() && number.bits == first.bits && *number != first
                })
            {
                return Err(other.position);
            }
            deduced.push(first);
        }
        Ok(deduced)
    }

    /// The template's arguments, with the names of the parameters that are open.
    fn shown_arguments(&self) -> String {
        let mut names = self.open.iter().map(|parameter| parameter.name.as_str());
        Vec::from_iter(self.arguments.iter().filter_map(|given| given.as_deref().or_else(|| names.next())))
            .join(", ")
    }

    #[inline(always)]
    fn each_instance(&self) -> impl Iterator<Item = &Instance> {
        std::iter::successors(self.instances.get(), |instance| instance.next.get())
    }

    #[inline(always)]
    fn find(&self, device: usize, types: &[Option<DataType>]) -> Option<&JitKernel> {
        self.each_instance()
            .find(|instance| instance.device == device && instance.types[..] == *types)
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
        let mut open = self.open.iter().zip(types);
        let mut arguments = Vec::new();
        for (index, given) in self.arguments.iter().enumerate() {
            match given.clone().ok_or_else(|| open.next()) {
                Ok(given) => arguments.push(given),
                Err(Some((_, Some(number)))) => arguments.push(number.cxx_name()?.to_owned()),
                Err(Some((parameter, None))) => {
                    // A default cannot stand before an argument that is known.
                    let is_last = self.arguments[index..].iter().all(Option::is_none)
                        && open.all(|(_, found)| found.is_none());
                    if parameter.is_optional && is_last {
                        break;
                    }
                    return Err(Error::wrong_type(format!(
                        "kernel {template} is a template, and no array of numbers among the arguments tells its parameter {}; \
                         give its arguments by subscript, as kernel[{}]",
                        parameter.name,
                        self.shown_arguments()
                    )));
                }
                Err(None) => break,
            }
        }
        Ok(Some(format!("{template}<{}>", arguments.join(", "))))
    }
}

impl LazyKernel {
    pub(super) fn new(source: Arc<Source>, key: RequestKey) -> Self {
        let known = source.requests.lock().get(&key).cloned();
        let request = known.unwrap_or_else(|| {
            let made = Arc::new(Request::new(&source, key.clone()));
            source.requests.lock().entry(key).or_insert(made).clone()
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
            false => self.request.find(device.ordinal(), &self.request.deduce(type_of).ok()?),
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
        let types = self.request.deduce(type_of).map_err(|position| {
            Error::wrong_type(format!(
                "argument {} of kernel {self}: its integers differ in sign from those of an earlier array of the same type; \
                 convert it, or give the type by subscript",
                position + 1
            ))
        })?;
        if let Some(kernel) = self.request.find(device.ordinal(), &types) {
            return Ok(kernel);
        }
        let kernel = match self.request.name_with(&types) {
            Ok(None) if self.source.declarations(None).iter().any(|found| !found.template.is_empty()) => {
                let names =
                    Vec::from_iter(self.source.declarations(None).into_iter().map(Declaration::to_string));
                return Err(Error::invalid(format!(
                    "the source has {} kernels, so name one: {}",
                    names.len(),
                    names.join(", ")
                )));
            }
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
        let is_named = self.request.key.0.is_some() || self.request.template.is_some();
        let types = vec![None; self.request.open.len()];
        match self.request.name_with(&types) {
            Ok(_) if is_named => Ok(self.compile(device, |_| None, cache)?.code().clone()),
            _ => self.source.first_code(device, cache),
        }
    }

    /// What has been compiled so far, each with its device's ordinal.
    pub fn instances(&self) -> impl Iterator<Item = (usize, &JitKernel)> {
        self.request.each_instance().map(|instance| (instance.device, &instance.kernel))
    }

    /// Names what one of those may do besides write to its arguments, as far as its PTX shows: call `printf`, or use a
    /// `__device__` variable.
    pub fn hidden_effect(&self, kernel: &JitKernel) -> Result<Option<String>> {
        self.source.hidden_effect(kernel)
    }

    /// The C++ names of the kernel templates that the source seems to define. Nothing is compiled for it.
    pub fn templates_in_source(&self) -> BTreeSet<&str> {
        self.source
            .declarations(None)
            .into_iter()
            .filter(|found| !found.template.is_empty())
            .map(|found| found.name.as_str())
            .collect()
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
        let Request { template, key: (name, _), instances, .. } = &*self.request;
        match (template, instances.get(), name, &self.source.declarations(None)[..]) {
            (Some(template), ..) => write!(formatter, "{template}<{}>", self.request.shown_arguments()),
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
