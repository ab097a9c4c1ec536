// Keeps a page that the coordinator serves up to date, and asks for a token where one is needed.

const TOKEN = "chipherd token";
const POLL_MILLISECONDS = 1000;
const TIMEOUT_MILLISECONDS = 60_000;

const connection = {
  // What the coordinator has said when it refused, and whether a token would help.
  refusal: null,
  needsToken: false,
  lostSince: null,
  polls: 0,
  // How many milliseconds the coordinator's clock is ahead of the browser's.
  clockOffset: 0,

  // Asks for `path` until `receive` returns true or another poll begins.
  async poll(path, receive, pause = POLL_MILLISECONDS) {
    const own = ++connection.polls;
    connection.restart = () => connection.poll(path, receive, pause);
    for (let version = ""; own === connection.polls; ) {
      const token = localStorage.getItem(TOKEN);
      const headers = { "If-None-Match": version, ...(token && { Authorization: `Bearer ${token}` }) };
      const answer = await connection.ask(path, headers);
      if (own !== connection.polls) return;
      const isLost = !answer || answer.status > 500;
      connection.lostSince = isLost ? (connection.lostSince ?? new Date()) : null;
      connection.refusal = !isLost && answer.status >= 400 ? answer.text : null;
      connection.needsToken = [401, 403].includes(answer?.status);
      if (answer?.status === 200) {
        version = answer.version;
        if (receive(JSON.parse(answer.text))) return;
      } else draw();
      if (connection.needsToken) return;
      do await new Promise((resolve) => setTimeout(resolve, isLost ? POLL_MILLISECONDS : pause));
      while (document.hidden);
    }
  },

  // Nothing if the coordinator is out of reach.
  async ask(path, headers) {
    try {
      const response = await fetch(path, { headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
      // The header has whole seconds, so a small difference means nothing.
      const offset = Date.parse(response.headers.get("Date")) - Date.now();
      connection.clockOffset = Math.abs(offset) > 3000 ? offset : 0;
      return { status: response.status, version: response.headers.get("ETag") ?? "", text: await response.text() };
    } catch {
      return null;
    }
  },
};

function connectionAlert() {
  const since = connection.lostSince?.toLocaleTimeString();
  const text = since && `Out of touch with the coordinator since ${since}. This may be out of date; it keeps trying.`;
  return make("p", { class: "alert", role: "status", "data-key": "alert" }, text);
}

function forgetTokenButton() {
  const onclick = () => {
    localStorage.removeItem(TOKEN);
    location.reload();
  };
  return localStorage.getItem(TOKEN) && make("button", { onclick }, "Forget the token");
}

// The field has no name, so that the token cannot get into an address.
function tokenForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    localStorage.setItem(TOKEN, event.target.querySelector("input").value.replace(/[^!-~]/g, ""));
    connection.restart();
  };
  const input = make("input", { type: "password", "aria-label": "Token", autocomplete: "off", required: "required" });
  const why = localStorage.getItem(TOKEN) ? "That token does not open this page." : "This pool needs a token.";
  return [
    make("p", { role: "status" }, `${why} Its view token, which can only look, is enough. This browser keeps it.`),
    make("form", { class: "search", onsubmit }, input, make("button", "", "Open")),
  ];
}

// Draws what stands in for a page that has no data to show. Returns whether it did.
function drawWithoutData(data) {
  if (data && !connection.refusal) return false;
  const inside = connection.needsToken ? tokenForm() : make("p", "", connection.refusal ?? "Loading…");
  showPage("chipherd", make("main", { "data-key": "no data" }, make("h1", "", "chipherd"), inside, connectionAlert()));
  return true;
}
