//! Every subject that Lazuli uses. Namespaces and stack names must be DNS labels, which makes each
//! one token.

use lazuli_api::{ItemKey, Service};

pub const API_ALL: &str = "lazuli.api.>";
/// Coordinator to the managed-cluster service, by core NATS, so that no stream holds a kubeconfig.
pub const CREDENTIALS: &str = "lazuli.service.managed-cluster.credentials";

pub fn api(verb: &str, namespace: &str) -> String {
    format!("lazuli.api.{verb}.{namespace}")
}

pub fn event(verb: &str, namespace: &str) -> String {
    format!("lazuli.event.{verb}.{namespace}")
}

/// The verb and the namespace of an API or event subject. Neither has been checked.
pub fn verb_and_namespace(subject: &str) -> (&str, &str) {
    let mut tokens = subject.splitn(4, '.').skip(2);
    (tokens.next().unwrap_or_default(), tokens.next().unwrap_or_default())
}

pub fn state(namespace: &str, stack: &str) -> String {
    format!("lazuli.state.{namespace}.{stack}")
}

pub fn rejected(namespace: &str) -> String {
    format!("lazuli.rejected.{namespace}")
}

pub fn reconcile(service: Service, stack_uid: &str, item: ItemKey) -> String {
    format!("lazuli.reconcile.{}.{stack_uid}.{item}", service.token())
}

pub fn reconcile_for_service(service: Service) -> String {
    format!("lazuli.reconcile.{}.>", service.token())
}

pub fn status(service: Service, stack_uid: &str, item: ItemKey) -> String {
    format!("lazuli.status.{}.{stack_uid}.{item}", service.token())
}

/// Filters for the reconcile and the status events of one item, or of a whole stack.
pub fn internal_filters(stack_uid: &str, item: Option<ItemKey>) -> [String; 2] {
    let item = item.map_or_else(|| "*".to_owned(), |item| item.to_string());
    ["reconcile", "status"].map(|stream| format!("lazuli.{stream}.*.{stack_uid}.{item}"))
}

/// The stack's uid and the item that end a reconcile subject, a status subject or an operation's key.
pub fn item_of(subject: &str) -> Option<(&str, ItemKey)> {
    let mut tokens = subject.rsplit('.');
    let item = ItemKey(u64::from_str_radix(tokens.next()?, 16).ok()?);
    Some((tokens.next()?, item))
}
