//! The code keeps to the table of modules in docs/architecture.md.

use std::collections::HashMap;
use std::path::Path;

use regex::Regex;

/// Each module, and the text of its "May import" cell.
fn table() -> HashMap<&'static str, &'static str> {
    let rows = include_str!("../../docs/architecture.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `"));
    rows.map(|row| (row.split('`').next().unwrap(), row.rsplit('|').nth(1).unwrap())).collect()
}

/// Each source file's module and code, less its unit tests.
fn sources() -> Vec<(String, String)> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = ignore::Walk::new(&src)
        .flatten()
        .filter(|entry| entry.path().extension().is_some_and(|e| e == "rs"));
    let read = |entry: ignore::DirEntry| {
        let top = Path::new(entry.path().strip_prefix(&src).unwrap().iter().next().unwrap())
            .file_stem()
            .unwrap();
        let code = std::fs::read_to_string(entry.path()).unwrap();
        (
            top.to_str().unwrap().to_owned(),
            code.split("#[cfg(test)]\nmod ").next().unwrap().to_owned(),
        )
    };
    files.map(read).filter(|(module, _)| module != "lib" && module != "main").collect()
}

#[test]
fn modules_import_only_what_the_table_allows() {
    let (table, import) = (table(), Regex::new(r"crate::(\w+)").unwrap());
    for (module, code) in sources() {
        let allowed =
            table.get(module.as_str()).unwrap_or_else(|| panic!("`{module}` is not in the table"));
        for found in code
            .lines()
            .filter(|line| !line.trim().starts_with("//"))
            .flat_map(|line| import.captures_iter(line))
        {
            let free =
                [module.as_str(), "error", "cancel", "digest", "sync", "text"].contains(&&found[1]);
            let listed = allowed.split([',', ' ']).any(|name| name == "all" || name == &found[1]);
            assert!(free || listed, "`{module}` imports `{}`", &found[1]);
        }
    }
}

/// `cargo install --git` wants a package named if it finds several, and looks in all but hidden folders.
#[test]
fn the_repository_shows_one_package() {
    let files = ignore::Walk::new(env!("CARGO_MANIFEST_DIR")).flatten();
    let manifests = files.filter(|it| it.file_name() == "Cargo.toml");
    let outside_target = manifests
        .filter(|it| !it.path().starts_with(concat!(env!("CARGO_MANIFEST_DIR"), "/target")));
    assert_eq!(outside_target.count(), 1);
}

#[test]
fn only_the_sandbox_spawns_and_only_the_command_line_prints() {
    let (spawns, prints) = (
        Regex::new(r"process::(\{[^}]*)?Command").unwrap(),
        Regex::new(r"(?m)^[^/\x22]*\be?print(ln)?!").unwrap(),
    );
    for (module, code) in sources() {
        assert!(module == "sandbox" || !spawns.is_match(&code), "`{module}` spawns");
        assert!(module == "cli" || !prints.is_match(&code), "`{module}` prints");
    }
}
