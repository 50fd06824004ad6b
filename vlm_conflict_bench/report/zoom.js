// Enlarging a picture.
"use strict";

const byId = (id) => document.getElementById(id);

document.addEventListener("click", ({ target }) => {
  const dialog = byId("zoomed");
  const picture = target.closest(".zoom")?.querySelector("img");
  if (picture) {
    const large = picture.cloneNode();
    large.alt = "The picture in the prompt";
    // Never below its own size, so that it stays legible on a phone, and scrolls there.
    large.style.width = `max(${picture.naturalWidth}px, min(80vw, ${2 * picture.naturalWidth}px))`;
    dialog.querySelector("div").replaceChildren(large);
    dialog.showModal();
  } else if (target === dialog) {
    dialog.close();
  }
});
