//! Commands that can be pasted, whatever the names in them hold.

use std::fmt::Write;

use super::Fix;

/// `text` as one word of a POSIX shell, with no control character that would reach the terminal.
pub fn quoted(text: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-.,:/=+@%".contains(it);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    let mut word = String::from("'");
    for character in text.chars() {
        match character {
            '\'' => word += r"'\''",
            // A substitution would lose a line feed.
            _ if character.is_control() && character != '\n' => {
                word += "'\"$(printf '";
                for byte in character.to_string().bytes() {
                    let _ = write!(word, "\\{byte:03o}");
                }
                word += "')\"'";
            }
            _ => word.push(character),
        }
    }
    word + "'"
}

/// Commands of which each runs only if the last has succeeded.
pub(super) fn in_turn(commands: &[String]) -> String {
    commands.join(" &&\n")
}

/// The value of a file under `/proc/sys/net`.
pub(super) fn setting(path: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/net/{path}")).ok()?.trim().parse().ok()
}

pub(super) fn ipv6_setting(path: &str) -> Option<i64> {
    setting(&format!("ipv6/{path}"))
}

/// Changes it from the value that it has now.
pub(super) fn change(path: &str, value: i64) -> Option<Fix> {
    Some(Fix::new(set(path, value), set(path, setting(path)?)))
}

pub(super) fn change_ipv6(path: &str, value: i64) -> Option<Fix> {
    change(&format!("ipv6/{path}"), value)
}

/// The command that sets it.
pub(super) fn set(path: &str, value: i64) -> String {
    // sysctl gives `.`, `=` and patterns a meaning, even in an interface's name.
    if path.chars().all(|it| it.is_ascii_alphanumeric() || "_-/".contains(it)) {
        format!("sysctl -w net.{}={value}", path.replace('/', "."))
    } else {
        format!("echo {value} > {}", quoted(&format!("/proc/sys/net/{path}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_back_what_was_quoted() {
        for text in
            ["eth0.7", "", "a b", "it's", "$(x);`y`*~", "\\\"!", "\u{1b}[2J\t\u{9b}", "a\nb"]
        {
            let word = quoted(text);
            assert!(!word.contains(|it: char| it.is_control() && it != '\n'), "{word:?}");
            let script = format!("printf '%s|' {word}");
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{text}|"));
        }
    }
}
