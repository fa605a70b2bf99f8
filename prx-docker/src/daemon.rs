//! The questions that prx asks the Docker daemon, and what its refusals mean.

use crate::spec::OWNER_LABEL;
use bollard::errors::Error;
use bollard::query_parameters::{EventsOptions, InspectImageOptions, ListContainersOptions, RemoveContainerOptions};
use futures_util::StreamExt;
use prx_core::backend::BackendError;
use prx_core::config::DockerConfig;
use prx_linux::Owner;
use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::{Duration, SystemTime};
use tokio::time::timeout;

/// How long the daemon may take to answer a simple question.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// A container that has not started after this long never will, whoever made it.
const NEVER_STARTS: Duration = Duration::from_secs(600);
const DOCKERFILE: &str = "packaging/Dockerfile";

/// A daemon that has answered, and agreed on a version of the API.
#[derive(Debug, Clone)]
pub struct Daemon {
    pub api: bollard::Docker,
}

impl Daemon {
    /// Finds it as the `docker` command does: by `DOCKER_HOST`, the current context or the default socket.
    pub async fn connect() -> Result<Self, BackendError> {
        let api = bollard::Docker::connect_with_defaults().map_err(|error| unreachable(&error))?;
        let agreed = timeout(REQUEST_TIMEOUT, api.negotiate_version()).await.unwrap_or(Err(Error::RequestTimeoutError));
        let api = agreed.map_err(|error| unreachable(&error))?;
        let version = api.client_version();
        if (version.major_version, version.minor_version) < (1, 41) {
            let why =
                format!("the Docker daemon speaks API {version}, and prx needs 1.41; install Docker 20.10 or later");
            return Err(BackendError::Unavailable(why));
        }
        Ok(Self { api })
    }

    /// The `PATH` that `image` sets, if it sets one.
    pub async fn read_image_path(&self, image: &str) -> Result<Option<String>, BackendError> {
        match self.api.inspect_image(image, None::<InspectImageOptions>).await {
            Ok(found) => {
                let variables = found.config.and_then(|config| config.env).unwrap_or_default();
                Ok(variables.iter().find_map(|variable| variable.strip_prefix("PATH=")).map(str::to_owned))
            }
            Err(Error::DockerResponseServerError { status_code: 404, .. }) => Err(missing_image(image)),
            Err(error) => Err(refusal(&error)),
        }
    }

    pub async fn is_running(&self, name: &str) -> bool {
        self.api
            .inspect_container(name, None)
            .await
            .is_ok_and(|found| found.state.and_then(|s| s.running) == Some(true))
    }

    /// Whether the kernel killed a process at the memory limit of a container that has gone, or is about to.
    pub async fn ran_out_of_memory(&self, name: &str, created: SystemTime) -> bool {
        let filters = Some(filters(&[("container", &[name]), ("event", &["oom", "destroy"])]));
        let since = Some(seconds(created).saturating_sub(1).to_string());
        let mut events = std::pin::pin!(self.api.events(Some(EventsOptions { since, until: None, filters })));
        matches!(timeout(REQUEST_TIMEOUT, events.next()).await, Ok(Some(Ok(event))) if event.action.as_deref() == Some("oom"))
    }

    /// A failure is left to a later [`sweep`](Self::sweep).
    pub async fn remove(&self, name: &str) {
        let options = RemoveContainerOptions { force: true, v: true, ..RemoveContainerOptions::default() };
        let _ = self.api.remove_container(name, Some(options)).await;
    }

    /// Removes the containers that a killed prx created and never started. Those that started remove themselves.
    pub async fn remove_abandoned(&self, owner: &Owner) {
        let filters = Some(filters(&[("label", &[OWNER_LABEL]), ("status", &["created"])]));
        let options = ListContainersOptions { all: true, filters, ..ListContainersOptions::default() };
        let long_ago = seconds(SystemTime::now() - NEVER_STARTS) as i64;
        for found in self.api.list_containers(Some(options)).await.unwrap_or_default() {
            let mark = found.labels.as_ref().and_then(|labels| labels.get(OWNER_LABEL));
            let is_left =
                mark.is_some_and(|mark| owner.is_abandoned(mark)) || found.created.is_some_and(|at| at < long_ago);
            if let Some(id) = found.id.filter(|_| is_left) {
                self.remove(&id).await;
            }
        }
    }
}

fn filters(pairs: &[(&str, &[&str])]) -> HashMap<String, Vec<String>> {
    pairs.iter().map(|(key, values)| ((*key).into(), values.iter().map(|&value| value.into()).collect())).collect()
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// What a failure to make or start a container means.
pub fn refusal(error: &Error) -> BackendError {
    let Error::DockerResponseServerError { message, .. } = error else { return unreachable(error) };
    let message = message.trim().trim_end_matches('.');
    if message.contains("bind source path does not exist") {
        return explain_foreign_files(message);
    }
    let way_out = if message.contains(crate::bootstrap::INSIDE) && message.contains("permission denied") {
        "prx needs a daemon that runs as root, and an XDG_CACHE_HOME that is not mounted noexec"
    } else {
        "check [security.sandbox.docker] and [security.resources]"
    };
    BackendError::NotStarted(format!("Docker refused the container ({message}); {way_out}"))
}

/// The refusal for a daemon whose files are not this process's.
pub fn explain_foreign_files(sign: &str) -> BackendError {
    BackendError::NotStarted(format!(
        "the Docker daemon cannot see the workspace and prx's cache as prx does ({sign}), which happens when it is \
         remote, in a virtual machine or outside prx's own container; point DOCKER_HOST at a daemon that has the same \
         files at the same paths, or use another backend"
    ))
}

fn missing_image(image: &str) -> BackendError {
    let build = format!("`docker build -t {image} - < {DOCKERFILE}` in prx's source or release archive");
    BackendError::Unavailable(if image == DockerConfig::default().image {
        format!("the Docker image {image} is missing; build it with {build}")
    } else {
        format!(
            "the Docker image {image} of security.sandbox.docker.image is missing; fetch it with `docker pull \
             {image}`, or build prx's own under that name with {build}"
        )
    })
}

fn unreachable(error: &Error) -> BackendError {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let cause = causes.last().unwrap_or(error);
    let is_denied = cause.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::PermissionDenied);
    let way_out = match error {
        Error::UnsupportedURISchemeError { .. } => "set DOCKER_HOST to a unix:// or tcp:// address on this machine",
        _ if is_denied => "add this user to the `docker` group, and log in again",
        _ => "start it, or set DOCKER_HOST to its socket",
    };
    let place = std::env::var("DOCKER_HOST").map(|host| format!(" at DOCKER_HOST={host}")).unwrap_or_default();
    BackendError::Unavailable(format!("cannot reach the Docker daemon{place} ({cause}); {way_out}"))
}
