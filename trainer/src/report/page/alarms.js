// What went wrong in the runs, and which of them were too short to tell.

/** @param {Run} run */
const wasChecked = (run) => run.steps >= run.alarm_window;

/** Having no alarm is good news only of a run that was checked. @param {Run[]} runs */
function uncheckedText(runs) {
  const unchecked = runs.filter((run) => !wasChecked(run));
  if (!unchecked.length) return "";
  const needed = `a check needs ${counted(unchecked[0].alarm_window, "step")}`;
  if (runs.length === 1) return `Too few steps to check for alarms: ${needed}, and this run has ${runs[0].steps}.`;
  return `Too few steps to check for alarms in ${unchecked.length} of ${runs.length} runs: ${needed}.`;
}

/** @param {Run[]} runs */
function allClearText(runs) {
  const checked = runs.filter(wasChecked);
  if (!checked.length || runs.some((run) => run.alarms.length)) return "";
  return checked.length === runs.length ? "No alarms." : `No alarms in the other ${counted(checked.length, "run")}.`;
}

/** @param {{run: Run, prefix: string}[]} prefixed */
function alarmList(prefixed) {
  /** @param {string} head @param {string} text */
  const item = (head, text) => html("li", {}, html("strong", {}, head), ` ${text}`);
  const items = prefixed.flatMap(({ run, prefix }) => [
    ...(run.error === null ? [] : [item(`${prefix}failed:`, run.error)]),
    ...run.alarms.map((alarm) => item(`${prefix}step ${alarm.step}, ${alarm.name}:`, alarm.message)),
  ]);
  const runs = prefixed.map(({ run }) => run);
  const list = items.length ? html("ul", { class: "alarms" }, ...items) : null;
  return html("div", { class: "checks" }, list, note(`${uncheckedText(runs)} ${allClearText(runs)}`.trim()));
}
