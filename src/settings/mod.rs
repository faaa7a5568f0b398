//! The settings file: which stores and which data root make up a volume, and how it is shown.

mod path;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{At, Error, Result};
use crate::packs::{Compression, DataUrl};
use crate::store::Backend;
use crate::table::Table;
pub use path::{MAX_NAME_BYTES, VolumePath, is_name, show};

/// The settings file inside an embedded volume.
pub const FILE_NAME: &str = "vastfs.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;
const STORE_KINDS: [&str; 3] = ["sqlite", "redis", "cassandra"];
const SECRET_KEYS: [&str; 3] = ["url", "password", "sentinelPassword"];

#[derive(Debug, Clone)]
pub struct Settings {
    /// What the user gave as VOLUME, for messages.
    pub volume: PathBuf,
    /// The main store first, then the others by their locations.
    pub stores: Vec<StoreSettings>,
    pub data: DataUrl,
    pub compression: Compression,
    pub mount_root: Option<VolumePath>,
    /// How long replaced rows are kept; zero keeps only what snapshots need. `None` means as stored.
    pub history_keep: Option<Duration>,
    /// Tables that belong to a layer above, which reads them itself: `[s3]` and `[metrics]`.
    pub s3: toml::Table,
    pub metrics: toml::Table,
    /// The folder at which relative paths start.
    pub base: PathBuf,
}

#[derive(Debug, Clone)]
pub struct StoreSettings {
    pub backend: Backend,
    /// The root for the main store.
    pub location: VolumePath,
    /// Full paths. `None` means as stored.
    pub super_large: Option<Vec<VolumePath>>,
}

impl Settings {
    /// Where the settings of VOLUME are, which is a volume directory or a TOML file.
    pub fn file_of(volume: &Path) -> PathBuf {
        if volume.is_dir() { volume.join(FILE_NAME) } else { volume.into() }
    }

    /// Whether no store and no data root is reached over the network.
    pub fn is_local(&self) -> bool {
        self.stores.iter().all(|store| store.backend.local_path().is_some()) && self.data.local_path().is_some()
    }

    pub fn load(volume: &Path) -> Result<Self> {
        let file = Self::file_of(volume);
        if !file.try_exists().at(&file)? {
            let (volume, file) = (volume.display(), file.display());
            return Err(Error::Refused(format!(
                "{volume} is not a volume: there is no {file}; name a volume's own directory, or its settings file"
            )));
        }
        let in_file = |why: &dyn std::fmt::Display| Error::Refused(format!("{}: {why}", file.display()));
        let mut bytes = Vec::new();
        std::fs::File::open(&file).and_then(|open| open.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).at(&file)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(in_file(&"it is over 1 MiB, so it is no settings file"));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| in_file(&"it is not UTF-8 text; name a TOML file saved as UTF-8, or a volume's directory"))?;
        let absolute = std::path::absolute(&file).at(&file)?;
        Self::parse(&text, volume, absolute.parent().unwrap_or(&absolute)).map_err(|error| in_file(&error))
    }

    pub fn parse(text: &str, volume: &Path, base: &Path) -> Result<Self> {
        let values = text.parse().map_err(|error| syntax_error(text, &error))?;
        let mut top = Table::new("the top level", values);
        let mut store_tables = Vec::new();
        for kind in STORE_KINDS {
            store_tables.extend(top.optional(kind)?.map(|table| (kind, table)));
        }
        let (mut data, mut mount, mut history) = (top.table("data")?, top.table("mount")?, top.table("history")?);
        let (s3, metrics) = (top.optional("s3")?.unwrap_or_default(), top.optional("metrics")?.unwrap_or_default());
        top.finish()?;
        let settings = Self {
            volume: volume.into(),
            stores: read_stores(store_tables, base)?,
            data: DataUrl::from_table(&mut data, base)?,
            compression: data.optional("compression")?.unwrap_or_default(),
            mount_root: mount.optional("root")?,
            history_keep: read_keep(&mut history)?,
            s3,
            metrics,
            base: base.into(),
        };
        [data, mount, history].into_iter().try_for_each(Table::finish)?;
        Ok(settings)
    }

    /// The files and directories of this host that hold the volume's rows and packs.
    pub fn data_paths(&self) -> impl Iterator<Item = &Path> {
        self.stores.iter().filter_map(|store| store.backend.local_path()).chain(self.data.local_path())
    }

    /// Those, and VOLUME itself.
    pub fn local_paths(&self) -> impl Iterator<Item = &Path> {
        self.data_paths().chain([self.volume.as_path()])
    }

    /// The store that holds what is at `path`.
    pub fn store_of(&self, path: &VolumePath) -> &StoreSettings {
        self.stores.iter().rfind(|store| path.starts_with(&store.location)).unwrap_or(&self.stores[0])
    }
}

/// The parser's own report quotes the line, which may hold a secret, and is blind to what comes of copying a page.
fn syntax_error(text: &str, error: &toml::de::Error) -> Error {
    let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
    let number = before.split(|&byte| byte == b'\n').count();
    let line = text.lines().nth(number - 1).unwrap_or_default().trim_start_matches('\u{feff}');
    let code = line.split('#').next().unwrap_or_default();
    let why = if line.starts_with("```") {
        "this is a Markdown code fence; remove it, and the one at the end"
    } else if line.contains('\r') {
        "a line ends in a lone carriage return; save the file with Unix or Windows line ends"
    } else if code.contains(|c: char| (c.is_whitespace() && !c.is_ascii()) || c == '\u{200b}') {
        "it holds a no-break or invisible space; type the line again with plain spaces"
    } else if code.contains(['“', '”', '‘', '’']) {
        "it holds curly quotes; type straight ones"
    } else {
        error.message()
    };
    Error::Refused(format!("line {number}: {why}"))
}

fn read_keep(history: &mut Table) -> Result<Option<Duration>> {
    let Some(text) = history.optional::<String>("keep")? else { return Ok(None) };
    if text.trim() == "0" {
        return Ok(Some(Duration::ZERO));
    }
    let exact = |span: jiff::Span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours())?.try_into();
    let keep = text.trim().parse().and_then(exact);
    keep.map(Some)
        .map_err(|_| history.bad("keep", format!(r#"{text:?} is not a time in weeks or less, such as "7d" or "36h""#)))
}

fn read_stores(tables: Vec<(&str, toml::Table)>, base: &Path) -> Result<Vec<StoreSettings>> {
    let mut stores = Vec::new();
    for (kind, table) in tables {
        // `url = { env = "…" }` is a table too, but a secret and not a store.
        let is_secret = |name: &str, table: &toml::Table| {
            SECRET_KEYS.contains(&name) || (table.len() == 1 && table.keys().all(|key| key == "env" || key == "file"))
        };
        let (named, own): (toml::Table, toml::Table) =
            table.into_iter().partition(|(name, value)| value.as_table().is_some_and(|table| !is_secret(name, table)));
        if !own.is_empty() || named.is_empty() {
            stores.push(read_store(kind, Table::new(format!("[{kind}]"), own), base)?);
        }
        for (name, value) in named {
            let toml::Value::Table(table) = value else { continue };
            stores.push(read_store(kind, Table::new(format!("[{kind}.{}]", name.escape_debug()), table), base)?);
        }
    }
    stores.sort_by(|a, b| a.location.cmp(&b.location));
    if let Some(pair) = stores.windows(2).find(|pair| pair[0].location == pair[1].location) {
        let location = &pair[0].location;
        return Err(Error::Refused(format!(
            "two stores are at {location}; give each store but the main one its own `location`"
        )));
    }
    if !stores.first().is_some_and(|store| store.location.is_root()) {
        return Err(Error::Refused(
            "there is no main store; add [sqlite], [redis] or [cassandra], with no `location`".into(),
        ));
    }
    Ok(stores)
}

fn read_store(kind: &str, mut table: Table, base: &Path) -> Result<StoreSettings> {
    let location: VolumePath = table.optional("location")?.unwrap_or_default();
    let relative: Option<Vec<VolumePath>> = table.optional("superLargeDirectories")?;
    let super_large = relative.map(|paths| paths.iter().map(|path| location.append(path)).collect());
    let backend = Backend::from_table(kind, &mut table, base)?;
    table.finish()?;
    Ok(StoreSettings { backend, location, super_large })
}

#[cfg(test)]
mod tests;
