#![doc = include_str!("../README.md")]

mod analyser;
mod bitmap;
mod blank;
mod btree;
mod build;
mod column;
mod declare;
mod draft;
mod elements;
mod error;
mod files;
mod fm;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod inverted;
mod json;
mod keys;
mod kind;
mod minhash;
mod parameters;
mod rows;
mod rtree;
mod segment;
mod translation;
mod upkeep;
mod vector;
mod zones;

pub use blank::{BlankSegment, StopWords};
pub use declare::{CreateIndexOptions, Declaration};
pub use draft::{Draft, Training};
pub use error::{Error, Result};
pub use files::file_names;
pub use kind::IndexKind;
pub use lancepack_fragment as fragment;
pub use lancepack_table as table;
pub use segment::SegmentReader;
pub use translation::Translation;
pub use upkeep::{Additions, Assessment, ModelChange};
pub use vector::{Recall, measure_recall};
pub use zones::has_misleading_zones;
