//! The code keeps to the table of modules in docs/architecture.md.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Each module, and the text of its "May import" cell.
fn table() -> HashMap<&'static str, &'static str> {
    let rows = include_str!("../../docs/architecture.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `"));
    rows.map(|row| (row.split('`').next().unwrap(), row.rsplit('|').nth(1).unwrap())).collect()
}

/// The path of a module or an item, from the crate's root.
type ItemPath = Vec<String>;

/// Each source file's module and code, less its unit tests.
fn sources() -> HashMap<ItemPath, String> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = ignore::Walk::new(&src)
        .flatten()
        .filter(|entry| entry.path().extension().is_some_and(|e| e == "rs"));
    let read = |entry: ignore::DirEntry| {
        let file = entry.path().strip_prefix(&src).unwrap().with_extension("");
        let names = file.iter().map(|name| name.to_str().unwrap().to_owned());
        let module: ItemPath = names.filter(|name| name != "mod").collect();
        let code = std::fs::read_to_string(entry.path()).unwrap();
        (module, code.split("#[cfg(test)]\nmod ").next().unwrap().to_owned())
    };
    files.map(read).filter(|(module, _)| module[0] != "lib" && module[0] != "main").collect()
}

/// Every path that the `code` of `module` names. One that does not start with `crate` or `super` is
/// taken to start in `module`.
fn paths_named(module: &ItemPath, code: &str) -> Vec<ItemPath> {
    static GROUP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"((?:\w+::)+)\{([^{}]*)\}").unwrap());
    static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+(?:::\w+)+").unwrap());
    let lines = code.lines().filter(|line| !line.trim().starts_with("//"));
    let mut code = Vec::from_iter(lines).join("\n");
    // Turn `a::{b, c}` into `a::b,a::c`, from the innermost group outwards.
    let expand = |group: &Captures<'_>| {
        let members = group[2].split(',').map(str::trim).filter(|it| !it.is_empty());
        Vec::from_iter(members.map(|member| format!("{}{member}", &group[1]))).join(",")
    };
    while GROUP.is_match(&code) {
        code = GROUP.replace_all(&code, expand).into_owned();
    }
    let resolve = |written: &str| {
        let mut path = module.clone();
        for name in written.split("::") {
            match name {
                "crate" => path.clear(),
                "super" => _ = path.pop(),
                "self" => {}
                _ => path.push(name.to_owned()),
            }
        }
        path
    };
    PATH.find_iter(&code).map(|it| resolve(it.as_str())).collect()
}

/// A module counts together with all the modules inside it, and an item that is reached through a
/// parent counts as its own module's.
#[test]
fn no_two_siblings_import_each_other() {
    let sources = sources();
    let mut imports = Vec::new();
    for (module, code) in &sources {
        imports.extend(paths_named(module, code).into_iter().map(|path| (module, path)));
    }
    let mut reexports = HashMap::new();
    for (module, path) in &imports {
        let depth = module.len();
        if path.len() > depth + 1
            && path.starts_with(module)
            && sources.contains_key(&path[..=depth])
        {
            reexports.insert([&module[..], &path[path.len() - 1..]].concat(), &path[depth]);
        }
    }
    let mut edges = BTreeSet::new();
    for (module, path) in &imports {
        let Some(depth) = module.iter().zip(path).position(|(a, b)| a != b) else { continue };
        let sibling = if sources.contains_key(&path[..=depth]) {
            Some(&path[depth])
        } else {
            reexports.get(&path[..=depth]).copied()
        };
        if let Some(sibling) = sibling {
            edges.insert((&module[..depth], &module[depth], sibling));
        }
    }
    for &(parent, from, to) in &edges {
        let is_mutual = from != to && edges.contains(&(parent, to, from));
        assert!(!is_mutual, "`{from}` and `{to}` import each other, in `{}`", parent.join("::"));
    }
}

/// Two types may share a name only if they do the same job for different devices or platforms.
#[test]
fn no_two_unrelated_types_share_a_name() {
    let definition =
        Regex::new(r"(?m)^\s*(?:pub(?:\([^)]*\))? )?(?:unsafe )?(?:struct|enum|trait) (\w+)")
            .unwrap();
    let sources = sources();
    let mut modules_by_name = BTreeMap::<&str, Vec<&ItemPath>>::new();
    for (module, code) in &sources {
        for (_, [name]) in definition.captures_iter(code).map(|found| found.extract()) {
            modules_by_name.entry(name).or_default().push(module);
        }
    }

    // A module may name a type after the associated type that it fills, as each backend does with
    // `type Rows = Rows;`. That line must be in the type's own module or in one that contains it.
    let fills_associated_type = |name: &str, module: &ItemPath| {
        let assignment = format!("type {name} = {name};");
        sources.iter().any(|(outer, code)| module.starts_with(outer) && code.contains(&assignment))
    };
    // A module called `unsupported` replaces the types of one that only some platforms compile.
    let is_platform_stub = |module: &ItemPath| module.last().is_some_and(|it| it == "unsupported");

    let mut clashes = Vec::new();
    for (name, mut modules) in modules_by_name {
        modules.retain(|module| !is_platform_stub(module));
        if modules.len() > 1 && !modules.iter().all(|it| fills_associated_type(name, it)) {
            clashes.push((name, Vec::from_iter(modules.iter().map(|it| it.join("::")))));
        }
    }
    assert!(clashes.is_empty(), "rename one type of each name: {clashes:?}");
}

#[test]
fn modules_import_only_what_the_table_allows() {
    let table = table();
    let import = Regex::new(r"crate::(\w+)").unwrap();
    for (path, code) in sources() {
        let module = &path[0];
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
    let spawns = Regex::new(r"process::(\{[^}]*)?Command").unwrap();
    let prints = Regex::new(r"(?m)^[^/\x22]*\be?print(ln)?!").unwrap();
    for (path, code) in sources() {
        let module = &path[0];
        assert!(module == "sandbox" || !spawns.is_match(&code), "`{module}` spawns");
        assert!(module == "cli" || !prints.is_match(&code), "`{module}` prints");
    }
}
