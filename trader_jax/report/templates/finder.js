for (const finder of document.querySelectorAll(".finder")) {
  const [words, kind, count, more] = finder.children;
  const texts = [...finder.parentNode.querySelectorAll(".text")];
  const contents = texts.map((text) => text.textContent.toLowerCase().replace(/\s+/g, " "));
  const page = 12;
  let shown = page;
  const update = () => {
    const wanted = words.value.trim().toLowerCase();
    let matches = 0;
    texts.forEach((text, number) => {
      const fits = contents[number].includes(wanted) && (!kind.value || `|${text.dataset.kind}|`.includes(`|${kind.value}|`));
      text.hidden = !fits || ++matches > shown;
    });
    count.textContent = `${Math.min(shown, matches)} of ${matches}`;
    more.hidden = matches <= shown;
  };
  words.oninput = kind.oninput = () => { shown = page; update(); };
  more.onclick = () => { shown *= 3; update(); };
  update();
}
