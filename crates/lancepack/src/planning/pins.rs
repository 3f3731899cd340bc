//! Finds the fragments whose files a tag or a branch keeps. Rewriting those frees nothing.

use std::collections::HashMap;

use lancepack_plan::Survey;
use lancepack_store::Workers;
use lancepack_table::{Fragment, PinKind, Snapshot};

use crate::Result;
use crate::files::unless_unreadable;

/// Adds to `survey` each fragment of which one reference keeps most bytes. Of several, the newest is named.
pub(super) async fn find_pinned(workers: &Workers, latest: &Snapshot, survey: &mut Survey) -> Result<()> {
    let table = latest.table();
    let mut pins = unless_unreadable(table.pins().await)?;
    pins.sort_by_key(|pin| std::cmp::Reverse(pin.version));
    let mut waiting = Vec::from_iter(latest.fragments());
    for pin in pins {
        workers.check()?;
        if waiting.is_empty() {
            break;
        }
        let opened = match pin.kind {
            PinKind::Tag => table.at_like(pin.version, Some(latest)).await,
            _ => async { table.branch(&pin.name).await?.latest().await }.await,
        };
        let Some(kept) = unless_unreadable(opened.map(Some))? else { continue };
        let files = kept.fragments().iter().flat_map(Fragment::files);
        let sizes: HashMap<_, _> = files.map(|file| (file.path, file.size_bytes.unwrap_or(1))).collect();
        let is_kept = |fragment: &mut &Fragment| {
            let kept_bytes =
                fragment.files().filter_map(|file| sizes.get(&file.path)).fold(0u64, |a, b| a.saturating_add(*b));
            kept_bytes > fragment.size_bytes().unwrap_or(0) / 2
        };
        survey.pinned.extend(waiting.extract_if(.., is_kept).map(|fragment| (fragment.id(), pin.to_string())));
    }
    Ok(())
}
