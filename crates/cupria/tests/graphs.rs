//! Graphs, on whichever device there is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cupria::graph::{Action, Callback, GraphDefinition, InstantiateOptions, KernelCall};
use cupria::prelude::*;
use cupria::{ErrorKind, Result};

const SOURCE: &str = r#"extern "C" __global__ void add(int *to, const int *from) { *to += *from; }"#;

#[test]
fn a_graph_keeps_what_its_nodes_use_and_takes_updates() -> Result<()> {
    let stream = Device::new(0)?.create_stream()?;
    let add = Program::new(SOURCE, ProgramOptions::new())?.compile(CodeKind::Cubin)?.kernel("add")?;
    let mut total = stream.upload(&[0])?;
    let mut adding = |amount: i32| {
        KernelCall::new(&add, LaunchConfig::new(1, 1), (&mut total, &stream.upload(&[amount])?))
            .map(Action::Kernel)
    };
    let definition = GraphDefinition::new()?;
    let launches = Arc::new(AtomicU32::new(0));
    let node = definition.add(adding(1)?, &[])?;
    let counter = launches.clone();
    node.then(Action::Callback(Callback::new(move || _ = counter.fetch_add(1, Ordering::Relaxed))))?;
    let graph = definition.instantiate(&InstantiateOptions::default())?;
    // SAFETY: the kernel stays within its two integers, and no reference to them is in use.
    unsafe { graph.launch(&stream) }?;
    graph.set_action(&node, adding(10)?)?;
    assert_eq!(graph.set_action(&node, Action::Empty).unwrap_err().kind(), ErrorKind::WrongType);
    // SAFETY: as above.
    unsafe { graph.launch(&stream) }?;
    drop((graph, node, definition));
    assert_eq!((stream.download(&total)?, launches.load(Ordering::Relaxed)), (vec![11], 2));
    Ok(())
}

#[test]
fn a_closure_that_fails_ends_its_capture() -> Result<()> {
    let stream = Device::new(0)?.create_stream()?;
    assert_eq!(
        stream.capture(|_| stream.alloc::<u8>(4).map(drop)).unwrap_err().kind(),
        ErrorKind::InvalidState
    );
    assert!(!stream.is_capturing()?);
    Ok(())
}
