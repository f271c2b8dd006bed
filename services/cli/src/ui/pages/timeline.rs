//! A stack's latest operations along a line of time, with the chain that decided how long they took.

use std::{collections::HashSet, time::Duration};

use lazuli_api::{Graph, Time, v1::Stack};
use maud::{Markup, html};

use super::{ago, cut, text};
use crate::render::text::brief;

const MAX_LABEL_BYTES: usize = 120;
const MAX_RUNNING: usize = 20;

#[derive(Clone, Copy)]
struct Operation<'a> {
    path: &'a str,
    what: &'a str,
    start: i64,
    end: i64,
}

/// The operations since the last request that led to any, with those that are running.
fn operations(stack: &Stack, now: Time) -> Vec<Operation<'_>> {
    let (mut all, mut is_over) = (Vec::new(), false);
    for entry in stack.status.iter().flat_map(|status| &status.history) {
        is_over |= entry.kind == "Request";
        if let Some((time, took)) = entry.time.zip(entry.duration_ms) {
            all.retain(|_| !is_over);
            let end = Time::from(time).0;
            all.push(Operation {
                path: &entry.path,
                what: &entry.message,
                start: end - i64::from(took),
                end,
            });
            is_over = false;
        }
    }
    let running =
        stack.resources().iter().filter(|it| it.waiting_for.as_deref() == Some("Azure")).filter_map(|item| {
            Some(Operation {
                path: &item.path,
                what: "running",
                start: Time::from(item.operation_start_time?).0,
                end: now.0,
            })
        });
    let running: Vec<Operation> = running.take(MAX_RUNNING).collect();
    all.retain(|_| !is_over || running.is_empty());
    all.extend(running);
    all.sort_by_key(|it| (it.start, it.end));
    all
}

/// Goes back from the operation that ended last, each time to the latest of those that it had to wait for. `needs`
/// gives the paths of all that an item depends on.
fn critical_path<'a>(operations: &[Operation], needs: impl Fn(&str) -> HashSet<&'a str>) -> Vec<usize> {
    let needed: Vec<HashSet<&str>> = operations.iter().map(|it| needs(it.path)).collect();
    let last = (0..operations.len()).max_by_key(|index| operations[*index].end);
    let before = |later: &usize| {
        let path = operations[*later].path;
        // A deletion waits for the items that need it.
        let is_tied = |index: &usize| {
            let other = operations[*index].path;
            other == path || needed[*later].contains(other) || needed[*index].contains(path)
        };
        (0..*later).filter(is_tied).max_by_key(|index| operations[*index].end)
    };
    std::iter::successors(last, before).collect()
}

fn needs<'a>(graph: &'a Graph, path: &str) -> HashSet<&'a str> {
    let (mut found, mut open) =
        (HashSet::new(), Vec::from_iter(graph.items.iter().find(|item| item.path == path)));
    while let Some(item) = open.pop() {
        open.extend(
            item.needs.iter().map(|index| &graph.items[*index]).filter(|it| found.insert(it.path.as_str())),
        );
    }
    found
}

pub fn section(stack: &Stack, graph: &Graph, now: Time) -> Markup {
    let all = operations(stack, now);
    let critical = critical_path(&all, |path| needs(graph, path));
    let first = all.first().map_or(0, |it| it.start);
    let length = all.iter().map(|it| it.end - first).max().unwrap_or(0).max(1);
    let share = |ms: i64| ms as f64 * 99.5 / length as f64;
    let took = |ms: i64| match ms {
        ..1000 => format!("{}ms", ms.max(0)),
        1000..10_000 => format!("{:.1}s", ms as f64 / 1000.0),
        _ => brief(Duration::from_millis(ms.unsigned_abs())),
    };
    html! {
        @if !all.is_empty() {
            section id="timeline" {
                div.heading { h2 { "Latest operations" } span.dim { (all.len()) " of the latest and the slowest, from " (ago(Some(Time(first)), now)) ", over " (took(length)) ". ◆ marks their critical path." } }
                ol.timeline {
                    @for (index, it) in all.iter().enumerate() {
                        @let is_critical = critical.contains(&index);
                        @let has_failed = it.what.contains("refused") || it.what.contains("failed");
                        li.critical[is_critical].bad[has_failed] {
                            span { @if is_critical { "◆\u{a0}" } @if has_failed { "✕\u{a0}" } (cut(&text(it.path), MAX_LABEL_BYTES)) }
                            svg aria-hidden="true" {
                                rect x=(format!("{:.1}%", share(it.start - first))) width=(format!("{:.1}%", share(it.end - it.start).max(0.5))) height="100%" rx="2" {}
                            }
                            span.dim { (cut(&text(it.what.split(':').next().unwrap_or_default()), MAX_LABEL_BYTES)) ", " (took(it.end - it.start)) }
                        }
                    }
                    li.axis.dim aria-hidden="true" { span {} div { span { "0" } span { (took(length / 2)) } span { (took(length)) } } }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_critical_path_follows_dependencies_and_not_only_the_clock() {
        let operation = |(path, start, end)| Operation { path, what: "", start, end };
        let all =
            [("vnet", 0, 10), ("zone", 0, 12), ("subnet", 10, 13), ("vault", 11, 14), ("cluster", 14, 300)]
                .map(operation);
        let needs = |path: &str| match path {
            "cluster" => ["subnet", "vnet"].into(),
            "subnet" => ["vnet"].into(),
            _ => HashSet::new(),
        };
        assert_eq!(critical_path(&all, needs), [4, 2, 0]);
    }
}
