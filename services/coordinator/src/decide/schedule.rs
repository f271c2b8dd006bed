//! Decides which items of a stack get a reconcile event now, and works out the progress of every item.

use std::collections::{HashMap, HashSet};

use lazuli_api::{
    ArmId, ItemKey, Kind, Reason,
    v1::{ItemStatus, LeftResource, Pace, Phase, ReconcileEvent},
};

use super::{
    Claims, Tracked, View,
    displacement::Displacements,
    removal,
    scheduler::Scheduler,
    view::{Progress, Wait},
    wall,
};

#[derive(Debug, Default)]
pub(crate) struct Schedule<'a> {
    pub dispatch: Vec<(ItemKey, Kind, ReconcileEvent)>,
    /// The manifest's items, then the removals.
    pub views: Vec<View<'a>>,
    /// The path of the first item that crosses into another namespace, with that crossing.
    pub crossing: Option<(&'a str, wall::Crossing<'a>)>,
}

pub(crate) fn schedule<'a>(stack: &'a Tracked, claims: &'a Claims, max_message_bytes: usize) -> Schedule<'a> {
    let mut scheduler = Scheduler::new(stack, claims, max_message_bytes);
    let (crossings, displacements) = (wall::crossings(stack, claims), Displacements::of(stack));
    let (items, withheld) = (&stack.graph.items, claims.withheld.get(&scheduler.name));
    let mut progress = vec![Progress::Unanswered; items.len()];
    // For each parent, the first child so far that is at work or has failed.
    let mut unready_children: HashMap<usize, &str> = HashMap::new();
    for &index in &stack.graph.order {
        let item = &items[index];
        let crossing = crossings.get(index).copied().flatten();
        let mut inputs = scheduler.inputs(index, &progress);
        if crossing.is_some_and(|crossing| wall::only_observes(stack, item, crossing))
            && let Ok(inputs) = &mut inputs
            && let Some(rules) = &mut inputs.rules
        {
            (rules.create, rules.adopt) = (false, false);
        }
        let unready = item.needs.iter().find(|need| !progress[**need].is_ready());
        let missing = inputs.as_ref().err().map(|bound| match progress[bound.item].is_ready() {
            true => Wait::MissingOutput(&items[bound.item].path, &bound.output),
            false => Wait::For(&items[bound.item].path),
        });
        let closed =
            inputs.as_ref().ok().and_then(|inputs| wall::resolved_crossing(stack, item, inputs, claims));
        let wait = (unready.map(|need| Wait::For(&items[*need].path)).or(missing))
            .or(displacements.predecessor(index).map(|removal| Wait::Gone(&removal.path)))
            .or_else(|| scheduler.awaited_essential_sibling(item))
            .or_else(|| {
                let sibling = unready_children.get(&item.parent?)?;
                scheduler.waits_for_siblings(item, inputs.as_ref().ok()).then_some(Wait::For(sibling))
            });
        let forbidden = crossing.filter(|crossing| !crossing.is_established).map(Wait::Forbidden);
        // What the item needs goes first, since a failure there is the likelier cause of a list that fails too.
        let range =
            withheld.and_then(|it| it.get(&item.id.key())).map(|why| wait.unwrap_or(Wait::Range(why)));
        scheduler.offer_children(index, &progress, |at| crossings.get(at).is_some_and(Option::is_some));
        progress[index] = match forbidden.or(closed.map(Wait::ClosedOutput)).or(range) {
            Some(wait) => scheduler.hold(item.id.key(), item.kind, wait, None),
            None => scheduler.schedule(item.id.key(), item.kind, &item.path, inputs.ok(), wait),
        };
        let is_unready = !progress[index].is_ready() && !matches!(progress[index], Progress::Blocked(_));
        if let Some(parent) = item.parent.filter(|_| is_unready) {
            unready_children.entry(parent).or_insert(&item.path);
        }
    }
    let leaving = removal::schedule(&mut scheduler, &progress, &displacements);

    let live = items
        .iter()
        .zip(progress)
        .map(|(item, progress)| (&item.path, &item.id, item.kind, &item.rules, progress, false));
    let removed = leaving.into_iter().map(|(r, progress)| (&r.path, &r.id, r.kind, &r.rules, progress, true));
    let views = live.chain(removed).map(|(path, id, kind, rules, progress, is_removal)| View {
        path,
        id,
        kind,
        progress: stack
            .supersession(id.key())
            .map_or(progress, |supersession| Progress::Blocked(Wait::Superseded(&supersession.message))),
        is_removal,
        is_existing: rules.existing,
        last_status: stack.last_status(id.key()),
    });
    let crossing =
        items.iter().zip(crossings).find_map(|(item, crossing)| Some((item.path.as_str(), crossing?)));
    Schedule { views: views.collect(), dispatch: scheduler.dispatch, crossing }
}

impl Schedule<'_> {
    /// Whether no removal is under way, so that those that have ended can leave the record together.
    pub fn removals_are_at_rest(&self) -> bool {
        let is_working = |view: &View| match view.progress {
            Progress::Unanswered => true,
            Progress::Answered(status) => !status.is_finished() && status.last_error.is_none(),
            Progress::Blocked(_) => false,
        };
        !self.views.iter().any(|view| view.is_removal && is_working(view))
    }

    /// Returns the events to dispatch, together with a repeat of the last event of each item that is already
    /// on hold.
    pub fn with_held_again(self, stack: &Tracked) -> Vec<(ItemKey, Kind, ReconcileEvent)> {
        let blocked = self.views.iter().filter(|view| matches!(view.progress, Progress::Blocked(_)));
        let sent: HashSet<ItemKey> = self.dispatch.iter().map(|(key, ..)| *key).collect();
        let held = blocked.filter(|view| !sent.contains(&view.id.key())).filter_map(|view| {
            let dispatched = stack.dispatched.get(&view.id.key()).filter(|it| it.pace() == Pace::Hold)?;
            Some((view.id.key(), view.kind, dispatched.clone()))
        });
        held.chain(self.dispatch).collect()
    }

    /// Returns the resources of `found` that have neither become items nor been deleted along with one.
    pub fn still_undeclared<'r>(&self, found: &'r [LeftResource]) -> Vec<&'r LeftResource> {
        if found.is_empty() {
            return Vec::new();
        }
        let is_gone = |view: &View| view.progress.status().is_some_and(|it| it.phase() == Phase::Gone);
        let items: HashMap<ItemKey, bool> =
            self.views.iter().map(|view| (view.id.key(), is_gone(view))).collect();
        let is_accounted_for = |id: ArmId| {
            items.contains_key(&id.key()) || id.lineage().any(|above| items.get(&above.key()) == Some(&true))
        };
        found.iter().filter(|resource| !resource.id.parse().is_ok_and(is_accounted_for)).collect()
    }

    /// The resources that finished removals have left in Azure. A child that was left went with its parent,
    /// if that is gone.
    pub fn left(&self) -> impl Iterator<Item = LeftResource> {
        let ended_as = |phase: Phase| {
            self.views.iter().filter_map(move |view| {
                Some((view, view.progress.status().filter(|it| it.phase() == phase)?))
            })
        };
        let gone: HashSet<ItemKey> = ended_as(Phase::Gone).map(|(view, _)| view.id.key()).collect();
        let went_along = move |view: &View, status: &ItemStatus| {
            let root = view.id.root();
            let mut parents = view.id.lineage().skip(1).take_while(|above| above.is_within(&root));
            view.kind.may_lack_tags()
                && !status.has_reason(Reason::Abandoned)
                && parents.any(|above| gone.contains(&above.key()))
        };
        ended_as(Phase::Left)
            .filter(move |(view, status)| !view.is_existing && !went_along(view, status))
            .map(|(view, status)| LeftResource {
                path: view.path.to_owned(),
                id: view.id.to_string(),
                reason: status.reason.clone(),
                message: status.message.clone(),
            })
    }
}
