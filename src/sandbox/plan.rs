//! The sandbox's policy. It turns a job, the user's options and the host's layers into a [`JobPlan`],
//! which lists everything that the program may access. The keeper only enforces that plan.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::{Confinement, Job, Layers, Limits, Options, Overlay, Profile, paths};
use crate::error::{Blame, Result};

/// Variables that choose or locate a toolchain, besides [`paths::toolchain_homes`].
const TOOLCHAIN_VARIABLES: &str = "PATH USER LOGNAME TZ LANG LC_ALL LD_LIBRARY_PATH LIBRARY_PATH \
    CPATH PKG_CONFIG_PATH CC CXX CFLAGS CXXFLAGS LDFLAGS PYENV_VERSION PYTHONPATH NODE_PATH \
    RUSTUP_TOOLCHAIN RUSTFLAGS GOFLAGS GOMODCACHE CLASSPATH";

#[derive(Debug, Serialize, Deserialize)]
pub struct JobPlan {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    #[serde(with = "crate::text::any_path")]
    pub cwd: PathBuf,
    #[serde(with = "crate::text::any_path::set")]
    pub read: BTreeSet<PathBuf>,
    pub write: Vec<Writable>,
    pub overlays: Vec<Overlay>,
    pub profile: Profile,
    pub layers: Layers,
    pub network: bool,
    pub limits: Limits,
    pub processes: u64,
    pub disk: u64,
    pub stack: Option<u64>,
    /// Whether the program is a fork server. If so, the keeper counts only its children against the
    /// limits, and they may not send it signals.
    pub serves: bool,
}

impl JobPlan {
    /// The folders that the program may write, where it sees them.
    pub fn writable(&self) -> impl Iterator<Item = &PathBuf> {
        self.write.iter().map(|it| &it.at).chain(self.overlays.iter().map(|it| &it.at))
    }

    /// Whether the keeper checks each `connect` call. Mounts alone are not enough, because a
    /// process can connect to a unix socket even on a read-only mount.
    pub fn brokers_sockets(&self) -> bool {
        self.profile == Profile::Toolchain && !self.network
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Writable {
    #[serde(with = "crate::text::any_path")]
    pub source: PathBuf,
    /// Where the program sees it. Without namespaces, the same as `source`.
    #[serde(with = "crate::text::any_path")]
    pub at: PathBuf,
}

pub struct JobPlanner {
    pub layers: Layers,
    options: Options,
    /// The paths that every job may read.
    common: Vec<PathBuf>,
    toolchains: OnceLock<BTreeSet<PathBuf>>,
}

impl JobPlanner {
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

    /// Makes the plan for `job`. `private` is an empty folder to use as HOME and TMPDIR. If it is
    /// `None`, the job's own folder is used.
    pub fn plan(&self, job: &Job, private: Option<&Path>) -> Result<JobPlan> {
        let place = |source: &Path, at: Option<&Path>| -> Result<Writable> {
            let what = || format!("cannot run tests in {}", source.display());
            let source = source.canonicalize().or_environment(what)?;
            let at = if self.layers.namespaces { at.unwrap_or(&source) } else { &source };
            Ok(Writable { at: at.canonicalize().unwrap_or(at.into()), source })
        };
        let dir = place(&job.dir, job.dir_is_tmp.then_some("/tmp".as_ref()))?;
        let private = private.map(|private| place(private, Some("/tmp".as_ref()))).transpose()?;
        let home = private.as_ref().unwrap_or(&dir).at.clone();
        let mut layers = self.layers;
        if layers.namespaces && layers.landlock == 1 && job.profile == Profile::Toolchain {
            // Landlock ABI 1 forbids every rename between folders, and compilers need those, so
            // this job is confined by namespaces without Landlock.
            layers.landlock = 0;
        }
        let more = job.write.iter().map(|folder| place(folder, None));
        Ok(JobPlan {
            argv: self.argv(job, &dir.at),
            env: self.env(job, &home),
            cwd: job.cwd.clone().unwrap_or_else(|| dir.at.clone()),
            read: self.read(job),
            overlays: job.overlays.clone(),
            write: private.into_iter().chain([dir]).map(Ok).chain(more).collect::<Result<_>>()?,
            profile: job.profile,
            layers,
            network: self.options.allow_network,
            limits: job.limits,
            processes: job.processes,
            disk: job.disk,
            stack: job.stack,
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

    fn read(&self, job: &Job) -> BTreeSet<PathBuf> {
        let mut read: BTreeSet<_> = self.common.iter().chain(&job.read).cloned().collect();
        if job.profile == Profile::Toolchain {
            read.extend(self.toolchains.get_or_init(paths::toolchains).iter().cloned());
        }
        let program = job.argv.first().map(Path::new).filter(|program| program.is_absolute());
        read.extend(program.into_iter().flat_map(paths::program));
        // A project's own `bin` may be on PATH. Mounting it read-only would hide the version under
        // test, so paths inside the job's folder and overlays are dropped.
        let mut own = Vec::from_iter(job.overlays.iter().map(|it| &it.at));
        own.push(&job.dir);
        read.retain(|path| !own.iter().any(|it| path.starts_with(it)));
        read
    }

    pub fn opens(&self, path: &Path) -> bool {
        let open = self.common.iter().chain(self.toolchains.get_or_init(paths::toolchains));
        let real = path.canonicalize().unwrap_or(path.into());
        open.filter_map(|it| it.canonicalize().ok()).any(|it| real.starts_with(it))
    }

    pub fn passes(&self, name: &str) -> bool {
        TOOLCHAIN_VARIABLES.split_whitespace().any(|it| it == name)
            || self.options.env.iter().any(|it| it == name)
            || paths::toolchain_homes().iter().any(|(it, _)| it == name)
    }
}
