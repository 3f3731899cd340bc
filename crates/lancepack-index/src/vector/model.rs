//! What training gave a vector index: its centroids and its quantizer.

use arrow::datatypes::DataType;
use bytes::Bytes;
use lancepack_fragment::FileReader;
use lancepack_table::IndexSegment;
use lancepack_vector::{Centroids, ProductQuantizer, RabitQuantizer, Rotation, ScalarQuantizer};
use prost::Message;
use serde_json::Value;

use super::codes::CodeLayout;
use super::partitions::{IVF_KEY, Partitions};
use super::settings::{Compression, STORAGE_KEY, Settings, first_description};
use super::tensor::Tensor;
use crate::Result;
use crate::files::{metadata_value, required_metadata};

/// The column of an index that keeps its vectors as they are.
pub(super) const FLAT: &str = "flat";

/// A model as its files hold it. Lance merges only segments whose models are equal, so it is passed on unchanged.
#[derive(Clone)]
pub(super) struct StoredModel {
    pub centroids: Tensor,
    /// Describes the quantizer, and numbers the global buffers that it needs.
    pub storage: Value,
    /// The text of `storage` exactly as the file has it, since parsing and printing may change the last digit of a
    /// number.
    pub storage_text: String,
    /// The global buffers after the first, which says where the partitions are.
    pub buffers: Vec<Bytes>,
    /// The distance that the file of codes names. Older releases say L2 there for cosine.
    pub distance_name: String,
    /// The type of the stored values, if vectors are kept as they are.
    pub flat_element: DataType,
}

pub(super) enum Quantizer {
    Flat,
    Product(ProductQuantizer),
    Scalar(ScalarQuantizer),
    Rabit(RabitQuantizer),
}

pub(super) struct Model {
    pub settings: Settings,
    pub stored: StoredModel,
    pub centroids: Centroids,
    pub quantizer: Quantizer,
    pub layout: Option<CodeLayout>,
}

/// The first global buffer that a quantizer may use.
pub(super) const FIRST_MODEL_BUFFER: usize = 2;

/// Whether a segment's codes are of a kind that no current release writes, so that new rows cannot join them.
pub(super) fn is_outdated(settings: &Settings, auxiliary: &FileReader) -> Result<bool> {
    let is_old_rabit = match settings.compression {
        Compression::Rabit { bits, .. } => {
            first_description(auxiliary, STORAGE_KEY)?["query_estimator"] != "raw_query"
                || auxiliary.schema().field(if bits > 1 { "__blocked_ex_codes" } else { "__error_factors" }).is_none()
        }
        _ => false,
    };
    Ok(is_old_rabit || metadata_value(auxiliary, IVF_KEY)? != Some(FIRST_MODEL_BUFFER - 1))
}

impl Model {
    pub(super) async fn read(segment: &IndexSegment, index: &FileReader, auxiliary: &FileReader) -> Result<Self> {
        let record = Partitions::decode(index.buffer(required_metadata(index, IVF_KEY)?).await?);
        let centroids = record.map_err(|error| index.damaged(error))?.centroids.unwrap_or_default();
        let mut buffers = Vec::new();
        for buffer in FIRST_MODEL_BUFFER..auxiliary.buffer_count() {
            buffers.push(auxiliary.buffer(buffer).await?);
        }
        let flat_element = match auxiliary.schema().field(FLAT).map(|field| field.to_arrow().data_type().clone()) {
            Some(DataType::FixedSizeList(item, _)) => item.data_type().clone(),
            _ => DataType::Float32,
        };
        let stored = StoredModel {
            centroids,
            storage: first_description(auxiliary, STORAGE_KEY)?,
            storage_text: metadata_value(auxiliary, STORAGE_KEY)?.unwrap_or_default(),
            buffers,
            distance_name: required_metadata(auxiliary, "distance_type")?,
            flat_element,
        };
        let model = Self::new(Settings::stored(segment, index, auxiliary)?, stored);
        Ok(model.ok_or_else(|| auxiliary.damaged("its quantizer and its centroids do not fit together"))?)
    }

    pub(super) fn new(settings: Settings, stored: StoredModel) -> Option<Self> {
        let values = stored.centroids.floats()?;
        let dimension = values.len().checked_div(stored.centroids.rows())?;
        (dimension > 0 && dimension * stored.centroids.rows() == values.len()).then_some(())?;
        super::tensor::is_supported(&stored.flat_element).then_some(())?;
        Some(Self {
            quantizer: stored.quantizer(settings.compression, dimension)?,
            centroids: Centroids::new(values, dimension, settings.distance.metric()),
            layout: CodeLayout::named_in(&stored.storage),
            settings,
            stored,
        })
    }

    pub(super) fn dimension(&self) -> usize {
        self.centroids.dimension()
    }

    /// About the memory that the model takes: its centroids as they are stored, as floats, and laid out for searching.
    pub(super) fn size_bytes(&self) -> u64 {
        3 * (size_of_val(self.centroids.values()) + self.stored.buffers.iter().map(Bytes::len).sum::<usize>()) as u64
    }
}

impl StoredModel {
    fn quantizer(&self, compression: Compression, dimension: usize) -> Option<Quantizer> {
        let bytes_at = |key: &str| serde_json::from_value::<Vec<u8>>(self.storage[key].clone()).ok();
        let floats_in = |key: &str| {
            let buffer = (self.storage[key].as_u64()? as usize).checked_sub(FIRST_MODEL_BUFFER)?;
            Tensor::decode(self.buffers.get(buffer)?.clone()).ok()?.floats()
        };
        Some(match compression {
            Compression::Flat => Quantizer::Flat,
            Compression::Product { subvectors, bits } => {
                // Older releases put the codebook into the description itself.
                let inline = || Tensor::decode(&bytes_at("codebook_tensor")?[..]).ok()?.floats();
                let codebook = floats_in("codebook_position").or_else(inline)?;
                Quantizer::Product(ProductQuantizer::new(&codebook, dimension, subvectors, bits)?)
            }
            Compression::Scalar => {
                let bounds = &self.storage["bounds"];
                Quantizer::Scalar(ScalarQuantizer::new(bounds["start"].as_f64()?..bounds["end"].as_f64()?))
            }
            Compression::Rabit { bits, has_matrix } => {
                let rotation = match has_matrix {
                    true => Rotation::Matrix(floats_in("rotate_mat_position")?),
                    false => Rotation::Fast(bytes_at("fast_rotation_signs")?),
                };
                Quantizer::Rabit(RabitQuantizer::new(rotation.fits(dimension).then_some(rotation)?, bits)?)
            }
        })
    }
}
