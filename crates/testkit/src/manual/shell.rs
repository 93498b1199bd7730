//! As much of the shell's grammar as it takes to find a program's calls in the manual.

/// The script's lines, with continued ones joined.
pub fn lines(script: &str) -> Vec<String> {
    script.replace("\\\n", " ").lines().map(str::to_owned).collect()
}

/// Whether the line starts something and does not wait for it.
pub fn is_background(line: &str) -> bool {
    words(line).last().is_some_and(|word| word == "&")
}

/// The words of each call of `program`, which is the first of them.
pub fn calls(script: &str, program: &str) -> Vec<Vec<String>> {
    let mut calls = Vec::new();
    for line in lines(script) {
        let words = words(&line.replace("; ", " ; "));
        for command in words.split(|word| ["|", "||", "&", "&&", ";"].contains(&word.as_str())) {
            let is_redirection =
                |word: &&String| word.trim_start_matches(['2', '&']).starts_with(['<', '>']);
            let call = unwrapped(command).iter().take_while(|word| !is_redirection(word));
            let call: Vec<_> = call.cloned().collect();
            if call.first().is_some_and(|first| first.rsplit('/').next() == Some(program)) {
                calls.push(call);
            }
        }
    }
    calls
}

/// A line with an open quote has none.
fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_default()
}

/// Without what only says how or where the command runs.
fn unwrapped(command: &[String]) -> &[String] {
    let words: Vec<_> = command.iter().map(String::as_str).collect();
    match words[..] {
        ["ip", "netns", "exec", _, ..] => unwrapped(&command[4..]),
        ["ssh" | "timeout", _, ..] => unwrapped(&command[2..]),
        ["sudo" | "env" | "if" | "then" | "do", ..] => unwrapped(&command[1..]),
        [first, ..] if first.contains('=') => unwrapped(&command[1..]),
        _ => command,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_found_behind_wrappers_and_without_redirections() {
        let script = "iperf3 -C falcon  # the socket's\n\
            for i in 1 2; do sudo X=1 bin/falcon a 'b c' \\\n d 2> log; done\n\
            cat x | ssh r1 falcon e & # falcon f\n";
        assert_eq!(
            calls(script, "falcon"),
            [vec!["bin/falcon", "a", "b c", "d"], vec!["falcon", "e"]]
        );
        let in_background: Vec<_> = lines(script).iter().map(|line| is_background(line)).collect();
        assert_eq!(in_background, [false, false, true]);
    }
}
