//! Java: the program and the tests' `Main` are separate files, and `Watch` calls `Main`.

use std::sync::LazyLock;

use regex::Regex;

use super::{BuildRequest, Recipe, command, events};
use crate::error::Result;

/// These make a short-lived JVM start sooner, and keep its threads few on a large machine.
const QUICK: [&str; 4] = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:ActiveProcessorCount=2",
];

static PUBLIC_CLASS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^public\s+(?:final\s+)?class\s+(\w+)").expect("a valid pattern")
});

pub fn recipe(request: &BuildRequest<'_, '_>) -> Result<Recipe> {
    let judge = request.judge;
    let find =
        || judge.sandbox.ask(&["sh", "-c", r#"readlink -e "$(command -v java)""#], &judge.cancel);
    let java = judge.native.java.get_or_init(find).clone()?;
    let unnamed = if request.tests.is_some() { "Solution" } else { "Main" };
    let class =
        PUBLIC_CLASS.captures(request.code).map_or(unnamed, |found| found.extract::<1>().1[0]);
    let mut files = vec![(format!("{class}.java"), request.code.to_owned())];
    if let Some(tests) = request.tests {
        let imports: String =
            request.task.stub.lines().filter(|line| line.starts_with("import ")).collect();
        let tests = events::watch_calls(
            request,
            tests,
            |line| format!("Watch.got(Watch.at({line}), "),
            ")",
        );
        let tests = tests
            .replace("correct.contains(false)", "Watch.anyFailed(correct)")
            .replace("public class Main", "class Main");
        files.push(("Tests.java".into(), imports + &tests));
        files.push((
            "Watch.java".into(),
            include_str!("Watch.java").replace("NONCE", request.nonce),
        ));
    }
    let libraries = std::env::var("CLASSPATH").unwrap_or_default();
    let class_path = ["-cp".to_owned(), format!(".:{libraries}")];

    let mut compile = command("javac -encoding UTF-8 -nowarn -proc:none -Xmaxerrs 3");
    compile.extend(QUICK.map(|option| format!("-J{option}")).into_iter().chain(class_path.clone()));
    compile.extend(files.iter().map(|(name, _)| name.clone()));
    // The heap is capped at three quarters of the memory limit, so that garbage is collected before
    // the sandbox kills the program.
    let mut run = vec![java, "-ea".into(), format!("-Xmx{}k", judge.limits.memory / 1024 / 4 * 3)];
    // The JVM takes no more than 1 GiB of stack.
    let stack = judge.limits.deep_stack().min(1 << 30) / 1024 / 2;
    run.extend(request.tests.is_none().then(|| format!("-Xss{stack}k")));
    run.extend(QUICK.map(String::from).into_iter().chain(class_path));
    run.push(if request.tests.is_some() { "Watch" } else { class }.into());
    let read = libraries.split(':').map(|entry| entry.trim_end_matches('*').into());
    let read = read.filter(|path: &std::path::PathBuf| path.is_absolute()).collect();
    Ok(Recipe { files, compile, read, run, ..Recipe::default() })
}
