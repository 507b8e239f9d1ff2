//! Futures, timing and `CUPRIA_DEBUG`.

mod common;

use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use cupria::{EventOptions, LaunchConfig, Result};

struct Bell(Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

#[test]
fn a_future_is_woken_when_the_work_has_finished() -> Result<()> {
    let stream = common::stream()?;
    let (open, gate) = channel::<()>();
    let (bell, rung) = channel();
    stream.launch_host(move || _ = gate.recv())?;
    let event = stream.record_new(EventOptions::default())?;
    let waker = Waker::from(Arc::new(Bell(bell)));
    let mut context = Context::from_waker(&waker);
    let mut futures = [pin!((&stream).into_future()), pin!((&event).into_future())];
    assert!(futures.iter_mut().all(|future| future.as_mut().poll(&mut context).is_pending()));
    drop(open);
    (0..2).for_each(|_| rung.recv_timeout(Duration::from_secs(20)).unwrap());
    assert!(futures.iter_mut().all(|future| future.as_mut().poll(&mut context) == Poll::Ready(Ok(()))));
    Ok(())
}

#[test]
fn timing_runs_the_work_as_often_as_it_says() -> Result<()> {
    let stream = common::stream()?;
    let count = common::kernel("extern \"C\" __global__ void k(int *n) { ++*n; }", "k")?;
    let mut runs = stream.upload(&[0i32])?;
    // SAFETY: the kernel touches one element.
    let timing =
        stream.time(2, 5, || unsafe { stream.launch(&count, LaunchConfig::new(1, 1), (&mut runs,)) })?;
    assert_eq!((stream.download(&runs)?, timing.samples_ms.len()), (vec![7], 5));
    assert!(timing.samples_ms.contains(&timing.median_ms));
    Ok(())
}

#[test]
fn debugging_names_the_line_of_a_launch() -> Result<()> {
    // A fault ends a context, so it happens in a process of its own.
    if std::env::var("CUPRIA_DEBUG").as_deref() != Ok("1") {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.arg("debugging_names").env("CUPRIA_DEBUG", "1").output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        return Ok(());
    }
    let stream = common::stream()?;
    let stop = common::kernel("extern \"C\" __global__ void stop() { __trap(); }", "stop")?;
    // SAFETY: the kernel touches no memory.
    let outcome = unsafe { stream.launch(&stop, LaunchConfig::new(1, 1), ()) };
    let line = line!() - 1;
    let message = outcome.unwrap_err().to_string();
    assert!(message.ends_with(&format!("kernel stop, launched at {}:{line}", file!())), "{message}");
    Ok(())
}
