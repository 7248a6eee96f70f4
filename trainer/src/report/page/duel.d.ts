// What duel/page.rs puts in a duel's page.

interface Piece {
  text: string;
  mathml?: string;
}
/** A figure that is fixed, as the anchor's solve rating is, has none. */
type Interval = [number, number] | null;
interface Standing {
  solve: number | null;
  author: number | null;
  composite: number | null;
  solve_interval: Interval;
  author_interval: Interval;
  composite_interval: Interval;
  rank: number | null;
  rank_range: Interval;
  attempts: number;
  solved: number;
  valid_problems: number;
}
type Entrant = Standing & { name: string };
interface DuelAttempt {
  solver: string;
  answer: Piece[] | null;
  correct: boolean | null;
}
interface DuelProblem {
  author: string;
  number: number;
  field: string;
  status: "valid" | "overruled" | "excluded" | "missing";
  reason: string;
  text: Piece[];
  authors_answer: Piece[] | null;
  answer: Piece[] | null;
  verification: Piece[] | null;
  attempts: DuelAttempt[];
}
interface DuelData {
  title: string;
  ratings: {
    players: Record<string, Standing>;
    problems: { author: string; problem: string; rating: number }[];
    prior_sd: number;
    anchor: string | null;
    notes: string[];
  };
  problems: DuelProblem[];
}
