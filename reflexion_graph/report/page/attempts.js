"use strict";
// Shows one run. Text from tasks and models reaches the page only through `append` and `textContent`.

const byId = (id) => document.getElementById(id);

const MEANINGS = {
  "false pass": "It passed the visible checks, and failed the hidden ones that grade it.",
  "false fail": "It failed the visible checks, and passed the hidden ones that grade it.",
  unchecked: "Nothing could certify it.",
};

/** With these statuses, the feedback gives a reason that comes before any failing check. */
const SET_ASIDE = ["protected", "exited_early", "review"];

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

/** What the actor was told, beside what it then did. */
function causeAndEffect(attempt, attempts) {
  const told = attempts.get(attempt.told);
  const reflected = attempts.get(attempt.reflected);
  const feedback = told?.feedback !== reflected?.reflection && text(told?.feedback);
  const cause = [
    titled(`Reflection on attempt ${reflected?.id}`, text(reflected?.reflection, "reflection")),
    (reflected ? folded : titled)(`Feedback on attempt ${told?.id}`, feedback),
  ].filter(Boolean);
  const origin = attempt.parent ? `attempt ${attempt.parent}` : "the start";
  const changes = attempt.diff
    && titled(`Changes ${attempt.files ? "to the files " : ""}from ${origin}`, diff(attempt.diff));
  const steps = titled("Tool calls and other steps", listed(attempt.steps, step));
  const isAnswer = attempt.outcome === "passed" && !attempt.files;
  const output = (changes && !isAnswer ? folded : titled)("Output", text(attempt.output || "(empty)"));
  const effect = make("div", "effect", changes ? [changes, steps, output] : [steps, output]);
  return cause.length ? make("div", "pair", make("div", "cause", cause), effect) : effect;
}

function details(attempt, attempts) {
  const checks = listed(attempt.checks, (check) => facts(check, "check"));
  const setAside = SET_ASIDE.includes(attempt.status);
  const shownLater = [...attempts.values()].some((other) => other.reflected === attempt.id);
  return [
    make("h2", "", `Attempt ${attempt.id}: ${attempt.move}`),
    attempt.why && make("p", "why quiet", "Why this move: ", attempt.why),
    facts([
      ["Verdict", badge(attempt.outcome)],
      ["Score", attempt.score],
      ["Rests on", attempt.basis],
      ["Status", attempt.status],
      ["Stopped at", attempt.stage],
      ["Hidden checks", attempt.hidden],
      ["Same as attempt", attempt.repeats],
    ], "facts"),
    MEANINGS[attempt.outcome] && make("p", "note", MEANINGS[attempt.outcome]),
    titled("Why the actor gave up", text(attempt.gave_up)),
    setAside && titled("Why it does not count as a pass", text(attempt.feedback)),
    causeAndEffect(attempt, attempts),
    titled("Claims, with the quotes that they rest on", listed(attempt.claims, claim)),
    titled("Failing checks", checks),
    !setAside && (checks || attempt.claims ? folded : titled)("Feedback", text(attempt.feedback)),
    (shownLater ? folded : titled)("Reflection on this attempt", text(attempt.reflection)),
    folded("Reasoning", text(attempt.reasoning)),
  ].filter(Boolean);
}

/** Shows a run's tree of attempts, beside the one that the address names or else the best. */
function explore(run) {
  const attempts = new Map(run.attempts.map((attempt) => [attempt.id, attempt]));
  const tree = make("ul", "tree");
  const panel = make("article");
  const branches = new Map();
  // The tree nests a repair under its parent, but the keys follow the order of time.
  const buttons = run.attempts.map((attempt) => {
    const button = make("button", "", `Attempt ${attempt.id} `, badge(attempt.outcome),
      make("small", "quiet", attempt.move, attempt.id === run.best && " · returned"));
    button.value = attempt.id;
    button.addEventListener("click", () => choose(button));
    const branch = make("ul");
    (branches.get(attempt.parent) || tree).append(make("li", "", button, branch));
    branches.set(attempt.id, branch);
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
  if (buttons.length) select(attempts.has(address().attempt) ? address().attempt : run.best);
  byId("run").replaceChildren(make("div", "",
    facts([["Outcome", badge(run.outcome)], ...run.facts], "facts"),
    folded("Lessons recalled from other tasks", text(run.lessons.join("\n\n"))),
    buttons.length > 0 && make("div", "explorer", nav, panel)));
}
