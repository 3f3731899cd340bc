//! One field of a schema, with the fields nested in it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{self as arrow_types, DataType, Fields};
use lance_core::datatypes as codec;
use lance_file::format::pb;
use lancepack_core::wire::{FieldRecord, WithUnknownFields};
use lancepack_core::{FileVersion, catch_panics};
use prost::Message;

use crate::descriptor::descriptor_type;
use crate::{Error, Result};

pub(super) const BLOB_KEY: &str = "lance-encoding:blob";
pub(super) const BLOB_V2_EXTENSION: &str = "lance.blob.v2";
pub(super) const EXTENSION_KEY: &str = "ARROW:extension:name";
pub(super) const STORAGE_CLASS_KEY: &str = "lance-schema:storage-class";

/// A column, or a part of a nested one.
#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    pub(crate) record: Arc<WithUnknownFields<FieldRecord>>,
    pub(crate) children: Vec<Field>,
    /// The type of the arrays that we read and write. For a blob, that is the type of its descriptor.
    pub(crate) data_type: DataType,
    /// A legacy table has one dictionary for a whole column.
    pub(crate) dictionary: Option<ArrayRef>,
}

impl Field {
    pub(super) fn new(record: WithUnknownFields<FieldRecord>, children: Vec<Field>) -> Result<Self> {
        let mut field = Self { record: Arc::new(record), children, data_type: DataType::Null, dictionary: None };
        if field.is_blob() {
            field.data_type = descriptor_type();
            return Ok(field);
        }
        field.data_type =
            catch_panics(|| Ok::<_, Error>(field.to_codec().data_type())).map_err(|_| Error::BadColumn {
                column: field.name().to_owned(),
                problem: format!("its type {:?} is unknown or incomplete", field.record.logical_type),
            })?;
        Ok(field.with_children(field.children.clone()))
    }

    pub(super) fn from_codec(field: &codec::Field) -> Result<Self> {
        let record =
            WithUnknownFields::decode(&*pb::Field::from(field).encode_to_vec()).expect("both describe one message");
        Self::new(record, field.children.iter().map(Self::from_codec).collect::<Result<_>>()?)
    }

    /// A field without an id, of a type that Lance is known to store.
    pub(crate) fn plain(name: &str, data_type: DataType, nullable: bool) -> Self {
        let field = codec::Field::new_arrow(name, data_type, nullable).expect("Lance stores this type");
        Self::from_codec(&field).expect("Lance stores this type")
    }

    pub(crate) fn to_codec(&self) -> codec::Field {
        let record = &self.record;
        let mut field = codec::Field::from(&pb::Field {
            name: record.name.clone(),
            id: record.id,
            parent_id: record.parent_id,
            logical_type: record.logical_type.clone(),
            nullable: record.nullable,
            extension_name: record.extension_name.clone(),
            metadata: record.metadata.clone().into_iter().collect(),
            ..Default::default()
        });
        field.children = self.children.iter().map(Self::to_codec).collect();
        field
    }

    /// The id, which survives renames.
    pub fn id(&self) -> i32 {
        self.record.id
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// The type as Lance spells it, such as `int32` or `timestamp:us:UTC`.
    pub fn logical_type(&self) -> &str {
        &self.record.logical_type
    }

    /// The Arrow field of the stored arrays. A blob is a struct that says where its bytes are.
    pub fn to_arrow(&self) -> arrow_types::Field {
        let mut metadata = as_text(&self.record.metadata);
        match (self.record.logical_type.as_str(), self.record.extension_name.as_str()) {
            ("json", _) => metadata.insert(EXTENSION_KEY.into(), "lance.json".into()),
            (_, "") => None,
            (_, extension) => metadata.insert(EXTENSION_KEY.into(), extension.into()),
        };
        arrow_types::Field::new(self.name(), self.data_type.clone(), self.record.nullable).with_metadata(metadata)
    }

    /// Whether the values are blobs, stored outside the column's pages.
    pub fn is_blob(&self) -> bool {
        self.record.metadata.contains_key(BLOB_KEY) || self.is_blob_v2()
    }

    /// Whether the values are blobs that may live in files of their own.
    pub fn is_blob_v2(&self) -> bool {
        self.record.extension_name == BLOB_V2_EXTENSION
            || self.record.metadata.get(EXTENSION_KEY).is_some_and(|name| name == BLOB_V2_EXTENSION.as_bytes())
    }

    /// Whether a balanced table keeps this field in its sibling dataset.
    pub fn has_blob_storage_class(&self) -> bool {
        self.record.storage_class == "blob" || self.record.metadata.get(STORAGE_CLASS_KEY).is_some_and(|c| c == b"blob")
    }

    /// The fields directly below this one.
    pub fn children(&self) -> &[Field] {
        &self.children
    }

    /// This field and all below it, parents first.
    pub fn descendants(&self) -> impl Iterator<Item = &Field> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let field = stack.pop()?;
            stack.extend(field.children.iter().rev());
            Some(field)
        })
    }

    pub(crate) fn is_packed(&self) -> bool {
        let truthy = |value: &Vec<u8>| lance_core::utils::parse::str_is_truthy(&String::from_utf8_lossy(value));
        matches!(self.data_type, DataType::Struct(_))
            && ["packed", "lance-encoding:packed"].iter().any(|key| self.record.metadata.get(*key).is_some_and(truthy))
    }

    /// Whether the field is stored in one column, whatever its children.
    pub(crate) fn is_leaf(&self) -> bool {
        self.children.is_empty() || self.is_blob() || self.is_packed()
    }

    /// Whether the field is a list whose length varies.
    pub(crate) fn is_list(&self) -> bool {
        matches!(self.data_type, DataType::List(_) | DataType::LargeList(_))
    }

    pub(crate) fn leaves(&self) -> Vec<&Field> {
        if self.is_leaf() { vec![self] } else { self.children.iter().flat_map(Self::leaves).collect() }
    }

    pub(crate) fn has_blobs(&self) -> bool {
        self.descendants().any(Self::is_blob)
    }

    /// The keys of the metadata by which the user chose an encoding.
    pub(crate) fn encoding_hints(&self) -> impl Iterator<Item = &str> {
        self.record.metadata.keys().map(String::as_str).filter(|key| key.starts_with("lance-encoding:"))
    }

    pub(crate) fn has_encoding_hints(&self) -> bool {
        self.encoding_hints().next().is_some()
    }

    pub(crate) fn edited(&self, edit: impl FnOnce(&mut FieldRecord)) -> Self {
        let mut field = self.clone();
        edit(Arc::<WithUnknownFields<_>>::make_mut(&mut field.record));
        field
    }

    pub(crate) fn with_children(&self, children: Vec<Field>) -> Self {
        let data_type = match children.is_empty() || self.is_blob() {
            true => self.data_type.clone(),
            false => container_type(&self.data_type, arrow_fields(&children)),
        };
        Self { record: self.record.clone(), children, data_type, dictionary: self.dictionary.clone() }
    }

    pub(crate) fn map_leaves(&self, replace: &mut impl FnMut(&Field) -> Field) -> Self {
        if self.is_leaf() {
            return replace(self);
        }
        self.with_children(self.children.iter().map(|child| child.map_leaves(replace)).collect())
    }

    /// A field with this one's name and ids, but another type.
    pub(crate) fn retyped(&self, data_type: DataType) -> Self {
        Self::plain(self.name(), data_type, self.record.nullable).edited(|record| {
            record.id = self.id();
            record.parent_id = self.record.parent_id;
        })
    }

    /// The field with each map as the list of entries that it is stored as, so that its leaves can be read apart.
    pub(crate) fn with_maps_as_lists(&self) -> Self {
        if self.is_leaf() {
            return self.clone();
        }
        let mut field = self.clone();
        if let DataType::Map(entries, _) = &self.data_type {
            field = field.edited(|record| record.logical_type = "list.struct".into());
            field.data_type = DataType::List(entries.clone());
        }
        field.with_children(self.children.iter().map(Self::with_maps_as_lists).collect())
    }

    /// The part of the tree that leads to the leaves that `keep` accepts.
    pub(crate) fn pruned(&self, keep: &impl Fn(&Field) -> bool) -> Option<Self> {
        if self.is_leaf() {
            return keep(self).then(|| self.clone());
        }
        let children: Vec<_> = self.children.iter().filter_map(|child| child.pruned(keep)).collect();
        (!children.is_empty()).then(|| self.with_children(children))
    }
}

pub(super) fn as_text(metadata: &BTreeMap<String, Vec<u8>>) -> HashMap<String, String> {
    metadata.iter().map(|(key, value)| (key.clone(), String::from_utf8_lossy(value).into_owned())).collect()
}

pub(super) fn arrow_fields(fields: &[Field]) -> Fields {
    fields.iter().map(Field::to_arrow).collect()
}

/// A container like `template` that holds `children`.
fn container_type(template: &DataType, children: Fields) -> DataType {
    match template {
        DataType::Struct(_) => DataType::Struct(children),
        DataType::List(_) => DataType::List(children[0].clone()),
        DataType::LargeList(_) => DataType::LargeList(children[0].clone()),
        DataType::FixedSizeList(_, size) => DataType::FixedSizeList(children[0].clone(), *size),
        DataType::Map(_, sorted) => DataType::Map(children[0].clone(), *sorted),
        other => other.clone(),
    }
}

/// The fields that have a column of their own in a file of this version, in column order.
pub(crate) fn stored_fields(fields: &[Field], version: FileVersion) -> Vec<&Field> {
    let below = |field| -> Vec<&Field> {
        let field: &Field = field;
        match field.is_leaf() && (version != FileVersion::Legacy || field.children.is_empty()) {
            true => vec![field],
            false if version.is_structural() => stored_fields(&field.children, version),
            false => [vec![field], stored_fields(&field.children, version)].concat(),
        }
    };
    fields.iter().flat_map(below).collect()
}
