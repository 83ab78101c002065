//! The flags of the commands that read a spreadsheet.

use crate::document::sheet::Choices;

#[derive(clap::Args)]
pub struct SheetFlags {
    /// The worksheet to read, if a workbook has several that list machines
    #[arg(long, value_name = "NAME")]
    worksheet: Option<String>,
    /// Import this column as a label, which any machine can read; '*' is every column that does not seem to hold passwords
    #[arg(long, value_name = "HEADING")]
    label: Vec<String>,
    /// Leave this column out
    #[arg(long, value_name = "HEADING")]
    skip: Vec<String>,
    /// Read a column as if it had another heading, as in 'Kennwort=BMC Password'
    #[arg(long, value_name = "HEADING=HEADING", value_parser = super::output::parse_pair)]
    column: Vec<(String, String)>,
}

impl From<SheetFlags> for Choices {
    fn from(SheetFlags { worksheet, label, skip, column }: SheetFlags) -> Self {
        Self { worksheet, columns: column, labels: label, skipped: skip }
    }
}
