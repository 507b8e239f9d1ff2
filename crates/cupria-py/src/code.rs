//! `ObjectCode`.

use std::collections::HashSet;
use std::path::PathBuf;

use cupria::{CodeKind, ObjectCodeBuilder};
use cupria_py_bindings::{HandleKind, handle};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple, PyType};

use crate::core_module::record_class;
use crate::device::Device;
use crate::error::{OrRaise, detached, expected, no_constructor};
use crate::host_view::HostView;
use crate::kernel::Kernel;
use crate::memory::Buffer;
use crate::pickling::{Reduced, check_version, reduced};

/// Format 2 is format 1, the kernels' C++ types and a checksum.
const PICKLE_VERSION: u32 = 2;

type Mapping<'a, 'py> = Option<&'a Bound<'py, PyDict>>;

/// Compiled code, from `Program.compile` or one of the `from_` methods. It is loaded on first use.
#[pyclass(frozen, weakref, subclass, module = "cupria.core")]
pub struct ObjectCode {
    pub code: cupria::ObjectCode,
    /// The bytes or the path, as `code` returns them.
    source: PyOnceLock<Py<PyAny>>,
    symbol_mapping: Py<PyDict>,
    /// By the name as it was given, so that asking again costs one lookup.
    kernels: Py<PyDict>,
}

/// A symbol's name, from `str` or `bytes`.
fn symbol_text(name: &Bound<'_, PyAny>, argument: &str) -> PyResult<String> {
    match (name.cast::<PyBytes>(), name.cast::<PyString>()) {
        (Ok(bytes), _) => Ok(String::from_utf8_lossy(bytes.as_bytes()).into()),
        (_, Ok(text)) => Ok(text.to_cow()?.into()),
        _ => Err(expected(&format!("str or bytes as {argument}"), name)),
    }
}

impl ObjectCode {
    /// Wraps what a compiler returned. Its mangled names are bytes, as upstream's are.
    pub fn wrap(py: Python<'_>, code: cupria::ObjectCode) -> PyResult<Bound<'_, PyAny>> {
        Self::wrap_with_bytes_keys(py, code, &HashSet::new())
    }

    /// The same, with these name expressions as bytes too.
    pub fn wrap_with_bytes_keys<'py>(
        py: Python<'py>,
        code: cupria::ObjectCode,
        names: &HashSet<String>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mapping = PyDict::new(py);
        for (name, mangled) in code.symbols() {
            let key =
                if names.contains(name) { name.as_bytes().into_py_any(py) } else { name.into_py_any(py) };
            mapping.set_item(key?, mangled.as_bytes())?;
        }
        Self {
            code,
            source: PyOnceLock::new(),
            symbol_mapping: mapping.unbind(),
            kernels: PyDict::new(py).unbind(),
        }
        .into_bound_py_any(py)
    }

    fn from_source(
        kind: CodeKind,
        module: &Bound<'_, PyAny>,
        name: Option<&str>,
        symbol_mapping: Mapping<'_, '_>,
        (ptx, types): (Option<String>, Option<String>),
    ) -> PyResult<Self> {
        let py = module.py();
        let source = PyOnceLock::new();
        let builder = if HostView::is_offered_by(module) {
            if module.is_exact_instance_of::<PyBytes>() {
                let _ = source.set(py, module.clone().unbind());
            }
            cupria::ObjectCode::builder(kind, HostView::of(module)?.bytes()?.to_vec())
        } else {
            let path: PathBuf =
                module.extract().map_err(|_| expected("bytes, or a path, as the module", module))?;
            let _ = source.set(py, path.as_os_str().into_py_any(py)?);
            cupria::ObjectCode::file_builder(kind, path)
        };
        let symbol_mapping = symbol_mapping.map_or_else(|| Ok(PyDict::new(py)), PyDictMethods::copy)?;
        let text = |name| symbol_text(&name, "each name in symbol_mapping");
        let symbols = symbol_mapping.iter().map(|(name, mangled)| Ok((text(name)?, text(mangled)?)));
        let builder = builder.name(name.unwrap_or("")).symbols(symbols.collect::<PyResult<_>>()?);
        let code = ptx.into_iter().fold(builder, ObjectCodeBuilder::ptx).types(types).build();
        Ok(Self { code, source, symbol_mapping: symbol_mapping.unbind(), kernels: PyDict::new(py).unbind() })
    }
}

#[crate::pymethods]
impl ObjectCode {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("ObjectCode", "Program.compile or ObjectCode.from_cubin")
    }

    /// A cubin, as bytes or a path.
    #[staticmethod]
    #[pyo3(signature = (module, *, name="", symbol_mapping=None))]
    fn from_cubin(module: &Bound<'_, PyAny>, name: Option<&str>, symbol_mapping: Mapping) -> PyResult<Self> {
        Self::from_source(CodeKind::Cubin, module, name, symbol_mapping, (None, None))
    }

    /// PTX, as bytes or a path.
    #[staticmethod]
    #[pyo3(signature = (module, *, name="", symbol_mapping=None))]
    fn from_ptx(module: &Bound<'_, PyAny>, name: Option<&str>, symbol_mapping: Mapping) -> PyResult<Self> {
        Self::from_source(CodeKind::Ptx, module, name, symbol_mapping, (None, None))
    }

    /// LTO-IR, as bytes or a path.
    #[staticmethod]
    #[pyo3(signature = (module, *, name="", symbol_mapping=None))]
    fn from_ltoir(module: &Bound<'_, PyAny>, name: Option<&str>, symbol_mapping: Mapping) -> PyResult<Self> {
        Self::from_source(CodeKind::LtoIr, module, name, symbol_mapping, (None, None))
    }

    /// A fatbin, as bytes or a path.
    #[staticmethod]
    #[pyo3(signature = (module, *, name="", symbol_mapping=None))]
    fn from_fatbin(module: &Bound<'_, PyAny>, name: Option<&str>, symbol_mapping: Mapping) -> PyResult<Self> {
        Self::from_source(CodeKind::Fatbin, module, name, symbol_mapping, (None, None))
    }

    /// A host object file with device code, as bytes or a path.
    #[staticmethod]
    #[pyo3(signature = (module, *, name="", symbol_mapping=None))]
    fn from_object(module: &Bound<'_, PyAny>, name: Option<&str>, symbol_mapping: Mapping) -> PyResult<Self> {
        Self::from_source(CodeKind::Object, module, name, symbol_mapping, (None, None))
    }

    /// An archive of such object files, as bytes or a path.
    #[staticmethod]
    #[pyo3(signature = (module, *, name="", symbol_mapping=None))]
    fn from_library(
        module: &Bound<'_, PyAny>,
        name: Option<&str>,
        symbol_mapping: Mapping,
    ) -> PyResult<Self> {
        Self::from_source(CodeKind::Library, module, name, symbol_mapping, (None, None))
    }

    /// The kernel with this name: one of the name expressions, or a symbol in the code.
    fn get_kernel<'py>(&self, name: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = name.py();
        let is_plain = name.is_exact_instance_of::<PyString>() || name.is_exact_instance_of::<PyBytes>();
        if is_plain && let Some(kernel) = self.kernels.bind(py).get_item(name)? {
            return Ok(kernel);
        }
        let text = symbol_text(name, "the kernel's name")?;
        let kernel = Kernel(detached(py, || self.code.kernel(&text))?).into_bound_py_any(py)?;
        if is_plain {
            self.kernels.bind(py).set_item(name, &kernel)?;
        }
        Ok(kernel)
    }

    /// A `__device__` or `__constant__` variable's memory on `device`, by default the current one.
    ///
    /// The name is a symbol, or one of the name expressions, such as "&ns::table". The buffer keeps the
    /// code loaded.
    #[pyo3(signature = (name, device=None))]
    fn get_variable(&self, name: &Bound<'_, PyAny>, device: Option<&Bound<'_, PyAny>>) -> PyResult<Buffer> {
        let py = name.py();
        let name = symbol_text(name, "the variable's name")?;
        let device = Device::accept_optional(py, device)?;
        Ok(Buffer::assemble(detached(py, || self.code.variable(&name, device))?, None, None))
    }

    /// A named tuple (name, symbol, parameters) for each kernel, sorted by name. This needs no driver.
    fn list_kernels<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let signature = record_class(py, "KernelSignature")?;
        let parameter = record_class(py, "KernelParameter")?;
        let describe = |kernel: cupria::KernelSignature| {
            let parameters =
                kernel.parameters.iter().map(|p| parameter.call1((p.offset, p.size, p.kind.as_str())));
            signature.call1((
                kernel.name,
                kernel.symbol,
                PyTuple::new(py, parameters.collect::<PyResult<Vec<_>>>()?)?,
            ))
        };
        detached(py, || self.code.list_kernels())?.into_iter().map(describe).collect()
    }

    /// The code as a CUmodule of the current context, for driver calls that take no library.
    fn get_module<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        handle(
            py,
            HandleKind::CUmodule,
            detached(py, || self.code.leave_loaded().and_then(|()| self.code.raw_module()))?.0 as u64,
        )
    }

    /// The code as bytes, or the path that it was made from.
    #[getter]
    fn code(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        self.source.get_or_try_init(py, || PyBytes::new(py, self.code.bytes().or_raise()?).into_py_any(py))
    }

    /// The name for messages.
    #[getter]
    fn name(&self) -> &str {
        self.code.name()
    }

    /// The format, such as "cubin".
    #[getter]
    fn code_type(&self) -> &'static str {
        self.code.kind().as_str()
    }

    /// A copy of the mapping from name expressions to mangled names.
    #[getter]
    fn symbol_mapping<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.symbol_mapping.bind(py).copy()
    }

    /// The driver's CUlibrary. Asking for it loads the code, which cupria then never unloads.
    #[getter]
    fn handle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        handle(
            py,
            HandleKind::CUlibrary,
            detached(py, || self.code.leave_loaded().and_then(|()| self.code.raw()))?.0 as u64,
        )
    }

    fn __repr__(&self) -> String {
        let address = self.code.raw_if_loaded().map_or(0, |raw| raw.0.addr());
        format!("<ObjectCode handle={address:#x} code_type='{}'>", self.code.kind())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py> {
        let kind = self.code_type();
        let ptx = self.code.stored_ptx();
        let types = self.code.stored_types();
        let mapping = self.symbol_mapping(py)?;
        let checksum = self.code.checksum();
        let state = (PICKLE_VERSION, kind, self.code(py)?, self.name(), mapping, ptx, types, checksum);
        reduced(py.get_type::<Self>(), state)
    }

    #[classmethod]
    #[pyo3(signature = (version, *state))]
    fn _unpickle(_class: &Bound<'_, PyType>, version: u32, state: &Bound<'_, PyTuple>) -> PyResult<Self> {
        check_version("ObjectCode", version, PICKLE_VERSION)?;
        let restore = || {
            let (kind, module, name, mapping, ptx): (String, Bound<'_, PyAny>, String, Bound<'_, PyDict>, _) =
                state.get_slice(0, 5).extract().ok()?;
            let types = state.get_item(5).map_or(Some(None), |types| types.extract().ok())?;
            let made =
                Self::from_source(kind.parse().ok()?, &module, Some(&name), Some(&mapping), (ptx, types))
                    .ok()?;
            let is_whole = match (version, state.len()) {
                (1, 5) => true,
                (2, 7) => state.get_item(6).ok()?.eq(made.code.checksum()).ok()?,
                _ => false,
            };
            is_whole.then_some(made)
        };
        restore().ok_or_else(|| PyValueError::new_err("this pickled ObjectCode is damaged"))
    }
}
