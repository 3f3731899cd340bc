//! The option that makes a command read another version than the latest.

use clap::Args;
use lancepack::Table;
use lancepack::table::Version;

use crate::error::{Error, Result};
use crate::parse;

#[derive(Args)]
pub(crate) struct AtVersion {
    /// Act on this version alone, or on the one that this tag names
    #[arg(long, value_name = "N|TAG", value_parser = parse::name)]
    version: Option<String>,
}

impl AtVersion {
    /// The branch, and the version unless none was asked for.
    pub(crate) async fn find_in(&self, table: &Table) -> Result<(Table, Option<Version>)> {
        let Some(name) = &self.version else { return Ok((table.clone(), None)) };
        let (table, version) = table.version_named(name).await.map_err(lancepack::Error::from)?;
        Ok((table, Some(version)))
    }

    /// The tables of a database have no version in common.
    pub(crate) fn check_is_latest(&self) -> Result<()> {
        if self.version.is_some() { Err(Error::VersionOfDatabase) } else { Ok(()) }
    }
}
