//! Roll-outs: what moves when, and what halts them.

use lazuli_tests::{fleet::*, manifest::*, *};
use serde_json::{Value, json};

const RUNNING: [&str; 3] = [COORDINATOR, NETWORK, ROLLOUT];

/// No drift check comes unasked, since it would read Azure or repair what a test has broken.
async fn start(services: &[&'static str]) -> System {
    let mut system = System::with(&[]).await;
    system.set("LAZULI_RESYNC", "1000h");
    system.run(services).await;
    system
}

/// These stacks are Ready on the first revision, and the second is stored.
async fn fleet(names: &[&str], stages: Value) -> System {
    let system = start(&RUNNING).await;
    system.define(&release(1, json!([]))).await;
    system.tenants(names).await;
    system.define(&second(stages)).await;
    system.azure.clear_log().await;
    system
}

/// A revision that takes an operation in Azure, which a test can hold.
fn second(stages: Value) -> Value {
    let mut template = release(2, stages);
    template["spec"]["stack"]["virtualNetworks"][0]["dnsServers"] = json!(["10.20.0.4"]);
    template
}

async fn revisions(system: &System, names: &[&str]) -> Vec<u64> {
    futures::future::join_all(names.iter().map(|name| system.revision_of(name))).await
}

async fn deny(system: &System, name: &str) {
    let effect = json!({"kind": "error", "status": 403, "code": "RequestDisallowedByPolicy"});
    system
        .azure
        .fault(json!({"method": "PUT", "pathContains": format!("/{name}-rg/"), "effect": effect}))
        .await;
}

async fn stall(system: &System, name: &str) {
    deny(system, name).await;
    system.azure.edit(&vnet_of(name), json!({"addressSpace": {"addressPrefixes": ["10.99.0.0/16"]}})).await;
    system.reconcile(name).await;
    system.until(name, "a stall", |stack| stack.is("Stalled")).await;
}

fn says(words: &str) -> impl Fn(&Value) -> bool {
    move |rollout| text(&rollout["message"]).contains(words)
}

#[tokio::test]
async fn by_default_one_goes_first_the_waves_double_and_the_first_failure_halts_it() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let system = fleet(&names, json!([])).await;
    deny(&system, "c").await;
    system.azure.hold("PUT", "virtualNetworks").await;
    system.exits_with(0, "rollout start tenant").await;
    system.azure.holding(&vnet_of("a")).await;
    system.until_rollout("a wait for the first", says("waits for default/a: ")).await;
    assert_eq!(revisions(&system, &names).await, [2, 1, 1, 1, 1, 1, 1, 1]);
    system.azure.release().await;

    let halted = system.lazuli("rollout status tenant --wait").await;
    assert!(
        halted.code == Some(1) && halted.stderr.contains("default/c") && halted.stderr.contains("Policy"),
        "{halted:?}"
    );
    assert_eq!(revisions(&system, &names[3..]).await, [1; 5]);
    let (_, metrics) = system.service(ROLLOUT).page("/metrics").await;
    assert!(metrics.contains("lazuli_rollouts{phase=\"Halted\"} 1"), "{metrics}");

    system.azure.clear_faults().await;
    system.exits_with(0, "rollout retry tenant --wait").await;
    assert_eq!(revisions(&system, &names).await, [2; 8]);
    let events = system.nats.stored("LAZULI_ROLLOUT_STATE").await;
    let mut phases: Vec<Value> = events.iter().map(|event| event.json()["phase"].take()).collect();
    phases.dedup();
    assert_eq!(phases, ["Running", "Halted", "Running", "Complete"]);
    system.finish().await;
}

#[tokio::test]
async fn a_canary_that_breaks_during_its_soak_keeps_the_rest_from_moving() {
    let system =
        fleet(&["canary", "prod"], json!([{"name": "canary", "selector": "ring=canary", "soak": "1h"}]))
            .await;
    system.exits_with(0, "rollout start tenant").await;
    system.until_rollout("the soak", says("soaks until")).await;
    stall(&system, "canary").await;
    system.exits_with(1, "rollout status tenant --wait").await;
    assert!(system.lazuli("rollout resume tenant").await.stderr.contains("no stack has passed"));
    assert_eq!(system.revision_of("prod").await, 1);
    system.finish().await;
}

#[tokio::test]
async fn a_canary_is_judged_by_azure_after_its_soak_and_one_that_goes_proves_nothing() {
    let system =
        fleet(&["canary", "prod"], json!([{"name": "canary", "selector": "ring=canary", "soak": "1s"}]))
            .await;
    system.azure.hold("PUT", "virtualNetworks").await;
    system.exits_with(0, "rollout start tenant").await;
    system.azure.holding(&vnet_of("canary")).await;
    system.exits_with(0, "rollout pause tenant").await;
    system.azure.release().await;
    system.until_rollout("the soak", |it| it["stages"][0]["counts"]["Soaking"] == 1).await;
    system.azure.remove(&vnet_of("canary")).await;
    assert!(system.exits_with(1, "rollout resume tenant --wait").await.contains("after the soak"));

    system.destroy("canary").await;
    assert!(system.exits_with(1, "rollout retry tenant --wait").await.contains("1 gone"));
    assert!(system.exits_with(0, "get templates").await.contains("Halted"));
    system.exits_with(1, "rollout resume tenant").await;
    assert_eq!(system.revision_of("prod").await, 1);
    system.exits_with(0, "rollout resume tenant --skip canary --wait").await;
    assert_eq!(system.revision_of("prod").await, 2);
    system.finish().await;
}

#[tokio::test]
async fn the_undo_of_a_mended_revision_passes_over_the_broken_one() {
    let system = fleet(&["a", "b"], json!([])).await;
    deny(&system, "a").await;
    system.exits_with(1, "rollout start tenant --wait").await;
    system.azure.clear_faults().await;
    system.define(&release(3, json!([]))).await;
    system.exits_with(0, "rollout start tenant --wait").await;
    system.exits_with(0, "rollout undo tenant --wait").await;
    assert_eq!(revisions(&system, &["a", "b"]).await, [1, 1]);
    system.finish().await;
}

#[tokio::test]
async fn an_approval_covers_neither_a_later_resource_nor_an_old_copy_of_the_store() {
    let Some(library) = crate::surroundings::faketime() else { return };
    let mut system = start(&RUNNING).await;
    let mut first = release(1, json!([]));
    push(
        &mut first["spec"]["stack"]["virtualNetworks"],
        json!({"name": "spare", "addressPrefixes": ["10.30.0.0/16"], "when": "'spare' in labels"}),
    );
    system.define(&first).await;
    system.tenants(&["a"]).await;
    system.define(&release(2, json!([{"name": "all", "approval": true}]))).await;
    system.exits_with(0, "rollout start tenant --allow-destroy virtualNetworks/spare").await;

    system.stop(ROLLOUT).await;
    system.set("LD_PRELOAD", &library);
    system.set("FAKETIME", "+10m");
    system.set("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    system.run(&[ROLLOUT]).await;
    system.unset("LD_PRELOAD");
    assert_eq!(system.until_rollout("a halt", says("need approval again")).await["allowDestroy"], json!([]));
    system.stop(ROLLOUT).await;
    system.run(&[ROLLOUT]).await;
    system.exits_with(0, "rollout retry tenant --allow-destroy virtualNetworks/spare").await;

    let mut grown = tenant("a");
    grown["metadata"]["labels"]["spare"] = json!("yes");
    system.converge(&grown).await;
    system.exits_with(1, "rollout approve tenant --wait").await;
    assert!(system.azure.log().await.writes().iter().all(|write| write.method != "DELETE"));
    system.exits_with(0, "rollout retry tenant --allow-destroy virtualNetworks/spare --wait").await;
    system.finish().await;
}

#[tokio::test]
async fn a_stage_waits_for_approval_and_only_a_finished_rollout_serves_new_stacks() {
    let stages = json!([{"name": "canary", "selector": "ring=canary", "soak": "1s"}, {"name": "rest", "approval": true}]);
    let system = fleet(&["canary", "prod"], stages).await;
    system.exits_with(0, "rollout start tenant").await;
    system.until_rollout("a wait for approval", says("rest waits for `lazuli rollout approve`")).await;
    system.tenants(&["canary", "prod", "meanwhile"]).await;
    assert_eq!(revisions(&system, &["canary", "prod", "meanwhile"]).await, [2, 1, 1]);

    system.exits_with(0, "rollout pause tenant").await;
    system.exits_with(1, "rollout approve tenant --stage canary").await;
    system.exits_with(0, "rollout approve tenant").await;
    system.exits_with(1, "rollout status tenant --wait --timeout 1s").await;
    assert_eq!(system.revision_of("prod").await, 1);
    // The members were fixed at the start.
    assert!(system.exits_with(3, "rollout resume tenant --wait").await.contains("1 made meanwhile"));
    system.tenants(&["new"]).await;
    assert_eq!(revisions(&system, &["prod", "meanwhile", "new"]).await, [2, 1, 2]);
    system.finish().await;
}

#[tokio::test]
async fn what_was_down_beforehand_is_set_aside_and_can_be_taken_later() {
    let names = ["busy", "paused", "stalled", "well"];
    let system = fleet(&names, json!([{"name": "all", "maxConcurrent": 4}])).await;
    system.exits_with(0, "pause paused").await;
    stall(&system, "stalled").await;
    system.azure.hold("PUT", "virtualNetworks").await;
    system.azure.edit(&vnet_of("busy"), json!({"addressSpace": {"addressPrefixes": ["10.99.0.0/16"]}})).await;
    system.reconcile("busy").await;
    system.azure.holding(&vnet_of("busy")).await;

    let plan = system.exits_with(0, "rollout start tenant").await;
    assert!(
        plan.contains("default/paused: it is paused") && plan.contains("default/stalled: it is stalled"),
        "{plan}"
    );
    system
        .until_rollout("two to be set aside", |it| {
            it["stages"][0]["counts"] == json!({"SetAside": 2, "Moved": 1, "Due": 1})
        })
        .await;
    assert_eq!(revisions(&system, &names).await, [1, 1, 1, 2]);
    system.azure.release().await;
    let status = system.exits_with(3, "rollout status tenant --wait").await;
    assert!(
        status.contains("2 stacks passed, 2 set aside") && status.contains("default/paused "),
        "{status}"
    );

    system.azure.clear_faults().await;
    system.exits_with(0, "resume paused").await;
    system.exits_with(0, "rollout retry tenant --wait").await;
    assert_eq!(revisions(&system, &names).await, [2; 4]);
    system.finish().await;
}

#[tokio::test]
async fn a_stage_needs_one_success_whatever_its_budget() {
    let stages = json!([{"name": "first", "selector": "ring=a", "maxFailures": 5}, {"name": "rest", "maxFailures": 1, "maxConcurrent": 1}]);
    let system = fleet(&["a", "b", "c"], stages).await;
    deny(&system, "a").await;
    assert!(
        system
            .lazuli("rollout start tenant --wait")
            .await
            .stderr
            .contains("no stack has passed in the stage first")
    );
    assert_eq!(revisions(&system, &["b", "c"]).await, [1, 1]);
    system.azure.clear_faults().await;
    deny(&system, "b").await;
    assert!(system.exits_with(3, "rollout retry tenant --wait").await.contains("2 stacks passed, 1 failed"));
    system.finish().await;
}

#[tokio::test]
async fn a_revision_that_changes_nothing_passes_without_a_write() {
    let system = fleet(&["a", "b"], json!([])).await;
    system.define(&release(1, json!([{"name": "renamed"}]))).await;
    assert!(
        system.exits_with(0, "rollout start tenant --wait").await.contains("2 stacks with nothing to change")
    );
    assert_eq!(revisions(&system, &["a", "b"]).await, [3, 3]);
    assert_eq!(system.azure.log().await.writes().len(), 0);
    system.finish().await;
}

#[tokio::test]
async fn a_plan_groups_the_stacks_and_reads_no_azure_and_a_deletion_needs_approval() {
    let system = start(&RUNNING).await;
    let spare = json!({"name": "spare", "addressPrefixes": ["10.30.0.0/16"], "when": "name != 'a'", "protect": "${name == 'd'}"});
    let mut first = release(1, json!([]));
    push(&mut first["spec"]["stack"]["virtualNetworks"], spare);
    system.define(&first).await;
    system.tenants(&["a", "b", "c", "d"]).await;
    system.define(&release(2, json!([]))).await;
    system.azure.clear_log().await;
    let plan = system.exits_with(0, "rollout plan tenant").await;
    for words in [
        "2 stacks (default/b, default/c)",
        "1 stack (default/a)",
        "1 stack refused (default/d)",
        "deletes virtualNetworks/spare, so",
    ] {
        assert!(plan.contains(words), "{words}: {plan}");
    }
    system.exits_with(1, "rollout plan tenant --exit-code").await;
    assert_eq!(system.azure.log().await.requests().count(), 0);

    system.exits_with(0, "pause d").await;
    let halted = system.lazuli("rollout start tenant --wait").await;
    assert!(
        halted.code == Some(1) && halted.stderr.contains("--allow-destroy virtualNetworks/spare"),
        "{halted:?}"
    );
    assert!(system.azure.log().await.writes().iter().all(|write| write.method != "DELETE"));
    system.exits_with(3, "rollout retry tenant --allow-destroy virtualNetworks/sp* --wait").await;
    assert_eq!(system.azure.log().await.writes().iter().filter(|write| write.method == "DELETE").count(), 2);
    system.finish().await;
}

#[tokio::test]
async fn an_upgrade_goes_through_each_minor_and_its_undo_says_what_stays() {
    let system = start(&[COORDINATOR, NETWORK, CLUSTER, ROLLOUT]).await;
    let revision = |version: &str, pools: &[&str]| {
        let pools: Value = pools
            .iter()
            .map(|name| json!({"name": name, "mode": "System", "vmSize": "Standard_D4s_v5", "count": 1}))
            .collect();
        template(
            json!({"managedClusters": [{"name": "shop", "kubernetesVersion": version, "agentPools": pools}]}),
        )
    };
    system.define(&revision("1.33", &["system"])).await;
    system.tenants(&["shop", "stopped"]).await;
    system
        .azure
        .edit(&moved_id(&cluster(), "stopped", SUBSCRIPTION), json!({"powerState": {"code": "Stopped"}}))
        .await;
    system.resync("stopped").await;

    // The region has no such version, which only Azure can tell.
    system.define(&revision("1.99", &["system"])).await;
    system.azure.clear_log().await;
    assert!(system.exits_with(1, "rollout start tenant --wait").await.contains("1.99"));
    assert_eq!((system.revision_of("shop").await, system.azure.log().await.writes().len()), (1, 0));

    system.define(&revision("1.35", &["system", "extra"])).await;
    let run = system.exits_with(3, "rollout start tenant --wait").await;
    assert!(run.contains("each minor version from 1.33 to 1.35") && run.contains("it is stopped"), "{run}");
    let version =
        async || text(&system.azure.properties(&cluster()).await["currentKubernetesVersion"])[..4].to_owned();
    assert_eq!(version().await, "1.35");

    let undo = system.exits_with(1, "rollout undo tenant --wait").await;
    assert!(
        undo.contains("goes on running 1.35") && system.azure.look_up(&pool("extra")).await.is_some(),
        "{undo}"
    );
    system
        .exits_with(0, "rollout retry tenant --allow-destroy managedClusters/*/agentPools/extra --wait")
        .await;
    assert_eq!((system.revision_of("shop").await, system.azure.look_up(&pool("extra")).await), (1, None));
    assert_eq!(version().await, "1.35");
    system.tenants(&["new"]).await;
    assert_eq!(system.revision_of("new").await, 1);
    system.finish().await;
}

#[tokio::test]
async fn it_survives_kills_moves_no_stack_twice_and_brings_no_stack_back() {
    let names = ["a", "b", "c", "d"];
    let mut system = fleet(&names, json!([])).await;
    system.azure.hold("PUT", "virtualNetworks").await;
    system.exits_with(0, "rollout start tenant").await;
    system.kill(ROLLOUT);
    system.run(&[ROLLOUT]).await;
    system.azure.holding(&vnet_of("a")).await;
    system.destroy("d").await;
    for program in [ROLLOUT, COORDINATOR] {
        system.kill(program);
    }
    system.azure.release().await;
    system.run(&[COORDINATOR, ROLLOUT]).await;
    system.until_rollout("its end", |it| it["phase"] == "Complete").await;
    for name in &names[..3] {
        assert_eq!(system.ready(name).await.generation(), 2);
        assert_eq!(system.azure.log().await.calls("PUT", &vnet_of(name)).len(), 1);
    }
    assert_eq!(system.refusal("get", json!({"name": "d"})).await["code"], "NotFound");
    system.finish().await;
}

#[tokio::test]
async fn one_trace_follows_it_from_the_command_to_azure() {
    let (mut system, collector) = (System::with(&[]).await, Collector::start().await);
    system.set("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    system.set("OTEL_BSP_SCHEDULE_DELAY", "50");
    system.run(&RUNNING).await;
    system.define(&release(1, json!([]))).await;
    system.tenants(&["a"]).await;
    system.define(&second(json!([]))).await;
    system.exits_with(0, "rollout start tenant --wait").await;
    let trace = system.get("a").await.0["status"]["traceId"].take();
    eventually("a span of each program", async || {
        let services: Vec<String> =
            collector.spans().into_iter().filter(|it| it.trace_id == trace).map(|it| it.service).collect();
        require(services, |found| {
            ["lazuli", ROLLOUT, COORDINATOR, NETWORK].iter().all(|it| found.iter().any(|name| name == it))
        })
    })
    .await;
    system.finish().await;
}

#[tokio::test]
async fn an_apply_on_an_old_copy_of_the_store_does_not_undo_a_rollout() {
    const PROGRAMS: [&str; 3] = [COORDINATOR, NETWORK, ROLLOUT];
    let mut system = System::with(&PROGRAMS).await;
    system.define(&release(1, json!([]))).await;
    system.tenants(&["acme"]).await;
    PROGRAMS.iter().for_each(|program| system.kill(program));
    let snapshot = system.nats.snapshot().await;
    system.run(&PROGRAMS).await;
    system.define(&release(2, json!([]))).await;
    system.exits_with(0, "rollout start tenant --wait").await;
    PROGRAMS.iter().for_each(|program| system.kill(program));
    system.nats.go_back_to(&snapshot).await;
    system.azure.clear_log().await;
    system.run(&PROGRAMS).await;

    system.reconcile("acme").await;
    system.until("acme", "a stall", |stack| stack.condition("Stalled")["reason"] == "Superseded").await;
    let refusal = system.refusal("apply", json!({"stack": tenant("acme")})).await;
    assert!(text(&refusal["message"]).contains("apply that template first"), "{refusal}");
    system.define(&release(2, json!([]))).await;
    system.tenants(&["acme"]).await;
    assert_eq!(system.revision_of("acme").await, 2);
    assert!(system.azure.log().await.writes().is_empty());
    system.finish().await;
}
