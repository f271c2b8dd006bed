//! Keeps a write that is made for another reason from asking for a downgrade.

use lazuli_api::KubernetesVersion;
use serde_json::Value;

/// Raises the `wanted` version of `properties` to the `running` one, if auto-upgrade has passed it.
pub(crate) fn never_below_running(properties: &mut Value, wanted: &str, running: &str) {
    let version = |name: &str| KubernetesVersion::parse(properties[name].as_str()?);
    if version(running).zip(version(wanted)).is_some_and(|(running, wanted)| running.is_beyond(wanted)) {
        properties[wanted] = properties[running].clone();
    }
}
