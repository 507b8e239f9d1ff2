//! The contents of `cupria.core.graph`.

mod actions;
mod builder;
mod definition;
mod executable;
mod memory;
mod node;
mod node_kinds;
mod options;
mod place;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};

pub use self::builder::GraphBuilder;
pub use self::definition::GraphCondition;
pub use self::executable::{ExecutableGraphNode, Graph};
pub use self::memory::{GraphMemoryResource, GraphMemoryResourceAttributes};
pub use self::node::GraphNode;
pub use self::place::Place;

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    place::Place::add_launch(namespace.py())?;
    let py = namespace.py();
    executable::Graph::add_fast_methods(py)?;
    let classes = [
        py.get_type::<executable::Graph>(),
        py.get_type::<GraphBuilder>(),
        py.get_type::<GraphCondition>(),
        py.get_type::<definition::GraphDefinition>(),
        py.get_type::<node::GraphNode>(),
        options::COMPLETE_OPTIONS.type_object(py)?,
        options::DEBUG_PRINT_OPTIONS.type_object(py)?,
    ];
    let classes = classes.into_iter().chain(node_kinds::classes(py)).chain(executable::node_classes(py));
    crate::publish(namespace, classes.map(Bound::into_any))
}

pub fn unlisted_classes(py: Python<'_>) -> Vec<Bound<'_, PyType>> {
    crate::classes![py; place::Place, executable::Switchable]
}

/// A builder for `stream`. The module is imported first, since it completes the classes.
pub fn builder_for<'py>(stream: Bound<'py, crate::stream::Stream>) -> PyResult<GraphBuilder> {
    stream.py().import("cupria.core.graph")?;
    GraphBuilder::over(stream)
}
