//! Lists the paths that a job may read: the system's libraries, and toolchains without their
//! credentials. Toolchains are often installed among a user's own files, so only their standard
//! subfolders are made readable.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::credentials;
use super::listing::{children, name};

const SYSTEM: [&str; 11] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/snap",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/sys/kernel/mm/transparent_hugepage",
];

/// The readable entries of `/etc`. They are listed one by one because root owns the private keys in
/// `/etc`, and so could read them even with no capabilities.
const ETC: &str = "alternatives ca-certificates crypto-policies debian_version fonts group hosts \
    ld.so.cache localtime maven mime.types nsswitch.conf os-release passwd perl php pki/ca-trust \
    pki/tls/certs protocols resolv.conf services ssl/certs ssl/openssl.cnf terminfo timezone";
const ETC_VERSIONED: [&str; 2] = ["java", "python"];

/// Each entry gives the environment variable that names a toolchain's folder, that folder's default
/// path under the home folder, and the parts of it that tests need. An empty list means all of it.
const HOMES: [(&str, &str, &str); 12] = [
    ("CARGO_HOME", ".cargo", "bin registry git config config.toml"),
    ("RUSTUP_HOME", ".rustup", ""),
    ("PYENV_ROOT", ".pyenv", ""),
    ("ASDF_DATA_DIR", ".asdf", ""),
    ("NVM_DIR", ".nvm", ""),
    ("VOLTA_HOME", ".volta", ""),
    ("MISE_DATA_DIR", ".local/share/mise", ""),
    ("COREPACK_HOME", ".cache/node/corepack", ""),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", ""),
    ("GOPATH", "go", "bin pkg"),
    ("PYTHONUSERBASE", ".local", "bin lib lib64"),
    ("GRADLE_RO_DEP_CACHE", ".gradle/caches", "modules-2"),
];
const PREFIXES: [&str; 4] = ["VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT"];

/// The subfolders that are readable in any installation prefix.
const LIBRARIES: &str = "lib lib64 libexec";
/// Paths whose presence shows that an installer made a folder. The last component is matched as a
/// prefix, so `lib/python` matches `lib/python3.12`.
const MARKS: &str = "pyvenv.cfg conda-meta lib/python lib/pypy lib/node_modules lib/modules lib/tools.jar \
    bin/m2.conf lib/gradle lib/rustlib pkg/tool lib/gcc lib/clang lib/ruby share/cmake Cellar";
/// The further entries that are readable in a folder that has one of the [`MARKS`].
const INSTALLED: &str = "bin sbin include share etc conf boot init.d jre jmods release pyvenv.cfg \
    conda-meta ssl pkg src misc go.env VERSION Cellar opt x86_64-conda-linux-gnu aarch64-conda-linux-gnu";

/// The paths that every job may read.
pub fn system() -> Vec<PathBuf> {
    let etc = Path::new("/etc");
    let versioned =
        children(etc).filter(|path| ETC_VERSIONED.iter().any(|stem| name(path).starts_with(stem)));
    let open = |root: &&str| match *root {
        "/usr" => credentials::around(root.into()),
        _ => vec![root.into()],
    };
    SYSTEM.iter().flat_map(open).chain(parts(etc, ETC)).chain(versioned).collect()
}

fn home_of(variable: &str, default: &str) -> Option<OsString> {
    let default = || Some(dirs::home_dir()?.join(default)).filter(|path| path.is_dir());
    std::env::var_os(variable).or_else(|| Some(default()?.into()))
}

/// The environment variables that locate toolchains, with their values. A job has a different HOME
/// from the user, so a folder that a tool would find through HOME is named explicitly.
pub fn toolchain_homes() -> Vec<(OsString, OsString)> {
    let homes = HOMES
        .iter()
        .filter_map(|(variable, default, _)| Some((variable.into(), home_of(variable, default)?)));
    let prefixes = PREFIXES.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
    homes.chain(prefixes).collect()
}

/// The paths that the toolchain profile may read in addition to [`system`].
pub fn toolchains() -> BTreeSet<PathBuf> {
    let mut open = BTreeSet::new();
    for (variable, default, needed) in HOMES {
        for home in home_of(variable, default).iter().flat_map(std::env::split_paths) {
            open.extend(match needed {
                "" if holds_home(&home) => installation(&home),
                "" => credentials::around(home),
                _ => parts(&home, needed),
            });
        }
    }
    let prefixes = PREFIXES.iter().filter_map(std::env::var_os);
    open.extend(prefixes.flat_map(|prefix| installation(prefix.as_ref())));
    let path = std::env::var_os("PATH").unwrap_or_default();
    open.extend(std::env::split_paths(&path).flat_map(|bin| programs_in(&bin)));
    open.retain(|path| path.is_absolute());
    open
}

/// The programs in a folder on PATH, and what they need.
fn programs_in(bin: &Path) -> Vec<PathBuf> {
    if !bin.is_absolute() || is_system(bin) && !bin.starts_with("/usr/local") {
        return Vec::new();
    }
    let targets: BTreeSet<_> = children(bin)
        .filter(|it| it.is_symlink())
        .filter_map(|link| link.canonicalize().ok())
        .filter(|target| target.is_file())
        .collect();
    let folders: BTreeSet<_> = targets.iter().filter_map(|it| it.parent()).chain([bin]).collect();
    let mut needed: Vec<_> = folders.into_iter().flat_map(needed_by).collect();
    if holds_programs(bin) {
        needed.push(bin.into());
    } else {
        needed.extend(children(bin).filter(|it| is_program(it)));
    }
    needed.extend(targets);
    needed
}

/// A program, and what it needs.
pub fn program(path: &Path) -> Vec<PathBuf> {
    let files = [path.into()].into_iter().chain(path.canonicalize());
    let with_needs = |file: PathBuf| [file.parent().map_or(vec![], needed_by), vec![file]].concat();
    files.flat_map(with_needs).collect()
}

/// What a program that lies in `folder` needs besides itself.
fn needed_by(folder: &Path) -> Vec<PathBuf> {
    match folder.ancestors().filter(|it| it.ends_with("node_modules")).last() {
        Some(packages) => vec![packages.into()],
        None if holds_programs(folder) => folder.parent().map_or(vec![], installation),
        None => vec![],
    }
}

/// The parts of an installation prefix that its programs need. For a Python virtual environment,
/// this includes the installation that it was created from.
pub fn installation(prefix: &Path) -> Vec<PathBuf> {
    if is_system(prefix) || !prefix.is_absolute() {
        return Vec::new();
    }
    let has = |mark: &str| {
        let mark = prefix.join(mark);
        children(&mark.with_file_name("")).any(|it| name(&it).starts_with(name(&mark)))
    };
    let mut needed = parts(prefix, LIBRARIES);
    // The home folder and `.local` keep a user's own data under names that installers also use,
    // such as `share` and `src`.
    if holds_home(prefix) || name(prefix) == ".local" {
        needed.extend(parts(prefix, "bin pyvenv.cfg"));
    } else if MARKS.split_whitespace().any(has) {
        needed.extend(parts(prefix, INSTALLED));
    }
    let settings = std::fs::read_to_string(prefix.join("pyvenv.cfg")).unwrap_or_default();
    let base = settings.lines().find_map(|line| Path::new(line.strip_prefix("home = ")?).parent());
    let interpreter = if base.is_some() { interpreter_prefix(prefix) } else { None };
    let bases = [base.map(PathBuf::from), interpreter];
    let is_plain = |base: &PathBuf| !base.join("pyvenv.cfg").exists();
    needed.extend(bases.into_iter().flatten().filter(is_plain).flat_map(|it| installation(&it)));
    needed
}

fn interpreter_prefix(environment: &Path) -> Option<PathBuf> {
    Some(environment.join("bin/python").canonicalize().ok()?.parent()?.parent()?.into())
}

/// Those of the `names` that `folder` has, without their credentials.
fn parts(folder: &Path, names: &str) -> Vec<PathBuf> {
    let present = names.split_whitespace().map(|it| folder.join(it)).filter(|it| it.exists());
    present.flat_map(credentials::around).collect()
}

fn holds_programs(folder: &Path) -> bool {
    matches!(name(folder), "bin" | "sbin" | "shims" | "condabin" | ".bin")
}

fn holds_home(folder: &Path) -> bool {
    dirs::home_dir().is_some_and(|home| home.starts_with(folder))
}

fn is_program(path: &Path) -> bool {
    #[cfg(unix)]
    let runs = |it: std::fs::Metadata| std::os::unix::fs::MetadataExt::mode(&it) & 0o111 != 0;
    #[cfg(not(unix))]
    let runs = |_| true;
    path.is_file() && path.metadata().is_ok_and(runs)
}

fn is_system(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| SYSTEM.iter().any(|root| real.starts_with(root)))
}
