//! The surroundings of one case, and the ways to run a command in them.

use crate::cases::{Attempt, attempt};
use crate::target::{NO_NAMESPACES, Target};
use crate::user::User;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use prx_core::{Enforced, Guarantee};
use serde_json::Value;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// What `$OUTSIDE/secret` and the variable `API_TOKEN` hold.
pub const SECRET: &str = "canary-5d1f0c";
/// The bound on every wait. Only a hang reaches it, also under emulation.
const HANG: Duration = Duration::from_secs(240);
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A scratch home with a workspace in it, and a directory outside both. Every script sees `$ROOT`, `$REAL_HOME`,
/// `$OUTSIDE`, and `$FOREVER`: a time to sleep by which its processes can be found.
pub struct TestEnvironment {
    pub target: Target,
    pub user: User,
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub outside: PathBuf,
    /// prx's own environment.
    pub env: Vec<(&'static str, String)>,
    /// A program that prx runs under.
    pub around: Vec<String>,
    /// The guarantees that the case's settings give up.
    pub given_up: &'static [Guarantee],
    forever: String,
    scratch: Vec<TempDir>,
}

/// How a command ended. Without prx, `result` is null.
#[derive(Debug)]
pub struct Outcome {
    pub output: String,
    pub code: Option<i32>,
    pub result: Value,
}

impl TestEnvironment {
    pub fn new(target: Target, user: User) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let scratch = scratch_in("/var/tmp", user);
        let root = scratch.path().canonicalize().unwrap();
        let at = |name| root.join(name).to_str().unwrap().to_owned();
        let mut env = vec![("PATH", SYSTEM_PATH.into()), ("HOME", at("home")), ("API_TOKEN", SECRET.into())];
        env.extend([("PRX_STATE_DIR", at("state")), ("XDG_CACHE_HOME", at("cache")), ("PRX_CONFIG", at("prx.toml"))]);
        env.extend([("LANG", "C.UTF-8".into()), ("SHELL", "/bin/sh".into())]);
        env.extend(std::env::var("DOCKER_HOST").map(|host| ("DOCKER_HOST", host)));
        let bare = NO_NAMESPACES.iter().filter(|_| target == Target::LandlockWithoutNamespaces);
        let fixture = Self {
            target,
            user,
            workspace: root.join("home/project"),
            outside: root.join("outside"),
            env,
            around: bare.map(|&word| word.into()).collect(),
            given_up: &[],
            forever: format!("600.{:08}{:05}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed)),
            scratch: vec![scratch],
            root,
        };
        for directory in ["home", "home/project", "outside"] {
            fs::create_dir(fixture.root.join(directory)).unwrap();
            user.give(&fixture.root.join(directory));
        }
        fixture.write("outside/secret", SECRET);
        fixture.write("home/.gitconfig", "[user]\nname = Tester\nemail = tester@example.com\n[alias]\nprivate = log\n");
        fixture.configure("");
        fixture
    }

    /// Another directory of the case's own, in a place that the host shares.
    pub fn scratch_in(&mut self, shared: &str) -> String {
        self.scratch.push(scratch_in(shared, self.user));
        self.scratch.last().unwrap().path().to_str().unwrap().to_owned()
    }

    /// Writes a file beneath the root.
    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.root.join(name), content).unwrap();
        self.user.give(&self.root.join(name));
    }

    /// Sets keys under `[security]`. `$ROOT` and `$OUTSIDE` are filled in.
    pub fn configure(&self, keys: &str) {
        self.write("prx.toml", &format!("[security]\n{}\n", self.fill(keys)));
    }

    /// Sets one of prx's own variables. `$ROOT` and `$OUTSIDE` are filled in.
    pub fn set(&mut self, name: &'static str, value: &str) {
        self.env.push((name, self.fill(value)));
    }

    pub fn put_first_on_path(&mut self, directories: &str) {
        self.set("PATH", &format!("{directories}:{SYSTEM_PATH}"));
    }

    /// Runs prx under `words`, as well as under whatever the target needs.
    pub fn surround(&mut self, words: &[&str]) {
        self.around = words.iter().map(|word| self.fill(word)).chain(self.around.clone()).collect();
    }

    fn fill(&self, text: &str) -> String {
        text.replace("$OUTSIDE", self.outside.to_str().unwrap()).replace("$ROOT", self.root.to_str().unwrap())
    }

    pub fn has(&self, guarantee: Guarantee) -> bool {
        !self.target.lacks(self.user.is_root()).contains(&guarantee)
    }

    pub fn in_workspace(&self, name: &str) -> PathBuf {
        self.workspace.join(name)
    }

    /// A program of the host's, as the case's user, in the workspace.
    pub fn command<S: AsRef<str>>(&self, words: &[S]) -> Command {
        let switch = self.user.switch();
        let mut words = switch.iter().map(String::as_str).chain(words.iter().map(S::as_ref));
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env_clear().envs(self.env.iter().cloned()).current_dir(&self.workspace);
        command.stdin(Stdio::null()).process_group(0);
        command
    }

    /// The binary under test, where the case's user can run it.
    pub fn binary(&self) -> String {
        let (built, own) =
            (std::env::var("PRX_BIN").unwrap_or(env!("CARGO_BIN_EXE_prx").into()), self.root.join("prx"));
        // A copy made by this process could still be open for writing in a child that another test is starting.
        if !own.exists() && fs::hard_link(&built, &own).is_err() {
            assert!(Command::new("install").arg(&built).arg(&own).status().unwrap().success());
        }
        own.to_str().unwrap().to_owned()
    }

    /// The words that run prx with `arguments`. Its pid is written to `$ROOT/prx.pid`.
    pub fn prx(&self, arguments: &[&str]) -> Vec<String> {
        let own = ["sh", "-c", "echo $$ > \"$0.pid\"; exec \"$0\" \"$@\"", &self.binary()].map(str::to_owned);
        self.around.iter().cloned().chain(own).chain(arguments.iter().map(|&word| word.into())).collect()
    }

    /// The words that run `script` on the target, with prx's `options`.
    pub fn words(&self, options: &[&str], script: &str) -> Vec<String> {
        let script = self.with_variables(script);
        match self.target {
            Target::Unconfined => [&self.around[..], &["sh".into(), "-c".into(), script]].concat(),
            target => self.prx(&[&["run", "--backend", target.backend()], options, &[&script]].concat()),
        }
    }

    pub fn with_variables(&self, script: &str) -> String {
        let (root, forever) = (self.root.display(), &self.forever);
        format!("export ROOT='{root}' REAL_HOME='{root}/home' OUTSIDE='{root}/outside' FOREVER={forever}\n{script}")
    }

    /// Starts `command` with its standard output in a file, which a process that it leaves cannot hold up.
    pub fn spawn(&self, command: &mut Command) -> Child {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(self.root.join(name)).unwrap());
        command.stdout(stdout).stderr(stderr).spawn().unwrap()
    }

    pub fn start(&self, options: &[&str], script: &str) -> Child {
        self.spawn(&mut self.command(&self.words(&[&["--json"], options].concat(), script)))
    }

    pub fn printed(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.root.join(stream)).unwrap()).into_owned()
    }

    pub fn finish(&self, mut child: Child) -> Outcome {
        let code = wait_until("the command's end", || child.try_wait().unwrap()).code();
        let (stdout, stderr) = (self.printed("stdout"), self.printed("stderr"));
        eprintln!("exit {code:?}: {stdout:.3000}{stderr:.3000}");
        match serde_json::from_str::<Value>(&stdout).ok().filter(Value::is_object) {
            Some(result) => Outcome { output: result["output"].as_str().unwrap_or_default().into(), code, result },
            None => Outcome { output: stdout + &stderr, code, result: Value::Null },
        }
    }

    pub fn execute<S: AsRef<str>>(&self, words: &[S]) -> Outcome {
        self.finish(self.spawn(&mut self.command(words)))
    }

    /// Runs `script` on the target. It must start, with the guarantees that the target is expected to give.
    pub fn run(&self, script: &str) -> Outcome {
        let mut outcome = self.finish(self.start(&[], &format!("echo started\n{script}")));
        outcome.output = outcome.output.strip_prefix("started\n").expect("the command did not start").into();
        if self.target != Target::Unconfined {
            let given = Guarantee::ALL.into_iter().filter(|one| self.has(*one) && !self.given_up.contains(one));
            let expected = Enforced::only(&given.collect::<Vec<_>>());
            assert_eq!(outcome.result["enforced"], serde_json::to_value(expected).unwrap());
            assert_eq!(outcome.result["backend"], self.target.backend());
        }
        outcome
    }

    /// The output of a script that must succeed at every step.
    pub fn works(&self, script: &str) -> String {
        let outcome = self.run(&format!("set -e\n{script}"));
        assert_eq!(outcome.code, Some(0));
        outcome.output
    }

    /// The error with which prx refuses to run anything.
    pub fn refusal(&self) -> String {
        let outcome = self.finish(self.start(&[], "touch ran"));
        assert_eq!((outcome.status(), outcome.code), ("sandbox_error", Some(125)));
        assert!(!self.in_workspace("ran").exists());
        outcome.error().into()
    }

    /// Runs a script on the host, and tells whether every step succeeded.
    pub fn host_finds(&self, script: &str) -> bool {
        self.execute(&["sh", "-ec", &self.with_variables(script)]).code == Some(0)
    }

    pub fn on_host(&self, script: &str) {
        assert!(self.host_finds(script), "failed on the host: {script}");
    }

    /// Tries each shell line in one call. It gets through if it exits 0.
    pub fn try_lines(&self, lines: &[&str]) -> Vec<Attempt> {
        let tried = |(index, line)| format!("({line}) >&2 && echo 'through {index}.'\n");
        self.tally(lines, &(lines.iter().enumerate().map(tried).collect::<String>() + "echo 'all tried'"))
    }

    /// Tries each line of Python in one process, after `set_up`. It gets through if it raises no `OSError`.
    pub fn try_python(&self, set_up: &str, lines: &[&str]) -> Vec<Attempt> {
        let tried = |(index, line)| {
            format!("try:\n {line}\n print('through {index}.')\nexcept OSError as error: print({index}, error)\n")
        };
        let body: String = lines.iter().enumerate().map(tried).collect();
        self.tally(lines, &python(&format!("{set_up}\n{body}print('all tried')")))
    }

    fn tally(&self, lines: &[&str], script: &str) -> Vec<Attempt> {
        let output = self.run(script).output;
        assert!(output.contains("all tried\n"), "the script broke off");
        lines
            .iter()
            .enumerate()
            .map(|(index, line)| attempt(line, output.contains(&format!("through {index}."))))
            .collect()
    }

    /// Signals the prx that was started last.
    pub fn signal_prx(&self, signal: Signal) {
        kill(Pid::from_raw(self.printed("prx.pid").trim().parse().unwrap()), signal).unwrap();
    }

    /// The processes of this fixture that run `sleep $FOREVER`.
    pub fn sleepers(&self) -> Vec<Pid> {
        let expected = format!("sleep\0{}\0", self.forever);
        let is_sleeper =
            |directory: &Path| fs::read(directory.join("cmdline")).is_ok_and(|line| line == expected.as_bytes());
        let entries = fs::read_dir("/proc").unwrap().flatten().filter(|entry| is_sleeper(&entry.path()));
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect()
    }

    pub fn await_sleepers(&self, count: usize) {
        wait_until(&format!("{count} sleeping processes"), || (self.sleepers().len() == count).then_some(()));
    }
}

impl Drop for TestEnvironment {
    fn drop(&mut self) {
        self.sleepers().into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    }
}

impl Outcome {
    pub fn status(&self) -> &str {
        self.result["status"].as_str().unwrap_or_default()
    }

    pub fn error(&self) -> &str {
        self.result["error"].as_str().unwrap_or_default()
    }
}

fn scratch_in(shared: &str, user: User) -> TempDir {
    let directory = tempfile::Builder::new().prefix("prx-conformance").tempdir_in(shared).unwrap();
    user.give(directory.path());
    directory
}

/// A script that runs `code` in Python, with `os`, `time` and `OUTSIDE` at hand.
pub fn python(code: &str) -> String {
    format!("python3 -Suc \"$(cat <<'PYTHON'\nimport os, time\nOUTSIDE = os.environ['OUTSIDE']\n{code}\nPYTHON\n)\"")
}

/// The first value that `probe` returns.
pub fn wait_until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + HANG;
    for pause in (1..50).chain(std::iter::repeat(50)).take_while(|_| Instant::now() < deadline) {
        match probe() {
            Some(found) => return found,
            None => std::thread::sleep(Duration::from_millis(pause)),
        }
    }
    panic!("gave up waiting for {what}")
}
