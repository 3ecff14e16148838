//! Recognises the files in which package managers keep credentials, so that a job can be allowed to
//! read a folder without them.

use std::path::{Path, PathBuf};

use super::listing::{children, name};

const ALWAYS: &str = "credentials credentials.toml auth.json npmrc .npmrc .yarnrc .yarnrc.yml pip.conf \
    .pypirc .condarc condarc .netrc .env .git-credentials settings-security.xml gradle.properties";
/// Folders that are not searched for credentials. They hold thousands of source files or binaries,
/// and no settings.
const CODE: &str = "bin sbin shims lib lib32 lib64 libexec include share src pkg pkgs registry git \
    conda-meta jmods man .git";
/// How many levels are searched. The deepest known case is nvm's `versions/node/v22/etc/npmrc`.
const DEPTH: usize = 5;

/// Whether the file at `path` may hold credentials. Most files are judged by name. Maven and cargo
/// fail if they cannot read their settings, so those files are judged by their contents.
pub fn are_in(path: &Path) -> bool {
    let text = || std::fs::read_to_string(path).unwrap_or_default();
    let has_login = |text: &str| {
        let hosts = text.split("://").skip(1).filter_map(|rest| rest.split(['/', '\n']).next());
        hosts.into_iter().any(|host| host.contains('@'))
    };
    match name(path) {
        "settings.xml" => roxmltree::Document::parse(&text()).map_or(true, |settings| {
            let is_secret = |node: roxmltree::Node<'_, '_>| {
                let tag = node.tag_name().name().to_lowercase();
                ["pass", "token", "secret", "key"].iter().any(|it| tag.contains(it))
                    || tag == "server"
                    || node.is_text() && node.text().is_some_and(has_login)
            };
            !settings.root_element().has_tag_name("settings")
                || settings.descendants().any(is_secret)
        }),
        "config" | "config.toml" => {
            let text = text();
            has_login(&text) || text.lines().any(|line| line.trim_start().starts_with("token"))
        }
        other => ALWAYS.split_whitespace().any(|it| it == other),
    }
}

/// Returns paths that cover everything under `path` except its credential files. If there are none,
/// that is just `path`.
pub fn around(path: PathBuf) -> Vec<PathBuf> {
    carve(&path, DEPTH).unwrap_or_else(|| vec![path])
}

/// Does the work of [`around`], searching `depth` levels. Returns `None` if nothing is excluded.
fn carve(path: &Path, depth: usize) -> Option<Vec<PathBuf>> {
    if !path.is_dir() {
        return are_in(path).then(Vec::new);
    } else if depth == 0 || CODE.split_whitespace().any(|it| it == name(path)) {
        return None;
    }
    let parts = Vec::from_iter(children(path).map(|it| (carve(&it, depth - 1), it)));
    let open = |(carved, whole): (Option<_>, _)| carved.unwrap_or_else(|| vec![whole]);
    let is_carved = parts.iter().any(|(carved, _)| carved.is_some());
    is_carved.then(|| parts.into_iter().flat_map(open).collect())
}
