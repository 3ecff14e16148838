//! Looks up the names in an error's message, and what a missing name may have been renamed to.

use std::collections::{BTreeSet, HashMap};

use bstr::ByteSlice;

use super::{Localizer, locations};
use crate::problem::{LineError, Listing};
use crate::source::extract::words;
use crate::source::{Function, Language, indentation, likeness};
use crate::text::regex;
use crate::workspace::source_file::SourceFile;

/// The most definitions that are shown with an error, and the most lines of each.
const MOST_DEFINITIONS: usize = 2;
const DEFINITION_LINES: usize = 16;
/// The most functions that are offered in place of a missing name.
const MOST_FUNCTIONS: usize = 6;
/// How alike two names must be, from 0 to 1, for one to be offered for no other reason.
const ALIKE: f32 = 0.6;
/// How alike two names must be for one to be taken for a misspelling of the other.
const NEARLY_SAME: f32 = 0.8;

/// The names that an error's message quotes, and the files in which they may be defined.
struct ErrorScope<'a> {
    error: &'a LineError,
    named: Vec<&'a str>,
    /// The source files in the error's language, with those nearest to its own first.
    files: Vec<&'a SourceFile>,
}

impl<'a> ErrorScope<'a> {
    fn definitions(&self) -> impl Iterator<Item = Listing> {
        self.named
            .iter()
            .filter_map(|name| self.files.iter().find_map(|file| definition(file, name)))
    }

    fn functions(&self) -> impl Iterator<Item = (&'a SourceFile, &'a Function)> {
        let all = self
            .files
            .iter()
            .flat_map(|&file| file.outline.functions.iter().map(move |it| (file, it)));
        all.filter(|(file, it)| {
            Some(&it.name) != self.error.missing.as_ref() && file.outline.is_tested_code(it)
        })
    }

    /// Whether a function belongs to a type or a module that the message names. If it names none,
    /// the module is the error's own file.
    fn owns(&self, file: &SourceFile, function: &Function) -> bool {
        let stem = file.path.file_stem().and_then(|it| it.to_str());
        let is_here = self.error.place.as_ref().is_some_and(|it| it.path == file.path);
        function.class.as_deref().or(stem).is_some_and(|it| self.named.contains(&it))
            || self.named.is_empty() && is_here && function.class.is_none()
    }

    /// Whether a function can stand for a missing name that has no owner. Such a name may as well be a
    /// variable or a misspelling. So it must be called, from outside that function, and its file must
    /// have no other name that is nearly the same.
    fn may_stand_for_bare_name(&self, file: &SourceFile, function: &Function) -> bool {
        let (Some(missing), Some(place)) = (&self.error.missing, &self.error.place) else {
            return false;
        };
        let code = file.bare_code();
        let is_lookalike = |word: &str| {
            word != missing && word != function.name && likeness(missing, word) >= NEARLY_SAME
        };
        code.lines().nth(place.given_line - 1).is_some_and(|it| it.contains(&format!("{missing}(")))
            && !function.range.contains(&file.offset(place.given_line))
            && !BTreeSet::from_iter(words(code)).into_iter().any(is_lookalike)
    }
}

impl Localizer {
    fn scope<'a>(&'a self, error: &'a LineError) -> ErrorScope<'a> {
        let quoted = regex!(
            r#"`[^`]*`|'[^']*'|"[^"]*"|‘[^’]*’|\(type \S+|location: .*|\w+\(\)|\w+\.\w+ is not"#
        );
        let first_details = error.details.lines().filter(|it| !it.starts_with("help: ")).take(2);
        let said = [error.message.as_str()]
            .into_iter()
            .chain(first_details)
            .flat_map(|it| quoted.find_iter(it));
        let mut known = BTreeSet::from_iter(error.missing.as_deref());
        let named = said.flat_map(|it| words(it.as_str())).filter(|it| known.insert(it)).collect();
        let here = error.place.as_ref().map(|it| it.path.as_path()).unwrap_or("".as_ref());
        let is_near = |file: &&SourceFile| {
            !file.marks.is_test && Language::of(&file.path) == Language::of(here)
        };
        let mut files = Vec::from_iter(self.index.0.iter().filter(is_near));
        let shared_folders =
            |file: &SourceFile| file.path.iter().zip(here).take_while(|(a, b)| a == b).count();
        files.sort_by_key(|file| std::cmp::Reverse(shared_folders(file)));
        ErrorScope { error, named, files }
    }

    /// Whether the code as given names something only where it defines it.
    fn is_unused(&self, name: &str) -> bool {
        self.uses_of(name).is_some_and(|count| count <= 0)
    }

    /// How often the code as given has a name, other than in the head of a function of that name.
    pub(super) fn uses_of(&self, name: &str) -> Option<isize> {
        let uses = self.name_uses.get_or_init(|| {
            let mut uses = HashMap::<String, isize>::new();
            for file in &self.index.0 {
                words(file.bare_code()).for_each(|it| *uses.entry(it.into()).or_default() += 1);
                let declared = regex!(r"\bfn (\w+)[^{;]*;")
                    .captures_iter(file.bare_code())
                    .map(|it| it[1].to_owned());
                let defined = file.outline.functions.iter().map(|it| it.name.clone());
                defined.chain(declared).for_each(|it| *uses.entry(it).or_default() -= 1);
            }
            uses
        });
        uses.get(name).copied()
    }

    /// What an error's missing name has probably been renamed to. The project's history may show
    /// that. Otherwise it is the one member of the same type or module that nothing uses, since the
    /// users of a renamed member still have its old name.
    pub(super) fn new_name(&self, error: &LineError) -> Option<String> {
        if let Some(name) = self.history.new_name_of(error.missing.as_ref()?) {
            return Some(name.into());
        }
        let scope = self.scope(error);
        let members = scope
            .functions()
            .filter(|(file, it)| scope.owns(file, it) && !it.name.starts_with("__"));
        let members = Vec::from_iter(members.filter(|it| self.is_unused(&it.1.name)));
        if scope.named.is_empty() {
            let [(file, function)] = members[..] else { return None };
            return scope.may_stand_for_bare_name(file, function).then(|| function.name.clone());
        }
        let mut unused = BTreeSet::from_iter(members.iter().map(|it| it.1.name.clone()));
        for Listing { code, .. } in scope.definitions().take(1) {
            let fields = regex!(r"(?m)^\s+(?:\w+(?:\(\w+\))? )*(\w+)\??:").captures_iter(&code);
            let is_read = |name: &str| {
                let access = format!(".{name}");
                let is_whole = |code: &str, at: usize| {
                    !code[at + access.len()..].starts_with(char::is_alphanumeric)
                };
                scope
                    .files
                    .iter()
                    .map(|it| it.bare_code())
                    .any(|it| it.match_indices(&access).any(|at| is_whole(it, at.0)))
            };
            unused.extend(fields.map(|it| it[1].to_owned()).filter(|it| !is_read(it)));
        }
        unused.pop_first().filter(|_| unused.is_empty())
    }

    /// The line of a test that led to an exception. It shows the arguments, which may be the cause.
    fn calling_test_line(&self, error: &LineError) -> Option<Listing> {
        error.frames.iter().rev().find_map(|frame| {
            let file = &self.index.0[self.index.resolve(&frame.file)?];
            let line = file.excerpt(file.offset(frame.line)..file.offset(frame.line + 1)).text();
            file.is_in_test(frame.line).then(|| locations::listing(file, line))
        })
    }

    /// The definitions of the names in an error's message, and the first lines of the functions that
    /// a missing name may have been meant for.
    pub fn definitions_for(&self, error: &LineError) -> Vec<Listing> {
        let scope = self.scope(error);
        let mut listings = Vec::from_iter(scope.definitions().take(MOST_DEFINITIONS));
        let Some(missing) = &error.missing else {
            listings.extend(self.calling_test_line(error).filter(|_| !error.is_diagnostic()));
            return listings;
        };
        let score = |file: &SourceFile, function: &Function| {
            let likeness = likeness(missing, &function.name);
            match scope.owns(file, function) {
                true => likeness + ALIKE + f32::from(self.is_unused(&function.name)),
                // If the message names a type, the functions of other types are of no use.
                false => {
                    if listings.is_empty() {
                        likeness
                    } else {
                        0.0
                    }
                }
            }
        };
        let mut scored =
            Vec::from_iter(scope.functions().map(|(file, it)| (score(file, it), file, it)));
        scored.retain(|it| it.0 >= ALIKE);
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, file, function) in scored.into_iter().take(MOST_FUNCTIONS) {
            let text = file.excerpt(function.range.clone()).text();
            let head = locations::listing(file, text.lines().next().unwrap_or_default().into());
            if listings.iter().any(|it| it.code.contains(&head.code)) {
                continue;
            }
            match listings.last_mut().filter(|it| it.file == head.file) {
                Some(listing) => listing.code += &format!("\n{}", head.code),
                None => listings.push(head),
            }
        }
        listings
    }
}

/// The start of the definition of a type or a function, without comments or the bodies of members.
fn definition(file: &SourceFile, name: &str) -> Option<Listing> {
    let head = regex!(
        r"\b(?:class|struct|interface|type|enum|trait|def|fn|func|function) +(\w+)(?: *[({<=:;]| +\w)"
    );
    let code = file.text().contains_str(name).then(|| file.bare_code())?;
    let start = head.captures_iter(code).find(|it| &it[1] == name)?.get_match().start();
    let text = file.lossy_text();
    let lines = text.lines().zip(code.lines()).skip(file.line_at(start) - 1);
    let mut lines =
        lines.filter(|(_, bare)| bare.contains(|c: char| c.is_alphanumeric() || c == '}'));
    let (first, _) = lines.next()?;
    let body = lines.map(|it| it.0).take_while(|it| indentation(it) > indentation(first));
    let body = Vec::from_iter(body);
    let members = body.iter().filter(|it| indentation(it) == indentation(body[0]));
    let shown = Vec::from_iter([first].into_iter().chain(members.copied()).take(DEFINITION_LINES));
    Some(locations::listing(file, shown.join("\n")))
}
