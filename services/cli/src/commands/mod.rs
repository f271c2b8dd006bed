//! What each command does.

pub mod apply;
mod batch;
mod control;
pub mod definitions;
pub mod delete;
mod deletion_plans;
pub mod doctor;
mod export_file;
mod outputs;
pub mod plan;
mod rendering;
mod rollout;
mod show;
mod together;
mod transfer;

use std::process::ExitCode;

use clap::CommandFactory;
use lazuli_api::{
    ALL_NAMESPACES,
    v1::{KubeconfigRequest, ListRequest, Stack},
};
use lazuli_bus::Client;

use self::control::Control;
use crate::{
    args::{Cli, Command, Global, Output, Plan, Target, Targets},
    console,
    failure::{Failure, Outcome},
    manifests::{self, Loaded},
    render::{self, export},
    ui, up,
    wait::{WaitFor, wait, wait_if_asked},
};

/// The exit code of `--exit-code`, and of a roll-out, when Azure is not, or has not ended up, as asked.
const DIFFERS: u8 = 3;

/// Runs a command. It reads its input before it connects to NATS, so that a failed connection cannot hide bad input.
pub async fn run(command: Command, global: &Global) -> Outcome<ExitCode> {
    let loaded = manifests::load(command.files(), global.namespace.as_deref(), command.prunes());
    if let (Err(failure), Command::Plan(Plan { output: Output::Markdown, .. })) = (&loaded, &command) {
        console::say_whole(render::plan::markdown("The files cannot be planned", &failure.lines))?;
    }
    let loaded = loaded?;
    match &command {
        Command::Validate(_) => rendering::validate(&loaded)?,
        Command::Render(args) => rendering::render(global, &loaded, args).await?,
        Command::Schema => console::write_verbatim(&export::json(&lazuli_api::json_schema()))?,
        Command::Version => console::say([Cli::command().render_version().trim_end()])?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "lazuli", &mut script);
            console::write_verbatim(&String::from_utf8_lossy(&script))?;
        }
        Command::Env => up::print_login(&global.nats)?,
        Command::Up(args) => up::run(args, loaded, global.actor()).await?,
        Command::Ui(args) => {
            ui::start(connect(global).await?, global.namespace.clone(), args).await?;
            std::future::pending().await
        }
        Command::Doctor(args) => doctor::doctor(global, args).await?,
        Command::Restore(args) => {
            let export = export_file::read(&args.file)?;
            transfer::restore(&connect(global).await?, export, global.namespace.as_deref()).await?;
        }
        _ => {
            let client = connect(global).await?;
            return match run_on(&client, &command, global, &loaded).await {
                Err(failure) if failure.is_not_found => Err(failure.with_details(
                    elsewhere(&client, command.names().iter().map(|it| it.target(global))).await,
                )),
                outcome => outcome,
            };
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn connect(global: &Global) -> Outcome<Client> {
    Ok(Client::connect(&up::settings(global)?).await?.with_actor(global.actor()))
}

async fn run_on(client: &Client, command: &Command, global: &Global, loaded: &Loaded) -> Outcome<ExitCode> {
    let control = async |targets: &Targets, control| {
        control::control(
            client,
            &batch::choose(client, global, &targets.names, &targets.filter).await?,
            control,
        )
        .await
    };
    match command {
        Command::Plan(args) => return plan::plan(client, global, loaded, args).await,
        Command::Delete(args) => return delete::delete(client, global, loaded, args).await,
        Command::Rollout(args) => return rollout::rollout(client, args.call()).await,
        Command::Apply(args) => apply::apply(client, global, loaded, args).await,
        Command::Rollback(args) => apply::rollback(client, &args.stack.name.target(global), args).await,
        Command::Pause(args) => {
            control(&args.stacks, Control::Pause { reason: args.reason.as_deref() }).await.map(drop)
        }
        Command::Resume(stacks) => control(stacks, Control::Resume).await.map(drop),
        Command::Reconcile(args) => {
            wait_if_asked(client, control(&args.stacks, Control::Reconcile).await?, &args.waiting).await
        }
        Command::Wait(args) => match control(&args.stacks, Control::Wait(args.wait_for)).await {
            Err(failure) if failure.is_not_found && args.wait_for == WaitFor::Deletion => {
                Ok(console::say([args.stacks.filter.none_found(global)])?)
            }
            watches => wait(client, watches?, args.limit.timeout).await.map(drop),
        },
        Command::Import(args) => transfer::import(client, global.namespace(), args).await,
        Command::Export { .. } => transfer::export(client, global.namespace.as_deref()).await,
        Command::Get(args) => show::get(client, global, args).await,
        Command::Status(args) => show::status(client, global, args).await,
        Command::Describe(stack) => show::describe(client, global, &stack.name).await,
        Command::History(args) => show::history(client, &args.stack.name.target(global), args).await,
        Command::Outputs(args) => outputs::outputs(client, &args.stack.name.target(global), args).await,
        Command::Kubeconfig(args) => {
            let (Target { namespace, name, .. }, cluster) =
                (args.stack.name.target(global), args.cluster.clone().unwrap_or_default());
            let request = KubeconfigRequest { name, cluster, admin: args.admin, ..Default::default() };
            show::exact_text(&client.kubeconfig(&namespace, &request).await?)
        }
        Command::Secret(args) => {
            let Target { namespace, name, .. } = args.stack.name.target(global);
            show::exact_text(&client.secret(&namespace, &name, &args.secret).await?)
        }
        _ => Err(Failure::new("this command takes no connection")),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// For each missing stack, suggests its namesakes in other namespaces, if NATS lets the caller list them all, or else
/// a stack of a similar name.
async fn elsewhere(client: &Client, targets: impl Iterator<Item = Target>) -> Vec<String> {
    let mut meant = Vec::new();
    for Target { namespace, name, .. } in targets {
        if client.get(&namespace, &name).await.is_ok() {
            continue;
        }
        let request = ListRequest { name: Some(name.clone()), ..ListRequest::default() };
        let namesakes = client.list_matching(ALL_NAMESPACES, request).await.unwrap_or_default();
        meant.extend(namesakes.iter().take(5).map(|stack| Target::of(stack).full_name()));
        if namesakes.is_empty() {
            let neighbours = client.list(&namespace).await.unwrap_or_default();
            meant.extend(lazuli_api::nearest(&name, neighbours.iter().map(Stack::name)).map(str::to_owned));
        }
    }
    meant.into_iter().map(|name| format!("Did you mean {name}?")).collect()
}
