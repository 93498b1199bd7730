//! The HPCC simulator's `config.txt`, as the scenario that means the same.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use falcon_config::{Error, File, Override, Rate, suggest};

use super::{Line, hpcc, lines, shown};
use crate::limits;
use crate::network::Network;

struct Translation<'a> {
    file: &'a File,
    /// Each key's line, without the key.
    lines: BTreeMap<&'a str, Line<'a>>,
    settings: Vec<Override>,
}

/// Translates a `config.txt` of the HPCC simulator that lies in `directory`. The scenario's paths are absolute.
pub fn scenario_of_hpcc_config(file: &File, directory: &Path) -> Result<File, Error> {
    let mut config = Translation::of(file)?;
    let network = File::read_up_to(
        &config.path("TOPOLOGY_FILE", "topology.file", directory)?,
        limits::FILE_MIB,
    )?;
    let network = hpcc::topology(&network, &mut Vec::new())?;
    config.path("FLOW_FILE", "flows", directory)?;
    config.copy("PACKET_PAYLOAD_SIZE", "transport.payload", "B")?;
    config.copy("SIMULATOR_STOP_TIME", "duration", "s")?;
    config.copy("BUFFER_SIZE", "switch.buffer", "MiB")?;
    config.set(
        "ACK_HIGH_PRIO",
        "transport.priority_acks",
        config.number("ACK_HIGH_PRIO")? != 0.0,
    )?;
    for (key, value) in [
        ("ERROR_RATE_PER_LINK", 0),
        ("L2_ACK_INTERVAL", 1),
        ("L2_BACK_TO_ZERO", 0),
        ("RATE_BOUND", 1),
    ] {
        config.insist(key, value)?;
    }
    config.congestion_control(&network)?;
    config.failure()?;
    Ok(config.settings.into_iter().fold(File::new(file.name(), "model = 'hpcc'"), File::with))
}

impl<'a> Translation<'a> {
    fn of(file: &'a File) -> Result<Self, Error> {
        let mut config = Self { file, lines: BTreeMap::new(), settings: Vec::new() };
        for line in lines(file) {
            // Its documented sample explains each line in braces.
            let text = line.text.split('{').next().unwrap_or_default().trim();
            let (key, text) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
            if !KEYS.split_whitespace().any(|known| known == key) {
                let fix = suggest(
                    key,
                    KEYS.split_whitespace(),
                    "leave it out, or write a scenario".to_owned(),
                );
                return Err(line.error(format!(
                    "`{}` is no setting of the HPCC simulator; {fix}",
                    shown(key)
                )));
            }
            config.lines.insert(key, Line { text: text.trim(), ..line });
        }
        Ok(config)
    }

    fn congestion_control(&mut self, network: &Network) -> Result<(), Error> {
        let name = match self.line("CC_MODE")?.text {
            "1" => "dcqcn",
            "3" => "hpcc",
            "7" => "timely",
            "8" => "dctcp",
            _ => {
                return Err(self
                    .line("CC_MODE")?
                    .error("`CC_MODE` is 1, 3, 7 or 8 here; PINT is not modelled"));
            }
        };
        self.set("CC_MODE", "transport.cc", name)?;
        let parameter = |own: &str| format!("transport.parameters.{name}.{own}");
        let has_window = self.number("HAS_WIN")? != 0.0;
        self.set("HAS_WIN", &parameter("window"), u8::from(has_window))?;
        if has_window {
            self.insist("VAR_WIN", 1)?;
            self.set("GLOBAL_T", "transport.own_rtt", self.number("GLOBAL_T")? == 0.0)?;
        }
        self.set("MIN_RATE", &parameter("min_rate_mbps"), self.megabits("MIN_RATE")?)?;
        // A scheme's steps are for a link of 100 Gb/s, and DCTCP's for any from 10 Gb/s on.
        let line = network.host_rate().bps() as f64;
        let steps: &[_] = match name {
            "hpcc" => &[("RATE_AI", "increase_mbps", 1e11 / line)],
            "dctcp" => &[("DCTCP_RATE_AI", "increase_mbps", (1e10 / line).max(1.0))],
            _ => &[
                ("RATE_AI", "increase_mbps", 1e11 / line),
                ("RATE_HAI", "hyper_increase_mbps", 1e11 / line),
            ],
        };
        for &(key, own, scale) in steps {
            self.set(key, &parameter(own), scale * self.megabits(key)?)?;
        }
        for (_, key, own) in PARAMETERS.iter().filter(|it| it.0 == name) {
            self.copy(key, &parameter(own), "")?;
        }
        for &(_, key, value) in FIXED.iter().filter(|it| it.0 == name) {
            self.insist(key, value)?;
        }
        if matches!(name, "dcqcn" | "dctcp") { self.marking(network) } else { Ok(()) }
    }

    /// A scenario has one set of thresholds, which each port scales by its rate.
    fn marking(&mut self, network: &Network) -> Result<(), Error> {
        let hosts = network.host_rate().bps();
        for (key, own, is_bytes) in [
            ("KMIN_MAP", "min", true),
            ("KMAX_MAP", "max", true),
            ("PMAX_MAP", "probability", false),
        ] {
            let line = self.line(key)?;
            let numbers = line.words().skip(1).map(|word| line.parse::<f64>(word, "a number"));
            let numbers = numbers.collect::<Result<Vec<_>, _>>()?;
            let at = |rate: u64| {
                let entry = numbers.as_chunks().0.iter().find(|[listed, _]| *listed == rate as f64);
                entry.map(|&[_, value]| value).ok_or_else(|| {
                    line.error(format!("`{key}` has no entry for links of {}", Rate(rate)))
                })
            };
            let value = at(hosts)?;
            for rate in network.links.iter().map(|link| link.rate.bps()) {
                let expected = if is_bytes { value * rate as f64 / hosts as f64 } else { value };
                let rule = "thresholds must be in proportion to their links' rates, and the probability the same for all";
                line.require((at(rate)? - expected).abs() <= 1e-9 * expected, rule)?;
            }
            let value =
                if is_bytes { format!("{}B", (1000.0 * value).round()) } else { value.to_string() };
            self.set(key, &format!("switch.ecn.{own}"), value)?;
        }
        Ok(())
    }

    fn failure(&mut self) -> Result<(), Error> {
        let Some(line) = self.lines.get("LINK_DOWN").copied() else { return Ok(()) };
        let fields = line.fields(["microseconds", "node", "node"])?;
        let [after, a, b] =
            fields.map(|word| line.whole(word, "a whole number", 0..=u32::MAX.into()));
        match (after?, a?, b?) {
            (0, ..) => Ok(()),
            // That simulator counts from the second at which its flows usually start.
            (after, a, b) => self.set(
                "LINK_DOWN",
                "failure",
                format!("[{{ link = '{a}:{b}', at = '{}us' }}]", 2_000_000 + after),
            ),
        }
    }

    /// Its paths start where the simulator is run, which is the file's directory or one above it.
    fn path(&mut self, key: &str, own: &str, directory: &Path) -> Result<PathBuf, Error> {
        let line = self.line(key)?;
        let directory =
            std::path::absolute(directory.join(".")).map_err(|error| line.error(error))?;
        let path =
            directory.ancestors().map(|above| above.join(line.text)).find(|path| path.is_file());
        let path = path.ok_or_else(|| {
            line.error(format!(
                "there is no file `{}` in this file's directory or above it",
                shown(line.text)
            ))
        })?;
        self.settings.push(Override::text(own, &path.to_string_lossy(), line.place().to_string()));
        Ok(path)
    }

    fn line(&self, key: &str) -> Result<Line<'a>, Error> {
        self.lines.get(key).copied().ok_or_else(|| self.file.error(format!("has no `{key}`")))
    }

    fn number(&self, key: &str) -> Result<f64, Error> {
        self.line(key).and_then(|line| line.parse(line.text, "a number"))
    }

    fn megabits(&self, key: &str) -> Result<f64, Error> {
        let line = self.line(key)?;
        line.text.parse().map(|Rate(bits)| bits as f64 / 1e6).map_err(|error| line.error(error))
    }

    fn set(&mut self, key: &str, own: &str, value: impl Display) -> Result<(), Error> {
        self.settings.push(Override::new(
            own,
            &value.to_string(),
            self.line(key)?.place().to_string(),
        ));
        Ok(())
    }

    fn copy(&mut self, key: &str, own: &str, unit: &str) -> Result<(), Error> {
        self.set(key, own, format!("{}{unit}", self.number(key)?))
    }

    /// Refuses any other value of a setting.
    fn insist(&self, key: &str, value: u8) -> Result<(), Error> {
        let Some(line) = self.lines.get(key) else { return Ok(()) };
        line.require(
            self.number(key)? == f64::from(value),
            format_args!("only `{key} {value}` is modelled"),
        )
    }
}

/// A scheme, a key, and the parameter that has the same number.
const PARAMETERS: [(&str, &str, &str); 8] = [
    ("hpcc", "U_TARGET", "eta"),
    ("hpcc", "MI_THRESH", "max_stage"),
    ("dcqcn", "EWMA_GAIN", "g"),
    ("dcqcn", "ALPHA_RESUME_INTERVAL", "alpha_period_us"),
    ("dcqcn", "RATE_DECREASE_INTERVAL", "decrease_period_us"),
    ("dcqcn", "RP_TIMER", "increase_period_us"),
    ("dcqcn", "FAST_RECOVERY_TIMES", "fast_recovery_steps"),
    ("dctcp", "EWMA_GAIN", "g"),
];
const FIXED: [(&str, &str, u8); 6] = [
    ("hpcc", "FAST_REACT", 1),
    ("hpcc", "MULTI_RATE", 0),
    ("hpcc", "SAMPLE_FEEDBACK", 0),
    ("dcqcn", "CLAMP_TARGET_RATE", 0),
    ("dcqcn", "ENABLE_QCN", 1),
    ("dctcp", "ENABLE_QCN", 1),
];
const KEYS: &str = "ACK_HIGH_PRIO ALPHA_RESUME_INTERVAL BUFFER_SIZE CC_MODE CLAMP_TARGET_RATE DCTCP_RATE_AI
    ENABLE_QCN ENABLE_TRACE ERROR_RATE_PER_LINK EWMA_GAIN FAST_REACT FAST_RECOVERY_TIMES FCT_OUTPUT_FILE
    FLOW_FILE GLOBAL_T HAS_WIN INT_MULTI KMAX_MAP KMIN_MAP L2_ACK_INTERVAL L2_BACK_TO_ZERO L2_CHUNK_SIZE
    LINK_DOWN MIN_RATE MI_THRESH MULTI_RATE PACKET_PAYLOAD_SIZE PFC_OUTPUT_FILE PINT_LOG_BASE PINT_PROB
    PMAX_MAP QLEN_MON_END QLEN_MON_FILE QLEN_MON_START RATE_AI RATE_BOUND RATE_DECREASE_INTERVAL RATE_HAI
    RP_TIMER SAMPLE_FEEDBACK SIMULATOR_STOP_TIME TOPOLOGY_FILE TRACE_FILE TRACE_OUTPUT_FILE
    USE_DYNAMIC_PFC_THRESHOLD U_TARGET VAR_WIN";
