//! The C entry points, by subject. A function that is not here is reported as missing.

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
