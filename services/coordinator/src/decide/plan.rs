//! Which items get a reconcile event now, and where every item stands.

use std::collections::HashSet;

use lazuli_api::{
    FORMAT_VERSION, Item, ItemKey, Kind, Owner,
    v1::{Assignment, Goal, Inputs, LeftResource, Pace, Phase, Rules, Standing, Version, inputs::Spec},
};

use super::{
    Claims, StackName, Tracked, View, displacement, removal,
    view::{Progress, Wait},
};

#[derive(Debug, Default)]
pub(crate) struct Plan<'a> {
    pub dispatch: Vec<(ItemKey, Kind, Assignment)>,
    /// The manifest's items, then the removals.
    pub views: Vec<View<'a>>,
}

pub(super) struct Planner<'a> {
    pub stack: &'a Tracked,
    pub claims: &'a Claims,
    pub name: StackName,
    dispatch: Vec<(ItemKey, Kind, Assignment)>,
}

pub(crate) fn plan<'a>(stack: &'a Tracked, claims: &'a Claims) -> Plan<'a> {
    let mut planner = Planner { stack, claims, name: stack.name(), dispatch: Vec::new() };
    let mut leaving = removal::ended(stack);
    let mut displaced = displacement::find(stack);
    displaced.retain(|(removal, _)| !leaving[*removal].is_finished());
    let items = &stack.graph.items;
    let mut progress = vec![Progress::Unanswered; items.len()];
    for index in &stack.graph.order {
        let item = &items[*index];
        let unready = item.needs.iter().find(|need| !progress[**need].is_ready());
        let inputs = planner.inputs(*index, &progress, &leaving);
        let lacking = item.value_from.filter(|_| inputs.is_none()).map(|source| source.item);
        let wait = unready.copied().or(lacking).map(|need| Wait::For(&items[need].path));
        let predecessor = displaced.iter().find(|(_, successor)| successor == index);
        let wait = wait
            .or(predecessor.map(|(removal, _)| Wait::Gone(&stack.removals[*removal].path)))
            .or_else(|| planner.awaited_system_pool(item));
        progress[*index] = planner.assign(item.id.key(), item.kind, &item.path, inputs, wait);
    }
    removal::plan(&mut planner, &progress, &displaced, &mut leaving);

    let live =
        items.iter().zip(progress).map(|(item, progress)| (&item.path, &item.id, item.kind, progress, false));
    let removed =
        stack.removals.iter().zip(leaving).map(|(r, progress)| (&r.path, &r.id, r.kind, progress, true));
    let views = live.chain(removed).map(|(path, id, kind, progress, is_removal)| View {
        path,
        id,
        kind,
        progress,
        is_removal,
        last_report: stack.last_report(id.key()),
    });
    Plan { views: views.collect(), dispatch: planner.dispatch }
}

impl<'a> Planner<'a> {
    /// Sends changed inputs unless they must wait. Inputs that a service already has go on whatever
    /// becomes of what they needed; inputs that are out of date are put on hold.
    pub fn assign(
        &mut self,
        key: ItemKey,
        kind: Kind,
        path: &str,
        inputs: Option<Inputs>,
        wait: Option<Wait<'a>>,
    ) -> Progress<'a> {
        let (manifest, assigned) = (self.stack.stack(), self.stack.assigned.get(&key));
        // A held item is not watched, and may have gone with its parent since its last report.
        let is_watched = |it: &Assignment| it.pace() != Pace::Hold || is_removal(it.inputs.as_ref());
        let is_current = assigned.is_some_and(|assigned| assigned.inputs == inputs && is_watched(assigned));
        let last = assigned.and_then(|assigned| assigned.version);
        let next =
            Version { generation: manifest.generation(), serial: last.map_or(0, |last| last.serial) + 1 };
        if let Some(wait) = wait.filter(|_| !is_current) {
            if let Some(assigned) = assigned {
                // A pool that is declared again may come with its cluster, so a report on its last
                // removal must not pass for the end of its next one.
                let is_revived = kind == Kind::AgentPool
                    && !is_removal(inputs.as_ref())
                    && is_removal(assigned.inputs.as_ref())
                    && last.is_some_and(|last| last.generation < next.generation);
                if is_revived || assigned.pace() != Pace::Hold {
                    let version = if is_revived { Some(next) } else { last };
                    let held = Assignment { pace: Pace::Hold.into(), version, ..assigned.clone() };
                    self.dispatch.push((key, kind, held));
                }
            }
            return Progress::Blocked(wait);
        }

        let pace = if manifest.is_paused() { Pace::Paused } else { Pace::Run };
        let nudge = self.stack.record().nudge;
        if !is_current || assigned.is_some_and(|assigned| (assigned.pace(), assigned.nudge) != (pace, nudge))
        {
            let assignment = Assignment {
                format_version: FORMAT_VERSION,
                stack_uid: manifest.uid().to_owned(),
                stack: self.name.to_string(),
                path: path.to_owned(),
                version: if is_current { last } else { Some(next) },
                inputs,
                pace: pace.into(),
                nudge,
                hints: 0,
            };
            self.dispatch.push((key, kind, assignment));
        }
        self.stack.answer(key).filter(|_| is_current).map_or(Progress::Unanswered, Progress::Answered)
    }

    pub fn granted_to(&self, key: ItemKey, rules: &Rules) -> String {
        self.owner_name(self.claims.other_holder(key, &self.name).filter(|_| !rules.existing))
    }

    /// A zone or vnet is there to be shared. A pool would run in, and could read, a stranger's cluster.
    fn barred_by(&self, item: &Item) -> Option<&StackName> {
        let cluster = item.parent.filter(|_| item.kind == Kind::AgentPool && !item.rules.existing)?;
        self.claims.stranger(self.stack.graph.items[cluster].id.key(), &self.name)
    }

    fn owner_name(&self, holder: Option<&StackName>) -> String {
        let installation = &self.stack.record().installation;
        holder.map(|holder| Owner::name(installation, &holder.namespace, &holder.name)).unwrap_or_default()
    }

    /// `None` while a value that it takes from another item is unknown.
    pub fn inputs(&self, index: usize, progress: &[Progress], leaving: &[Progress]) -> Option<Inputs> {
        let graph = &self.stack.graph;
        let item = &graph.items[index];
        let mut inputs = self.own_inputs(item);
        let needed = item.needs.iter().filter_map(|need| self.stack.last_report(graph.items[*need].id.key()));
        inputs.disappearances_above = needed.fold(0, |sum, report| sum.wrapping_add(report.disappearances));
        if let (Some(source), Some(Spec::RecordSet(record))) = (item.value_from, &mut inputs.spec) {
            let Progress::Answered(standing) = progress[source.item] else { return None };
            record.values = vec![standing.outputs.get(source.output)?.clone()];
        }
        inputs.children =
            item.founding_pools.iter().map(|pool| self.own_inputs(&graph.items[*pool])).collect();

        inputs.awaits_pools = item.kind == Kind::ManagedCluster
            && inputs.may_be_stopped
            && self.pools_have_work(index, leaving);

        if item.kind == Kind::VirtualNetwork && item.rules.update {
            // A child that is on its way out keeps its mark until it has gone, but gets no new one.
            let removals =
                self.stack.removals.iter().zip(leaving).filter(|(_, progress)| !progress.is_finished());
            let going =
                removals.map(|(removal, _)| removal).filter(|r| r.id.parent().as_ref() == Some(&item.id));
            let going = going.map(|subnet| (&subnet.id, Rules::default()));
            let declared = graph.children(index).map(|(_, subnet)| (&subnet.id, subnet.rules.clone()));
            let ours =
                declared.chain(going).filter(|(id, rules)| self.granted_to(id.key(), rules).is_empty());
            inputs.children = ours
                .map(|(id, rules)| Inputs { id: id.to_string(), rules: Some(rules), ..Inputs::default() })
                .collect();
            inputs.children.sort_by(|a, b| a.id.cmp(&b.id));
        }
        Some(inputs)
    }

    fn own_inputs(&self, item: &Item) -> Inputs {
        let parent = item.parent.and_then(|parent| self.stack.graph.items[parent].spec.as_ref());
        Inputs {
            id: item.id.to_string(),
            owner: self.stack.owner(),
            stack_uid: self.stack.stack().uid().to_owned(),
            rules: Some(item.rules.clone()),
            location: self.stack.stack().spec.as_ref().map(|spec| spec.location.clone()).unwrap_or_default(),
            tags: item.tags.clone(),
            extra_properties: item.extra_properties.clone(),
            granted_to: match self.barred_by(item) {
                None => self.granted_to(item.id.key(), &item.rules),
                stranger => self.owner_name(stranger),
            },
            cluster_version: match parent {
                Some(Spec::ManagedCluster(cluster)) => cluster.kubernetes_version.clone(),
                _ => String::new(),
            },
            may_be_stopped: [parent, item.spec.as_ref()]
                .iter()
                .any(|spec| matches!(spec, Some(Spec::ManagedCluster(cluster)) if cluster.is_stopped())),
            was_ours: self.stack.record().restored.contains(&item.id.key().0),
            spec: item.spec.clone(),
            ..Inputs::default()
        }
    }
}

fn is_removal(inputs: Option<&Inputs>) -> bool {
    inputs.is_some_and(|inputs| inputs.goal() != Goal::Apply)
}

impl Plan<'_> {
    /// Whether no removal is under way, so that those that have ended can leave the record together.
    pub fn removals_are_at_rest(&self) -> bool {
        let is_working = |view: &View| match view.progress {
            Progress::Unanswered => true,
            Progress::Answered(standing) => !standing.is_finished() && standing.last_error.is_none(),
            Progress::Blocked(_) => false,
        };
        !self.views.iter().any(|view| view.is_removal && is_working(view))
    }

    /// What it dispatches, and once more the event of each item that is already on hold.
    pub fn with_held_again(self, stack: &Tracked) -> Vec<(ItemKey, Kind, Assignment)> {
        let blocked = self.views.iter().filter(|view| matches!(view.progress, Progress::Blocked(_)));
        let sent: HashSet<ItemKey> = self.dispatch.iter().map(|(key, ..)| *key).collect();
        let held = blocked.filter(|view| !sent.contains(&view.id.key())).filter_map(|view| {
            let assigned = stack.assigned.get(&view.id.key()).filter(|it| it.pace() == Pace::Hold)?;
            Some((view.id.key(), view.kind, assigned.clone()))
        });
        held.chain(self.dispatch).collect()
    }

    /// What ended removals have left in Azure.
    pub fn left(&self) -> impl Iterator<Item = LeftResource> {
        self.views.iter().filter_map(|view| match view.progress {
            Progress::Answered(standing @ Standing { reason, message, .. })
                if standing.phase() == Phase::Left =>
            {
                let (path, id) = (view.path.to_owned(), view.id.to_string());
                Some(LeftResource { path, id, reason: reason.clone(), message: message.clone() })
            }
            _ => None,
        })
    }
}
