// The pool's page, which shows one of two views.

const VIEWS = [
  { name: "", title: "Now", path: "api/status", show: nowView, search: "Search workers, runs, people and tests" },
  { name: "over-time", title: "Over time", path: "api/history", show: overTimeView, search: "Search tests, profiles and people", pause: 10_000 },
];
let polled = null;

function draw() {
  const view = VIEWS.find(({ name }) => name === address.get("view")) ?? VIEWS[0];
  if (polled !== view) {
    polled = view;
    const receive = (data) => {
      const isFirst = !view.data;
      view.data = data;
      (isFirst ? drawAndReveal : draw)();
    };
    connection.poll(view.path, receive, view.pause);
  }
  // The links stay while the other view loads, so that they keep the focus.
  if (drawWithoutData(VIEWS.some(({ data }) => data))) return;
  const { summary, sections } = view.data ? view.show(view.data) : { sections: make("p", "dim", "Loading…") };
  const link = (own) => make("a", { href: own.name ? `#view=${own.name}` : "#", "aria-current": own === view ? "page" : undefined }, own.title);
  showPage(
    `${view.title}: the pool at ${location.host}`,
    make("header", "", make("nav", "", VIEWS.map(link), forgetTokenButton()), make("h1", "", `The pool at ${location.host}`), summary),
    make("main", "", searchBar(view.search), make("div", { class: "results", "data-key": view.title }, sections), connectionAlert()),
  );
}

draw();
