//! A machine whose decisions are printed as a plan, and never sent to Azure.

use std::time::Duration;

use lazuli_api::{
    Format, Kind, Mark, Reason, Time, action, shorten,
    v1::{
        FieldChange, ItemPlan, ItemStatus, OperationRecord, Phase, PlanQuestion, PlannedField, PlannedItem,
    },
};
use serde_json::Value;

use super::{
    Action, Machine, Observation, Outcome, Periods,
    decision::{Decision, Purpose},
    status::MAX_MESSAGE_BYTES,
};
use crate::{InvalidItem, Outputs, fields::Earlier, has_failed};

/// The most JSON that one item's fields may take, so that they fit in a page of the plan.
const MAX_FIELD_BYTES: usize = 768 << 10;
const PERIODS: Periods = Periods { resync: Duration::from_mins(5), list_lag: Duration::ZERO };

pub(crate) struct DryRun {
    machine: Machine,
    seen: Seen,
    planned: Planned,
}

/// What the read showed, before the machine decided.
#[derive(Default)]
struct Seen {
    resource: Option<Value>,
    changes: Vec<FieldChange>,
    /// Whether all that differs is the resource's list of the children that are ours.
    only_marks_differ: bool,
    /// Whether the resource was last found ready with these same inputs.
    was_ready: bool,
}

/// What the plan says of the item.
#[derive(Clone, Copy, Default)]
struct Planned {
    /// One of the [`action`] words, or empty if there is nothing to do.
    action: &'static str,
    /// The phase that the item would end in, if that is not the one in which the pass leaves it.
    phase: Option<Phase>,
}

impl Planned {
    fn of(decision: &Decision, is_removing: bool) -> Self {
        let (action, phase) = match decision {
            Decision::Write(intent) => match intent.purpose {
                Purpose::Create => (action::CREATE, Some(Phase::Ready)),
                Purpose::StandIn(_) if is_removing => (action::DELETE, Some(Phase::Gone)),
                Purpose::Update | Purpose::Replace | Purpose::StandIn(_) => {
                    (action::UPDATE, Some(Phase::Ready))
                }
                Purpose::Adopt => (action::ADOPT, Some(Phase::Ready)),
                Purpose::Delete => (action::DELETE, Some(Phase::Gone)),
                Purpose::Release => (action::RELEASE, Some(Phase::Left)),
            },
            Decision::Describe { adopts: true, .. } => (action::ADOPT, Some(Phase::Ready)),
            Decision::Release(_) => (action::RELEASE, None),
            Decision::Fail(_) | Decision::FailToRead(_) => (action::ERROR, Some(Phase::Failed)),
            // An item that is only busy will become ready, so the items that need it can be planned.
            Decision::Wait(wait) if wait.reason == Reason::Busy && !is_removing => {
                (action::WAIT, Some(Phase::Ready))
            }
            Decision::Wait(_)
            | Decision::Stall(_)
            | Decision::WaitForUser(_)
            | Decision::WaitForLists(..) => (action::WAIT, None),
            Decision::Describe { .. }
            | Decision::Inspect(_)
            | Decision::Settle
            | Decision::Gone
            | Decision::Leave(_)
            | Decision::Continue(_) => ("", None),
        };
        Self { action, phase }
    }
}

impl DryRun {
    /// Starts a dry run from the item's record, as if its operation and its waits were already over.
    pub fn start(
        kind: Kind,
        question: &PlanQuestion,
        record: OperationRecord,
        now: Time,
    ) -> Result<(Self, Action), InvalidItem> {
        let mut record = OperationRecord {
            operation: None,
            unseen_write: None,
            unknown_write_at: None,
            stand_in_write: None,
            not_before: 0,
            // A plan raises the reconcile count by one, which is no request to make anything again.
            vanished_at: record.vanished_at.map(|count| count.saturating_add(1)),
            ..record
        };
        record.status.iter_mut().for_each(|status| status.last_error = None);
        let mut machine =
            Machine::resume(kind, question.event.clone().unwrap_or_default(), record, PERIODS, now)?;
        (machine.expects_essential_sibling, machine.is_dry_run) = (question.has_essential_sibling, true);
        let action = if machine.finish_untouched() { Action::Rest } else { machine.wake() };
        Ok((Self { machine, seen: Seen::default(), planned: Planned::default() }, action))
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn resource(&self) -> Option<&Value> {
        self.seen.resource.as_ref()
    }

    pub fn step(&mut self, outcome: Outcome, now: Time) -> Action {
        if let Outcome::Observed(Ok(observation)) = &outcome {
            self.seen = self.look_at(observation);
        }
        let decision = self.machine.decide(outcome, now);
        let planned = Planned::of(&decision, self.machine.is_removing());
        // An adoption that takes no write is followed by a description, which does not undo it.
        if self.planned.action != action::ADOPT || planned.action == action::ERROR {
            self.planned = planned;
        }
        self.machine.carry_out(decision, now)
    }

    fn look_at(&self, Observation { found, declaration, equivalent, .. }: &Observation) -> Seen {
        let machine = &self.machine;
        let is_ours = found.resource.is_some() && machine.mark(found) == Mark::Ours;
        let is_new = found.resource.is_none() && equivalent.is_none();
        let may_write = is_ours || is_new || machine.item.rules.adopt;
        let resource = found.resource.as_ref().or(equivalent.as_ref()).unwrap_or(&Value::Null);
        let is_open = machine.foreign_owner(found).is_none();
        let differences = declaration.iter().filter(|_| is_open).flat_map(|declaration| match is_new {
            true => declaration.differences(resource, Earlier::default()),
            false => machine.differences(declaration, resource),
        });
        let (marks, mut shown): (Vec<_>, Vec<_>) = differences.partition(|it| it.is_mark());
        shown.retain(|it| may_write || !it.is_tag);
        if shown.iter().any(|it| !it.is_implied) {
            shown.retain(|it| !it.is_implied);
        }
        Seen {
            resource: found.resource.clone(),
            only_marks_differ: is_ours && !marks.is_empty() && shown.is_empty(),
            changes: shown.into_iter().map(|difference| difference.change).collect(),
            was_ready: machine.was_as_declared(),
        }
    }

    /// Builds the item's plan. If the pass has stopped at a write, `written` has the outputs that are known
    /// to follow from it.
    pub fn finish(self, written: Option<Outputs>) -> ItemPlan {
        let Machine { status, record, notices, .. } = self.machine;
        let Planned { action, phase } = match self.planned {
            Planned { action: action::WAIT, .. } if status.stalled => {
                Planned { action: action::REFUSE, phase: None }
            }
            planned => planned,
        };
        let phase = phase.unwrap_or(status.phase());
        let has_failed =
            action == action::UPDATE && self.seen.resource.is_some_and(|it| has_failed(&it["properties"]));
        let (reason, message) = match (record.leaving, &status.last_error) {
            (_, Some(error)) => (Reason::Failed.to_string(), error.to_string()),
            (Some(cause), _) if action == action::RELEASE => (cause.reason, cause.message),
            _ if written.is_some() && notices.is_empty() && has_failed => {
                (String::new(), "its last operation has failed, so it is written again".into())
            }
            _ if written.is_some() => (String::new(), shorten(notices, MAX_MESSAGE_BYTES)),
            _ => (status.reason.clone(), status.message.clone()),
        };
        // The children's own lines tell what such a write is for.
        let action =
            if action == action::UPDATE && self.seen.only_marks_differ && !has_failed { "" } else { action };
        let fields = self.seen.changes.into_iter().map(|FieldChange { field, old, new }| PlannedField {
            field,
            old: without_id_key(old),
            new: without_id_key(new),
            unknown: false,
        });
        let mut fields: Vec<PlannedField> = fields.collect();
        fields.dedup();
        abridge(&mut fields);
        let status = ItemStatus {
            was_created: status.was_created || action == action::CREATE,
            phase: phase.into(),
            reason: if phase == Phase::Ready { String::new() } else { reason.clone() },
            message: message.clone(),
            outputs: written.unwrap_or(status.outputs),
            ..status
        };
        let drift = self.seen.was_ready && !matches!(action, "" | action::ERROR | action::WAIT);
        let item =
            PlannedItem { action: action.into(), fields, reason, message, drift, ..PlannedItem::default() };
        ItemPlan { item: Some(item), status: Some(status) }
    }
}

/// Writes a reference as the manifest does, where ARM wraps it in an object.
fn without_id_key(json: String) -> String {
    let id = json.strip_prefix("{\"id\":").and_then(|rest| rest.strip_suffix('}'));
    id.filter(|id| serde_json::from_str::<String>(id).is_ok()).map(str::to_owned).unwrap_or(json)
}

fn abridge(fields: &mut Vec<PlannedField>) {
    let mut bytes = 0;
    let fitting = fields.iter().take_while(|field| {
        bytes += Format::Json.encode(*field).len() + 1;
        bytes <= MAX_FIELD_BYTES
    });
    let fitting = fitting.count();
    let left_out = fields.drain(fitting..).count();
    if left_out > 0 {
        let field = format!("({left_out} more fields)");
        fields.push(PlannedField { field, old: "null".into(), new: String::new(), unknown: true });
    }
}
