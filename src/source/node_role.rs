//! Classifies the kinds of node in the syntax trees that tree-sitter builds.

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

pub(super) fn node_role(kind: &str) -> NodeRole {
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
