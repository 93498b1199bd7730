//! The checks as text. Sentences are wrapped; commands never are, so that they can be pasted.

use std::io::{self, IsTerminal};

use falcon_agent::doctor::{Check, Plan, Role, Status};

pub(super) fn text(plan: &Plan, source: Option<&str>, checks: &[Check]) -> String {
    let role = match (plan.role, plan.id) {
        (Role::Node, Some(id)) => format!("node {id}"),
        (Role::Node, None) => "a node".to_owned(),
        (Role::Router, _) => "a router without FALCON".to_owned(),
        (Role::Host, _) => "a host".to_owned(),
    };
    let mut text = match source.map(str::escape_debug) {
        Some(source) => format!("Checked as {role}, with the settings of {source}.\n\n"),
        None if plan.role == Role::Node => format!("Checked as {role}.\n\n"),
        None => format!("Checked as {role}. For a node, give its --interface or --config.\n\n"),
    };
    for check in checks {
        for finding in &check.findings {
            text += &row(finding.severity, check.name, &finding.problem);
            if finding.fix.is_empty() {
                text += &format!("{:9}No command mends this without harm, so none is given.\n", "");
            }
            for (label, command) in [("fix:", &finding.fix), ("undo:", &finding.undo)] {
                for (number, line) in command.lines().enumerate() {
                    text += &format!("{:>8} {line}\n", if number == 0 { label } else { "" });
                }
            }
        }
        if !check.note.is_empty() {
            text += &row(check.status.min(Status::Skipped), check.name, &check.note);
        }
        for detail in &check.details {
            text += &wrapped(format!("{:INDENT$}", ""), detail);
        }
    }
    let findings = || checks.iter().flat_map(|check| &check.findings);
    let count = |severity, noun| match findings().filter(|it| it.severity == severity).count() {
        0 => None,
        1 => Some(format!("1 {noun}")),
        many => Some(format!("{many} {noun}s")),
    };
    let counts = [count(Status::Error, "error"), count(Status::Warning, "warning")];
    let counts = counts.into_iter().flatten().collect::<Vec<_>>().join(" and ");
    if counts.is_empty() {
        text + "\nNothing to fix.\n"
    } else if findings().all(|finding| finding.fix.is_empty()) {
        format!("{text}\n{counts}.\n")
    } else {
        format!("{text}\n{counts}. Run each fix as root, and make it part of what runs at boot.\n")
    }
}

fn row(status: Status, name: &str, sentence: &str) -> String {
    let (word, colour) = match status {
        Status::Ok => ("ok", 32),
        Status::Skipped => ("skipped", 2),
        Status::Warning => ("warning", 33),
        Status::Error => ("error", 31),
    };
    let head = match io::stdout().is_terminal() && crate::view::wants_color() {
        true => format!("\x1b[{colour}m{word:<9}\x1b[0m{name:<13}"),
        false => format!("{word:<9}{name:<13}"),
    };
    wrapped(head, sentence)
}

fn wrapped(mut row: String, sentence: &str) -> String {
    let width = terminal_size::terminal_size().map_or(100, |(width, _)| usize::from(width.0));
    let mut column = INDENT;
    for word in sentence.split(' ') {
        let len = 1 + word.chars().count();
        if column > INDENT && column + len > width.min(100) {
            row += &format!("\n{:INDENT$}", "");
            column = INDENT;
        }
        row.extend([" ", word]);
        column += len;
    }
    row + "\n"
}

const INDENT: usize = 22;
