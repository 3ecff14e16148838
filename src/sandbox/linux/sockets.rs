//! The keeper's answers to calls on sockets: a job may talk to itself, and to nothing else.
//!
//! An address lies in the job's memory, which could change after our check, so the keeper connects.
//! In namespaces it borrows the job's socket to do so. Docker forbids that, so elsewhere it puts a
//! connected socket in that one's place, which loses any option that was set beforehand.

use std::ffi::OsStr;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags};

use super::broker::{Caller, link_to};
use super::{checked, usage};

/// A listener with a full queue must not keep the keeper from its watch.
const PATIENCE: Duration = Duration::from_secs(1);

/// `socket`, for TCP without a network namespace. Whatever it binds, only this host can reach it.
pub fn open(caller: &Caller<'_>, [family, kind, protocol, ..]: [u64; 6]) -> io::Result<i64> {
    if ![0, libc::IPPROTO_TCP].contains(&(protocol as i32)) {
        return Err(Errno::PROTONOSUPPORT.into());
    }
    let socket = stream(AddressFamily::from_raw(family as _))?;
    caller.give(&socket, None, kind as i32)
}

fn stream(family: AddressFamily) -> io::Result<OwnedFd> {
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    if family != AddressFamily::UNIX {
        let (fd, device) = (socket.as_raw_fd(), c"lo".as_ptr().cast());
        // SAFETY: the kernel reads the two bytes of the name. Only a capability could undo this.
        checked(unsafe {
            libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, device, 2)
        })?;
    }
    Ok(socket)
}

pub fn connect(caller: &Caller<'_>, [fd, address, length, ..]: [u64; 6]) -> io::Result<i64> {
    let (is_apart, mut bytes) = (caller.plan.layers.namespaces, [0; 128]);
    let given = bytes.get_mut(..length as u32 as usize).filter(|it| it.len() >= 2);
    let given = given.ok_or(Errno::INVAL)?;
    caller.read(address, given)?;
    // SAFETY: `given` is as long as we say, and between the shortest address and the longest.
    let mut peer = unsafe { SocketAddrAny::read(given.as_ptr().cast(), given.len() as _) };
    let _file;
    match (peer.address_family(), &given[2..]) {
        (AddressFamily::UNIX, [0, ..]) if is_apart => {}
        (AddressFamily::UNIX, [0, name @ ..]) => {
            let name = format!("@{}", String::from_utf8_lossy(name));
            check_listener(&["unix"], 6, |row| row.get(7) == Some(&&*name))?;
        }
        (AddressFamily::UNIX, path) => {
            let path = path.split(|&byte| byte == 0).next().unwrap_or_default();
            _file = caller.find(libc::AT_FDCWD, OsStr::from_bytes(path).as_ref(), 0)?;
            peer = SocketAddrUnix::new(link_to(&_file))?.into();
        }
        _ if is_apart => {}
        _ => check_port(peer.clone().try_into()?)?,
    }
    if is_apart {
        return patiently(&borrow(caller, fd as i32)?, &peer).map(|()| 0);
    }
    let (socket, flags) = (stream(peer.address_family())?, caller.flags(fd as i32)?);
    patiently(&socket, &peer)?;
    caller.give(&socket, Some(fd as u32), flags).map(|_| 0)
}

fn patiently(socket: &OwnedFd, peer: &SocketAddrAny) -> io::Result<()> {
    let own = sockopt::socket_timeout(socket, Timeout::Send)?;
    sockopt::set_socket_timeout(socket, Timeout::Send, Some(PATIENCE))?;
    let connected = net::connect(socket, peer);
    sockopt::set_socket_timeout(socket, Timeout::Send, own)?;
    Ok(connected?)
}

fn borrow(caller: &Caller<'_>, fd: i32) -> io::Result<OwnedFd> {
    let leader = caller.field("status", "Tgid:", 10)?;
    let process =
        process::pidfd_open(Pid::from_raw(leader).ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
    Ok(process::pidfd_getfd(process, fd, PidfdGetfdFlags::empty())?)
}

fn check_port(peer: SocketAddr) -> io::Result<()> {
    const LISTENING: &str = "0A";
    let host: IpAddr = peer.ip().to_canonical();
    if !(host.is_loopback() || host.is_unspecified()) {
        return Err(Errno::NETUNREACH.into());
    }
    let port = format!(":{:04X}", peer.port());
    check_listener(&["tcp", "tcp6"], 9, |row| row[1].ends_with(&port) && row[3] == LISTENING)
}

/// Refuses unless the job holds a socket among the rows of `/proc/net` that are `meant`, and nobody
/// else listens there. `inode` is the column that names a row's socket.
fn check_listener(
    tables: &[&str],
    inode: usize,
    meant: impl Fn(&[&str]) -> bool,
) -> io::Result<()> {
    let read = |table| std::fs::read(format!("/proc/net/{table}")).unwrap_or_default();
    let bytes = Vec::from_iter(tables.iter().flat_map(read));
    let text = String::from_utf8_lossy(&bytes);
    let rows = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    // A unix socket that has been accepted has its listener's name, and is in the connected state.
    let rows = rows.filter(|row| row.len() > inode && meant(row) && row[5] != "03");
    let listeners = Vec::from_iter(rows.map(|row| format!("socket:[{}]", row[inode])));
    let held = Vec::from_iter(usage::descendants().flat_map(usage::open_files));
    let is_held = |name: &String| held.iter().any(|it| it.as_os_str() == name.as_str());
    let is_own = !listeners.is_empty() && listeners.iter().all(is_held);
    if is_own { Ok(()) } else { Err(Errno::CONNREFUSED.into()) }
}
