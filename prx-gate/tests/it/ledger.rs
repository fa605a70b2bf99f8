//! The ledger over time, at size, and across releases.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prx_core::{Status, ToolCall, ToolResult};
use prx_gate::ledger::*;
use rusqlite::Connection;
use serde_json::json;
use std::fs;
use std::time::Duration;
use tempfile::TempDir;

const HOUR: Duration = Duration::from_secs(3600);

struct LedgerFixture {
    ledger: Ledger,
    dir: TempDir,
}

impl LedgerFixture {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { ledger: Ledger::new(dir.path()), dir }
    }

    fn execute_sql(&self, statements: &str) {
        Connection::open(self.dir.path().join("ledger.db")).unwrap().execute_batch(statements).unwrap();
    }

    fn advance_clock(&self, time: Duration) {
        let time = time.as_millis();
        self.execute_sql(&format!(
            "UPDATE entries SET expires_at = expires_at - {time}, prune_at = prune_at - {time};
             UPDATE standing SET until = until - {time}"
        ));
    }

    fn expect_follow(&self, call: &NewCall) -> Request {
        match self.ledger.admit(call).unwrap() {
            Admission::Follow(request) => *request,
            Admission::Start(run) => panic!("{run:?} started"),
        }
    }

    fn expect_start(&self, call: &NewCall) -> Run {
        match self.ledger.admit(call).unwrap() {
            Admission::Start(run) => run,
            Admission::Follow(request) => panic!("{request:?} did not start"),
        }
    }

    fn create_approved(&self, call: &NewCall, duration: Option<Duration>) -> Request {
        self.ledger.approve(&self.expect_follow(call).id, &build_decider(), duration).unwrap()
    }
}

fn build_decider() -> Decider {
    Decider::new("reviewer")
}

/// A supervised call. An empty `key` is none.
fn build_supervised_call(command: &str, key: &str) -> NewCall {
    NewCall {
        executor: None,
        call: ToolCall::shell(command),
        comment_argument: Some("reason"),
        workspace: "/project".into(),
        agent: String::new(),
        key: (!key.is_empty()).then(|| key.to_owned()),
        caller: "test".into(),
        requirement: ApprovalRequirement::Review {
            reason: "it is supervised".into(),
            review: json!({"network": "none"}),
        },
        holder: None,
        audited: false,
        followed_id: None,
    }
}

fn build_allowed_call(command: &str, key: &str) -> NewCall {
    NewCall { requirement: ApprovalRequirement::None, ..build_supervised_call(command, key) }
}

#[test]
fn a_request_that_is_undecided_or_unused_for_a_day_is_rejected() {
    let fixture = LedgerFixture::new();
    let (undecided, unused) = (
        fixture.expect_follow(&build_supervised_call("a", "")),
        fixture.create_approved(&build_supervised_call("b", "k"), None),
    );
    fixture.advance_clock(23 * HOUR);
    assert_eq!(fixture.ledger.count(&Filter::open()).unwrap(), 2);
    fixture.advance_clock(HOUR);
    assert!(matches!(
        fixture.ledger.approve(&undecided.id, &build_decider(), None),
        Err(LedgerError::WrongState { .. })
    ));
    assert!(
        fixture.ledger.show(&undecided.id).unwrap().to_result().error.unwrap().contains("undecided after 24 hours")
    );
    let repeat = fixture.expect_follow(&build_supervised_call("b", "k"));
    assert!(repeat.id == unused.id && repeat.to_result().error.unwrap().contains("unused after 24 hours"));
    assert_eq!(fixture.expect_follow(&build_supervised_call("a", "")).state, State::Pending);
}

#[test]
fn a_rejection_and_an_approval_for_a_time_both_expire() {
    let fixture = LedgerFixture::new();
    let rejected = fixture
        .ledger
        .reject(&fixture.expect_follow(&build_supervised_call("a", "")).id, &build_decider().because("no"))
        .unwrap();
    fixture.create_approved(&build_supervised_call("b", ""), Some(HOUR));
    fixture.expect_start(&build_supervised_call("b", "")).finish(&ToolResult::ok("")).unwrap();
    fixture.advance_clock(HOUR / 2);
    assert_eq!(fixture.expect_follow(&build_supervised_call("a", "")).id, rejected.id);
    fixture.expect_start(&build_supervised_call("b", "")).finish(&ToolResult::ok("")).unwrap();
    fixture.advance_clock(HOUR / 2);
    let again = fixture.expect_follow(&build_supervised_call("a", ""));
    assert_eq!((again.state, &again.earlier[0].id), (State::Pending, &rejected.id));
    assert_eq!(fixture.expect_follow(&build_supervised_call("b", "")).state, State::Pending);
}

#[test]
fn pruning_drops_results_and_keeps_keys() {
    let fixture = LedgerFixture::new();
    fixture.expect_start(&build_allowed_call("a", "k")).finish(&ToolResult::ok("output")).unwrap();
    fixture.ledger.reject(&fixture.expect_follow(&build_supervised_call("b", "")).id, &build_decider()).unwrap();
    fixture.expect_start(&build_allowed_call("c", "unknown")).begin();
    fixture.advance_clock(RETENTION - HOUR);
    fixture.ledger.prune().unwrap();
    assert_eq!(fixture.expect_follow(&build_allowed_call("a", "k")).to_result().output, "output");

    fixture.advance_clock(HOUR);
    fixture.expect_follow(&build_supervised_call("a new entry prunes", ""));
    let pruned = fixture.expect_follow(&build_allowed_call("a", "k"));
    assert!(pruned.arguments.is_null() && pruned.to_result().replayed && pruned.to_result().output.is_empty());
    assert!(matches!(fixture.ledger.admit(&build_allowed_call("other", "k")), Err(LedgerError::KeyReused { .. })));
    assert_eq!(fixture.expect_follow(&build_allowed_call("c", "unknown")).arguments["command"], "c");
    assert_eq!(fixture.ledger.count(&Filter::all()).unwrap(), 3);
}

#[test]
fn a_run_that_is_dropped_before_it_begins_is_released() {
    let fixture = LedgerFixture::new();
    let id = fixture.create_approved(&build_supervised_call("a", ""), None).id;
    drop(fixture.expect_start(&build_supervised_call("a", "")));
    fixture.expect_start(&build_supervised_call("a", "")).begin();
    assert_eq!(fixture.ledger.get_state(&id).unwrap(), Some(State::Unknown));
}

#[test]
fn a_ledger_that_was_removed_is_not_written_to() {
    let fixture = LedgerFixture::new();
    fixture.expect_follow(&build_supervised_call("a", ""));
    fs::remove_file(fixture.dir.path().join("ledger.db")).unwrap();
    let id = fixture.expect_follow(&build_supervised_call("b", "")).id;
    let requests = Ledger::new(fixture.dir.path()).list(&Filter::all()).unwrap().requests;
    assert_eq!(Vec::from_iter(requests.into_iter().map(|request| request.id)), [id]);
}

#[test]
fn the_log_stays_small_under_short_lived_processes() {
    let fixture = LedgerFixture::new();
    for number in 0..100 {
        Ledger::new(fixture.dir.path()).admit(&build_supervised_call(&number.to_string(), "")).unwrap();
    }
    assert!(fs::metadata(fixture.dir.path().join("ledger.db-wal")).unwrap().len() < 400 << 10);
}

#[test]
fn a_call_reads_little_of_a_large_ledger() {
    let entries = if std::env::var("PRX_TEST_SCALE").is_ok_and(|scale| scale == "full") { 1_000_000 } else { 30_000 };
    let fixture = LedgerFixture::new();
    fixture.expect_start(&build_allowed_call("true", "first")).finish(&ToolResult::ok("")).unwrap();
    // The worst case: all are the same call.
    fixture.execute_sql(&format!(
        "PRAGMA cache_size = -200000;
         WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {entries})
         INSERT INTO entries SELECT NULL, lower(hex(randomblob(8))), call_id, agent, n, tool, identity, effect,
             binding, iif(n % 2, 'done', 'rejected'), steps, holder, replaced_by, staged, change, audited, created_at,
             updated_at, expires_at, prune_at FROM numbers, (SELECT * FROM entries LIMIT 1);
         PRAGMA wal_checkpoint(TRUNCATE)"
    ));
    let bytes_read = || -> u64 {
        fs::read_to_string("/proc/thread-self/io").unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let (fixture, before) = (LedgerFixture { ledger: Ledger::new(fixture.dir.path()), ..fixture }, bytes_read());
    fixture.expect_start(&build_allowed_call("true", "new")).finish(&ToolResult::ok("")).unwrap();
    fixture.create_approved(&build_supervised_call("true", ""), Some(HOUR));
    fixture.expect_start(&build_supervised_call("true", "")).finish(&ToolResult::ok("")).unwrap();
    fixture.expect_follow(&build_supervised_call("other", ""));
    assert_eq!(fixture.ledger.list(&Filter::open()).unwrap().requests.len(), 1);
    assert_eq!(fixture.ledger.list(&Filter { limit: 10, ..Filter::all() }).unwrap().requests.len(), 10);
    assert!(fixture.ledger.list_open_changes().unwrap().is_empty());
    let read = bytes_read() - before;
    assert!(read < 400 << 10, "{read} bytes");
}

#[test]
fn a_database_of_format_1_keeps_its_meaning() {
    let fixture = LedgerFixture::new();
    fs::write(fixture.dir.path().join("ledger.db"), include_bytes!("../fixtures/ledger-v1.db")).unwrap();
    let status = |call: &NewCall| fixture.expect_follow(call).to_result().status;
    assert_eq!(fixture.expect_follow(&build_allowed_call("done", "done")).to_result().output, "stored output");
    assert!(
        fixture
            .expect_follow(&build_supervised_call("rejected", "rejected"))
            .to_result()
            .error
            .unwrap()
            .contains("stored reason")
    );
    assert_eq!(
        (status(&build_supervised_call("pending", "")), status(&build_supervised_call("running", "running"))),
        (Status::Pending, Status::Unknown)
    );
    for approved in [
        build_supervised_call("approved", ""),
        build_supervised_call("covered", ""),
        build_supervised_call("covered", ""),
    ] {
        fixture.expect_start(&approved).finish(&ToolResult::ok("")).unwrap();
    }
    assert_eq!(fixture.ledger.count(&Filter::open()).unwrap(), 2);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    /// Whatever callers and reviewers do in whatever order, each start has a permission of its own.
    #[test]
    fn nothing_starts_without_its_own_approval(operations in prop::collection::vec((0..8, 0..3_usize), 1..40), limit in 1..4_u32) {
        let fixture = LedgerFixture::new();
        let calls = [build_supervised_call("a", ""), build_supervised_call("a", "k"), build_supervised_call("b", "l")];
        let (mut ids, mut permits, mut effects) = ([const { String::new() }; 3], [0; 3], [0; 3]);
        for (operation, index) in operations {
            let id = &ids[index];
            match operation {
                0..4 => match fixture.ledger.admit(&calls[index]).unwrap() {
                    // A keyed call's rejection can answer the keyless one.
                    Admission::Follow(request) if request.key != calls[index].key => {}
                    Admission::Follow(request) => ids[index] = request.id,
                    Admission::Start(run) if operation == 0 => drop(run),
                    Admission::Start(mut run) => {
                        permits[index] -= 1;
                        if operation == 1 {
                            run.begin();
                        } else {
                            effects[index] += 1;
                            run.finish(&ToolResult::ok("")).unwrap();
                        }
                    }
                },
                4 | 5 => permits[index] += i32::from(fixture.ledger.approve(id, &build_decider(), None).is_ok()),
                6 => permits[index] += i32::from(fixture.ledger.resolve(id, &build_decider(), false).is_ok()),
                _ => prop_assert!(fixture.ledger.reject(id, &build_decider()).is_err() || permits[index] == 0),
            }
            prop_assert!((0..=1).contains(&permits[index]) && effects[1] <= 1 && effects[2] <= 1);
        }

        let (mut paged, mut filter) = (Vec::new(), Filter { limit, ..Filter::all() });
        while paged.is_empty() || filter.cursor.is_some() {
            let page = fixture.ledger.list(&filter).unwrap();
            filter.cursor = page.next;
            paged.push(page.requests);
        }
        prop_assert_eq!(paged.concat(), fixture.ledger.list(&Filter::all()).unwrap().requests);
    }
}

#[test]
fn a_call_that_its_tool_denies_keeps_its_approval() {
    let (fixture, call) = (LedgerFixture::new(), build_supervised_call("send", "k"));
    fixture.create_approved(&call, None);
    fixture.expect_start(&call).finish(&ToolResult::failed(Status::Denied, "the host is not listed")).unwrap();
    fixture.expect_start(&call).finish(&ToolResult::ok("sent")).unwrap();
    assert_eq!(fixture.expect_follow(&call).to_result().output, "sent");
}
