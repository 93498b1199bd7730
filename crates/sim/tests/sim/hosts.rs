//! A simulated host has the daemon's defaults, and a key for each way of being better than that.

use falcon_cm::ProbeConfig;
use falcon_proto::Time;
use falcon_sim::{BUILT_IN, Observer, Port};

use crate::{built_in, parse, parse_beside, run};

const HALF_BDP: &str = "transport.initial_window_bdp=0.5";
const PRIORITY: &str = "transport.first_windows_first=true";
const CLOCKS: &str = "transport.synchronized_clocks=true";
const UNLIMITED: &str = "transport.unlimited_probes=true";
const NO_CHECKS: &str = "transport.without_checks=true";
const NO_SLACK: &str = "transport.pacing_slack=0s";
/// Together, a host whose manager runs in its NIC. The first is for lossless networks only.
pub(crate) const IDEAL_HOST: [&str; 6] =
    [HALF_BDP, PRIORITY, CLOCKS, UNLIMITED, NO_CHECKS, NO_SLACK];

/// A scenario, its settings, and from when those were the defaults: its end in nanoseconds, its goodput,
/// its bytes on links and its peak queue.
const RECORDED: &[(&str, &[&str], [u64; 4])] = &[
    ("leaf-spine", &["duration=1500us"], [1_500_000, 234_925_053, 962_253_151, 1_025_964]),
    ("fat-tree", &["duration=150us"], [150_000, 65_240_559, 438_508_040, 186_626]),
    ("incast", &[], [3_652_037, 32_000_000, 70_923_904, 2_735_280]),
    ("all-reduce", &["duration=1ms"], [1_000_000, 66_315_000, 313_050_714, 229_312]),
    ("backpressure", &[], [5_000_000, 29_889_000, 139_272_624, 874_238]),
    ("long-path", &["duration=5s", NO_SLACK], [5_000_000_000, 21_543_200, 97_322_139, 748_616]),
    ("two-sites", &["duration=15ms"], [15_000_000, 51_478_000, 422_769_784, 16_716_648]),
    ("link-failure", &["duration=4ms"], [4_000_000, 310_148_000, 1_323_741_972, 220_416]),
    (
        "slow-link",
        &["duration=1ms", HALF_BDP, PRIORITY, CLOCKS, UNLIMITED, NO_CHECKS, NO_SLACK],
        [1_000_000, 50_883_667, 233_757_496, 138_558],
    ),
    ("deadlock", &[], [236_464, 800_000, 5_077_960, 204_360]),
    (
        "incast",
        &["transport.cc=falcon", HALF_BDP, PRIORITY, CLOCKS, UNLIMITED, NO_CHECKS, NO_SLACK],
        [2_717_700, 32_000_000, 71_481_240, 416_056],
    ),
    (
        "long-path",
        &["transport.cc=falcon", "duration=4s", PRIORITY, CLOCKS, UNLIMITED, NO_CHECKS, NO_SLACK],
        [4_000_000_000, 17_379_600, 77_270_714, 14_902],
    ),
];

#[test]
fn with_the_former_defaults_named_each_built_in_scenario_gives_its_recorded_results() {
    let mut former = BUILT_IN.iter().filter(|(name, _)| *name != "spraying");
    assert!(former.all(|(name, _)| RECORDED.iter().any(|case| case.0 == *name)));
    for &(name, settings, expected) in RECORDED {
        let results = run(built_in(name), settings);
        let bytes = results.bytes;
        let figures = [results.end_ns, bytes.goodput, bytes.on_links, results.peak_queue_bytes];
        assert_eq!(figures, expected, "{name} {settings:?}");
    }
}

#[test]
fn each_key_of_an_ideal_host_is_off_by_default() {
    let text = "duration = '2ms'\ntransport.cc = 'falcon'
        topology.parking_lot = { switches = 3, hosts_per_switch = 3 }
        flow = [{ from = 'h0..h2', to = 'h6' }, { from = 'h0', to = 'h3', size = '30KB', start = '60us' }]";
    let ideal = run(text, &IDEAL_HOST);
    assert!(ideal.unused_keys.is_empty());
    for left_out in IDEAL_HOST {
        let others: Vec<_> = IDEAL_HOST.into_iter().filter(|&key| key != left_out).collect();
        // These few flows stay within the probe budget.
        assert!(left_out == UNLIMITED || run(text, &others) != ideal, "{left_out}");
    }
    for key in [CLOCKS, UNLIMITED, NO_CHECKS, NO_SLACK] {
        let hpcc = ["transport.cc=hpcc", "transport.signal=falcon"];
        let mut results = run(text, &[hpcc[0], hpcc[1], key]);
        assert!(results.unused_keys.remove(key.split('=').next().unwrap()).is_some(), "{key}");
        assert!(results == run(text, &hpcc), "{key}");
    }
}

#[test]
fn a_host_keeps_to_the_daemons_probe_budget() {
    struct Probes(u32);
    impl Observer for Probes {
        fn on_probe(&mut self, _: Time, port: Port, _: &[u8]) {
            self.0 += u32::from(port.node == 0);
        }
    }
    let text =
        "duration = '100ms'\ntransport.cc = 'falcon'\nflow = [{ from = 'h0', to = 'h20..h39' }]
        topology = { dumbbell.hosts_per_side = 20, rate = '10Gbit', fabric_rate = '100Gbit' }";
    let [limited, unlimited] = [&[][..], &[UNLIMITED]].map(|settings| {
        let mut probes = Probes(0);
        parse(text, settings).run(&mut probes).unwrap();
        probes.0
    });
    // One user gets half of the rate, for a tenth of a second, and a burst of up to 50 ms.
    let budget = ProbeConfig::default().rate.get() / 20;
    assert!((budget..=budget * 3 / 2).contains(&limited), "{limited}");
    assert!(unlimited > 2 * limited, "{unlimited}");
}

#[test]
fn a_setting_that_the_daemon_would_refuse_is_refused() {
    for (settings, complaint) in [
        (&["transport.pacing_slack=11ms"][..], "at most 10ms"),
        (&["transport.initial_window_bdp=nan"], "from 0.01 to 10"),
        (&[HALF_BDP, "transport.initial_window=20KB"], "not both"),
    ] {
        let error = parse_beside(built_in("incast"), settings, &[]).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
