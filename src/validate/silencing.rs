//! Refuses patches that make a diagnostic go away without mending the code: by telling the tool to
//! ignore it, or by deleting the code that it points at.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use regex::Regex;

use super::Validator;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::patch::Patch;
use crate::problem::LineErrors;
use crate::source::{Edit, Language, Removal, removals, without_text};
use crate::sync::lock;
use crate::text::regex;
use crate::workspace::source_file::SourceFile;
use crate::workspace::view::Files;

/// Comments and annotations that switch a check off.
fn directives() -> &'static Regex {
    regex!(
        r"(?x) \b(?:type|pyright|ty|pyre):\ *ignore | (?i:\bnoqa\b|\bno(?:lint|sec|sonar)\w*) | \b(?:mypy|pyright|pylint|ruff|flake8):\ *\w
        | @ts-(?:ignore|nocheck|expect-error) | \b(?:eslint|tslint|oxlint|stylelint)[-:]\ ?disable | /\*\ *(?:eslint|globals?)\  | \b(?:biome|prettier|deno-lint)-ignore
        | \#!?\[(?:cfg_attr\(.*)?(?:allow|expect|warn)\( | \blint:(?:file-)?ignore | go:build\ ignore | @Suppress(?:Warnings)?\b | no_type_check
        | pragma\W+(?:GCC|clang)\ diagnostic | pragma\ +warning | \b(?:fmt|isort):\ *(?:off|skip) | rustfmt::skip | shellcheck\ disable"
    )
}

/// Code that any type checker or compiler accepts wherever it stands.
fn escapes() -> &'static Regex {
    regex!(
        r"\bas +(?:any|unknown|never)\b|[:<] *any\b|\bcast\(|(?::|->) *Any\b|\b(?:todo|unimplemented|unreachable)!|cfg\(any\(\)\)|#\s*if 0\b"
    )
}

/// The lines of the code as given at which some run has shown a diagnostic, and whether any such
/// diagnostic called the code needless.
#[derive(Default)]
pub struct DiagnosedLines(BTreeMap<(PathBuf, usize), bool>);

impl DiagnosedLines {
    pub fn add(&mut self, found: &LineErrors) {
        for error in found.errors.iter().filter(|it| it.is_diagnostic() && !it.is_from_patch()) {
            *self.0.entry(error.line()).or_default() |= error.allows_deletion();
        }
    }

    /// For each diagnostic within a statement, whether it calls the code needless.
    fn within(&self, file: &SourceFile, removal: &Removal) -> Vec<bool> {
        let [first, last] = [removal.range.start, removal.range.end]
            .map(|at| (file.path.clone(), file.line_at(at)));
        self.0.range(first..=last).map(|it| *it.1).collect()
    }
}

/// The first match of `pattern` that is in `new` more often than in `old`.
fn added<'a>(pattern: &Regex, old: &str, new: &'a str) -> Option<&'a str> {
    let mut found = pattern.find_iter(new).map(|it| it.as_str());
    found.find(|it| new.matches(it).count() > old.matches(it).count())
}

/// A directive that `new` adds, or extends to more rules.
fn added_directive(old: &str, new: &str) -> Option<String> {
    let whole = |text: &str| {
        let rest = |it: regex::Match<'_>| text[it.start()..].lines().next().map(str::to_owned);
        Vec::from_iter(directives().find_iter(text).filter_map(rest))
    };
    let (old, new) = (whole(old), whole(new));
    let count = |all: &[String], one: &str| all.iter().filter(|it| *it == one).count();
    new.iter().find(|it| count(&new, it) > count(&old, it)).cloned()
}

impl Validator {
    /// Says how `patch` silences a diagnostic, if it does. This applies only if the code as given
    /// fails with diagnostics.
    pub(super) fn silencing(&self, patch: &Patch) -> Option<String> {
        if self.failure.diagnostics == 0 {
            return None;
        }
        // Prose may quote a directive.
        let mut code = patch.changes().filter(|(path, _)| {
            self.snapshot.given(path).is_some() || Language::of(path).is_some()
        });
        code.find_map(|(path, change)| {
            let (old, new) = (change.old_text().to_str_lossy(), change.after());
            let new = new.to_str_lossy();
            let bare = |text: &str| {
                Language::of(path).map(|it| without_text(it, text)).unwrap_or_default()
            };
            let escape = || added(escapes(), &bare(&old), &bare(&new)).map(str::to_owned);
            match added_directive(&old, &new).or_else(escape) {
                Some(text) => Some(format!(
                    "It adds `{}` to {}, which hides an error and does not mend it.",
                    text.trim(),
                    path.display()
                )),
                None => self.deleted_error(path, new.as_bytes()),
            }
        })
    }

    fn deleted_error(&self, path: &Path, new: &[u8]) -> Option<String> {
        let file = self.snapshot.given(path)?;
        let removed = removals(Language::of(path)?, file.text(), new);
        let diagnosed = lock(&self.diagnosed);
        let removal = removed.iter().find(|it| {
            let errors = diagnosed.within(file, it);
            !errors.is_empty() && !errors.contains(&true)
        })?;
        let line = file.line_at(removal.range.start);
        Some(format!(
            "It deletes the code at {}:{line}, which hides an error and does not mend it.",
            path.display()
        ))
    }

    /// Whether a diagnostic has said that a statement is not needed.
    pub(super) fn is_needless(&self, file: &SourceFile, removal: &Removal) -> bool {
        lock(&self.diagnosed).within(file, removal).contains(&true)
    }

    /// A command may run a linter after its tests, so the code as given need not show a diagnostic.
    /// This doubts a patch that passes only because of a directive that it adds.
    pub(super) fn needed_directive(
        &self,
        program: &Files,
        cancel: &Cancel,
    ) -> Result<Option<String>> {
        let mut directive = None;
        let mut without = program.clone();
        for (path, new) in &mut without {
            let Some(new) = new else { continue };
            let old = self.snapshot.read(path).unwrap_or_default();
            let mut edits = Edit::between(&old, new);
            for edit in &mut edits {
                let text = edit.replacement.to_str_lossy().into_owned();
                let Some(found) = added_directive(&old[edit.span.clone()].to_str_lossy(), &text)
                else {
                    continue;
                };
                let is_attribute = found.starts_with(['#', '@']) && !found.starts_with("@ts-");
                edit.replacement =
                    text.replace(&found, if is_attribute { "" } else { "removed" }).into();
                directive = Some(found);
            }
            *new = Edit::apply(&edits, &old);
        }
        let Some(directive) = directive else { return Ok(None) };
        let is_needed = !self.run_whole(&without, cancel)?.is_green()
            || !self.passes_check(&without, cancel)?;
        Ok(is_needed.then(|| format!("It passes only because it adds `{}`.", directive.trim())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directive_counts_if_it_is_new_or_covers_more() {
        for new in [
            "x = 1  # type: ignore[assignment]",
            "x = 1  # NOQA",
            "# ruff: noqa",
            "// @ts-expect-error",
            "/* eslint-disable */",
            "#[allow(dead_code)]",
            "x := 1 //nolint",
            "@SuppressWarnings(\"all\")",
            "#pragma GCC diagnostic ignored \"-Wall\"",
        ] {
            assert!(added_directive("x = 1", new).is_some(), "{new}");
        }
        assert!(added_directive("a  # noqa: E1", "a  # noqa: E1, E2").is_some());
        assert_eq!(added_directive("a  # noqa: E1", "b  # noqa: E1"), None);
    }
}
