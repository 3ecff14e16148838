//! What a file imports, by name. Names are not resolved, so two modules of one name are confused.

use std::collections::HashSet;
use std::path::Path;

use super::roles;
use crate::source::{Language, without_prose};
use crate::text::regex;

/// The names of the modules, folders and members in some code's imports.
#[derive(Default)]
pub struct Imported {
    names: HashSet<String>,
    /// Some import gives a path from the importing file, and so is of the project's own code.
    pub has_relative_path: bool,
}

impl Imported {
    pub fn by(path: &Path, code: &str) -> Self {
        let Some(language) = Language::of(path) else { return Self::default() };
        let import = match language {
            Language::Python => regex!(r"(?m)(^|;)\s*(from\s+\S+\s+)?import\s+(\([^)]*\)|[^;\n]*)"),
            Language::Rust => regex!(r"\b(use|mod)\s[^;]*;|\w+::"),
            Language::Go => regex!(r"(?m)^(import\s*(\([^)]*\)|.*)|package .*)"),
            Language::C | Language::Cpp => regex!(r"#\s*include.*"),
            // A class of the same package needs no import.
            Language::Java => regex!(r"(?m)^(import|package) .*|\b[A-Z]\w*"),
            _ => regex!(r#"\b(from|require|import)\s*\(?\s*['"][^'"\n]+"#),
        };
        let code = without_prose(language, code);
        let mut imported = Self::default();
        for text in import.find_iter(&code).map(|it| it.as_str()) {
            imported.names.extend(regex!(r"[\w-]+").find_iter(text).map(|it| it.as_str().into()));
            imported.has_relative_path |=
                language.is_script() && regex!(r#"['"]\."#).is_match(text);
        }
        imported
    }

    pub fn names(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Whether the module that `file` makes is among them.
    pub fn includes(&self, file: &Path) -> bool {
        self.names(&module_name(file))
    }
}

/// The name by which other files import this one.
pub fn module_name(file: &Path) -> String {
    let stem = roles::stem(file);
    let stands_for_folder = ["__init__", "index", "mod"].contains(&stem.as_str())
        || Language::of(file) == Some(Language::Go);
    match file.parent().map(roles::name).filter(|it| stands_for_folder && !it.is_empty()) {
        Some(folder) => folder.into(),
        None => stem,
    }
}
