"use strict";
// Shows one run. Text from tasks and models reaches the page only through `append` and `textContent`.

const byId = (id) => document.getElementById(id);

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

/** The address holds all that is selected, so that reloading, sharing and Back keep it. */
const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function link(changes) {
  const fields = Object.entries({ ...address(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(fields)}`;
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function facts(pairs, className) {
  const known = pairs.filter(([, value]) => value);
  const entry = ([name, value]) => make("div", "", make("dt", "", name), make("dd", "", value));
  return make("dl", className, known.map(entry));
}

const titled = (title, content) => content && make("section", "", make("h3", "", title), content);
const folded = (title, content) => content && make("details", "", make("summary", "", title), content);
const text = (value, className) => value && make("pre", className, value);
const listed = (items, show) => items && make("div", "", items.map(show));
const badge = (outcome) => make("span", outcome.replace(" ", "-"), outcome);

const returned = (run) => run.attempts.find((attempt) => attempt.id === run.best);

function diff(lines) {
  const kinds = { "+": "added", "-": "removed", "@": "quiet" };
  return make("pre", "diff", lines.map((line) => make("span", kinds[line[0]], line)));
}

function step([thought, action, result]) {
  return facts([["Thought", thought.trim()], ["Call", action], ["Result", result]], "check step");
}

function claim({ claim: words, status, quotes, sources, reason }) {
  return make("div", "check claim",
    make("p", "", make("span", status === "supported" ? "passed" : "failed", status), ": ", words),
    quotes.map((quote) => make("blockquote", "", quote)),
    facts([["From", sources.join(", ")], ["Reason", reason]]));
}

const faults = (attempt) => listed(attempt?.faults, (fault) => text(fault, "fault"));

/** What the actor was told, beside what it then did. */
function causeAndEffect(attempt, attempts) {
  const told = attempts.get(attempt.told);
  const reflected = attempts.get(attempt.reflected);
  const feedback = told?.feedback !== reflected?.reflection && text(told?.feedback);
  const cause = [
    titled(`Reflection on attempt ${reflected?.id}`, text(reflected?.reflection, "reflection")),
    attempt.move.startsWith("mend") && titled("Only these parts were asked for", faults(told)),
    (reflected ? folded : titled)(`Feedback on attempt ${told?.id}`, feedback),
  ].filter(Boolean);
  const origin = attempt.parent ? `attempt ${attempt.parent}` : "the start";
  const changes = attempt.diff
    && titled(`Changes ${attempt.files ? "to the files " : ""}from ${origin}`, diff(attempt.diff));
  const earlier = attempt.steps?.slice(0, attempt.earlier ?? 0) ?? [];
  const own = attempt.steps?.slice(earlier.length) ?? [];
  const steps = make("div", "",
    earlier.length > 0 && folded(`Made by earlier attempts, and not again: ${earlier.length}`,
      make("div", "earlier", earlier.map(step))),
    own.length > 0 && titled("Tool calls and other steps", make("div", "own", own.map(step))));
  const isRead = attempt.files || attempt.outcome === "passed" || !changes;
  const output = (isRead ? titled : folded)(attempt.files ? "What the actor said" : "Output",
    text(attempt.output?.trim() ? attempt.output.replace(/^\n+/, "") : "(empty)"));
  const effect = make("div", "effect", changes ? [changes, steps, output] : [steps, output]);
  return cause.length ? make("div", "pair", make("div", "cause", cause), effect) : effect;
}

function details(attempt, attempts) {
  const checks = listed(attempt.checks, (check) => facts(check, "check"));
  const setAside = SET_ASIDE.get(attempt.status);
  const hasLadder = [...attempts.values()].some((other) => other.actor);
  const isAside = checks || attempt.claims || attempt.outcome === "passed";
  const shownLater = [...attempts.values()].some((other) => other.reflected === attempt.id);
  return [
    make("h2", "", `Attempt ${attempt.id}: ${attempt.move}`),
    attempt.why && make("p", "why quiet", "Why this move: ", attempt.why),
    facts([
      ["Verdict", badge(attempt.outcome)],
      ["Written by", hasLadder && `actor ${(attempt.actor ?? 0) + 1}`],
      ["Score", attempt.score],
      ["Rests on", attempt.basis],
      ["Status", attempt.status],
      ["Stopped at", attempt.stage],
      ["Hidden checks", attempt.hidden],
      ["Same as attempt", attempt.repeats],
    ], "facts"),
    MEANINGS[attempt.outcome] && make("p", "note", MEANINGS[attempt.outcome]),
    titled("Why the actor gave up", text(attempt.gave_up)),
    setAside && titled(setAside, text(attempt.feedback)),
    causeAndEffect(attempt, attempts),
    titled("Claims, with the quotes that they rest on", listed(attempt.claims, claim)),
    titled("Failing checks", checks),
    !setAside && (isAside ? folded : titled)("Feedback", text(attempt.feedback)),
    (shownLater ? folded : titled)("Reflection on this attempt", text(attempt.reflection)),
    folded("Reasoning", text(attempt.reasoning)),
  ].filter(Boolean);
}

/** How the run began and what it left. A saved `fix` run has the whole change to the files. */
function ends(run, withAnswer) {
  const best = returned(run);
  const left = run.left ? diff(run.left.trimEnd().split("\n")) : text("No file was changed.");
  return make("div", "ends",
    titled("At the start", text(run.start)),
    typeof run.left === "string" && titled("The whole change that was left", left),
    withAnswer && run.attempts.length > 1 && !best?.files
      && titled(`The answer, from attempt ${run.best}`, text(best?.output?.replace(/^\n+/, ""))));
}

/** Shows a run's attempts in order of time, beside the one that the address names or the first. */
function explore(run, { withAnswer = true } = {}) {
  const attempts = new Map(run.attempts.map((attempt) => [attempt.id, attempt]));
  const tree = make("ol", "tree");
  const panel = make("article");
  const buttons = run.attempts.map((attempt) => {
    const button = make("button", "", `Attempt ${attempt.id} `, badge(attempt.outcome),
      make("small", "quiet", attempt.move, attempt.id === run.best && " · returned"));
    button.value = attempt.id;
    button.addEventListener("click", () => choose(button));
    tree.append(make("li", "", button));
    return button;
  });

  function select(id) {
    for (const button of buttons) {
      button.tabIndex = button.value === id ? 0 : -1;
      button.setAttribute("aria-current", button.value === id);
    }
    panel.replaceChildren(...details(attempts.get(id), attempts));
  }

  function choose(button) {
    history.replaceState(null, "", link({ attempt: button.value }));
    select(button.value);
    button.focus();
  }

  tree.addEventListener("keydown", (event) => {
    const at = buttons.indexOf(event.target);
    const next = buttons[{
      ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1,
      Home: 0, End: buttons.length - 1,
    }[event.key]];
    if (!next || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(next);
  });

  const nav = make("nav", "", tree, make("p", "quiet",
    "An attempt is one try at the task, and its verdict is what the check found. "
    + "The best one is returned. Arrow keys step through them."));
  nav.setAttribute("aria-label", "Attempts");
  if (buttons.length) select(attempts.has(address().attempt) ? address().attempt : buttons[0].value);
  byId("run").replaceChildren(make("div", "",
    facts([["Outcome", badge(run.outcome)], ...run.facts], "facts"),
    ends(run, withAnswer),
    folded("Lessons recalled from other tasks", text(run.lessons.join("\n\n"))),
    buttons.length > 0 && make("div", "explorer", nav, panel)));
}
