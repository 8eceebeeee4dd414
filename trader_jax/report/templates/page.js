// In a notebook's frame, a link to a section would load the notebook itself.
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (link && window.self !== window.top) {
    event.preventDefault();
    document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
  }
});

for (const button of document.querySelectorAll("button.copy")) {
  const command = button.parentNode.querySelector("code");
  button.hidden = false;
  button.onclick = async () => {
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected: copy it now";
    }
  };
}
