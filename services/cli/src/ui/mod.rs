//! `lazuli ui`, the console. It is a client of the bus with the caller's own login.
//!
//! `fetch` gets what a page needs, and `pages` turns that into HTML without any I/O.

mod fetch;
mod guard;
mod index;
mod pages;
mod query;
mod routes;
mod slow;

use std::{net::Ipv4Addr, sync::Arc};

use lazuli_api::{
    ALL_NAMESPACES, DEFAULT_NAMESPACE, Format,
    v1::{Finding, Rollout, RolloutReply},
};
use lazuli_bus::Client;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use self::{guard::Guard, index::Index, slow::Slow};
use crate::{
    args::Ui,
    console,
    failure::{Failure, Outcome},
};

/// What every request shares.
struct Console {
    client: Client,
    /// The namespace that is shown, or [`ALL_NAMESPACES`].
    scope: String,
    trace_url: String,
    index: Index,
    findings: Slow<Vec<Finding>>,
    plans: Slow<RolloutReply>,
    /// Each template's last roll-out.
    rollouts: Slow<Vec<Rollout>>,
    /// The large stacks that pages have shown lately.
    large: Mutex<Vec<Arc<fetch::Fetched>>>,
    /// Whether the login may change the stacks of each namespace.
    rights: Slow<bool>,
}

/// Prints the console's address, and serves it until the process ends. Without a `namespace`, it shows all that the
/// login may list.
pub async fn start(client: Client, namespace: Option<String>, args: &Ui) -> Outcome {
    let client = client.with_format(Format::Protobuf);
    let scope = match index::probe(&client, namespace.as_deref().unwrap_or(ALL_NAMESPACES)).await {
        Err(error) if error.is_denied() => {
            let own = namespace.unwrap_or(DEFAULT_NAMESPACE.into());
            let hint = || ["Name your own namespace with --namespace.".to_owned()];
            index::probe(&client, &own).await.map_err(|error| Failure::from(error).with_details(hint()))?;
            own
        }
        probed => probed.map(|()| namespace.unwrap_or(ALL_NAMESPACES.into()))?,
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await;
    let listener =
        listener.map_err(|cause| Failure::new(format!("cannot listen on port {}: {cause}", args.port)))?;
    let guard = Guard::new(listener.local_addr()?.port());
    let (index, findings, plans, rollouts, large, rights) = Default::default();
    let console = Arc::new(Console {
        client,
        scope,
        trace_url: args.trace_url.clone(),
        index,
        findings,
        plans,
        rollouts,
        large,
        rights,
    });

    let following = console.clone();
    tokio::spawn(async move { following.index.follow(&following.client, &following.scope).await });
    console.index.first_read().await;
    console::say_whole([
        "The console is at this address, which holds its access token:".into(),
        format!("  {}", guard.url()),
    ])?;
    tokio::spawn(axum::serve(listener, routes::router(console, guard)).into_future());
    Ok(())
}
