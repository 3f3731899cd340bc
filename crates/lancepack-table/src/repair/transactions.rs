//! The transactions that other writers commit, in the detail that it takes to apply one again.

use std::collections::BTreeMap;

use lancepack_core::messages;
use lancepack_core::wire::{FieldRecord, WithUnknownFields};

use crate::manifest::Generation;
use crate::manifest::proto::{self, Append, CreateIndex, Delete, Opaque, Reserve, Restore, transaction};

type Fragment = WithUnknownFields<proto::Fragment>;

messages! {
    pub(crate) struct NewContent {
        1 => fragments: Vec<Fragment> = [message, repeated],
        2 => fields: Vec<WithUnknownFields<FieldRecord>> = [message, repeated],
        3 => schema_metadata: BTreeMap<String, Vec<u8>> = [btree_map = "string, bytes"],
    }
    pub(crate) struct Overwrite {
        1 => fragments: Vec<Fragment> = [message, repeated],
        2 => fields: Vec<WithUnknownFields<FieldRecord>> = [message, repeated],
        3 => schema_metadata: BTreeMap<String, Vec<u8>> = [btree_map = "string, bytes"],
        4 => config: BTreeMap<String, String> = [btree_map = "string, string"],
    }
    pub(crate) struct Project {
        1 => fields: Vec<WithUnknownFields<FieldRecord>> = [message, repeated],
    }
    pub(crate) struct Update {
        1 => removed_ids: Vec<u64> = [uint64, repeated],
        2 => updated: Vec<Fragment> = [message, repeated],
        3 => new: Vec<Fragment> = [message, repeated],
        5 => merged_generations: Vec<Generation> = [message, repeated],
        9 => changed_offset_lists: BTreeMap<u64, Offsets> = [btree_map = "uint64, message"],
        10 => changed_offset_bitmaps: BTreeMap<u64, Vec<u8>> = [btree_map = "uint64, bytes"],
    }
    pub(crate) struct UpdateMemWal {
        1 => merged_generations: Vec<Generation> = [message, repeated],
    }
    pub(crate) struct Offsets {
        1 => offsets: Vec<u32> = [uint32, repeated],
    }
    pub(crate) struct UpdateConfig {
        1 => upserted: BTreeMap<String, String> = [btree_map = "string, string"],
        2 => removed: Vec<String> = [string, repeated],
        6 => config: Option<MapChange> = [message, optional],
        7 => table_metadata: Option<MapChange> = [message, optional],
        8 => schema_metadata: Option<MapChange> = [message, optional],
    }
    pub(crate) struct MapChange {
        1 => entries: Vec<EntryChange> = [message, repeated],
        2 => replaces_all: bool = [bool],
    }
    pub(crate) struct EntryChange {
        1 => key: String = [string],
        2 => value: Option<String> = [string, optional],
    }
}

transaction! {
    "100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112";
    100 => Append(Append),
    101 => Delete(Delete),
    102 => Overwrite(WithUnknownFields<Overwrite>),
    103 => CreateIndex(CreateIndex),
    104 => Rewrite(Opaque),
    105 => Merge(NewContent),
    106 => Restore(Restore),
    107 => Reserve(Reserve),
    108 => Update(Update),
    109 => Project(Project),
    110 => UpdateConfig(WithUnknownFields<UpdateConfig>),
    111 => DataReplacement(proto::DataReplacement),
    112 => UpdateMemWal(UpdateMemWal),
}

impl Operation {
    /// Whether the operation only moved rows or columns to other files, as a compaction or a fold does.
    pub(super) fn keeps_values(&self) -> bool {
        matches!(
            self,
            Self::Rewrite(_) | Self::DataReplacement(proto::DataReplacement { changes_values: Some(false), .. })
        )
    }
}

impl MapChange {
    pub(super) fn apply<V: From<String>>(self, map: &mut BTreeMap<String, V>) {
        map.retain(|_, _| !self.replaces_all);
        for EntryChange { key, value } in self.entries {
            match value {
                Some(value) => map.insert(key, value.into()),
                None => map.remove(&key),
            };
        }
    }
}
