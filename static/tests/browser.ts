/** What the store needs of a browser as it loads. Import this before it. */

globalThis.addEventListener = EventTarget.prototype.addEventListener.bind(new EventTarget());
