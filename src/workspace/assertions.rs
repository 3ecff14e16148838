//! What code looks like, in any of our languages, when it checks a result.
//!
//! Each function here takes code whose comments and strings have been blanked.

use crate::source::indentation;
use crate::text::regex;

/// Whether `code` makes an assertion, by the language's own means or a test framework's.
pub fn asserts(code: &str) -> bool {
    regex!(
        r"\b(debug_)?assert|\bAssert(ion)?|(^|[^.\w])expect\s*\(|\b(EXPECT|ASSERT|REQUIRE)_\w+\("
    )
    .is_match(code)
        || uses_framework(code)
}

/// Whether `code` reports a failure through a test framework, which code under test has no use for.
pub fn uses_framework(code: &str) -> bool {
    regex!(
        r"(?x) \bself\.assert[A-Z]\w+\( | \bpytest\.(fail|raises|approx)\(
        | \bexpect\s*\(.*\)\s*\.(to|not)
        | \b(t|tb)\.(Errorf|Fatalf?|Fail\w*|Helper|(deep|strict|not)?[eE]qual)\( | \bt\.Error\([^)]"
    )
    .is_match(code)
}

/// Whether `code` can stop with an error of its own.
pub fn raises(code: &str) -> bool {
    regex!(r"\b(raise|throw)\b|\b(panic!?|abort|exit|Exit|fail)\s*\(").is_match(code)
}

/// Whether the `body` of a function gives a result, changes an object or calls something for its
/// effect. A function that does none of these exists only to check. `is_check` knows callees that
/// do too.
pub fn does_work(body: &str, is_check: impl Fn(&str) -> bool) -> bool {
    let gives_or_changes = regex!(
        r"(?m)\breturn[ \t]+[^\s;}]|\byield\b|^\s*(global|nonlocal|del)\b|^\s*\*?\w+(\.|->|\[)[^=(\n]*[^=!<>(\n]=[^=]"
    );
    let is_harmless = |callee: &str| {
        regex!(r"^(if|elif|for|while|switch|catch|return|not)$|print|log$|puts$").is_match(callee)
            || asserts(&format!("{callee}(a"))
            || raises(&format!("{callee}("))
            || is_check(callee)
    };
    let mut calls = regex!(r"(?m)^\s*(?:await\s+)?([\w.:]+)\s*\(").captures_iter(body);
    gives_or_changes.is_match(body) || calls.any(|call| !is_harmless(&call[1]))
}

/// Whether the name of a function or a file says that it checks something.
pub fn is_named_as_check(name: &str) -> bool {
    regex!(r"(^|[_.-])((?i)assert|check|expect|verify|should|must|smoke|selftest)s?($|[_.A-Z-])")
        .is_match(name)
}

/// Whether `code` does nothing with `name` but call it as a statement and let it fail. Code that
/// looks at a function's result, or expects its error, is testing that function.
pub fn only_relies_on(code: &str, name: &str) -> bool {
    let examines = |line: &str| {
        regex!(r"(?i)raises|throw|panic|reject|\btry\b|\bassert|\bexpect\s*\(").is_match(line)
    };
    let is_plain_call = |(at, _): (usize, &str)| {
        let before = &code[..at];
        let after = &code[at + name.len()..];
        let is_word = |it: char| it.is_alphanumeric() || it == '_';
        if before.ends_with(is_word) || !after.starts_with('(') {
            return true;
        }
        let (above, line) = before.rsplit_once('\n').unwrap_or(("", before));
        let opener = regex!(r"(await\s+)?(\w+(\.|::))*$").replace(line, "");
        let depth = indentation(line);
        let outer = above.lines().rfind(|it| !it.trim().is_empty() && indentation(it) < depth);
        regex!(r"(^|[{;:]|=>)\s*$").is_match(&opener)
            && !examines(&opener)
            && !outer.is_some_and(examines)
    };
    !code.contains("should_panic") && code.match_indices(name).all(is_plain_call)
}
