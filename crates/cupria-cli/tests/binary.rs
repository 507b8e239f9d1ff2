//! The binary that `cargo install` builds. `tests/project/test_command.py` covers the commands in depth.

#![expect(clippy::unwrap_used, reason = "a test's helpers may panic")]

use std::process::Command;

fn cupria(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cupria"));
    command.args(arguments);
    command
}

fn outcome(command: &mut Command) -> (Option<i32>, String, String) {
    let output = command.output().unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn exit_codes_tell_success_failure_and_misuse_apart() {
    let version = format!("cupria {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(outcome(&mut cupria(&["--version"])), (Some(0), version, String::new()));
    assert_eq!(outcome(&mut cupria(&["compile", "no such file.cu"])).0, Some(1));
    assert_eq!(outcome(&mut cupria(&["docter"])).0, Some(2));
}

#[test]
fn the_doctor_runs_a_kernel() {
    let (code, stdout, _) = outcome(cupria(&["doctor", "--json"]).env("CUPRIA_DEVICE", "cpu"));
    let report: serde_json::Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!((code, report["kernel"]["ok"].as_bool()), (Some(0), Some(true)), "{stdout}");
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(outcome(cupria(&["--help"]).stdout(writer)), (Some(0), String::new(), String::new()));
}

#[cfg(unix)]
#[test]
fn run_hands_over_to_the_active_python_if_that_has_cupria() {
    let environment = tempfile::tempdir().unwrap();
    let folder = environment.path();
    std::fs::create_dir(folder.join("bin")).unwrap();
    // Written by another process: a file that this one had open when a test forked could not be executed.
    let script =
        "#!/bin/sh\n[ $1 = -c ] && { echo $LACK >&2; [ -z \"$LACK\" ]; exit; }\nprintf '%s|' \"$@\"; exit 7";
    let write = "printf '%s' \"$0\" > bin/python && chmod +x bin/python";
    assert!(Command::new("sh").args(["-c", write, script]).current_dir(folder).status().unwrap().success());

    let mut run = cupria(&["run", "-m", "pytest", "--", "-m", "a b", "--help"]);
    let (code, stdout, _) = outcome(run.env("VIRTUAL_ENV", folder));
    assert_eq!((code, stdout.as_str()), (Some(7), "-m|cupria|run|-m|--|pytest|--|-m|a b|--help|"));

    let (code, _, stderr) = outcome(run.env("LACK", "No module named cupria"));
    assert_eq!(code, Some(1));
    assert!(stderr.contains("bin/python cannot import (No module named cupria)"), "{stderr}");
}
