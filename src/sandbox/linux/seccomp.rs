//! The seccomp filters, which block what Landlock and namespaces leave open on this host. Each
//! filter has one action: it fails its calls as forbidden, unsupported or not implemented, or it
//! passes them to the keeper (see `broker`).

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::*;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::{broker, checked};
use crate::sandbox::{JobPlan, Profile};

/// Parts of the kernel that no test needs, and ways to leave or rebuild the sandbox.
const NEVER: &[c_long] = &[
    SYS_unshare,
    SYS_setns,
    SYS_mount,
    SYS_umount2,
    SYS_pivot_root,
    SYS_open_tree,
    SYS_move_mount,
    SYS_fsopen,
    SYS_mount_setattr,
    SYS_open_by_handle_at,
    SYS_bpf,
    SYS_perf_event_open,
    SYS_userfaultfd,
    SYS_keyctl,
    SYS_add_key,
    SYS_request_key,
    SYS_syslog,
    SYS_ioprio_set,
];

const DEBUGGING: &[c_long] = &[SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev];

/// Calls on IPC objects, which outlive their process and, without an IPC namespace, are shared with
/// the whole host.
const SHARED_IPC: &[c_long] = &[
    SYS_shmget,
    SYS_shmat,
    SYS_shmctl,
    SYS_semget,
    SYS_semop,
    SYS_semtimedop,
    SYS_semctl,
    SYS_msgget,
    SYS_msgsnd,
    SYS_msgrcv,
    SYS_msgctl,
    SYS_mq_open,
    SYS_mq_unlink,
];

const ATTRIBUTES: &[c_long] = &[
    SYS_setxattr,
    SYS_lsetxattr,
    SYS_fsetxattr,
    SYS_removexattr,
    SYS_lremovexattr,
    SYS_fremovexattr,
];

/// Calls whose arguments or targets a filter cannot inspect. They fail with `ENOSYS`, which makes
/// programs fall back on older calls.
const OPAQUE: &[c_long] =
    &[SYS_clone3, SYS_openat2, SYS_io_uring_setup, SYS_pidfd_open, SYS_pidfd_send_signal];

/// The number of `fchmodat2`. Every call from this number up fails with `ENOSYS`. That includes the
/// x32 ABI, whose numbers are higher.
const FIRST_UNKNOWN: u32 = 452;

const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const FS_IOC_FSSETXATTR: c_int = 0x401c_5820;

/// Installs the filters for `plan`. Returns the listener for brokered calls, if there are any.
pub fn install(plan: &JobPlan) -> io::Result<Option<OwnedFd>> {
    let mut absent = SyscallRules::default();
    absent.always(OPAQUE);
    load(&absent.compile(fail(ENOSYS))?, 0)?;
    load(&unknown_calls(), 0)?;
    load(&forbidden(plan).compile(fail(EPERM))?, 0)?;
    load(&sockets(plan).compile(fail(EAFNOSUPPORT))?, 0)?;
    if !plan.layers.namespaces {
        let mut unsupported = SyscallRules::default();
        unsupported.always(ATTRIBUTES);
        load(&unsupported.compile(fail(EOPNOTSUPP))?, 0)?;
    } else if !plan.serves && !plan.brokers_sockets() {
        return Ok(None);
    }
    let brokered = brokered(plan);
    match load(&brokered.compile(SECCOMP_RET_USER_NOTIF)?, SECCOMP_FILTER_FLAG_NEW_LISTENER) {
        // SAFETY: with that flag the call returns a new descriptor, which nothing else owns.
        Ok(listener) => Ok(Some(unsafe { OwnedFd::from_raw_fd(listener) })),
        // A process can have only one seccomp listener, and a container runtime may have installed
        // it already. In that case the brokered calls are refused.
        Err(error) if error.raw_os_error() == Some(EBUSY) => {
            load(&brokered.compile(fail(EPERM))?, 0).map(|_| None)
        }
        Err(error) => Err(error),
    }
}

fn forbidden(plan: &JobPlan) -> SyscallRules {
    let mut calls = SyscallRules::default();
    calls.always(NEVER);
    calls.when(SYS_clone, [(0, MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER)]);
    calls.when(SYS_setpriority, [(0, Ne, PRIO_PROCESS as c_int)]);
    // These ioctls inject input into a terminal, set a file's flags, or direct SIGIO to another
    // process.
    for request in
        [TIOCSTI as c_int, FS_IOC_SETFLAGS as c_int, FS_IOC_FSSETXATTR, FIOSETOWN, SIOCSPGRP]
    {
        calls.when(SYS_ioctl, [(1, Eq, request)]);
    }
    for command in [F_SETOWN, F_SETOWN_EX] {
        calls.when(SYS_fcntl, [(1, Eq, command)]);
    }
    if plan.brokers_sockets() {
        // With `MSG_FASTOPEN`, a send opens a connection without the `connect` that is checked.
        for (call, at) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
            calls.when(call, [(at, MaskedEq(MSG_FASTOPEN as u64), MSG_FASTOPEN)]);
        }
    }
    if plan.profile == Profile::Strict {
        calls.always(DEBUGGING);
    }
    if plan.profile == Profile::Strict || !plan.layers.namespaces {
        calls.always(SHARED_IPC);
    }
    if !plan.layers.namespaces {
        // Before its third ABI, Landlock lets a file that is not opened for writing be truncated.
        for mode in [O_RDONLY, O_RDWR | O_WRONLY] {
            let truncates =
                |at| [(at, MaskedEq((O_RDWR | O_WRONLY | O_TRUNC) as u64), mode | O_TRUNC)];
            calls.when(SYS_openat, truncates(2));
            #[cfg(target_arch = "x86_64")]
            calls.when(SYS_open, truncates(1));
        }
        #[cfg(target_arch = "x86_64")]
        calls.always(&[SYS_utime, SYS_utimes, SYS_futimesat]);
    }
    calls
}

/// Refuses the sockets that could reach beyond the job.
fn sockets(plan: &JobPlan) -> SyscallRules {
    let mut calls = SyscallRules::default();
    let is_apart = plan.layers.namespaces;
    let of_kind = |kind| (1, MaskedEq(0xf), kind);
    if plan.profile == Profile::Strict && !plan.network {
        calls.always(&[SYS_socket]);
    } else {
        let netlink = (is_apart || plan.network).then_some(AF_NETLINK);
        let families = [AF_UNIX, AF_INET, AF_INET6].into_iter().chain(netlink);
        calls.when(SYS_socket, families.map(|family| (0, Ne, family)));
    }
    if plan.brokers_sockets() {
        // A datagram can be sent to any address without a `connect` call for the keeper to check.
        for kind in (0..0x10).filter(|kind| *kind != SOCK_STREAM) {
            let family = is_apart.then_some((0, Eq, AF_UNIX));
            calls.when(SYS_socket, [of_kind(kind)].into_iter().chain(family));
        }
    }
    if plan.brokers_sockets() || plan.profile == Profile::Strict && !plan.network {
        // A datagram socket made by `socketpair` can also send to any address.
        [SOCK_DGRAM, SOCK_RAW].into_iter().for_each(|it| calls.when(SYS_socketpair, [of_kind(it)]));
    }
    calls
}

fn brokered(plan: &JobPlan) -> SyscallRules {
    let mut calls = SyscallRules::default();
    if plan.serves || !plan.layers.namespaces {
        for (call, target) in broker::ON_PROCESSES {
            // Zero means the caller or its group, both within the job.
            calls.when(call, [(target, Ne, 0)]);
        }
    }
    if !plan.layers.namespaces {
        calls.always(broker::ON_FILES);
    }
    if plan.brokers_sockets() {
        calls.always(&[SYS_connect]);
        if !plan.layers.namespaces {
            calls.when(SYS_socket, [(0, Ne, AF_UNIX)]);
        }
    }
    calls
}

/// The system calls that a filter matches. A call matches if all the tests of any one of its cases
/// hold. A call with no cases always matches.
#[derive(Default)]
struct SyscallRules(BTreeMap<c_long, Vec<Vec<ArgumentTest>>>);

/// An argument's position, a comparison, and a value.
type ArgumentTest = (u8, SeccompCmpOp, c_int);

impl SyscallRules {
    fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|call| (*call, Vec::new())));
    }

    fn when(&mut self, call: c_long, all_of: impl IntoIterator<Item = ArgumentTest>) {
        self.0.entry(call).or_default().push(all_of.into_iter().collect());
    }

    /// A program that gives `answer` to these calls and allows the rest.
    fn compile(&self, answer: u32) -> io::Result<BpfProgram> {
        let condition = |(at, comparison, value): &ArgumentTest| {
            SeccompCondition::new(*at, SeccompCmpArgLen::Dword, comparison.clone(), *value as u64)
        };
        let rule = |tests: &Vec<ArgumentTest>| {
            SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)
        };
        let build = || {
            let rules = self.0.iter().map(|(call, cases)| {
                cases.iter().map(rule).collect::<Result<_, _>>().map(|rules| (*call, rules))
            });
            let rules = rules.collect::<Result<_, _>>()?;
            let arch = std::env::consts::ARCH.try_into()?;
            BpfProgram::try_from(SeccompFilter::new(
                rules,
                SeccompAction::Allow,
                SeccompAction::Log,
                arch,
            )?)
        };
        // seccompiler has no action for user notification, so the filter is built with `Log` as a
        // placeholder, which is then replaced with `answer`.
        let mut program = build().map_err(io::Error::other)?;
        for step in &mut program {
            if (u32::from(step.code), step.k) == (BPF_RET | BPF_K, SECCOMP_RET_LOG) {
                step.k = answer;
            }
        }
        Ok(program)
    }
}

/// A filter that fails every call from [`FIRST_UNKNOWN`] up. It is written directly in BPF, because
/// seccompiler cannot match a range of call numbers.
fn unknown_calls() -> BpfProgram {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, FIRST_UNKNOWN, 1),
        step(BPF_RET | BPF_K, fail(ENOSYS), 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
    ]
}

fn fail(errno: c_int) -> u32 {
    SECCOMP_RET_ERRNO | errno as u32
}

fn load(program: &BpfProgram, flags: c_ulong) -> io::Result<c_int> {
    let program =
        sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: seccompiler's `sock_filter` has the kernel's layout. The kernel only reads `len`
    // instructions, which stay borrowed for the whole call.
    let returned =
        checked(unsafe { syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) });
    Ok(returned? as c_int)
}
