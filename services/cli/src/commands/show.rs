//! The commands that only read.

use std::io::{self, IsTerminal};

use lazuli_api::{Time, to_json, v1::KubeconfigRequest};
use lazuli_bus::Client;
use serde_json::json;

use crate::{
    args::{Get, Output},
    console,
    failure::Outcome,
    render::{export, stack},
};

pub async fn get(client: &Client, namespace: &str, args: &Get) -> Outcome {
    let stacks = match &args.name {
        Some(name) => vec![client.get(namespace, name).await?],
        None => client.list(namespace).await?,
    };
    let documents = || stacks.iter().map(to_json).collect::<Vec<_>>();
    match (args.output, stacks.as_slice()) {
        (Output::Json, [stack]) if args.name.is_some() => {
            console::write_verbatim(&export::json(&to_json(stack)))?
        }
        (Output::Json, _) => console::write_verbatim(&export::json(&json!({ "stacks": documents() })))?,
        (Output::Table | Output::Yaml, []) => console::note([format!("No stacks in namespace {namespace}.")]),
        (Output::Yaml, _) => console::write_verbatim(&export::yaml(&documents())?)?,
        (Output::Table, _) => console::say(stack::list(&stacks, Time::now()))?,
    }
    Ok(())
}

pub async fn describe(client: &Client, namespace: &str, name: &str) -> Outcome {
    Ok(console::say(stack::describe(&client.get(namespace, name).await?, Time::now()))?)
}

/// A file or a pipe gets Azure's exact bytes, which `kubeconfigSha256` is the hash of.
pub async fn kubeconfig(client: &Client, namespace: &str, request: &KubeconfigRequest) -> Outcome {
    let text = client.kubeconfig(namespace, request).await?;
    Ok(if io::stdout().is_terminal() { console::say(text.lines()) } else { console::write_verbatim(&text) }?)
}
