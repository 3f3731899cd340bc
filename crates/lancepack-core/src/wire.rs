//! What manifests, data files and index files have in common: protobuf messages that keep the fields we do not know,
//! the stored form of a schema, and the framing around them.

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, bytes as length_delimited, decode_varint, encode_key, encode_varint};
use prost::{DecodeError, Message};

/// A message that lists the field numbers it declares.
pub trait Declared: Message + Default {
    /// Whether the message has a field with this number.
    fn declares(tag: u32) -> bool;
}

/// Declares protobuf messages, with one `tag => name: type = [prost's attribute]` for each field.
/// [`WithUnknownFields`](crate::wire::WithUnknownFields) can wrap each of them.
#[macro_export]
macro_rules! messages {
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident {
        $($(#[$field_doc:meta])* $tag:literal => $field:ident: $type:ty = [$($kind:tt)*],)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, ::prost::Message)]
        $visibility struct $name {
            $($(#[$field_doc])* #[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }
        impl $crate::wire::Declared for $name {
            fn declares(tag: u32) -> bool {
                [$($tag),*].contains(&tag)
            }
        }
    )*};
}

/// A message together with its unknown fields, which it writes back as it read them.
#[derive(Debug, Clone, Default, PartialEq, derive_more::Deref, derive_more::DerefMut)]
pub struct WithUnknownFields<M> {
    #[deref]
    #[deref_mut]
    known: M,
    unknown: Vec<u8>,
}

impl<M> From<M> for WithUnknownFields<M> {
    fn from(known: M) -> Self {
        Self { known, unknown: Vec::new() }
    }
}

impl<M> WithUnknownFields<M> {
    /// Whether the message had fields that `M` does not declare.
    pub fn has_unknown_fields(&self) -> bool {
        !self.unknown.is_empty()
    }
}

impl<M: Declared> Message for WithUnknownFields<M> {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        self.known.encode_raw(buf);
        buf.put_slice(&self.unknown);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buf: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        use prost::encoding::{fixed32, fixed64};
        if M::declares(tag) {
            return self.known.merge_field(tag, wire_type, buf, context);
        }
        match wire_type {
            WireType::Varint => {
                encode_key(tag, wire_type, &mut self.unknown);
                encode_varint(decode_varint(buf)?, &mut self.unknown);
            }
            WireType::ThirtyTwoBit => {
                let mut value = 0;
                fixed32::merge(wire_type, &mut value, buf, context)?;
                fixed32::encode(tag, &value, &mut self.unknown);
            }
            WireType::SixtyFourBit => {
                let mut value = 0;
                fixed64::merge(wire_type, &mut value, buf, context)?;
                fixed64::encode(tag, &value, &mut self.unknown);
            }
            // Groups do not exist in proto3, so they fail here as the wrong wire type.
            _ => {
                let mut value = Vec::new();
                length_delimited::merge(wire_type, &mut value, buf, context)?;
                length_delimited::encode(tag, &value, &mut self.unknown);
            }
        }
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        self.known.encoded_len() + self.unknown.len()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

messages! {
    /// One field of a schema, as manifests and files store it.
    pub struct FieldRecord {
        /// The field's name.
        2 => name: String = [string],
        /// The field's id, which survives renames.
        3 => id: i32 = [int32],
        /// The id of the parent field, or -1 for a top-level field.
        4 => parent_id: i32 = [int32],
        /// Lance's name for the field's Arrow type.
        5 => logical_type: String = [string],
        /// Whether the field may be null.
        6 => nullable: bool = [bool],
        /// How legacy files encode the field.
        7 => legacy_encoding: i32 = [int32],
        /// Where a legacy table has its dictionary values.
        8 => dictionary: Option<DictionaryPlace> = [message, optional],
        /// The field's Arrow extension type, if any.
        9 => extension_name: String = [string],
        /// The Arrow metadata, as pairs of keys and values.
        10 => metadata: std::collections::BTreeMap<String, Vec<u8>> = [btree_map = "string, bytes"],
        /// `blob` if a balanced table keeps the field in its sibling dataset.
        11 => storage_class: String = [string],
    }
    /// Where a legacy table keeps the values of a dictionary field.
    pub struct DictionaryPlace {
        /// The position of the values in the manifest or file.
        1 => position: u64 = [uint64],
        /// How many values there are.
        2 => count: u64 = [uint64],
    }
    /// A schema as files store it. A manifest has the same two fields under the same numbers.
    pub struct SchemaRecord {
        /// Every field, parents first.
        1 => fields: Vec<WithUnknownFields<FieldRecord>> = [message, repeated],
        /// The Arrow metadata, as pairs of keys and values.
        5 => metadata: std::collections::BTreeMap<String, Vec<u8>> = [btree_map = "string, bytes"],
    }
}

/// The last four bytes of every Lance file.
pub const MAGIC: &[u8; 4] = b"LANC";

/// The footer that manifests and legacy files share: where the last message starts, a version and the magic.
pub fn short_footer(position: u64, minor: u16) -> Vec<u8> {
    [&position.to_le_bytes()[..], &[0, 0], &minor.to_le_bytes(), MAGIC].concat()
}

/// The position that a short footer at the end of `tail` points to.
pub fn footer_position(tail: &[u8]) -> Option<u64> {
    let footer = tail.last_chunk::<16>().filter(|footer| footer.ends_with(MAGIC))?;
    Some(little_endian(&footer[..8]))
}

/// Appends a message behind its 32-bit length.
pub fn put_framed(out: &mut Vec<u8>, message: &impl Message) {
    out.extend((message.encoded_len() as u32).to_le_bytes());
    message.encode_raw(out);
}

/// The message that [`put_framed`] wrote at `position`.
pub fn framed(bytes: &[u8], position: u64) -> Option<&[u8]> {
    let (length, rest) = bytes.get(usize::try_from(position).ok()?..)?.split_first_chunk::<4>()?;
    rest.get(..u32::from_le_bytes(*length) as usize)
}

/// An unsigned integer of up to eight bytes.
#[inline]
pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_fields_of_every_wire_type_come_back_byte_for_byte() {
        let unknown = b"\x60\x81\x01\x6d\x01\x02\x03\x04\x71\x01\x02\x03\x04\x05\x06\x07\x08\xfa\x07\x02hi";
        let bytes = [b"\x12\x02id", &unknown[..]].concat();
        let field = WithUnknownFields::<FieldRecord>::decode(&*bytes).unwrap();
        assert_eq!(field.name, "id");
        assert_eq!(field.encode_to_vec(), bytes);
    }
}
