// The parts that both pages are made of.

function section(id, heading, ...children) {
  const isEmpty = !children.flat(Infinity).some((child) => child);
  return !isEmpty && make("section", { id, "data-key": id }, make("h2", "", heading), children);
}

const tag = (name, text = name) => make("span", `tag ${name}`, text);
const preformatted = (...children) => make("pre", { tabindex: 0 }, children);

function searchBar(placeholder, ...others) {
  // Only a search's first letter is a step for Back.
  const oninput = ({ target }) => address.change({ q: target.value }, !address.get("q"));
  const input = make("input", { type: "search", name: "q", placeholder, "aria-label": "Search", oninput });
  return make("div", { class: "search", role: "search", "data-key": "search" }, input, others);
}

function toggleButton(label, isPressed, changes, className = "") {
  const onclick = () => address.change(changes(), true);
  return make("button", { class: className, "aria-pressed": String(isPressed), onclick }, label);
}

// A row whose contents are built only while it is open. Opening it also opens the row `firstInside`.
function folded(key, heading, inside, firstInside) {
  const isOpen = address.all("open").includes(key);
  const onclick = (event) => {
    event.preventDefault();
    const others = address.all("open").filter((own) => own !== key && own !== firstInside);
    address.change({ open: isOpen ? others : [...others, key, firstInside] });
  };
  const attributes = { "data-key": key, open: isOpen ? "open" : undefined };
  return make("details", attributes, make("summary", { onclick }, heading), isOpen && make("div", "", inside()));
}

// Shows `size` items and a button for more. With `keyOfItem`, it also shows those that are open.
function paged(name, items, size, show, keyOfItem) {
  const pages = address.all("more").filter((own) => own === name).length + 1;
  const open = new Set(address.all("open").filter((key) => key.startsWith(`${name} `)));
  const further = open.size && keyOfItem ? items.slice(pages * size).filter((item) => open.has(keyOfItem(item))) : [];
  const shown = [...items.slice(0, pages * size), ...further];
  const onclick = () => {
    address.change({ more: [...address.all("more"), name] });
    const first = byKey(`list ${name}`).children[pages * size];
    (first.querySelector("summary, a") ?? Object.assign(first, { tabIndex: -1 })).focus();
  };
  const left = items.length - shown.length;
  const more = left > 0 && make("button", { class: "more", onclick }, `Show more (${number(left)} left)`);
  return items.length > 0 && make("div", { "data-key": `list ${name}` }, shown.map(show), more);
}

// `parts` are pairs of a colour's variable and a size.
function bar(parts, whole) {
  const part = ([colour, size]) => make("span", { style: `width: ${(100 * size) / (whole || 1)}%; background: var(${colour})` });
  return make("span", "bar", parts.map(part));
}

const legendEntry = (colour, ...text) => make("span", "", make("span", { class: "swatch", style: `background: var(${colour})` }), text);
