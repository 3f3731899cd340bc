//! The first IVF_PQ layout: for each partition its codes and then its row ids, and a description at the end.

use std::sync::Arc;

use async_trait::async_trait;
use lancepack_core::messages;
use lancepack_core::wire::{WithUnknownFields, footer_position, framed, little_endian, put_framed};
use lancepack_store::{Sink, Source, Store, Workers};
use lancepack_table::{IndexSegment, Snapshot};
use prost::Message;

use super::extend::{build_afresh, needs_training};
use super::partitions::{INDEX, Partitions};
use super::settings::{Compression, Distance, Settings};
use crate::build::{Family, SegmentBuild};
use crate::{Assessment, Error, ModelChange, Result};

const FOOTER_BYTES: u64 = 16;

messages! {
    struct Description {
        5 => vector: Option<WithUnknownFields<Stages>> = [message, optional],
    }
    struct Stages {
        3 => stages: Vec<WithUnknownFields<Stage>> = [message, repeated],
        4 => distance: i32 = [int32],
    }
    struct Stage {
        2 => ivf: Option<WithUnknownFields<Partitions>> = [message, optional],
        3 => pq: Option<WithUnknownFields<Quantizer>> = [message, optional],
    }
    struct Quantizer {
        1 => bits: u32 = [uint32],
        2 => sub_vectors: u32 = [uint32],
    }
}

struct File {
    source: Source,
    description: WithUnknownFields<Description>,
    footer: bytes::Bytes,
}

impl File {
    async fn open(directory: &Store) -> Result<Self> {
        let source = Source::open(directory, INDEX, None, 0).await?;
        let footer = source.read(source.size_bytes().saturating_sub(FOOTER_BYTES)..source.size_bytes()).await?;
        let position = footer_position(&footer).ok_or_else(|| source.damaged("it has no footer"))?;
        let tail = source.read(position..source.size_bytes()).await?;
        let message = framed(&tail, 0).ok_or_else(|| source.damaged("it is truncated"))?;
        Ok(Self {
            description: WithUnknownFields::decode(message).map_err(|error| source.damaged(error))?,
            source,
            footer,
        })
    }

    /// The partitions and the bytes of a code, if the index is those two stages and nothing else.
    fn parts(&mut self) -> Option<(&mut Partitions, u64)> {
        let [first, second] = &mut self.description.vector.as_mut()?.stages[..] else { return None };
        let code_bytes = second.pq.as_ref().filter(|pq| pq.bits == 8 && pq.sub_vectors > 0)?.sub_vectors;
        let partitions = first.ivf.as_mut().filter(|ivf| ivf.offsets.len() == ivf.lengths.len())?;
        Some((partitions, code_bytes.into()))
    }

    fn settings(mut self, segment: &IndexSegment) -> Result<Settings> {
        let subvectors = self.parts().map(|(_, code_bytes)| code_bytes as usize);
        let distance = self.description.vector.as_ref().and_then(|vector| Distance::from_number(vector.distance));
        let (subvectors, distance) =
            subvectors.zip(distance).ok_or_else(|| Error::cannot_extend(segment, "it is not IVF_PQ"))?;
        Ok(Settings {
            distance,
            compression: Compression::Product { subvectors, bits: 8 },
            graph: None,
            recorded_target: None,
        })
    }
}

struct LegacyPq;

pub(crate) async fn describe(directory: &Store) -> Result<(String, Option<&'static dyn Family>)> {
    Ok(match File::open(directory).await?.parts() {
        Some(_) => ("IVF_PQ".to_owned(), Some(&LegacyPq)),
        None => ("VECTOR".to_owned(), None),
    })
}

#[async_trait]
impl Family for LegacyPq {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        let mut file = File::open(&build.from).await?;
        if build.adds_rows() || build.additions.model == ModelChange::Retrain {
            return build_afresh(build, file.settings(&build.segment)?).await;
        }
        let source = file.source.clone();
        let sink = Sink::create(&build.to, INDEX, source.size_bytes(), &build.workers)?;
        let (partitions, code_bytes) = file.parts().ok_or_else(|| build.unsupported("it is not IVF_PQ"))?;
        let size = |rows: u32| u64::from(rows).saturating_mul(code_bytes + 8);
        let _memory = build
            .reserve(0, 2 * size(partitions.lengths.iter().copied().max().unwrap_or(0)).min(source.size_bytes()))
            .await?;
        for (offset, rows) in partitions.offsets.iter_mut().zip(&mut partitions.lengths) {
            let old = source.read(source.span(*offset, size(*rows))?).await?;
            let (codes, ids) = old.split_at(*rows as usize * code_bytes as usize);
            let mut new = Vec::with_capacity(old.len());
            let mut new_ids = Vec::new();
            for (code, id) in codes.chunks(code_bytes as usize).zip(ids.chunks(8)) {
                if let Some(id) = build.translation.get(little_endian(id)) {
                    new.extend_from_slice(code);
                    new_ids.extend(id.to_le_bytes());
                }
            }
            *rows = (new_ids.len() / 8) as u32;
            new.extend(new_ids);
            *offset = sink.append_bytes(new, 1).await?;
        }
        let mut description = Vec::new();
        put_framed(&mut description, &file.description);
        let position = sink.append_bytes(description, 1).await?;
        sink.append_bytes([&position.to_le_bytes()[..], &file.footer[8..]].concat(), 1).await?;
        build.add_file(INDEX, sink.finish().await?);
        Ok(())
    }

    async fn entries(&self, directory: &Store, _: &[String]) -> Result<u64> {
        let count = |(partitions, _): (&mut Partitions, u64)| partitions.lengths.iter().copied().map(u64::from).sum();
        Ok(File::open(directory).await?.parts().map_or(0, count))
    }

    /// No current release writes this layout, so an index that takes new rows is trained again in the newer one.
    async fn assess(&self, snapshot: &Snapshot, segments: &[IndexSegment], _: &Workers) -> Result<Assessment> {
        File::open(&snapshot.directory_of(&segments[0])?).await?.settings(&segments[0]).map(needs_training)
    }
}
