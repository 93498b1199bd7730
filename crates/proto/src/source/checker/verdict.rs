//! From the findings of a path's stretches to its [`Check`].

use falcon_wire::path_record::PathRecord;

use super::stretch::Finding;
use super::timing::{Distance, duration};
use crate::{Check, Doubt, Stretch};

/// `loss` counts in any case. `overdue` counts only while nothing has been found, since a queue that
/// has been found keeps check probes late.
pub(super) fn of(
    findings: impl Iterator<Item = ([Distance; 2], Finding)>,
    record: &PathRecord,
    loss: Option<Doubt>,
    is_overdue: bool,
) -> Check {
    let hop = |distance: Distance| {
        record.hops().iter().copied().find(|hop| distance == hop.distance.into())
    };
    let mut check = Check::default();
    let mut sum = 0;
    let mut largest = 0;
    let mut standing: Option<(i64, Stretch)> = None;
    let mut is_pending = is_overdue;
    let mut is_known = true;
    for ([from, to], finding) in findings {
        let stretch = Stretch { from: hop(from), to: hop(to) };
        let mut suspect = |at_most: i64| {
            standing = standing.filter(|it| it.0 >= at_most).or(Some((at_most, stretch)));
        };
        match finding {
            Finding::Unknown => is_known = false,
            Finding::Pending => is_pending = true,
            Finding::Clear(delay) => sum += delay,
            Finding::Suspected { at_most } => suspect(at_most),
            Finding::Found { delay, is_estimate, at_most } => {
                at_most.into_iter().for_each(suspect);
                sum += delay;
                check.is_estimate |= is_estimate;
                if delay > largest {
                    largest = delay;
                    check.stretch = Some(stretch);
                }
            }
        }
    }
    let standing = standing
        .map(|(at_most, stretch)| Doubt::StandingQueue { stretch, at_most: duration(at_most) });
    check.doubt = standing.or(loss);
    if check.stretch.is_some() {
        check.explains_path = Some(false);
        check.unexplained_delay = Some(duration(sum));
    } else if is_pending {
        check.doubt = check.doubt.or(Some(Doubt::Pending));
    } else if is_known && standing.is_none() {
        check.explains_path = loss.is_none().then_some(true);
        check.unexplained_delay = Some(duration(sum));
    }
    check
}
