//! Recognises the messages which say that some name does not exist.

use crate::text::regex;

/// The name that `message` says is unknown, without its module or type.
///
/// An attribute that a value lacks at run time does not count, because the value may be what is
/// wrong, as when it is `None`.
pub fn missing_name(message: &str) -> Option<String> {
    let message = message.replace(['`', '"', '‘', '’'], "'");
    let known = regex!(
        r"(?x)
        # Python, when it runs.
          (?:module|type\ object)\ '[\w.]+'\ has\ no\ attribute\ '(\w+)' | cannot\ import\ name\ '(\w+)'
        | '([\w.]+)'\ (?:was|has\ been)\ removed | got\ an\ unexpected\ keyword\ argument\ '(\w+)'
        # Python's and JavaScript's checkers, and both when they run.
        | (?i:undefined\ (?:name|variable))\ '(\w+)' | '?(\w+)'?\ is\ not\ defined
        | (?:^|error:\ )(?:Module|'[^']+'|Module\ '[^']+')\ has\ no\ attribute\ '(\w+)' | Unexpected\ keyword\ argument\ '(\w+)'
        | '(\w+)'\ does\ not\ exist | Cannot\ find\ name\ '(\w+)' | (?:no\ exported\ member(?:\ named)?|export\ named)\ '(\w+)'
        | TypeError:\ ([\w.]+)\ is\ not\ a\ (?:function|constructor)
        # Rust, C and C++.
        | cannot\ find\ [\w\ ,]+\ '(\w+)' | unresolved\ import\ '([\w:]+)' | \bno\ (?:field|[\w\ ]+\ named)\ '(\w+)'
        | undeclared\ (?:identifier|function|type)\ '(\w+)' | '(\w+)'\ (?:undeclared|was\ not\ declared|is\ not\ a\ member)
        | implicit\ declaration\ of\ function\ '(\w+)'
        # Go and Java.
        | undefined:\ ([\w.]+) | ([\w.]+)\ undefined\ \(type | unknown\ field\ '?(\w+)'?\ in | symbol:\ +\w+\ (\w+)"
    );
    let found = known.captures(&message)?;
    let name = found.iter().skip(1).flatten().next()?.as_str();
    name.rsplit(['.', ':']).next().map(Into::into)
}
