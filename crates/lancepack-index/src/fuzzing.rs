//! The entry point of the fuzz target for index files.

/// Runs bytes through the parsers of posting lists, positions and sets of addresses.
pub fn parse_everything(bytes: &[u8]) {
    let _ = crate::bitmap::decode_addresses(bytes);
    crate::inverted::parse_everything(bytes);
}
