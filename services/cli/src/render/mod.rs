//! Turns status into text. Nothing here does I/O or reads the clock.

pub mod definition;
pub mod doctor;
pub mod export;
pub mod history;
pub mod import;
pub mod item;
pub mod outputs;
pub mod plan;
pub mod rollout;
#[cfg(test)]
mod snapshots;
pub mod stack;
pub mod table;
pub mod text;

pub use lazuli_api::rollout::stacks;
use lazuli_api::{DEFAULT_NAMESPACE, TEMPLATE_KIND};

/// How messages refer to a stack.
pub fn title(namespace: &str, name: &str) -> String {
    if namespace == DEFAULT_NAMESPACE { format!("stack {name}") } else { format!("stack {namespace}/{name}") }
}

/// How messages refer to a template or an address pool.
pub fn definition_title(kind: &str, name: &str) -> String {
    format!("{} {name}", if kind == TEMPLATE_KIND { "template" } else { "pool" })
}
