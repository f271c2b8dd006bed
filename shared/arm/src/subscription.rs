//! What a subscription lets an identity do: the providers that it is registered for, and the identity's
//! permissions.

use lazuli_api::ArmId;
use serde_json::Value;
use wildmatch::WildMatch;

use crate::{Arm, ArmError, ErrorClass, Query, Target};

/// The actions that an identity's roles allow at one scope.
pub struct Permissions(Vec<Value>);

impl Permissions {
    /// Whether some role allows this action, such as `Microsoft.Network/routeTables/write`.
    pub fn allow(&self, action: &str) -> bool {
        let lists = |patterns: &Value| {
            let mut patterns = patterns.as_array().into_iter().flatten().filter_map(Value::as_str);
            patterns.any(|pattern| WildMatch::new_case_insensitive(pattern).matches(action))
        };
        self.0.iter().any(|role| lists(&role["actions"]) && !lists(&role["notActions"]))
    }
}

/// Whether a subscription may use a provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registration {
    /// It may, or ARM does not say otherwise.
    Done,
    /// Somebody has asked for it, and Azure has not finished.
    Running,
    /// Nobody has asked for it.
    Missing,
}

/// The request for a provider's metadata, or for an action under it. `scope` is a subscription's id.
pub(crate) fn provider_query<'a>(scope: &'a str, path: &'a str) -> Target<'a> {
    Target::Query(Query { label: "Provider", scope, path, api_version: "2024-11-01", filter: None })
}

impl Arm {
    /// The ids of the subscriptions in which the handle's identity has any role.
    pub async fn subscriptions(&self) -> Result<Vec<String>, ArmError> {
        let all = self.list(Target::Link("/subscriptions?api-version=2022-12-01")).await?;
        Ok(all.iter().filter_map(|it| it["subscriptionId"].as_str()).map(str::to_owned).collect())
    }

    /// What the handle's identity may do at this scope, which is the id of a subscription or of a group.
    pub async fn permissions(&self, scope: &str) -> Result<Permissions, ArmError> {
        let path = "Microsoft.Authorization/permissions";
        let query = Query { label: "Permissions", scope, path, api_version: "2022-04-01", filter: None };
        self.list(Target::Query(query)).await.map(Permissions)
    }

    /// Reads whether the subscription may use the provider of this namespace.
    pub async fn registration(&self, subscription: &str, namespace: &str) -> Result<Registration, ArmError> {
        let provider = self.get(provider_query(&format!("/subscriptions/{subscription}"), namespace)).await?;
        Ok(match provider.body.unwrap_or_default()["registrationState"].as_str() {
            Some("Registering") => Registration::Running,
            Some("NotRegistered" | "Unregistered") => Registration::Missing,
            _ => Registration::Done,
        })
    }

    /// Asks for the provider's registration if it is missing, and says whether it was done before.
    async fn register(&self, subscription: &str, namespace: &str) -> Result<bool, ArmError> {
        let registration = self.registration(subscription, namespace).await?;
        if registration == Registration::Missing {
            tracing::info!("registering the provider {namespace} in the subscription {subscription}");
            let (scope, path) = (format!("/subscriptions/{subscription}"), format!("{namespace}/register"));
            self.post(provider_query(&scope, &path)).await?;
        }
        Ok(registration == Registration::Done)
    }

    /// Registers a provider that the next write needs, and fails with [`ArmError::Registering`] until that is
    /// done. Where Lazuli may not register it, the write goes ahead and Azure has the last word.
    pub async fn ensure_registered(&self, subscription: &str, namespace: &str) -> Result<(), ArmError> {
        if self.may_register() && matches!(self.register(subscription, namespace).await, Ok(false)) {
            return Err(ArmError::Registering(namespace.to_owned()));
        }
        Ok(())
    }

    /// Registers the provider whose absence has caused an error about `id`, and returns the error to report.
    /// Any other error is returned as it is.
    pub async fn register_after(&self, id: &ArmId, error: ArmError) -> ArmError {
        let Some(namespace) = error.unregistered_provider(id).filter(|_| self.may_register()) else {
            return error;
        };
        match self.register(id.subscription(), &namespace).await {
            // Some regions learn of a finished registration late.
            Ok(_) => ArmError::Registering(namespace),
            Err(cause) if cause.class() == ErrorClass::Persistent => error,
            // The cause says nothing of the write, which is known to have changed nothing.
            Err(cause) if cause.is_definite() => cause,
            Err(_) => ArmError::Registering(namespace),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_roles_exceptions_do_not_bind_another_role() {
        let contributor = json!({"actions": ["*"], "notActions": ["Microsoft.Authorization/*/Write"]});
        let action = "Microsoft.Authorization/locks/write";
        assert!(Permissions(vec![contributor.clone()]).allow("Microsoft.Network/routeTables/write"));
        assert!(!Permissions(vec![contributor.clone()]).allow(action));
        assert!(
            Permissions(vec![contributor, json!({"actions": ["microsoft.authorization/locks/*"]})])
                .allow(action)
        );
    }
}
