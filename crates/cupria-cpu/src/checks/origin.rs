//! The stream, and the graph's node, that a task was enqueued as.

use std::cell::Cell;
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StreamName {
    #[default]
    Legacy,
    PerThread,
    Handle(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskOrigin {
    /// A call that does its work before it returns may have none.
    pub stream: Option<StreamName>,
    /// Counts from 0 in the order of creation.
    pub node: Option<usize>,
}

thread_local! {
    static CURRENT: Cell<TaskOrigin> = const { Cell::new(TaskOrigin { stream: None, node: None }) };
}

impl TaskOrigin {
    pub fn current() -> Self {
        CURRENT.get()
    }

    pub fn of_stream(stream: StreamName) -> Self {
        Self { stream: Some(stream), node: None }
    }

    /// Runs `work`, whose tasks have this origin.
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(self);
        let result = work();
        CURRENT.set(outer);
        result
    }
}

impl fmt::Display for TaskOrigin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(node) = self.node {
            write!(formatter, "in node {node} of a graph ")?;
        }
        match self.stream {
            None => formatter.write_str("on no stream"),
            Some(StreamName::Legacy) => formatter.write_str("on the legacy default stream"),
            Some(StreamName::PerThread) => formatter.write_str("on a thread's default stream"),
            Some(StreamName::Handle(handle)) => write!(formatter, "on stream {handle:#x}"),
        }
    }
}
