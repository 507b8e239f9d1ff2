//! The C entry points, by subject. A function that is not here is reported as missing.
//!
//! 1. A file defines its functions with `entry_points!`, from `call.rs`. That also makes the file's `resolve`, which
//!    offers each one by name and version, with its variant for the per-thread default stream. A new file must be
//!    listed in `resolve` here.
//! 2. Pointers reach a body as `In` and `Out`, which refuse null. A body fails with a status and a detail.
//! 3. `call::enter` runs the body, unless that is in a host function, in a forked child, or before `cuInit` for any but
//!    an `Early` function. It turns a panic into a status, and keeps the detail for `cuGetErrorString`.
//! 4. A test may make any call fail. An `Undo` function, which gives something back, takes effect even then.
//!
//! The objects behind the handles are in the modules beside this one.

pub mod batch;
pub mod capture;
pub mod code;
pub mod context;
pub mod context_settings;
pub mod copy;
pub mod copy_rows;
pub mod device;
pub mod event;
pub mod export_table;
pub mod fill;
pub mod graph;
pub mod graph_exec;
pub mod graph_node;
pub mod graph_typed;
pub mod green;
pub mod launch;
pub mod link;
pub mod managed;
pub mod memory;
pub mod occupancy;
pub mod older;
pub mod pointer;
pub mod pool;
pub mod pool_sharing;
pub mod stream;
pub mod stream_value;
pub mod tensor_map;
pub mod texture;
pub mod virtual_memory;

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

pub fn resolve(name: &CStr, version: i32, is_per_thread: bool) -> Option<NonNull<c_void>> {
    let subjects = [
        capture::resolve,
        code::resolve,
        context::resolve,
        context_settings::resolve,
        copy::resolve,
        copy_rows::resolve,
        device::resolve,
        device::resolve_error_texts,
        event::resolve,
        export_table::resolve,
        fill::resolve,
        graph::resolve,
        graph_exec::resolve,
        graph_node::resolve,
        graph_typed::resolve,
        green::resolve,
        launch::resolve,
        link::resolve,
        managed::resolve,
        memory::resolve,
        occupancy::resolve,
        older::resolve,
        pointer::resolve,
        pool::resolve,
        pool_sharing::resolve,
        stream::resolve,
        stream_value::resolve,
        tensor_map::resolve,
        texture::resolve,
        virtual_memory::resolve,
    ];
    subjects.iter().find_map(|resolve| resolve(name, version, is_per_thread))
}
