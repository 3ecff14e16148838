//! The sandbox, on each kind of host that this one can act as.

mod denials;
mod reach;
mod toolchains;

use std::path::{Path, PathBuf};
use std::time::Duration;

use restitch::internals::Cancel;
use restitch::internals::sandbox::{Finished, Job, Layers, Limits, Options, Sandbox};

/// The newest host, Ubuntu 22.04 (twice), Ubuntu 24.04, RHEL 9, and Docker on three kernels.
const HOSTS: [Layers; 8] = [
    Layers { landlock: 9, namespaces: true },
    Layers { landlock: 1, namespaces: true },
    Layers { landlock: 4, namespaces: true },
    Layers { landlock: 4, namespaces: false },
    Layers { landlock: 0, namespaces: true },
    Layers { landlock: 1, namespaces: false },
    Layers { landlock: 6, namespaces: false },
    Layers { landlock: 9, namespaces: false },
];

/// Names a copy of the binary that another user can reach.
const BINARY: &str = "TEST_RESTITCH_BINARY";

fn binary() -> PathBuf {
    std::env::var_os(BINARY).unwrap_or(env!("CARGO_BIN_EXE_restitch").into()).into()
}

fn options() -> Options {
    Options { supervisor: Some(binary()), ..Options::default() }
}

/// A sandbox for each of `hosts` that this machine has the layers for.
fn sandboxes(hosts: &[Layers]) -> Vec<Sandbox> {
    let here = Sandbox::start(&options()).unwrap().layers();
    let possible =
        |host: &&Layers| here.namespaces >= host.namespaces && here.landlock >= host.landlock;
    let mut hosts: Vec<_> = hosts.iter().filter(possible).copied().collect();
    if hosts.is_empty() {
        hosts.push(here);
    }
    let start = |host| Sandbox::start(&Options { at_most: Some(host), ..options() }).unwrap();
    hosts.into_iter().map(start).collect()
}

fn shell(script: &str, dir: &Path) -> Job {
    let limits = Limits::new(Duration::from_secs(60), 2 << 30, 1 << 20);
    Job::toolchain(["sh", "-ec", script].map(Into::into).into(), dir.into(), limits)
}

fn run(sandbox: &Sandbox, job: &Job) -> Finished {
    sandbox.run(job, &Cancel::default()).unwrap()
}

fn printed(finished: &Finished) -> String {
    String::from_utf8_lossy(&[&finished.stdout[..], &finished.stderr].concat()).into()
}
