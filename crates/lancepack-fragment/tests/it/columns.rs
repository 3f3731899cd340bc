//! Seeded columns of every shape that a fast path knows, and files that hold them.

use std::sync::Arc;

use lancepack_fragment::arrow::array::*;
use lancepack_fragment::arrow::buffer::{NullBuffer, OffsetBuffer};
use lancepack_fragment::arrow::compute::cast;
use lancepack_fragment::arrow::datatypes::{DataType, Field};
use lancepack_fragment::*;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub(crate) const KINDS: usize = 26;
pub(crate) const VERSIONS: [FileVersion; 3] = [FileVersion::V2_0, FileVersion::V2_1, FileVersion::V2_2];
const WORDS: [&str; 8] = ["alpha", "bravo", "charlie", "naïve", "東京", "", "foxtrot", "Ωmega"];

pub(crate) fn column(kind: usize, rows: usize, null_share: f64, seed: u64) -> ArrayRef {
    let rng = &mut StdRng::seed_from_u64(seed);
    let valid: Vec<bool> = (0..rows).map(|_| !rng.random_bool(null_share)).collect();
    let nulls = Some(NullBuffer::from(valid.clone())).filter(|nulls| nulls.null_count() > 0);
    let numbers = |values: Vec<i64>, to: DataType| cast(&Int64Array::new(values.into(), nulls.clone()), &to).unwrap();
    let mut draw = |range: std::ops::Range<i64>| (0..rows).map(|_| rng.random_range(range.clone())).collect::<Vec<_>>();
    let text = |words: std::ops::Range<usize>, rng: &mut StdRng| {
        let mut sentence = || {
            (0..rng.random_range(words.clone())).map(|_| WORDS[rng.random_range(0..8)]).collect::<Vec<_>>().join(" ")
        };
        Arc::new(valid.iter().map(|valid| valid.then(&mut sentence)).collect::<StringArray>()) as ArrayRef
    };
    let item = |data_type| Arc::new(Field::new_list_field(data_type, true));
    match kind {
        0 => numbers(draw(i64::MIN..i64::MAX), DataType::Int64),
        1 => numbers(draw(0..1 << (seed % 62 + 1)), DataType::UInt64),
        2 => numbers(draw(-100..100), DataType::Int8),
        3 => numbers(draw(0..3000), DataType::UInt16),
        4 => numbers((0..rows as i64).map(|row| row / (1 + seed as i64 % 700)).collect(), DataType::Int32),
        5 => numbers(draw(0..9).into_iter().map(|value| value * 0x1234_5678_9abc).collect(), DataType::Int64),
        6 => numbers(vec![7; rows], DataType::Int32),
        7 => numbers(draw(i64::MIN..i64::MAX), DataType::Float64),
        8 => numbers(draw(0..2), DataType::Boolean),
        9 => numbers(draw(0..1 << 40), DataType::Decimal128(30, 2)),
        10 => text(1..2, rng),
        11 => text(0..12, rng),
        12 => cast(&text(50..90, rng), &DataType::LargeUtf8).unwrap(),
        13 | 14 => {
            let mut bytes = || {
                (0..rng.random_range(0..if kind == 13 { 20 } else { 900 })).map(|_| rng.random()).collect::<Vec<u8>>()
            };
            Arc::new(valid.iter().map(|valid| valid.then(&mut bytes)).collect::<BinaryArray>())
        }
        15 | 16 => {
            let width = if kind == 15 { 24 } else { 96 };
            let values = Float32Array::from_iter_values((0..rows * width).map(|_| rng.random()));
            Arc::new(FixedSizeListArray::new(item(DataType::Float32), width as i32, Arc::new(values), nulls))
        }
        17 => {
            let offsets = OffsetBuffer::<i32>::from_lengths(
                valid.iter().map(|&valid| if valid { rng.random_range(0..3) } else { 0 }),
            );
            let items = column(14, offsets[rows] as usize, null_share, seed + 1);
            Arc::new(ListArray::new(item(DataType::Binary), offsets, items, nulls))
        }
        19 => numbers(draw(0..40), DataType::Decimal128(30, 2)),
        20 | 21 => {
            let width = if kind == 20 { 4 } else { 11 };
            let bytes = Vec::from_iter((0..rows * width).map(|_| rng.random_range(0..3u8)));
            Arc::new(FixedSizeBinaryArray::new(width as i32, bytes.into(), nulls))
        }
        22 => Arc::new(FixedSizeListArray::new(
            item(DataType::UInt16),
            3,
            column(3, 3 * rows, null_share / 2.0, seed + 1),
            nulls,
        )),
        23 => numbers(vec![1; rows], DataType::Boolean),
        24 => Arc::new(FixedSizeListArray::new(item(DataType::Boolean), 5, column(8, 5 * rows, 0.0, seed + 1), nulls)),
        25 => packed_structs(rows, None, seed),
        _ => {
            let child = |name, kind| {
                let array = column(kind, rows, null_share, seed + 1);
                (Arc::new(Field::new(name, array.data_type().clone(), true)), array)
            };
            Arc::new(StructArray::from(vec![child("vector", 16), child("name", 11)]))
        }
    }
}

/// A struct whose one member is a packed struct with these `nulls`.
pub(crate) fn packed_structs(rows: usize, nulls: Option<NullBuffer>, seed: u64) -> ArrayRef {
    let members = [2, 7, 21].map(|kind| column(kind, rows, 0.0, seed + 1));
    let fields =
        members.iter().zip(["a", "b", "c"]).map(|(member, name)| Field::new(name, member.data_type().clone(), true));
    let packed = StructArray::new(fields.collect(), members.to_vec(), nulls);
    let field =
        Field::new("packed", packed.data_type().clone(), true).with_metadata([("packed".into(), "true".into())].into());
    Arc::new(StructArray::from(vec![(Arc::new(field), Arc::new(packed) as ArrayRef)]))
}

pub(crate) fn schema_of(array: &ArrayRef) -> Schema {
    Schema::from_arrow(&arrow::datatypes::Schema::new(vec![Field::new("value", array.data_type().clone(), true)]))
        .unwrap()
}

pub(crate) fn files_of(store: &Store, file: &WrittenFile) -> FragmentFiles {
    FragmentFiles::new(vec![DataFileRef::new(store.clone(), &file.path, file.field_ids.clone())], file.rows as u32)
}

/// Writes a file, through the codec alone or through our kernels.
pub(crate) async fn write(
    store: &Store,
    array: &ArrayRef,
    version: FileVersion,
    by_codec: bool,
    workers: &Workers,
) -> WrittenFile {
    let schema = schema_of(array);
    let path = store.options().environment.uuid().to_string();
    let mut writer = FileWriter::create(store, &path, schema.clone(), version, workers).unwrap();
    writer.write(&RecordBatch::try_new(Arc::new(schema.to_arrow()), vec![array.clone()]).unwrap()).await.unwrap();
    let file = writer.finish().await.unwrap();
    if !by_codec {
        return file;
    }
    let mut options = RewriteOptions::new(version);
    let all = 0..file.rows as u32;
    options.reencode_only = true;
    let slices = [Slice::new(files_of(store, &file), vec![all])];
    rewrite(store, &format!("{path}.codec"), &schema, &slices, &options, workers).await.unwrap().0
}

pub(crate) fn scratch() -> (tempfile::TempDir, Store) {
    let directory = tempfile::tempdir().unwrap();
    let mut options = StoreOptions::default();
    options.fsync = false;
    let store = Store::open(directory.path().to_str().unwrap(), &options).unwrap();
    (directory, store)
}
