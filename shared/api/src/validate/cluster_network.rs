//! A cluster's networking, and the ways to reach its API server.

use ipnet::IpNet;

use super::{
    Scope,
    network::{address, cidr, overlap, ranges},
};
use crate::{
    Graph, Item,
    v1::{ManagedCluster, NetworkProfile, inputs::Spec},
};

pub(super) fn access(scope: &mut Scope, item: &Item, cluster: &ManagedCluster, location: &str) {
    let for_private =
        [("privateDnsZone", !cluster.private_dns_zone.is_empty()), ("publicFqdn", cluster.public_fqdn())];
    for (field, is_used) in for_private {
        scope.refuse_if(is_used && !cluster.private(), field, "needs `private: true`");
    }
    let has_ranges = !cluster.authorized_ip_ranges.is_empty();
    scope.refuse_if(
        has_ranges && cluster.private(),
        "authorizedIpRanges",
        "only for a cluster that is not private",
    );
    let is_basic =
        cluster.network_profile.as_ref().is_some_and(|profile| profile.load_balancer_sku == "basic");
    let rule = "a private cluster, and authorizedIpRanges, need `standard`";
    scope.refuse_if(is_basic && (has_ranges || cluster.private()), "networkProfile.loadBalancerSku", rule);
    let has_no_name = cluster.private_dns_zone == "None" && cluster.public_fqdn == Some(false);
    scope.refuse_if(
        has_no_name,
        "publicFqdn",
        "with `privateDnsZone: None` this is the API server's only name",
    );

    if let Some(zone) = item.references.first().map(|zone| zone.name().to_lowercase()) {
        // The end differs between Azure's clouds.
        let is_for_aks = ["privatelink", "private"]
            .iter()
            .any(|word| format!(".{zone}").contains(&format!(".{word}.{location}.")));
        scope.refuse_if(
            !is_for_aks,
            "privateDnsZone",
            &format!("AKS needs a name such as privatelink.{location}.azmk8s.io"),
        );
    }
}

pub(super) fn profile(scope: &mut Scope, graph: &Graph, index: usize, cluster: &ManagedCluster) {
    scope.each("authorizedIpRanges", &cluster.authorized_ip_ranges, |text| {
        address(text).map(IpNet::from).or_else(|_| cidr(text))
    });
    let Some(profile) = &cluster.network_profile else { return };
    let scope = &mut Scope { field: &format!("{}.networkProfile", scope.field), problems: scope.problems };
    let subnets =
        graph.children(index).flat_map(|(_, pool)| &pool.references).filter_map(|id| graph.get(id.key()));
    addresses(scope, profile, subnets.flat_map(ranges).collect());
    plugins(scope, profile);

    let item = &graph.items[index];
    let first = item.founding_pools.first().and_then(|pool| graph.items[*pool].spec.as_ref());
    let lacks_subnet =
        matches!(first, Some(Spec::AgentPool(pool)) if pool.subnet.is_empty()) && !item.rules.adopt;
    let is_users = profile.outbound_type.starts_with("user");
    scope.refuse_if(is_users && lacks_subnet, "outboundType", "needs a `subnet` on the System pool");

    let Some(balancer) = &profile.load_balancer_profile else { return };
    let sources = [
        balancer.managed_outbound_ip_count.is_some(),
        !balancer.outbound_ips.is_empty(),
        !balancer.outbound_ip_prefixes.is_empty(),
    ];
    let field = "loadBalancerProfile";
    let rule = "give at most one of managedOutboundIpCount, outboundIps and outboundIpPrefixes";
    scope.refuse_if(sources.iter().filter(|is_set| **is_set).count() > 1, field, rule);
    let is_usable =
        matches!(profile.outbound_type.as_str(), "" | "loadBalancer") && profile.load_balancer_sku != "basic";
    scope.refuse_if(!is_usable, field, "needs the outbound type `loadBalancer` and the SKU `standard`");
    let is_uneven = !balancer.allocated_outbound_ports().is_multiple_of(8);
    scope.refuse_if(is_uneven, "loadBalancerProfile.allocatedOutboundPorts", "must be a multiple of 8");
}

fn plugins(scope: &mut Scope, profile: &NetworkProfile) {
    let is_other = matches!(profile.network_plugin.as_str(), "kubenet" | "none");
    let needing_azure = [
        ("networkPluginMode", !profile.network_plugin_mode.is_empty()),
        ("networkPolicy", matches!(profile.network_policy.as_str(), "azure" | "cilium")),
        ("networkDataplane", profile.network_dataplane == "cilium"),
    ];
    for (field, is_used) in needing_azure {
        scope.refuse_if(is_used && is_other, field, "needs `networkPlugin: azure`");
    }
    let fits = match profile.network_policy.as_str() {
        "cilium" => profile.network_dataplane == "cilium",
        "azure" | "calico" => profile.network_dataplane != "cilium",
        _ => true,
    };
    scope.refuse_if(!fits, "networkPolicy", "the policy `cilium` and the dataplane `cilium` go together");
    let is_flat = profile.network_plugin == "azure" && profile.network_plugin_mode.is_empty();
    scope.refuse_if(is_flat && !profile.pod_cidr.is_empty(), "podCidr", "needs `networkPluginMode: overlay`");
}

/// `used` starts as the ranges of the nodes' subnets.
fn addresses(scope: &mut Scope, profile: &NetworkProfile, mut used: Vec<IpNet>) {
    for (field, text) in [("podCidr", &profile.pod_cidr), ("serviceCidr", &profile.service_cidr)] {
        match cidr(text) {
            _ if text.is_empty() => {}
            Err(message) => scope.report(field, message),
            Ok(range) => match used.iter().find(|other| overlap(&range, other)) {
                Some(other) => scope.report(field, format!("overlaps {other}, which nodes or pods use")),
                None => used.push(range),
            },
        }
    }
    if profile.dns_service_ip.is_empty() {
        return;
    }
    match (address(&profile.dns_service_ip), cidr(&profile.service_cidr)) {
        (Err(message), _) => scope.report("dnsServiceIp", message),
        _ if profile.service_cidr.is_empty() => scope.report("dnsServiceIp", "needs `serviceCidr`"),
        (Ok(dns), Ok(range))
            if !range.contains(&dns) || dns == range.network() || range.hosts().next() == Some(dns) =>
        {
            scope.report("dnsServiceIp", format!("must be in {range}, and not its first address"));
        }
        _ => {}
    }
}
