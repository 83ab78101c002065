//! The ramdisk's list of kernel modules, in place of the files that depmod writes.

use std::collections::BTreeMap;

use wildmatch::WildMatch;

pub const DIRECTORY: &str = "/lib/modules";
pub const INDEX: &str = "/lib/modules/index";

/// What a module's `.modinfo` section says.
#[derive(Debug, Default, PartialEq)]
pub struct ModuleInfo {
    pub name: String,
    /// The names or aliases of what must be loaded first.
    pub needs: Vec<String>,
    pub aliases: Vec<String>,
    pub firmware: Vec<String>,
}

impl ModuleInfo {
    pub fn parse(section: &[u8]) -> Self {
        let mut info = Self::default();
        for (key, value) in
            String::from_utf8_lossy(section).split('\0').filter_map(|entry| entry.split_once('='))
        {
            match key {
                "name" => info.name = plain_name(value),
                "alias" => info.aliases.push(value.into()),
                "firmware" => info.firmware.push(value.into()),
                "depends" => {
                    info.needs.extend(value.split(',').filter(|n| !n.is_empty()).map(plain_name))
                }
                "softdep" => {
                    let words = value.split(' ').skip_while(|word| *word != "pre:").skip(1);
                    info.needs.extend(words.take_while(|word| *word != "post:").map(String::from));
                }
                _ => {}
            }
        }
        info
    }
}

/// The kernel takes a hyphen in a module's name for an underscore.
pub fn plain_name(name: &str) -> String {
    name.replace('-', "_")
}

/// What comes before an alias's first wildcard.
fn prefix(pattern: &str) -> &str {
    pattern.split(['*', '?', '[']).next().unwrap_or_default()
}

/// Lines of `PREFIX<tab>PATTERN<tab>FILE...`, sorted, so that a lookup parses only a few. The files are
/// the module's needs and then its own. A module's name is one of its patterns.
pub struct ModuleIndex<'a>(Vec<&'a str>);

impl<'a> ModuleIndex<'a> {
    /// `modules` are under the names of their files.
    pub fn write(modules: &BTreeMap<String, ModuleInfo>) -> String {
        let mut lines = Vec::new();
        for (file, info) in modules {
            let mut files = Vec::new();
            load_order(modules, file, &mut Vec::new(), &mut files);
            let files = files.join("\t");
            let patterns = info.aliases.iter().chain([&info.name]);
            lines.extend(patterns.map(|own| format!("{}\t{own}\t{files}\n", prefix(own))));
        }
        lines.sort();
        lines.concat()
    }

    pub fn read(text: &'a str) -> Self {
        Self(text.lines().collect())
    }

    /// For each module that answers to a name or a device's modalias, the files to load in order.
    pub fn find(&self, alias: &str) -> Vec<Vec<&'a str>> {
        let mut found = Vec::new();
        for start in (0..=alias.len()).filter_map(|end| alias.get(..end)) {
            let key = format!("{start}\t");
            let first = self.0.partition_point(|line| *line < key.as_str());
            for line in self.0[first..].iter().map_while(|line| line.strip_prefix(&key)) {
                let mut fields = line.split('\t');
                if fields.next().is_some_and(|pattern| WildMatch::new(pattern).matches(alias)) {
                    found.push(fields.collect());
                }
            }
        }
        found.dedup();
        found
    }
}

fn load_order<'a>(
    modules: &'a BTreeMap<String, ModuleInfo>,
    file: &'a str,
    seen: &mut Vec<&'a str>,
    order: &mut Vec<&'a str>,
) {
    if seen.contains(&file) {
        return;
    }
    seen.push(file);
    for need in &modules[file].needs {
        let by_name = modules.iter().find(|(_, info)| info.name == *need);
        let by_alias =
            modules.iter().filter(|(_, info)| by_name.is_none() && info.aliases.contains(need));
        for (needed, _) in by_name.into_iter().chain(by_alias) {
            load_order(modules, needed, seen, order);
        }
    }
    order.push(file);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_gets_each_driver_that_matches_after_all_that_it_needs() {
        let sections = [
            ("ahci.ko", "name=ahci\0depends=lib-ata\0alias=pci:v*d*bc01sc06*\0"),
            ("lib-ata.ko", "name=lib_ata\0depends=\0softdep=pre: crypto-sum post: igb\0"),
            ("sum.ko", "name=sum\0alias=crypto-sum\0depends=ahci\0"),
            ("igb.ko", "name=igb\0alias=pci:v8086d1521*\0firmware=igb.bin\0"),
        ];
        let modules =
            sections.map(|(file, text)| (file.into(), ModuleInfo::parse(text.as_bytes())));
        let text = ModuleIndex::write(&modules.into());
        let index = ModuleIndex::read(&text);
        assert_eq!(index.find("pci:v8086d2922bc01sc06i01"), [["sum.ko", "lib-ata.ko", "ahci.ko"]]);
        assert_eq!(index.find("pci:v8086d1521bc02sc00i00"), [["igb.ko"]]);
        assert_eq!(index.find("igb"), [["igb.ko"]]);
        assert!(index.find("igb2").is_empty() && index.find("pci:v8086d1522bc02").is_empty());
    }
}
