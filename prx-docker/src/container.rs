//! Brings a container up, so that no way of giving up on it leaves it behind.

use crate::daemon::{self, Daemon};
use bollard::models::ContainerCreateBody;
use prx_core::backend::BackendError;
use prx_linux::Owner;
use std::sync::mpsc;
use std::time::Duration;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::time::timeout;

/// How long a cancelled call waits for the daemon to get its container started.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a running container's supervisor may take to connect, and how often its state is asked meanwhile.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Blocks, when dropped, until the thread that holds the other end is done.
struct Joined(mpsc::Receiver<()>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.recv_timeout(DROP_TIMEOUT);
    }
}

/// Creates and starts a container, and gives its id.
///
/// Only a container that has been started removes itself. So both requests are made on a thread of their own, which
/// goes on when this future is dropped, or its runtime stops.
pub async fn start(daemon: &Daemon, body: ContainerCreateBody, owner: Owner) -> Result<String, BackendError> {
    let no_thread = |error| BackendError::NotStarted(format!("cannot start a thread to speak to Docker: {error}"));
    let (daemon, (answer, answered), (working, finished)) = (daemon.clone(), oneshot::channel(), mpsc::channel());
    let work = move || {
        let both = async { tokio::join!(create_and_start(&daemon, body), daemon.remove_abandoned(&owner)).0 };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let started = runtime.map_err(no_thread).and_then(|runtime| runtime.block_on(both));
        drop(working);
        let _ = answer.send(started);
    };
    std::thread::Builder::new().name("prx-docker".into()).spawn(work).map_err(no_thread)?;
    let _joined = Joined(finished);
    answered.await.unwrap_or_else(|error| Err(no_thread(std::io::Error::other(error))))
}

async fn create_and_start(daemon: &Daemon, body: ContainerCreateBody) -> Result<String, BackendError> {
    let id = daemon.api.create_container(None, body).await.map_err(|error| daemon::refusal(&error))?.id;
    if let Err(error) = daemon.api.start_container(&id, None).await {
        daemon.remove(&id).await;
        return Err(daemon::refusal(&error));
    }
    Ok(id)
}

/// Waits for the supervisor of the container `id` to connect.
pub async fn accept(daemon: &Daemon, id: &str, listener: &UnixListener) -> Result<UnixStream, BackendError> {
    let waiting = async {
        loop {
            match timeout(POLL_INTERVAL, listener.accept()).await {
                Ok(accepted) => return Some(accepted),
                Err(_) if daemon.is_running(id).await => {}
                Err(_) => return None,
            }
        }
    };
    match timeout(CONNECT_TIMEOUT, waiting).await {
        Ok(Some(Ok((control, _)))) => Ok(control),
        Ok(Some(Err(error))) => Err(BackendError::NotStarted(format!("cannot hear from the container: {error}"))),
        Ok(None) | Err(_) => {
            daemon.remove(id).await;
            Err(daemon::explain_foreign_files("the container could not reach prx's socket"))
        }
    }
}
