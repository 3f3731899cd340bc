//! Signs each request with the credentials that a lease holds at that moment, the parts of a long upload too.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use lancepack_core::Cause;
use object_store::CredentialProvider;

use crate::StoreOptions;
use crate::lease::{Lease, Settings};

type Provider<C> = Arc<dyn CredentialProvider<Credential = C>>;
type Reader<C> = dyn Fn(&StoreOptions) -> Result<Provider<C>, Cause> + Send + Sync;

#[derive(derive_more::Debug)]
#[debug("RenewingCredentials")]
pub(super) struct RenewingCredentials<C> {
    lease: Arc<Lease>,
    options: StoreOptions,
    /// Finds the credentials among storage options, as object_store does for this kind of store.
    read: Box<Reader<C>>,
    last: Mutex<Option<(Arc<Settings>, Provider<C>)>>,
}

impl<C> RenewingCredentials<C> {
    /// Returns `None` if the options never expire.
    pub(super) fn of(
        options: &StoreOptions,
        read: impl Fn(&StoreOptions) -> Result<Provider<C>, Cause> + Send + Sync + 'static,
    ) -> Option<Arc<Self>> {
        let lease = options.lease.clone()?;
        Some(Arc::new(Self { lease, options: options.clone(), read: Box::new(read), last: Mutex::default() }))
    }

    async fn provider(&self) -> Result<Provider<C>, Cause> {
        let settings = self.lease.current(&*self.options.environment).await?;
        let mut last = self.last.lock().expect("nothing panics under the lock");
        if let Some((_, provider)) = last.as_ref().filter(|(known, _)| Arc::ptr_eq(known, &settings)) {
            return Ok(provider.clone());
        }
        let provider = (self.read)(&self.options.renewed(Settings::clone(&settings)))?;
        *last = Some((settings, provider.clone()));
        Ok(provider)
    }
}

#[async_trait]
impl<C: Debug + Send + Sync> CredentialProvider for RenewingCredentials<C> {
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        let failed = |source| object_store::Error::Generic { store: "vended credentials", source };
        self.provider().await.map_err(failed)?.get_credential().await
    }
}
