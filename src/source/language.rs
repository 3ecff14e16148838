//! The programming languages, the names that they go by, and their parsers.

use std::fmt;
use std::path::Path;

use crate::text::regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    Rust,
    JavaScript,
    TypeScript,
    /// TypeScript with JSX, which needs a parser of its own.
    Tsx,
    /// A single-file component. Only its scripts are parsed, and offsets are those of the file.
    Vue,
    Svelte,
    Go,
    C,
    Cpp,
    Java,
    /// Only benchmark tasks are in SQL, and it has no parser.
    Sql,
}

impl Language {
    /// The language of a project's file, by the file's extension, ignoring case.
    pub fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "py" => Self::Python,
            "rs" => Self::Rust,
            "js" | "mjs" | "cjs" | "jsx" => Self::JavaScript,
            "ts" | "mts" | "cts" => Self::TypeScript,
            "tsx" => Self::Tsx,
            "vue" => Self::Vue,
            "svelte" => Self::Svelte,
            "go" => Self::Go,
            "c" => Self::C,
            "h" | "cc" | "cpp" | "cxx" | "hh" | "hpp" => Self::Cpp,
            "java" => Self::Java,
            _ => return None,
        })
    }

    /// The language of a benchmark task, by its name, file extension or fence tag, ignoring case.
    /// Tasks in C and TypeScript cannot be judged, so those names give `None`.
    pub fn of_task(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "python" | "python3" | "py" | "pyi" => Self::Python,
            "c++" | "cpp" | "cc" | "cxx" | "hpp" | "hh" => Self::Cpp,
            "javascript" | "js" | "mjs" | "cjs" | "node" => Self::JavaScript,
            "rust" | "rs" => Self::Rust,
            "go" | "golang" => Self::Go,
            "java" => Self::Java,
            "sql" | "sqlite" => Self::Sql,
            _ => return None,
        })
    }

    /// The language whose [`tag`](Self::tag) this is, if it has a parser.
    pub fn from_tag(tag: &str) -> Option<Self> {
        use Language::*;
        [Python, Rust, JavaScript, TypeScript, Vue, Svelte, Go, C, Cpp, Java]
            .into_iter()
            .find(|it| it.tag() == tag)
    }

    /// The language's tag on a Markdown code fence.
    pub fn tag(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Rust => "rust",
            Self::JavaScript => "javascript",
            Self::TypeScript | Self::Tsx => "typescript",
            Self::Vue => "vue",
            Self::Svelte => "svelte",
            Self::Go => "go",
            Self::C => "c",
            Self::Cpp => "cpp",
            Self::Java => "java",
            Self::Sql => "sql",
        }
    }

    /// The usual extension of a source file.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Python => "py",
            Self::Rust => "rs",
            Self::JavaScript => "js",
            Self::TypeScript => "ts",
            Self::Tsx => "tsx",
            other => other.tag(),
        }
    }

    /// Whether this is JavaScript or a dialect of it.
    pub fn is_script(self) -> bool {
        matches!(self, Self::JavaScript | Self::TypeScript | Self::Tsx) || self.is_component()
    }

    /// Whether a file holds markup as well as scripts.
    pub fn is_component(self) -> bool {
        matches!(self, Self::Vue | Self::Svelte)
    }

    pub(super) fn parse(self, source: &[u8]) -> Option<tree_sitter::Tree> {
        let language = match self {
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::Rust => tree_sitter_rust::LANGUAGE,
            Self::JavaScript => tree_sitter_javascript::LANGUAGE,
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
            Self::Vue | Self::Svelte => {
                let (language, scripts) = scripts_of(source);
                return language.parse(&scripts);
            }
            Self::Go => tree_sitter_go::LANGUAGE,
            Self::C => tree_sitter_c::LANGUAGE,
            Self::Cpp => tree_sitter_cpp::LANGUAGE,
            Self::Java => tree_sitter_java::LANGUAGE,
            Self::Sql => return None,
        };
        let mut parser = tree_sitter::Parser::new();
        parser.set_language(&language.into()).expect("the grammar is compiled in");
        parser.parse(source, None)
    }
}

/// The language of a component's scripts, and the component with spaces in place of all else. Text
/// with no markup is taken to be a piece of a script, and is kept.
fn scripts_of(component: &[u8]) -> (Language, Vec<u8>) {
    let as_ascii = |&byte: &u8| if byte.is_ascii() { char::from(byte) } else { ' ' };
    let text = String::from_iter(component.iter().map(as_ascii));
    if !regex!(r"(?m)^<[/!\w]|\A\s*<").is_match(&text) {
        return (Language::TypeScript, component.to_vec());
    }
    let script = regex!(
        r#"(?s)<!--.*?-->|<script(?<attributes>\s(?:"[^"]*"|'[^']*'|[^>"'])*)?>(?<code>.*?)(?:</script\s*>|\z)"#
    );
    let mut language = Language::TypeScript;
    let mut scripts =
        Vec::from_iter(component.iter().map(|&byte| if byte == b'\n' { byte } else { b' ' }));
    for found in script.captures_iter(&text) {
        let Some(code) = found.name("code") else { continue };
        let attributes = found.name("attributes").map_or("", |it| it.as_str());
        if regex!(r#"\blang=["']?[jt]sx"#).is_match(attributes) {
            language = Language::Tsx;
        }
        scripts[code.range()].copy_from_slice(&component[code.range()]);
    }
    (language, scripts)
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Python => "Python",
            Self::Cpp => "C++",
            Self::JavaScript => "JavaScript",
            Self::TypeScript | Self::Tsx => "TypeScript",
            Self::Vue => "Vue",
            Self::Svelte => "Svelte",
            Self::C => "C",
            Self::Rust => "Rust",
            Self::Go => "Go",
            Self::Java => "Java",
            Self::Sql => "SQL",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Outline, Syntax};

    const COMPONENT: &str = "<!-- <script>function old() {}</script> -->
<template><p>Größe: it's {{ size }}</p></template>
<script lang=\"ts\" generic=\"T extends Set<string>\">
const size: number = 2;
</script>
<script setup>
function grow() {
  return size + 1;
}
</script>
<style>p { color: red }</style>
";

    #[test]
    fn a_components_scripts_are_outlined_at_their_offsets_in_the_file() {
        for name in ["Size.vue", "Size.svelte"] {
            let outline = Outline::of(Language::of(name.as_ref()).unwrap(), COMPONENT.as_bytes());
            let ([size], [grow]) = (&outline.definitions[..], &outline.functions[..]) else {
                panic!("{outline:?}")
            };
            assert!(!outline.has_syntax_error);
            assert_eq!(&COMPONENT[size.range.clone()], "const size: number = 2;\n");
            assert_eq!(
                &COMPONENT[grow.range.clone()],
                "function grow() {\n  return size + 1;\n}\n"
            );
        }
        assert!(!Outline::of(Language::Svelte, b"<p>No script.</p>").has_syntax_error);
    }

    #[test]
    fn an_edit_of_a_component_must_parse_and_counts_in_the_markup_too() {
        for code in [COMPONENT, "function grow() {\n  return size + 1;\n}"] {
            let syntax = Syntax::of(Some(Language::Vue), code);
            assert!(syntax.fingerprint(&code.replace("size + 1", "size - 1")).is_some());
            assert_eq!(syntax.fingerprint(&code.replace("size + 1", "(size + 1")), None);
        }
        let syntax = Syntax::of(Some(Language::Vue), COMPONENT);
        let edited = COMPONENT.replace("{{ size }}", "{{ grow() }}");
        assert_ne!(syntax.fingerprint(&edited), syntax.fingerprint(COMPONENT));
    }
}
