//! A second process, which runs the other half of the same test.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::support::Session;

const IS_CHILD: &str = "CUPRIA_TEST_IS_CHILD";

/// The other process. A child inherits the descriptors that the driver has exported.
pub struct Peer {
    line: UnixStream,
    child: Option<Child>,
}

impl Peer {
    /// In the child, runs its half and returns true.
    pub fn is_child_doing(half: impl FnOnce(&Session, &mut Peer)) -> bool {
        let is_child = std::env::var_os(IS_CHILD).is_some();
        if is_child {
            let line = std::io::stdin().as_fd().try_clone_to_owned().unwrap().into();
            let mut parent = Self { line, child: None };
            parent.signal();
            half(&Session::start(), &mut parent);
        }
        is_child
    }

    pub fn spawn(variables: &[(&str, &str)]) -> Self {
        let (line, other_end) = UnixStream::pair().unwrap();
        line.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
            .env(IS_CHILD, "1")
            .envs(variables.iter().copied())
            .stdin(OwnedFd::from(other_end))
            .stdout(Stdio::null())
            .spawn();
        let mut peer = Self { line, child: Some(child.unwrap()) };
        peer.wait();
        peer
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.line.write_all(bytes).unwrap();
    }

    pub fn receive<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.line.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Gives the other side its turn.
    pub fn signal(&mut self) {
        self.send(&[0]);
    }

    pub fn wait(&mut self) {
        self.receive::<1>();
    }

    /// Leaves the child unreaped, as a busy parent would.
    pub fn kill(&mut self) {
        self.child.as_mut().unwrap().kill().unwrap();
        assert_eq!(self.line.read(&mut [0]).unwrap(), 0);
    }

    pub fn join(mut self) {
        assert!(self.child.as_mut().unwrap().wait().unwrap().success());
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
