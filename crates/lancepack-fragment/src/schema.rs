//! Lance schemas: Arrow schemas whose fields have ids.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{self as arrow_types, DataType};
use lance_core::datatypes as codec;
use lance_file::format::pb;
use prost::Message;

use crate::error::guarded;
use crate::wire::{FieldRecord, Kept, SchemaRecord};
use crate::{Error, Result, blob, nested};

/// How deeply fields may nest.
const MAX_DEPTH: usize = 64;
const BLOB_KEY: &str = "lance-encoding:blob";
const BLOB_V2_EXTENSION: &str = "lance.blob.v2";
const EXTENSION_KEY: &str = "ARROW:extension:name";
const STORAGE_CLASS_KEY: &str = "lance-schema:storage-class";

/// The columns of a table or file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Schema {
    pub(crate) fields: Vec<Field>,
    pub(crate) metadata: BTreeMap<String, Vec<u8>>,
}

/// A column, or a part of a nested one.
#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    pub(crate) record: Arc<Kept<FieldRecord>>,
    pub(crate) children: Vec<Field>,
    /// The type of the arrays that we read and write. For a blob that is its descriptor.
    pub(crate) data_type: DataType,
    /// A legacy table has one dictionary for a whole column.
    pub(crate) dictionary: Option<ArrayRef>,
}

impl Schema {
    /// Numbers the fields of an Arrow schema.
    pub fn from_arrow(schema: &arrow_types::Schema) -> Result<Self> {
        let converted = guarded(|| codec::Schema::try_from(schema));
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

    /// The same metadata over other fields.
    pub fn with_fields(&self, fields: Vec<Field>) -> Self {
        Self { fields, metadata: self.metadata.clone() }
    }

    /// The schema of the batches that a [`FileReader`](crate::FileReader) returns.
    pub fn to_arrow(&self) -> arrow_types::Schema {
        arrow_types::Schema::new_with_metadata(nested::arrow_fields(&self.fields), as_text(&self.metadata))
    }

    /// Rebuilds the tree from a stored list of fields. `file` names the list's source in errors.
    #[doc(hidden)]
    pub fn from_record(record: SchemaRecord, file: &str) -> Result<Self> {
        let mut children: HashMap<i32, Vec<Kept<FieldRecord>>> = HashMap::new();
        record.fields.into_iter().for_each(|field| children.entry(field.parent_id).or_default().push(field));
        let fields = grow(&mut children, -1, 0)?;
        match children.values().flatten().next() {
            Some(orphan) => Err(Error::damaged(file, format_args!("field {:?} has no parent", orphan.name))),
            None => Ok(Self { fields, metadata: record.metadata }),
        }
    }

    #[doc(hidden)]
    pub fn to_record(&self) -> SchemaRecord {
        let fields = self.all_fields().map(|field| (*field.record).clone()).collect();
        SchemaRecord { fields, metadata: self.metadata.clone() }
    }

    /// Turns every blob field into blob v2, as file version 2.2 wants, numbering its new children from `next_id`.
    #[doc(hidden)]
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
                    (record.id, record.parent_id) = (*next_id, field.id());
                }));
                *next_id += 1;
            }
            promoted
        };
        self.with_fields(self.fields.iter().map(|field| field.map_leaves(&mut promote)).collect())
    }

    /// Makes the fields of a balanced table's sibling ordinary ones.
    #[doc(hidden)]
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

fn grow(children: &mut HashMap<i32, Vec<Kept<FieldRecord>>>, parent: i32, depth: usize) -> Result<Vec<Field>> {
    let records = children.remove(&parent).unwrap_or_default();
    let grow_one = |record: Kept<FieldRecord>| {
        if depth == MAX_DEPTH {
            let problem = format!("it is nested more than {MAX_DEPTH} deep");
            return Err(Error::BadColumn { column: record.name.clone(), problem });
        }
        let below = grow(children, record.id, depth + 1)?;
        Field::new(record, below)
    };
    records.into_iter().map(grow_one).collect()
}

fn as_text(metadata: &BTreeMap<String, Vec<u8>>) -> HashMap<String, String> {
    metadata.iter().map(|(key, value)| (key.clone(), String::from_utf8_lossy(value).into_owned())).collect()
}

impl Field {
    fn new(record: Kept<FieldRecord>, children: Vec<Field>) -> Result<Self> {
        let mut field = Self { record: Arc::new(record), children, data_type: DataType::Null, dictionary: None };
        if field.is_blob() {
            field.data_type = blob::descriptor_type();
            return Ok(field);
        }
        field.data_type = guarded(|| Ok::<_, Error>(field.to_codec().data_type())).map_err(|_| Error::BadColumn {
            column: field.name().to_owned(),
            problem: format!("its type {:?} is unknown or incomplete", field.record.logical_type),
        })?;
        Ok(field.with_children(field.children.clone()))
    }

    fn from_codec(field: &codec::Field) -> Result<Self> {
        let record = Kept::decode(&*pb::Field::from(field).encode_to_vec()).expect("both describe one message");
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

    pub(crate) fn leaves(&self) -> Vec<&Field> {
        if self.is_leaf() { vec![self] } else { self.children.iter().flat_map(Self::leaves).collect() }
    }

    pub(crate) fn has_blobs(&self) -> bool {
        self.descendants().any(Self::is_blob)
    }

    /// Whether the user chose an encoding, which only the codec honours.
    pub(crate) fn has_encoding_hints(&self) -> bool {
        self.record.metadata.keys().any(|key| key.starts_with("lance-encoding:"))
    }

    pub(crate) fn edited(&self, edit: impl FnOnce(&mut FieldRecord)) -> Self {
        let mut field = self.clone();
        edit(Arc::<Kept<_>>::make_mut(&mut field.record));
        field
    }

    pub(crate) fn with_children(&self, children: Vec<Field>) -> Self {
        let data_type = match children.is_empty() || self.is_blob() {
            true => self.data_type.clone(),
            false => nested::container_type(&self.data_type, nested::arrow_fields(&children)),
        };
        Self { record: self.record.clone(), children, data_type, dictionary: self.dictionary.clone() }
    }

    pub(crate) fn map_leaves(&self, replace: &mut impl FnMut(&Field) -> Field) -> Self {
        if self.is_leaf() {
            return replace(self);
        }
        self.with_children(self.children.iter().map(|child| child.map_leaves(replace)).collect())
    }

    /// A field of another type in this one's place.
    pub(crate) fn retyped(&self, data_type: DataType) -> Self {
        Self::plain(self.name(), data_type, self.record.nullable)
            .edited(|record| (record.id, record.parent_id) = (self.id(), self.record.parent_id))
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
