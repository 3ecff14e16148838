//! Splits Python into top-level items. The boundaries are found by indentation, so that a syntax
//! error in one item does not affect the others. tree-sitter then parses each item separately.

use tree_sitter::{Node, Parser};

use super::{ItemKind, TopLevelItem, words};

pub fn items(code: &str) -> Vec<TopLevelItem> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_python::LANGUAGE.into()).expect("the language is compiled in");
    statements(code).into_iter().map(|text| item(&mut parser, text)).collect()
}

pub fn defines_method(class: &str, name: &str) -> bool {
    class.lines().any(|line| line.starts_with([' ', '\t']) && defined_on(line) == Some(name))
}

/// Whether a statement is there to check, print or read something.
pub fn shows(statement: &str) -> bool {
    let talks = ["print(", "input(", "stdin", "exit(", "testmod(", "unittest.main("];
    talks.iter().any(|sign| statement.contains(sign))
        || words(statement).any(|word| matches!(word, "assert" | "__name__"))
}

fn defined_on(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let after =
        ["def ", "async def ", "class "].iter().find_map(|keyword| line.strip_prefix(keyword));
    words(after?).next()
}

fn statements(code: &str) -> Vec<&str> {
    let mut scanner = Scanner::default();
    let mut found = Vec::new();
    // The current statement is `start..end`. Comments after it belong to the next.
    let mut start = 0;
    let mut end = 0;
    let mut at = 0;
    let mut decorated = false;
    for line in code.split_inclusive('\n') {
        at += line.len();
        let in_string = scanner.quote.is_some();
        if !in_string && (line.trim().is_empty() || line.starts_with('#')) {
            continue;
        }
        if !in_string && !line.starts_with([' ', '\t']) {
            if defined_on(line).is_some() {
                scanner = Scanner::default();
            }
            let clause = words(line)
                .next()
                .is_some_and(|word| matches!(word, "else" | "elif" | "except" | "finally"));
            if !scanner.continues() {
                if end > start && !clause && !decorated {
                    found.push(&code[start..end]);
                    start = end;
                }
                decorated = line.starts_with('@');
            }
        }
        scanner.read(line);
        end = at;
    }
    found.extend((end > start).then(|| &code[start..end]));
    found
}

/// Follows brackets, strings and backslashes from line to line.
#[derive(Default)]
struct Scanner {
    depth: usize,
    quote: Option<&'static str>,
    escaped: bool,
}

impl Scanner {
    fn continues(&self) -> bool {
        self.depth > 0 || self.escaped
    }

    fn read(&mut self, line: &str) {
        let mut rest = line.as_bytes();
        while let Some(byte) = rest.first() {
            let starts = |quote: &&str| rest.starts_with(quote.as_bytes());
            let mut step = 1;
            match (self.quote, byte) {
                (_, b'\\') => step = 2,
                (Some(quote), _) if starts(&quote) => (self.quote, step) = (None, quote.len()),
                (Some(_), _) => {}
                (None, b'#') => break,
                (None, b'(' | b'[' | b'{') => self.depth += 1,
                (None, b')' | b']' | b'}') => self.depth = self.depth.saturating_sub(1),
                (None, _) => {
                    self.quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(starts);
                    step = self.quote.map_or(1, str::len);
                }
            }
            rest = rest.get(step..).unwrap_or_default();
        }
        self.escaped = line.ends_with("\\\n");
        self.quote = self.quote.filter(|quote| quote.len() == 3 || self.escaped);
    }
}

fn item(parser: &mut Parser, text: &str) -> TopLevelItem {
    let tree = parser.parse(text, None);
    let root = tree.as_ref().map(|tree| tree.root_node());
    // tree-sitter accepts an empty block, so an item that ends with a colon is also incomplete.
    let whole = root.is_some_and(|root| !root.has_error()) && !text.trim_end().ends_with(':');
    let mut code =
        text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with(['#', '@']));
    let first = code.clone().next().unwrap_or_default();
    let (kind, names) = if let Some(name) =
        code.find(|line| !line.starts_with([' ', '\t', ')'])).and_then(defined_on)
    {
        (ItemKind::Definition, vec![name])
    } else if first.starts_with("import ") || first.starts_with("from ") {
        let imported = text.rsplit("import ").next().unwrap_or_default();
        let bound =
            imported.split(',').filter_map(|part| words(part.rsplit(" as ").next()?).next());
        (ItemKind::Import, bound.collect())
    } else {
        (ItemKind::Statement, root.map(|root| assigned(root, text)).unwrap_or_default())
    };
    TopLevelItem {
        text: text.into(),
        kind,
        names: names.into_iter().map(String::from).collect(),
        whole,
    }
}

/// The names on the left of a plain assignment.
fn assigned<'a>(root: Node<'_>, text: &'a str) -> Vec<&'a str> {
    let mut cursor = root.walk();
    let mut statements = root.named_children(&mut cursor);
    let assignment =
        statements.find_map(|node| node.named_child(0).filter(|n| n.kind() == "assignment"));
    let left = assignment
        .filter(|node| node.child_by_field_name("right").is_some())
        .and_then(|node| node.child_by_field_name("left"));
    let left = left.filter(|left| !matches!(left.kind(), "attribute" | "subscript"));
    left.map(|left| words(&text[left.byte_range()]).collect()).unwrap_or_default()
}
