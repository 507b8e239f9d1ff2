//! The C entry points, by subject. A function that is not here is reported as missing.

mod batch;
mod capture;
mod code;
mod context;
mod copy;
mod device;
mod event;
mod graph;
mod graph_exec;
mod graph_node;
mod launch;
mod link;
mod managed;
mod memory;
mod pointer;
mod pool;
mod pool_sharing;
mod stream;
mod virtual_memory;

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

pub fn resolve(name: &CStr, version: i32) -> Option<NonNull<c_void>> {
    let subjects = [
        capture::resolve,
        code::resolve,
        context::resolve,
        copy::resolve,
        device::resolve,
        device::resolve_error_texts,
        event::resolve,
        graph::resolve,
        graph_exec::resolve,
        graph_node::resolve,
        launch::resolve,
        link::resolve,
        managed::resolve,
        memory::resolve,
        pointer::resolve,
        pool::resolve,
        pool_sharing::resolve,
        stream::resolve,
        virtual_memory::resolve,
    ];
    subjects.iter().find_map(|resolve| resolve(name, version))
}
