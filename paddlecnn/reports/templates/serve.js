const MOST_AT_ONCE = 2;
const CHECK_AFTER_MS = 3000;
const HEALTH_TIMEOUT_MS = 10000;
const GIVE_UP_MS = 180000;
const STOPPED = "Cannot reach the server. Check that it is still running, then try again.";
const FROZEN = "The server is not answering. Restart it, then try again.";

const byId = (id) => document.getElementById(id);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

// Each image has a card of its own, so no answer can land on another image's.
const queue = [];
let running = 0;

function setStatus(card, text, isError = false) {
  const status = card.querySelector(".status");
  Object.assign(status, { textContent: text, hidden: !text });
  status.classList.toggle("error", isError);
}

function guessRow({ label, probability }, chosen) {
  const row = fromTemplate("row");
  row.classList.toggle("chosen", chosen.includes(label));
  const percent = `${(100 * probability).toFixed(1)}%`;
  row.cells[0].textContent = label;
  row.querySelector(".bar div").style.width = percent;
  row.cells[2].textContent = percent;
  return row;
}

function showAnswer(card, answer) {
  const labels = answer.labels ?? [answer.label];
  card.querySelector("tbody").replaceChildren(...answer.top.map((guess) => guessRow(guess, labels)));
  const text = labels.length ? `Labels: ${labels.join(", ")}` : "No class reaches its threshold.";
  Object.assign(card.querySelector(".labels"), { textContent: text, hidden: !answer.labels });
  card.querySelector(".unsure").hidden = !answer.unsure;
  card.querySelector("figure").hidden = !answer.heatmap;
  if (answer.heatmap) card.querySelector("img").src = answer.heatmap;
  setStatus(card, "");
}

// A slow answer is worth waiting for, as long as the server still answers /health.
// This returns the function that ends the watch.
function watchServer(request) {
  const giveUp = () => request.abort();
  const lastChance = setTimeout(giveUp, GIVE_UP_MS);
  let timer = setTimeout(check, CHECK_AFTER_MS);
  async function check() {
    timer = setTimeout(giveUp, HEALTH_TIMEOUT_MS);
    await fetch("health", { signal: request.signal, cache: "no-store" }).catch(() => {});
    clearTimeout(timer);
    if (!request.signal.aborted) timer = setTimeout(check, CHECK_AFTER_MS);
  }
  return () => {
    [timer, lastChance].forEach(clearTimeout);
    request.abort();
  };
}

async function predict(file) {
  if (file.size > settings.maxBytes) throw new Error(`This file is over ${settings.limit}. Scale it down.`);
  const body = await file.arrayBuffer().catch(() => {
    throw new Error("Cannot open this. If it is a folder, drop the images that are in it.");
  });
  const request = new AbortController();
  const endWatch = watchServer(request);
  const options = { method: "POST", body, signal: request.signal };
  const response = await fetch(`predict?heatmap=${settings.heatmap}`, options).catch(() => null);
  const answer = await response?.json().catch(() => null);
  const frozen = request.signal.aborted;
  endWatch();
  if (frozen) throw new Error(FROZEN);
  if (!response) throw new Error(STOPPED);
  if (response.ok && answer) return answer;
  throw new Error(answer?.detail ?? `The server answered with error ${response.status}. Try again.`);
}

async function work() {
  running += 1;
  while (queue.length) {
    const { file, card } = queue.shift();
    setStatus(card, "Classifying…");
    try {
      showAnswer(card, await predict(file));
    } catch ({ message }) {
      setStatus(card, message, true);
      if (message === FROZEN) queue.splice(0).forEach((job) => setStatus(job.card, FROZEN, true));
    }
  }
  running -= 1;
}

function classify(files) {
  const jobs = [...files].map((file) => ({ file, card: fromTemplate("card") }));
  for (const { file, card } of jobs) card.querySelector(".file").textContent = file.name;
  byId("results").prepend(...jobs.map((job) => job.card));
  queue.unshift(...jobs);
  while (running < MOST_AT_ONCE && queue.length) work();
}

byId("file").addEventListener("change", ({ target }) => {
  classify(target.files);
  target.value = ""; // Or choosing the same file again would be no change.
});
addEventListener("paste", (event) => classify(event.clipboardData.files));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  classify(event.dataTransfer.files);
});
