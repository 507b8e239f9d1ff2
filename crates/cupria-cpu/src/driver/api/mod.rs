//! The C entry points, by subject. A function that is not here is reported as missing.

mod batch;
mod capture;
mod code;
mod context;
mod context_settings;
mod copy;
mod copy_rows;
mod device;
mod event;
mod fill;
mod graph;
mod graph_exec;
mod graph_node;
mod graph_typed;
mod green;
mod launch;
mod link;
mod managed;
mod memory;
mod occupancy;
mod pointer;
mod pool;
mod pool_sharing;
mod stream;
mod stream_value;
mod tensor_map;
mod texture;
mod virtual_memory;

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

pub fn resolve(name: &CStr, version: i32) -> Option<NonNull<c_void>> {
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
        pointer::resolve,
        pool::resolve,
        pool_sharing::resolve,
        stream::resolve,
        stream_value::resolve,
        tensor_map::resolve,
        texture::resolve,
        virtual_memory::resolve,
    ];
    subjects.iter().find_map(|resolve| resolve(name, version))
}
