"use strict";
// Text from tasks and models reaches the page only through `append` and `textContent`.

const PAGE = 200;
const byId = (id) => document.getElementById(id);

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
const text = (value, className) => value && make("pre", className, value);
const folded = (title, content) => content && make("details", "", make("summary", "", title), content);

function diff(lines) {
  const kinds = { "+": "added", "-": "removed", "@": "quiet" };
  return make("pre", "diff", lines.map((line) => make("span", kinds[line[0]], line)));
}

function details(attempt) {
  const output = text(attempt.output || "(empty)");
  const origin = attempt.parent ? `attempt ${attempt.parent}` : "the start";
  const checks = attempt.checks && make("div", "", attempt.checks.map((c) => facts(c, "check")));
  return [
    make("h2", "", `Attempt ${attempt.id}`),
    facts([
      ["Verdict", attempt.outcome],
      ["Score", attempt.score],
      ["Rests on", attempt.basis],
      ["Status", attempt.status !== attempt.outcome && attempt.status],
      ["Hidden checks", attempt.hidden],
      ["Same as attempt", attempt.repeats],
    ], "facts"),
    attempt.diff && titled(`Changes from ${origin}`, diff(attempt.diff)),
    (attempt.diff ? folded : titled)("Output", output),
    titled("Failing checks", checks),
    (checks ? folded : titled)("Feedback", text(attempt.feedback)),
    titled("Reflection", text(attempt.reflection, "reflection")),
    folded("Steps", text(attempt.steps)),
    folded("Reasoning", text(attempt.reasoning)),
  ].filter(Boolean);
}

/** Shows a run: its tree of attempts, beside the one that is selected. */
function explore(run) {
  const tree = make("ul", "tree");
  const panel = make("article");
  const branches = new Map();
  const attempts = new Map();
  for (const attempt of run.attempts) {
    const button = make("button", "", `Attempt ${attempt.id} `,
      make("span", attempt.outcome, attempt.outcome), attempt.id === run.best && " · returned");
    const branch = make("ul");
    (branches.get(attempt.parent) || tree).append(make("li", "", button, branch));
    branches.set(attempt.id, branch);
    attempts.set(button, attempt);
    button.addEventListener("click", () => select(button));
  }
  const buttons = [...tree.querySelectorAll("button")];

  function select(chosen) {
    for (const button of buttons) {
      button.tabIndex = button === chosen ? 0 : -1;
      button.setAttribute("aria-current", button === chosen);
    }
    panel.replaceChildren(...details(attempts.get(chosen)));
  }

  tree.addEventListener("keydown", (event) => {
    const at = buttons.indexOf(event.target);
    const next = buttons[{
      ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1,
      Home: 0, End: buttons.length - 1,
    }[event.key]];
    if (!next || event.altKey || event.metaKey) return;
    event.preventDefault();
    select(next);
    next.focus();
  });

  const nav = make("nav", "", tree, make("p", "quiet", "Arrow keys step through the attempts."));
  nav.setAttribute("aria-label", "Attempts");
  if (buttons.length) select(buttons[0]);
  byId("run").replaceChildren(make("div", "",
    facts(run.facts, "facts"),
    folded("Lessons recalled", text(run.lessons.join("\n\n"))),
    buttons.length ? make("div", "explorer", nav, panel) : make("p", "", "No attempt was made.")));
}

/** A task's data is parsed only when it is opened, so that a large page loads quickly. */
function openTask(task) {
  const { prompt, runs } = JSON.parse(task.source.textContent);
  const choice = byId("task-strategy");
  byId("task-name").textContent = task.name;
  byId("task-prompt").textContent = prompt;
  choice.replaceChildren(...runs.map(([name]) => make("option", "", name)));
  choice.selectedIndex = Number(byId("strategy").value || runs.length - 1);
  choice.onchange = () => explore(runs[choice.selectedIndex][1]);
  choice.onchange();
  byId("task").showModal();
}

function taskRow(task) {
  const button = make("button", "link", task.name);
  button.addEventListener("click", () => openTask(task));
  const name = make("th", "", button);
  name.scope = "row";
  const cell = (kinds) => make("td", kinds.join(" "), kinds.at(-1).replace("-", " "));
  return make("tr", "", name, task.cells.map(cell));
}

function listTasks() {
  const order = new Intl.Collator("en", { numeric: true });
  const tasks = [...document.querySelectorAll("script[data-name]")].map((source) => ({
    source,
    name: source.dataset.name,
    cells: source.dataset.kinds.split(",").map((kinds) => kinds.split(" ")),
  })).sort((one, other) => order.compare(one.name, other.name));
  const body = byId("tasks").tBodies[0];
  let found = [];

  function showMore() {
    const rows = found.slice(body.rows.length, body.rows.length + PAGE).map(taskRow);
    body.append(...rows);
    byId("more").hidden = body.rows.length === found.length;
    return rows;
  }

  function filter() {
    const [words, outcome, strategy] = ["search", "outcome", "strategy"].map((id) => byId(id).value);
    const fits = (kinds, column) =>
      (!strategy || column === Number(strategy)) && (!outcome || kinds.includes(outcome));
    found = tasks.filter((task) =>
      task.name.toLowerCase().includes(words.trim().toLowerCase()) && task.cells.some(fits));
    byId("count").textContent = `${found.length} of ${tasks.length}`;
    body.replaceChildren();
    showMore();
  }

  byId("filters").addEventListener("input", filter);
  byId("more").addEventListener("click", () => showMore()[0].querySelector("button").focus());
  byId("close").addEventListener("click", () => byId("task").close());
  filter();
}

if (byId("tasks")) listTasks();
else explore(JSON.parse(byId("run-data").textContent));
