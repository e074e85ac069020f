// Shows one run. Text from tasks and models reaches the page only through `append` and `textContent`.

const byId = (id) => document.getElementById(id);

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
const listed = (items, show, className) => items?.length > 0 && make("div", className, items.map(show));
const badge = (outcome) => make("span", outcome.replace(" ", "-"), outcome);

function diff(changes) {
  const kinds = { "+": "added", "-": "removed", "@": "quiet" };
  const lines = changes.replace(/\n+$/, "").split("\n");
  return make("pre", "diff", lines.map((line) => make("span", kinds[line[0]], line)));
}

const said = (attempt) => text(attempt?.output?.replace(/^\n+/, "") || "(empty)");

function step({ thought = "", action, observation }) {
  return facts([["Thought", thought.trim()], ["Call", action], ["Result", observation]], "check step");
}

function check({ generated, name, expected, actual, detail }) {
  const title = generated ? "Model-written check" : "Check";
  return facts([[title, name], ["Expected", expected], ["Got", actual], ["Detail", detail]], "check");
}

function claim({ claim: words, status, quotes, sources, reason }) {
  return make("div", "check claim",
    make("p", "", make("span", status === "supported" ? "passed" : "failed", status), ": ", words),
    [quotes ?? []].flat().map((quote) => make("blockquote", "", quote)),
    facts([["From", [sources].flat().join(", ")], ["Reason", reason]]));
}

function fault({ quote, path = [], feedback }) {
  const place = quote ? `"${quote}"` : path.join(".");
  return text(place ? `${place}: ${feedback}` : feedback, "fault");
}

/** What the actor was told before an attempt. */
function cause(attempt, attempts) {
  const { told, reflected } = causesOf(attempt, attempts);
  const { feedback, faults } = told?.verdict ?? {};
  // With no reflector, the feedback itself is passed on.
  const reflection = reflected?.reflection !== feedback && reflected?.reflection;
  return [
    titled(`Reflection on attempt ${reflected?.id}`, text(reflection, "reflection")),
    attempt.move?.mend && titled("Only these parts were asked for", listed(faults, fault)),
    (reflection ? folded : titled)(`Feedback on attempt ${told?.id}`, text(feedback)),
  ].filter(Boolean);
}

/** What the actor then did. */
function effect(attempt) {
  const { snapshot, parent, steps = [], earlier_steps: earlier = 0 } = attempt;
  const title = `Changes ${snapshot ? "to the files " : ""}from ${parent ? `attempt ${parent}` : "the start"}`;
  const isRead = snapshot || !attempt.diff || outcomeOf(attempt) === "passed";
  return make("div", "effect",
    attempt.diff && titled(title, diff(attempt.diff)),
    folded(`Calls that earlier attempts made: ${earlier}`, listed(steps.slice(0, earlier), step, "earlier")),
    titled("Tool calls and other steps", listed(steps.slice(earlier), step, "own")),
    (isRead ? titled : folded)(snapshot ? "What the actor said" : "Output", said(attempt)));
}

function details(attempt, attempts) {
  const { score, basis = "custom", status, name, feedback } = attempt.verdict ?? { basis: "nothing" };
  const [outcome, claims, before] = [outcomeOf(attempt), claimsOf(attempt), cause(attempt, attempts)];
  const checks = attempt.checks?.filter((each) => !claims.some(({ claim }) => claim === each.name));
  const others = [...attempts.values()];
  const setAside = SET_ASIDE.get(status);
  const isAside = checks || claims.length || outcome === "passed";
  const shownLater = others.some((other) => causesOf(other, attempts).reflected === attempt);
  return [
    make("h2", "", `Attempt ${attempt.id}: ${moveOf(attempt)}`),
    attempt.move?.why && make("p", "why quiet", "Why this move: ", attempt.move.why),
    facts([
      ["Verdict", badge(outcome)],
      ["Written by", others.some((other) => other.actor) && `actor ${(attempt.actor ?? 0) + 1}`],
      ["Score", score !== undefined && status !== "review" && `${Math.round(score * 100)}%`],
      ["Rests on", basis === "nothing" && attempt.mark ? "the hidden checks alone" : BASES.get(basis) ?? basis],
      ["Status", !["passed", "failed"].includes(status) && status],
      ["Stopped at", name],
      ["Hidden checks", attempt.mark?.status.replaceAll("_", " ")],
      ["Same as attempt", attempt.repeats],
    ], "facts"),
    MEANINGS[outcome] && make("p", "note", MEANINGS[outcome]),
    titled("Why the actor gave up", text(attempt.gave_up)),
    setAside && titled(setAside, text(feedback)),
    !setAside && titled("What a person would have to review", text(reasonsOf(attempt))),
    before.length ? make("div", "pair", make("div", "cause", before), effect(attempt)) : effect(attempt),
    titled("Claims, with the quotes that they rest on", listed(claims, claim)),
    titled("Failing checks", listed(checks, check)),
    !setAside && (isAside ? folded : titled)("Feedback", text(feedback)),
    (shownLater ? folded : titled)("Reflection on this attempt", text(attempt.reflection !== feedback && attempt.reflection)),
    folded("Reasoning", text(attempt.reasoning)),
  ].filter(Boolean);
}

/** How the run began and what it left. A saved `fix` run has the whole change to the files. */
function ends(run, withAnswer) {
  const best = returned(run);
  const left = run.left ? diff(run.left) : text("No file was changed.");
  const gaveUp = run.attempts.find((attempt) => attempt.gave_up);
  const failed = best?.verdict?.passed === false;
  const title = failed ? `No attempt passed the checks. The best was attempt ${run.best_id}` : `The answer, from attempt ${run.best_id}`;
  const answer = withAnswer && run.attempts.length > 1 && !best?.snapshot;
  return make("div", "ends",
    outcomeOf(best) === "needs review" && titled("To review", text(reasonsOf(best))),
    titled(`Attempt ${gaveUp?.id} gave up`, text(gaveUp?.gave_up)),
    titled("At the start", text(run.start)),
    typeof run.left === "string" && titled("The whole change that was left", left),
    answer && titled(title, said(best)),
    failed && !best.snapshot && !best.mark && make("p", "quiet",
      "An agent with the middleware sends its fallback reply in place of a draft that failed, unless on_fail says otherwise."));
}

/** Shows a run's attempts in order of time, beside the one that the address names or the first. */
function explore(run, { withAnswer = true } = {}) {
  const attempts = new Map(run.attempts.map((attempt) => [attempt.id, attempt]));
  const tree = make("ol", "tree");
  const panel = make("article");
  const buttons = run.attempts.map((attempt) => {
    const fate = fateOf(attempt, run);
    const button = make("button", "", `Attempt ${attempt.id} `, badge(outcomeOf(attempt)),
      make("small", "quiet", moveOf(attempt), fate && ` · ${fate}`));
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

  // A run that ended before its first attempt cannot tell whether its actor is counted.
  const isCounted = buttons.length > 0 || run.tokens !== "0";
  const nav = make("nav", "", tree, make("p", "quiet",
    "An attempt is one try at the task, and its verdict is what the check found. "
    + "Arrow keys step through them."));
  nav.setAttribute("aria-label", "Attempts");
  if (buttons.length) select(attempts.has(address().attempt) ? address().attempt : buttons[0].value);
  byId("run").replaceChildren(make("div", "",
    facts([
      ["Outcome", badge(outcomeOf(returned(run)))],
      ["Stopped because", STOPS.get(run.stop_reason) ?? run.stop_reason],
      ["Attempts", String(run.attempts.length)],
      ["Tokens", isCounted && run.tokens],
      ["Cost", isCounted && run.cost],
      ["Time", `${run.seconds.toFixed(1)} s`],
    ], "facts"),
    ends(run, withAnswer),
    folded("Lessons recalled from other tasks", text(run.lessons.join("\n\n"))),
    buttons.length > 0 && make("div", "explorer", nav, panel)));
}
