use lazuli_api::v1::inputs::Spec;

use super::*;

#[test]
fn each_item_starts_when_what_it_needs_is_ready_and_goes_in_reverse() {
    let mut world = World::new(SHOP);
    let created: [&[&str]; 5] =
        [&[GROUP], &[VNET, ZONE], &[SUBNET, LINK, DB], &[NIC, CLUSTER], &[RECORD, SYSTEM, WORK]];
    assert_eq!(world.run(), created);
    let Some(Spec::RecordSet(record)) = &world.event(RECORD).1.inputs.as_ref().unwrap().spec else {
        panic!()
    };
    assert_eq!(record.values, ["10.20.0.10"]);

    world.delete();
    // The zone's deletion takes one of its records along, and the vnet's its subnet.
    let deleted: [&[&str]; 4] =
        [&[LINK, RECORD, CLUSTER], &[NIC, ZONE, SYSTEM, WORK], &[VNET, DB], &[GROUP, SUBNET]];
    assert_eq!(world.run(), deleted);
}

#[test]
fn a_stuck_item_holds_up_only_what_depends_on_it() {
    let mut world = World::new(SHOP);
    let done = world.run_but(&[ZONE]).concat();
    assert_eq!(done, [GROUP, VNET, SUBNET, NIC, CLUSTER, SYSTEM, WORK]);
}

#[test]
fn a_change_sends_only_what_it_touches_and_the_control_plane_goes_before_its_pools() {
    let mut world = World::ready(SHOP);
    world.apply(&edited("agentPools:", "kubernetesVersion: \"1.34\"\n      agentPools:"), &[]).unwrap();
    assert_eq!(world.dispatch(), [CLUSTER]);
    assert_eq!(world.event(WORK).1.pace(), Pace::Hold);
    let rounds: [&[&str]; 3] = [&[CLUSTER], &[SYSTEM], &[WORK]];
    assert_eq!(world.run(), rounds);
}

#[test]
fn a_removed_item_goes_only_after_the_added_ones_are_ready() {
    let mut world = World::ready(SHOP);
    let renamed = "privateDnsZones/shop.internal/records/sql";
    world.apply(&edited("name: db", "name: sql"), &[]).unwrap();
    world.run_but(&[renamed]);
    assert_eq!((world.goal(DB), world.event(DB).1.pace()), (Goal::Apply, Pace::Hold));
    assert_eq!(world.run(), [[renamed], [DB]]);
    assert_eq!(world.goal(DB), Goal::Delete);
}

#[test]
fn an_item_that_is_declared_again_is_no_longer_removed() {
    let mut world = World::ready(SHOP);
    world.apply(&without("name: db"), &[]).unwrap();
    world.dispatch();
    world.apply(SHOP, &[]).unwrap();
    world.report(DB, Phase::Gone, "");
    assert_eq!(world.dispatch(), [DB]);
    assert!(world.goal(DB) == Goal::Apply && world.stack.removals.is_empty());
}

#[test]
fn a_paused_stack_deletes_nothing_until_it_is_resumed() {
    let mut world = World::ready(&edited("  location:", "  paused: true\n  location:"));
    world.delete();
    assert!(world.run().is_empty());
    assert_eq!(world.condition("Ready"), "False/Paused");
    world.apply(SHOP, &[]).unwrap();
    assert_eq!(world.run().concat().len(), 11);
}

#[test]
fn pools_stay_with_a_cluster_that_stays() {
    let kept = "    - name: shop\n      managementPolicies: [Observe, Create, Update]\n";
    let mut world = World::ready(&edited("    - name: shop\n", kept));
    world.delete();
    world.run();
    assert_eq!([CLUSTER, SYSTEM, WORK].map(|path| world.goal(path)), [Goal::Release; 3]);
}

#[test]
fn a_pool_that_depends_on_a_user_of_its_cluster_does_not_deadlock_the_deletion() {
    let text = edited("name: db,", &format!("name: db, dependsOn: [{CLUSTER}],"));
    let mut world = World::ready(&text.replace("name: work,", &format!("name: work, dependsOn: [{DB}],")));
    world.delete();
    assert_eq!(world.run().concat().len(), 11);
}

#[test]
fn an_id_goes_to_one_stack_and_what_another_uses_is_not_deleted() {
    let mut shop = World::ready(SHOP);
    let blog = shop.neighbour(SHOP);
    assert_eq!(blog.event(NIC).1.inputs.as_ref().unwrap().granted_to, "prod.default.shop");

    // The claims are restored as a restarted coordinator would restore them, in the order least favourable to
    // the holder.
    for stack in [&blog.stack, &shop.stack] {
        let granted = stack.dispatched.iter().filter(|(_, event)| Claims::is_shown_by(event));
        granted.for_each(|(key, _)| shop.claims.restore(&stack.name(), *key));
    }
    shop.claims.update(&blog.stack.name(), Some(&blog.stack));
    shop.claims.grant(&blog.stack);
    assert!(shop.dispatch().is_empty());
    shop.delete();
    shop.run();
    assert_eq!([GROUP, VNET, SUBNET, ZONE].map(|path| shop.goal(path)), [Goal::Release; 4]);
    assert_eq!(shop.goal(NIC), Goal::Delete);
}

#[test]
fn what_stood_on_a_resource_that_somebody_deleted_is_read_again() {
    let mut world = World::ready(SHOP);
    let key = world.event(ZONE).0;
    let recreated = ItemStatus { disappearances: 1, ..world.stack.answer(key).unwrap().clone() };
    world.stack.absorb(key, recreated, u64::MAX);
    assert_eq!(world.dispatch(), [LINK, DB, RECORD]);
}

#[test]
fn a_stack_waits_for_a_user_that_is_being_deleted_too() {
    let mut shop = World::ready(SHOP);
    let subnet = &shop.event(SUBNET).1.inputs.as_ref().unwrap().id;
    let head = SHOP.split("  virtualNetworks:").next().unwrap().replace("shop-rg", "blog-rg");
    let mut blog = shop.neighbour(&format!("{head}  networkInterfaces: [{{name: guest, subnet: {subnet}}}]"));
    blog.delete();
    blog.dispatch();

    std::mem::swap(&mut shop.claims, &mut blog.claims);
    shop.delete();
    assert!(shop.run().concat().iter().all(|path| path != SUBNET && path != VNET));
    blog.succeed("networkInterfaces/guest");
    assert_eq!(shop.claims.update(&blog.stack.name(), Some(&blog.stack)), [shop.stack.name()].into());
    assert_eq!(shop.run(), [&[VNET][..], &[GROUP, SUBNET]]);
    assert_eq!([SUBNET, VNET, GROUP].map(|path| shop.goal(path)), [Goal::Delete; 3]);
}

#[test]
fn a_subnet_is_told_while_anything_of_ours_may_still_be_in_it() {
    let mut world = World::ready(&edited(", subnet: main/nodes}", "}"));
    world.delete();
    let may_hold_ours = |world: &World| world.event(SUBNET).1.inputs.as_ref().unwrap().may_hold_ours;
    world.run_but(&[CLUSTER, SUBNET]);
    assert!(may_hold_ours(&world));
    world.run_but(&[SUBNET]);
    assert!(!may_hold_ours(&world));
}

#[test]
fn what_holds_an_item_that_stayed_stays_whatever_azure_lists() {
    let mut world =
        World::ready(&edited("      tags: {role: jump}", "      managementPolicies: [Observe, Create]"));
    world.delete();
    world.run();
    assert_eq!([SUBNET, VNET, GROUP].map(|path| world.goal(path)), [Goal::Release; 3]);
    assert_eq!(world.goal(ZONE), Goal::Delete);
}

#[test]
fn an_abandoned_item_gets_one_event_whatever_the_others_report() {
    let mut world = World::ready(SHOP);
    let abandon = lazuli_api::v1::DeletionMode::Abandon;
    world.store(admit::delete(&world.stack, abandon, NOW).unwrap().unwrap());
    world.dispatch();
    let first = world.event(SUBNET).1.clone();
    world.run_but(&[SUBNET]);
    assert_eq!(*world.event(SUBNET).1, first);
}

#[test]
fn a_pool_that_may_have_come_back_with_its_cluster_is_removed_again() {
    let (mut world, smaller) = (World::ready(SHOP), without("name: work"));
    world.apply(&smaller, &[WORK]).unwrap();
    assert!(world.run().concat().contains(&WORK.to_owned()));
    world.apply(SHOP, &[]).unwrap();
    assert_eq!(world.dispatch(), [CLUSTER]);
    world.apply(&smaller, &[WORK]).unwrap();
    assert!(world.run().concat().contains(&WORK.to_owned()));
    assert_eq!(world.goal(WORK), Goal::Delete);
}

#[test]
fn a_pool_that_may_have_gone_with_its_cluster_is_not_ready_on_its_old_status() {
    let mut world = World::ready(SHOP);
    world.apply(&SHOP[..SHOP.find("  managedClusters:").unwrap()], &[CLUSTER]).unwrap();
    assert_eq!(world.dispatch(), [CLUSTER]);
    world.apply(SHOP, &[]).unwrap();
    assert_eq!(world.run(), [vec![CLUSTER], vec![SYSTEM, WORK]]);
}
