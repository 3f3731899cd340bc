//! The requests of one multipart upload.

use std::ops::Range;
use std::sync::Arc;

use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{MultipartId, MultipartUpload, ObjectStoreExt, PutPayload, Result};
use tokio::sync::{Mutex, oneshot};

use crate::Store;
use crate::cloud::Bucket;

pub(super) enum Multipart {
    /// S3 takes parts by their numbers, and can copy them from other files.
    Numbered(Arc<Bucket>, MultipartId),
    /// Other stores number the parts in the order in which they are handed over.
    InOrder(Mutex<Box<dyn MultipartUpload>>),
}

/// A part's place in its upload.
pub(super) struct Place {
    pub index: usize,
    /// Closes once the part before has been handed over.
    pub previous: Option<oneshot::Receiver<()>>,
    pub own: oneshot::Sender<()>,
}

impl Multipart {
    pub(super) async fn start(store: &Store, path: &Path) -> Result<Self> {
        let Some(s3) = store.s3() else { return Ok(Self::InOrder(store.objects().put_multipart(path).await?.into())) };
        let bucket = s3.bucket().await?;
        Ok(Self::Numbered(bucket.clone(), bucket.store.create_multipart(path).await?))
    }

    /// Sends a part. Returns its id, unless the store's own client keeps that.
    pub(super) async fn put(&self, path: &Path, place: Place, payload: PutPayload) -> Result<Option<PartId>> {
        match self {
            Self::Numbered(bucket, id) => bucket.store.put_part(path, id, place.index, payload).await.map(Some),
            Self::InOrder(upload) => {
                futures::future::OptionFuture::from(place.previous).await;
                let sent = upload.lock().await.put_part(payload);
                drop(place.own);
                sent.await.map(|()| None)
            }
        }
    }

    /// Has the store copy a part from `range` of the file `from`, which is given with its bucket.
    pub(super) async fn copy(
        &self,
        path: &Path,
        place: Place,
        from: (&str, &Path),
        range: Range<u64>,
    ) -> Result<PartId> {
        let Self::Numbered(bucket, id) = self else { unreachable!("only S3 is asked to copy parts") };
        bucket.copying(from, Some(range))?.put_part(path, id, place.index, PutPayload::new()).await
    }

    pub(super) async fn complete(&self, path: &Path, parts: Vec<PartId>) -> Result<()> {
        match self {
            Self::Numbered(bucket, id) => bucket.store.complete_multipart(path, id, parts).await.map(drop),
            Self::InOrder(upload) => upload.lock().await.complete().await.map(drop),
        }
    }

    pub(super) async fn abort(&self, path: &Path) -> Result<()> {
        match self {
            Self::Numbered(bucket, id) => bucket.store.abort_multipart(path, id).await,
            Self::InOrder(upload) => upload.lock().await.abort().await,
        }
    }
}
