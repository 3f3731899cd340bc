//! The IVF indices: partitions of row ids and codes in one file, and centroids and any graphs in another.

mod balance;
mod codes;
mod declare;
mod entries;
mod extend;
mod graph;
mod legacy;
mod model;
mod old;
mod partitions;
mod recall;
mod settings;
mod tensor;
mod train;
mod vectors;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use lancepack_core::FileVersion;
use lancepack_fragment::FileReader;
use lancepack_store::{Store, Workers};
use lancepack_table::{IndexSegment, Snapshot};
use serde_json::Value;

pub(crate) use self::declare::declare;
pub(crate) use self::legacy::describe as describe_legacy;
pub(crate) use self::old::AUXILIARY;
pub(crate) use self::partitions::INDEX;
pub use self::recall::{Recall, measure_recall};
use self::settings::{Compression, INDEX_KEY, Settings};
use crate::build::{Family, SegmentBuild};
use crate::files::{metadata_value, open_unless_damaged, rows_in};
use crate::{Assessment, Result};

pub(crate) const TYPE_URL: &str = "/lance.index.pb.VectorIndexDetails";

pub(crate) struct Ivf;

/// An index that has been declared, and has no files yet.
pub(crate) struct Untrained;

/// The type that `index.idx` names, and its family if we know that type.
pub(crate) fn describe(index: &FileReader) -> (String, Option<&'static dyn Family>) {
    let description = metadata_value::<Value>(index, INDEX_KEY).ok().flatten().unwrap_or_default();
    let name = description["type"].as_str().unwrap_or("VECTOR").to_owned();
    let quantizer = name.strip_prefix("IVF_").map(|rest| rest.trim_start_matches("HNSW").trim_start_matches('_'));
    let is_known = matches!(quantizer, Some("" | "FLAT" | "SQ" | "PQ" | "RQ"));
    (name, (is_known && index.version() != FileVersion::Legacy).then_some(&Ivf))
}

/// The type that a segment's details name.
pub(crate) fn declared_name(segment: &IndexSegment) -> String {
    Settings::declared(segment).name()
}

/// The type and the bytes of details for a segment that has none, if enough of its files is left to tell them.
pub(crate) async fn details_from_files(segment: &IndexSegment, directory: &Store) -> Result<Option<(String, Vec<u8>)>> {
    let Some(index) = open_unless_damaged(directory, INDEX).await? else { return Ok(None) };
    let auxiliary = open_unless_damaged(directory, AUXILIARY).await?;
    let settings = Settings::stored(segment, &index, auxiliary.as_ref().unwrap_or(&index)).ok();
    // Only the file of codes says how many bits a quantizer has.
    let is_known = |settings: &Settings| {
        !matches!(settings.compression, Compression::Product { bits: 0, .. } | Compression::Rabit { bits: 0, .. })
    };
    Ok(settings.filter(is_known).map(|settings| (TYPE_URL.into(), settings.to_details(Default::default()))))
}

#[async_trait]
impl Family for Ivf {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        extend::rebuild(build).await
    }

    async fn visit_ids(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        old::OldSegment::open(&build.from).await?.live_sizes(build).await.map(drop)
    }

    async fn entries(&self, directory: &Store, names: &[String]) -> Result<u64> {
        rows_in(directory, names, AUXILIARY).await
    }

    async fn assess(&self, snapshot: &Snapshot, segments: &[IndexSegment], workers: &Workers) -> Result<Assessment> {
        extend::assess(snapshot, segments, workers).await
    }
}

#[async_trait]
impl Family for Untrained {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        extend::build_afresh(build, Settings::declared(&build.segment)).await
    }

    async fn visit_ids(&self, _: &Arc<SegmentBuild>) -> Result<()> {
        Ok(())
    }

    async fn entries(&self, _: &Store, _: &[String]) -> Result<u64> {
        Ok(0)
    }

    async fn assess(&self, _: &Snapshot, segments: &[IndexSegment], _: &Workers) -> Result<Assessment> {
        Ok(extend::needs_training(Settings::declared(&segments[0])))
    }
}
