//! What must change in a table's manifests and references when its files are copied to another place.

use std::sync::Arc;

use bytes::Bytes;
use lancepack_core::Error as FileError;
use lancepack_core::wire::{WithUnknownFields, footer_position, put_framed, short_footer};
use lancepack_store::Store;
use prost::Message;
use prost::encoding::message;
use serde_json::{Map, Value};

use crate::manifest::{FOOTER_MINOR_VERSION, flags, message_at, proto, section, split_off_fragments};
use crate::references::{MAIN, Reference, reference_name};
use crate::snapshot::MARK;
use crate::{Error, PlainCommitter, Result, Sibling, Snapshot, Table, Version};

/// Where the files of one branch go. A base path inside the source keeps its place in the copy. The files under any other
/// base path move into the branch's own directory, so that the copy needs nothing else.
#[derive(Clone)]
pub struct Relocation {
    /// The source's main directory. Without one, the branch becomes a table of its own.
    source: Option<Store>,
    destination: Store,
    /// The branch's directory in the copy, with a final slash unless it is empty.
    own: String,
}

impl Relocation {
    /// For `branch` of the table in `main`, all of which is copied to `destination`.
    pub fn within(main: &Store, branch: &Table, destination: &Store) -> Self {
        let own = as_prefix(main.path_to(branch.store()).unwrap_or_default());
        Self { source: Some(main.clone()), destination: destination.clone(), own }
    }

    /// For a branch that becomes the table at `destination`.
    pub fn alone(destination: &Store) -> Self {
        Self { source: None, destination: destination.clone(), own: String::new() }
    }

    /// The branch's directory from the root of the copy, to which a path can be appended.
    pub fn prefix(&self) -> &str {
        &self.own
    }

    /// The branch's copy and its versions, of which there may be none yet. `source` decides how new manifests are named.
    pub async fn open_copy(&self, source: &Table) -> Result<(Table, Vec<Version>)> {
        let store = self.destination.child(&self.own)?;
        match Table::open_store(store.clone()).await {
            Err(Error::NotATable { .. }) => {
                let mut table = Table::not_yet_created(store, Arc::new(PlainCommitter));
                table.manifests.has_inverted_names = source.manifests.has_inverted_names;
                Ok((table, Vec::new()))
            }
            opened => {
                let table = opened?;
                table.versions().await.map(|versions| (table, versions))
            }
        }
    }

    fn inside(&self, base: &Store) -> Option<String> {
        self.source.as_ref()?.path_to(base)
    }

    /// For the absolute `name` of a file or an index directory that `snapshot` needs: its base path, its path from there,
    /// and its path in the copy.
    pub fn place(&self, snapshot: &Snapshot, name: &str) -> Result<(Store, String, String)> {
        let below =
            snapshot.0.bases.iter().filter_map(|(id, base)| Some((id, base, name.strip_prefix(&base.name_of(""))?)));
        let Some((id, base, path)) = below.min_by_key(|(.., path)| path.len()) else {
            return Err(Error::damaged(snapshot.manifest_name(), format!("{name} is under none of its base paths")));
        };
        let is_plain = snapshot.record.bases.iter().any(|base| Some(base.id) == *id && !base.is_table_root);
        let has_directory = |(first, _): (&str, _)| ["data", "_deletions", Sibling::DIRECTORY].contains(&first);
        let prefix = match self.inside(base) {
            Some(inside) => as_prefix(inside),
            None if !is_plain || path.split_once('/').is_some_and(has_directory) => self.own.clone(),
            None if uuid::Uuid::try_parse(path).is_ok() => format!("{}_indices/", self.own),
            None => format!("{}data/", self.own),
        };
        Ok((base.clone(), path.to_owned(), prefix + path))
    }

    /// The copy's manifest, given the `stored` manifest of `snapshot`. Only what names a place changes.
    pub fn manifest(&self, snapshot: &Snapshot, stored: &Bytes) -> Result<Bytes> {
        let file = snapshot.manifest_name();
        flags::check(snapshot.record.writer_flags | snapshot.record.reader_flags, flags::WRITABLE, &file)?;
        let leaves_its_table = self.source.is_none() && snapshot.record.branch.is_some();
        if snapshot.record.bases.is_empty() && !leaves_its_table && !snapshot.config().contains_key(MARK) {
            return Ok(stored.clone());
        }
        let (position, mut record) = (footer_position(stored), WithUnknownFields::<proto::Manifest>::default());
        let fragments = split_off_fragments(message_at(stored, position, &file)?, &mut record)
            .map_err(|error| Error::damaged(&file, error))?;
        record.config.remove(MARK);
        record.branch.take_if(|_| leaves_its_table);
        let outside = self.move_bases(snapshot, &mut record.bases)?;
        let bring_home = |base_id: &mut Option<u32>| _ = base_id.take_if(|id| outside.contains(id));

        // The sections before the record stay where they are, since the record has their positions.
        let mut bytes = stored[..position.unwrap_or_default() as usize].to_vec();
        if snapshot.record.indices_position.is_some() {
            let mut indices: proto::Indices = section(stored, record.indices_position, &file)?;
            indices.segments.iter_mut().for_each(|segment| bring_home(&mut segment.base_id));
            record.indices_position = Some(bytes.len() as u64);
            put_framed(&mut bytes, &indices);
        }
        let mut encoded = record.encode_to_vec();
        for fragment in fragments {
            let mut fragment =
                WithUnknownFields::<proto::Fragment>::decode(fragment).map_err(|error| Error::damaged(&file, error))?;
            fragment.files.iter_mut().for_each(|file| bring_home(&mut file.base_id));
            fragment.deletions.iter_mut().for_each(|deletions| bring_home(&mut deletions.base_id));
            message::encode(proto::FRAGMENTS_TAG, &fragment, &mut encoded);
        }
        let footer = short_footer(bytes.len() as u64, FOOTER_MINOR_VERSION);
        bytes.extend((encoded.len() as u32).to_le_bytes().into_iter().chain(encoded).chain(footer));
        Ok(bytes.into())
    }

    /// Points the base paths to the copy, and returns the ids of those that lay outside the source.
    fn move_bases(&self, snapshot: &Snapshot, bases: &mut Vec<WithUnknownFields<proto::Base>>) -> Result<Vec<u32>> {
        let (mut outside, mut kept) = (Vec::new(), Vec::new());
        for mut base in std::mem::take(bases) {
            let inside = self.inside(&snapshot.0.bases[&Some(base.id)]);
            outside.extend(inside.is_none().then_some(base.id));
            let mut files = snapshot.fragments().iter().flat_map(|fragment| &fragment.0.files);
            // Descriptors of blobs name base paths by their ids. External blobs stay under theirs.
            let may_have_managed_blobs =
                snapshot.has_managed_blobs() && (base.is_table_root || files.any(|file| file.base_id == Some(base.id)));
            match inside {
                Some(path) => base.path = self.destination.child(&path)?.uri(),
                None if may_have_managed_blobs => base.path = self.destination.child(&self.own)?.uri(),
                None if base.is_table_root => continue,
                None => {}
            }
            kept.push(base);
        }
        *bases = kept;
        Ok(outside)
    }
}

fn as_prefix(directory: String) -> String {
    if directory.is_empty() { directory } else { directory + "/" }
}

impl Snapshot {
    /// Whether `other` stems from the same commit as this version, in this table or in a copy.
    pub fn is_same_commit(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.record, &other.record);
        // A manifest that a repair has rebuilt has another time.
        (ours.version, &ours.transaction_file) == (theirs.version, &theirs.transaction_file)
            && (!ours.transaction_file.is_empty() || ours.timestamp == theirs.timestamp)
    }
}

/// The file of a tag or a branch.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StoredReference {
    /// The file's path from the main directory.
    pub path: String,
    /// The name of the branch that the file declares, unless it is a tag's.
    pub declares: Option<String>,
    /// The branch of the version that it names or starts from, unless that is the main one.
    pub branch: Option<String>,
    /// That version.
    pub version: Version,
    fields: Map<String, Value>,
}

impl StoredReference {
    /// The file in a copy, where the version's manifest may have another size, and may be on the main branch.
    pub fn in_copy(&self, manifest_bytes: Option<u64>, is_on_main: bool) -> Vec<u8> {
        let mut fields = self.fields.clone();
        fields.extend(manifest_bytes.map(|size| ("manifestSize".to_owned(), size.into())));
        fields.get_mut("branch").filter(|_| is_on_main).map(Value::take);
        serde_json::to_vec_pretty(&fields).expect("it was JSON")
    }
}

impl Table {
    /// The tags and the branches of the whole table.
    pub async fn stored_references(&self) -> Result<Vec<StoredReference>> {
        let (main, mut references) = (self.main_directory().await?.0, Vec::new());
        for path in self.reference_files().await?.into_iter().map(|entry| entry.path) {
            let declares = path.strip_prefix("_refs/branches/").and_then(reference_name);
            if declares.is_none() && path.strip_prefix("_refs/tags/").and_then(reference_name).is_none() {
                continue;
            }
            let bytes = match main.read(&path).await {
                // It has been deleted since the listing.
                Err(FileError::Missing { .. }) => continue,
                bytes => bytes?,
            };
            let damaged = |error| Error::damaged(main.name_of(&path), error);
            let Reference { branch, version } = serde_json::from_slice(&bytes).map_err(damaged)?;
            let (branch, fields) =
                (branch.filter(|name| name != MAIN), serde_json::from_slice(&bytes).map_err(damaged)?);
            references.push(StoredReference { path, declares, branch, version, fields });
        }
        Ok(references)
    }
}
