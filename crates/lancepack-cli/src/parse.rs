//! Reads the values of flags as people type them.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
pub(crate) use lancepack_text::parse::{duration, keep_one, size};

pub(crate) fn count(text: &str) -> Result<u64, String> {
    text.trim().replace(['_', ','], "").parse().map_err(|_| format!("{text:?} is no whole number"))
}

pub(crate) fn positive(text: &str) -> Result<u64, String> {
    count(text).and_then(|count| if count > 0 { Ok(count) } else { Err("it must be above zero".to_owned()) })
}

/// An empty argument is likely an unset variable of a script, and must not stand for every table.
pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

/// The parser of a path, which may start with `~`.
pub(crate) fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(lancepack_store::with_home)
}

pub(crate) fn share(text: &str) -> Result<f64, String> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let number: f64 = number.trim().parse().map_err(|_| format!("{text:?} is no share, such as 0.1 or 10%"))?;
    Ok(number / whole)
}

/// Numbers with commas or spaces between them.
#[derive(Debug, Clone, Default)]
pub(crate) struct List<T>(pub Vec<T>);

pub(crate) fn list<T: std::str::FromStr>(text: &str) -> Result<List<T>, String> {
    let items = text.split([',', ' ', '\n', '[', ']']).filter(|item| !item.is_empty());
    let numbers = items.map(|item| item.parse().map_err(|_| format!("{item:?} is no whole number in range")));
    numbers.collect::<Result<_, _>>().map(List)
}

/// Splits `KEY=VALUE`. Gives no error message, since a message would repeat what may be a secret.
pub(crate) fn setting(text: &str) -> Option<(String, String)> {
    text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!((count("1,048,576"), share("25%")), (Ok(1 << 20), Ok(0.25)));
        assert_eq!(list::<u32>("[3, 1,3]").unwrap().0, [3, 1, 3]);
        assert!(list::<u32>("-1").is_err());
    }
}
