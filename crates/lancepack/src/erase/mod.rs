//! Erases the rows with some keys from every version of a table. Tags and branches stay, with all their other rows.
//!
//! Each reference with traces gets a new version without them. Only then do the old versions and their files go, so
//! every reference is whole at every moment.

mod data_files;
mod holders;
mod indices;
mod journal;
mod keys;
mod outputs;
mod removal;
mod report;
mod traces;

use std::collections::{BTreeSet, HashMap, HashSet};

use lancepack_table::{Conflict, IndexSegment, Mend, Table, Version};

use self::data_files::{DataFiles, Replacement};
use self::holders::Holders;
use self::indices::{Indices, Rebuild};
use self::journal::{Doomed, Journal};
use self::keys::Values;
use self::outputs::Outputs;
use self::removal::{find_copies, remove_doomed};
pub use self::report::{EraseOptions, EraseReport, ErasedReference};
use self::traces::{Findings, Reference, Tracer};
use crate::context::{Context, ROUNDS};
use crate::purge::{check_purgeable, other_locations};
use crate::{Error, Result};

/// A value is held as it was typed, in the key's type, and as bytes to compare.
const COPIES_OF_VALUE: u64 = 6;
const BYTES_PER_VALUE: u64 = 200;

pub(crate) async fn erase(
    context: &Context,
    table: &Table,
    (key, values): (&str, &[String]),
    options: &EraseOptions,
) -> Result<EraseReport> {
    if values.is_empty() {
        return Err(Error::BadKey { key: key.to_owned(), problem: "no value was given".into() });
    }
    let values_bytes = values.iter().map(|value| BYTES_PER_VALUE + COPIES_OF_VALUE * value.len() as u64).sum();
    let mut context = context.clone();
    context.workers = context.workers.remaining_after(values_bytes, 0, "holding the values")?;
    let (context, values) = (&context, Values::new(values));
    let branches = branches_of(table).await?;
    let main = &branches[0];
    let mut holders = Holders::new(key, values.clone());
    holders.search(&context.workers, &branches).await?;
    let mut journal = Journal::read(main).await?;
    let values_not_found = values.unmatched();
    let mut report = EraseReport {
        table: main.name(),
        dry_run: options.dry_run,
        key: key.to_owned(),
        values_found: (values.count() - values_not_found.len()) as u64,
        values_not_found,
        ..Default::default()
    };
    let has_work = report.values_found > 0 || holders.has_met_damage;
    if has_work {
        let mut erasure = Erasure::new(context, &branches, Tracer::new(holders), &mut report).await?;
        let outcome = match options.dry_run {
            true => erasure.foresee(&values).await,
            false => erasure.replace_references(&values, &mut journal).await,
        };
        erasure.outputs.remove_uncommitted().await;
        outcome?;
    }
    // The files of a failed write may have a row that no version has.
    if has_work || !journal.is_empty() || options.delete_unverified {
        if !options.dry_run && remove_doomed(context, &branches, &journal, options, &mut report).await? {
            journal.close().await?;
        }
        report.kept_by.extend(find_copies(&branches).await?);
    }
    report.time = humantime::format_rfc3339_seconds(main.clock().now()).to_string();
    Ok(report)
}

/// Every branch, the main one first, and each after the one that it started from.
async fn branches_of(table: &Table) -> Result<Vec<Table>> {
    let main = table.branch("main").await?.reopened().await?;
    main.store().stop_sharing();
    let (mut waiting, mut branches) = (Vec::new(), vec![main]);
    for branch in branches[0].other_branches().await? {
        waiting.push((branch.main_directory().await?.1, branch));
    }
    let mut next = 0;
    while let Some(parent) = branches.get(next) {
        let children = HashSet::<_>::from_iter(parent.pins().await?.into_iter().map(|pin| Some(pin.name)));
        branches.extend(waiting.extract_if(.., |(name, _)| children.contains(name)).map(|(_, branch)| branch));
        next += 1;
    }
    branches.extend(waiting.into_iter().map(|(_, branch)| branch));
    Ok(branches)
}

/// Under a catalogue's record, any reader may copy a staged manifest to its usual name, however late. That would put an
/// erasure's empty commit back in the place of the tag's version, and the tag would lose its rows.
fn check_can_retag(Reference { snapshot, tags, .. }: &Reference) -> Result<()> {
    if !snapshot.table().protocol().keeps_record() {
        return Ok(());
    }
    let reason = format!(
        "the tags {tags:?} have them in an older version, and a catalogue that manages versions cannot safely give a tag \
         a new one. Copy each tag that you need to a table of its own, erase the rows there, and delete the tag here"
    );
    Err(Error::CannotErase { reason })
}

struct Erasure<'a> {
    context: &'a Context,
    branches: &'a [Table],
    tracer: Tracer,
    data_files: DataFiles,
    indices: Indices,
    outputs: Outputs,
    /// The names of the data files under the table, on any branch.
    own_files: HashSet<String>,
    report: &'a mut EraseReport,
}

impl<'a> Erasure<'a> {
    async fn new(
        context: &'a Context,
        branches: &'a [Table],
        tracer: Tracer,
        report: &'a mut EraseReport,
    ) -> Result<Self> {
        let mut directories = HashMap::new();
        for table in branches {
            let directory = table.store().child("data")?;
            let names = directory.names("").await?;
            directories.extend(names.into_iter().map(|name| (name, directory.clone())));
        }
        let (own_files, (indices, outputs)) = (directories.keys().cloned().collect(), Default::default());
        Ok(Self {
            context,
            branches,
            tracer,
            data_files: DataFiles::new(directories),
            indices,
            outputs,
            own_files,
            report,
        })
    }

    /// Fails unless every reference with traces can be written again.
    async fn find(&mut self, values: &Values) -> Result<Findings> {
        let findings = self.tracer.find(&self.context.workers, self.branches, values).await?;
        for reference in &findings.references {
            let snapshot = &reference.snapshot;
            if !reference.is_latest {
                check_can_retag(reference)?;
            }
            check_purgeable(self.context, snapshot).await.map_err(|error| match error {
                Error::CannotPurge { reason } => Error::CannotErase {
                    reason: format!("in version {} of {}, {reason}", snapshot.version(), snapshot.name()),
                },
                other => other,
            })?;
        }
        let is_data = |name: &&str| name.ends_with(".lance");
        let is_own = |name: &str| name.rsplit('/').next().is_some_and(|name| self.own_files.contains(name));
        let root = self.branches[0].store().name_of("");
        let outside = Vec::from_iter(
            findings.files.names().filter(is_data).filter(|name| !name.starts_with(&root)).map(str::to_owned),
        );
        self.report.kept_by = [findings.kept_by.clone(), other_locations(&outside, is_own)].concat();
        Ok(findings)
    }

    async fn foresee(&mut self, values: &Values) -> Result<()> {
        let Findings { references, untagged, .. } = self.find(values).await?;
        let (mut replacements, mut rebuilds) = (HashSet::new(), HashSet::new());
        for reference in &references {
            let Reference { snapshot, traces, .. } = reference;
            self.note(reference, None).await?;
            for fragment in &traces.fragments {
                let files = Vec::from_iter(snapshot.fragments()[fragment.position].files());
                for (replacement, group) in Replacement::all_of(snapshot, fragment)? {
                    if replacements.insert(replacement) {
                        self.report.files_rewritten += 1;
                        self.report.bytes_written += group.iter().filter_map(|&at| files[at].size_bytes).sum::<u64>();
                    }
                }
            }
            for name in traces.indices.iter().filter(|name| rebuilds.insert(Rebuild::of(snapshot, name))) {
                let segments = snapshot.segments().iter().filter(|segment| segment.name() == name);
                self.report.bytes_written += segments.flat_map(IndexSegment::files).map(|(_, size)| size).sum::<u64>();
            }
        }
        self.report.versions_removed = (untagged.len() + references.len()) as u64;
        self.report.bytes_freed = self.report.bytes_written;
        Ok(())
    }

    /// Gives each reference with traces a version without, until none is left. Other writers may bring traces back, as a
    /// compaction does that began earlier.
    async fn replace_references(&mut self, values: &Values, journal: &mut Journal) -> Result<()> {
        for _ in 0..2 * ROUNDS {
            let Findings { references, untagged, files, named, .. } = self.find(values).await?;
            let mut versions = BTreeSet::new();
            for (branch, version, fingerprint) in untagged {
                versions.insert((self.branches[branch].main_directory().await?.1, version, fingerprint));
            }
            let [files, named] = [files, named].map(|set| set.keys().map(str::to_owned).collect());
            journal.add(Doomed { versions, files, named }).await?;
            if references.is_empty() {
                (self.report.files_rewritten, self.report.bytes_written) = (self.outputs.files, self.outputs.bytes);
                return Ok(());
            }
            for table in self.branches {
                let own = Vec::from_iter(references.iter().filter(|each| each.snapshot.uri() == table.store().uri()));
                match self.replace_on_branch(&own, &references).await {
                    Err(error) if error.is_overtaken() => tracing::info!(%error, "looking again"),
                    outcome => outcome?,
                }
            }
        }
        let version = self.branches[0].latest_version().await?;
        Err(Error::conflict(version, Conflict::RepeatedlyOvertaken { rounds: 2 * ROUNDS }))
    }

    /// The latest version goes first, since the versions that make room for the tags repeat it.
    async fn replace_on_branch(&mut self, own: &[&Reference], all: &[Reference]) -> Result<()> {
        let mut tagged = Vec::from_iter(own.iter().copied().filter(|reference| !reference.is_latest));
        if let Some(latest) = own.iter().copied().find(|reference| reference.is_latest) {
            let mend = self.mend(latest, all).await;
            let committed = async { Ok(mend?.commit().await?) }.await;
            let committed = self.outputs.settle(committed)?;
            // Another writer's rows are no part of what a tag of the old latest version names.
            let is_next = committed.version().0 == latest.snapshot.version().0 + 1;
            let (branch, tags) =
                (Reference { tags: Vec::new(), ..latest.clone() }, Reference { is_latest: false, ..latest.clone() });
            self.note(&branch, Some(committed.version())).await?;
            if is_next {
                committed.take_over_tags(&tags.snapshot, &tags.tags).await?;
                self.note(&tags, Some(committed.version())).await?;
            } else if !latest.tags.is_empty() {
                tagged.push(latest);
            }
        }
        for reference in tagged {
            check_can_retag(reference)?;
            let mend = self.mend(reference, all).await;
            let stored = async { Ok(mend?.store_behind_latest().await?) }.await;
            let stored = self.outputs.settle(stored)?;
            stored.take_over_tags(&reference.snapshot, &reference.tags).await?;
            self.note(&Reference { is_latest: false, ..reference.clone() }, Some(stored.version())).await?;
        }
        Ok(())
    }

    /// Writes the files that a reference needs in the place of those with traces.
    async fn mend(&mut self, reference: &Reference, all: &[Reference]) -> Result<Mend> {
        let Reference { snapshot, traces, .. } = reference;
        let mut mend = Mend::of(snapshot);
        let written = async {
            for fragment in &traces.fragments {
                self.data_files.replace(self.context, snapshot, fragment, (&mut mend, &mut self.outputs)).await?;
            }
            for name in &traces.indices {
                let uuid =
                    self.indices.replace(self.context, (reference, all), name, (&mut mend, &mut self.outputs)).await?;
                self.tracer.trust(uuid);
            }
            Ok(())
        };
        crate::work::explain_missing_files(written.await, snapshot).await?;
        let mended = mend.preview();
        for fragment in &traces.fragments {
            self.tracer.holders.note_erased(&mended.files_of(&mended.fragments()[fragment.position])?);
        }
        self.context.workers.start_stage("committing", 0)?;
        Ok(mend)
    }

    async fn note(&mut self, reference: &Reference, new_version: Option<Version>) -> Result<()> {
        let Reference { snapshot, traces, is_latest, tags } = reference;
        let mut rows = 0;
        for fragment in &traces.fragments {
            rows += fragment
                .rows
                .difference_len(snapshot.deletions(&snapshot.fragments()[fragment.position]).await?.offsets());
        }
        let branch = is_latest.then(|| ("branch", snapshot.branch().unwrap_or("main")));
        for (kind, name) in branch.into_iter().chain(tags.iter().map(|tag| ("tag", tag.as_str()))) {
            let old_version = snapshot.version();
            match self.report.references.iter_mut().find(|known| known.kind == kind && known.name == name) {
                Some(known) => (known.rows, known.new_version) = (known.rows + rows, new_version),
                None => self.report.references.push(ErasedReference {
                    kind,
                    name: name.into(),
                    rows,
                    old_version,
                    new_version,
                }),
            }
        }
        let known = BTreeSet::from_iter(std::mem::take(&mut self.report.indices_rebuilt));
        self.report.indices_rebuilt = known.union(&traces.indices).cloned().collect();
        Ok(())
    }
}
