//! What each command does.

pub mod change;
mod show;

use lazuli_api::v1::KubeconfigRequest;
use lazuli_bus::Client;

use crate::{
    args::{Command, Global, Waiting},
    console,
    failure::Outcome,
    manifests,
    render::title,
    up,
    wait::{Until, Watch, wait},
};

/// Manifests are read before NATS is tried, so that bad input is reported as that.
pub async fn run(command: Command, global: &Global) -> Outcome {
    let connect = async || Client::connect(&global.nats).await;
    let load = |files| manifests::load(files, global.namespace.as_deref());
    let namespace = global.namespace();
    match &command {
        Command::Validate(source) => {
            let stacks = load(&source.files)?;
            Ok(console::say(stacks.iter().map(|stack| title(stack.namespace(), stack.name()) + " is valid"))?)
        }
        Command::Apply(args) => {
            let stacks = load(&args.source.files)?;
            let client = connect().await?;
            let watches =
                change::apply(&client, stacks, &args.destroying.allow_destroy, Until::Ready).await?;
            wait_if_asked(&client, watches, &args.waiting).await
        }
        Command::Delete(args) => {
            let stacks = load(&args.files)?;
            let named = args.name.as_deref().map(|name| (namespace, name));
            let targets: Vec<_> =
                stacks.iter().map(|stack| (stack.namespace(), stack.name())).chain(named).collect();
            let client = connect().await?;
            wait_if_asked(&client, change::delete(&client, &targets).await?, &args.waiting).await
        }
        Command::Reconcile(args) => {
            let client = connect().await?;
            let watches = change::reconcile(&client, namespace, &args.stack.name).await?;
            wait_if_asked(&client, watches, &args.waiting).await
        }
        Command::Wait(args) => {
            let (client, name) = (connect().await?, &args.stack.name);
            let events = client.watch(namespace, name).await?;
            let watch = Watch::new(events, client.get(namespace, name).await?, Until::Ready);
            wait(&client, vec![watch], args.patience.timeout).await
        }
        Command::Get(args) => show::get(&connect().await?, namespace, args).await,
        Command::Describe(stack) => show::describe(&connect().await?, namespace, &stack.name).await,
        Command::Kubeconfig(args) => {
            let (name, cluster) = (args.stack.name.clone(), args.cluster.clone().unwrap_or_default());
            let request = KubeconfigRequest { name, cluster, admin: args.admin, ..Default::default() };
            show::kubeconfig(&connect().await?, namespace, &request).await
        }
        Command::Up(args) => up::run(args, load(&args.files)?).await,
    }
}

async fn wait_if_asked(client: &Client, watches: Vec<Watch>, waiting: &Waiting) -> Outcome {
    match waiting.timeout() {
        Some(limit) => wait(client, watches, limit).await,
        None => Ok(()),
    }
}
