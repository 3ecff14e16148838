//! Reports which of the sandbox's layers are available, and checks that a sandboxed command cannot
//! write outside its folder.

use std::time::Duration;

use super::{Diagnostic, Status};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::sandbox::{Confinement, Job, Limits, Sandbox};

pub fn checks(sandbox: &Sandbox, cancel: &Cancel) -> Result<Vec<Diagnostic>> {
    let (status, detail) = match (sandbox.confinement(), stops_a_write(sandbox, cancel)?) {
        (Confinement::None, _) => {
            (Status::Warn, "off: with --no-sandbox, tests have all your rights")
        }
        (_, true) => (Status::Ok, "a test cannot write outside its folder"),
        (Confinement::Site(_), false) => {
            (Status::Fail, "--sandbox-command lets a test write outside its folder")
        }
        (Confinement::BuiltIn, false) => (Status::Fail, "a test can write outside its folder"),
    };
    let mut checks = vec![Diagnostic::new("sandbox", status, detail)];
    if *sandbox.confinement() == Confinement::BuiltIn {
        let layers = sandbox.layers();
        checks.push(match layers.landlock {
            0 => Diagnostic::new(
                "landlock",
                Status::Warn,
                "not available; namespaces guard the files",
            ),
            abi => Diagnostic::new("landlock", Status::Ok, format!("ABI {abi}")),
        });
        checks.push(if layers.namespaces {
            Diagnostic::new("namespaces", Status::Ok, "user, mount, pid, network and IPC")
        } else {
            Diagnostic::new(
                "namespaces",
                Status::Warn,
                "not available; tests have no loopback of their own",
            )
        });
        // No separate check is needed, because a sandbox starts only after a test job has run under
        // its seccomp filters.
        checks.push(Diagnostic::new("seccomp", Status::Ok, "filters applied"));
    }
    Ok(checks)
}

fn stops_a_write(sandbox: &Sandbox, cancel: &Cancel) -> Result<bool> {
    let own = sandbox.scratch()?;
    let other = sandbox.scratch()?;
    let target = other.path().join("written");
    let script = r#": > "$0""#;
    let argv = vec!["/bin/sh".into(), "-c".into(), script.into(), target.clone().into()];
    let limits = Limits::new(Duration::from_secs(10), 1 << 30, 1 << 20);
    sandbox.run(&Job::strict(argv, own.path().into(), limits), cancel)?;
    Ok(!target.exists())
}
