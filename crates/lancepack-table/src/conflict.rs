//! The ways in which another writer can make work obsolete.

/// Declares each conflict together with its wording, in which `{}` stands for the fragment, index or cause concerned.
macro_rules! conflicts {
    ($($(#[$doc:meta])* $name:ident => $wording:literal,)*) => {
        /// Why a version conflicts with work that was planned before it. Planning again resolves each of these.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Conflict {
            $($(#[$doc])* $name,)*
        }

        impl Conflict {
            const ALL: &[Self] = &[$(Self::$name,)*];

            fn wording(self) -> &'static str {
                match self {
                    $(Self::$name => $wording,)*
                }
            }
        }
    };
}

conflicts! {
    /// The table was dropped and created again.
    TableReplaced => "the table is no longer the one that was read",
    /// A version since the plan has been cleaned up, so nobody can say whether it conflicts.
    HistoryCleanedUp => "it was cleaned up, so what it changed is unknown",
    /// A version since the plan does not say what it changed.
    UnknownChange => "its transaction is missing or of an unknown kind",
    /// An earlier version was restored.
    Restored => "it restored an earlier version",
    /// The table's content was replaced.
    Overwritten => "it overwrote the table",
    /// A column was added or rewritten throughout the table.
    ColumnsChanged => "it added or rewrote a column",
    /// The table was migrated.
    FileVersionChanged => "the table's file version is now {}",
    /// The sibling dataset of a balanced table was changed.
    BlobsChanged => "it changed the table's blobs",
    /// Another compaction rewrote one of the same fragments.
    FragmentCompacted => "it compacted fragment {}",
    /// A fragment is no longer in the table.
    FragmentGone => "fragment {} is gone",
    /// A fragment has other data files than it had.
    FragmentColumnsChanged => "a column of fragment {} was added or rewritten",
    /// Rows that were left out as deleted are no longer deleted.
    RowsUndeleted => "deleted rows of fragment {} are back",
    /// Scan order was to be kept, and another writer has given fragments new ids.
    OrderChanged => "it moved fragments",
    /// More fragments need new ids than were reserved.
    FragmentsRenumbered => "fragments were renumbered",
    /// A migration cannot take in what was written during it without remapping the indices again.
    MigrationDisturbed => "it moved fragments, or added indexed ones",
    /// An index segment covers rewritten fragments, and has not been remapped.
    IndexRebuilt => "index {} is new or was rebuilt",
    /// An index segment covers other fragments than it did when it was remapped.
    IndexCoverageChanged => "index {} covers other fragments now",
    /// At the commit, an index segment covers some fragments of a group and not the others.
    IndexCoversPartOfGroup => "index {} covers only a part of the rewritten fragments",
    /// Before the commit, an index segment that is newer than the plan does so.
    NewIndexCoversPartOfGroup => "index {} covers only a part of the fragments that were merged",
    /// An index segment that is newer than the plan cannot be remapped.
    NewIndexNotRemappable => "index {} cannot be remapped; see --drop-index-coverage",
    /// The column of an index that was being extended has been dropped, or given another type.
    IndexedColumnGone => "the column of index {} is no longer there",
    /// Another writer deferred a remap, or caught up with one.
    ReuseIndexChanged => "it changed the fragment reuse index",
    /// It is not known whether the reservation of fragment ids was committed.
    ReservationUnknown => "the fragment ids may not have been reserved: {}",
    /// Another writer has used the fragment ids that were reserved.
    ReservationLost => "its reservation did not hold: {}",
    /// The number of the version that was planned on now belongs to another version.
    PlannedVersionReplaced => "it is no longer the version that the work was planned on",
    /// The version that was planned on was cleaned up before the work began.
    PlannedVersionCleanedUp => "the work was planned on it, and it has been cleaned up",
    /// The version that was planned on lost its files during the work.
    PlannedVersionGone => "the work was planned on it, and it is gone",
    /// The work was planned again and again, and each time another writer came first.
    RepeatedlyOvertaken => "other writers overtook the work {} times",
    /// A version that a cleanup was about to remove has been tagged.
    ExpiredVersionTagged => "an expired version was tagged during the cleanup",
    /// Another writer changed a fragment or an index that was being repaired.
    ChangedDuringRepair => "it changed what was being repaired",
}

impl Conflict {
    pub(crate) fn describe(self, subject: &str) -> String {
        self.wording().replace("{}", subject)
    }

    /// The inverse of [`describe`](Self::describe).
    ///
    /// The error variant was released with its reason as text and with no room for another field, so the text is all
    /// that an error can carry.
    pub(crate) fn recognise(reason: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|conflict| match conflict.wording().split_once("{}") {
            Some((before, after)) => reason.starts_with(before) && reason.ends_with(after),
            None => reason == conflict.wording(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_conflict_is_mistaken_for_another_whatever_its_subject() {
        let wordings = Conflict::ALL.iter().map(|conflict| format!("{:?}", conflict.wording()));
        for subject in wordings.chain(["7".to_owned()]) {
            for &conflict in Conflict::ALL {
                assert_eq!(Conflict::recognise(&conflict.describe(&subject)), Some(conflict));
            }
        }
    }
}
