//! The forms that other simulators' files have, each with its own simulator's meaning.

use std::fs;

use falcon_config::File;
use falcon_sim::observer::Completion;
use falcon_sim::{Results, Scenario, Schemes, scenario_of_hpcc_config};
use falcon_testkit::reference_file;

use crate::{assert_near, completions, parse_beside};

const STAR: &str = "4 1 3\n0\n0 1 25Gbps 1us 0\n0 2 25Gbps 1us 0\n0 3 25Gbps 1us 0\n";
const FLOW: &str = "1\n2 1 3 100 50000 0.001\n";
const BOTH: &str = "topology.file = 't'\nflows = 'f'";

#[track_caller]
fn outcome(text: &str, topology: &str, flows: &str) -> (Vec<Completion>, Results) {
    completions(&parse_beside(text, &[], &[("t", topology), ("f", flows)]).unwrap())
}

#[track_caller]
fn refusal(text: &str, topology: &str, flows: &str) -> String {
    parse_beside(text, &[], &[("t", topology), ("f", flows)]).unwrap_err().to_string()
}

fn times(flows: &[Completion]) -> Vec<(u64, u64, u128)> {
    flows.iter().map(|it| (it.size, it.start.as_nanos(), it.time.as_nanos())).collect()
}

#[test]
fn the_descendants_of_hpccs_files_give_the_same_flow() {
    let expected = times(&outcome(BOTH, STAR, FLOW).0);
    for (topology, flows, note) in [
        (STAR.replace("4 1 3", "4 1 1 3").replace("25Gbps", "25000000000.0"), FLOW, ""),
        (STAR.replace("4 1 3", "4 1 1 3 25000000000 25000000000"), FLOW, ""),
        (STAR.replace("4 1 3", "4 3 1 0 3 A100"), FLOW, "NVSwitches"),
        (
            format!("{STAR}0 4 25Gbps 1us 0\n0 5 25Gbps 1us 0\nprose"),
            FLOW,
            "t:6: the first line counts 3 links, so 2 more",
        ),
        (
            STAR.to_owned(),
            &format!("{FLOW}3 1 3 100 70000 0"),
            "f:3: the first line counts 1 flows, so 1 more",
        ),
        (STAR.to_owned(), "1\n2 1 3 50000 0.001", "ConWeave"),
    ] {
        let (completed, results) = outcome(BOTH, &topology, flows);
        assert_eq!(times(&completed), expected, "{topology}{flows}");
        assert!(
            results.notes.concat().contains(note) && results.notes.is_empty() == note.is_empty()
        );
    }
}

#[test]
fn packets_with_a_start_and_a_stop_are_not_taken_for_a_byte() {
    for flow in ["4000 1.0 7.5", "10000000 2 9.5", "100 0.0 1"] {
        assert!(refusal(BOTH, STAR, &format!("1\n2 1 3 {flow}")).contains("ns3-rdma"), "{flow}");
    }
    assert_eq!(outcome(BOTH, STAR, "1\n2 1 3 100 1 2").0[0].size, 1);
}

#[test]
fn a_start_has_the_unit_that_makes_sense_or_needs_one_named() {
    let matrix = |start| format!("Nodes 3\nConnections 1\n1->0 start {start} size 1000");
    let start_ns = |key: &str, start| {
        outcome(&format!("{BOTH}\n{key}"), STAR, &matrix(start)).0[0].start.as_nanos()
    };
    assert_eq!([start_ns("", 500), start_ns("", 5_000_000)], [500_000, 5000]);
    assert_eq!(
        ["ps", "us"].map(|unit| start_ns(&format!("start_unit = '{unit}'"), 2000)),
        [2, 2_000_000]
    );
    assert!(refusal(BOTH, STAR, &matrix(2000)).contains("f:3: this `start` is picoseconds"));
    assert!(
        refusal(&format!("{BOTH}\nstart_unit = 'us'"), STAR, FLOW).contains("connection matrix")
    );
}

#[test]
fn a_message_may_have_a_number_or_none() {
    for keys in ["msg start 7 size 1000", "msg 2 start 7 size 1000", "start 7 size 1000 msg"] {
        let flows = outcome(BOTH, STAR, &format!("Nodes 3\nConnections 1\n1->0 {keys}")).0;
        assert_eq!((flows[0].start.as_nanos(), flows[0].size), (7000, 1000));
    }
}

#[test]
fn a_flow_of_size_zero_sends_until_the_run_ends() {
    for (key, end_ns) in [("", 1_000_000), ("duration = '2ms'", 2_000_000)] {
        let (_, results) =
            outcome(&format!("{BOTH}\n{key}"), STAR, "Nodes 3\nConnections 1\n1->0 start 0 size 0");
        assert_eq!((results.end_ns, results.flows.completed), (end_ns, 0));
        assert!(results.goodput() > 20e9);
    }
}

const TIERS: &str = "# Two pods\nNodes 8\nTiers 3\nPodsize 4
    Tier 0\nDownlink_speed_Gbps 200\nRadix_Down 2\nRadix_Up 2\nDownlink_Latency_ns 1000
    Tier 1\nDownlink_speed_Gbps 200\nRadix_Down 2\nRadix_Up 4\nDownlink_Latency_ns 1000
    Tier 2\nDownlink_speed_Gbps 100\nRadix_Down 4\nDownlink_Latency_ns 1000\nBundle 2";

#[test]
fn a_tree_in_tiers_has_its_switches_bundles_and_latencies() {
    let matrix = "Nodes 8\nConnections 1\n0->7 start 0 size 1";
    let scenario = parse_beside(BOTH, &[], &[("t", TIERS), ("f", matrix)]).unwrap();
    for (port, exists) in [
        ("agg1:core3:2", true),
        ("agg1:core3:3", false),
        ("agg1:core2", false),
        ("edge1:agg2", false),
    ] {
        assert_eq!(scenario.find_port(port).is_ok(), exists, "{port}");
    }
    let (plain, results) = completions(&scenario);
    assert_eq!((results.hosts, results.switches), (8, 12));
    let slow = TIERS.replace("Downlink_Latency", "Switch_Latency_ns 100\nDownlink_Latency");
    // Five switches, there and back.
    assert_eq!((outcome(BOTH, &slow, matrix).0[0].time - plain[0].time).as_nanos(), 1000);

    for (right, wrong, cause) in [
        ("Podsize 4", "Podsize 3", "does not divide 8"),
        ("Radix_Down 4", "Radix_Down 8", "a `Radix_Down` of 4"),
        ("Bundle", "Bundel", "did you mean `Bundle`?"),
        ("Tiers 3", "Tiers 2", "counts 2 tiers"),
        ("Radix_Up 4\n", "", "`Radix_Up` is missing"),
        ("Radix_Up 2", "Radix_Up 0", "cannot be 0"),
    ] {
        let error = refusal(BOTH, &TIERS.replace(right, wrong), matrix);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn distributions_of_ns2_lie_between_their_points_and_homas_on_them() {
    let text = "topology.file = 't'\npoisson = [{ load = 0.5, sizes = 'f', until = '3ms' }]";
    let sizes = |file| outcome(text, STAR, file).0.iter().map(|flow| flow.size).collect::<Vec<_>>();
    let mean = |sizes: &[u64]| sizes.iter().sum::<u64>() as f64 / sizes.len() as f64;
    let spread = sizes("1000 1 0\n5000 1 0.5\n9000 1 1");
    assert!(spread.iter().all(|size| (1000..=9000).contains(size)));
    assert_near(mean(&spread), 5000.0, 0.05, "ns-2");
    let stepped = sizes("7000.0\n1000 0.25\n9000 1.0");
    assert!(stepped.iter().all(|size| [1000, 9000].contains(size)));
    assert_near(mean(&stepped), 7000.0, 0.05, "Homa");
}

const CONFIG: &str = "PACKET_PAYLOAD_SIZE 1000 {bytes}\nTOPOLOGY_FILE mix/t\nFLOW_FILE mix/f
SIMULATOR_STOP_TIME 0.01\nCC_MODE 1\nBUFFER_SIZE 4\nACK_HIGH_PRIO 1\nHAS_WIN 1\nVAR_WIN 1\nGLOBAL_T 1
ALPHA_RESUME_INTERVAL 50\nRATE_DECREASE_INTERVAL 50\nRP_TIMER 55\nEWMA_GAIN 0.5\nFAST_RECOVERY_TIMES 2
RATE_AI 50Mb/s\nRATE_HAI 100Mb/s\nMIN_RATE 100Mb/s\nLINK_DOWN 0 0 0\nCLAMP_TARGET_RATE 0
KMIN_MAP 1 25000000000 5\nKMAX_MAP 1 25000000000 20\nPMAX_MAP 1 25000000000 0.2";

#[test]
fn a_config_of_the_hpcc_simulator_means_a_scenario_or_names_what_is_not_modelled() {
    let flows = "2\n2 1 3 100 2000000 0\n3 1 3 100 2000000 0";
    let root = tempfile::tempdir().unwrap();
    let mix = root.path().join("mix");
    fs::create_dir(&mix).unwrap();
    fs::write(mix.join("t"), STAR).and_then(|()| fs::write(mix.join("f"), flows)).unwrap();
    let read = |text: &str| {
        let file = scenario_of_hpcc_config(&File::new("config", text), &mix)?;
        Scenario::parse(&file, "".as_ref(), &Schemes::default())
    };
    let same = format!(
        "{BOTH}\nmodel = 'hpcc'
        switch = {{ buffer = '4MiB', ecn = {{ min = '5kB', max = '20kB', probability = 0.2 }} }}
        [transport]\ncc = 'dcqcn'\npriority_acks = true
        [transport.parameters.dcqcn]\nwindow = 1\nalpha_period_us = 50\ndecrease_period_us = 50
        increase_period_us = 55\ng = 0.5\nfast_recovery_steps = 2\nincrease_mbps = 200
        hyper_increase_mbps = 400\nmin_rate_mbps = 100"
    );
    let (completed, results) = completions(&read(CONFIG).unwrap());
    assert_eq!((completed.len(), results.unused_keys.len()), (2, 0));
    assert_eq!(times(&completed), times(&outcome(&same, STAR, flows).0));

    for (right, wrong, cause) in [
        ("CC_MODE 1", "CC_MODE 10", "config:5: `CC_MODE` is 1, 3, 7 or 8"),
        ("CLAMP_TARGET_RATE 0", "CLAMP_TARGET_RATE 1", "only `CLAMP_TARGET_RATE 0`"),
        ("EWMA_GAIN 0.5", "EWMA_GAIN 5", "config:14: `g` is from 0 to 1"),
        ("RP_TIMER", "RP_TIMRE", "did you mean `RP_TIMER`?"),
        ("1 25000000000 5", "1 40000000000 5", "no entry for links of 25 Gb/s"),
        ("mix/f", "mix/g", "there is no file `mix/g`"),
        ("LINK_DOWN 0 0 0", "LINK_DOWN 5 1 2", "no link between"),
    ] {
        let error = read(&CONFIG.replace(right, wrong)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_configs_of_the_peers_own_runs_give_its_completion_times() {
    let Some(case) = reference_file("peer-cases/incast16-2MB") else { return };
    for cc in ["hpcc", "timely", "dctcp"] {
        let config = File::read(&case.join(format!("config_{cc}.txt"))).unwrap();
        let file = scenario_of_hpcc_config(&config, &case).unwrap();
        let (flows, _) =
            completions(&Scenario::parse(&file, "".as_ref(), &Schemes::default()).unwrap());
        let theirs = fs::read_to_string(case.join(format!("fct_{cc}.txt"))).unwrap();
        let theirs = theirs.lines().map(|line| line.split(' ').nth(6).unwrap().parse().unwrap());
        assert_eq!(
            flows.iter().map(|flow| flow.time.as_nanos()).collect::<Vec<_>>(),
            theirs.collect::<Vec<u128>>(),
            "{cc}"
        );
    }
}
