//! What `apply`, `plan`, `get`, `describe` and `delete` do with templates and address pools.

use futures::future::join_all;
use lazuli_api::{
    ALL_NAMESPACES, ErrorCode, TEMPLATE_KIND, Time, to_json,
    v1::{DefineRequest, Definition, DefinitionStatus, DefinitionsRequest, Error, UndefineRequest},
};
use lazuli_bus::{Client, ClientError};
use lazuli_fleet::Defined;
use serde_json::{Value, json};

use super::{rollout, show};
use crate::{
    args::{Delete, Get, Global, Output, StackName, definition_kind},
    console,
    failure::{Failure, Outcome},
    manifests::Loaded,
    render::{self, definition_title, export, plan::Effect, stacks, text::Colour},
};

fn failure(title: &str, error: ClientError) -> Failure {
    if error.is_denied() {
        return Failure::new(format!(
            "{title}: permission denied: only an administrator changes templates and pools"
        ));
    }
    Failure::about(title, error)
}

/// Reads as the installation sees them if the caller may, and otherwise as the namespace does.
async fn read(
    client: &Client,
    namespace: &str,
    request: DefinitionsRequest,
) -> Outcome<Vec<DefinitionStatus>> {
    let reply = match client.definitions(ALL_NAMESPACES, request.clone()).await {
        Err(error) if error.is_denied() => client.definitions(namespace, request).await,
        reply => reply,
    };
    Ok(reply?.definitions)
}

/// What applying a template or an address pool would do.
pub struct Change<'a> {
    pub defined: &'a Defined,
    source: &'a Definition,
    stored: Option<DefinitionStatus>,
    pub effect: Effect,
}

impl<'a> Change<'a> {
    async fn of(
        client: &Client,
        namespace: &str,
        (defined, source): &'a (Defined, Definition),
    ) -> Outcome<Self> {
        let (kind, name) = (Some(defined.kind().into()), Some(defined.name().into()));
        let stored =
            read(client, namespace, DefinitionsRequest { kind, name, ..Default::default() }).await?.pop();
        let effect = match stored.as_ref().and_then(|it| it.definition.as_ref()).map(Defined::read) {
            None => Effect::Created,
            Some(Ok(old)) if old.means(defined) => Effect::Unchanged,
            Some(_) => Effect::Changed,
        };
        Ok(Self { defined, source, stored, effect })
    }

    pub fn title(&self) -> String {
        definition_title(self.defined.kind(), self.defined.name())
    }

    /// Whether the stacks that are applied with it get a revision or a pool that the server does not have yet.
    pub fn is_news_to_stacks(&self) -> bool {
        let is_unused = self.stored.as_ref().is_none_or(|stored| stored.stacks == 0);
        is_unused && self.effect != Effect::Unchanged
    }

    pub fn lines(&self) -> Vec<(Colour, String)> {
        let (title, name) = (self.title(), self.defined.name());
        let Some(stored) = &self.stored else { return vec![(Colour::Green, format!("{title}: new"))] };
        if self.effect == Effect::Unchanged {
            return vec![(Colour::Plain, format!("{title}: no changes"))];
        }
        let old = stored.definition.as_ref().map_or("", |it| &it.source);
        let summary = match self.defined {
            Defined::Template(_) => {
                format!("Plan: a new revision, which changes no stack until `lazuli rollout start {name}`.")
            }
            Defined::AddressPool(_) => "Plan: the pool changes, and no range that it has given moves.".into(),
        };
        let difference = render::definition::difference(old, &self.source.source);
        [(Colour::Plain, format!("{title}:"))]
            .into_iter()
            .chain(difference)
            .chain([(Colour::Plain, summary)])
            .collect()
    }

    pub fn document(&self) -> Value {
        let (creates, changed) = (self.effect == Effect::Created, self.effect != Effect::Unchanged);
        json!({"kind": self.defined.kind(), "name": self.defined.name(), "creates": creates, "changed": changed})
    }
}

pub async fn plan<'a>(client: &Client, global: &Global, loaded: &'a Loaded) -> Outcome<Vec<Change<'a>>> {
    let mut changes = Vec::new();
    for definition in &loaded.definitions {
        changes.push(Change::of(client, namespace(global.namespace(), loaded), definition).await?);
    }
    Ok(changes)
}

/// A namespace in which the caller may read.
fn namespace<'a>(default: &'a str, loaded: &'a Loaded) -> &'a str {
    loaded.stacks.first().map_or(default, |stack| stack.namespace())
}

/// Stores each definition of the files, and returns what `apply -o json` says of them. A publisher's files may hold
/// one that is stored already.
pub async fn apply(
    client: &Client,
    default_namespace: &str,
    loaded: &Loaded,
    create_only: bool,
) -> Outcome<Vec<Value>> {
    let mut report = Vec::new();
    for definition @ (defined, source) in &loaded.definitions {
        let change = Change::of(client, namespace(default_namespace, loaded), definition).await?;
        let (title, name) = (change.title(), defined.name());
        if create_only && change.stored.is_some() {
            return Err(failure(&title, Error::new(ErrorCode::Conflict, "it exists").into()));
        }
        let reply =
            match client.define(&DefineRequest { definition: Some(source.clone()), restored: None }).await {
                Err(error) if error.is_denied() && change.effect == Effect::Unchanged => Default::default(),
                reply => reply.map_err(|error| failure(&title, error))?,
            };
        let users = change.stored.as_ref().map_or(0, |stored| stored.stacks);
        let news = match (reply.changed, reply.revision) {
            (false, _) => "unchanged".into(),
            (true, 0) => "applied".into(),
            (true, revision) if users == 0 => format!("applied, revision {revision}"),
            (true, revision) => format!(
                "applied, revision {revision}; `lazuli rollout start {name}` moves its {}",
                stacks(users)
            ),
        };
        console::say([format!("{title} {news}")])?;
        report.push(change.document());
    }
    Ok(report)
}

/// The kind and name of each definition that `get` or `describe` is asked for. An empty name stands for all of a kind.
pub async fn named(
    client: &Client,
    global: &Global,
    names: &[StackName],
) -> Outcome<Vec<(&'static str, String)>> {
    let mut found = Vec::new();
    for name in names {
        let target = name.target(global);
        match (name.definition_kind(), definition_kind(&target.name)) {
            (Some(kind), _) => found.push((kind, target.name)),
            // A stack may be called `templates`, and it then goes first.
            (None, Some(kind)) => {
                let stack = client.get(&target.namespace, &target.name).await;
                found.extend(
                    stack.is_err_and(|error| error.is(ErrorCode::NotFound)).then(|| (kind, String::new())),
                );
            }
            (None, None) => {}
        }
    }
    if (1..names.len()).contains(&found.len()) {
        return Err(Failure::bad_input("name either stacks, or templates and pools"));
    }
    Ok(found)
}

async fn read_named(
    client: &Client,
    global: &Global,
    names: &[(&str, String)],
    revision: Option<u32>,
) -> Outcome<Vec<DefinitionStatus>> {
    let mut all = Vec::new();
    for (kind, name) in names {
        let (kind_of, only) = (Some(kind.to_string()), Some(name.clone()).filter(|name| !name.is_empty()));
        let request = DefinitionsRequest { kind: kind_of, name: only, revision, ..Default::default() };
        let found = read(client, global.namespace(), request).await?;
        if found.is_empty() && !name.is_empty() {
            return Err(Failure::new(format!("NotFound: there is no {}", definition_title(kind, name))));
        }
        all.extend(found);
    }
    Ok(all)
}

pub async fn get(client: &Client, global: &Global, names: &[(&str, String)], args: &Get) -> Outcome {
    if args.watch {
        return Err(Failure::bad_input(
            "--watch takes stacks; for a roll-out, use `lazuli rollout status --wait`",
        ));
    }
    let all = read_named(client, global, names, args.revision).await?;
    match (args.output, &all[..]) {
        (Output::Json, [only]) if !names[0].1.is_empty() => {
            console::write_verbatim(&export::json(&to_json(only)))?
        }
        (Output::Json, _) => console::write_verbatim(&export::json(
            &json!({"definitions": Vec::from_iter(all.iter().map(to_json))}),
        ))?,
        (_, []) => console::note([if names[0].0 == TEMPLATE_KIND { "No templates." } else { "No pools." }]),
        (Output::Yaml, _) => {
            // A list has no sources, so each is asked for by its name.
            let each = all
                .iter()
                .filter_map(|it| it.definition.as_ref())
                .map(|it| (it.kind.as_str(), it.name.clone()));
            let whole = read_named(client, global, &each.collect::<Vec<_>>(), args.revision).await?;
            let sources = whole
                .iter()
                .filter_map(|it| it.definition.as_ref())
                .map(|it| it.source.trim_end().to_owned() + "\n");
            show::exact_text(&sources.collect::<Vec<_>>().join("---\n"))?;
        }
        _ => {
            let phase = async |status: &DefinitionStatus| match status
                .definition
                .as_ref()
                .filter(|it| it.kind == TEMPLATE_KIND)
            {
                Some(template) => rollout::phase(client, &template.name).await,
                None => String::new(),
            };
            console::say_whole(render::definition::tables(&all, &join_all(all.iter().map(phase)).await))?
        }
    }
    Ok(())
}

pub async fn describe(client: &Client, global: &Global, names: &[(&str, String)]) -> Outcome {
    let all = read_named(client, global, names, None).await?;
    let described = all.iter().map(|status| render::definition::describe(status, Time::now()));
    Ok(console::say(render::text::paragraphs(described))?)
}

/// The requests for the templates and pools that a `delete` names.
pub fn to_delete(args: &Delete, loaded: &Loaded) -> Outcome<Vec<UndefineRequest>> {
    let named = args.names.iter().filter_map(|it| Some((it.definition_kind()?, it.name.as_str())));
    let declared = loaded.definitions.iter().map(|(defined, _)| (defined.kind(), defined.name()));
    let request = |(kind, name): (&str, &str)| UndefineRequest {
        kind: kind.into(),
        name: name.into(),
        revision: args.revision,
        range: args.range.clone(),
        dry_run: args.dry_run,
    };
    let requests: Vec<UndefineRequest> = named.chain(declared).map(request).collect();
    if (args.revision.is_some() || args.range.is_some()) && requests.len() < args.names.len() {
        return Err(Failure::bad_input("--revision goes with template/NAME, and --range with pool/NAME"));
    }
    Ok(requests)
}

pub async fn delete(client: &Client, requests: Vec<UndefineRequest>, args: &Delete) -> Outcome {
    let mut failures = Vec::new();
    for request in requests {
        let whole = definition_title(&request.kind, &request.name);
        let (title, verb) = match (request.revision, &request.range) {
            (Some(revision), _) => (format!("revision {revision} of {whole}"), "deleted"),
            (None, Some(range)) => (format!("the range {range} of {whole}"), "freed"),
            (None, None) => (whole, "deleted"),
        };
        let asks = !args.yes && !args.dry_run && console::is_interactive();
        let mut reply =
            client.undefine(&UndefineRequest { dry_run: asks || args.dry_run, ..request.clone() }).await;
        if asks && reply.is_ok() {
            if console::ask(&format!("Should {title} be {verb}? Only `yes` goes ahead: "))? != "yes" {
                return Err(Failure::new(format!("{title} is left as it is")));
            }
            reply = client.undefine(&request).await;
        }
        match reply {
            Ok(_) => {
                console::say([format!("{title} {} {verb}", if args.dry_run { "would be" } else { "is" })])?
            }
            Err(error) if error.is(ErrorCode::NotFound) && args.ignore_not_found => {
                console::say([title + " does not exist"])?
            }
            Err(error) => {
                let advice =
                    error.is(ErrorCode::InUse).then(|| "It can be deleted once no stack uses it.".into());
                failures.push(Failure { is_not_found: false, ..failure(&title, error).with_details(advice) });
            }
        }
    }
    Failure::unless_any(failures)
}
