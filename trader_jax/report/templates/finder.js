// A list of texts with a search and filters. `lists.py` says how a row's `data-keys` are made.
const PAGE = 12;
const plain = (text) => text.toLowerCase().replace(/[’‘]/g, "'").replace(/\s+/g, " ");
const matchesShown = window.Highlight && new Highlight();
if (matchesShown) CSS.highlights.set("match", matchesShown);

// Finds the search in what is shown, which may have spaces between tokens, as in "i 've".
function searchPattern(wanted) {
  const parts = [...wanted].map((character) => {
    if (character === " ") return "\\s+";
    return character === "'" ? "['’‘]" : character.replace(/[\\^$.*+?()[\]{}|]/, "\\$&");
  });
  return { text: new RegExp(parts.join(""), "gi"), tokens: new RegExp(parts.join(" ?"), "gi") };
}

function rangesIn(element, pattern) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  for (let start = 0; walker.nextNode(); start += walker.currentNode.length) nodes.push([walker.currentNode, start]);
  return [...element.textContent.matchAll(pattern)].map((match) => {
    const end = match.index + match[0].length;
    const [first, firstStart] = nodes.findLast(([, start]) => start <= match.index);
    const [last, lastStart] = nodes.findLast(([, start]) => start < end);
    const range = new Range();
    range.setStart(first, match.index - firstStart);
    range.setEnd(last, end - lastStart);
    return range;
  });
}

function setUpFinder(finder) {
  const list = finder.parentNode;
  const search = finder.querySelector("input");
  const selects = [...finder.querySelectorAll("select")];
  const names = selects.map((select) => [...select.options].map((option) => option.textContent));
  const more = list.querySelector("button.more");
  const rows = [...list.querySelectorAll("[data-keys]")].map((element) => ({
    element,
    keys: element.dataset.keys.split(" ").map((values) => values.split(",")),
    texts: [...element.querySelectorAll(".said")].map((said) => plain(said.textContent)),
  }));
  let shown = PAGE;
  let ranges = [];

  function mark(visible, wanted) {
    for (const range of ranges) matchesShown.delete(range);
    const pattern = searchPattern(wanted);
    const marked = (selector, each) =>
      visible.flatMap((row) => [...row.element.querySelectorAll(selector)].flatMap((part) => rangesIn(part, each)));
    ranges = wanted ? [...marked(".said:not([hidden])", pattern.text), ...marked(".tokens", pattern.tokens)] : [];
    for (const range of ranges) matchesShown.add(range);
  }

  function update() {
    const wanted = plain(search.value).trim();
    // Each value is counted as if it were chosen, with the other filters as they are.
    const counts = names.map((values) => values.map(() => 0));
    const found = rows.filter((row) => {
      if (wanted && !row.texts.some((text) => text.includes(wanted))) return false;
      const failed = selects.filter((select, at) => select.value && !row.keys[at].includes(select.value));
      selects.forEach((select, at) => {
        if (failed.every((each) => each === select)) for (const key of row.keys[at]) counts[at][Number(key) + 1]++;
      });
      return !failed.length;
    });
    const visible = found.slice(0, shown);
    const isVisible = new Set(visible);
    for (const row of rows) if (row.element.hidden === isVisible.has(row)) row.element.hidden = !isVisible.has(row);
    selects.forEach((select, at) => {
      [...select.options].slice(1).forEach((option, key) => {
        option.textContent = `${names[at][key + 1]} (${counts[at][key + 1].toLocaleString("en")})`;
        option.hidden = !counts[at][key + 1] && !option.selected;
      });
    });
    finder.querySelector("output").textContent = `${visible.length.toLocaleString("en")} of ${found.length.toLocaleString("en")}`;
    more.hidden = found.length <= shown;
    // A match may be in the part of a long text that is folded.
    list.classList.toggle("searching", Boolean(wanted));
    if (matchesShown) mark(visible, wanted);
  }

  function restart() {
    shown = PAGE;
    update();
  }

  // A link elsewhere on the page may set the filters, by their titles and values.
  for (const link of document.querySelectorAll(`a[href="#${finder.dataset.section}"][data-choose]`)) {
    link.addEventListener("click", () => {
      const chosen = JSON.parse(link.dataset.choose);
      search.value = "";
      for (const select of selects) {
        const option = [...select.options].find((each) => each.dataset.value === chosen[select.dataset.title]);
        select.value = option ? option.value : "";
      }
      restart();
    });
  }
  finder.oninput = restart;
  finder.onsubmit = (event) => event.preventDefault();
  finder.onreset = () => setTimeout(restart);
  more.onclick = () => {
    shown *= 3;
    update();
  };
  // After Back, the browser restores the controls without an event.
  addEventListener("pageshow", () => setTimeout(update));
  update();
}

document.querySelectorAll(".finder").forEach(setUpFinder);

document.addEventListener("click", (event) => {
  if (!event.target.matches("button.unfold")) return;
  event.target.previousElementSibling.classList.remove("long");
  event.target.remove();
});
