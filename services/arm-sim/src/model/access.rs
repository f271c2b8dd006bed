//! The tenants of subscriptions, and the permissions that clients are told they have. Neither is saved.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Cloud;
use super::arm_error::ArmError;
use super::message::{Request, Response};
use super::reads::page_of;

#[derive(Default)]
pub struct Access {
    /// The tenant of each subscription that has been given one. Any other takes every tenant's tokens.
    pub tenants: HashMap<String, String>,
    /// The entries of each client's list of permissions. A client with no entry here may do everything.
    pub permissions: HashMap<String, Value>,
}

impl Cloud {
    /// Whether this header of the request has a token that the subscription takes.
    fn has_token_for(&self, request: &Request, header: &str, subscription: &str) -> bool {
        let mut tokens = request.header(header).into_iter().flat_map(|list| list.split(','));
        self.access
            .tenants
            .get(subscription)
            .is_none_or(|tenant| tokens.any(|it| self.tokens.tenant_of(it.trim()).as_ref() == Some(tenant)))
    }

    pub(super) fn check_tenant(&self, request: &Request, subscription: &str) -> Result<(), ArmError> {
        if self.has_token_for(request, "authorization", subscription) {
            return Ok(());
        }
        Err(ArmError::new(
            401,
            "InvalidAuthenticationTokenTenant",
            "The access token is from the wrong issuer.",
        ))
    }

    /// Refuses a body that refers into a tenant for which the request has no token.
    pub(super) fn check_linked_tenants(&self, request: &Request, body: &Value) -> Result<(), ArmError> {
        let is_closed = |subscription: &&String| {
            body.to_string().to_lowercase().contains(&format!("/subscriptions/{subscription}/"))
                && !["authorization", "x-ms-authorization-auxiliary"]
                    .iter()
                    .any(|header| self.has_token_for(request, header, subscription))
        };
        match self.access.tenants.keys().find(is_closed) {
            Some(subscription) => {
                let message = format!(
                    "The current tenant is not authorized to access linked subscription '{subscription}'."
                );
                Err(ArmError::new(403, "LinkedAuthorizationFailed", message))
            }
            None => Ok(()),
        }
    }

    /// Any id is taken as a subscription, so this lists those that hold something.
    pub(super) fn list_subscriptions(&self, request: &Request) -> Result<Response, ArmError> {
        let seen = self.store.subscriptions().filter(|it| self.has_token_for(request, "authorization", it));
        let entry = |id: &str| json!({"id": format!("/subscriptions/{id}"), "subscriptionId": id, "state": "Enabled"});
        page_of(request, seen.map(entry).collect())
    }

    pub(super) fn list_permissions(&self, client: &str) -> Response {
        let everything = json!([{"actions": ["*"], "notActions": []}]);
        Response::json(200, json!({"value": self.access.permissions.get(client).unwrap_or(&everything)}))
    }
}
