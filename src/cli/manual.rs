//! `completions` and `man`: the help, in the forms that shells and `man` read.

use std::path::{Path, PathBuf};

use ldede_core::files::{self, Access};
use ldede_core::wording::counted;
use serde_json::json;

use super::outcome::Outcome;
use crate::{Error, Result};

/// Print a script that completes commands and options in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ldede-patch completions bash > ~/.local/share/bash-completion/completions/ldede-patch
  ldede-patch completions zsh > ~/.zfunc/_ldede-patch
  ldede-patch completions fish > ~/.config/fish/completions/ldede-patch.fish")]
pub(super) struct Completions {
    /// The shell that will read it
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut root: clap::Command) -> Result<Outcome> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut root, "ldede-patch", &mut script);
        // The console would spell a tab out, and these scripts only indent with it.
        let script = String::from_utf8_lossy(&script).replace('\t', "    ");
        // For bash, clap_complete spells a name with a hyphen in two ways, and so completes no option.
        let script = script.replace("ldede__subcmd__patch", "ldede__patch");
        Outcome::new(&script, json!({"script": script}))
    }
}

/// Print a man page, or write them all into a folder
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ldede-patch man apply | man -l -
  ldede-patch man --out ~/.local/share/man/man1")]
pub(super) struct Man {
    /// The command whose page to print [default: the overview]
    #[arg(conflicts_with = "out")]
    command: Option<String>,

    /// Write every page into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Replace the pages that are there
    #[arg(long, requires = "out")]
    force: bool,
}

impl Man {
    pub fn run(self, root: clap::Command) -> Result<Outcome> {
        let mut root = root.disable_help_subcommand(true);
        root.build();
        let Some(folder) = self.out else {
            let command = self.command.map_or(Some(&root), |name| root.find_subcommand(name));
            let command =
                command.ok_or_else(|| Error::input("there is no such command").hint("see --help"))?;
            let (_, text) = page(command)?;
            return Outcome::new(&text, json!({"page": text}));
        };
        std::fs::create_dir_all(&folder).map_err(|cause| Error::io("create", &folder, cause))?;
        let pages =
            [&root].into_iter().chain(root.get_subcommands()).map(page).collect::<Result<Vec<_>>>()?;
        pages.iter().try_for_each(|(name, _)| files::check_output(&folder.join(name), self.force))?;
        for (name, text) in &pages {
            files::write_output(&folder.join(name), text.as_bytes(), Access::Everyone, self.force)?;
        }
        let names: Vec<&String> = pages.iter().map(|(name, _)| name).collect();
        Outcome::new(
            format!("Wrote {} to {}", counted(names.len(), "page"), folder.display()),
            json!({"pages": names}),
        )
    }
}

/// A page's file name and text.
fn page(command: &clap::Command) -> Result<(String, String)> {
    let source = format!("ldede-patch {}", env!("CARGO_PKG_VERSION"));
    let page = clap_mangen::Man::new(command.clone().after_help(None)).source(source);
    let mut text = Vec::new();
    page.render(&mut text).map_err(|cause| Error::io("write", Path::new("a man page"), cause))?;
    let mut text = String::from_utf8_lossy(&text).into_owned();
    // The generator would file examples and exit codes under "EXTRA", and run their lines together.
    let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for line in after.lines().map(|line| line.replace('\\', "\\e").replace('-', "\\-")) {
        text += &match line.strip_suffix(':').filter(|_| !line.starts_with(' ')) {
            Some(heading) => format!(".SH {}\n.nf\n", heading.to_uppercase()),
            None => format!("\\&{}\n", line.strip_prefix("  ").unwrap_or(&line)),
        };
    }
    Ok((page.get_filename(), text))
}
