//! The functions and definitions of a file, found by parsing its bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bstr::ByteSlice;
use tree_sitter::Node;

use super::Language;
use super::node_role::{NodeRole, node_role};

/// A function of more lines than this also has its nested named functions listed.
const LONG: usize = 40;

#[derive(Debug, Default)]
pub struct Outline {
    /// Functions, methods and test cases, in order.
    pub functions: Vec<Function>,
    /// Constants, patterns and tables, in order.
    pub definitions: Vec<Definition>,
    /// The byte ranges that a patch must not change, because they are the file's own tests. They
    /// cover whatever the language marks as a test, with its attributes, and any documentation that
    /// may hold doctests.
    pub tests: Vec<Range<usize>>,
    /// The byte offset at which an import can be added.
    pub imports_end: usize,
    pub has_syntax_error: bool,
}

#[derive(Debug, Clone)]
pub struct Function {
    /// For a JavaScript test, its title.
    pub name: String,
    /// Its class or type; for a JavaScript test, the title of its suite.
    pub class: Option<String>,
    /// Its byte range, in whole lines, without the decorators, attributes and comments before it.
    pub range: Range<usize>,
    /// The byte offset at which those decorators, attributes and comments start.
    pub preamble_start: usize,
    /// The byte offset at which the body starts. In Python, this is after any docstring.
    pub head_end: usize,
    pub is_test: bool,
    /// Whether only its name marks it as a test, in which case it may not really be one.
    pub is_test_by_name: bool,
    /// Whether it can be called without being named, like a constructor, operator or trait method.
    pub is_implicit: bool,
    /// The names in it, and whether each is called.
    pub uses: BTreeMap<String, bool>,
}

/// A name that is given a value outside any function, or the head of a decorated class.
#[derive(Debug, Clone)]
pub struct Definition {
    pub name: String,
    pub class: Option<String>,
    /// Whole lines.
    pub range: Range<usize>,
    /// Where the comments before it start.
    pub preamble_start: usize,
    /// The other names in it.
    pub uses: BTreeSet<String>,
}

/// What surrounds a node.
#[derive(Clone, Default)]
struct EnclosingScope {
    class: Option<String>,
    implements_trait: bool,
    is_in_function: bool,
}

struct OutlineReader<'a> {
    language: Language,
    source: &'a [u8],
}

impl Outline {
    pub fn of(language: Language, source: &[u8]) -> Self {
        let Some(tree) = language.parse(source) else { return Self::default() };
        let reader = OutlineReader { language, source };
        let root = tree.root_node();
        let mut outline = Self {
            has_syntax_error: root.has_error(),
            imports_end: reader.imports_end(root),
            ..Self::default()
        };
        let mut unvisited = vec![(root, EnclosingScope::default())];
        while let Some((node, mut scope)) = unvisited.pop() {
            outline.tests.extend(reader.test_text(node));
            if let Some(function) = reader.function(node, &scope) {
                let is_leaf =
                    function.is_test || node.end_position().row - node.start_position().row < LONG;
                outline.functions.push(function);
                if is_leaf {
                    continue;
                }
                scope.is_in_function = true;
            } else if let Some(definition) = reader.definition(node, &scope) {
                outline.definitions.push(definition);
                // What is assigned within it is part of it, but it may hold functions.
                scope.is_in_function = true;
            } else if node_role(node.kind()) == NodeRole::Class {
                outline.definitions.extend(reader.class_decorators(node));
                let name =
                    ["name", "type"].into_iter().find_map(|field| node.child_by_field_name(field));
                scope = EnclosingScope {
                    // A primitive type, such as `u64`, is a keyword and has no name node.
                    class: name
                        .map(|name| reader.first_name(name).unwrap_or_else(|| reader.text(name))),
                    implements_trait: node.child_by_field_name("trait").is_some(),
                    ..scope
                };
            } else if let Some(title) = reader.title(node, &["describe", "suite", "context"]) {
                scope.class = Some(title);
                scope.is_in_function = true;
            }
            unvisited
                .extend(node.named_children(&mut node.walk()).map(|child| (child, scope.clone())));
        }
        outline.functions.sort_by_key(|function| function.range.start);
        outline.definitions.sort_by_key(|definition| definition.range.start);
        outline.tests.sort_by_key(|range| range.start);
        outline
    }

    /// The index of the innermost function that holds a byte.
    pub fn around(&self, at: usize) -> Option<usize> {
        self.functions.iter().rposition(|function| function.range.contains(&at))
    }

    pub fn is_tested_code(&self, function: &Function) -> bool {
        !function.is_test && !self.tests.iter().any(|test| test.contains(&function.head_end))
    }
}

impl OutlineReader<'_> {
    fn text(&self, node: Node<'_>) -> String {
        self.source[node.byte_range()].to_str_lossy().into_owned()
    }

    fn first_name(&self, node: Node<'_>) -> Option<String> {
        leaves(node).find(is_name).map(|leaf| self.text(leaf))
    }

    fn function(&self, node: Node<'_>, scope: &EnclosingScope) -> Option<Function> {
        let title = self.title(node, &["it", "test", "specify"]);
        let mut class = scope.class.clone();
        let mut whole = node;
        let (name, head_end) = match (node_role(node.kind()), &title) {
            (_, Some(title)) => (title.clone(), node.start_byte()),
            (NodeRole::Function, _) => {
                (self.declared_name(node, &mut class)?, self.head_end(node)?)
            }
            (NodeRole::Closure, _) => {
                whole = node.parent()?;
                (self.assigned_name(node, whole)?, self.head_end(node)?)
            }
            _ => return None,
        };
        let mut uses = BTreeMap::new();
        for leaf in leaves(node).filter(|leaf| is_name(leaf) && leaf.start_byte() >= head_end) {
            let is_called = [&b"("[..], b"::<", b"!"]
                .iter()
                .any(|sign| self.source[leaf.end_byte()..].starts_with(sign));
            *uses.entry(self.text(leaf)).or_default() |= is_called;
        }
        let is_implicit = scope.implements_trait
            || name.starts_with("__")
            || name.starts_with("operator")
            || name == "constructor"
            || Some(&name) == class.as_ref();
        let is_test_by_name = title.is_none() && self.is_named_as_test(&name);
        let is_test = title.is_some() || is_test_by_name || self.is_marked_as_test(node);
        Some(Function {
            name,
            class,
            range: self.lines(whole.byte_range()),
            preamble_start: self.preamble_start(whole),
            head_end,
            is_test,
            is_test_by_name,
            is_implicit,
            uses,
        })
    }

    fn definition(&self, node: Node<'_>, scope: &EnclosingScope) -> Option<Definition> {
        if scope.is_in_function || node_role(node.kind()) != NodeRole::Definition {
            return None;
        }
        let field = |names: &[&str]| names.iter().find_map(|name| node.child_by_field_name(name));
        let target = field(&["left", "name", "declarator", "property"])?;
        let value = field(&["right", "value"])?;
        if node_role(value.kind()) != NodeRole::Other
            && node_role(value.kind()) != NodeRole::Definition
            || self.text(value).starts_with("require(")
        {
            return None;
        }
        let member = target.child_by_field_name("property");
        Some(Definition {
            name: self.first_name(member.unwrap_or(target))?,
            class: scope.class.clone(),
            range: self.lines(node.start_byte()..node.end_byte() - 1),
            preamble_start: self.preamble_start(node),
            uses: leaves(value).filter(is_name).map(|leaf| self.text(leaf)).collect(),
        })
    }

    /// If a class has decorators, returns them and the line that names the class as a definition,
    /// because they determine what that name refers to.
    fn class_decorators(&self, class: Node<'_>) -> Option<Definition> {
        let name = class.child_by_field_name("name")?;
        let mut holders = [class.parent()?, class].into_iter().filter_map(|it| it.named_child(0));
        let first = holders.find(|it| it.kind() == "decorator")?;
        let range = self.lines(first.start_byte()..name.end_byte());
        let uses = leaves(first).filter(is_name).map(|leaf| self.text(leaf)).collect();
        Some(Definition {
            name: self.text(name),
            class: None,
            preamble_start: range.start,
            range,
            uses,
        })
    }

    /// The start of the decorators, attributes and comments that stand right above a node.
    fn preamble_start(&self, mut node: Node<'_>) -> usize {
        let row = |node: Node<'_>| node.start_position().row;
        let wraps = |outer: &Node<'_>, inner| {
            outer.kind() == "decorated_definition"
                || row(*outer) == row(inner) && outer.parent().is_some() && outer.kind() != "block"
        };
        while let Some(outer) = node.parent().filter(|outer| wraps(outer, node)) {
            node = outer;
        }
        while let Some(above) = node.prev_named_sibling().filter(|above| {
            let margin = &self.source[self.lines(above.byte_range()).start..above.start_byte()];
            ["comment", "attribute_item", "decorator"].iter().any(|it| above.kind().ends_with(it))
                && above.end_position().row + 1 >= row(node)
                && margin.trim().is_empty()
        }) {
            node = above;
        }
        self.lines(node.byte_range()).start
    }

    /// A function's name. C nests the name inside declarators. C++ and Go name a method's class in
    /// its declaration, and that is stored in `class`.
    fn declared_name(&self, function: Node<'_>, class: &mut Option<String>) -> Option<String> {
        if let Some(receiver) = function.child_by_field_name("receiver") {
            *class = leaves(receiver)
                .find(|leaf| leaf.kind() == "type_identifier")
                .map(|leaf| self.text(leaf));
        }
        let mut node = function;
        loop {
            if let Some(owner) = node.child_by_field_name("scope") {
                *class = self.first_name(owner);
            }
            let inner = ["name", "declarator"]
                .into_iter()
                .find_map(|field| node.child_by_field_name(field));
            let referent =
                || if node.kind() == "reference_declarator" { node.named_child(0) } else { None };
            match inner.or_else(referent) {
                Some(inner) => node = inner,
                None => return (node != function).then(|| self.text(node)),
            }
        }
    }

    fn assigned_name(&self, closure: Node<'_>, holder: Node<'_>) -> Option<String> {
        let target = match holder.kind() {
            "export_statement" => {
                return Some(
                    closure
                        .child_by_field_name("name")
                        .map_or("default".into(), |name| self.text(name)),
                );
            }
            "variable_declarator" | "public_field_definition" => holder.child_by_field_name("name"),
            "field_definition" => holder.child_by_field_name("property"),
            "assignment_expression" => holder.child_by_field_name("left"),
            "pair" => holder.child_by_field_name("key"),
            _ => None,
        }?;
        Some(
            self.text(
                closure
                    .child_by_field_name("name")
                    .or(target.child_by_field_name("property"))
                    .unwrap_or(target),
            ),
        )
    }

    /// The title in a JavaScript call such as `it("adds", () => ...)`.
    fn title(&self, call: Node<'_>, callees: &[&str]) -> Option<String> {
        if !self.language.is_script() {
            return None;
        }
        let callee = call.child_by_field_name("function")?;
        let arguments =
            call.child_by_field_name("arguments").filter(|it| it.named_child_count() > 1)?;
        let title = arguments.named_child(0).filter(|first| first.kind().ends_with("string"))?;
        let first = self.first_name(callee)?;
        let whole = self.text(callee);
        callees
            .iter()
            .any(|it| *it == first || whole == format!("t.{it}"))
            .then(|| self.text(title).trim_matches(['\'', '"', '`']).replace('\\', ""))
    }

    fn head_end(&self, function: Node<'_>) -> Option<usize> {
        let body = function.child_by_field_name("body")?;
        if self.language != Language::Python {
            return Some(
                body.start_byte() + usize::from(self.source.get(body.start_byte()) == Some(&b'{')),
            );
        }
        let colon = || function.children(&mut function.walk()).find(|child| child.kind() == ":");
        Some(body.named_child(0).filter(is_docstring).or_else(colon)?.end_byte())
    }

    fn is_marked_as_test(&self, function: Node<'_>) -> bool {
        let is_test_annotation = |word: &str| word.starts_with('@') && word.ends_with("Test");
        match self.language {
            Language::Rust => self.test_attribute(function).is_some(),
            Language::Java => function.named_child(0).is_some_and(|it| {
                it.kind() == "modifiers"
                    && self.text(it).split([' ', '(', '\r', '\n']).any(is_test_annotation)
            }),
            _ => false,
        }
    }

    fn is_named_as_test(&self, name: &str) -> bool {
        match self.language {
            Language::Rust | Language::Java => false,
            Language::Go => name.starts_with("Test"),
            Language::Python => {
                name.strip_prefix("test").is_some_and(|rest| !rest.starts_with(char::is_lowercase))
            }
            _ => name.starts_with("test_") || name.starts_with("TEST"),
        }
    }

    /// Where a Rust item's attributes start, if they make it a test or a module of tests.
    fn test_attribute(&self, item: Node<'_>) -> Option<usize> {
        let before = std::iter::successors(item.prev_named_sibling(), Node::prev_named_sibling);
        let attributes: Vec<_> = before
            .take_while(|it| it.kind() == "attribute_item" || it.kind().ends_with("comment"))
            .collect();
        let is_test = |attribute: &Node<'_>| {
            let text = self.text(*attribute);
            text.starts_with("#[")
                && !text.contains("not(test")
                && !text.starts_with("#[cfg_attr")
                && ["test]", "test(", "(test"].iter().any(|sign| text.contains(sign))
        };
        attributes.iter().any(is_test).then(|| attributes[attributes.len() - 1].start_byte())
    }

    /// Whether a Rust comment is a line of documentation that has a code block in it.
    fn is_beside_doctest(&self, comment: Node<'_>) -> bool {
        let is_documentation = |line: &&[u8]| {
            ["///", "//!"].iter().any(|mark| line.trim_start().starts_with_str(mark))
        };
        let (above, rest) =
            self.source.split_at(self.lines(comment.start_byte()..comment.start_byte()).start);
        let mut lines = (rest.lines().take_while(is_documentation))
            .chain(above.lines().rev().take_while(is_documentation));
        is_documentation(&rest) && lines.any(|line| line.contains_str("```"))
    }

    fn test_text(&self, node: Node<'_>) -> Option<Range<usize>> {
        let start = match (self.language, node.kind()) {
            (Language::Rust, "mod_item" | "function_item") => self.test_attribute(node),
            (Language::Rust, "line_comment") => {
                self.is_beside_doctest(node).then(|| node.start_byte())
            }
            (Language::Python, "function_definition") => {
                return self.test_text(
                    node.child_by_field_name("body")?.named_child(0).filter(is_docstring)?,
                );
            }
            (Language::Python, _) => {
                (is_docstring(&node) && self.text(node).contains(">>> ")).then(|| node.start_byte())
            }
            _ => self.title(node, &["it", "test"]).map(|_| node.start_byte()),
        };
        Some(start?..node.end_byte())
    }

    /// The offset after the imports at the top of the file. If there are none, it is the offset
    /// after whatever must precede them, such as a shebang or a module's documentation.
    fn imports_end(&self, root: Node<'_>) -> usize {
        let is_preface = |node: &Node<'_>| {
            is_docstring(node)
                || ["#!", "//!", "# -*-", "# coding"]
                    .iter()
                    .any(|it| self.source[node.start_byte()..].starts_with_str(it))
        };
        let is_opening =
            |node: &Node<'_>| node_role(node.kind()) == NodeRole::Import || is_preface(node);
        let top: Vec<_> = root.named_children(&mut root.walk()).collect();
        let opening = top.iter().take_while(|node| {
            is_opening(node)
                || node.kind().ends_with("comment")
                || node.kind() == "mod_item" && node.child_by_field_name("body").is_none()
        });
        let start = if self.source.starts_with(super::splice::BYTE_ORDER_MARK) { 3 } else { 0 };
        opening
            .filter(|node| is_opening(node))
            .last()
            .map_or(start, |node| self.lines(node.start_byte()..node.end_byte() - 1).end)
    }

    /// Widens a range to whole lines, but never includes a byte-order mark.
    fn lines(&self, range: Range<usize>) -> Range<usize> {
        let source = self.source;
        let first = if source.starts_with(super::splice::BYTE_ORDER_MARK) { 3 } else { 0 };
        let start =
            source[..range.start].rfind_byte(b'\n').map_or(first.min(range.start), |at| at + 1);
        start..source[range.end..].find_byte(b'\n').map_or(source.len(), |at| range.end + at + 1)
    }
}

fn is_name(leaf: &Node<'_>) -> bool {
    leaf.kind().ends_with("identifier")
}

pub(super) fn is_docstring(statement: &Node<'_>) -> bool {
    statement.kind() == "expression_statement"
        && statement.named_child(0).is_some_and(|value| value.kind() == "string")
}

/// The leaves under `node`, in source order. It does not recurse, because a generated file may nest
/// deeply enough to overflow the stack.
fn leaves(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let mut cursor = node.walk();
    let mut is_over = false;
    std::iter::from_fn(move || {
        if is_over {
            return None;
        }
        while cursor.goto_first_child() {}
        let leaf = cursor.node();
        while !is_over && !cursor.goto_next_sibling() {
            is_over = !cursor.goto_parent();
        }
        Some(leaf)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_are_found_in_each_language_with_what_stands_above_them() {
        use Language::*;
        for (language, source) in [
            (Python, "# Why.\nLIMIT = BASE\n# How.\n@cached\ndef f():\n    local = 1"),
            (
                Rust,
                "/// Why.\nconst LIMIT: u8 = BASE;\n/// How.\n#[cached]\nfn f() { let local = 1; }",
            ),
            (
                JavaScript,
                "// Why.\nconst LIMIT = BASE;\n// How, cached.\nexport function f() { let local = 1 }",
            ),
            (
                TypeScript,
                "class A {\n// Why.\nstatic LIMIT = BASE;\n// How.\n@cached\nf() { let local = 1 }\n}",
            ),
            (
                Go,
                "package p\n// Why.\nconst LIMIT = BASE\n// How, cached.\nfunc f() { var local = 1 }",
            ),
            (C, "// Why.\nint LIMIT = BASE;\n/* How, cached. */\nvoid f() { int local = 1; }"),
            (
                Cpp,
                "// Why.\nconstexpr int LIMIT = BASE;\n// How, cached.\nvoid f() { int local = 1; }",
            ),
            (
                Java,
                "class A {\n// Why.\nstatic int LIMIT = BASE;\n/** How, cached. */\nvoid f() { int local = 1; }\n}",
            ),
        ] {
            let Outline { definitions, functions, .. } = Outline::of(language, source.as_bytes());
            let ([limit], [f]) = (&definitions[..], &functions[..]) else { panic!("{source}") };
            assert!(limit.name == "LIMIT" && limit.uses.contains("BASE"), "{source}");
            assert!(
                source[limit.preamble_start..limit.range.start].ends_with(" Why.\n"),
                "{source}"
            );
            let above = &source[f.preamble_start..f.range.start];
            assert!(
                above.contains("How") && above.contains("cached") && !above.contains("LIMIT"),
                "{source}"
            );
        }
    }

    #[test]
    fn functions_methods_and_tests_are_found_in_each_language() {
        for (language, source, wanted) in [
            (
                Language::Python,
                "class A:\n  @x\n  def f(s): g()\ndef test_f(): pass",
                "A.f test_f!",
            ),
            (
                Language::Rust,
                "impl<T> B for A<T> { fn f() { g() } }\n#[cfg(test)]\nmod t {\n#[test]\nfn t() {} }",
                "A.f t!",
            ),
            (
                Language::JavaScript,
                "exports.f = function () { g() };\nconst h = x => x;\ndescribe('A', () => it('adds up', () => {}))",
                "f h A.adds up!",
            ),
            (Language::TypeScript, "export class A { f(x: number): void { g() } }", "A.f"),
            (Language::Go, "package p\nfunc (a *A) f() { g() }\nfunc TestF() {}", "A.f TestF!"),
            (Language::C, "static int *f(void) { g(); }", "f"),
            (Language::Cpp, "int &A::f() { g(); }\nstruct B { B() {} };", "A.f B.B"),
            (Language::Java, "class A { int f() { g(); }\n@Test void t() {} }", "A.f A.t!"),
        ] {
            let outline = Outline::of(language, source.as_bytes());
            let show = |it: &Function| {
                format!(
                    "{}{}{}",
                    it.class.as_ref().map_or(String::new(), |class| format!("{class}.")),
                    it.name,
                    if it.is_test { "!" } else { "" }
                )
            };
            assert_eq!(Vec::from_iter(outline.functions.iter().map(show)).join(" "), wanted);
            assert_eq!(outline.functions[0].uses.get("g"), Some(&true), "{source}");
        }
    }
}
