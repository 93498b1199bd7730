//! `falcon sim run`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{anyhow, bail, ensure};
use falcon_config::{Override, Printable, Span};
use falcon_proto::Time;
use falcon_sim::output::{self, Files};
use falcon_sim::report::{self, Run};
use falcon_sim::{Input, Scenario, Schemes};

use super::{Pictures, key_and_value, progress};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A TOML file, a config.txt of the HPCC simulator, or a name that `falcon sim list` shows [default: leaf-spine]
    scenario: Option<PathBuf>,
    /// A .topo file of htsim, or a topology of the HPCC simulator, whose defaults then apply unless there is a scenario
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// A flow file of the HPCC simulator, a connection matrix of htsim, or a GOAL schedule
    #[arg(long, visible_alias = "matrix", value_name = "FILE")]
    flows: Option<PathBuf>,
    /// The congestion control: hpcc, powertcp, swift, nscc, prague, dcqcn, timely, dctcp, aimd, bbr, cubic, falcon or none
    #[arg(long, value_name = "NAME")]
    cc: Option<String>,
    /// How readings of the queues reach it: echo, falcon or switch
    #[arg(long, value_name = "NAME")]
    signal: Option<String>,
    /// The buffer of each switch, such as 32MiB
    #[arg(long, value_name = "SIZE")]
    buffer: Option<String>,
    /// When the run ends at the latest, such as 10ms
    #[arg(long, value_name = "TIME")]
    duration: Option<String>,
    /// Decides all that is random
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Change any key of the scenario, such as poisson.load=0.7
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,

    /// Print the results as JSON in place of the tables
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Write each flow's completion, as the HPCC simulator does
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    fct: Option<PathBuf>,
    /// Write each PFC pause and resume, as the HPCC simulator does
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pfc: Option<PathBuf>,
    /// Write each flow's completion as CSV
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    csv: Option<PathBuf>,
    /// Write every reading that reaches a sender as CSV, with roots, victims and times until throttling
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    reports: Option<PathBuf>,
    /// Write queues and rates over time as CSV
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    series: Option<PathBuf>,
    /// Write every probe and reply that crosses the link of --link
    #[arg(long, value_name = "FILE", requires = "link", help_heading = "Output")]
    pcap: Option<PathBuf>,
    /// The link to capture, such as h0:leaf0
    #[arg(long, value_name = "FROM:TO", requires = "pcap", help_heading = "Output")]
    link: Option<String>,
    #[command(flatten, next_help_heading = "Output")]
    pictures: Pictures,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let scenario = arguments.scenario()?;
    let mut files = arguments.open_files(&scenario)?;
    let check_series = |path: &PathBuf| files.outputs().check(path, output::SERIES);
    let series = arguments.series.as_ref().map(check_series).transpose()?;
    let pictures = arguments.pictures.check(std::mem::take(files.outputs()))?;
    let bar = progress::bar(1);
    let show = |now, done| {
        bar.set_position(progress::steps(done));
        bar.set_message(format!("at {:<8}", Span(now - Time::ZERO)));
    };
    files.report_progress(&show);
    let started = Instant::now();
    let outcome = scenario.run(&mut files);
    let elapsed = started.elapsed();
    bar.finish_and_clear();
    let mut finished = files.close()?;

    let runs = Run::labelled(vec![(String::new(), outcome?)]);
    let results = &runs[0].results;
    if let Some(series) = series {
        finished.push(series.write(output::series_csv(results))?);
    }
    finished.extend(pictures.write(&report::page(&runs))?);
    falcon_output::commit(finished)?;
    let mut out = io::stdout();
    if arguments.json {
        write!(out, "{}", results.to_json())?;
    } else {
        let description = Printable(scenario.description());
        if !description.0.is_empty() {
            writeln!(out, "{}: {description}", Printable(&results.scenario))?;
        }
        writeln!(out, "{}\n", report::findings(results).join("\n"))?;
        super::print_tables(&runs)?;
        let hint = arguments.pictures.html.as_ref().map_or(" For charts, add --html FILE.", |_| "");
        eprintln!("\n{} data packet-hops in {}.{hint}", results.data_packet_hops, Span(elapsed));
    }
    if let Some(cycle) = &results.deadlock {
        bail!("flow control has deadlocked: each of {} waits for the next", cycle.join(", "));
    }
    Ok(())
}

impl Arguments {
    fn scenario(&self) -> anyhow::Result<Scenario> {
        let named = self.scenario.as_deref().map(Input::open).transpose()?;
        let Input { mut file, directory, .. } =
            Input::combine(named, self.topology.as_deref(), self.flows.as_deref())?;
        let flags = [
            ("cc", "transport.cc", &self.cc),
            ("signal", "transport.signal", &self.signal),
            ("buffer", "switch.buffer", &self.buffer),
            ("duration", "duration", &self.duration),
            ("seed", "seed", &self.seed.map(|seed| seed.to_string())),
        ];
        for (flag, key, value) in flags {
            if let Some(value) = value {
                file = file.with(Override::new(key, value, format!("--{flag} {value}")));
            }
        }
        for (key, value) in &self.set {
            file = file.with(Override::new(key, value, format!("--set {key}={value}")));
        }
        let scenario = Scenario::parse(&file, &directory, &Schemes::default())?;
        for (key, value) in &self.set {
            if let Some(why) = scenario.why_unused(key) {
                bail!("--set {key}={value}: this has no effect: {why}");
            }
        }
        Ok(scenario)
    }

    /// The files that are written during the run.
    fn open_files<'a>(&self, scenario: &'a Scenario) -> anyhow::Result<Files<'a>> {
        let link = self.link.as_ref().map(|link| scenario.find_port(link)).transpose();
        let link = link.map_err(|why| anyhow!("--link: {why}"))?;
        ensure!(
            link.is_none() || scenario.has_probes(),
            "this run sends no probes to capture; add --signal falcon"
        );
        let mut files = Files::new(scenario);
        files.outputs().protect(&self.scenario);
        self.fct.as_ref().map_or(Ok(()), |path| files.add_fct(path))?;
        self.pfc.as_ref().map_or(Ok(()), |path| files.add_pfc(path))?;
        self.csv.as_ref().map_or(Ok(()), |path| files.add_csv(path))?;
        self.reports.as_ref().map_or(Ok(()), |path| files.add_reports(path))?;
        self.pcap.as_ref().zip(link).map_or(Ok(()), |(path, port)| files.add_pcap(port, path))?;
        Ok(files)
    }
}
