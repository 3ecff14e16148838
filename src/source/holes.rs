//! Finds the places in some code that a model could be asked to fill in. They are cut on the syntax
//! tree, so that a hole never holds part of a statement that spans several lines.

use std::ops::Range;

use super::AstNode;

const BLOCKS: [&str; 7] = [
    "block",
    "statement_block",
    "compound_statement",
    "statement_list",
    "module",
    "program",
    "source_file",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HoleKind {
    /// A statement that holds no others.
    Statement,
    /// A new line after a statement, or at the start of a block. The span is that of the statement
    /// beside it, whose indentation the new line takes.
    GapAfter,
    GapBefore,
    /// A condition, or a main part of a statement such as the value that it returns.
    Expression,
}

/// Returns each hole with its bytes in the code of `ast`.
pub fn holes(ast: &[AstNode]) -> Vec<(HoleKind, Range<usize>)> {
    let is_block = |at: usize| BLOCKS.contains(&ast[at].kind.as_str());
    let mut holds_block = Vec::from_iter((0..ast.len()).map(is_block));
    for (at, node) in ast.iter().enumerate().rev() {
        node.parent.into_iter().for_each(|parent| holds_block[parent] |= holds_block[at]);
    }
    // Each node's statement, if the node is that statement or all of it but a semicolon.
    let mut statements: Vec<Option<usize>> = vec![None; ast.len()];
    let mut has_statement = vec![false; ast.len()];
    let mut holes = Vec::new();
    for (at, node) in ast.iter().enumerate() {
        let Some(parent) = node.parent.filter(|_| !is_block(at)) else { continue };
        let mut add = |kind| holes.push((kind, node.span.clone()));
        // A function is the code itself, and not a statement in it.
        let is_frame = ast[parent].parent.is_none() && holds_block[at];
        if is_frame || node.is_token && !node.is_name() && !node.kind.ends_with("statement") {
            continue;
        } else if is_block(parent) {
            if !std::mem::replace(&mut has_statement[parent], true) {
                add(HoleKind::GapBefore);
            }
            if !holds_block[at] {
                statements[at] = Some(at);
                add(HoleKind::Statement);
            }
            add(HoleKind::GapAfter);
        } else if let Some(statement) = statements[parent] {
            let whole = &ast[statement].span;
            if node.span.start == whole.start && node.span.end + 1 >= whole.end {
                statements[at] = Some(statement);
            } else if node.span.start > whole.start {
                add(HoleKind::Expression);
            }
        } else if holds_block[parent] && !holds_block[at] && is_control(&ast[parent].kind) {
            add(HoleKind::Expression);
        }
    }
    holes
}

fn is_control(kind: &str) -> bool {
    ["if_", "elif_", "while_", "for_", "except_"].iter().any(|it| kind.starts_with(it))
}

#[cfg(test)]
mod tests {
    use super::HoleKind::*;
    use super::*;
    use crate::source::{Language, Syntax};

    #[test]
    fn holes_are_whole_statements_their_main_parts_and_the_gaps_beside_them() {
        for (language, code, semicolon) in [
            (Language::Python, "def f(a):\n  if a < 1:\n    b = g(a,\n      2)", ""),
            (Language::Rust, "fn f(a: u8) {\n  if a < 1 {\n    b = g(a,\n      2);\n  }\n}", ";"),
        ] {
            let holes = holes(&Syntax::of(Some(language), code).ast(code));
            let of = |kind| {
                Vec::from_iter(holes.iter().filter(|it| it.0 == kind).map(|it| &code[it.1.clone()]))
            };
            let statement = format!("b = g(a,\n      2){semicolon}");
            assert_eq!(of(Statement), [&statement]);
            assert_eq!(of(Expression), ["a < 1", "g(a,\n      2)"]);
            for gaps in [of(GapBefore), of(GapAfter)] {
                assert!(gaps.len() == 2 && gaps[0].starts_with("if") && gaps[1] == statement);
            }
        }
    }
}
