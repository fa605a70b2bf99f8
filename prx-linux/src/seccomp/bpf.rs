//! Turns rules into a BPF program that finds a system call by bisection.
//!
//! The kernel runs a new filter once for every call number, to cache the answers, so a list would slow each start.

/// What happens to a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allow,
    /// It fails with this errno. With zero it does nothing, and succeeds.
    Fail(i32),
    /// The broker decides.
    Ask,
}

/// A test on one half of an argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Test {
    offset: u32,
    mask: u32,
    value: u32,
    is_equal: bool,
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a filter works on 32-bit words")]
fn to_low_word(value: impl Into<i128>) -> u32 {
    value.into() as u32
}

/// A test that the low half of an argument, which is all that the kernel reads of an `int`, has this value.
pub fn is(argument: u32, value: impl Into<i128>) -> Test {
    Test { offset: 16 + 8 * argument, mask: u32::MAX, value: to_low_word(value), is_equal: true }
}

/// A test that an argument has any of these bits.
pub fn has_any(argument: u32, bits: impl Into<i128>) -> Test {
    is(argument, 0).masked(bits).negated()
}

impl Test {
    pub fn masked(self, mask: impl Into<i128>) -> Self {
        Self { mask: to_low_word(mask), ..self }
    }

    pub fn negated(self) -> Self {
        Self { is_equal: !self.is_equal, ..self }
    }

    pub fn on_high_half(self) -> Self {
        Self { offset: self.offset + 4, ..self }
    }
}

type Clause = (Vec<Test>, Action);

/// For each call, the first clause whose tests all pass decides. A call that none decides is allowed.
#[derive(Default)]
pub struct Rules(std::collections::BTreeMap<u32, Vec<Clause>>);

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP: u16 = 0x05;
const IF_EQUAL: u16 = 0x15;
const IF_AT_LEAST: u16 = 0x35;
const RETURN: u16 = 0x06;

const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
/// From here on, x86-64 numbers its x32 calls, which would pass every rule.
const FIRST_FOREIGN_CALL: u32 = 0x4000_0000;

impl Rules {
    pub fn add(&mut self, call: libc::c_long, tests: &[Test], action: Action) {
        self.0.entry(to_low_word(call)).or_default().push((tests.to_vec(), action));
    }

    pub fn always(&mut self, calls: &[libc::c_long], action: Action) {
        calls.iter().for_each(|&call| self.add(call, &[], action));
    }

    /// The program, each `struct sock_filter` as one word.
    pub fn compile(&self) -> Vec<u64> {
        let foreign = [(Vec::new(), Action::Fail(libc::ENOSYS))];
        let mut spans: Vec<(u32, &[Clause])> = vec![(0, &[])];
        for (&call, clauses) in &self.0 {
            spans.pop_if(|last| last.0 == call);
            if spans.last().is_none_or(|last| last.1 != clauses) {
                spans.push((call, clauses));
            }
            spans.push((call + 1, &[]));
        }
        spans.push((FIRST_FOREIGN_CALL, &foreign));
        let mut program = vec![
            instruction(LOAD, 4, 0, 0),
            instruction(IF_EQUAL, ARCHITECTURE, 1, 0),
            instruction(RETURN, libc::SECCOMP_RET_KILL_PROCESS, 0, 0),
            instruction(LOAD, 0, 0, 0),
        ];
        bisect(&spans, &mut program);
        program
    }
}

fn bisect(spans: &[(u32, &[Clause])], program: &mut Vec<u64>) {
    let (low, high) = match spans {
        [(_, clauses)] => return decide(clauses, program),
        _ => spans.split_at(spans.len() / 2),
    };
    let branch = program.len();
    program.push(0);
    bisect(low, program);
    let distance = program.len() - branch - 1;
    if let Ok(distance) = u8::try_from(distance) {
        program[branch] = instruction(IF_AT_LEAST, high[0].0, distance, 0);
    } else {
        program[branch] = instruction(JUMP, to_low_word(distance as u64), 0, 0);
        program.insert(branch, instruction(IF_AT_LEAST, high[0].0, 0, 1));
    }
    bisect(high, program);
}

fn decide(clauses: &[Clause], program: &mut Vec<u64>) {
    let size = |test: &Test| if test.mask == u32::MAX { 2 } else { 3 };
    for (tests, action) in clauses.iter().chain(&[(Vec::new(), Action::Allow)]) {
        let mut to_next_clause: u8 = tests.iter().map(size).sum::<u8>() + 1;
        for test in tests {
            to_next_clause -= size(test);
            program.push(instruction(LOAD, test.offset, 0, 0));
            program.extend((test.mask != u32::MAX).then(|| instruction(AND, test.mask, 0, 0)));
            let (on_equal, otherwise) = if test.is_equal { (0, to_next_clause) } else { (to_next_clause, 0) };
            program.push(instruction(IF_EQUAL, test.value, on_equal, otherwise));
        }
        program.push(instruction(RETURN, action.code(), 0, 0));
        if tests.is_empty() {
            break;
        }
    }
}

impl Action {
    fn code(self) -> u32 {
        match self {
            Self::Allow => libc::SECCOMP_RET_ALLOW,
            Self::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno.cast_unsigned(),
            Self::Ask => libc::SECCOMP_RET_USER_NOTIF,
        }
    }
}

fn instruction(code: u16, operand: u32, if_true: u8, if_false: u8) -> u64 {
    u64::from(code) | u64::from(if_true) << 16 | u64::from(if_false) << 24 | u64::from(operand) << 32
}

#[cfg(test)]
#[expect(clippy::cast_possible_truncation, reason = "the interpreter takes instructions apart")]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    /// Runs a program on `struct seccomp_data`, given as words.
    fn run(program: &[u64], data: &[u32]) -> u32 {
        let (mut at, mut held) = (0, 0);
        loop {
            let (word, operand) = (program[at], (program[at] >> 32) as u32);
            let branch = |holds| usize::from((word >> if holds { 16 } else { 24 }) as u8);
            at += 1;
            match word as u16 {
                LOAD => held = data[operand as usize / 4],
                AND => held &= operand,
                JUMP => at += operand as usize,
                IF_EQUAL => at += branch(held == operand),
                IF_AT_LEAST => at += branch(held >= operand),
                _ => return operand,
            }
        }
    }

    fn any_test() -> impl Strategy<Value = Test> {
        (0..2_u32, 0..3_u32, prop_oneof![Just(u32::MAX), 1..4_u32], any::<bool>())
            .prop_map(|(argument, value, mask, is_equal)| Test { is_equal, ..is(argument, value).masked(mask) })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn the_program_decides_as_the_rules_do(
            given in vec((0..120_u32, vec(any_test(), 0..3), 1..3_i32), 0..200), first in 0..3_u32, second in 0..3_u32,
        ) {
            let mut rules = Rules::default();
            given.iter().for_each(|(call, tests, errno)| rules.add((*call).into(), tests, Action::Fail(*errno)));
            let program = rules.compile();
            for call in 0..122 {
                let data = [call, ARCHITECTURE, 0, 0, first, 0, second, 0];
                let passes = |test: &Test| (data[test.offset as usize / 4] & test.mask == test.value) == test.is_equal;
                let decider = given.iter().find(|(other, tests, _)| *other == call && tests.iter().all(passes));
                prop_assert_eq!(run(&program, &data), decider.map_or(Action::Allow, |rule| Action::Fail(rule.2)).code());
            }
            prop_assert_eq!(run(&program, &[FIRST_FOREIGN_CALL + 1, ARCHITECTURE]), Action::Fail(libc::ENOSYS).code());
            prop_assert_eq!(run(&program, &[1, 0x4000_0003]), libc::SECCOMP_RET_KILL_PROCESS);
        }
    }
}
