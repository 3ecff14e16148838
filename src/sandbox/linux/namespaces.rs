//! Sets up a job's namespaces. The job gets a root file system that holds only the paths in its
//! plan, read-only except for its own folders. It also gets its own process ids and, unless the
//! network is allowed, a network with only a loopback interface.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags,
    MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Gid, Uid};
use rustix::thread::UnshareFlags;

use super::caller::link_to;
use super::checked;
use super::confine::DEVICES;
use crate::sandbox::{JobPlan, Overlay, Profile};

/// The `clone` flags for the namespaces that a keeper starts in. [`enter`] adds a network namespace
/// if the plan needs one.
pub fn fresh() -> i32 {
    libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC
}

/// Sets up the [`fresh`] namespaces of this process, keeping the same user and group ids as
/// outside. Returns a descriptor for the upper folder of each overlay, because those folders cannot
/// be reached by path afterwards.
pub fn enter(plan: &JobPlan, (uid, gid): (Uid, Gid)) -> io::Result<Vec<OwnedFd>> {
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{0} {0} 1", uid.as_raw()))?;
    fs::write("/proc/self/gid_map", format!("{0} {0} 1", gid.as_raw()))?;
    // Set this now, because the new /proc will be read-only. The job inherits it from the keeper.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    if !plan.network {
        // SAFETY: `unshare` is unsafe only when it unshares the descriptor table, and `NEWNET` does
        // not.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
        if plan.profile == Profile::Toolchain {
            raise_loopback()?;
        }
    }
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let view = MountTree::of(plan)?;
    let uppers = plan.overlays.iter().map(|it| open(&it.upper)).collect::<io::Result<_>>()?;
    pivot_to_empty_root(plan)?;
    // The host's root is unmounted by now, so a symlink in a job's folder cannot redirect these
    // mounts or the files made for them to the host.
    view.furnish()?;
    make_read_only(&open("/".as_ref())?, 0).map(|()| uppers)
}

fn open(folder: &Path) -> io::Result<OwnedFd> {
    Ok(fs::File::open(folder)?.into())
}

/// The entries of the new root. They are sorted by path, so a parent is mounted before its
/// children.
#[derive(Default)]
struct MountTree(BTreeMap<PathBuf, MountEntry>);

enum MountEntry {
    Link(PathBuf),
    /// A detached copy of a mount.
    Tree(OwnedFd),
}

impl MountTree {
    fn of(plan: &JobPlan) -> io::Result<Self> {
        let mut view = Self::default();
        let readable = plan.read.iter().map(PathBuf::as_path).chain(DEVICES.map(Path::new));
        for path in readable.filter(|path| path.exists()) {
            let real = view.follow(path)?;
            let in_writable = plan.write.iter().any(|dir| real.starts_with(&dir.at));
            if plan.overlays.iter().any(|it| real.starts_with(&it.at)) {
                continue;
            }
            let mut trees = real.ancestors().filter_map(|above| view.0.get(above));
            if in_writable || !trees.any(|entry| matches!(entry, MountEntry::Tree(_))) {
                let tree = copy_mount(&real)?;
                make_read_only(&tree, libc::AT_RECURSIVE)?;
                view.0.insert(real, MountEntry::Tree(tree));
            }
        }
        for dir in &plan.write {
            view.0.insert(dir.at.clone(), MountEntry::Tree(copy_mount(&dir.source)?));
        }
        for overlay in &plan.overlays {
            view.0.insert(overlay.at.clone(), MountEntry::Tree(mount_overlay(overlay)?));
        }
        for (name, fd) in [("fd", ""), ("stdin", "0"), ("stdout", "1"), ("stderr", "2")] {
            let target = Path::new("/proc/self/fd").join(fd);
            view.0.insert(Path::new("/dev").join(name), MountEntry::Link(target));
        }
        Ok(view)
    }

    /// Resolves `path`, which must exist, and records each symlink on the way so that it is
    /// recreated in the new root. For example, `/bin` is often a symlink.
    fn follow(&mut self, path: &Path) -> io::Result<PathBuf> {
        let mut real = PathBuf::new();
        for part in path.components() {
            let next = real.join(part);
            if let Ok(target) = next.read_link() {
                real = self.follow(&real.join(&target))?;
                self.0.insert(next, MountEntry::Link(target));
            } else if part == std::path::Component::ParentDir {
                real.pop();
            } else {
                real = next;
            }
        }
        Ok(real)
    }

    fn furnish(self) -> io::Result<()> {
        for (path, entry) in self.0 {
            let place = || -> io::Result<()> {
                if path.symlink_metadata().is_err() {
                    fs::create_dir_all(path.parent().unwrap_or(&path))?;
                    match &entry {
                        MountEntry::Link(target) => symlink(target, &path)?,
                        MountEntry::Tree(tree) if is_dir(tree)? => fs::create_dir(&path)?,
                        MountEntry::Tree(_) => fs::write(&path, "")?,
                    }
                }
                if let MountEntry::Tree(tree) = &entry {
                    mount::move_mount(
                        tree,
                        "",
                        CWD,
                        &path,
                        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
                    )?;
                }
                Ok(())
            };
            place().map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        }
        Ok(())
    }
}

fn is_dir(tree: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir())
}

fn copy_mount(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(mount::open_tree(CWD, path, flags | OpenTreeFlags::AT_RECURSIVE)?)
}

/// The layers are named by descriptor, since a comma or a colon in a path would be read as syntax.
fn mount_overlay(Overlay { at, upper, work }: &Overlay) -> io::Result<OwnedFd> {
    let system = mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    let layers = [("lowerdir", open(at)?), ("upperdir", open(upper)?), ("workdir", open(work)?)];
    for (role, folder) in &layers {
        mount::fsconfig_set_string(&system, *role, link_to(folder))?;
    }
    // Without `volatile`, the end of each job would flush the whole disk.
    ["userxattr", "volatile"].iter().try_for_each(|it| mount::fsconfig_set_flag(&system, *it))?;
    mount::fsconfig_create(&system)?;
    Ok(mount::fsmount(system, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)?)
}

fn make_read_only(tree: &OwnedFd, flags: i32) -> io::Result<()> {
    let attr_set = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID;
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let fd = tree.as_raw_fd();
    let flags = flags | libc::AT_EMPTY_PATH;
    let size = size_of_val(&change);
    // SAFETY: the kernel only reads the empty path and `size` bytes of `change`.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &change, size)
    })?;
    Ok(())
}

/// Switches to a new root that holds only `/proc` and `/dev/shm`. It is first mounted over `/dev`,
/// because every host has that folder. The mounts of the devices that jobs need were copied
/// earlier.
fn pivot_to_empty_root(plan: &JobPlan) -> io::Result<()> {
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    mount::mount("tmpfs", "/dev", "tmpfs", plain, c"mode=755")?;
    std::env::set_current_dir("/dev")?;
    fs::create_dir("proc")?;
    // Read-only, because root needs no capability to write much of /proc/sys.
    mount::mount("proc", "proc", "proc", plain | MountFlags::NOEXEC | MountFlags::RDONLY, None)?;
    fs::create_dir_all("dev/shm")?;
    let size = std::ffi::CString::new(format!("size={}", plan.limits.memory.min(plan.disk)))?;
    mount::mount("tmpfs", "dev/shm", "tmpfs", plain, size.as_c_str())?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: `ifreq` is plain data, for which zero is valid, and the ioctl only reads it.
    checked(unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    })?;
    Ok(())
}
