use serde_json::{Value, json};

use super::harness::*;

fn furnished() -> Client {
    let mut client = Client::with_subnet();
    client.seed(ZONE, zone());
    client.seed(CLUSTER, cluster("1.33"));
    client
}

#[test]
fn each_documented_bucket_has_its_size_and_its_wait() {
    let (links, records) = (format!("{ZONE}/virtualNetworkLinks"), format!("{ZONE}/ALL"));
    let zones = "/subscriptions/s/providers/Microsoft.Network/privateDnsZones";
    for (method, url, size, wait) in [
        ("GET", GROUP, 250, "1"),
        ("PUT", GROUP, 200, "1"),
        ("DELETE", NIC, 200, "1"),
        ("PUT", ZONE, 40, "10"),
        ("GET", ZONE, 200, "10"),
        ("GET", zones, 60, "10"),
        ("PUT", RECORD, 60, "10"),
        ("DELETE", RECORD, 60, "10"),
        ("GET", RECORD, 200, "10"),
        ("GET", &records, 100, "10"),
        ("PUT", LINK, 60, "10"),
        ("GET", LINK, 100, "10"),
        ("GET", &links, 20, "10"),
        ("PUT", CLUSTER, 20, "60"),
        ("PUT", POOL, 20, "60"),
        ("GET", CLUSTER, 60, "1"),
        ("GET", POOL, 60, "1"),
    ] {
        let mut client = furnished();
        let mut answers = (0..=size).map(|sent| (sent, client.call(method, url, Value::Null)));
        let (passed, refusal) = answers.find(|(_, answer)| answer.status == 429).unwrap();
        assert_eq!((passed, refusal.header("retry-after")), (size, Some(wait)), "{method} {url}");
    }
}

#[test]
fn private_dns_reports_its_own_count_in_place_of_the_gateways() {
    let mut client = furnished();
    let mut remaining = |url: &str| {
        let headers = client.put(url, json!({})).headers.into_iter();
        let counts = headers.filter_map(|(name, value)| {
            Some(format!("{} {value}", name.strip_prefix("x-ms-ratelimit-remaining-subscription-")?))
        });
        counts.collect::<Vec<_>>()
    };
    assert_eq!(remaining(GROUP), ["writes 199", "global-writes 2999"]);
    assert_eq!(remaining(RECORD), ["resource-requests 59"]);
}
