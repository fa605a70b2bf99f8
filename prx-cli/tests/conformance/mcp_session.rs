//! `prx mcp`, and as much of a client as calls need.

use crate::docker;
use crate::fixture::{TestEnvironment, wait_until};
use crate::target::Target;
use serde_json::{Value, json};
use std::fs::File;
use std::io::Write;
use std::process::{Child, Stdio};
use std::time::Duration;

const RESPONSE_FILE: &str = "responses";

pub struct McpSession<'a> {
    fixture: &'a TestEnvironment,
    prx: Child,
    request_count: u64,
}

impl<'a> McpSession<'a> {
    pub fn open(fixture: &'a TestEnvironment) -> Self {
        let mut command = fixture.command(&fixture.prx(&["mcp", "--backend", fixture.target.backend()]));
        // The fixture's own output files are replaced by each command that a case runs on the host.
        command.stdin(Stdio::piped()).stdout(File::create(fixture.root.join(RESPONSE_FILE)).unwrap());
        command.stderr(File::create(fixture.root.join("diagnostics")).unwrap());
        let mut session = Self { fixture, prx: command.spawn().unwrap(), request_count: 0 };
        let client = json!({ "name": "conformance", "version": "1" });
        let parameters = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        let request_id = session.send_request("initialize", parameters);
        session.wait_for_result(request_id);
        session.send_message(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        session
    }

    fn send_message(&mut self, message: &Value) {
        writeln!(self.prx.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn send_request(&mut self, method: &str, parameters: Value) -> u64 {
        self.request_count += 1;
        let id = self.request_count;
        self.send_message(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": parameters }));
        id
    }

    fn send_shell_call(&mut self, command: &str, is_background: bool) -> u64 {
        let arguments = json!({ "command": self.fixture.with_variables(command), "background": is_background });
        self.send_request("tools/call", json!({ "name": "shell", "arguments": arguments }))
    }

    /// Sends a call without waiting, and returns its request's id.
    pub fn send_call(&mut self, command: &str) -> u64 {
        self.send_shell_call(command, false)
    }

    pub fn wait_for_result(&self, request_id: u64) -> Value {
        let response = wait_until("a response", || {
            let printed = self.fixture.printed(RESPONSE_FILE);
            let mut responses = printed.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            responses.find(|response| response["id"] == request_id)
        });
        let result = response["result"]["structuredContent"].clone();
        eprintln!("{result}");
        result
    }

    pub fn run_call(&mut self, command: &str) -> Value {
        let request_id = self.send_call(command);
        self.wait_for_result(request_id)
    }

    /// The output of a command that must succeed.
    pub fn read_output(&mut self, command: &str) -> String {
        let result = self.run_call(command);
        assert_eq!(result["success"], true, "{command}");
        result["output"].as_str().unwrap().to_owned()
    }

    /// The call's result, once prx has had the time to prepare for the next.
    pub fn run_and_idle(&mut self, command: &str) -> Value {
        let result = self.run_call(command);
        std::thread::sleep(Duration::from_millis(300));
        result
    }

    pub fn start_job(&mut self, command: &str) -> Value {
        let request_id = self.send_shell_call(command, true);
        self.wait_for_result(request_id)
    }

    pub fn close_and_assert_clean(mut self) {
        drop(self.prx.stdin.take());
        wait_until("prx's exit", || self.prx.try_wait().unwrap());
        self.fixture.await_sleepers(0);
        if self.fixture.target == Target::Docker {
            docker::await_no_container(self.fixture);
        }
    }
}
