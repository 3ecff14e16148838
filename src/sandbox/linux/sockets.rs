//! Lets a sandboxed command, the job, connect only to servers that it has started itself. The kernel
//! passes the job's socket calls to the process that supervises it, the keeper, which runs this code.
//!
//! The address is in the job's memory and could change after it is checked, so the keeper makes the
//! connection itself. With namespaces, it duplicates the job's socket with `pidfd_getfd` and
//! connects that. Docker forbids that call, so without namespaces the keeper connects a new socket
//! and replaces the job's with it. Any option that the job had set on its socket is then lost.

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

use super::caller::{Caller, link_to};
use super::{checked, usage};

/// The timeout for `connect`. Without one, a server with a full backlog would block the keeper and
/// stop it from enforcing the limits.
const PATIENCE: Duration = Duration::from_secs(1);

/// Handles `socket` for TCP when there is no network namespace. The new socket is tied to the
/// loopback device, so only this host can reach it, whichever address the job binds.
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
        let fd = socket.as_raw_fd();
        let device = c"lo".as_ptr().cast();
        // SAFETY: the kernel reads two bytes at `device`, which points to the static string "lo".
        // The job cannot undo this option, because changing it needs a capability.
        checked(unsafe {
            libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, device, 2)
        })?;
    }
    Ok(socket)
}

pub fn connect(caller: &Caller<'_>, [fd, address, length, ..]: [u64; 6]) -> io::Result<i64> {
    let is_apart = caller.plan.layers.namespaces;
    let mut bytes = [0; 128];
    let given = bytes.get_mut(..length as u32 as usize).filter(|it| it.len() >= 2);
    let given = given.ok_or(Errno::INVAL)?;
    caller.read(address, given)?;
    // SAFETY: the pointer and length describe `given`, which is initialised. Its 2 to 128 bytes are
    // enough for an address family, and no more than a `sockaddr_storage`.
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
    let socket = stream(peer.address_family())?;
    let flags = caller.flags(fd as i32)?;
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

/// Succeeds only if something listens at the address and every such listener belongs to the job.
/// `meant` selects the address's rows from these `tables` of `/proc/net`, and `inode` is the index
/// of the column that identifies a row's socket.
fn check_listener(
    tables: &[&str],
    inode: usize,
    meant: impl Fn(&[&str]) -> bool,
) -> io::Result<()> {
    let read = |table| std::fs::read(format!("/proc/net/{table}")).unwrap_or_default();
    let bytes = Vec::from_iter(tables.iter().flat_map(read));
    let text = String::from_utf8_lossy(&bytes);
    let rows = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    // An accepted unix socket is listed under its listener's name, so connected sockets (state 03)
    // are skipped.
    let rows = rows.filter(|row| row.len() > inode && meant(row) && row[5] != "03");
    let listeners = Vec::from_iter(rows.map(|row| format!("socket:[{}]", row[inode])));
    let held = Vec::from_iter(usage::descendants().flat_map(usage::open_files));
    let is_held = |name: &String| held.iter().any(|it| it.as_os_str() == name.as_str());
    let is_own = !listeners.is_empty() && listeners.iter().all(is_held);
    if is_own { Ok(()) } else { Err(Errno::CONNREFUSED.into()) }
}
