//! A store in memory that fails, dawdles, loses replies and crashes, all by one seed.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use lancepack::catalog::Recorded;
use lancepack_store::Environment;
use lancepack_table::Version;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use rand::Rng;
use rand::rngs::StdRng;

use super::model::Intent;

/// What happened to the store, in order.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Event {
    Committed(String, Intent),
    Deleted(String),
}

pub(super) type Versions = BTreeMap<Version, Recorded>;

#[derive(Debug)]
pub(super) struct World {
    /// The catalogue's record. It stays empty where no catalogue decides the commits.
    pub record: Mutex<Versions>,
    /// The commit lock, if there is one.
    pub lock: Arc<tokio::sync::Mutex<()>>,
    /// The manifests of the versions that taggers have chosen.
    pub tagged: Mutex<Vec<String>>,
    pub live: Arc<InMemory>,
    /// The first content of every file, deleted or not.
    pub archive: Arc<InMemory>,
    pub events: Mutex<Vec<Event>>,
    pub rng: Mutex<StdRng>,
    /// The chance that a request fails.
    pub fault_rate: f64,
    /// Whether the store gives answers that look like failures and must fail no operation: a 409 for a manifest that
    /// nobody has written, and "no such upload" for an upload whose first completion has worked.
    pub has_bad_day: bool,
    /// What the clock shows at first. Files in memory are dated by the real clock.
    pub start: SystemTime,
}

impl World {
    pub(super) fn chance(&self, probability: f64) -> bool {
        self.rng.lock().unwrap().random_bool(probability)
    }

    pub(super) fn below(&self, end: u64) -> u64 {
        self.rng.lock().unwrap().random_range(0..end)
    }

    pub(super) async fn dawdle(&self) {
        for _ in 0..self.below(if self.chance(0.02) { 300 } else { 4 }) {
            tokio::task::yield_now().await;
        }
    }

    async fn put(&self, path: &Path, payload: PutPayload, options: PutOptions, by: &Connection) -> Result<PutResult> {
        let result = self.live.put_opts(path, payload.clone(), options).await?;
        self.archive_file(path, payload, by).await;
        Ok(result)
    }

    pub(super) async fn archive_file(&self, path: &Path, payload: PutPayload, by: &Connection) {
        // A name that a cleanup has freed is not a part of history when it is taken again.
        let is_first = self.archive.put_opts(path, payload, PutMode::Create.into()).await.is_ok();
        if is_first && path.extension() == Some("manifest") {
            self.events.lock().unwrap().push(Event::Committed(path.to_string(), by.intent.lock().unwrap().clone()));
            by.committed.lock().unwrap().push(path.to_string());
        }
    }
}

impl Environment for World {
    fn now(&self) -> SystemTime {
        self.start + Duration::from_secs(self.events.lock().unwrap().len() as u64)
    }

    fn random(&self) -> u128 {
        self.rng.lock().unwrap().random()
    }

    fn pause(&self, duration: Duration) -> BoxFuture<'static, ()> {
        futures::stream::iter(0..duration.as_millis()).for_each(|_| tokio::task::yield_now()).boxed()
    }
}

/// One process's connection. Once that has crashed, nothing that it asks for happens.
#[derive(Debug, Clone)]
pub(super) struct Connection {
    pub world: Arc<World>,
    pub intent: Arc<Mutex<Intent>>,
    /// The manifests of history that this process wrote.
    pub committed: Arc<Mutex<Vec<String>>>,
    /// How many events there had been when the process started.
    pub first_event: usize,
    pub had_fault: Arc<AtomicBool>,
    /// The chance that a request of this process fails.
    fault_rate: f64,
    crashed: Arc<AtomicBool>,
    /// If this is set, the reply to the next commit is lost, and the error comes only once the lock is free.
    pub lost_reply: Arc<Mutex<Option<Arc<tokio::sync::Mutex<()>>>>>,
}

impl Connection {
    pub(super) fn new(world: &Arc<World>) -> Self {
        let (intent, committed, had_fault, crashed, lost_reply) = Default::default();
        let (first_event, fault_rate) = (world.events.lock().unwrap().len(), world.fault_rate);
        Self { world: world.clone(), intent, committed, first_event, had_fault, fault_rate, crashed, lost_reply }
    }

    pub(super) fn without_faults(world: &Arc<World>) -> Self {
        Self { fault_rate: 0.0, ..Self::new(world) }
    }

    fn injected(&self) -> Error {
        self.had_fault.store(true, Relaxed);
        Error::Generic { store: "simulation", source: "an injected fault".into() }
    }

    /// One leg of a request: there or back.
    async fn travel(&self, danger: f64) -> Result<()> {
        self.world.dawdle().await;
        self.crashed.fetch_or(self.world.chance(danger * self.fault_rate / 4.0), Relaxed);
        if self.crashed.load(Relaxed) || self.world.chance(danger * self.fault_rate) {
            Err(self.injected())
        } else {
            Ok(())
        }
    }

    pub(super) async fn request<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.travel(1.0).await?;
        let outcome = work.await;
        self.travel(1.0).await.and(outcome)
    }

    /// A request that may take effect long after it has failed. One that `is_commit` fails more often.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        is_commit: bool,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        let world = self.world.clone();
        let danger = if is_commit { 10.0 } else { 1.0 };
        self.travel(1.0).await?;
        // Long enough for others to commit, and for a cleanup to free the version's name again.
        if is_commit && world.chance(0.05) {
            world.pause(Duration::from_millis(world.below(3000))).await;
        }
        if world.chance(danger * self.fault_rate) {
            // The request times out, and lands later all the same.
            tokio::spawn(async move {
                world.dawdle().await;
                work.await
            });
            return Err(self.injected());
        }
        let outcome = work.await;
        let lost_reply = self.lost_reply.lock().unwrap().take_if(|_| is_commit);
        if let Some(delay) = lost_reply {
            drop(delay.lock().await);
            return Err(self.injected());
        }
        self.travel(danger).await.map(|()| outcome)
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("simulation")
    }
}

#[async_trait]
impl ObjectStore for Connection {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let (this, path, is_commit) = (self.clone(), path.clone(), path.extension() == Some("manifest"));
        if is_commit && options.mode == PutMode::Create && self.world.has_bad_day && self.world.chance(0.4) {
            let source = "409 ConditionalRequestConflict".into();
            return self.request(async { Err(Error::AlreadyExists { path: path.to_string(), source }) }).await;
        }
        self.write(is_commit, async move { this.world.put(&path, payload, options, &this).await }).await?
    }

    async fn put_multipart_opts(&self, path: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let upload = Upload { connection: self.clone(), path: path.clone(), parts: Vec::new() };
        self.request(async { Ok(Box::new(upload) as _) }).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.request(self.world.live.get_opts(path, options)).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path: Path| {
            let this = this.clone();
            async move {
                let work = async {
                    this.world.events.lock().unwrap().push(Event::Deleted(path.to_string()));
                    this.world.live.delete(&path).await
                };
                this.request(work).await.map(|()| path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let this = self.clone();
        let prefix = prefix.cloned();
        async move { this.request(async { Ok(this.world.live.list(prefix.as_ref())) }).await }
            .try_flatten_stream()
            .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request(self.world.live.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.request(self.world.live.copy_opts(from, to, options)).await
    }
}

#[derive(Debug)]
struct Upload {
    connection: Connection,
    path: Path,
    /// A part stays empty unless its request arrives.
    parts: Vec<Arc<Mutex<PutPayload>>>,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let (connection, part) = (self.connection.clone(), Arc::<Mutex<_>>::default());
        self.parts.push(part.clone());
        async move { connection.write(false, async move { *part.lock().unwrap() = payload }).await }.boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let whole = self.parts.iter().flat_map(|part| part.lock().unwrap().clone()).collect();
        let result = self.connection.put(&self.path, whole).await?;
        match self.connection.world.chance(0.3) {
            true => Err(Error::NotFound { path: self.path.to_string(), source: "404 NoSuchUpload".into() }),
            false => Ok(result),
        }
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}

/// When each file was first deleted, by the number of the event.
pub(super) fn deletion_times(events: &[Event]) -> BTreeMap<&str, usize> {
    let deletions = events.iter().enumerate().rev();
    deletions
        .filter_map(|(time, event)| if let Event::Deleted(path) = event { Some((&**path, time)) } else { None })
        .collect()
}
