//! Finds the places at which a condition could get one more operand, or a list one more item.

use super::AstNode;

const CONDITIONAL_KEYWORDS: [&str; 3] = ["if", "elif", "while"];
const LISTS: [&str; 5] = ["tuple", "list", "set", "array", "array_expression"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExtensionKind {
    Condition,
    List,
}

/// Returns each such place, as an offset in the code of `ast`.
pub fn extensions(ast: &[AstNode]) -> Vec<(ExtensionKind, usize)> {
    let mut last_children: Vec<Option<&AstNode>> = vec![None; ast.len()];
    let mut found = Vec::new();
    for node in ast {
        let Some(parent) = node.parent else { continue };
        let Some(before) = last_children[parent].replace(node) else { continue };
        if CONDITIONAL_KEYWORDS.contains(&&*before.kind) {
            let bracket = usize::from(node.kind == "parenthesized_expression");
            found.push((ExtensionKind::Condition, node.span.end - bracket));
        } else if LISTS.contains(&&*ast[parent].kind)
            && node.span.end == ast[parent].span.end
            && !["(", "[", "{", ","].contains(&&*before.kind)
        {
            found.push((ExtensionKind::List, before.span.end));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Language, Syntax};

    #[test]
    fn conditions_and_lists_can_be_extended_at_their_ends() {
        for (language, marked) in [
            (Language::Python, "def f(a):\n  if a < 1?:\n    g(a, [2, 3+])\n  return h()"),
            (Language::JavaScript, "function f(a) {\n  while (a < 1?) { g([a+]); }\n}"),
        ] {
            let mut code = marked.replace(['?', '+'], "");
            for (kind, at) in extensions(&Syntax::of(Some(language), &code).ast(&code)).iter().rev()
            {
                code.insert(*at, if *kind == ExtensionKind::List { '+' } else { '?' });
            }
            assert_eq!(code, marked);
        }
    }
}
