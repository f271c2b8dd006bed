//! The agent pools of an AKS cluster.

use serde_json::Value;

use super::{
    managed_cluster::{AKS_API_VERSION, AKS_HOOKS, AKS_LIMITS, MANAGED_CLUSTER, version},
    prelude::*,
    subnet::SUBNET,
};
use crate::{
    KubernetesVersion, aks,
    schema::nearest,
    v1::{AgentPool, Inputs, ManagedCluster, UpgradeSettings},
};

const MAX_MINORS_BEHIND: u32 = 3;
const RESERVED_LABELS: &str = "kubernetes.azure.com";
/// The pods for which a System pool must have room.
const MIN_SYSTEM_PODS: u32 = 30;

/// An entry of a cluster's `agentPools`.
pub const AGENT_POOL: Kind = Kind(&Traits {
    name: "AgentPool",
    noun: "agent pool",
    list: "agentPools",
    arm_type: "Microsoft.ContainerService/managedClusters/agentPools",
    api_version: AKS_API_VERSION,
    service: Service::MANAGED_CLUSTER,
    condition: "AgentPoolsReady",
    mark: MarkLocation::Tags(TagMap { path: &["properties", "tags"], ..TagMap::USUAL }),
    when_foreign: WhenForeign::Stall,
    guard: Guard::AllowDestroy,
    contents: Contents::Unchecked,
    footprint: Footprint::Nodes,
    parent: ParentTie::PartOf(MANAGED_CLUSTER),
    creation: Creation::Visible,
    listing: Listing::DriftChecks,
    // An upgrade drains one node after another.
    deadline: Duration::from_hours(4),
    limits: AKS_LIMITS,
    errors: ErrorCodes::NONE,
    hooks: Hooks {
        essential: Some(SYSTEM_POOL),
        complete_inputs,
        advice_on_fixed_fields: Some(
            "with `replace: true`, and without `protect`, Lazuli replaces the pool's nodes",
        ),
        stand_in: Some(StandIn { id: stand_in, is_listed }),
        // One pool is upgraded at a time, so that a failure stops the upgrade.
        waits_for_siblings: |sent, new| wanted_version(sent) < wanted_version(new),
        least_seconds: [72, 0, 0],
        ..AKS_HOOKS
    },
});

pub(super) const SECTION: Section = Section {
    kind: AGENT_POOL,
    placement: Placement::Inside(MANAGED_CLUSTER, |spec, cluster| {
        entries(&spec.managed_clusters[cluster].agent_pools)
    }),
    message: descriptor::<AgentPool>,
    name: Rule {
        description: "up to 12 lower-case letters and digits, starting with a letter",
        allows: |text| {
            text.len() <= 12
                && text.starts_with(|c: char| c.is_ascii_lowercase())
                && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
        },
    },
    child_lists: &[],
    renamed_properties: &[
        ("subnet", "vnetSubnetID"),
        ("kubernetesVersion", "orchestratorVersion"),
        ("autoScaling", "enableAutoScaling"),
        ("autoScaling.minCount", "minCount"),
        ("autoScaling.maxCount", "maxCount"),
        ("nodePublicIpPrefix", "nodePublicIPPrefixID"),
        ("podSubnet", "podSubnetID"),
    ],
    bindings: &[
        Bindable {
            field: "subnet",
            written: |spec| match spec {
                Spec::AgentPool(pool) => Some(&mut pool.subnet),
                _ => None,
            },
            takes: Takes::Id(SUBNET),
        },
        Bindable {
            field: "podSubnet",
            written: |spec| match spec {
                Spec::AgentPool(pool) => Some(&mut pool.pod_subnet),
                _ => None,
            },
            takes: Takes::Id(SUBNET),
        },
    ],
    outputs: &["kubernetesVersion", "count"],
    validate,
    hooks: SectionHooks::NONE,
};

impl Entry for AgentPool {
    fn common(&self) -> Common<'_> {
        let texts = [&self.os_sku, &self.pod_subnet, &self.spot_max_price, &self.scale_set_eviction_policy];
        let has_new_fields = texts.iter().any(|text| !text.is_empty())
            || self.replace
            || self.upgrade_settings.is_some()
            || self.enable_fips.or(self.enable_encryption_at_host).is_some();
        Common { replace: self.replace, has_new_fields, ..common!(self, tags) }
    }

    fn to_spec(&self) -> Spec {
        Spec::AgentPool(Box::new(Self { share_with: Vec::new(), ..self.clone() }))
    }
}

const SYSTEM_POOL: Essential = Essential {
    is_declared: |spec| matches!(spec, Spec::AgentPool(pool) if pool.mode == "System"),
    is_last: is_last_system_pool,
    why_it_stays: "its cluster stays, and has no other System pool",
};

const TAINT: Rule = Rule {
    description: "`key=value:Effect`, with the effect NoSchedule, PreferNoSchedule or NoExecute",
    allows: |text| {
        let (pair, effect) = text.rsplit_once(':').unwrap_or_default();
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        matches!(effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute")
            && (names::LABEL_KEY.allows)(key)
            && (value.is_empty() || (names::LABEL_VALUE.allows)(value))
    },
};

const PRICE: Rule = Rule {
    description: "a price above 0, such as 0.05, or -1",
    allows: |text| text.parse().is_ok_and(|price: f64| price == -1.0 || (price > 0.0 && price.is_finite())),
};

const NODES: Rule = Rule {
    description: "a number of nodes up to 1000, or a share such as 33%",
    allows: |text| {
        let (number, max) = text.strip_suffix('%').map_or((text, 1000), |number| (number, 100));
        number.parse().is_ok_and(|count: u32| count <= max && count.to_string() == number)
    },
};

const OS_SKU: Rule = Rule {
    description: "the name of an image, such as Ubuntu, AzureLinux or Windows2022",
    // Azure keeps adding versions, so only the family is checked.
    allows: |text| {
        let families =
            ["ubuntu", "azurelinux", "azurecontainerlinux", "cblmariner", "mariner", "flatcar", "windows"];
        names::word(text, 3..=40, "", "") && families.iter().any(|it| text.to_lowercase().starts_with(it))
    },
};

fn is_last_system_pool(id: &ArmId, cluster: &Value) -> bool {
    let pools = cluster["properties"]["agentPoolProfiles"].as_array().into_iter().flatten();
    let system: Vec<&Value> = pools.filter(|pool| pool["mode"] == "System").collect();
    matches!(system[..], [only] if only["name"] == id.name())
}

/// The stand-in's name has six characters, as that of a Windows pool must.
fn stand_in(pool: &ArmId) -> Option<ArmId> {
    Some(pool.parent()?.child(AGENT_POOL.collection(), &format!("r{:.5}", pool.short_hash())))
}

fn is_listed(pool: &ArmId, cluster: &Value) -> bool {
    cluster["properties"]["agentPoolProfiles"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|it| it["name"] == pool.name())
}

fn wanted_version(inputs: &Inputs) -> Option<KubernetesVersion> {
    let Some(Spec::AgentPool(pool)) = &inputs.spec else { return None };
    KubernetesVersion::parse(&pool.kubernetes_version)
        .or_else(|| KubernetesVersion::parse(&inputs.cluster_version))
}

/// Copies the cluster's version and power state into a pool's inputs, because the pool follows both.
fn complete_inputs(inputs: &mut Inputs, parent: Option<&Spec>) {
    if let Some(Spec::ManagedCluster(cluster)) = parent {
        inputs.cluster_version.clone_from(&cluster.kubernetes_version);
        inputs.may_be_stopped = cluster.is_stopped();
    }
}

fn validate(scope: &mut Scope, Subject { graph, item, is_restored, .. }: Subject, _: &mut Taken) {
    let Some(Spec::AgentPool(pool)) = &item.spec else { return };
    scope.optional("vmSize", &pool.vm_size, &names::VM_SIZE);
    counts(scope, pool);
    kubernetes(scope, pool);
    operating_system(scope, pool);
    spot(scope, pool);
    upgrade_settings(scope, pool);
    if let Some(namesake) = stand_in(&item.id).and_then(|id| graph.get(id.key())) {
        scope.report(
            "name",
            format!("{} has the name that Lazuli keeps for this pool's stand-in", namesake.path),
        );
    }

    let lacks_public_ip = !pool.node_public_ip_prefix.is_empty() && !pool.enable_node_public_ip();
    scope.refuse_if(lacks_public_ip, "nodePublicIpPrefix", "needs `enableNodePublicIp: true`");

    let pinned = version(scope, &pool.kubernetes_version);
    let Some(Spec::ManagedCluster(cluster)) =
        item.parent.and_then(|parent| graph.items[parent].spec.as_ref())
    else {
        return;
    };
    let control = KubernetesVersion::parse(&cluster.kubernetes_version);
    if pinned.zip(control).is_some_and(|(pinned, control)| pinned.is_beyond(control)) {
        scope
            .report("kubernetesVersion", format!("newer than its cluster's, {}", cluster.kubernetes_version));
    }
    let lags = pinned
        .zip(control)
        .is_some_and(|(pinned, control)| control.minors_ahead_of(pinned) > MAX_MINORS_BEHIND);
    scope.refuse_if(
        lags && !pool.adopt && !pool.existing,
        "kubernetesVersion",
        "more than three minor versions behind its cluster's",
    );
    let is_kubenet =
        cluster.network_profile.as_ref().is_some_and(|profile| profile.network_plugin == "kubenet");
    scope.refuse_if(
        is_kubenet && pool.os_type == "Windows",
        "osType",
        "Windows does not work with `kubenet`",
    );
    if item.rules.create && !item.rules.adopt && !is_restored {
        new_pool(scope, pool, cluster);
    }
}

/// Checks what holds only for a pool that Lazuli creates.
fn new_pool(scope: &mut Scope, pool: &AgentPool, cluster: &ManagedCluster) {
    for key in pool.node_labels.keys().filter(|key| key.starts_with("kubernetes.io/")) {
        scope.report(&format!("nodeLabels.{key}"), "AKS reserves these labels");
    }
    if pool.mode == "System" {
        let is_burstable = pool.vm_size.to_lowercase().starts_with("standard_b");
        scope.refuse_if(is_burstable, "vmSize", "a System pool cannot be of the B series");
        let nodes = pool.auto_scaling.map_or(pool.count, |scaling| scaling.min_count).unwrap_or(1);
        let is_small =
            pool.max_pods.is_some_and(|pods| (1..MIN_SYSTEM_PODS).contains(&pods.saturating_mul(nodes)));
        scope.refuse_if(
            is_small,
            "maxPods",
            &format!("a System pool's nodes need room for {MIN_SYSTEM_PODS} pods together"),
        );
    }
    if cluster.existing || cluster.adopt {
        return;
    }
    let network = cluster.network_profile.clone().unwrap_or_default();
    let raw = cluster.extra_properties.as_ref().map(|raw| &raw.fields);
    let has_administrator =
        cluster.windows_profile.is_some() || raw.is_some_and(|raw| raw.contains_key("windowsProfile"));
    scope.refuse_if(
        pool.os_type == "Windows"
            && matches!(network.network_plugin.as_str(), "" | "none")
            && !has_administrator,
        "osType",
        "the cluster must be created with `networkPlugin: azure` or a `windowsProfile` to take Windows pools",
    );
    let is_flat = network.network_plugin == "azure" && network.network_plugin_mode.is_empty();
    let rule = "needs `subnet`, and the cluster's `networkPlugin: azure` without `overlay`";
    scope.refuse_if(!pool.pod_subnet.is_empty() && (!is_flat || pool.subnet.is_empty()), "podSubnet", rule);
}

fn spot(scope: &mut Scope, pool: &AgentPool) {
    let is_spot = pool.scale_set_priority == "Spot";
    scope.refuse_if(is_spot && pool.mode == "System", "scaleSetPriority", "a System pool cannot be Spot");
    scope.optional("spotMaxPrice", &pool.spot_max_price, &PRICE);
    for (field, value) in
        [("spotMaxPrice", &pool.spot_max_price), ("scaleSetEvictionPolicy", &pool.scale_set_eviction_policy)]
    {
        scope.refuse_if(!is_spot && !value.is_empty(), field, "needs `scaleSetPriority: Spot`");
    }
}

fn upgrade_settings(scope: &mut Scope, pool: &AgentPool) {
    let Some(UpgradeSettings { max_surge, max_unavailable, .. }) = &pool.upgrade_settings else { return };
    let (surge, unavailable) = ("upgradeSettings.maxSurge", "upgradeSettings.maxUnavailable");
    scope.optional(surge, max_surge, &NODES);
    scope.optional(unavailable, max_unavailable, &NODES);
    let is_zero = |text: &str| matches!(text, "0" | "0%");
    let takes_nodes_down = !max_unavailable.is_empty() && !is_zero(max_unavailable);
    scope.refuse_if(
        pool.scale_set_priority == "Spot" && !max_surge.is_empty(),
        surge,
        "a Spot pool has none",
    );
    scope.refuse_if(is_zero(max_surge) && !takes_nodes_down, surge, "0 needs a `maxUnavailable` above 0");
    scope.refuse_if(takes_nodes_down && !is_zero(max_surge), unavailable, "needs `maxSurge: 0`");
    scope.refuse_if(takes_nodes_down && pool.mode == "System", unavailable, "only for a `User` pool");
}

fn counts(scope: &mut Scope, pool: &AgentPool) {
    let bounds = pool.auto_scaling.map(|scaling| (scaling.min_count, scaling.max_count));
    for (field, count) in [("count", pool.count), ("autoScaling.minCount", bounds.unwrap_or_default().0)] {
        scope.refuse_if(
            count == Some(0) && pool.mode == "System",
            field,
            "a System pool needs at least one node",
        );
    }
    match bounds {
        Some((Some(min), Some(max))) => {
            scope.refuse_if(min > max, "autoScaling", "minCount is above maxCount")
        }
        Some(_) => scope.report("autoScaling", "needs both minCount and maxCount"),
        None => {}
    }
}

fn kubernetes(scope: &mut Scope, pool: &AgentPool) {
    scope.each("nodeTaints", &pool.node_taints, |taint| match (TAINT.allows)(taint) {
        true => Ok(aks::taint_identity(taint)),
        false => Err(format!("{taint:?} must be {}", TAINT.description)),
    });
    for (key, value) in &pool.node_labels {
        let field = format!("nodeLabels.{key}");
        scope.name(&field, key, &names::LABEL_KEY);
        scope.optional(&field, value, &names::LABEL_VALUE);
        let is_spots = key == aks::SPOT_LABEL && value == "spot" && pool.scale_set_priority == "Spot";
        scope.refuse_if(key.starts_with(RESERVED_LABELS) && !is_spots, &field, "AKS reserves these labels");
    }
    let Some(kubelet) = &pool.kubelet_config else { return };
    let period = &kubelet.cpu_cfs_quota_period;
    let is_period = period.is_empty() || period.strip_suffix("ms").is_some_and(|n| n.parse::<u32>().is_ok());
    scope.refuse_if(!is_period, "kubeletConfig.cpuCfsQuotaPeriod", "must be milliseconds, such as 100ms");
    let thresholds = kubelet.image_gc_low_threshold.zip(kubelet.image_gc_high_threshold);
    let is_upside_down = thresholds.is_some_and(|(low, high)| low > high);
    scope.refuse_if(is_upside_down, "kubeletConfig.imageGcLowThreshold", "is above imageGcHighThreshold");
}

fn operating_system(scope: &mut Scope, pool: &AgentPool) {
    scope.optional("osSku", &pool.os_sku, &OS_SKU);
    let is_other_system = pool.os_sku.to_lowercase().starts_with("windows") != (pool.os_type == "Windows");
    scope.refuse_if(!pool.os_sku.is_empty() && is_other_system, "osSku", "does not fit `osType`");
    if pool.os_type == "Windows" {
        scope.refuse_if(pool.name.len() > 6, "name", "a Windows pool's name has at most 6 characters");
        scope.refuse_if(pool.mode == "System", "osType", "a System pool is Linux");
        scope.refuse_if(pool.linux_os_config.is_some(), "linuxOsConfig", "only for a Linux pool");
    }
    let Some(linux) = &pool.linux_os_config else { return };
    let allows_swap = pool.kubelet_config.as_ref().is_some_and(|kubelet| kubelet.fail_swap_on == Some(false));
    let rule = "needs `kubeletConfig.failSwapOn: false`";
    scope.refuse_if(linux.swap_file_size_mb.is_some() && !allows_swap, "linuxOsConfig.swapFileSizeMb", rule);
    for (name, value) in &linux.sysctls {
        let field = format!("linuxOsConfig.sysctls.{name}");
        if !aks::SYSCTLS.split(' ').any(|known| known == name) {
            let hint = nearest(name, aks::SYSCTLS.split(' ')).map(|hint| format!("; did you mean `{hint}`?"));
            scope.report(&field, format!("AKS has no such setting{}", hint.unwrap_or_default()));
        } else if let Err(form) = aks::sysctl(name, value) {
            scope.report(&field, format!("{value:?} must be {form}"));
        }
    }
}
