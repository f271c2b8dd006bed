//! Refusals that only mean "not yet".

use lazuli_tests::{manifest::*, *};
use serde_json::{Value, json};

const A: &str = "networkInterfaces/a";

#[tokio::test]
async fn a_nic_that_a_machine_holds_or_has_reserved_is_waited_for_and_never_detached() {
    let mut system = System::with(&[COORDINATOR, NETWORK, NIC]).await;
    system.converge(&with_nics(&["a"])).await;
    let machine = format!("{GROUP}/providers/Microsoft.Compute/virtualMachines/jumpbox");
    system.azure.edit(&nic("a"), json!({"virtualMachine": {"id": machine}})).await;
    system.azure.clear_log().await;
    system.delete("shop").await;
    let stack = system.until_reason("shop", A, "Busy").await;
    assert!(text(&stack.item(A)["message"]).contains("jumpbox") && !stack.is("Stalled"), "{stack:?}");

    system.azure.refuse("DELETE", "networkInterfaces", "a", 400, "NicReservedForAnotherVm").await;
    system.azure.edit(&nic("a"), json!({"virtualMachine": null})).await;
    let is_reserved = |stack: &Stack| stack.item(A)["lastError"]["code"] == "NicReservedForAnotherVm";
    let stack = system.until("shop", "the reservation", is_reserved).await;
    assert!(stack.reason(A) == "Busy" && !stack.is("Stalled"), "{stack:?}");
    system.stop(NIC).await;
    system.azure.clear_faults().await;
    system.run(&[NIC]).await;
    system.gone("shop").await;
    assert!(system.azure.log().await.calls("PUT", &nic("a")).is_empty());
    system.azure.assert_empty().await;
    system.finish().await;
}

#[tokio::test]
async fn nics_wait_for_a_subnet_that_is_updating_and_hold_up_nothing_else() {
    let system = System::with(&[COORDINATOR, NETWORK, NIC]).await;
    let mut manifest = with_nics(&[]);
    push(
        &mut manifest["spec"]["virtualNetworks"][0]["subnets"],
        json!({"name": "calm", "addressPrefix": "10.20.8.0/24"}),
    );
    system.converge(&manifest).await;
    system.azure.edit(&subnet("nodes"), json!({"provisioningState": "Updating"})).await;
    manifest["spec"]["networkInterfaces"] =
        (0..20).map(|n| json!({"name": format!("n{n}"), "subnet": "main/nodes"})).collect();
    system.apply(&manifest).await;
    let all_wait =
        |stack: &Stack| (0..20).all(|n| stack.reason(&format!("networkInterfaces/n{n}")) == "Busy");
    system.until("shop", "Busy NICs", all_wait).await;

    push(&mut manifest["spec"]["networkInterfaces"], json!({"name": "a", "subnet": "main/calm"}));
    system.apply(&manifest).await;
    system.until("shop", "the other NIC", |stack| stack.phase(A) == "Ready").await;
    system.azure.edit(&subnet("nodes"), json!({"provisioningState": "Succeeded"})).await;
    system.ready("shop").await;
    assert!(!json!(system.states("shop").await).to_string().contains("Throttled"));
    system.finish().await;
}

#[tokio::test]
async fn a_zone_that_is_busy_or_still_counts_a_deleted_link_is_tried_again() {
    let system = System::with(&[COORDINATOR, NETWORK, DNS]).await;
    let azure = &system.azure;
    let queued = "Another operation is pending for requested object.";
    let nested = "Cannot delete resource while nested resources exist.";
    for (method, kind, code, message) in [
        ("PUT", "virtualNetworkLinks", "Conflict", queued),
        ("DELETE", "privateDnsZones", "CannotDeleteResource", nested),
    ] {
        let effect = json!({"kind": "error", "status": 409, "code": code, "message": message});
        azure.fault(json!({"method": method, "type": kind, "count": 1, "effect": effect})).await;
    }
    system.converge(&with_zone()).await;
    system.destroy("shop").await;
    let log = azure.log().await;
    assert_eq!(log.writes_to(&link("main")), ["PUT", "PUT", "DELETE"]);
    assert_eq!(log.writes_to(&zone()), ["PUT", "DELETE", "DELETE"]);
    let has_failed =
        |event: &Value| Stack(event["stack"].clone()).items().iter().any(|item| item["phase"] == "Failed");
    assert!(!system.states("shop").await.iter().any(has_failed));
    azure.assert_empty().await;

    // A link that is somebody else's will not go by itself.
    system.converge(&with_zone()).await;
    let theirs = vnet("theirs").replace("shop-rg", "theirs");
    let space = json!({"addressSpace": {"addressPrefixes": ["10.0.0.0/20"]}});
    azure.put(&theirs, json!({"location": "westeurope", "properties": space})).await;
    azure
        .put(
            &link("theirs"),
            json!({"properties": {"virtualNetwork": {"id": theirs}, "registrationEnabled": false}}),
        )
        .await;
    let last = system.destroy("shop").await;
    assert!(last["left"].to_string().contains("virtualNetworkLinks/theirs"), "{last}");
    assert!(!azure.find(&link("theirs")).await.is_null());
    system.finish().await;
}
