//! Messages between our processes: packets that carry descriptors, and lines of JSON.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most descriptors in one packet: the socket to the keeper, the job's three standard streams,
/// and its channel.
const MOST_FDS: usize = 5;

pub fn packet_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

/// Sends one packet. `bytes` must not be empty, because the receiver would take that for a close.
pub fn send(socket: impl AsFd, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FDS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(fds)), "too many descriptors");
    let data = [IoSlice::new(bytes)];
    retry_on_intr(|| net::sendmsg(&socket, &data, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// The next packet, or `None` once the other end is gone.
pub fn receive(socket: impl AsFd) -> Option<(Vec<u8>, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FDS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut bytes = [0; 4096];
    let mut data = [IoSliceMut::new(&mut bytes)];
    let flags = RecvFlags::CMSG_CLOEXEC;
    let length =
        retry_on_intr(|| net::recvmsg(&socket, &mut data, &mut control, flags)).ok()?.bytes;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            fds.extend(received);
        }
    }
    (length > 0).then(|| (bytes[..length].to_vec(), fds))
}

pub fn write_json(mut line: &UnixStream, value: &impl Serialize) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(value)?;
    bytes.push(b'\n');
    line.write_all(&bytes)
}

/// Reads one line of JSON. Each direction of the socket carries only one value, so no other is lost
/// when the buffered reader is dropped.
pub fn read_json<T: DeserializeOwned>(line: &UnixStream) -> io::Result<T> {
    let mut text = String::new();
    BufReader::new(line).read_line(&mut text)?;
    Ok(serde_json::from_str(&text)?)
}

/// Waits until one of `fds` is readable or closed, or `timeout` passes. Returns each one's events.
pub fn wait<const N: usize>(
    fds: [Option<BorrowedFd<'_>>; N],
    timeout: Duration,
) -> io::Result<[PollFlags; N]> {
    let mut polled: Vec<_> =
        fds.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    match rustix::event::poll(&mut polled, Timespec::try_from(timeout).ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut events = polled.iter().map(PollFd::revents);
    Ok(fds.map(|fd| fd.and_then(|_| events.next()).unwrap_or(PollFlags::empty())))
}
