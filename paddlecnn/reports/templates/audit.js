// `table.lines` has a line of CSV for each image, and `table.accepted` that line with the suggestion.
const byId = (id) => document.getElementById(id);
const chosenRows = (choice) =>
  [...document.querySelectorAll(`input[value=${choice}]:checked`)].map((input) => Number(input.name));
let unsaved = false;

function showProgress() {
  const [accepted, kept, removed] = ["accept", "keep", "remove"].map((choice) => chosenRows(choice).length);
  const undecided = document.querySelectorAll(".choices").length - accepted - kept - removed;
  byId("progress").textContent =
    `${accepted} changed, ${kept} kept, ${removed} removed. ${undecided} undecided will keep their labels.`;
}

function download() {
  const lines = [...table.lines];
  for (const row of chosenRows("accept")) lines[row] = table.accepted[row];
  for (const row of chosenRows("remove")) lines[row] = "";
  // Without the byte-order mark, Excel garbles names that are not ASCII.
  const file = new Blob(["\ufeff", table.header, lines.join("")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: table.name }).click();
  byId("next").hidden = false;
  unsaved = false;
}

addEventListener("change", () => {
  unsaved = true;
  byId("next").hidden = true;
  showProgress();
});
addEventListener("pageshow", showProgress);
addEventListener("beforeunload", (event) => {
  if (unsaved) event.preventDefault();
});
byId("download").addEventListener("click", download);
