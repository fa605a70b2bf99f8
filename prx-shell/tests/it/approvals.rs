//! Keys, the approval callback, and calls that a server holds.

use crate::support::{Probe, TestEnvironment, wait_for_condition};
use prx_shell::approvals::{Answer, Approvals, Approver, Decider, Filter, State};
use prx_shell::{CallOptions, Registry, Status, ToolCall, Wait};
use serde_json::json;
use std::time::Duration;
use tokio::task::JoinSet;

fn create_supervised_registry() -> (TestEnvironment, Probe, Registry) {
    let (fixture, probe) = (TestEnvironment::new(), Probe { is_supervised: true, ..Probe::default() });
    let tools = fixture.builder("").tool(probe.clone()).build().unwrap();
    (fixture, probe, tools)
}

fn build_no_wait_options() -> CallOptions {
    CallOptions::new().wait(Wait::No)
}

async fn create_approved_request(tools: &Registry, call: ToolCall, options: CallOptions) -> String {
    let id = tools.call_with(call, options).await.approval_id.unwrap();
    tools.approvals().approve(&id, Decider::new("reviewer")).await.unwrap().id
}

#[tokio::test]
async fn a_callback_answers_requests() {
    let (fixture, probe, _) = create_supervised_registry();
    let approver = Approver::new("callback", |request| async move {
        if request.arguments["then"] == "ok" { Answer::Approve } else { Answer::Reject("not that".into()) }
    });
    let tools = fixture.builder("").tool(probe.clone()).approver(approver).build().unwrap();
    let result = tools.call(Probe::call("ok")).await;
    assert!(result.success && !result.replayed, "{result:?}");
    let request = tools.approvals().show(result.approval_id.as_ref().unwrap()).await.unwrap();
    assert_eq!((request.state, &*request.decisions[0].by, request.result), (State::Done, "callback", Some(result)));

    let result = tools.call(Probe::call("other")).await;
    assert!(result.status == Status::Rejected && result.error.unwrap().contains("not that"));
    assert_eq!(probe.runs(), 1);
}

#[tokio::test]
async fn a_bounded_wait_returns_pending_and_the_same_call_picks_up_the_decision() {
    let (_world, probe, tools) = create_supervised_registry();
    let silent = Approver::new("nobody", |_| std::future::pending());
    let options = CallOptions::new().wait(Wait::For(Duration::from_millis(20))).approver(silent);
    let id = create_approved_request(&tools, Probe::call("ok"), options.clone()).await;
    assert_eq!(tools.call_with(Probe::call("ok"), options).await.approval_id, Some(id));
    assert_eq!(probe.runs(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_callers_of_one_key_share_one_run() {
    let (fixture, probe, tools) = create_supervised_registry();
    let mut callers = JoinSet::new();
    for _ in 0..64 {
        let tools = tools.clone();
        callers.spawn(async move { tools.call_with(Probe::call("ok"), CallOptions::new().key("k")).await });
    }
    let reviewer = Approvals::new(fixture.dirs.clone());
    let mut watch = reviewer.watch();
    let request = loop {
        watch.changed().await.unwrap();
        if let Some(request) = reviewer.list(Filter::open()).await.unwrap().requests.pop() {
            break request;
        }
    };
    reviewer.approve(&request.id, Decider::new("reviewer")).await.unwrap();
    let results = callers.join_all().await;
    assert!(results.iter().all(|result| result.success));
    assert_eq!((results.iter().filter(|result| !result.replayed).count(), probe.runs()), (1, 1));
}

#[tokio::test]
async fn a_failure_before_the_start_consumes_neither_approval_nor_key() {
    let (fixture, probe, tools) = create_supervised_registry();
    create_approved_request(&tools, Probe::call("ok"), build_no_wait_options()).await;
    *probe.is_out_of_order.lock().unwrap() = true;
    assert_eq!(tools.call_with(Probe::call("ok"), build_no_wait_options()).await.status, Status::SandboxError);
    assert!(tools.call_with(Probe::call("ok"), build_no_wait_options()).await.success);

    let tools = fixture.builder("security.tool_policy.tools.probe = 'allow'").tool(probe.clone()).build().unwrap();
    *probe.is_out_of_order.lock().unwrap() = true;
    assert_eq!(tools.call_with(Probe::call("ok"), build_no_wait_options().key("k")).await.status, Status::SandboxError);
    assert!(tools.call_with(Probe::call("corrected"), build_no_wait_options().key("k")).await.success);
}

#[tokio::test]
async fn an_unknown_call_runs_again_only_when_a_person_says_so_and_keeps_its_id() {
    let (_world, probe, tools) = create_supervised_registry();
    let id = create_approved_request(&tools, Probe::call("unknown"), build_no_wait_options().key("k")).await;
    for _ in 0..2 {
        let result = tools.call_with(Probe::call("unknown"), build_no_wait_options().key("k")).await;
        assert!(result.status == Status::Unknown && result.error.unwrap().contains(&format!("resolve {id}")));
    }
    assert_eq!(probe.runs(), 1);
    tools.approvals().resolve(&id, Decider::new("reviewer"), false).await.unwrap();
    tools.call_with(Probe::call("unknown"), build_no_wait_options().key("k")).await;
    tools.approvals().resolve(&id, Decider::new("reviewer"), true).await.unwrap();
    let result = tools.call_with(Probe::call("unknown"), build_no_wait_options().key("k")).await;
    assert!(result.success && result.replayed, "{result:?}");
    let calls = probe.calls.lock().unwrap();
    assert_eq!((calls.len(), &calls[0].call_id), (2, &calls[1].call_id));
}

#[tokio::test]
async fn a_dropped_call_is_unknown_even_to_its_own_process_and_under_a_standing_approval() {
    let (_world, probe, tools) = create_supervised_registry();
    let id = tools.call_with(Probe::call("hang"), build_no_wait_options()).await.approval_id.unwrap();
    tools.approvals().approve_for(&id, Decider::new("reviewer"), Duration::from_secs(3600)).await.unwrap();
    let meanwhile = async {
        wait_for_condition("the start", || probe.runs() == 1).await;
        tools.approvals().show(&id).await.unwrap().state
    };
    tokio::select! {
        result = tools.call(Probe::call("hang")) => panic!("{result:?}"),
        state = meanwhile => assert_eq!(state, State::Running),
    }
    assert_eq!((tools.call(Probe::call("hang")).await.status, probe.runs()), (Status::Unknown, 1));
}

#[tokio::test]
async fn agents_share_no_key_and_no_approval() {
    let (_world, probe, tools) = create_supervised_registry();
    for options in [build_no_wait_options(), build_no_wait_options().key("k")] {
        let id = create_approved_request(&tools, Probe::call("ok"), options.clone().agent("one")).await;
        let other = tools.call_with(Probe::call("ok"), options.agent("two")).await;
        assert!(other.status == Status::Pending && other.approval_id != Some(id));
    }
    let filter = Filter { agent: Some("two".into()), ..Filter::open() };
    assert_eq!((tools.approvals().count(filter).await.unwrap(), probe.runs()), (2, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_call_survives_its_server_and_runs_once() {
    let (fixture, probe, tools) = create_supervised_registry();
    let call = ToolCall::new("probe", json!({"amount": 0.1 + 0.2, "tiny": 2.638_344_616_030_823e-256}));
    let id = create_approved_request(&tools, call.clone(), build_no_wait_options().holder("server").agent("one")).await;
    drop(tools);

    let restarted = fixture.builder("").tool(probe.clone()).build().unwrap();
    let held = Filter { states: vec![State::Approved], holder: Some("server".into()), ..Filter::open() };
    assert_eq!(restarted.approvals().list(held).await.unwrap().requests[0].id, id);
    let resume = || restarted.resume(&id, CallOptions::new());
    let (request, ..) = tokio::join!(restarted.approvals().wait(&id, Duration::from_secs(60)), resume(), resume());
    assert_eq!(request.unwrap().unwrap().to_result().output, call.arguments.to_string());
    assert!(resume().await.replayed);
    assert_eq!((probe.runs(), restarted.approvals().count(Filter::open()).await.unwrap()), (1, 0));
}

#[tokio::test]
async fn a_held_call_that_policy_now_denies_is_no_longer_held() {
    let (fixture, probe, tools) = create_supervised_registry();
    let id = create_approved_request(&tools, Probe::call("ok"), build_no_wait_options().holder("server")).await;
    let stricter = fixture.builder("security.tool_policy.tools.probe = 'deny'").tool(probe.clone()).build().unwrap();
    assert_eq!(stricter.resume(&id, CallOptions::new()).await.status, Status::Denied);
    let request = tools.approvals().show(&id).await.unwrap();
    assert_eq!((request.to_result().status, request.holder, probe.runs()), (Status::Denied, None, 0));
}

#[tokio::test]
async fn arguments_that_could_not_be_read_back_are_refused() {
    let (_world, _, tools) = create_supervised_registry();
    let deep = (0..200).fold(json!(1), |inner, _| json!({ "a": inner }));
    assert_eq!(tools.call(ToolCall::new("probe", deep)).await.status, Status::SandboxError);
    assert!(tools.approvals().list(Filter::all()).await.unwrap().requests.is_empty());
}
