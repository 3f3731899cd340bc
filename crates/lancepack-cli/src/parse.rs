//! Values as people type them. The Python package shares this.

use std::time::Duration;

use bytesize::ByteSize;

/// A size such as `512MiB` or `1 gb`.
pub fn size(text: &str) -> Result<u64, String> {
    text.trim().parse().map(|ByteSize(bytes)| bytes).map_err(|_| format!("{text:?} is no size, such as 512MiB or 2 GB"))
}

/// A duration such as `7d` or `1 hour`.
pub fn duration(text: &str) -> Result<Duration, String> {
    // A capital M means months, and no other unit has a capital.
    let parsed =
        humantime::parse_duration(text.trim()).or_else(|_| humantime::parse_duration(&text.trim().to_lowercase()));
    parsed.map_err(|_| format!("{text:?} is no duration, such as 7d or 10m"))
}

pub(crate) fn count(text: &str) -> Result<u64, String> {
    text.trim().replace(['_', ','], "").parse().map_err(|_| format!("{text:?} is no whole number"))
}

pub(crate) fn positive(text: &str) -> Result<u64, String> {
    count(text).and_then(|count| if count > 0 { Ok(count) } else { Err("it must be above zero".to_owned()) })
}

pub(crate) fn share(text: &str) -> Result<f64, String> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    number
        .trim()
        .parse::<f64>()
        .map(|number| number / whole)
        .map_err(|_| format!("{text:?} is no share, such as 0.1 or 10%"))
}

/// Numbers with commas or spaces between them.
#[derive(Debug, Clone, Default)]
pub(crate) struct List<T>(pub Vec<T>);

pub(crate) fn list<T: std::str::FromStr>(text: &str) -> Result<List<T>, String> {
    let items = text.split([',', ' ', '\n', '[', ']']).filter(|item| !item.is_empty());
    items
        .map(|item| item.parse().map_err(|_| format!("{item:?} is no whole number in range")))
        .collect::<Result<_, _>>()
        .map(List)
}

/// The text is left out of the error, since it may be a secret.
pub(crate) fn setting(text: &str) -> Option<(String, String)> {
    text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(
            [size("1GiB"), size("1 gb"), size(" 1.5 MiB "), size("512")],
            [1 << 30, 1_000_000_000, 3 << 19, 512].map(Ok)
        );
        let seconds = ["7d", "7 Days", "10m", "0s", "0", "1h 30min"].map(|text| duration(text).unwrap().as_secs());
        assert_eq!(seconds, [604_800, 604_800, 600, 0, 0, 5400]);
        assert_eq!((count("1,048,576"), share("25%")), (Ok(1 << 20), Ok(0.25)));
        assert_eq!(list::<u32>("[3, 1,3]").unwrap().0, [3, 1, 3]);
        assert!(size("lots").unwrap_err().contains("lots") && duration("7").is_err() && list::<u32>("-1").is_err());
    }
}
