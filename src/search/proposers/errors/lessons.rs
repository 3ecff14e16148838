//! Remembers the edits that have mended errors, and repeats them at errors of the same kind.

use bstr::ByteSlice;

use super::edits::{ErrorEdit, NumberedFile};
use super::question::is_import;
use crate::patch::{Patch, Snapshot};
use crate::problem::{ErrorPlace, LineError};
use crate::source::{EditPattern, Language};
use crate::text::regex;

/// An edit that mended an error.
struct Lesson {
    error: LineError,
    pattern: EditPattern,
    /// The imports that were added to the file along with it.
    imports: Vec<String>,
    /// If the error was that a module lacks a name, the two as the line wrote them, such as
    /// `np.float`. Every use of that is an error, although a run shows only the first.
    missing_member: Option<String>,
}

#[derive(Default)]
pub struct Lessons(Vec<Lesson>);

impl Lessons {
    /// Learns from the step from `before` to `after`, which has `mended` some errors.
    pub fn learn(&mut self, before: &Snapshot, after: &Snapshot, mended: &[&LineError]) {
        let files = after.patch().files();
        let step = Patch::between(&files, |path| before.read(path));
        for &error in mended {
            let Some(place) = &error.place else { continue };
            let Some(change) = step.change(&place.path) else { continue };
            let Some(edit) = change.edit_of(place.line) else { continue };
            let old = change.old_text()[edit.span].to_str_lossy();
            let new = edit.replacement.to_str_lossy();
            let code = Vec::from_iter(new.lines().filter(|it| is_import(&old) || !is_import(it)));
            let ([old], [new]) = (&Vec::from_iter(old.lines())[..], &code[..]) else { continue };
            let Some(pattern) = EditPattern::between(old, new, error.column) else { continue };
            if self
                .0
                .iter()
                .any(|it| it.error.cause() == error.cause() && it.pattern.is_like(&pattern))
            {
                continue;
            }
            let added = change
                .edits
                .iter()
                .flat_map(|it| it.replacement.lines())
                .map(ByteSlice::to_str_lossy);
            let imports = added.filter(|it| is_import(it) && it != new).map(Into::into).collect();
            let missing_member = missing_member(error, old);
            self.0.push(Lesson { error: error.clone(), pattern, imports, missing_member });
        }
    }

    /// The edits that the lessons give for an error. Those with the same cause come first.
    pub fn edits(&self, file: &NumberedFile<'_>, error: &LineError) -> Vec<ErrorEdit> {
        let Some(line) = error.place.as_ref().and_then(|it| file.line(it.line)) else {
            return Vec::new();
        };
        let (cause, rule) = (error.cause(), error.rule());
        let is_alike = |it: &&Lesson| {
            it.error.rule() == rule || error.missing.is_some() && it.error.missing == error.missing
        };
        let mut lessons = Vec::from_iter(self.0.iter().filter(is_alike));
        lessons.sort_by_key(|it| it.error.cause() != cause);
        let edit =
            |it: &Lesson| file.edit(error, &[it.pattern.apply(line, error.column)?], &it.imports);
        lessons.into_iter().filter_map(edit).collect()
    }

    /// An error for each use of a name that a module lacks, if one of the `shown` errors is such a use.
    pub fn hidden_errors(&self, snapshot: &Snapshot, shown: &[&LineError]) -> Vec<LineError> {
        let mut errors = Vec::new();
        for Lesson { error, missing_member, .. } in &self.0 {
            let is_shown = shown.iter().any(|it| it.cause() == error.cause());
            let Some(member) = missing_member.as_ref().filter(|_| is_shown) else { continue };
            let files = snapshot.grep(member).filter(|it| it.is_editable && !it.marks.is_test);
            for file in files.filter(|it| Language::of(&it.path) == Some(Language::Python)) {
                for (line, code) in (1..).zip(file.bare_code().lines()) {
                    let Some(found) = dotted_names(code).find(|it| is_use_of(it.as_str(), member))
                    else {
                        continue;
                    };
                    if file.is_in_test(line) {
                        continue;
                    }
                    let path = file.path.clone();
                    let place = ErrorPlace {
                        path,
                        line,
                        given_line: 0,
                        is_editable: true,
                        is_from_patch: false,
                    };
                    errors.push(LineError {
                        place: Some(place),
                        column: Some(found.start() + 1),
                        ..error.clone()
                    });
                }
            }
        }
        errors
    }
}

/// Whether an error comes from [`Lessons::hidden_errors`], and not from a run.
pub fn is_hidden(error: &LineError) -> bool {
    error.place.as_ref().is_some_and(|it| it.given_line == 0)
}

fn dotted_names(code: &str) -> impl Iterator<Item = regex::Match<'_>> {
    regex!(r"\w+(\.\w+)+").find_iter(code)
}

fn is_use_of(dotted: &str, member: &str) -> bool {
    dotted.strip_prefix(member).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn missing_member(error: &LineError, line: &str) -> Option<String> {
    let name = error
        .missing
        .as_ref()
        .filter(|_| regex!(r"^AttributeError: (module|`)").is_match(&error.message))?;
    dotted_names(line).find_map(|found| {
        let parts = Vec::from_iter(found.as_str().split('.'));
        let at =
            parts.iter().rposition(|it| it == name).filter(|&at| at > 0 && parts[0] != "self")?;
        Some(parts[..=at].join("."))
    })
}
