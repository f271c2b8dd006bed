use lazuli_api::v1::Inputs;

use super::*;

const VNET: &str = "Microsoft.Network/virtualNetworks/v";
const SUBNET: &str = "Microsoft.Network/virtualNetworks/v/subnets/s";
const LINK: &str = "Microsoft.Network/privateDnsZones/a.b/virtualNetworkLinks/l";
const RECORD: &str = "Microsoft.Network/privateDnsZones/a.b/A/db";
const CLUSTER: &str = "Microsoft.ContainerService/managedClusters/c";

fn adopting(inputs: &mut Inputs) {
    inputs.rules.as_mut().unwrap().adopt = true;
}

#[test]
fn what_is_not_ours_is_never_written_or_deleted() {
    let shared = [VNET, SUBNET, ZONE, LINK].map(|path| (path, ("Unmanaged", ""), ("Unmanaged", "Mismatch")));
    let own = [NIC, RECORD, CLUSTER, POOL].map(|path| (path, ("Failed", "NotOwned"), ("Failed", "NotOwned")));
    for (path, matching, differing) in shared.into_iter().chain(own) {
        let mut bench = Bench::new(path);
        for (size, expected) in [(1, matching), (2, differing)] {
            assert!(!is_write(&bench.read(Some(bench.foreign(size, "Succeeded")))));
            assert_eq!(bench.shows(), expected, "{path}");
        }
        bench.remove(Goal::Delete);
        assert!(!is_write(&bench.read(Some(bench.foreign(1, "Succeeded")))));
        assert_eq!(bench.shows(), ("Left", "NotOwned"), "{path}");
    }
}

#[test]
fn adoption_takes_the_unmarked_but_never_another_stacks() {
    let mut bench = Bench::new(NIC);
    bench.edit(adopting);
    let mut theirs = bench.foreign(1, "Succeeded");
    theirs["tags"] =
        json!({"lazuli_owner": lazuli_api::Owner("prod.default.blog").mark(&bench.machine.item().id)});
    assert!(!is_write(&bench.read(Some(theirs))));
    assert_eq!(bench.status().message, "it belongs to prod.default.blog");

    let Action::Write(Write::Tags(TagChange::Merge, tags)) = bench.read(Some(bench.foreign(1, "Succeeded")))
    else {
        panic!()
    };
    assert_eq!(tags, bench.ours(1, "")["tags"]);
}

#[test]
fn an_id_granted_to_another_stack_is_neither_created_nor_adopted() {
    let mut bench = Bench::new(NIC);
    bench.edit(adopting);
    bench.edit(|inputs| inputs.granted_to = "prod.default.blog".into());
    for found in [None, Some(bench.foreign(1, "Succeeded"))] {
        assert!(!is_write(&bench.read(found)));
        assert_eq!(bench.shows(), ("Failed", "NotOwned"));
    }
}

#[test]
fn a_vnet_marks_only_the_subnets_that_we_will_make() {
    let mut vnet = Bench::new(VNET);
    let subnet = |name: &str| DesiredItem::example(&format!("{VNET}/subnets/{name}"), None).unwrap().inputs;
    vnet.edit(|inputs| inputs.children = vec![subnet("s"), subnet("theirs")]);
    let mut live = vnet.ours(1, "Succeeded");
    live["properties"]["subnets"] = json!([{"name": "THEIRS"}]);
    let Action::Write(Write::Tags(TagChange::Merge, Value::Object(tags))) = vnet.read(Some(live.clone()))
    else {
        panic!()
    };
    let mut body = live;
    body["tags"].as_object_mut().unwrap().extend(tags);

    // After the loss of the store, the stack has a new uid. If the uid is unchanged, the entry is only a
    // reservation, and somebody else created the subnet first.
    for (name, uid, phase) in [("s", "new", "Ready"), ("theirs", "new", "Unmanaged"), ("s", "", "Unmanaged")]
    {
        let mut bench = Bench::new(&format!("{VNET}/subnets/{name}"));
        bench.edit(|inputs| inputs.stack_uid = uid.into());
        bench.parent = Some(body.clone());
        bench.read(Some(bench.foreign(1, "Succeeded")));
        assert_eq!(bench.shows().0, phase);
    }
    vnet.edit(|inputs| inputs.stack_uid = "new".into());
    vnet.restart(OperationRecord::default());
    assert!(!is_write(&vnet.read(Some(body))), "recovery writes nothing");
}

#[test]
fn a_child_waits_while_its_parent_is_busy_or_stopped() {
    let states = [
        (json!({"provisioningState": "Upgrading"}), "Busy"),
        (json!({"powerState": {"code": "Stopped"}}), "Stopped"),
    ];
    for (properties, reason) in states {
        let mut bench = Bench::new(POOL);
        bench.parent = Some(json!({"properties": properties}));
        assert!(!is_write(&bench.read(None)));
        assert_eq!(bench.shows().1, reason);
    }
}

#[test]
fn a_container_with_foreign_contents_stays_and_loses_the_mark() {
    let mut bench = Bench::ready(ZONE);
    bench.remove(Goal::Delete);
    let Action::Inspect(zone) = bench.read(Some(bench.ours(1, "Succeeded"))) else { panic!() };
    let theirs = bench.machine.item().id.child("A", "theirs");
    let Action::Write(Write::Tags(TagChange::Delete, tags)) =
        bench.step(Outcome::Inspected(Ok(Inspection::Holds(vec![theirs])), zone))
    else {
        panic!()
    };
    assert_eq!(tags, bench.ours(1, "")["tags"]);

    bench.step(Outcome::Written(Ok(accepted(1))));
    bench.restart(bench.machine.record());
    bench.poll(Ok(poll_reply("Succeeded")));
    bench.observed(Some(bench.foreign(1, "Succeeded")), false);
    assert_eq!(bench.shows(), ("Left", "NotEmpty"));
    assert!(bench.status().message.ends_with("/A/theirs"));
}

#[test]
fn a_list_that_is_behind_is_read_seldom_and_for_20_minutes() {
    let mut bench = Bench::ready(ZONE);
    bench.machine.periods.list_lag = Duration::from_secs(15);
    bench.remove(Goal::Delete);
    let (asked_at, deleted, mut looks) = (bench.now, bench.machine.item().id.child("A", "deleted"), 0);
    assert!(matches!(bench.read(Some(bench.ours(1, "Succeeded"))), Action::Rest));
    while bench.machine.needs_current_list(bench.now + bench.wait()) {
        let Action::Inspect(zone) = bench.read(Some(bench.ours(1, "Succeeded"))) else { panic!() };
        assert!(!is_write(
            &bench.step(Outcome::Inspected(Ok(Inspection::StillLists(deleted.clone())), zone))
        ));
        looks += 1;
    }
    assert_eq!((looks, (bench.now + bench.wait()).since(asked_at)), (15, Duration::from_mins(20)));
}

#[test]
fn a_container_that_cannot_be_listed_is_not_deleted() {
    let mut bench = Bench::ready(ZONE);
    bench.remove(Goal::Delete);
    let Action::Inspect(zone) = bench.read(Some(bench.ours(1, "Succeeded"))) else { panic!() };
    assert!(!is_write(
        &bench.step(Outcome::Inspected(Err(refusal(403, "AuthorizationFailed").into()), zone))
    ));
    assert_eq!(bench.shows(), ("Failed", "DeletionFailed"));
}

#[test]
fn policies_limit_what_is_done() {
    let mut bench = Bench::ready(NIC);
    bench.edit(|inputs| inputs.rules = Some(lazuli_api::v1::Rules::default()));
    assert!(!is_write(&bench.read(Some(bench.ours(2, "Succeeded")))));
    assert_eq!(bench.shows().1, "Mismatch");
    assert!(!is_write(&bench.read(None)));
    bench.remove(Goal::Delete);
    assert!(matches!(
        bench.read(Some(bench.ours(1, "Succeeded"))),
        Action::Write(Write::Tags(TagChange::Delete, _))
    ));
}

#[test]
fn an_unreadable_item_is_let_go_only_if_we_never_wrote_it() {
    for (mut bench, phase) in [(Bench::new(NIC), "Left"), (Bench::ready(NIC), "Failed")] {
        bench.remove(Goal::Delete);
        bench.step(Outcome::Observed(Err(refusal(403, "AuthorizationFailed").into())));
        assert_eq!(bench.shows().0, phase);
    }
}

#[test]
fn a_subnet_is_left_for_a_user_that_cannot_be_read_only_if_that_stays_listed() {
    let mut bench = Bench::new(SUBNET);
    bench.read(None);
    bench.step(Outcome::Written(Ok(accepted(1))));
    bench.remove(Goal::Delete);
    bench.poll(Ok(poll_reply("Succeeded")));
    let (began, subnet) = (bench.now, bench.foreign(1, "Succeeded"));
    let nodes = ArmId::group("s", "MC_g").resource("Microsoft.Compute/virtualMachineScaleSets", "nodes");
    while !bench.status().is_finished() {
        assert!(matches!(bench.read(Some(subnet.clone())), Action::Inspect(_)));
        bench.step(Outcome::Inspected(Ok(Inspection::Holds(vec![nodes.clone()])), subnet.clone()));
    }
    assert_eq!(bench.shows(), ("Left", "NotEmpty"));
    assert!(bench.now.since(began) >= DOUBT);
}

#[test]
fn a_subnet_waits_for_our_own_items_however_long_they_take() {
    let mut bench = Bench::new(SUBNET);
    bench.edit(adopting);
    let subnet = bench.foreign(1, "Succeeded");
    bench.read(Some(subnet.clone()));
    bench.edit(|inputs| inputs.may_hold_ours = true);
    bench.remove(Goal::Delete);
    let nic = DesiredItem::example(NIC, None).unwrap().id;
    for _ in 0..200 {
        bench.read(Some(subnet.clone()));
        bench.step(Outcome::Inspected(Ok(Inspection::Holds(vec![nic.clone()])), subnet.clone()));
    }
    assert_eq!(bench.shows(), ("Deleting", "Busy"));

    // Azure may leave a subnet's users out of its body, and refuse all the same.
    bench.edit(|inputs| inputs.may_hold_ours = false);
    while !bench.status().is_finished() {
        bench.read(Some(subnet.clone()));
        if is_write(&bench.step(Outcome::Inspected(Ok(Inspection::Holds(Vec::new())), subnet.clone()))) {
            bench.step(Outcome::Written(Err(refusal(400, "InUseSubnetCannotBeDeleted"))));
        }
    }
    assert_eq!(bench.shows(), ("Left", "NotEmpty"));
}

#[test]
fn the_last_system_pool_of_a_cluster_that_stays_is_let_go() {
    for (other_mode, is_deleted) in [("User", false), ("System", true)] {
        let mut bench = Bench::ready(POOL);
        bench.remove(Goal::Delete);
        let profiles = json!([{"name": "p", "mode": "System"}, {"name": "other", "mode": other_mode}]);
        bench.parent = Some(json!({"properties": {"agentPoolProfiles": profiles}}));
        let Action::Write(write) = bench.read(Some(bench.ours(1, "Succeeded"))) else { panic!() };
        assert_eq!(matches!(write, Write::Delete { .. }), is_deleted);
    }
}

#[test]
fn a_mark_that_cannot_be_taken_off_does_not_hold_the_deletion_up() {
    let mut stopped = Bench::ready(CLUSTER);
    stopped.remove(Goal::Release);
    let mut cluster = stopped.ours(1, "Succeeded");
    cluster["properties"]["powerState"] = json!({"code": "Stopped"});
    assert!(!is_write(&stopped.read(Some(cluster))));

    let mut locked = Bench::ready(CLUSTER);
    locked.remove(Goal::Release);
    while is_write(&locked.read(Some(locked.ours(1, "Succeeded")))) {
        locked.step(Outcome::Written(Err(refusal(409, "ScopeLocked"))));
    }
    for bench in [stopped, locked] {
        assert_eq!(bench.shows(), ("Left", "Retained"));
        assert!(bench.status().message.contains("its owner mark stays"));
    }
}
