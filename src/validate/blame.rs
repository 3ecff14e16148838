//! Detects test failures that the sandbox or the environment caused.
//!
//! Such a failure is not a bug in the user's code, and a patch must never work around it. It is
//! reported as an error that names the flag which would help.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::sandbox::{Confinement, End};
use crate::source::clip;
use crate::testing::output;
use crate::testing::run::TestRun;
use crate::testing::suite::Suite;
use crate::text::regex;
use crate::workspace::discovery;

/// Returns an error if the `wanted` failures of the code as given were caused by the sandbox or the
/// environment, or if no test ran.
pub fn check(suite: &Suite, run: &TestRun, wanted: &BTreeSet<String>) -> Result<()> {
    if run.is_green() {
        return check_that_tests_ran(suite, run);
    }
    let failures = run.failures(Some(wanted));
    let lines = Vec::from_iter(failures.iter().flat_map(|it| output::informative_lines(it)));
    // The last line of an error is the one nearest its cause.
    let cause = lines.iter().rev().find_map(|line| Some((remedy(suite, line, &lines)?, line)));
    let Some((remedy, line)) = cause else { return check_that_tests_ran(suite, run) };
    let aside = if wanted.len() > 1 {
        "\nIf that test fails by hand too, pick the others with --only."
    } else {
        ""
    };
    Err(Error::Environment(format!(
        "the tests fail here because {remedy}. They say:\n{}{aside}",
        line.trim()
    )))
}

fn remedy(suite: &Suite, line: &str, all: &[String]) -> Option<String> {
    let mut words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
    if let Some(name) =
        words.find(|word| word.len() > 2 && suite.variables.withheld.contains(*word))
    {
        return Some(format!(
            "the variable {name} is withheld from them; --env {name} passes it on"
        ));
    }
    let is_confined = *suite.sandbox.confinement() == Confinement::BuiltIn;
    if !suite.options.allow_network {
        let is_told = regex!(
            r"--offline was specified|offline mode \(|in the offline mode|GOPROXY=off|[Nn]etwork connectivity is disabled|network was disabled|ENOTCACHED"
        );
        let is_cut_off = regex!(
            r"Network is unreachable|Temporary failure in name resolution|Could not resolve host|Address family not supported|address family not supported|Protocol family unavailable|EAFNOSUPPORT|EAI_AGAIN|ENETUNREACH|network is unreachable|UnknownHostException|Unknown host|Could not transfer artifact|usable wildcard IP|failed to lookup address"
        );
        let is_refused =
            regex!(r"(?i)connection refused|ECONNREFUSED").is_match(line) && names_a_service(all);
        if is_told.is_match(line) || is_confined && (is_cut_off.is_match(line) || is_refused) {
            return Some("they are kept off the network; --allow-network lifts that".into());
        }
    }
    let is_denied = regex!(r"(?i)permission denied|operation not permitted|read-only file system|EACCES|EPERM|EROFS|AccessDenied|non-readable").is_match(line);
    // In a mount namespace, and in the tests' own home folder, a hidden file is reported as missing
    // instead of forbidden.
    let is_absent = regex!(
        r"(?i)no such file|ENOENT|not found|NoSuchFile|does not exist|cannot find|can't open"
    )
    .is_match(line);
    let mut paths = if is_denied || is_absent { paths_in(suite, line) } else { return None };
    if paths.is_empty() {
        // An error in connecting does not name the socket, but the line that connects may.
        let named = all.iter().flat_map(|it| paths_in(suite, it));
        paths.extend(
            named.filter(|(path, _)| path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())),
        );
    }
    paths.into_iter().find_map(|(path, is_in_home)| {
        file_remedy(suite, &path, is_denied, is_confined || is_in_home)
    })
}

fn file_remedy(suite: &Suite, path: &Path, is_denied: bool, may_be_hidden: bool) -> Option<String> {
    let layout = &suite.view.layout;
    let shown = path.display();
    let there = path.ancestors().find_map(|it| it.canonicalize().ok())?;
    let is_readable = layout.holds(&there)
        || suite.sandbox.opens(&there)
        || ["/proc", "/dev/null"].iter().any(|it| there.starts_with(it));
    let is_writable = layout.holds(&there) && !suite.view.is_shared(&there);
    match path.metadata() {
        _ if !may_be_hidden || layout.ours.iter().any(|it| there.starts_with(it)) => None,
        Ok(facts) if !facts.is_file() && !facts.is_dir() && there.starts_with("/dev") => {
            (!is_readable).then(|| format!("the sandbox closes {shown}; --no-sandbox opens it"))
        }
        Ok(facts) if !facts.is_file() && !facts.is_dir() => Some(format!(
            "the sandbox closes the socket {shown}; --allow-network --allow-read {shown} opens it"
        )),
        Ok(facts) if !is_readable && (facts.is_file() || discovery::may_open(&there)) => {
            Some(format!("the sandbox hides {shown}; --allow-read {shown} shows it"))
        }
        _ => (is_denied && !is_writable && user_may_write(path))
            .then(|| format!("the sandbox does not let them write {shown}; --no-sandbox does")),
    }
}

/// Whether the user could write `path` outside the sandbox. A new file at the root does not count,
/// because a word such as `/admin` is more likely part of a URL.
fn user_may_write(path: &Path) -> bool {
    let place = if path.exists() { Some(path) } else { path.parent() };
    #[cfg(unix)]
    let place = place.filter(|it| rustix::fs::access(*it, rustix::fs::Access::WRITE_OK).is_ok());
    place.is_some_and(|it| it != Path::new("/"))
}

/// Each path in `line` as the user knows it, and whether the tests looked for it in their own home.
fn paths_in(suite: &Suite, line: &str) -> Vec<(PathBuf, bool)> {
    let found = regex!(r#"'([^']*/[^']*)'|"([^"]*/[^"]*)"|([\w~.@+-]*/[^\s'"`:,;()]+)"#)
        .captures_iter(line);
    let resolve = |text: &str| match text.strip_prefix("~/") {
        Some(within) => (dirs::home_dir().unwrap_or_default().join(within), true),
        None => (suite.view.layout.cwd.join(text), false),
    };
    // A frame names a file of the program, not the one that it failed to open.
    let named = found
        .map(|it| it.extract::<1>().1[0])
        .filter(|it| !line.contains(&format!("{it}\", line")));
    named.map(resolve).collect()
}

/// Whether the failure names a port on which something of the user's listens.
fn names_a_service(lines: &[String]) -> bool {
    let tables = ["tcp", "tcp6"]
        .map(|it| std::fs::read_to_string(format!("/proc/net/{it}")).unwrap_or_default())
        .concat();
    let listeners = regex!(r":([0-9A-F]{4}) [0-9A-F]+:0000 0A ").captures_iter(&tables);
    let ports =
        BTreeSet::from_iter(listeners.filter_map(|it| u16::from_str_radix(&it[1], 16).ok()));
    let mut numbers = lines.iter().flat_map(|it| {
        regex!(r#"(?:localhost|127\.0\.0\.1|::1|port)['"=:,\] ]+(\d+)"#).captures_iter(it)
    });
    numbers.any(|it| it[1].parse().is_ok_and(|port| ports.contains(&port)))
}

fn check_that_tests_ran(suite: &Suite, run: &TestRun) -> Result<()> {
    let said = clip(run.output.trim(), 600);
    let results = &run.results;
    let is_idle = results.has_runner
        && !results.is_unfinished
        && results.passed().is_empty()
        && results.failed().is_empty();
    let why = match (run.end, output::missing_module(&run.output)) {
        (_, Some(module)) => {
            format!("the test command needs the Python module {module}; install it")
        }
        (End::Exited(126 | 127), _) if results.tests.is_empty() => {
            format!("the test command cannot run; check its spelling and PATH. It said:\n{said}")
        }
        (End::Exited(status), _)
            if is_idle && (status == 0 || suite.command.is_python_runner()) =>
        {
            format!("the test command ran no tests; check it and -C. It said:\n{said}")
        }
        _ => return Ok(()),
    };
    Err(Error::Environment(why))
}
