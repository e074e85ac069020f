// A benchmark's list of tasks. Controls only change the address, and `show` draws what it says.

const PAGE = 200;
const FILTERS = ["search", "outcome", "strategy"];
const NO_TASK = { task: "", model: "", sample: "", run: "", attempt: "" };

const strategies = [...byId("strategy").options].slice(1).map((option) => option.value);
const order = new Intl.Collator("en", { numeric: true });
const tasks = [...document.querySelectorAll("script[data-task]")].map((source) => {
  const { task, model, sample, name, words, cells } = source.dataset;
  return {
    source,
    name,
    key: { task, model, sample },
    words: `${name.toLowerCase()} ${words}`,
    cells: cells.split(",").map((outcomes) => outcomes.split(" ")),
  };
}).sort((one, other) => order.compare(one.name, other.name));

const comparisons = JSON.parse(byId("comparisons").textContent);
const SINCE = { "fixed-since": "fixed", "broken-since": "broken" };
const side = ({ model, strategy }) => `${model} with ${strategy}`;
let compared;

const body = byId("tasks").tBodies[0];
let found = [];
let listedFor;

function go(changes, replace) {
  history[replace ? "replaceState" : "pushState"](null, "", link(changes));
  show();
}

/** The old run's answers to a task, if the comparison counts it as fixed or broken. */
function oldAnswers({ key }, run) {
  const counted = key.model === compared?.new.model && run === compared.new.strategy;
  return counted && Object.hasOwn(compared.was, key.task) ? compared.was[key.task] : null;
}

/** The strategies whose run of a task fits the filters. */
function fitting(task) {
  const [outcome, strategy] = ["outcome", "strategy"].map((id) => byId(id).value);
  const hasOutcome = (name, column) => SINCE[outcome]
    ? oldAnswers(task, name) && compared[SINCE[outcome]].includes(task.key.task)
    : task.cells[column].includes(outcome);
  return strategies.filter((name, column) =>
    (!strategy || name === strategy) && (!outcome || hasOutcome(name, column)));
}

function taskLink(task, run, words, className) {
  const anchor = make("a", className, words);
  anchor.href = link({ ...NO_TASK, ...task.key, run });
  return anchor;
}

function taskRow(task) {
  const fits = fitting(task);
  const main = byId("tasks").dataset.main;
  const name = make("th", "", taskLink(task, fits.includes(main) ? main : fits.at(-1), task.name));
  name.scope = "row";
  if (oldAnswers(task, compared?.new.strategy)) {
    const change = compared.fixed.includes(task.key.task) ? "fixed" : "broken";
    name.append(" ", make("small", change, `${change} since the old run`));
  }
  return make("tr", "", name, task.cells.map((outcomes, column) => {
    const outcome = outcomes.at(-1);
    const anchor = taskLink(task, strategies[column], outcome.replace("-", " "), outcome);
    anchor.tabIndex = -1;
    const cell = make("td", "", anchor);
    cell.dataset.head = strategies[column];
    return cell;
  }));
}

function showMore() {
  const rows = found.slice(body.rows.length, body.rows.length + PAGE).map(taskRow);
  body.append(...rows);
  byId("more").hidden = body.rows.length === found.length;
  return rows;
}

function showComparison(state) {
  const chosen = comparisons[Number(state.compare)] ?? comparisons[0];
  if (chosen) byId("compare").value = comparisons.indexOf(chosen);
  if (chosen === compared) return;
  compared = chosen;
  listedFor = null;
  byId("compared").textContent = compared.answer;
  const { model, strategy } = compared.new;
  const toTask = (task) => taskLink({ key: { task, model } }, strategy, task);
  const changed = [["Fixed", compared.fixed], ["Broken", compared.broken]];
  byId("changed").replaceChildren(...changed.filter(([, ids]) => ids.length).map(([title, ids]) =>
    make("p", "links", `${title} since the old run: `, ids.flatMap((id) => [toTask(id), " "]))));
}

/** Of several samples, the old answer that is shown is one that explains the change. */
function oldAndNew(task, name, run) {
  const answers = oldAnswers(task, name);
  if (!answers) return [];
  const old = answers.find(({ passed }) => passed === compared.broken.includes(task.key.task)) ?? answers[0];
  const answer = (title, outcome, words) =>
    make("section", "", make("h3", "", title, badge(outcome)), text(words || "(empty)"));
  return [
    answer("The old run's answer: ", old.passed ? "passed" : "failed", old.text),
    answer("The new run's answer: ", outcomeOf(returned(run)), returned(run)?.output),
  ];
}

function showList(state) {
  for (const id of FILTERS) {
    const control = byId(id);
    if (control.value !== (state[id] ?? "")) control.value = state[id] ?? "";
    if (control.selectedIndex === -1) control.selectedIndex = 0;
  }
  const filters = JSON.stringify(FILTERS.map((id) => byId(id).value));
  if (filters === listedFor) return;
  listedFor = filters;
  const words = byId("search").value.toLowerCase().split(/\s+/);
  found = tasks.filter((task) =>
    words.every((word) => task.words.includes(word)) && fitting(task).length);
  byId("count").textContent = `${found.length} of ${tasks.length}`
    + (SINCE[byId("outcome").value] ? `, comparing ${side(compared.new)}` : "");
  body.replaceChildren();
  showMore();
}

/** A task's data is parsed only when it is opened, so that a large page loads quickly. */
function showTask(state) {
  const dialog = byId("task");
  const task = state.task && tasks.find(({ key }) =>
    Object.keys(key).every((field) => !state[field] || key[field] === state[field]));
  const { prompt, runs = [] } = task ? JSON.parse(task.source.textContent) : {};
  const made = strategies.filter((_, column) => runs[column]);
  const run = state.run || made.at(-1);
  const lacks = task ? `run of ${task.name} with ${run}` : `task ${state.task}`;
  byId("missing").hidden = !state.task || made.includes(run);
  byId("missing").textContent = `This report has no ${lacks}.`;
  if (!made.includes(run)) return dialog.close();
  byId("task-name").textContent = task.name;
  byId("task-prompt").textContent = prompt;
  byId("task-strategy").replaceChildren(...made.map((name) => new Option(name, name)));
  byId("task-strategy").value = run;
  const shown = runs[strategies.indexOf(run)];
  byId("old-and-new").replaceChildren(...oldAndNew(task, run, shown));
  explore(shown, { withAnswer: !oldAnswers(task, run) });
  if (!dialog.open) dialog.showModal();
}

function show() {
  const state = address();
  showComparison(state);
  showList(state);
  showTask(state);
}

byId("compare")?.append(...comparisons.map((each, number) =>
  new Option(`old: ${side(each.old)} · new: ${side(each.new)}`, number)));
byId("compare")?.addEventListener("change", ({ target }) => go({ compare: target.value, strategy: "" }));

for (const figure of document.querySelectorAll("figure")) {
  const series = [...figure.querySelectorAll("svg g")];
  figure.querySelectorAll(".legend li").forEach((name, number) => {
    const single = (alone) => series.forEach((each, other) =>
      each.classList.toggle("faint", alone && other !== number));
    for (const event of ["pointerenter", "focus"]) name.addEventListener(event, () => single(true));
    for (const event of ["mouseleave", "blur"]) name.addEventListener(event, () => single(false));
  });
}

/** Filtering by a strategy also chooses its comparison, so that the two agree. */
function comparisonOf({ id, value }) {
  const number = comparisons.findIndex((each) =>
    each.new.strategy === value && each.new.model === compared.new.model);
  return id === "strategy" && number >= 0 ? { compare: String(number) } : {};
}

let typing = false;
byId("filters").addEventListener("input", ({ target }) => {
  // The letters of one search make one entry in the history.
  go({ [target.id]: target.value, ...comparisonOf(target) }, typing && target.id === "search");
  typing = target.id === "search";
});
byId("task-strategy").addEventListener("change", ({ target }) =>
  go({ run: target.value, attempt: "" }, true));
byId("more").addEventListener("click", () => showMore()[0].querySelector("a").focus());
byId("to-tasks").addEventListener("click", () => byId("filters").scrollIntoView());
byId("close").addEventListener("click", () => go(NO_TASK));
byId("task").addEventListener("cancel", () => go(NO_TASK));
addEventListener("hashchange", () => {
  typing = false;
  show();
});
// A browser may put old values back into the controls after the script has run.
addEventListener("pageshow", () => {
  showComparison(address());
  showList(address());
});
show();
