//! Opening and closing a volume.

use std::fs::{DirBuilder, OpenOptions, Permissions};
use std::io::Write;
use std::ops::Deref;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::rows::{Ino, VolumeRow};
use super::{Filer, cache, compact, history, identity, lease, node, packer};
use crate::error::{At, Error, Result};
use crate::packs::Packs;
use crate::settings::{self, Settings, VolumePath};
use crate::store::{self, Router, Store};

const EMBEDDED_SETTINGS: &str = r#"# The settings of this vastfs volume. Relative paths start at this folder.

[sqlite]
path = "meta.db"

[data]
url = "."
"#;

/// What a process means to do with a volume. The default only looks.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// For `status` and for messages, such as `mount /home/users`.
    pub role: String,
    /// It changes names, attributes or content. While it runs, other processes cache only briefly.
    pub writes: bool,
    /// It makes the volume if there is none.
    pub creates: bool,
    /// It refuses settings that disagree with the layout, and if it `writes`, adopts what is new in them.
    pub applies_settings: bool,
    /// It runs for long, so it compacts, expires history, and finishes what other processes leave.
    pub maintains: bool,
    /// It opens a store that is older than the data root, in order to repair the volume.
    pub allows_rollback: bool,
    /// How stale its reads may be beside other writers; at most [`lease::MAX_CACHE_AGE`].
    pub cache_age: Duration,
    /// Super-large directories beyond those in the settings.
    pub super_large: Vec<VolumePath>,
}

impl Options {
    /// For a process that serves users, and writes: a mount or a gateway.
    pub fn serving(role: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            writes: true,
            creates: true,
            applies_settings: true,
            maintains: true,
            ..Self::default()
        }
    }
}

/// An open volume. Dropping it closes it, but only [`close`](Self::close) can report an error.
pub struct Volume {
    filer: Arc<Filer>,
    /// This call to `open` made it.
    pub is_new: bool,
    is_open: bool,
}

impl Deref for Volume {
    type Target = Arc<Filer>;

    fn deref(&self) -> &Arc<Filer> {
        &self.filer
    }
}

impl Volume {
    /// Gives a missing or empty directory the settings of an embedded volume. A volume or a TOML file is left as it is.
    pub fn prepare_directory(path: &Path) -> Result<()> {
        let file = path.join(settings::FILE_NAME);
        if path.is_file() || path.extension().is_some_and(|extension| extension == "toml") || file.exists() {
            return Ok(());
        }
        path.parent().map_or(Ok(()), |parent| std::fs::create_dir_all(parent).at(parent))?;
        DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)?;
        let folder = std::fs::File::open(path).at(path)?;
        folder.lock().at(path)?;
        let draft = file.with_extension("tmp");
        let is_foreign = |entry: std::fs::DirEntry| entry.file_name() != "lost+found" && entry.path() != draft;
        if file.exists() {
            return Ok(());
        }
        if path.read_dir().at(path)?.any(|entry| entry.map_or(true, is_foreign)) {
            let (path, name) = (path.display(), settings::FILE_NAME);
            return Err(Error::Refused(format!(
                "{path} holds files but no {name}, so it is no volume; name an empty or new directory"
            )));
        }
        folder.set_permissions(Permissions::from_mode(0o700)).at(path)?;
        let mut out = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft).at(&draft)?;
        out.write_all(EMBEDDED_SETTINGS.as_bytes()).and_then(|()| out.sync_all()).at(&draft)?;
        std::fs::rename(&draft, &file).and_then(|()| folder.sync_all()).at(&file)
    }

    pub fn open(settings: Settings, options: Options) -> Result<Self> {
        Self::open_with(settings, options, |store| store)
    }

    /// Opens with each store passed through `wrap`, which lets tests count its calls or make it fail.
    pub fn open_with(
        settings: Settings,
        options: Options,
        wrap: impl Fn(Arc<dyn Store>) -> Arc<dyn Store>,
    ) -> Result<Self> {
        let root = settings.data.open()?;
        let backend = &settings.stores[0].backend;
        if let Some(path) =
            backend.local_path().filter(|path| !options.creates && matches!(path.try_exists(), Ok(false)))
        {
            return Err(Error::Refused(format!(
                "there is no volume in {} yet; the first mount, serve or import makes one, or restore it from a backup",
                path.display()
            )));
        }
        let main = wrap(store::open(backend)?);
        let (volume, is_new) = identity::establish(&main, &*root, &settings, options.creates)?;
        let adopts = options.applies_settings && options.writes;
        let locations = number_stores(&settings, &volume, adopts)?;
        let mut stores = vec![main];
        for location in &locations[1..] {
            let store = settings.stores.iter().find(|store| store.location == *location).ok_or_else(|| {
                Error::Refused(format!(
                    "{location} has a store of its own in this volume but not in {}; add it back",
                    settings.volume.display()
                ))
            })?;
            stores.push(wrap(store::open(&store.backend)?));
        }
        let filer = Arc::new(Filer {
            packs: Packs::new(root, volume.id, settings.compression),
            store_count: stores.len() as u8,
            store: Arc::new(Router(stores)),
            inbox: packer::Inbox::new(settings.is_local()),
            settings,
            options,
            past: OnceLock::new(),
            held: Default::default(),
            cache: cache::RowCache::new(),
            turns: cache::stripes(),
            numbers: node::Numbers::new(),
            lease: lease::Lease::new(volume),
            files: Default::default(),
            waiters: Default::default(),
            chores: Default::default(),
        });
        filer.check_stores(filer.options.allows_rollback)?;
        let volume = Self { filer, is_new, is_open: true };
        match volume.start(&locations, adopts) {
            Ok(()) => Ok(volume),
            // It has nothing to finish, and must not mark the data root for stores that it may not have in hand.
            Err(error) => {
                let _ = volume.abandon();
                Err(error)
            }
        }
    }

    fn start(&self, locations: &[VolumePath], adopts: bool) -> Result<()> {
        let epoch = self.confirmed_state()?.volume.epoch;
        self.spawn("lease", |filer| filer.run_keeper())?;
        self.await_epoch(epoch)?;
        if self.options.applies_settings {
            self.adopt_layout(locations, adopts)?;
        }
        if self.options.maintains {
            self.store.warm();
        }
        self.start_chores()?;
        history::start(self)?;
        compact::start(self)
    }

    /// Flushes open files, drains the inbox, makes all of it durable, and ends the lease.
    pub fn close(mut self) -> Result<()> {
        self.finish()
    }

    /// Stops as a killed process would, leaving its work for others to adopt.
    pub fn abandon(mut self) -> Result<()> {
        self.is_open = false;
        self.stop_threads();
        self.end_lease()
    }

    fn finish(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_open) {
            return Ok(());
        }
        // What cannot be packed now is safe in the inbox, and the next process packs it.
        if let Err(error) = self.finish_chores() {
            log::warn!("some work is left for the next process: {error}");
        }
        self.stop_threads();
        let marked =
            if self.options.writes && !self.options.allows_rollback { self.advance_data_epoch() } else { Ok(()) };
        if let Err(error) = marked {
            log::warn!("marking the data root: {error}");
        }
        let synced = if self.options.writes { self.store.sync() } else { Ok(()) };
        if self.options.maintains
            && let Err(error) = self.store.tidy(false)
        {
            log::warn!("giving space back: {error}");
        }
        synced.and(self.end_lease())
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            log::warn!("closing the volume: {error}");
        }
    }
}

/// The location of each store by its number: those that the volume has, then, if `adopts`, the new ones.
fn number_stores(settings: &Settings, volume: &VolumeRow, adopts: bool) -> Result<Vec<VolumePath>> {
    let new = settings
        .stores
        .iter()
        .map(|store| &store.location)
        .filter(|location| adopts && !volume.locations.contains(location));
    let locations = Vec::from_iter(volume.locations.iter().chain(new).cloned());
    if locations.is_empty() || locations.len() > Ino::MAX_STORES {
        return Err(Error::Refused(format!("a volume has from 1 to {} stores", Ino::MAX_STORES)));
    }
    Ok(locations)
}
