// Values as words.

export const pretty = (value) => JSON.stringify(value, null, 2);

/** A server may send anything where text belongs. */
export const text = (value) => (typeof value === "string" ? value : (JSON.stringify(value ?? undefined) ?? ""));

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function latency(ms) {
  if (ms == null) return null;
  return ms >= 1000 ? `${(ms / 1000).toFixed(1)} s` : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
}

export function duration(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** With invisible characters spelled out, since a model reads them and a reviewer does not. */
export const revealed = (source) =>
  source.replace(
    /(?!\n)[\p{C}\p{Default_Ignorable_Code_Point}]/gu,
    (hidden) => `\\u{${hidden.codePointAt(0).toString(16)}}`,
  );

export const TRANSPORTS = { "streamable-http": "HTTP", sse: "SSE", stdio: "stdio" };

export const inButtonWords = (message) =>
  message
    .replace("Suspended. Resume the service to connect.", "Disconnected on request. Press Connect.")
    .replace("Suspended. Calls in flight", "Disconnecting on request. Calls in flight")
    .replace("is suspended. Resume it,", "is disconnected. Press Connect,")
    .replace("Its owner has suspended", "Its owner has disconnected");
