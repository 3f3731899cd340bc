//! Splits a list of keys as SQL writes it, such as `tenant, meta."created at" DESC`.

const QUOTES: [char; 3] = ['"', '`', '\''];

/// Splits `text` at each `separator` that is outside quotes, and trims the parts. Only a name's start opens a quote, so
/// an apostrophe inside one is a letter.
pub(crate) fn split(text: &str, separator: char) -> Vec<&str> {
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
pub(crate) fn unquote(name: &str) -> String {
    let inner = |quote: &char| {
        Some(name.strip_prefix(*quote)?.strip_suffix(*quote)?.replace(&format!("{quote}{quote}"), &quote.to_string()))
    };
    QUOTES.iter().find_map(inner).unwrap_or_else(|| name.to_owned())
}

/// A name as [`unquote`] reads it.
pub(crate) fn quote(name: &str) -> String {
    match !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
        true => name.to_owned(),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

/// What comes before `words` at the end of `text`, in any case and with any spacing.
pub(crate) fn before<'a>(text: &'a str, words: &str) -> Option<&'a str> {
    words.rsplit(' ').try_fold(text, |text, word| {
        let (rest, last) = text.rsplit_once(char::is_whitespace)?;
        last.eq_ignore_ascii_case(word).then(|| rest.trim_end())
    })
}
