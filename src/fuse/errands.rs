//! Work that waits for other requests to be answered, as dropping a file's pages waits for reads and writes of them. No
//! worker may do it, since all of them could come to wait at once.

use std::sync::mpsc::{Sender, channel};

use crate::error::{Error, Result};

type Errand = Box<dyn FnOnce() + Send>;

/// Each errand stands for a request that the kernel waits on, which bounds the queue. The thread ends with the mount.
pub struct Errands(Sender<Errand>);

impl Errands {
    pub fn start() -> Result<Self> {
        let (sender, queue) = channel::<Errand>();
        let thread = std::thread::Builder::new().name("errands".into());
        let started = thread.spawn(move || queue.into_iter().for_each(|errand| errand()));
        started.map(|_| Self(sender)).map_err(Error::no_thread)
    }

    pub fn run(&self, errand: impl FnOnce() + Send + 'static) {
        // Were the thread gone, dropping the errand's reply would answer with an error.
        let _ = self.0.send(Box::new(errand));
    }
}
