// The trial browser. Only one page of trials is in the document at a time, and every text is set as text.
"use strict";

const PAGE = 20;
const FACETS = ["task", "variant", "condition", "outcome"];
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

async function load() {
  const packed = atob(byId("trial-data").textContent);
  const bytes = new Uint8Array(packed.length);
  for (let i = 0; i < packed.length; i++) bytes[i] = packed.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { texts, trials } = await new Response(stream).json();
  const part = (each) => (Array.isArray(each) ? { picture: each[0], credit: texts[each[1]] } : texts[each]);
  return trials.map(([task, item, variant, condition, outcome, detail, reply, cutOff, prompt, scored]) => ({
    task: texts[task],
    item: texts[item],
    variant: texts[variant],
    condition: texts[condition],
    outcome: texts[outcome],
    detail: texts[detail],
    reply: texts[reply],
    cutOff,
    prompt: prompt?.map(part),
    scored: texts[scored],
  }));
}

function promptPart(part) {
  if (typeof part === "string") return element("pre", "", part);
  if (part.picture === null) return element("p", "quiet", "[A picture that is not in this file: raise --pictures-mb.]");
  const image = element("img", "");
  image.alt = "The picture in the prompt";
  image.src = `data:image/webp;base64,${byId(`picture-${part.picture}`).textContent}`;
  return element("div", "", image, element("small", "", part.credit && `Credit, not in the prompt: ${part.credit}`));
}

function card(trial) {
  const prompt = trial.prompt?.map(promptPart) ?? [element("p", "quiet", "The prompt could not be made again.")];
  if (trial.scored) {
    prompt.push(element("details", "", element("summary", "", "The text for the margin"), element("pre", "", trial.scored)));
  }
  const where = [trial.task, trial.item, trial.variant, trial.condition].join(" · ");
  const result = element(
    "div",
    "",
    element("b", "outcome", trial.outcome),
    trial.cutOff ? element("b", "mark", "cut off") : "",
    element("pre", "reply", trial.reply),
    element("small", "", trial.detail),
  );
  return element("article", "", element("h4", "", where), element("div", "prompt", ...prompt), result);
}

function browse(trials) {
  const form = byId("filters");
  let matching = trials;
  let start = 0;

  function show() {
    const page = matching.slice(start, start + PAGE);
    byId("list").replaceChildren(...page.map(card));
    // A long prompt ends with its question, and a long reply with its answer.
    for (const text of byId("list").querySelectorAll("pre")) text.scrollTop = text.scrollHeight;
    const total = matching.length.toLocaleString("en");
    byId("count").textContent = page.length ? `${start + 1}–${start + page.length} of ${total}` : "No trial matches.";
    byId("previous").disabled = start === 0;
    byId("next").disabled = start + PAGE >= matching.length;
  }

  // Each list offers what the choices before it leave, with counts.
  function filter() {
    const sought = form.search.value.trim().toLowerCase();
    const holds = (trial) => [trial.item, trial.detail, trial.reply].some((text) => text.toLowerCase().includes(sought));
    matching = trials;
    for (const facet of FACETS) {
      const counts = new Map();
      for (const trial of matching) counts.set(trial[facet], (counts.get(trial[facet]) ?? 0) + 1);
      const chosen = counts.has(form[facet].value) ? form[facet].value : "";
      const options = [...counts].sort().map(([name, count]) => new Option(`${name} (${count})`, name));
      form[facet].replaceChildren(new Option("all", ""), ...options);
      form[facet].value = chosen;
      if (chosen) matching = matching.filter((trial) => trial[facet] === chosen);
    }
    matching = matching.filter((trial) => (trial.cutOff || !form.cutOff.checked) && (!sought || holds(trial)));
    start = 0;
    show();
  }

  function turn(pages) {
    start += pages * PAGE;
    show();
    form.scrollIntoView();
  }

  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  byId("previous").addEventListener("click", () => turn(-1));
  byId("next").addEventListener("click", () => turn(1));
  filter();
}

byId("count").textContent = "Loading the trials…";
load().then(browse, (error) => {
  byId("count").textContent = `The trials could not be read: ${error}`;
});
