#![allow(dead_code, reason = "each test program uses some of these")]

use cupria::prelude::*;

pub fn stream() -> cupria::Result<Stream> {
    Device::new(0)?.create_stream()
}

pub fn kernel(source: &str, name: &str) -> cupria::Result<Kernel> {
    Program::new(source, ProgramOptions::new())?.compile(CodeKind::Cubin)?.kernel(name)
}

/// Notes a use by all the work that `stream` has been given.
pub fn use_on(used: &impl cupria::Argument, stream: &cupria::Stream) -> cupria::Result<()> {
    let mut submission = cupria::Submission::new(stream);
    submission.add(used)?;
    submission.submit(|_| Ok(()))
}
