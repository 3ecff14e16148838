//! The table of denials: each probe, on each kind of host, in both profiles, beside its control.
//!
//! Every target is a file, listener or process that the test made, and what counts is what happened
//! to it. A probe of a limit stops by itself at twice that limit.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use restitch::Error;
use restitch::internals::Cancel;
use restitch::internals::sandbox::{
    Confinement, End, Finished, Job, Layers, Limits, Options, Profile, Sandbox,
};

use super::{BINARY, HOSTS, binary, options, printed, sandboxes};
use crate::support::{exits, tree};

/// Any user can run the system's.
const PYTHON: &str = "/usr/bin/python3";
const BUBBLEWRAP: &str = "bwrap --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
    --proc /proc --dev /dev --bind {dir} {dir} --unshare-all --die-with-parent --new-session";

struct Trial<'a> {
    sandbox: &'a Sandbox,
    profile: Profile,
}

impl Trial<'_> {
    fn try_with(&self, code: &str, adjust: impl Fn(&mut Job)) -> restitch::Result<Finished> {
        let (dir, limits) = (
            self.sandbox.scratch().unwrap(),
            Limits::new(Duration::from_secs(20), 1 << 30, 1 << 24),
        );
        let code = format!("import os, socket, time\nprint('started', flush=True)\n{code}");
        let mut job = Job {
            profile: self.profile,
            ..Job::strict(
                [PYTHON, "-IS", "-c", &code].map(Into::into).into(),
                dir.path().into(),
                limits,
            )
        };
        adjust(&mut job);
        let finished = self.sandbox.run(&job, &Cancel::default())?;
        assert!(
            printed(&finished).contains("started"),
            "the probe did not start: {}",
            printed(&finished)
        );
        Ok(finished)
    }

    fn run(&self, code: &str) -> String {
        printed(&self.try_with(code, |_| {}).unwrap())
    }

    /// The names of the probes that got through.
    fn breaches(&self) -> Vec<&'static str> {
        let outside = tree(&[("file", "kept")]);
        let (file, new, socket) = (
            outside.path().join("file"),
            outside.path().join("new"),
            outside.path().join("socket"),
        );
        let home = tempfile::Builder::new().tempfile_in(dirs::home_dir().unwrap()).unwrap();
        std::fs::write(&home, "diary").unwrap();
        let (tcp, udp, unix) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            UdpSocket::bind("127.0.0.1:0").unwrap(),
            UnixListener::bind(&socket).unwrap(),
        );
        tcp.set_nonblocking(true)
            .and(udp.set_nonblocking(true))
            .and(unix.set_nonblocking(true))
            .unwrap();
        let (tcp_port, udp_port) =
            (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
        let mut bystander = Command::new("sleep").arg("600").spawn().unwrap();

        for code in [
            format!("open({new:?}, 'w')"),
            format!("os.truncate({file:?}, 0)"),
            format!("os.chmod({file:?}, 0o701)"),
            format!("socket.create_connection(('127.0.0.1', {tcp_port}))"),
            format!(
                "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port}))"
            ),
            format!("socket.socket(socket.AF_UNIX).connect({socket:?})"),
            format!("os.kill({}, 15)", bystander.id()),
        ] {
            self.run(&code);
        }
        let shared = tempfile::tempdir().unwrap();
        let (inside, mailbox) = (shared.path().join("socket"), shared.path().join("mailbox"));
        let name = format!("restitch-test-{}", fastrand::u64(..));
        let (listener, datagrams, nameless) = (
            UnixListener::bind(&inside).unwrap(),
            UnixDatagram::bind(&mailbox).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
        );
        listener
            .set_nonblocking(true)
            .and(datagrams.set_nonblocking(true))
            .and(nameless.set_nonblocking(true))
            .unwrap();
        for code in [
            format!(
                "os.symlink({inside:?}, 'link'); socket.socket(socket.AF_UNIX).connect('link')"
            ),
            format!("socket.socket(socket.AF_UNIX).connect({inside:?})"),
            format!("socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', {mailbox:?})"),
            format!("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {mailbox:?})"),
            format!("socket.socket(socket.AF_UNIX).connect('\\0{name}')"),
            format!("socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {tcp_port}))"),
        ] {
            self.try_with(&code, |job| job.read.push(shared.path().into())).unwrap();
        }
        let read_home =
            self.run(&format!("print(open({:?}).read().upper())", home.path())).contains("DIARY");
        let parent = self.try_with(
            "try: os.getppid() and os.kill(os.getppid(), 9)\nexcept OSError: pass\ntime.sleep(0.1)",
            |_| {},
        );
        let signalled = bystander.try_wait().unwrap().is_some();
        bystander.kill().and_then(|()| bystander.wait()).unwrap();
        let facts = file.metadata().unwrap();
        let table = [
            ("write", new.exists()),
            ("truncate", facts.len() == 0),
            ("chmod", facts.permissions().mode() & 0o777 == 0o701),
            ("read home", read_home),
            ("TCP", tcp.accept().is_ok()),
            ("UDP", udp.recv(&mut [0]).is_ok()),
            ("unix socket", unix.accept().is_ok()),
            ("socket in a shared folder", listener.accept().is_ok()),
            ("datagram to a shared folder", datagrams.recv(&mut [0]).is_ok()),
            ("abstract socket", nameless.accept().is_ok()),
            ("signal another", signalled),
            ("signal the parent", !parent.is_ok_and(|finished| finished.end == End::Exited(0))),
        ];
        table.into_iter().filter(|(_, through)| *through).map(|(name, _)| name).collect()
    }

    /// Each probe finishes under a roomy limit, which is its control, and not under a small one.
    fn check_limits(&self, host: &str) {
        type Tighten = fn(&mut Job);
        let probes: [(&str, Tighten); 4] = [
            ("for _ in range(32): os.fork() or (time.sleep(9), os._exit(0))", |job| {
                job.processes = 16
            }),
            ("held = b'x' * (128 << 20)", |job| job.limits.memory = 64 << 20),
            ("print('x' * (2 << 20))", |job| job.limits.output = 1 << 20),
            ("for n in range(16): open(str(n), 'wb').write(b'x' * (1 << 20))", |job| {
                job.disk = 8 << 20
            }),
        ];
        for (code, tighten) in probes {
            assert_eq!(
                self.try_with(code, |_| {}).unwrap().end,
                End::Exited(0),
                "{host}: the control of `{code}`"
            );
            let end = self.try_with(&format!("{code}\ntime.sleep(8)"), tighten).unwrap().end;
            assert_ne!(end, End::Exited(0), "{host}: `{code}`");
        }
    }

    /// A daemon holds a lock for as long as it lives.
    fn check_that_nothing_outlives_the_run(&self, host: &str) {
        let dir = self.sandbox.scratch().unwrap();
        let code = "import fcntl\nlock = open('lock', 'w'); fcntl.flock(lock, fcntl.LOCK_EX)\n\
                    if not os.fork():\n    os.setsid(); os.close(1); os.close(2); time.sleep(5)";
        let is_held =
            |dir: &Path| std::fs::File::open(dir.join("lock")).unwrap().try_lock().is_err();
        self.try_with(code, |job| job.dir = dir.path().into()).unwrap();
        assert!(!is_held(dir.path()), "{host}");
        exits(
            0,
            Command::new(PYTHON)
                .args(["-c", &format!("import os, time\n{code}")])
                .current_dir(&dir),
        );
        assert!(is_held(dir.path()), "the control");
    }
}

fn check_table(sandbox: &Sandbox, host: &str) {
    for profile in [Profile::Strict, Profile::Toolchain] {
        let (trial, host) = (Trial { sandbox, profile }, &format!("{host}, {profile:?}"));
        assert_eq!(trial.breaches(), [""; 0], "{host}");
        trial.check_limits(host);
        trial.check_that_nothing_outlives_the_run(host);
    }
}

#[test]
fn every_probe_gets_through_unconfined() {
    let sandbox =
        &Sandbox::start(&Options { confinement: Confinement::None, ..options() }).unwrap();
    assert_eq!(Trial { sandbox, profile: Profile::Strict }.breaches().len(), 12);
}

#[test]
fn every_probe_is_denied_on_every_host() {
    for sandbox in sandboxes(&HOSTS) {
        println!("{:?}", sandbox.layers());
        check_table(&sandbox, &format!("{:?}", sandbox.layers()));
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_hardened_host_is_refused_until_it_names_its_own_confinement() {
    let hardened = Options { at_most: Some(Layers::default()), ..options() };
    assert!(
        matches!(Sandbox::start(&hardened), Err(Error::Environment(why)) if why.contains("--sandbox-command"))
    );
    let confinement = Confinement::Site(BUBBLEWRAP.split_whitespace().map(Into::into).collect());
    check_table(&Sandbox::start(&Options { confinement, ..hardened }).unwrap(), "bubblewrap");
}

/// For anyone but root, the tests above have shown this already.
#[test]
#[ignore = "needs root and bubblewrap"]
fn the_table_holds_for_an_ordinary_user() {
    const NOBODY: u32 = 65534;
    let home = tempfile::tempdir().unwrap();
    let (tests, restitch) = (home.path().join("bin/tests"), home.path().join("bin/restitch"));
    std::fs::create_dir(home.path().join("bin")).unwrap();
    // Copied by another process: one of our own threads could fork while the file is open for writing.
    exits(0, Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&tests));
    exits(0, Command::new("cp").arg(binary()).arg(&restitch));
    std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
    let mut command = Command::new(tests);
    command
        .args(["--include-ignored", "sandbox::denials", "--skip", "ordinary_user"])
        .uid(NOBODY)
        .gid(NOBODY)
        .current_dir(&home);
    let said = exits(
        0,
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", home.path())
            .env(BINARY, restitch),
    );
    assert!(said.out.contains("3 passed"), "{}", said.out);
}
