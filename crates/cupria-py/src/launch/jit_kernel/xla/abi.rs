//! The part of XLA's foreign function interface that the handler uses. Each structure ends at the last field it needs.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use cupria_sys::driver::CUstream;

/// XLA takes any version from this one to its own.
const VERSION: [c_int; 2] = [0, 1];
const METADATA_EXTENSION: c_int = 1;
const FITS_COMMAND_BUFFERS: u32 = 1;
const FAILED_PRECONDITION: c_int = 9;
const SCALAR_ATTRIBUTE: c_int = 3;
const U64: c_int = 9;

/// Most structures start with their size and a list of extensions.
#[repr(C)]
struct Headed<T> {
    size: usize,
    extensions: *mut Extension,
    fields: T,
}

impl<T> Headed<T> {
    fn new(fields: T) -> Self {
        Self { size: size_of::<Self>(), extensions: null_mut(), fields }
    }
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: c_int,
    next: *mut Extension,
    /// Only in an extension of that kind.
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Headed<[c_int; 2]>,
    traits: u32,
}

#[repr(C)]
struct Api {
    version: Headed<[c_int; 2]>,
    internal: *const c_void,
    create_error: unsafe extern "C" fn(*mut Headed<NewError>) -> *mut c_void,
    get_message: *const c_void,
    destroy_error: *const c_void,
    register_handler: *const c_void,
    get_stream: unsafe extern "C" fn(*mut Headed<StreamRequest>) -> *mut c_void,
}

#[repr(C)]
struct NewError {
    message: *const c_char,
    code: c_int,
}

#[repr(C)]
struct StreamRequest {
    context: *mut c_void,
    stream: *mut c_void,
}

#[repr(C)]
struct Buffer {
    data_type: c_int,
    data: *mut c_void,
    rank: i64,
    extents: *const i64,
}

#[repr(C)]
struct Buffers {
    count: i64,
    kinds: *const c_int,
    buffers: *const *const Headed<Buffer>,
}

#[repr(C)]
struct Scalar {
    data_type: c_int,
    value: *const u64,
}

#[repr(C)]
struct Attributes {
    count: i64,
    kinds: *const c_int,
    names: *const c_void,
    values: *const *const Scalar,
}

/// One call of a handler. Only XLA makes one, and all that it points to is valid during that call.
#[repr(C)]
pub struct CallFrame {
    size: usize,
    extensions: *mut Extension,
    api: *const Headed<Api>,
    context: *mut c_void,
    stage: c_int,
    operands: Headed<Buffers>,
    results: Headed<Buffers>,
    attributes: Headed<Attributes>,
}

/// # Safety
/// Unless `count` is 0, `start` must lead to so many items.
unsafe fn list<'a, T>(start: *const T, count: i64) -> &'a [T] {
    // SAFETY: the contract gives that many items.
    if count > 0 { unsafe { std::slice::from_raw_parts(start, count as usize) } } else { &[] }
}

impl Buffers {
    /// The address and the extents of each.
    fn each(&self) -> impl Iterator<Item = (u64, &[i64])> {
        // SAFETY: these are part of a call's frame, and every operand and result is a buffer.
        unsafe {
            list(self.buffers, self.count).iter().map(|&buffer| {
                let Buffer { data, rank, extents, .. } = (*buffer).fields;
                (data.addr() as u64, list(extents, rank))
            })
        }
    }
}

impl CallFrame {
    /// Describes the handler, if that is what this call is for.
    pub fn answer_question(&self) -> bool {
        // SAFETY: an extension of that kind has metadata, which is for the handler to fill in.
        unsafe {
            let is_question = !self.extensions.is_null() && (*self.extensions).kind == METADATA_EXTENSION;
            if is_question {
                let metadata = (*self.extensions).metadata;
                ((*metadata).version, (*metadata).traits) = (Headed::new(VERSION), FITS_COMMAND_BUFFERS);
            }
            is_question
        }
    }

    pub fn operands(&self) -> impl Iterator<Item = (u64, &[i64])> {
        self.operands.fields.each()
    }

    pub fn results(&self) -> impl Iterator<Item = (u64, &[i64])> {
        self.results.fields.each()
    }

    /// The call's one attribute, if that is an unsigned integer of 64 bits.
    pub fn number(&self) -> Option<u64> {
        let Attributes { count, kinds, values, .. } = self.attributes.fields;
        // SAFETY: there is a kind and a value for each attribute, and each is read only once its type is known.
        unsafe {
            let scalar = (list(kinds, count) == [SCALAR_ATTRIBUTE]).then(|| &**values)?;
            (scalar.data_type == U64).then(|| scalar.value.read_unaligned())
        }
    }

    /// The stream of a call on a GPU, or else XLA's error.
    pub fn stream(&self) -> Result<CUstream, *mut c_void> {
        let mut request = Headed::new(StreamRequest { context: self.context, stream: null_mut() });
        // SAFETY: the table is XLA's, and the request is complete.
        let error = unsafe { ((*self.api).fields.get_stream)(&mut request) };
        if error.is_null() { Ok(CUstream(request.fields.stream)) } else { Err(error) }
    }

    /// An error for the handler to return.
    pub fn error(&self, message: &str) -> *mut c_void {
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        let mut request = Headed::new(NewError { message: message.as_ptr(), code: FAILED_PRECONDITION });
        // SAFETY: the table is XLA's, which copies the message.
        unsafe { ((*self.api).fields.create_error)(&mut request) }
    }
}
