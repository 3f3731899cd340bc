//! Lists the files under a table that are Lance's. Any other file is the user's, and a cleanup never removes it.

use std::collections::{BTreeSet, HashMap};

use lancepack_store::{Entry, Store};
use lancepack_table::{ManifestDirectory, Sibling, Table, Version};
use uuid::Uuid;

use crate::Result;

const DIRECTORIES: [&str; 5] = ["data", "_deletions", "_transactions", "_indices", Sibling::DIRECTORY];

/// The path by which a manifest refers to a file: the segment's directory for an index file, the data file for a blob
/// sidecar, and otherwise the file's own path. Returns `None` for a file of an unknown kind.
pub(crate) fn owner(path: &str) -> Option<String> {
    let (directory, rest) = path.split_once('/').filter(|_| !is_leftover(path))?;
    let extension = rest.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_direct = !rest.contains('/');
    match (directory, extension) {
        ("_indices", _) => rest
            .split_once('/')
            .filter(|(uuid, _)| Uuid::try_parse(uuid).is_ok())
            .map(|(uuid, _)| format!("_indices/{uuid}")),
        ("data", "blob") => {
            let is_number =
                |name: &str| name.bytes().take_while(|&byte| byte != b'.').all(|byte| byte.is_ascii_hexdigit());
            rest.split_once('/').filter(|(_, name)| is_number(name)).map(|(stem, _)| format!("data/{stem}.lance"))
        }
        ("_deletions", "arrow" | "bin") => Some(path.to_owned()),
        ("data", "lance") | ("_transactions", "txn") | (Sibling::DIRECTORY, "blob") if is_direct => {
            Some(path.to_owned())
        }
        _ => None,
    }
}

/// Whether this is a temporary file, which a writer renames at once unless it crashes.
fn is_leftover(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_upload =
        name.rsplit_once('#').is_some_and(|(target, attempt)| target.contains('.') && attempt.parse::<u32>().is_ok());
    let is_staged_manifest = ManifestDirectory::unstaged(name).is_some();
    // A balanced table's sibling is a dataset of its own, which we leave alone.
    let is_in_sibling = path.strip_prefix(Sibling::DIRECTORY).is_some_and(|rest| rest.matches('/').count() > 1);
    // No file of Lance's lies deeper than a sidecar or an index file does.
    (name.starts_with(".tmp") || is_upload || is_staged_manifest) && !is_in_sibling && path.matches('/').count() <= 2
}

/// Whether a cleanup may remove the file once no version needs it. Manifests are judged apart.
pub(crate) fn is_known(path: &str) -> bool {
    let is_ours = |(directory, _)| DIRECTORIES.contains(&directory) || directory == ManifestDirectory::NAME;
    path.split_once('/').is_some_and(is_ours) && (owner(path).is_some() || is_leftover(path))
}

/// What a listing of a table found.
pub(crate) struct Listing {
    /// The files of the kinds that manifests name, and the temporary files that crashed writers have left.
    pub files: Vec<Entry>,
    /// The other files in the directory of manifests, with the staged copies of committed manifests.
    pub manifests: Vec<Entry>,
    pub versions: Vec<Version>,
    /// Whether there is a dataset where a balanced table keeps its sibling.
    pub has_sibling: bool,
    /// The other tables that lie among these files. Their files are not listed.
    pub nested_tables: Vec<Store>,
}

pub(crate) async fn list_table(table: &Table) -> Result<Listing> {
    let store = table.store();
    let listings = futures::future::try_join_all(DIRECTORIES.map(|directory| store.list(directory))).await?;
    let roots = listings.iter().flatten().filter_map(|entry| ManifestDirectory::table_above(&entry.path));
    let mut nested: BTreeSet<_> = roots.map(str::to_owned).collect();
    let has_sibling = nested.remove(Sibling::DIRECTORY);
    let is_nested = |path: &str| path.match_indices('/').skip(1).any(|(slash, _)| nested.contains(&path[..slash]));
    let mut files: Vec<_> =
        listings.into_iter().flatten().filter(|entry| is_known(&entry.path) && !is_nested(&entry.path)).collect();
    let nested_tables = nested.iter().map(|root| store.child(root)).collect::<Result<_, _>>()?;
    // Versions are listed last, so that none is missed which names one of those files.
    let (versions, manifests) = table.versions_with_files().await?;
    let sizes: HashMap<_, _> = manifests.iter().map(|file| (file.path.clone(), file.size_bytes)).collect();
    // A catalogue may go on naming a committed manifest by its staged path, so that copy stays with its version.
    let is_copy = |file: &Entry| {
        ManifestDirectory::unstaged(&file.path).and_then(|usual| sizes.get(usual)) == Some(&file.size_bytes)
    };
    let (leftovers, manifests): (Vec<_>, _) =
        manifests.into_iter().partition(|file| is_leftover(&file.path) && !is_copy(file));
    files.extend(leftovers);
    Ok(Listing { files, manifests, versions, has_sibling, nested_tables })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_writers_leave_behind_is_litter() {
        let id = "6ed98eb3-d04d-482a-9467-2d7e6435bc3e";
        let litter = ["data/.tmpAb12Cd", "data/a.lance#1", "_versions/.tmp_3.manifest_x", "_versions/3.manifest#12"];
        assert!(litter.into_iter().all(is_leftover) && is_leftover(&format!("_versions/3.manifest-{id}")));
        assert!(is_leftover(&format!("_indices/{id}/.tmpX")) && owner(&format!("_indices/{id}/.tmpX")).is_none());
        let others = ["data/notes#1", "data/a#1.lance", "_versions/3.manifest-backup", "_blobs/data/.tmpAb12Cd"];
        assert!(!others.into_iter().any(is_leftover));
    }
}
