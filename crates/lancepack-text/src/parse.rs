//! Reads sizes and durations as people type them.

use std::time::Duration;

use bytesize::ByteSize;
use lancepack_plan::KeepOne;
use snafu::Snafu;

/// Text that is not the kind of value it should be.
#[derive(Debug, Clone, PartialEq, Eq, Snafu)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ParseError {
    #[snafu(display("{text:?} is no size, such as 512MiB or 2 GB"))]
    NoSize { text: String },
    #[snafu(display("{text:?} is no duration, such as 7d or 10m"))]
    NoDuration { text: String },
}

/// The bytes of a size such as `512MiB` or `1 gb`.
pub fn size(text: &str) -> Result<u64, ParseError> {
    text.trim().parse().map(|ByteSize(bytes)| bytes).map_err(|_| ParseError::NoSize { text: text.to_owned() })
}

/// A duration such as `7d` or `1 hour`.
pub fn duration(text: &str) -> Result<Duration, ParseError> {
    // A capital M means months, so the text is tried as it stands before it is tried in lower case.
    let parsed =
        humantime::parse_duration(text.trim()).or_else(|_| humantime::parse_duration(&text.trim().to_lowercase()));
    parsed.map_err(|_| ParseError::NoDuration { text: text.to_owned() })
}

/// A rule that thins out old versions, as `INTERVAL` or `INTERVAL:AGE`.
pub fn keep_one(text: &str) -> Result<KeepOne, ParseError> {
    let (interval, age) = text.split_once(':').map_or((text, None), |(interval, age)| (interval, Some(age)));
    Ok(KeepOne::new(duration(interval)?, age.map(duration).transpose()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(["1GiB", "1 gb", " 1.5 MiB ", "512"].map(size), [1 << 30, 1_000_000_000, 3 << 19, 512].map(Ok));
        let seconds = ["7d", "7 Days", "10m", "0s", "0", "1h 30min"].map(|text| duration(text).unwrap().as_secs());
        assert_eq!(seconds, [604_800, 604_800, 600, 0, 0, 5400]);
        assert_eq!(size("lots"), Err(ParseError::NoSize { text: "lots".into() }));
        assert!(duration("7").is_err());
    }
}
