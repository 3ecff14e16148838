//! Finds the line of the project that each error points at, and the definitions that a model needs
//! in order to mend that line.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use bstr::ByteSlice;

use super::{Localizer, locations};
use crate::patch::{FileChange, Patch, Snapshot};
use crate::problem::{ErrorPlace, Frame, LineError, LineErrors, Listing, Suggestion};
use crate::source::extract::words;
use crate::source::{Function, indentation, origins};
use crate::text::regex;
use crate::workspace::source_file::SourceFile;

/// The most definitions that are shown with an error, and the most lines of each.
const MOST_DEFINITIONS: usize = 2;
const DEFINITION_LINES: usize = 16;
/// The most functions that are offered in place of a missing name.
const MOST_FUNCTIONS: usize = 6;
/// How alike two names must be, from 0 to 1, for one to be offered for no other reason.
const ALIKE: f32 = 0.6;

impl Localizer {
    /// Gives each error of a run of `program` its place. An exception that many tests ran into is
    /// kept once.
    pub fn place_errors(&self, found: &mut LineErrors, program: &Patch) {
        found.changed_lines = program.changed_lines();
        let mut origins_by_file = HashMap::new();
        for error in &mut found.errors {
            let is_own = |frame: &&Frame| {
                self.index.resolve(&frame.file).is_some()
                    || program.change(frame.file.as_ref()).is_some()
            };
            let Some(Frame { file, line }) = error.frames.iter().find(is_own) else { continue };
            let given = self.index.resolve(file).map(|at| &self.index.0[at]);
            let path = given.map_or(Path::new(file), |it| &it.path);
            let change = program.change(path);
            let given_line = change.map_or(*line, |change| {
                let origins = origins_by_file
                    .entry(path.to_owned())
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
            if let Some(old) = error.missing.clone()
                && let Some(new) = self.history.new_name_of(&old)
            {
                error.suggestions.insert(0, Suggestion::Text { old, new: new.into() });
            }
        }
        let mut seen = HashSet::new();
        found.errors.retain(|it| it.is_diagnostic() || seen.insert(it.key()));
    }

    /// The definitions of the names in an error's message, and the functions that a missing name
    /// may have been meant for.
    pub fn definitions_for(&self, snapshot: &Snapshot, error: &LineError) -> Vec<Listing> {
        let said = format!("{} {}", error.message, error.details);
        let quoted =
            regex!(r#"`[^`]*`|'[^']*'|"[^"]*"|‘[^’]*’|\(type \S+|location: .*|\w+\(\)|to \w+$"#);
        let named = Vec::from_iter(quoted.find_iter(&said).flat_map(|it| words(it.as_str())));
        let sources = self.index.0.iter().filter(|it| !it.marks.is_test);
        let sources = Vec::from_iter(sources.filter_map(|it| snapshot.file(&it.path)));
        let mut listings = Vec::new();
        for name in named.iter().filter(|it| error.missing.as_deref() != Some(it)) {
            let found = sources.iter().find_map(|file| definition(file, name));
            listings.extend(found.filter(|it| !listings.contains(it)));
        }
        listings.truncate(MOST_DEFINITIONS);
        if let Some(missing) = &error.missing {
            let here = error.place.as_ref().map(|it| it.path.as_path());
            listings.extend(other_functions(&sources, missing, &named, here));
        }
        listings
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

/// The start of the definition of a type or a function, without comments or the bodies of members.
fn definition(file: &SourceFile, name: &str) -> Option<Listing> {
    let head = regex!(r"\b(?:class|struct|interface|type|enum|trait|def|fn|func|function) +(\w+)");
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

/// The first lines of the functions whose names are like `missing`, or that belong to a type or a
/// module that the message has `named`. For a plain name, that module is the file `here`.
fn other_functions(
    sources: &[&SourceFile],
    missing: &str,
    named: &[&str],
    here: Option<&Path>,
) -> Vec<Listing> {
    let score = |file: &SourceFile, function: &Function| {
        let stem = file.path.file_stem().and_then(|it| it.to_str());
        let is_member = function.class.as_deref().or(stem).is_some_and(|it| named.contains(&it));
        let is_near = named == [missing] && here == Some(&file.path);
        let likeness = similar::TextDiff::from_chars(missing, function.name.as_str()).ratio();
        likeness + if is_member || is_near { ALIKE } else { 0.0 }
    };
    let functions =
        sources.iter().flat_map(|&file| file.outline.functions.iter().map(move |it| (file, it)));
    let others =
        functions.filter(|(file, it)| it.name != missing && file.outline.is_tested_code(it));
    let mut scored = Vec::from_iter(others.map(|(file, it)| (score(file, it), file, it)));
    scored.retain(|it| it.0 >= ALIKE);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut listings = Vec::<Listing>::new();
    for (_, file, function) in scored.into_iter().take(MOST_FUNCTIONS) {
        let text = file.excerpt(function.range.clone()).text();
        let head = locations::listing(file, text.lines().next().unwrap_or_default().into());
        match listings.iter_mut().find(|it| it.file == head.file) {
            Some(listing) => listing.code += &format!("\n{}", head.code),
            None => listings.push(head),
        }
    }
    listings
}
