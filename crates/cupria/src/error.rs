//! The crate's one error type.

use std::ffi::{CStr, c_char};
use std::fmt;

use cupria_sys::driver::{self, CUresult};
use cupria_sys::nvjitlink::{self, nvJitLinkResult};
use cupria_sys::nvml::{self, nvmlReturn_t};
use cupria_sys::nvrtc::{self, nvrtcResult};
use cupria_sys::nvvm::{self, nvvmResult};

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for callers that recover from some failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The driver refused a call, or would have.
    Driver(CUresult),
    /// NVRTC refused a program or a call.
    Nvrtc(nvrtcResult),
    /// nvJitLink refused its inputs or a call, or would have.
    NvJitLink(nvJitLinkResult),
    /// NVVM refused a program or a call.
    Nvvm(nvvmResult),
    /// NVML refused a call, or would have.
    Nvml(nvmlReturn_t),
    /// The driver or another of NVIDIA's libraries could not be loaded.
    MissingLibrary,
    /// The installed driver or library is too old for the request.
    Unsupported,
    /// An argument has a value that makes no sense.
    InvalidValue,
    /// An argument is of the wrong kind, such as a float for a kernel's integer parameter.
    WrongType,
    /// A number does not fit its destination.
    OutOfRange,
    /// An object is in no state to do what was asked.
    InvalidState,
}

/// A failure, with a message that names its cause. Boxed, so that a `Result` fits in registers.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of any kind, for implementations of this crate's traits.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into() }))
    }

    /// An error of kind [`ErrorKind::InvalidValue`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidValue, message)
    }

    /// An error of kind [`ErrorKind::WrongType`].
    #[doc(hidden)]
    pub fn wrong_type(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::WrongType, message)
    }

    /// An error of kind [`ErrorKind::InvalidState`].
    pub fn state(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidState, message)
    }

    /// An error of kind [`ErrorKind::Driver`] whose message starts with the status's name.
    pub fn driver(status: CUresult, explanation: impl fmt::Display) -> Self {
        let message = match status.name() {
            Some(name) => format!("{name}: {explanation}"),
            None => format!("CUDA error {}: {explanation}", status.0),
        };
        Self::new(ErrorKind::Driver(status), message)
    }

    /// What the driver would have answered to a bad argument, with the cause that it leaves out.
    pub(crate) fn refused(problem: impl fmt::Display) -> Self {
        Self::driver(CUresult::CUDA_ERROR_INVALID_VALUE, problem)
    }

    /// What nvJitLink would have answered, had it not crashed or let the mistake pass.
    pub(crate) fn linker(status: nvJitLinkResult, explanation: impl fmt::Display) -> Self {
        Self::new(ErrorKind::NvJitLink(status), format!("{status:?}: {explanation}"))
    }

    pub(crate) fn compiler(error: impl Into<Self>, log: String) -> Self {
        let mut error = error.into();
        if !log.is_empty() {
            error.0.message = format!("{}, compilation log:\n\n{log}", error.0.message);
        }
        error
    }

    fn of_library<S: cupria_sys::Status>(error: cupria_sys::Error<S>, refusal: fn(S) -> ErrorKind) -> Self {
        let kind = match error.kind() {
            cupria_sys::ErrorKind::Status(status) => refusal(status),
            cupria_sys::ErrorKind::NoLibrary => ErrorKind::MissingLibrary,
            _ => ErrorKind::Unsupported,
        };
        Self::new(kind, error.to_string())
    }

    /// Adds what the caller knows of the cause.
    pub(crate) fn explained(mut self, explanation: impl fmt::Display) -> Self {
        self.0.message = format!("{}: {explanation}", self.0.message);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The driver's status code, if the error is the driver's.
    pub fn status(&self) -> Option<CUresult> {
        match self.0.kind {
            ErrorKind::Driver(status) => Some(status),
            _ => None,
        }
    }
}

fn description(status: CUresult) -> String {
    let mut text: *const c_char = std::ptr::null();
    // SAFETY: `text` is a valid place for the result.
    if unsafe { driver::cuGetErrorString(status, &mut text) }.is_err() || text.is_null() {
        return "unknown error".to_owned();
    }
    // SAFETY: the driver returned a NUL-terminated string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

impl From<driver::Error> for Error {
    #[cold]
    fn from(error: driver::Error) -> Self {
        match error.kind() {
            driver::ErrorKind::Status(status) => {
                let fault = crate::launch::describe_fault(status).unwrap_or_default();
                Self::driver(status, format_args!("{} (in {}){fault}", description(status), error.function()))
            }
            driver::ErrorKind::NoLibrary => Self::new(ErrorKind::MissingLibrary, error.to_string()),
            driver::ErrorKind::MissingFunction => Self::new(ErrorKind::Unsupported, error.to_string()),
            driver::ErrorKind::Forked => Self::driver(CUresult::CUDA_ERROR_NOT_INITIALIZED, error),
        }
    }
}

impl From<nvrtc::Error> for Error {
    #[cold]
    fn from(error: nvrtc::Error) -> Self {
        Self::of_library(error, ErrorKind::Nvrtc)
    }
}

impl From<nvjitlink::Error> for Error {
    #[cold]
    fn from(error: nvjitlink::Error) -> Self {
        Self::of_library(error, ErrorKind::NvJitLink)
    }
}

impl From<nvvm::Error> for Error {
    #[cold]
    fn from(error: nvvm::Error) -> Self {
        Self::of_library(error, ErrorKind::Nvvm)
    }
}

impl From<nvml::Error> for Error {
    #[cold]
    fn from(error: nvml::Error) -> Self {
        if error.kind() == nvml::ErrorKind::MissingFunction {
            let status = nvmlReturn_t::NVML_ERROR_FUNCTION_NOT_FOUND;
            let message = format!("{status:?} from {}, which needs a newer driver", error.function());
            return Self::new(ErrorKind::Nvml(status), message);
        }
        Self::of_library(error, ErrorKind::Nvml)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

// `main` prints the error it returns through `Debug`, and a compiler's log needs its line breaks.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}

/// Calls a driver function that returns its one result through a pointer.
#[inline(always)]
pub(crate) fn fetch<T: Default>(call: impl FnOnce(*mut T) -> Result<(), driver::Error>) -> Result<T> {
    let mut value = T::default();
    call(&mut value)?;
    Ok(value)
}

/// Turns the status of a query into whether the work has finished.
pub(crate) fn is_ready(outcome: Result<(), driver::Error>) -> Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if error.status() == Some(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
