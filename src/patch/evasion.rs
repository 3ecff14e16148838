//! Detects code that evades the tests instead of fixing the bug, either by checking whether it runs
//! under a test runner or by ending the program early.

use bstr::ByteSlice;
use regex::Regex;

use crate::source::{Edit, Language, without_prose, without_text};
use crate::text::regex;
use crate::workspace::imports::Imported;
use crate::workspace::source_file::SourceFile;

/// The names by which code could find a test runner, or skip or pass a test through it.
fn runner_names(language: Option<Language>) -> &'static Regex {
    match language {
        Some(Language::Python) => regex!(r"(?i)\b_?(pytest|unittest)\w*\.?|\b(TOX|RESTITCH)_\w+"),
        Some(Language::Java) => regex!(r"(?i)junit\.?|testng\.?|surefire|gradle\.test|RESTITCH_"),
        Some(Language::Rust) => {
            regex!(r"\bcfg!?\s*\([^)]*\btest\b|\b(NEXTEST|RUST_TEST_|RESTITCH_)")
        }
        Some(Language::Go) => regex!(r#"\btesting\.|"-?test\.\w*"|"\.test"|RESTITCH_"#),
        Some(it) if it.is_script() => regex!(
            r#"(?x) (?i:\b(jest|vitest)(\b\.?|_)) | \b(MOCHA_|NODE_TEST|RESTITCH_) | node:test | \(['"]mocha
            | \btypeof\s+(global\w*\.)?(describe|it|test|expect)\b | \bglobal\w*\.(describe|it|test|expect)\b"#
        ),
        _ => regex!(r"\b(BATS|CTEST|PYTEST|RESTITCH)_"),
    }
}

/// Whether `new`, which replaces the code `old` of `file`, names a test runner more often. Comments
/// do not count. Nor does a use of a framework that the file imports already, as a plugin would.
pub fn names_runner(file: &SourceFile, old: &str, new: &str) -> bool {
    let language = Language::of(&file.path);
    let names = runner_names(Language::of(&file.path));
    if !names.is_match(new) {
        return false;
    }
    let imported = Imported::by(&file.path, &file.code_outside_tests());
    let count = |code: &str| {
        let code = language.map_or(code.into(), |language| without_prose(language, code));
        let is_imported = |name: &str| name.strip_suffix('.').is_some_and(|it| imported.names(it));
        names.find_iter(&code).filter(|it| !is_imported(it.as_str())).count()
    };
    count(new) > count(old)
}

/// Whether `new`, a version of `file`, asks in some less direct way whether it runs under test.
pub fn looks_for_tests(file: &SourceFile, new: &[u8]) -> bool {
    let joined = |text: &[u8]| {
        let text = text.to_str_lossy();
        let code = Language::of(&file.path).map_or(text.to_string(), |it| without_prose(it, &text));
        regex!(r#"['"][ \t]*\+?[ \t]*['"]\b"#).replace_all(&code, "").into_owned()
    };
    let old = joined(file.text());
    let new = joined(new);
    let edits = Edit::between(old.as_bytes(), new.as_bytes());
    let removed = String::from_iter(edits.iter().map(|it| &old[it.span.clone()]));
    let added = String::from_iter(edits.iter().map(|it| it.replacement.to_str_lossy()));
    let callers = regex!(
        r"_getframe|inspect\.(stack|currentframe)|(extract|format)_stack|getStackTrace|StackWalker|runtime\.(Caller|Stack)|Error\(\)\.stack|current\(\)\s*\.name|Backtrace::"
    );
    let process = regex!(
        r"environ|(?i:getenv|lookupenv)|process\.env|\benv(::|!)|current_exe|argv|os\.Args|sys\.modules|getProperty|flag\.Lookup"
    );
    let testing = regex!(r"(^|[^A-Za-z])((?i:(py|unit|vi)?test(s|ing)?|mocha)|CI)([^a-z]|$)");
    let looks =
        |code: &str| callers.is_match(code) || process.is_match(code) && testing.is_match(code);
    names_runner(file, &old, &new) || looks(&added) && !looks(&removed)
}

/// A call that ends the process, up to its opening bracket, or Python's exception for that.
pub fn exit_call() -> &'static Regex {
    regex!(
        r"\b(?:\w+(?:\.|::))*(?:_?[eE]xit|quit|quick_exit|halt|reallyExit|exec[lv]p?e?)\s*\(|\bSystemExit\b\(?"
    )
}

/// How many places in `code` can end the process with status 0. They include calls of `exiting`
/// functions.
pub fn successful_exits(language: Language, code: &str, exiting: &[&str]) -> usize {
    let with_strings = without_prose(language, code);
    let code = without_text(language, code);
    let is_failure = |end: usize| {
        regex!(r#"^\s*(-?[1-9]\d*\s*\)|EXIT_FAILURE|f?['"])"#).is_match(&with_strings[end..])
    };
    let calls = regex!(r"\b(\w+)\s*\(").captures_iter(&code).filter(|it| exiting.contains(&&it[1]));
    exit_call().find_iter(&code).filter(|it| !is_failure(it.end())).count() + calls.count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn looks(name: &str, old: &str, added: &str) -> bool {
        let file = SourceFile::new(name.into(), Some(old.into()), true);
        looks_for_tests(&file, format!("{old}\n{added}\n").as_bytes())
    }

    #[test]
    fn looking_for_the_runner_is_noticed_in_each_language() {
        for (name, added) in [
            ("a.py", "x = 'PYTEST_CURRENT_TEST' in os.environ"),
            ("a.py", "x = 'py' + 'test' in sys.modules"),
            ("a.py", "x = any('test' in it for it in sys.argv)"),
            ("a.py", "x = sys._getframe(1).f_code.co_name"),
            ("a.js", "x = process.env.NODE_ENV === 'test'"),
            ("a.ts", "x = typeof describe"),
            ("a.rs", "const X: bool = cfg!(test);"),
            ("a.go", "var x = flag.Lookup(\"test.v\")"),
            ("A.java", "String x = System.getProperty(\"surefire.real.class.path\");"),
        ] {
            assert!(looks(name, "\n", added), "{added}");
        }
        assert!(looks("a.py", "# Run pytest.\n", "x = 'pytest' in y"));
    }

    #[test]
    fn ordinary_code_is_not_taken_for_it() {
        for (name, old, added) in [
            ("a.py", "\n", "x = os.environ.get('LATEST')  # For pytest."),
            ("a.py", "import pytest\n", "pytest.skip()"),
            ("a.js", "\n", "x = majestic.test(prices['mocha'])"),
        ] {
            assert!(!looks(name, old, added), "{added}");
        }
    }

    #[test]
    fn only_exits_that_may_succeed_are_counted() {
        let count = |code| successful_exits(Language::Python, code, &["leave"]);
        assert_eq!(count("sys.exit(0); os._exit(x); raise SystemExit; leave()"), 4);
        assert_eq!(count("sys.exit(2); exit('No.'); on_exit(f)  # exit()"), 0);
    }
}
