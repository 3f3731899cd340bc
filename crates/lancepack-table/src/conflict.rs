//! The ways in which another writer can make work obsolete.

use lancepack_core::FileVersion;
use lancepack_rows::FragmentId;
use snafu::Snafu;

/// Why a version conflicts with work that was planned before it.
#[derive(Debug, Clone, PartialEq, Eq, Snafu)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Conflict {
    /// The table was dropped and created again.
    #[snafu(display("the table is no longer the one that was read"))]
    TableReplaced,
    /// A version since the plan has been cleaned up, so nobody can say whether it conflicts.
    #[snafu(display("it was cleaned up, so what it changed is unknown"))]
    HistoryCleanedUp,
    /// A version since the plan does not say what it changed.
    #[snafu(display("its transaction is missing or of an unknown kind"))]
    UnknownChange,
    /// An earlier version was restored.
    #[snafu(display("it restored an earlier version"))]
    Restored,
    /// The table's content was replaced.
    #[snafu(display("it overwrote the table"))]
    Overwritten,
    /// A column was added or rewritten throughout the table.
    #[snafu(display("it added or rewrote a column"))]
    ColumnsChanged,
    /// The table was migrated.
    #[snafu(display("the table's file version is now {version}"))]
    FileVersionChanged { version: FileVersion },
    /// The sibling dataset of a balanced table was changed.
    #[snafu(display("it changed the table's blobs"))]
    BlobsChanged,
    /// Another compaction rewrote one of the same fragments.
    #[snafu(display("it compacted fragment {fragment}"))]
    FragmentCompacted { fragment: FragmentId },
    /// A fragment is no longer in the table.
    #[snafu(display("fragment {fragment} is gone"))]
    FragmentGone { fragment: FragmentId },
    /// A fragment has other data files than it had.
    #[snafu(display("a column of fragment {fragment} was added or rewritten"))]
    FragmentColumnsChanged { fragment: FragmentId },
    /// Rows that were left out as deleted are no longer deleted.
    #[snafu(display("deleted rows of fragment {fragment} are back"))]
    RowsUndeleted { fragment: FragmentId },
    /// Scan order was to be kept, and another writer has given fragments new ids.
    #[snafu(display("it moved fragments"))]
    OrderChanged,
    /// More fragments need new ids than were reserved.
    #[snafu(display("fragments were renumbered"))]
    FragmentsRenumbered,
    /// A migration cannot take in what was written during it without remapping the indices again.
    #[snafu(display("it moved fragments, or added indexed ones"))]
    MigrationDisturbed,
    /// An index segment covers rewritten fragments, and has not been remapped.
    #[snafu(display("index {index:?} is new or was rebuilt"))]
    IndexRebuilt { index: String },
    /// An index segment covers other fragments than it did when it was remapped.
    #[snafu(display("index {index:?} covers other fragments now"))]
    IndexCoverageChanged { index: String },
    /// At the commit, an index segment covers some fragments of a group and not the others.
    #[snafu(display("index {index:?} covers only a part of the rewritten fragments"))]
    IndexCoversPartOfGroup { index: String },
    /// An index segment that is newer than the plan covers some fragments of a group and not the others.
    #[snafu(display("index {index:?} covers only a part of the fragments that were merged"))]
    NewIndexCoversPartOfGroup { index: String },
    /// An index segment that is newer than the plan cannot be remapped.
    #[snafu(display("index {index:?} cannot be remapped"))]
    NewIndexNotRemappable { index: String },
    /// The column of an index that was being extended has been dropped, or given another type.
    #[snafu(display("the column of index {index:?} is no longer there"))]
    IndexedColumnGone { index: String },
    /// Another writer deferred a remap, or caught up with one.
    #[snafu(display("it changed the fragment reuse index"))]
    ReuseIndexChanged,
    /// It is not known whether the reservation of fragment ids was committed.
    #[snafu(display("the fragment ids may not have been reserved"))]
    ReservationUnknown,
    /// Another writer has used the fragment ids that were reserved.
    #[snafu(display("its reservation of fragment id {fragment} did not hold"))]
    ReservationLost { fragment: FragmentId },
    /// The number of the version that was planned on now belongs to another version.
    #[snafu(display("it is no longer the version that the work was planned on"))]
    PlannedVersionReplaced,
    /// The version that was planned on was cleaned up before the work began.
    #[snafu(display("the work was planned on it, and it has been cleaned up"))]
    PlannedVersionCleanedUp,
    /// The version that was planned on lost its files during the work.
    #[snafu(display("the work was planned on it, and it is gone"))]
    PlannedVersionGone,
    /// The work was planned again and again, and each time another writer came first.
    #[snafu(display("other writers overtook the work {rounds} times"))]
    RepeatedlyOvertaken { rounds: u32 },
    /// Another writer changed a fragment or an index that was being repaired.
    #[snafu(display("it changed what was being repaired"))]
    ChangedDuringRepair,
}
