//! `lazuli plan`, and the dry runs of `delete` and `rollback`.

use std::{
    collections::{BTreeSet, HashSet},
    process::ExitCode,
};

use futures::{StreamExt, TryStreamExt, stream};
use lazuli_api::{
    ALL_NAMESPACES, Graph, action, to_json,
    v1::{ApplyRequest, Error, ListRequest, PlanReply, Stack, StackSpec},
};
use lazuli_bus::{Client, ClientError};
use serde_json::{Value, json};

use super::{
    DIFFERS,
    apply::unused_paths,
    definitions::{self, Change},
    delete::Deletion,
    deletion_plans::of_deletions,
    rendering,
    together::{Creators, await_sharing},
};
use crate::{
    args::{Global, Output, Plan, Pruning, Target},
    console,
    failure::{Failure, Outcome},
    manifests::Loaded,
    render::{self, export, plan::Effect},
};

/// The coordinator runs this many plans of one namespace at once.
const CONCURRENT_PLANS: usize = 4;

/// A manifest to plan.
pub struct Declared {
    pub manifest: Stack,
    /// Its spec, with its template rendered.
    pub spec: StackSpec,
    /// Why it cannot be rendered, if that is known without the server.
    pub refusal: Option<Error>,
}

/// One stack's plan, or the refusal that its request would get.
pub struct Planned {
    pub target: Target,
    /// The spec to apply, or `None` for a deletion.
    pub spec: Option<StackSpec>,
    pub result: Result<PlanReply, Error>,
}

impl Planned {
    fn effect(&self) -> Effect {
        match &self.result {
            Err(_) | Ok(PlanReply { error: Some(_), .. }) => Effect::Refused,
            Ok(_) if self.spec.is_none() => Effect::Deleted,
            Ok(reply) if reply.creates_stack => Effect::Created,
            Ok(reply) if reply.items.is_empty() && reply.manifest_changes.is_empty() => Effect::Unchanged,
            Ok(_) => Effect::Changed,
        }
    }
}

async fn ask(client: &Client, target: Target, request: ApplyRequest) -> Outcome<Planned> {
    let spec = request.stack.as_ref().and_then(|stack| stack.spec.clone());
    let result = match client.plan_request(&target.namespace, request).await {
        Err(ClientError::Refused(refusal)) => Err(refusal),
        planned => Ok(planned?),
    };
    Ok(Planned { target, spec, result })
}

pub async fn ask_all(client: &Client, requests: Vec<(Target, ApplyRequest)>) -> Outcome<Vec<Planned>> {
    let asking = stream::iter(requests).map(|(target, request)| ask(client, target, request));
    asking.buffered(CONCURRENT_PLANS).try_collect().await
}

pub async fn plan(client: &Client, global: &Global, loaded: &Loaded, args: &Plan) -> Outcome<ExitCode> {
    let changes = definitions::plan(client, global, loaded).await?;
    let stacks = rendering::declared(client, loaded, &changes).await;
    let warnings = unused_paths(client, &stacks, &args.destroying.allow_destroy).await;
    console::note(&warnings);
    let pruned = to_prune(client, &loaded.stacks, &args.pruning).await?;
    let mut plans = of_applies(client, &stacks, &args.destroying.allow_destroy).await?;
    let deletions = of_deletions(client, &pruned, Deletion::default(), &plans).await?;
    plans.extend(deletions);
    show_all(&changes, &plans, args.output, &warnings)?;
    let mut effects = changes.iter().map(|it| it.effect).chain(plans.iter().map(Planned::effect));
    Ok(if args.exit_code && effects.any(|effect| effect != Effect::Unchanged) {
        DIFFERS.into()
    } else {
        ExitCode::SUCCESS
    })
}

/// Plans the stacks as one apply would treat them. A stack that waits for what another creates is planned again.
pub async fn of_applies(
    client: &Client,
    stacks: &[Declared],
    allow_destroy: &[String],
) -> Outcome<Vec<Planned>> {
    let graphs: Vec<Graph> = stacks.iter().map(|it| Graph::build(&it.spec).0).collect();
    let request = |Declared { manifest: stack, .. }: &Declared, will_exist: &[String]| {
        let (allow_destroy, will_exist) = (allow_destroy.to_vec(), will_exist.to_vec());
        (
            Target::named_by(stack),
            ApplyRequest { stack: Some(stack.clone()), allow_destroy, will_exist, ..Default::default() },
        )
    };
    let mut plans = ask_all(client, stacks.iter().map(|stack| request(stack, &[])).collect()).await?;
    let mut told: Vec<Vec<String>> = vec![Vec::new(); stacks.len()];
    loop {
        let (creators, mut stale) = (Creators::of(&plans), Vec::new());
        for (index, graph) in graphs.iter().enumerate() {
            let awaited = creators.awaited(index, graph);
            if awaited.len() > told[index].len() {
                told[index] = awaited;
                stale.push(index);
            }
        }
        if stale.is_empty() {
            await_sharing(&mut plans, &graphs);
            creators.settle(&mut plans, &graphs);
            for (plan, stack) in plans.iter_mut().zip(stacks) {
                plan.spec = Some(stack.spec.clone());
                stack.refusal.iter().for_each(|refusal| plan.result = Err(refusal.clone()));
            }
            return Ok(plans);
        }
        let again =
            ask_all(client, stale.iter().map(|index| request(&stacks[*index], &told[*index])).collect())
                .await?;
        stale.into_iter().zip(again).for_each(|(index, plan)| plans[index] = plan);
    }
}

/// The stacks that `--prune` deletes: those with the selector's labels, in the manifests' namespaces, that no
/// manifest declares.
pub async fn to_prune(client: &Client, stacks: &[Stack], pruning: &Pruning) -> Outcome<Vec<Target>> {
    let Some(selector) = &pruning.selector else { return Ok(Vec::new()) };
    if !stacks.iter().filter_map(|stack| stack.metadata.as_ref()).any(|it| selector.matches(&it.labels)) {
        let message =
            format!("no stack in the files has the labels {selector}, so --prune would delete all that do");
        return Err(Failure::bad_input(message));
    }
    let declared: HashSet<(&str, &str)> = stacks.iter().map(|it| (it.namespace(), it.name())).collect();
    let namespaces: BTreeSet<&str> = if pruning.all_namespaces {
        [ALL_NAMESPACES].into()
    } else {
        declared.iter().map(|(it, _)| *it).collect()
    };
    let mut pruned = Vec::new();
    for namespace in namespaces {
        let request = ListRequest { selector: Some(selector.to_string()), ..ListRequest::default() };
        let listed = client.list_matching(namespace, request).await?;
        let gone =
            listed.iter().filter(|it| !it.is_deleting() && !declared.contains(&(it.namespace(), it.name())));
        pruned.extend(gone.map(Target::of));
    }
    Ok(pruned)
}

pub async fn show_one(client: &Client, target: &Target, request: ApplyRequest) -> Outcome {
    show(&[ask(client, target.clone(), request).await?], Output::Table)
}

/// Prints the plans, and fails if one is refused or incomplete.
pub fn show(plans: &[Planned], output: Output) -> Outcome {
    show_all(&[], plans, output, &[])
}

/// Does the same, after the changes of templates and pools. Only markdown repeats the `warnings`.
fn show_all(changes: &[Change], plans: &[Planned], output: Output, warnings: &[String]) -> Outcome {
    let lines = |plan: &Planned| {
        plan.result
            .as_ref()
            .map(|reply| render::plan::plan(&plan.target.title(), plan.spec.as_ref(), reply))
            .ok()
    };
    match output {
        Output::Table | Output::Wide => {
            console::show(
                changes.iter().flat_map(Change::lines).chain(plans.iter().filter_map(lines).flatten()),
            )?;
            console::say((plans.len() > 1).then(|| render::plan::total(plans.iter().map(Planned::effect))))?;
        }
        Output::Json => {
            let mut all = json!({"plans": plans.iter().map(document).collect::<Vec<_>>()});
            if !changes.is_empty() {
                all["definitions"] = changes.iter().map(Change::document).collect();
            }
            console::write_verbatim(&export::json(&all))?
        }
        Output::Yaml => {
            let all: Vec<Value> =
                changes.iter().map(Change::document).chain(plans.iter().map(document)).collect();
            console::write_verbatim(&export::yaml(&all)?)?
        }
        Output::Markdown => {
            let section = |plan: &Planned| {
                let planned = lines(plan).into_iter().flatten().map(|(_, line)| line);
                let all = planned.chain(failure(plan).into_iter().flat_map(|it| it.lines)).collect();
                (plan.effect(), plan.target.title(), all)
            };
            let comment = (!plans.is_empty())
                .then(|| render::plan::comment(plans.iter().map(section).collect(), warnings));
            let changed = changes.iter().filter(|it| it.effect != Effect::Unchanged || plans.is_empty());
            let definitions = changed.flat_map(|it| {
                render::plan::markdown(
                    &it.title(),
                    &Vec::from_iter(it.lines().into_iter().map(|(_, line)| line)),
                )
            });
            console::say_whole(comment.into_iter().flatten().chain(definitions))?;
        }
    }
    Failure::unless_any(plans.iter().filter_map(failure).collect())
}

fn failure(plan: &Planned) -> Option<Failure> {
    let title = plan.target.title();
    match &plan.result {
        Err(refusal) | Ok(PlanReply { error: Some(refusal), .. }) => Some(Failure::of_stack(&title, refusal)),
        Ok(reply) => (reply.items.iter().any(|item| item.action == action::ERROR))
            .then(|| Failure::new(format!("{title}: the plan is incomplete"))),
    }
}

fn document(plan: &Planned) -> Value {
    let mut document = json!({"namespace": plan.target.namespace, "name": plan.target.name, "deletesStack": plan.spec.is_none()});
    let reply =
        plan.result.clone().unwrap_or_else(|error| PlanReply { error: Some(error), ..PlanReply::default() });
    if let (Some(members), Value::Object(fields)) = (document.as_object_mut(), to_json(&reply)) {
        members.extend(fields);
    }
    document
}
