//! Adds the standard-library imports that a model's code needs. A model often forgets them, and one
//! that rewrites a single function has nowhere to put them.

use bstr::ByteSlice;

use super::extract::words;
use super::splice::newline;
use super::{Language, Outline, without_text};
use crate::text::regex;

/// An import statement with `{}` in place of a name, the text that follows such a name where it is
/// used, and the names that the statement can import.
type Source = (&'static str, &'static str, &'static str);

fn sources(language: Language) -> &'static [Source] {
    match language {
        Language::Python => &[
            (
                "import {}",
                ".",
                "bisect collections copy datetime decimal fractions functools heapq itertools json math operator os random re statistics string sys time",
            ),
            ("from collections import {}", "(", "Counter OrderedDict defaultdict deque namedtuple"),
            ("from functools import {}", "", "reduce lru_cache cmp_to_key"),
            (
                "from itertools import {}",
                "(",
                "accumulate combinations groupby permutations zip_longest",
            ),
            ("from math import {}", "(", "ceil floor gcd isqrt sqrt"),
            ("from typing import {}", "[", "Dict List Optional Set Tuple Union"),
        ],
        Language::Rust => &[
            (
                "use std::collections::{};",
                "",
                "BTreeMap BTreeSet BinaryHeap HashMap HashSet VecDeque",
            ),
            ("use std::cmp::{};", "", "Ordering Reverse"),
            ("use std::{};", "::", "cmp fmt iter mem"),
        ],
        Language::Sql | Language::Vue | Language::Svelte => &[],
        Language::Go => &[(
            "import \"{}\"",
            ".",
            "bytes errors fmt math regexp slices sort strconv strings time unicode",
        )],
        Language::Java => &[
            (
                "import java.util.{};",
                "",
                "ArrayDeque ArrayList Arrays Collections Comparator Deque HashMap HashSet LinkedList List Map Objects Optional Set TreeMap",
            ),
            ("import java.util.stream.{};", ".", "Collectors IntStream"),
        ],
        Language::C | Language::Cpp => &[
            ("#include <math.h>", "(", "ceil fabs floor pow sqrt"),
            ("#include <string.h>", "(", "memcpy memset strcmp strcpy strlen"),
            ("#include <stdlib.h>", "(", "abs calloc free malloc qsort"),
            ("#include <limits.h>", "", "INT_MAX INT_MIN"),
            ("#include <{}>", "<", "map set unordered_map unordered_set vector"),
            ("#include <algorithm>", "(", "max_element min_element reverse sort"),
        ],
        Language::JavaScript | Language::TypeScript | Language::Tsx => {
            &[("const {} = require(\"node:{}\");", ".", "assert fs os path util")]
        }
    }
}

/// `edited`, with an import for each standard name that `code` uses and the `original` never did.
pub fn with_imports(language: Language, original: &[u8], edited: Vec<u8>, code: &str) -> Vec<u8> {
    let known = original.to_str_lossy();
    let code = &without_text(language, code);
    let is_module = language != Language::JavaScript
        || known.lines().any(|line| line.starts_with("import ") || line.starts_with("export "));
    let mut lines = Vec::new();
    for (import, follows, names) in sources(language) {
        let is_needed = |name: &&str| {
            let is_free = |(at, _): (usize, &str)| {
                let before = &code[..at];
                let after = &code[at + name.len()..];
                let is_path = before.ends_with("::") && language == Language::Rust;
                let is_word = |c: char| c.is_alphanumeric() || c == '_';
                !is_path
                    && !before.ends_with(|c| is_word(c) || c == '.')
                    && after.starts_with(follows)
                    && (!follows.is_empty() || !after.starts_with(is_word))
            };
            code.match_indices(name).any(is_free)
                && !binds(code, name, follows)
                && words(&known).all(|word| word != *name)
        };
        let import = if language.is_script() && is_module {
            "import * as {} from \"node:{}\";"
        } else {
            import
        };
        lines.extend(names.split(' ').filter(is_needed).map(|name| import.replace("{}", name)));
    }
    lines.dedup();
    lines.retain(|line| !known.contains(line));
    if lines.is_empty() {
        return edited;
    }
    let (before, after) = edited.split_at(Outline::of(language, &edited).imports_end);
    // The first import of a file needs a gap before the code that follows it.
    let definition = regex!(r"^(@|(async|def|class|pub|fn|func|function)\b)");
    if definition.is_match(&after.lines().next().unwrap_or_default().to_str_lossy()) {
        lines.extend(vec![String::new(); if language == Language::Python { 2 } else { 1 }]);
    }
    let added = lines.iter().flat_map(|line| [line.as_bytes(), newline(original)]);
    [before].into_iter().chain(added).chain([after]).collect::<Vec<_>>().concat()
}

/// Whether `code` gives `name` a meaning of its own, by importing, defining or assigning it. A
/// standard name is always used with the text that `follows` it, so one that appears as a parameter
/// or a variable is not the standard one.
fn binds(code: &str, name: &str, follows: &str) -> bool {
    let binding = regex!(
        r"(?m)^\s*(?:import|from|use|pub use)\b[^\n({]*(?:[({][^)}]*)?|\b(?:def|class|fn|func|function|struct|enum|type|mod)\s+\w+|\w+\s*:?=[^=]"
    );
    let variable = regex!(r"(?:[(,]|\bfor)\s*(\w+)\s*(?:[,)]|:[^:]|\bin\b| \w)");
    binding.find_iter(code).any(|it| words(it.as_str()).any(|word| word == name))
        || !follows.is_empty() && variable.captures_iter(code).any(|it| &it[1] == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_import_goes_after_the_others_and_only_for_a_new_free_name() {
        let added = |language, file: &str, code| {
            String::from_utf8(with_imports(language, file.as_bytes(), file.into(), code)).unwrap()
        };
        assert_eq!(
            added(
                Language::Python,
                "'Doc.'\r\nimport os\r\nx = 1\r\n",
                "math.pi + os.sep + self.re.x + more.x"
            ),
            "'Doc.'\r\nimport os\r\nimport math\r\nx = 1\r\n"
        );
        assert_eq!(
            added(Language::Rust, "//! Doc.\nfn f() {}\n", "HashSet::new(); std::mem::swap()"),
            "//! Doc.\nuse std::collections::HashSet;\n\nfn f() {}\n"
        );
        assert_eq!(
            added(Language::Go, "// P.\npackage p\n", "sort.Ints(x)"),
            "// P.\npackage p\nimport \"sort\"\n"
        );
        assert_eq!(
            added(Language::Java, "package p;\nclass A {}\n", "Arrays.sort(x)"),
            "package p;\nimport java.util.Arrays;\n\nclass A {}\n"
        );
    }
}
