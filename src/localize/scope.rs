//! Finds the names that an edit of a location could use, from its file and from the objects that the
//! failing tests had there.

use std::collections::HashMap;
use std::ops::Range;

use super::Localizer;
use crate::problem::{Location, Scope};
use crate::source::clip;
use crate::source::extract::words;
use crate::text::regex;
use crate::workspace::source_file::SourceFile;

/// The words by which a method names its own object or class.
const SELVES: [&str; 3] = ["self", "this", "cls"];
const MOST_UNUSED: usize = 6;
const LINE_CHARS: usize = 120;

/// A name that nothing uses, with the offset of its definition. An import has none.
type UnusedName<'a> = (&'a str, Option<usize>);

fn class_at(file: &SourceFile, offset: usize) -> Option<&String> {
    file.outline.functions[file.outline.around(offset)?].class.as_ref()
}

/// Adds the file's imports, and how often each of its names is called. Returns the unused imports.
fn add_imports<'a>(scope: &mut Scope, file: &'a SourceFile) -> Vec<UnusedName<'a>> {
    let code = file.bare_code();
    let mut counts = HashMap::<_, (f64, f64)>::new();
    for word in regex!(r"\w+\(?").find_iter(code).map(|it| it.as_str()) {
        let (all, calls) = counts.entry(word.trim_end_matches('(')).or_default();
        (*all, *calls) = (*all + 1.0, *calls + f64::from(word.ends_with('(')));
    }
    scope.called.extend(counts.iter().map(|(&name, (all, calls))| (name.into(), calls / all)));
    let imports =
        regex!(r"(?m)^(?:from\s+[\w.]+\s+)?(?:import|use)\s+(?:\([^)]*\)|[\w:, ]*\{[^}]*\}|.*)");
    let mut unused = Vec::new();
    for import in imports.find_iter(code).filter(|it| !it.as_str().contains("__future__")) {
        for name in regex!(r"(?m)(\w+)\s*(?:[,;)}]|from\b|$)").captures_iter(import.as_str()) {
            let name = name.get(1).map_or("", |it| it.as_str());
            scope.values.insert(name.into());
            if counts.get(name).is_some_and(|it| it.0 == 1.0) {
                unused.push((name, None));
            }
        }
    }
    unused
}

/// Adds whatever the file writes after `name.` to the members of that name.
fn add_written_members(scope: &mut Scope, file: &SourceFile, class: Option<&String>) {
    for access in regex!(r"\w+(?:\.\w+)+").find_iter(file.bare_code()) {
        let is_in_class = class_at(file, access.start()) == class;
        let names = Vec::from_iter(access.as_str().split('.'));
        for [receiver, member] in names.array_windows() {
            if is_in_class || !SELVES.contains(receiver) {
                scope.members.entry((*receiver).into()).or_default().insert((*member).into());
            }
        }
    }
}

impl Localizer {
    pub fn names_in_scope(&self, file: &SourceFile, location: &Location) -> Scope {
        let mut scope = Scope::default();
        let mut unused = self.add_defined_names(&mut scope, file, location);
        unused.extend(add_imports(&mut scope, file));
        // A file that imports much without using it, such as a package's index, does so on purpose.
        if unused.len() <= MOST_UNUSED {
            let shown = |(name, start): UnusedName<'_>| {
                let line =
                    start.map(|at| file.excerpt(at..file.offset(file.line_at(at) + 1)).text());
                (name.into(), clip(line.as_deref().unwrap_or(name), LINE_CHARS))
            };
            scope.unused.extend(unused.into_iter().map(shown));
        }
        add_written_members(&mut scope, file, class_at(file, location.range.start));
        self.add_live_members(&mut scope, file, location);
        scope
    }

    /// Adds the file's functions, constants and classes. Returns the unused ones that the location
    /// could use.
    fn add_defined_names<'a>(
        &self,
        scope: &mut Scope,
        file: &'a SourceFile,
        location: &Location,
    ) -> Vec<UnusedName<'a>> {
        let (outline, class) = (&file.outline, class_at(file, location.range.start));
        let functions = outline.functions.iter().filter(|it| outline.is_tested_code(it));
        let functions = functions.map(|it| (&it.name, &it.class, &it.range));
        let definitions = outline.definitions.iter().map(|it| (&it.name, &it.class, &it.range));
        let mut unused = Vec::new();
        for (name, owner, range) in functions.chain(definitions) {
            scope.values.insert(owner.as_ref().unwrap_or(name).clone());
            if let Some(owner) = owner {
                let selves = SELVES.iter().copied().filter(|_| Some(owner) == class);
                for receiver in selves.chain([owner.as_str()]) {
                    scope.members.entry(receiver.into()).or_default().insert(name.clone());
                }
            }
            let is_reachable = owner.is_none() || owner.as_ref() == class;
            let is_own = location.range.contains(&range.start) || name.ends_with("__");
            if is_reachable && !is_own && self.is_only_defined(file, name, range) {
                unused.push((name.as_str(), Some(range.start)));
            }
        }
        unused
    }

    /// Adds the members of the objects that a failing test had at the location, if its file is unchanged.
    fn add_live_members(&self, scope: &mut Scope, file: &SourceFile, location: &Location) {
        let is_unchanged = self.index.file(&file.path).is_some_and(|it| it.text() == file.text());
        let Some(coverage) = self.coverage.as_ref().filter(|_| is_unchanged) else { return };
        let lines = file.lines_of(&location.range);
        for (receiver, members) in coverage.objects.members(&file.path, lines) {
            // An object with this method can have members that no listing shows.
            if !members.iter().any(|it| it == "__getattr__") {
                scope.inspected.insert(receiver.into());
            }
            scope.members.entry(receiver.into()).or_default().extend(members.iter().cloned());
        }
    }

    /// Whether nothing names a function or a constant, not even a test or a list of exports. The
    /// examples in its own docstring do not count.
    fn is_only_defined(&self, file: &SourceFile, name: &str, definition: &Range<usize>) -> bool {
        let is_function = file.outline.functions.iter().any(|it| it.name == name);
        let outside = [&file.text()[..definition.start], &file.text()[definition.end..]];
        self.uses_of(name).is_some_and(|count| count <= isize::from(!is_function))
            && outside.iter().all(|it| words(&String::from_utf8_lossy(it)).all(|it| it != name))
    }
}
