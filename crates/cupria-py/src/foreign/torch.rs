//! PyTorch's tensors, read through its stable C functions. Its exchange API takes three times as long,
//! because it copies the tensor's handle, and each copy and release of that asks for the GIL.

use std::ffi::c_void;
use std::sync::OnceLock;

use cupria::DataType;
use cupria::dlpack::{DeviceId, Tensor};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::cell::cached;
use crate::dlpack::ExchangeApi;

/// Takes the address of a C++ tensor and a place for the answer, and returns 0 if it has one.
type Getter = unsafe extern "C" fn(*const c_void, *mut c_void) -> i32;

const GETTERS: [&str; 7] = ["dtype", "device_type", "device_index", "data_ptr", "dim", "sizes", "strides"];

struct Reader {
    getters: [Getter; GETTERS.len()],
    /// By PyTorch's numbers for a dtype and for the CPU or CUDA: what its exchange API says of those.
    meanings: [[OnceLock<(DataType, DeviceId)>; 2]; 64],
}

/// Since PyTorch 2.10 the C++ tensor, which is one pointer, follows the object's header.
#[inline(always)]
fn handle(tensor: &Bound<'_, PyAny>) -> *const usize {
    tensor.as_ptr().wrapping_add(1).cast()
}

impl Reader {
    /// `None` for a PyTorch that is built otherwise.
    #[cold]
    fn of(example: &Bound<'_, PyAny>) -> Option<Self> {
        let py = example.py();
        // SAFETY: the object keeps its class alive, and is at least as large as that says.
        let held = unsafe {
            let size = (*example.get_type_ptr()).tp_basicsize as usize;
            (size > size_of::<ffi::PyObject>()).then(|| handle(example).read())
        };
        example.getattr("_cdata").ok()?.eq(held?).ok().filter(|&is_there| is_there)?;
        let find = || {
            let ctypes = py.import("ctypes")?;
            let library = ctypes.call_method1("CDLL", (py.import("torch._C")?.getattr("__file__")?,))?;
            let address = |name| {
                let function = library.getattr(format!("aoti_torch_get_{name}"))?;
                ctypes
                    .call_method1("cast", (function, ctypes.getattr("c_void_p")?))?
                    .getattr("value")?
                    .extract()
            };
            GETTERS.iter().map(address).collect::<PyResult<Vec<usize>>>()
        };
        let addresses: [usize; GETTERS.len()] = find().ok()?.try_into().ok()?;
        // SAFETY: each function has that signature, and its library is never unloaded.
        let getters = addresses.map(|address| unsafe { std::mem::transmute::<usize, Getter>(address) });
        Some(Self { getters, meanings: [const { [const { OnceLock::new() }; 2] }; 64] })
    }
}

/// # Safety
/// As for [`describe`].
#[cold]
unsafe fn ask_exchange_api(tensor: &Bound<'_, PyAny>, table: &ExchangeApi) -> Option<(DataType, DeviceId)> {
    // SAFETY: the caller vouches for the table.
    let meaning = unsafe { table.borrow(tensor, |tensor| Ok((tensor.data_type, tensor.device))) }.ok()??;
    // Whether a tensor awaits conjugation, or is pinned, does not follow from its dtype and device.
    Some(meaning).filter(|(data_type, device)| !data_type.is_complex() && *device != DeviceId::PINNED)
}

/// A description that is valid until Python runs again. `None` for a tensor that is out of the ordinary.
///
/// # Safety
/// The object must be a PyTorch tensor, and `table` that of its class.
#[inline(always)]
pub unsafe fn describe(tensor: &Bound<'_, PyAny>, table: &ExchangeApi) -> Option<Tensor> {
    static READER: PyOnceLock<Option<Box<Reader>>> = PyOnceLock::new();
    let reader = cached(tensor.py(), &READER, || Ok(Reader::of(tensor).map(Box::new))).ok()?.as_ref()?;
    let [dtype, device_type, device_index, data, axes, shape, strides] = reader.getters;
    let handle = handle(tensor).cast();
    macro_rules! get {
        ($getter:ident: $answer:ty) => {{
            let mut answer: $answer = 0;
            // SAFETY: the reader has checked where the C++ tensor is, and the function answers in this type.
            (unsafe { $getter(handle, (&raw mut answer).cast()) } == 0).then_some(answer)?
        }};
    }
    let meaning = reader.meanings.get(get!(dtype: i32) as usize)?.get(get!(device_type: i32) as usize)?;
    let &(data_type, device) = match meaning.get() {
        Some(known) => known,
        None => {
            // SAFETY: the caller vouches for both.
            let answer = unsafe { ask_exchange_api(tensor, table) }?;
            meaning.get_or_init(|| answer)
        }
    };
    Some(Tensor {
        data: get!(data: usize) as _,
        device: if device == DeviceId::HOST {
            device
        } else {
            DeviceId { index: get!(device_index: i32), ..device }
        },
        ndim: get!(axes: i64) as i32,
        data_type,
        shape: get!(shape: usize) as _,
        strides: get!(strides: usize) as _,
        byte_offset: 0,
    })
}
