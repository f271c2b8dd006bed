//! ARM's limits at their real sizes and durations, which only a virtual clock can afford.

use std::time::Duration;

use lazuli_api::{Time, read_manifests};
use lazuli_runtime::now;
use lazuli_store::Bus;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    backend::Connection,
    process::{Process, Program},
    promises::Call,
    shape::Kind,
    shape::{self, Shape},
    storm,
    user::User,
    world::World,
};

const RESYNC: Duration = Duration::from_mins(5);

fn run(scale: f64, story: impl AsyncFnOnce(&World) -> Option<()>) {
    let (end, outcome) = World::run(0, scale, async |world: &World| {
        story(world).await?;
        world.state().check_breaches();
        Some(())
    });
    assert_eq!((end, outcome.broken, outcome.excused.len()), (Some(()), Vec::new(), 0));
}

async fn converge(world: &World, name: &str, mut spec: Value) {
    spec["subscriptionId"] = shape::id("shop", Kind::ResourceGroup).subscription().into();
    (spec["resourceGroup"], spec["location"]) = (name.into(), "westeurope".into());
    let manifest =
        json!({"apiVersion": "lazuli.dev/v1", "kind": "Stack", "metadata": {"name": name}, "spec": spec});
    let stack = read_manifests(manifest.to_string().as_bytes()).unwrap().remove(0);
    Bus::new(Connection::of_user(world)).client().apply_and_wait(stack).await.unwrap();
}

fn calls_since(world: &World, since: Time) -> Vec<Call> {
    world.state().ledger.calls.iter().filter(|call| call.at >= since).cloned().collect()
}

fn restart(processes: &mut [Process], stop: fn(&Process)) {
    for process in processes.iter_mut().filter(|it| it.program != Program::Coordinator) {
        stop(process);
        *process = process.restarted();
    }
}

#[test]
fn a_thousand_settled_items_get_no_write_and_spread_reads_through_restarts() {
    run(0.1, async |world| {
        let mut processes = storm::start(world, &Shape::default().with(Kind::NetworkInterface), RESYNC);
        let subnets = json!([{"name": "nodes", "addressPrefix": "10.1.0.0/24"}]);
        let nics: Value = (0..22).map(|n| json!({"name": format!("n{n}"), "subnet": "main/nodes"})).collect();
        let vnets = json!([{"name": "main", "addressPrefixes": ["10.1.0.0/16"], "subnets": subnets}]);
        let spec = json!({"virtualNetworks": vnets, "networkInterfaces": nics});
        for number in 0..40 {
            converge(world, &format!("s{number}"), spec.clone()).await;
        }
        let settled = now() + Duration::from_millis(1);
        for stop in [Process::kill, Process::terminate, Process::kill] {
            restart(&mut processes, stop);
            sleep(RESYNC).await;
        }
        let calls = calls_since(world, settled);
        assert!(calls.iter().all(|call| call.method == "GET" && call.status == Some(200)));
        // In each period, one list shows all groups, one all vnets with their subnets, and nine pages all NICs.
        assert!((2 * 11..=3 * 11).contains(&calls.len()), "{} reads", calls.len());
        let is_burst = |run: &[Call]| run[20].at.since(run[0].at) < Duration::from_secs(10);
        assert!(!calls.windows(21).any(is_burst));
        Some(())
    });
}

#[test]
fn seventy_zones_with_eight_links_stay_under_the_quota_of_private_dns() {
    run(1.0, async |world| {
        storm::start(world, &Shape::default().with(Kind::VirtualNetworkLink), RESYNC);
        let names = || (0..8).map(|n| format!("v{n}"));
        let vnets: Value =
            names().map(|it| json!({"name": it, "addressPrefixes": ["10.1.0.0/16"]})).collect();
        let links: Value = names().map(|it| json!({"name": it, "virtualNetwork": it})).collect();
        let zones: Value =
            (0..70).map(|n| json!({"name": format!("z{n}.internal"), "links": links})).collect();
        let mut spec = json!({"virtualNetworks": vnets, "privateDnsZones": zones});
        converge(world, "shop", spec.clone()).await;
        sleep(RESYNC).await;

        let settled = now();
        sleep(2 * RESYNC).await;
        let calls = calls_since(world, settled);
        let lists = calls.iter().filter(|call| call.path.ends_with("/virtualNetworkLinks")).count();
        assert!(calls.iter().all(|call| call.status == Some(200) && !call.path.contains("NetworkLinks/")));
        assert!((70..=2 * 70).contains(&lists), "{lists} lists");

        let asked = now();
        spec["privateDnsZones"][0]["records"] = json!([{"name": "db", "type": "A", "values": ["10.1.0.9"]}]);
        converge(world, "shop", spec).await;
        let write = calls_since(world, asked).into_iter().find(|call| call.method == "PUT")?;
        assert!(write.at.since(asked) < Duration::from_secs(1));
        Some(())
    });
}

#[test]
fn three_replicas_wait_out_each_429_of_one_subscription_while_another_goes_on() {
    let throttle = |wait: Value| json!({"kind": "error", "status": 429, "code": "TooManyRequests", "retryAfterMs": wait});
    let faults = [
        (json!({"method": "PUT", "effect": throttle(json!(60_000))}), 60_000, 2),
        (json!({"poll": true, "effect": throttle(json!(60_000))}), 60_000, 1),
        (json!({"method": "PUT", "effect": throttle(Value::Null)}), 750, 2),
    ];
    for (mut fault, least_wait_ms, puts) in faults {
        run(0.1, async |world| {
            let shape = Shape::default().with(Kind::VirtualNetwork);
            (0..3).for_each(|_| drop(storm::start(world, &shape, RESYNC)));
            sleep(Duration::from_secs(5)).await;
            (fault["type"], fault["count"]) = ("virtualNetworks".into(), 1.into());
            world.state().azure.control("POST", "faults", &fault);
            let [mut shop, mut blog] = ["shop", "blog"].map(|stack| User::new(world, stack, false));
            shop.ask_for(shape.clone()).await?;
            let refusal = |calls: &[Call]| calls.iter().find(|call| call.status == Some(429)).cloned();
            world.until("a 429", |state| refusal(&state.ledger.calls).is_some()).await?;
            let refused = refusal(&world.state().ledger.calls)?;

            blog.ask_for(shape).await?;
            blog.settled().await?;
            assert!(now().since(refused.at) < Duration::from_secs(10));
            shop.settled().await?;
            let (calls, vnet) = (calls_since(world, Time(0)), shape::id("shop", Kind::VirtualNetwork));
            let is_again =
                |it: &&Call| it.at > refused.at && (&it.method, &it.path) == (&refused.method, &refused.path);
            assert!(calls.iter().find(is_again)?.at.0 - refused.at.0 >= least_wait_ms);
            assert_eq!(
                calls.iter().filter(|it| it.method == "PUT" && it.path == vnet.as_str()).count(),
                puts
            );
            Some(())
        });
    }
}

#[test]
fn a_nic_that_is_reserved_for_three_minutes_keeps_its_backoff_through_a_restart() {
    run(0.1, async |world| {
        let shape = Shape::default().with(Kind::NetworkInterface);
        let (mut processes, mut user) =
            (storm::start(world, &shape, RESYNC), User::new(world, "shop", false));
        user.ask_for(shape).await?;
        user.settled().await?;
        let reserved = json!({"kind": "error", "status": 400, "code": "NicReservedForAnotherVm"});
        let fault = json!({"method": "DELETE", "type": "networkInterfaces", "effect": reserved});
        world.state().azure.control("POST", "faults", &fault);
        user.ask_for(Shape::default()).await?;
        let late = now() + Duration::from_mins(1);
        sleep(Duration::from_secs(90)).await;
        restart(&mut processes, Process::terminate);
        sleep(Duration::from_secs(90)).await;

        let mut tries = calls_since(world, late);
        tries.retain(|call| call.method == "DELETE");
        let waits: Vec<u64> = tries.windows(2).map(|pair| pair[1].at.since(pair[0].at).as_secs()).collect();
        assert!(waits.len() > 6 && waits.iter().all(|wait| (11..=15).contains(wait)), "{waits:?}");
        world.state().azure.control("DELETE", "faults", &Value::Null);
        user.settled().await?;
        world.state().check_azure_has_only(&[]);
        Some(())
    });
}
