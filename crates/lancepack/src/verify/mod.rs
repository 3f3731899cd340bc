//! Checks a table's manifests, files, deletions, blobs and indices against each other.

mod checker;
mod findings;
mod report;

use lancepack_table::{Fragment, Snapshot, Table};

pub(crate) use self::checker::Checker;
pub(crate) use self::findings::Findings;
pub use self::findings::{Damage, Finding, TablePart};
pub use self::report::{VerifyOptions, VerifyReport};
use crate::files::read_unless_removed;
use crate::{Engine, Result};

impl Engine {
    /// Checks the latest version. Damage is in the report; an error means that the check itself failed.
    pub async fn verify(&self, table: &Table, options: &VerifyOptions) -> Result<VerifyReport> {
        let latest = table.latest().await?;
        latest.check_readable()?;
        let checker_of = |snapshot: &Snapshot| Checker {
            snapshot: snapshot.clone(),
            deep: options.deep,
            workers: self.workers.clone(),
        };
        let checker = checker_of(&latest);
        let mut findings = Findings::default();

        self.start_stage("checking manifests", 0)?;
        for version in table.versions().await? {
            self.workers.check()?;
            findings.note(TablePart::Manifest(version), read_unless_removed(table, version).await)?;
        }
        findings.note(TablePart::Transaction(latest.version()), table.check_transaction(latest.version()).await)?;
        let sibling = findings.note(TablePart::Sibling, latest.sibling().await)?.flatten();

        let mut fragments = latest.fragments().len();
        findings.extend(self.check_fragments(checker.clone()).await?);
        if let Some(sibling) = sibling {
            fragments += sibling.snapshot().fragments().len();
            for finding in self.check_fragments(checker_of(sibling.snapshot())).await? {
                findings.add(TablePart::Sibling, finding.damage);
            }
        }
        findings.note(TablePart::RowIds, checker.check_row_ids().await)?;

        self.start_stage("checking indices", 0)?;
        for segment in latest.segments() {
            findings.extend(checker.check_segment(segment).await?);
        }
        let findings = Vec::from_iter(findings);
        Ok(VerifyReport {
            table: table.store().uri(),
            version: latest.version(),
            deep: options.deep,
            fragments: fragments as u64,
            index_segments: latest.segments().len() as u64,
            problems: findings.iter().map(Finding::to_string).collect(),
            findings,
        })
    }

    async fn check_fragments(&self, checker: Checker) -> Result<Vec<Finding>> {
        let snapshot = checker.snapshot.clone();
        let bytes = snapshot.fragments().iter().filter_map(Fragment::size_bytes).fold(0, u64::saturating_add);
        self.start_stage("checking fragments", bytes)?;
        let check = move |fragment| checker.clone().check_fragment(fragment);
        let findings = self.for_each(snapshot.table().store(), snapshot.fragments().to_vec(), check).await?;
        Ok(findings.into_iter().flatten().collect())
    }
}
