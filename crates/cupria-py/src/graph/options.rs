//! `GraphCompleteOptions` and `GraphDebugPrintOptions`.

use std::path::PathBuf;

use cupria::graph::{GraphDefinition, InstantiateOptions};
use cupria_sys::driver::CUgraphDebugDot_flags;
use pyo3::prelude::*;

use super::executable::Graph;
use crate::error::detached;
use crate::options::{Field, Initial, OptionsClass};
use crate::stream;

const fn flag(name: &'static str) -> Field {
    Field::new(name, "bool", Initial::False)
}

pub static COMPLETE_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core.graph",
    "GraphCompleteOptions",
    "How a graph is made ready to run: whether a launch first frees what the one before it allocated, a stream \
     to upload it on, whether kernels may launch it, and whether its kernels keep their own priorities.",
    &[
        flag("auto_free_on_launch"),
        Field::new("upload_stream", "Stream | None", Initial::None),
        flag("device_launch"),
        flag("use_node_priority"),
    ],
);

/// In the order of the driver's bits.
const DETAILS: [Field; 16] = [
    flag("verbose"),
    flag("runtime_types"),
    flag("kernel_node_params"),
    flag("memcpy_node_params"),
    flag("memset_node_params"),
    flag("host_node_params"),
    flag("event_node_params"),
    flag("ext_semas_signal_node_params"),
    flag("ext_semas_wait_node_params"),
    flag("kernel_node_attributes"),
    flag("handles"),
    flag("mem_alloc_node_params"),
    flag("mem_free_node_params"),
    flag("batch_mem_op_node_params"),
    flag("extra_topo_info"),
    flag("conditional_node_params"),
];

pub static DEBUG_PRINT_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core.graph",
    "GraphDebugPrintOptions",
    "The details that a DOT file shows. `verbose` is all of them.",
    &DETAILS,
);

pub fn instantiate(
    py: Python<'_>,
    graph: &GraphDefinition,
    options: Option<&Bound<'_, PyAny>>,
) -> PyResult<Graph> {
    let mut settings = InstantiateOptions::default();
    if let Some(options) = options.map(|options| COMPLETE_OPTIONS.coerce(options)).transpose()? {
        settings.auto_free_on_launch = options.flag("auto_free_on_launch")?;
        settings.device_launch = options.flag("device_launch")?;
        settings.use_node_priority = options.flag("use_node_priority")?;
        if let Some(upload) = options.given("upload_stream")? {
            settings.upload_stream = Some(
                stream::accept(&upload)
                    .map_err(|error| crate::argument::named(py, "upload_stream", error))?
                    .clone(),
            );
        }
    }
    detached(py, || graph.instantiate(&settings)).map(Graph::from)
}

pub fn write_dot(
    py: Python<'_>,
    graph: &GraphDefinition,
    path: PathBuf,
    options: Option<&Bound<'_, PyAny>>,
) -> PyResult<()> {
    let mut flags = 0;
    if let Some(options) = options.map(|options| DEBUG_PRINT_OPTIONS.coerce(options)).transpose()? {
        for bit in 0..DETAILS.len() {
            flags |= u32::from(options.flag(bit)?) << bit;
        }
    }
    detached(py, || graph.write_dot(path, CUgraphDebugDot_flags(flags)))
}
