//! Reads the diagnostics that compilers, type checkers and linters print.
//!
//! The user's command is run as it is, and may be a script that calls several tools. So this reads
//! each tool's usual text, and asks none for another format. Warnings are left out.

use regex::{Captures, Regex};

use super::missing_names::missing_name;
use super::suggestions::suggestions;
use crate::problem::{Frame, LineError, Outcome};
use crate::source::clip;
use crate::text::regex;
use crate::workspace::roles;

const MOST_DIAGNOSTICS: usize = 2000;
const MESSAGE_CHARS: usize = 400;
const DETAIL_CHARS: usize = 600;

/// The first lines of a diagnostic in each format. A `message` that is not an error's is matched
/// too, because it ends the diagnostic before it.
fn headings() -> [&'static Regex; 4] {
    [
        // rustc, clippy and ruff put the place below the message.
        regex!(
            r"(?m)^(?<message>(?:error|warning|invalid-syntax|[A-Z]+\d+\b|[a-z]+(?:-[a-z]+)+:).*)\n *--> (?<file>.+?):(?<line>\d+):(?<column>\d+)$"
        ),
        // tsc, with and without `--pretty`.
        regex!(
            r"(?m)^[ \t]*(?<file>[^\s(].*?)[:(](?<line>\d+)[:,](?<column>\d+)(?:\):| -) (?<message>error TS\d+: .*)"
        ),
        // Maven.
        regex!(r"(?m)^\[ERROR\] (?<file>.+?):\[(?<line>\d+),(?<column>\d+)\] (?<message>.+)"),
        // gcc, clang, javac, Go, mypy and most other tools.
        regex!(
            r"(?m)^(?:vet: )?(?<file>[^\s:][^:\n]*\.\w+):(?<line>\d+):(?:(?<column>\d+):?)? +(?<message>\S.*)"
        ),
    ]
}

/// A diagnostic's heading, the text that belongs to it, and its kind.
struct DiagnosticText<'a> {
    heading: Captures<'a>,
    rest: &'a str,
    kind: Outcome,
}

fn split(output: &str, has_tests: bool) -> Vec<DiagnosticText<'_>> {
    let has_tests = has_tests || output.contains("Traceback (most recent call last)");
    let mut found = Vec::from_iter(headings().iter().flat_map(|it| it.captures_iter(output)));
    found.sort_by_key(|it| it.get_match().start());
    found.dedup_by_key(|it| it.get_match().start());
    // A note on a line of its own belongs to the diagnostic above it.
    found.retain(|it| !it["message"].starts_with("note: "));
    let ends =
        Vec::from_iter(found.iter().skip(1).map(|it| it.get_match().start()).chain([output.len()]));
    let texts = found.into_iter().zip(ends).filter_map(|(heading, end)| {
        let rest = output.get(heading.get_match().end()..end).unwrap_or_default();
        let rest = rest.split("\n\n").next()?;
        let kind = kind(&heading["file"], &heading[0], &heading["message"], rest, has_tests)?;
        Some(DiagnosticText { heading, rest, kind })
    });
    texts.collect()
}

/// The whole text of each diagnostic that cannot be mistaken for a failed test.
pub fn diagnostic_reports(output: &str) -> Vec<&str> {
    let whole = |it: DiagnosticText<'_>| {
        let heading = it.heading.get_match();
        &output[heading.start()..heading.end() + it.rest.len()]
    };
    split(output, true).into_iter().map(whole).collect()
}

/// The diagnostics in `output`, in order. If `has_tests`, a test runner wrote some of it, and a
/// plain `file:line: message` is then more likely to be a failed test than a diagnostic.
pub fn diagnostics(output: &str, has_tests: bool) -> Vec<LineError> {
    let mut errors = Vec::from_iter(split(output, has_tests).iter().filter_map(diagnostic));
    errors.extend(eslint(output));
    // cargo checks a library again with its tests, and Maven repeats its errors in a summary.
    let mut seen = std::collections::HashSet::new();
    errors.retain(|it| seen.insert((it.frames.clone(), it.column, it.message.clone())));
    errors.truncate(MOST_DIAGNOSTICS);
    errors
}

fn diagnostic(DiagnosticText { heading, rest, kind }: &DiagnosticText<'_>) -> Option<LineError> {
    let file = heading["file"].trim_start_matches("./");
    let message = regex!(r"^(fatal )?error: | ?\[\*\]").replace_all(&heading["message"], "");
    let line = heading["line"].parse().ok()?;
    let column = heading.name("column").and_then(|it| it.as_str().parse().ok());
    Some(error(*kind, Frame { file: file.into(), line }, column, &message, rest))
}

fn error(
    kind: Outcome,
    frame: Frame,
    column: Option<usize>,
    message: &str,
    rest: &str,
) -> LineError {
    let missing = missing_name(&format!("{message}{rest}"));
    LineError {
        kind,
        suggestions: suggestions(message, rest, &frame, missing.as_deref()),
        frames: vec![frame],
        column,
        message: clip(message, MESSAGE_CHARS),
        details: clip(&details(rest), DETAIL_CHARS),
        missing,
        place: None,
    }
}

/// Tells which kind of tool wrote a diagnostic. Returns `None` if it is not an error.
fn kind(file: &str, heading: &str, message: &str, rest: &str, has_tests: bool) -> Option<Outcome> {
    let does_not_parse = regex!(
        r"(?ix) syntax[\ -]?error | invalid[\ -]syntax | \[syntax\] | \bTS1(0\d\d|1[0-6]\d)\b | ^E999 | unexpected\ (token|closing)
        | (unclosed|mismatched\ closing)\ delimiter | ^error:\ (expected\ |unterminated|unknown\ start) | ^(error:\ )?(illegal\ start|reached\ end) | ['>]\ expected$"
    );
    let is_error = regex!(r"^(fatal )?error\b").is_match(message);
    let is_test_failure = regex!(r"(?i)assert|fail|\b(got|want|expected|pass|ok)\b|^in \S+$");
    Some(match file.rsplit('.').next()? {
        _ if regex!(r"(?i)^(warning|note|help|info|hint)\b|^\w*Warning:").is_match(message) => {
            return None;
        }
        _ if does_not_parse.is_match(message) => Outcome::SyntaxError,
        _ if message.starts_with("error TS") => Outcome::TypeError,
        "py" | "pyi" if is_error => Outcome::TypeError,
        "rs" if regex!(r"clippy|`-D |#\[deny\(").is_match(rest) => Outcome::LintError,
        _ if is_error || heading.starts_with("[ERROR]") => Outcome::CompileError,
        "go" if regex!(r"\.go:\d+:\d+: ").is_match(heading) => Outcome::CompileError,
        _ if heading.contains("--> ") => Outcome::LintError,
        _ if regex!(r"^[A-Z]+\d+\b").is_match(message) => Outcome::LintError,
        _ if has_tests || roles::is_test(file.as_ref()) && is_test_failure.is_match(message) => {
            return None;
        }
        _ => Outcome::LintError,
    })
}

/// The labels and notes below a diagnostic's heading, without the code and the marks under it.
fn details(rest: &str) -> String {
    let said = regex!(
        r"(?m)^ *\|[ |_]*[-^]+ (\S.*)|^(?: *= |\S+: )?((?:help|note): .*)|^ +((?:symbol|location|required|found|reason|have|want|Type|Property|Argument)\b.*)"
    );
    let silencing = regex!(r"https?://|#\[(allow|deny|warn)|implied by|unsafe fix");
    let lines = said.captures_iter(rest).map(|it| it.extract::<1>().1[0]);
    Vec::from_iter(lines.filter(|it| !silencing.is_match(it))).join("\n")
}

/// ESLint prints a file's name, and then a line for each of its problems.
fn eslint(output: &str) -> Vec<LineError> {
    let file = regex!(r"(?m)^(\S.*\.\w+)\n((?: +\d+:\d+ +(?:error|warning) .*\n?)+)");
    let problem = regex!(r"(?m)^ +(\d+):(\d+) +error +(.+)");
    let mut errors = Vec::new();
    for (_, [file, problems]) in file.captures_iter(output).map(|it| it.extract()) {
        for (_, [line, column, message]) in problem.captures_iter(problems).map(|it| it.extract()) {
            let Ok(line) = line.parse() else { continue };
            let is_unparsed = message.starts_with("Parsing error");
            let kind = if is_unparsed { Outcome::SyntaxError } else { Outcome::LintError };
            let message = regex!(r"  +(\S+)$").replace(message, " [$1]");
            errors.push(error(
                kind,
                Frame { file: file.into(), line },
                column.parse().ok(),
                &message,
                "",
            ));
        }
    }
    errors
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(output: &str) -> Vec<String> {
        let line = |it: LineError| {
            let Frame { file, line } = &it.frames[0];
            format!("{file}:{line} {} {}", it.kind, it.missing.unwrap_or_default()).trim().into()
        };
        diagnostics(output, false).into_iter().map(line).collect()
    }

    #[test]
    fn each_tool_gives_a_place_a_kind_and_any_missing_name() {
        for (output, wanted) in [
            (
                "warning: unused import\n --> a.rs:1:5\n\nerror[E0609]: no field `widht` on type `&P`\n --> src/a b.rs:3:42\n  |\n",
                "src/a b.rs:3 compile error widht",
            ),
            (
                "error: unneeded `return` statement\n  --> a.rs:16:5\n   |\n   = note: `-D clippy::needless-return` implied by `-D warnings`\n",
                "a.rs:16 lint error",
            ),
            ("error: expected `;`, found `x`\n --> a.rs:2:1\n", "a.rs:2 syntax error"),
            ("F821 Undefined name `acount`\n --> a.py:2:17\n  |\n", "a.py:2 lint error acount"),
            ("a.py:1:8: F401 [*] `os` imported but unused\nFound 1 error.\n", "a.py:1 lint error"),
            (
                "a.py:7: error: Module has no attribute \"Od\"  [attr-defined]\na.py:7: note: See more\n",
                "a.py:7 type error Od",
            ),
            (
                "a.ts(2,71): error TS2353: Object literal may only specify known properties, and 'name' does not exist in type 'U'.\n",
                "a.ts:2 type error name",
            ),
            (
                "a.ts:2:47 - error TS2339: Property 'n' does not exist on type 'U'.\n\n2 u.n\n\n  b.ts:1:15 - 'm' is declared here.\n",
                "a.ts:2 type error n",
            ),
            ("a.ts(1,9): error TS1005: ';' expected.\n", "a.ts:1 syntax error"),
            (
                "\nlib/a.js\n  1:1   warning  Unexpected var  no-var\n  2:15  error    'y' is not defined  no-undef\n\n",
                "lib/a.js:2 lint error y",
            ),
            ("# p\n./p.go:4:9: undefined: old\n", "p.go:4 compile error old"),
            (
                "A.java:1: error: cannot find symbol\n  g(1);\n  ^\n  symbol:   method g(int)\n1 error\n",
                "A.java:1 compile error g",
            ),
            (
                "[ERROR] src/A.java:[3,5] incompatible types\n[ERROR] src/A.java:[3,5] incompatible types\n",
                "src/A.java:3 compile error",
            ),
            (
                "a.c: In function ‘f’:\na.c:2:43: error: ‘struct p’ has no member named ‘w’\na.c:2:51: note: here\n",
                "a.c:2 compile error w",
            ),
            ("a.c:5:3: error: use of undeclared identifier 'n'\n", "a.c:5 compile error n"),
            ("docs/a.md:12: the heading is too long\n", "docs/a.md:12 lint error"),
        ] {
            assert_eq!(read(output), [wanted], "{output}");
        }
    }

    #[test]
    fn a_failed_test_is_not_a_diagnostic() {
        assert!(read("test_a.c:12: expected 3, got 4\n").is_empty());
        assert!(diagnostics("a.py:3: in area\na.py:3: KeyError\n", true).is_empty());
    }
}
