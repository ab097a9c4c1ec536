// Makes elements, and brings the page up to date with them.

// Strings among the children become text nodes, never markup. `attributes` may be just a class.
function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== undefined && value !== "") element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child));
  return element;
}

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];
const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

// Changes `shown` as little as it takes to look like `wanted`, so that focus, scroll positions and
// selected text survive. An element with `data-kept` is drawn by other code, and is left alone.
function patch(shown, wanted) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
    return;
  }
  if (shown.dataset.kept) return;
  for (const { name } of [...shown.attributes]) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  for (const name of HANDLERS) shown[name] = wanted[name];

  const spare = Map.groupBy(shown.childNodes, keyOf);
  const children = [...wanted.childNodes].map((child) => {
    const same = spare.get(keyOf(child))?.shift();
    if (same) patch(same, child);
    return same ?? child;
  });
  for (const gone of [...spare.values()].flat()) gone.remove();
  let next = shown.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else shown.insertBefore(child, next);
  }
}

function showPage(title, ...children) {
  document.title = title;
  patch(document.getElementById("page"), make("div", { id: "page" }, children));
  // The attribute is only a control's first value.
  for (const control of document.querySelectorAll("input[name], select[name]")) {
    const value = address.get(control.name);
    if (control.value !== value) control.value = value;
  }
}

const byKey = (key) => document.querySelector(`[data-key="${CSS.escape(key)}"]`);
