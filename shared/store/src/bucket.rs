//! Records in JetStream KV, written with revision checks.

use lazuli_api::{Format, Payload, digest};

use crate::{Bus, BusError, Follower, Incoming, Lease, Outgoing, Revision, Stream};

/// One of Lazuli's KV buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bucket {
    /// What each stack should be. The coordinator writes it.
    Stacks,
    /// What the coordinator has announced, how far it has read `lazuli.event`, and the stacks' earlier manifests.
    Progress,
    /// Each service's operations.
    Operations,
    /// The templates and address pools. The coordinator writes it.
    Definitions,
    /// Each template's last roll-out. `lazuli-rollout` writes it.
    Rollouts,
    /// Each program's roster.
    Leases,
}

impl Bucket {
    /// The bucket's name in NATS, without the `KV_` of its stream.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stacks => "lazuli_stacks",
            Self::Progress => "lazuli_progress",
            Self::Operations => "lazuli_operations",
            Self::Definitions => "lazuli_definitions",
            Self::Rollouts => "lazuli_rollouts",
            Self::Leases => "lazuli_leases",
        }
    }

    /// The prefix of all of the bucket's subjects, without a final dot.
    pub fn range(self) -> String {
        format!("$KV.{}", self.name())
    }

    /// The subject under which a key is stored.
    pub fn subject(self, key: &str) -> String {
        format!("{}.{key}", self.range())
    }

    /// The key that a message of this bucket is stored under.
    pub fn key_of(self, entry: &Incoming) -> &str {
        entry.subject.splitn(3, '.').nth(2).unwrap_or_default()
    }
}

impl Bus {
    /// Reads a key from the stream's leader. The result is `None` only if the server says that there is no
    /// such key.
    pub async fn get(&self, bucket: Bucket, key: &str) -> Result<Option<Incoming>, BusError> {
        self.last(Stream::Bucket(bucket), &bucket.subject(key)).await
    }

    /// Collects what `keep` makes of each entry whose key matches `keys`, which may have wildcards, and
    /// purges the deletion markers that it meets. A message shares the connection's buffer, so keeping many
    /// whole ones takes much memory.
    pub async fn entries<T>(
        &self,
        bucket: Bucket,
        keys: &str,
        mut keep: impl FnMut(Incoming) -> Option<T>,
    ) -> Result<Vec<T>, BusError> {
        let (mut entries, mut kept) =
            (Follower::stored(self, Stream::Bucket(bucket), &bucket.subject(keys)), Vec::new());
        while let Some(entry) = entries.next_stored().await {
            let subject = digest(entry.subject.as_bytes());
            if entry.is_tombstone() {
                // A KV client's marker does not always displace the value that it deletes.
                kept.retain(|(earlier, _)| *earlier != subject);
                self.remove(bucket, bucket.key_of(&entry), Revision(entry.sequence)).await?;
            } else {
                kept.extend(keep(entry).map(|it| (subject, it)));
            }
        }
        Ok(kept.into_iter().map(|(_, it)| it).collect())
    }

    /// Writes only if the key is still at `expected`.
    pub async fn put(
        &self,
        bucket: Bucket,
        key: &str,
        record: &impl Payload,
        expected: Revision,
    ) -> Result<Revision, BusError> {
        let message = Outgoing::new(bucket.subject(key), Format::Protobuf, record);
        self.store(message.replacing(expected)).await.map(Revision)
    }

    /// Stores a message as the successor of `last`, so that a former writer's late message is refused. If the
    /// subject's revision has changed, as after a purge, this tries once more with the current revision,
    /// provided that the lease still holds.
    pub async fn store_after(
        &self,
        stream: Stream,
        message: Outgoing,
        last: Revision,
        lease: &Lease,
    ) -> anyhow::Result<Revision> {
        lease.check()?;
        match self.store(message.clone().replacing(last)).await {
            Err(BusError::Superseded(_)) => {
                let last = self.last(stream, &message.subject).await?.map_or(0, |last| last.sequence);
                lease.check()?;
                Ok(Revision(self.store(message.replacing(Revision(last))).await?))
            }
            stored => Ok(Revision(stored?)),
        }
    }

    /// Removes the key unless it is past `revision`. It leaves no marker behind, so that a bucket grows
    /// with its keys and not with its past.
    pub async fn remove(&self, bucket: Bucket, key: &str, revision: Revision) -> Result<(), BusError> {
        self.purge(Stream::Bucket(bucket), &bucket.subject(key), revision.0).await
    }
}
