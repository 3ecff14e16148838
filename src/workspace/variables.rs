//! Chooses which of the user's environment variables their tests get.
//!
//! A variable is passed on if it configures a toolchain or if the project names it, unless it looks
//! like a secret.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use rayon::prelude::*;

use super::discovery;
use super::layout::Layout;
use crate::sandbox::Sandbox;
use crate::text::regex;

/// The files nearest the top are searched for names, as far as these limits allow.
const MOST_FILES: usize = 5000;
const LARGEST_FILE: u64 = 512 << 10;

#[derive(Default)]
pub struct Variables {
    /// The variables that configure a toolchain.
    pub of_tools: BTreeSet<String>,
    /// The variables that the project's files name.
    pub named: BTreeSet<String>,
    /// The variables that the project names, but that look like secrets.
    pub secret: BTreeSet<String>,
    /// Every variable that is set and not passed on, except those that each run sets for itself.
    pub withheld: BTreeSet<String>,
}

impl Variables {
    pub fn choose(layout: &Layout, command: &str, sandbox: &Sandbox, has_network: bool) -> Self {
        let own = regex!(
            r"^(_|HOME|PWD|OLDPWD|TMPDIR|TEMP|TMP|SHLVL|SHELL|TERM|COLORTERM|LS_COLORS|COLUMNS|LINES|MAIL|EDITOR|PAGER|XDG_\w+|RESTITCH_\w+|CARGO|CARGO_(TARGET_DIR|MANIFEST_\w+|PKG_\w+|BIN_\w+)|OUT_DIR|GIT_(DIR|WORK_TREE|INDEX_FILE)|PYTHONDONTWRITEBYTECODE|RUST_BACKTRACE|GOCACHE|GRADLE_USER_HOME|\w+_CACHE_DIR)$"
        );
        let of_tools = regex!(
            r"^(CI|LC_\w+|PYTHON\w+|PYTEST_(ADDOPTS|PLUGINS|DISABLE\w+)|DJANGO_SETTINGS_MODULE|TOXENV|UV_(PYTHON|PROJECT)\w*|NODE_(ENV|OPTIONS)|RUST\w+|CARGO_(BUILD|PROFILE|TARGET|INCREMENTAL)\w*|GO(OS|ARCH|TOOLCHAIN|WORK|EXPERIMENT|DEBUG)|CGO_\w+|JAVA_\w+|(MAVEN|GRADLE)_(OPTS|ARGS)|CMAKE_\w+|CTEST_\w+|MAKEFLAGS)$"
        );
        let of_network = regex!(
            r"(?i)^(\w+_proxy|(pip|uv|npm_config|cargo_(http|net|registries))_\w+|goproxy|goprivate|ssl_cert_\w+|\w+_ca_(bundle|certs))$"
        );
        let set =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let set =
            Vec::from_iter(set.filter(|(name, _)| !own.is_match(name) && !sandbox.passes(name)));
        let named =
            named(&Vec::from_iter(set.iter().map(|(name, _)| name.as_str())), layout, command);
        let mut all = Self::default();
        for (name, value) in &set {
            let is_secret = regex!(r"(?i)token|secret|passw|passphrase|credential|cookie|auth(_|$)|(^|_)(api)?(keys?|pass|pwd|pat|dsn)($|_)").is_match(name)
                || regex!(r"://[^/\s]+@|PRIVATE KEY").is_match(&value.to_string_lossy());
            let is_networks = of_network.is_match(name) && !of_tools.is_match(name);
            let group = match named.contains(name.as_str()) && !is_networks {
                true if is_secret => &mut all.secret,
                _ if is_secret || is_networks && !has_network => &mut all.withheld,
                _ if of_tools.is_match(name) || is_networks => &mut all.of_tools,
                true => &mut all.named,
                false => &mut all.withheld,
            };
            group.insert(name.clone());
        }
        all.withheld.extend(all.secret.iter().cloned());
        all
    }

    pub fn passed(&self) -> impl Iterator<Item = &str> {
        self.of_tools.iter().chain(&self.named).map(String::as_str)
    }

    /// What the toolchains' variables point at: libraries, and certificates.
    pub fn paths(&self) -> Vec<PathBuf> {
        let lists = [
            "PYTHONPATH",
            "NODE_PATH",
            "CLASSPATH",
            "LD_LIBRARY_PATH",
            "LIBRARY_PATH",
            "CPATH",
            "PKG_CONFIG_PATH",
            "GOMODCACHE",
        ];
        let values = lists
            .into_iter()
            .chain(self.of_tools.iter().map(String::as_str))
            .filter_map(std::env::var_os);
        let paths = values.flat_map(|it| Vec::from_iter(std::env::split_paths(&it)));
        paths
            .filter(|it| {
                it.is_absolute() && (discovery::may_open(it) || it.starts_with("/etc/ssl/certs"))
            })
            .collect()
    }

    /// What the user should know.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let list = |names: &mut dyn Iterator<Item = &str>| {
            Some(Vec::from_iter(names).join(", ")).filter(|it| !it.is_empty())
        };
        let passed = list(&mut self.passed())
            .map(|it| format!("the tests get these variables of yours: {it}"));
        let secret = list(&mut self.secret.iter().map(String::as_str)).map(|it| {
            format!(
                "the project names these variables, which look like secrets and need --env: {it}"
            )
        });
        passed.into_iter().chain(secret)
    }
}

/// Those of the `names` that stand as a word in the command, or in a file.
fn named<'a>(names: &[&'a str], layout: &Layout, command: &str) -> BTreeSet<&'a str> {
    let Ok(searcher) = AhoCorasick::new(names) else { return BTreeSet::new() };
    let within = |text: &[u8]| {
        let is_word =
            |at: usize| text.get(at).is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'_');
        let found = searcher
            .find_overlapping_iter(text)
            .filter(|it| !is_word(it.start().wrapping_sub(1)) && !is_word(it.end()));
        BTreeSet::from_iter(found.map(|it| names[it.pattern()]))
    };
    let mut files = Vec::from_iter(&layout.sources);
    files.sort_by_cached_key(|it| (!it.starts_with(&layout.root), it.components().count()));
    let is_prose = |path: &Path| {
        path.extension().is_some_and(|it| ["md", "rst", "lock"].iter().any(|prose| it == *prose))
    };
    let is_worth = |path: &&&PathBuf| {
        !is_prose(path) && path.metadata().is_ok_and(|it| it.len() <= LARGEST_FILE)
    };
    let texts =
        files.par_iter().take(MOST_FILES).filter(is_worth).filter_map(|it| std::fs::read(it).ok());
    let mut found: BTreeSet<_> = texts.flat_map_iter(|text| within(&text)).collect();
    found.extend(within(command.as_bytes()));
    found
}
