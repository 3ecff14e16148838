//! The `tojson` filter as transformers defines it, which is Python's `json.dumps`. minijinja's own
//! filter escapes `<`, `>`, `&` and `'` for HTML, which would corrupt the code in a prompt.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::invalid;

/// The deepest nesting that is serialised, so that a value which contains itself cannot overflow
/// the stack. Python has a similar limit.
const DEEPEST: usize = 200;

struct Style {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<u8>,
    /// What follows an item, and what follows a key.
    separators: [String; 2],
}

pub fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<u8> = options.get("indent")?;
    let separators = match options.get::<Option<Vec<String>>>("separators")? {
        Some(given) => given.try_into().map_err(|_| invalid("tojson takes two separators"))?,
        None => [if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
    };
    let is_on = |name| options.get::<Option<bool>>(name).map(|it| it == Some(true));
    let style = Style {
        ensure_ascii: is_on("ensure_ascii")?,
        sort_keys: is_on("sort_keys")?,
        indent,
        separators,
    };
    options.assert_all_used()?;
    style.write(value, 0)
}

impl Style {
    fn write(&self, value: &Value, depth: usize) -> Result<String, Error> {
        let is_map = match value.kind() {
            _ if depth > DEEPEST => return Err(invalid("tojson was given too deep a value")),
            ValueKind::Map => true,
            ValueKind::Seq | ValueKind::Iterable => false,
            _ => return self.scalar(value),
        };
        let mut items = Vec::from_iter(value.try_iter()?);
        if is_map && self.sort_keys {
            items.sort();
        }
        let [after_item, after_key] = &self.separators;
        let write_item = |item: &Value| {
            if !is_map {
                return self.write(item, depth + 1);
            }
            let key = self.scalar(&item.to_string().into())?;
            Ok(format!("{key}{after_key}{}", self.write(&value.get_item(item)?, depth + 1)?))
        };
        let items = items.iter().map(write_item).collect::<Result<Vec<_>, _>>()?;
        let line_start = |depth: usize| match self.indent {
            Some(indent) if !items.is_empty() => {
                format!("\n{}", " ".repeat(usize::from(indent) * depth))
            }
            _ => String::new(),
        };
        let inner = line_start(depth + 1);
        let outer = line_start(depth);
        let body = format!("{inner}{}{outer}", items.join(&format!("{after_item}{inner}")));
        Ok(if is_map { format!("{{{body}}}") } else { format!("[{body}]") })
    }

    fn scalar(&self, value: &Value) -> Result<String, Error> {
        let json = serde_json::to_string(value).map_err(invalid)?;
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        Ok(if self.ensure_ascii { json.encode_utf16().map(escape).collect() } else { json })
    }
}
