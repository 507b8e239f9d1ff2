//! Has NVRTC tell the C++ types of kernels' parameters, which PTX leaves out.
//!
//! A template is declared after the source, and named with each kernel's type. Its mangled name then spells the
//! parameters, through any typedef or macro. It is never defined, so the compiled code stays the same byte for byte.

use std::collections::BTreeSet;

use memchr::memmem;

use super::declarations;

/// Every name in [`DECLARATIONS`] starts with this, so a log that mentions it is not about the user's source alone.
pub(super) const MARK: &str = "__cupria_";

/// A layout is the size of what a pointer or a span leads to, shifted left by 16 bits, and its alignment.
pub(super) const DECLARATIONS: &str = "\n\n\
    template <unsigned long long...> struct __cupria_layouts; \
    template <class, class = void> struct __cupria_layout { enum : unsigned long long { __cupria_is = 0 }; }; \
    template <class __cupria_T> struct __cupria_layout<__cupria_T*, decltype(void(sizeof(__cupria_T)))> \
    { enum : unsigned long long { __cupria_is = sizeof(__cupria_T) << 16 | (alignof(__cupria_T) & 65535) }; }; \
    template <class __cupria_S> struct __cupria_layout<__cupria_S, decltype(void(sizeof(typename __cupria_S::element_type)))> \
    : __cupria_layout<typename __cupria_S::element_type*> {}; \
    template <class> struct __cupria_of { typedef void __cupria_is; }; \
    template <class... __cupria_A> struct __cupria_of<void(__cupria_A...)> \
    { typedef __cupria_layouts<__cupria_layout<__cupria_A>::__cupria_is...> __cupria_is; }; \
    template <class... __cupria_A> struct __cupria_of<void (*)(__cupria_A...)> : __cupria_of<void(__cupria_A...)> {}; \
    template <class __cupria_F, class = typename __cupria_of<__cupria_F>::__cupria_is> __global__ void __cupria_types();\n";

/// The name expression that asks for the types of the kernel that `name` names.
pub(super) fn of(name: &str) -> String {
    format!("__cupria_types<decltype({name})>")
}

/// The kernels of some PTX whose symbols spell no types, and that have parameters.
pub(super) fn unmangled_kernels(ptx: &str) -> impl Iterator<Item = &str> {
    memmem::find_iter(ptx.as_bytes(), b".entry ").filter_map(|at| {
        let (name, rest) = ptx[at..].split_once(' ')?.1.split_once('(')?;
        (!name.starts_with("_Z") && !rest.starts_with(')')).then_some(name)
    })
}

/// Text that clashes with these `extern "C"` kernels in whichever namespace they are, so that NVRTC's log names them.
pub(super) fn clashes_with(symbols: &BTreeSet<&str>) -> String {
    symbols.iter().map(|symbol| format!("\nextern \"C\" __device__ int {symbol};")).collect()
}

/// The full name that the log of [`clashes_with`] gives for a kernel in a namespace.
pub(super) fn full_name_in(log: &str, symbol: &str) -> Option<String> {
    let ending = format!("::{symbol}");
    let name = log.split(['"', ' ', '(']).find(|word| word.ends_with(&ending))?;
    Some(format!("::{}", name.replace("<unnamed>::", "")))
}

/// The full names of the kernels that the source seems to define, apart from templates and those private to their file.
pub(super) fn guess_kernels(source: &str) -> BTreeSet<String> {
    let plain = declarations::read(source)
        .into_iter()
        .filter(|kernel| kernel.template.is_empty() && !kernel.is_private);
    plain.map(|kernel| format!("::{}", kernel.name)).collect()
}
