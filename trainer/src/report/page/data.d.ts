// The JSON that the page is given. docs/runs.md explains the fields; older runs lack the optional ones.

type Maybe = number | null | undefined;

interface ReportData {
  title: string;
  table: { header: string[]; rows: string[][]; note: string } | null;
  arms: Arm[];
}

interface Arm {
  name: string;
  runs: Run[];
}

interface Run {
  seed: number;
  state: "waiting" | "unfinished" | "finished" | "failed";
  error: string | null;
  /** Null in plain GRPO, which has no Scaffolder. */
  target: number | null;
  /** The least reward that solves a question. */
  success: number;
  settings: string;
  summary: { heldout: Record<"base" | "after_warmup" | "final", Accuracy | null> } | null;
  curve: { step: number; generated_tokens: number; accuracy: number; n: number }[];
  steps: number;
  /** Evenly thinned if there are fewer than `steps`. */
  metrics: Metrics[];
  alarms: { step: number; name: string; message: string }[];
  /** With fewer steps than this, nothing was checked for alarms. */
  alarm_window: number;
  transcripts: Line[];
  transcripts_left_out: number;
}

interface Accuracy {
  accuracy: number | null;
  /** Scored problems, of all kinds together. */
  n: number;
  by_kind: Record<string, number>;
}

interface RoleMetrics {
  logprob_gap: Maybe;
  mean_tokens?: Maybe;
  entropy?: Maybe;
}

interface LearnerMetrics extends RoleMetrics {
  prompt_tokens?: Maybe;
  solved?: Maybe;
  reward?: Maybe;
  rewards?: Record<string, number>;
  /** Plain GRPO has them here. */
  success_rates?: number[];
}

interface Metrics {
  step: number;
  scaffolder?: RoleMetrics & { valid: Maybe; p: Maybe; kinds: Record<string, number>; success_rates?: number[] };
  learner: LearnerMetrics;
  seconds: Record<"sampling" | "grading" | "update" | "total", number> & { exchange?: number; waiting?: number };
}

interface Line {
  step: number;
  turn?: string;
  role: string;
  context: number;
  index?: number;
  kind: string | null;
  question: string | null;
  text: string;
  reward: number | null;
  reason: string;
  /** Whether the text ended at the token limit. */
  cut_off?: boolean;
}
