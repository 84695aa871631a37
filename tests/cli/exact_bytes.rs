//! The output is what `cat` would have read, and pipes are no larger than they need to be.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::thread;

use rustix::io::ioctl_fionread;
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, splice};

use crate::sandbox::{Sandbox, until};

/// The producer lends the pages of a file, and reuses them once they have left its pipe.
#[test]
fn pages_that_a_producer_reuses_arrive_as_they_were() {
    const BLOCK: usize = 16 << 10;
    for limit in ["200kB/s", "100/s"] {
        let sandbox = Sandbox::new();
        let file = tempfile::tempfile().unwrap();
        let mut leaky = sandbox.start(&format!("exec leaky -r {limit}"));
        let stdin = leaky.0.stdin.take().unwrap();
        let stdout = leaky.0.stdout.take().unwrap();
        let consumer = thread::spawn(|| io::read_to_string(stdout).unwrap());
        let mut sent = Vec::new();
        for letter in b'a'..=b'h' {
            let block = [&[letter; BLOCK - 1][..], b"\n"].concat();
            file.write_all_at(&block, 0).unwrap();
            let lent = splice(
                &file,
                Some(&mut 0),
                &stdin,
                None,
                BLOCK,
                SpliceFlags::empty(),
            );
            assert_eq!(lent, Ok(BLOCK));
            until(|| ioctl_fionread(&stdin).unwrap() == 0);
            sent.extend(block);
        }
        drop(stdin);
        assert!(consumer.join().unwrap().as_bytes() == sent, "{limit}");
    }
}

/// Passes 6 MB through leaky, and returns the sizes that its input and output pipes then have.
fn pipe_sizes(limit: &str) -> (usize, usize) {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start(&format!("exec leaky -r {limit}"));
    let mut stdin = leaky.0.stdin.take().unwrap();
    let mut stdout = leaky.0.stdout.take().unwrap();
    let producer = thread::spawn(move || {
        stdin.write_all(&b"123456789\n".repeat(600_000)).unwrap();
        fcntl_getpipe_size(&stdin).unwrap()
    });
    let mut nowhere = File::create("/dev/null").unwrap();
    assert_eq!(io::copy(&mut stdout, &mut nowhere).unwrap(), 6_000_000);
    let output_size = fcntl_getpipe_size(&stdout).unwrap();
    (producer.join().unwrap(), output_size)
}

fn usual_size() -> usize {
    fcntl_getpipe_size(io::pipe().unwrap().0).unwrap()
}

#[test]
fn an_input_pipe_is_never_resized() {
    for limit in ["100GB/s", "1G/s"] {
        assert_eq!(pipe_sizes(limit).0, usual_size(), "{limit}");
    }
}

#[test]
fn an_output_pipe_grows_only_as_far_as_the_rate_needs() {
    assert_eq!(pipe_sizes("4MB/s").1, usual_size());
    assert!(pipe_sizes("10MB/s").1 <= usual_size().max(128 << 10));
}
