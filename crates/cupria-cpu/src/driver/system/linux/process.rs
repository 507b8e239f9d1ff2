//! Other processes, and memory that they find by a number.

use std::io;
use std::sync::atomic::AtomicU64;

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Whether a process is gone, or only waits for its parent to notice.
pub fn has_ended(process: u32) -> bool {
    match std::fs::read(format!("/proc/{process}/stat")) {
        // The state follows the name, which is in parentheses and may hold anything.
        Ok(stat) => matches!(stat.rsplit(|&byte| byte == b')').next(), Some([b' ', b'Z' | b'X', ..])),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// Zeroed System V memory. It needs no descriptor, and goes with the last process that has it attached.
pub struct Segment {
    pub id: i32,
    start: u64,
    size: usize,
}

impl Segment {
    pub fn create(size: usize) -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        let id = checked(unsafe { libc::shmget(libc::IPC_PRIVATE, size, libc::IPC_CREAT | 0o600) })?;
        let segment = Self::attach(id, size);
        // SAFETY: this command reads no pointer. Linux lets others attach until the last one detaches.
        unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
        segment
    }

    pub fn attach(id: i32, size: usize) -> io::Result<Self> {
        // SAFETY: the status is plain numbers, for which there is room, and the range is the system's choice.
        unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            checked(libc::shmctl(id, libc::IPC_STAT, &mut status))?;
            if status.shm_segsz != size {
                return Err(io::ErrorKind::InvalidInput.into());
            }
            match libc::shmat(id, std::ptr::null(), 0) {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                start => Ok(Self { id, start: start as u64, size }),
            }
        }
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the segment is attached while `self` lives, and any bits are a valid atomic.
        unsafe { std::slice::from_raw_parts(self.start as _, self.size / 8) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: this attachment is this value's alone.
        unsafe { libc::shmdt(self.start as _) };
    }
}
