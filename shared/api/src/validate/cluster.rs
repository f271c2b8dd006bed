//! AKS clusters.

use super::{Scope, cluster_network, common, names};
use crate::{
    Graph, KubernetesVersion, aks,
    schema::nearest,
    v1::{ManagedCluster, inputs::Spec},
};

const MAX_NODE_GROUP_CHARS: usize = 80;

pub(super) fn cluster(
    scope: &mut Scope,
    graph: &Graph,
    index: usize,
    cluster: &ManagedCluster,
    location: &str,
) {
    let item = &graph.items[index];
    scope.name("name", &cluster.name, &names::CLUSTER);
    common::item::<ManagedCluster>(scope, item, cluster.adopt, &cluster.management_policies);
    common::placement(scope, &cluster.subscription_id, &cluster.resource_group);
    common::tags(scope, &cluster.tags);
    version(scope, &cluster.kubernetes_version);
    scope.optional("dnsPrefix", &cluster.dns_prefix, &names::DNS_PREFIX);
    scope.optional("sshPublicKey", &cluster.ssh_public_key, &names::SSH_KEY);
    scope.optional("nodeResourceGroup", &cluster.node_resource_group, &names::GROUP);
    cluster_network::profile(scope, graph, index, cluster);
    sign_in(scope, cluster);
    autoscaler(scope, cluster);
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
    // What a cluster that exists already has may stand in for what the manifest leaves out.
    if !item.rules.create || item.rules.adopt {
        return;
    }
    cluster_network::access(scope, item, cluster, location);
    combinations(scope, cluster);

    let is_reserved = ["microsoft", "windows"].iter().any(|word| cluster.name.to_lowercase().contains(word));
    scope.refuse_if(is_reserved, "name", "Azure reserves the words `microsoft` and `windows`");
    let group = item.id.segments().nth(3).unwrap_or_default();
    let node_group = match cluster.node_resource_group.as_str() {
        "" => format!("MC_{group}_{}_{location}", cluster.name),
        named => named.to_owned(),
    };
    if node_group.chars().count() > MAX_NODE_GROUP_CHARS || node_group.eq_ignore_ascii_case(group) {
        let rule = format!("must be a new group of at most {MAX_NODE_GROUP_CHARS} characters");
        scope.report("nodeResourceGroup", format!("{node_group:?} {rule}"));
    }
    let first = item.founding_pools.first().and_then(|pool| graph.items[*pool].spec.as_ref());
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
        scope.name("kubeletIdentity.clientId", &kubelet.client_id, &names::GUID);
        scope.name("kubeletIdentity.objectId", &kubelet.object_id, &names::GUID);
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

/// Each setting has the form of its default.
fn autoscaler(scope: &mut Scope, cluster: &ManagedCluster) {
    for (name, value) in &cluster.auto_scaler_profile {
        let field = format!("autoScalerProfile.{name}");
        let Some((_, default)) = aks::AUTOSCALER.iter().find(|(known, _)| known == name) else {
            let hint = nearest(name, aks::AUTOSCALER.iter().map(|(known, _)| *known));
            let hint = hint.map(|hint| format!("; did you mean `{hint}`?")).unwrap_or_default();
            scope.report(&field, format!("unknown setting{hint}"));
            continue;
        };
        let count = |unit: &str| value.strip_suffix(unit).and_then(|number| number.parse::<u32>().ok());
        let (fits, form) = match (name.as_str(), *default) {
            ("expander", _) => (
                ["least-waste", "most-pods", "priority", "random"].contains(&value.as_str()),
                "least-waste, most-pods, priority or random",
            ),
            ("max-total-unready-percentage", _) => (count("").is_some_and(|n| n <= 100), "0 to 100"),
            ("new-pod-scale-up-delay", _) => {
                (["s", "m", "h"].iter().any(|unit| count(unit).is_some()), "a time such as 10s, 5m or 1h")
            }
            (_, "0.5") => (value.parse().is_ok_and(|n: f64| (0.0..=1.0).contains(&n)), "0 to 1"),
            (_, "true" | "false") => (value.parse::<bool>().is_ok(), "true or false"),
            _ if default.ends_with('s') => (count("s").is_some(), "seconds, such as 10s"),
            _ if default.ends_with('m') => (count("m").is_some(), "minutes, such as 10m"),
            _ => (count("").is_some(), "a whole number from 0"),
        };
        scope.refuse_if(!fits, &field, &format!("{value:?} must be {form}"));
    }
}

pub(super) fn version(scope: &mut Scope, text: &str) -> Option<KubernetesVersion> {
    let version = KubernetesVersion::parse(text);
    if version.is_none() && !text.is_empty() {
        scope
            .report("kubernetesVersion", format!("{text:?} is not a version such as \"1.33\" or \"1.33.5\""));
    }
    version
}
