//! The ways in which another writer can make work obsolete.

use lancepack_core::FileVersion;
use lancepack_rows::FragmentId;
use snafu::Snafu;

/// Why a version conflicts with work that was planned before it. In the messages, "it" is that version.
#[derive(Debug, Clone, PartialEq, Eq, Snafu)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Conflict {
    /// The table was dropped and created again.
    #[snafu(display("the table is no longer the one that was read"))]
    TableReplaced,
    #[snafu(display("it was cleaned up, so what it changed is unknown"))]
    HistoryCleanedUp,
    #[snafu(display("its transaction is missing or of an unknown kind"))]
    UnknownChange,
    #[snafu(display("it restored an earlier version"))]
    Restored,
    #[snafu(display("it overwrote the table"))]
    Overwritten,
    #[snafu(display("it added or rewrote a column"))]
    ColumnsChanged,
    #[snafu(display("the table's file version is now {version}"))]
    FileVersionChanged { version: FileVersion },
    #[snafu(display("it changed the table's blobs"))]
    BlobsChanged,
    #[snafu(display("it compacted fragment {fragment}"))]
    FragmentCompacted { fragment: FragmentId },
    #[snafu(display("fragment {fragment} is gone"))]
    FragmentGone { fragment: FragmentId },
    #[snafu(display("a column of fragment {fragment} was added or rewritten"))]
    FragmentColumnsChanged { fragment: FragmentId },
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
    #[snafu(display("index {index:?} has been dropped"))]
    IndexDropped { index: String },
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
    #[snafu(display("the column of index {index:?} is no longer there"))]
    IndexedColumnGone { index: String },
    /// Another writer deferred a remap, or caught up with one.
    #[snafu(display("it changed the fragment reuse index"))]
    ReuseIndexChanged,
    #[snafu(display("the fragment ids may not have been reserved"))]
    ReservationUnknown,
    /// Another writer has used the fragment ids that were reserved.
    #[snafu(display("its reservation of fragment id {fragment} did not hold"))]
    ReservationLost { fragment: FragmentId },
    /// The number of the version that was planned on now belongs to another version.
    #[snafu(display("it is no longer the version that the work was planned on"))]
    PlannedVersionReplaced,
    #[snafu(display("the work was planned on it, and it has been cleaned up"))]
    PlannedVersionCleanedUp,
    /// The version that was planned on lost its files during the work.
    #[snafu(display("the work was planned on it, and it is gone"))]
    PlannedVersionGone,
    #[snafu(display("other writers overtook the work {rounds} times"))]
    RepeatedlyOvertaken { rounds: u32 },
    #[snafu(display("it changed what was being repaired"))]
    ChangedDuringRepair,
}
