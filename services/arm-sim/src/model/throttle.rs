//! The documented request limits of ARM, Network, private DNS and AKS, as token buckets.

use super::arm_error::ArmError;
use super::clock::{Millis, TimeScale};
use super::expiring::Expiring;
use super::id::{Kind, ResourceId};
use super::route::Route;

/// All principals together get this many times one principal's limit.
const PRINCIPALS_PER_SUBSCRIPTION: f64 = 15.0;
const DNS_RETRY_AFTER_SECONDS: f64 = 10.0;

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Principal,
    Subscription,
    Network,
    Dns,
    Aks,
}

struct Limit {
    layer: Layer,
    /// What is counted, such as `reads`.
    calls: &'static str,
    scope: String,
    size: f64,
    refill_per_second: f64,
}

impl Limit {
    fn key(&self) -> (u8, &'static str, String) {
        (self.layer as u8, self.calls, self.scope.clone())
    }

    fn header(&self) -> Option<String> {
        let suffix = match self.layer {
            Layer::Principal => self.calls.to_owned(),
            Layer::Subscription => format!("global-{}", self.calls),
            Layer::Dns => "resource-requests".to_owned(),
            Layer::Network | Layer::Aks => return None,
        };
        Some(format!("x-ms-ratelimit-remaining-subscription-{suffix}"))
    }

    fn refusal(&self, wait: Millis) -> ArmError {
        let message =
            format!("The limit of {} for '{}' in '{}' was exceeded.", self.size, self.calls, self.scope);
        let error = match self.layer {
            Layer::Principal | Layer::Subscription => {
                ArmError::new(429, "SubscriptionRequestsThrottled", message)
            }
            Layer::Network => ArmError::network(429, "TooManyRequests", message),
            Layer::Dns => ArmError::dns(429, "Throttled", message),
            Layer::Aks => ArmError::aks(429, "Throttled", message),
        };
        error.with_retry_after(wait)
    }
}

#[derive(Clone, Copy)]
struct Bucket {
    tokens: f64,
    counted_at: Millis,
    /// After a refusal, nothing passes until its `Retry-After` is over.
    closed_until: Millis,
}

/// A request, as far as the limits care.
pub struct Call<'a> {
    pub client: &'a str,
    pub subscription: &'a str,
    pub method: &'a str,
    pub route: &'a Route,
    /// The resource whose operation the request polls.
    pub polled: Option<&'a ResourceId>,
}

pub struct Throttle {
    scale: TimeScale,
    enabled: bool,
    /// A bucket is forgotten once it is full again.
    buckets: Expiring<(u8, &'static str, String), Bucket>,
}

impl Throttle {
    pub fn new(scale: TimeScale, enabled: bool) -> Self {
        Self { scale, enabled: enabled && !scale.is_instant(), buckets: Expiring::default() }
    }

    /// Spends a token from each bucket that applies, and adds what remains to `headers`.
    pub fn admit(
        &mut self,
        call: &Call<'_>,
        now: Millis,
        headers: &mut Vec<(String, String)>,
    ) -> Result<(), ArmError> {
        let provider = provider_limit(call);
        // Private DNS reports its own count in place of the gateway's.
        let is_dns = provider.as_ref().is_some_and(|limit| limit.layer == Layer::Dns);
        for limit in gateway_limits(call).into_iter().chain(provider) {
            let remaining = if self.enabled { self.spend(&limit, now) } else { Ok(limit.size - 1.0) };
            let shown = remaining.unwrap_or(0.0).floor();
            if !is_dns || limit.layer == Layer::Dns || remaining.is_err() {
                headers.extend(limit.header().map(|name| (name, shown.to_string())));
            }
            remaining.map_err(|wait| limit.refusal(wait))?;
        }
        Ok(())
    }

    /// Spends one token. Returns the tokens that are left, or as the error the time to wait.
    fn spend(&mut self, limit: &Limit, now: Millis) -> Result<f64, Millis> {
        let key = limit.key();
        let full = Bucket { tokens: limit.size, counted_at: now, closed_until: 0 };
        let mut bucket = self.buckets.get(&key, now).map_or(full, |(_, bucket)| *bucket);
        if now < bucket.closed_until {
            return Err(bucket.closed_until - now);
        }
        let azure_seconds = now.saturating_sub(bucket.counted_at) as f64 / 1000.0 / self.scale.0;
        bucket.tokens = limit.size.min(bucket.tokens + azure_seconds * limit.refill_per_second);
        bucket.counted_at = now;
        // The allowance keeps rounding from refusing a client that waited exactly as told.
        let result = if bucket.tokens >= 1.0 - 1e-6 {
            bucket.tokens = (bucket.tokens - 1.0).max(0.0);
            Ok(bucket.tokens)
        } else {
            let refill = ((1.0 - bucket.tokens) / limit.refill_per_second).ceil();
            let wait =
                self.scale.millis(if limit.layer == Layer::Dns { DNS_RETRY_AFTER_SECONDS } else { refill });
            bucket.closed_until = now.saturating_add(wait);
            Err(wait)
        };
        let full_at =
            now.saturating_add(self.scale.millis((limit.size - bucket.tokens) / limit.refill_per_second));
        self.buckets.insert(key, bucket, full_at.max(bucket.closed_until), now);
        result
    }
}

fn calls_of(method: &str) -> &'static str {
    match method {
        "GET" | "HEAD" => "reads",
        "DELETE" => "deletes",
        _ => "writes",
    }
}

fn gateway_limits(call: &Call<'_>) -> [Limit; 2] {
    let calls = calls_of(call.method);
    let (size, refill) = if calls == "reads" { (250.0, 25.0) } else { (200.0, 10.0) };
    let limit = |layer, scope, times: f64| Limit {
        layer,
        calls,
        scope,
        size: size * times,
        refill_per_second: refill * times,
    };
    [
        limit(Layer::Principal, format!("{}/{}", call.subscription, call.client), 1.0),
        limit(Layer::Subscription, call.subscription.to_owned(), PRINCIPALS_PER_SUBSCRIPTION),
    ]
}

/// The provider's own limit on a call. DNS documents separate limits for creates and updates. Here they share
/// a bucket, which is the stricter reading.
fn provider_limit(call: &Call<'_>) -> Option<Limit> {
    let subscription = call.subscription;
    let limit = |layer, calls, scope: &str, size: f64, seconds_to_fill: f64| {
        Some(Limit { layer, calls, scope: scope.to_owned(), size, refill_per_second: size / seconds_to_fill })
    };
    let dns = |calls, scope: &str, per_minute| limit(Layer::Dns, calls, scope, per_minute, 60.0);
    let aks =
        |calls, scope: &str, size, seconds_to_fill| limit(Layer::Aks, calls, scope, size, seconds_to_fill);
    let network = || match calls_of(call.method) {
        "reads" => limit(Layer::Network, "reads", subscription, 10_000.0, 300.0),
        _ => limit(Layer::Network, "writes and deletes", subscription, 1000.0, 300.0),
    };
    match call.route {
        Route::Resource(id) => {
            let zone = || id.parent().map(|zone| zone.key).unwrap_or_default();
            match (id.kind, calls_of(call.method)) {
                (Kind::Vnet | Kind::Subnet | Kind::Peering | Kind::Nic, _) => network(),
                (Kind::Zone, "reads") => dns("zone reads", &id.key, 200.0),
                (Kind::Zone, "deletes") => dns("zone deletes", subscription, 40.0),
                (Kind::Zone, _) => dns("zone writes", subscription, 40.0),
                (Kind::RecordSet, "reads") => dns("record reads", &zone(), 200.0),
                (Kind::RecordSet, "deletes") => dns("record deletes", &zone(), 60.0),
                (Kind::RecordSet, _) => dns("record writes", &zone(), 60.0),
                (Kind::Link, "reads") => dns("link reads", &zone(), 100.0),
                (Kind::Link, "deletes") => dns("link deletes", &zone(), 60.0),
                (Kind::Link, _) => dns("link writes", &zone(), 60.0),
                (Kind::Cluster | Kind::Pool, _) if call.method == "PUT" => {
                    aks("writes", &id.key, 20.0, 1200.0)
                }
                (Kind::Cluster, "reads") => aks("cluster reads", &id.key, 60.0, 60.0),
                (Kind::Cluster | Kind::Pool, _) => aks("other calls", subscription, 60.0, 60.0),
                (Kind::Group | Kind::Foreign, _) => None,
            }
        }
        Route::List(listing) => match (listing.kind, listing.container.as_ref().map(|id| id.key.as_str())) {
            (Kind::Vnet | Kind::Subnet | Kind::Peering | Kind::Nic, _) => network(),
            (Kind::Zone, None) => dns("zone lists", subscription, 60.0),
            (Kind::Zone, Some(group)) => dns("zone lists", group, 100.0),
            (Kind::RecordSet, Some(zone)) => dns("record lists", zone, 100.0),
            (Kind::Link, Some(zone)) => dns("link lists", zone, 20.0),
            (Kind::Cluster, None) => aks("cluster lists", subscription, 500.0, 500.0),
            (Kind::Cluster, Some(group)) => aks("cluster lists", group, 60.0, 60.0),
            (Kind::Pool, _) => aks("other calls", subscription, 60.0, 60.0),
            _ => None,
        },
        Route::Action(id, _) if id.kind.is_aks() => aks("other calls", subscription, 60.0, 60.0),
        Route::OperationStatus(_) | Route::OperationResult(_) => match call.polled?.kind {
            Kind::Vnet | Kind::Subnet | Kind::Peering | Kind::Nic => network(),
            Kind::Cluster | Kind::Pool => aks("operation reads", subscription, 200.0, 100.0),
            _ => None,
        },
        Route::Action(..) | Route::Tags(_) | Route::Skus | Route::TenantRoles(_) => None,
        Route::KubernetesVersions | Route::UpgradeProfile(_) => aks("other calls", subscription, 60.0, 60.0),
        Route::Subscriptions
        | Route::Providers
        | Route::Provider(_)
        | Route::Register(_)
        | Route::Permissions => None,
    }
}
