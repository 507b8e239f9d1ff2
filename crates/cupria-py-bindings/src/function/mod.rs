//! The marshaller: calls any function of the tables.
//!
//! 1. A `Function` is made from its line of a table, which gives each parameter a `Role`. It is never freed.
//! 2. A call tries `direct` first. That gives up at anything unusual, mistakes included.
//! 3. Otherwise a `Frame` turns the arguments into one word for each C parameter, with lengths and keys before what
//!    they describe. It keeps alive what those words point to until the call has returned.
//! 4. The C function runs without the GIL, unless the table calls it quick. It is repeated if it asks for larger
//!    arrays.
//! 5. `finish` returns the status and the results as a tuple or, for the libraries that raise, the results alone.
//!
//! As in C, an address that Python passes as an integer cannot be checked.

mod callback;
mod direct;
mod frame;
mod link;
mod made;
mod object;
mod signature;

use std::ffi::c_void;

use std::ptr::NonNull;
use std::sync::{LazyLock, OnceLock};

use cupria_py_interpreter::vectorcall::Call;
use cupria_sys::erased::MOST_PARAMETERS;
use pyo3::exceptions::{PySystemError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

pub(crate) use self::callback::ENTER_PYTHON;
pub use self::callback::EnterPython;
use self::direct::Direct;
use self::frame::Frame;
use self::signature::{Parameter, Returns, Role, Signature};
use crate::errors;
use crate::keep_alive::KeepAlive;
use crate::tables::Module;
use crate::to_c::{Object, located};
use crate::types::Type;

/// The names, in NVRTC's two modules, of the function whose cubins the CPU device must be told of.
const GET_CUBIN: [&str; 2] = ["nvrtcGetCUBIN", "get_cubin"];

/// Room for the largest struct that a function returns.
type Returned = [u64; 4];

pub(crate) struct Function {
    module: &'static Module,
    signature: Signature,
    /// The position among the C parameters of each of Python's, and of each result.
    inputs: Vec<usize>,
    results: Vec<usize>,
    direct: Option<Direct>,
    /// The status of success, and a tuple of that alone.
    success: Option<[Py<PyAny>; 2]>,
    per_thread_address: Option<OnceLock<usize>>,
}

/// Whether a null stream is the calling thread's own default stream.
fn is_per_thread() -> bool {
    static IS_CHOSEN: LazyLock<bool> =
        LazyLock::new(|| crate::utils::switch("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM") == Some(true));
    *IS_CHOSEN
}

/// A tuple of `length` items, of which those after the `first`, if any, come from `next`.
#[inline(always)]
fn tuple<'py>(
    py: Python<'py>,
    first: Option<Object<'py>>,
    rest: impl ExactSizeIterator<Item = PyResult<Object<'py>>>,
) -> PyResult<Object<'py>> {
    let start = usize::from(first.is_some());
    // SAFETY: the tuple is new, each index is within it, and one with empty slots is safe to drop.
    unsafe {
        let tuple = Bound::from_owned_ptr_or_err(py, ffi::PyTuple_New((start + rest.len()) as _))?;
        if let Some(first) = first {
            ffi::PyTuple_SET_ITEM(tuple.as_ptr(), 0, first.into_ptr());
        }
        for (index, item) in rest.enumerate() {
            ffi::PyTuple_SET_ITEM(tuple.as_ptr(), (start + index) as _, item?.into_ptr());
        }
        Ok(tuple)
    }
}

impl Function {
    pub fn new(
        py: Python<'_>,
        module: &'static Module,
        name: &'static str,
        columns: &'static str,
    ) -> PyResult<&'static Self> {
        let signature = Signature::parse(module, name, columns)
            .ok_or_else(|| PySystemError::new_err(format!("cupria's description of {name} is broken")))?;
        let positions = |is_wanted: fn(Role) -> bool| -> Vec<_> {
            (0..signature.parameters.len())
                .filter(|&index| is_wanted(signature.parameters[index].role))
                .collect()
        };
        let success = match module.status_enum().filter(|_| module.error.is_none()) {
            Some(statuses) => {
                let success = statuses.member(py, 0)?;
                Some([success.clone().unbind(), PyTuple::new(py, [success])?.into_any().unbind()])
            }
            None => None,
        };
        Ok(Box::leak(Box::new(Self {
            module,
            inputs: positions(Role::is_input),
            results: positions(Role::is_result),
            direct: if name == link::DESTROY || GET_CUBIN.contains(&name) {
                None
            } else {
                Direct::new(py, &signature)?
            },
            success,
            per_thread_address: is_per_thread().then(OnceLock::new),
            signature,
        })))
    }

    fn inputs(&self) -> impl Iterator<Item = &Parameter> {
        self.inputs.iter().map(|&index| &self.signature.parameters[index])
    }

    #[cold]
    fn locate(&self, py: Python<'_>, index: usize, mut error: PyErr) -> PyErr {
        // Upstream's compilers take what is no buffer for a wrong value.
        if matches!(self.signature.parameters[index].role, Role::Memory { .. })
            && ["nvfatbin", "nvjitlink", "nvvm"].contains(&self.module.library)
            && error.is_instance_of::<PyTypeError>(py)
        {
            error = PyValueError::new_err(error.value(py).to_string());
        }
        located(
            py,
            format_args!("{}(): {}", self.signature.name, self.signature.parameters[index].name),
            error,
        )
    }

    #[inline(never)]
    fn call_through_frame<'py>(&'static self, call: &Call<'_, 'py>) -> PyResult<Object<'py>> {
        let (py, parameters) = (call.py, &self.signature.parameters[..]);
        let words = [0; MOST_PARAMETERS];
        let values = &Default::default();
        let keep_alive = KeepAlive::default();
        let mut frame = Frame {
            py,
            parameters,
            given: self.bind(call)?,
            words,
            values,
            keep_alive,
            callback: None,
            spans: Vec::new(),
        };
        // Lengths and keys come before what they describe.
        let stage = |role| match role {
            Role::Value | Role::Indirect | Role::InOut { .. } => 0,
            Role::CallbackData
            | Role::AttributeSize(_)
            | Role::OutAttributes { .. }
            | Role::Options { .. } => 2,
            Role::ImplicitParameter(made) => made.stage(),
            _ => 1,
        };
        for now in 0..3 {
            for index in (0..parameters.len()).filter(|&index| stage(parameters[index].role) == now) {
                frame.prepare(index).map_err(|error| self.locate(py, index, error))?;
            }
        }
        let _options = (self.signature.name == link::DESTROY).then(|| link::take(frame.words[0]));
        let returned =
            if frame.has_nothing_to_do() { Returned::default() } else { self.invoke_with_room(&mut frame)? };
        if returned[0] as u32 == 0 {
            std::mem::forget(frame.callback.take());
            let updated =
                |&index: &usize| matches!(parameters[index].role, Role::List { is_written: true, .. });
            (0..parameters.len()).filter(updated).for_each(|index| frame.copy_back(index));
            if let (link::CREATE, &[state]) = (self.signature.name, &self.results[..]) {
                link::keep(frame.values[state].get(), std::mem::take(&mut frame.keep_alive));
            }
            if GET_CUBIN.contains(&self.signature.name) {
                // SAFETY: NVRTC has just accepted this argument as a compiled program.
                unsafe { cupria::remember_cubin(cupria_sys::nvrtc::nvrtcProgram(frame.words[0] as _)) };
            }
        }
        // SAFETY: `finish` asks for results only after a success.
        self.finish(py, &returned, |index| unsafe { frame.result(index) })
    }

    /// Calls again while the library asks for larger arrays, as it may when a list grows between two calls.
    fn invoke_with_room(&self, frame: &mut Frame<'_, '_>) -> PyResult<Returned> {
        const MOST_CALLS: u32 = 8;
        let mut calls = 0;
        loop {
            // SAFETY: there is a word for each parameter, and the frame keeps alive what it made them point to. An
            // address that Python gave as an integer cannot be checked, and must be valid as in C.
            let returned = unsafe { self.invoke(frame.py, frame.words.as_ptr()) }?;
            calls += 1;
            let Some(too_small) = self.signature.too_small else { return Ok(returned) };
            if returned[0] as u32 == too_small && frame.has_found_nothing() {
                return Ok(Returned::default());
            }
            if ![0, too_small].contains(&(returned[0] as u32)) || calls == MOST_CALLS || !frame.grow()? {
                return Ok(returned);
            }
        }
    }

    fn bind<'a, 'py>(&self, call: &Call<'a, 'py>) -> PyResult<[Option<&'a Object<'py>>; MOST_PARAMETERS]> {
        let refuse =
            |problem: String| Err(PyTypeError::new_err(format!("{}() {problem}", self.signature.name)));
        let (parameters, mut given) = (&self.signature.parameters, [None; MOST_PARAMETERS]);
        if call.positional.len() > self.inputs.len() {
            return refuse(format!(
                "takes at most {} arguments, but got {}",
                self.inputs.len(),
                call.positional.len()
            ));
        }
        self.inputs.iter().zip(call.positional).for_each(|(&index, object)| given[index] = Some(object));
        for (keyword, object) in call.keywords() {
            let keyword: &str = keyword.extract()?;
            let Some(&index) = self.inputs.iter().find(|&&index| parameters[index].name == keyword) else {
                return refuse(format!("got an unexpected keyword argument '{keyword}'"));
            };
            if given[index].replace(object).is_some() {
                return refuse(format!("got multiple values for argument '{keyword}'"));
            }
        }
        let is_required = |index: usize| !matches!(parameters[index].role, Role::InOut { has_default: true });
        match self.inputs.iter().find(|&&index| given[index].is_none() && is_required(index)) {
            Some(&index) => refuse(format!("is missing the argument '{}'", parameters[index].name)),
            None => Ok(given),
        }
    }

    #[inline(never)]
    fn per_thread(&self, py: Python<'_>, known: &OnceLock<usize>) -> PyResult<NonNull<c_void>> {
        if let Some(address) = known.get().and_then(|&address| NonNull::new(address as _)) {
            return Ok(address);
        }
        let address =
            self.signature.entry.per_thread_address().map_err(|why| errors::unavailable(py, why))?;
        known.get_or_init(|| address.as_ptr() as usize);
        Ok(address)
    }

    /// # Safety
    /// As for `Erased::call`.
    #[inline(always)]
    unsafe fn invoke(&self, py: Python<'_>, words: *const u64) -> PyResult<Returned> {
        let entry = &self.signature.entry;
        // This also refuses a forked child, so it is asked even when its answer is not used.
        let mut address = entry.address().map_err(|why| errors::unavailable(py, why))?;
        if let Some(known) = &self.per_thread_address {
            address = self.per_thread(py, known)?;
        }
        let mut returned = Returned::default();
        // SAFETY: the address is the entry's, and the contract gives a valid word for each parameter.
        unsafe { self.invoke_at(py, address, words, &mut returned) };
        Ok(returned)
    }

    /// The address that an earlier call found, unless the process has been forked since.
    #[inline(always)]
    fn known_address(&self) -> Option<NonNull<c_void>> {
        let plain = self.signature.entry.known_address()?;
        self.per_thread_address.as_ref().map_or(Some(plain), |known| NonNull::new(*known.get()? as _))
    }

    /// # Safety
    /// As for `Erased::call`.
    #[inline(always)]
    unsafe fn invoke_at(
        &self,
        py: Python<'_>,
        address: NonNull<c_void>,
        words: *const u64,
        returned: &mut Returned,
    ) {
        // The driver may use these from any thread, so they cross as numbers.
        let [address, words, returned] =
            [address.as_ptr().cast_const(), words.cast(), returned.as_mut_ptr().cast_const().cast()]
                .map(<*const c_void>::expose_provenance);
        // SAFETY: the contract is the same, and the address is still not null.
        let call = || unsafe {
            self.signature.entry.call(NonNull::new_unchecked(address as _), words as _, returned as _)
        };
        if self.signature.may_block { py.detach(call) } else { call() }
    }

    /// A tuple that starts with the status or, for the libraries that raise, the results alone.
    #[inline(always)]
    fn finish<'py>(
        &self,
        py: Python<'py>,
        returned: &Returned,
        result: impl Fn(usize) -> PyResult<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let results = self.results.iter().map(|&index| result(index));
        match (self.signature.returns, &self.success, &self.results[..]) {
            (Returns::Status, ..) if returned[0] as u32 != 0 => self.failure(py, returned),
            (Returns::Status, Some([_, alone]), []) => Ok(alone.bind(py).clone()),
            (Returns::Status, Some([success, _]), _) => tuple(py, Some(success.bind(py).clone()), results),
            (Returns::Status, None, []) | (Returns::Value(Type::Void), None, _) => {
                Ok(py.None().into_bound(py))
            }
            (Returns::Status, None, &[index]) => result(index),
            (Returns::Status, None, _) => tuple(py, None, results),
            (Returns::Value(ty), ..) => self.plain_result(py, ty, returned),
        }
    }

    #[inline(never)]
    fn plain_result<'py>(&self, py: Python<'py>, ty: Type, returned: &Returned) -> PyResult<Object<'py>> {
        // SAFETY: the function returned a value of that type.
        let value = unsafe { ty.copy_of(py, returned.as_ptr().cast()) }?;
        match &self.success {
            Some([success, _]) => tuple(py, Some(success.bind(py).clone()), [Ok(value)].into_iter()),
            None => Ok(value),
        }
    }

    #[inline(never)]
    fn failure<'py>(&self, py: Python<'py>, returned: &Returned) -> PyResult<Object<'py>> {
        let status = returned[0] as u32;
        crate::note_status(status);
        match self.module.status_enum().filter(|_| self.success.is_some()) {
            Some(statuses) => tuple(
                py,
                Some(statuses.member(py, status)?),
                self.results.iter().map(|_| Ok(py.None().into_bound(py))),
            ),
            None => Err(errors::of_returned(py, self.module, returned[0])),
        }
    }
}
