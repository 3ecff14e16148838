//! JavaScript: `watch.js` loads the program, and then the tests in a scope of their own.

use super::{Order, Recipe, events};
use crate::error::Result;

pub fn recipe(order: &Order<'_, '_>) -> Result<Recipe> {
    let judge = order.judge;
    let find = || judge.sandbox.ask(&["node", "-p", "process.execPath"], &judge.cancel);
    let node = judge.native.node.get_or_init(find).clone()?;
    let mut files = vec![("program.js".to_owned(), order.code.to_owned())];
    if let Some(tests) = order.tests {
        let opening = |line| format!("restitch.got(restitch.at({line}), ");
        files.push(("tests.js".into(), events::watch_calls(order, tests, opening, ")")));
        files.push(("watch.js".into(), include_str!("watch.js").replace("NONCE", order.nonce)));
    }
    let main = if order.tests.is_some() { "watch.js" } else { "program.js" };
    Ok(Recipe { files, run: vec![node, main.into()], ..Recipe::default() })
}
