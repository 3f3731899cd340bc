//! Decides whether what happened to a process explains its error. Any other error fails the simulation.

use std::sync::atomic::Ordering::Relaxed;

use lancepack::{Error, ErrorKind};
use lancepack_core::Error as FileError;
use lancepack_table::{Conflict, Error as TableError};

use super::store::{Connection, Event};

/// What happened during one process's life.
#[derive(Debug)]
pub(super) struct Circumstances {
    had_fault: bool,
    rival_commits: usize,
    lost_a_version: bool,
    /// Whether some tag names a version that has been removed, as it may if its tagger was slow.
    was_tagged_too_late: bool,
}

impl Circumstances {
    pub(super) fn of(connection: &Connection) -> Self {
        let (events, own) = (connection.world.events.lock().unwrap(), connection.committed.lock().unwrap());
        let is_removed = |manifest: &String| events.contains(&Event::Deleted(manifest.clone()));
        let was_tagged_too_late = connection.world.tagged.lock().unwrap().iter().any(is_removed);
        let events = &events[connection.first_event..];
        let is_rivals = |event: &&Event| matches!(event, Event::Committed(path, _) if !own.contains(path));
        Self {
            was_tagged_too_late,
            had_fault: connection.had_fault.load(Relaxed),
            rival_commits: events.iter().filter(is_rivals).count(),
            lost_a_version: events
                .iter()
                .any(|event| matches!(event, Event::Deleted(path) if path.ends_with(".manifest"))),
        }
    }

    /// `plans_again` says that the process ran one of the driver's operations, which get over ordinary conflicts.
    pub(super) fn explain(&self, error: &Error, plans_again: bool) -> bool {
        let had_rival = self.rival_commits > 0;
        match (error, error.conflict_reason()) {
            // A slow writer may take a version number that a cleanup has freed, and that looks like another table.
            (_, Some(Conflict::TableReplaced)) => self.lost_a_version,
            (_, Some(Conflict::RepeatedlyOvertaken { rounds })) => self.rival_commits >= *rounds as usize,
            (_, Some(Conflict::ChangedDuringRepair)) => had_rival,
            (_, Some(Conflict::ReservationUnknown)) => !plans_again && (had_rival || self.had_fault),
            (_, Some(_)) => !plans_again && (had_rival || self.lost_a_version),
            (Error::MigrationOutrun { rounds }, _) => self.rival_commits >= *rounds as usize,
            (Error::Table { source: TableError::Contended { .. } | TableError::MixedFormats }, _) => had_rival,
            (Error::Table { source: TableError::NoSuchVersion { .. } }, _) => self.lost_a_version,
            (Error::TaggedVersionMissing { .. }, _) => self.was_tagged_too_late,
            _ if matches!(error.file_error(), Some(FileError::Missing { .. })) => self.lost_a_version,
            _ if error.kind() == ErrorKind::CommitUnknown => self.had_fault || had_rival,
            _ => error.kind() == ErrorKind::Storage && self.had_fault,
        }
    }
}
