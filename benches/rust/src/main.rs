//! Times CUDA calls through the C ABI, cudarc and cupria, and prints a Markdown table.
//!
//! Usage: `cupria-bench [--rounds N] [part of a call's name]...`

mod burst;
mod threads;
mod with_c;
mod with_cudarc;
mod with_cupria;

use std::env;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use cupria::compile::{Program, ProgramOptions};
use cupria::{CodeKind, Device};

use crate::burst::{BURST, Burst, Call, Contender, Result};

const SOURCE: &str = include_str!("../../kernels.cu");
const NAMES: [&str; 4] = ["C with graphs", "cudarc", "cudarc untracked", "cupria"];

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result {
    let (rounds, calls) = read_command_line()?;
    let device = Device::new(0)?;
    device.set_current()?;
    let code = Program::new(SOURCE, ProgramOptions::new())?.compile(CodeKind::Cubin)?;
    let driver = cupria::driver_version()?;
    println!("{}, driver for CUDA {}.{}.", device.name()?, driver / 1000, driver % 1000 / 10);
    if cfg!(debug_assertions) {
        println!("This is a debug build, so its figures mean nothing: pass --release.");
    }

    let mut skipped = Vec::new();
    let ours = with_cupria::set_up(&code)?;
    let attempts = [
        with_c::set_up(code.bytes()?, ours.stream(), true),
        with_cudarc::set_up(code.bytes()?, true),
        with_cudarc::set_up(code.bytes()?, false),
        Ok(ours),
    ];
    let with_baseline = |it: Box<dyn Contender>| Ok([with_c::set_up(code.bytes()?, it.stream(), false)?, it]);
    let mut pairs: Vec<Option<[Box<dyn Contender>; 2]>> = (attempts.into_iter().zip(NAMES))
        .map(|(attempt, name)| {
            attempt.and_then(with_baseline).map_err(|error| skipped.push(format!("{name}: {error}"))).ok()
        })
        .collect();

    let ratio_titles = NAMES.map(|name| format!("{name} / C"));
    println!("\n| Call | C | {} | {} |", NAMES.join(" | "), ratio_titles.join(" | "));
    println!("|---|{}", "--:|".repeat(1 + 2 * NAMES.len()));
    for (call, title) in calls {
        let bursts = pairs.iter_mut().enumerate().map(|(index, pair)| {
            let pair = pair.as_mut().filter(|_| index > 0 || call.is_launch())?;
            Some(pair.each_mut().map(|it| it.burst(call)))
        });
        let timings = take_turns(bursts.collect(), rounds, device, |index, error| {
            skipped.push(format!("{title}, {}: {error}", NAMES[index]));
        });
        let cells = |show: fn(Timing) -> String| -> Vec<_> {
            timings.iter().map(|timing| timing.map(show).unwrap_or_default()).collect()
        };
        println!(
            "| {title} | {} | {} | {} |",
            cells(|timing| format!("{:.0}", timing.c)).pop().unwrap_or_default(),
            cells(|timing| format!("{:+.0}", timing.overhead)).join(" | "),
            cells(|timing| format!("{:.2}", 1.0 + timing.overhead / timing.c)).join(" | "),
        );
    }

    println!(
        "\nFigures are host time for one call, in ns: all of C's, and for the others the time above C's. Each burst of\n\
         {BURST} calls is paired with one of C's on the same stream, and a figure is the median of {rounds} pairs, taken in\n\
         turns in one process. *C* calls the driver through function pointers and checks every status. It launches\n\
         with `cuLaunchKernelEx` and one block of arguments, which is the fastest plain launch. *C with graphs* updates and\n\
         launches a graph of one node. *cudarc* has its defaults; *untracked* has\n\
         `disable_event_tracking`, which leaves ordering between streams to its caller. All load the same empty kernels,\n\
         which take one or four of: an `f32`, a buffer to read, one to write and a `usize`."
    );
    let [c, graphs, ours] = threads::rates(&code, device)?.map(|rate| rate / 1000.0);
    println!(
        "\n{} threads, each with a stream of its own, make {ours:.0} thousand 4-argument launches a second through cupria.\n\
         They make {c:.0} thousand in C, and {graphs:.0} thousand in C with graphs. Those are medians of {} rounds, taken in turns.",
        threads::THREADS,
        threads::ROUNDS
    );
    if !skipped.is_empty() {
        println!("\nSkipped:\n- {}", skipped.join("\n- "));
    }
    Ok(())
}

fn read_command_line() -> Result<(usize, Vec<(Call, &'static str)>)> {
    let mut rounds = 501;
    let mut words = Vec::new();
    let mut arguments = env::args_os().skip(1).map(|argument| argument.to_string_lossy().to_lowercase());
    while let Some(argument) = arguments.next() {
        if argument == "--rounds" {
            let value = arguments.next().and_then(|value| value.parse::<NonZeroUsize>().ok());
            rounds = value.ok_or("--rounds takes a positive number")?.get();
        } else {
            words.push(argument);
        }
    }
    let wanted = |title: &str| words.is_empty() || words.iter().any(|word| title.contains(word));
    let calls: Vec<_> = Call::ALL.iter().copied().filter(|(_, title)| wanted(title)).collect();
    if calls.is_empty() {
        return Err("no such call; usage: cupria-bench [--rounds N] [part of a call's name]...".into());
    }
    Ok((rounds, calls))
}

/// The nanoseconds of one call in C, on a contender's stream, and those that the contender adds.
#[derive(Clone, Copy)]
struct Timing {
    c: f64,
    overhead: f64,
}

fn time_pair(pair: &mut [Burst<'_>; 2], first: usize, device: Device) -> Result<Timing> {
    let mut times = [0.0; 2];
    for index in [first, 1 - first] {
        times[index] = pair[index]()?;
        device.sync()?;
    }
    Ok(Timing { c: times[0], overhead: times[1] - times[0] })
}

/// The medians, for each pair of C and a contender that runs without fail.
fn take_turns(
    mut pairs: Vec<Option<[Burst<'_>; 2]>>,
    rounds: usize,
    device: Device,
    mut report: impl FnMut(usize, &dyn std::error::Error),
) -> Vec<Option<Timing>> {
    let mut samples = vec![Vec::new(); pairs.len()];
    for round in 0..=rounds {
        for place in 0..pairs.len() {
            let index = (round / 2 + place) % pairs.len();
            let Some(pair) = &mut pairs[index] else { continue };
            match time_pair(pair, round % 2, device) {
                Ok(_) if round == 0 => {} // Warms up.
                Ok(timing) => samples[index].push(timing),
                Err(error) => {
                    report(index, &*error);
                    pairs[index] = None;
                    samples[index].clear();
                }
            }
        }
    }
    let median = |timings: &[Timing], part: fn(&Timing) -> f64| {
        let mut times: Vec<_> = timings.iter().map(part).collect();
        times.sort_by(f64::total_cmp);
        times.get(times.len() / 2).copied()
    };
    let medians = |timings: &Vec<_>| {
        Some(Timing { c: median(timings, |it| it.c)?, overhead: median(timings, |it| it.overhead)? })
    };
    samples.iter().map(medians).collect()
}
