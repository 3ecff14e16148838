//! Flattens a syntax tree into a list of nodes, as input for the rankers that learn from it.

use std::ops::Range;

use tree_sitter::{Node, Tree};

use super::traversal::nodes;

/// A node of the tree. Parents come before their children, and tokens in the order of the text.
#[derive(Debug, Clone)]
pub struct AstNode {
    pub kind: String,
    pub parent: Option<usize>,
    pub depth: usize,
    pub span: Range<usize>,
    pub is_token: bool,
}

impl AstNode {
    /// Whether it is the name of a variable, a member or a type.
    pub fn is_name(&self) -> bool {
        self.is_token && self.kind.ends_with("identifier")
    }
}

/// Flattens `tree`, leaving out comments and docstrings, for which `is_prose` is true. Spans are
/// relative to the start of `code`, and nodes outside that range are left out.
pub(super) fn flatten(
    tree: &Tree,
    code: Range<usize>,
    is_prose: impl Fn(&Node<'_>) -> bool,
) -> Vec<AstNode> {
    let mut ast = Vec::new();
    let mut path = Vec::new();
    let mut closed = u32::MAX;
    for (depth, node) in nodes(tree) {
        if depth > closed {
            continue;
        }
        // A string is one token, unless it has code in it.
        let has_code =
            |it: Node<'_>| ["interpolation", "template_substitution"].contains(&it.kind());
        let is_token = node.child_count() == 0
            || !node.is_named()
            || node.kind().contains("string") && !node.children(&mut node.walk()).any(has_code);
        let [start, end] = [node.start_byte(), node.end_byte()]
            .map(|it| it.clamp(code.start, code.end) - code.start);
        let is_left_out = is_prose(&node) || start == end;
        closed = if is_token || is_left_out { depth } else { u32::MAX };
        if !is_left_out {
            path.truncate(depth as usize);
            let kind = node.kind().into();
            let parent = path.last().copied();
            ast.push(AstNode { kind, parent, depth: path.len(), span: start..end, is_token });
            path.push(ast.len() - 1);
        }
    }
    ast
}

#[cfg(test)]
mod tests {
    use crate::source::{Language, Syntax};

    #[test]
    fn the_tokens_are_the_code_without_its_prose_or_its_frame() {
        for (language, code, expected) in [
            (
                Language::Python,
                "def f(a):\n    'Doc.'\n    return a is not 'x y'  # So.",
                "def|f|(|a|)|:|return|a|is not|'x y'",
            ),
            (Language::Python, "g(f'{a}')", "g|(|f'|{|a|}|'|)"),
            (Language::JavaScript, "f(a) { return a; }", "f|(|a|)|{|return|a|;|}"),
        ] {
            let (ast, _) = Syntax::of(Some(language), code).dissect(code);
            let tokens = ast.iter().filter(|it| it.is_token).map(|it| &code[it.span.clone()]);
            assert_eq!(Vec::from_iter(tokens).join("|"), expected);
            assert!(ast.iter().all(|it| it.parent.map_or(0, |at| ast[at].depth + 1) == it.depth));
        }
    }
}
