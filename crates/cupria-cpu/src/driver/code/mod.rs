//! Loaded code.
//!
//! 1. `image` finds PTX in what a caller loads: in text, a fatbin, or a cubin that embeds it or that this process has
//!    compiled (`remembered`). It parses and links that into the interpreter's `Program`. No machine code is run.
//! 2. A `Library` holds that program, and its kernels, for all contexts. One with nothing that this device runs still
//!    loads, as on a GPU, and then refuses every use.
//! 3. A `Module` is a library in one context, with addresses for its variables. Those are freed once the module and its
//!    last launch are gone. All of a library's modules share its managed variables.
//! 4. A `Function` is a kernel in one module. A call that takes a function takes a kernel too.

pub mod image;
pub mod module;
pub mod remembered;
