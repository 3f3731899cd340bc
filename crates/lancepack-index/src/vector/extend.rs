//! Chooses how a vector segment is built: by carrying entries over, by adding to them, or by encoding every row again.

use std::sync::Arc;

use futures::TryStreamExt;
use lancepack_core::FileVersion;
use lancepack_store::Workers;
use lancepack_table::{Fragment, IndexSegment, Snapshot};

use super::balance::PartitionLimits;
use super::model::{Model, is_outdated};
use super::old::{AUXILIARY, OldSegment};
use super::partitions::INDEX;
use super::settings::{GRAPHS_KEY, Settings};
use super::train::train;
use super::vectors::VectorType;
use super::writer::{NewEntries, write_segment};
use crate::build::SegmentBuild;
use crate::{Assessment, Error, ModelChange, Result, file_names};

pub(super) async fn rebuild(build: &Arc<SegmentBuild>) -> Result<()> {
    let old = OldSegment::of_files(build.open(INDEX).await?, build.open(AUXILIARY).await?).await?;
    let retrains = build.additions.model == ModelChange::Retrain;
    if !build.adds_rows() && !retrains {
        // Edges are positions in a partition, so they hold as long as no row goes.
        let has_graphs = old.index.schema().metadata(GRAPHS_KEY).is_some();
        if !has_graphs || old.live_sizes(build).await?.iter().sum::<u64>() == u64::from(old.auxiliary.rows()) {
            return old.carry_over(build).await;
        }
    }
    let settings = Settings::stored(&build.segment, &old.index, &old.auxiliary)?;
    if retrains || (build.adds_rows() && is_outdated(&settings, &old.auxiliary)?) {
        return build_afresh(build, settings).await;
    }
    let model = Arc::new(Model::read(&build.segment, &old.index, &old.auxiliary).await?);
    if old.layout.rows.len() != model.centroids.count() {
        return Err(old.index.damaged("it has other partitions than its vectors").into());
    }
    let version = old.auxiliary.version();
    let carried = Some(&old).filter(|_| build.additions.keeps_entries);
    let new = encode(build, &model, build.unindexed(true)).await?;
    if build.additions.model == ModelChange::Rebalance {
        let mut sizes = new.sizes.clone();
        if let Some(old) = carried {
            sizes.iter_mut().zip(old.live_sizes(build).await?).for_each(|(size, live)| *size += live);
        }
        let limits = PartitionLimits::new(settings, model.dimension(), &build.workers);
        if sizes.iter().sum::<u64>() >= 2 * settings.least_vectors() && limits.call_for_rebalancing(&sizes) {
            drop(new);
            return build_afresh(build, settings).await;
        }
    }
    write_segment(build, &model, carried, new, version).await
}

/// Trains a model on the segment's rows, and encodes them all with it.
pub(super) async fn build_afresh(build: &Arc<SegmentBuild>, settings: Settings) -> Result<()> {
    build.index_version.get_or_init(|| settings.index_version());
    let model = Arc::new(train(build, settings).await?);
    let fragments = if build.additions.training.writes_no_entries { Vec::new() } else { build.unindexed(false) };
    let entries = encode(build, &model, fragments).await?;
    write_segment(build, &model, None, entries, build.snapshot.file_version().max(FileVersion::V2_0)).await
}

/// Encodes the rows of `fragments`, and sorts their entries by partition.
async fn encode(build: &Arc<SegmentBuild>, model: &Arc<Model>, fragments: Vec<Fragment>) -> Result<NewEntries> {
    let mut sorter = build.workers.sorter();
    let mut sizes = vec![0; model.centroids.count()];
    if fragments.is_empty() {
        return Ok(NewEntries { sorted: sorter.finish()?, sizes });
    }
    let vectors = VectorType::of(&build.snapshot, &build.segment)?;
    if vectors.dimension != model.dimension() {
        return Err(build.cannot_extend("its centroids have another dimension than its column"));
    }
    let _memory = build.reserve(build.workers.page_bytes() / 2, build.sort_bytes() + model.size_bytes()).await?;
    let shared = model.clone();
    let mut steps = vectors.read(build, model.settings.distance, fragments, None, move |_, step| shared.encode(step));
    let mut record = Vec::new();
    while let Some((partitions, entries)) = steps.try_next().await? {
        for (row, partition) in partitions.into_iter().enumerate() {
            entries.copy_row(row, &mut record);
            sorter.push(&partition.to_be_bytes(), &record)?;
            sizes[partition as usize] += 1;
        }
    }
    Ok(NewEntries { sorted: sorter.finish()?, sizes })
}

pub(super) fn needs_training(settings: Settings) -> Assessment {
    Assessment { model: ModelChange::Retrain, least_rows: settings.least_vectors(), max_rows: None }
}

pub(super) async fn assess(snapshot: &Snapshot, segments: &[IndexSegment], workers: &Workers) -> Result<Assessment> {
    let dimension = VectorType::of(snapshot, &segments[0])?.dimension;
    let mut settings = None;
    let mut needs_new_model = false;
    let mut sizes = Vec::new();
    for segment in segments {
        if !file_names(snapshot, segment).await?.iter().any(|name| name == AUXILIARY) {
            needs_new_model = true;
            continue;
        }
        let old = OldSegment::open(&snapshot.directory_of(segment)?).await?;
        needs_new_model |=
            is_outdated(settings.insert(Settings::stored(segment, &old.index, &old.auxiliary)?), &old.auxiliary)?;
        sizes.push(old.layout.rows.iter().map(|rows| rows.len() as u64).collect());
    }
    let settings = settings.ok_or_else(|| Error::cannot_extend(&segments[0], "it has no codes"))?;
    if needs_new_model {
        return Ok(needs_training(settings));
    }
    let is_new = |fragment: &&Fragment| !segments.iter().any(|segment| segment.covers(fragment.id()));
    let new_rows: Vec<u64> =
        snapshot.fragments().iter().filter(is_new).map(|fragment| fragment.live_rows().into()).collect();
    Ok(PartitionLimits::new(settings, dimension, workers).assess(&sizes, &new_rows))
}
