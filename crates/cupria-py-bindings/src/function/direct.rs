//! The short way through a call, for arguments that are all by position and of the exact, usual classes.
//! It gives up at anything else, mistakes included, and leaves that to the frame.

use std::mem::MaybeUninit;
use std::ptr;

use cupria_sys::erased::MOST_PARAMETERS;
use pyo3::prelude::*;

use super::signature::{Parameter, Returns, Role, Signature};
use super::{Function, Returned, tuple};
use crate::handle::{self, exact_value};
use crate::keep_alive::KeepAlive;
use crate::kernel_arguments;
use crate::to_c::{Object, small_int};
use crate::types::{Scalar, Type};

type Words = [MaybeUninit<u64>; MOST_PARAMETERS];

/// `None` if nothing was called.
type Outcome<'py> = Option<PyResult<Object<'py>>>;

pub(super) struct Direct {
    inputs: Vec<Input>,
    /// The position and the type of each result.
    outputs: Vec<(usize, Type)>,
    /// The position of `kernelParams` among the arguments.
    kernel_arguments: Option<usize>,
}

struct Input {
    position: usize,
    /// The integers that are accepted.
    least: i64,
    most: i64,
    /// The address of the class of handle that is accepted too, or 0.
    class: usize,
}

impl Direct {
    /// `None` for a function that always needs the frame.
    pub fn new(py: Python<'_>, signature: &Signature) -> PyResult<Option<Self>> {
        let mut direct = Self { inputs: Vec::new(), outputs: Vec::new(), kernel_arguments: None };
        for (position, &Parameter { role, ty, .. }) in signature.parameters.iter().enumerate() {
            let ((least, most), class) = match (role, ty) {
                (Role::Value, Type::Scalar(Scalar::Bool | Scalar::F32 | Scalar::F64)) => return Ok(None),
                (Role::Value, Type::Scalar(scalar)) => (scalar.range(), 0),
                (Role::Value, Type::Enum(_)) => ((i32::MIN.into(), u32::MAX.into()), 0),
                (Role::Value, Type::Handle(kind)) => {
                    (kind.storage().scalar().range(), handle::class(py, kind)?.as_ptr().addr())
                }
                (Role::Memory { .. }, _) => (Scalar::U64.range(), 0),
                (Role::KernelArguments, _) => {
                    direct.kernel_arguments = Some(direct.inputs.len());
                    (Scalar::U64.range(), 0)
                }
                (
                    Role::Out,
                    Type::Pointer(
                        &target @ (Type::Scalar(_) | Type::Enum(_) | Type::Handle(_) | Type::Pointer(_)),
                    ),
                ) => {
                    direct.outputs.push((position, target));
                    continue;
                }
                _ => return Ok(None),
            };
            direct.inputs.push(Input { position, least, most: most.min(i64::MAX as u64) as i64, class });
        }
        Ok(matches!(signature.returns, Returns::Status).then_some(direct))
    }

    /// # Safety
    /// `function` must be the one that this was made for.
    #[inline(always)]
    pub unsafe fn call<'py>(
        &self,
        py: Python<'py>,
        function: &Function,
        arguments: &[Object<'py>],
    ) -> Outcome<'py> {
        if arguments.len() != self.inputs.len() {
            return None;
        }
        let mut words = [MaybeUninit::uninit(); MOST_PARAMETERS];
        for (index, (input, object)) in self.inputs.iter().zip(arguments).enumerate() {
            let word = if object.get_type_ptr().addr() == input.class {
                // SAFETY: it is of a handle's class.
                unsafe { exact_value(object) }
            } else if let Some(value) = small_int(object) {
                (input.least..=input.most).contains(&value).then_some(value as u64)?
            } else if self.kernel_arguments == Some(index) {
                continue;
            } else {
                return None;
            };
            words[input.position % MOST_PARAMETERS].write(word);
        }
        // SAFETY: the contract gives the function, and the loop wrote each input but the kernel's arguments.
        unsafe {
            match self.kernel_arguments {
                Some(index) => self.launch(function, &mut words, index, &arguments[index]),
                None => self.invoke(py, function, &mut words),
            }
        }
    }

    /// # Safety
    /// As for [`invoke`](Self::invoke), except for the word of the input at `index`.
    #[inline(never)]
    unsafe fn launch<'py>(
        &self,
        function: &Function,
        words: &mut Words,
        index: usize,
        given: &Object<'py>,
    ) -> Outcome<'py> {
        let mut room = [MaybeUninit::uninit(); 64];
        let mut keep_alive = KeepAlive::default();
        words[self.inputs[index].position]
            .write(kernel_arguments::pack_in(&mut room, given, &mut keep_alive).ok()?);
        // SAFETY: the contract gives every word but the one just written.
        unsafe { self.invoke(given.py(), function, words) }
    }

    /// # Safety
    /// `function` must be the one that this was made for, and `words` hold each of its inputs.
    #[inline(always)]
    unsafe fn invoke<'py>(&self, py: Python<'py>, function: &Function, words: &mut Words) -> Outcome<'py> {
        let address = function.known_address()?;
        let mut values: Words = [MaybeUninit::uninit(); MOST_PARAMETERS];
        for &(position, _) in &self.outputs {
            let position = position % MOST_PARAMETERS;
            words[position].write(ptr::from_mut(values[position].write(0)) as u64);
        }
        let mut returned = Returned::default();
        // SAFETY: the contract gives the words of the inputs, and those of the outputs were just written.
        // A raw address from Python is taken on trust, as ctypes does.
        unsafe { function.invoke_at(py, address, words.as_ptr().cast(), &mut returned) };
        // SAFETY: it is asked only for the values that were written above.
        let value = |position: usize| unsafe { values[position % MOST_PARAMETERS].assume_init() };
        // SAFETY: none of the results is a string.
        let result = |position: usize, ty: Type| unsafe { ty.object_of(py, value(position)) };
        // SAFETY: a status starts with a 32-bit integer. Reading just what was written is faster.
        Some(match (&function.success, unsafe { returned.as_ptr().cast::<u32>().read() }) {
            (Some([_, alone]), 0) if self.outputs.is_empty() => Ok(alone.bind(py).clone()),
            (Some([success, _]), 0) => {
                let results = self.outputs.iter().map(|&(position, ty)| result(position, ty));
                tuple(py, Some(success.bind(py).clone()), results)
            }
            _ => function.finish(py, &returned, |position| {
                result(position, function.signature.parameters[position].ty.target())
            }),
        })
    }
}
