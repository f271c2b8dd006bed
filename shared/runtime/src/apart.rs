//! Work that computes for long between its awaits.

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::CancellationToken;

/// Runs `work` on a thread of its own. On one of the runtime's, it could keep every socket and timer
/// waiting, and so cost the process its lease. Dropping this drops `work` at its next await.
pub async fn apart(work: impl Future<Output = anyhow::Result<()>> + Send + 'static) -> anyhow::Result<()> {
    let (runtime, dropped) = (Handle::current(), CancellationToken::new());
    if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
        return work.await;
    }
    let _guard = dropped.clone().drop_guard();
    let working = move || runtime.block_on(dropped.run_until_cancelled(work));
    tokio::task::spawn_blocking(working).await?.unwrap_or(Ok(()))
}
