//! Refuses to change a table behind the back of the catalogue that decides its commits.

use lancepack_catalog::Registry;
use lancepack_core::ErrorKind;
use lancepack_table::{Snapshot, Table};

use crate::Result;
use crate::context::Context;

/// Fails if anything shows that other writers commit in another way than the table was opened with.
///
/// An operation checks this before it writes or removes anything. Each commit checks the signs that cost no request
/// again.
pub(crate) async fn check_protocol(context: &Context, latest: &Snapshot) -> Result<()> {
    check(latest, may_be_managed(context, latest.table()).await).await
}

/// Reads the latest version, and [checks](check_protocol) it in the same round trip.
pub(crate) async fn latest_checked(context: &Context, table: &Table) -> Result<Snapshot> {
    let (latest, may_be_managed) = futures::join!(table.latest(), may_be_managed(context, table));
    let latest = latest?;
    check(&latest, may_be_managed).await.map(|()| latest)
}

async fn may_be_managed(context: &Context, table: &Table) -> Result<bool> {
    // A namespace says itself whether it manages the table.
    Ok(!context.catalog.has_namespace() && Registry::may_manage(table).await?)
}

async fn check(latest: &Snapshot, may_be_managed: Result<bool>) -> Result<()> {
    latest.check_protocol().await?;
    if latest.branch().is_some() && !latest.table().protocol().keeps_record() {
        // A branch that is older than the main branch's mark has none of its own.
        match async { latest.table().branch("main").await?.skip_first_refresh().latest().await }.await {
            Ok(main) => main.check_protocol().await?,
            Err(error) if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Memory | ErrorKind::Cancelled) => {
                return Err(error.into());
            }
            // A main branch that is damaged must not keep its branches from being maintained.
            Err(_) => {}
        }
    }
    if may_be_managed? {
        Registry::check_does_not_manage(latest).await?;
    }
    Ok(())
}
