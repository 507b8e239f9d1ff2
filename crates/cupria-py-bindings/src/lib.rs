//! The classes of cupria.bindings.
