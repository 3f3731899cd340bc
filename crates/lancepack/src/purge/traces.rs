//! Tells which fragments may hold bytes of rows or values that are gone.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use lancepack_fragment::Field;
use lancepack_table::{DataFile, Fragment, Snapshot};

/// Follows the random part in the name of a data file that a purge wrote.
const CLEAN: &str = "_clean";

/// The name that says of a data file that it has nothing but its own rows.
pub(crate) fn marked_clean(path: &str) -> String {
    path.replacen(".lance", &format!("{CLEAN}.lance"), 1)
}

/// The ids of the fields of one version, by what their files may keep of rows that were dropped long ago.
pub(super) struct Traces {
    live: HashSet<i32>,
    /// Any writer's files may: a dictionary keeps values that no row has, and managed blobs share their files.
    shared: HashSet<i32>,
    /// Only ours may: where Lance encodes text afresh, we carry pages over with their symbol tables.
    text: HashSet<i32>,
}

impl Traces {
    pub(super) fn of(snapshot: &Snapshot) -> Self {
        let ids = |is_wanted: &dyn Fn(&Field, &DataType) -> bool| {
            let wanted = snapshot.schema().all_fields().filter(|field| is_wanted(field, field.to_arrow().data_type()));
            wanted.flat_map(Field::descendants).map(Field::id).collect()
        };
        Self {
            live: ids(&|_, _| true),
            shared: ids(&|field, data_type| {
                matches!(data_type, DataType::Dictionary(..)) || (field.is_blob() && snapshot.has_managed_blobs())
            }),
            text: ids(&|field, data_type| !field.is_blob() && (data_type.is_string() || data_type.is_binary())),
        }
    }

    pub(super) fn has_dictionaries_or_managed_blobs(&self) -> bool {
        !self.shared.is_empty()
    }

    pub(super) fn may_be_in(&self, fragment: &Fragment) -> bool {
        // A column that was dropped, or written again to another file, leaves an id that the schema does not have.
        fragment.deleted_rows() > 0
            || fragment.field_ids().any(|id| !self.live.contains(&id))
            || fragment.files().any(|file| self.may_be_in_file(&file))
    }

    fn may_be_in_file(&self, file: &DataFile) -> bool {
        let random = file.path.split(['-', '.']).next().unwrap_or_default();
        // Lance's own names have 50 digits, or are UUIDs with hyphens.
        let is_ours = random.len() == 32;
        let has_any = |ids: &HashSet<i32>| file.field_ids.iter().any(|id| ids.contains(id));
        !random.ends_with(CLEAN) && (has_any(&self.shared) || (is_ours && has_any(&self.text)))
    }
}
