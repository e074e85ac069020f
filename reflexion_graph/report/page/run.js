// The page of one saved run.

const showRun = () => explore(JSON.parse(byId("run-data").textContent));
addEventListener("hashchange", showRun);
showRun();
