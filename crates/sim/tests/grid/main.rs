//! A sample of the grid. The benchmark `control-grid` runs hundreds of its cells.

mod cell;
mod measure;
mod outcome;

use self::cell::{Beside, Cell, FRAME, Load};

/// The first cells of a kind whose buffer holds more than their senders' chance meetings.
fn sample(count: usize, is_wanted: impl Fn(&Cell) -> bool) -> Vec<outcome::Outcome> {
    let is_roomy = |cell: &Cell| cell.buffer() >= FRAME * (100 + cell.senders) as f64;
    let cells = (0..).map(Cell::draw).filter(|cell| is_roomy(cell) && is_wanted(cell));
    outcome::run(cells.take(count).collect())
}

#[test]
fn on_steady_links_it_falls_short_of_cubic_in_nothing() {
    let is_steady = |cell: &Cell| matches!(cell.beside, Beside::Nothing | Beside::SecondBottleneck);
    for outcome in sample(6, |cell| cell.load == Load::Bulk && cell.senders > 1 && is_steady(cell))
    {
        assert_eq!(outcome.shortfalls(), [], "{outcome}");
    }
}

#[test]
fn random_loss_leaves_the_link_full() {
    let is_lossy = |cell: &Cell| matches!(cell.beside, Beside::RandomLoss(_));
    for outcome in sample(4, |cell| cell.load == Load::Bulk && is_lossy(cell)) {
        assert!(outcome.falcon.goodput > 0.96 && outcome.falcon.drops == 0, "{outcome}");
    }
}

#[test]
fn many_senders_share_what_cross_traffic_leaves_with_fewer_drops() {
    let is_crossed = |cell: &Cell| matches!(cell.beside, Beside::CrossTraffic(_));
    for outcome in sample(3, |cell| cell.senders > 50 && is_crossed(cell)) {
        let outcome::Outcome { falcon, cubic, .. } = outcome;
        assert!(falcon.jain > 0.98 && 2 * falcon.drops < cubic.drops, "{outcome}");
        assert!(falcon.goodput > 0.9 * cubic.goodput, "{outcome}");
    }
}

#[test]
fn bursts_into_a_shallow_buffer_drop_less_than_cubics() {
    let is_shallow = |cell: &Cell| cell.beside == Beside::Nothing && cell.buffer_bdp < 0.5;
    let outcomes =
        sample(4, |cell| cell.load != Load::Bulk && cell.senders < 30 && is_shallow(cell));
    let drops = outcomes.iter().map(|it| [it.falcon.drops, it.cubic.drops]);
    let [falcon, cubic] = drops.fold([0; 2], |sum, one| [sum[0] + one[0], sum[1] + one[1]]);
    assert!(falcon <= cubic, "{falcon}, {cubic}");
}

#[test]
fn a_peer_that_competes_with_rivals_starves_no_other() {
    let cell = Cell::draw(188);
    assert_eq!((cell.senders, cell.beside), (5, Beside::Rivals(3, "cubic")));
    let [outcome] = &outcome::run(vec![cell])[..] else { unreachable!() };
    assert!(outcome.falcon.jain > 0.8 && outcome.shortfalls().is_empty(), "{outcome}");
}

#[test]
fn probes_neither_crowd_together_nor_outgrow_the_data_of_video_senders() {
    let cells = [36, 87].map(Cell::draw);
    assert!(cells.iter().all(|cell| cell.load == Load::Video));
    let [crowd, dropping] = &outcome::run(cells.into())[..] else { unreachable!() };
    assert!(crowd.falcon.p99_ms < 1.5 * crowd.cubic.p99_ms, "{crowd}");
    assert!(dropping.falcon.drops > 0 && dropping.falcon.telemetry < 0.02, "{dropping}");
}
