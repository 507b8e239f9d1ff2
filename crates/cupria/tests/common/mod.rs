use cupria::prelude::*;

pub fn stream() -> cupria::Result<Stream> {
    Device::new(0)?.create_stream()
}

pub fn kernel(source: &str, name: &str) -> cupria::Result<Kernel> {
    Program::new(source, ProgramOptions::new())?.compile(CodeKind::Cubin)?.kernel(name)
}
