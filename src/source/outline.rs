//! The functions of a Python file, found by parsing its bytes.

use std::ops::Range;

use bstr::ByteSlice;
use tree_sitter::{Node, Parser};

#[derive(Debug, Default)]
pub struct Outline {
    /// Functions and methods in order. One inside another is part of it.
    pub functions: Vec<Function>,
    pub has_syntax_error: bool,
}

#[derive(Debug, Clone)]
pub struct Function {
    pub name: String,
    pub class: Option<String>,
    /// Whole lines, from `def` on. Decorators are left out.
    pub range: Range<usize>,
    /// Where the signature ends, or the docstring if there is one.
    pub head_end: usize,
}

impl Outline {
    pub fn python(source: &[u8]) -> Self {
        let mut parser = Parser::new();
        parser
            .set_language(&tree_sitter_python::LANGUAGE.into())
            .expect("the grammar is compiled in");
        let Some(tree) = parser.parse(source, None) else { return Self::default() };
        let name = |node: Node| {
            Some(source[node.child_by_field_name("name")?.byte_range()].to_str_lossy().into_owned())
        };

        let mut functions = Vec::new();
        let mut unvisited = vec![(tree.root_node(), None)];
        while let Some((node, mut class)) = unvisited.pop() {
            match (node.kind(), name(node)) {
                ("function_definition", Some(name)) => {
                    let (range, head_end) = (lines(source, node.byte_range()), head_end(node));
                    functions.push(Function { name, class, range, head_end });
                    continue;
                }
                ("class_definition", name) => class = name,
                _ => {}
            }
            unvisited
                .extend(node.named_children(&mut node.walk()).map(|child| (child, class.clone())));
        }
        functions.sort_by_key(|function| function.range.start);
        Self { functions, has_syntax_error: tree.root_node().has_error() }
    }
}

/// Widens a range to whole lines, short of a byte-order mark.
fn lines(source: &[u8], range: Range<usize>) -> Range<usize> {
    let start = source[..range.start].trim_end_with(|c| c == ' ' || c == '\t').len();
    start..source[range.end..].find_byte(b'\n').map_or(source.len(), |at| range.end + at + 1)
}

fn head_end(function: Node) -> usize {
    let first_statement = function.child_by_field_name("body").and_then(|body| body.named_child(0));
    let is_docstring = |statement: &Node| {
        statement.kind() == "expression_statement"
            && statement.named_child(0).is_some_and(|value| value.kind() == "string")
    };
    let colon = || function.children(&mut function.walk()).find(|child| child.kind() == ":");
    first_statement.filter(is_docstring).or_else(colon).unwrap_or(function).end_byte()
}
