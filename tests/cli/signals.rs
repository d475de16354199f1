//! Ctrl-C.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::run::command;

#[test]
fn a_signal_ends_the_process_with_a_word_and_no_files() {
    for (signal, option) in [(Signal::INT, "--force"), (Signal::TERM, "--json")] {
        let folder = tempfile::tempdir().unwrap();
        let sheet = folder.path().join("sheet");
        assert!(Command::new("mkfifo").arg(&sheet).status().unwrap().success());
        let mut cards = command(folder.path());
        cards.args(["cards", "sheet", "--corpus", ".", option]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = cards.spawn().unwrap();
        // This returns once the command is reading, which it then does until the signal.
        let _writer = std::fs::File::create(&sheet).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(signal.as_raw()));
        if option == "--json" {
            let document: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!((&document["exit"], &document["error"]["kind"]), (&143.into(), &"interrupted".into()));
        } else {
            assert_eq!(output.stderr, b"interrupted\n");
        }
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
