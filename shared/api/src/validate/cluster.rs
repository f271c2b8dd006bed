//! AKS clusters and agent pools.

use super::{Scope, common, names};
use crate::{
    Graph, Item, KubernetesVersion,
    normalise::POOL_MODES,
    v1::{AgentPool, ManagedCluster, inputs::Spec},
};

const MAX_NODES: u32 = 1000;

pub(super) fn cluster(scope: &mut Scope, graph: &Graph, index: usize, cluster: &ManagedCluster) {
    let item = &graph.items[index];
    scope.name("name", &cluster.name, &names::CLUSTER);
    common::item::<ManagedCluster>(scope, item, cluster.adopt, &cluster.management_policies);
    common::placement(scope, &cluster.subscription_id, &cluster.resource_group);
    common::tags(scope, &cluster.tags);
    version(scope, &cluster.kubernetes_version);

    let first = item.founding_pools.first().and_then(|pool| graph.items[*pool].spec.as_ref());
    let has_system_pool = matches!(first, Some(Spec::AgentPool(pool)) if pool.mode == "System");
    if item.rules.create && !item.rules.adopt && !has_system_pool {
        scope.report("agentPools", "a cluster needs a pool with `mode: System` that Lazuli may create");
    }
}

pub(super) fn pool(scope: &mut Scope, graph: &Graph, item: &Item, pool: &AgentPool) {
    scope.name("name", &pool.name, &names::POOL);
    common::item::<AgentPool>(scope, item, pool.adopt, &pool.management_policies);
    common::tags(scope, &pool.tags);
    if !pool.mode.is_empty() {
        scope.choice("mode", &pool.mode, &POOL_MODES);
    }
    if !pool.vm_size.is_empty() {
        scope.name("vmSize", &pool.vm_size, &names::VM_SIZE);
    }

    if let Some(pinned) = version(scope, &pool.kubernetes_version)
        && let Some(Spec::ManagedCluster(cluster)) =
            item.parent.and_then(|parent| graph.items[parent].spec.as_ref())
        && KubernetesVersion::parse(&cluster.kubernetes_version)
            .is_some_and(|control| pinned.is_beyond(control))
    {
        scope
            .report("kubernetesVersion", format!("newer than its cluster's, {}", cluster.kubernetes_version));
    }

    let fewest = u32::from(pool.mode == "System");
    let bounds = pool.auto_scaling.map(|scaling| (scaling.min_count, scaling.max_count));
    let (min, max) = bounds.unwrap_or_default();
    for (field, count) in
        [("count", pool.count), ("autoScaling.minCount", min), ("autoScaling.maxCount", max)]
    {
        if count.is_some_and(|count| !(fewest..=MAX_NODES).contains(&count)) {
            scope.report(field, format!("must be {fewest} to {MAX_NODES} in this pool"));
        }
    }
    match bounds {
        Some((Some(min), Some(max))) if min > max => {
            scope.report("autoScaling", "minCount is above maxCount")
        }
        None | Some((Some(_), Some(_))) => {}
        Some(_) => scope.report("autoScaling", "needs both minCount and maxCount"),
    }
}

fn version(scope: &mut Scope, text: &str) -> Option<KubernetesVersion> {
    let version = KubernetesVersion::parse(text);
    if version.is_none() && !text.is_empty() {
        scope
            .report("kubernetesVersion", format!("{text:?} is not a version such as \"1.33\" or \"1.33.5\""));
    }
    version
}
