//! The executor's own interface: a process's input, signals and events. Each test runs on the local executor, and
//! on the same behind a socket pair.

use super::fixture::{Fixture, Sleeper, wait_until};
use prx_shell::executor::{
    Executor, InputMode, LocalExecutor, ProcessError, ProcessEvent, ProcessHandle, ProcessRequest, TerminalSize,
};
use prx_shell::{SetupError, Status, ToolError, ToolResult};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

type SharedExecutor = Arc<dyn Executor>;

/// Runs each of the async functions as a test of both executors.
macro_rules! test_both_executors {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::{Fixture, create_local_executor};

            #[tokio::test]
            async fn local() {
                let fixture = Fixture::new();
                super::$name(&fixture, create_local_executor(&fixture)).await;
            }

            #[cfg(feature = "remote")]
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn remote() {
                use prx_shell::executor::{RemoteExecutor, serve_executor};
                let fixture = Fixture::new();
                let (client_end, server_end) = tokio::net::UnixStream::pair().unwrap();
                tokio::spawn(serve_executor(create_local_executor(&fixture), server_end));
                let executor = RemoteExecutor::connect(client_end, "host").await.unwrap();
                super::$name(&fixture, std::sync::Arc::new(executor)).await;
            }
        }
    )*};
}

test_both_executors!(
    input_of_any_size_comes_back_as_exact_output,
    a_write_waits_for_the_command_and_fails_when_it_ends,
    unread_output_blocks_the_command,
    output_arrives_while_the_command_waits,
    unsupported_operations_give_typed_errors_and_a_drop_kills,
    the_executor_validates_a_request_itself,
    a_registry_runs_on_the_executor_that_it_is_given,
    an_unread_process_does_not_stall_the_others,
    a_request_is_resolved_checked_and_described,
    a_signal_reaches_the_shell_without_stopping_it,
);

pub fn create_local_executor(fixture: &Fixture) -> SharedExecutor {
    Arc::new(LocalExecutor::new(Arc::default(), Arc::new(fixture.dirs.clone())).unwrap())
}

async fn spawn_command(
    fixture: &Fixture,
    executor: &SharedExecutor,
    command: &str,
    input: InputMode,
) -> Box<dyn ProcessHandle> {
    let mut request = ProcessRequest::new(&fixture.workspace, command);
    (request.input, request.streams_output) = (input, true);
    executor.spawn_process(request).await.unwrap()
}

/// The streamed output and the result. Every wait is cancelled often, which must lose nothing.
pub async fn read_to_end(process: &dyn ProcessHandle) -> (Vec<u8>, ToolResult) {
    let mut output = Vec::new();
    loop {
        match timeout(Duration::from_millis(1), process.next_event()).await {
            Ok(Some(ProcessEvent::Output(bytes))) => output.extend_from_slice(&bytes),
            Ok(Some(ProcessEvent::Ended(result))) => return (output, *result),
            Ok(event) => panic!("unexpected {event:?}"),
            Err(_) => {}
        }
    }
}

async fn input_of_any_size_comes_back_as_exact_output(fixture: &Fixture, executor: SharedExecutor) {
    let process = spawn_command(fixture, &executor, "cat", InputMode::Pipe).await;
    let input: Vec<_> = (0..=250).cycle().take(8 << 20).collect();
    let write = async {
        process.write_input(&input).await.unwrap();
        process.close_input().await.unwrap();
        assert_eq!(process.write_input(b"late").await, Err(ProcessError::InputClosed));
    };

    let ((output, result), ()) = tokio::join!(read_to_end(&*process), write);

    assert!(output == input, "{} of {} bytes", output.len(), input.len());
    assert!(result.success && result.output.len() <= 1 << 20);
    assert_eq!(process.next_event().await, None);
    assert_eq!(process.write_input(b"late").await, Err(ProcessError::Ended));
    assert_eq!(process.send_signal(15).await, Err(ProcessError::Ended));
}

async fn a_write_waits_for_the_command_and_fails_when_it_ends(fixture: &Fixture, executor: SharedExecutor) {
    let process = spawn_command(fixture, &executor, "sleep 300", InputMode::Pipe).await;
    let input = vec![0; 4 << 20];
    let mut write = process.write_input(&input);
    assert!(timeout(Duration::from_millis(100), &mut write).await.is_err());

    process.stop();

    let ((_, result), written) = tokio::join!(read_to_end(&*process), write);
    assert_eq!(result.status, Status::Cancelled);
    assert!(matches!(written, Err(ProcessError::InputClosed | ProcessError::Ended)), "{written:?}");
}

async fn unread_output_blocks_the_command(fixture: &Fixture, executor: SharedExecutor) {
    let process = spawn_command(fixture, &executor, "head -c 20000000 /dev/zero; touch done", InputMode::Empty).await;
    let Some(ProcessEvent::Output(first_chunk)) = process.next_event().await else { panic!("no output") };
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(!fixture.has_file("done"));

    let (output, result) = read_to_end(&*process).await;
    assert!(result.success && fixture.has_file("done"));
    assert_eq!(first_chunk.len() + output.len(), 20_000_000);
}

async fn unsupported_operations_give_typed_errors_and_a_drop_kills(fixture: &Fixture, executor: SharedExecutor) {
    let sleeper = Sleeper::new();
    let process = spawn_command(fixture, &executor, &sleeper.0, InputMode::Empty).await;
    assert_eq!(process.get_info().backend, "landlock");
    assert_eq!(process.write_input(b"text").await, Err(ProcessError::NoInputPipe));
    assert_eq!(process.resize_terminal(TerminalSize { rows: 24, columns: 80 }).await, Err(ProcessError::NoTerminal));
    assert_eq!(process.send_signal(0).await, Err(ProcessError::InvalidSignal { signal: 0 }));

    wait_until(|| sleeper.is_alive()).await;
    drop(process);
    wait_until(|| !sleeper.is_alive()).await;
}

async fn the_executor_validates_a_request_itself(fixture: &Fixture, executor: SharedExecutor) {
    let mut unapproved = ProcessRequest::new(&fixture.workspace, "touch ran");
    unapproved.grants.hosts.push("example.com".into());
    assert!(matches!(executor.spawn_process(unapproved).await, Err(ToolError::Denied(_))));

    let link = fixture.outside.join("link");
    std::os::unix::fs::symlink(&fixture.dirs.home, &link).unwrap();
    for workspace in [&fixture.dirs.home, &link, &fixture.workspace.join("..")] {
        assert!(executor.spawn_process(ProcessRequest::new(workspace, "touch ran")).await.is_err(), "{workspace:?}");
    }
    assert!(!fixture.has_file("ran") && !fixture.has_file("../ran"));
}

async fn a_registry_runs_on_the_executor_that_it_is_given(fixture: &Fixture, executor: SharedExecutor) {
    let create_builder = || fixture.builder("security.sandbox.backend = 'none'").executor(executor.clone());
    assert_eq!(create_builder().build().unwrap().run("true").await.backend.as_deref(), Some("landlock"));
    assert!(matches!(create_builder().workspace("relative").build(), Err(SetupError::ExecutorWorkspace)));
    let with_backend = create_builder().backend(prx_landlock::Landlock::new());
    assert!(matches!(with_backend.build(), Err(SetupError::BackendWithExecutor)));
}

async fn an_unread_process_does_not_stall_the_others(fixture: &Fixture, executor: SharedExecutor) {
    let stalled = spawn_command(fixture, &executor, "head -c 20000000 /dev/zero; touch done", InputMode::Pipe).await;
    assert!(timeout(Duration::from_millis(50), stalled.write_input(&vec![0; 4 << 20])).await.is_err());
    let mut tasks = tokio::task::JoinSet::new();
    for index in 0..16 {
        let process = spawn_command(fixture, &executor, "cat", InputMode::Pipe).await;
        tasks.spawn(async move {
            let input = vec![index; 1 << 20];
            let write = async { process.write_input(&input).await.and(process.close_input().await) };
            let ((output, result), written) = tokio::join!(read_to_end(&*process), write);
            written.is_ok() && result.success && output == input
        });
    }
    assert_eq!(tasks.join_all().await, [true; 16]);
    assert!(!fixture.has_file("done"));
    stalled.close_input().await.unwrap();
    assert_eq!(read_to_end(&*stalled).await.0.len(), 20_000_000);
}

async fn a_request_is_resolved_checked_and_described(fixture: &Fixture, executor: SharedExecutor) {
    let workspace = executor.resolve_workspace(&fixture.workspace.join("../project"), None).await.unwrap();
    assert_eq!(workspace, fixture.workspace);
    assert!(executor.resolve_workspace("..".as_ref(), Some(&workspace)).await.is_err());
    assert!(executor.get_info().is_confined);

    let mut request = ProcessRequest::new(&workspace, format!("cat {}/file", fixture.outside.display()));
    request.cwd = Some("missing".into());
    assert!(matches!(executor.check_request(&request).await, Err(ToolError::Invalid(_))));
    request.cwd = None;
    request.grants.read.push(fixture.outside.display().to_string());
    executor.check_request(&request).await.unwrap();
    request.approved = Some(executor.describe_sandbox(&request).await.unwrap());
    let process = executor.spawn_process(request).await.unwrap();
    assert_eq!(read_to_end(&*process).await.1.output, "canary");
}

async fn a_signal_reaches_the_shell_without_stopping_it(fixture: &Fixture, executor: SharedExecutor) {
    let command = "trap 'echo caught; touch caught' USR1; touch ready; until read line; do :; done; echo $line";
    let process = spawn_command(fixture, &executor, command, InputMode::Pipe).await;
    wait_until(|| fixture.has_file("ready")).await;

    process.send_signal(nix::libc::SIGUSR1).await.unwrap();

    wait_until(|| fixture.has_file("caught")).await;
    process.write_input(b"continued\n").await.unwrap();
    let (_, result) = read_to_end(&*process).await;
    assert_eq!((result.exit_code, &*result.output), (Some(0), "caught\ncontinued\n"));
}

async fn output_arrives_while_the_command_waits(fixture: &Fixture, executor: SharedExecutor) {
    let process = spawn_command(fixture, &executor, "cat", InputMode::Pipe).await;
    // All but the first follow an event so closely that they are held back for more output, which never comes.
    for line in ["one\n", "two\n", "three\n"] {
        process.write_input(line.as_bytes()).await.unwrap();
        let event = timeout(Duration::from_secs(30), process.next_event()).await.unwrap();
        assert_eq!(event, Some(ProcessEvent::Output(line.into())));
    }
}
