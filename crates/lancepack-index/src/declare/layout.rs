//! What a new index records of its parameters.

/// What the parameters of one type of index come to.
#[derive(Default)]
pub(super) struct Layout {
    pub type_url: &'static str,
    pub details: Vec<u8>,
    pub index_version: i32,
    /// The settings that the index's files record and its details do not, by their keys in the files' metadata.
    pub stored: Vec<(&'static str, String)>,
    /// What a default name has between the column's name and `_idx`.
    pub name_suffix: &'static str,
}
