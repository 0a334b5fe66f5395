// What every page has: the tooltip, buttons that copy, and links to its sections. Text from the
// module only ever goes into textContent.
const tip = document.getElementById("tip");

// Shows the tooltip below a place in the window, or above it if there is no room.
function showTip(text, x, top, bottom) {
  tip.textContent = text;
  tip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = bottom + tip.offsetHeight <= clientHeight;
  tip.style.left = `${scrollX + Math.max(Math.min(x, clientWidth - tip.offsetWidth - 4), 0)}px`;
  tip.style.top = `${scrollY + (fitsBelow ? bottom : Math.max(top - tip.offsetHeight, 0))}px`;
}

// A browser shows a shape's title to a mouse, but not to a finger.
document.addEventListener("pointerdown", (event) => {
  const title = event.pointerType === "touch" && event.target.querySelector(":scope > title");
  if (title) showTip(title.textContent, event.clientX, event.clientY - 24, event.clientY + 24);
  else tip.hidden = true;
}, { capture: true });
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") tip.hidden = true;
});

for (const button of document.querySelectorAll(".to-copy button")) {
  button.addEventListener("click", () => {
    // Unlike the clipboard's own interface, this also works in a notebook's frame.
    getSelection().selectAllChildren(button.nextElementSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => { button.textContent = "Copy"; }, 2000);
  });
}

// In a notebook's frame, following a link would load the notebook itself.
for (const link of location.protocol === "about:" ? document.links : []) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(link.hash).scrollIntoView();
  });
}
