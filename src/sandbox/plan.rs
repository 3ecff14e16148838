//! Policy: turns a job, the user's options and the host's layers into a plan that says in full what
//! the program may touch. The keeper enforces a plan and decides nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::{Confinement, Job, Layers, Limits, Options, Profile, paths};
use crate::error::{Blame, Result};

/// Variables that choose or locate a toolchain, besides [`paths::toolchain_homes`].
const TOOLCHAIN_VARIABLES: &str = "PATH USER LOGNAME TZ LANG LC_ALL LD_LIBRARY_PATH LIBRARY_PATH \
    CPATH PKG_CONFIG_PATH CC CXX CFLAGS CXXFLAGS LDFLAGS PYENV_VERSION PYTHONPATH NODE_PATH \
    RUSTUP_TOOLCHAIN RUSTFLAGS GOFLAGS GOMODCACHE CLASSPATH";

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub read: BTreeSet<PathBuf>,
    pub write: Vec<Writable>,
    pub profile: Profile,
    pub layers: Layers,
    pub network: bool,
    pub limits: Limits,
    pub processes: u64,
    pub disk: u64,
    /// The program is a fork server: limits count its children only, and they may not signal it.
    pub serves: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Writable {
    pub source: PathBuf,
    /// Where the program sees it. Without namespaces, the same as `source`.
    pub at: PathBuf,
}

pub struct Planner {
    pub layers: Layers,
    options: Options,
    /// What every job reads.
    common: Vec<PathBuf>,
    toolchains: OnceLock<BTreeSet<PathBuf>>,
}

impl Planner {
    pub fn new(options: &Options) -> Result<Self> {
        let mut common = paths::system();
        for path in &options.allow_read {
            let what = || format!("--allow-read {}", path.display());
            path.metadata().or_input(what)?;
            common.push(std::path::absolute(path).or_input(what)?);
        }
        let layers = Layers::default();
        Ok(Self { layers, options: options.clone(), common, toolchains: OnceLock::new() })
    }

    pub fn confinement(&self) -> &Confinement {
        &self.options.confinement
    }

    /// `private` is an empty folder to serve as HOME and TMPDIR; without one, the job's own does.
    pub fn plan(&self, job: &Job, private: Option<&Path>) -> Result<Plan> {
        let place = |source: &Path, at: Option<&Path>| -> Result<Writable> {
            let what = || format!("cannot run tests in {}", source.display());
            let source = source.canonicalize().or_environment(what)?;
            let at = at.filter(|_| self.layers.namespaces).unwrap_or(&source);
            Ok(Writable { at: at.canonicalize().unwrap_or(at.into()), source })
        };
        let dir = place(&job.dir, job.mount_at.as_deref())?;
        let private = private.map(|private| place(private, Some("/tmp".as_ref()))).transpose()?;
        let home = private.as_ref().unwrap_or(&dir).at.clone();
        let mut layers = self.layers;
        if layers.namespaces && layers.landlock == 1 && job.profile == Profile::Toolchain {
            // The first ABI forbids every rename between folders, which compilers rely on.
            layers.landlock = 0;
        }
        let more = job.write.iter().map(|folder| place(folder, None));
        Ok(Plan {
            argv: self.argv(job, &dir.at),
            env: self.env(job, &home),
            cwd: dir.at.clone(),
            read: self.read(job, &dir),
            write: private.into_iter().chain([dir]).map(Ok).chain(more).collect::<Result<_>>()?,
            profile: job.profile,
            layers,
            network: self.options.allow_network,
            limits: job.limits,
            processes: job.processes,
            disk: job.disk,
            serves: false,
        })
    }

    fn argv(&self, job: &Job, dir: &Path) -> Vec<OsString> {
        let Confinement::Site(command) = &self.options.confinement else {
            return job.argv.clone();
        };
        let site = command.iter().map(|word| word.replace("{dir}", &dir.to_string_lossy()).into());
        site.chain(job.argv.iter().cloned()).collect()
    }

    fn env(&self, job: &Job, home: &Path) -> Vec<(OsString, OsString)> {
        let inherit = |name: &str| Some((name.into(), std::env::var_os(name)?));
        let mut env = BTreeMap::<OsString, OsString>::from([
            ("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into()),
            ("LANG".into(), "C.UTF-8".into()),
            ("HOME".into(), home.into()),
            ("TMPDIR".into(), home.into()),
        ]);
        if job.profile == Profile::Toolchain {
            env.extend(TOOLCHAIN_VARIABLES.split_whitespace().filter_map(inherit));
            env.extend(paths::toolchain_homes());
            if !self.options.allow_network {
                env.insert("CARGO_NET_OFFLINE".into(), "true".into());
            }
        } else if matches!(self.options.confinement, Confinement::Site(_)) {
            env.extend(inherit("PATH"));
        }
        env.extend(self.options.env.iter().filter_map(|name| inherit(name)));
        env.extend(job.env.iter().cloned());
        env.into_iter().collect()
    }

    fn read(&self, job: &Job, dir: &Writable) -> BTreeSet<PathBuf> {
        let mut read: BTreeSet<_> = self.common.iter().cloned().collect();
        if job.profile == Profile::Toolchain {
            read.extend(self.toolchains.get_or_init(paths::toolchains).iter().cloned());
        }
        let program = job.argv.first().map(Path::new).filter(|program| program.is_absolute());
        if let Some(program) = program {
            read.extend(program.parent().into_iter().flat_map(paths::programs_in));
            read.insert(program.into());
        }
        // A project's own `bin` may be on PATH. The original must not cover the copy under test.
        read.retain(|path| {
            !path.strip_prefix(&dir.at).is_ok_and(|at| dir.source.join(at).exists())
        });
        read.extend(job.read.iter().cloned());
        read
    }

    pub fn denial_hint(&self, output: &str) -> Option<String> {
        const NETWORK: [&str; 8] = [
            "Network is unreachable",
            "Temporary failure in name resolution",
            "Could not resolve host",
            "Address family not supported",
            "EAFNOSUPPORT",
            "EAI_AGAIN",
            "ENETUNREACH",
            "--offline",
        ];
        const FILES: [&str; 6] = [
            "Permission denied",
            "Operation not permitted",
            "Read-only file system",
            "EACCES",
            "EPERM",
            "EROFS",
        ];
        if !self.layers.any() {
            return None;
        }
        let shows = |signs: &[&str]| signs.iter().any(|sign| output.contains(sign));
        if !self.options.allow_network && shows(&NETWORK) {
            return Some(
                "the sandbox keeps tests off the network; --allow-network lifts that".into(),
            );
        }
        // In a mount namespace a closed file is not denied but absent.
        let hidden = output
            .lines()
            .filter(|line| line.contains("No such file") || line.contains("ENOENT"))
            .flat_map(|line| line.split(|c: char| c.is_whitespace() || "'\"`:,".contains(c)))
            .find(|word| {
                self.layers.namespaces && word.starts_with('/') && Path::new(word).exists()
            });
        if let Some(path) = hidden {
            return Some(format!("the sandbox may hide {path}; --allow-read {path} shows it"));
        }
        shows(&FILES).then(|| {
            "the sandbox lets tests read only the project and toolchains, and write only their \
             copy; --allow-read PATH opens more for reading, and --no-sandbox lifts it all"
                .into()
        })
    }
}
