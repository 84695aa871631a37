//! leaky is not alone on its pipe or with its files.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::pipe::fcntl_getpipe_size;
use rustix::process::Signal;

use crate::sandbox::{Sandbox, assert_takes, pause, seq, until};

/// Runs leaky beside another writer, and slowly reads what both write. Gives up after 6 seconds.
fn read_beside(sandbox: &Sandbox, neighbour: &str, leaky: &str) -> String {
    let mut script = sandbox.start(&format!("{neighbour} & sleep 0.1; {leaky}; kill $!"));
    let mut stdout = script.0.stdout.take().unwrap();
    let start = Instant::now();
    let mut taken = Vec::new();
    let mut buffer = [0; 4096];
    while start.elapsed() < Duration::from_secs(6) {
        let count = stdout.read(&mut buffer).unwrap();
        if count == 0 {
            break;
        }
        taken.extend_from_slice(&buffer[..count]);
        pause(3);
    }
    String::from_utf8(taken).unwrap()
}

#[test]
fn another_writer_does_not_slow_the_pace() {
    let start = Instant::now();
    let taken = read_beside(&Sandbox::new(), "yes", "seq 20 | leaky -r 10/s");
    let elapsed = start.elapsed();
    assert_eq!(taken.replace("y\n", ""), seq(1..=20));
    assert_takes(elapsed, 2.0);
}

#[test]
fn another_writer_tears_no_line() {
    let sandbox = Sandbox::new();
    let input: String = (1..=3000).map(|number| format!("{number:098}\n")).collect();
    sandbox.write("in", &input);
    let taken = read_beside(&sandbox, "yes", "leaky -r 1G/s in");
    let ours: Vec<_> = taken.lines().filter(|&line| line != "y").collect();
    assert_eq!(ours.iter().find(|line| line.len() != 98), None);
    assert!(ours.into_iter().eq(input.lines()), "lines are missing");
}

#[test]
fn unread_bytes_of_another_writer_spill_no_line_that_was_taken() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=5));
    let (mut reader, mut writer) = io::pipe().unwrap();
    let mut command = sandbox.bash("exec leaky -r 1/h -b 3 -c 5 --spill spill in");
    let mut leaky = sandbox.spawn(command.stdout(writer.try_clone().unwrap()));

    until(|| rustix::io::ioctl_fionread(&reader).unwrap() == 6);
    writer.write_all(b"a line of another writer\n").unwrap();
    pause(400);
    reader.read_exact(&mut [0; 6]).unwrap();
    pause(400);
    drop(reader);
    assert_eq!((leaky.wait(), sandbox.read("spill")), (141, seq(4..=5)));
}

#[test]
fn two_runs_on_one_pipe_leave_it_no_smaller() {
    let sandbox = Sandbox::new();
    let (mut reader, writer) = io::pipe().unwrap();
    let before = fcntl_getpipe_size(&reader).unwrap();
    let mut runs = Vec::new();
    for _ in 0..2 {
        let mut command = sandbox.bash("exec leaky -r 10/s < <(yes)");
        runs.push(sandbox.spawn(command.stdout(writer.try_clone().unwrap())));
        pause(400);
    }
    for mut leaky in runs {
        leaky.signal(Signal::TERM);
        assert_eq!(leaky.wait(), 143);
        // Taking a line lets the second run write, and then find that the reader lags.
        reader.read_exact(&mut [0; 2]).unwrap();
        pause(400);
    }
    let after = fcntl_getpipe_size(&reader).unwrap();
    assert!(after >= before, "{before} bytes became {after}");
}

fn set_lease(file: &File, kind: libc::c_int) {
    // SAFETY: The descriptor is open, and this request takes a plain number.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

#[test]
fn a_file_under_a_lease_is_read_once_the_holder_lets_go() {
    let sandbox = Sandbox::new();
    sandbox.output("seq 3 > in");
    // The holder of a lease gets SIGIO when another process opens the file.
    let wanted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(libc::SIGIO, Arc::clone(&wanted)).unwrap();
    let file = File::open(sandbox.path("in")).unwrap();
    set_lease(&file, libc::F_WRLCK);

    let mut leaky = sandbox.start("exec leaky -r 1k/s in > out");
    until(|| wanted.load(Ordering::SeqCst));
    pause(200);
    set_lease(&file, libc::F_UNLCK);
    assert_eq!(leaky.wait(), 0, "{}", sandbox.read("err"));
    assert_eq!(sandbox.read("out"), seq(1..=3));
}
