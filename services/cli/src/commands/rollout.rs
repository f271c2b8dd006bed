//! `lazuli rollout`.

use std::{process::ExitCode, time::Duration};

use lazuli_api::{
    ErrorCode, Time,
    rollout::Phase,
    to_json,
    v1::{Rollout, RolloutPlan, RolloutReply, RolloutRequest},
};
use lazuli_bus::{Client, ClientError};
use tokio::time::{sleep, timeout};

use super::DIFFERS;
use crate::{
    args::{Output, RolloutCall},
    console,
    failure::{Failure, Outcome},
    render::{self, export},
    wait::Screen,
};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const ANSWER_PATIENCE: Duration = Duration::from_secs(3);

pub async fn rollout(
    client: &Client,
    RolloutCall { verb, request, output, has_exit_code, timeout: limit }: RolloutCall,
) -> Outcome<ExitCode> {
    let is_data = matches!(output, Output::Json | Output::Yaml);
    if is_data {
        console::keep_stdout_for_data();
    }
    let mut reply = ask(client, verb, request.clone()).await.map_err(|error| match error.is_denied() {
        true => Failure::new("permission denied: roll-outs take an administrator"),
        false => Failure { is_not_found: false, ..error.into() },
    })?;
    let rollout = reply.rollout.get_or_insert_default();
    let is_only_planned = verb == "plan" || request.dry_run;
    match reply
        .plan
        .as_ref()
        .filter(|_| !is_data && (is_only_planned || reply.changed))
        .map(|it| render::rollout::plan(rollout, it))
    {
        Some(lines) if output == Output::Markdown => {
            let body: Vec<String> = lines.into_iter().skip(1).map(|(_, line)| line).collect();
            console::say_whole(render::plan::markdown(&render::rollout::title(rollout), &body))?
        }
        Some(lines) => console::show(lines)?,
        None => {}
    }
    let has_ended_in_time = match limit.filter(|_| !is_only_planned) {
        Some(limit) => timeout(limit, follow(client, rollout)).await.ok().transpose()?.is_some(),
        None => true,
    };
    let mut rollout = rollout.clone();
    let verdict = match &reply.plan {
        Some(plan) if has_exit_code => judge_plan(plan),
        _ if !is_only_planned && (verb == "status" || limit.is_some()) => judge(&rollout, has_ended_in_time),
        _ => Ok(ExitCode::SUCCESS),
    };
    if is_data {
        console::write_verbatim(&export::document(output, &to_json(&reply))?)?;
    } else if !is_only_planned || reply.plan.is_none() {
        // The failure repeats the message.
        rollout.message.retain(|_| verdict.is_ok());
        console::say(
            render::rollout::progress(&rollout)
                .into_iter()
                .chain(render::rollout::members(&rollout, Time::now())),
        )?;
    }
    if rollout.phase() == Phase::Incomplete && !is_only_planned {
        let verb = if rollout.members.is_empty() { "start" } else { "retry" };
        console::say((!is_data).then(|| {
            format!("`lazuli rollout {verb} {}` takes the stacks that were left behind.", rollout.template)
        }))?;
    }
    verdict
}

fn judge_plan(plan: &RolloutPlan) -> Outcome<ExitCode> {
    if plan.groups.iter().any(|group| group.refusal.is_some() || !group.unapproved.is_empty()) {
        return Err(Failure::new("some stacks would be refused, or would lose an item without approval"));
    }
    Ok(if plan.groups.iter().all(|group| group.changes.is_empty()) {
        ExitCode::SUCCESS
    } else {
        DIFFERS.into()
    })
}

fn judge(rollout: &Rollout, has_ended_in_time: bool) -> Outcome<ExitCode> {
    let Rollout { template, message, .. } = rollout;
    let advice = format!(
        "Mend the cause and run `lazuli rollout retry {template}`, with --allow-destroy for a deletion that you mean. \
         Or go on with `resume`, or go back with `undo`."
    );
    match rollout.phase() {
        Phase::Halted => {
            Err(Failure::new(format!("the roll-out has halted: {message}")).with_details([advice]))
        }
        Phase::Incomplete => Ok(DIFFERS.into()),
        _ if !has_ended_in_time => {
            Err(Failure::new(format!("timed out, which does not stop the roll-out: {message}")))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Sends one request, and joins the pages of its reply.
async fn ask(client: &Client, verb: &str, mut request: RolloutRequest) -> Result<RolloutReply, ClientError> {
    let mut reply = client.rollout(verb, &request).await?;
    while let Some(token) = reply.next_page_token.take() {
        let rollout = reply.rollout.get_or_insert_default();
        (request.uid, request.page_token) = (rollout.uid.clone(), Some(token));
        let page = client.rollout(verb, &request).await?;
        rollout.members.extend(page.rollout.into_iter().flat_map(|it| it.members));
        reply.next_page_token = page.next_page_token;
    }
    Ok(reply)
}

/// Keeps `rollout` up to date and on the screen, until it has ended or halted. It outwaits a restart of the service.
async fn follow(client: &Client, rollout: &mut Rollout) -> Outcome {
    let request =
        RolloutRequest { template: rollout.template.clone(), uid: rollout.uid.clone(), ..Default::default() };
    let mut screen = Screen::open();
    while matches!(rollout.phase(), Phase::Running | Phase::Paused) {
        screen
            .show_lines(render::rollout::progress(rollout), render::rollout::members(rollout, Time::now()))?;
        sleep(LOOK_EVERY).await;
        match timeout(ANSWER_PATIENCE, client.rollout("status", &request)).await {
            Ok(Ok(reply)) => *rollout = reply.rollout.unwrap_or_default(),
            Ok(Err(error)) if error.is(ErrorCode::Conflict) || error.is(ErrorCode::NotFound) => {
                return Err(Failure { is_not_found: false, ..error.into() });
            }
            _ => rollout.message = "no news, since lazuli-rollout or NATS does not answer".into(),
        }
    }
    Ok(())
}

/// The phase of a template's last roll-out. It is empty if there is none, or if the caller cannot learn it at once.
pub async fn phase(client: &Client, template: &str) -> String {
    let request = RolloutRequest { template: template.into(), ..Default::default() };
    let reply = timeout(Duration::from_secs(1), client.rollout("status", &request)).await;
    reply.ok().and_then(|reply| reply.ok()?.rollout).map(|rollout| rollout.phase).unwrap_or_default()
}
