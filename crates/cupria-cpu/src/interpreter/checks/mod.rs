//! The state behind [`Launch::check_races`](super::Launch::check_races).

mod races;
mod undefined;

pub(super) use races::{Races, Visit};
pub(super) use undefined::{Origin, RowKey, Undefined};
