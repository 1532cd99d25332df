// Small pieces of the page that several modules use.
export const $ = (id) => document.getElementById(id);

export function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

export const duration = (s) => `${Math.floor(s / 60)}:${String(Math.floor(s % 60)).padStart(2, "0")}`;
export const timeOfDay = (unix) => new Date(unix * 1000).toLocaleTimeString([], { timeStyle: "short" });

// Each topic has one notice, which stays until that topic replaces it or clears it with "".
export function notify(topic, text) {
  const shown = $(`notice-${topic}`);
  if (!text) shown?.remove();
  else if (!shown) $("notices").append(element("p", text, { id: `notice-${topic}` }));
  else if (shown.textContent !== text) shown.textContent = text;
}
