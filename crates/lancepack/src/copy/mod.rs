//! Copies a table or a database: the files first, then the manifests that name them, and last the tags and branches.
//!
//! So a copy opens whole at every moment. The source is only read, and nothing is removed at the destination.

mod batch;
mod branch;
mod files;
mod lineage;
mod report;

use std::collections::BTreeSet;

use lancepack_core::Error as FileError;
use lancepack_store::{Store, Workers};
use lancepack_table::{Error as TableError, Relocation, Sibling, StoredReference, Table};

use self::branch::BranchCopy;
use self::files::Files;
pub use self::report::{CopyOptions, CopyReport};
use crate::database::{Database, FoundTable, Selection};
use crate::{Error, Result};

/// The table in which LanceDB lists the others.
const CATALOGUE: &str = "__manifest";

pub(crate) async fn copy_table(
    workers: &Workers,
    table: &Table,
    destination: &Store,
    options: &CopyOptions,
) -> Result<CopyReport> {
    let mut report = report_on(table.name(), destination, options);
    add_table(workers, table, destination, options, &mut report).await.map(|()| report)
}

pub(crate) async fn copy_database(
    workers: &Workers,
    (database, selection): (&Database, &Selection),
    destination: &Store,
    options: &CopyOptions,
) -> Result<CopyReport> {
    database.directory().map_or(Ok(()), |directory| check_is_apart(directory, destination))?;
    let (mut tables, mut report) =
        (database.open_all(workers, selection).await?, report_on(database.name(), destination, options));
    // The catalogue must not name a table before that is there.
    tables.sort_by_key(|found| found.name.ends_with(CATALOGUE));
    for FoundTable { name, table, .. } in tables {
        let outcome = match table {
            Ok(table) => {
                let main = table.main_directory().await?.0;
                let path = database.directory().and_then(|directory| directory.path_to(&main));
                let path = path.unwrap_or_else(|| format!("{}.lance", name.trim_end_matches(".lance")));
                add_table(workers, &table, &destination.child(&path)?, options, &mut report).await.map_err(Into::into)
            }
            Err(error) => Err(error),
        };
        workers.check()?;
        report.problems.extend(outcome.err().map(|error| format!("{name}: {error}")));
    }
    Ok(report)
}

fn report_on(source: String, destination: &Store, options: &CopyOptions) -> CopyReport {
    CopyReport { source, destination: destination.uri(), dry_run: options.dry_run, ..Default::default() }
}

fn check_is_apart(source: &Store, destination: &Store) -> Result<()> {
    // Other options may lead to another store, which has a bucket of the same name.
    let is_same_store = source.is_local() || source.options().storage_options == destination.options().storage_options;
    match is_same_store && source.contains(destination) {
        true => Err(Error::BadDestination { destination: destination.uri(), reason: "it lies in the source".into() }),
        false => Ok(()),
    }
}

async fn add_table(
    workers: &Workers,
    table: &Table,
    destination: &Store,
    options: &CopyOptions,
    report: &mut CopyReport,
) -> Result<()> {
    let (main, own_branch) = table.main_directory().await?;
    check_is_apart(&main, destination)?;
    let is_alone = options.version.is_some() || own_branch.is_some();
    // The references are read before the versions are listed, so that each names a version in that listing.
    let mut references = table.stored_references().await?;
    if is_alone {
        let is_wanted = |tag: &StoredReference| options.version.is_none_or(|version| version == tag.version);
        references.retain(|each| each.declares.is_none() && each.branch == own_branch && is_wanted(each));
    }
    let sources = branches_to_copy(table, &references, is_alone, options).await?;

    // Every branch is checked before anything is written.
    let mut branches = Vec::new();
    for (name, source) in sources {
        let relocation = match is_alone {
            true => Relocation::alone(destination),
            false => Relocation::within(&main, &source, destination),
        };
        let is_own_tag = |each: &&StoredReference| each.declares.is_none() && (is_alone || each.branch == name);
        let tagged = BTreeSet::from_iter(references.iter().filter(is_own_tag).map(|tag| tag.version));
        branches.push((name, BranchCopy::prepare(source, relocation, tagged, options.version).await?));
    }
    report.tables += 1;
    let mut files = Files::new(workers, (&main, destination), options.dry_run)?;
    for (_, branch) in &mut branches {
        branch.run(&mut files, report).await?;
    }
    for reference in &references {
        let on =
            |name: &Option<String>| branches.iter().rfind(|(own, _)| is_alone || own == name).map(|(_, each)| each);
        let has_version = on(&reference.branch).filter(|branch| branch.has(reference.version));
        let is_ready = match &reference.declares {
            Some(_) => on(&reference.declares).is_some_and(|branch| !branch.is_empty()),
            None => has_version.is_some(),
        };
        if is_ready {
            let size = match has_version {
                Some(branch) => branch.manifest_bytes(reference.version).await?,
                None => None,
            };
            let is_new =
                put_if_changed(destination, &reference.path, reference.in_copy(size, is_alone), options).await?;
            report.references_copied += u64::from(is_new);
        }
    }
    if !table.store().names("_mem_wal").await?.is_empty() {
        report.problems.push(format!("The write-ahead log of {} may have rows that no version has yet.", table.name()));
    }
    Ok(())
}

/// Each branch with its name, the main one first. A balanced table's sibling comes before that.
async fn branches_to_copy(
    table: &Table,
    references: &[StoredReference],
    is_alone: bool,
    options: &CopyOptions,
) -> Result<Vec<(Option<String>, Table)>> {
    let refuse = |reason: &str| Err(Error::CannotCopy { reason: reason.to_owned() });
    if options.version.is_some_and(|version| version.is_detached()) {
        return refuse("a detached version cannot be a table's only one; copy the whole table");
    }
    let mut branches = Vec::new();
    match Table::open_store(table.store().child(Sibling::DIRECTORY)?).await {
        Err(TableError::NotATable { .. }) => {}
        _ if is_alone && table.at_or_latest(options.version).await?.is_balanced().await? => {
            return refuse("a balanced table finds its blobs through its history; copy all of it, or migrate it first");
        }
        sibling => branches.extend((!is_alone).then_some((Some(String::new()), sibling?))),
    }
    branches.push((None, table.clone()));
    for name in references.iter().filter_map(|each| each.declares.as_ref()) {
        match table.branch(name).await {
            // The branch has just been deleted, or is in the making.
            Err(TableError::NoSuchBranch { .. } | TableError::NotATable { .. }) => {}
            branch => branches.push((Some(name.clone()), branch?)),
        }
    }
    Ok(branches)
}

async fn put_if_changed(store: &Store, path: &str, bytes: Vec<u8>, options: &CopyOptions) -> Result<bool> {
    let is_changed = match store.read(path).await {
        Err(FileError::Missing { .. }) => true,
        old => old? != bytes,
    };
    if is_changed && !options.dry_run {
        store.put(path, bytes).await?;
    }
    Ok(is_changed)
}
