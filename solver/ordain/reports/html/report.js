// A click on a step colours all that is ordered before and after it. A notebook may run this many times.
(() => {
  const LISTED = 40;

  function element(name, className, text) {
    return Object.assign(document.createElement(name), { className, textContent: text });
  }

  function listing(label, steps) {
    const names = steps.slice(0, LISTED).map((step) => step.dataset.name);
    if (steps.length > LISTED) names.push(`and ${steps.length - LISTED} more`);
    const row = element("p", `list ${label}`, "");
    row.append(element("i", `key ${label}`, ""), element("b", "", `${steps.length} ${label}`));
    row.append(names.length ? `: ${names.join("; ")}` : "");
    return row;
  }

  function select(chosen) {
    const figure = chosen.closest("figure");
    const panel = figure.querySelector(".panel");
    const again = chosen.classList.contains("chosen");
    for (const step of figure.querySelectorAll(".step")) {
      step.classList.remove("chosen", "before", "after", "unordered");
    }
    if (again) return panel.replaceChildren(panel.dataset.hint);

    const steps = [...chosen.closest("svg").querySelectorAll(".step")];
    const precedes = (k, step) => (BigInt(step.dataset.before) >> BigInt(k)) & 1n;
    const own = steps.indexOf(chosen);
    const found = { before: [], after: [], unordered: [] };
    steps.forEach((step, k) => {
      if (k === own) return;
      const label = precedes(k, chosen) ? "before" : precedes(own, step) ? "after" : "unordered";
      step.classList.add(label);
      found[label].push(step);
    });
    chosen.classList.add("chosen");
    found.before.reverse();

    const { name, place, source } = chosen.dataset;
    const heading = element("p", "", "");
    heading.append(element("b", "", name), place ? `  ${place}` : "");
    panel.replaceChildren(heading);
    if (source) panel.append(element("code", "", source));
    panel.append(...Object.entries(found).map(([label, some]) => listing(label, some)));
  }

  if (!window.ordainListens) {
    window.ordainListens = true;
    for (const type of ["click", "keydown"]) {
      document.addEventListener(type, (event) => {
        const step = event.target.closest?.(".ordain .step");
        if (!step || (type === "keydown" && !["Enter", " "].includes(event.key))) return;
        event.preventDefault();
        select(step);
      });
    }
  }

  for (const step of document.querySelectorAll(".ordain .lanes .step.second:not(.seen)")) {
    const canvas = step.closest(".canvas");
    const [first, second] = [canvas.querySelector(".first") ?? step, step].map((one) => one.getBBox().x + 40);
    const bothFit = Math.abs(second - first) < canvas.clientWidth - 120;
    canvas.scrollLeft = (bothFit ? (first + second) / 2 : second) - canvas.clientWidth / 2;
    step.classList.add("seen");
  }
})();
