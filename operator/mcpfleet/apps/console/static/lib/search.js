// Searching and ordering by name.

/** Puts web-2 before web-10. */
export const naturally = new Intl.Collator(undefined, { numeric: true }).compare;

/** The words of a name such as ConnectionRefused. */
export const humps = (name) => name.split(/(?<=[a-z])(?=[A-Z])/);

const startsAWord = (word, text) =>
  new RegExp(`(?<![a-z])${word.replace(/[^\w]/g, "\\$&")}`).test(text) || (!/^[a-z]/.test(word) && text.includes(word));

/** Each word must be within a name, or start a word of the state or error: "connected" is not Disconnected. */
export function matches(row, query) {
  const names = [`${row.agent}/${row.name}`, `${row.namespace}/${row.id}`, row.displayName].join("\n").toLowerCase();
  const reason = row.reason ?? "";
  const status = [row.state, reason, ...humps(reason), row.error, row.drifted ? "drifted" : ""]
    .join("\n")
    .toLowerCase();
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return words.every((word) => names.includes(word) || startsAWord(word, status));
}
