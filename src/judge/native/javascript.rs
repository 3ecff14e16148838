//! JavaScript: `watch.js` loads the program, and then the tests in a scope of their own.

use std::sync::LazyLock;

use regex::Regex;

use super::{BuildRequest, Recipe, events};
use crate::error::Result;

pub fn recipe(request: &BuildRequest<'_, '_>) -> Result<Recipe> {
    let judge = request.judge;
    let find = || judge.sandbox.ask(&["node", "-p", "process.execPath"], &judge.cancel);
    let node = judge.native.node.get_or_init(find).clone()?;
    let mut files = vec![("program.js".to_owned(), as_script(request.code))];
    if let Some(tests) = request.tests {
        let opening = |line| format!("restitch.got(restitch.at({line}), ");
        files.push(("tests.js".into(), events::watch_calls(request, tests, opening, ")")));
        files.push(("watch.js".into(), include_str!("watch.js").replace("NONCE", request.nonce)));
    }
    // The garbage collector scans the whole stack. With a deeper stack, endless recursion would
    // time out before it overflowed.
    let deep = format!("--stack-size={}", judge.limits.deep_stack() / 1024 / 8);
    let run = match request.tests {
        Some(_) => vec![node, "watch.js".into()],
        None => vec![node, deep, "program.js".into()],
    };
    Ok(Recipe { files, run, ..Recipe::default() })
}

/// Rewrites an ES module's exports and imports so that it runs as a script. Line numbers are kept.
fn as_script(code: &str) -> String {
    static RULES: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            (r"^export[ \t]+(?:default[ \t]+)?(async|function|class|const|let|var)\b", "$1"),
            (r"^export[ \t]*(?:default[ \t]+\w+|\{[^}\n]*\});?[ \t]*$", ""),
            (r"^import +(?:\* +as +)?(\w+) +from +(\S+?);?$", "const $1 = require($2);"),
            (r"^import *(\{[\w ,]*\}) *from +(\S+?);?$", "const $1 = require($2);"),
        ]
        .map(|(form, with)| (Regex::new(&format!("(?mR){form}")).expect("a valid pattern"), with))
    });
    RULES.iter().fold(code.into(), |code, (form, with)| form.replace_all(&code, *with).into())
}
