//! Help, completions, man pages and the command reference.

use std::process::Command;

use crate::run::{Ran, command, run, source};

/// The long help of a command, or of the tool when `name` is empty.
fn help(name: &str) -> String {
    let mut help = command(&source(""));
    let ran = Ran::of(help.env_clear().env("COLUMNS", "100").args(name.split_whitespace()).arg("--help"));
    ran.exits(0).stdout.lines().map(|line| line.trim_end().to_owned() + "\n").collect()
}

fn commands() -> Vec<String> {
    let help = help("");
    let list =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names =
        list.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").map(str::to_owned).collect()
}

#[test]
fn every_command_has_an_example_that_uses_only_its_own_options() {
    assert!(commands().contains(&"apply".into()));
    for name in commands() {
        let help = help(&name);
        let (options, examples) = help.split_once("\nExample").unwrap_or_default();
        let start = format!("ldede-patch {name}");
        let examples: Vec<&str> =
            examples.lines().filter_map(|line| line.trim().strip_prefix(&start)).collect();
        assert!(!examples.is_empty(), "`{name} --help` has no example");
        for word in
            examples.iter().flat_map(|example| example.split(' ')).filter(|word| word.starts_with("--"))
        {
            assert!(options.split_whitespace().any(|known| known == word), "{name} has no {word}");
        }
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let folder = tempfile::tempdir().unwrap();
    let script = run(folder.path(), "completions bash").exits(0).stdout;
    std::fs::write(folder.path().join("script"), script).unwrap();
    for (typed, expected) in [("rollb", "rollback\n"), ("cards --scr", "--scrub\n")] {
        let complete = format!(
            r#". ./script; COMP_WORDS=(ldede-patch {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _ldede__patch ldede-patch "${{COMP_WORDS[COMP_CWORD]}}" ""; echo "${{COMPREPLY[@]}}""#
        );
        let ran = Ran::of(Command::new("bash").current_dir(folder.path()).args(["-c", &complete]));
        assert_eq!(ran.exits(0).stdout, expected);
    }
}

#[test]
fn every_command_has_a_man_page() {
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), "man").exits(0).says(".SH EXIT CODES");
    run(folder.path(), "man --out man1").exits(0);
    for name in commands() {
        let page = std::fs::read_to_string(folder.path().join(format!("man1/ldede-patch-{name}.1"))).unwrap();
        assert!(page.contains(".SH SYNOPSIS") && page.contains(".SH EXAMPLE"), "{page}");
    }
    run(folder.path(), "man --out man1").exits(2).says("--force");
    run(folder.path(), "man nothing").exits(2).says("no such command");
}

#[test]
#[cfg(feature = "engine")]
fn the_reference_is_the_help() {
    const UPDATE: &str = "`UPDATE_DOCS=1 cargo test --test cli the_reference`";
    let mut page = format!(
        "# Commands\n\nThis page is the tool's help. {UPDATE} writes it.\n\n```text\n{}```\n",
        help("")
    );
    page.extend(commands().iter().map(|name| format!("\n## {name}\n\n```text\n{}```\n", help(name))));
    let path = source("docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "docs/commands.md is out of date: run {UPDATE}");
}
