//! One spelling for each value, so that an apply which only respells changes nothing.

use crate::v1::Stack;

pub(crate) const POLICIES: [&str; 4] = ["Observe", "Create", "Update", "Delete"];
pub(crate) const POOL_MODES: [&str; 2] = ["System", "User"];
pub(crate) const RECORD_TYPES: [&str; 2] = ["A", "AAAA"];

pub(crate) fn normalise(stack: &mut Stack) {
    stack.status = None;
    if let Some(metadata) = &mut stack.metadata {
        metadata.creation_timestamp = None;
        metadata.deletion_timestamp = None;
    }
    let Some(spec) = &mut stack.spec else { return };
    spec.subscription_id.make_ascii_lowercase();
    spec.location = spec.location.to_ascii_lowercase().replace(' ', "");
    policies(&mut spec.management_policies);

    for vnet in &mut spec.virtual_networks {
        policies(&mut vnet.management_policies);
        vnet.subnets.iter_mut().for_each(|subnet| policies(&mut subnet.management_policies));
    }
    for nic in &mut spec.network_interfaces {
        policies(&mut nic.management_policies);
    }
    for zone in &mut spec.private_dns_zones {
        if zone.name.ends_with('.') {
            zone.name.pop();
        }
        policies(&mut zone.management_policies);
        zone.links.iter_mut().for_each(|link| policies(&mut link.management_policies));
        for record in &mut zone.records {
            policies(&mut record.management_policies);
            choice(&mut record.r#type, &RECORD_TYPES);
        }
    }
    for cluster in &mut spec.managed_clusters {
        policies(&mut cluster.management_policies);
        version(&mut cluster.kubernetes_version);
        for pool in &mut cluster.agent_pools {
            policies(&mut pool.management_policies);
            choice(&mut pool.mode, &POOL_MODES);
            version(&mut pool.kubernetes_version);
        }
    }
}

fn choice(value: &mut String, choices: &[&str]) {
    if let Some(spelling) = choices.iter().find(|choice| choice.eq_ignore_ascii_case(value)) {
        *value = (*spelling).to_owned();
    }
}

fn policies(values: &mut [String]) {
    values.iter_mut().for_each(|value| choice(value, &POLICIES));
}

fn version(value: &mut String) {
    if value.len() > 1 && value.starts_with(['v', 'V']) {
        value.remove(0);
    }
}
