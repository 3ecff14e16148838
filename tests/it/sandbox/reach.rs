//! What lies near a toolchain, or behind a project's link, stays closed.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::{exits, restitch, tree};

#[test]
fn only_programs_and_their_libraries_are_read() {
    let open = [
        "office/bin/tool",
        "office/lib/library",
        "scripts/linked",
        "node/lib/node_modules/x",
        "node/etc/plain",
        "maven/bin/m2.conf",
    ];
    let closed = [
        "office/clients/list",
        "office/share/list",
        "scripts/notes",
        "node/etc/npmrc",
        "maven/conf/settings.xml",
        ".nvm/versions/node/v22/etc/npmrc",
        ".cargo/credentials.toml",
        ".m2/settings.xml",
        ".ssh/key",
    ];
    let text = |name| format!("<settings><password>read {name}</password></settings>\n");
    let home = tree(&Vec::from_iter(open.iter().chain(&closed).map(|name| (*name, text(name)))));
    let at = |name: &str| home.path().join(name);
    std::fs::set_permissions(at("scripts/linked"), PermissionsExt::from_mode(0o755)).unwrap();
    symlink(at("scripts/linked"), at("office/bin/linked"))
        .and_then(|()| std::fs::create_dir(at("node/bin")))
        .unwrap();
    let path =
        std::env::join_paths(["office/bin", "node/bin", "maven/bin", "/usr/bin"].map(at)).unwrap();

    for (host, wanted) in [
        ("", &open[..]),
        ("--assume-no-namespaces --assume-landlock 4", &open),
        ("--assume-landlock 0", &open),
        ("--no-sandbox", &[&open[..], &closed].concat()),
    ] {
        let tries = open.iter().chain(&closed).map(|name| {
            format!(
                "{} cat '{}' > /dev/null 2>&1 || echo wrong: {name}\n",
                if wanted.contains(name) { "" } else { "!" },
                at(name).display()
            )
        });
        let folder = tree(&[(
            "test.sh",
            format!("{{\n{}}} | {{ ! grep wrong; }}", String::from_iter(tries)),
        )]);
        symlink(at(".ssh"), folder.path().join("keys"))
            .and_then(|()| symlink(home.path(), folder.path().join("home")))
            .unwrap();
        let mut fix = restitch(folder.path(), &format!("fix --suspects {host} -- sh test.sh"));
        let said = exits(0, fix.env_clear().env("HOME", home.path()).env("PATH", &path)).err;
        assert!(said.contains("baseline: passed"), "{host}: {said}");
    }
}
