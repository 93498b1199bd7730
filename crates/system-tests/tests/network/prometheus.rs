//! The files of `packaging/monitoring`, with Prometheus itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use falcon_testkit::{eventually, holds, output_of, require_root};
use serde_json::Value;

use crate::net::{Net, Process};
use crate::scrape::{MANAGER, MONITOR, NODE, RESPONDER};

const PROMETHEUS: u16 = 9090;
/// It tries to end its label, and to add a sample.
const NAME: &str = r#"d"} 1 \n<b>é"#;

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../packaging/monitoring").join(name)
}

#[test]
fn each_rule_fires_when_it_should_and_only_then() {
    output_of(Command::new("promtool").args(["test", "rules"]).arg(shipped("alerts_test.yml")));
    let [rules, tests] =
        ["alerts.yml", "alerts_test.yml"].map(|it| fs::read_to_string(shipped(it)).unwrap());
    let names: Vec<_> = rules.lines().filter_map(|line| line.split_once("- alert: ")).collect();
    assert!(!names.is_empty());
    for (_, name) in names {
        assert!(tests.contains(&format!("- alertname: {name}\n")), "{name} has no test");
    }
}

#[test]
fn prometheus_scrapes_every_daemon_and_finds_all_that_the_rules_and_the_dashboard_ask_for() {
    require_root!();
    // Switches, since only they have every reading.
    let lossless = "a b; rate = '10Mbit', flow_control = 'pfc'";
    let links = ["s a; rate = '10Mbit'", lossless, "b d; rate = '10Mbit'"];
    let net = Net::up("s:host:responder=false a:switch b:switch d:host", &links);
    net.sh("s", "ip link add spare up type veth peer name other");
    let directory = tempfile::tempdir().unwrap();
    let home = directory.path().display();
    fs::write(format!("{home}/list"), format!("{NAME}={}", net.address("d"))).unwrap();
    let monitor = format!("monitor --reverse --list {home}/list");
    let _daemons =
        ["node --id 9 --interface eth0,spare", "responder --allow ::1", "manager", &monitor]
            .map(|daemon| net.daemon("s", &format!("{daemon} --metrics")));
    let _server = net.perf_server();
    net.perf_summary("--manager --bytes 10KB");

    let settings = fs::read_to_string(shipped("prometheus.yml")).unwrap().replace("15s", "1s");
    fs::write(format!("{home}/prometheus.yml"), settings).unwrap();
    fs::copy(shipped("alerts.yml"), format!("{home}/alerts.yml")).unwrap();
    let mut command = net.namespace("s").command("prometheus");
    command
        .current_dir(&directory)
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let _prometheus =
        Process::spawn(command.args(["--web.listen-address=127.0.0.1:9090", "--log.level=error"]));
    eventually(|| holds(query(&net, "up == 1")?.len() == 4, "some daemon is not scraped"));
    let labels = |query_text: &str| {
        eventually(|| {
            let found = query(&net, query_text)?;
            holds(!found.is_empty(), ("nothing for", query_text))
                .map(|()| found[0]["metric"].clone())
        })
    };
    assert_eq!(labels("falcon_path_up == 1")["destination"], NAME);

    let dashboard: Value =
        serde_json::from_slice(&fs::read(shipped("dashboard.json")).unwrap()).unwrap();
    let rules: Value =
        serde_json::from_str(&net.get("s", PROMETHEUS, "/api/v1/rules").unwrap()).unwrap();
    let (of_panels, of_rules) = (strings(&dashboard["panels"], "expr"), strings(&rules, "query"));
    assert!(of_panels.len() >= 15 && of_rules.len() >= 15);
    let filled = |text: &str| {
        text.replace("$destination", ".*").replace("$dscp", ".*").replace("$__rate_interval", "1m")
    };
    for text in of_panels.iter().chain(&of_rules).map(|text| filled(text)) {
        // Without its threshold, a query must give something even on a healthy network.
        let before_threshold = text.split(" > ").next().unwrap().split(" == ").next().unwrap();
        labels(before_threshold);
        query(&net, &text).unwrap();
        selectors(&text).iter().for_each(|selector| drop(labels(selector)));
    }
    for (query_text, legend) in of_panels.iter().zip(strings(&dashboard["panels"], "legendFormat"))
    {
        let found = labels(filled(query_text).trim_end_matches(" > 0"));
        for label in legend.split("{{").skip(1).map(|rest| rest.split("}}").next().unwrap()) {
            assert!(found[label].is_string(), "{query_text} has no {label}");
        }
    }
    for variable in strings(&dashboard["templating"], "query").iter().skip(1) {
        let (metric, label) =
            variable["label_values(".len()..variable.len() - 1].split_once(", ").unwrap();
        assert!(labels(metric)[label].is_string(), "{variable}");
    }
    pages_are_tidy_and_documented(&net, directory.path());
}

fn pages_are_tidy_and_documented(net: &Net, directory: &Path) {
    let mut served = BTreeSet::new();
    for port in [NODE, RESPONDER, MANAGER, MONITOR] {
        let (page, path) = (net.page("s", port).0, directory.join("page"));
        fs::write(&path, &page).unwrap();
        let input = Stdio::from(fs::File::open(path).unwrap());
        output_of(Command::new("promtool").args(["check", "metrics"]).stdin(input));
        let names = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
        served.extend(names.map(str::to_owned));
    }
    let manual = fs::read_to_string(shipped("../../docs/monitoring.md")).unwrap();
    let first_cells = manual.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let in_tables = first_cells.flat_map(|cell| cell.split('`'));
    let documented =
        in_tables.filter(|word| word.starts_with("falcon_") || word.starts_with("process_"));
    assert_eq!(documented.map(str::to_owned).collect::<BTreeSet<_>>(), served);
}

fn query(net: &Net, text: &str) -> Result<Vec<Value>, String> {
    let encoded: String = text.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let answer = net.get("s", PROMETHEUS, &format!("/api/v1/query?query={encoded}"))?;
    Ok(serde_json::from_str::<Value>(&answer).unwrap()["data"]["result"]
        .as_array()
        .unwrap()
        .clone())
}

/// Every string under `key`, at any depth.
fn strings(value: &Value, key: &str) -> Vec<String> {
    let below: Vec<_> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    };
    let own = value[key].as_str().map(str::to_owned);
    own.into_iter().chain(below.into_iter().flat_map(|inner| strings(inner, key))).collect()
}

/// Each metric that a query names, with its matchers, and alone with each reason that those name.
fn selectors(query: &str) -> Vec<String> {
    let is_of_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
    let (mut found, mut rest) = (Vec::new(), query);
    while let Some(start) = rest.find(is_of_word) {
        let after = rest[start..].trim_start_matches(is_of_word);
        let word = &rest[start..rest.len() - after.len()];
        rest = after;
        if ["by", "without", "on", "group_left"].contains(&word) {
            rest = after.split_once(')').unwrap().1;
        } else if !(after.starts_with('(')
            || after.starts_with(" by ")
            || after.starts_with(" without ")
            || word.starts_with(|it: char| it.is_ascii_digit())
            || ["and", "or", "unless"].contains(&word))
        {
            let len = if after.starts_with('{') { after.find('}').unwrap() + 1 } else { 0 };
            let (matchers, reasons) = (&after[..len], after[..len].split_once("reason"));
            found.push(format!("{word}{matchers}"));
            let reasons = reasons.map_or("", |(_, rest)| rest.split('"').nth(1).unwrap());
            found.extend(
                reasons.split_terminator('|').map(|it| format!("{word}{{reason=\"{it}\"}}")),
            );
            rest = &after[len..];
        }
    }
    found
}

#[test]
fn every_name_in_a_query_is_looked_for() {
    let query = r#"sum by (a, le) (rate(one{reason!~"x|y"}[5m])) > 0.1 or two * on (b) three"#;
    let expected =
        [r#"one{reason!~"x|y"}"#, r#"one{reason="x"}"#, r#"one{reason="y"}"#, "two", "three"];
    assert_eq!(selectors(query), expected);
}
