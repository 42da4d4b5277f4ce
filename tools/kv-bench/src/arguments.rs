//! The command line. xtask compiles this file too, to learn what a run needs before it builds one.

/// Measures each row beside its peer, and prints the ratios
#[derive(Debug, clap::Parser)]
#[command(bin_name = "cargo xtask bench")]
pub(crate) struct Arguments {
    /// Run only the rows whose ids contain one of these
    filters: Vec<String>,
    /// Leave out the rows whose ids contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Print a line of JSON for each row, in place of the tables
    #[arg(long)]
    pub(crate) json: bool,
    /// Put each table that is measured whole into the manual. It implies --full
    #[arg(long)]
    pub(crate) docs: bool,
    /// Run the growth cases at their full size, which takes much longer
    #[arg(long)]
    pub(crate) full: bool,
}

impl Arguments {
    pub(crate) fn chooses(&self, id: &str) -> bool {
        let matches = |filters: &[String]| filters.iter().any(|it| id.contains(it));
        (self.filters.is_empty() || matches(&self.filters)) && !matches(&self.skip)
    }
}
