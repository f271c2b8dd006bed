//! Serves each page, and carries out its buttons.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    middleware,
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use lazuli_api::{
    ALL_NAMESPACES, DEFAULT_NAMESPACE, ErrorCode, TEMPLATE_KIND, to_json,
    v1::{DefinitionsRequest, DoctorRequest, Error, RolloutRequest, StackRequest},
};
use lazuli_bus::ClientError;
use lazuli_runtime::{error_chain, now};
use tokio::time::timeout;

use super::{
    Console,
    fetch::{Fetched, PAGE_TIMEOUT, PATIENCE},
    guard::{Guard, base, guard},
    pages::{self, Frame, Page},
    query::Query,
};
use crate::{commands::doctor, render::export};

type Shared = State<Arc<Console>>;

/// `doctor` reads Azure, and a roll-out's plan renders every stack.
const SLOW_MAX_AGE: Duration = Duration::from_mins(2);

pub fn router(console: Arc<Console>, door: Guard) -> Router {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let pages = Router::new()
        .route("/", get(stacks))
        .route("/stacks/{namespace}/{name}", get(stack))
        .route("/stacks/{namespace}/{name}/manifest", get(manifest))
        .route("/stacks/{namespace}/{name}/actions/{verb}", post(control))
        .route("/rollouts/{template}", get(rollout))
        .route("/rollouts/{template}/actions/{verb}", post(steer))
        .route("/installation", get(installation))
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("console.css")))
        .route("/console.js", asset("text/javascript; charset=utf-8", include_str!("console.js")));
    // The address that is printed has no prefix, and so needs the token.
    Router::new()
        .nest(base(), pages.clone())
        .route(&format!("{}/", base()), get(stacks))
        .merge(pages)
        .fallback(async |State(console): Shared| console.failure(&not_found("there is no such page"), None))
        .layer(middleware::from_fn_with_state(door, guard))
        .with_state(console)
}

fn not_found(message: &str) -> ClientError {
    Error::new(ErrorCode::NotFound, message).into()
}

impl Console {
    fn show(&self, page: Page) -> Html<String> {
        let rows = self.index.rows();
        let frame =
            Frame { scope: &self.scope, trouble: rows.trouble.as_deref(), age: now().since(rows.time) };
        Html(pages::frame(page, &frame).into_string())
    }

    /// `back` is the page of an action that has failed.
    fn failure(&self, error: &ClientError, back: Option<&str>) -> Response {
        let status = match error {
            _ if error.is_denied() || error.is(ErrorCode::Forbidden) => StatusCode::FORBIDDEN,
            _ if error.is(ErrorCode::NotFound) => StatusCode::NOT_FOUND,
            ClientError::Refused(_) if !error.is(ErrorCode::Unavailable) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.show(pages::failure(&error_chain(error), back))).into_response()
    }

    async fn answer(
        &self,
        back: Option<&str>,
        work: impl Future<Output = Result<impl IntoResponse, ClientError>>,
    ) -> Response {
        let late = || Err(Error::new(ErrorCode::Unavailable, "no answer came in time").into());
        let answer = timeout(PAGE_TIMEOUT, work).await.unwrap_or_else(|_| late());
        answer.map_or_else(|error| self.failure(&error, back), IntoResponse::into_response)
    }
}

fn has_changed() -> ClientError {
    Error::new(ErrorCode::Conflict, "it has changed since the page was shown").into()
}

async fn stacks(State(console): Shared, uri: Uri) -> Html<String> {
    let rollouts = console.rollouts().await.unwrap_or_default();
    let page = pages::stacks::page(&console.index.rows(), &rollouts, &Query::of(&uri), now());
    console.show(page)
}

async fn stack(
    State(console): Shared,
    Path((namespace, name)): Path<(String, String)>,
    uri: Uri,
) -> Response {
    let work = async {
        let fetched = match console.unchanged(&namespace, &name) {
            Some(fetched) => fetched,
            None => console.fetch(&namespace, &name).await?,
        };
        let Fetched { stack, spec, graph, history, .. } = &*fetched;

        let (may_change, trace_url) = (console.may_change(&namespace).await, &console.trace_url);
        let shown = pages::stack::Shown { stack, spec, graph, history, may_change, trace_url };
        // A large stack takes a while, and other pages must not wait for it.
        let page = tokio::task::block_in_place(|| pages::stack::page(&shown, &Query::of(&uri), now()));
        Ok(console.show(page))
    };
    console.answer(None, work).await
}

async fn manifest(State(console): Shared, Path((namespace, name)): Path<(String, String)>) -> Response {
    let work = async {
        console.check_scope(&namespace)?;
        let rendered = console.client.render_stored(&namespace, &name).await?;
        Ok(export::yaml(&[to_json(&rendered)]).unwrap_or_else(|error| error.to_string()))
    };
    console.answer(None, work).await
}

async fn control(
    State(console): Shared,
    Path((namespace, name, verb)): Path<(String, String, String)>,
    body: String,
) -> Response {
    let (back, form) = (pages::stack_url(&namespace, &name), Query::parse(&body));
    let work = async {
        if !["pause", "resume", "reconcile"].contains(&verb.as_str()) {
            return Err(not_found("the console has no such action"));
        }
        let Fetched { stack, graph, .. } = &*console.fetch(&namespace, &name).await?;
        if let Some(why) = pages::stack::obstacle(&verb, stack, graph) {
            return Err(Error::new(ErrorCode::Conflict, why).into());
        } else if verb == "resume" && form.get("shown") != pages::stack::fingerprint(stack) {
            return Err(has_changed());
        }
        let generation = if verb == "resume" { stack.generation() } else { 0 };
        let reason = Some(form.get("reason").to_owned()).filter(|it| verb == "pause" && !it.is_empty());
        let request = StackRequest {
            namespace,
            name,
            uid: form.get("uid").into(),
            generation,
            reason,
            ..Default::default()
        };
        let reply = console.client.control(&verb, &request).await;
        console.large.lock().clear();
        reply.map(|_| Redirect::to(&format!("{back}?done={verb}")))
    };
    console.answer(Some(&back), work).await
}

async fn rollout(State(console): Shared, Path(template): Path<String>, uri: Uri) -> Response {
    let (client, query) = (console.client.clone(), Query::of(&uri));
    let request = RolloutRequest { template: template.clone(), ..Default::default() };
    let first = Some(((query.page() - 1) * pages::rollout::MEMBERS_PER_PAGE).to_string());
    let paged = RolloutRequest { page_token: first, ..request.clone() };
    let work = async {
        console.check_rollouts()?;
        let asked = DefinitionsRequest {
            kind: Some(TEMPLATE_KIND.into()),
            name: Some(template.clone()),
            ..Default::default()
        };
        let stored = client.definitions(ALL_NAMESPACES, asked).await?.definitions.pop();
        let newest = stored
            .ok_or_else(|| not_found("there is no such template"))?
            .revisions
            .last()
            .map(|it| it.number);
        let (last, members) =
            match tokio::try_join!(client.rollout("status", &request), client.rollout("status", &paged)) {
                Ok((last, page)) => (last.rollout, page.rollout.unwrap_or_default().members),
                Err(error) if error.is(ErrorCode::NotFound) => (None, Vec::new()),
                Err(error) => return Err(error),
            };
        let open = last.as_ref().filter(|it| !it.phase().has_ended());
        let (revision, allow_destroy) =
            open.map_or((newest, Vec::new()), |it| (Some(it.revision), it.allow_destroy.clone()));
        let key = format!("{template} {revision:?} {:?}", last.as_ref().map(|it| (&it.uid, &it.phase)));
        let (client, request) =
            (client.clone(), RolloutRequest { revision, allow_destroy, ..request.clone() });
        let plan = console
            .plans
            .get(&key, SLOW_MAX_AGE, PATIENCE, async move { client.rollout("plan", &request).await })
            .await;
        Ok(console.show(pages::rollout::page(
            &template,
            last.as_ref(),
            &members,
            plan.as_ref(),
            &query,
            now(),
        )))
    };
    console.answer(None, work).await
}

async fn steer(
    State(console): Shared,
    Path((template, verb)): Path<(String, String)>,
    body: String,
) -> Response {
    let (back, form) = (pages::rollout_url(&template), Query::parse(&body));
    let work = async {
        if !["approve", "pause", "resume", "retry"].contains(&verb.as_str()) {
            return Err(not_found("the console has no such action"));
        }
        let stage = if verb == "approve" { form.get("stage") } else { "" };
        let request = RolloutRequest {
            template,
            uid: form.get("uid").into(),
            stage: stage.into(),
            ..Default::default()
        };
        console.check_rollouts()?;
        let current = console.client.rollout("status", &request).await?.rollout.unwrap_or_default();
        if verb != "pause" && form.get("shown") != pages::rollout::fingerprint(&current) {
            return Err(has_changed());
        }
        console.client.rollout(&verb, &request).await.map(|_| Redirect::to(&format!("{back}?done={verb}")))
    };
    console.answer(Some(&back), work).await
}

async fn installation(State(console): Shared) -> Response {
    let (client, scope) = (console.client.clone(), console.scope.clone());
    let examine = async move {
        let is_all = scope == ALL_NAMESPACES;
        doctor::ask(
            &client,
            if is_all { DEFAULT_NAMESPACE } else { &scope },
            is_all,
            &DoctorRequest::default(),
        )
        .await
    };
    let work = async {
        let findings = console.findings.get("", SLOW_MAX_AGE, PATIENCE, examine).await;
        let definitions =
            console.client.definitions(&console.scope, DefinitionsRequest::default()).await?.definitions;
        let rollouts = console.rollouts().await;
        let page = pages::installation::page(
            findings.as_ref(),
            &definitions,
            rollouts.as_deref(),
            &console.index.rows(),
            now(),
        );
        Ok(console.show(page))
    };
    console.answer(None, work).await
}
