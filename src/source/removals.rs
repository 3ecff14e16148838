//! The statements that a change removes without putting others in their place.

use std::ops::Range;

use bstr::ByteSlice;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};
use tree_sitter::Node;

use super::edit::shared;
use super::extract::words;
use super::node_role::{NodeRole, node_role};
use super::outline::is_docstring;
use super::traversal::nodes;
use super::{Edit, Function, Language, Outline};

/// The kinds of node whose children are statements.
const BLOCKS: [&str; 15] = [
    "module",
    "program",
    "block",
    "statement_block",
    "compound_statement",
    "statement_list",
    "constructor_body",
    "switch_case",
    "switch_default",
    "case_statement",
    "expression_case",
    "default_case",
    "type_case",
    "communication_case",
    "switch_block_statement_group",
];
/// The kinds of node in a block that have no effect when execution reaches them.
const INERT: [&str; 7] = [
    "decorated_definition",
    "export_statement",
    "pass_statement",
    "empty_statement",
    "switch_label",
    "case_clause",
    "attribute_item",
];

/// A statement of the old code that is gone.
#[derive(Debug, Clone, PartialEq)]
pub struct Removal {
    pub range: Range<usize>,
    /// Whether this statement must have run if the next removed one has, because that one is nested
    /// in it or follows it in the same block.
    pub is_implied: bool,
    /// It is the body of a branch or a loop, without braces of its own.
    is_bare: bool,
}

struct Statement<'a> {
    kind: u16,
    range: Range<usize>,
    is_bare: bool,
    /// The id of the node that holds it. `parent` is the index of the enclosing statement.
    block: usize,
    parent: Option<usize>,
    /// Its tokens, without brackets, separators or the tokens of nested statements.
    tokens: Vec<&'a [u8]>,
}

impl Removal {
    /// What is printed when a [trap](Self::with_trap) is reached.
    pub const REACHED: &str = "restitch_reached";

    /// Returns `old` with a trap inserted before this statement, to find out whether the tests
    /// reach it. The trap fails and prints [`REACHED`](Self::REACHED). That word is split in the
    /// source, so a linter that quotes the source does not print it.
    pub fn with_trap(&self, language: Language, old: &[u8]) -> Vec<u8> {
        let (before, rest) = old.split_at(self.range.start);
        let (statement, after) = rest.split_at(self.range.len());
        let margin = before.rsplit_str("\n").next().unwrap_or_default();
        let trap = match language {
            Language::Python => r#"raise BaseException("restitch" + "_reached")"#,
            Language::Rust => r#"if true { panic!("{}{}", "restitch", "_reached") };"#,
            Language::Go => r#"if true { panic("restitch" + "_reached") };"#,
            Language::C | Language::Cpp => {
                r#"{ __builtin_puts("restitch" "_reached"); __builtin_exit(97); }"#
            }
            _ => r#"if (true) throw new Error("restitch" + "_reached");"#,
        };
        let gap = match language {
            Language::Python if margin.trim().is_empty() => [b"\n", margin].concat(),
            Language::Python => b"; ".into(),
            _ => b" ".into(),
        };
        let [open, close]: [&[u8]; 2] = if self.is_bare { [b"{ ", b" }"] } else { [b"", b""] };
        [before, open, trap.as_bytes(), &gap, statement, close, after].concat()
    }
}

/// The statements of `old` that `new` has not kept, moved, changed or replaced, in order.
pub fn removals(language: Language, old: &[u8], new: &[u8]) -> Vec<Removal> {
    let before = statements(language, old);
    let after = statements(language, new);
    let outlines = [old, new].map(|text| Outline::of(language, text));
    let [old_tokens, new_tokens] =
        [&before, &after].map(|all| Vec::from_iter(all.iter().map(|it| &it.tokens)));
    let operations = capture_diff_slices(Algorithm::Myers, &old_tokens, &new_tokens);
    let changes = operations.iter().map(DiffOp::as_tag_tuple).filter(|it| it.0 != DiffTag::Equal);
    let mut changes: Vec<[Vec<usize>; 2]> =
        changes.map(|(_, gone, added)| [gone.collect(), added.collect()]).collect();
    forget_moves(&mut changes, &before, &after);

    let unread = |at: usize| unread_parameters(&outlines, new, at);
    let unreplaced = |change| unreplaced(change, [&before, &after], &unread);
    let mut removed = Vec::from_iter(changes.into_iter().flat_map(unreplaced));
    // Code with a syntax error parses differently once it is fixed. In that case a statement counts
    // as removed only if the line diff also shows lines deleted there.
    let edits = Edit::between(old, new);
    removed.retain(|&at| {
        let is_cut = |edit: &Edit| {
            edit.span.contains(&before[at].range.start)
                && edit.replacement.lines().count() < old[edit.span.clone()].lines().count()
        };
        !is_stub(&old[before[at].range.clone()])
            && (!outlines[0].has_syntax_error || edits.iter().any(is_cut))
    });
    let removal = |(index, &at): (usize, &usize)| {
        let Statement { range, is_bare, block, .. } = &before[at];
        let follows = |next: &Statement<'_>| next.parent == Some(at) || next.block == *block;
        let is_implied = removed.get(index + 1).is_some_and(|&next| follows(&before[next]));
        Removal { range: range.clone(), is_implied: is_implied && !is_bare, is_bare: *is_bare }
    };
    removed.iter().enumerate().map(removal).collect()
}

/// For one hunk, returns the deleted statements that none of the `added` ones replaces. `unread`
/// gives the parameters that the function around a byte offset no longer uses.
fn unreplaced(
    [all_gone, added]: [Vec<usize>; 2],
    [before, after]: [&[Statement<'_>]; 2],
    unread: &dyn Fn(usize) -> Vec<String>,
) -> Vec<usize> {
    // An added statement that resembles a deleted one is a modification of it, and the names that
    // it gains are collected. One that resembles none is new code, which may replace any of them.
    let mut gone = all_gone.clone();
    let mut gained = Vec::new();
    let mut has_original = false;
    for new in added.iter().map(|&at| &after[at]) {
        let alike = gone.iter().map(|&old| likeness(&before[old], new)).enumerate();
        match alike.rev().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|it| it.1 >= 0.5) {
            Some((at, _)) => {
                let old = &before[gone.remove(at)].tokens;
                let names = new.tokens.iter().filter(|it| it[0].is_ascii_alphabetic());
                gained.extend(names.filter(|it| !old.contains(it)));
            }
            None => has_original = true,
        }
    }
    gone.retain(|&at| {
        let around = std::iter::successors(Some(at), |&at| before[at].parent);
        let with_conditions = around.take_while(|it| all_gone.contains(it));
        let tokens = Vec::from_iter(with_conditions.flat_map(|it| &before[it].tokens));
        let has_successor = has_original || tokens.iter().any(|it| gained.contains(it));
        // New code cannot replace a statement if it no longer uses a parameter that the statement
        // used.
        let is_input = |name: &String| tokens.iter().any(|it| **it == name.as_bytes());
        !has_successor || unread(before[at].range.start).iter().any(is_input)
    });
    gone
}

/// Removes from `changes` each statement that was only moved: deleted in one place, added in
/// another.
fn forget_moves(changes: &mut [[Vec<usize>; 2]], old: &[Statement<'_>], new: &[Statement<'_>]) {
    for index in 0..changes.len() {
        let mut gone = std::mem::take(&mut changes[index][0]);
        gone.retain(|&at| {
            let moved = changes.iter_mut().find_map(|[_, added]| {
                let place = added.iter().position(|&it| new[it].tokens == old[at].tokens)?;
                Some(added.remove(place))
            });
            moved.is_none()
        });
        changes[index][0] = gone;
    }
}

/// The share of their tokens that two statements of one kind have in common, from 0 to 1.
fn likeness(old: &Statement<'_>, new: &Statement<'_>) -> f32 {
    let same = if old.kind == new.kind { shared(&old.tokens, &new.tokens) } else { 0 };
    2.0 * same as f32 / (old.tokens.len() + new.tokens.len()).max(1) as f32
}

/// The parameters that the function around a byte of the old text read, and no longer reads.
fn unread_parameters(outlines: &[Outline; 2], new_text: &[u8], at: usize) -> Vec<String> {
    let Some(old) = outlines[0].around(at).map(|it| &outlines[0].functions[it]) else {
        return Vec::new();
    };
    let is_namesake = |it: &&Function| (&it.name, &it.class) == (&old.name, &old.class);
    let Some(new) = outlines[1].functions.iter().find(is_namesake) else { return Vec::new() };
    let head = new_text[new.range.start..new.head_end.max(new.range.start)].to_str_lossy();
    let signature = head.split("\"\"\"").next().and_then(|it| it.split_once('('));
    let names =
        words(signature.unwrap_or_default().1).filter(|it| it.starts_with(char::is_lowercase));
    let unread = names.filter(|it| old.uses.contains_key(*it) && !new.uses.contains_key(*it));
    unread.map(Into::into).collect()
}

/// Whether a statement only marks code that is still to be written.
fn is_stub(statement: &[u8]) -> bool {
    let text = statement.to_str_lossy().to_lowercase();
    let signs = ["notimplemented", "unimplemented", "not implemented", "todo!"];
    text == "..." || text.lines().count() == 1 && signs.iter().any(|sign| text.contains(sign))
}

/// The byte range of each statement of `source`, in order. A statement comes before those within it.
pub fn statement_ranges(language: Language, source: &[u8]) -> Vec<Range<usize>> {
    statements(language, source).into_iter().map(|it| it.range).collect()
}

/// The statements of `source`, in order. Those under a constant false condition are left out, since
/// they cannot run.
fn statements(language: Language, source: &[u8]) -> Vec<Statement<'_>> {
    let Some(tree) = language.parse(source) else { return Vec::new() };
    let mut all: Vec<Statement<'_>> = Vec::new();
    // The nodes above the present one, each with the statement that it is part of.
    let mut above: Vec<(Node<'_>, Option<usize>)> = Vec::new();
    let mut dead = 0..0;
    for (depth, node) in nodes(&tree) {
        above.truncate(depth as usize);
        let (holder, mut owner) = above.last().map_or((node, None), |it| *it);
        let text = &source[node.byte_range()];
        let is_block = BLOCKS.contains(&node.kind());
        let place = if node.is_named() && !is_block { place_of(node, holder) } else { None };
        if node.kind().ends_with("comment")
            || dead.contains(&node.start_byte())
            || place.is_some() && (text == b"..." || is_inert(language, node))
        {
            owner = None;
        } else if let Some(is_bare) = place {
            let range = node.byte_range();
            let block = holder.id();
            let parent = owner.replace(all.len());
            all.push(Statement {
                range,
                kind: node.kind_id(),
                is_bare,
                block,
                parent,
                tokens: Vec::new(),
            });
            dead = dead_branch(node, source).unwrap_or(dead);
        }
        let is_token = (node.child_count() == 0 || node.kind() == "string_content")
            && !text.iter().all(|byte| b"(){}[];:,".contains(byte));
        if is_token && let Some(owner) = owner {
            all[owner].tokens.push(text);
        }
        above.push((node, owner));
    }
    all
}

/// Whether a node that stands among statements only declares something, or does nothing.
fn is_inert(language: Language, node: Node<'_>) -> bool {
    match node_role(node.kind()) {
        NodeRole::Function | NodeRole::Class => true,
        NodeRole::Import => language != Language::Python,
        _ => INERT.contains(&node.kind()) || is_docstring(&node),
    }
}

/// Returns `None` if `node` is not in a statement position in its parent `holder`. Otherwise
/// returns whether it is the body of a branch or loop without braces.
fn place_of(node: Node<'_>, holder: Node<'_>) -> Option<bool> {
    let is_field = |name: &str| holder.child_by_field_name(name) == Some(node);
    if node == holder {
        None
    } else if BLOCKS.contains(&holder.kind()) {
        (!["value", "type", "communication"].into_iter().any(is_field)).then_some(false)
    } else if holder.kind() == "match_arm" {
        is_field("value").then_some(true)
    } else {
        let is_body = holder.kind() == "else_clause"
            || ["consequence", "alternative", "body"].into_iter().any(is_field);
        (node.kind().ends_with("_statement") && node.kind() != "if_statement" && is_body)
            .then_some(true)
    }
}

/// The bytes of an `if` statement's first branch, if its condition is a constant that is false.
fn dead_branch(statement: Node<'_>, source: &[u8]) -> Option<Range<usize>> {
    let inner =
        if statement.kind() == "expression_statement" { statement.named_child(0) } else { None };
    let branch = inner.unwrap_or(statement);
    let condition = &source[branch.child_by_field_name("condition")?.byte_range()];
    let is_false = [&b"False"[..], b"false", b"0", b"None"]
        .contains(&condition.trim_with(|it| "() ".contains(it)));
    if is_false { Some(branch.child_by_field_name("consequence")?.byte_range()) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first line of each removal that no other implies.
    fn removed(language: Language, old: &str, new: &str) -> Vec<String> {
        let all = removals(language, old.as_bytes(), new.as_bytes());
        for removal in &all {
            let trapped = removal.with_trap(language, old.as_bytes());
            assert!(!Outline::of(language, &trapped).has_syntax_error, "{}", trapped.as_bstr());
        }
        let last = all.into_iter().filter(|it| !it.is_implied);
        last.map(|it| old[it.range].lines().next().unwrap().into()).collect()
    }

    #[test]
    fn a_dropped_branch_is_found_in_each_language() {
        use Language::*;
        for (language, code, branch, statement) in [
            (Python, "def f(a):\n@    return a - 1\n", "    if a: stop()\n", "stop()"),
            (Rust, "fn f(a: u8) {\n@    a - 1\n}", "    if a > 0 { stop(); }\n", "stop();"),
            (
                Rust,
                "fn f(a: u8) {\n    match a {\n@    _ => a - 1,\n}}",
                "0 => stop(),\n",
                "stop()",
            ),
            (JavaScript, "function f(a) {\n@  return a - 1;\n}", "  if (a) stop();\n", "stop();"),
            (
                Go,
                "package p\nfunc f(a int) {\n@\tg(a - 1)\n}\n",
                "\tif a > 0 {\n\t\tstop()\n\t}\n",
                "stop()",
            ),
            (C, "int f(int a) {\n@  return a - 1;\n}", "  while (a) stop();\n", "stop();"),
            (
                Java,
                "class A { int f(int a) {\n@  return a - 1;\n}}",
                "  if (a > 0) { stop(); }\n",
                "stop();",
            ),
        ] {
            let old = code.replace('@', branch);
            let new = code.replace('@', "").replace("- 1", "+ 1");
            assert_eq!(removed(language, &old, &new), [statement], "{old}");
            assert!(removed(language, &old, &old.replace("- 1", "+ 1")).is_empty(), "{old}");
        }
    }

    #[test]
    fn moving_and_rewriting_are_no_removals_but_disabling_is() {
        let old = "def f(xs, loud):\n    total = 0\n    for x in xs:\n        total += x\n    if loud:\n        print(total)\n    return total\n";
        let check = |new: &str| removed(Language::Python, old, new);
        let summed = old.replace(
            "total = 0\n    for x in xs:\n        total += x",
            "total = sum(x for x in xs if x)",
        );
        assert_eq!(check(&summed), [""; 0]);
        assert_eq!(check(&summed.replace("x for x in xs if x", "xs")), [""; 0]);
        assert_eq!(
            check(
                &old.replace("    total = 0\n", "")
                    .replace("    return", "    total = 0\n    return")
            ),
            [""; 0]
        );
        for new in [
            old.replace("print(total)", "pass"),
            old.replace("if loud", "if False"),
            "def f(xs, loud):\n    return functools.reduce(operator.add, xs, 0)\n".into(),
        ] {
            assert_eq!(check(&new), ["print(total)"], "{new}");
        }
    }
}
