use std::thread::{self, JoinHandle};

use crate::{Context, Error, Stop};

/// A thread that is told to stop, and awaited, when this is dropped. It starts in the network
/// namespace of the thread that spawns it.
#[derive(Debug)]
pub struct Worker {
    stop: Stop,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// Starts `work`, which must return soon after its [`Stop`] is given.
    pub fn spawn(name: &str, work: impl FnOnce(&Stop) + Send + 'static) -> Result<Self, Error> {
        let stop = Stop::new()?;
        let order = stop.clone();
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || work(&order));
        Ok(Self { stop, thread: Some(thread.cannot(format!("start the {name} thread"))?) })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.give();
        if let Some(thread) = self.thread.take() {
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}
