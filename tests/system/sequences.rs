//! Random sequences of valid manifests, with outside edits between them.

use std::collections::BTreeSet;

use lazuli_tests::{manifest::*, *};
use serde_json::json;

use crate::draws::{DOOMED, Draw, ids, meddle, seeded};

const STEPS: usize = 8;

#[tokio::test]
async fn azure_ends_as_the_last_manifest_declares_whatever_came_before() {
    let mut rng = seeded();
    let system = System::start().await;
    let azure = &system.azure;
    azure.put(&zone(), json!({"tags": {"env": "theirs"}})).await;
    azure
        .put(&record("theirs"), json!({"properties": {"ttl": 9, "aRecords": [{"ipv4Address": "10.9.9.9"}]}}))
        .await;
    let foreign = ids(azure).await;
    let mut tagged = BTreeSet::<String>::new();

    for _ in 0..STEPS {
        let draw = Draw::new(&mut rng);
        tagged.retain(|id| draw.expected.contains_key(id));
        println!("{}", draw.manifest["spec"]);
        system.apply_destroying(&draw.manifest, &DOOMED).await;
        // Sometimes the next manifest overtakes this one.
        if rng.u8(..4) == 0 {
            continue;
        }
        system.resync("shop").await;
        let stack = system.ready("shop").await;

        for (id, shape) in &draw.expected {
            assert_fits(&azure.get(id).await, shape);
        }
        for record in list(&draw.manifest["spec"]["privateDnsZones"][0]["records"]) {
            if let Some(path) = record["valueFrom"].as_str() {
                let nic = azure.properties(text(&stack.item(path)["id"])).await;
                let primary =
                    list(&nic["ipConfigurations"]).iter().find(|it| it["name"] == "pipConfig").unwrap();
                let held = json!({"aRecords": [{"ipv4Address": primary["properties"]["privateIPAddress"]}]});
                azure.assert_has(&manifest::record(text(&record["name"])), held).await;
            }
        }
        for id in &tagged {
            assert_eq!(azure.get(id).await["tags"]["theirs"], "kept", "{id}");
        }
        let declared = draw.expected.keys().map(|id| id.to_lowercase());
        assert_eq!(ids(azure).await, declared.chain(foreign.clone()).collect());
        let log = azure.log().await;
        assert!(foreign.iter().all(|id| log.writes_to(id).is_empty()), "{:#?}", log.writes());
        system.assert_settled("shop").await;
        tagged = meddle(azure, &mut rng, &draw).await;
    }

    system.destroy("shop").await;
    assert_eq!(ids(azure).await, foreign);
    let log = azure.log().await;
    assert!(foreign.iter().all(|id| log.writes_to(id).is_empty()), "{:#?}", log.writes());
    system.finish().await;
}
