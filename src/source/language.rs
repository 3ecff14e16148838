//! The programming languages, the names that they go by, and their parsers.

use std::fmt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    Rust,
    JavaScript,
    TypeScript,
    /// TypeScript with JSX, which needs a parser of its own.
    Tsx,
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
        [Python, Rust, JavaScript, TypeScript, Go, C, Cpp, Java]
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
        matches!(self, Self::JavaScript | Self::TypeScript | Self::Tsx)
    }

    pub(super) fn parse(self, source: &[u8]) -> Option<tree_sitter::Tree> {
        let language = match self {
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::Rust => tree_sitter_rust::LANGUAGE,
            Self::JavaScript => tree_sitter_javascript::LANGUAGE,
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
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

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Python => "Python",
            Self::Cpp => "C++",
            Self::JavaScript => "JavaScript",
            Self::TypeScript | Self::Tsx => "TypeScript",
            Self::C => "C",
            Self::Rust => "Rust",
            Self::Go => "Go",
            Self::Java => "Java",
            Self::Sql => "SQL",
        })
    }
}
