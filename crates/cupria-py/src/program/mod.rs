//! `Program` and `ProgramOptions`.

pub mod options;
pub mod values;

use std::collections::HashSet;

use cupria::compile::{self, Language, LinkerHandle, PchStatus, ProgramHandle, ProgramOptions};
use cupria::{CodeKind, Error};
use cupria_py_bindings::HandleKind;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyUserWarning, PyValueError};
use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};

use crate::code::ObjectCode;
use crate::error::{detached, type_name};
use crate::host_view::HostView;
use crate::options::typing_member;
use crate::program_cache::{bytes_of, with_cache};
pub use options::{PROGRAM_OPTIONS, convert as convert_options};

/// Source code with its options, which compiles to an `ObjectCode`.
///
/// `code_type` is "c++", "nvvm" or "ptx". The last two may also be bytes. CUDA's own
/// headers are found without being asked for.
#[pyclass(frozen, subclass, weakref, module = "cupria.core")]
#[derive(Default)]
pub struct Program {
    /// Held throughout a compile, so only ever locked while detached.
    state: Mutex<State>,
    /// The caller's `ProgramOptions`: an assignment to it holds for the next compile.
    options: Mutex<Option<Py<PyAny>>>,
}

#[derive(Default)]
struct State {
    /// `None` once closed.
    program: Option<compile::Program>,
    /// Once closed, what `handle` and `backend` go by: a null handle of the same kind.
    null_handle: Option<ProgramHandle>,
    pch_status: Option<PchStatus>,
}

impl State {
    fn open(&mut self) -> cupria::Result<&mut compile::Program> {
        self.program.as_mut().ok_or_else(|| Error::state("Program has been closed"))
    }
}

impl Program {
    /// Starts afresh if the options have changed.
    fn adopt(&self, options: ProgramOptions) -> cupria::Result<()> {
        let (language, source) = match &self.state.lock().program {
            Some(program) if *program.options() != options => (program.language(), program.source().to_vec()),
            _ => return Ok(()),
        };
        let mut fresh = compile::Program::in_language(language, source, options)?;
        if let Some(program) = &mut self.state.lock().program {
            std::mem::swap(program, &mut fresh);
        }
        Ok(())
    }

    fn raw(&self, py: Python<'_>) -> ProgramHandle {
        py.detach(|| {
            let state = self.state.lock();
            let handle = state.program.as_ref().map(compile::Program::handle).or(state.null_handle);
            handle.unwrap_or(ProgramHandle::Nvrtc(Default::default()))
        })
    }

    fn backend_name(&self, py: Python<'_>) -> &'static str {
        match self.raw(py) {
            ProgramHandle::Nvvm(_) => "NVVM",
            ProgramHandle::Linker(LinkerHandle::NvJitLink(_)) => "nvJitLink",
            ProgramHandle::Linker(LinkerHandle::Driver(_)) => "driver",
            _ => "NVRTC",
        }
    }
}

#[crate::pymethods]
impl Program {
    /// Takes any arguments, so that a subclass may have its own.
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(code, code_type, options=None)")]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    #[pyo3(signature = (code, code_type, options = None))]
    fn __init__(
        &self,
        code: &Bound<'_, PyAny>,
        code_type: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let language = language(code_type)?;
        let source = source_bytes(code, language)?;
        let options = options.map(|options| PROGRAM_OPTIONS.coerce(options)).transpose()?;
        let converted =
            options.as_ref().map_or_else(|| Ok(ProgramOptions::new()), options::convert_for_new_program)?;
        if let Some(options) = &options
            && language == Language::Ptx
            && options.flag("numba_debug")?
        {
            let message = c"the option numba_debug is ignored for PTX, since no linker takes it";
            PyErr::warn(code.py(), &code.py().get_type::<PyUserWarning>(), message, 1)?;
        }
        detached(code.py(), || {
            let program = Some(compile::Program::in_language(language, source, converted)?);
            let _old = std::mem::replace(
                &mut *self.state.lock(),
                State { program, null_handle: None, pch_status: None },
            );
            Ok(())
        })?;
        let kept = options.map(|options| options.into_object().unbind());
        let _old = std::mem::replace(&mut *self.options.lock(), kept);
        Ok(())
    }

    /// Compiles to "cubin", "ptx" or "ltoir".
    ///
    /// Each of `name_expressions`, such as "fill<float>", is instantiated, and names that kernel in the
    /// result. The compiler's warnings go to `logs.write`. With a `cache`, an earlier result is reused.
    #[pyo3(
        signature = (target_type, name_expressions = None, logs = None, *, cache = None),
        text_signature = "($self, target_type, name_expressions=(), logs=None, *, cache=None)"
    )]
    fn compile<'py>(
        &self,
        py: Python<'py>,
        target_type: &Bound<'py, PyAny>,
        name_expressions: Option<&Bound<'py, PyAny>>,
        logs: Option<&Bound<'py, PyAny>>,
        cache: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let target = target(target_type)?;
        let Expressions { names, given_as_bytes } = Expressions::of(name_expressions)?;
        let write = logs.map_or(Ok(None), log_writer)?;
        let options = self.options.lock().as_ref().map(|options| options.bind(py).clone());
        let options = options.as_ref().map(options::convert).transpose()?;
        let mut log = String::new();
        let mut compile = |recipe: Option<&compile::Recipe>| {
            let state = &mut *self.state.lock();
            let program = state.open()?;
            // The result would be stored under the key of other options.
            if !recipe.map_or(Ok(true), |recipe| recipe.describes(program))? {
                return Err(Error::state("the Program or its options were changed during a cached compile"));
            }
            let code = program.compile_with_names(target, &names);
            (log, state.pch_status) = (program.log().to_owned(), program.pch_status());
            code
        };
        let adopt = || options.map_or(Ok(()), |options| self.adopt(options));
        let code = match cache {
            None => detached(py, || adopt().and_then(|()| compile(None))),
            Some(cache) => with_cache(cache, target, |cache| {
                adopt()?;
                // The cache may be written in Python, so the lock is not held around it.
                let recipe = {
                    let state = &mut *self.state.lock();
                    state.pch_status = None;
                    state.open()?.recipe(target, &names)?
                };
                recipe.get_or_compile(cache, || compile(Some(&recipe)))
            }),
        }?;
        if let Some(write) = write.filter(|_| !log.is_empty()) {
            write.call1((log,))?;
        }
        ObjectCode::wrap_with_bytes_keys(py, code, &given_as_bytes)
    }

    /// Frees the compiler's state. Object code that was compiled stays valid.
    fn close(&self, py: Python<'_>) {
        py.detach(|| {
            let mut state = self.state.lock();
            let Some(program) = state.program.take() else { return };
            state.null_handle = Some(match program.handle() {
                ProgramHandle::Nvvm(_) => ProgramHandle::Nvvm(Default::default()),
                ProgramHandle::Linker(LinkerHandle::NvJitLink(_)) => {
                    ProgramHandle::Linker(LinkerHandle::NvJitLink(Default::default()))
                }
                ProgramHandle::Linker(LinkerHandle::Driver(_)) => {
                    ProgramHandle::Linker(LinkerHandle::Driver(Default::default()))
                }
                _ => ProgramHandle::Nvrtc(Default::default()),
            });
            // The program's destructor may warn, so the lock goes first.
            drop(state);
        });
    }

    /// Whether `close` was called.
    #[getter]
    fn is_closed(&self, py: Python<'_>) -> bool {
        py.detach(|| self.state.lock().program.is_none())
    }

    /// What became of the precompiled header that the latest compile was asked to create, if any.
    #[getter]
    fn pch_status<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let member = py.detach(|| self.state.lock().pch_status).map(|status| match status {
            PchStatus::Created => "created",
            PchStatus::NotAttempted => "not_attempted",
            PchStatus::Failed => "failed",
        });
        member.map(|member| typing_member(py, "PCHStatusType", member)).transpose()
    }

    /// The compiler that this program uses.
    #[getter]
    fn backend<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        typing_member(py, "CompilerBackendType", self.backend_name(py))
    }

    /// The compiler's handle, which a compile may replace. It is null once the program is closed.
    #[getter]
    fn handle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.raw(py) {
            ProgramHandle::Nvrtc(raw) => {
                cupria_py_bindings::handle(py, HandleKind::nvrtcProgram, raw.0 as u64)
            }
            ProgramHandle::Nvvm(raw) => raw.0.addr().into_bound_py_any(py),
            ProgramHandle::Linker(raw) => crate::linker::handle_object(py, raw),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.options.try_lock().map_or(Ok(()), |options| visit.call(&*options))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("<Program backend='{}'>", self.backend_name(py))
    }
}

/// The key under which `Program.compile` caches this compile. It covers the contents of the headers.
///
/// `extra_digest` stands for anything else that the result depends on.
#[crate::pyfunction]
#[pyo3(
    signature = (*, code, code_type, options, target_type, name_expressions = None, extra_digest = None),
    text_signature = "(*, code, code_type, options, target_type, name_expressions=(), extra_digest=None)"
)]
pub fn make_program_cache_key(
    code: &Bound<'_, PyAny>,
    code_type: &Bound<'_, PyAny>,
    options: &Bound<'_, PyAny>,
    target_type: &Bound<'_, PyAny>,
    name_expressions: Option<&Bound<'_, PyAny>>,
    extra_digest: Option<&Bound<'_, PyAny>>,
) -> PyResult<[u8; 32]> {
    let py = code.py();
    let language = language(code_type).map_err(|error| PyValueError::new_err(error.value(py).to_string()))?;
    let source = source_bytes(code, language)?;
    let options = options::convert(options)?;
    let target = target(target_type)?;
    let names = Expressions::of(name_expressions.filter(|_| language == Language::Cxx))?.names;
    let extra_digest =
        extra_digest.map(|digest| bytes_of(digest, "bytes as the extra_digest")).transpose()?;
    detached(py, || {
        compile::Recipe::new(language, &source, &options, target, &names)?.key(extra_digest.as_deref())
    })
}

/// A word that is given as a string, or as a member of a string enum. Any other object matches no word.
fn lower_case(word: &Bound<'_, PyAny>) -> PyResult<String> {
    let text = word.cast::<PyString>().cloned().or_else(|_| word.repr())?;
    Ok(text.to_string_lossy().to_ascii_lowercase())
}

fn language(code_type: &Bound<'_, PyAny>) -> PyResult<Language> {
    match lower_case(code_type)?.as_str() {
        "c++" => Ok(Language::Cxx),
        "nvvm" => Ok(Language::Nvvm),
        "ptx" => Ok(Language::Ptx),
        _ => Err(PyRuntimeError::new_err(format!(
            "Unsupported code_type='{code_type}': use 'c++', 'ptx' or 'nvvm'"
        ))),
    }
}

fn source_bytes(code: &Bound<'_, PyAny>, language: Language) -> PyResult<Vec<u8>> {
    if let Ok(text) = code.cast::<PyString>() {
        return Ok(text.to_cow()?.into_owned().into_bytes());
    }
    let rule = match language {
        Language::Cxx => "C++ code must be a str",
        _ if HostView::is_offered_by(code) => return Ok(HostView::of(code)?.bytes()?.to_vec()),
        _ => "code must be a str, bytes or a bytearray",
    };
    Err(PyTypeError::new_err(format!("{rule}, not {}", type_name(code))))
}

fn target(target_type: &Bound<'_, PyAny>) -> PyResult<CodeKind> {
    match lower_case(target_type)?.as_str() {
        "cubin" => Ok(CodeKind::Cubin),
        "ptx" => Ok(CodeKind::Ptx),
        "ltoir" => Ok(CodeKind::LtoIr),
        _ => Err(PyValueError::new_err(format!(
            "Unsupported target_type=\"{target_type}\": use \"ptx\", \"cubin\" or \"ltoir\""
        ))),
    }
}

#[derive(Default)]
struct Expressions {
    names: Vec<String>,
    given_as_bytes: HashSet<String>,
}

impl Expressions {
    /// From any number of names, or a lone string.
    fn of(given: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let refusal =
            || PyTypeError::new_err("name_expressions must be a list of strings, such as [\"fill<float>\"]");
        let mut all = Self::default();
        let Some(given) = given.filter(|given| !matches!(given.is_truthy(), Ok(false))) else {
            return Ok(all);
        };
        let names = match given.is_instance_of::<PyString>() {
            true => vec![given.clone()],
            false => crate::argument::items("name_expressions", given)?,
        };
        for name in names {
            let text = match name.cast::<PyBytes>() {
                Ok(bytes) => String::from_utf8(bytes.as_bytes().to_vec()).map_err(|_| refusal())?,
                Err(_) => name.extract().map_err(|_| refusal())?,
            };
            if name.is_instance_of::<PyBytes>() {
                all.given_as_bytes.insert(text.clone());
            }
            all.names.push(text);
        }
        Ok(all)
    }
}

/// `None` for a value such as `False`, which asks for no log.
fn log_writer<'py>(logs: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    match logs.getattr_opt("write")? {
        None if logs.is_truthy()? => Err(PyTypeError::new_err("logs must have a write method")),
        write => Ok(write),
    }
}
