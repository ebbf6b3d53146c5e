"use strict";

const element = (id) => document.getElementById(id);
const make = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};
const ticked = (id) => [...element(id).querySelectorAll(":checked")].map((box) => box.value);
const question = () => element("form").elements.question.value;
const runtime = () => (question() === "plan" ? "vllm" : element("runtime").value);

async function call(method, path, body) {
  const response = await fetch(path, { method, body: body && JSON.stringify(body) });
  if (!response.ok) throw new Error((await response.json()).error);
  return path.endsWith(".html") ? response.text() : response.json();
}

function say(text, bad = false) {
  element("status").textContent = text;
  element("status").className = bad ? "bad" : "";
  if (bad) element("status").scrollIntoView({ block: "nearest" });
}

const reporting = (action) => (event) => action(event).catch((error) => {
  element("result").hidden = true;
  say(error.message, true);
});

function counts(id) {
  const { value, labels } = element(id);
  const name = labels[0].firstChild.textContent.trim();
  if (/\d,\d{3}(?!\d)/.test(value)) {
    throw new Error(`${name}: "${value}" is ambiguous; write thousands without a comma, and a list as 512, 4k`);
  }
  return value.split(/[\s,]+/).filter(Boolean).map((word) => {
    const match = /^(\d+)(k?)$/i.exec(word);
    if (!match) throw new Error(`${name}: "${word}" is not a whole number, such as 512 or 4k`);
    return Number(match[1]) * (match[2] ? 1024 : 1);
  });
}

function count(id, otherwise) {
  const [first = otherwise, ...others] = counts(id);
  if (first === undefined || others.length) throw new Error(`${id} takes one whole number here`);
  return first;
}

async function readShared() {
  const [file] = element("config").files;
  const options = {};
  for (const field of element("options").querySelectorAll("label:not([hidden]) [name]")) {
    if (field.type === "checkbox" ? field.checked : field.value.trim()) options[field.name] = field.value;
  }
  const dtypes = ticked("dtypes");
  return {
    ...(file ? { model: file.name, config: JSON.parse(await file.text()) } : { model: element("model").value.trim() || "phi3" }),
    gpus: ticked("gpus"),
    dtypes: dtypes.length ? dtypes : undefined,
    runtime: runtime(),
    options,
  };
}

async function readTraffic() {
  const typed = (id) => element(id).value.trim() || undefined;
  const number = (id) => typed(id) && Number(typed(id));
  const [trace] = element("trace").files;
  return {
    users: typed("users") ?? (trace || typed("rate") ? undefined : 50),
    think_time_s: number("think-time"),
    requests_per_second: number("rate"),
    trace: await trace?.text(),
    context: typed("context") ?? (trace || typed("prompt-tokens") ? undefined : "4k"),
    prompt_tokens: typed("prompt-tokens"),
    new_tokens: typed("new-tokens"),
    shared_prefix: typed("shared-prefix"),
    first_token_time_ms: number("first-token-time"),
    token_time_ms: number("token-time"),
    percentile: number("percentile"),
  };
}

async function ask() {
  const shared = await readShared();
  say("Working.");
  if (question() === "plan") {
    return showPage(await call("POST", "/api/plan.html", {
      ...shared,
      ...await readTraffic(),
      runtime: undefined,
      tp: counts("tp"),
      prices: await element("prices").files[0]?.text(),
    }));
  }
  if (!shared.gpus.length) throw new Error("Tick at least one GPU.");
  return follow(await (question() === "fit"
    ? call("POST", "/api/fits", { ...shared, tp: counts("tp"), contexts: counts("fit-contexts") })
    : call("POST", "/api/runs", { ...shared, tp: count("tp", 1), contexts: counts("contexts"), batches: counts("batches") })));
}

async function compare(path, more) {
  // The list has the newest first.
  const [newer, older, ...others] = ticked("profiles");
  if (!older || others.length) throw new Error("Tick two of the saved profiles.");
  showPage(await call("POST", path, { base: older, new: newer, ...more }));
}

function fitFrame() {
  const page = element("report").contentDocument;
  if (page) element("report").style.height = `${page.documentElement.offsetHeight + 4}px`;
}

function reveal(withLinks) {
  element("result").hidden = false;
  element("links").hidden = !withLinks;
  element("result").scrollIntoView();
}

function showPage(html) {
  say("");
  element("report").srcdoc = html;
  reveal(false);
}

function showRoute(route) {
  element("report").removeAttribute("srcdoc");
  element("download").href = route;
  element("download").download = `${route.split("/").pop()}.json`;
  element("open").href = element("report").src = `${route}/report`;
  reveal(true);
}

async function listProfiles() {
  const { profiles } = await call("GET", "/api/profiles");
  element("profiles").replaceChildren(...profiles.map((profile) => make("li", {},
    make("input", { type: "checkbox", value: profile.id, ariaLabel: profile.id }), " ",
    make("a", { href: `/api/profiles/${profile.id}/report` },
      profile.error ?? `${profile.model ?? "A program"} on ${profile.devices.join(", ")}`),
    ` ${profile.id}${profile.missing_runs ? ", incomplete" : ""}`)));
}

function setBusy(busy) {
  element("start").disabled = busy;
  element("cancel").hidden = element("progress").hidden = !busy;
}

async function follow(first) {
  let run = first;
  element("cancel").onclick = reporting(() => call("DELETE", `/api/runs/${run.id}`));
  element("result").hidden = true;
  setBusy(true);
  try {
    while (run.status === "queued" || run.status === "running") {
      element("progress").value = run.finished_runs / run.total_runs;
      say(run.status === "queued" ? "Waiting for its turn." : `${run.finished_runs} of ${run.total_runs}: ${run.step}`);
      await new Promise((resolve) => setTimeout(resolve, 300));
      run = await call("GET", `/api/runs/${run.id}`);
    }
  } finally {
    setBusy(false);
  }
  say(run.error ?? (run.status === "done" ? "Done." : "Cancelled."), Boolean(run.error));
  if (run.profile ?? run.fit) showRoute(run.profile ?? run.fit);
  await listProfiles();
}

function showWhatApplies() {
  for (const label of document.querySelectorAll("[data-for]")) {
    label.hidden = !label.dataset.for.split(" ").some((word) => word === question() || word === runtime());
  }
}

function optionField({ key, help, is_switch: isSwitch, choices, runtime: owner }) {
  const field = choices.length
    ? make("select", { name: key }, ...["", ...choices].map((choice) => new Option(choice)))
    : make("input", { name: key, type: isSwitch ? "checkbox" : "text" });
  const label = make("label", {}, `--${key.replaceAll("_", "-")} `, field, make("small", {}, help));
  if (owner) label.dataset.for = owner;
  return label;
}

const tickBox = (value, more = "") => make("label", {}, make("input", { type: "checkbox", value }), ` ${value}`, more);

async function start() {
  const { models, gpus, dtypes, options } = await call("GET", "/api/options");
  element("models").append(...models.map((model) => new Option(model.name, model.key)));
  element("gpus").append(...gpus.map((gpu) => tickBox(gpu.key, `, ${(gpu.capacity_bytes / 2 ** 30).toFixed(1)} GiB`)));
  element("dtypes").append(...dtypes.map((dtype) => tickBox(dtype)));
  for (const option of options) {
    if (option.key === "runtime") element("runtime").append(...option.choices.map((choice) => new Option(choice)));
    else element("options").append(optionField(option));
  }
  showWhatApplies();
  await listProfiles();
  const open = (await call("GET", "/api/runs")).runs.find((run) => run.status === "running");
  if (open) await follow(open);
}

element("form").onchange = showWhatApplies;
element("form").onsubmit = reporting(async (event) => {
  event.preventDefault();
  await ask();
});
element("beside").onclick = reporting(() => compare("/api/report.html"));
element("compare").onclick = reporting(() => compare("/api/compare.html", { across_devices: true }));
element("report").onload = window.onresize = fitFrame;
reporting(start)();
