//! The languages that can be parsed with tree-sitter, and a classification of their node kinds.

use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grammar {
    Python,
    Rust,
    JavaScript,
    TypeScript,
    Tsx,
    Go,
    C,
    Cpp,
    Java,
}

impl Grammar {
    /// The grammar for a file's extension, ignoring case.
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
        }
    }

    pub fn is_script(self) -> bool {
        matches!(self, Self::JavaScript | Self::TypeScript | Self::Tsx)
    }

    /// The grammar whose [`tag`](Self::tag) this is.
    pub fn from_tag(tag: &str) -> Option<Self> {
        use Grammar::*;
        [Python, Rust, JavaScript, TypeScript, Go, C, Cpp, Java]
            .into_iter()
            .find(|it| it.tag() == tag)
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
        };
        let mut parser = tree_sitter::Parser::new();
        parser.set_language(&language.into()).expect("the grammar is compiled in");
        parser.parse(source, None)
    }
}

/// The role of a node in a syntax tree. The grammars' names for these nodes do not conflict, so one
/// table serves all the languages.
#[derive(PartialEq)]
pub(super) enum NodeRole {
    Function,
    /// A function that takes its name from what it is assigned to.
    Closure,
    Class,
    Import,
    /// An assignment or declaration. It counts as a definition only outside any function.
    Definition,
    Other,
}

pub(super) fn part(kind: &str) -> NodeRole {
    match kind {
        "function_definition"
        | "function_item"
        | "function_declaration"
        | "generator_function_declaration"
        | "method_definition"
        | "method_declaration"
        | "constructor_declaration" => NodeRole::Function,
        "arrow_function" | "function_expression" | "generator_function" => NodeRole::Closure,
        "class_definition"
        | "class_declaration"
        | "abstract_class_declaration"
        | "class"
        | "class_specifier"
        | "struct_specifier"
        | "enum_declaration"
        | "record_declaration"
        | "impl_item"
        | "trait_item" => NodeRole::Class,
        "import_statement"
        | "import_from_statement"
        | "future_import_statement"
        | "use_declaration"
        | "import_declaration"
        | "preproc_include"
        | "package_clause"
        | "package_declaration" => NodeRole::Import,
        "assignment"
        | "assignment_expression"
        | "variable_declarator"
        | "field_definition"
        | "public_field_definition"
        | "const_item"
        | "static_item"
        | "const_spec"
        | "var_spec"
        | "init_declarator"
        | "preproc_def"
        | "preproc_function_def"
        | "enumerator" => NodeRole::Definition,
        _ => NodeRole::Other,
    }
}
