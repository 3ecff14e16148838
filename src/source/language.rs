//! The languages that we can extract and judge, and the names that they go by.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    Cpp,
    JavaScript,
    Rust,
    Go,
    Java,
    Sql,
}

impl Language {
    /// The language's tag on a Markdown code fence.
    pub fn tag(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Cpp => "cpp",
            Self::JavaScript => "javascript",
            Self::Rust => "rust",
            Self::Go => "go",
            Self::Java => "java",
            Self::Sql => "sql",
        }
    }

    /// The language with this name, file extension or fence tag, ignoring case.
    pub fn from_name(name: &str) -> Option<Self> {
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
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Python => "Python",
            Self::Cpp => "C++",
            Self::JavaScript => "JavaScript",
            Self::Rust => "Rust",
            Self::Go => "Go",
            Self::Java => "Java",
            Self::Sql => "SQL",
        })
    }
}
