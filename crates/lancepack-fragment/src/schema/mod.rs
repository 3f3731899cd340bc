//! Lance schemas: Arrow schemas whose fields have ids.

mod field;
pub mod path;

use std::collections::{BTreeMap, HashMap};

use arrow::datatypes::{self as arrow_types, DataType};
use lance_core::datatypes as codec;
use lancepack_core::catch_panics;
use lancepack_core::wire::{FieldRecord, SchemaRecord, WithUnknownFields};

pub use self::field::Field;
pub(crate) use self::field::stored_fields;
use self::field::{BLOB_KEY, BLOB_V2_EXTENSION, EXTENSION_KEY, STORAGE_CLASS_KEY, arrow_fields, as_text};
use crate::{Error, Result};

/// How deeply fields may nest.
const MAX_DEPTH: usize = 64;

/// The columns of a table or file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Schema {
    pub(crate) fields: Vec<Field>,
    pub(crate) metadata: BTreeMap<String, Vec<u8>>,
}

impl Schema {
    /// Numbers the fields of an Arrow schema.
    pub fn from_arrow(schema: &arrow_types::Schema) -> Result<Self> {
        let converted = catch_panics(|| codec::Schema::try_from(schema));
        let converted = converted.map_err(|problem| Error::BadColumn { column: "*".into(), problem })?;
        let fields = converted.fields.iter().map(Field::from_codec).collect::<Result<_>>()?;
        let metadata = schema.metadata.iter().map(|(key, value)| (key.clone(), value.clone().into_bytes())).collect();
        Ok(Self { fields, metadata })
    }

    /// The top-level fields.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The top-level field of this name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name() == name)
    }

    /// Every field at any depth, parents first.
    pub fn all_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().flat_map(Field::descendants)
    }

    /// One value of the schema's metadata, if it is text.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        std::str::from_utf8(self.metadata.get(key)?).ok()
    }

    /// A schema with this schema's metadata, and with `fields`.
    pub fn with_fields(&self, fields: Vec<Field>) -> Self {
        Self { fields, metadata: self.metadata.clone() }
    }

    /// A schema with this schema's fields, and with `metadata`.
    pub fn with_metadata(&self, metadata: BTreeMap<String, Vec<u8>>) -> Self {
        Self { fields: self.fields.clone(), metadata }
    }

    /// The part of the schema that a data file with these fields has values for.
    pub fn stored_in(&self, field_ids: &[i32]) -> Self {
        self.with_fields(
            self.fields.iter().filter_map(|field| field.pruned(&|leaf| field_ids.contains(&leaf.id()))).collect(),
        )
    }

    /// The schema of the batches that a [`FileReader`](crate::FileReader) returns.
    pub fn to_arrow(&self) -> arrow_types::Schema {
        arrow_types::Schema::new_with_metadata(arrow_fields(&self.fields), as_text(&self.metadata))
    }

    /// Rebuilds the tree from a stored list of fields. `file` names the list's source in errors.
    pub fn from_record(record: SchemaRecord, file: &str) -> Result<Self> {
        let mut children: HashMap<i32, Vec<WithUnknownFields<FieldRecord>>> = HashMap::new();
        record.fields.into_iter().for_each(|field| children.entry(field.parent_id).or_default().push(field));
        let fields = build_children(&mut children, -1, 0)?;
        match children.values().flatten().next() {
            Some(orphan) => Err(Error::damaged(file, format!("field {:?} has no parent", orphan.name))),
            None => Ok(Self { fields, metadata: record.metadata }),
        }
    }

    /// The flat list of fields that manifests and files store.
    pub fn to_record(&self) -> SchemaRecord {
        let fields = self.all_fields().map(|field| (*field.record).clone()).collect();
        SchemaRecord { fields, metadata: self.metadata.clone() }
    }

    /// Turns every blob field into blob v2, as file version 2.2 wants, numbering its new children from `next_id`.
    pub fn with_v2_blobs(&self, next_id: &mut i32) -> Self {
        let mut promote = |field: &Field| {
            if !field.is_blob() || field.is_blob_v2() {
                return field.clone();
            }
            let mut promoted = field.edited(|record| {
                record.logical_type = "struct".into();
                record.legacy_encoding = 0;
                record.extension_name = BLOB_V2_EXTENSION.into();
                record.metadata.remove(BLOB_KEY);
                record.metadata.insert(EXTENSION_KEY.into(), BLOB_V2_EXTENSION.into());
            });
            for (name, data_type) in [("data", DataType::LargeBinary), ("uri", DataType::Utf8)] {
                promoted.children.push(Field::plain(name, data_type, true).edited(|record| {
                    record.id = *next_id;
                    record.parent_id = field.id();
                }));
                *next_id += 1;
            }
            promoted
        };
        self.with_fields(self.fields.iter().map(|field| field.map_leaves(&mut promote)).collect())
    }

    /// Makes the fields of a balanced table's sibling ordinary ones.
    pub fn without_storage_classes(&self) -> Self {
        fn ordinary(field: &Field) -> Field {
            let field = field.edited(|record| {
                record.storage_class.clear();
                record.metadata.remove(STORAGE_CLASS_KEY);
            });
            field.with_children(field.children.iter().map(ordinary).collect())
        }
        self.with_fields(self.fields.iter().map(ordinary).collect())
    }
}

fn build_children(
    children: &mut HashMap<i32, Vec<WithUnknownFields<FieldRecord>>>,
    parent: i32,
    depth: usize,
) -> Result<Vec<Field>> {
    let records = children.remove(&parent).unwrap_or_default();
    let build_one = |record: WithUnknownFields<FieldRecord>| {
        if depth == MAX_DEPTH {
            let problem = format!("it is nested more than {MAX_DEPTH} deep");
            return Err(Error::BadColumn { column: record.name.clone(), problem });
        }
        let below = build_children(children, record.id, depth + 1)?;
        Field::new(record, below)
    };
    records.into_iter().map(build_one).collect()
}
