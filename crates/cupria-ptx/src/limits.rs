//! The largest input that is accepted.

/// Bytes of text in one module.
pub const MAX_MODULE_BYTES: usize = 256 << 20;
/// Instructions in one module, once decoded.
pub const MAX_INSTRUCTIONS: usize = 1 << 22;
/// Depth of blocks, initialisers and constant expressions.
pub const MAX_NESTING: usize = 64;
/// Registers that one function uses. Those that it only declares cost nothing.
pub const MAX_REGISTERS: usize = 1 << 20;
/// Entries in a module's jump tables, counted for each `brx` that uses them.
pub const MAX_JUMP_TARGETS: usize = 1 << 24;
/// Bytes in one variable.
pub const MAX_VARIABLE_BYTES: u64 = 4 << 30;
/// Bytes that a module's initialisers spell out, with the gaps between them.
pub const MAX_INITIALIZER_BYTES: u64 = 256 << 20;
/// Bytes of `.local` and `.param` variables in one function: a GPU's limit for a whole thread.
pub const MAX_FRAME_BYTES: u32 = 512 << 10;
/// Bytes of parameters for one kernel, as on a GPU.
pub const MAX_KERNEL_PARAM_BYTES: u32 = 32764;
/// Alignment of a variable, in bytes.
pub const MAX_ALIGNMENT: u32 = 1 << 16;

/// The functions that the driver supplies, which stay external after linking.
pub const SYSTEM_CALLS: [&str; 4] = ["vprintf", "__assertfail", "malloc", "free"];
