//! Checks whether an edited piece of code still parses, and fingerprints it so that duplicates can
//! be found. Only that piece is parsed, never the whole file.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use tree_sitter::{Node, Tree};

use super::ast::{AstNode, flatten};
use super::outline::is_docstring;
use super::strings::strings;
use super::swaps::{Slip, swaps};
use super::traversal::{is_comment, nodes};
use super::{Edit, Language};

/// The prefixes and suffixes that a piece of code may need around it in order to parse. For
/// example, a method needs a class, and a property needs an object literal.
const FRAMES: [(&str, &str); 4] =
    [("", "\n"), ("class A {\n", "\n}"), ("x = {\n", "\n}"), ("if x:\n", "\n")];

/// How the versions of one piece of code are parsed.
pub struct Syntax {
    language: Option<Language>,
    /// The one of [`FRAMES`] in which the original code parses. If there is none, edited versions
    /// are not required to parse either.
    frame: Option<(&'static str, &'static str)>,
    /// The amount of unreachable code in the original, which an edit may not increase.
    unreachable: usize,
}

impl Syntax {
    pub fn of(language: Option<Language>, code: &str) -> Self {
        let framed = |frame| Self { language, frame, unreachable: usize::MAX };
        let fits = |frame: &_| framed(Some(*frame)).fingerprint(code).is_some();
        let syntax = framed(language.and_then(|_| FRAMES.into_iter().find(fits)));
        Self {
            unreachable: syntax.parse(code).map_or(0, |(tree, text)| unreachable(&tree, &text)),
            ..syntax
        }
    }

    fn parse(&self, code: &str) -> Option<(Tree, String)> {
        let (before, after) = self.frame.unwrap_or_default();
        let text = format!("{before}{code}{after}");
        Some((self.language?.parse(text.as_bytes())?, text))
    }

    /// A hash that is equal for versions that differ only in whitespace and comments. Returns
    /// `None` for a version that does not parse, or that has more unreachable code than the
    /// original.
    pub fn fingerprint(&self, code: &str) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        let Some((tree, text)) = self.frame.and_then(|_| self.parse(code)) else {
            code.hash(&mut hasher);
            return Some(hasher.finish());
        };
        if tree.root_node().has_error() || unreachable(&tree, &text) > self.unreachable {
            return None;
        }
        // A component's markup is not in the tree.
        self.language.is_some_and(Language::is_component).then_some(code).hash(&mut hasher);
        for (depth, node) in nodes(&tree).filter(|(_, node)| !is_comment(node)) {
            if self.language == Some(Language::Python) && is_badly_indented(node) {
                return None;
            }
            (depth, node.kind_id()).hash(&mut hasher);
            if let Some(contents) = string_contents(node) {
                text[contents].hash(&mut hasher);
            } else if node.child_count() == 0 && node.is_named() && !is_quote(&node) {
                text[node.byte_range()].hash(&mut hasher);
            } else if node.kind() == "string_start" {
                text[node.byte_range()].trim_end_matches(['\'', '"']).hash(&mut hasher);
            }
        }
        Some(hasher.finish())
    }

    /// Every single-token mutation of a function's code.
    pub fn swaps(&self, code: &str) -> Vec<(Slip, Edit)> {
        self.dissect(code).1
    }

    /// The flattened syntax tree of a function's code.
    pub fn ast(&self, code: &str) -> Vec<AstNode> {
        self.parse(code).map(|(tree, _)| self.flatten(&tree, code)).unwrap_or_default()
    }

    fn flatten(&self, tree: &Tree, code: &str) -> Vec<AstNode> {
        let offset = self.frame.unwrap_or_default().0.len();
        flatten(tree, offset..offset + code.len(), |it| self.is_prose(it))
    }

    /// The flattened syntax tree of a function's code, and its single-token mutations.
    pub fn dissect(&self, code: &str) -> (Vec<AstNode>, Vec<(Slip, Edit)>) {
        let Some((tree, text)) = self.parse(code) else { return Default::default() };
        let offset = self.frame.unwrap_or_default().0.len();
        let within = |(slip, Edit { span, replacement }): (Slip, Edit)| {
            let span = span.start.checked_sub(offset)?..span.end - offset;
            (span.end <= code.len()).then_some((slip, Edit { span, replacement }))
        };
        let ast = self.flatten(&tree, code);
        (ast, swaps(&tree, &text).into_iter().filter_map(within).collect())
    }

    fn is_prose(&self, node: &Node<'_>) -> bool {
        is_comment(node) || self.language == Some(Language::Python) && is_docstring(node)
    }

    /// What starts a comment that runs to the end of its line.
    pub fn comment(&self) -> Option<&'static str> {
        self.language.map(|language| if language == Language::Python { "#" } else { "//" })
    }

    /// The bytes of string literals, with their quotes.
    pub fn strings(&self, code: &str) -> Vec<Range<usize>> {
        self.language.map(|language| strings(language, code)).unwrap_or_default()
    }

    /// The bytes of comments and docstrings.
    pub fn prose(&self, code: &str) -> Vec<Range<usize>> {
        let Some((tree, _)) = self.parse(code) else { return Vec::new() };
        let offset = self.frame.unwrap_or_default().0.len();
        let prose = nodes(&tree).filter(|(_, it)| self.is_prose(it));
        let within = |at: usize| at.saturating_sub(offset).min(code.len());
        prose.map(|(_, node)| within(node.start_byte())..within(node.end_byte())).collect()
    }
}

/// Which quotes stand around a Python string makes no difference to it.
fn is_quote(node: &Node<'_>) -> bool {
    ["string_start", "string_end"].contains(&node.kind())
}

/// The byte range of a string literal, without the quotes in Python. The whole range is needed
/// because some of a string's text belongs to no leaf of the tree.
fn string_contents(node: Node<'_>) -> Option<Range<usize>> {
    if !["string", "template_string"].contains(&node.kind())
        && !node.kind().ends_with("string_literal")
    {
        return None;
    }
    let quotes = node.child(0).filter(is_quote).zip(node.children(&mut node.walk()).last());
    Some(quotes.map_or(node.byte_range(), |(open, close)| {
        open.end_byte()..close.start_byte().max(open.end_byte())
    }))
}

/// Counts unreachable code: jumps such as `return` that have a statement after them in the same
/// block, and functions that a later definition shadows. A comparison whose result is thrown away counts
/// too, because it only stands in for a deleted statement.
fn unreachable(tree: &Tree, text: &str) -> usize {
    let is_jump = |statement: &Node<'_>| {
        let inner = if statement.kind() == "expression_statement" {
            statement.named_child(0)
        } else {
            None
        };
        let (word, _) = inner.unwrap_or(*statement).kind().split_once('_').unwrap_or_default();
        ["return", "raise", "throw", "break", "continue"].contains(&word)
    };
    let blocks = ["block", "statement_block", "compound_statement", "statement_list"];
    let in_block = |(_, block): (_, Node<'_>)| {
        let mut statements = Vec::from_iter(block.named_children(&mut block.walk()));
        statements.retain(|it| !is_comment(it));
        statements.iter().rev().skip(1).filter(|it| is_jump(it)).count()
    };
    nodes(tree).filter(|(_, node)| blocks.contains(&node.kind())).map(in_block).sum::<usize>()
        + nodes(tree).map(|(_, node)| hidden_functions(node, text)).sum::<usize>()
        + nodes(tree).filter(|(_, node)| is_idle_comparison(node)).count()
}

fn is_idle_comparison(node: &Node<'_>) -> bool {
    node.kind() == "expression_statement"
        && node.named_child(0).is_some_and(|it| it.kind() == "comparison_operator")
}

/// How many of a node's functions are defined again, as Python and JavaScript allow. A decorated
/// definition may add to the one before it, as a property's setter does.
fn hidden_functions(holder: Node<'_>, text: &str) -> usize {
    let mut names = Vec::new();
    let mut hidden = 0;
    for child in holder.named_children(&mut holder.walk()) {
        let function = child.child_by_field_name("definition").unwrap_or(child);
        let is_function =
            ["function_definition", "function_declaration"].contains(&function.kind());
        if !is_function {
            continue;
        }
        let Some(name) = function.child_by_field_name("name") else {
            continue;
        };
        hidden += usize::from(function == child && names.contains(&&text[name.byte_range()]));
        names.push(&text[name.byte_range()]);
    }
    hidden
}

/// Detects two Python errors that tree-sitter accepts: an empty block, and a block whose statements
/// are not aligned.
fn is_badly_indented(node: Node<'_>) -> bool {
    if !["block", "module"].contains(&node.kind()) {
        return false;
    }
    let statements: Vec<_> =
        node.named_children(&mut node.walk()).filter(|child| !is_comment(child)).collect();
    let Some(first) = statements.first() else { return node.kind() == "block" };
    statements.array_windows().any(|[before, statement]| {
        let start = statement.start_position();
        start.row > before.end_position().row && start.column != first.start_position().column
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_each_language_layout_is_no_change_and_broken_code_has_no_fingerprint() {
        use Language::*;
        for (language, code, comment) in [
            (Python, "def f(a):\n    return a + 1", "# x"),
            (Python, "    LIMIT = a + 1", "# x"),
            (Rust, "fn f(&self) -> u8 {\n    a + 1\n}", "// x"),
            (JavaScript, "f(a) {\n    return a + 1;\n}", "// x"),
            (JavaScript, "f: (a) => a + 1,", "// x"),
            (TypeScript, "private f(a: number) {\n    return a + 1;\n}", "// x"),
            (Go, "func (s *S) f(a int) int {\n    return a + 1\n}", "// x"),
            (C, "int f(int a) {\n    return a + 1;\n}", "/* x */"),
            (Cpp, "int S::f(int a) const {\n    return a + 1;\n}", "// x"),
            (Java, "S(int a) {\n    b = a + 1;\n}", "// x"),
        ] {
            let syntax = Syntax::of(Some(language), code);
            let of = |to: &str| syntax.fingerprint(&code.replace("a + 1", to));
            let commented = format!("{code} {comment}");
            assert!(of("a + 1").is_some() && of("a+1") == of("a + 1"), "{code}");
            assert_eq!(syntax.fingerprint(&commented), of("a + 1"), "{code}");
            assert_eq!(commented[syntax.prose(&commented).remove(0)].trim(), comment);
            assert!(of("a - 1") != of("a + 1") && of("a + 2") != of("a + 1"), "{code}");
            assert_eq!(of("(a + 1"), None, "{code}");
        }
    }

    #[test]
    fn what_a_string_holds_is_never_layout() {
        let versions = ["a 'b'", "a \"b\"", "a\n'b'", "a\n\n'b'", "a \n'b'", "\na 'b'", "a 'b' "];
        for (language, open, close) in [
            (Language::Python, "x = f'''{y}", ".'''"),
            (Language::JavaScript, "x = `${y}", "`"),
            (Language::Go, "var x = `", "`"),
            (Language::Rust, "const X: &str = r#\"", ".\"#;"),
            (Language::Cpp, "auto x = R\"(", ")\";"),
            (Language::Java, "String x = \"\"\"\n", ".\"\"\";"),
        ] {
            let syntax = Syntax::of(Some(language), &format!("{open}{close}"));
            let all = versions.map(|it| syntax.fingerprint(&format!("{open}{it}{close}")).unwrap());
            assert_eq!(std::collections::HashSet::from(all).len(), versions.len(), "{open}");
        }
        let python = Syntax::of(Some(Language::Python), "x = 'a'");
        assert_eq!(python.fingerprint("x = 'a'"), python.fingerprint("x = \"a\""));
        assert_ne!(python.fingerprint("x = 'a'"), python.fingerprint("x = b'a'"));
    }

    #[test]
    fn an_edit_may_not_leave_more_code_unreachable() {
        for (language, code) in [
            (Language::Python, "def f():\n    a();\n    b();"),
            (Language::Rust, "fn f() {\n    a();\n    b();\n}"),
            (Language::Go, "func f() {\n    a();\n    b();\n}"),
            (Language::C, "void f() {\n    a();\n    b();\n}"),
            (Language::JavaScript, "function f() {\n    a();\n    b();\n}"),
        ] {
            let early = code.replace("a()", "return");
            let late = code.replace("b()", "return");
            let syntax = Syntax::of(Some(language), code);
            assert!(syntax.fingerprint(&early).is_none() && syntax.fingerprint(&late).is_some());
            assert!(Syntax::of(Some(language), &early).fingerprint(&early).is_some(), "{code}");
        }
    }

    #[test]
    fn an_edit_may_not_hide_a_function_behind_a_copy() {
        let code = "@property\ndef f(self):\n    a\n";
        let with =
            |more| Syntax::of(Some(Language::Python), code).fingerprint(&format!("{code}{more}"));
        assert!(
            with("def f(self):\n    a").is_none()
                && with("@f.setter\ndef f(self, x):\n    a").is_some()
        );
    }

    #[test]
    fn an_assignment_may_not_become_a_comparison() {
        let syntax = Syntax::of(Some(Language::Python), "a += 1");
        assert!(syntax.fingerprint("a != 1").is_none() && syntax.fingerprint("a -= 1").is_some());
    }

    #[test]
    fn python_must_be_indented_right() {
        let syntax = Syntax::of(Some(Language::Python), "def f():\n    a");
        for body in ["    if a:\n    b", "    a\n        b", "    if a:"] {
            assert_eq!(syntax.fingerprint(&format!("def f():\n{body}")), None, "{body}");
        }
    }
}
