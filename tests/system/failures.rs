//! Azure says no.

use lazuli_tests::{manifest::*, *};
use serde_json::json;

const BAD: &str = "networkInterfaces/bad";

#[tokio::test]
async fn a_failing_nic_harms_only_what_needs_it_and_recovers_by_itself() {
    let system = System::start().await;
    system.azure.refuse("PUT", "networkInterfaces", "bad", 400, "SubnetIsFull").await;
    let mut manifest = with_nics(&["first", "bad", "last"]);
    manifest["spec"]["privateDnsZones"] = with_zone()["spec"]["privateDnsZones"].take();
    push(
        &mut manifest["spec"]["privateDnsZones"][0]["records"],
        json!({"name": "bad", "type": "A", "valueFrom": BAD}),
    );
    system.apply(&manifest).await;

    let unfinished = |stack: &Stack| stack.items().iter().filter(|item| item["phase"] != "Ready").count();
    let stack = system
        .until("shop", "all else", |stack| stack.phase(BAD) == "Failed" && unfinished(stack) == 2)
        .await;
    let condition = stack.condition("NetworkInterfacesReady");
    assert_eq!([&condition["status"], &condition["severity"]], ["False", "Error"]);
    let error = &stack.item(BAD)["lastError"];
    assert!(error["code"] == "SubnetIsFull" && !text(&error["requestId"]).is_empty(), "{error}");
    for part in [BAD, "SubnetIsFull", "Azure says no.", text(&error["requestId"])] {
        assert!(text(&condition["message"]).contains(part), "{part} in {condition}");
    }
    assert!(!stack.is("Ready") && stack.is("Stalled") && stack.is("PrivateDNSLinkReady"), "{stack:?}");
    assert!(
        stack.items().iter().any(|item| item["phase"] == "Pending" && item["waitingFor"] == BAD),
        "{stack:?}"
    );

    system.azure.clear_faults().await;
    let stack = system.ready("shop").await;
    assert!(stack.item(BAD)["lastError"].is_null() && !stack.is("Stalled"), "{stack:?}");
    let address = stack.output(BAD, "privateIpAddress");
    assert_eq!(system.azure.properties(&record("bad")).await["aRecords"], json!([{"ipv4Address": address}]));
    system.finish().await;
}

#[tokio::test]
async fn reconcile_retries_without_waiting_for_the_backoff() {
    let system = System::start().await;
    system.azure.refuse("PUT", "networkInterfaces", "bad", 400, "SubnetIsFull").await;
    system.apply(&with_nics(&["bad"])).await;

    // The backoff doubles and soon lasts minutes, which is longer than the harness waits for the next try.
    let mut error = json!(null);
    for _ in 0..8 {
        let is_new = |stack: &Stack| {
            let item = stack.item(BAD);
            stack.phase(BAD) == "Failed" && item["nextTryTime"].is_string() && item["lastError"] != error
        };
        error = system.until("shop", "another failure", is_new).await.item(BAD)["lastError"].clone();
        system.reconcile("shop").await;
    }
    system.azure.until("nine tries", |log| log.writes_to(&nic("bad")).len() >= 9).await;

    system.azure.clear_faults().await;
    let ran = system.command("lazuli", &["reconcile", "shop", "--wait"]).await;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert!(system.get("shop").await.is_ready());
    system.finish().await;
}

#[tokio::test]
async fn a_failed_operation_stays_in_status_while_its_retry_runs() {
    let system = System::start().await;
    let effect = json!({"kind": "failOperation", "code": "QuotaExceeded"});
    system.azure.fault(json!({"method": "PUT", "type": "managedClusters", "effect": effect})).await;
    system.apply(&with_cluster()).await;
    let stack =
        system.until("shop", "the failure", |stack| stack.phase("managedClusters/shop") == "Failed").await;
    for name in ["ManagedClusterRunning", "LastAsyncOperation", "Ready"] {
        let condition = stack.condition(name);
        assert!(
            condition["status"] == "False" && text(&condition["message"]).contains("QuotaExceeded"),
            "{condition}"
        );
    }

    system.azure.hold("PUT", "managedClusters").await;
    system.azure.clear_faults().await;
    system.reconcile("shop").await;
    system.azure.holding(&cluster()).await;
    let retrying =
        system.until("shop", "the retry", |stack| stack.phase("managedClusters/shop") != "Failed").await;
    assert_eq!(retrying.condition("LastAsyncOperation"), stack.condition("LastAsyncOperation"));

    system.azure.release().await;
    assert!(system.ready("shop").await.is("LastAsyncOperation"));
    system.finish().await;
}

#[tokio::test]
async fn a_value_that_azure_rejected_can_be_corrected() {
    let system = System::start().await;
    let mut manifest = with_cluster();
    manifest["spec"]["managedClusters"][0]["agentPools"][0]["vmSize"] = json!("Standard_Nonsense");
    system.apply(&manifest).await;
    system.until("shop", "Stalled", |stack| stack.is("Stalled")).await;
    assert!(!system.converge(&with_cluster()).await.is("Stalled"));
    system.finish().await;
}

#[tokio::test]
async fn throttling_is_waited_out_and_never_shown_as_failure() {
    let system = System::start().await;
    let effect = json!({"kind": "error", "status": 429, "code": "TooManyRequests", "retryAfterMs": 300});
    system
        .azure
        .fault(json!({"method": "PUT", "type": "networkInterfaces", "count": 3, "effect": effect}))
        .await;
    system.converge(&with_nics(&["a"])).await;
    assert_eq!(system.azure.log().await.writes_to(&nic("a")).len(), 4);
    for event in system.states("shop").await {
        let conditions = list(&event["stack"]["status"]["conditions"]);
        assert!(conditions.iter().all(|condition| condition["severity"] != "Error"), "{event}");
    }
    system.finish().await;
}

#[tokio::test]
async fn a_link_that_cannot_be_deleted_shows_and_keeps_its_zone_untouched() {
    let system = System::start().await;
    system.converge(&with_zone()).await;
    system.azure.refuse("DELETE", "virtualNetworkLinks", "main", 409, "ScopeLocked").await;
    system.delete("shop").await;

    let is_stuck = |stack: &Stack| {
        stack.condition("PrivateDNSLinkReady")["reason"] == "DeletionFailed"
            && stack.condition("PrivateDNSRecordReady")["reason"] == "Deleted"
    };
    let stack = system.until("shop", "DeletionFailed", is_stuck).await;
    assert!(text(&stack.condition("PrivateDNSLinkReady")["message"]).contains("ScopeLocked"), "{stack:?}");
    assert_eq!(stack.condition("Ready")["reason"], "DeletionFailed");
    assert_eq!(system.azure.log().await.writes_to(&zone()), ["PUT"]);

    system.azure.clear_faults().await;
    system.retry_until_gone("shop").await;
    system.azure.assert_empty().await;
    system.finish().await;
}

#[tokio::test]
async fn failed_deletes_show_in_their_own_conditions_while_the_rest_goes() {
    let system = System::start().await;
    let mut manifest = shop();
    push(&mut manifest["spec"]["networkInterfaces"], json!({"name": "bad", "subnet": "main/nodes"}));
    system.converge(&manifest).await;
    system.azure.refuse("DELETE", "networkInterfaces", "bad", 409, "ScopeLocked").await;
    system.azure.refuse("DELETE", "privateDnsZones", "shop.internal", 409, "ScopeLocked").await;
    system.azure.refuse("DELETE", "managedClusters", "shop", 403, "AuthorizationFailed").await;
    system.delete("shop").await;

    let failing = ["NetworkInterfacesReady", "PrivateDNSZoneReady", "ManagedClusterRunning"];
    let is_stuck = |stack: &Stack| {
        failing.iter().all(|name| stack.condition(name)["reason"] == "DeletionFailed")
            && stack.item("networkInterfaces/bastion").is_null()
    };
    let stack = system.until("shop", "three failed deletions", is_stuck).await;
    assert_eq!(stack.condition("PrivateDNSLinkReady")["reason"], "Deleted");
    assert!(system.azure.find(&nic("bastion")).await.is_null());
    let log = system.azure.log().await;
    assert_eq!([log.writes_to(&vnet("main")), log.writes_to(&subnet("nodes"))].concat(), ["PUT"]);

    system.azure.clear_faults().await;
    system.retry_until_gone("shop").await;
    system.azure.assert_empty().await;
    system.finish().await;
}
