//! Entry points that take Python's argument array as it is. PyO3's own build a tuple for `*args` or
//! a constructor and compare keywords as text, which costs as much as all else that the hottest calls do.
//!
//! Write an [`Entry`], and give it to the function here that makes the kind of callable you want. Each of those
//! ties the entry point to objects of its `This`, which is what lets [`Entry::call`] be a safe function.

use std::ffi::{CStr, CString, c_int, c_uint};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use pyo3::impl_::trampoline::{MethodDef, fastcall_cfunction_with_keywords as trampoline};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyModule, PyString, PyTuple, PyType};
use pyo3::{PyClass, PyTypeInfo, ffi};

use crate::cell::cached;

type Raw = *mut ffi::PyObject;

/// The arguments of one call.
pub struct Call<'a, 'py> {
    /// The thread is attached.
    pub py: Python<'py>,
    /// Those that were given by position.
    pub positional: &'a [Bound<'py, PyAny>],
    keyword_values: &'a [Bound<'py, PyAny>],
    keyword_names: &'a [Bound<'py, PyAny>],
}

impl<'a, 'py> Call<'a, 'py> {
    /// Whether any were given by name.
    #[inline(always)]
    pub fn has_keywords(&self) -> bool {
        !self.keyword_names.is_empty()
    }

    /// Each name with its argument.
    #[inline(always)]
    pub fn keywords(
        &self,
    ) -> impl Iterator<Item = (&'a Bound<'py, PyAny>, &'a Bound<'py, PyAny>)> + use<'a, 'py> {
        self.keyword_names.iter().zip(self.keyword_values)
    }
}

/// The body of a callable.
pub trait Entry: 'static {
    /// The class of the object that the callable is bound to.
    type This: PyTypeInfo;

    /// Runs one call.
    fn call<'py>(this: &Bound<'py, Self::This>, call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>>;
}

/// An entry point that is a function or a method.
pub trait Named: Entry {
    /// Its `__name__`.
    const NAME: &CStr;
    /// Its signature and docstring, in the form that builtins have.
    const DOC: &CStr;
}

struct Definition<E>(PhantomData<E>);

impl<E: Entry> MethodDef<trampoline::Func> for Definition<E> {
    const METH: trampoline::Func = run::<E>;
}

impl<E: Named> Definition<E> {
    const METHOD: &ffi::PyMethodDef = &method_def::<E>(E::NAME, E::DOC);

    /// Python only reads through this.
    fn as_ptr() -> *mut ffi::PyMethodDef {
        ptr::from_ref(Self::METHOD).cast_mut()
    }
}

const fn method_def<E: Entry>(name: &'static CStr, doc: &'static CStr) -> ffi::PyMethodDef {
    ffi::PyMethodDef {
        ml_name: name.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: trampoline::<Definition<E>> },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: doc.as_ptr(),
    }
}

/// # Safety
/// The arguments must be those of a fastcall, and `this` an instance of `E::This`.
#[inline(always)]
unsafe fn run<E: Entry>(
    py: Python<'_>,
    this: Raw,
    arguments: *const Raw,
    positional: ffi::Py_ssize_t,
    keyword_names: Raw,
) -> PyResult<Raw> {
    // SAFETY: in a fastcall the keyword names are a tuple or null, and their values follow the positional
    // ones. `Bound` is a transparent wrapper of an object pointer. The contract gives the class of `this`.
    unsafe {
        let names =
            Borrowed::from_ptr_or_opt(py, keyword_names).map(|names| names.cast_unchecked::<PyTuple>());
        let keyword_names = names.as_ref().map_or(&[][..], |names| names.as_slice());
        let all = match positional as usize + keyword_names.len() {
            0 => &[],
            count => std::slice::from_raw_parts(arguments.cast::<Bound<'_, PyAny>>(), count),
        };
        let (positional, keyword_values) = all.split_at(positional as usize);
        let this = Borrowed::from_ptr_or_err(py, this)?.cast_unchecked::<E::This>();
        E::call(&this, Call { py, positional, keyword_values, keyword_names }).map(Bound::into_ptr)
    }
}

/// # Safety
/// Only Python may call this, as the vectorcall of an instance of `E::This`.
unsafe extern "C" fn vectorcall<E: Entry>(this: Raw, arguments: *const Raw, count: usize, names: Raw) -> Raw {
    // SAFETY: without its flag, the count is that of a fastcall.
    unsafe { trampoline::<Definition<E>>(this, arguments, ffi::PyVectorcall_NARGS(count), names) }
}

/// A builtin function that is bound to `this`.
pub fn function<'py, E: Named>(this: &Bound<'py, E::This>) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the definition lives for ever, and Python passes `this` to each call.
    unsafe {
        let function = ffi::PyCFunction_NewEx(Definition::<E>::as_ptr(), this.as_ptr(), ptr::null_mut());
        Bound::from_owned_ptr_or_err(this.py(), function)
    }
}

/// Makes the entry point a method of its class.
pub fn add_method<E: Named>(py: Python<'_>) -> PyResult<()> {
    let class = E::This::type_object(py);
    // SAFETY: the definition lives for ever, and the descriptor checks the class of the object at each call.
    let method = unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyDescr_NewMethod(class.as_type_ptr(), Definition::<E>::as_ptr()),
        )
    };
    class.setattr(E::NAME.to_string_lossy(), method?)
}

/// A class method for `class`.
pub fn class_method<'py, E: Named<This = PyType>>(class: &Bound<'py, PyType>) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the definition lives for ever, and the descriptor checks that it is bound to a class.
    unsafe {
        let method = ffi::PyDescr_NewClassMethod(class.as_type_ptr(), Definition::<E>::as_ptr());
        Bound::from_owned_ptr_or_err(class.py(), method)
    }
}

/// Routes calls of `class` to the entry point. Subclasses do not inherit that, so their own `__new__` and
/// `__init__` still run.
pub fn set_constructor<E: Entry<This = PyType>>(class: &Bound<'_, PyType>) {
    let entry: ffi::vectorcallfunc = vectorcall::<E>;
    // SAFETY: the slot holds one function pointer, and Python passes it the class.
    unsafe { AtomicPtr::from_ptr((&raw mut (*class.as_type_ptr()).tp_vectorcall).cast::<*mut ()>()) }
        .store(entry as *mut (), Ordering::Release);
}

/// A class that can be called without a tuple of arguments.
pub trait FastConstructor: PyTypeInfo + 'static {
    /// Makes an instance of the class itself.
    fn construct<'py>(call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>>;

    /// The class, with its calls routed to `construct`.
    fn fast_type(py: Python<'_>) -> Bound<'_, PyType> {
        struct Constructor<T>(PhantomData<T>);

        impl<T: FastConstructor> Entry for Constructor<T> {
            type This = PyType;

            #[inline(always)]
            fn call<'py>(_: &Bound<'py, PyType>, call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
                T::construct(call)
            }
        }
        let class = Self::type_object(py);
        set_constructor::<Constructor<Self>>(&class);
        class
    }
}

/// The field through which Python calls an instance of `T`.
#[repr(transparent)]
pub struct CallSlot<T>(ffi::vectorcallfunc, PhantomData<fn(T)>);

impl<T: PyClass> CallSlot<T> {
    /// A slot that runs the entry point.
    pub fn new<E: Entry<This = T>>() -> Self {
        Self(vectorcall::<E>, PhantomData)
    }

    /// Has Python call every object of the example's class through this slot.
    ///
    /// # Safety
    /// `self` must be a field of `example` that every `T` has, and no other thread may yet have an instance
    /// unless this was done before.
    pub unsafe fn route_calls(&self, example: &Bound<'_, T>) {
        let offset = ptr::from_ref(self).addr() - example.as_ptr().addr();
        let class = T::type_object_raw(example.py());
        // SAFETY: by the contract each instance has its function at this offset, and nothing reads the two
        // fields while they are first written.
        unsafe {
            if (*class).tp_vectorcall_offset == 0 {
                (*class).tp_vectorcall_offset = offset as ffi::Py_ssize_t;
                *(&raw mut (*class).tp_flags).cast::<std::ffi::c_ulong>() |= ffi::Py_TPFLAGS_HAVE_VECTORCALL;
            }
        }
    }
}

/// The body of builtins that are made at run time, each with data of its own.
pub trait Closure: Sync + 'static {
    /// Runs one call.
    fn call<'py>(&'static self, call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>>;
}

/// Where a closure's `__self__` has its data: after the fields of a module.
#[inline(always)]
fn data_offset() -> usize {
    // SAFETY: the type is Python's own, and its size never changes.
    unsafe { ffi::PyModule_Type.tp_basicsize as usize }
}

/// The class of a closure's `__self__`. Being a module, it makes the builtin print and pickle as a plain function.
fn closure_class(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let make = || {
        let mut slots = [ffi::PyType_Slot { slot: 0, pfunc: ptr::null_mut() }];
        let mut spec = ffi::PyType_Spec {
            name: c"cupria.bindings._Function".as_ptr(),
            basicsize: (data_offset() + size_of::<&()>()) as c_int,
            itemsize: 0,
            flags: ffi::Py_TPFLAGS_DEFAULT as c_uint,
            slots: slots.as_mut_ptr(),
        };
        // SAFETY: the specification is whole, and the class inherits every slot.
        unsafe {
            let class = ffi::PyType_FromSpecWithBases(&mut spec, py.get_type::<PyModule>().as_ptr());
            Bound::from_owned_ptr_or_err(py, class).map(Bound::unbind)
        }
    };
    Ok(cached(py, &CLASS, make)?.bind(py))
}

/// A builtin function of `module` that calls `data`. Its name and docstring are never freed.
pub fn closure<'py, C: Closure>(
    data: &'static C,
    module: &Bound<'py, PyString>,
    name: &str,
    doc: &str,
) -> PyResult<Bound<'py, PyAny>> {
    struct Forward<C>(PhantomData<C>);

    impl<C: Closure> Entry for Forward<C> {
        type This = PyAny;

        #[inline(always)]
        fn call<'py>(this: &Bound<'py, PyAny>, call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
            // SAFETY: this entry point is bound only below, to an object that has a `&'static C` there.
            unsafe { *this.as_ptr().byte_add(data_offset()).cast::<&'static C>() }.call(call)
        }
    }
    let leak = |text: &str| CString::new(text).map(|text| &*Box::leak(text.into_boxed_c_str()));
    let definition = Box::leak(Box::new(method_def::<Forward<C>>(leak(name)?, leak(doc)?)));
    let class = closure_class(module.py())?;
    let this = class.call1((module,))?;
    // SAFETY: the object's class has room for the reference, and the definition lives for ever.
    unsafe {
        this.as_ptr().byte_add(data_offset()).cast::<&'static C>().write(data);
        let function = ffi::PyCFunction_NewEx(definition, this.as_ptr(), module.as_ptr());
        Bound::from_owned_ptr_or_err(module.py(), function)
    }
}
