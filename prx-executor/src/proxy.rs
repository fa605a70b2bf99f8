//! The host's side of a command's connections to the listed hosts.

use prx_core::{Config, ToolError};
#[cfg(feature = "proxy")]
pub(crate) use with_proxy::{CommandProxy, check_hosts};
#[cfg(not(feature = "proxy"))]
pub(crate) use without_proxy::{CommandProxy, check_hosts};

/// Refuses an entry of `allow_hosts` that cannot be used, with its line.
pub(crate) fn check_allow_hosts(config: &Config) -> Result<(), ToolError> {
    for (index, host) in config.network.allow_hosts.iter().enumerate() {
        if let Err(cause) = check_hosts(std::slice::from_ref(host)) {
            let error = config.error_at(&["network", "allow_hosts", &index.to_string()], cause);
            return Err(ToolError::Invalid(error.to_string()));
        }
    }
    Ok(())
}

#[cfg(feature = "proxy")]
mod with_proxy {
    use crate::events::EventQueue;
    use prx_core::backend::Launch;
    use prx_core::executor::ProcessEvent;
    use prx_core::plan::{Network, Plan};
    use prx_core::result::Blocked;
    use prx_core::tool::{Event, Observer};
    use prx_egress::{HostRules, Proxy};
    use std::net::TcpStream;
    use std::sync::Arc;

    /// The sandbox's own servers, unless they are listed. Every other loopback address goes to the proxy, where it
    /// stands for the host's.
    const LOOPBACK_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

    /// Refuses what is no host pattern.
    pub fn check_hosts(hosts: &[String]) -> Result<(), String> {
        HostRules::parse(hosts).map(drop).map_err(|error| error.to_string())
    }

    /// The proxy of one command, if it has one.
    pub struct CommandProxy(Option<Proxy>);

    impl CommandProxy {
        /// Creates the proxy that the sandbox reaches on `port`, and names it in the environment of `launch`.
        pub fn open(plan: &Plan, port: Option<u16>, events: &Arc<EventQueue>, launch: &mut Launch) -> Self {
            let (Network::Proxy(hosts), Some(port)) = (&plan.network, port) else { return Self(None) };
            let url = format!("http://127.0.0.1:{port}");
            let rules = HostRules::parse(hosts).ok();
            let is_unlisted = |host: &&str| !rules.as_ref().is_some_and(|rules| rules.lists(host));
            let no_proxy = LOOPBACK_HOSTS.into_iter().filter(is_unlisted).collect::<Vec<_>>().join(",");
            for (name, value) in [("http_proxy", &*url), ("https_proxy", &*url), ("no_proxy", &*no_proxy)] {
                launch.env.extend([name.into(), name.to_uppercase()].map(|name| (name.into(), value.into())));
            }
            Self(rules.map(|rules| Proxy::new(rules, Some(create_observer(Arc::clone(events))))))
        }

        pub fn serve_connection(&self, connection: TcpStream) {
            if let Some(proxy) = &self.0 {
                proxy.serve(connection);
            }
        }

        /// Ends every connection, and returns the destinations that were refused.
        pub fn close(self) -> Vec<Blocked> {
            self.0.as_ref().map(Proxy::blocked).unwrap_or_default()
        }
    }

    fn create_observer(events: Arc<EventQueue>) -> Observer {
        Arc::new(move |event| {
            if let Event::Connection { target, refused } = event {
                events.push_event(ProcessEvent::Connection { target: target.into(), refused: refused.map(Into::into) });
            }
        })
    }
}

#[cfg(not(feature = "proxy"))]
mod without_proxy {
    use crate::error::build_feature_error;
    use crate::events::EventQueue;
    use prx_core::backend::Launch;
    use prx_core::plan::Plan;
    use prx_core::result::Blocked;
    use std::net::TcpStream;
    use std::sync::Arc;

    /// Refuses any host.
    pub fn check_hosts(hosts: &[String]) -> Result<(), String> {
        if hosts.is_empty() { Ok(()) } else { Err(build_feature_error("a listed host", "proxy").to_string()) }
    }

    /// No command has a proxy in this build.
    pub struct CommandProxy;

    impl CommandProxy {
        pub fn open(_: &Plan, _: Option<u16>, _: &Arc<EventQueue>, _: &mut Launch) -> Self {
            Self
        }

        pub fn serve_connection(&self, _: TcpStream) {}

        pub fn close(self) -> Vec<Blocked> {
            Vec::new()
        }
    }
}
