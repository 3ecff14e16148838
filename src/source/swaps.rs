//! Generates single-token mutations from a syntax tree. Each replaces an operator, a constant or a
//! variable with another, or removes a negation.

use std::collections::BTreeSet;

use tree_sitter::{Node, Tree};

use super::Edit;
use super::traversal::nodes;

/// Groups of tokens in which each may be replaced with any other.
const FAMILIES: [&[&str]; 12] = [
    &["<", "<=", ">", ">="],
    &["==", "!="],
    &["===", "!=="],
    &["is", "is not"],
    &["in", "not in"],
    &["+", "-"],
    &["*", "/", "%"],
    &["+=", "-="],
    &["and", "or"],
    &["&&", "||"],
    &["True", "False"],
    &["true", "false"],
];

/// A variable may be replaced with this many names before it in alphabetical order, and as many
/// after it. Without a bound, the number of mutations would be quadratic in a function's length.
const NEIGHBOURS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slip {
    Operator,
    Constant,
    Variable,
}

/// Every single-token mutation of one function. `tree` is the syntax tree of `text`.
pub(super) fn swaps(tree: &Tree, text: &str) -> Vec<(Slip, Edit)> {
    let mut swaps = Vec::new();
    let mut variables = BTreeSet::new();
    // `Node::parent` searches from the root, which is slow in deep nesting, so the path is kept.
    let mut unbound = Vec::new();
    let mut path = Vec::new();
    for (depth, node) in nodes(tree) {
        path.truncate(depth as usize);
        path.push(node);
        let [.., above, _] = path[..] else { continue };
        let word = &text[node.byte_range()];
        let parent = above.kind();
        let is_operation = ["binary", "boolean_op", "comparison", "augmented", "compound_assign"]
            .iter()
            .any(|kind| parent.starts_with(kind))
            || parent.starts_with("assignment_");
        let family = FAMILIES.iter().find(|family| family.contains(&word));
        let kin =
            family.into_iter().copied().flatten().filter(|it| **it != word).map(|&it| it.into());
        // A name is not bound until its statement has ended.
        let bound = unbound.extract_if(.., |&mut (end, _)| end <= node.start_byte());
        variables.extend(bound.map(|(_, name)| name));
        let (slip, others): (_, Vec<String>) = match node.kind() {
            "true" | "false" => (Slip::Constant, kin.collect()),
            "integer"
            | "number"
            | "integer_literal"
            | "int_literal"
            | "number_literal"
            | "decimal_integer_literal" => {
                let near = word
                    .parse::<u32>()
                    .into_iter()
                    .flat_map(|it| [it.checked_sub(1), it.checked_add(1)]);
                (Slip::Constant, near.flatten().map(|it| it.to_string()).collect())
            }
            "not" | "!" if ["not_operator", "unary_expression"].contains(&parent) => {
                let end = above.child(1).map_or(node.end_byte(), |it| it.start_byte());
                swaps.push((
                    Slip::Operator,
                    Edit { span: node.start_byte()..end, replacement: vec![] },
                ));
                continue;
            }
            "identifier" => match binding_end(&path) {
                Some(end) => {
                    unbound.push((end, word));
                    continue;
                }
                None if variables.contains(word) && is_value(node, above) => {
                    let first = variables.range(..word).rev().take(NEIGHBOURS).last();
                    let near = variables.range(*first.unwrap_or(&word)..).take(2 * NEIGHBOURS + 1);
                    let others = near.filter(|it| ![word, "self", "cls"].contains(it));
                    (Slip::Variable, others.map(|&it| it.into()).collect())
                }
                None => continue,
            },
            _ if is_operation && !node.is_named() => (Slip::Operator, kin.collect()),
            _ => continue,
        };
        let edit = |other: String| Edit { span: node.byte_range(), replacement: other.into() };
        swaps.extend(others.into_iter().map(|other| (slip, edit(other))));
    }
    swaps
}

fn is_field(node: Node<'_>, parent: Node<'_>, names: &[&str]) -> bool {
    names.iter().any(|it| parent.child_by_field_name(it) == Some(node))
}

/// If the identifier at the end of `path` is being bound, returns the byte offset from which it is
/// in scope.
fn binding_end(path: &[Node<'_>]) -> Option<usize> {
    let [.., mut parent, name] = *path else { return None };
    let mut target = name;
    if ["pattern_list", "tuple_pattern", "expression_list"].contains(&parent.kind()) {
        let grandparent = *path.iter().nth_back(2)?;
        target = parent;
        parent = grandparent;
    }
    let kind = parent.kind();
    let is_named = || is_field(target, parent, &["left", "name", "pattern", "declarator"]);
    if kind.contains("parameter") {
        (!is_field(target, parent, &["value"])).then_some(name.end_byte())
    } else if kind.starts_with("for_") || kind == "range_clause" {
        let source = ["right", "value"].into_iter().find_map(|it| parent.child_by_field_name(it));
        is_named().then(|| source.map_or(name.end_byte(), |it| it.end_byte()))
    } else {
        let binds = [
            "assignment",
            "variable_declarator",
            "init_declarator",
            "let_declaration",
            "short_var_declaration",
        ];
        (binds.contains(&kind) && is_named()).then_some(parent.end_byte())
    }
}

/// Whether an identifier is used as a variable, and is not the name of a member or keyword
/// argument.
fn is_value(name: Node<'_>, parent: Node<'_>) -> bool {
    !is_field(name, parent, &["attribute", "name", "field"])
}

#[cfg(test)]
mod tests {
    use crate::source::{Edit, Language, Syntax};

    fn versions(language: Language, code: &str) -> Vec<String> {
        let apply = |(_, edit)| String::from_utf8(Edit::apply(&[edit], code.as_bytes())).unwrap();
        Syntax::of(Some(language), code).swaps(code).into_iter().map(apply).collect()
    }

    #[test]
    fn each_language_has_slips_of_operators_constants_and_variables() {
        use Language::*;
        for (language, code) in [
            (Python, "def f(a, b):\n    c = a + 1\n    return c < b"),
            (Rust, "fn f(a: u8, b: u8) -> bool {\n    let c = a + 1;\n    c < b\n}"),
            (JavaScript, "f(a, b) {\n    const c = a + 1;\n    return c < b;\n}"),
            (Go, "func f(a int, b int) bool {\n    c := a + 1\n    return c < b\n}"),
            (C, "int f(int a, int b) {\n    int c = a + 1;\n    return c < b;\n}"),
            (Java, "boolean f(int a, int b) {\n    int c = a + 1;\n    return c < b;\n}"),
        ] {
            let versions = versions(language, code);
            for (old, new) in [
                ("a + 1", "a - 1"),
                ("+ 1", "+ 2"),
                ("a + 1", "b + 1"),
                ("c <", "a <"),
                ("c <", "c <="),
            ] {
                assert!(versions.contains(&code.replace(old, new)), "{new} in {code}");
            }
            assert!(!versions.contains(&code.replace("a + 1", "c + 1")), "{code}");
        }
    }

    #[test]
    fn prose_members_and_keywords_are_left_alone() {
        let code =
            "def f(a, b):\n    'a < b'\n    # a + 1\n    g(x.a, b=y)\n    return not z is not w";
        let expected = [code.replace("not z", "z"), code.replace("is not", "is")];
        assert_eq!(versions(Language::Python, code), expected);
    }
}
