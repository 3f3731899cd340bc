//! Bytes on their way into a file, and how they are shared out among threads.

use std::ops::Range;

use bytes::Bytes;
use futures::FutureExt;

use crate::download::all_of;
use crate::{Result, Source};

/// How much one thread copies at a time.
pub(crate) const SEGMENT_BYTES: u64 = 4 << 20;

/// Bytes to be written.
#[derive(Debug, Clone)]
pub enum Part {
    /// Bytes in memory.
    Bytes(Bytes),
    /// Ranges of another file, one after another.
    Copy(Source, Vec<Range<u64>>),
}

impl Part {
    /// How many bytes the part has.
    pub fn length(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Copy(_, ranges) => ranges.iter().map(|range| range.end - range.start).sum(),
        }
    }

    /// Adds a range of `source` to `parts`, joining it to the last one where it can.
    pub fn push_range(parts: &mut Vec<Self>, source: &Source, range: Range<u64>) {
        match parts.last_mut() {
            _ if range.is_empty() => {}
            Some(Self::Copy(last, ranges)) if last.is_same(source) => match ranges.last_mut() {
                Some(previous) if previous.end == range.start => previous.end = range.end,
                _ => ranges.push(range),
            },
            _ => parts.push(Self::Copy(source.clone(), vec![range])),
        }
    }

    /// Reads parts into memory.
    pub async fn load(parts: Vec<Self>) -> Result<Bytes> {
        let segment = Segment { position: 0, length: parts.iter().map(Self::length).sum(), parts };
        if let [Self::Bytes(bytes)] = &segment.parts[..] {
            return Ok(bytes.clone());
        }
        let mut bytes = vec![0; segment.length as usize];
        segment.fill(&mut bytes).await?;
        Ok(bytes.into())
    }
}

/// The parts that fall into one region of the file.
pub(crate) struct Segment {
    pub position: u64,
    pub length: u64,
    pub parts: Vec<Part>,
}

impl Segment {
    /// Cuts `parts`, which start at `position`, wherever the file's position is a multiple of `segment_bytes`.
    pub(crate) fn cut(position: u64, parts: Vec<Part>, segment_bytes: u64) -> Vec<Self> {
        let mut segments = vec![Self { position, length: 0, parts: Vec::new() }];
        let mut place = |mut piece: Range<u64>, add: &mut dyn FnMut(&mut Vec<Part>, Range<u64>)| {
            while !piece.is_empty() {
                let last = segments.last_mut().expect("starts with one");
                let end = last.position + last.length;
                if last.length > 0 && end.is_multiple_of(segment_bytes) {
                    segments.push(Self { position: end, length: 0, parts: Vec::new() });
                    continue;
                }
                let length = (segment_bytes - end % segment_bytes).min(piece.end - piece.start);
                add(&mut last.parts, piece.start..piece.start + length);
                last.length += length;
                piece.start += length;
            }
        };
        for part in parts {
            match part {
                Part::Bytes(bytes) => place(0..bytes.len() as u64, &mut |parts, piece| {
                    parts.push(Part::Bytes(bytes.slice(piece.start as usize..piece.end as usize)));
                }),
                Part::Copy(source, ranges) => ranges
                    .into_iter()
                    .for_each(|range| place(range, &mut |parts, piece| Part::push_range(parts, &source, piece))),
            }
        }
        segments
    }

    pub(crate) async fn fill(&self, mut into: &mut [u8]) -> Result<()> {
        let mut requests = Vec::new();
        for part in &self.parts {
            let into = into.split_off_mut(..part.length() as usize).expect("the lengths add up");
            match part {
                Part::Bytes(bytes) => into.copy_from_slice(bytes),
                Part::Copy(source, ranges) if source.is_remote() => requests.push(source.gather(ranges, into).boxed()),
                Part::Copy(source, ranges) => source.gather(ranges, into).await?,
            }
        }
        all_of(requests).await.map(drop)
    }
}
