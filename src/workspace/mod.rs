//! The user's files as the tests see them.
//!
//! `discovery` and `layout` find the project and the folders that its tests need. `view` gives each
//! run a writable overlay or copy of them, and `tools` and `variables` set up its environment.
//! `source_file` holds one parsed file, and `store` is the project's folder in the user's cache.

pub mod assertions;
pub mod discovery;
pub mod imports;
pub mod layout;
pub mod lookup;
pub mod roles;
pub mod source_file;
pub mod store;
pub mod tools;
pub mod variables;
pub mod view;
