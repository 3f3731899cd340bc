//! The names of fields as SQL writes them, such as `meta."created at"`.

use super::{Field, Schema};

const QUOTES: [char; 3] = ['"', '`', '\''];

/// Splits `text` at each `separator` that is outside quotes, and trims the parts. Only a name's start opens a quote, so
/// an apostrophe inside one is a letter.
pub fn split(text: &str, separator: char) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut open = None;
    let mut previous = separator;
    for (position, letter) in text.char_indices() {
        match open {
            Some(quote) if letter == quote => open = None,
            None if QUOTES.contains(&letter) && [',', '.', letter].contains(&previous) => open = Some(letter),
            None if letter == separator => {
                parts.push(text[start..position].trim());
                start = position + separator.len_utf8();
            }
            _ => {}
        }
        previous = if letter.is_whitespace() { previous } else { letter };
    }
    parts.push(text[start..].trim());
    parts
}

/// A name without the quotes around it, if it has any. Inside them, two stand for one.
fn unquote(name: &str) -> String {
    let inner = |quote: &char| {
        Some(name.strip_prefix(*quote)?.strip_suffix(*quote)?.replace(&format!("{quote}{quote}"), &quote.to_string()))
    };
    QUOTES.iter().find_map(inner).unwrap_or_else(|| name.to_owned())
}

/// A name with the quotes that it needs to be a part of a path.
pub fn quote(name: &str) -> String {
    match !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
        true => name.to_owned(),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

/// The field called `name`, or else the only field whose name differs from `name` just in letter case.
fn find<'a>(fields: &'a [Field], name: &str) -> Result<&'a Field, String> {
    let alike: Vec<_> = fields.iter().filter(|field| field.name().to_lowercase() == name.to_lowercase()).collect();
    let found = alike.iter().find(|field| field.name() == name || alike.len() == 1);
    found
        .copied()
        .ok_or_else(|| format!("there is no {name:?} among {:?}", Vec::from_iter(fields.iter().map(Field::name))))
}

impl Schema {
    /// The fields from a top-level column down to the one that `typed` names, which may leave out the item of a list. An
    /// error lists the names to choose from.
    pub fn find_path(&self, typed: &str) -> Result<Vec<Field>, String> {
        let names = if self.field(typed).is_some() { vec![typed] } else { split(typed, '.') };
        let mut path: Vec<Field> = Vec::new();
        for name in names {
            let name = unquote(name);
            let item = |list: &Field| list.children().first().filter(|item| item.name() != name).cloned();
            while let Some(item) = path.last().filter(|field| field.is_list()).and_then(item) {
                path.push(item);
            }
            path.push(find(path.last().map_or(self.fields(), Field::children), &name)?.clone());
        }
        Ok(path)
    }
}
