//! `lazuli validate` and `lazuli render`, and the rendered stacks that a plan needs.

use futures::{StreamExt, stream};
use lazuli_api::{to_json, v1::Stack};
use lazuli_bus::{Client, ClientError};
use lazuli_fleet::{Addresses, Defined, Earlier, Networks, Supply, resolve};

use super::{connect, definitions::Change, plan::Declared};
use crate::{
    args::{Global, Output, Render, Target},
    console,
    failure::{Failure, Outcome},
    manifests::Loaded,
    render::{definition_title, export, plan::Effect, title},
};

const CONCURRENT_RENDERS: usize = 8;

pub fn validate(loaded: &Loaded) -> Outcome {
    let definitions =
        loaded.definitions.iter().map(|(it, _)| definition_title(it.kind(), it.name()) + " is valid");
    let (mut lines, mut failures) = (definitions.collect::<Vec<_>>(), Vec::new());
    for stack in &loaded.stacks {
        let title = title(stack.namespace(), stack.name());
        match stack.template().map(|name| (name, loaded.render(stack))) {
            Some((name, None)) => lines.push(format!(
                "{title} is well formed; to check its parameters, add the template {name} with -f"
            )),
            Some((_, Some(Err(refusal)))) => failures.push(Failure::about(&title, refusal.into())),
            _ => lines.push(title + " is valid"),
        }
    }
    Failure::unless_any(failures)?;
    Ok(console::say(lines)?)
}

pub async fn render(global: &Global, loaded: &Loaded, args: &Render) -> Outcome {
    let mut rendered = Vec::new();
    if let Some(Target { namespace, name, .. }) = args.name.as_ref().map(|name| name.target(global)) {
        rendered.push(connect(global).await?.render_stored(&namespace, &name).await?);
    } else if loaded.stacks.is_empty() {
        return Err(Failure::bad_input("the files hold no stack to render; add one that names the template"));
    }
    let (mut client, mut failures) = (None, Vec::new());
    for stack in &loaded.stacks {
        let result = match (loaded.render(stack), &mut client) {
            (Some(offline), _) => offline.map_err(ClientError::from),
            (None, Some(client)) => Client::render(client, stack.clone()).await,
            (None, client) => {
                let hint = format!(
                    "To render offline, add the template {} with -f.",
                    stack.template().unwrap_or_default()
                );
                let connected = connect(global).await.map_err(|failure| failure.with_details([hint]))?;
                client.insert(connected).render(stack.clone()).await
            }
        };
        match result {
            Ok(stack) => rendered.push(stack),
            Err(error) => failures.push(Failure::about(&title(stack.namespace(), stack.name()), error)),
        }
    }
    Failure::unless_any(failures)?;
    let documents: Vec<_> = rendered.iter().map(to_json).collect();
    let is_json = args.output == Some(Output::Json);
    Ok(console::write_verbatim(&if is_json {
        documents.iter().map(export::json).collect()
    } else {
        export::yaml(&documents)?
    })?)
}

/// Gives each manifest its rendered spec. One that cannot be rendered keeps its own, and its plan tells why.
pub async fn with_specs(client: &Client, manifests: Vec<Stack>) -> Vec<Declared> {
    let declare = async |manifest: Stack| {
        let rendered = match manifest.template() {
            Some(_) => client.render(manifest.clone()).await.ok(),
            None => None,
        };
        let spec = rendered.and_then(|it| it.spec).or_else(|| manifest.spec.clone()).unwrap_or_default();
        Declared { manifest, spec, refusal: None }
    };
    stream::iter(manifests).map(declare).buffered(CONCURRENT_RENDERS).collect().await
}

/// Does the same for all the files. A plan stores nothing, so a stack whose template or pool is not stored yet is
/// rendered here, and planned as the result.
pub async fn declared(client: &Client, loaded: &Loaded, changes: &[Change<'_>]) -> Vec<Declared> {
    let news = || changes.iter().filter(|change| change.is_news_to_stacks()).map(|change| change.defined);
    let mut addresses = Addresses::default();
    for defined in news() {
        if let Defined::AddressPool(pool) = defined {
            addresses.set_pool(&pool.name, Some(pool.clone()));
        }
    }
    let is_new =
        |name: &str| news().any(|it| matches!(it, Defined::Template(template) if template.name == name));
    let is_stored = |name: &str| {
        let is_it = |it: &Change| matches!(it.defined, Defined::Template(template) if template.name == name);
        changes.iter().any(|change| is_it(change) && change.effect == Effect::Unchanged)
    };
    let mut all = with_specs(client, loaded.stacks.clone()).await;
    for declared in &mut all {
        let (manifest, target) = (declared.manifest.clone(), Target::named_by(&declared.manifest));
        let mut rendered = match manifest.template() {
            Some(name) if is_new(name) => loaded.render(&manifest),
            // The server could not render it, perhaps for want of its pool. It would use this very revision.
            Some(name)
                if !declared.spec.template.is_empty() && is_stored(name) && !addresses.pools().is_empty() =>
            {
                loaded.render(&manifest).filter(|it| it.iter().any(|stack| asks_one_of(stack, &addresses)))
            }
            Some(_) => None,
            None => Some(Ok(manifest)),
        };
        if rendered.iter().flatten().any(|stack| asks_one_of(stack, &addresses)) {
            // A network that exists keeps its ranges when it starts to ask for them.
            let stored =
                client.render_stored(&target.namespace, &target.name).await.ok().and_then(|it| it.spec);
            let earlier = stored.map(|spec| Earlier::of(&spec, &[], |_| true)).unwrap_or_default();
            let supply = Supply { addresses: &addresses, namespace: &target.namespace };
            let resolved = rendered.take().map(|it| resolve(it?, None, &earlier, Some(supply)));
            rendered = resolved.map(|resolved| {
                let (mut stack, graph) = resolved?;
                let spec = stack.spec.get_or_insert_default();
                addresses.set_stack(&target.full_name(), Networks::of(spec, &graph, &[]));
                spec.state_allocated_ranges();
                Ok(stack)
            });
        }
        match rendered {
            Some(Ok(stack)) => {
                (declared.spec, declared.manifest) = (stack.spec.clone().unwrap_or_default(), stack)
            }
            Some(Err(refusal)) => declared.refusal = Some(refusal),
            None => {}
        }
    }
    all
}

fn asks_one_of(stack: &Stack, addresses: &Addresses) -> bool {
    let mut sources =
        stack.spec.iter().flat_map(|spec| &spec.virtual_networks).filter_map(|it| it.address_from.as_ref());
    sources.any(|source| addresses.pools().contains_key(&source.pool))
}
