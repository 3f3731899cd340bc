//! Storage options that a service hands out for a while, and their renewal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use lancepack_core::Cause;
use tokio::sync::Mutex;

use crate::Environment;

const EXPIRY: &str = "expires_at_millis";
const OFFSET: &str = "refresh_offset_millis";
const DEFAULT_OFFSET: Duration = Duration::from_secs(60);

pub(crate) type Settings = BTreeMap<String, String>;

/// Hands out storage options, whose credentials may expire.
#[async_trait]
pub trait Vendor: Send + Sync {
    /// The options that are valid now. `None` stands for the options that were handed out first.
    async fn vend(&self) -> Result<Option<BTreeMap<String, String>>, Cause>;
}

/// Vended options that expire, and the means to renew them.
pub(crate) struct Lease {
    vendor: Arc<dyn Vendor>,
    /// The caller's options, which the vended options override.
    own: Settings,
    first: Settings,
    term: Mutex<Term>,
}

struct Term {
    settings: Arc<Settings>,
    /// When the settings expire, and when to ask for the next.
    times: Option<(SystemTime, SystemTime)>,
}

impl Lease {
    /// The caller's `own` options overridden by the `vended`, and a lease on them if they expire.
    pub(crate) fn start(
        own: &Settings,
        vended: Settings,
        vendor: Arc<dyn Vendor>,
        now: SystemTime,
    ) -> Result<(Settings, Option<Self>), Cause> {
        let term = Term::of(own, &vended, now)?;
        let settings = Settings::clone(&term.settings);
        let lease = term.times.is_some().then(|| Self { vendor, own: own.clone(), first: vended, term: term.into() });
        Ok((settings, lease))
    }

    /// The options for a request that is about to be sent. They are the same allocation until they are renewed.
    pub(crate) async fn current(&self, clock: &dyn Environment) -> Result<Arc<Settings>, Cause> {
        let mut term = self.term.lock().await;
        if let Some((expiry, _)) = term.times.filter(|(_, renewal)| *renewal <= clock.now()) {
            match self.vendor.vend().await {
                Ok(vended) => *term = Term::of(&self.own, vended.as_ref().unwrap_or(&self.first), clock.now())?,
                Err(error) if expiry <= clock.now() => return Err(error),
                Err(error) => {
                    tracing::warn!(%error, "cannot renew the credentials, which have not expired yet");
                    term.times = Some((expiry, halfway(clock.now(), expiry)));
                }
            }
        }
        Ok(term.settings.clone())
    }
}

impl Term {
    fn of(own: &Settings, vended: &Settings, now: SystemTime) -> Result<Self, Cause> {
        let millis = |(key, value): (&String, &String)| {
            value.trim().parse().map(Duration::from_millis).map_err(|_| format!("the vended {key} is no whole number"))
        };
        // A base path's options may expire at another time than the table's.
        let is_expiry = |key: &str| key.rsplit('.').next() == Some(EXPIRY);
        let expiries = vended.iter().filter(|(key, _)| is_expiry(key)).map(millis).collect::<Result<Vec<_>, _>>()?;
        let expiry = expiries.into_iter().min().and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
        let mut settings = own.clone();
        settings.extend(vended.clone());
        let offset = settings.get_key_value(OFFSET).map(millis).transpose()?.unwrap_or(DEFAULT_OFFSET);
        settings.retain(|key, _| !is_expiry(key) && key != OFFSET);
        // Credentials that last less than the offset would otherwise be renewed before every request.
        let renewal = |expiry: SystemTime| {
            expiry.checked_sub(offset).filter(|renewal| *renewal > now).unwrap_or(halfway(now, expiry))
        };
        Ok(Self { settings: Arc::new(settings), times: expiry.map(|expiry| (expiry, renewal(expiry))) })
    }
}

fn halfway(now: SystemTime, expiry: SystemTime) -> SystemTime {
    expiry.duration_since(now).map_or(now, |left| now + left / 2)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    /// A clock in seconds, and a vendor of keys that last 100 s, which is down from the 200th second on.
    #[derive(Default)]
    struct World(AtomicU64);

    impl Environment for World {
        fn now(&self) -> SystemTime {
            SystemTime::UNIX_EPOCH + Duration::from_secs(self.0.load(Relaxed))
        }

        fn random(&self) -> u128 {
            0
        }
    }

    #[async_trait]
    impl Vendor for World {
        async fn vend(&self) -> Result<Option<Settings>, Cause> {
            let now = self.0.load(Relaxed);
            let pairs = [("key", now), ("base_1.expires_at_millis", (now + 100) * 1000), (EXPIRY, u64::MAX)];
            let settings = pairs.map(|(key, value)| (key.to_owned(), value.to_string())).into();
            if now < 200 { Ok(Some(settings)) } else { Err("down".into()) }
        }
    }

    #[tokio::test]
    async fn keys_are_renewed_within_the_offset_and_used_until_they_expire() {
        let world = Arc::new(World::default());
        let own = [("key", "own"), ("region", "north")].map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let vended = world.vend().await.unwrap().unwrap();
        let (first, lease) = Lease::start(&own, vended, world.clone(), world.now()).unwrap();
        assert_eq!(Vec::from_iter(first.values()), ["0", "north"]);
        let lease = lease.unwrap();
        for (second, key) in [(39, Some("0")), (40, Some("40")), (190, Some("190")), (289, Some("190")), (290, None)] {
            world.0.store(second, Relaxed);
            let current = lease.current(&*world).await;
            assert_eq!(current.as_ref().ok().map(|settings| &*settings["key"]), key, "at {second}");
        }
    }
}
