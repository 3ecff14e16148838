//! Finding the helpers that make the tests' assertions, outside the files of the tests.
//!
//! Code under test may hold assertions too, and may be used by nothing but its tests. A helper
//! differs in that the tests rely on it to judge some other code of the project.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use crate::source::extract::words;
use crate::text::regex;
use crate::workspace::assertions::{self, asserts, raises};
use crate::workspace::imports::{Imported, module_name};
use crate::workspace::roles;
use crate::workspace::source_file::SourceFile;

/// A function, constant or macro of a file that is not a test.
struct CodeItem<'a> {
    file: usize,
    name: &'a str,
    class: Option<&'a str>,
    /// A function's body, or all of a definition.
    body: Range<usize>,
    uses: Vec<&'a str>,
    is_callable: bool,
}

/// The tests of one file.
struct FileTests {
    file: usize,
    /// The code of the tests, without comments and strings.
    code: String,
    words: HashSet<String>,
}

struct HelperFinder<'a> {
    files: &'a [SourceFile],
    imports: &'a [Imported],
    items: Vec<CodeItem<'a>>,
    /// For each name, the items that use it, and the items that have it.
    users: HashMap<&'a str, Vec<usize>>,
    owners: HashMap<&'a str, Vec<usize>>,
    tests: Vec<FileTests>,
}

/// For each of the `files` that has helpers, the names of those helpers and of the items that only
/// they use.
pub fn find(files: &[SourceFile], imports: &[Imported]) -> BTreeMap<usize, BTreeSet<String>> {
    let survey = HelperFinder::of(files, imports);
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for at in 0..survey.items.len() {
        for part in survey.as_helper(at).into_iter().flatten().map(|it| &survey.items[it]) {
            found.entry(part.file).or_default().insert(part.name.into());
        }
    }
    found
}

/// Whether a file's name, or its folder's, is usual for what supports tests.
pub fn is_named_as_support(file: &SourceFile) -> bool {
    let names = [roles::stem(&file.path), file.path.parent().map_or("", roles::name).into()];
    let usual = regex!(r"(?i)(^|[_.-])(helpers?|support|fixtures?|matchers?|assertions?|asserts)$");
    names.iter().any(|name| usual.is_match(name))
}

/// Whether the name of a file of tests says that it tests this `file`.
pub fn is_named_after(tests: &SourceFile, file: &SourceFile) -> bool {
    let stem = roles::stem(&tests.path);
    let named = regex!(r"^(?:test|check)[_-](.+)$|^(.+?)(?:[_.-](?:tests?|spec)|Tests?)$");
    let Some(subject) = named.captures(&stem).map(|it| it.extract::<1>().1[0].to_owned()) else {
        return false;
    };
    tests.path != file.path && [roles::stem(&file.path), module_name(&file.path)].contains(&subject)
}

impl<'a> HelperFinder<'a> {
    fn of(files: &'a [SourceFile], imports: &'a [Imported]) -> Self {
        let mut items = Vec::new();
        let mut tests = Vec::new();
        for (file, it) in files.iter().enumerate() {
            let code = it.test_code();
            if !code.trim().is_empty() {
                tests.push(FileTests { file, words: words(&code).map(Into::into).collect(), code });
            }
            if it.marks.is_test {
                continue;
            }
            let functions = it.outline.functions.iter().filter(|f| it.outline.is_tested_code(f));
            items.extend(functions.map(|function| CodeItem {
                file,
                name: &function.name,
                class: function.class.as_deref(),
                body: function.head_end.min(function.range.end)..function.range.end,
                uses: function.uses.keys().map(String::as_str).collect(),
                is_callable: true,
            }));
            items.extend(it.outline.definitions.iter().map(|definition| CodeItem {
                file,
                name: &definition.name,
                class: None,
                body: definition.range.clone(),
                uses: definition.uses.iter().map(String::as_str).collect(),
                is_callable: it.text()[definition.range.clone()].starts_with(b"#"),
            }));
        }
        let mut users = HashMap::<_, Vec<_>>::new();
        let mut owners = HashMap::<_, Vec<_>>::new();
        for (at, item) in items.iter().enumerate() {
            item.uses.iter().for_each(|name| users.entry(*name).or_default().push(at));
            item.class
                .iter()
                .chain([&item.name])
                .for_each(|it| owners.entry(*it).or_default().push(at));
        }
        Self { files, imports, items, users, owners, tests }
    }

    /// The other items that use this one.
    fn users_of(&self, at: usize) -> impl Iterator<Item = usize> {
        let item = &self.items[at];
        let can_see = move |user: &usize| {
            let file = self.items[*user].file;
            let path = &self.files[item.file].path;
            *user != at
                && (file == item.file || self.imports[file].includes(path) || item.class.is_some())
        };
        self.users.get(item.name).into_iter().flatten().copied().filter(can_see)
    }

    fn body(&self, at: usize) -> &str {
        &self.files[self.items[at].file].bare_code()[self.items[at].body.clone()]
    }

    /// An item, followed by the items of its file that nothing else uses.
    fn with_its_parts(&self, at: usize) -> Vec<usize> {
        let mut parts = vec![at];
        let mut done = 0;
        while let Some(&part) = parts.get(done) {
            let used = self.items[part].uses.iter().filter_map(|name| self.owners.get(name));
            for &other in used.flatten().filter(|it| self.items[**it].file == self.items[at].file) {
                let name = self.items[other].name;
                let is_tested = |tests: &FileTests| {
                    tests.words.contains(name)
                        && !(self.items[other].is_callable
                            && assertions::only_relies_on(&tests.code, name))
                };
                if !parts.contains(&other)
                    && self
                        .users_of(other)
                        .all(|user| parts.contains(&user) || asserts(self.body(user)))
                    && !self.tests.iter().any(is_tested)
                {
                    parts.push(other);
                }
            }
            done += 1;
        }
        parts
    }

    /// An item with its parts, if it is a helper.
    fn as_helper(&self, at: usize) -> Option<Vec<usize>> {
        let item = &self.items[at];
        let file = &self.files[self.items[at].file];
        if !item.is_callable || self.users_of(at).next().is_some() {
            return None;
        }
        let callers = Vec::from_iter(self.tests.iter().filter(|it| it.words.contains(item.name)));
        if callers.is_empty() {
            return None;
        }
        let parts = self.with_its_parts(at);
        let code = Vec::from_iter(parts.iter().map(|&part| self.body(part))).join("\n");
        if !asserts(&code) && !raises(&code) || self.is_subject(item, &callers) {
            return None;
        }
        let is_part = |callee: &str| parts.iter().any(|&it| callee.ends_with(self.items[it].name));
        let only_checks = assertions::is_named_as_check(item.name)
            || !assertions::does_work(self.body(at), is_part) && !self.returns_a_value(item);
        let is_relied_on = callers.iter().all(|it| assertions::only_relies_on(&it.code, item.name));
        // A lot of ordinary code raises errors, so raising counts as an assertion only where a test
        // has no assertion of its own.
        let makes_assertion =
            asserts(&code) || callers.iter().any(|it| self.leaves_checking_to(it, item.name));
        let is_helper = assertions::uses_framework(&code)
            || asserts(&code) && is_named_as_support(file)
            || only_checks && is_relied_on && makes_assertion;
        let is_other_code = |name: &str| {
            let others = self.owners.get(name).into_iter().flatten();
            Some(name) != item.class && others.into_iter().any(|it| !parts.contains(it))
        };
        let mut names = (callers.iter().flat_map(|it| &it.words).map(String::as_str))
            .chain(parts.iter().flat_map(|&it| self.items[it].uses.iter().copied()));
        (is_helper && names.any(is_other_code)).then_some(parts)
    }

    /// Whether a function's signature declares a result. Rust can return one without `return`.
    fn returns_a_value(&self, item: &CodeItem<'_>) -> bool {
        let head = &self.files[item.file].bare_code()[..item.body.start];
        regex!(r"->\s*[^\sN]").is_match(head.rsplit('\n').next().unwrap_or_default())
    }

    /// Whether the tests that use an item are named after it, or after its file.
    fn is_subject(&self, item: &CodeItem<'_>, callers: &[&FileTests]) -> bool {
        let is_about_it = |tests: &&FileTests| {
            let file = &self.files[tests.file];
            let mut names = file.outline.functions.iter().filter(|it| it.is_test);
            names.any(|it| it.name.to_lowercase().contains(&item.name.to_lowercase()))
                || tests.file == item.file && !file.marks.is_script
                || is_named_after(file, &self.files[item.file])
        };
        !item.name.to_lowercase().starts_with("assert") && callers.iter().any(is_about_it)
    }

    /// Whether some test calls `name` and asserts nothing itself.
    fn leaves_checking_to(&self, tests: &FileTests, name: &str) -> bool {
        let file = &self.files[tests.file];
        let mut callers = file.outline.functions.iter().filter(|it| it.uses.contains_key(name));
        !asserts(&tests.code) || callers.any(|it| !asserts(&file.bare_code()[it.range.clone()]))
    }
}
