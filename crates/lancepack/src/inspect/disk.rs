//! Accounts for every byte under a table. Each file counts once: for the latest version if that needs the file, else
//! for a tag or a branch, else for the older versions.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use lancepack_plan::Survey;
use lancepack_store::{Entry, Workers};
use lancepack_table::{ManifestDirectory, PinKind, Sibling, Snapshot, Table, Version};

use super::report::{DiskPart, DiskUsage, DiskUse};
use crate::Result;
use crate::files::{FileSet, is_known, owner, released_pins, unless_unreadable};
use crate::memory::workers_for_reading;

/// What the files under a table are for.
#[derive(Default)]
pub(super) struct Ledger {
    parts: BTreeMap<(DiskUse, Option<String>), DiskPart>,
    /// The size of Lance's files, manifests aside, that the latest version does not need.
    pub reclaimable_bytes: u64,
    /// The data files of the latest version that a compaction would free, since no tag or branch keeps them.
    pub unpinned: HashSet<String>,
}

impl Ledger {
    fn part(&mut self, kind: DiskUse, name: Option<&str>) -> &mut DiskPart {
        let name = name.map(str::to_owned);
        self.parts.entry((kind, name.clone())).or_insert(DiskPart { kind, name, bytes: 0, shared_bytes: 0 })
    }

    fn add(&mut self, kind: DiskUse, name: Option<&str>, bytes: u64) {
        self.part(kind, name).bytes += bytes;
    }

    /// The bytes that go once all older versions have expired.
    pub(super) fn expiring_bytes(&self) -> u64 {
        let expires = |part: &&DiskPart| [DiskUse::OldVersions, DiskUse::Orphans].contains(&part.kind);
        self.parts.values().filter(expires).map(|part| part.bytes).sum()
    }

    pub(super) fn into_parts(self) -> Vec<DiskPart> {
        self.parts.into_values().collect()
    }

    /// Takes the files of the latest version, and returns the others.
    fn add_latest(&mut self, latest: &Snapshot, survey: &Survey, needed: &FileSet, files: Vec<Entry>) -> Vec<Entry> {
        let indices = latest.segments().iter().filter(|segment| !segment.is_system());
        let index_of: HashMap<_, _> = indices.map(|each| (format!("_indices/{}", each.uuid()), each.name())).collect();
        let data =
            latest.fragments().iter().flat_map(|each| each.files().map(move |file| (file.path_in_table(), each)));
        let fragment_of: HashMap<_, _> = data.collect();
        let manifest = latest.table().manifest_path(latest.version());
        let (mut others, mut managed_bytes) = (Vec::new(), 0);
        for file in files {
            let path = &*file.path;
            let bytes = file.size_bytes;
            let owner = owner(path).filter(|_| needed.may_contain(path));
            match owner.as_deref() {
                Some(owner) if let Some(name) = index_of.get(owner) => self.add(DiskUse::Index, Some(name), bytes),
                Some(owner) if let Some(fragment) = fragment_of.get(owner) => {
                    let size = survey.size_of(fragment);
                    let share =
                        |part: u64| (u128::from(bytes) * u128::from(part) / u128::from(size.size_bytes.max(1))) as u64;
                    let dropped = share(size.unused_bytes).min(bytes);
                    let deleted = size.size_bytes.saturating_sub(size.unused_bytes) - survey.live_bytes(fragment);
                    let deleted = share(deleted).min(bytes - dropped);
                    self.add(DiskUse::DroppedColumns, None, dropped);
                    self.add(DiskUse::DeletedRows, None, deleted);
                    self.add(DiskUse::LiveRows, None, bytes - dropped - deleted);
                    self.unpinned.insert(owner.to_owned());
                }
                Some(_) if path.starts_with("_deletions/") => self.add(DiskUse::DeletedRows, None, bytes),
                Some(_) if path.ends_with(".blob") => managed_bytes += bytes,
                Some(_) => self.add(DiskUse::Metadata, None, bytes),
                None if path == manifest || path == ManifestDirectory::hint_path() || path.starts_with("_refs/") => {
                    self.add(DiskUse::Metadata, None, bytes);
                }
                None => others.push(file),
            }
        }
        let dead_bytes = survey.measured.values().map(|size| size.managed.dead_bytes()).sum::<u64>().min(managed_bytes);
        self.add(DiskUse::LiveRows, None, managed_bytes - dead_bytes);
        if dead_bytes > 0 {
            self.add(DiskUse::DeletedRows, None, dead_bytes);
        }
        self.reclaimable_bytes = others.iter().filter(|file| is_known(&file.path)).map(|file| file.size_bytes).sum();
        others
    }

    /// Takes the files that tags and branches keep, and returns the others.
    fn add_holders(&mut self, holders: &[Holder], files: Vec<Entry>) -> Vec<Entry> {
        let mut holder_counts = vec![0usize; files.len()];
        holders.iter().flat_map(|holder| &holder.files).for_each(|&position| holder_counts[position] += 1);
        for holder in holders {
            let part = self.part(holder.kind, Some(&holder.name));
            for &position in &holder.files {
                *if holder_counts[position] == 1 { &mut part.bytes } else { &mut part.shared_bytes } +=
                    files[position].size_bytes;
            }
        }
        let mut others = Vec::new();
        for (file, count) in files.into_iter().zip(holder_counts) {
            match count {
                0 => others.push(file),
                1 => {}
                _ => self.add(DiskUse::SharedByReferences, None, file.size_bytes),
            }
        }
        others
    }

    fn add_rest(&mut self, named: &FileSet, files: Vec<Entry>) {
        for Entry { path, size_bytes, .. } in files {
            let directory = path.split_once('/').map(|(directory, _)| directory);
            let is_manifest = ManifestDirectory::version_at(&path).is_some();
            match is_known(&path) {
                _ if is_manifest => self.add(DiskUse::OldVersions, None, size_bytes),
                true if named.may_contain(&path) => self.add(DiskUse::OldVersions, None, size_bytes),
                true => self.add(DiskUse::Orphans, None, size_bytes),
                false if directory == Some(Sibling::DIRECTORY) => self.add(DiskUse::Sibling, None, size_bytes),
                false => self.add(DiskUse::Other, directory, size_bytes),
            }
        }
    }
}

/// The totals of a table's disk. This reads no older version but those of tags and branches.
pub(crate) async fn measure_disk(workers: &Workers, table: &Table) -> Result<DiskUsage> {
    let ledger = account(workers, &table.latest().await?, &Survey::default(), Vec::new()).await?;
    let total = |counts: fn(DiskUse) -> bool| {
        ledger.parts.values().filter(|part| counts(part.kind)).map(|part| part.bytes).sum()
    };
    Ok(DiskUsage {
        bytes: total(|_| true),
        expiring_bytes: ledger.expiring_bytes(),
        pinned_bytes: total(DiskUse::is_pinned),
        versions: table.versions().await?.len() as u64,
    })
}

pub(super) async fn account_for_disk(workers: &Workers, latest: &Snapshot, survey: &Survey) -> Result<Ledger> {
    account(workers, latest, survey, latest.table().versions().await?).await
}

/// A file that neither the latest version, a reference nor one of `versions` needs counts as an orphan.
async fn account(workers: &Workers, latest: &Snapshot, survey: &Survey, versions: Vec<Version>) -> Result<Ledger> {
    workers.start_stage("listing files", 0)?;
    let table = latest.table();
    let files = table.store().list("").await?;
    let workers = &workers_for_reading(workers, latest, files.len())?;
    let mut ledger = Ledger::default();
    // With an unknown feature, we cannot tell what any file is for.
    if latest.check_understood().is_err() {
        ledger.add(DiskUse::Other, None, files.iter().map(|file| file.size_bytes).sum());
        return Ok(ledger);
    }
    let mut needed = FileSet::default();
    needed.add(latest).await?;
    ledger.add(DiskUse::LiveRows, None, 0);
    let files = ledger.add_latest(latest, survey, &needed, files);
    let holders = find_holders(workers, table, &files, &mut ledger.unpinned).await?;
    let files = ledger.add_holders(&holders, files);
    add_readable_versions(workers, &mut needed, table, versions).await?;
    ledger.add_rest(&needed, files);
    Ok(ledger)
}

/// A tag or a branch.
pub(super) struct Holder {
    pub kind: DiskUse,
    pub name: String,
    /// The files that the tag or the branch keeps, as positions in the list given to `find_holders`.
    pub files: Vec<usize>,
}

/// Says which of `files` each tag and branch keeps. Removes every kept path from `unpinned`.
pub(super) async fn find_holders(
    workers: &Workers,
    table: &Table,
    files: &[Entry],
    unpinned: &mut HashSet<String>,
) -> Result<Vec<Holder>> {
    let mut references = BTreeMap::<_, (Option<Version>, Option<Table>)>::new();
    let pins = unless_unreadable(table.pins().await)?;
    let released = unless_unreadable(released_pins(workers, table, &pins).await)?;
    for pin in pins.into_iter().filter(|pin| !released.contains(pin)) {
        let kind = if pin.kind == PinKind::Tag { DiskUse::Tag } else { DiskUse::Branch };
        references.entry((kind, pin.name)).or_default().0 = Some(pin.version);
    }
    let mut directories = HashMap::new();
    for branch in unless_unreadable(table.other_branches().await)? {
        let name = branch.main_directory().await?.1.unwrap_or("main".to_owned());
        let directory = branch.store().name_of("").strip_prefix(&table.store().name_of("")).map(str::to_owned);
        directories.extend(directory.map(|directory| (directory, name.clone())));
        references.entry((DiskUse::Branch, name)).or_default().1 = Some(branch);
    }
    // Each reference looks its files up in these, so that the time follows what it keeps and not the whole table.
    let (mut in_branch, mut by_key) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for (position, Entry { path, .. }) in files.iter().enumerate() {
        // The directory of the branch `a/b` is inside that of `a`, so the longest counts.
        match path.rmatch_indices('/').find_map(|(slash, _)| directories.get(&path[..=slash])) {
            Some(branch) => in_branch.entry(branch.clone()).or_default().push(position),
            None => FileSet::keys_of(path).for_each(|key| by_key.entry(key).or_default().push(position)),
        }
    }
    let mut holders = Vec::new();
    let mut pinned = FileSet::default();
    for ((kind, name), (version, branch)) in references {
        let mut needed = FileSet::default();
        add_readable_versions(workers, &mut needed, table, Vec::from_iter(version)).await?;
        if let Some(branch) = branch {
            add_readable_versions(workers, &mut needed, &branch, branch.versions().await?).await?;
        }
        needed.extend(version.map(|version| table.manifest_name(version)));
        let own = in_branch.get(&name).filter(|_| kind == DiskUse::Branch);
        let kept = BTreeSet::from_iter(needed.keys().filter_map(|key| by_key.get(key)).chain(own).flatten().copied());
        pinned.absorb(needed, |_| true);
        if version.is_some() || !kept.is_empty() {
            holders.push(Holder { kind, name, files: Vec::from_iter(kept) });
        }
    }
    unpinned.retain(|path| !pinned.may_contain(path));
    Ok(holders)
}

/// Adds the files of each readable version among `versions`.
pub(super) async fn add_readable_versions(
    workers: &Workers,
    files: &mut FileSet,
    table: &Table,
    versions: Vec<Version>,
) -> Result<()> {
    let mut reader = table.read_versions(versions);
    while let Some((_, outcome)) = reader.next().await {
        workers.check()?;
        if let Some(snapshot) = unless_unreadable(outcome.map(Some))? {
            unless_unreadable(files.add(&snapshot).await)?;
        }
    }
    Ok(())
}
