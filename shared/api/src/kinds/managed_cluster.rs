//! AKS clusters, and what their agent pools share with them.

use super::{
    SUBNET, cluster_features,
    cluster_network::{access, network_profile, new_network, refuse_access_change, refuse_network_change},
    maintenance_windows,
    prelude::*,
    private_dns_zone::{PRIVATE_DNS_ZONE, drop_final_dot},
    role_assignment::ROLE_ASSIGNMENT,
    virtual_network_link::VIRTUAL_NETWORK_LINK,
};
use crate::{
    KubernetesVersion, aks, output, placeholder, reference,
    v1::{Inputs, ManagedCluster, StackSpec, Surroundings},
};

const MAX_NODE_GROUP_CHARS: usize = 80;
/// Once a cluster's inputs are this large, its further pools are created one by one.
const MAX_FIRST_WRITE_BYTES: usize = 512 << 10;

pub(super) const AKS_API_VERSION: &str = "2025-08-01";
pub(super) const AKS_HOOKS: Hooks = Hooks {
    power: Some(Power { is_stopped: aks::is_stopped, start: "start", stop: "stop" }),
    user_maps: &["nodeLabels"],
    least_seconds: [173, 76, 146],
    ..Hooks::NONE
};
pub(super) const AKS_LIMITS: Limits = {
    let others = Per::Subscription.limit("aks_others", 60, 60);
    Limits {
        read: others,
        list: others,
        put: Per::Resource.limit("aks_writes", 20, 1200),
        delete: others,
        action: others,
        poll: Per::Subscription.limit("aks_polls", 200, 100),
    }
};

/// An entry of `managedClusters`.
pub const MANAGED_CLUSTER: Kind = Kind(&Traits {
    name: "ManagedCluster",
    noun: "cluster",
    list: "managedClusters",
    arm_type: "Microsoft.ContainerService/managedClusters",
    api_version: AKS_API_VERSION,
    service: Service::MANAGED_CLUSTER,
    condition: "ManagedClusterRunning",
    mark: MarkLocation::Tags(TagMap::USUAL),
    when_foreign: WhenForeign::Stall,
    guard: Guard::AllowDestroy,
    contents: Contents::Unchecked,
    footprint: Footprint::Nodes,
    parent: ParentTie::Loose,
    creation: Creation::Visible,
    // A drift check fetches the cluster's credentials anyway, so a list would save little.
    listing: Listing::Never,
    // An upgrade drains one node after another.
    deadline: Duration::from_hours(4),
    limits: Limits {
        read: Per::Resource.limit("aks_reads", 60, 60),
        list: Per::Parent.limit("aks_lists", 60, 60),
        ..AKS_LIMITS
    },
    errors: ErrorCodes {
        contention: &["AKSOperationPreempted"],
        ambiguous: &[aks::POOLS_MUST_COME_ALONG],
        persistent: &["ErrCode_InsufficientVCPUQuota"],
        advice: &[(
            &[aks::POOLS_MUST_COME_ALONG],
            "With an upgrade channel, or from a version that has ended, every pool must be upgraded with the control plane",
        )],
    },
    hooks: Hooks {
        complete_inputs,
        refuse_change,
        advice_on_fixed_fields: Some(
            "Lazuli cannot change it on a cluster that exists, but the manifest may follow a change that is made in Azure",
        ),
        ..AKS_HOOKS
    },
});

pub(super) const SECTION: Section = Section {
    kind: MANAGED_CLUSTER,
    placement: Placement::Top(|spec| entries(&spec.managed_clusters)),
    message: descriptor::<ManagedCluster>,
    name: Rule {
        description: "up to 63 letters, digits and inner `_-`",
        allows: |text| names::word(text, 1..=63, "_-", ""),
    },
    child_lists: &["agentPoolProfiles"],
    renamed_properties: &[
        ("kubeletIdentity", "identityProfile.kubeletidentity"),
        ("private", "apiServerAccessProfile.enablePrivateCluster"),
        ("privateDnsZone", "apiServerAccessProfile.privateDNSZone"),
        ("publicFqdn", "apiServerAccessProfile.enablePrivateClusterPublicFQDN"),
        ("authorizedIpRanges", "apiServerAccessProfile.authorizedIPRanges"),
        ("entraId", "aadProfile.managed"),
        ("entraId.adminGroupObjectIds", "aadProfile.adminGroupObjectIDs"),
        ("entraId.azureRbac", "aadProfile.enableAzureRBAC"),
        ("upgradeChannel", "autoUpgradeProfile.upgradeChannel"),
        ("oidcIssuer", "oidcIssuerProfile.enabled"),
        ("workloadIdentity", "securityProfile.workloadIdentity.enabled"),
        ("sshPublicKey", "linuxProfile.ssh.publicKeys"),
        ("addons", "addonProfiles"),
        ("httpProxy", "httpProxyConfig"),
        ("nodeOsUpgradeChannel", "autoUpgradeProfile.nodeOSUpgradeChannel"),
        ("apiServerVnetIntegration", "apiServerAccessProfile.enableVnetIntegration"),
        ("apiServerSubnet", "apiServerAccessProfile.subnetId"),
        ("defender.workspace", "securityProfile.defender"),
        ("keda", "workloadAutoScalerProfile.keda.enabled"),
        ("imageCleaner", "securityProfile.imageCleaner"),
    ],
    bindings: &[
        Bindable {
            field: "privateDnsZone",
            written: |spec| match spec {
                Spec::ManagedCluster(cluster) if cluster.has_own_zone() => {
                    Some(&mut cluster.private_dns_zone)
                }
                _ => None,
            },
            takes: Takes::Id(PRIVATE_DNS_ZONE),
        },
        Bindable {
            field: "apiServerSubnet",
            written: |spec| match spec {
                Spec::ManagedCluster(cluster) => Some(&mut cluster.api_server_subnet),
                _ => None,
            },
            takes: Takes::Id(SUBNET),
        },
    ],
    outputs: &[
        "controlPlaneEndpoint",
        "fqdn",
        "kubernetesVersion",
        "kubeconfigSha256",
        "powerState",
        "nodeResourceGroup",
        "oidcIssuerUrl",
        "principalId",
        "kubeletClientId",
        "kubeletObjectId",
    ],
    validate,
    hooks: SectionHooks {
        normalise,
        first_children: first_pools,
        also_needs: zone_links,
        managed_group: node_group,
        follows: assignments_of_its_identities,
        expand: complete_kubelet_identity,
        texts,
        declared_outputs: addon_outputs,
        surroundings,
        implied_resources: maintenance_windows::as_resources,
        ..SectionHooks::NONE
    },
};

impl Entry for ManagedCluster {
    fn common(&self) -> Common<'_> {
        let texts = [&self.node_os_upgrade_channel, &self.support_plan, &self.api_server_subnet];
        let has_new_fields = texts.iter().any(|text| !text.is_empty())
            || !self.maintenance_windows.is_empty()
            || self.api_server_vnet_integration.or(self.keda).is_some()
            || self.defender.is_some()
            || self.azure_monitor.is_some()
            || self.image_cleaner.is_some()
            || self.windows_profile.is_some();
        Common { has_new_fields, ..common!(self, tags, placed) }
    }

    fn to_spec(&self) -> Spec {
        Spec::ManagedCluster(Box::new(Self {
            agent_pools: Vec::new(),
            maintenance_windows: Vec::new(),
            share_with: Vec::new(),
            ..self.clone()
        }))
    }
}

const DNS_PREFIX: Rule = Rule {
    description: "up to 54 letters, digits and inner hyphens",
    allows: |text| names::word(text, 1..=54, "-", ""),
};

const SSH_KEY: Rule = Rule {
    description: "an OpenSSH public key: `ssh-rsa AAAA...` or `ssh-ed25519 AAAA...`",
    allows: |text| {
        let key = ssh_key::PublicKey::from_openssh(text);
        key.is_ok_and(|key| key.key_data().is_rsa() || key.key_data().is_ed25519())
            && !text.contains(char::is_control)
    },
};

fn complete_inputs(inputs: &mut Inputs, _: Option<&Spec>) {
    inputs.may_be_stopped =
        matches!(&inputs.spec, Some(Spec::ManagedCluster(cluster)) if cluster.is_stopped());
}

fn refuse_change(before: &Spec, after: &Spec) -> Option<(&'static str, &'static str)> {
    let (Spec::ManagedCluster(before), Spec::ManagedCluster(after)) = (before, after) else { return None };
    let switches = [
        ("oidcIssuer", before.oidc_issuer, after.oidc_issuer),
        ("apiServerVnetIntegration", before.api_server_vnet_integration, after.api_server_vnet_integration),
    ];
    let turned_off = switches.into_iter().find(|(_, old, new)| (*old, *new) == (Some(true), Some(false)));
    let profiles = before.network_profile.as_ref().zip(after.network_profile.as_ref());
    turned_off
        .map(|(field, ..)| (field, "Azure cannot turn it off again"))
        .or_else(|| refuse_access_change(before, after))
        .or_else(|| profiles.and_then(|(before, after)| refuse_network_change(before, after)))
}

/// Tells the cluster's service which pools it may take along in an upgrade.
fn surroundings(graph: &Graph, cluster: usize) -> Option<Surroundings> {
    let Some(Spec::ManagedCluster(spec)) = &graph.items[cluster].spec else { return None };
    let upgradable = graph.children(cluster).filter_map(|(_, item)| match &item.spec {
        Some(Spec::AgentPool(pool))
            if item.rules.update && !pool.ignore.iter().any(|it| it == "kubernetesVersion") =>
        {
            Some((pool.name.clone(), pool.kubernetes_version.clone()))
        }
        _ => None,
    });
    (!spec.kubernetes_version.is_empty())
        .then(|| Surroundings { upgradable_pools: upgradable.collect(), ..Surroundings::default() })
}

fn addon_outputs(spec: &Spec) -> Vec<String> {
    let Spec::ManagedCluster(cluster) = spec else { return Vec::new() };
    cluster.addons.keys().flat_map(|addon| aks::addon_outputs(addon)).map(|(name, _)| name).collect()
}

fn normalise(spec: &mut StackSpec) {
    for cluster in &mut spec.managed_clusters {
        drop_leading_v(&mut cluster.kubernetes_version);
        drop_final_dot(&mut cluster.private_dns_zone);
        if let Some(mode) =
            aks::ZONE_MODES.iter().find(|it| it.eq_ignore_ascii_case(&cluster.private_dns_zone))
        {
            cluster.private_dns_zone = (*mode).to_owned();
        }
        cluster.ssh_public_key = cluster.ssh_public_key.trim().to_owned();
        cluster.agent_pools.iter_mut().for_each(|pool| drop_leading_v(&mut pool.kubernetes_version));
    }
}

fn drop_leading_v(version: &mut String) {
    if version.len() > 1 && version.starts_with(['v', 'V']) {
        version.remove(0);
    }
}

/// Chooses the pools that are created in the cluster's own write. AKS needs a System pool to start with. The
/// other pools come along, which saves an operation each, unless they have something of their own to wait
/// for.
fn first_pools(graph: &Graph, cluster: usize) -> Vec<usize> {
    let mut candidates = Vec::new();
    for (index, item) in graph.children(cluster) {
        let Some(Spec::AgentPool(pool)) = &item.spec else { continue };
        let can_be_first = pool.os_type != "Windows" && pool.scale_set_priority != "Spot";
        if can_be_first && graph.items[cluster].rules.create && item.rules.create {
            let has_references = item
                .extra_properties
                .as_ref()
                .is_some_and(|raw| reference::has_syntax(&crate::struct_to_json(raw).to_string()));
            candidates.push((pool.mode != "System", !pool.depends_on.is_empty() || has_references, index));
        }
    }
    candidates.sort_unstable();
    let (mut bytes, mut chosen) = (graph.items[cluster].input_bytes(), Vec::new());
    for (_, waits, pool) in candidates {
        bytes += graph.items[pool].input_bytes();
        if chosen.is_empty() || (!waits && bytes <= MAX_FIRST_WRITE_BYTES) {
            chosen.push(pool);
        }
    }
    chosen
}

/// Returns the links of the cluster's private DNS zone, which the cluster must wait for. AKS links the zone
/// to the nodes' virtual network unless a link is there, and ours would then clash with that one.
fn zone_links(graph: &Graph, cluster: &Item) -> Vec<usize> {
    let zones = cluster.references().filter_map(|zone| graph.index_of(zone.key()));
    let inside = zones.flat_map(|zone| graph.children(zone));
    inside.filter(|(_, item)| item.kind == VIRTUAL_NETWORK_LINK).map(|(link, _)| link).collect()
}

/// Returns the role assignments of the cluster's user-assigned identities. AKS uses those roles while it
/// creates the cluster, and again while it deletes it.
fn assignments_of_its_identities(graph: &Graph, cluster: &Item) -> Vec<usize> {
    let Some(Spec::ManagedCluster(spec)) = &cluster.spec else { return Vec::new() };
    let written =
        [Some(&spec.user_assigned_identity), spec.kubelet_identity.as_ref().map(|it| &it.resource_id)];
    let ids = written.into_iter().flatten().filter_map(|id| id.parse::<ArmId>().ok());
    let identities: Vec<usize> = ids.filter_map(|id| graph.index_of(id.key())).collect();
    if identities.is_empty() {
        return Vec::new();
    }
    let is_theirs = |item: &Item| {
        item.kind == ROLE_ASSIGNMENT
            && item.bound_outputs().any(|(_, bound)| identities.contains(&bound.item))
    };
    (0..graph.items.len()).filter(|index| is_theirs(&graph.items[*index])).collect()
}

/// Takes the kubelet's client id and object id from the outputs of its identity, if that is an item.
fn complete_kubelet_identity(spec: &mut Spec) {
    let Spec::ManagedCluster(cluster) = spec else { return };
    let Some(kubelet) = &mut cluster.kubelet_identity else { return };
    for (field, output) in
        [(&mut kubelet.client_id, output::CLIENT_ID), (&mut kubelet.object_id, output::PRINCIPAL_ID)]
    {
        if field.is_empty() && reference::is_path(&kubelet.resource_id) {
            *field = format!("$({}:{output})", kubelet.resource_id);
        }
    }
}

fn texts(spec: &mut Spec) -> Vec<(String, Text<'_>)> {
    let Spec::ManagedCluster(cluster) = spec else { return Vec::new() };
    let addons = cluster.addons.iter_mut();
    let mut texts: Vec<_> =
        addons.map(|(name, addon)| (format!("addons.{name}.config"), Text::Map(&mut addon.config))).collect();
    if let Some(kubelet) = &mut cluster.kubelet_identity {
        texts.push(("kubeletIdentity.clientId".into(), Text::Public(&mut kubelet.client_id)));
        texts.push(("kubeletIdentity.objectId".into(), Text::Public(&mut kubelet.object_id)));
    }
    if let Some(windows) = &mut cluster.windows_profile {
        texts.push(("windowsProfile.adminPassword".into(), Text::Secret(&mut windows.admin_password)));
    }
    texts
}

fn node_group(item: &Item, location: &str) -> Option<ArmId> {
    let Some(Spec::ManagedCluster(cluster)) = &item.spec else { return None };
    // An `existing` cluster may be in any location, so its default name is unknown.
    let is_known = !item.rules.existing || !cluster.node_resource_group.is_empty();
    is_known.then(|| ArmId::group(item.id.subscription(), &node_group_name(item, cluster, location)))
}

fn node_group_name(item: &Item, cluster: &ManagedCluster, location: &str) -> String {
    match cluster.node_resource_group.as_str() {
        "" => format!("MC_{}_{}_{location}", item.id.segments().nth(3).unwrap_or_default(), cluster.name),
        named => named.to_owned(),
    }
}

fn validate(
    scope: &mut Scope,
    Subject { graph, index, item, location, is_restored, .. }: Subject,
    _: &mut Taken,
) {
    let Some(Spec::ManagedCluster(cluster)) = &item.spec else { return };
    version(scope, &cluster.kubernetes_version);
    scope.optional("dnsPrefix", &cluster.dns_prefix, &DNS_PREFIX);
    scope.optional("sshPublicKey", &cluster.ssh_public_key, &SSH_KEY);
    scope.optional("nodeResourceGroup", &cluster.node_resource_group, &names::GROUP);
    network_profile(scope, graph, index, cluster);
    sign_in(scope, cluster);
    cluster_features::check(scope, cluster);
    if let Some(proxy) = &cluster.http_proxy {
        for (field, url) in
            [("httpProxy.httpProxy", &proxy.http_proxy), ("httpProxy.httpsProxy", &proxy.https_proxy)]
        {
            let is_url = url.is_empty() || url.starts_with("http://") || url.starts_with("https://");
            scope.refuse_if(!is_url, field, "must be a URL such as http://proxy.example.com:3128");
        }
    }
    for name in cluster.addons.keys() {
        scope.name(&format!("addons.{name}"), name, &names::PLAIN);
    }
    // The remaining checks are for new clusters only, because one that exists may already have the settings
    // that the manifest leaves out.
    if !item.rules.create || item.rules.adopt {
        return;
    }
    access(scope, item, cluster, location);
    combinations(scope, cluster);
    if !is_restored {
        new_network(scope, graph, index, cluster);
        cluster_features::check_new(scope, cluster);
    }

    let is_reserved = ["microsoft", "windows"].iter().any(|word| cluster.name.to_lowercase().contains(word));
    scope.refuse_if(is_reserved, "name", "Azure reserves the words `microsoft` and `windows`");
    let group = item.id.segments().nth(3).unwrap_or_default();
    let node_group = node_group_name(item, cluster, location);
    if node_group.chars().count() > MAX_NODE_GROUP_CHARS || node_group.eq_ignore_ascii_case(group) {
        let rule = format!("must be a new group of at most {MAX_NODE_GROUP_CHARS} characters");
        scope.report("nodeResourceGroup", format!("{node_group:?} {rule}"));
    }
    let first = item.first_children.first().and_then(|pool| graph.items[*pool].spec.as_ref());
    if !matches!(first, Some(Spec::AgentPool(pool)) if pool.mode == "System") {
        scope.report("agentPools", "a cluster needs a pool with `mode: System` that Lazuli may create");
    }
}

fn sign_in(scope: &mut Scope, cluster: &ManagedCluster) {
    if let Some(entra) = &cluster.entra_id {
        scope.names("entraId.adminGroupObjectIds", &entra.admin_group_object_ids, &names::GUID);
    }
    if let Some(kubelet) = &cluster.kubelet_identity {
        scope.refuse_if(kubelet.resource_id.is_empty(), "kubeletIdentity.resourceId", "required");
        let ids = [
            ("kubeletIdentity.clientId", &kubelet.client_id),
            ("kubeletIdentity.objectId", &kubelet.object_id),
        ];
        for (field, id) in ids.into_iter().filter(|(_, id)| !placeholder::is_in(id)) {
            scope.optional(field, id, &names::GUID);
        }
    }
}

fn combinations(scope: &mut Scope, cluster: &ManagedCluster) {
    let has_identity = !cluster.user_assigned_identity.is_empty();
    let needs = [
        ("kubeletIdentity", cluster.kubelet_identity.is_some(), "userAssignedIdentity", has_identity),
        ("privateDnsZone", cluster.has_own_zone(), "userAssignedIdentity", has_identity),
        ("disableLocalAccounts", cluster.disable_local_accounts(), "entraId", cluster.entra_id.is_some()),
        ("workloadIdentity", cluster.workload_identity(), "oidcIssuer: true", cluster.oidc_issuer()),
    ];
    let has_no_admin =
        cluster.entra_id.as_ref().is_some_and(|it| !it.azure_rbac() && it.admin_group_object_ids.is_empty());
    let rule = "nobody could sign in; give `entraId` admin groups or `azureRbac: true`";
    scope.refuse_if(has_no_admin && cluster.disable_local_accounts(), "disableLocalAccounts", rule);
    for (field, is_used, needed, is_there) in needs {
        scope.refuse_if(is_used && !is_there, field, &format!("needs `{needed}`"));
    }
}

pub(super) fn version(scope: &mut Scope, text: &str) -> Option<KubernetesVersion> {
    let version = KubernetesVersion::parse(text);
    if version.is_none() && !text.is_empty() {
        scope
            .report("kubernetesVersion", format!("{text:?} is not a version such as \"1.36\" or \"1.36.2\""));
    }
    version
}
