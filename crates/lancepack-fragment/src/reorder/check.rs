//! Compares reordered fragments with their sources, through the reference codec.
//!
//! Looking each row up would read the sources at random. Instead each side is read in its own order, and sums the
//! hashes of its values, each hashed together with the position that its row had in the sources.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::quality::FixedState;
use lancepack_core::catch_panics;
use lancepack_rows::Permutation;
use lancepack_store::{Store, Workers};

use crate::blob::Locator;
use crate::descriptor::{Descriptor, descriptors};
use crate::rewrite::{Piece, for_each_piece};
use crate::{Error, Field, FragmentFiles, FragmentReader, Result, Slice, nested};

/// Each column has this many sums, for stretches of the old positions, so that a difference can be placed.
const STRETCHES: u64 = 256;
/// Arrow's row format takes many times the bytes of a list of small numbers.
const COPIES: u64 = 16;
/// Each column has its sums in memory, and the fewer columns a batch has, the more rows.
const COLUMNS_AT_ONCE: usize = 256;

/// The sums of one side.
struct Sums {
    fields: Vec<Field>,
    rows: u64,
    /// The old position of each row, unless this is the old side.
    permutation: Option<Permutation>,
    workers: Workers,
    sums: Mutex<Vec<[u64; STRETCHES as usize]>>,
}

/// Fails unless the rows of `reordered` are those of `slices` in the order of `permutation`, in every one of `fields`,
/// blobs included. `directory` is where most of the files are.
pub async fn check_reordering(
    directory: &Store,
    fields: &[Field],
    slices: &[Slice],
    permutation: &Permutation,
    reordered: Vec<FragmentFiles>,
    workers: &Workers,
) -> Result<()> {
    let whole = |files: FragmentFiles| Slice::new(files.clone(), vec![0..files.physical_rows; 1]);
    let reordered: Vec<_> = reordered.into_iter().map(whole).collect();
    for fields in fields.chunks(COLUMNS_AT_ONCE) {
        check_columns(directory, fields, [slices, &reordered], permutation, workers).await?;
    }
    Ok(())
}

async fn check_columns(
    directory: &Store,
    fields: &[Field],
    [slices, reordered]: [&[Slice]; 2],
    permutation: &Permutation,
    workers: &Workers,
) -> Result<()> {
    let rows = u64::from(permutation.rows());
    let differs = |field: &Field, row| Error::RewriteDiffers {
        file: format!("group of files in {}", directory.uri()),
        column: field.name().to_owned(),
        row,
    };
    let mut sides = Vec::new();
    for (slices, permutation) in [(slices, None), (reordered, Some(permutation.clone()))] {
        if let Some(field) = fields.first().filter(|_| slices.iter().map(Slice::row_count).sum::<u64>() != rows) {
            return Err(differs(field, rows));
        }
        let sums = Mutex::new(vec![[0; _]; fields.len()]);
        let side = Arc::new(Sums { fields: fields.to_vec(), rows, permutation, workers: workers.clone(), sums });
        let shared = side.clone();
        for_each_piece(directory, (fields, COPIES), slices, workers, move |piece| shared.clone().add(piece)).await?;
        sides.push(side.sums.lock().expect("nothing panics under the lock").clone());
    }
    for (field, (old, new)) in fields.iter().zip(sides[0].iter().zip(&sides[1])) {
        if let Some(stretch) = old.iter().zip(new).position(|(old, new)| old != new) {
            return Err(differs(field, (stretch as u64 * rows).div_ceil(STRETCHES)));
        }
    }
    Ok(())
}

impl Sums {
    async fn add(self: Arc<Self>, piece: Piece) -> Result<()> {
        let arrays = piece.reader.read(&self.fields, &piece.rows).await?;
        let first = piece.first_row as u32;
        let rows = first..first + crate::ranges::row_count(&piece.rows) as u32;
        let mut positions: Vec<u32> = rows.clone().collect();
        if let Some(permutation) = &self.permutation {
            permutation.for_each(rows, |row, position| positions[(row - first) as usize] = position)?;
        }
        for (index, (field, array)) in self.fields.iter().zip(&arrays).enumerate() {
            let values = self.comparable(&piece.reader, field, array).await?;
            let mut sums = self.sums.lock().expect("nothing panics under the lock");
            for (&position, value) in positions.iter().zip(&values) {
                let sum = &mut sums[index][(u64::from(position) * STRETCHES / self.rows) as usize];
                *sum = sum.wrapping_add(FixedState::default().hash_one((position, value.data())));
            }
        }
        Ok(())
    }

    /// Values as bytes that are equal exactly when the values are. A blob stands for a hash of its bytes.
    async fn comparable(&self, reader: &FragmentReader, field: &Field, array: &ArrayRef) -> Result<Rows> {
        let mut leaves = Vec::new();
        for (leaf, array) in nested::leaves(field, array) {
            if !leaf.is_blob() {
                leaves.push(array);
                continue;
            }
            let mut locator = Locator::new(reader, leaf);
            let mut hashes = Vec::new();
            for blob in descriptors(&array).collect::<Vec<_>>() {
                hashes.push(match blob {
                    Some(blob) => Some(self.hash_blob(&mut locator, &blob).await?),
                    None => None,
                });
            }
            leaves.push(Arc::new(UInt64Array::from(hashes)));
        }
        let hashed = |leaf: &Field| if leaf.is_blob() { leaf.retyped(DataType::UInt64) } else { leaf.clone() };
        let field = field.map_leaves(&mut { hashed }).with_maps_as_lists();
        let convert = || {
            let array = nested::with_leaves(&field, array, &mut leaves.into_iter())?;
            RowConverter::new(vec![SortField::new(array.data_type().clone())])?.convert_columns(&[array])
        };
        catch_panics(convert).map_err(|problem| reader.damaged(problem))
    }

    async fn hash_blob(&self, locator: &mut Locator<'_>, blob: &Descriptor) -> Result<u64> {
        let mut hasher = FixedState::default().build_hasher();
        if blob.is_reference() {
            (&blob.uri, blob.position, blob.size).hash(&mut hasher);
            return Ok(hasher.finish());
        }
        let (source, bytes) = locator.locate(blob).await?;
        let step = self.workers.page_bytes();
        for start in bytes.clone().step_by(step as usize) {
            source.read(start..bytes.end.min(start + step)).await?.hash(&mut hasher);
        }
        Ok(hasher.finish())
    }
}
