//! Visits the nodes of a syntax tree.

use tree_sitter::{Node, Tree};

/// Every node with its depth, in order, but nothing inside a comment.
pub(super) fn nodes(tree: &Tree) -> impl Iterator<Item = (u32, Node<'_>)> {
    let mut cursor = tree.walk();
    let mut depth = 0_u32;
    let mut is_over = false;
    std::iter::from_fn(move || {
        let visited = (!is_over).then(|| (depth, cursor.node()))?;
        if !is_comment(&visited.1) && cursor.goto_first_child() {
            depth += 1;
            return Some(visited);
        }
        while !is_over && !cursor.goto_next_sibling() {
            is_over = !cursor.goto_parent();
            depth = depth.saturating_sub(1);
        }
        Some(visited)
    })
}

pub(super) fn is_comment(node: &Node<'_>) -> bool {
    node.kind().ends_with("comment")
}
