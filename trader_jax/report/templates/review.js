// Saves the labels that were reviewed on the page, as the file that --corrections reads. See `review.py`.
for (const review of document.querySelectorAll(".review")) {
  const inputs = [...review.querySelectorAll("input[data-line]")];
  const save = review.querySelector("button.save");
  const filled = () => inputs.filter((input) => input.value.trim());
  let isSaved = true;

  const update = () => {
    const count = filled().length;
    save.disabled = !count;
    save.textContent = count ? `Save ${count} ${count === 1 ? "correction" : "corrections"}` : "Save corrections";
  };
  const changed = () => {
    isSaved = false;
    update();
  };
  for (const input of inputs) {
    input.oninput = changed;
    for (const button of input.closest("td").querySelectorAll("button")) {
      button.onclick = () => {
        input.value = button.value;
        changed();
      };
    }
  }

  // The apostrophe keeps a spreadsheet from running the cell as a formula.
  const cell = (text) => `"${text.trim().replace(/^(?='*\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  save.onclick = () => {
    const lines = filled().map((input) => `${JSON.parse(input.dataset.line)}${cell(input.value)}\r\n`);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([JSON.parse(review.dataset.start), ...lines], { type: "text/csv" }));
    link.download = "corrections.csv";
    link.click();
    isSaved = true;
  };
  addEventListener("beforeunload", (event) => {
    if (!isSaved && filled().length) event.preventDefault();
  });
  addEventListener("pageshow", () => setTimeout(update));
}
