//! An order of rows: its keys, as people type them and as a file name records them.

use std::fmt;

use arrow::datatypes::DataType;
use lancepack_fragment::path::{quote, split};
use lancepack_fragment::{Field, Schema};
use snafu::Snafu;

/// An order must fit in a file name.
const MOST_KEYS: usize = 16;
/// These extension types are stored as bytes that do not compare as their values do.
const UNORDERED_EXTENSIONS: [&str; 3] = ["lance.json", "arrow.json", "lance.bfloat16"];

/// A key that rows cannot be ordered by.
#[derive(Debug, Snafu)]
#[snafu(display("rows cannot be ordered by {key:?}: {problem}"))]
pub struct BadKey {
    /// The key, as it was typed.
    pub key: String,
    /// What is wrong with the key.
    pub problem: String,
}

/// Keys to sort rows by, or to cluster them by. Nulls come last, and rows with equal keys keep their order.
#[derive(Debug, Clone, PartialEq)]
pub struct Order {
    pub(crate) keys: Vec<Key>,
    is_clustered: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Key {
    /// The fields from a top-level one, through structs, down to the one with the values.
    pub path: Vec<Field>,
    pub is_descending: bool,
}

impl Order {
    /// Sorts by the first key, then by the second, and so on. `keys` are such as `tenant, meta.time DESC`.
    pub fn sort_by(keys: &str, schema: &Schema) -> Result<Self, BadKey> {
        Self::parse(keys, schema, false)
    }

    /// Follows a Hilbert curve over the ranks of `keys`, so that near rows are near in each of them.
    pub fn cluster_by(keys: &str, schema: &Schema) -> Result<Self, BadKey> {
        Self::parse(keys, schema, true)
    }

    fn parse(text: &str, schema: &Schema, is_clustered: bool) -> Result<Self, BadKey> {
        let mut keys: Vec<Key> = Vec::new();
        for typed in split(text, ',').into_iter().filter(|typed| !typed.is_empty()) {
            let check = |key: Key| match () {
                _ if keys.iter().any(|earlier| earlier.path == key.path) => Err("it is named twice".to_owned()),
                _ if keys.len() == MOST_KEYS => Err(format!("there can be {MOST_KEYS} keys at most")),
                _ if is_clustered && key.is_descending => Err("clustering has no direction; leave DESC out".to_owned()),
                _ => Ok(key),
            };
            keys.push(
                Key::parse(typed, schema).and_then(check).map_err(|problem| BadKey { key: typed.into(), problem })?,
            );
        }
        match keys.len() {
            0 => Err(BadKey { key: text.into(), problem: "it names no column".into() }),
            // A curve through one dimension is a line.
            count => Ok(Self { keys, is_clustered: is_clustered && count > 1 }),
        }
    }

    /// Whether the order follows a curve, instead of sorting by one key after another.
    pub fn is_clustered(&self) -> bool {
        self.is_clustered
    }

    /// The ids of the fields that decide the order: each key, and the structs above it.
    pub fn field_ids(&self) -> impl Iterator<Item = i32> + '_ {
        self.keys.iter().flat_map(|key| &key.path).map(Field::id)
    }

    /// A short form for file names, such as `s3_5d`. The code has field ids, so it survives the renaming of columns.
    pub fn code(&self) -> String {
        let code = |key: &Key| format!("{}{}", key.leaf().id(), if key.is_descending { "d" } else { "" });
        format!("{}{}", if self.is_clustered { 'c' } else { 's' }, Vec::from_iter(self.keys.iter().map(code)).join("_"))
    }

    /// The order that has this [code](Self::code), if the schema still has its keys.
    pub fn from_code(code: &str, schema: &Schema) -> Option<Self> {
        let key = |code: &str| {
            let id: i32 = code.strip_suffix('d').unwrap_or(code).parse().ok()?;
            let mut path: Vec<Field> = Vec::new();
            while path.last().is_none_or(|last| last.id() != id) {
                let fields = path.last().map_or(schema.fields(), Field::children);
                path.push(fields.iter().find(|field| field.descendants().any(|below| below.id() == id))?.clone());
            }
            Key::checked(path, code.ends_with('d')).ok()
        };
        let keys = code.strip_prefix(['c', 's'])?.split('_').map(key).collect::<Option<_>>()?;
        Some(Self { keys, is_clustered: code.starts_with('c') })
    }

    /// The top-level field of each key.
    pub fn columns(&self) -> Vec<Field> {
        self.keys.iter().map(|key| key.path[0].clone()).collect()
    }
}

/// The keys, as they could be typed.
impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = |key: &Key| {
            let names = Vec::from_iter(key.path.iter().map(|field| quote(field.name())));
            names.join(".") + if key.is_descending { " DESC" } else { "" }
        };
        f.write_str(&Vec::from_iter(self.keys.iter().map(typed)).join(", "))
    }
}

impl Key {
    fn leaf(&self) -> &Field {
        self.path.last().expect("a path has a field")
    }

    fn parse(typed: &str, schema: &Schema) -> Result<Self, String> {
        // A column may be called "item desc".
        if let Some(field) = schema.field(typed) {
            return Self::checked(vec![field.clone()], false);
        }
        if before(typed, "nulls first").is_some() {
            return Err("nulls always come last".into());
        }
        let typed = before(typed, "nulls last").unwrap_or(typed);
        let directions = [("asc", false), ("ascending", false), ("desc", true), ("descending", true)];
        let direction =
            directions.into_iter().find_map(|(word, is_descending)| Some((before(typed, word)?, is_descending)));
        let (name, is_descending) = direction.unwrap_or((typed, false));
        Self::checked(schema.find_path(name)?, is_descending)
    }

    fn checked(path: Vec<Field>, is_descending: bool) -> Result<Self, String> {
        let key = Self { path, is_descending };
        let leaf = key.leaf().to_arrow();
        let values = match leaf.data_type() {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        let is_struct = |field: &Field| matches!(field.to_arrow().data_type(), DataType::Struct(_));
        let extension = leaf.extension_type_name().filter(|name| UNORDERED_EXTENSIONS.contains(name));
        match extension {
            _ if key.path.iter().any(|field| field.is_blob() || field.has_blob_storage_class()) => {
                Err("it is a blob".into())
            }
            _ if !key.path[..key.path.len() - 1].iter().all(is_struct) => Err("it is inside a list or a map".into()),
            _ if is_struct(key.leaf()) => Err("it is a struct; name its fields, with a dot before each".into()),
            _ if values.is_nested() => Err("it is a list, a vector or a map, and those have no order".into()),
            Some(name) => Err(format!("values of type {name} have no order")),
            None => Ok(key),
        }
    }
}

/// What comes before `words` at the end of `text`, in any case and with any spacing.
fn before<'a>(text: &'a str, words: &str) -> Option<&'a str> {
    words.rsplit(' ').try_fold(text, |text, word| {
        let (rest, last) = text.rsplit_once(char::is_whitespace)?;
        last.eq_ignore_ascii_case(word).then(|| rest.trim_end())
    })
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{Field as ArrowField, Schema as ArrowSchema};

    use super::*;

    fn schema() -> Schema {
        let number = |name| ArrowField::new(name, DataType::Int32, true);
        let mut fields = Vec::from_iter(["id", "item desc", "a,b", "v1-2", "user's"].map(number));
        fields.push(ArrowField::new_struct("meta", vec![number("Time"), number("x \"y\"")], true));
        fields.push(ArrowField::new_list("tags", number("item"), true));
        Schema::from_arrow(&ArrowSchema::new(fields)).unwrap()
    }

    #[test]
    fn keys_are_read_as_people_type_them_and_survive_their_code() {
        for (typed, expected) in [
            ("id", "id"),
            (" ID  asc ,meta.time\tDesc NULLS  LAST, ", "id, meta.Time DESC"),
            ("item desc, user's, v1-2 descending", r#""item desc", "user's", "v1-2" DESC"#),
            ("item desc desc, `a,b`", r#""item desc" DESC, "a,b""#),
            (r#"'meta' . "x ""y""""#, r#"meta."x ""y""""#),
        ] {
            let order = Order::sort_by(typed, &schema()).unwrap();
            assert_eq!(order.to_string(), expected);
            assert_eq!(Order::sort_by(expected, &schema()).unwrap(), order);
            assert_eq!(Order::from_code(&order.code(), &schema()), Some(order));
        }
        assert_eq!(Order::sort_by("id, meta.time desc", &schema()).unwrap().code(), "s0_6d");
        assert_eq!(
            ["id, meta.time", "id"].map(|keys| Order::cluster_by(keys, &schema()).unwrap().code()),
            ["c0_6", "s0"]
        );
        assert_eq!(["s99", "s", "x0", "s9"].map(|code| Order::from_code(code, &schema())), [None, None, None, None]);
    }

    #[test]
    fn a_key_that_cannot_be_used_is_named_with_its_problem() {
        for (typed, key, problem) in [
            ("id, nope", "nope", "there is no \"nope\" among [\"id\""),
            ("id.x", "id.x", "there is no \"x\""),
            ("tags", "tags", "a list"),
            ("tags.item", "tags.item", "inside a list"),
            ("meta", "meta", "a struct"),
            ("id, ID", "ID", "twice"),
            ("id nulls first", "id nulls first", "nulls always come last"),
            ("id, v1-2 desc", "v1-2 desc", "no direction"),
            (" , ", " , ", "no column"),
        ] {
            let error = Order::cluster_by(typed, &schema()).unwrap_err();
            assert!(error.key == key && error.problem.contains(problem), "{typed}: {error}");
        }
    }
}
