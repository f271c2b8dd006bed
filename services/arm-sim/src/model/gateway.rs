//! ARM's front door: every call is logged, authenticated, throttled, exposed to faults and routed.

use super::arm_error::ArmError;
use super::faults::{Stage, Subject};
use super::message::{Body, Reply, Request, Response};
use super::operations::Operation;
use super::providers::generic::authorization::DEFINITION;
use super::providers::{skus, versions};
use super::random::guid;
use super::referee::Exchange;
use super::route::{self, Route};
use super::throttle::Call;
use super::tokens::is_token_path;
use super::{Cloud, discovery, locks, scoped_lists};

impl Cloud {
    pub(super) fn serve(&mut self, request: &Request) -> Reply {
        if is_token_path(&request.path) {
            return self.serve_anyone(request, "token", |cloud| cloud.tokens.issue(request, cloud.now));
        }
        if discovery::is_endpoints_request(request) {
            return self.serve_anyone(request, "metadata", |_| discovery::endpoints(request));
        }
        let client = self.tokens.authenticate(request, self.now);
        let routed = route::parse(&request.method, &request.path);
        let route = routed.as_ref().ok().map(|(_, route)| route);
        let polled = route.and_then(|route| self.polled_operation(route)).cloned();
        let subject = subject_of(request, route, polled.as_ref());
        let sequence = self.log.request(request, &subject, client.as_deref().ok(), self.now);

        let mut headers = vec![("x-ms-request-id".to_owned(), guid(&mut self.rng))];
        let mut outdated = Vec::new();
        let mut reply = match (&client, &routed) {
            (Err(error), _) | (_, Err(error)) => Reply::Send(error.clone().into()),
            (Ok(client), Ok((subscription, route))) => {
                self.store_singletons_on(route);
                let polled = polled.as_ref().map(|operation| &operation.resource);
                let call = Call { client, subscription, method: &request.method, route, polled };
                if let ("PUT" | "PATCH" | "DELETE", Route::Resource(id) | Route::Tags(id)) =
                    (call.method, route)
                {
                    self.review_write(client, id);
                }
                match self.throttle.admit(&call, self.now, &mut headers) {
                    Ok(()) => self.with_faults(&subject, |cloud| {
                        let serve =
                            |cloud: &mut Self| cloud.dispatch(request, &call).unwrap_or_else(Response::from);
                        if !matches!(call.method, "GET" | "HEAD") {
                            return serve(cloud);
                        }
                        let response;
                        (response, outdated) = cloud.lagging(route, serve);
                        response
                    }),
                    Err(error) => Reply::Send(error.into()),
                }
            }
        };
        if let Reply::Send(response) = &mut reply {
            add_common_headers(request, response, headers);
        }

        self.log.reply(sequence, &reply);
        if let Ok(client) = &client {
            let response = if let Reply::Send(response) = &reply { Some(response) } else { None };
            match (route, response) {
                (_, Some(_)) if !outdated.is_empty() => self.knowledge.mislead(client, outdated),
                (Some(Route::Resource(id) | Route::Tags(id)), Some(response)) => {
                    self.learn(client, id, response)
                }
                _ => {}
            }
            let polled = polled.as_ref().map(|operation| operation.id.as_str());
            self.referee.judge(&Exchange { sequence, client, request, polled, response }, self.now);
        }
        reply
    }

    /// Serves a call without authenticating it. A client makes such calls before it has a token.
    fn serve_anyone(
        &mut self,
        request: &Request,
        resource_type: &str,
        serve: impl FnOnce(&mut Self) -> Response,
    ) -> Reply {
        let subject = Subject { resource_type: resource_type.to_owned(), ..subject_of(request, None, None) };
        let sequence = self.log.request(request, &subject, None, self.now);
        let reply = self.with_faults(&subject, serve);
        self.log.reply(sequence, &reply);
        reply
    }

    fn with_faults(&mut self, subject: &Subject, serve: impl FnOnce(&mut Self) -> Response) -> Reply {
        if let Some(reply) = self.faulty_reply(subject, Stage::BeforeServing) {
            return reply;
        }
        let response = serve(self);
        let lost = (response.status < 400).then(|| self.faulty_reply(subject, Stage::AfterServing));
        lost.flatten().unwrap_or(Reply::Send(response))
    }

    fn faulty_reply(&mut self, subject: &Subject, stage: Stage) -> Option<Reply> {
        self.faults.strike(subject, stage).and_then(|(_, effect)| effect.reply(self.scale))
    }

    fn dispatch(&mut self, request: &Request, call: &Call<'_>) -> Result<Response, ArmError> {
        let Call { subscription, route, client, .. } = *call;
        self.check_tenant(request, subscription)?;
        if request.api_version().is_empty() {
            let message = "The api-version query parameter (?api-version=) is required for all requests.";
            return Err(ArmError::new(400, "MissingApiVersionParameter", message));
        }
        match route {
            Route::Resource(id) | Route::Action(id, _) => locks::check(&self.store, &request.method, id)?,
            Route::Tags(id) if request.method != "GET" => locks::check(&self.store, "PATCH", id)?,
            _ => {}
        }
        match (request.method.as_str(), route) {
            ("GET", Route::Resource(id)) if id.resource_type == DEFINITION => {
                scoped_lists::built_in_role(subscription, id.name()).map_or_else(|| self.get(request, id), Ok)
            }
            ("GET", Route::Resource(id)) => self.get(request, id),
            ("HEAD", Route::Resource(id)) => self.find(id).map(|_| Response::empty(204)),
            ("PUT", Route::Resource(id)) => self.put(request, id, request.json_object()?),
            ("PATCH", Route::Resource(id)) => self.patch(request, id),
            ("DELETE", Route::Resource(id)) => self.delete(request, id),
            ("GET", Route::List(listing)) => self.list(request, listing),
            ("POST", Route::Action(id, action)) => self.act(request, id, action),
            (_, Route::Tags(id)) => self.tags(request, id),
            ("GET", Route::Skus) => skus::list(request),
            ("GET", Route::KubernetesVersions) => Ok(Response::json(200, versions::in_region())),
            ("GET", Route::UpgradeProfile(id)) => self.upgrade_profile(id),
            ("GET", Route::Permissions) => Ok(self.list_permissions(client)),
            ("GET", Route::Subscriptions) => self.list_subscriptions(request),
            ("GET", Route::Providers) => Ok(self.list_providers(request, subscription)),
            ("GET", Route::Provider(namespace)) => {
                Ok(Response::json(200, self.describe_provider(request, subscription, namespace)))
            }
            ("POST", Route::Register(namespace)) => Ok(self.register(request, subscription, namespace)),
            ("GET", Route::TenantRoles(name)) => scoped_lists::tenant_roles(request, name.as_deref()),
            ("GET", Route::OperationStatus(_) | Route::OperationResult(_)) => self.poll(request, route),
            (method, _) => Err(ArmError::method_not_allowed(method)),
        }
    }
}

fn subject_of(request: &Request, route: Option<&Route>, polled: Option<&Operation>) -> Subject {
    if let Some(operation) = polled {
        return Subject { poll: true, ..Subject::of_resource(&operation.method, &operation.resource) };
    }
    let (method, path) = (request.method.clone(), request.path.to_lowercase());
    let unnamed =
        |resource_type: &str| Subject { resource_type: resource_type.to_owned(), ..Subject::default() };
    let subject = match route {
        Some(Route::Resource(id) | Route::Action(id, _) | Route::Tags(id)) => {
            Subject::of_resource(&method, id)
        }
        Some(Route::List(listing)) => unnamed(&listing.resource_type),
        Some(Route::Skus) => unnamed("Microsoft.Compute/skus"),
        Some(Route::KubernetesVersions) => unnamed("Microsoft.ContainerService/locations/kubernetesVersions"),
        Some(Route::UpgradeProfile(id)) => unnamed(&format!("{}/upgradeProfiles", id.resource_type)),
        Some(Route::Permissions) => unnamed("Microsoft.Authorization/permissions"),
        Some(Route::Subscriptions) => unnamed("Microsoft.Resources/subscriptions"),
        Some(Route::Providers) => unnamed("Microsoft.Resources/providers"),
        Some(Route::Provider(namespace) | Route::Register(namespace)) => {
            Subject { name: Some(namespace.clone()), ..unnamed("Microsoft.Resources/providers") }
        }
        Some(Route::TenantRoles(name)) => Subject { name: name.clone(), ..unnamed(DEFINITION) },
        Some(Route::OperationStatus(_) | Route::OperationResult(_)) => Subject { poll: true, ..unnamed("") },
        None => unnamed(""),
    };
    Subject { method, path, ..subject }
}

fn add_common_headers(request: &Request, response: &mut Response, mut headers: Vec<(String, String)>) {
    let correlation = "x-ms-correlation-request-id";
    let request_id = headers.first().map(|(_, id)| id.as_str());
    headers
        .extend(request.header(correlation).or(request_id).map(|id| (correlation.to_owned(), id.to_owned())));
    // A header that a fault has set wins.
    headers.retain(|(name, _)| !response.headers.iter().any(|(set, _)| set.eq_ignore_ascii_case(name)));
    response.headers.extend(headers);
    if request.method == "HEAD" {
        response.body = Body::Empty;
    }
}
