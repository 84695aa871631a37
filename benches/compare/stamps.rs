//! The exact time of each write: stdout is a packet socket, and the kernel stamps each packet.

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, setsockopt,
    socketpair, sockopt,
};
use nix::sys::time::TimeSpec;

/// Each write's time in nanoseconds, and its number of lines or of bytes.
pub struct Writes(pub Vec<(i64, u64)>);

pub const SECOND: i64 = 1_000_000_000;

/// Returns the end to listen on, and the end to write to.
pub fn socket() -> (OwnedFd, OwnedFd) {
    let (ours, theirs) = socketpair(
        AddressFamily::Unix,
        SockType::SeqPacket,
        None,
        SockFlag::SOCK_CLOEXEC,
    )
    .unwrap();
    setsockopt(&ours, sockopt::ReceiveTimestampns, &true).unwrap();
    setsockopt(&theirs, sockopt::SndBuf, &(4 << 20)).unwrap();
    (ours, theirs)
}

impl Writes {
    /// Listens until the other end is closed, or for `span` from the first write.
    pub fn listen(socket: OwnedFd, span: i64) -> Self {
        Self::listen_and_count(socket, span, |packet| {
            memchr::memchr_iter(b'\n', packet).count()
        })
    }

    /// Like `listen`, but every figure then counts bytes in place of lines.
    pub fn listen_for_bytes(socket: OwnedFd, span: i64) -> Self {
        Self::listen_and_count(socket, span, <[u8]>::len)
    }

    fn listen_and_count(socket: OwnedFd, span: i64, count: impl Fn(&[u8]) -> usize) -> Self {
        let mut writes = Vec::new();
        let mut buffer = vec![0; 8 << 20];
        let mut control = nix::cmsg_space!(TimeSpec);
        loop {
            let mut slices = [IoSliceMut::new(&mut buffer)];
            let packet = recvmsg::<()>(
                socket.as_raw_fd(),
                &mut slices,
                Some(&mut control),
                MsgFlags::empty(),
            )
            .unwrap();
            let Some(ControlMessageOwned::ScmTimestampns(time)) = packet.cmsgs().unwrap().next()
            else {
                break;
            };
            let time = time.tv_sec() * SECOND + time.tv_nsec();
            let bytes = packet.bytes;
            if writes.first().is_some_and(|(first, _)| time - first > span) {
                break;
            }
            writes.push((time, count(&buffer[..bytes]) as u64));
        }
        Self(writes)
    }

    pub fn merge(all: &[Self]) -> Self {
        let mut writes: Vec<_> = all
            .iter()
            .flat_map(|writes| writes.0.iter().copied())
            .collect();
        writes.sort_unstable();
        Self(writes)
    }

    pub fn lines_until(&self, end: i64) -> u64 {
        self.0
            .iter()
            .filter(|(time, _)| *time < end)
            .map(|(_, lines)| lines)
            .sum()
    }

    pub fn end(&self) -> i64 {
        self.0.last().unwrap().0
    }

    pub fn seconds(&self) -> f64 {
        (self.end() - self.0[0].0) as f64 / SECOND as f64
    }

    /// Returns the lines a second between the first write and the last. The lines of the last write
    /// are not counted, because they belong to the interval after it.
    pub fn rate(&self) -> f64 {
        self.lines_until(self.end()) as f64 / self.seconds()
    }

    /// Returns the most lines in any `span`, wherever it starts.
    pub fn worst(&self, span: i64) -> f64 {
        let mut first = 0;
        let mut inside = 0;
        let mut most = 0;
        for &(time, lines) in &self.0 {
            inside += lines;
            while time - self.0[first].0 >= span {
                inside -= self.0[first].1;
                first += 1;
            }
            most = most.max(inside);
        }
        most as f64
    }
}
