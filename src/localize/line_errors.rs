//! Finds the line of the project that each error points at, and whether a patch caused it.

use std::collections::{HashMap, HashSet};

use bstr::ByteSlice;

use super::Localizer;
use crate::patch::{FileChange, Patch};
use crate::problem::{ErrorPlace, Frame, LineError, LineErrors, Suggestion};
use crate::source::extract::words;
use crate::source::origins;
use crate::text::regex;

impl Localizer {
    /// Gives each error of a run of `program` its place. An exception that many tests ran into is
    /// kept once.
    pub fn place_errors(&self, found: &mut LineErrors, program: &Patch) {
        found.changed_lines = program.changed_lines();
        let mut origins_by_file = HashMap::new();
        let mut new_names = HashMap::new();
        for error in &mut found.errors {
            let is_own = |frame: &&Frame| {
                self.index.resolve(&frame.file).is_some()
                    || program.change(frame.file.as_ref()).is_some()
            };
            let Some(Frame { file, line }) = error.frames.iter().find(is_own) else { continue };
            let given = self.index.resolve(file).map(|at| &self.index.0[at]);
            let path = &given.map_or(file.into(), |it| it.path.clone());
            let change = program.change(path);
            let given_line = change.map_or(*line, |change| {
                let origins = origins_by_file
                    .entry(path.clone())
                    .or_insert_with(|| origins(change.old_text(), &change.after()));
                origins.get(line.saturating_sub(1)).map_or(*line, |origin| origin + 1)
            });
            let is_editable = given.is_none_or(|it| it.is_editable && !it.is_in_test(given_line));
            let is_from_patch = change.is_some_and(|it| is_in_new_code(it, *line, error))
                || error.missing.as_ref().is_some_and(|name| removes_definition(program, name));
            error.place = Some(ErrorPlace {
                path: path.into(),
                line: *line,
                given_line,
                is_editable,
                is_from_patch,
            });
            let Some(old) = error.missing.clone() else { continue };
            let key = (error.cause(), old.clone(), path.to_owned());
            if let Some(new) = new_names.entry(key).or_insert_with(|| self.new_name(error)) {
                error.suggestions.insert(0, Suggestion::Text { old, new: new.clone() });
            }
        }
        let mut seen = HashSet::new();
        found.errors.retain(|it| it.is_diagnostic() || seen.insert(it.key()));
    }
}

/// Whether the error is on a line that `change` wrote, and is not about a name that was there before.
fn is_in_new_code(change: &FileChange, line: usize, error: &LineError) -> bool {
    change.edit_at(line).is_some_and(|edit| {
        let old = change.old_text()[edit.span.clone()].to_str_lossy();
        !error.missing.as_ref().is_some_and(|name| words(&old).any(|word| word == name))
    })
}

/// Whether `program` takes away the import or the definition of `name`.
fn removes_definition(program: &Patch, name: &str) -> bool {
    let defines = |text: &[u8]| {
        let definition = regex!(
            r"(?m)^\s*(?:import|from|(?:pub )?use)\b.*|\b(?:def|class|fn|func|function|struct|enum|type|const|let|var)\s+\w+|^\s*\w+\s*=[^=]"
        );
        let text = text.to_str_lossy();
        definition.find_iter(&text).any(|it| words(it.as_str()).any(|word| word == name))
    };
    program.changes().any(|(_, change)| {
        let mut removed = change.edits.iter().map(|it| &change.old_text()[it.span.clone()]);
        removed.any(defines) && !defines(&change.after())
    })
}
