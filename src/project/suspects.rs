//! Which parts of the editable files a failure points at.
//!
//! In Python a site is a function, since weak models rewrite one function far better than a file.
//! Any other file is one site.

use std::path::Path;

use bstr::ByteSlice;

use crate::problem::{Listing, Site};
use crate::source::{Excerpt, Function, Language, Outline};

/// How much of a caller's suspicion falls on what it calls.
const CALLEE: f64 = 0.7;
const UNMENTIONED: f64 = 0.1;
/// A second site for the same code, in which more may change, is this much less likely to be needed.
const WIDER: f64 = 0.08;
const MOST_SITES: usize = 12;

/// At the left margin these start something else, such as a demonstration.
const PYTHON_STOPS: [&str; 7] =
    ["\ndef ", "\nclass ", "\nprint(", "\nassert ", "\nif __name__", "\n#", "\nimport "];

/// Likeliest first, and the first has weight 1.
pub fn sites<'a>(files: impl Iterator<Item = (&'a Path, &'a [u8])>, failure: &str) -> Vec<Site> {
    let mut sites = Vec::new();
    let mut functions = Vec::new();
    for (path, bytes) in files {
        let named = path.file_name().is_some_and(|name| failure.contains(&*name.to_string_lossy()));
        let mut weight = if named { 1.0 } else { 0.5 };
        if Language::from_path(path) == Some(Language::Python) {
            let Outline { functions: found, has_syntax_error } = Outline::python(bytes);
            let outside_functions =
                ["NameError", "ImportError", "SyntaxError", "IndentationError", "in <module>"];
            if !(has_syntax_error
                || found.is_empty()
                || outside_functions.iter().any(|sign| failure.contains(sign)))
            {
                weight *= WIDER;
            }
            // A rewrite of the whole would be free to drop tests that live in the file.
            if found.iter().any(is_test) || bytes.contains_str(">>> ") {
                weight = 0.0;
            }
            functions.extend(found.into_iter().filter(|f| !is_test(f)).map(|f| (path, bytes, f)));
        }
        sites.push(whole_file(path, bytes, weight));
    }

    let bodies: Vec<_> = functions
        .iter()
        .map(|(_, bytes, f)| bytes[f.head_end..f.range.end].to_str_lossy())
        .collect();
    let mut weights: Vec<f64> = functions.iter().map(|(.., f)| suspicion(f, failure)).collect();
    for _hop in 0..2 {
        let callers: Vec<_> = bodies
            .iter()
            .zip(weights.clone())
            .filter(|(_, weight)| *weight > UNMENTIONED)
            .collect();
        for ((.., callee), weight) in functions.iter().zip(&mut weights) {
            let calls = callers.iter().filter(|(body, _)| mentions(body, &callee.name));
            *weight = calls.fold(*weight, |weight, (_, caller)| weight.max(caller * CALLEE));
        }
    }
    for ((path, bytes, function), weight) in functions.iter().zip(weights) {
        let site = function_site(path, bytes, function, weight);
        if !site.head.contains(">>> ") {
            // The fault may be in the signature.
            let head = site.head.split_inclusive('(').next().unwrap_or_default().to_owned();
            sites.push(Site { head, weight: weight * WIDER, ..site.clone() });
        }
        sites.push(site);
    }

    sites.retain(|site| site.weight > 0.0);
    sites.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    sites.truncate(MOST_SITES);
    let top = sites.first().map_or(1.0, |site| site.weight);
    sites.iter_mut().for_each(|site| site.weight /= top);
    sites
}

fn is_test(function: &Function) -> bool {
    function.name.starts_with("test_")
}

fn suspicion(function: &Function, failure: &str) -> f64 {
    let name = &function.name;
    if failure.lines().any(|line| line.ends_with(&format!(" in {name}"))) {
        1.5
    } else if mentions(failure, name) {
        1.0
    } else if name.starts_with("__")
        && function.class.as_ref().is_some_and(|class| mentions(failure, class))
    {
        0.4
    } else {
        UNMENTIONED
    }
}

fn mentions(text: &str, name: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
}

pub fn listing(path: &Path, code: String) -> Listing {
    let tag = match Language::from_path(path) {
        Some(Language::Cpp) => "cpp".to_owned(),
        Some(language) => language.to_string().to_lowercase(),
        None => path.extension().unwrap_or_default().to_string_lossy().to_lowercase(),
    };
    Listing { file: path.display().to_string(), tag, code }
}

fn whole_file(path: &Path, bytes: &[u8], weight: f64) -> Site {
    let excerpt = Excerpt::whole(bytes);
    let (head, stops) = Default::default();
    Site {
        listing: listing(path, excerpt.text()),
        range: excerpt.range(),
        path: path.into(),
        name: format!("`{}`", path.display()),
        function: None,
        head,
        stops,
        weight,
    }
}

fn function_site(path: &Path, bytes: &[u8], function: &Function, weight: f64) -> Site {
    let excerpt = Excerpt::function(bytes, function.range.clone());
    let listing = listing(path, excerpt.text());
    Site {
        range: excerpt.range(),
        path: path.into(),
        name: format!("the function `{}`", function.name),
        function: Some(function.name.clone()),
        head: excerpt.text_until(function.head_end),
        // A long string in the function may hold one of these itself.
        stops: PYTHON_STOPS
            .into_iter()
            .filter(|stop| !listing.code.contains(stop))
            .map(Into::into)
            .collect(),
        listing,
        weight,
    }
}
