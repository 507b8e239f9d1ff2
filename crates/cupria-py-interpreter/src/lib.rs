//! All that the extension module assumes about the GIL and the vectorcall protocol, behind safe signatures.
//!
//! The rest of the extension follows three rules, and the compiler enforces the first two:
//!
//! 1. It releases the GIL only with PyO3's `Python::detach`, whose closure cannot capture a Python token.
//! 2. It receives a call without an argument tuple only through an [`vectorcall::Entry`], which PyO3's own
//!    trampoline runs. So PyO3 always knows that such a thread is attached.
//! 3. Code with no token, such as a destructor or a host function, gets one from [`gil::attach`].

pub mod cell;
pub mod gil;
pub mod parameters;
pub mod vectorcall;
