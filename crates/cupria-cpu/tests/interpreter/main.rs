//! The interpreter on hand-written PTX, with no driver.

#![cfg(test)]

mod calls;
mod checks;
mod memory;
mod random;
mod scheduling;
mod support;
