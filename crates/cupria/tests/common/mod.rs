use cupria::prelude::*;

/// A new stream, or `None`, said aloud, on a machine that cannot run the test.
pub fn stream() -> Option<Stream> {
    let stream = Device::new(0).and_then(Device::create_stream);
    stream.inspect_err(|error| eprintln!("skipped, for lack of a CUDA device: {error}")).ok()
}

pub fn kernel(source: &str, name: &str) -> cupria::Result<Kernel> {
    Program::new(source, ProgramOptions::new())?.compile(CodeKind::Cubin)?.kernel(name)
}
