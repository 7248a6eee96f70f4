use crate::{tests::*, *};

const ENDLESS: Sampling = Sampling { max_new_tokens: 400, stop_tokens: &[], ..SAMPLING };
const IN_DIALOGUE: Sampling = Sampling { max_new_tokens: 40, retain: Retain::Cache, ..ENDLESS };

pub fn counted(policy: &Policy, requests: &[Request], sampling: &Sampling) -> (Vec<Vec<Trace>>, Effort) {
    let mut all = vec![Vec::new(); requests.len()];
    let effort = policy.stream(requests, sampling, &mut ByRequest::new(requests, |index, traces| all[index] = traces));
    (all, effort.unwrap())
}

fn ids(answers: &[Vec<Trace>]) -> Vec<&[u32]> {
    answers.iter().flatten().map(|trace| &trace.ids[..]).collect()
}

#[test]
fn a_full_cache_makes_the_youngest_wait_and_changes_no_answer() {
    let (roomy, effort) = counted(&policy(Limits { cache_tokens: 10_000, ..LIMITS }), &requests(), &ENDLESS);
    assert_eq!((effort.decode_steps, effort.mean_rows(), effort.read_tokens), (400, Some(8.0), 2 + 39));
    for cache_tokens in [1, 704, 1024, 1500, 2900] {
        let (answers, tight) = counted(&policy(Limits { cache_tokens, ..LIMITS }), &requests(), &ENDLESS);
        assert!(answers == roomy, "{cache_tokens}");
        // With room for one answer, no second starts. With more, some start that cannot finish.
        assert_eq!(tight.read_tokens > 2 * effort.read_tokens + 256, cache_tokens > 1, "{cache_tokens}: {tight:?}");
    }
}

/// Four dialogues of three messages. Between two, the backbone samples as the other side would.
pub fn converse(policy: &Policy, sampling: &Sampling) -> (Vec<Vec<u32>>, usize) {
    let backbone = policy.with_adapter(None).unwrap();
    let prompt: Vec<u32> = (0..70).map(|index| 7 + index % 40).collect();
    let mut dialogues = vec![Vec::new(); 4];
    let mut read_tokens = 0;
    for turn in 0..3 {
        let request = |(so_far, key): (&Vec<u32>, u64)| Request {
            prompt: prompt.clone(),
            so_far: so_far.clone(),
            keys: vec![key],
        };
        let requests: Vec<_> = dialogues.iter().zip(10 * turn..).map(request).collect();
        let (answers, effort) = counted(policy, &requests, sampling);
        backbone.sample(&requests[..1], &Sampling { max_new_tokens: 2, ..*sampling }).unwrap();
        read_tokens += effort.read_tokens;
        for ((dialogue, answer), request) in dialogues.iter_mut().zip(answers.iter().flatten()).zip(&requests) {
            let whole = policy.logprobs(&request.context(), &answer.ids).unwrap();
            assert_near(&answer.logprobs, &whole, 1e-4);
            dialogue.extend([&answer.ids[..], &[20, 21, 22]].concat());
        }
    }
    (dialogues, read_tokens)
}

#[test]
fn a_dialogue_reads_only_what_it_is_told_and_goes_the_same_without_its_cache() {
    let sampling = Sampling { temperature: 1.0, ..IN_DIALOGUE };
    let roomy = Limits { cache_tokens: 4000, ..LIMITS };
    let (dialogues, read_tokens) = converse(&policy(roomy), &sampling);
    // The prompt once, and for each later message the last token of the one before and two of the three told.
    assert_eq!(read_tokens, 69 + 2 * 4 * 3);
    for (limits, retain) in [(roomy, Retain::Nothing), (Limits { cache_tokens: 600, rows: 3, ..LIMITS }, Retain::Cache)]
    {
        let (again, more_tokens) = converse(&policy(limits), &Sampling { retain, ..sampling });
        assert!(again == dialogues && more_tokens > read_tokens);
    }
}

/// Tells each dialogue three tokens after a message. Dialogue 0 hears nothing until the sampler has no other work.
#[derive(Default)]
struct SlowPartner {
    dialogues: [Vec<u32>; 4],
    messages: [u64; 4],
    ready: Vec<NextTurn>,
    heard: Vec<usize>,
}

impl Listener for SlowPartner {
    fn hear(&mut self, place: Place, trace: Trace) -> anyhow::Result<()> {
        let dialogue = 2 * place.request + place.answer;
        self.heard.push(dialogue);
        self.dialogues[dialogue].extend([&trace.ids[..], &[20, 21, 22]].concat());
        self.messages[dialogue] += 1;
        if self.messages[dialogue] < 3 {
            let key = 10 * self.messages[dialogue] + dialogue as u64;
            self.ready.push(NextTurn { place, so_far: self.dialogues[dialogue].clone(), key });
        }
        Ok(())
    }

    fn next_turns(&mut self, is_idle: bool) -> anyhow::Result<Vec<NextTurn>> {
        let is_prompt = |turn: &NextTurn| turn.place.request + turn.place.answer > 0;
        let is_last = is_idle && !self.ready.iter().any(is_prompt);
        Ok(self.ready.extract_if(.., |turn| is_prompt(turn) || is_last).collect())
    }

    fn longest_dialogue(&self) -> usize {
        70 + 2 * 43
    }
}

#[test]
fn next_turns_join_the_running_call_and_say_what_separate_calls_would() {
    let sampling = Sampling { temperature: 1.0, ..IN_DIALOGUE };
    let roomy = Limits { cache_tokens: 4000, ..LIMITS };
    let (expected, read_tokens) = converse(&policy(roomy), &sampling);
    let prompt: Vec<u32> = (0..70).map(|index| 7 + index % 40).collect();
    let requests = [vec![0, 1], vec![2, 3]].map(|keys| Request::new(prompt.clone(), keys));
    for cache_tokens in [4000, 600, 1] {
        let mut partner = SlowPartner::default();
        let effort = policy(Limits { cache_tokens, ..LIMITS }).stream(&requests, &sampling, &mut partner).unwrap();
        assert!(partner.dialogues[..] == expected, "{cache_tokens}");
        assert!(partner.heard.ends_with(&[0, 0]), "the others must not wait for the slow one");
        // Only a cache with room for one dialogue alone must read any again.
        assert_eq!(effort.read_tokens > read_tokens, cache_tokens == 1);
    }
}

#[test]
fn the_cache_and_the_graphs_never_serve_other_weights() {
    let size = StepSize::at(0.05);
    let sampling = Sampling { max_new_tokens: 4, ..IN_DIALOGUE };
    let asked = [Request { prompt: vec![9, 8, 7], so_far: vec![10; 6], keys: vec![1, 2] }];
    let engines = Engine::all_for_cuda_kernels(Precision::F32).unwrap();
    for engine in engines.into_iter().chain([Engine::cpu(Precision::F32)]) {
        let mut learner = policy_with(engine, LIMITS, weights());
        let (earlier, backbone) = (learner.snapshot().unwrap(), learner.with_adapter(None).unwrap());
        let gradient = learner.gradient(&[Example::supervised(vec![7], vec![8, 9])], &Loss::SUPERVISED).unwrap();
        learner.sample(&asked, &sampling).unwrap();
        Optimiser::new(&learner).unwrap().step(&mut learner, &gradient, size).unwrap();
        for (turn, other) in [(&learner, &earlier), (&earlier, &learner), (&earlier, &backbone), (&backbone, &learner)]
        {
            let answers = turn.sample(&asked, &Sampling { temperature: 1.0, ..sampling }).unwrap();
            let answer = &answers[0][0];
            assert_near(&answer.logprobs, &turn.logprobs(&asked[0].context(), &answer.ids).unwrap(), 1e-4);
            other.logprobs(&[7], &[8]).unwrap();
        }
        assert_eq!(earlier.adapter().unwrap().values().unwrap(), weights());
    }
}

#[test]
fn on_the_cuda_path_rows_cross_pages_wait_and_go_on_as_on_a_cpu() {
    let asked = [Request { prompt: (7..47).cycle().take(66).collect(), so_far: vec![9; 50], keys: vec![1, 2, 3] }];
    let sampling = Sampling { max_new_tokens: 20, ..ENDLESS };
    let expected = policy(LIMITS).sample(&asked, &sampling).unwrap();
    for engine in Engine::all_for_cuda_kernels(Precision::F32).unwrap() {
        let answers = policy_with(engine, Limits { cache_tokens: 384, ..LIMITS }, weights()).sample(&asked, &sampling);
        assert_eq!(ids(&answers.unwrap()), ids(&expected));
    }
}
