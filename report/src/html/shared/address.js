// The page's only state, which is the part of its address after the `#`. Each page defines `draw`.

const address = {
  read: () => new URLSearchParams(location.hash.slice(1)),
  get: (name) => address.read().get(name) ?? "",
  all: (name) => address.read().getAll(name),

  // `changes` has a value or a list for each name. Back undoes the change if `isStep`.
  write(changes, isStep) {
    const state = address.read();
    for (const [name, values] of Object.entries(changes)) {
      state.delete(name);
      for (const value of [values].flat()) if (value) state.append(name, value);
    }
    history[isStep ? "pushState" : "replaceState"](null, "", `#${state}`);
  },

  change(changes, isStep = false) {
    address.write(changes, isStep);
    draw();
  },

  toggled(name, value) {
    const values = address.all(name);
    return values.includes(value) ? values.filter((own) => own !== value) : [...values, value];
  },
};

// Returns the test of whether a text, in lower case, has all the words that are searched for.
function searched() {
  const words = address.get("q").toLowerCase().split(/\s+/).filter((word) => word);
  return (textOf) => {
    const text = words.length ? textOf() : "";
    return words.every((word) => text.includes(word));
  };
}

// For an address that the reader has opened or gone back to.
function drawAndReveal() {
  draw();
  const heading = byKey(address.all("open").at(-1) ?? "?")?.querySelector(":scope > summary");
  heading?.scrollIntoView();
  heading?.focus({ preventScroll: true });
}

addEventListener("hashchange", ({ oldURL }) => {
  const wasOpen = new URLSearchParams(new URL(oldURL).hash.slice(1)).has("open", address.all("open").at(-1));
  (wasOpen ? draw : drawAndReveal)();
});
