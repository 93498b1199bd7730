//! The keys that cannot apply to a run.
//!
//! One file serves a comparison of schemes and signals, so it may have such keys, and the results then
//! name them. A command refuses them in its flags.

use std::collections::BTreeMap;

use falcon_switch::config::{Discipline, FlowControl};

use super::{PathChoice, Scenario, Transport, file};
use crate::Signal;
use crate::network::{Link, Network};

#[derive(Default)]
struct Unused(BTreeMap<String, String>);

/// By dotted key, with the reason.
pub(super) fn find(raw: &file::Scenario, scenario: &Scenario) -> BTreeMap<String, String> {
    let mut unused = Unused::default();
    unused.in_transport(&raw.transport, &scenario.transport);
    unused.in_switch(raw, scenario);
    if let Some(topology) = &raw.topology {
        unused.in_topology(topology, &scenario.network.links, &scenario.transport);
    }
    unused.0
}

/// Whether a dotted key is `outer`, or one of that table. The index of a list's table is passed over.
pub(crate) fn is_within(key: &str, outer: &str) -> bool {
    let mut names = key.split('.').map(str::trim).filter(|name| name.parse::<usize>().is_err());
    outer.split('.').all(|name| names.next() == Some(name))
}

impl Unused {
    /// If `is_so`, those of `keys` that are given do not apply. A later reason replaces an earlier.
    fn because(&mut self, is_so: bool, why: &str, keys: &[(&str, bool)]) {
        let unused = keys.iter().filter(|&&(_, is_given)| is_so && is_given);
        self.0.extend(unused.map(|&(key, _)| (key.to_owned(), why.to_owned())));
    }

    fn in_transport(&mut self, raw: &file::Transport, transport: &Transport) {
        let name = &transport.scheme.name;
        let why = "it is for the signals `falcon` and `switch`, not `echo`";
        let interval = ("transport.interval", raw.interval.is_some());
        let spacing = ("transport.spacing", raw.spacing.is_some());
        let fields = ("transport.fields", raw.fields.is_some());
        self.because(transport.signal == Signal::Echo, why, &[interval, spacing, fields]);

        let why = "it is a setting of the manager, which these flows do not use";
        let slack = ("transport.pacing_slack", raw.pacing_slack.is_some());
        self.because(!transport.is_managed, why, &[slack]);

        let manager_probes = transport.is_managed && transport.signal == Signal::Falcon;
        let unlimited = ("transport.unlimited_probes", raw.unlimited_probes);
        let unchecked = ("transport.without_checks", raw.without_checks);
        self.because(!manager_probes, "no manager sends probes here", &[unlimited, unchecked]);

        let why = "nothing here takes feedback delays from probes";
        let clocks = ("transport.synchronized_clocks", raw.synchronized_clocks);
        self.because(!transport.reads_feedback_delay, why, &[clocks]);

        let own_rtt = ("transport.own_rtt", raw.own_rtt);
        let has_window = !transport.scheme.declares
            && transport.parameters.iter().any(|it| it.name == "window" && it.value > 0.0);
        let uses_rtt =
            transport.scheme.uses_base_rtt || has_window || raw.initial_window_bdp.is_some();
        self.because(!uses_rtt, &format!("`{name}` is not set up for an RTT here"), &[own_rtt]);
        let why = "under the manager no flow has a controller of its own";
        self.because(transport.is_managed, why, &[own_rtt]);

        let plb = ("transport.plb", raw.plb.is_some());
        self.because(
            transport.path_choice != PathChoice::Plb,
            "`path_choice` is not `plb`",
            &[plb],
        );
        for gain in raw.parameters.get(name).iter().flat_map(|given| given.keys()) {
            let is_removed = transport.scheme.removed_parameters.contains(&gain.as_str());
            let key = format!("transport.parameters.{name}.{gain}");
            self.because(is_removed, &format!("`{name}` no longer has this gain"), &[(&key, true)]);
        }
        for owner in raw.parameters.keys().filter(|&owner| owner != name) {
            self.0.insert(format!("transport.parameters.{owner}"), format!("`cc` is `{name}`"));
        }
    }

    fn in_switch(&mut self, scenario: &file::Scenario, built: &Scenario) {
        let Scenario { network: Network { links, .. }, classes, transport, .. } = built;
        let raw = &scenario.switch;
        let headroom = ("switch.headroom", raw.headroom.is_some());
        let alpha = ("switch.alpha", raw.alpha.is_some());
        let limit = ("switch.limit", raw.limit.is_some());
        let on_links = ("topology.link.headroom", links.iter().any(|link| link.headroom.is_some()));
        let has_mechanism = raw.flow_control.is_some_and(|kind| kind != FlowControl::None);
        let mechanism = ("switch.flow_control", has_mechanism);
        let why = "no lossless class crosses a link with flow control";
        self.because(!transport.is_lossless, why, &[headroom, on_links, mechanism]);

        let all_use = |kind| links.iter().all(|link| transport.queuing.flow_control(link) == kind);
        let lossless = ("class.lossless", scenario.class.iter().any(|it| it.lossless.is_some()));
        self.because(all_use(FlowControl::None), "no link has flow control", &[lossless]);

        let why = "every link has its own setting";
        let flow_control = ("switch.flow_control", raw.flow_control.is_some());
        self.because(links.iter().all(|link| link.flow_control.is_some()), why, &[flow_control]);
        self.because(links.iter().all(|link| link.headroom.is_some()), why, &[headroom]);
        self.because(links.iter().all(|link| link.limit.is_some()), why, &[limit, alpha]);

        // The first class is that of the probes, whose queues stay short.
        let is_credited =
            classes[1..].iter().all(|class| class.is_lossless) && all_use(FlowControl::Credit);
        self.because(is_credited, "credits divide the pool evenly", &[alpha]);

        // Under the other signals, `min` is also the depth past which a queue reads as congested.
        let are_marks_read = transport.scheme.uses_marks
            || transport.signal != Signal::Echo
            || matches!(transport.path_choice, PathChoice::Plb | PathChoice::Reps)
            || scenario.flow.iter().any(|flow| flow.rival().is_some());
        let why = format!("`{}` does not react to marks", transport.scheme.name);
        let ecn = ("switch.ecn", raw.ecn.is_some());
        self.because(!are_marks_read, &why, &[ecn]);

        let aqm = transport.queuing.aqm;
        self.because(aqm.is_some(), "it is for the `queue` `fifo`", &[ecn]);
        let has_target = aqm.is_some_and(|aqm| aqm.discipline != Discipline::Fq);
        self.because(
            !has_target,
            "this `queue` has none",
            &[("switch.target", raw.target.is_some())],
        );
    }

    fn in_topology(&mut self, raw: &file::Topology, links: &[Link], transport: &Transport) {
        let is_all_from_file = raw.file.is_some() && raw.link.is_empty();
        let why = match raw.file {
            Some(_) => "the topology's file has each link's own",
            None => "no link takes it",
        };
        let mut of_links = |key, given: Option<u64>, of: fn(&Link) -> u64| {
            let is_taken = !is_all_from_file && links.iter().any(|link| Some(of(link)) == given);
            self.because(!is_taken, why, &[(key, given.is_some())]);
        };
        of_links("topology.rate", raw.rate.map(|rate| rate.0), |link| link.rate.bps());
        of_links("topology.fabric_rate", raw.fabric_rate.map(|rate| rate.0), |link| {
            link.rate.bps()
        });
        of_links("topology.delay", raw.delay.map(|delay| delay.nanos()), |link| link.delay);

        let has_readings = transport.signal != Signal::Echo || transport.scheme.wants_readings;
        let why = format!("`{}` gets no readings under the signal `echo`", transport.scheme.name);
        let without = ("topology.without_falcon", !raw.without_falcon.is_empty());
        self.because(!has_readings, &why, &[without]);
    }
}
