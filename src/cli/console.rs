//! The terminal: results to stdout, progress and errors to stderr. For a [`super::Job`], all go to its host.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};
use ldede_core::interrupt::Stop;
use serde_json::{Value, json};

use super::outcome::{Outcome, exit_code};
use crate::{ErrorKind, Progress, Result};

const JSON_FORMAT: &str = "ldede-patch-output/1";
const RED: u8 = 31;
const YELLOW: u8 = 33;
const CYAN: u8 = 36;

pub(super) struct Console {
    json: bool,
    terminal: bool,
    colour: bool,
    bar: Mutex<ProgressBar>,
    warnings: Mutex<Vec<String>>,
    /// Whether the result has been printed.
    finished: Mutex<bool>,
    host: Option<Sender<Value>>,
    pub stop: Stop,
    /// The words that start this program again.
    #[cfg_attr(not(feature = "engine"), expect(dead_code, reason = "only `demo` starts it again"))]
    pub relaunch: Vec<OsString>,
}

impl Console {
    pub fn new(json: bool, relaunch: Vec<OsString>) -> Self {
        let terminal = std::io::stderr().is_terminal();
        Self {
            json,
            terminal,
            colour: terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            bar: Mutex::new(ProgressBar::hidden()),
            warnings: Mutex::default(),
            finished: Mutex::default(),
            host: None,
            stop: Stop::default(),
            relaunch,
        }
    }

    pub fn of_job(host: Sender<Value>, stop: Stop) -> Self {
        Self { host: Some(host), stop, ..Self::new(true, Vec::new()) }
    }

    /// Whether a person is there to answer a question.
    pub fn interactive(&self) -> bool {
        !self.json && self.terminal && std::io::stdin().is_terminal()
    }

    /// Ends the current stage, then prints `text` on stdout unless the output is JSON.
    pub fn say(&self, text: &str) -> std::io::Result<()> {
        lock(&self.bar).finish_and_clear();
        if self.json {
            return Ok(());
        }
        writeln!(std::io::stdout(), "{}", printable_lines(text))
    }

    /// Prints a command's result or error, and gives its exit code.
    pub fn finish(&self, command: Option<&str>, result: Result<Outcome>) -> u8 {
        let mut finished = lock(&self.finished);
        *finished = true;
        lock(&self.bar).finish_and_clear();
        let exit = exit_of(&result);
        let printed = match result {
            result if self.json => writeln!(std::io::stdout(), "{:#}", self.document(command, result)),
            Ok(done) => self.say(&done.text),
            Err(error) => {
                self.labelled("error", RED, &error.to_string());
                error.hints().iter().for_each(|hint| self.labelled("hint", CYAN, hint));
                Ok(())
            }
        };
        match printed {
            // A reader that stops early, like `head`, has had what it wanted.
            Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
                self.labelled("error", RED, &format!("cannot print the result: {cause}"));
                exit_code(ErrorKind::Io)
            }
            _ => exit,
        }
    }

    /// Gives a job's result or error to its host.
    pub fn hand_over(&self, command: Option<&str>, result: Result<Outcome>) {
        let text = result
            .as_ref()
            .map_or_else(|error| printable(&error.to_string()), |done| printable_lines(&done.text));
        self.tell(json!(["finish", self.document(command, result), text]));
    }

    fn document(&self, command: Option<&str>, result: Result<Outcome>) -> Value {
        let exit = exit_of(&result).into();
        match result {
            Ok(done) => self.envelope(command, exit, done.fields),
            Err(error) => self.envelope(command, exit, [("error", json!(error))]),
        }
    }

    fn envelope<K: AsRef<str>>(
        &self,
        command: Option<&str>,
        exit: i32,
        fields: impl IntoIterator<Item = (K, Value)>,
    ) -> Value {
        let mut document = json!({"format": JSON_FORMAT, "command": command, "exit": exit});
        fields.into_iter().for_each(|(key, value)| document[key.as_ref()] = value);
        document["warnings"] = json!(*lock(&self.warnings));
        document
    }

    /// Whether there is a host to tell. One that has stopped listening has no more use for it.
    fn tell(&self, event: Value) -> bool {
        self.host.as_ref().map(|host| host.send(event)).is_some()
    }

    /// Says that a signal is ending the process, unless the result is out already. No result follows.
    pub fn interrupted(&self, command: Option<&str>, exit: i32) {
        let finished = lock(&self.finished);
        let bar = lock(&self.bar);
        bar.finish_and_clear();
        let error = json!({"kind": "interrupted", "message": "interrupted", "hints": []});
        let document = self.envelope(command, exit, [("error", error)]);
        let _ = match (*finished, self.json) {
            (true, _) => Ok(()),
            (_, true) => writeln!(std::io::stdout(), "{document:#}"),
            _ => writeln!(std::io::stderr(), "{}interrupted", if self.terminal { "\r\x1b[K" } else { "" }),
        };
        std::mem::forget((finished, bar));
    }

    fn labelled(&self, label: &str, colour: u8, message: &str) {
        let message = printable(message);
        if self.colour {
            self.line(&format!("\x1b[1;{colour}m{label}:\x1b[0m {message}"));
        } else {
            self.line(&format!("{label}: {message}"));
        }
    }

    fn line(&self, line: &str) {
        // With stderr gone there is nowhere left to report that.
        lock(&self.bar).suspend(|| drop(writeln!(std::io::stderr(), "{line}")));
    }
}

impl Progress for Console {
    fn stage(&self, name: &str, total: u64) {
        self.stop.heed();
        if self.tell(json!(["stage", printable(name), total])) {
            return;
        }
        if !self.terminal {
            return self.line(&printable(name));
        }
        let style = ProgressStyle::with_template("{msg} [{bar:30}] {percent}%, {eta} left")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let mut bar = lock(&self.bar);
        bar.finish_and_clear();
        *bar = ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_message(printable(name));
        bar.tick();
    }

    fn advance(&self, steps: u64) {
        self.stop.heed();
        if !self.tell(json!(["advance", steps])) {
            lock(&self.bar).inc(steps);
        }
    }

    fn note(&self, message: &str) {
        if !self.tell(json!(["note", printable(message)])) {
            self.line(&format!("  {}", printable(message)));
        }
    }

    fn warn(&self, message: &str) {
        lock(&self.warnings).push(message.to_owned());
        if !self.tell(json!(["warn", printable(message)])) {
            self.labelled("warning", YELLOW, message);
        }
    }
}

fn exit_of(result: &Result<Outcome>) -> u8 {
    result.as_ref().map_or_else(|error| exit_code(error.kind()), |done| done.exit)
}

fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.trim_end().split('\n').map(printable)).join("\n")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Users' text as one inert line: no escape sequence, line break or change of direction survives.
pub(super) fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// Rows of cells as left-aligned columns.
pub(super) fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let mut text = String::new();
    for row in &rows {
        let cells: Vec<String> =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        text.push_str(cells.join("  ").trim_end());
        text.push('\n');
    }
    text
}
