//! An S3 store that is built on first use, since building it may take requests and opening a location makes none.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::OnceCell;

use super::Bucket;

type Built = Arc<Bucket>;

#[derive(Clone, derive_more::Debug, derive_more::Display)]
#[debug("DeferredStore")]
#[display("DeferredStore")]
pub(crate) struct DeferredStore {
    build: Arc<dyn Fn() -> BoxFuture<'static, Result<Built>> + Send + Sync>,
    built: Arc<OnceCell<Built>>,
}

impl DeferredStore {
    pub(super) fn new<F>(build: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Built>> + Send + 'static,
    {
        Self { build: Arc::new(move || build().boxed()), built: Arc::default() }
    }

    pub(crate) async fn bucket(&self) -> Result<&Built> {
        self.built.get_or_try_init(|| (self.build)()).await
    }

    async fn store(&self) -> Result<&dyn ObjectStore> {
        Ok(&self.bucket().await?.store)
    }
}

#[async_trait]
impl ObjectStore for DeferredStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.store().await?.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.store().await?.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.store().await?.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        async move { Ok(this.store().await?.delete_stream(paths)) }.try_flatten_stream().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let this = self.clone();
        let prefix = prefix.cloned();
        async move { Ok(this.store().await?.list(prefix.as_ref())) }.try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store().await?.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.store().await?.copy_opts(from, to, options).await
    }
}
