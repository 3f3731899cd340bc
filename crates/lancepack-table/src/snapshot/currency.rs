//! Tells whether a version that was read is still in the table, and still its latest.

use std::collections::HashSet;
use std::time::Duration;

use super::Snapshot;
use crate::{Conflict, Error, Fragment, Result, VersionListing};

/// For this long after a listing, a commit skips a listing of its own. That is safe, since a manifest is created only
/// where none exists, and is confirmed afterwards. The limit keeps the commit off numbers that a cleanup has freed.
const LISTING_LIFETIME: Duration = Duration::from_secs(10);

impl Snapshot {
    /// The table's latest version, which is decoded only if it is not this one.
    pub async fn refreshed(&self) -> Result<Self> {
        let (listing, listed) = self.table().list_newest().await?;
        let latest = match listed == self.version() && self.is_stored_by(&listing).await? {
            true => self.clone(),
            false => self.table().latest_from(listed, Some(self)).await?,
        };
        latest.note_seen_as_latest();
        Ok(latest)
    }

    pub(crate) fn note_seen_as_latest(&self) {
        *self.0.seen_as_latest.lock().expect("nothing panics under the lock") = Some(self.table().clock().now());
    }

    /// Whether a commit may build on this version without a listing of its own. Each listing serves one commit.
    pub(crate) fn take_recent_listing(&self) -> bool {
        let seen = self.0.seen_as_latest.lock().expect("nothing panics under the lock").take();
        let age = seen.and_then(|seen| self.table().clock().now().duration_since(seen).ok());
        !self.table().store().is_local() && age.is_some_and(|age| age < LISTING_LIFETIME)
    }

    /// Whether `listing` alone proves that the store still holds this very version.
    pub(crate) fn is_shown_by(&self, listing: &VersionListing) -> bool {
        listing.shows(self.version(), self.0.etag.as_ref())
    }

    /// Like [`is_stored`](Self::is_stored), but without a request if `listing` has the answer.
    pub(crate) async fn is_stored_by(&self, listing: &VersionListing) -> Result<bool> {
        Ok(self.is_shown_by(listing) || self.is_stored().await?)
    }

    /// Whether the store still holds this very version. A cleanup removes it, and so does dropping the table.
    pub async fn is_stored(&self) -> Result<bool> {
        Ok(self.table().stored_fingerprint(self.version()).await? == Some(self.fingerprint()))
    }

    /// Fails unless `latest` is this version, or a later one of the same table.
    pub(crate) async fn check_leads_to(&self, latest: &Self) -> Result<()> {
        let leads = match self.table().stored_fingerprint(self.version()).await? {
            Some(stored) => stored == self.fingerprint() && latest.version() >= self.version(),
            // This version has been cleaned up. Data files have random names, so only a version of the same table can
            // share a data file.
            None => {
                let paths: HashSet<_> =
                    self.fragments().iter().flat_map(Fragment::files).map(|file| file.path).collect();
                let mut later = latest.fragments().iter().flat_map(Fragment::files);
                // Without one, either the table is another, or a compaction has replaced every file. No work that was
                // planned on this version may land, but work that is planned again may.
                if latest.version() > self.version() && !later.any(|file| paths.contains(&file.path)) {
                    return Err(Error::conflict(self.version(), Conflict::PlannedVersionCleanedUp));
                }
                latest.version() > self.version()
            }
        };
        if leads { Ok(()) } else { Err(Error::conflict(latest.version(), Conflict::TableReplaced)) }
    }
}
