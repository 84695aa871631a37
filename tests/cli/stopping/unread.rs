//! What is in the pipe at a signal is taken by the reader or spilled: never both, never neither.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::thread;

use fastrand::Rng;
use rustix::io::ioctl_fionread;
use rustix::process::Signal;

use crate::sandbox::{Running, Sandbox, pause, seq, until};
use crate::terminal::Terminal;

/// A reader that notes each line it takes. It rests for $1 seconds after each. After Ctrl-C it
/// takes $2 seconds to leave, or reads on if that is `never`.
const READER: &str = r#"
trap '[ $2 = never ] || stopped=yes' INT
while [ -z "$stopped" ] && read -r line; do
    echo $line >> taken
    [ $1 = 0 ] || sleep $1
done
[ $2 = never ] || sleep $2
"#;

fn press_ctrl_c(limit: &str, leaves_after: &str, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let rest = random.choice(["0", "0.02", "0.1"]).unwrap();
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=100_000));
    sandbox.write("reader", READER);
    let script =
        format!("leaky {limit} --spill spill in 2> err | bash reader {rest} {leaves_after}");
    let terminal = Terminal::start(&sandbox, 80, &script);
    until(|| sandbox.lines("taken") > 0);
    pause(random.u64(..200));
    terminal.press("\x03");
    terminal.finish();

    let (taken, err) = (sandbox.lines("taken"), sandbox.read("err"));
    let both = sandbox.read("taken") + &sandbox.read("spill");
    assert!(both == seq(1..=both.lines().count()), "{script}: {err}");
    let advice = format!("continue at line {},", taken + 1);
    assert!(err.contains(&advice), "{script}: {taken} taken: {err}");
}

#[test]
fn ctrl_c_at_a_random_moment_leaves_each_line_taken_or_spilled() {
    thread::scope(|scope| {
        let mut seed = 0;
        for limit in ["--quota 100/m", "-r 500/s", "-r 50/s -b 300"] {
            for leaves_after in ["0", "0.05", "1", "never"] {
                seed += 1;
                scope.spawn(move || press_ctrl_c(limit, leaves_after, seed));
            }
        }
    });
}

/// A run whose reader is the test.
struct Piped {
    sandbox: Sandbox,
    leaky: Running,
    reader: PipeReader,
    writer: PipeWriter,
}

impl Piped {
    /// Starts leaky, and waits until it has put `bytes` bytes in the pipe.
    fn start(arguments: &str, input: &str, bytes: u64) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("in", input);
        let (reader, writer) = io::pipe().unwrap();
        let mut command = sandbox.bash(&format!("exec leaky in - {arguments}"));
        let leaky = sandbox.spawn(command.stdout(writer.try_clone().unwrap()));
        until(|| ioctl_fionread(&reader).unwrap() >= bytes);
        Self {
            sandbox,
            leaky,
            reader,
            writer,
        }
    }

    /// Reads `bytes` bytes, sends TERM, and reads the rest once leaky has gone. Returns all of it.
    fn stop_after(mut self, bytes: usize) -> (String, Sandbox) {
        let mut taken = vec![0; bytes];
        self.reader.read_exact(&mut taken).unwrap();
        self.leaky.signal(Signal::TERM);
        assert_eq!(self.leaky.wait_within(0.5), 143);
        drop(self.writer);
        self.reader.read_to_end(&mut taken).unwrap();
        (String::from_utf8(taken).unwrap(), self.sandbox)
    }
}

#[test]
fn a_reader_keeps_the_line_that_it_has_begun_and_the_rest_is_spilled() {
    let input = "one\ntwo\nthree\nfour\n";
    for (options, read, expected) in [
        ("", 0, ""),
        ("", 4, "one\n"),
        ("", 5, "one\ntwo\n"),
        ("-k 1", 7, "one\ntwo\n"),
        ("--ignore-reader", 0, "one\ntwo\nthree\n"),
    ] {
        let arguments = format!("--quota 3/h --spill spill {options}");
        let (taken, sandbox) = Piped::start(&arguments, input, 14).stop_after(read);
        assert_eq!(taken, expected, "{options}, {read} bytes read");
        assert_eq!(taken + &sandbox.read("spill"), input);
    }
}

#[test]
fn lines_that_are_taken_just_after_the_signal_are_not_spilled() {
    let mut run = Piped::start("--quota 3/h --spill spill", &seq(1..=5), 6);
    drop(run.writer);
    run.leaky.signal(Signal::TERM);
    pause(20);
    assert_eq!(run.reader.read(&mut [0; 9]).unwrap(), 6);
    assert_eq!(run.leaky.wait(), 143);
    assert_eq!(run.sandbox.read("spill"), seq(4..=5));
}

#[test]
fn the_header_stays_with_the_reader_and_tops_the_spill() {
    let run = Piped::start("--quota 2/h --header --spill spill", "id\n1\n2\n3\n", 7);
    let (taken, sandbox) = run.stop_after(1);
    assert_eq!(taken, "id\n");
    assert_eq!(sandbox.read("spill"), "id\n1\n2\n3\n");
}

#[test]
fn a_stream_continues_at_the_first_byte_that_was_not_taken() {
    let (taken, sandbox) = Piped::start("--quota 8B/h", "abcdefghijkl", 8).stop_after(3);
    let err = sandbox.read("err");
    assert_eq!(taken, "abc");
    assert!(err.contains("continue at byte 4 (byte 4 of in)\n"), "{err}");
}

#[test]
fn a_line_in_pieces_of_which_none_was_read_is_not_cut() {
    let input = "x".repeat(5000) + "\n";
    let (taken, sandbox) = Piped::start("-r 1kB/s -c 5 --spill spill", &input, 1).stop_after(0);
    assert_eq!((&*taken, sandbox.read("spill")), ("", input));
    assert!(!sandbox.read("err").contains("only in part"));
}

#[test]
fn the_advice_admits_to_later_lines_that_were_taken() {
    let run = Piped::start("-k 1 -r 5/s/key", "a 1\na 2\nb 3\n", 8);
    (&run.reader).read_exact(&mut [0; 8]).unwrap();
    until(|| ioctl_fionread(&run.reader).unwrap() == 4);
    let err = run.stop_after(0).1.read("err");
    let advice = "continue at line 2 (line 2 of in) (some later lines were delivered)";
    assert!(err.contains(advice), "{err}");
}

#[test]
fn another_writers_bytes_are_left_in_the_pipe() {
    let mut run = Piped::start("--quota 3/h --spill spill", "one\ntwo\nthree\nfour\n", 14);
    // Too few bytes follow for their number to give the other writer away.
    run.reader.read_exact(&mut [0; 4]).unwrap();
    run.writer.write_all(b"x\n").unwrap();
    let (taken, sandbox) = run.stop_after(0);
    assert_eq!(taken, "two\nthree\nx\n");
    assert_eq!(sandbox.read("spill"), "four\n");
}

#[test]
fn the_output_of_commands_is_kept_from_the_first_line_that_was_not_begun() {
    let arguments = "--quota 2/h --log log --resume -- printf '%s first\\nsecond\\n'";
    let (taken, sandbox) = Piped::start(arguments, "a\nb\n", 30).stop_after(2);
    assert_eq!(taken, "a first\n");
    assert_eq!(sandbox.read("log.output"), "second\nb first\nsecond\n");
}
