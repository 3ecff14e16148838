//! The steps by which a job's process confines itself between fork and exec. It starts a new
//! session, sets resource limits, drops privileges, applies Landlock, and finally applies seccomp.

use std::io;
use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use rustix::process::{self, Resource, Rlimit, Signal};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::seccomp;
use crate::error::{Blame, Result};
use crate::sandbox::{JobPlan, Profile};

/// The only devices that a job may open.
pub const DEVICES: [&str; 5] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// The newest Landlock ABI whose access rights the rules below have been written for.
const NEWEST_ABI: u32 = 9;

/// The kernel's Landlock ABI version, capped at [`NEWEST_ABI`], or 0 if Landlock is unavailable.
pub fn landlock_abi() -> u32 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag and no attributes, the call only returns a number.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, VERSION) };
    u32::try_from(abi).unwrap_or(0).min(NEWEST_ABI)
}

/// Confines this process irreversibly. Returns the seccomp listener on which the keeper receives
/// brokered system calls, if the plan has any.
pub fn apply(plan: &JobPlan) -> Result<Option<OwnedFd>> {
    detach(plan).or_environment(|| "cannot set a job's limits")?;
    if !plan.layers.any() {
        // A `--sandbox-command` may be setuid and may need to mount. The steps below would stop it.
        return Ok(None);
    }
    drop_privileges().or_environment(|| "cannot drop a job's privileges")?;
    if plan.layers.landlock > 0 {
        restrict_files(plan).or_environment(|| "cannot apply Landlock")?;
    }
    seccomp::install(plan).or_environment(|| "cannot apply seccomp")
}

fn detach(plan: &JobPlan) -> io::Result<()> {
    process::setsid()?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if plan.serves {
        process::set_child_subreaper(Some(process::getpid()))?;
    }
    std::env::set_current_dir(&plan.cwd)?;
    // If the host runs out of memory, the kernel should kill this process and not the one that
    // holds the model. This is only a preference, so a failure is ignored.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    limit(Resource::Core, 0)?;
    limit(Resource::Fsize, plan.disk)?;
    // The keeper enforces the plan's exact limits by polling. These looser kernel limits stop a job
    // that grows too fast for the polling, or that survives its keeper.
    if !plan.limits.is_renewable {
        limit(Resource::Cpu, plan.limits.cpu.as_secs().saturating_add(5))?;
    }
    if plan.profile == Profile::Strict {
        // Each new thread reserves a stack as large as the main thread's, and that counts towards
        // `RLIMIT_DATA` even if it is never used.
        let spare = plan.stack.unwrap_or(0).saturating_mul(8).saturating_add(2 << 30);
        limit(Resource::Data, plan.limits.memory.saturating_mul(2).saturating_add(spare))?;
    }
    plan.stack.map_or(Ok(()), |bytes| limit(Resource::Stack, bytes))?;
    if plan.layers.namespaces {
        // Outside a user namespace this would count all of the user's processes.
        limit(Resource::Nproc, plan.processes * 2)?;
    }
    Ok(())
}

fn limit(resource: Resource, wanted: u64) -> io::Result<()> {
    let value = Some(process::getrlimit(resource).maximum.map_or(wanted, |hard| hard.min(wanted)));
    Ok(process::setrlimit(resource, Rlimit { current: value, maximum: value })?)
}

/// Drops all capabilities. `no_new_privs` ensures that not even root regains them at exec.
fn drop_privileges() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(thread::set_capabilities(None, sets)?)
}

fn restrict_files(plan: &JobPlan) -> Result<(), RulesetError> {
    let abi = ABI::from(plan.layers.landlock as i32);
    let all = AccessFs::from_all(abi);
    let mut read = AccessFs::from_read(abi);
    if plan.network {
        read |= all & AccessFs::ResolveUnix;
    }
    let use_files = all & (AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate);

    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(all)?;
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    // These rules skip a path that does not exist, and give a file only the rights of a file.
    let rules = ruleset
        .create()?
        .add_rules(path_beneath_rules(plan.writable(), all))?
        .add_rules(path_beneath_rules(DEVICES, use_files))?;
    let rules = if plan.layers.namespaces {
        // The job's root file system contains only what it may read, so one rule covers it all.
        rules
            .add_rules(path_beneath_rules(["/"], read))?
            .add_rules(path_beneath_rules(["/dev/shm"], all))?
    } else {
        // POSIX semaphores are files in the host's /dev/shm. The job may create and use files
        // there, but may not list the folder.
        let semaphores = use_files | AccessFs::MakeReg | AccessFs::RemoveFile;
        rules
            .add_rules(path_beneath_rules(&plan.read, read))?
            .add_rules(path_beneath_rules(["/proc"], read))?
            .add_rules(path_beneath_rules(["/dev/shm"], semaphores))?
    };
    rules.restrict_self().map(drop)
}
