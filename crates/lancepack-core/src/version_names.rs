//! Reads a file version from any of the names that Lance and its users give it.

use std::str::FromStr;

use crate::{Error, FileVersion};

impl FromStr for FileVersion {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.trim().to_lowercase().trim_start_matches('v') {
            "legacy" | "0.1" | "1" => Ok(Self::Legacy),
            "2.0" | "0.3" => Ok(Self::V2_0),
            "2.1" => Ok(Self::V2_1),
            "2.2" => Ok(Self::V2_2),
            "stable" => Ok(Self::STABLE),
            _ => Err(Error::UnknownVersion { name: name.to_owned() }),
        }
    }
}

impl TryFrom<String> for FileVersion {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_back_from_its_name_and_from_its_numbers() {
        for version in [FileVersion::Legacy, FileVersion::V2_0, FileVersion::V2_1, FileVersion::V2_2] {
            assert_eq!(version.to_string().parse::<FileVersion>().unwrap(), version);
            let (major, minor) = version.numbers();
            assert_eq!(FileVersion::from_numbers(major, minor), Some(version));
        }
        assert_eq!(" Stable ".parse::<FileVersion>().unwrap(), FileVersion::STABLE);
        assert!(matches!("2.9".parse::<FileVersion>(), Err(Error::UnknownVersion { name }) if name == "2.9"));
    }
}
