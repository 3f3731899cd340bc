//! Works out a new index from what a user asks for: its column, its type, its settings and its name.

mod layout;
mod scalar;
mod text;

use std::collections::BTreeMap;

use lancepack_store::{Store, Workers};
use lancepack_table::{IndexSegment, Metadata, Snapshot};
use roaring::RoaringBitmap;
use serde_json::Value;

use self::layout::Layout;
use crate::column::IndexedColumn;
use crate::parameters::{Parameters, folded};
use crate::{BlankSegment, Draft, Error, Result, Training, vector};

/// The types of index that we can create, as pylance spells them.
const TYPES: [&str; 20] = [
    "BTREE",
    "BITMAP",
    "LABEL_LIST",
    "LIST_ELEMENT",
    "NGRAM",
    "FM",
    "ZONEMAP",
    "BLOOMFILTER",
    "RTREE",
    "INVERTED",
    "MINHASH_LSH",
    "JSON",
    "IVF_FLAT",
    "IVF_SQ",
    "IVF_PQ",
    "IVF_RQ",
    "IVF_HNSW_FLAT",
    "IVF_HNSW_SQ",
    "IVF_HNSW_PQ",
    "IVF_HNSW_RQ",
];
/// LanceDB's names for types, and short forms.
const ALIASES: [(&str, &str); 7] = [
    ("fts", "INVERTED"),
    ("minhash", "MINHASH_LSH"),
    ("bloom", "BLOOMFILTER"),
    ("hnswflat", "IVF_HNSW_FLAT"),
    ("hnswsq", "IVF_HNSW_SQ"),
    ("hnswpq", "IVF_HNSW_PQ"),
    ("hnswrq", "IVF_HNSW_RQ"),
];

/// What a new index is to be like, besides its column and its type.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CreateIndexOptions {
    /// The index's name. The default is the column's name and `_idx`.
    pub name: Option<String>,
    /// Whether the index takes the place of an index of that name on the same column.
    pub replace: bool,
    /// pylance's parameters for the type, such as `metric`. A value may also be the text that stands for it.
    pub params: BTreeMap<String, Value>,
    /// Packs the rows into segments of at most this many, which can be built side by side. A fragment is never split.
    pub max_rows_per_segment: Option<u64>,
}

/// An index that has been checked against a table, and has no files yet.
#[derive(Debug, Clone)]
pub struct Declaration {
    /// The name, the column and the details that the index's segments share.
    pub segment: IndexSegment,
    /// The type, as pylance spells it.
    pub kind: &'static str,
    /// Whether to index the table's rows now. Otherwise the index starts empty.
    pub takes_rows: bool,
    blank: BlankSegment,
    training: Training,
}

impl Declaration {
    /// Fails if the column, the type, a parameter or the name is wrong. Writes nothing.
    pub async fn new(snapshot: &Snapshot, column: &str, kind: &str, options: &CreateIndexOptions) -> Result<Self> {
        let kind = type_named(kind)?;
        let path = snapshot.schema().find_path(column.trim()).map_err(|problem| Error::NoSuchColumn { problem })?;
        let name = IndexedColumn::name_of(&path);
        let field_id = path[path.len() - 1].id();
        let column = IndexedColumn::at(path, kind == "INVERTED")
            .ok_or_else(|| Error::InsideList { column: column.into(), kind })?;
        let mut parameters = Parameters::new(options.params.clone());
        let takes_rows = parameters.flag("train")?.unwrap_or(true);
        let (layout, training) = match kind.starts_with("IVF") {
            true => {
                let rows = if takes_rows { snapshot.live_rows() } else { 0 };
                let (details, index_version, training) = vector::declare(kind, &column, rows, &mut parameters)?;
                (Layout { type_url: vector::TYPE_URL, details, index_version, ..Layout::default() }, training)
            }
            false => (scalar::declare(snapshot, kind, &column, &mut parameters).await?, Training::default()),
        };
        parameters.finish(kind)?;
        let name = choose_name(snapshot, format!("{name}{}_idx", layout.name_suffix), field_id, &layout, options)?;
        let segment = IndexSegment::declared(&name, field_id, (layout.type_url, layout.details), layout.index_version);
        let blank = BlankSegment::declared(snapshot, &segment, &layout.stored).await?;
        Ok(Self { segment, kind, takes_rows, blank, training })
    }

    /// Whether the index has a model, which is trained on its vectors.
    pub fn is_trained(&self) -> bool {
        self.segment.type_url() == Some(vector::TYPE_URL)
    }

    /// Writes a segment without entries under `table`, the table's directory. The caller removes its files once the
    /// index's real segments have been built from it. A vector index has none.
    pub async fn write_draft(&self, snapshot: &Snapshot, table: &Store, workers: &Workers) -> Result<Draft> {
        let files = self.blank.write(snapshot, table, workers).await?;
        Ok(Draft { segment: self.segment.with_files(&files, RoaringBitmap::new()), training: self.training.clone() })
    }
}

fn type_named(typed: &str) -> Result<&'static str> {
    let word = folded(typed.trim());
    let alias = || ALIASES.into_iter().find(|(alias, _)| *alias == word).map(|(_, kind)| kind);
    let found = TYPES.into_iter().find(|kind| folded(kind) == word).or_else(alias);
    found.ok_or_else(|| Error::UnknownType { typed: typed.to_owned(), known: &TYPES })
}

/// As in Lance, a default name that another column or another type of index has taken gets a number.
fn choose_name(
    table: &Metadata,
    default: String,
    field_id: i32,
    layout: &Layout,
    options: &CreateIndexOptions,
) -> Result<String> {
    let indices = table.indices();
    let holder = |name: &str| indices.get(name).map(|segments| segments[0]);
    let is_on_column = |index: &IndexSegment| index.field_ids().first() == Some(&field_id);
    let type_name = |url: &str| url.rsplit('.').next().map(str::to_lowercase);
    let is_same = |index: &IndexSegment| {
        is_on_column(index) && index.type_url().is_none_or(|url| type_name(url) == type_name(layout.type_url))
    };
    let name = options.name.clone().unwrap_or_else(|| {
        let mut names = std::iter::once(default.clone()).chain((2..).map(|number| format!("{default}_{number}")));
        let name = names.find(|name| holder(name).is_none_or(is_same)).expect("the numbers do not end");
        let replaces_other_type =
            options.replace && holder(&name).is_none() && holder(&default).is_some_and(is_on_column);
        if replaces_other_type { default } else { name }
    });
    match holder(&name) {
        _ if name.trim().is_empty() || name.starts_with("__lance_") => Err(Error::BadName { name }),
        Some(index) if !is_on_column(index) => Err(Error::NameOfOtherColumn { name }),
        Some(_) if !options.replace => Err(Error::IndexExists { name }),
        _ => Ok(name),
    }
}
