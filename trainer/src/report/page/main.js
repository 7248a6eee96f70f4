// Puts the page together.

/** @param {{run: Run, name: string}[]} runs */
function runChooser(runs) {
  const choices = runs.map(({ run, name }) => ({
    value: name,
    text: run.state === "finished" ? name : `${name} (${run.state})`,
  }));
  const [chooser, view] = [select("run", choices), html("div")];
  const firstStarted = runs.find(({ run }) => run.steps > 0) ?? runs[0];
  const show = () => view.replaceChildren(runView(runs[chooser.selectedIndex]));
  const followAddress = () => {
    restore(chooser, firstStarted.name);
    show();
  };
  chooser.addEventListener("change", () => {
    // The filters stay, so that runs can be compared under them.
    rememberView([chooser], 0);
    show();
  });
  window.addEventListener("hashchange", followAddress);
  followAddress();
  return [runs.length > 1 ? html("div", { class: "controls" }, labelled(chooser)) : null, view];
}

/** @param {ReportData} data */
function report({ title, table: results, arms }) {
  const runs = arms.flatMap((arm) => arm.runs.map((run) => ({ run, name: `${arm.name}, seed ${run.seed}` })));
  const prefixed = runs.map(({ run, name }) => ({ run, prefix: `${name}, ` }));
  document.title = title;
  return html(
    "main",
    {},
    html("h1", {}, title),
    results && section("results", "Results", table(results.header, results.rows), note(results.note)),
    heldoutChart(arms),
    section("by-kind", "Held-out accuracy by kind", ...accuracyByKind(arms)),
    // A lone run's alarms follow at once, in its own section.
    runs.length > 1 ? section("alarms", "Alarms and failures", alarmList(prefixed)) : null,
    runs.length ? section("run", runs.length > 1 ? "One run" : "The run", ...runChooser(runs)) : null,
  );
}

document.body.append(report(JSON.parse(document.getElementById("data")?.textContent ?? "")));
