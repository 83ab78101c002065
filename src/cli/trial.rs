//! `try`.

use std::path::PathBuf;

use anyhow::Context;

use super::{
    Output, Reported, Server,
    catalog::{is_yaml, read_input},
    output,
};
use crate::client::v1::{PutEntryRequest, TryProfileRequest};

#[derive(clap::Args)]
#[command(after_help = "Example:
  rackboot try worker worker.yaml --template ignition/worker.bu=worker.bu")]
pub struct Try {
    /// The profile's name
    name: String,
    /// The profile's file, or - for standard input
    file: PathBuf,
    /// A template to use in place of the server's copy; repeatable
    #[arg(long, value_name = "KIND/NAME=FILE", value_parser = output::parse_pair)]
    template: Vec<(String, String)>,
}

impl Try {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let template = |(path, file): &(String, String)| {
            let (kind, name) =
                path.split_once('/').with_context(|| format!("write {path:?} as KIND/NAME"))?;
            let (kind, name, contents) = (kind.into(), name.into(), read_input(file.as_ref())?);
            anyhow::Ok(PutEntryRequest { kind, name, contents, yaml: false })
        };
        let contents = read_input(&self.file)?;
        let request = TryProfileRequest {
            name: self.name,
            yaml: is_yaml(&self.file, &contents),
            contents,
            templates: self.template.iter().map(template).collect::<Result<_, _>>()?,
        };
        let faults = server.connect().await?.catalog().try_profile(request).await?;
        let faults = faults.into_inner().faults;
        output.either(&faults, || output::faults(&faults))?;
        anyhow::ensure!(faults.iter().all(|it| it.severity != "error"), Reported);
        Ok(())
    }
}
