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

/** @param {Episode} episode */
const hasEnded = ({ until }) => until !== null;

/** @param {Episode} episode */
function episodeLine(episode) {
  const span = hasEnded(episode) ? `From step ${episode.step} until ${episode.until}` : `From step ${episode.step} on`;
  return html("p", {}, `${span}: ${episode.message}`);
}

/** One for each alarm, with all its episodes. @param {{run: Run, prefix: string}} prefixed */
function alarmItems({ run, prefix }) {
  const holding = run.state === "finished" ? "held to the end" : "still holds";
  return [...new Set(run.alarms.map(({ name }) => name))].map((name) => {
    const episodes = run.alarms.filter((episode) => episode.name === name);
    const isOver = episodes.every(hasEnded);
    const head = html("strong", {}, `${prefix}${name}: ${isOver ? "ended" : holding}`);
    return {
      isOver,
      item: html("li", { class: isOver ? "alarm ended" : "alarm" }, head, ...episodes.map(episodeLine)),
    };
  });
}

/** @param {{run: Run, prefix: string}[]} prefixed */
function alarmList(prefixed) {
  const failures = prefixed
    .filter(({ run }) => run.error !== null)
    .map(({ run, prefix }) => html("li", { class: "alarm" }, html("strong", {}, `${prefix}failed:`), ` ${run.error}`));
  // A long list scrolls, so what has not ended comes first.
  const alarms = prefixed.flatMap(alarmItems).sort((a, b) => Number(a.isOver) - Number(b.isOver));
  const items = [...failures, ...alarms.map(({ item }) => item)];
  const runs = prefixed.map(({ run }) => run);
  const list = items.length ? html("ul", { class: "alarms", tabindex: 0 }, ...items) : null;
  const ended = alarms.filter(({ isOver }) => isOver).length;
  // The list may scroll with no bar to show it.
  const tally = alarms.length > 2 ? `${counted(alarms.length, "alarm")}, of which ${ended || "none"} ended.` : "";
  return html(
    "div",
    { class: "checks" },
    note(tally),
    list,
    note(`${uncheckedText(runs)} ${allClearText(runs)}`.trim()),
  );
}
