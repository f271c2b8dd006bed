//! Makes one item for a stack's resource group, and one for each entry of its manifest.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{
    ArmId, Item, Kind,
    kinds::{self, Listed, RESOURCE_GROUP},
    section::Common,
    v1::{Problem, Rules, StackSpec},
};

pub(super) fn collect(stack: &StackSpec, problems: &mut Vec<Problem>) -> Vec<Item> {
    let implied = kinds::SECTIONS.iter().flat_map(|section| (section.hooks.implied_resources)(stack));
    let (fields, resources): (Vec<String>, Vec<_>) = implied.unzip();
    if resources.is_empty() {
        return collect_entries(stack, problems);
    }
    let mut whole = stack.clone();
    whole.resources.extend(resources);
    // The entries of `resources` are the last items.
    let mut items = collect_entries(&whole, problems);
    for (item, field) in items.iter_mut().rev().zip(fields.into_iter().rev()) {
        item.field = field;
    }
    items
}

fn collect_entries(stack: &StackSpec, problems: &mut Vec<Problem>) -> Vec<Item> {
    let own = Common { share_with: &stack.share_with, ..Common::default() };
    let group = ArmId::group(&stack.subscription_id, &stack.resource_group);
    let mut items = vec![Item {
        path: format!("{}/{}", RESOURCE_GROUP.list, stack.resource_group),
        field: "spec".into(),
        ..item(stack, RESOURCE_GROUP, group, &own, &stack.identity)
    }];

    let entries = kinds::walk(stack);
    let ambiguous = ambiguous_names(&entries);
    for Listed { section, entry, index, parent } in &entries {
        let (kind, common) = (section.kind, entry.common());
        let (list, name) = (kind.list, common.name);
        // The group is item 0, so an entry's item is at the entry's index plus one.
        let mut item = match parent.map(|parent| parent + 1) {
            None => {
                // An anchored item gets its real id below, and keeps this one only if its entry is wrong.
                let id = match common.anchor {
                    Some(_) => group_of(stack, &common).resource("Unplaced/items", &format!("{list}{index}")),
                    None => group_of(stack, &common).resource(kind.arm_type, name),
                };
                let (path, field) = (format!("{list}/{name}"), format!("spec.{list}[{index}]"));
                Item { path, field, ..item(stack, kind, id, &common, &stack.identity) }
            }
            Some(parent) => {
                let Item { path, field, id, rules, .. } = &items[parent];
                let id = id.child(common.collection.unwrap_or(kind.collection()), name);
                let (path, field) = (format!("{path}/{list}/{name}"), format!("{field}.{list}[{index}]"));
                Item { path, field, parent: Some(parent), ..item(stack, kind, id, &common, &rules.identity) }
            }
        };
        if let Some(collection) =
            common.collection.filter(|_| ambiguous.contains(&(*parent, name.to_lowercase())))
        {
            item.path = format!("{}/{collection}", item.path);
        }
        item.spec = Some(entry.to_spec());
        items.push(item);
    }
    super::anchors::place(stack, &entries, &mut items, problems);
    items
}

/// Finds the names that several entries of one parent share, which a kind of several types allows. The paths
/// of those entries end with their type.
fn ambiguous_names(entries: &[Listed]) -> HashSet<(Option<usize>, String)> {
    let mut counts: HashMap<_, usize> = HashMap::new();
    for listed in entries {
        let common = listed.entry.common();
        if common.collection.is_some() {
            *counts.entry((listed.parent, common.name.to_lowercase())).or_default() += 1;
        }
    }
    counts.into_iter().filter(|(_, count)| *count > 1).map(|(name, _)| name).collect()
}

fn group_of(stack: &StackSpec, entry: &Common) -> ArmId {
    ArmId::group(
        if entry.subscription_id.is_empty() { &stack.subscription_id } else { entry.subscription_id },
        if entry.resource_group.is_empty() { &stack.resource_group } else { entry.resource_group },
    )
}

/// This tag makes each change of a `ttl` a write to Azure. Without that write's stamp, an old copy of the store would
/// delete a stack that is no longer meant to expire so soon.
const EXPIRES_TAG: &str = "lazuli-expires";

/// Makes an item whose place in the manifest, spec and ties to other items have yet to be filled in.
fn item(stack: &StackSpec, kind: Kind, id: ArmId, entry: &Common, inherited_identity: &str) -> Item {
    let mut tags = if kind.holds_tags() && !entry.existing { stack.tags.clone() } else { BTreeMap::new() };
    if let Some(own) = entry.tags.filter(|own| !own.is_empty()) {
        // Azure's tag names ignore case.
        let names: HashSet<String> = own.keys().map(|name| name.to_ascii_lowercase()).collect();
        tags.retain(|name, _| !names.contains(&name.to_ascii_lowercase()));
        tags.extend(own.clone());
    }
    if !stack.ttl.is_empty()
        && kind.holds_tags()
        && !entry.existing
        && id.parent().is_none_or(|it| it.is_group())
    {
        tags.insert(EXPIRES_TAG.into(), stack.ttl.clone());
    }
    let (protect, rules) =
        (entry.protect || stack.protect, entry.rules(&stack.management_policies, inherited_identity));
    Item {
        path: String::new(),
        field: String::new(),
        id,
        kind,
        rules: Rules { replace: rules.replace && !protect, ..rules },
        protect,
        has_new_fields: entry.has_new_fields,
        share_with: entry.share_with.to_vec(),
        tags,
        extra_properties: entry.extra_properties.cloned(),
        spec: None,
        parent: None,
        anchor: None,
        counterpart: None,
        secrets: Vec::new(),
        first_children: Vec::new(),
        needs: Vec::new(),
        bindings: Vec::new(),
        mentions: Vec::new(),
        managed_group: None,
        depends_on: entry.depends_on.to_vec(),
    }
}
