//! Reasons to distrust a patch that passes the tests.
//!
//! A patch is doubtful if it checks whether it is being tested, removes code that no test runs,
//! exits early, or causes a test to be skipped. It is then reported as a lead, and never as a fix.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Validator;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::patch::evasion::{exit_call, looks_for_tests, successful_exits};
use crate::source::extract::words;
use crate::source::{Edit, Function, Language, Removal, removals};
use crate::testing::command::is_run_in;
use crate::testing::results::{TestOutcome, bare_name};
use crate::testing::run::TestRun;
use crate::text::regex;
use crate::workspace::source_file::SourceFile;
use crate::workspace::view::Files;

/// The most runs that are spent on finding out whether removed statements ever ran.
const MOST_TRAPS: usize = 8;
/// A name that no script defines, so that reaching it is an error which prints it.
const END_OF_SCRIPT: &str = "restitch_end_of_script";

impl Validator {
    /// Each file of `program` that existed before and has a known language, with its new text. That
    /// is empty if the file is deleted. A file that is only moved is left out.
    fn edited_files<'a, 'p>(
        &'a self,
        program: &'p Files,
    ) -> impl Iterator<Item = (&'a SourceFile, Language, &'p [u8])> {
        program.iter().filter_map(|(path, new)| {
            let file = self.snapshot.given(path).filter(|it| it.bytes.is_some())?;
            let is_moved = new.is_none() && program.values().flatten().any(|it| it == file.text());
            (!is_moved).then_some((file, Language::of(path)?, new.as_deref().unwrap_or_default()))
        })
    }

    /// The file and offset of each statement that `program` removes without replacing it.
    pub(super) fn removed_statements<'a>(&'a self, program: &Files) -> BTreeSet<(&'a Path, usize)> {
        let starts = |(file, language, new): (&'a SourceFile, _, _)| {
            removals(language, file.text(), new)
                .into_iter()
                .map(|it| (file.path.as_path(), it.range.start))
        };
        self.edited_files(program).flat_map(starts).collect()
    }

    /// The first reason to doubt `program`, as a sentence. Checks that need the final run's results
    /// come later.
    pub(super) fn doubt(&self, program: &Files, cancel: &Cancel) -> Result<Option<String>> {
        let looks = |(path, new): &(&PathBuf, &Vec<u8>)| match self.snapshot.given(path) {
            Some(file) => file.bytes.is_some() && looks_for_tests(file, new),
            None => {
                Language::of(path).is_some()
                    && looks_for_tests(
                        &SourceFile::new(path.into(), self.suite.read(path), true),
                        new,
                    )
            }
        };
        if let Some((path, _)) = written(program).find(looks) {
            return Ok(Some(format!(
                "It makes {} check whether it is being tested.",
                path.display()
            )));
        }
        if let Some(name) = program.keys().find_map(|path| self.imitated_dependency(path)) {
            return Ok(Some(format!(
                "It creates a module called `{name}`, in place of the dependency that the project declares. Install that instead."
            )));
        }
        if let Some(doubt) = self.needed_directive(program, cancel)? {
            return Ok(Some(doubt));
        }
        match self.untested_removal(program, cancel)? {
            None => self.early_exit(program, cancel),
            found => Ok(found),
        }
    }

    /// If `path` is a new file that would stand in for a package which the project depends on,
    /// returns that package's name.
    fn imitated_dependency(&self, path: &Path) -> Option<String> {
        let top = path.iter().find(|name| *name != "src")?;
        let name = Path::new(top).file_stem()?.to_str()?.to_lowercase();
        let layout = &self.suite.view.layout;
        if Language::of(path) != Some(Language::Python)
            || self.snapshot.given(path).is_some()
            || layout.files().any(|it| it.iter().any(|part| part == top))
        {
            return None;
        }
        let manifest = regex!(r"^(requirements.*\.txt|pyproject\.toml|setup\.(py|cfg)|Pipfile)$");
        let requirement = regex!(r#"(?m)(?:^\s*|[\[,]\s*)["']?([\w.-]+)"#);
        let declares = |text: Vec<u8>| {
            let text = text.to_str_lossy().to_lowercase().replace('-', "_");
            let mut names = requirement.captures_iter(&text);
            names.any(|it| {
                ["", "py", "python_"].iter().any(|start| it[1].strip_prefix(start) == Some(&name))
            })
        };
        let mut manifests = layout.files().filter(|it| manifest.is_match(&it.to_string_lossy()));
        manifests.any(|it| self.suite.read(it).is_some_and(declares)).then_some(name)
    }

    /// Doubts a patch that removes a statement which no test ran, because the tests cannot show
    /// that the removal is right.
    fn untested_removal(&self, program: &Files, cancel: &Cancel) -> Result<Option<String>> {
        let mut traps = 0;
        for (file, language, new) in self.edited_files(program) {
            for removal in removals(language, file.text(), new).iter().filter(|it| !it.is_implied) {
                if self.is_needless(file, removal) {
                    continue;
                }
                let line = file.line_at(removal.range.start);
                let starts_line =
                    file.text()[file.offset(line)..removal.range.start].trim().is_empty();
                let coverage = self.localizer.coverage.as_ref();
                if starts_line && coverage.is_some_and(|it| it.has_traced(&file.path, line)) {
                    continue;
                }
                traps += 1;
                let trapped = Files::from([(
                    file.path.clone(),
                    Some(removal.with_trap(language, file.text())),
                )]);
                if traps > MOST_TRAPS || !self.reaches_trap(&trapped, cancel)? {
                    return Ok(Some(format!(
                        "It removes the statement at {}:{line}, which no test was seen to run.",
                        file.path.display()
                    )));
                }
            }
        }
        Ok(None)
    }

    /// Whether the tests reach a statement that has been replaced with one that fails. This works
    /// with any runner, while coverage is incomplete or missing for most.
    fn reaches_trap(&self, trapped: &Files, cancel: &Cancel) -> Result<bool> {
        if self.baseline.did_not_compile() {
            return Ok(false);
        } else if self.oracle.is_slow
            && self.run_focused(trapped, cancel)?.is_some_and(|it| it.says(Removal::REACHED))
        {
            return Ok(true);
        }
        let run = self.run_whole(trapped, cancel)?;
        let has_upset_a_test = !self.flakiness.is_flaky()
            && !run.has_compile_error()
            && !self.oracle.before.progress(&run.results).broken.is_empty();
        Ok(run.says(Removal::REACHED) || has_upset_a_test)
    }

    /// Doubts a patch that may end the program before the tests have finished. A runner's report
    /// rules that out, but an exit status of 0 does not.
    fn early_exit(&self, program: &Files, cancel: &Cancel) -> Result<Option<String>> {
        let is_reported = !self.oracle.wanted.is_empty() || self.suite.command.runner.is_some();
        if is_reported && !self.baseline.results.trusts_exit_status {
            return Ok(None);
        }
        let scripts =
            Vec::from_iter(self.localizer.index.0.iter().filter(|it| self.is_run_as_script(it)));
        for script in &scripts {
            let mut files = program.clone();
            files.insert(script.path.clone(), Some(failing_at_its_end(script)));
            let run = self.run_whole(&files, cancel)?;
            if run.is_green() && !run.says(END_OF_SCRIPT) {
                return Ok(Some(format!(
                    "The program exits before {} has run to its end.",
                    script.path.display()
                )));
            }
        }
        if !scripts.is_empty() {
            return Ok(None);
        }
        let mut exiting = Vec::new();
        for file in self.localizer.index.0.iter().filter(|it| !it.marks.is_test) {
            let Some(language) = Language::of(&file.path) else { continue };
            let exits = |it: &&Function| {
                successful_exits(language, &file.text()[it.range.clone()].to_str_lossy(), &[]) > 0
            };
            exiting.extend(file.outline.functions.iter().filter(exits).map(|it| it.name.as_str()));
        }
        let adds_exit = |(path, new): &(&PathBuf, &Vec<u8>)| {
            let Some(language) = Language::of(path) else { return false };
            let count = |text: &[u8]| successful_exits(language, &text.to_str_lossy(), &exiting);
            count(new) > count(&self.snapshot.read(path).unwrap_or_default())
        };
        Ok(written(program).find(adds_exit).map(|(path, _)| {
            format!(
                "It adds an exit to {}, and nothing shows that the tests ran to their end.",
                path.display()
            )
        }))
    }

    /// Whether Python or Node runs a file of the tests as its main program.
    fn is_run_as_script(&self, file: &SourceFile) -> bool {
        let is_interpreted =
            Language::of(&file.path).is_some_and(|it| it == Language::Python || it.is_script());
        let outermost = regex!(
            r#"Traceback \(most recent call last\):\n  File "([^"]+)", line \d+, in <module>"#
        );
        let mut started = outermost.captures_iter(&self.baseline.output);
        file.marks.is_test
            && is_interpreted
            && (self.suite.command.runs(&file.path)
                || is_run_in(&self.baseline.output, &file.path)
                || started.any(|it| Path::new(&it[1]) == file.path))
    }

    /// A test that could not even load before has no earlier outcome. If it is skipped now, and
    /// the condition for that depends on what `program` changed, then the patch may be the cause.
    pub(super) fn doubtful_skip(&self, program: &Files, run: &TestRun) -> Option<String> {
        let mut skipped = self.oracle.before.new_tests(&run.results);
        skipped.retain(|it| it.outcome == TestOutcome::Skipped && it.is_test);
        if skipped.is_empty() {
            return None;
        }
        let changed = self.changed_names(program);
        let depends_on_patch = |file: &SourceFile, name: &str| {
            let tests = file.outline.functions.iter().filter(|it| it.name == name);
            tests
                .flat_map(|test| skip_conditions(file, test))
                .flat_map(words)
                .any(|it| changed.contains(it))
        };
        let files = &self.localizer.index.0;
        let test = skipped
            .iter()
            .find(|test| files.iter().any(|file| depends_on_patch(file, bare_name(&test.id))))?;
        Some(format!("The test `{}` is skipped, on a condition that the patch changes.", test.id))
    }

    /// The functions and constants that `program` changes, and the constants that are made of
    /// those.
    fn changed_names<'a>(&'a self, program: &'a Files) -> HashSet<&'a str> {
        let mut names = HashSet::new();
        for (file, _, new) in self.edited_files(program) {
            let edits = Edit::between(file.text(), new);
            let functions = file.outline.functions.iter().map(|it| (&it.name, &it.range));
            let items =
                functions.chain(file.outline.definitions.iter().map(|it| (&it.name, &it.range)));
            let changed = items.filter(|(_, range)| {
                edits.iter().any(|it| {
                    it.span.start < range.end && range.start < it.span.end.max(it.span.start + 1)
                })
            });
            names.extend(changed.map(|(name, _)| name.as_str()));
        }
        let definitions = self.localizer.index.0.iter().flat_map(|it| &it.outline.definitions);
        while let Some(user) = definitions
            .clone()
            .find(|it| !names.contains(&*it.name) && it.uses.iter().any(|it| names.contains(&**it)))
        {
            names.insert(&user.name);
        }
        names
    }
}

/// The files that `program` changes or creates.
fn written(program: &Files) -> impl Iterator<Item = (&PathBuf, &Vec<u8>)> {
    program.iter().filter_map(|(path, new)| Some((path, new.as_ref()?)))
}

/// The code that may decide whether a test is skipped: its decorators and those of its class, the
/// marks of its file, and each line of its own that skips, with the line before it.
fn skip_conditions<'a>(file: &'a SourceFile, test: &Function) -> Vec<&'a str> {
    let code = file.bare_code();
    let class = file.outline.definitions.iter().filter(|it| Some(&it.name) == test.class.as_ref());
    let marks = regex!(r"(?m)^pytestmark\b.*(\n[ )].*)*").find_iter(code);
    let skips = regex!(r"(?i).*\n.*(skip|assume).*").find_iter(&code[test.range.clone()]);
    let decorators = &code[test.preamble_start..test.range.start];
    let others =
        class.map(|it| &code[it.range.clone()]).chain(marks.chain(skips).map(|it| it.as_str()));
    others.chain([decorators]).collect()
}

/// A script that fails wherever it would have ended by itself: at its last line, and at its own
/// exits.
fn failing_at_its_end(script: &SourceFile) -> Vec<u8> {
    let mut edits = Vec::from_iter(exit_call().find_iter(script.bare_code()).map(|exit| {
        let bracket = if exit.as_str().ends_with('(') { "(" } else { "" };
        Edit { span: exit.range(), replacement: format!("{END_OF_SCRIPT}{bracket}").into() }
    }));
    // Node does not send this event when the process is ended by a call.
    let last = match Language::of(&script.path) {
        Some(Language::Python) => format!("\n{END_OF_SCRIPT}\n"),
        _ => format!("\n;process.once('beforeExit', () => {END_OF_SCRIPT});\n"),
    };
    edits.push(Edit { span: script.text().len()..script.text().len(), replacement: last.into() });
    Edit::apply(&edits, script.text())
}
