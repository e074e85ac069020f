"use strict";
// What a stored run means, in the words of the page.

const BASES = new Map(Object.entries({
  judge: "a model's judgement",
  sources: "quotes from the sources",
  generated_tests: "tests that a model wrote",
  person: "a person's decision",
  environment: "the environment's reward",
  custom: "your own evaluator",
}));

const STOPS = new Map(Object.entries({
  passed: "an attempt passed",
  unchecked: "the loop had no check of its own",
  finished: "the strategy had no more moves",
  stalled: "the attempts stopped improving",
  review: "a person must review how the command passes",
  gave_up: "the actor gave up",
  attempts: "the budget's attempts ran out",
  tokens: "the budget's tokens ran out",
  seconds: "the budget's seconds ran out",
  cost: "the budget's money ran out",
}));

const MEANINGS = {
  "false pass": "It passed the visible checks, and failed the hidden ones that grade it.",
  "false fail": "It failed the visible checks, and passed the hidden ones that grade it.",
  unchecked: "Nothing could certify it.",
};

/** With these statuses, the feedback gives a reason that comes before any failing check. */
const SET_ASIDE = new Map([
  ["protected", "Why it does not count as a pass"],
  ["exited_early", "Why it does not count as a pass"],
  ["review", "Why a person must review it"],
]);

const returned = (run) => run.attempts.find((attempt) => attempt.id === run.best_id);

/** The visible verdict, unless the hidden checks say otherwise. */
function outcomeOf(attempt) {
  if (!attempt) return "no attempt";
  if ("gave_up" in attempt) return "gave up";
  if (attempt.verdict?.status === "review") return "needs review";
  const [visible, hidden] = [attempt.verdict?.passed, attempt.mark?.passed];
  if (visible && hidden === false) return "false pass";
  if (visible === false && hidden) return "false fail";
  return { true: "passed", false: "failed" }[visible ?? hidden] ?? "unchecked";
}

/** What became of an attempt. Its files stay if the attempt that was kept builds on them. */
function fateOf(attempt, run) {
  if (!attempt.snapshot) return attempt.id === run.best_id && "the best";
  if (attempt.snapshot === run.snapshot) return attempt.diff !== "No file changed." && "kept";
  const builtOn = ({ id }) => run.attempts.some((other) =>
    other.parent === id && (other.snapshot === run.snapshot || builtOn(other)));
  return run.snapshot && !builtOn(attempt) && "put back";
}

/** Why a person would have to look at an attempt, a line for each reason. */
function reasonsOf({ review = [] }) {
  const line = ({ path, line, reason }) => [[path, line].filter(Boolean).join(":"), reason].filter(Boolean).join(": ");
  return review.flat().filter((each) => each?.reason).map(line).join("\n");
}

function moveOf({ id, parent, move }) {
  if (parent) return `${move?.mend ? "mend" : "repair"} of attempt ${parent}`;
  return id === "1" ? "first draft" : "new draft";
}

/** The attempts whose feedback and whose reflection led to this one. */
function causesOf({ parent, move }, attempts) {
  // With no move on record, as in a chain, a revision follows its parent's reflection.
  const reflected = attempts.get(move ? move.reflect : parent);
  const told = attempts.get(parent) ?? reflected ?? attempts.get(move?.tell);
  return { told, reflected: reflected?.reflection ? reflected : undefined };
}

/** The claims that `Grounded` checked, on its own or as a stage of a chain. */
const claimsOf = ({ claims = [] }) =>
  claims.flat().filter((claim) => claim?.claim && claim.status !== "no_claim");
