//! Which parts of the host a job may read: the system's libraries, and toolchains without their
//! credentials. Toolchains often live in the home folder, which as a whole stays closed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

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

/// Listed one by one, because root needs no capability to read the keys in `/etc`.
const ETC: &str = "alternatives ca-certificates crypto-policies fonts group hosts ld.so.cache \
    localtime maven/logging maven/m2.conf mime.types nsswitch.conf os-release passwd perl php \
    pki/ca-trust pki/tls/certs protocols resolv.conf services ssl/certs ssl/openssl.cnf terminfo \
    timezone";
const ETC_VERSIONED: [&str; 2] = ["java", "python"];

/// Variables that name a toolchain's folder, and where in the home folder it is by default.
const HOMES: [(&str, &str); 7] = [
    ("CARGO_HOME", ".cargo"),
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("NVM_DIR", ".nvm"),
    ("GOPATH", "go"),
    ("PYTHONUSERBASE", ".local"),
];
const PREFIXES: [&str; 4] = ["VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT"];

/// Files in which package managers keep tokens. Hidden files are left out too.
const CREDENTIALS: [&str; 7] = [
    "credentials",
    "credentials.toml",
    "auth.json",
    "npmrc",
    "pip.conf",
    "settings.xml",
    "gradle.properties",
];

/// What every job reads.
pub fn system() -> Vec<PathBuf> {
    let etc = Path::new("/etc");
    let versioned =
        children(etc).filter(|path| ETC_VERSIONED.iter().any(|stem| name(path).starts_with(stem)));
    let fixed = ETC.split_whitespace().map(|name| etc.join(name));
    SYSTEM.iter().map(PathBuf::from).chain(fixed).chain(versioned).collect()
}

/// The toolchains' folders by their variables. A job's HOME is not the user's, so those that would
/// be found through HOME are spelled out.
pub fn toolchain_homes() -> Vec<(OsString, OsString)> {
    let homes = HOMES.iter().filter_map(|(variable, default)| {
        let default = || Some(dirs::home_dir()?.join(default)).filter(|path| path.is_dir());
        Some((variable.into(), std::env::var_os(variable).or_else(|| Some(default()?.into()))?))
    });
    let prefixes = PREFIXES.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
    homes.chain(prefixes).collect()
}

/// What the toolchain profile reads besides [`system`].
pub fn toolchains() -> BTreeSet<PathBuf> {
    let named = toolchain_homes().into_iter().flat_map(|(_, value)| {
        std::env::split_paths(&value).flat_map(|prefix| installation(&prefix)).collect::<Vec<_>>()
    });
    let maven = dirs::home_dir().map(|home| home.join(".m2/repository"));
    search_path().iter().flat_map(|bin| programs_in(bin)).chain(named).chain(maven).collect()
}

/// The absolute entries of PATH.
fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|dir| dir.is_absolute()).collect()
}

/// What the programs in `bin` need: their installation, and those that their links lead to.
pub fn programs_in(bin: &Path) -> Vec<PathBuf> {
    if is_system(bin) && !bin.starts_with("/usr/local") {
        return Vec::new();
    }
    let linked = children(bin).filter(|program| program.is_symlink());
    let targets: BTreeSet<_> = linked.filter_map(|link| link.canonicalize().ok()).collect();
    let bins: BTreeSet<_> = targets.iter().filter_map(|file| file.parent()).chain([bin]).collect();
    let prefixes = bins.iter().map(|bin| match bin.parent() {
        Some(prefix) if matches!(name(bin), "bin" | "sbin" | "shims") => prefix,
        _ => bin,
    });
    let mut needed: Vec<_> = prefixes.flat_map(installation).collect();
    needed.extend(targets);
    needed
}

/// The parts of an installation prefix that hold no secrets.
pub fn installation(prefix: &Path) -> Vec<PathBuf> {
    if is_system(prefix) || !prefix.is_absolute() {
        return Vec::new();
    }
    // Such a folder holds a user's own data beside what was installed there.
    let shared = prefix.components().count() <= 2
        || name(prefix) == ".local"
        || dirs::home_dir().is_some_and(|home| home.starts_with(prefix));
    if shared {
        return ["bin", "lib", "lib64"].map(|part| prefix.join(part)).into();
    }
    let is_secret =
        |path: &PathBuf| name(path).starts_with('.') || CREDENTIALS.contains(&name(path));
    let (secret, open): (Vec<_>, Vec<_>) = children(prefix).partition(is_secret);
    if secret.is_empty() { vec![prefix.into()] } else { open }
}

fn is_system(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| SYSTEM.iter().any(|root| real.starts_with(root)))
}

fn children(dir: &Path) -> impl Iterator<Item = PathBuf> {
    dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installation_is_readable_without_its_credentials() {
        let prefix = tempfile::tempdir().unwrap();
        for part in ["bin", "registry", "credentials.toml", ".env"] {
            std::fs::create_dir(prefix.path().join(part)).unwrap();
        }
        let mut open = programs_in(&prefix.path().join("bin"));
        open.sort();
        assert_eq!(open, ["bin", "registry"].map(|part| prefix.path().join(part)));
    }

    #[test]
    fn a_bin_folder_in_the_home_folder_does_not_open_the_home_folder() {
        let home = dirs::home_dir().unwrap();
        assert_eq!(installation(&home), ["bin", "lib", "lib64"].map(|part| home.join(part)));
    }
}
